"""The orchestration of stages 1 to 4 for tables of load, of weather and of measurements."""

import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.covariates import MAX_COVARIATE_GAP_MINUTES, WEATHER_SPECS, CovariateSpec
from forecasting.core.drivers import build_driver_specs, format_column_name, get_driver_header
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.normalization.intervals import get_time_values, infer_interval
from forecasting.io.normalization.measurements import build_measurement_grids
from forecasting.io.normalization.merging import merge_rows, name_feeders
from forecasting.io.normalization.table import LoadTable, normalize_table
from forecasting.io.normalization.zones import localize_times
from forecasting.io.parsing.table import parse_table
from forecasting.io.raw import MAX_LISTED_NAMES, RawTable, format_names
from forecasting.io.rows import KEY_COLUMNS, UNNAMED_FEEDER, SourceRows
from forecasting.io.schema.definition import TableSchema
from forecasting.io.schema.drivers import separate_drivers
from forecasting.io.schema.inference import infer_schema
from forecasting.io.schema.roles import (
    assign_load_roles,
    assign_measurement_roles,
    assign_weather_roles,
    check_variable_count,
)
from forecasting.io.settings import ReadOptions, TimeOptions
from forecasting.io.sources.dispatch import Source, check_query, read_source
from forecasting.io.tables import read_table


@dataclass(frozen=True, kw_only=True, eq=False)
class WeatherTable:
    """Covariates from a source of their own.

    Attributes:
        rows_by_feeder: For each feeder that has any. A station's feeders share one frame.
        unused_headers: Of the columns that are neither used nor recognised.
    """

    rows_by_feeder: Mapping[str, pd.DataFrame]
    unused_headers: tuple[str, ...]


def read_load_table(
    source: Source,
    options: ReadOptions,
    specs: Mapping[str, CovariateSpec] = WEATHER_SPECS,
    on_schema: Callable[[TableSchema], None] = lambda schema: None,
) -> LoadTable:
    """Read load in any layout. A feeder with an ambiguous sign is reported in the result.

    Args:
        source: A DataFrame, or one or more files or directories.
        options: What the source leaves ambiguous.
        specs: The covariates to read beside the load, by name, besides `options.drivers`.
        on_schema: Called with the schema of each table, before it is parsed.

    Raises:
        InputError: The source is unreadable or ambiguous.
    """
    check_query(source, options)
    assign_roles = partial(assign_load_roles, options=options, specs=specs)

    def parse_load(table: RawTable) -> SourceRows:
        table = separate_drivers(table, options)
        schema = infer_schema(table, options, assign_roles, is_wide=options.wide)
        on_schema(schema)
        return parse_table(schema)

    names = [*specs, *build_driver_specs(options.drivers)]
    return normalize_table(map(parse_load, read_source(source, options)), options, names)


def read_load(
    source: Source,
    options: ReadOptions = ReadOptions(),
    specs: Mapping[str, CovariateSpec] = WEATHER_SPECS,
) -> pd.DataFrame:
    """Return `LoadTable.rows` for the arguments of `read_load_table`, with drivers by header.

    Raises:
        InputError: The source is unreadable or ambiguous, lacks a driver, or has a feeder whose
            load is unusable.
    """
    table = read_load_table(source, options, specs)
    rows = table.get_valid_rows()
    check_drivers(options, rows.columns, table.unused_headers)
    note_unused_columns(options, table.unused_headers)
    reserved_names = {*KEY_COLUMNS, "load", *specs}
    return rows.rename(columns=lambda name: format_column_name(name, reserved_names))


def check_drivers(
    options: ReadOptions, column_names: Collection[str], unused_headers: Collection[str]
) -> None:
    """Raise `InputError` unless each of `options.drivers` is among the `column_names` read.

    The message lists `unused_headers`, one of which the user may have meant.
    """
    names = [*build_driver_specs(options.drivers), *(WEATHER_SPECS.keys() & options.drivers)]
    if absent := [get_driver_header(name) for name in names if name not in column_names]:
        hint = f" The unused columns are {format_names(unused_headers)}." if unused_headers else ""
        raise InputError(f"--drivers names {format_names(absent)}, which the data lacks.{hint}")


def note_unused_columns(options: ReadOptions, unused_headers: Iterable[str]) -> None:
    """Log one note that names `unused_headers`, if any, and the option that would use them."""
    if headers := list(unused_headers):
        log_note(
            "Columns not used: %s. To forecast with them, give --drivers %s",
            format_names(headers),
            shlex.quote(",".join([*options.drivers, *headers[:MAX_LISTED_NAMES]])),
        )


def read_weather(
    source: Source,
    options: ReadOptions,
    zone: str,
    stations: Mapping[str, str],
    specs: Mapping[str, CovariateSpec] = WEATHER_SPECS,
) -> WeatherTable:
    """Read weather and drivers, and match them to the feeders.

    Args:
        source: Columns `time`, covariates, and optionally `issued_at` and `station` or `feeder`.
        options: Those of the load. Weather times are instants, so `stamps` does not apply.
        zone: The feeders' time zone.
        stations: Every feeder's station, or "" if the load does not name one.
        specs: The covariates to read, by name.

    Raises:
        InputError: The source is unreadable, ambiguous or too coarse, or matches no feeder.
    """
    options = replace(
        options,
        timezone=options.timezone or (None if zone == "UTC" else zone),
        file_timezone=options.weather_timezone or options.file_timezone,
        stamps="start",
    )
    sources = [_read_weather_rows(table, options, specs) for table in read_source(source, options)]
    groups = merge_rows(sources, options).groupby("feeder", observed=True)
    rows_by_name = {str(name): rows.drop(columns="feeder") for name, rows in groups}
    if options.stations:
        stations = {**stations, **_read_stations(options)}
    return WeatherTable(
        rows_by_feeder=_match_weather(sources[0].origin, rows_by_name, stations),
        unused_headers=tuple([*source.unused_headers for source in sources]),
    )


def read_measurements(
    source: Source,
    options: TimeOptions = TimeOptions(),
    *,
    numbers: Sequence[str] = (),
    others: bool = True,
) -> pd.DataFrame:
    """Read any time series onto a regular grid.

    Args:
        source: A DataFrame, or one or more files or directories.
        options: What the source leaves ambiguous.
        numbers: Columns that must exist. They take these names, however their headers are spelled.
        others: Whether to read every other column of numbers too.

    Returns:
        The result of `build_measurement_grids`, without `feeder` if there is one unnamed series.
        A table with a row per day has one variable, `load`.

    Raises:
        InputError: The source is unreadable or ambiguous, or exceeds a size limit.
    """
    check_query(source, options)
    assign_roles = partial(
        assign_measurement_roles, options=options, required=numbers, include_others=others
    )
    sources, variable_names = [], set[str]()
    for table in read_source(source, options):
        parsed = parse_table(infer_schema(table, options, assign_roles))
        sources.append(localize_times(parsed, options, keep_misdated=True))
        variable_names.update(parsed.rows.columns.drop(["feeder", "time"]))
        check_variable_count(table.origin, len(variable_names))
    has_names = any(UNNAMED_FEEDER not in parsed.feeder_names for parsed in sources)
    rows = build_measurement_grids(merge_rows(name_feeders(sources), options))
    return rows if has_names or rows["feeder"].nunique() > 1 else rows.drop(columns="feeder")


def _read_weather_rows(
    table: RawTable, options: ReadOptions, specs: Mapping[str, CovariateSpec]
) -> SourceRows:
    # The load's column names apply only where the weather table has them too.
    absent_columns: dict[str, Any] = {
        name: None
        for name in ("time_column", "date_column", "feeder_column")
        if table.find_column(getattr(options, name) or "") is None
    }
    options = replace(options, **absent_columns)
    table = separate_drivers(table, options)
    assign_roles = partial(assign_weather_roles, options=options, specs=specs)
    source = localize_times(parse_table(infer_schema(table, options, assign_roles)), options)
    times = np.sort(pd.unique(get_time_values(source.rows)))
    if len(times) > 1 and infer_interval(times) > np.timedelta64(MAX_COVARIATE_GAP_MINUTES, "m"):
        raise table.build_error(
            f"its rows are {infer_interval(times) / np.timedelta64(1, 'h'):g} hours apart. "
            f"Weather is needed at least every {MAX_COVARIATE_GAP_MINUTES // 60} hours."
        )
    return source


def _read_stations(options: ReadOptions) -> dict[str, str]:
    table = read_table(str(options.stations), options, text=["feeder", "station"], others=False)
    table = table.drop_duplicates()
    if len(conflicts := table["feeder"][table["feeder"].duplicated()]):
        raise InputError(
            f"{options.stations} gives several stations for {format_names(conflicts)}."
        )
    return dict(zip(table["feeder"], table["station"], strict=True))


def _match_weather(
    origin: str, rows_by_name: Mapping[str, pd.DataFrame], stations: Mapping[str, str]
) -> dict[str, pd.DataFrame]:
    """Give each feeder the rows with its own name, or its station's, or the default rows."""
    default_rows = rows_by_name.get(UNNAMED_FEEDER)
    # A single station is the default, unless it is assigned to particular feeders.
    is_assigned = any(stations.values()) or rows_by_name.keys() & stations.keys()
    if len(rows_by_name) == 1 and not is_assigned:
        [default_rows] = rows_by_name.values()
    rows_by_feeder = {
        feeder: rows
        for feeder, station in stations.items()
        if (rows := rows_by_name.get(feeder, rows_by_name.get(station, default_rows))) is not None
    }
    if not rows_by_feeder:
        raise InputError(
            f"{origin} has weather for {format_names(rows_by_name)}, and none of these is a feeder "
            "or a feeder's station. Give --stations, a table with the columns feeder and station."
        )
    if unmatched := [feeder for feeder in stations if feeder not in rows_by_feeder]:
        log_note("%s has no weather for %s.", origin, format_names(unmatched))
    return rows_by_feeder
