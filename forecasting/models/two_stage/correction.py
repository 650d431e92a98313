"""Stage 2: the features with which recent residuals correct the profile."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.features.arrays import (
    Features,
    broadcast_daily_mean,
    compute_slot_ewma,
    compute_time_ewma,
    compute_weekday_ewma,
    fill_missing,
    shift_rows,
    smooth_slots,
)
from forecasting.features.lags import LagSelector
from forecasting.models.two_stage.terms import format_hour_smooth, format_smooth
from forecasting.regression.formula.parser import quote_column

LEVEL_HALF_LIFE_DAYS = 3
CLIP_THRESHOLD, LARGE_THRESHOLD = 7, 1.4  # In mean absolute innovations.
LATEST_CHANGE_DECAY_HOURS = 10
LATEST_HALF_LIVES_HOURS = frozendict(last_reading=0.1, last_hour=0.8, last_hours=2.5, last_day=12)
GAIN_HALF_LIVES_DAYS = (7, 30)
GAIN_PRIOR_DAYS = 4  # A gain's ridge penalty, in days of innovations of mean size.
AMPLITUDE_GAIN_BOUNDS = (-1, 3)
LOG_SIZE_OFFSET = 0.1

# Exogenous features whose changes enter the correction: by hour, or through one shared ridge.
_FAST_FEATURES = (
    "temperature_2h_heating",
    "temperature_2h_cooling",
    "irradiance_scaled",
    "day_off",
)
_SLOW_FEATURES = (
    *("temperature_6h_heating", "temperature_6h_cooling"),
    *("temperature_36h_heating", "temperature_36h_cooling", "irradiance_4h", "wind_speed_4h"),
)
_UNLAGGED_FEATURES = ("day_off", "temperature_36h_heating", "temperature_36h_cooling")
_CHANGE_PREFIXES = ("change_", "lagged_change_", "latest_change_")

SCALE_TERMS = (format_smooth("warped_hour", 10), "slot_innovation_size", "day_innovation_size")


def list_location_terms(features: Features) -> list[str]:
    """Return the correction's terms. The strongest `features` get hourly coefficients."""
    changes = [name for name in features if name.startswith(_CHANGE_PREFIXES)]
    residuals = [name for name in features if name not in (*changes, *SCALE_TERMS)]
    return [
        format_smooth("warped_hour", 10),
        *(format_smooth("warped_hour", 6, by) for by in ("last_day", "last_hours")),
        *(format_smooth("warped_hour", 8, by) for by in ("last_reading", "last_trend", "anchored")),
        *(format_hour_smooth(6, by) for by in ("residual_1", "residual_14")),
        *(format_hour_smooth(8, f"change_{name}") for name in _FAST_FEATURES),
        *(
            f"ridge({', '.join(map(quote_column, names))}, alike=True)"
            for names in (residuals, changes)
            if names
        ),
    ]


def clip_residuals(residuals: Floats, scale: float) -> Floats:
    """Clip outliers at `CLIP_THRESHOLD * scale`, unless they last over an hour or recur daily.

    Args:
        residuals: Shape (days, slots), like the result.
        scale: The mean absolute innovation, in the unit of `residuals`.
    """
    recurring = _compute_trailing_median(fill_missing(shift_rows(residuals, 1), residuals), 1)
    deviations = (residuals - recurring).ravel()
    persistent = _compute_trailing_median(deviations, residuals.shape[1] // 24)
    clipped = deviations.clip(
        persistent - CLIP_THRESHOLD * scale, persistent + CLIP_THRESHOLD * scale
    )
    return np.asarray(recurring + clipped.reshape(recurring.shape))


def _compute_trailing_median(values: Floats, step: int) -> Floats:
    """Return the median of each row and the rows `step` and `2 * step` before it."""
    first, second = (fill_missing(shift_rows(values, lag * step), values) for lag in (1, 2))
    return values.clip(np.minimum(first, second), np.maximum(first, second))


@dataclass(frozen=True, kw_only=True)
class ResidualFeatures:
    """Features of the load's recent residuals from a profile. Arrays have shape (days, slots).

    The base forecast is the profile plus the slot's recent mean residual, and an innovation is a
    reading minus its base. Features are differences from the base, so a missing one is 0.
    """

    profile: Floats
    residuals: Floats
    lags: LagSelector

    @cached_property
    def _mean_residuals(self) -> Floats:
        return compute_slot_ewma(self.residuals, LEVEL_HALF_LIFE_DAYS)

    @cached_property
    def _level(self) -> Floats:
        return fill_missing(self.lags.select_same_slot(self._mean_residuals), 0.0)

    @cached_property
    def innovations(self) -> Floats:
        """Each reading minus its base forecast; NaN where there is no reading."""
        return self.residuals - self._level

    @property
    def base_forecast(self) -> Floats:
        """The forecast to which the correction is added."""
        return self.profile + self._level

    def build_features(self, effects: Features, day_off: Floats, scale: float) -> Features:
        """Return the features of recent load.

        Args:
            effects: The profile's additive effects.
            day_off: 1 on days off, otherwise 0.
            scale: The mean absolute innovation in training.
        """
        lagged = self._build_slot_features(day_off) | self._build_latest_features(scale)
        features = {name: fill_missing(values, 0.0) for name, values in lagged.items()}
        day_type_changed = self.lags.select_same_slot(day_off) != day_off
        features |= {
            "smoothed_1": smooth_slots(features["residual_1"], 1),
            "smoothed_14": smooth_slots(features["residual_14"], 1),
            "smoothed_level": smooth_slots(self._level, 1) - self._level,
            "smoothed_weekly": smooth_slots(features["weekly"], 1.2),
            "day_level": broadcast_daily_mean(self._level) - self._level,
            "day_2": broadcast_daily_mean(features["residual_2"]),
            "day_14": broadcast_daily_mean(features["residual_14"]),
            "large_1": _apply_soft_threshold(features["residual_1"], scale),
            "other_day_type": features["residual_1"] * day_type_changed,
        }
        return (
            features | self._build_gain_features(effects, scale) | self._build_size_features(scale)
        )

    def build_change_features(self, exogenous: Features) -> Features:
        """Return recent changes in `exogenous`, whose effects the profile may misestimate."""
        features, decay = {}, np.exp(-exogenous["hour"] / LATEST_CHANGE_DECAY_HOURS)
        for name in (name for name in (*_FAST_FEATURES, *_SLOW_FEATURES) if name in exogenous):
            change = features[f"change_{name}"] = self._compute_change(exogenous[name])
            if name not in _UNLAGGED_FEATURES:
                lagged = self.lags.select_same_slot(change)
                latest = self.lags.select_latest(compute_time_ewma(change, 3))
                features[f"lagged_change_{name}"] = fill_missing(lagged, 0.0)
                features[f"latest_change_{name}"] = fill_missing(decay * latest, 0.0)
        return features

    def _compute_change(self, values: Floats) -> Floats:
        """Return `values` minus their mean over the readings that the base forecast averages."""
        means = compute_slot_ewma(values + 0 * self.residuals, LEVEL_HALF_LIFE_DAYS)
        return fill_missing(values - self.lags.select_same_slot(means), 0.0)

    def _build_slot_features(self, day_off: Floats) -> Features:
        """Return alternative forecasts from each slot's own past, minus the base forecast."""
        lags, residuals, load = self.lags, self.residuals, self.profile + self.residuals

        def lag_mean(values: Floats, half_life_days: float) -> Floats:
            return lags.select_same_slot(compute_slot_ewma(values, half_life_days))

        day_off_mean, working_day_mean = (
            lag_mean(np.where(day_off == flag, residuals, np.nan), 4) for flag in (1, 0)
        )
        last_load = lags.select_latest(load)
        forecasts = {
            "residual_1": lags.select_same_slot(residuals),
            "residual_2": lags.select_same_slot(residuals, 2),
            "residual_7": lags.select_same_weekday(residuals),
            "residual_14": lag_mean(residuals, 14),
            "residual_40": lag_mean(residuals, 40),
            "residual_type": np.where(day_off == 1, day_off_mean, working_day_mean),
            "load_1": lags.select_same_slot(load) - self.profile,
            "load_7": lags.select_same_weekday(load) - self.profile,
            "load_mean": lag_mean(load, 5) - self.profile,
            # The last reading plus the mean change since then, which has no step at midnight.
            "anchored": last_load + lag_mean(load - last_load, 6) - self.profile,
        }
        weekly = lags.select_same_weekday(compute_weekday_ewma(self.innovations, 4))
        return {name: values - self._level for name, values in forecasts.items()} | {
            "weekly": weekly
        }

    def _build_latest_features(self, scale: float) -> Features:
        """Return means of the last deviations before the cutoff, whatever their slots."""
        deviations = self.residuals - self._mean_residuals
        # After a gap, the last reading is no more informative than the base forecast.
        coverage = compute_time_ewma(np.isfinite(deviations) * 1.0, 3)
        latest = {
            name: self.lags.select_latest(coverage * compute_time_ewma(deviations, hours))
            for name, hours in LATEST_HALF_LIVES_HOURS.items()
        }
        trend = latest["last_reading"] - latest.pop("last_hour")
        large = {f"large_{name}": _apply_soft_threshold(v, scale) for name, v in latest.items()}
        return latest | large | {"last_trend": trend}

    def _build_gain_features(self, effects: Features, scale: float) -> Features:
        """Return each effect's change, alone and times its recent slope on the innovations.

        The slopes track changes in sensitivity, such as new solar panels or the start of heating.
        """
        features = {}
        for name, effect in effects.items():
            change = features[f"effect_{name}"] = self._compute_change(effect)
            for days in GAIN_HALF_LIVES_DAYS:
                penalty = GAIN_PRIOR_DAYS * scale**2 / days
                slope = self._estimate_slope(self.innovations, change, days, penalty)
                features[f"gain_{name}_{days}"] = change * slope
        amplitude = self.profile - broadcast_daily_mean(self.profile)
        centered = self.residuals - compute_time_ewma(self.residuals, 48)
        slope = self._estimate_slope(centered, amplitude, 3, 1e-6).clip(*AMPLITUDE_GAIN_BOUNDS)
        return features | {"gain_amplitude": self._compute_change(self.profile) * slope}

    def _estimate_slope(
        self, y: Floats, x: Floats, half_life_days: float, penalty: float
    ) -> Floats:
        covariance, variance = (compute_time_ewma(x * v, 24 * half_life_days) for v in (y, x))
        return fill_missing(self.lags.select_latest(covariance / (variance + penalty)), 0.0)

    def _build_size_features(self, scale: float) -> Features:
        """Return the log size of recent innovations, which downweights volatile days in the fit."""
        size = np.abs(self.innovations) / scale
        by_slot = fill_missing(self.lags.select_same_slot(compute_slot_ewma(size, 10)), 1.0)
        by_day = fill_missing(self.lags.select_latest(compute_time_ewma(size, 24)), 1.0)
        return {
            "slot_innovation_size": np.log(smooth_slots(by_slot, 0.7) + LOG_SIZE_OFFSET),
            "day_innovation_size": np.log(by_day + LOG_SIZE_OFFSET),
        }


def _apply_soft_threshold(values: Floats, scale: float) -> Floats:
    """Return the part of each value beyond the threshold. Large innovations persist differently."""
    return values - np.clip(values, -LARGE_THRESHOLD * scale, LARGE_THRESHOLD * scale)
