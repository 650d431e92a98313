"""The Gaussian copula that joins a day's intervals into paths."""

from functools import lru_cache

import numpy as np
from scipy.linalg import toeplitz

from forecasting.core.arrays import Floats, Ints

# The prior divides error variance between a daily level, an autoregression and white noise. The
# shares are round values for a typical feeder.
PRIOR_DAILY_SHARE, PRIOR_AUTOREGRESSIVE_SHARE, PRIOR_NOISE_SHARE = 0.2, 0.6, 0.2
PRIOR_DECAY_HOURS = 3

SHRINKAGE_DAYS = 30
"""With this many days, the sample correlation and its Toeplitz average have equal weights."""

MAX_SCORE = 3.5  # Outliers are clipped to it.
MIN_EIGENVALUE = 1e-4
REPEATED_HOUR_LOADING, REGULAR_LOADING = 0.95, 1 - 1e-6  # Below 1, for positive definiteness.
MIN_RESCALED_SCENARIOS = 100  # Rescaling fewer draws would distort their tails.


def build_prior_correlation(slot_count: int) -> Floats:
    """Return the error correlation of a typical feeder, shape (slot_count, slot_count)."""
    hours = np.arange(slot_count) * 24 / slot_count
    autoregressive = PRIOR_AUTOREGRESSIVE_SHARE * np.exp(-hours / PRIOR_DECAY_HOURS)
    first_row = PRIOR_DAILY_SHARE + autoregressive + PRIOR_NOISE_SHARE * (hours == 0)
    return np.asarray(toeplitz(first_row))


def fit_correlation(scores: Floats, day_weights: Floats) -> Floats:
    """Estimate the correlation between slots, shrunk towards the mean at each distance.

    Args:
        scores: Normal scores of the errors, shape (days, slots); NaN where missing.
        day_weights: From 0 to 1, shape (days,).

    Returns:
        A positive definite matrix, shape (slots, slots).
    """
    slot_count = scores.shape[1]
    weighted = np.nan_to_num(scores.clip(-MAX_SCORE, MAX_SCORE)) * np.sqrt(day_weights)[:, None]
    effective_days = float(day_weights @ np.isfinite(scores).mean(axis=1))
    sample = normalize_covariance(weighted.T @ weighted + build_prior_correlation(slot_count))
    target = build_stationary_correlation(sample)
    return sample + (target - sample) * SHRINKAGE_DAYS / (SHRINKAGE_DAYS + effective_days)


def add_common_variance(correlation: Floats, scale_factor: float) -> Floats:
    """Return `correlation` after the errors grow by `scale_factor` through a part common to all.

    Estimation error persists through the day. With the correlation of the other errors it would act
    as noise, raising peaks and lowering troughs.
    """
    return 1 + (correlation - 1) / scale_factor**2


def build_stationary_correlation(correlation: Floats) -> Floats:
    """Return a positive definite matrix of the mean of `correlation` at each distance."""
    # Long distances have few pairs, so their means can break positive definiteness.
    means = [correlation.diagonal(distance).mean() for distance in range(len(correlation))]
    eigenvalues, eigenvectors = np.linalg.eigh(toeplitz(means))
    return normalize_covariance(eigenvectors * eigenvalues.clip(MIN_EIGENVALUE) @ eigenvectors.T)


def select_interval_correlation(correlation: Floats, target_slots: Ints) -> Floats:
    """Map a `correlation` between clock slots to the intervals of a day.

    Args:
        correlation: Shape (slots, slots).
        target_slots: Each interval's slot. A slot repeats when the clock goes back.

    Returns:
        Shape (intervals, intervals).
    """
    is_repeated = np.bincount(target_slots)[target_slots] > 1
    loadings = np.where(is_repeated, REPEATED_HOUR_LOADING, REGULAR_LOADING)
    selected = correlation[np.ix_(target_slots, target_slots)] * np.outer(loadings, loadings)
    np.fill_diagonal(selected, 1.0)
    return np.asarray(selected)


def sample_scores(correlation: Floats, scenario_count: int, seed: int) -> Floats:
    """Return standard normal draws with this `correlation`, shape (intervals, scenario_count)."""
    draws = _draw_antithetic_normals(len(correlation), scenario_count, seed)
    return np.asarray(np.linalg.cholesky(correlation) @ draws)


@lru_cache(maxsize=8)
def _draw_antithetic_normals(interval_count: int, scenario_count: int, seed: int) -> Floats:
    half = np.random.default_rng(seed).standard_normal((interval_count, (scenario_count + 1) // 2))
    if scenario_count >= MIN_RESCALED_SCENARIOS:
        half /= np.sqrt(np.mean(half**2, axis=1, keepdims=True))
    return np.hstack([half, -half])[:, :scenario_count]


def normalize_covariance(covariance: Floats) -> Floats:
    """Return the correlation matrix of `covariance`."""
    deviations = np.sqrt(covariance.diagonal())
    return np.asarray(covariance / np.outer(deviations, deviations))
