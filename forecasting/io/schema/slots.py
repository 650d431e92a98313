"""The headers of a table with a row per day: clock times, or numbered hours or periods."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from forecasting.io.cells import SECONDS_PER_DAY
from forecasting.io.parsing.times_of_day import infer_number_notation, split_clock_cell
from forecasting.io.parsing.timestamps import has_interval_ends
from forecasting.io.raw import RawColumn
from forecasting.io.schema.definition import TimeSchema

MIN_SLOTS = 23  # The hours in the day of a spring clock change.

_NUMBERED_HEADER = re.compile(r"(\D*)([0-9]{1,4}(?:\.[0-9]{1,2})?)(\D*)")
_HEADER_UNIT = re.compile(r"[\s_(\[]*[kmg]?wh?[\s_)\]]*", re.IGNORECASE)
_FLAG_PREFIX = re.compile(r"flag|qual|status")


def infer_slots(time: TimeSchema, columns: Sequence[RawColumn]) -> TimeSchema | None:
    """Return `time` with those of `columns` that are headed like `00:30` or `h1`, or None."""
    slots = {
        column: parts.seconds
        for column in columns
        if (parts := split_clock_cell(_HEADER_UNIT.sub("", column.header)))
    }
    if len(slots) >= MIN_SLOTS:
        return _add_slots(time, slots)
    groups: defaultdict[tuple[str, str], dict[RawColumn, float]] = defaultdict(dict)
    for column in columns:
        if match := _NUMBERED_HEADER.fullmatch(column.header.lower()):
            groups[match[1], match[3]][column] = float(match[2])
    candidates = [
        candidate
        for (prefix, _), numbers in groups.items()
        if len(numbers) >= MIN_SLOTS
        # Quality flags are often numbered like the readings.
        and not (_FLAG_PREFIX.search(prefix) or all(each.kind == "text" for each in numbers))
        and (candidate := _add_numbered_slots(time, numbers))
    ]
    return candidates[0] if len(candidates) == 1 else None


def _add_slots(time: TimeSchema, slots: dict[RawColumn, float]) -> TimeSchema:
    first, *_, penultimate, last = slots
    if slots[last] == 0 < slots[first] < slots[penultimate]:
        slots[last] = SECONDS_PER_DAY
    is_interval_end = has_interval_ends(np.array([*slots.values()]))
    return replace(time, slot_seconds=slots, is_interval_end=is_interval_end)


def _add_numbered_slots(time: TimeSchema, numbers: Mapping[RawColumn, float]) -> TimeSchema | None:
    """Return `time` with the columns of `numbers` if those divide a day evenly; else None."""
    values = np.array([*numbers.values()])
    if (time_format := infer_number_notation(values)) is None:
        return None
    seconds = time_format.convert_to_seconds(values)
    period_seconds = time_format.find_period_seconds(seconds)
    slots = dict(zip(numbers, seconds.tolist(), strict=True))
    first_period = int(0 not in seconds)
    last_slot = SECONDS_PER_DAY - (1 - first_period) * period_seconds
    # Columns 49 and 50 are blank or zero on most days, whereas the last of 50 series are not.
    ordinary = sorted(
        slot
        for column, slot in slots.items()
        if not (period_seconds and slot > last_slot and _is_mostly_empty(column))
    )
    if not ordinary or (np.diff(ordinary) != SECONDS_PER_DAY / len(ordinary)).any():
        return None
    return replace(
        _add_slots(time, slots), period_seconds=period_seconds, first_period=first_period
    )


def _is_mostly_empty(column: RawColumn) -> bool:
    labels = column.labels
    is_nonzero = np.asarray(labels.categories.str.contains("[1-9]"))[labels.codes]
    return bool(2 * is_nonzero.sum() <= len(labels) + 1)
