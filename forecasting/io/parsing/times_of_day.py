"""Columns of times of day: clock times, numbered hours or periods, and numbers such as 1330."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.io.cells import (
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    TimestampParts,
    split_time_of_day,
)
from forecasting.io.raw import RawColumn, cache_weakly

PERIODS_PER_HOUR = (1, 2, 4, 12)
MIN_SPACING_MINUTES = 5

_HOUR_RANGE = re.compile(r"([0-9]{1,2})\s*[-\u2013]\s*([0-9]{1,2})")
_NUMBER = re.compile(r"[A-Za-z]{0,2} ?([0-9]{1,6}(?:[.,][0-9]+)?)(?::00)? ?([*xX]|DST)?")


@dataclass(frozen=True, kw_only=True)
class TimeOfDayFormat:
    """How a column's times of day are written.

    Attributes:
        notation: "clock" for `13:30`, "count" for a number of units, "hhmm" for `1330`, and
            "dotted" for `13.30`, which a spreadsheet saves as `13.3`.
        seconds_per_unit: Of a count.
        origin: The count that means no time at all.
    """

    notation: Literal["clock", "count", "hhmm", "dotted"] = "clock"
    seconds_per_unit: float = 1
    origin: int = 0

    def convert_to_seconds(self, numbers: Floats) -> Floats:
        """Return the seconds after midnight of `numbers`, which are not in clock notation."""
        if self.notation == "count":
            return (numbers - self.origin) * self.seconds_per_unit
        hours, minutes = np.divmod(
            np.round(numbers * (100 if self.notation == "dotted" else 1)), 100
        )
        return np.asarray(SECONDS_PER_HOUR * hours + 60 * minutes)

    def find_period_seconds(self, seconds: Floats) -> float:
        """Return the unit if `seconds` are whole numbered periods; otherwise 0."""
        unit = self.seconds_per_unit
        is_period = self.notation == "count" and 60 < unit <= SECONDS_PER_HOUR
        return unit if is_period and not (seconds % unit > 0).any() else 0


def split_clock_cell(text: str) -> TimestampParts | None:
    """Return `split_time_of_day`, also of an hour such as `01-02`, which elsewhere is a date."""
    if (hours := _HOUR_RANGE.fullmatch(text)) and (int(hours[2]) - int(hours[1])) % 24 == 1:
        text = f"{hours[1]}:00-{hours[2]}:00"
    return split_time_of_day(text)


def parse_counts(texts: Iterable[str]) -> Floats:
    """Return the number in each of `texts`, such as `13.30`, `SP7` or `02X`; NaN if it has none."""
    matches = map(_NUMBER.fullmatch, texts)
    return np.array([float(match[1].replace(",", ".")) if match else np.nan for match in matches])


def infer_number_notation(numbers: Floats) -> TimeOfDayFormat | None:
    """Return the notation in which the distinct `numbers` span a day; None if there is none."""
    highest = numbers.max()

    def has_clock_minutes(digits: Floats) -> bool:
        minutes = np.round(digits) % 100
        return bool(((minutes < 60) & (minutes % MIN_SPACING_MINUTES == 0)).all())

    if (numbers % 1).any():
        if highest <= 1:
            return TimeOfDayFormat(notation="count", seconds_per_unit=SECONDS_PER_DAY)
        if has_clock_minutes(100 * numbers) and (4 * numbers % 1).any():
            return TimeOfDayFormat(notation="dotted")
        return TimeOfDayFormat(notation="count", seconds_per_unit=SECONDS_PER_HOUR)
    if highest >= 100 and has_clock_minutes(numbers):
        return TimeOfDayFormat(notation="hhmm")
    if highest >= 23 * 60 and not (numbers % MIN_SPACING_MINUTES).any():
        return TimeOfDayFormat(notation="count", seconds_per_unit=60)
    for per_hour in PERIODS_PER_HOUR:
        if 23 * per_hour <= highest <= 25 * per_hour:
            return TimeOfDayFormat(notation="count", seconds_per_unit=SECONDS_PER_HOUR / per_hour)
    return None


@cache_weakly
def parse_times_of_day(column: RawColumn, time_format: TimeOfDayFormat, /) -> Floats:
    """Return the seconds after midnight in `column`, shape (rows,); NaN where there are none."""
    labels = column.labels
    if time_format.notation == "clock":
        cells = map(split_clock_cell, labels.categories)
        seconds = np.array([parts.seconds if parts else np.nan for parts in cells])
    else:
        seconds = time_format.convert_to_seconds(parse_counts(labels.categories))
    return np.asarray(seconds[labels.codes])


def find_time_labels(column: RawColumn) -> dict[str, str]:
    """Return the label, such as `EDT` or the `X` of `02X`, of each cell of `column` with one."""
    labels = {}
    for cell in column.labels.categories:
        if (parts := split_time_of_day(cell)) and parts.label:
            labels[cell] = parts.label
        elif (match := _NUMBER.fullmatch(cell)) and match[2]:
            labels[cell] = match[2].upper()
    return labels
