"""Columns of timestamps: the inference of their format, and parsing with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, timedelta, timezone

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.clock import EPOCH, to_day_number
from forecasting.io.cells import (
    MISSING_TOKENS,
    SECONDS_PER_DAY,
    TimestampParts,
    find_range_start,
    parse_date,
    split_timestamp,
)
from forecasting.io.parsing.zone_labels import (
    DST_MARKERS,
    infer_header_zone,
    resolve_zone_labels,
    select_common_zone,
)
from forecasting.io.raw import RawColumn, cache_weakly, can_drop_rows
from forecasting.io.settings import TableOptions

SERIAL_DAY_OF_EPOCH = 25_569  # The spreadsheet serial number of 1970-01-01.
MIN_SERIAL_DAY, MAX_SERIAL_DAY = 20_000, 80_000  # 1954 to 2119.
MIN_SERIAL_DECIMALS = 5  # That resolve seconds.
# 1985 to 2033. Larger values are ambiguous with a date and an hour, such as 1999123123.
MIN_UNIX_SECONDS, MAX_UNIX_SECONDS = 5e8, 1.99e9
MAX_DISTINCT_OFFSETS = 4  # More indicate ranges of times, such as `10:00-11:00`.
RANGE_SAMPLE_SIZE = 50

_RANGE_PROBLEM = "seems to be a range of times. Keep only its start."


@dataclass(frozen=True, kw_only=True)
class TimestampFormat:
    """How a column's timestamps are written.

    Attributes:
        date_order: "dmy", "mdy" or "ymd"; None if the column has a datetime dtype.
        cell_zone: If the text has UTC offsets, their common offset, or UTC if they vary.
        header_zone: If the cells have no zone, the one that the header states.
        label_offsets: If every cell names its zone, as `EDT` does, each name's seconds east of UTC.
        is_interval_end: Whether the text has 24:00 and no 00:00.
        is_range: Whether the cells are ranges, of which the starts are read.
    """

    date_order: str | None = None
    cell_zone: timezone | None = None
    header_zone: timezone | None = None
    label_offsets: Mapping[str, int] = frozendict()
    is_interval_end: bool = False
    is_range: bool = False


@dataclass(frozen=True, kw_only=True)
class ParsedTimestamps:
    """The components of a column's distinct cells, which is all that is parsed in Python.

    Attributes:
        cell_codes: Each row's index into the distinct cells, shape (rows,).
        date_texts: The distinct dates, unparsed.
        date_codes: Each cell's index into `date_texts`, shape (cells,).
        seconds: After midnight, shape (cells,).
        utc_offsets_seconds: Shape (cells,); NaN where a cell has no offset.
        present_mask: False for missing-value tokens, shape (cells,).
        labels: By cell, the zone abbreviation or daylight-saving marker of those that have one.
        texts: The distinct cells.
        is_range: Whether most cells are ranges.
    """

    cell_codes: Ints
    date_texts: list[str]
    date_codes: Ints
    seconds: Floats
    utc_offsets_seconds: Floats
    present_mask: Bools
    labels: Mapping[str, str]
    texts: list[str]
    is_range: bool


def infer_timestamp_format(
    column: RawColumn, options: TableOptions, *, is_row_time: bool = False
) -> TimestampFormat:
    """Return the format of `column`.

    Args:
        column: Timestamps, or their text.
        options: `date_order` overrides the inference, and `timezone` resolves abbreviations.
        is_row_time: Whether the column gives the times of a series. Then its cells may be ranges,
            and a few may be invalid in every date order, which parse as NaT.

    Raises:
        InputError: A cell is not a date, the date order is ambiguous, or offsets are inconsistent.
    """
    if pd.api.types.is_datetime64_any_dtype(column.values):
        is_naive = pd.DatetimeIndex(column.values[:1]).tz is None
        return TimestampFormat(header_zone=infer_header_zone(column) if is_naive else None)
    cells = _split_cells(column)
    orders = [options.date_order] if options.date_order else ["dmy", "mdy"]
    days_by_order: dict[str, Floats] = {order: _parse_days(column, order) for order in orders}
    invalid_mask = np.isnan([*days_by_order.values()]).all(axis=0)
    required_mask = cells.present_mask
    if cells.is_range and not is_row_time:
        _reject_cells(column, required_mask, _RANGE_PROBLEM)
    if is_row_time and can_drop_rows(invalid_mask[cells.cell_codes]):
        required_mask = required_mask & ~invalid_mask
    date_order = _select_date_order(column, days_by_order, required_mask)
    label_offsets = _infer_label_offsets(column, required_mask, options)
    cell_zone = _infer_cell_zone(column, _get_offsets(cells, label_offsets), required_mask)
    return TimestampFormat(
        date_order=date_order,
        cell_zone=cell_zone,
        header_zone=None if cell_zone else infer_header_zone(column),
        label_offsets=label_offsets,
        is_interval_end=has_interval_ends(cells.seconds[required_mask]),
        is_range=cells.is_range,
    )


def get_timestamp_labels(column: RawColumn, time_format: TimestampFormat) -> Mapping[str, str]:
    """Return the label, such as `DST`, of each cell of `column` that has one but no zone."""
    has_labels = time_format.date_order and not time_format.cell_zone
    return _split_cells(column).labels if has_labels else {}


def has_interval_ends(seconds: Floats) -> bool:
    """Return whether the times of day `seconds` include 24:00 but not 00:00."""
    return bool((seconds == SECONDS_PER_DAY).any() and not (seconds == 0).any())


@cache_weakly
def parse_timestamps(column: RawColumn, time_format: TimestampFormat, /) -> pd.DatetimeIndex:
    """Return the timestamps in `column`, in microseconds, shape (rows,); NaT where missing.

    They have a zone only if the column's dtype or `time_format` gives one.
    """
    if time_format.date_order is None:
        times = pd.DatetimeIndex(column.values).as_unit("us")
    else:
        cells = _split_cells(column)
        seconds = _parse_days(column, time_format.date_order) * SECONDS_PER_DAY + cells.seconds
        offsets = _get_offsets(cells, time_format.label_offsets)
        times = pd.Timestamp(EPOCH) + to_timedeltas(seconds - np.nan_to_num(offsets))
        if time_format.cell_zone:
            times = times.tz_localize(UTC).tz_convert(time_format.cell_zone)
        times = times[cells.cell_codes]
    return times.tz_localize(time_format.header_zone) if time_format.header_zone else times


def to_timedeltas(seconds: Floats) -> pd.TimedeltaIndex:
    """Round `seconds` to whole ones, which undoes spreadsheets' rounding errors. NaN gives NaT."""
    rounded = np.where(np.isnan(seconds), 0, np.round(seconds)).astype("timedelta64[s]")
    return pd.TimedeltaIndex(rounded).as_unit("us").where(~np.isnan(seconds))


@cache_weakly
def _split_cells(column: RawColumn) -> ParsedTimestamps:
    cell_codes, texts = column.factorize_cells()
    sample = texts[:RANGE_SAMPLE_SIZE]
    is_range = 2 * sum(find_range_start(text) is not None for text in sample) > len(sample)
    starts = [find_range_start(text) or text for text in texts] if is_range else texts
    parts = [_split_numeric_timestamp(text) or split_timestamp(text) for text in starts]
    date_codes, date_texts = pd.factorize(np.array([part.date_text for part in parts], object))
    return ParsedTimestamps(
        cell_codes=cell_codes,
        date_texts=list(date_texts),
        date_codes=date_codes,
        seconds=np.array([part.seconds for part in parts], dtype=float),
        utc_offsets_seconds=np.array([part.utc_offset_seconds for part in parts], dtype=float),
        present_mask=np.array([text.lower() not in MISSING_TOKENS for text in texts], dtype=bool),
        labels={text: part.label for text, part in zip(texts, parts, strict=True) if part.label},
        texts=texts,
        is_range=is_range,
    )


def _split_numeric_timestamp(text: str) -> TimestampParts | None:
    """Split a spreadsheet serial number, or Unix time in seconds or milliseconds; else None."""
    digits = text.replace(",", ".", 1)
    if not digits.replace(".", "", 1).isdecimal():
        return None
    number = float(digits)
    if MIN_SERIAL_DAY <= number < MAX_SERIAL_DAY:
        # Serial numbers are often saved with too few decimals to resolve seconds.
        step = 1.0 if len(digits.partition(".")[2]) >= MIN_SERIAL_DECIMALS else 60.0
        seconds = step * round((number - SERIAL_DAY_OF_EPOCH) * SECONDS_PER_DAY / step)
        offset = None
    elif MIN_UNIX_SECONDS <= number < MAX_UNIX_SECONDS:
        seconds, offset = number, 0
    elif MIN_UNIX_SECONDS <= number / 1000 < MAX_UNIX_SECONDS:
        seconds, offset = number / 1000, 0
    else:
        return None
    days, seconds = divmod(seconds, SECONDS_PER_DAY)
    return TimestampParts(
        date_text=str(EPOCH + timedelta(days)), seconds=seconds, utc_offset_seconds=offset
    )


@cache_weakly
def _parse_days(column: RawColumn, date_order: str) -> Floats:
    """Return the day number of each distinct cell; NaN where it is not a date in `date_order`."""
    cells = _split_cells(column)
    dates = (parse_date(text, date_order) for text in cells.date_texts)
    return np.array([to_day_number(day) if day else np.nan for day in dates])[cells.date_codes]


def _select_date_order(
    column: RawColumn, days_by_order: dict[str, Floats], required_mask: Bools
) -> str:
    """Return the order in which all required cells are dates, if no other gives different ones."""
    date_order = min(days_by_order, key=lambda order: np.isnan(days_by_order[order]).sum())
    days = days_by_order[date_order]
    _reject_cells(
        column, required_mask & np.isnan(days), "is not a date. Write it like 2024-01-31 23:30."
    )
    for other_days in days_by_order.values():
        if not np.isnan(other_days[required_mask]).any():
            _reject_cells(
                column,
                required_mask & (other_days != days),
                "may have the day or the month first. Give --date-order dmy or mdy.",
            )
    return date_order


def _infer_label_offsets(
    column: RawColumn, required_mask: Bools, options: TableOptions
) -> Mapping[str, int]:
    """Return the offset of each zone abbreviation, if every cell without an offset has one."""
    cells = _split_cells(column)
    indices = np.flatnonzero(required_mask & np.isnan(cells.utc_offsets_seconds))
    labels = {cells.labels.get(cells.texts[index], "") for index in indices}
    if labels & {"", *DST_MARKERS}:
        return frozendict()
    return resolve_zone_labels(column, labels, options)


def _get_offsets(cells: ParsedTimestamps, label_offsets: Mapping[str, int]) -> Floats:
    """Return the seconds east of UTC of each distinct cell; NaN where it states none."""
    offsets = cells.utc_offsets_seconds
    if not label_offsets:
        return offsets
    named = [label_offsets.get(cells.labels.get(text, ""), np.nan) for text in cells.texts]
    return np.where(np.isnan(offsets), named, offsets)


def _infer_cell_zone(column: RawColumn, offsets: Floats, required_mask: Bools) -> timezone | None:
    distinct_offsets = np.unique(offsets[~np.isnan(offsets)])
    if not distinct_offsets.size:
        return None
    _reject_cells(
        column,
        required_mask & np.isnan(offsets),
        "has no UTC offset, though other times do. Give one to all or to none.",
    )
    if distinct_offsets.size > MAX_DISTINCT_OFFSETS:
        _reject_cells(column, required_mask, _RANGE_PROBLEM)
    return select_common_zone(distinct_offsets.tolist())


def _reject_cells(column: RawColumn, cell_mask: Bools, problem: str) -> None:
    """Raise `InputError` for the first row whose distinct cell is in `cell_mask`, if any."""
    if cell_mask.any():
        index = int(cell_mask[_split_cells(column).cell_codes].argmax())
        raise column.build_cell_error(index, problem)
