"""Compare nested fits: likelihood-ratio tests, single-term deletions and stepwise selection."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from forecasting.core.errors import FitError, InputError, ModelError
from forecasting.regression.engines.convergence import describe_interpolation
from forecasting.regression.engines.dots import expand_dots
from forecasting.regression.fit_with_data import FitWithData
from forecasting.regression.formula.summands import (
    Summand,
    join_formula,
    list_absent,
    list_addable,
    list_removable,
    split_formula,
)
from forecasting.regression.inference.posterior import Posterior
from forecasting.regression.model import Model
from forecasting.regression.sample import check_model_size

DIRECTIONS = ("both", "backward", "forward")
_MIN_GAIC_GAIN = 0.01  # A smaller one is within the solver's tolerance, and could cause a cycle.
_MIN_EDF_DIFFERENCE = 1e-3


class LikelihoodRatioTest(NamedTuple):
    """A difference in deviance, its degrees of freedom, and the chi-square p-value."""

    statistic: float
    df: float
    p_value: float


class Selection(NamedTuple):
    """The selected `fit`, and the `steps` that led to it."""

    fit: FitWithData
    steps: pd.DataFrame


class _Move(NamedTuple):
    action: str
    parameter: str
    term: str
    model: Model


def run_likelihood_ratio_test(first: FitWithData, second: FitWithData) -> LikelihoodRatioTest:
    """Test the fit with fewer degrees of freedom against the other, in which it must be nested.

    Raises:
        InputError: The fits have different responses or weights, or equal degrees of freedom.
    """
    if not isinstance(second, FitWithData):
        raise InputError("A likelihood-ratio test needs two fits that have their training rows.")
    samples = first.sample, second.sample
    if not all(np.array_equal(*(getattr(s, name) for s in samples)) for name in ("y", "weights")):
        raise InputError("A likelihood-ratio test needs fits to the same responses and weights.")
    if first.constants != second.constants:
        raise InputError("A likelihood-ratio test needs the same trials, truncation and censoring.")
    if abs(first.edf - second.edf) < _MIN_EDF_DIFFERENCE:
        raise InputError(
            f"Both fits have {first.edf:.2f} degrees of freedom, so neither is nested in the "
            "other. Compare their GAIC instead."
        )
    smaller, larger = sorted([first, second], key=lambda fit: fit.edf)
    df = sum(_compute_reference_dfs(larger).values()) - sum(
        _compute_reference_dfs(smaller).values()
    )
    return _test_reduction(smaller, larger, df)


def tabulate_deletions(fit: FitWithData, parameter: str | None, k: float) -> pd.DataFrame:
    """Refit without each term in turn; see `FitWithData.drop1`."""
    _check_penalty(k)
    if parameter is not None:
        fit.intercept(parameter)  # Raises for an unknown parameter.
    rows = [("", "<none>", fit.edf, fit.deviance, fit.gaic(k), *[np.nan] * 3, fit.converged)]
    dfs = _compute_reference_dfs(fit)
    for move in _list_deletions(fit.model, {}):
        if parameter in (None, move.parameter):
            reduced = fit.refit(move.model)
            scores = reduced.edf, reduced.deviance, reduced.gaic(k)
            df = sum(dfs.values()) - sum(_compute_reference_dfs(reduced).values())
            # Other smooths may grow to replace the term, which does not lower the test's df.
            test = _test_reduction(reduced, fit, max(df, dfs.get((move.parameter, move.term), 0)))
            rows.append((move.parameter, move.term, *scores, *test, reduced.converged))
    names = ["parameter", "term", "edf", "deviance", "gaic", *LikelihoodRatioTest._fields]
    return pd.DataFrame(rows, columns=[*names, "converged"])


def select_terms(
    fit: FitWithData,
    scope: str | Mapping[str, str] | None,
    keep: Mapping[str, str] | None,
    direction: str,
    k: float,
) -> Selection:
    """Add or drop terms until no move lowers the GAIC; see `FitWithData.step_gaic`."""
    _check_penalty(k)
    if direction not in DIRECTIONS:
        raise InputError(f"direction must be one of {', '.join(DIRECTIONS)}; not {direction!r}.")
    scope = dict.fromkeys(fit.predictors, scope) if isinstance(scope, str) else scope or {}
    additions, kept = _split_formulas(fit, scope), _split_formulas(fit, keep or {})
    for name, summands in _split_formulas(fit, fit.model.formulas).items():
        additions[name] = summands + list_absent(summands, additions.get(name, []))
    rows, rejections = [("start", "", "", fit.edf, fit.deviance, fit.gaic(k))], {}
    while True:
        moves = [*_list_deletions(fit.model, kept)] if direction != "forward" else []
        moves += _list_additions(fit.model, additions) if direction != "backward" else []
        best_fit, best_move = fit, None
        for move in moves:
            candidate = _try_refit(fit, move.model)
            if isinstance(candidate, str):
                rejections[
                    f"Selection could not {move.action} {move.term} in {move.parameter}."
                ] = candidate
            elif candidate.gaic(k) < min(best_fit.gaic(k), fit.gaic(k) - _MIN_GAIC_GAIN):
                best_fit, best_move = candidate, move
        if best_move is None:
            break
        fit = best_fit
        rows.append((*best_move[:3], fit.edf, fit.deviance, fit.gaic(k)))
    steps = pd.DataFrame(rows, columns=["action", "parameter", "term", "edf", "deviance", "gaic"])
    return Selection(replace(fit, notes=(*fit.notes, *map(" ".join, rejections.items()))), steps)


def _check_penalty(k: float) -> None:
    if not 0 <= k < math.inf:
        raise InputError(f"The GAIC's penalty k must be 0 or more, not {k!r}.")


def _compute_reference_dfs(fit: FitWithData) -> dict[tuple[str, str] | None, float]:
    """Return the df for tests of each penalized term, by parameter and label, and of the rest.

    A term's reference df exceed its edf to allow for the bias of smoothing. The same excess is
    added again for the estimation of its smoothness, which is the most that anova.gam adds.
    """
    if not any(t.sp for name in fit.predictors for t in fit.model.get_formula(name).terms):
        return {None: fit.edf}
    posterior, rest = Posterior(fit), fit.edf
    dfs: dict[tuple[str, str] | None, float] = {}
    for name, columns, span in posterior.terms:
        if not columns.is_parametric:
            edf = float(posterior.edfs[span].sum())
            dfs[name, columns.label] = 2 * float(posterior.reference_dfs[span].sum()) - edf
            rest -= edf
    return dfs | {None: rest}


def _test_reduction(smaller: FitWithData, larger: FitWithData, df: float) -> LikelihoodRatioTest:
    """A term that its penalty has removed has no df, so at least one is counted."""
    statistic, df = smaller.deviance - larger.deviance, max(df, 1.0)
    return LikelihoodRatioTest(statistic, df, float(chdtrc(df, max(statistic, 0))))


def _split_formulas(fit: FitWithData, formulas: Mapping[str, str]) -> dict[str, list[Summand]]:
    """Validate `formulas` against the family and the training rows, and split each."""
    model = expand_dots(replace(fit.model, formulas=formulas), fit.data, fit.y)
    model.check_parameters([*fit.predictors])
    check_model_size(model, fit.sample)
    return {name: split_formula(text) for name, text in model.formulas.items()}


def _replace_terms(model: Model, parameter: str, summands: list[Summand]) -> Model:
    text = join_formula(summands, model.get_formula(parameter).intercept)
    return replace(model, formulas={**model.formulas, parameter: text})


def _list_deletions(model: Model, kept: Mapping[str, list[Summand]]) -> Iterator[_Move]:
    for name, text in model.formulas.items():
        summands = split_formula(text)
        for summand in list_absent(kept.get(name, []), list_removable(summands)):
            others = [other for other in summands if other != summand]
            if others or model.get_formula(name).intercept:
                yield _Move("drop", name, summand.term.label, _replace_terms(model, name, others))


def _list_additions(model: Model, scope: Mapping[str, list[Summand]]) -> Iterator[_Move]:
    for name, candidates in scope.items():
        summands = split_formula(model.formulas.get(name, "1"))
        for summand in list_addable(summands, candidates):
            extended = _replace_terms(model, name, [*summands, summand])
            yield _Move("add", name, summand.term.label, extended)


def _try_refit(fit: FitWithData, model: Model) -> FitWithData | str:
    """Return the fit of `model`, or why it cannot be selected. An engine's ModelError is raised."""
    try:
        candidate = fit.refit(model)
    except ModelError:
        raise
    except (FitError, InputError) as error:
        return str(error)
    if cause := describe_interpolation(candidate):
        return f"It is degenerate: {cause}."
    return candidate if candidate.converged else "The fit did not converge."
