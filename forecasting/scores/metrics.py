"""Scoring rules and calibration measures of quantile, probability and point forecasts.

Scores are negatively oriented: lower is better. A missing observation scores NaN.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from forecasting.core.arrays import Floats

SCORING_LEVELS = np.arange(1, 100) / 100
"""The quantile levels for scoring a full distribution. They give its CRPS to about 0.1%."""

CENTRAL_BANDS = frozendict(cover50=(0.25, 0.75), cover90=(0.05, 0.95))
"""The lower and upper quantile level of each coverage column in the result tables."""

NEAR_ZERO_FRACTION = 0.05
"""Heuristic: a reading up to this fraction of the mean absolute reading is near zero."""


def compute_pinball_loss(observed: ArrayLike, quantiles: ArrayLike, levels: ArrayLike) -> Floats:
    """Return (y - q) (level - 1{y < q}) in the unit of `observed`, shape (cases, levels).

    Args:
        observed: Shape (cases,).
        quantiles: Shape (cases, levels).
        levels: Between 0 and 1, shape (levels,).
    """
    error = np.asarray(observed, float)[..., None] - np.asarray(quantiles, float)
    return np.asarray(error * (np.asarray(levels, float) - (error < 0)))


def compute_crps(observed: ArrayLike, quantiles: ArrayLike, levels: ArrayLike) -> Floats:
    """Return the continuous ranked probability score in the unit of `observed`, shape (cases,).

    It is twice the pinball loss, integrated over the levels. Each level is weighted by the part of
    (0, 1) that is nearest to it. Few levels give a coarse value, so compare forecasts only on the
    same levels.

    Args:
        observed: Shape (cases,).
        quantiles: Shape (cases, levels).
        levels: Increasing and possibly uneven, shape (levels,).
    """
    levels = np.asarray(levels, float)
    edges = np.concatenate([[0], (levels[1:] + levels[:-1]) / 2, [1]])
    return np.asarray(2 * compute_pinball_loss(observed, quantiles, levels) @ np.diff(edges))


def compute_coverage(observed: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> Floats:
    """Return 1 where the observation lies in the closed interval and 0 elsewhere, shape (cases,).

    Args:
        observed: Shape (cases,).
        lower: The lower bounds, broadcastable to `observed`.
        upper: The upper bounds, likewise.
    """
    y = np.asarray(observed, float)
    return np.where(np.isnan(y), np.nan, (np.asarray(lower) <= y) & (y <= np.asarray(upper)))


def compute_band_coverage(observed: Floats, quantiles: Floats, levels: Floats) -> dict[str, Floats]:
    """Return `compute_coverage` for each of `CENTRAL_BANDS`; NaN if `levels` lacks its bounds.

    Args:
        observed: Shape (cases,).
        quantiles: Shape (cases, levels).
        levels: Shape (levels,).
    """
    by_level = dict(zip(levels.tolist(), quantiles.T, strict=True))
    return {
        name: compute_coverage(observed, by_level[lower], by_level[upper])
        if lower in by_level and upper in by_level
        else np.full(len(observed), np.nan)
        for name, (lower, upper) in CENTRAL_BANDS.items()
    }


def flag_below_quantiles(observed: ArrayLike, quantiles: ArrayLike) -> Floats:
    """Return 1 where the observation is below a quantile, 1/2 where equal, and 0 where above.

    For a calibrated forecast, the mean of each column is its level. The differences between the
    means of adjacent columns are the PIT histogram.

    Args:
        observed: Shape (cases,).
        quantiles: Shape (cases, levels), which is also the shape of the result.
    """
    return np.asarray((1 + np.sign(np.asarray(quantiles) - np.asarray(observed)[..., None])) / 2)


def compute_brier_score(observed: ArrayLike, probability: ArrayLike) -> Floats:
    """Return the squared error of each probability, from 0 to 1.

    Args:
        observed: 1 where the event occurred and 0 elsewhere, in any shape.
        probability: The forecast probability of the event, in the same shape.
    """
    return np.asarray((np.asarray(probability, float) - np.asarray(observed, float)) ** 2)


def compute_rps(observed: ArrayLike, probabilities: ArrayLike) -> Floats:
    """Return the ranked probability score of ordered categories, shape (cases,).

    Its unit is the category: a deterministic forecast scores its distance from the observation.

    Args:
        observed: The index of the observed category, from 0; shape (cases,).
        probabilities: Shape (cases, categories). Each row sums to 1.
    """
    forecast_cdf = np.cumsum(np.asarray(probabilities, float), axis=-1)
    observed_cdf = np.arange(forecast_cdf.shape[-1]) >= np.asarray(observed)[..., None]
    return np.asarray(compute_brier_score(observed_cdf, forecast_cdf).sum(axis=-1))


def tabulate_reliability(
    observed: ArrayLike, probability: ArrayLike, bin_count: int = 10
) -> pd.DataFrame:
    """Return the frequency of an event in each non-empty bin of its forecast probability.

    Args:
        observed: 1 where the event occurred, 0 where not, and NaN to omit a case; shape (cases,).
        probability: Shape (cases,).
        bin_count: The number of equal bins from 0 to 1.

    Returns:
        The columns lower, upper, cases, forecast (the mean probability) and observed.
    """
    cases = pd.DataFrame(
        {"forecast": np.asarray(probability, float), "observed": np.asarray(observed, float)}
    ).dropna()
    bins = np.minimum(cases["forecast"].to_numpy() * bin_count, bin_count - 1).astype(int)
    table = cases.groupby(bins).mean()
    table.insert(0, "lower", table.index / bin_count)
    table.insert(1, "upper", (table.index + 1) / bin_count)
    table.insert(2, "cases", cases.groupby(bins).size())
    return table.reset_index(drop=True)


def compute_percentage_error(observed: ArrayLike, forecast: ArrayLike) -> Floats:
    """Return |y - forecast| / |y| as a fraction. Call `diagnose_mape` before averaging it.

    Args:
        observed: Shape (cases,).
        forecast: The point forecasts, shape (cases,).
    """
    y = np.asarray(observed, float)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.abs((y - np.asarray(forecast, float)) / y))


def diagnose_mape(observed: ArrayLike) -> str:
    """Return why the mean absolute percentage error would mislead; empty if it is valid.

    Args:
        observed: The readings, shape (cases,). NaNs are skipped.
    """
    y = np.asarray(observed, float)
    y = y[~np.isnan(y)]
    if not y.size:
        return "there are no readings"
    if y.min() < 0 < y.max():
        return "the load changes sign"
    if count := np.count_nonzero(np.abs(y) <= NEAR_ZERO_FRACTION * np.abs(y).mean()):
        return f"the load is near zero in {count} of {y.size} readings"
    return ""
