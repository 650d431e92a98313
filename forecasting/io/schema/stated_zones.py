"""The clock that a table states: a zone in a header or a column, or a marked repeated hour."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from forecasting.io.cells import MISSING_TOKENS
from forecasting.io.headers import DST_FLAG_NAMES, ZONE_NAMES, list_words
from forecasting.io.parsing.times_of_day import find_time_labels
from forecasting.io.parsing.timestamps import get_timestamp_labels, parse_timestamps
from forecasting.io.parsing.zone_labels import (
    DST_MARKERS,
    find_label_offset,
    find_stated_zone,
    infer_header_zone,
    is_summer_label,
    resolve_zone_labels,
)
from forecasting.io.raw import RawColumn, RawTable, format_names
from forecasting.io.schema.definition import LookupField, SchemaField, TimeSchema
from forecasting.io.schema.time_columns import sample_cells
from forecasting.io.settings import TimeOptions

_FALSE_TOKENS = MISSING_TOKENS | {"0", "n", "no", "f", "false"}


def find_zone_columns(table: RawTable) -> tuple[RawColumn | None, RawColumn | None]:
    """Return the column of time zones and the column of daylight-saving flags, where they exist."""
    zones = [column for column in table.columns if _is_zone_column(column)]
    flags = [column for column in table.columns if column.parsed_header.name in DST_FLAG_NAMES]
    return next(iter(zones), None), next(iter(flags), None)


def add_stated_zones(time: TimeSchema, table: RawTable, options: TimeOptions) -> TimeSchema:
    """Return `time` with what `table` states about the clock of times that have no offset.

    Raises:
        InputError: A stated zone is unknown, or a column names several.
    """
    timestamp = time.timestamp
    dates = parse_timestamps(timestamp.column, timestamp.format)
    if dates.tz is not None:
        return time
    clock = time.time_of_day[0].column if time.time_of_day else None
    if clock and (zone := infer_header_zone(clock)):
        return replace(time, time_of_day_zone=zone)
    headers = [f"{each.header} {each.unit_cell}" for each in (timestamp.column, clock) if each]
    time = replace(time, stated_zone=find_stated_zone(" ".join(headers), options.timezone))

    zone_column, flag_column = find_zone_columns(table)
    if zone_column:
        time = _add_zone_column(time, zone_column, table, options)
    column = clock or timestamp.column
    labels = find_time_labels(clock) if clock else get_timestamp_labels(column, timestamp.format)
    if (
        clock
        and len(labels) == len(clock.labels.categories)
        and not DST_MARKERS & {*labels.values()}
    ):
        return _add_offsets(time, clock, labels, options)
    if flag_column and not labels:
        column, cells = flag_column, flag_column.labels.categories
        labels = {cell: "DST" for cell in cells if cell.lower() not in _FALSE_TOKENS}
    return replace(time, folds=_infer_folds(column, labels, dates)) if labels else time


def _is_zone_column(column: RawColumn) -> bool:
    if column.parsed_header.name == "zone":  # Usually the feeder, which may be called West.
        cells = {cell for cell in sample_cells(column) if cell.upper() not in ("WEST", "Z")}
        return bool(cells) and all(
            find_label_offset(cell, None) is not None or find_stated_zone(cell, None)
            for cell in cells
        )
    return "".join(list_words(column.header)) in ZONE_NAMES


def _add_zone_column(
    time: TimeSchema, column: RawColumn, table: RawTable, options: TimeOptions
) -> TimeSchema:
    cells = column.labels.categories
    labels = {cell: cell for cell in cells if cell.lower() not in {*MISSING_TOKENS, "local"}}
    if not labels:
        return time
    if len(labels) == 1:  # It may be written only in the first row.
        labels = dict.fromkeys(cells, *labels)
    zones = {label: find_stated_zone(label, options.timezone) for label in labels.values()}
    named = {zone for zone in zones.values() if zone and zone.utc_offset_seconds is None}
    if len(named) > 1 and not options.file_timezone:
        raise table.build_error(
            f"column {column.header!r} names the time zones {format_names(zones)}. Use a file and "
            "a run for each, or give --file-timezone if all times are on one clock."
        )
    if named:
        return replace(time, stated_zone=named.pop())
    if time.slot_seconds and len(zones) > 1:
        return time  # The offset of a whole day does not apply across its clock change.
    return _add_offsets(time, column, {cell: labels.get(cell, cell) for cell in cells}, options)


def _add_offsets(
    time: TimeSchema, column: RawColumn, labels: Mapping[str, str], options: TimeOptions
) -> TimeSchema:
    """Return `time` with the offsets that `labels` give for the cells of `column`."""
    offsets = resolve_zone_labels(column, {*labels.values()}, options)
    if not offsets:
        return time
    cell_offsets = {cell: offsets[label] for cell, label in labels.items()}
    field = SchemaField[Mapping[str, int]](column=column, format=cell_offsets)
    return replace(time, utc_offsets=field, stated_zone=None)


def _infer_folds(
    column: RawColumn, labels: Mapping[str, str], dates: pd.DatetimeIndex
) -> LookupField:
    """Return which cells of `column` denote a second occurrence, from the `labels` of some."""
    marked = {cell for cell, label in labels.items() if is_summer_label(label)}
    marks_first = bool(marked)
    if not marked:
        # `DST` marks summer time in some files, and only the second, winter hour in others.
        marked = {*labels}
        days = dates[column.labels.isin(marked)].normalize().unique()
        is_generic = {*labels.values()} <= DST_MARKERS
        marks_first = is_generic and len(days) > days.year.nunique()
    folds = {cell: int((cell in marked) != marks_first) for cell in column.labels.categories}
    return SchemaField(column=column, format=folds)
