"""Method II of Holešovský, Čampulová and Michálek: extreme-value limits on the residuals."""

import numpy as np
from scipy.stats import genpareto

from forecasting.core.arrays import Floats, Ints
from forecasting.core.errors import FitError
from forecasting.quality.outliers.scores import OutlierScores

THRESHOLD_QUANTILE = 0.9  # As in the authors' R package, envoutliers.
MIN_EXCEEDANCES = 5


def detect_extreme_outliers(
    values: Floats, smoothed: Floats, return_period: float
) -> OutlierScores:
    """Score the residuals against the return level of each tail.

    Args:
        values: The readings, shape (readings,).
        smoothed: Their kernel regression, shape (readings,).
        return_period: In readings.

    Raises:
        FitError: A tail has too few exceedances.
    """
    residuals = values - smoothed
    below, above = (estimate_return_level(sign * residuals, return_period) for sign in (-1, 1))
    return OutlierScores.from_limits(values, smoothed, smoothed - below, smoothed + above)


def estimate_return_level(x: Floats, return_period: float) -> float:
    """Estimate the level that a cluster of high values exceeds once per return period.

    Args:
        x: A stationary series, shape (readings,).
        return_period: In readings.

    Raises:
        FitError: Fewer than `MIN_EXCEEDANCES` values exceed the threshold.
    """
    threshold = np.quantile(x, THRESHOLD_QUANTILE)
    indices = np.flatnonzero(x > threshold)
    if len(indices) < MIN_EXCEEDANCES:
        raise FitError(
            f"Method II needs {MIN_EXCEEDANCES} residuals in each tail, and has {len(indices)}. "
            "Use a longer or more varied series."
        )
    excesses = x[indices] - threshold
    mean_excess = excesses.mean()
    shape, _, scale = genpareto.fit(excesses / mean_excess, 0.1, floc=0)
    probability = 1 - (1 - 1 / return_period) ** (1 / estimate_extremal_index(indices))
    tail_probability = min(probability * len(x) / len(indices), 1)
    return float(threshold + mean_excess * genpareto.isf(tail_probability, shape, scale=scale))


def estimate_extremal_index(indices: Ints) -> float:
    """Estimate the reciprocal mean cluster size, by Ferro and Segers's intervals estimator.

    Args:
        indices: The increasing indices of at least two exceedances.
    """
    gaps = np.diff(indices).astype(float)
    if gaps.max() <= 2:
        return float(min(2 * gaps.mean() ** 2 / np.mean(gaps**2), 1))
    return float(min(2 * np.mean(gaps - 1) ** 2 / np.mean((gaps - 1) * (gaps - 2)), 1))
