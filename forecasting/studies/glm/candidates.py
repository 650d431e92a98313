"""The candidate models: term selection, fitting, prediction, and the tables that compare them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from forecasting.core.arrays import Floats, Ints
from forecasting.core.errors import FitError
from forecasting.operations.executors import StepCallback
from forecasting.regression.distribution import Distribution
from forecasting.regression.engines import fit_model_silently
from forecasting.regression.engines.convergence import describe_interpolation
from forecasting.regression.engines.options import BOUNDED_PREDICTION
from forecasting.regression.fit import Fit
from forecasting.regression.formula.parser import quote_column
from forecasting.regression.group_lasso.problem import read_problem
from forecasting.regression.group_lasso.validation import (
    CrossValidation,
    assign_folds,
    cross_validate,
)
from forecasting.regression.model import Model
from forecasting.scores.metrics import compute_percentage_error
from forecasting.studies.contrasts import Contrasts, build_contrasts, list_factors
from forecasting.studies.glm.fitting import GLM_FAMILIES, GLM_LINKS, GlmFit, fit_glm
from forecasting.studies.settings import SelectionOptions

SMOOTH_BASIS_SIZE = 8  # A predictor with fewer distinct values enters the GAMLSS linearly.
# The (family, link) pairs in which the log of the mean is linear in the coefficients.
LOG_LINEAR_MODELS = {("normal", "log"), ("lognormal", "identity"), ("gamma", "log")}


class CandidateKey(NamedTuple):
    """A candidate's cells in the tables. Model I has main effects; model II adds interactions."""

    model: str
    family: str
    link: str

    def __str__(self) -> str:
        name = self.model if self == GAMLSS_KEY else f"model {self.model}"
        return f"{name}, {self.family}, {self.link} link"


KEY_COLUMNS = list(CandidateKey._fields)
GAMLSS_KEY = CandidateKey("GAMLSS", "gamma", "log")
CANDIDATE_KEYS = (
    *map(CandidateKey._make, product(("I", "II"), GLM_FAMILIES, GLM_LINKS)),
    GAMLSS_KEY,
)


@dataclass(frozen=True, kw_only=True)
class CandidateFits:
    """Every candidate, fitted to one set of rows.

    Attributes:
        lasso: The cross-validated path that selected the terms.
        contrasts: Of the models "I" and "II".
        fits: The candidates that were fitted.
        failures: The error message of each of the others.
    """

    lasso: CrossValidation
    contrasts: dict[str, Contrasts]
    fits: dict[CandidateKey, GlmFit | Fit]
    failures: dict[CandidateKey, str]

    def predict_distributions(
        self, x: pd.DataFrame
    ) -> tuple[dict[CandidateKey, Distribution], dict[CandidateKey, str]]:
        """Return each candidate's distribution for the rows `x`, and the others' error messages."""
        matrices = {model: contrasts.build_matrix(x) for model, contrasts in self.contrasts.items()}
        distributions, failures = {}, dict(self.failures)
        for key, fit in self.fits.items():
            try:
                data = matrices[key.model] if isinstance(fit, GlmFit) else x
                distributions[key] = fit.predict_distribution(data)
            except FitError as error:
                failures[key] = str(error)
        return distributions, failures


def fit_candidates(
    x: pd.DataFrame,
    y: Floats,
    blocks: Ints,
    references: Mapping[str, str],
    options: SelectionOptions,
    on_step: StepCallback,
) -> CandidateFits:
    """Select terms for log y with the group lasso, then fit each candidate without that penalty.

    Args:
        x: The predictors. Factors are categorical.
        y: The positive response, shape (rows,).
        blocks: A label for each row. Rows with the same label share a fold.
        references: The reference level of each factor.
        options: How to select the terms.
        on_step: Called after each candidate.
    """
    folds = assign_folds(blocks, min(options.folds, len(np.unique(blocks))), options.seed)
    lasso = cross_validate(read_problem(x, np.log(y)), folds, engine=options.engine)
    names, pairs = lasso.path.selection(lasso.step(options.rule))
    main_effects = [(name,) for name in names]
    contrasts = {
        "I": build_contrasts(x, main_effects, references),
        "II": build_contrasts(x, [*main_effects, *pairs], references),
    }
    matrices = {model: contrasts[model].build_matrix(x) for model in contrasts}
    fits: dict[CandidateKey, GlmFit | Fit] = {}
    failures = {}
    for key in CANDIDATE_KEYS:
        try:
            if key == GAMLSS_KEY:
                fits[key] = _fit_gamlss(x[list(names)], y)
            else:
                fits[key] = fit_glm(matrices[key.model], y, key.family, key.link)
        except FitError as error:
            failures[key] = str(error)
        on_step()
    return CandidateFits(lasso=lasso, contrasts=contrasts, fits=fits, failures=failures)


def _fit_gamlss(x: pd.DataFrame, y: Floats) -> Fit:
    """Fit a gamma model of the main effects, with a smooth mean and a varying dispersion.

    Factors are omitted from the dispersion, which a level with few rows would underestimate.
    """
    mu_terms, sigma_terms = ["1"], ["1"]
    for name in x:
        term = quote_column(name)
        if name in list_factors(x):
            mu_terms.append(f's({term}, bs="re")')
        else:
            is_smooth = x[name].nunique() >= SMOOTH_BASIS_SIZE
            mu_terms.append(f"s({term}, k={SMOOTH_BASIS_SIZE})" if is_smooth else term)
            sigma_terms.append(term)
    model = Model("GA", {"mu": " + ".join(mu_terms), "sigma": " + ".join(sigma_terms)})
    fit = fit_model_silently(model, x, y, standard_errors=False, **BOUNDED_PREDICTION)
    if not fit.converged:
        raise FitError("it did not converge")
    if cause := describe_interpolation(fit):
        raise FitError(cause)
    return fit


def evaluate_rows(distribution: Distribution, y: Floats) -> Floats:
    """Return the predicted mean and the log density at `y`, shape (2, rows)."""
    with np.errstate(over="ignore"):
        return np.array([distribution.mean(), distribution.log_density(y)])


def tabulate_models(
    candidates: CandidateFits,
    y: Floats,
    fitted: Mapping[CandidateKey, Distribution],
    held_out: Mapping[CandidateKey, Floats],
    notes: Mapping[CandidateKey, str],
) -> pd.DataFrame:
    """Return the `models` table, sorted by held-out log score.

    Args:
        candidates: Fitted to all rows.
        y: The response, shape (rows,).
        fitted: The in-sample distributions.
        held_out: The output of `evaluate_rows` under cross-validation.
        notes: Why a candidate has no fit or no held-out score.
    """
    rows = []
    for key in CANDIDATE_KEYS:
        df = deviance = log_likelihood = np.nan
        if isinstance(fit := candidates.fits.get(key), GlmFit):
            df = len(fit.coefficients) + 1  # The dispersion is a parameter too.
            deviance, log_likelihood = fit.deviance, fit.log_likelihood
        elif fit:
            df, log_likelihood = fit.edf, -fit.deviance / 2
        mean = evaluate_rows(fitted[key], y)[0] if key in fitted else y * np.nan
        held_out_mean, log_density = held_out[key] if fit else (mean, mean)
        rows.append(
            key._asdict()
            | {"parameters": df, "deviance": deviance, "log_likelihood": log_likelihood}
            | {"aic": 2 * (df - log_likelihood), **_compute_errors(y, mean)}
            | {"held_out_log_score": -log_density.mean()}
            | _compute_errors(y, held_out_mean, prefix="held_out_")
            | {"note": notes.get(key, "")}
        )
    return pd.DataFrame(rows).sort_values(["held_out_log_score", "aic"], ignore_index=True)


def _compute_errors(y: Floats, mean: Floats, prefix: str = "") -> dict[str, float]:
    with np.errstate(over="ignore"):
        return {
            f"{prefix}rmse": np.sqrt(np.mean((y - mean) ** 2)),
            f"{prefix}mae": np.mean(abs(y - mean)),
            f"{prefix}mape": np.mean(compute_percentage_error(y, mean)),
        }


def tabulate_coefficients(
    candidates: CandidateFits, row_count: int, logged_columns: Collection[str]
) -> pd.DataFrame:
    """Return the coefficients and t tests of every GLM, fitted to `row_count` rows.

    In a log-linear model, `percent` is the change in the mean for one unit or level, or for an
    increase of 1% in a predictor among `logged_columns`.
    """
    tables = []
    for key, fit in candidates.fits.items():
        if not isinstance(fit, GlmFit):
            continue
        contrasts = candidates.contrasts[key.model]
        table = contrasts.tabulate_coefficients(
            estimate=fit.coefficients, standard_error=fit.standard_errors
        )
        t = table["estimate"] / table["standard_error"]
        increments = np.log(1.01) ** np.array(
            [sum(name in logged_columns for name in column.term) for column in contrasts.columns]
        )
        with np.errstate(over="ignore"):
            percent = 100 * np.expm1(table["estimate"] * increments)
        has_percent = (table.index > 0) & ((key.family, key.link) in LOG_LINEAR_MODELS)
        p_value = 2 * stats.t.sf(abs(t), row_count - len(table))
        table = table.assign(t=t, p_value=p_value, percent=percent.where(has_percent))
        tables.append(pd.DataFrame(key._asdict() | dict(table.items())))
    return pd.concat(tables, ignore_index=True)


def tabulate_likelihood_ratios(candidates: CandidateFits) -> pd.DataFrame:
    """Return the test of model I against model II, for each family and link that has both."""
    rows = []
    for key, reduced in candidates.fits.items():
        full = candidates.fits.get(key._replace(model="II"))
        if key.model == "I" and isinstance(reduced, GlmFit) and isinstance(full, GlmFit):
            statistic = 2 * (full.log_likelihood - reduced.log_likelihood)
            if df := len(full.coefficients) - len(reduced.coefficients):
                rows.append((key.family, key.link, statistic, df, stats.chi2.sf(statistic, df)))
    return pd.DataFrame(rows, columns=["family", "link", "statistic", "df", "p_value"])
