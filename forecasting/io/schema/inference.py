"""The inference of a table's schema, and of its key columns: time and feeder."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from forecasting.core.arrays import Bools
from forecasting.core.notes import log_note
from forecasting.io.headers import FEEDER_NAMES, METER_NAMES, STATION_NAMES
from forecasting.io.parsing.timestamps import infer_timestamp_format, parse_timestamps
from forecasting.io.raw import RawColumn, RawTable, can_drop_rows
from forecasting.io.schema.definition import SchemaField, TableSchema
from forecasting.io.schema.stated_zones import add_stated_zones, find_zone_columns
from forecasting.io.schema.time_columns import (
    find_date_columns,
    infer_time_schema,
    join_date_columns,
)
from forecasting.io.settings import TimeOptions

type RoleAssigner = Callable[[TableSchema], TableSchema]


def infer_schema(
    table: RawTable, options: TimeOptions, assign_roles: RoleAssigner, *, is_wide: bool = False
) -> TableSchema:
    """Infer the role, format and unit of each column of a time series table.

    Args:
        table: From `read_source`.
        options: Column names and formats that override the inference.
        assign_roles: Completes a schema that has only its keys; see `schema.roles`.
        is_wide: Whether the headers name the feeders, so that no column does.

    Raises:
        InputError: A required column is absent, or a role or a format is ambiguous.
    """
    table = table.drop_total_row()
    feeder = None if is_wide else _find_feeder_column(table, options)
    return assign_roles(_infer_keys(table, feeder, options))


def _infer_keys(table: RawTable, feeder: RawColumn | None, options: TimeOptions) -> TableSchema:
    if not len(table.row_numbers):
        raise table.build_error("there are no rows below the header.")
    date_columns = find_date_columns(table, options)
    column = join_date_columns(date_columns)
    time_format = infer_timestamp_format(column, options, is_row_time=True)
    times = parse_timestamps(column, time_format)

    invalid_mask = _check_key(date_columns[0], times.isna(), "is not a date.")
    if feeder and not invalid_mask.any():
        invalid_mask = _check_key(feeder, np.asarray(feeder.labels == ""), "names no feeder.")
    if invalid_mask.any():
        # The dropped rows must not influence any format, so the inference restarts.
        valid = table.select_rows(~invalid_mask)
        return _infer_keys(valid, feeder and valid.columns[table.columns.index(feeder)], options)

    timestamp = SchemaField(column=column, format=time_format)
    time = infer_time_schema(timestamp, table, date_columns, options)
    time = add_stated_zones(time, table, options)
    excluded = {
        *date_columns,
        *time.slot_seconds,
        *(each.column for each in time.time_of_day),
        *find_zone_columns(table),
        feeder,
        *map(table.find_column, options.text_columns),
    }
    value_columns = tuple(each for each in table.columns if each not in excluded)
    return TableSchema(table=table, time=time, feeder=feeder, value_columns=value_columns)


def _check_key(column: RawColumn, invalid_mask: Bools, problem: str) -> Bools:
    """Return `invalid_mask`, with a note, if its rows can be dropped; otherwise raise."""
    if invalid_mask.any():
        error = column.build_cell_error(int(invalid_mask.argmax()), problem)
        if not can_drop_rows(invalid_mask):
            raise error
        log_note("%s Dropped such rows (%d in all).", error, invalid_mask.sum())
    return invalid_mask


def _find_feeder_column(table: RawTable, options: TimeOptions) -> RawColumn | None:
    """Return the column that names each row's series: a feeder, a station or one of many meters."""
    if options.feeder_column:
        return table.require_column(options.feeder_column)
    hint = "Choose one with --feeder-column."
    zone_column, _ = find_zone_columns(table)
    table = replace(table, columns=tuple(each for each in table.columns if each is not zone_column))
    # Beside a plain `value`, a `tag` is a historian's point; elsewhere it is an annotation.
    has_value = any(column.parsed_header.name == "value" for column in table.columns)
    meter_names = (*METER_NAMES, "tag") if has_value else METER_NAMES
    meters = [
        column
        for column in table.columns
        if column.parsed_header.name in meter_names and len(column.labels.categories) > 1
    ]
    return (
        table.find_by_names(FEEDER_NAMES, "feeder", hint)
        or table.find_by_names(STATION_NAMES, "feeder", hint)
        or table.select_unique(meters, "the feeder", hint)
    )
