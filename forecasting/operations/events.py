"""Read the operator's table of events."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import pandas as pd

from forecasting.core.clock import SUPPORTED_YEARS
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.fleet import Fleet
from forecasting.io.settings import ReadOptions
from forecasting.io.sources.dispatch import Source
from forecasting.io.tables import read_table
from forecasting.operations.limits.units import format_unit, get_conversion_factor, select_load_unit
from forecasting.screening.events import EVENT_KINDS, FLEXIBILITY, OUTAGE, Event

ALL_FEEDERS = "*"
_OPTIONAL_COLUMNS = ("kind", "note")
_MIN_TIME, _MAX_TIME = (pd.Timestamp(str(SUPPORTED_YEARS[index]), tz="UTC") for index in (0, -1))


def read_events(
    source: Source | None, options: ReadOptions, fleet: Fleet, load_unit: str | None = None
) -> dict[str, tuple[Event, ...]]:
    """Return the events of each feeder of `fleet`, by name.

    Args:
        source: A table of feeder, start, end, and optionally kind, note, amount and the amount's
            unit; None for no events.
        options: How the load was read. Naive times are in the load file's time zone.
        fleet: The feeders that `ALL_FEEDERS` stands for.
        load_unit: The `--load-unit` option, for amounts that state a unit.

    Raises:
        InputError: A row has no feeder or start, an unknown kind, an end before its start, or
            an amount that is missing or cannot be converted.
    """
    if source is None:
        return {}
    table = read_table(
        source,
        options,
        text=["feeder", "unit", *_OPTIONAL_COLUMNS],
        numbers=["amount"],
        times=["start", "end"],
        optional=_OPTIONAL_COLUMNS,
        conditional=["amount", "unit"],
        unit_of="amount",
        zone=options.file_timezone or fleet.zone,
    )
    defaults = dict.fromkeys([*_OPTIONAL_COLUMNS, "unit"], "") | {"amount": float("nan")}
    table = table.assign(**{name: defaults[name] for name in defaults if name not in table})
    units, events = fleet.stated_units, defaultdict(list)
    for row in table.fillna({"unit": ""}).itertuples():
        event = _parse_event(row, fleet.zone)
        for name in units if row.feeder == ALL_FEEDERS else [row.feeder]:
            factor = 1.0
            if event.amount and format_unit(row.unit) and name in units:
                factor = _get_amount_factor(
                    name, row.unit, select_load_unit(units[name], load_unit)
                )
            events[name].append(replace(event, amount=factor * event.amount))
    if unknown := sorted(events.keys() - units.keys()):
        log_note(
            "The events name %d feeders not in the data, such as %r.", len(unknown), unknown[0]
        )
    return {name: tuple(feeder_events) for name, feeder_events in events.items()}


def _parse_event(row: Any, zone: str) -> Event:
    if not row.feeder:
        raise InputError(f"The event from {row.start} names no feeder. Write * for all of them.")
    if pd.isna(row.start):
        raise InputError(f"An event of {row.feeder!r} has no start.")
    subject = f"The event of {row.feeder!r} from {row.start:%Y-%m-%d %H:%M}"
    if (kind := row.kind.strip().lower() or OUTAGE) not in EVENT_KINDS:
        kinds = ", ".join(EVENT_KINDS)
        raise InputError(f"{subject} is of the kind {row.kind!r}. Write one of: {kinds}.")
    if kind == FLEXIBILITY and pd.isna(row.amount):
        raise InputError(f"{subject} has no amount. Write the reduction that was delivered.")
    if not row.kind.strip() and pd.notna(row.amount):
        raise InputError(f"{subject} has an amount but no kind. Write {FLEXIBILITY} or {OUTAGE}.")
    if row.end <= row.start:
        raise InputError(
            f"{subject} does not end after it starts. A date alone means the midnight that begins "
            "it, so a whole day ends on the next date."
        )
    # Asset registers write "always" as the year 1 or 9999, which overflows timestamp arithmetic.
    start, end = (min(max(t, _MIN_TIME), _MAX_TIME).tz_convert(zone) for t in (row.start, row.end))
    return Event(
        kind=kind,
        start=start,
        end=end if end < _MAX_TIME else None,
        note=row.note,
        amount=row.amount if kind == FLEXIBILITY else 0.0,
    )


def _get_amount_factor(feeder: str, unit: str, load_unit: str) -> float:
    subject = f"The flexibility of {feeder!r} is in {unit!r}"
    if not load_unit:
        raise InputError(f"{subject}, and the load states no unit. Give it with --load-unit.")
    try:
        return get_conversion_factor(unit, load_unit)
    except InputError:
        raise InputError(
            f"{subject}, which cannot be converted to the load's {format_unit(load_unit)}. Write "
            "the amount in the load's unit."
        ) from None
