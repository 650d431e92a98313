"""Features derived from covariates, as arrays of shape (days, slots)."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.ndimage import maximum_filter1d

from forecasting.core.arrays import Bools, Floats
from forecasting.core.covariates import IRRADIANCE, TEMPERATURE, WEATHER_SPECS, WIND_SPEED
from forecasting.core.drivers import get_driver_header, is_driver
from forecasting.core.errors import FitError
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import (
    Features,
    broadcast_to_slots,
    compute_difference,
    compute_slot_ewma,
    compute_time_ewma,
    fill_missing,
    flatten_features,
)
from forecasting.features.calendar import WEEKEND_SHARE, build_extended_calendar_features
from forecasting.features.drivers import (
    derive_driver_features,
    extract_numeric_column,
    is_indicator,
    list_numeric_columns,
    split_driver_feature,
)

IMPUTATION_HALF_LIFE_DAYS = 3

# Chosen on held-out days of the development series.
HINGE_SMOOTHNESS = 0.2  # In squared standard deviations of temperature.
CLEAR_SKY_WINDOW_DAYS = 15
CLEAR_SKY_FLOOR, DAILY_CLEAR_SKY_FLOOR = 0.07, 0.01  # They keep ratios finite at night.
MEAN_CLEARNESS = 0.7

SEASONAL_FEATURES = ("clock_offset", "season_cos", "season_sin", "irradiance_season")
"""These are constant for months. Uncentred, they would absorb part of the daily shape in a short
history, and the shape would then change with them."""


def list_source_covariates(features: Collection[str]) -> tuple[str, ...]:
    """Return the covariates from which a scaler derives `features`: weather, then drivers."""
    weather = (name for name in WEATHER_SPECS if _list_weather_features(name) & set(features))
    drivers = (split_driver_feature(feature)[0] for feature in features if is_driver(feature))
    return tuple(dict.fromkeys([*weather, *drivers]))


@cache
def _list_weather_features(name: str) -> frozenset[str]:
    derive_features = FEATURE_BUILDERS.get(name)
    return frozenset({name, *(derive_features(np.ones((1, 24)), 0, 1) if derive_features else ())})


def impute_covariates(snapshot: Snapshot, names: Iterable[str]) -> Features:
    """Return the numeric columns `names`, with each gap set to its slot's mean on earlier days.

    Args:
        snapshot: Has the covariates.
        names: From `list_numeric_columns`.

    Raises:
        FitError: The covariate of one of `names` has no value in `snapshot`.
    """
    features = {}
    for name in names:
        values = extract_numeric_column(snapshot, name)
        if values is None or np.isnan(values).all():
            header = get_driver_header(split_driver_feature(name)[0])
            raise FitError(f"The model requires the covariate {header}, which has no values.")
        if np.isnan(values).any():
            imputed = fill_missing(values, compute_slot_ewma(values, IMPUTATION_HALF_LIFE_DAYS))
            values = fill_missing(imputed, float(np.nanmean(values)))
        features[name] = values
    return features


@dataclass(frozen=True, kw_only=True)
class CovariateScaler:
    """The training statistics that make exogenous features independent of the covariates' units.

    Attributes:
        centers: Each numeric column's median, or an indicator's mean. Constant ones are omitted.
        scales: Each numeric column's standard deviation.
        seasonal_means: The mean of each of `SEASONAL_FEATURES`.
    """

    centers: dict[str, float]
    scales: dict[str, float]
    seasonal_means: dict[str, float]

    @classmethod
    def fit(cls, snapshot: Snapshot, observed_mask: Bools) -> Self:
        """Estimate the statistics on the cells in `observed_mask`, shape (days, slots)."""
        names = list_numeric_columns(snapshot, snapshot.available_covariates)
        columns = flatten_features(impute_covariates(snapshot, names), observed_mask)
        varying = {name: values for name, values in columns.items() if np.ptp(values) > 0}
        centers = {
            name: float(values.mean() if is_indicator(name) else np.median(values))
            for name, values in varying.items()
        }
        scales = {name: float(values.std()) for name, values in varying.items()}
        features = cls(centers=centers, scales=scales, seasonal_means={}).build_features(snapshot)
        means = {
            name: float(features[name][observed_mask].mean())
            for name in SEASONAL_FEATURES
            if name in features
        }
        return cls(centers=centers, scales=scales, seasonal_means=means)

    @property
    def covariate_names(self) -> tuple[str, ...]:
        """The covariates that varied in training."""
        return tuple(dict.fromkeys(split_driver_feature(column)[0] for column in self.centers))

    def build_features(self, snapshot: Snapshot) -> Features:
        """Return every calendar and covariate feature of `snapshot`.

        Raises:
            FitError: A covariate that the scaler was fitted on has no value.
        """
        features = build_extended_calendar_features(snapshot)
        features |= impute_covariates(snapshot, self.centers)
        for name, derive_features in FEATURE_BUILDERS.items():
            if name in self.centers:
                features |= derive_features(features[name], self.centers[name], self.scales[name])
        for name in filter(is_driver, self.centers):
            features |= derive_driver_features(
                name, features[name], self.centers[name], self.scales[name]
            )
        features |= {name: features[name] - mean for name, mean in self.seasonal_means.items()}
        day_off_season = (features["day_off"] - WEEKEND_SHARE) * features["season_cos"]
        return features | {"day_off_season": day_off_season}


def _derive_temperature_features(values: Floats, center: float, scale: float) -> Features:
    slot_count = values.shape[1]
    dawn, afternoon = (
        values[:, start * slot_count // 24 : stop * slot_count // 24].mean(axis=1)
        for start, stop in ((3, 8), (11, 18))
    )
    features = {f"temperature_{h}h": compute_time_ewma(values, h) for h in (2, 6, 36, 150)}
    features |= {
        "temperature_mean": broadcast_to_slots(values.mean(axis=1), slot_count),
        # A wide range indicates a clear sky, which matters where irradiance is not measured.
        "temperature_range": broadcast_to_slots(afternoon - dawn, slot_count) - scale / 2,
        "temperature_rise": -compute_difference(values, -1),
        "temperature_next": compute_difference(values, 2),
    }
    for name in ("temperature_2h", "temperature_6h", "temperature_36h"):
        standardized = (features[name] - center) / scale
        cooling = (standardized + np.sqrt(standardized**2 + HINGE_SMOOTHNESS)) / 2
        features |= {f"{name}_cooling": cooling, f"{name}_heating": cooling - standardized}
    return features


def _derive_irradiance_features(values: Floats, _center: float, scale: float) -> Features:
    slot_count, scaled = values.shape[1], values.clip(0) / scale
    # The trailing maximum of each slot estimates a clear sky, so no location is needed.
    clear_sky = maximum_filter1d(
        scaled, CLEAR_SKY_WINDOW_DAYS, axis=0, origin=CLEAR_SKY_WINDOW_DAYS // 2, mode="nearest"
    )
    daily_clearness = scaled.sum(axis=1) / (clear_sky.sum(axis=1) + DAILY_CLEAR_SKY_FLOOR)
    return {
        "irradiance_scaled": scaled,
        "irradiance_4h": compute_time_ewma(scaled, 4),
        "irradiance_24h": compute_time_ewma(scaled, 24),
        "irradiance_next": compute_difference(scaled, 1),
        "irradiance_before": compute_difference(scaled, -1),
        "irradiance_clear": clear_sky,
        "irradiance_daylight": np.sqrt(clear_sky),
        "irradiance_clearness": scaled / (clear_sky + CLEAR_SKY_FLOOR),
        "irradiance_deficit": np.sqrt(clear_sky) - np.sqrt(scaled),
        "irradiance_day": broadcast_to_slots(daily_clearness - MEAN_CLEARNESS, slot_count),
        "irradiance_season": broadcast_to_slots(clear_sky.mean(axis=1), slot_count),
    }


def _derive_wind_speed_features(values: Floats, center: float, scale: float) -> Features:
    return {"wind_speed_4h": (compute_time_ewma(values, 4) - center) / scale}


FEATURE_BUILDERS: frozendict[str, Callable[[Floats, float, float], Features]] = frozendict(
    {
        TEMPERATURE.name: _derive_temperature_features,
        IRRADIANCE.name: _derive_irradiance_features,
        WIND_SPEED.name: _derive_wind_speed_features,
    }
)
"""By covariate, the function from its values, centre and scale to its derived features."""
