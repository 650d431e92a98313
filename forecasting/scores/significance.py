"""Tests of equal predictive accuracy on consecutive days' losses.

Losses are autocorrelated, so the variance of their mean is estimated from their projections on a
few low-frequency cosines (Lazarus, Lewis, Stock and Watson, 2018). These are nearly independent
and have the variance of the scaled mean, so the statistic has a t distribution. Newey and West's
estimate rejects up to twice as often as it should on a few months of days.
"""

import numpy as np
from scipy.special import stdtr

from forecasting.core.arrays import Floats
from forecasting.scores.skill import BLOCK_DAYS, DRAW_COUNT, MIN_BLOCK_COUNT, sample_block_indices

MIN_DAY_COUNT = MIN_BLOCK_COUNT * BLOCK_DAYS
_ROUNDING_TOLERANCE = 1e-9  # A smaller mean difference, relative to the losses, is rounding error.


def run_diebold_mariano_tests(losses: Floats) -> tuple[Floats, Floats]:
    """Test each pair of models for equal mean loss, two-sided.

    Args:
        losses: Shape (days, models), without missing values.

    Returns:
        The statistics and the p-values, each (models, models). A statistic is negative if the
        row's model has the lower loss. Both are NaN with fewer than `MIN_DAY_COUNT` days.
    """
    day_count, model_count = losses.shape
    if day_count < MIN_DAY_COUNT:
        missing = np.full((model_count, model_count), np.nan)
        return missing, missing
    statistics = _compute_statistics(losses, np.abs(losses).mean())
    return statistics, 2 * stdtr(_count_cosines(day_count), -np.abs(statistics))


def compute_confidence_set_p_values(losses: Floats) -> Floats:
    """Return each model's p-value in the model confidence set of Hansen, Lunde and Nason (2011).

    The set at confidence 1 - alpha holds the models whose p-value is at least alpha. Each round
    tests the largest Diebold-Mariano statistic among the remaining models, and eliminates its
    loser. The block bootstrap recomputes the standard errors, which corrects the size in short
    periods.

    Args:
        losses: Shape (days, models), without missing values.

    Returns:
        Shape (models,); NaN with fewer than `MIN_DAY_COUNT` days.
    """
    day_count, model_count = losses.shape
    if day_count < MIN_DAY_COUNT:
        return np.full(model_count, np.nan)
    magnitude = np.abs(losses).mean()
    statistics = _compute_statistics(losses, magnitude)
    indices = sample_block_indices(day_count, BLOCK_DAYS, DRAW_COUNT)
    null_statistics = _compute_statistics((losses - losses.mean(axis=0))[indices], magnitude)
    p_values, remaining, p_value = np.ones(model_count), list(range(model_count)), 0.0
    while len(remaining) > 1:
        worst = statistics[remaining][:, remaining].max(axis=1)
        null_maxima = null_statistics[:, remaining][:, :, remaining].max(axis=(1, 2))
        p_value = max(p_value, float(np.mean(null_maxima >= worst.max())))
        p_values[remaining.pop(worst.argmax())] = p_value
    return p_values


def _count_cosines(day_count: int) -> int:
    """Return the degrees of freedom, by the rule of Lazarus and others."""
    return int(0.4 * day_count ** (2 / 3))


def _compute_statistics(losses: Floats, magnitude: float) -> Floats:
    """Return the t statistic of each pair: (..., days, models) to (..., models, models)."""
    day_count, means = losses.shape[-2], losses.mean(axis=-2, keepdims=True)
    df = _count_cosines(day_count)
    angles = np.outer(np.arange(1, df + 1), np.arange(day_count) + 0.5) * np.pi / day_count
    projections = np.sqrt(2) / day_count * np.cos(angles) @ losses
    covariance = projections.mT @ projections / df
    variances = np.linalg.diagonal(covariance)[..., None]
    errors = np.sqrt((variances + variances.mT - 2 * covariance).clip(0))
    differences = means.mT - means
    with np.errstate(divide="ignore", invalid="ignore"):
        is_distinct = np.abs(differences) > _ROUNDING_TOLERANCE * magnitude
        return np.where(is_distinct, differences / errors, 0.0)
