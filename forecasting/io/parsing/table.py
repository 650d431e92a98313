"""The conversion of a table with a known schema to typed rows in long format."""

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.io.parsing.labels import parse_labels
from forecasting.io.parsing.numbers import parse_numbers
from forecasting.io.parsing.times_of_day import parse_times_of_day
from forecasting.io.parsing.timestamps import parse_timestamps, to_timedeltas
from forecasting.io.parsing.zone_labels import select_common_zone
from forecasting.io.rows import CHANNEL_COLUMN, DAY_COLUMN, FOLD_COLUMN, SourceRows
from forecasting.io.schema.definition import NumberField, TableSchema, TimeSchema, look_up_cells


def parse_table(schema: TableSchema) -> SourceRows:
    """Parse each column that has a role in `schema`, and stack the load by its layout.

    Returns:
        Rows whose timestamps are as written: naive or not, and interval starts or ends.

    Raises:
        InputError: A column of numbers has too many invalid cells.
    """
    feeders = schema.feeder_labels

    def parse_field(field: NumberField) -> Floats:
        return parse_numbers(
            field.column, field.format, series_codes=feeders.codes, allow_invalid=True
        )

    columns = {"feeder": feeders, **_parse_times(schema.time)}
    columns |= {name: parse_field(field) for name, field in schema.variables.items()}
    for name, field in schema.label_variables.items():
        columns[name] = parse_labels(field.column, field.format)
    if schema.issue_time:
        columns["issued_at"] = parse_timestamps(schema.issue_time.column, schema.issue_time.format)
    if schema.channels:
        columns[CHANNEL_COLUMN] = schema.channel_signs
    rows = pd.DataFrame(columns, index=schema.table.row_numbers, copy=False)
    if schema.layout:
        rows = schema.layout.stack_load(rows, [*map(parse_field, schema.layout.fields)])
    if schema.channels:
        rows = rows[rows[CHANNEL_COLUMN] != 0]
    return SourceRows(
        origin=schema.table.origin,
        default_feeder=schema.table.default_feeder,
        rows=rows,
        is_interval_end=schema.time.is_interval_end,
        is_interval_start=schema.time.is_interval_start,
        period_seconds=schema.time.period_seconds,
        first_period=schema.time.first_period,
        stated_zone=schema.time.stated_zone,
        reading_kinds=schema.reading_kinds,
        units=schema.units,
        stations=schema.stations,
        unused_headers=schema.unused_headers,
    )


def _parse_times(schema: TimeSchema) -> dict[str, object]:
    """Return the column `time`, and any marker columns that its localization needs."""
    dates = times = parse_timestamps(schema.timestamp.column, schema.timestamp.format)
    if fields := schema.time_of_day:
        components = [parse_times_of_day(field.column, field.format) for field in fields]
        times = times + to_timedeltas(np.sum(components, axis=0))
    if schema.is_midnight_last:
        times = times.where(times != times.normalize(), times + pd.Timedelta(days=1))
    if field := schema.utc_offsets:
        instants = times - to_timedeltas(look_up_cells(field).astype(float))
        times = instants.tz_localize("UTC").tz_convert(select_common_zone(field.format.values()))
    elif schema.time_of_day_zone:
        times = times.tz_localize(schema.time_of_day_zone)
    columns = {"time": times}
    if schema.folds:
        columns[FOLD_COLUMN] = look_up_cells(schema.folds).astype(bool)
    if schema.period_seconds and times.tz is None:
        columns[DAY_COLUMN] = dates
    return columns
