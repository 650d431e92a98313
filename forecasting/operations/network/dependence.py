"""The dependence between feeders: a factor model with one factor for each recent day.

A feeder's recent errors are decomposed into cosine frequencies over the day. At each frequency, its
loadings are those days' coefficients, scaled to unit length. All feeders share the factors' draws,
so two feeders correlate as their errors did. Each needs only its own errors, so time and memory are
linear in the feeders, and no matrix over the fleet is formed.

The constants were chosen on service transformers, heat pumps and utility zones.
"""

from functools import lru_cache
from zlib import crc32

import numpy as np
import pandas as pd
from scipy.fft import dct

from forecasting.core.arrays import Floats
from forecasting.core.snapshot import Snapshot
from forecasting.predictive.forecast import FeederForecast

FACTOR_DAYS, HALF_LIFE_DAYS = 42, 14

# Shrinkage: the errors are pooled with this many days of a prior, in which all feeders have the
# same correlation.
PRIOR_DAYS, PRIOR_CORRELATION = 3, 0.1

MAX_ERROR_RATIO = 3.75  # To the mean absolute error: three standard deviations of a normal.
BASELINE_HALF_LIFE_DAYS = 4


def compute_loadings(forecast: FeederForecast, snapshot: Snapshot) -> Floats:
    """Return a feeder's loadings, shape (intervals, FACTOR_DAYS + 1), of length at most 1.

    Rows are frequencies. The last factor is the prior's. Other variance is the feeder's own.

    Args:
        forecast: Without `recent_errors`, those of a running mean of each slot are used.
        snapshot: Its input.
    """
    errors = forecast.recent_errors
    if errors is None:
        load = pd.DataFrame(snapshot.load[-2 * FACTOR_DAYS :])
        means = load.ewm(halflife=BASELINE_HALF_LIFE_DAYS).mean().shift(snapshot.lead_days + 1)
        errors = (load - means).to_numpy()
    # The window depends only on the request, so that each factor is the same day for all feeders.
    errors = errors[: -max(snapshot.request.horizon, 1)][-FACTOR_DAYS:, snapshot.target_slots]
    errors = np.pad(errors, ((FACTOR_DAYS - len(errors), 0), (0, 0)), constant_values=np.nan)
    observed_mask = np.isfinite(errors)
    errors = np.where(observed_mask, errors, 0.0)
    bound = MAX_ERROR_RATIO * np.abs(errors).sum() / max(observed_mask.sum(), 1)
    weights = 0.5 ** (np.arange(FACTOR_DAYS)[::-1] / HALF_LIFE_DAYS)
    coefficients = dct(errors.clip(-bound, bound), norm="ortho").T * np.sqrt(weights)
    lengths = np.linalg.norm(coefficients, axis=1, keepdims=True)
    prior_share = PRIOR_DAYS / (PRIOR_DAYS + observed_mask.mean(axis=1).sum())
    learned = np.sqrt(1 - prior_share) * coefficients / np.where(lengths > 0, lengths, 1)
    return np.hstack([learned, np.full_like(lengths, np.sqrt(prior_share * PRIOR_CORRELATION))])


def sample_joint_scores(
    name: str, loadings: Floats, correlation: Floats, scenario_count: int, seed: int
) -> Floats:
    """Return a feeder's antithetic normal scores, shape (intervals, scenario_count).

    They have exactly its `correlation` between intervals. Calls with the same `scenario_count` and
    `seed` give the same scenarios of different feeders, in any order and any process.

    Args:
        name: Seeds the feeder's own variance.
        loadings: From `compute_loadings`.
        correlation: Shape (intervals, intervals).
        scenario_count: At least 1.
        seed: Of the factors.
    """
    factors = _draw_factors(len(loadings), (scenario_count + 1) // 2, seed)
    common = (loadings[:, None].astype(np.float32) @ factors)[:, 0]
    own = np.random.default_rng([seed, crc32(ascii(name).encode())]).standard_normal(common.shape)
    own_deviations = np.sqrt(1 - (loadings**2).sum(axis=1, keepdims=True))
    # The symmetric root keeps each frequency in place, whereas Cholesky's would delay it.
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    root = eigenvectors * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T
    half = dct(root, norm="ortho") @ (common + own_deviations * own)
    return np.hstack([half, -half])[:, :scenario_count]


@lru_cache(maxsize=2)
def _draw_factors(interval_count: int, draw_count: int, seed: int) -> np.ndarray:
    shape = (interval_count, FACTOR_DAYS + 1, draw_count)
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
