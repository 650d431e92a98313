"""The feature table: the columns that a single-stage model's formulas may use."""

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.covariates import WEATHER_SPECS, CovariateSpec
from forecasting.core.drivers import DRIVER_PREFIX, encode_level, format_column_name, is_driver
from forecasting.core.peaks import find_daily_peaks
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import compute_time_ewma, flatten_features
from forecasting.features.calendar import WEEKDAYS, build_calendar_features
from forecasting.features.covariates import impute_covariates
from forecasting.features.drivers import list_numeric_columns
from forecasting.features.lags import build_lag_features

COMMON_COLUMNS = frozenset({
    "feeder", "date", "load", "hour", "day", "weekday", "day_of_year", "holiday", "day_off",
    "load_1_day_ago", "load_7_days_ago", "peak_1_day_ago", "peak_7_days_ago", "recent_load",
    "recent_mean",
})  # fmt: skip
"""The columns that derive from no covariate."""


def list_table_columns(spec: CovariateSpec) -> tuple[str, ...]:
    """Return the columns of the covariate `spec`: its values, then its moving averages."""
    if is_driver(spec.name):
        return (format_column_name(spec.name, COMMON_COLUMNS | _map_weather_columns().keys()),)
    return spec.name, *(f"{spec.name}_{hours}h" for hours in spec.smoothing_half_lives_hours)


def find_source_covariate(column: str) -> str | None:
    """Return the covariate of `column`: None if it has none, and a driver if it is not weather."""
    if column in COMMON_COLUMNS:
        return None
    driver = column if is_driver(column) else DRIVER_PREFIX + column
    return _map_weather_columns().get(column, driver)


def build_feature_table(snapshot: Snapshot) -> pd.DataFrame:
    """Return `date`, `load` and every feature, with one row per day and slot of `snapshot`."""
    covariates, smoothed, factors = {}, {}, {}
    for name in snapshot.available_covariates:
        spec = snapshot.covariate_specs[name]
        column, *smoothed_columns = list_table_columns(spec)
        if spec.is_categorical:
            factors[column] = _decode_levels(spec, snapshot.covariates[name])
            continue
        [values] = impute_covariates(snapshot, list_numeric_columns(snapshot, [name])).values()
        covariates[column] = values
        for label, hours in zip(smoothed_columns, spec.smoothing_half_lives_hours, strict=True):
            smoothed[label] = compute_time_ewma(values, hours)
    features = build_calendar_features(snapshot) | covariates | smoothed
    features |= build_lag_features(snapshot)
    table = pd.DataFrame(flatten_features({"load": snapshot.load} | features) | factors)
    table["weekday"] = pd.Categorical.from_codes(table["weekday"].astype(int), WEEKDAYS)
    table.insert(0, "date", snapshot.dates.repeat(snapshot.slot_count))
    return table


def aggregate_by_day(table: pd.DataFrame, snapshot: Snapshot) -> pd.DataFrame:
    """Reduce a feature table to one row per day.

    Args:
        table: Whole days of `build_feature_table(snapshot)`.
        snapshot: Gives the slot count and the covariates' kinds.

    Returns:
        The same columns. `load` is the daily peak, other numbers are daily means, and a factor
        has its most frequent level.
    """
    daily = table.iloc[:: snapshot.slot_count].reset_index(drop=True)
    for name in table.select_dtypes("number"):
        values = table[name].to_numpy().reshape(-1, snapshot.slot_count)
        if name == "load":
            daily[name] = find_daily_peaks(values)[0]
        elif (spec := snapshot.covariate_specs.get(name)) and spec.is_circular:
            daily[name] = np.angle(np.exp(1j * np.radians(values)).mean(axis=1), deg=True) % 360
        else:
            daily[name] = values.mean(axis=1)
    for name in table.select_dtypes("category"):
        codes = table[name].cat.codes.to_numpy().reshape(-1, snapshot.slot_count)
        modes = [np.bincount(day_codes).argmax() for day_codes in codes]
        daily[name] = pd.Categorical.from_codes(modes, dtype=table[name].dtype)
    return daily


def _map_weather_columns() -> dict[str, str]:
    return {
        column: name for name, spec in WEATHER_SPECS.items() for column in list_table_columns(spec)
    }


def _decode_levels(spec: CovariateSpec, codes: Floats) -> pd.Categorical:
    """Return the labels of `codes`, flattened. A gap takes its slot's last level, if any."""
    filled = pd.Series(pd.DataFrame(codes).ffill().to_numpy().ravel()).ffill().bfill()
    indices = pd.Index(map(encode_level, spec.levels)).get_indexer(filled)
    return pd.Categorical.from_codes(indices, spec.levels).remove_unused_categories()
