"""The columns that give each row's date and time of day, and what their times mark."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.io.cells import (
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    format_cell,
    split_timestamp,
)
from forecasting.io.headers import (
    HOUR_NAMES,
    INTERVAL_END_WORDS,
    INTERVAL_START_WORDS,
    ISSUE_TIME_NAMES,
    PERIOD_NAMES,
    TIME_NAMES,
    list_words,
)
from forecasting.io.parsing.times_of_day import (
    TimeOfDayFormat,
    infer_number_notation,
    parse_counts,
    parse_times_of_day,
    split_clock_cell,
)
from forecasting.io.parsing.timestamps import (
    TimestampFormat,
    has_interval_ends,
    parse_timestamps,
    to_timedeltas,
)
from forecasting.io.raw import SAMPLE_SIZE, RawColumn, RawTable, format_names
from forecasting.io.schema.definition import SchemaField, TimeSchema
from forecasting.io.schema.slots import infer_slots
from forecasting.io.settings import TimeOptions

MAX_DAY_SECONDS = SECONDS_PER_DAY + SECONDS_PER_HOUR  # The day of an autumn clock change.
MAX_TIME_NUMBER = 2400
ORDER_SAMPLE_SIZE = 500_000

_TIME_COLUMN_HINT = "Choose one with --time-column."
_CLOCK_NAMES = ("time", "starttime", "endtime", "timeofday", "hhmm", "clock", "uhrzeit")
_DATE_WORDS = frozenset({"date", "time", "datetime", "timestamp"})
_PREPOSITION = re.compile(r"\b(\w+ed|relative|according) (to|from)\b")  # As in `converted to UTC`.
_AUDIT_WORDS = frozenset({"revision", "updated", "modified", "created", "published", "exported"})


def find_date_columns(table: RawTable, options: TimeOptions) -> list[RawColumn]:
    """Return the column of dates or timestamps, or the columns of year, month and day.

    Raises:
        InputError: No column has dates, or several could be the time.
    """
    if requested := options.date_column or options.time_column:
        column = table.require_column(requested)
        if options.date_column or not (_is_time_of_day(column) or _has_periods(column)):
            return [column]
    dates = [
        column
        for column in table.columns
        if column.kind == "date" and column.parsed_header.name not in ISSUE_TIME_NAMES
    ]
    if not dates:
        components = list(filter(None, map(table.find_column, ("year", "month", "day"))))
        if len(components) == 3:
            return components
        named = [each for each in table.columns if each.parsed_header.name in TIME_NAMES] or [
            each
            for each in table.columns
            if each.kind == "number" and _has_words(each, _DATE_WORDS)
        ]
        dates = [column for column in named if not _is_time_of_day(column)]
        # Compact dates and serial numbers are of the kind "number", and so is a time such as 1330.
        dates = narrow_columns(dates, lambda each: not _has_periods(each))
    if match := _select_time_column(table, dates):
        return [match]
    raise table.build_error(
        f"none of {format_names(table.columns)} contains dates. Name one with --time-column."
    )


def join_date_columns(columns: Sequence[RawColumn]) -> RawColumn:
    """Return the result of `find_date_columns` as one column."""
    if len(columns) == 1:
        return columns[0]
    year, month, day = (pd.Series(column.labels).astype(str) for column in columns)
    header = ", ".join(column.header for column in columns)
    return replace(columns[0], header=header, values=year + "-" + month + "-" + day, unit_cell="")


def infer_time_schema(
    timestamp: SchemaField[TimestampFormat],
    table: RawTable,
    date_columns: Sequence[RawColumn],
    options: TimeOptions,
) -> TimeSchema:
    """Complete `timestamp` with the headers or the columns of `table` that give times of day.

    Raises:
        InputError: Several columns could be the time of day, or a cell of it is invalid.
    """
    times = parse_timestamps(timestamp.column, timestamp.format)
    time = TimeSchema(timestamp=timestamp, is_interval_end=timestamp.format.is_interval_end)
    # The sample is decisive for most tables.
    if all(part.equals(part.normalize()) for part in (times[:SAMPLE_SIZE], times)):
        time = replace(time, is_interval_end=False)
        others = [column for column in table.columns if column not in date_columns]
        # If no date recurs, only a column that is requested or named as a time of day counts.
        candidates = others if times.has_duplicates else [*filter(_is_time_of_day, others)]
        time = infer_slots(time, others) or _infer_time_of_day(time, table, candidates, options)
    if time.period_seconds and time.first_period and timestamp.format.cell_zone == UTC:
        # APIs write a settlement date as `2024-06-01T00:00:00Z`, though its periods are local.
        date_format = replace(timestamp.format, cell_zone=None)
        time = replace(time, timestamp=replace(timestamp, format=date_format))

    clock_columns = [field.column for field in time.time_of_day]
    columns = [*date_columns, *time.slot_seconds, *clock_columns]
    # A date column's header, such as `Start date`, says nothing about a separate time of day.
    is_start = timestamp.format.is_range or any(
        _has_words(column, INTERVAL_START_WORDS) or _has_ranges(column)
        for column in clock_columns or ([] if time.slot_seconds else date_columns)
    )
    has_end_header = any(_has_words(column, INTERVAL_END_WORDS) for column in columns)
    is_midnight_last = not time.slot_seconds and _is_midnight_last(times, time)
    is_end = time.is_interval_end or is_midnight_last or (has_end_header and not is_start)
    return replace(
        time,
        is_interval_end=is_end,
        is_interval_start=is_start and not is_end,
        is_midnight_last=is_midnight_last,
        period_seconds=0 if is_midnight_last else time.period_seconds,
    )


def narrow_columns(
    columns: Sequence[RawColumn], *preferences: Callable[[RawColumn], object]
) -> list[RawColumn]:
    """Keep the `columns` that satisfy each of `preferences` in turn, unless none does."""
    for is_preferred in preferences:
        if len(columns) > 1:
            columns = [*filter(is_preferred, columns)] or columns
    return list(columns)


def sample_cells(column: RawColumn) -> list[str]:
    """Return the distinct cells, as text, among the first rows and rows evenly spaced."""
    parts = column.values.iloc[:SAMPLE_SIZE], column.spaced_sample
    return list(dict.fromkeys(format_cell(cell) for part in parts for cell in part.dropna()))


def _select_time_column(table: RawTable, columns: Sequence[RawColumn]) -> RawColumn | None:
    boundary_words = INTERVAL_START_WORDS | INTERVAL_END_WORDS

    def has_time_name(column: RawColumn) -> bool:
        return column.parsed_header.name in TIME_NAMES

    columns = narrow_columns(
        columns,
        lambda each: each.parsed_header.name == "time",
        lambda each: not _has_words(each, _AUDIT_WORDS),
        lambda each: has_time_name(each) or _has_words(each, boundary_words),
        lambda each: len({split_timestamp(cell).seconds for cell in sample_cells(each)}) > 1,
        lambda each: not _has_words(each, INTERVAL_END_WORDS),
        has_time_name,
        lambda each: each.parsed_header.unit == "utc",
    )
    return table.select_unique(columns, "the time", _TIME_COLUMN_HINT)


def _has_words(column: RawColumn, words: frozenset[str]) -> bool:
    text = _PREPOSITION.sub(r"\1", " ".join(list_words(column.header)))
    return not words.isdisjoint(text.split())


def _has_ranges(column: RawColumn) -> bool:
    parts = split_clock_cell(format_cell(column.values.iloc[0]))
    return parts is not None and parts.is_range


def _is_time_of_day(column: RawColumn) -> bool:
    name = column.parsed_header.name
    if column.kind == "text" and name in (*PERIOD_NAMES, *_CLOCK_NAMES):
        return _has_ranges(column)
    return column.kind == "clock" or (name in HOUR_NAMES and column.kind != "date")


def _has_periods(column: RawColumn) -> bool:
    """Return whether `column` has only numbers that are too small to be dates."""
    if column.kind == "date":
        return False
    numbers = parse_counts(filter(None, sample_cells(column)))
    return bool(numbers.size and (numbers <= MAX_TIME_NUMBER).all())


def _spans_day(column: RawColumn) -> bool:
    """Return whether the numbers in `column` could be the times or the periods of a day."""
    numbers = _list_counts(column)
    is_whole = column.parsed_header.name in _CLOCK_NAMES or not (numbers % 1).any()
    return len(numbers) > 1 and is_whole and infer_number_notation(numbers) is not None


def _is_midnight_last(dates: pd.DatetimeIndex, time: TimeSchema) -> bool:
    """Return whether, in the order of the rows, each 00:00 follows the last hour of its date."""
    times = dates[:ORDER_SAMPLE_SIZE]
    for field in time.time_of_day:
        seconds = parse_times_of_day(field.column, field.format)
        times = times + to_timedeltas(seconds[:ORDER_SAMPLE_SIZE])
    times = times.tz_localize(None).unique()
    indices = np.flatnonzero(times == times.normalize())
    if not indices.size or indices[0] < 2:
        return False
    steps_back = (times[indices - 1] - times[indices]).total_seconds()
    is_last = (steps_back >= 23 * SECONDS_PER_HOUR) & (steps_back < SECONDS_PER_DAY)
    return bool((is_last & (times[indices - 2] < times[indices - 1])).all())


def _infer_time_of_day(
    time: TimeSchema, table: RawTable, columns: Sequence[RawColumn], options: TimeOptions
) -> TimeSchema:
    """Add the columns of clock times, hours, minutes or period numbers, if there are any."""
    column = _find_time_of_day_column(table, time.timestamp.column, columns, options)
    if column is None:
        return time
    formats = _infer_formats(column, table)
    seconds = np.sum([parse_times_of_day(*item) for item in formats.items()], axis=0)
    name, is_split = column.parsed_header.name, len(formats) > 1
    period_seconds = [*formats.values()][-1].find_period_seconds(seconds)
    first_period = int(0 not in seconds)
    if first_period and not (has_interval_ends(seconds) or name in PERIOD_NAMES or is_split):
        # Hours that reach neither 0 nor 24 are those of the clock, or of an incomplete day.
        period_seconds = 0
    valid_mask = (seconds >= 0) & (
        seconds <= (MAX_DAY_SECONDS if period_seconds else SECONDS_PER_DAY)
    )
    if not valid_mask.all():
        index = int(valid_mask.argmin())
        raise column.build_cell_error(index, "is not a time from 00:00 to 24:00, or its period.")
    return replace(
        time,
        time_of_day=tuple(SchemaField(column=each, format=formats[each]) for each in formats),
        is_interval_end=bool(period_seconds and first_period) or has_interval_ends(seconds),
        period_seconds=period_seconds,
        first_period=first_period,
    )


def _find_time_of_day_column(
    table: RawTable, date_column: RawColumn, columns: Sequence[RawColumn], options: TimeOptions
) -> RawColumn | None:
    requested = table.require_column(options.time_column) if options.time_column else None
    if requested and requested is not date_column:
        return requested
    matches = narrow_columns([*filter(_is_time_of_day, columns)], lambda each: each.kind == "clock")
    return _select_time_column(
        table,
        matches
        or [
            column
            for column in columns
            if column.parsed_header.name in (*PERIOD_NAMES, *_CLOCK_NAMES)
            and _has_periods(column)
            and _spans_day(column)
        ],
    )


def _infer_formats(column: RawColumn, table: RawTable) -> dict[RawColumn, TimeOfDayFormat]:
    """Return the format of `column`, and of any column that subdivides its hours."""
    numbers = _list_counts(column)
    # Hours from `01:00` to `24:00` are numbered like any others, and may run to `25:00`.
    is_numbered = (
        len(numbers) == len(column.labels.categories) and 24 in numbers and 0 not in numbers
    )
    if (column.kind == "clock" and not is_numbered) or not numbers.size:
        return {column: TimeOfDayFormat()}
    hours = TimeOfDayFormat(notation="count", seconds_per_unit=SECONDS_PER_HOUR)
    is_hour = column.parsed_header.name in HOUR_NAMES
    time_format = infer_number_notation(numbers) or (hours if is_hour else None)
    if time_format is None:
        raise table.build_error(
            f"the periods in column {column.header!r} run from {numbers.min():g} to "
            f"{numbers.max():g}, which is not a day of 24, 48, 96 or 288. Supply whole days."
        )
    if time_format != hours:
        return {column: time_format}
    if minute := table.find_column("minute"):
        return {column: hours, minute: replace(hours, seconds_per_unit=60)}
    for other in table.columns:
        if other.parsed_header.name in PERIOD_NAMES and other is not column:
            counts = sorted(_list_counts(other))
            if len(counts) in (2, 4, 6, 12) and counts == [*range(1, len(counts) + 1)]:
                return {
                    column: replace(hours, origin=int(numbers.min() > 0)),
                    other: replace(hours, seconds_per_unit=SECONDS_PER_HOUR / len(counts)),
                }
    return {column: hours}


def _list_counts(column: RawColumn) -> Floats:
    numbers = parse_counts(column.labels.categories)
    return numbers[~np.isnan(numbers)]
