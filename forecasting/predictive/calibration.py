"""Adjust a forecast's spread, keeping its median."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from forecasting.core.arrays import Floats
from forecasting.predictive.forecast import FeederForecast
from forecasting.predictive.quantiles import NORMAL_SCORE_GRID

SHRINKAGE_DAYS = 30
"""With this many days of past forecasts, recalibration applies half of the measured correction."""

CALIBRATION_SCORES = np.array([-1.75, -1.0, 1.0, 1.75])
"""The normal scores at which spread is measured. Two months of errors support no more."""

PROBABILITY_EPSILON = 1e-12


def scale_spread(forecast: FeederForecast, factor: float) -> FeederForecast:
    """Return `forecast` with its normal scores multiplied by `factor`."""
    return _warp_scores(forecast, factor * NORMAL_SCORE_GRID)


def recalibrate_forecast(forecast: FeederForecast, pit_values: Floats) -> FeederForecast:
    """Rescale each side of `forecast` so that its predecessors would have been calibrated.

    Errors persist for days, so past bias does not move the median.

    Args:
        forecast: Returned unchanged unless it `allows_recalibration`.
        pit_values: The CDFs of earlier forecasts at their readings, shape (n,). NaNs are skipped.
    """
    pit_values = pit_values[np.isfinite(pit_values)]
    if not forecast.allows_recalibration or not len(pit_values):
        return forecast
    levels = np.quantile(pit_values, [0.5, *ndtr(CALIBRATION_SCORES)])
    observed = ndtri(levels.clip(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON))
    day_count = len(pit_values) / len(forecast.times[forecast.remaining])
    correction = observed[1:] - observed[0] - CALIBRATION_SCORES
    corrected = CALIBRATION_SCORES + correction * day_count / (day_count + SHRINKAGE_DAYS)
    factors = np.interp(NORMAL_SCORE_GRID, CALIBRATION_SCORES, corrected / CALIBRATION_SCORES)
    return _warp_scores(forecast, np.maximum.accumulate(NORMAL_SCORE_GRID * factors))


def _warp_scores(forecast: FeederForecast, scores: Floats) -> FeederForecast:
    """`scores` must be 0 at the median, or the components would no longer add up to it."""
    peak, trough = forecast.direct_peak, forecast.direct_trough
    return replace(
        forecast,
        marginals=forecast.marginals.warp_scores(scores),
        direct_peak=peak and replace(peak, size=peak.size.warp_scores(scores)),
        direct_trough=trough and trough.warp_scores(scores),
    )
