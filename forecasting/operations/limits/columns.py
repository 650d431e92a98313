"""Reject columns of a limits table whose meaning would otherwise be dropped."""

from collections.abc import Sequence

from forecasting.io.cells import MISSING_TOKENS, parse_clock_seconds
from forecasting.io.headers import POWER_UNITS, find_ignored_words, parse_header
from forecasting.io.raw import RawColumn, RawTable

_CONDITION_WORDS = {
    "summer", "winter", "spring", "autumn", "fall", "weekday", "weekdays", "weekend", "weekends",
    "holiday", "holidays", "night", "emergency", "cyclic", "continuous", "contingency", "import",
    "export", "reverse",
}  # fmt: skip
_QUALIFIER_HEADER_WORDS = _CONDITION_WORDS | {
    "season", "seasons", "seasonal", "year", "quarter", "month", "months", "week", "day", "days",
    "daytype", "date", "dates", "hour", "hours", "minutes", "time", "times", "period", "window",
    "start", "end", "until", "since", "valid", "validity", "effective", "expiry", "expires",
    "applies", "when", "duration", "condition", "conditions", "scenario", "temperature", "temp",
    "ambient", "factor", "pf", "multiplier", "derating", "enabled", "active", "uom",
}  # fmt: skip
# A header such as `date updated` describes the record, not the limit.
_METADATA_HEADER_WORDS = {
    "updated", "modified", "created", "review", "reviewed", "installed", "installation", "built",
    "commissioned", "commissioning", "inspected", "inspection", "zone",
}  # fmt: skip
_QUALIFIER_VALUE_WORDS = _CONDITION_WORDS | (POWER_UNITS - {"w"}) | {
    "amps", "peak", "offpeak", "firm", "inactive", "proposed", "superseded", "expired",
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december", "jan", "feb", "mar", "apr", "jun", "jul", "aug", "sep",
    "oct", "nov", "dec", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday",
    "sunday", "mon", "tue", "wed", "thu", "fri", "sat", "sun",
}  # fmt: skip
_FILLER_WORDS = {"only", "rating", "limit", "to", "and", "in", "off", "non", "day"}


def check_limit_columns(table: RawTable, unused_columns: Sequence[RawColumn]) -> None:
    """Raise InputError for an unrecognised unit, a numeric rating or a qualifying column."""
    limit = table.require_column("limit")
    unit = "" if limit.unit_cell.lower() in MISSING_TOKENS else limit.unit_cell
    is_unknown_unit = unit and (
        not limit.stated_unit or (limit.parsed_header.unit and find_ignored_words(unit))
    )
    if is_unknown_unit or "%" in limit.header:
        raise table.build_error(
            f"the unit of {f'{limit.header} {limit.unit_cell}'.strip()!r} cannot be converted. "
            "Write the limits in the unit of the load."
        )
    if (rating := table.find_column("rating")) and rating.kind == "number":
        raise table.build_error(
            f"column {rating.header!r} holds numbers, but 'rating' is for labels such as normal "
            "and emergency. Rename it."
        )
    for column in unused_columns:
        if _is_qualifier_column(column):
            raise table.build_error(
                f"column {column.header!r} qualifies when or how a limit applies, which is not "
                "supported. Replace it with the columns 'direction', 'rating', 'unit', "
                "'power_factor', 'valid_from' and 'valid_to' (MM-DD for a season). If it does not "
                "affect the limits, remove it."
            )


def _is_qualifier_column(column: RawColumn) -> bool:
    values = [text for text in column.factorize_cells()[1] if text.lower() not in MISSING_TOKENS]
    header_words = set(column.parsed_header.words)
    if not values or header_words & _METADATA_HEADER_WORDS:
        return False
    if header_words & _QUALIFIER_HEADER_WORDS:
        return True
    # One match among many values is more likely a name, such as the town of March.
    return 2 * sum(map(_is_qualifier_value, values)) >= len(values)


def _is_qualifier_value(text: str) -> bool:
    words = set(parse_header(text).words) - _FILLER_WORDS
    return parse_clock_seconds(text) is not None or (
        bool(words) and words <= _QUALIFIER_VALUE_WORDS
    )
