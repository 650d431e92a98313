"""The gridding of one feeder's normalized rows as a `FeederSeries`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from forecasting.core.arrays import Ints
from forecasting.core.clock import NANOSECONDS_PER_MINUTE
from forecasting.core.covariates import WEATHER_SPECS, CovariateSpec
from forecasting.core.drivers import encode_level
from forecasting.core.errors import InputError
from forecasting.core.grid import average_by_cell
from forecasting.core.series import CovariateVintages, FeederSeries
from forecasting.io.normalization.intervals import infer_interval, infer_interval_lengths
from forecasting.io.normalization.resampling import MIN_COVERAGE_FRACTION
from forecasting.io.parsing.labels import convert_to_labels
from forecasting.io.settings import RESOLUTIONS_MINUTES

MAX_TRAILING_OUTLIERS = 3
MIN_TRAILING_GAP = pd.Timedelta(days=2)

_NO_ISSUE_TIME = pd.NaT.value


def build_series(
    name: str,
    rows: pd.DataFrame,
    weather: pd.DataFrame | None = None,
    interval_minutes: int | None = None,
    specs: Mapping[str, CovariateSpec] = WEATHER_SPECS,
) -> FeederSeries:
    """Average one feeder's load and covariates onto a regular grid that spans all of them.

    Args:
        name: The feeder's name.
        rows: Its share of `LoadTable.rows`.
        weather: Its rows of a weather table, which take precedence over covariates in `rows`.
        interval_minutes: Of the grid. The default is the spacing of the readings.
        specs: The covariates to grid, by name. Absent ones are skipped. One whose column has
            labels becomes categorical.

    Raises:
        InputError: There are fewer than two readings, or their spacing is unsupported.
    """
    reading_times = get_reading_times(name, rows)
    interval_minutes = interval_minutes or infer_resolution(name, reading_times)
    step = interval_minutes * NANOSECONDS_PER_MINUTE
    tables = [rows] if weather is None else [rows, weather]
    cells = [(_to_nanoseconds(table["time"]) - reading_times[0].value) // step for table in tables]
    first, last = int(min(map(np.min, cells))), int(max(map(np.max, cells)))
    start, size = reading_times[0] + pd.Timedelta(first * step), last - first + 1
    cells = [table_cells - first for table_cells in cells]

    covariates, vintages, resolved_specs = {}, {}, dict(specs)
    for column, spec in specs.items():
        if any(column in table and table[column].dtype == "category" for table in tables):
            tables, spec = _encode_labels(tables, spec)
            resolved_specs[column] = spec
        parts = [
            _extract_vintages(table, column, table_cells)
            for table, table_cells in zip(tables, cells, strict=True)
            if column in table and table[column].notna().any()
        ]
        if any((part.issue_times != _NO_ISSUE_TIME).any() for part in parts):
            merged = vintages[column] = _merge_vintages(parts, start, step)
            covariates[column], _ = merged.reduce_by_cell(np.maximum, size, kind=spec.kind)
        elif parts:
            means = [average_by_cell(p.cells, p.values, size, kind=spec.kind) for p in parts]
            covariates[column] = np.where(np.isnan(means[-1]), means[0], means[-1])
    load = average_by_cell(cells[0], rows["load"].to_numpy(np.float64), size)
    load[_find_incomplete_intervals(name, reading_times, start, step)] = np.nan
    return FeederSeries(
        name=name,
        start=start,
        interval_minutes=interval_minutes,
        load=load,
        covariates=covariates,
        vintages=vintages,
        covariate_specs=resolved_specs,
    )


def get_reading_times(name: str, rows: pd.DataFrame) -> pd.DatetimeIndex:
    """Return the times of the `rows` of feeder `name` that have load.

    Raises:
        InputError: There are fewer than two.
    """
    times = pd.DatetimeIndex(rows["time"]).as_unit("ns")[rows["load"].notna().to_numpy()]
    if len(times) < 2:
        raise InputError(
            f"Feeder {name} has {'only one reading' if len(times) else 'no readings'}."
        )
    return times


def infer_resolution(name: str, reading_times: pd.DatetimeIndex) -> int:
    """Return the most frequent spacing, in minutes, of the sorted `reading_times` of feeder `name`.

    Raises:
        InputError: The spacing is unsupported, or a reading is off its grid.
    """
    times = reading_times.to_numpy("datetime64[ns]")
    interval = infer_interval(times)
    minutes = interval / np.timedelta64(1, "m")
    spacing = f"Feeder {name} has a reading every {minutes:g} minutes"
    hint = " Average them with --resolution 15, 30 or 60."
    if minutes not in RESOLUTIONS_MINUTES:
        raise InputError(f"{spacing}. Forecasts need 15, 30 or 60.{hint if minutes < 60 else ''}")
    if (off_grid := np.flatnonzero(np.diff(times) % interval)).size:
        raise InputError(f"{spacing}, but also one at {reading_times[off_grid[0] + 1]}.{hint}")
    return int(minutes)


def find_readings_end(reading_times: pd.DatetimeIndex, interval_minutes: int) -> pd.Timestamp:
    """Return the end of the last of the sorted `reading_times`, which start their intervals.

    Up to `MAX_TRAILING_OUTLIERS` readings after a long gap are ignored. They are probably misdated,
    and would move the default forecast day.
    """
    tail = reading_times[-MAX_TRAILING_OUTLIERS - 1 :]
    gap_starts = tail[:-1][tail[1:] - tail[:-1] > MIN_TRAILING_GAP]
    has_outliers = len(gap_starts) > 0 and len(reading_times) > 2 * MAX_TRAILING_OUTLIERS
    return (gap_starts[0] if has_outliers else tail[-1]) + pd.Timedelta(minutes=interval_minutes)


def find_series_end(series: FeederSeries) -> pd.Timestamp:
    """Return the end of the readings of `series`, as `find_readings_end` defines it."""
    return find_readings_end(series.times[series.observed_intervals], series.interval_minutes)


def _find_incomplete_intervals(
    name: str, reading_times: pd.DatetimeIndex, start: pd.Timestamp, step_nanoseconds: int
) -> Ints:
    """Return the intervals that finer readings cover by less than `MIN_COVERAGE_FRACTION`."""
    intervals, offsets = np.divmod(reading_times.asi8 - start.value, step_nanoseconds)
    if not offsets.any():
        return np.empty(0, np.int64)
    lengths = infer_interval_lengths(name, pd.DataFrame({"feeder": name, "time": reading_times}))
    coverage = np.bincount(intervals, lengths / np.timedelta64(step_nanoseconds, "ns"))
    incomplete = np.flatnonzero(coverage < MIN_COVERAGE_FRACTION)
    return incomplete[incomplete >= int(intervals[offsets > 0][0])]


def _encode_labels(
    tables: Sequence[pd.DataFrame], spec: CovariateSpec
) -> tuple[list[pd.DataFrame], CovariateSpec]:
    """Return `tables` with codes in the column of `spec`, and `spec` with that column's levels."""
    encoded, levels = [], set[str]()
    for table in tables:
        if spec.name in table:
            values = table[spec.name]
            labels = (values if values.dtype == "category" else convert_to_labels(values)).array
            levels.update(labels.categories)
            codes = np.array([*map(encode_level, labels.categories), np.nan])[labels.codes]
            table = table.assign(**{spec.name: codes})
        encoded.append(table)
    spellings = {encode_level(label): label for label in sorted(levels)}.values()
    return encoded, replace(
        spec, kind="categorical", availability="scheduled", levels=tuple(sorted(spellings))
    )


def _to_nanoseconds(times: pd.Series) -> Ints:
    values: Ints = pd.DatetimeIndex(times).as_unit("ns").asi8
    return values


def _extract_vintages(table: pd.DataFrame, column: str, cells: Ints) -> CovariateVintages:
    values = table[column].to_numpy(np.float64)
    if "issued_at" in table:
        issue_times = _to_nanoseconds(table["issued_at"])
    else:
        issue_times = np.full(len(table), _NO_ISSUE_TIME)
    vintages = CovariateVintages(cells=cells, issue_times=issue_times, values=values)
    return vintages.select(~np.isnan(values))


def _merge_vintages(
    parts: Sequence[CovariateVintages], start: pd.Timestamp, step_nanoseconds: int
) -> CovariateVintages:
    """Concatenate `parts`. A value with no issue time is observed at the end of its interval."""
    cells = np.concatenate([part.cells for part in parts])
    issue_times = np.concatenate([part.issue_times for part in parts])
    interval_ends = start.value + (cells + 1) * step_nanoseconds
    return CovariateVintages(
        cells=cells,
        issue_times=np.where(issue_times == _NO_ISSUE_TIME, interval_ends, issue_times),
        values=np.concatenate([part.values for part in parts]),
    )
