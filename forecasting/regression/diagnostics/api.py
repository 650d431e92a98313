"""The public function `diagnose` and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from forecasting.core.arrays import Floats, Ints
from forecasting.core.errors import InputError
from forecasting.core.results import PlotData, Result
from forecasting.regression.diagnostics import curves, residuals, smooths
from forecasting.regression.fit_with_data import FitWithData

CENTILES = (0.004, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 0.996)  # as in gamlss
MAX_DEFAULT_COVARIATES, MAX_DEFAULT_LEVELS = 8, 24
_MIN_DEFAULT_LAG, _MAX_EXPANDED_ROWS = 50, 1_000_000  # That lag shows a daily cycle of half-hours.


@dataclass(frozen=True, kw_only=True, repr=False)
class FitDiagnostics(Result):
    """The result of `diagnose`. docs/diagnostics.md lists the columns of each table.

    Attributes:
        coefficients: As in `Inference`.
        terms: As in `Inference`.
        effects: Each term's effect on the link scale, with a pointwise band.
        residuals: The normalized quantile residual of each training row.
        worms: The cubic through the worm plot of each group of each covariate.
        z_statistics: Normal scores of the residuals' four moments in each group.
        q_statistics: Their sums of squares over the groups, with tests.
        autocorrelation: The residuals' correlation by lag, in row order.
        basis_check: Whether each smooth's basis is large enough.
        concurvity: How much of each smooth the other terms can reproduce.
        centiles: Quantiles of the response along each numeric covariate.
        calibration: The share of the observations below each centile.
        description: The family, the engine and the kind of standard errors.
        confidence: The probability that a band is meant to cover.
        worm_points: The residuals of each covariate and group of `worms`.
        covariates: The covariates' values in the rows of `residuals`.
    """

    coefficients: pd.DataFrame
    terms: pd.DataFrame
    effects: pd.DataFrame
    residuals: pd.DataFrame
    worms: pd.DataFrame
    z_statistics: pd.DataFrame
    q_statistics: pd.DataFrame
    autocorrelation: pd.DataFrame
    basis_check: pd.DataFrame
    concurvity: pd.DataFrame
    centiles: pd.DataFrame
    calibration: pd.DataFrame
    description: str
    confidence: float
    worm_points: PlotData
    covariates: PlotData


def diagnose(
    model: Any,
    by: str | Sequence[str] | None = None,
    *,
    worm_groups: int = 4,
    q_groups: int | None = None,
    max_lag: int | None = None,
    centiles: Sequence[float] = CENTILES,
    at: Mapping[str, Any] | None = None,
    seed: int = 0,
    **inference_options: Any,
) -> FitDiagnostics:
    """Check a fit on its training rows.

    Args:
        model: A fitted `GAMLSS`, or the result of `fit_model`.
        by: The columns of the training data that group the residuals and that centiles follow.
            By default, the model's first eight, without factors of more than 24 levels.
        worm_groups: The number of intervals of a numeric covariate in its worm plots.
        q_groups: The same for Q statistics. By default 10, or twice the df spent on it if more.
        max_lag: The greatest lag of the autocorrelation. By default 50, or a quarter of the rows.
        centiles: The probabilities of the centile curves.
        at: The values at which centiles hold other columns. By default a number is at its median,
            and a factor at its most frequent level.
        seed: Seeds the residuals of a discrete family, and the permutations of the basis check.
        **inference_options: Those of `Inference`, for the tests and bands.

    Raises:
        InputError: `model` has no training rows, or an argument is invalid.
        FitError: The fit has no standard errors.
    """
    fit = getattr(model, "fit_", model)
    if not isinstance(fit, FitWithData):
        raise InputError(
            "diagnose needs a fitted GAMLSS or the result of fit_model. A loaded model has no "
            "training rows, so fit it again."
        )
    row_count, rng = len(fit.sample.y), np.random.default_rng(seed)
    max_lag = min(_MIN_DEFAULT_LAG, max(row_count // 4, 1)) if max_lag is None else max_lag
    _check_counts(row_count, worm_groups=worm_groups, q_groups=q_groups, max_lag=max_lag)
    held = _find_typical_values(fit)
    if unknown := set(at or ()).difference(held):
        raise InputError(f"at names {min(unknown)!r}, which is not a column of the model.")
    inference, covariates = fit.infer(**inference_options), _read_covariates(fit, by)
    distribution = fit.predict_distribution(fit.data, censored=True)[fit.row_mask]

    rows = _expand_weights(fit.sample.weights)
    values = distribution[rows].quantile_residuals(fit.sample.y[rows], rng)
    row_values = values[np.searchsorted(rows, np.arange(row_count))]
    expanded = covariates.iloc[rows].reset_index(drop=True)
    worm_points = _group_residuals(values, expanded, dict.fromkeys(covariates, worm_groups))
    q_counts = {name: q_groups or residuals.count_q_groups(fit, name) for name in covariates}
    z_statistics = residuals.tabulate_z_statistics(_group_residuals(values, expanded, q_counts))

    varied = covariates[[name for name in covariates if name in fit.columns]]
    is_below = values[:, None] <= ndtri(np.asarray(centiles, float))
    return FitDiagnostics(
        coefficients=inference.coefficients,
        terms=inference.terms,
        effects=curves.tabulate_effects(inference),
        residuals=pd.DataFrame(
            {"row": np.flatnonzero(fit.row_mask), "value": fit.sample.y, "residual": row_values}
        ),
        worms=residuals.tabulate_worms(worm_points),
        z_statistics=z_statistics,
        q_statistics=residuals.tabulate_q_statistics(fit, z_statistics),
        autocorrelation=residuals.tabulate_autocorrelation(row_values, max_lag),
        basis_check=smooths.tabulate_basis_checks(inference.posterior, rng),
        concurvity=smooths.tabulate_concurvity(inference.posterior),
        centiles=curves.tabulate_centiles(fit, varied, centiles, held | dict(at or {})),
        calibration=pd.DataFrame({"level": centiles, "observed": is_below.mean(axis=0)}),
        description=f"{fit.family}, {fit.engine} engine. Standard errors: {inference.method}.",
        confidence=inference.confidence,
        worm_points=worm_points,
        covariates=covariates,
    )


def _check_counts(row_count: int, **counts: int | None) -> None:
    for name, count in counts.items():
        limit = row_count - 1 if name == "max_lag" else np.inf
        if count is not None and not (isinstance(count, int | np.integer) and 1 <= count <= limit):
            bound = f" up to {limit}" if name == "max_lag" else ""
            raise InputError(f"{name} must be a positive integer{bound}, not {count!r}.")


def _read_column(fit: FitWithData, name: str) -> pd.Series:
    """Return a column in the training rows: categorical if it is text or a factor of the model."""
    columns = fit.sample.columns
    bases = (term.basis for p in fit.predictors.values() for term in p.terms.values())
    if columns.is_factor(name) or name in [*(f.column for f in basis.factors) for basis in bases]:
        columns.read_levels(name)  # Raises for a missing value.
        values = pd.Series(fit.data[name]).astype("category")[fit.row_mask]
        return values.cat.remove_unused_categories().reset_index(drop=True)
    return pd.Series(columns.read_numbers(name))


def _read_covariates(fit: FitWithData, by: str | Sequence[str] | None) -> pd.DataFrame:
    names = fit.columns if by is None else [by] if isinstance(by, str) else by
    index = pd.RangeIndex(len(fit.sample.y))
    table = pd.DataFrame({name: _read_column(fit, name) for name in names}, index)
    if by is not None:
        return table
    level_counts = table.select_dtypes("category").nunique()
    table = table.drop(columns=level_counts.index[level_counts > MAX_DEFAULT_LEVELS])
    return table.iloc[:, :MAX_DEFAULT_COVARIATES]


def _find_typical_values(fit: FitWithData) -> dict[str, Any]:
    """Return the mode or the median of each column. An observed value suits any transform."""
    sources = [source for source in fit.constants.values() if isinstance(source, str)]
    columns = {name: pd.Series(fit.sample.columns.read_limits(name)) for name in sources}
    columns |= {name: _read_column(fit, name) for name in fit.columns}
    return {
        name: values.mode().iloc[0]
        if isinstance(values.dtype, pd.CategoricalDtype)
        else values.quantile(0.5, interpolation="lower")
        for name, values in columns.items()
    }


def _expand_weights(weights: Floats) -> Ints:
    """Return the row indices, repeated as their weights if those are all frequencies."""
    is_frequency = (weights % 1 == 0).all() and weights.sum() <= _MAX_EXPANDED_ROWS
    return np.arange(len(weights)).repeat(weights.astype(int) if is_frequency else 1)


def _group_residuals(
    values: Floats, covariates: pd.DataFrame, group_counts: Mapping[str, int]
) -> pd.DataFrame:
    """Return covariate, group and residual: first all rows as one group, then each covariate."""
    parts = [pd.DataFrame({"covariate": "", "group": "all", "residual": values})]
    for name, column in covariates.items():
        groups = residuals.assign_groups(column, group_counts[name])
        part = pd.DataFrame({"covariate": name, "group": groups, "residual": values})
        parts.append(part.sort_values("group", kind="stable").astype({"group": str}))
    return pd.concat(parts, ignore_index=True)
