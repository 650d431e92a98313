"""Stage 1: the profile, which is the load that the calendar and the covariates explain."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.drivers import is_driver
from forecasting.features.arrays import Features, flatten_features
from forecasting.features.covariates import list_source_covariates
from forecasting.features.drivers import VALUE_SUFFIX, is_indicator, split_driver_feature
from forecasting.models.two_stage.terms import (
    format_hour_interaction,
    format_hour_smooth,
    format_smooth,
)
from forecasting.regression.fit import Fit
from forecasting.regression.formula.parser import quote_column

type Variant = Literal["seasonal", "drifting", "plain"]
VARIANTS: tuple[Variant, ...] = ("seasonal", "drifting", "plain")

MAX_HOUR_BASIS_SIZE, MIN_DRIFT_BASIS_SIZE = 48, 4
MAX_DRIFT_SPAN_DAYS = 450  # A longer history drifts more coarsely, which bounds the cost.
MAX_HOURLY_LEVELS = 8  # Of a categorical driver. Rarer levels have one effect for the whole day.

_BASE_TERMS = (
    's(weekday, bs="re")',
    format_hour_smooth(16, "day_off"),
    format_hour_smooth(12, "saturday"),
    format_hour_smooth(8, "holiday"),
    format_hour_smooth(6, "year_end"),
    *(format_smooth(name, 8) for name in ("temperature", "temperature_6h", "temperature_36h")),
    format_hour_interaction("temperature_2h", (10, 6)),
    format_hour_interaction("temperature_36h", (8, 5)),
    format_hour_interaction("temperature_mean", (6, 4), "temperature_range"),
    *(format_hour_smooth(10, f"temperature_{name}") for name in ("range", "rise", "next")),
    format_smooth("wind_speed", 6),
    format_hour_smooth(12, "irradiance"),
)
_DETAIL_TERMS = (
    format_hour_smooth(8, "factor(weekday)"),
    *(format_smooth("hour", 10, by) for by in ("before_day_off", "after_day_off")),
    format_hour_smooth(10, "day_off_season"),
    format_hour_smooth(24, "clock_offset"),
    format_smooth("temperature_mean", 6),
    "ti(temperature, temperature_36h, k=(5, 5))",
    format_hour_interaction("temperature_mean", (8, 5)),
    format_hour_interaction("temperature_6h", (8, 4), "day_off"),
    *(
        format_smooth("temperature_6h", 5, by)
        for by in (
            *("day_off", "temperature_rise", "temperature_next"),
            *("wind_speed_4h", "irradiance_4h", "irradiance_24h"),
        )
    ),
    *(format_smooth(name, 6) for name in ("irradiance", "irradiance_daylight")),
    format_smooth("irradiance_clearness", 5, "irradiance_clear"),
    "ridge(irradiance_next, irradiance_before)",
    *(format_hour_smooth(12, by) for by in ("irradiance_deficit", "irradiance_season")),
    format_hour_smooth(10, "irradiance_day"),
)
_SEASON_TERMS = (
    format_hour_smooth(20, "season_cos"),
    format_hour_smooth(12, "season_sin"),
    "ti(temperature_6h, temperature_150h, k=(5, 5))",
    format_hour_interaction("temperature_150h", (8, 4)),
    *(format_smooth("temperature_6h", 5, by) for by in ("season_cos", "season_sin")),
    "irradiance:season_cos + irradiance:season_sin",
)


def list_profile_terms(variant: Variant, day_count: int, slot_count: int) -> list[str]:
    """Return the terms of a `variant` for a history of `day_count` days.

    Terms in `day` let the level and the daily shape drift. They keep steps and trends out of the
    other effects, and are dropped after the fit.
    """

    def count_drift_knots(days_per_knot: int) -> int:
        return max(min(day_count, MAX_DRIFT_SPAN_DAYS) // days_per_knot, MIN_DRIFT_BASIS_SIZE)

    def format_level_drift(days_per_knot: int) -> str:
        return f"s(day, k={count_drift_knots(days_per_knot)}, m=1)"

    def format_shape_drift(hour_k: int, days_per_knot: int) -> str:
        return format_hour_interaction("day", (hour_k, count_drift_knots(days_per_knot)), order=1)

    variant_terms = {
        "seasonal": (*_DETAIL_TERMS, *_SEASON_TERMS, format_level_drift(3)),
        "drifting": (*_DETAIL_TERMS, format_level_drift(6), format_shape_drift(8, 24)),
        "plain": (format_level_drift(12), format_shape_drift(12, 36)),
    }
    hour_term = format_hour_smooth(min(slot_count, MAX_HOUR_BASIS_SIZE))
    return [hour_term, *_BASE_TERMS, *variant_terms[variant]]


def list_driver_terms(features: Iterable[str]) -> list[str]:
    """Return the terms in the drivers among `features`. Each can shrink to zero."""
    terms, indicators = [], dict[str, list[str]]()
    for feature in filter(is_driver, features):
        (name, suffix), column = split_driver_feature(feature), quote_column(feature)
        if is_indicator(feature):
            indicators.setdefault(name, []).append(column)
        elif suffix == VALUE_SUFFIX:
            terms += [format_smooth(column, 6, shrink=True), format_hour_smooth(8, column)]
        else:
            terms.append(f"ridge({column})")
    for columns in indicators.values():
        terms.append(f"ridge({', '.join(columns)}, alike=True)")
        terms += [format_hour_smooth(16, column) for column in columns[:MAX_HOURLY_LEVELS]]
    return terms


def decompose_profile(fit: Fit, slot_medians: Floats, features: Features) -> Features:
    """Return the profile as additive effects: "calendar", and one for each covariate in use.

    Args:
        fit: The profile's regression.
        slot_medians: The offset that it was fitted with, shape (slots,).
        features: Arrays of shape (days, slots), like those of the result.
    """
    shape, terms = features["hour"].shape, fit.predictors["mu"].terms
    columns = flatten_features({name: features[name] for name in fit.columns})
    effects = {"calendar": np.zeros(shape) + slot_medians + fit.intercept()}
    for label, values in fit.contributions(columns).items():
        *_, source = "calendar", *list_source_covariates(terms[label].basis.columns)
        effects[source] = effects.get(source, 0.0) + values.reshape(shape)
    return effects
