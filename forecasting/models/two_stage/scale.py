"""The scale of the errors: its features, and two adjustments that no fit can learn."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.features.arrays import (
    Features,
    compute_slot_ewma,
    compute_time_ewma,
    fill_missing,
    smooth_slots,
)
from forecasting.features.lags import LagSelector
from forecasting.models.two_stage.correction import clip_residuals
from forecasting.models.two_stage.terms import format_hour_smooth, format_smooth
from forecasting.models.two_stage.training import TrainingWindow

LOG_SIZE_OFFSET = 0.05
RELATIVE_LEVEL_BOUNDS = (-0.5, 1.5)

# `adjust_for_innovations`. Scores are in units of their mean absolute value in training.
BIAS_HALF_LIFE_HOURS, BIAS_THRESHOLD, BIAS_GAIN = 6, 2, 0.3
VOLATILITY_HALF_LIFE_HOURS, VOLATILITY_THRESHOLD, VOLATILITY_EXPONENT = 24, 1.5, 0.6

# `ErrorInflation`, from a regression of held-out on in-sample errors over many feeders.
INFLATION_INTERCEPT, INFLATION_SLOPE, INFLATION_DECAY_EXPONENT = 4.5, 36, 0.9
INFLATION_LEAD_SLOPE, MIN_SIGNAL_SHARE = 0.05, 0.2

SCALE_MODEL_TERMS = (
    format_smooth("warped_hour", 12),
    format_hour_smooth(8, "day_off"),
    format_smooth("warped_hour", 5, "last_errors"),
    format_smooth("location", 6),
    format_smooth("relative_level", 6),
    format_smooth("temperature", 5),
    format_smooth("wind_speed", 4),
    format_smooth("irradiance_daylight", 5),
    format_smooth("irradiance_clearness", 5, "irradiance_daylight"),
    "ridge(slot_errors, slot_errors_2, slot_errors_25, day_errors, week_errors, member_spread,"
    " model_spread, lag_distance, ewma_distance, ramp, holiday, year_end, after_day_off)",
)


def build_scale_features(
    load: Floats,
    errors: Floats,
    location: Floats,
    member_locations: Floats,
    model_locations: Floats,
    lags: LagSelector,
    mean_absolute_error: float,
) -> Features:
    """Return the features of `SCALE_MODEL_TERMS` that depend on load.

    Args:
        load: Shape (days, slots), like `errors`, `location` and each result.
        errors: Of the point forecast `location`.
        location: The average of `model_locations`.
        member_locations: Of the additive members, shape (members, days, slots).
        model_locations: Of their average and of the dynamic regressions, likewise.
        lags: The lag selector for the fit's lead.
        mean_absolute_error: In training, in the load's unit.
    """
    size = np.abs(errors)

    def normalize_log(values: Floats, bandwidth_hours: float = 0.0) -> Floats:
        values = fill_missing(values, mean_absolute_error)
        values = smooth_slots(values, bandwidth_hours) if bandwidth_hours else values
        return np.log(values / mean_absolute_error + LOG_SIZE_OFFSET)

    def lag_mean(values: Floats, half_life_days: float) -> Floats:
        return lags.select_same_slot(compute_slot_ewma(values, half_life_days))

    low, high = (compute_slot_ewma(f(location, axis=1, keepdims=True), 5) for f in (np.min, np.max))
    relative_level = (location - low) / (high - low + 1e-3 * mean_absolute_error)
    return {
        "location": location,
        "relative_level": relative_level.clip(*RELATIVE_LEVEL_BOUNDS),
        "slot_errors": normalize_log(lag_mean(size, 7)),
        "slot_errors_2": normalize_log(lag_mean(size, 2), 1.2),
        "slot_errors_25": normalize_log(lag_mean(size, 25), 0.7),
        "last_errors": normalize_log(lags.select_latest(compute_time_ewma(size, 2))),
        "day_errors": normalize_log(lags.select_latest(compute_time_ewma(size, 18))),
        "week_errors": normalize_log(lags.select_latest(compute_time_ewma(size, 120))),
        "member_spread": normalize_log(3 * member_locations.std(axis=0), 0.7),
        "model_spread": normalize_log(3 * model_locations.std(axis=0), 0.7),
        "lag_distance": normalize_log(np.abs(lags.select_same_slot(load) - location), 0.7),
        "ewma_distance": normalize_log(np.abs(lag_mean(load, 5) - location), 0.7),
        "ramp": normalize_log(np.abs(np.gradient(location, 24 / location.shape[1], axis=1))),
    }


def adjust_for_innovations(
    errors: Floats, scale: Floats, lags: LagSelector, mean_absolute_score: float
) -> tuple[Floats, Floats]:
    """Respond to recent errors that were far larger than predicted.

    A stable history teaches the regressions to discount innovations, so they follow a step slowly.

    Args:
        errors: In the load's unit, shape (days, slots), like `scale`.
        scale: The predicted scale of `errors`.
        lags: The lag selector for the fit's lead.
        mean_absolute_score: The mean of `abs(errors / scale)` in training.

    Returns:
        The offset to add to the location, and the adjusted scale.
    """
    scores = clip_residuals(errors / (mean_absolute_score * scale), 1.0)

    def average_latest(values: Floats, half_life_hours: float) -> Floats:
        return fill_missing(lags.select_latest(compute_time_ewma(values, half_life_hours)), 0.0)

    bias_score = np.abs(average_latest(scores, BIAS_HALF_LIFE_HOURS))
    unexplained_share = 1 - BIAS_THRESHOLD / np.maximum(bias_score, BIAS_THRESHOLD)
    bias = average_latest(scores * mean_absolute_score * scale, BIAS_HALF_LIFE_HOURS)
    volatility = average_latest(np.abs(scores), VOLATILITY_HALF_LIFE_HOURS) / VOLATILITY_THRESHOLD
    scale_factor = np.maximum(volatility, 1) ** VOLATILITY_EXPONENT
    return BIAS_GAIN * unexplained_share * bias, scale_factor * scale


@dataclass(frozen=True, kw_only=True)
class ErrorInflation:
    """The ratio of out-of-sample to in-sample errors.

    Attributes:
        factor: The ratio, at least 1.
        last_training_day: In days since 1970. Later errors are out of sample.
    """

    factor: float
    last_training_day: float

    @classmethod
    def fit(cls, load: Floats, location: Floats, day: Floats, window: TrainingWindow) -> Self:
        """Estimate the ratio from the in-sample errors. Arrays have shape (days, slots).

        It falls with the length of the history and grows with the lead. It is large where errors
        last for hours, which a flexible fit mistakes for signal, and small where load is noise.
        """
        mask = window.observed_mask
        errors = np.where(mask, load - location, 0.0)
        noise_share = np.abs(errors).sum() / np.abs(load[mask] - load[mask].mean()).sum()
        overfitting = max(1 - noise_share, MIN_SIGNAL_SHARE) * _estimate_hourly_correlation(errors)
        lead_days = window.lags.lead_slots / mask.shape[1]
        excess = INFLATION_INTERCEPT + INFLATION_SLOPE * overfitting
        excess /= window.day_count**INFLATION_DECAY_EXPONENT
        excess += INFLATION_LEAD_SLOPE * overfitting * np.sqrt(lead_days)
        return cls(factor=1 + float(excess), last_training_day=float(day[mask].max()))

    def inflate_residuals(self, load: Floats, location: Floats, day: Floats) -> Floats:
        """Return `load` with its in-sample residuals from `location` multiplied by `factor`."""
        inflated = location + self.factor * (load - location)
        return np.where(day <= self.last_training_day, inflated, load)


def _estimate_hourly_correlation(errors: Floats) -> float:
    """Return the autocorrelation at one hour, robustly from the signs. An error of 0 is a gap."""
    signs, lag = np.sign(errors).ravel(), errors.shape[1] // 24
    products = signs[lag:] * signs[:-lag]
    return float(np.sin(np.pi / 2 * max(products.sum(), 0) / max(np.abs(products).sum(), 1)))
