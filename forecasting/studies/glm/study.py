"""Compare GLMs of a positive response on its original scale, in and out of sample."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.errors import InputError
from forecasting.core.options import split_options
from forecasting.core.results import Result
from forecasting.io.settings import TableOptions
from forecasting.io.sources.dispatch import Source
from forecasting.operations.executors import ProgressCallback
from forecasting.regression.group_lasso.validation import CrossValidation, assign_folds
from forecasting.studies import diagnostics
from forecasting.studies.cases import (
    Cases,
    check_coefficient_count,
    check_level_spelling,
    read_regression_cases,
)
from forecasting.studies.contrasts import list_factors, list_levels, parse_references
from forecasting.studies.glm.candidates import (
    CANDIDATE_KEYS,
    KEY_COLUMNS,
    CandidateFits,
    CandidateKey,
    evaluate_rows,
    fit_candidates,
    tabulate_coefficients,
    tabulate_likelihood_ratios,
    tabulate_models,
)
from forecasting.studies.settings import GLM_GROUPS, GlmOptions, RegressionOptions, SelectionOptions

MIN_ROWS = 20
MAX_PREDICTORS = 50
MAX_COEFFICIENTS = 500
MAX_INTERACTION_COEFFICIENTS = 50_000


@dataclass(frozen=True, kw_only=True, repr=False)
class GlmStudy(Result):
    """The result of `study_glm`. docs/emission-studies.md describes the tables.

    Attributes:
        references: The reference level of each factor.
        lasso: The cross-validated path on all rows.
        box_cox: The Box-Cox profile for the terms of model I.
    """

    response: str
    glm_options: GlmOptions
    selection_options: SelectionOptions
    references: dict[str, str]
    lasso: CrossValidation
    box_cox: diagnostics.BoxCoxProfile
    description: pd.DataFrame
    vif: pd.DataFrame
    ranking: pd.DataFrame
    selection: pd.DataFrame
    aliased: pd.DataFrame
    models: pd.DataFrame
    coefficients: pd.DataFrame
    likelihood_ratios: pd.DataFrame
    residuals: pd.DataFrame
    dropped: pd.DataFrame

    @property
    def conclusion(self) -> str:
        """The summary that the command prints."""
        best = self.models.iloc[0]
        if np.isnan(best["held_out_log_score"]):
            return "No model could be scored on held-out rows."
        return (
            f"Best on held-out rows: {CandidateKey(*best[KEY_COLUMNS])}, "
            f"with RMSE {best['held_out_rmse']:.4g} and MAPE {best['held_out_mape']:.1%}."
        )


def study_glm(
    data: Source, *, progress: ProgressCallback | None = None, **options: Any
) -> GlmStudy:
    """Select terms for `response`, and compare 24 GLMs and a GAMLSS by cross-validation.

    Selection and fitting are both repeated without each fold, so held-out rows inform neither.

    Args:
        data: A DataFrame, or the path of a table.
        progress: Called with the completed and the total number of fits.
        options: The fields of the classes in `GLM_GROUPS`. `response` is required.

    Raises:
        InputError: An option or column is invalid, the table is too large or too small, the
            response is negative, or model I cannot be fitted.
    """
    regression_options, glm_options, selection_options, table_options = split_options(
        options, *GLM_GROUPS
    )
    cases, x = _read_input(data, table_options, regression_options, glm_options)
    table, response = cases.included, regression_options.response
    y = table[response].to_numpy()
    exposure = table[glm_options.per] if glm_options.per else pd.Series(1.0, table.index)
    ranking = _rank_levels(x, table[response], exposure)
    references = {name: list_levels(x[name])[0] for name in list_factors(x)}
    references |= dict(ranking.loc[ranking["rank"] == 1, ["factor", "level"]].to_numpy())
    references |= parse_references(regression_options.reference, x)

    blocks = pd.factorize(table[glm_options.blocks] if glm_options.blocks else table.index)[0]
    folds = assign_folds(blocks, selection_options.folds, selection_options.seed)
    fit_counter = count(1)

    def report_step() -> None:
        if progress:
            progress(next(fit_counter), (selection_options.folds + 1) * len(CANDIDATE_KEYS))

    def fit_rows(rows: Bools | slice) -> CandidateFits:
        return fit_candidates(
            x[rows], y[rows], blocks[rows], references, selection_options, report_step
        )

    candidates = fit_rows(slice(None))
    fitted, failures = candidates.predict_distributions(x)
    held_out, notes = _evaluate_folds(fit_rows, x, y, folds)
    notes |= {key: f"Not fitted: {reason}." for key, reason in failures.items()}
    if not any(key.model == "I" for key in fitted):
        raise InputError(f"Model I cannot be fitted: {failures[CANDIDATE_KEYS[0]]}.")

    models = tabulate_models(candidates, y, fitted, held_out, notes)
    best_keys = map(CandidateKey._make, models.drop_duplicates("model")[KEY_COLUMNS].to_numpy())
    residuals = [
        pd.DataFrame(key._asdict(), table.index).assign(
            observed=y,
            fitted=evaluate_rows(fitted[key], y)[0],
            held_out=held_out[key][0],
            quantile_residual=fitted[key].quantile_residuals(y),
        )
        for key in best_keys
        if key in fitted
    ]
    logged_columns = [f"log({name})" for name in regression_options.logged]
    return GlmStudy(
        response=response,
        glm_options=glm_options,
        selection_options=selection_options,
        references=references,
        lasso=candidates.lasso,
        box_cox=diagnostics.compute_box_cox_profile(candidates.contrasts["I"].build_matrix(x), y),
        description=diagnostics.describe_response(y),
        vif=diagnostics.compute_variance_inflation(x),
        ranking=ranking,
        selection=candidates.lasso.entries(selection_options.rule),
        aliased=candidates.contrasts["II"].aliased,
        models=models,
        coefficients=tabulate_coefficients(candidates, len(y), logged_columns),
        likelihood_ratios=tabulate_likelihood_ratios(candidates),
        residuals=pd.concat(map(cases.label_rows, residuals), ignore_index=True),
        dropped=cases.dropped,
    )


def _read_input(
    data: Source,
    table_options: TableOptions,
    regression_options: RegressionOptions,
    options: GlmOptions,
) -> tuple[Cases, pd.DataFrame]:
    """Return the cases, and the predictors of the complete rows with a positive response."""
    response, block_columns = (
        regression_options.response,
        [options.blocks] if options.blocks else [],
    )
    cases, predictors = read_regression_cases(
        data,
        table_options,
        regression_options,
        max_predictors=MAX_PREDICTORS,
        max_coefficients=MAX_COEFFICIENTS,
        numeric_columns=[options.per] if options.per else [],
        other_columns=block_columns,
    )
    y = cases.table[response]
    if (y < 0).any():
        row = (y < 0).idxmax()
        raise InputError(
            f"Lognormal and gamma models need a positive response, but {response} is "
            f"{y[row]:g} in row {row + 1}. Correct it, or use `study regress`."
        )
    unchecked_columns = [response, *(name for name in block_columns if name not in predictors)]
    cases = cases.exclude_incomplete(unchecked_columns).exclude_rows(y == 0, f"{response} is zero")
    cases.require_rows(MIN_ROWS)
    if options.per and not (cases.included[options.per] > 0).any():
        raise InputError(f"--per {options.per} has no positive value to rank the levels by.")
    if options.blocks:
        check_level_spelling(cases.included[options.blocks])
    x = predictors.loc[cases.included.index]
    check_coefficient_count(x, MAX_INTERACTION_COEFFICIENTS, pairs=True)
    return cases, x


def _rank_levels(x: pd.DataFrame, y: pd.Series, exposure: pd.Series) -> pd.DataFrame:
    """Rank each factor's levels by total `y` over total positive `exposure`, lowest first."""
    values = pd.DataFrame({"rows": 1, "response": y, "exposure": exposure})[exposure > 0]
    rows = []
    for name in list_factors(x):
        totals = values.groupby(x[name], observed=True).sum()
        rates = (totals["response"] / totals["exposure"]).sort_values(kind="stable")
        for rank, (level, rate) in enumerate(rates.items(), 1):
            rows.append((name, rank, level, totals.at[level, "rows"], rate))
    return pd.DataFrame(rows, columns=["factor", "rank", "level", "rows", "rate"])


def _evaluate_folds(
    fit_rows: Callable[[Bools], CandidateFits], x: pd.DataFrame, y: Floats, folds: Ints
) -> tuple[dict[CandidateKey, Floats], dict[CandidateKey, str]]:
    """Return each candidate's held-out `evaluate_rows`, and a note for each that failed a fold."""
    evaluations = {key: np.full((2, len(y)), np.nan) for key in CANDIDATE_KEYS}
    notes: dict[CandidateKey, str] = {}
    for fold in np.unique(folds):
        held_out = folds == fold
        distributions, failures = fit_rows(~held_out).predict_distributions(x[held_out])
        notes |= {key: f"Not scored: in a fold, {reason}." for key, reason in failures.items()}
        for key, distribution in distributions.items():
            evaluations[key][:, held_out] = evaluate_rows(distribution, y[held_out])
    return evaluations, notes
