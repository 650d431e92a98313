"""When a row of a table applies: its columns `valid_from` and `valid_to`."""

import re
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools
from forecasting.core.clock import SUPPORTED_YEARS, compute_clock_cells, localize_clock_time
from forecasting.core.errors import InputError
from forecasting.core.settings import MINUTES_PER_DAY
from forecasting.io.cells import SECONDS_PER_DAY, parse_clock_seconds, parse_date, split_timestamp
from forecasting.io.parsing.timestamps import infer_timestamp_format, parse_timestamps
from forecasting.io.raw import RawColumn
from forecasting.io.settings import TableOptions

VALIDITY_COLUMNS = ("valid_from", "valid_to")

_LEAP_YEAR = 2000
_FIRST_DATE, _LAST_DATE = date(SUPPORTED_YEARS[0], 1, 1), date(SUPPORTED_YEARS[-1], 12, 31)
_MONTH_DAY = re.compile(r"(?:--)?(\d\d?)-(\d\d?)")
_DAY_MONTH_NAME = re.compile(r"\d\d?[- ][a-z]{3,9}", re.IGNORECASE)  # A spreadsheet's `01-Nov`.


class MonthDay(NamedTuple):
    """A date in every year."""

    month: int
    day: int


type Bound = date | pd.Timestamp | MonthDay | timedelta | None
"""A cell: a date, a date with a clock time, a recurring date, a clock time alone, or a blank."""


@dataclass(frozen=True)
class TimeRange:
    """From `start` up to `end`, in nanoseconds since 1970 UTC. The default is all time."""

    start: int = pd.Timestamp.min.value
    end: int = pd.Timestamp.max.value

    def find_intervals(self, times: pd.DatetimeIndex) -> Bools:
        """Return whether each of the consecutive intervals from `times` overlaps the range."""
        starts = times.as_unit("ns").asi8
        return np.asarray((starts < self.end) & (starts + (starts[1] - starts[0]) > self.start))


@dataclass(frozen=True)
class Season:
    """The local days from `first` to `last` of every year, which may wrap the year's end."""

    first: MonthDay
    last: MonthDay

    def find_intervals(self, times: pd.DatetimeIndex) -> Bools:
        """Return whether each of the local `times` is in the season."""
        first, last, days = (100 * x.month + x.day for x in (self.first, self.last, times))
        has_begun, has_not_ended = days >= first, days <= last
        return np.asarray(has_begun & has_not_ended if first <= last else has_begun | has_not_ended)


@dataclass(frozen=True)
class DailyRange:
    """The `length_minutes` from `start_minute` on the local clock of every day."""

    start_minute: int
    length_minutes: int

    def find_intervals(self, times: pd.DatetimeIndex) -> Bools:
        """Return whether each of the consecutive intervals from `times` overlaps the range."""
        offsets = (compute_clock_cells(times, 1) - self.start_minute) % MINUTES_PER_DAY
        interval_minutes = (times[1] - times[0]) // pd.Timedelta(minutes=1)
        return np.asarray(
            (offsets < self.length_minutes) | (offsets + interval_minutes > MINUTES_PER_DAY)
        )


type Validity = TimeRange | Season | DailyRange


def parse_bounds(column: RawColumn, options: TableOptions) -> pd.Series:
    """Return the `Bound` in each cell of `column`, which is one of `VALIDITY_COLUMNS`.

    Raises:
        InputError: A cell is no bound, or the order of the dates' fields is ambiguous.
    """
    codes, texts = column.factorize_cells()
    recurring = [_parse_recurring(text, column) for text in texts]
    is_dated = np.array([bound is None for bound in recurring], bool)[codes]
    dated = replace(column, values=column.values.where(is_dated))
    times = parse_timestamps(dated, infer_timestamp_format(dated, options))
    is_end = column.parsed_header.name == "validto"
    bounds = [
        recurring[code] if pd.isna(value) else _classify_timestamp(value, texts[code], is_end)
        for code, value in zip(codes, times, strict=True)
    ]
    return pd.Series(bounds, dtype=object)


def build_validity(first: Bound, last: Bound, zone: str, file_zone: str | None) -> Validity:
    """Return the time from `first` to `last`. A date includes its whole local day.

    Args:
        first: The row's `valid_from`.
        last: Its `valid_to`.
        zone: The local time zone.
        file_zone: That of a date with a clock time and no offset; None for `zone`.

    Raises:
        InputError: The bounds are of different kinds, or in the wrong order. The message is a
            predicate, for the caller to name the row.
    """
    if first is None and last is None:
        return TimeRange()
    if isinstance(first, MonthDay) and isinstance(last, MonthDay):
        # Or a leap day would fall between a winter that ends with February and the next season.
        return Season(first, MonthDay(2, 29) if last == (2, 28) else last)
    if isinstance(first, timedelta) and isinstance(last, timedelta):
        if first == last:
            raise InputError("has the same clock time in valid_from and valid_to")
        start, end = (bound // timedelta(minutes=1) for bound in (first, last))
        return DailyRange(start, (end - start) % MINUTES_PER_DAY or MINUTES_PER_DAY)
    if isinstance(first, MonthDay | timedelta) or isinstance(last, MonthDay | timedelta):
        raise InputError(
            "has a recurring date or a clock time alone in only one of valid_from and valid_to. "
            "Write both as MM-DD, both as HH:MM, or both with a year"
        )
    bounds = [first or _FIRST_DATE, last or _LAST_DATE]
    bounds = [x.tz_convert(zone) if isinstance(x, pd.Timestamp) and x.tz else x for x in bounds]
    if all(x.time() == time.min for x in bounds if isinstance(x, pd.Timestamp)):
        # Spreadsheets and data frames store a date as its midnight.
        bounds = [date(x.year, x.month, x.day) for x in bounds]
    start = _convert_to_instant(bounds[0], 0, zone, file_zone).value
    end = _convert_to_instant(bounds[1], MINUTES_PER_DAY, zone, file_zone).value
    if start >= end:
        raise InputError(f"is valid from {first}, which is at or after its valid_to, {last}")
    return TimeRange(start, end)


def _parse_recurring(text: str, column: RawColumn) -> MonthDay | timedelta | None:
    if (seconds := parse_clock_seconds(text)) is not None:
        return timedelta(seconds=seconds)
    if match := _MONTH_DAY.fullmatch(text):
        day = parse_date(f"{_LEAP_YEAR}-{match[1]}-{match[2]}", "ymd")
    elif _DAY_MONTH_NAME.fullmatch(text):
        day = parse_date(f"{text} {_LEAP_YEAR}", "dmy")
    else:
        return None
    if day is None:
        index = int(np.argmax(column.labels == text))
        raise column.build_cell_error(index, "is not a date. Write a recurring one as MM-DD.")
    return MonthDay(day.month, day.day)


def _classify_timestamp(value: pd.Timestamp, text: str, is_end: bool) -> date | pd.Timestamp:
    """Return a date if the cell `text`, parsed as `value`, has no clock time."""
    if value.year not in SUPPORTED_YEARS:  # Asset registers write "always" as the year 1 or 9999.
        return _FIRST_DATE if value.year < _FIRST_DATE.year else _LAST_DATE
    parts = split_timestamp(text)
    if parts.date_text == text and value.time() == time.min:
        return date(value.year, value.month, value.day)
    # 24:00 parses as the next midnight, which could be mistaken for the whole of the next day.
    is_day_end = is_end and parts.seconds == SECONDS_PER_DAY
    return value - pd.Timedelta(minutes=1) if is_day_end else value


def _convert_to_instant(
    bound: date, date_minutes: int, zone: str, file_zone: str | None
) -> pd.Timestamp:
    """A date without a clock time gives the instant `date_minutes` after its local midnight."""
    if not isinstance(bound, pd.Timestamp):
        return localize_clock_time(bound, zone, date_minutes)
    if bound.tz:
        return bound
    return localize_clock_time(bound.date(), file_zone or zone, 60 * bound.hour + bound.minute)
