"""Tails that thin out beyond the most extreme load on record for the time of day.

The fitted tails scale with the forecast's spread. Where that spread comes from a bounded cause,
such as cloud over solar generation, they would reach far beyond any load that the feeder can carry.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d

from forecasting.core.arrays import Floats
from forecasting.predictive.quantiles import NORMAL_SCORE_GRID

NEIGHBOUR_HOURS = 1  # A slot shares the records of those this near.

# Quantiles within this normal score never change, so a forecast may centre beyond the records. On
# the development periods, scores from 0.7 to 1.6 gave the same pinball loss at 99% and 99.9%.
UNCHANGED_SCORE = 1.0


def compute_envelope(load: Floats) -> Floats:
    """Return the lowest and highest of `load` (days, slots) near each slot, shape (2, slots).

    A slot without readings nearby has NaN, and its tails are left as they are.
    """
    width = 2 * NEIGHBOUR_HOURS * load.shape[1] // 24 + 1
    signs = np.array([-1.0, 1.0])[:, None]
    records = np.nanmax(signs[..., None] * load, axis=1, initial=-np.inf)
    records = maximum_filter1d(records, width, mode="wrap")
    return np.where(np.isfinite(records), signs * records, np.nan)


def compress_tails(quantiles: Floats, envelope: Floats) -> Floats:
    """Return `quantiles` with their excess over `envelope` on a logarithmic scale.

    Args:
        quantiles: One day's, at `NORMAL_SCORE_GRID`; shape (slots, grid points).
        envelope: From `compute_envelope`. An excess of up to about the day's median standard
            deviation is little changed.
    """
    indices = np.searchsorted(NORMAL_SCORE_GRID, [-UNCHANGED_SCORE, UNCHANGED_SCORE])
    lower, upper = quantiles[:, indices].T
    scale = np.median(upper - lower) / (2 * UNCHANGED_SCORE) + np.finfo(float).eps
    lower, upper = np.minimum(lower, envelope[0]), np.maximum(upper, envelope[1])
    excess = np.nan_to_num(quantiles - quantiles.clip(lower[:, None], upper[:, None]))
    compressed = np.sign(excess) * scale * np.log1p(np.abs(excess) / scale)
    return np.asarray(np.maximum.accumulate(quantiles - excess + compressed, axis=1))
