"""The syntax of a single cell: missing values, numbers, dates and times of day."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Literal

import pandas as pd

type CellKind = Literal["blank", "number", "date", "clock", "text"]

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86_400

MISSING_TOKENS = frozenset({
    "", "-", "--", "?", ".", "..", "na", "n/a", "nan", "nat", "null", "none", "missing", "\\n",
    "inf", "-inf", "+inf", "infinity", "-infinity", "\N{EN DASH}", "\N{EM DASH}",
    "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!",
})  # fmt: skip
"""The cells, in lower case, that denote a missing value; infinities and formula errors included."""

STATUS_PATTERN = (
    r"(?i)\b(bad|fail(ed|ure)?|timeout|shut(down)?|pt created|scan off|configure|no (good )?data"
    r"|not connect(ed)?|out of serv(ice)?|(over|under) range|off-?line|invalid)\b"
)
"""Matches what historians write in place of a reading. Valid for both `re` and Arrow."""

_FIRST_TWO_DIGIT_YEAR = 1969  # As in POSIX strptime.
_MONTH_NAMES = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip
_NUMBER = re.compile(r"[-+(\u2212]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[-)]?")
_CLOCK = (
    r"(?P<hour>\d{1,2})(?P<fold>[ab](?=:))?"  # `2A:00` and `2B:00` are the repeated hour.
    r"(?:(?P<separator>[:.h])(?P<minute>[0-5]\d|(?<=:)[05])"
    r"(?:(?P=separator)(?P<second>[0-5]\d(?:[.,]\d+)?|0))?|h|(?=\s*[ap]\.?m))"
    r"\s*(?:(?P<meridiem>[ap])\.?m\.?)?"
)
_OFFSET = r"(?:utc|gmt)?\s*(?P<sign>[+-])(?P<hours>0?\d|1[0-4]):?(?P<minutes>[0-5]\d)?|z|utc|gmt"
_ZONE_LABEL = r"\s*[(\[]?(?P<label>\*|(?-i:[A-Z]{2,5}))[)\]]?"
_ZONE = rf"(?:\s*\(?(?P<offset>{_OFFSET})\)?(?:\[[\w/+-]+\])?)?(?:{_ZONE_LABEL})?"
_RANGE_END = r"\s*(?:[-\u2013]|to)\s*\d{1,2}[:.h]\d\d(?::\d\d)?\s*(?:[ap]\.?m\.?)?"
_UTC_OFFSET = re.compile(_OFFSET, re.IGNORECASE)
_TIME_OF_DAY = re.compile(rf"{_CLOCK}(?P<end>{_RANGE_END})?(?:{_ZONE_LABEL})?", re.IGNORECASE)
_DOTTED_NUMBER_OR_DATE = re.compile(r"\d+\.\d+(\.(?!00)\d+)?")
_TIMESTAMP = re.compile(rf"(?P<date>.{{6,40}}?)(?:t|[\s,_:]+){_CLOCK}{_ZONE}", re.IGNORECASE)
_TRUNCATED_TIMESTAMP = re.compile(r"(.{6,40}?)[T\s_]+(\d\d?)(\d\d)?(Z?)")
_COMPACT_TIMESTAMP = re.compile(r"((?:19|20)\d{6})[T ]?(\d\d)(\d\d)?(\d\d)?(Z?)")
_RANGE_SEPARATOR = re.compile(r"\s+(?:-|to)\s+|\s*\u2013\s*|/(?=\d{4}-)|(?<=[ T]\d\d:\d\d)-")
_WEEKDAY_PREFIX = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[\s,.]+")
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/.])(\d{1,2})\2(\d{1,4})|(\d{4})(\d\d)(\d\d)")
_DAY_MONTH_YEAR = re.compile(r"(\d{1,2})(?:st|nd|rd|th)?[-/. ]*([a-z]{3,9})[-/., ]*(\d{4}|\d\d)")
_MONTH_DAY_YEAR = re.compile(r"([a-z]{3,9})[-/. ]*(\d{1,2})(?:st|nd|rd|th)?[-/, ]+(\d{4}|\d\d)")


@dataclass(frozen=True, kw_only=True, slots=True)
class TimestampParts:
    """The components of one timestamp cell.

    Attributes:
        date_text: The date, unparsed, since its field order depends on the whole column.
        seconds: After midnight; 0 if the cell has no time of day.
        utc_offset_seconds: East of UTC; None if the cell has no offset.
        label: A zone's abbreviation or a daylight-saving marker, in upper case, or "".
        is_range: Whether the cell is a range of times of day, of which this is the start.
    """

    date_text: str
    seconds: float = 0
    utc_offset_seconds: int | None = None
    label: str = ""
    is_range: bool = False


def format_cell(cell: object) -> str:
    """Return `cell` as CSV text, in Unicode NFC so that equivalent names compare equal."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    if isinstance(cell, pd.Timedelta):
        cell = "{}:{:02}".format(*divmod(round(cell.total_seconds() / 60), 60))
    return unicodedata.normalize("NFC", str(cell).strip())


def classify_cell(cell: str) -> CellKind:
    """Return the kind of `cell`. A date may include a time, and a number may use any locale."""
    if cell.replace(".", "", 1).isdecimal():
        return "number"
    cell = unicodedata.normalize("NFKC", cell).strip()
    if cell.lower() in MISSING_TOKENS:
        return "blank"
    if split_time_of_day(cell) and not parse_date(cell, "dmy"):
        return "clock"
    if _split_date(split_timestamp(find_range_start(cell) or cell).date_text):
        return "number" if cell.isdecimal() else "date"
    return "number" if _NUMBER.fullmatch(cell) else "text"


def classify_cells(cells: Iterable[str]) -> CellKind:
    """Return the most frequent kind among the non-blank `cells`; "blank" if there are none."""
    kind_counts: Counter[CellKind] = Counter()
    for cell, count in Counter(cells).items():
        kind_counts[classify_cell(cell)] += count
    del kind_counts["blank"]
    return kind_counts.most_common(1)[0][0] if kind_counts else "blank"


def split_timestamp(text: str) -> TimestampParts:
    """Split the time of day and the zone, if present, from the end of `text`."""
    if compact := _COMPACT_TIMESTAMP.fullmatch(text):
        text = "{} {}:{}:{}{}".format(*compact.groups("00"))
    match = _TIMESTAMP.fullmatch(text)
    if not match and not _split_date(text) and (short := _TRUNCATED_TIMESTAMP.fullmatch(text)):
        match = _TIMESTAMP.fullmatch("{} {}:{}{}".format(*short.groups("00")))
    if match is None or (seconds := _compute_clock_seconds(match)) is None:
        return TimestampParts(date_text=text)
    return TimestampParts(
        date_text=match["date"],
        seconds=seconds,
        utc_offset_seconds=parse_utc_offset(match["offset"]) if match["offset"] else None,
        label=(match["label"] or match["fold"] or "").upper(),
    )


def find_range_start(text: str) -> str | None:
    """Return the first timestamp of a range such as `2024-01-31 23:00 - 23:30`; else None."""
    start, *ends = _RANGE_SEPARATOR.split(text, maxsplit=1)
    if not ends or not _TIMESTAMP.fullmatch(start):
        return None
    if (end_seconds := parse_clock_seconds(ends[0])) is None:
        return start if _TIMESTAMP.fullmatch(ends[0]) else None
    # In `10:00-05:00`, the second part is a UTC offset.
    duration = (end_seconds - split_timestamp(start).seconds) % SECONDS_PER_DAY
    return start if 0 < duration <= SECONDS_PER_HOUR else None


@lru_cache(maxsize=4096)
def split_time_of_day(text: str) -> TimestampParts | None:
    """Return the parts of a time of day up to 24:00, or of a range's start; None for other text."""
    match = None if _DOTTED_NUMBER_OR_DATE.fullmatch(text) else _TIME_OF_DAY.fullmatch(text)
    if match is None or (seconds := _compute_clock_seconds(match)) is None:
        return None
    label = (match["label"] or match["fold"] or "").upper()
    return TimestampParts(date_text="", seconds=seconds, label=label, is_range=bool(match["end"]))


def parse_clock_seconds(text: str) -> float | None:
    """Return the seconds after midnight of a time of day or a range that names no zone, or None."""
    parts = split_time_of_day(text)
    return parts.seconds if parts and not parts.label else None


@lru_cache(maxsize=256)
def parse_utc_offset(text: str) -> int | None:
    """Return the seconds east of UTC of `Z`, `UTC`, `+01:00` or `GMT-5`; None for other text."""
    match = _UTC_OFFSET.fullmatch(text)
    if match is None:
        return None
    seconds = SECONDS_PER_HOUR * int(match["hours"] or 0) + 60 * int(match["minutes"] or 0)
    return -seconds if match["sign"] == "-" else seconds


def parse_date(text: str, date_order: str) -> date | None:
    """Return the date in `text`; None if it is not a valid date.

    Args:
        text: A date with no time of day.
        date_order: Such as "dmy". Ignored if `text` starts with a 4-digit year or names its month.
    """
    fields = _split_date(text)
    if fields is None:
        return None
    digits = dict(zip("ymd" if len(fields[0]) == 4 else date_order, fields, strict=True))
    try:
        return date(_expand_year(digits["y"]), int(digits["m"]), int(digits["d"]))
    except ValueError:
        return None


def _compute_clock_seconds(match: re.Match[str]) -> float | None:
    hour = int(match["hour"])
    if meridiem := match["meridiem"]:
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (meridiem.lower() == "p")
    seconds = float((match["second"] or "0").replace(",", "."))
    seconds += SECONDS_PER_HOUR * hour + 60 * int(match["minute"] or 0)
    return seconds if seconds <= SECONDS_PER_DAY else None


@lru_cache(maxsize=4096)
def _split_date(text: str) -> tuple[str, str, str] | None:
    """Return a date's three numbers: year first if the month is named, otherwise as written."""
    text = _WEEKDAY_PREFIX.sub("", text.lower())
    if match := _NUMERIC_DATE.fullmatch(text):
        first, second, third = match.group(1, 3, 4) if match[1] else match.group(5, 6, 7)
        has_year = (len(first), len(third)) in ((4, 1), (4, 2), (1, 2), (2, 2), (1, 4), (2, 4))
        return (first, second, third) if has_year else None
    if match := _DAY_MONTH_YEAR.fullmatch(text):
        day, month_prefix, year = match.groups()
    elif match := _MONTH_DAY_YEAR.fullmatch(text):
        month_prefix, day, year = match.groups()
    else:
        return None
    months = [month for month, name in enumerate(_MONTH_NAMES, 1) if name.startswith(month_prefix)]
    return (f"{_expand_year(year):04}", str(months[0]), day) if months else None


def _expand_year(digits: str) -> int:
    if len(digits) > 2:
        return int(digits)
    return _FIRST_TWO_DIGIT_YEAR + (int(digits) - _FIRST_TWO_DIGIT_YEAR) % 100
