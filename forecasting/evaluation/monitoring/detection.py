"""Detect a step in a feeder's load, and a slow growth of its errors, from its daily scores."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
lazy from scipy.stats import mannwhitneyu  # Slow to import, and seldom needed.

from forecasting.core.arrays import Bools, Floats

# Heuristic values: the windows and thresholds of `detect_degradation`.
RECENT_DAYS, BASELINE_DAYS, MIN_RECENT_DAYS = 14, 56, 5
MIN_ERROR_GROWTH, SIGNIFICANCE_LEVEL = 1.5, 0.01

# Those of `detect_drift`, chosen on the series of benchmarks/drift.py.
WINDOW_DAYS = (2, 3, 4)
MIN_DAILY_BIAS, MIN_MEAN_BIAS, MIN_Z_SCORE = 0.04, 0.1, 3.1
WIDTH_DAYS, MIN_BASELINE_DAYS = 7, 3
# For normal errors: the standard deviation per median absolute value, and that of a daily mean per
# width of the 90% band. The latter assumes that a day's errors have a mean correlation of 0.56.
_SD_PER_MEDIAN, _SD_PER_WIDTH = 1.48, 0.75 / 3.29


def detect_drift(bias: Floats, width: Floats) -> Bools:
    """Return whether each day ends a run of days with an unusually large bias of one sign.

    The default model absorbs most of a step within four days, so a longer window would dilute it.
    The usual amount is the mean of two estimates from before the run: past biases, and
    the latest bands, which follow the season sooner. No result depends on a later day.

    Args:
        bias: The mean error of the median on each scored day, as a fraction of the forecast load;
            shape (days,).
        width: The mean width of the 90% band, likewise.
    """
    biases = pd.Series(bias)
    past_bias = biases.abs().rolling(BASELINE_DAYS, MIN_BASELINE_DAYS).median()
    past_width = pd.Series(width).rolling(WIDTH_DAYS, 1).median()
    scale = (_SD_PER_MEDIAN * past_bias + _SD_PER_WIDTH * past_width).to_numpy() / 2
    is_drift = np.zeros(len(bias), bool)
    for day_count in WINDOW_DAYS:
        if day_count < len(bias):
            windows = sliding_window_view(bias[1:], day_count)
            means = windows.mean(axis=1)
            is_persistent = (np.sign(means)[:, None] * windows >= MIN_DAILY_BIAS).all(axis=1)
            noise_bound = MIN_Z_SCORE * scale[:-day_count] / np.sqrt(day_count)
            is_large = np.abs(means) >= np.maximum(noise_bound, MIN_MEAN_BIAS)
            is_drift[day_count:] |= is_persistent & is_large
    return is_drift


def detect_degradation(daily_crps: Floats) -> tuple[float, bool]:
    """Compare the errors of the last `RECENT_DAYS` with those of the `BASELINE_DAYS` before.

    Args:
        daily_crps: In order of day, shape (days,). NaNs are skipped.

    Returns:
        The ratio of the medians, or NaN with too few days; and whether it reaches
        `MIN_ERROR_GROWTH` and is significant in a one-sided Mann-Whitney test.
    """
    errors = daily_crps[~np.isnan(daily_crps)]
    day_count = min(RECENT_DAYS, len(errors) // 2)
    recent, baseline = errors[-day_count:], errors[-day_count - BASELINE_DAYS : -day_count]
    if day_count < MIN_RECENT_DAYS or not np.median(baseline):
        return np.nan, False
    growth = float(np.median(recent) / np.median(baseline))
    if growth < MIN_ERROR_GROWTH:
        return growth, False
    p_value = mannwhitneyu(recent, baseline, alternative="greater").pvalue
    return growth, bool(p_value < SIGNIFICANCE_LEVEL)
