"""The feeders of a run, as picklable handles from which a worker builds each series."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from forecasting.core.covariates import WEATHER_SPECS, CovariateSpec
from forecasting.core.drivers import build_driver_specs
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.core.series import FeederSeries
from forecasting.io.cells import format_cell
from forecasting.io.headers import POWER_UNITS, STATION_NAMES, UNIT_NAMES, parse_header
from forecasting.io.normalization.series import (
    MAX_TRAILING_OUTLIERS,
    build_series,
    find_readings_end,
    get_reading_times,
    infer_resolution,
)
from forecasting.io.normalization.table import LoadTable
from forecasting.io.raw import format_names
from forecasting.io.readers import check_drivers, note_unused_columns, read_load_table, read_weather
from forecasting.io.settings import ReadOptions
from forecasting.io.sources.directories import parse_partition_keys
from forecasting.io.sources.dispatch import Source, list_locations

MIN_RESOLUTION_READINGS = 48  # Enough to infer a resolution, and too few for any forecast.
FINGERPRINT_READINGS = MAX_TRAILING_OUTLIERS + 3  # Any trailing outliers, and two gaps before them.


@dataclass(frozen=True, kw_only=True, eq=False)
class Feeder:
    """One feeder's share of the data.

    Attributes:
        name: The feeder's name.
        source: Its rows of a `LoadTable`, or the Parquet files of its partition.
        options: How to read those files.
        covariate_specs: The covariates to read and grid, by name, besides `options.drivers`.
        station: Its stated weather station, or "".
        weather: Its rows of a separate weather table.
        unit: The stated unit of its load in lower case, or "".
        error_message: Why its load is unusable, if that is known before reading it.
        unused_headers: Of its columns that are neither used nor recognised, once they are read.
        first_reading: In nanoseconds since 1970 UTC; NaN before the scan, or if there is none.
        correct_series: Applied to each series that is built, as to add back flexibility.
    """

    name: str
    source: pd.DataFrame | tuple[Path, ...]
    options: ReadOptions
    covariate_specs: Mapping[str, CovariateSpec]
    station: str = ""
    weather: pd.DataFrame | None = None
    unit: str = ""
    error_message: str = ""
    unused_headers: tuple[str, ...] = ()
    first_reading: float = np.nan
    correct_series: Callable[[FeederSeries], FeederSeries] | None = None

    def read_series(self) -> FeederSeries:
        """Return the series, at the resolution of all its readings.

        Raises:
            InputError: This feeder's data is unusable. Other feeders are unaffected.
        """
        return self.grid_rows(self._read_rows())

    def grid_rows(self, rows: pd.DataFrame, interval_minutes: int | None = None) -> FeederSeries:
        """Return `build_series` of this feeder's `rows`, with its weather and drivers."""
        specs = {**self.covariate_specs, **build_driver_specs(self.options.drivers)}
        series = build_series(self.name, rows, self.weather, interval_minutes, specs)
        return self.correct_series(series) if self.correct_series else series

    def read_history(self) -> FeederHistory:
        """Return the data for forecasts whose grid must not depend on readings after the cutoff.

        Raises:
            InputError: This feeder's data is unusable. Other feeders are unaffected.
        """
        return FeederHistory(self, self._read_rows())

    def _read_rows(self) -> pd.DataFrame:
        if self.error_message:
            raise InputError(self.error_message)
        if isinstance(self.source, tuple):
            return read_load_table(self.source, self.options, self.covariate_specs).get_valid_rows()
        return self.source


class FeederHistory:
    """A feeder's series at the resolution that its readings had at each cutoff."""

    def __init__(self, feeder: Feeder, rows: pd.DataFrame) -> None:
        self._feeder, self._rows = feeder, rows
        self._reading_times = get_reading_times(feeder.name, rows)
        self._series_by_resolution: dict[int, FeederSeries] = {}

    def get_series(self, cutoff: pd.Timestamp) -> FeederSeries:
        """Return the whole series, at the resolution of the readings before `cutoff`.

        Raises:
            InputError: Those readings have no supported resolution.
        """
        feeder = self._feeder
        count = max(int(self._reading_times.searchsorted(cutoff)), MIN_RESOLUTION_READINGS)
        minutes = infer_resolution(feeder.name, self._reading_times[:count])
        if minutes not in self._series_by_resolution:
            self._series_by_resolution[minutes] = feeder.grid_rows(self._rows, minutes)
        return self._series_by_resolution[minutes]

    def list_series(self, cutoffs: Sequence[pd.Timestamp]) -> list[FeederSeries]:
        """Return a series per cutoff. A cutoff without one gets that of the first valid cutoff.

        Raises:
            InputError: No cutoff has a series.
        """
        series_by_cutoff, errors = {}, []
        for cutoff in dict.fromkeys(cutoffs):
            try:
                series_by_cutoff[cutoff] = self.get_series(cutoff)
            except InputError as error:
                errors.append(error)
        if not series_by_cutoff:
            raise errors[0]
        default = next(iter(series_by_cutoff.values()))
        return [series_by_cutoff.get(cutoff, default) for cutoff in cutoffs]


@dataclass(frozen=True, kw_only=True)
class Fleet:
    """All feeders of a source.

    Attributes:
        feeders: Sorted by name.
        zone: Their common time zone.
        readings_end: The end of the latest reading of any feeder; see `find_readings_end`.
        resolution_error: A message if no feeder has one resolution throughout, or "".
    """

    feeders: tuple[Feeder, ...]
    zone: str
    readings_end: pd.Timestamp
    resolution_error: str = ""

    @property
    def stated_units(self) -> dict[str, str]:
        """Each feeder's `unit`, by name."""
        return {feeder.name: feeder.unit for feeder in self.feeders}

    @property
    def unit(self) -> str | None:
        """The unit of power that all feeders state, in lower case; None if there is none."""
        unit, *other_units = set(self.stated_units.values())
        return unit if unit in POWER_UNITS and not other_units else None

    def check_resolution(self, cutoffs: Sequence[pd.Timestamp]) -> None:
        """Raise `InputError` unless some feeder has one resolution up to one of the `cutoffs`."""
        if not self.resolution_error:
            return
        for feeder in self.feeders:
            with suppress(InputError):
                feeder.read_history().list_series(cutoffs)
                return
        raise InputError(self.resolution_error)


@dataclass(frozen=True, kw_only=True)
class _FeederScan:
    """A feeder with its stated unit and station, and the extent of its readings if it has one."""

    feeder: Feeder
    column_names: tuple[str, ...] = ()
    readings_end: pd.Timestamp | None = None
    last_reading: pd.Timestamp | None = None
    error_message: str = ""


def open_fleet(
    data: Source,
    options: ReadOptions = ReadOptions(),
    weather: Source | None = None,
    *,
    allow_resolution_change: bool = False,
    uses_covariates: bool = True,
    specs: Mapping[str, CovariateSpec] = WEATHER_SPECS,
) -> Fleet:
    """Return the feeders in `data`. Parquet partitioned by feeder is scanned, but not retained.

    Args:
        data: The load: a DataFrame, or one or more files or directories.
        options: What the sources leave ambiguous.
        weather: A separate source of covariates.
        allow_resolution_change: If true, the caller must call `Fleet.check_resolution`.
        uses_covariates: If false, an absent driver is no error, and unused columns get no note.
        specs: The covariates to read, by name.

    Raises:
        InputError: A source is unreadable or ambiguous, no source has one of the drivers, or no
            feeder is usable.
    """
    feeders = list_partitions(data, options, specs) or split_load_table(
        read_load_table(data, options, specs), options, specs
    )
    names = {feeder.name for feeder in feeders}
    if unknown := [name for name in options.reversed_feeders if format_cell(name) not in names]:
        raise InputError(f"--reversed-feeders names {format_names(unknown)}, which the data lacks.")
    scans = _scan_feeders(feeders, allow_resolution_change)
    zone, readings_end = _find_fleet_end(scans)
    feeders = [scan.feeder for scan in scans]
    column_names = {*scan.column_names for scan in scans}
    unused_headers = dict.fromkeys([*feeder.unused_headers for feeder in feeders])
    if weather is not None:
        stations = {feeder.name: feeder.station for feeder in feeders}
        weather_table = read_weather(weather, options, zone, stations, specs)
        rows_by_feeder = weather_table.rows_by_feeder
        column_names.update(next(iter(rows_by_feeder.values())).columns)
        unused_headers |= dict.fromkeys(weather_table.unused_headers)
        feeders = [replace(feeder, weather=rows_by_feeder.get(feeder.name)) for feeder in feeders]
    if uses_covariates:
        check_drivers(options, column_names, unused_headers)
        note_unused_columns(options, unused_headers)
    errors = [scan.error_message for scan in scans]
    return Fleet(
        feeders=tuple(feeders),
        zone=zone,
        readings_end=readings_end,
        resolution_error=errors[0] if all(errors) else "",
    )


def list_partitions(
    data: Source, options: ReadOptions, specs: Mapping[str, CovariateSpec]
) -> list[Feeder]:
    """Return a feeder per directory such as `feeder=007`; none unless every file is in one."""
    feeder_key = parse_header(options.feeder_column or "feeder").name
    paths = defaultdict(list)
    for path in list_locations(data, options):
        if not isinstance(path, Path):
            return []
        keys = {parse_header(key).name: value for key, value in parse_partition_keys(path).items()}
        if feeder_key not in keys:
            return []
        # A worker may have another working directory.
        paths[format_cell(keys[feeder_key])].append(path.absolute())
    return [
        Feeder(name=name, source=tuple(paths[name]), options=options, covariate_specs=specs)
        for name in sorted(paths)
    ]


def split_load_table(
    table: LoadTable, options: ReadOptions, specs: Mapping[str, CovariateSpec]
) -> list[Feeder]:
    """Return a feeder for each name in `table`, which was read with `options` and `specs`."""
    labels, rows = table.rows["feeder"].cat, table.rows.drop(columns="feeder")
    bounds = np.searchsorted(labels.codes, np.arange(len(labels.categories) + 1))
    return [
        Feeder(
            name=name,
            source=rows.iloc[start:stop],
            options=options,
            covariate_specs=specs,
            station=table.stations.get(name, ""),
            unit=table.units.get(name, ""),
            error_message=table.errors.get(name, ""),
            unused_headers=table.unused_headers,
        )
        for name, (start, stop) in zip(labels.categories, pairwise(bounds), strict=True)
    ]


def _scan_feeders(feeders: Sequence[Feeder], allow_resolution_change: bool) -> list[_FeederScan]:
    """Scan each feeder. Equal fingerprints share a scan, which costs ten times a fingerprint."""
    scans = []
    scans_by_fingerprint: dict[Hashable, _FeederScan] = {}
    for feeder in feeders:
        fingerprint = _compute_fingerprint(feeder)
        if scan := scans_by_fingerprint.get(fingerprint):
            unit, first_reading = scan.feeder.unit, scan.feeder.first_reading
            scan = replace(scan, feeder=replace(feeder, unit=unit, first_reading=first_reading))
        else:
            scan = _scan_feeder(feeder, allow_resolution_change)
            if fingerprint is not None and scan.readings_end is not None:
                scans_by_fingerprint[fingerprint] = scan
        scans.append(scan)
    return scans


def _scan_feeder(feeder: Feeder, allow_resolution_change: bool) -> _FeederScan:
    rows, error_message = feeder.source, ""
    try:
        if isinstance(rows, tuple):
            table = read_load_table(rows, feeder.options, feeder.covariate_specs)
            rows, unit = table.rows, next(iter(table.units.values()), "")
            station = table.stations.get(feeder.name, "")
            feeder = replace(
                feeder, station=station, unit=unit, unused_headers=table.unused_headers
            )
        times = get_reading_times(feeder.name, rows)
        try:
            minutes = infer_resolution(feeder.name, times)
        except InputError as error:
            if not allow_resolution_change:
                raise
            error_message = str(error)
            initial_minutes = infer_resolution(feeder.name, times[:MIN_RESOLUTION_READINGS])
            minutes = min(initial_minutes, (times[-1] - times[-2]) // pd.Timedelta(minutes=1))
    except InputError as error:
        return _FeederScan(feeder=feeder, error_message=error_message or str(error))
    return _FeederScan(
        feeder=replace(feeder, first_reading=times[0].value),
        column_names=tuple(rows.columns),
        readings_end=find_readings_end(times, minutes),
        last_reading=times[-1],
        error_message=error_message,
    )


def _find_fleet_end(scans: Sequence[_FeederScan]) -> tuple[str, pd.Timestamp]:
    """Return the feeders' common zone, and the latest end of their readings."""
    ends = [scan.readings_end for scan in scans if scan.readings_end is not None]
    if not ends:
        raise InputError(scans[0].error_message)
    zone, *other_zones = sorted({str(end.tz) for end in ends})
    if other_zones:
        raise InputError(
            f"Some feeders are in {zone} and some in {other_zones[0]}. Give --timezone."
        )
    end = max(ends)
    if later := [scan for scan in scans if scan.last_reading and scan.last_reading >= end]:
        log_note(
            "The readings are assumed to end at %s, though %s has an isolated reading at %s. "
            "If that reading is valid, give --day and --issue-time.",
            *(end, later[0].feeder.name, later[0].last_reading),
        )
    return zone, end


def _compute_fingerprint(feeder: Feeder) -> Hashable:
    """Return a partition's headers and first and last times; None if it needs its own scan."""
    if not isinstance(feeder.source, tuple):
        return None
    time, load = feeder.options.time_column or "time", feeder.options.load_column or "load"
    fingerprint = []
    for path in feeder.source:
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                headers = frozenset(file.schema.names)
                if any(parse_header(each).name in STATION_NAMES + UNIT_NAMES for each in headers):
                    return None
                table = file.read([time, load], use_threads=False)
            times = table[time].filter(pc.is_finite(table[load].cast(pa.float64())))
        except OSError, KeyError, pa.ArrowException:
            return None
        if not pa.types.is_timestamp(times.type):
            return None
        ordered = np.sort(times.to_numpy())
        ends = ordered[:1].tobytes(), ordered[-FINGERPRINT_READINGS:].tobytes()
        fingerprint.append((headers, times.type, ends))
    return tuple(fingerprint)
