"""Time zones as tables name them: UTC offsets, abbreviations such as `EDT`, and IANA names."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from forecasting.core.errors import InputError
from forecasting.io.cells import SECONDS_PER_HOUR, parse_utc_offset
from forecasting.io.headers import list_words
from forecasting.io.raw import RawColumn
from forecasting.io.settings import TableOptions, get_time_options

DST_MARKERS = frozenset({"DST", "*", "X", "A", "B"})
"""The labels that tell the two occurrences of a repeated hour apart, but name no zone."""

# Further from the local zone, an abbreviation is a namesake, as `EST` is in Australia.
MAX_ZONE_DISTANCE_SECONDS = 3 * SECONDS_PER_HOUR

_REFERENCE_ZONES = (
    "Europe/London", "Europe/Lisbon", "Europe/Brussels", "Europe/Athens", "Europe/Moscow",
    "America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles",
    "America/Halifax", "America/St_Johns", "America/Anchorage", "Pacific/Honolulu",
    "Australia/Sydney", "Australia/Adelaide", "Australia/Perth", "Pacific/Auckland", "Asia/Tokyo",
    "Asia/Seoul", "Asia/Kolkata", "Africa/Johannesburg",
)  # fmt: skip
_ALIASES = frozendict(MEZ="CET", MESZ="CEST")
_PREVAILING_ZONES = frozendict(
    EPT="America/New_York", CPT="America/Chicago", MPT="America/Denver", PPT="America/Los_Angeles"
)
_SEASONS = (datetime(2025, 1, 15), datetime(2025, 7, 15))

_ZONE_AND_SIGN = r"(?:utc|gmt)\s*([-+\u2010-\u2015\u2212])\s*"  # Any dash is a minus.
_HEADER_OFFSET = re.compile(_ZONE_AND_SIGN + r"(0?\d|1[0-4]):?([0-5]\d)?(?![.,]?\d)")
_LOCAL_TIME_MARKER = re.compile(r"bst|local")  # As in `Time (GMT/BST)`.
_IANA_NAME = re.compile(r"[A-Z][A-Za-z]+(?:/[A-Z][\w+-]+)+")


@dataclass(frozen=True, kw_only=True)
class StatedZone:
    """The clock that a table names for its times.

    Attributes:
        label: As the table writes it.
        name: The IANA name of a zone with that clock.
        utc_offset_seconds: If the label is one abbreviation, such as `CET`, its offset. Publishers
            use it both for that fixed offset and for the clock that alternates with `CEST`.
    """

    label: str
    name: str
    utc_offset_seconds: int | None = None


def infer_header_zone(column: RawColumn) -> timezone | None:
    """Return the zone in a header such as `Time (UTC)` or `Hour, GMT-05:00`; None if it has none.

    Raises:
        InputError: The header has a malformed offset.
    """
    text = f"{column.header} {column.unit_cell}".lower()
    if column.parsed_header.unit not in ("utc", "gmt") or _LOCAL_TIME_MARKER.search(text):
        return None
    if match := _HEADER_OFFSET.search(text):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(offset if match[1] == "+" else -offset)
    if re.search(_ZONE_AND_SIGN + r"\d", text):
        raise InputError(
            f"{column.origin}: write the offset in the header {column.header!r} like UTC+05:30."
        )
    return UTC


def find_stated_zone(text: str, local_zone: str | None) -> StatedZone | None:
    """Return the clock in a header or a cell, such as `Europe/Paris`, `CET/CEST` or `AEST`.

    An abbreviation counts only if there is a `local_zone` to convert to.
    """
    for name in _IANA_NAME.findall(text):
        if name in _list_zone_names():
            return StatedZone(label=name, name=name)
    words = [word.upper() for word in list_words(text)]
    if not local_zone or "LOCAL" in words:
        return None
    if prevailing := [word for word in words if word in _PREVAILING_ZONES]:
        return StatedZone(label=prevailing[0], name=_PREVAILING_ZONES[prevailing[0]])
    matches = {word: match for word in words if (match := _find_abbreviation(word, local_zone))}
    if not matches:
        return None
    (name, offset), *others = matches.values()
    return StatedZone(
        label="/".join(matches), name=name, utc_offset_seconds=None if others else offset
    )


def find_label_offset(label: str, local_zone: str | None) -> int | None:
    """Return the seconds east of UTC of a label such as `UTC+1` or `EDT`; None if it is unknown."""
    if (offset := parse_utc_offset(label)) is not None:
        return offset
    match = _find_abbreviation(label.upper(), local_zone)
    return match[1] if match else None


def resolve_zone_labels(
    column: RawColumn, labels: Collection[str], options: TableOptions
) -> Mapping[str, int]:
    """Return the offset of each of `labels`; none if one is unknown and `file_timezone` is given.

    Raises:
        InputError: A label in `column` is unknown, or far from the local zone.
    """
    zones = get_time_options(options)
    offsets = {}
    for label in sorted(labels):
        if (offset := find_label_offset(label, zones.timezone)) is None:
            if zones.file_timezone:
                return frozendict()
            raise InputError(
                f"{column.origin}, column {column.header!r}: the time zone {label!r} is not known"
                f"{f' near {zones.timezone}' if zones.timezone else ''}. Give the zone of these "
                "times as --file-timezone, and the local one as --timezone."
            )
        offsets[label] = offset
    return frozendict(offsets)


def is_summer_label(label: str) -> bool:
    """Return whether `label` names daylight-saving time, as `CEST` and the `A` of `2A:00` do."""
    match = _find_abbreviation(label, None)
    return label == "A" or (match is not None and match[1] > min(_get_offsets(match[0]).values()))


def select_common_zone(offsets_seconds: Iterable[float]) -> timezone:
    """Return the fixed zone of `offsets_seconds`, at least one; UTC if they vary."""
    offset, *others = set(offsets_seconds)
    return UTC if others else timezone(timedelta(seconds=offset))


def _find_abbreviation(label: str, local_zone: str | None) -> tuple[str, int] | None:
    """Return a zone that uses the abbreviation `label`, the local one first, and its offset."""
    label = _ALIASES.get(label, label)
    local_offsets = _get_offsets(local_zone).values() if local_zone else ()
    for zone in filter(None, (local_zone, *_REFERENCE_ZONES)):
        if (offset := _get_offsets(zone).get(label)) is not None:
            distance = min((abs(offset - each) for each in local_offsets), default=0)
            return (zone, offset) if distance <= MAX_ZONE_DISTANCE_SECONDS else None
    return None


@cache
def _get_offsets(zone: str) -> Mapping[str, int]:
    """Return the seconds east of UTC of each abbreviation that `zone` uses."""
    times = [season.replace(tzinfo=ZoneInfo(zone)) for season in _SEASONS]
    return {
        str(time.tzname()): int((time.utcoffset() or timedelta()).total_seconds()) for time in times
    }


_list_zone_names = cache(available_timezones)
