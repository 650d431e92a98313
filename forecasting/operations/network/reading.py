"""Read the operator's network table."""

from functools import partial
from typing import Any

import pandas as pd

from forecasting.core.clock import NANOSECONDS_PER_MINUTE
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.fleet import Fleet
from forecasting.io.raw import format_names
from forecasting.io.settings import ReadOptions
from forecasting.io.sources.dispatch import Source
from forecasting.io.tables import read_table
from forecasting.operations.limits.units import format_load_units
from forecasting.operations.network.topology import ALL_TIME, Link, Network
from forecasting.operations.validity import (
    VALIDITY_COLUMNS,
    TimeRange,
    build_validity,
    parse_bounds,
)

_OPTIONAL_COLUMNS = ("share", *VALIDITY_COLUMNS)


def read_network(
    source: Source, options: ReadOptions, fleet: Fleet, load_unit: str | None = None
) -> Network:
    """Return the network of `source`.

    Args:
        source: A table of feeder and parent, and optionally share, valid_from and valid_to.
        options: How the load was read. Naive clock times are in the load file's time zone.
        fleet: The feeders that have readings.
        load_unit: The `--load-unit` option.

    Raises:
        InputError: A row has a blank or unknown name, or an invalid share or validity; the rows
            form a cycle or count a load twice; or a parent's feeders have different units.
    """
    table = read_table(
        source,
        options,
        text=["feeder", "parent"],
        numbers=["share"],
        parsers=dict.fromkeys(VALIDITY_COLUMNS, partial(parse_bounds, options=options)),
        optional=_OPTIONAL_COLUMNS,
        others=False,
    )
    if table.empty:
        log_note("The network has no rows, so no parent is forecast.")
    links = []
    for row in table.reindex(columns=["feeder", "parent", *_OPTIONAL_COLUMNS]).itertuples():
        try:
            links.append(_parse_link(row, fleet.zone, options.file_timezone))
        except InputError as error:
            subject = f"The network's row for {row.feeder!r} under {row.parent!r}"
            raise InputError(f"{subject} {error}.") from None
    units = format_load_units(fleet.stated_units, load_unit)
    _check_names(links, list(units))
    network = Network.from_links(links, units, fleet.zone)
    for parent, routes in network.routes.items():
        names = [parent, *(route.feeder for route in routes)]
        if len(examples := {units[name]: name for name in names if units.get(name)}) > 1:
            listed = " and ".join(f"{name!r} is in {unit}" for unit, name in examples.items())
            raise InputError(f"The loads of {parent!r} cannot be added: {listed}. Convert them.")
    return network


def _parse_link(row: Any, zone: str, file_zone: str | None) -> Link:
    if not row.feeder or not row.parent:
        raise InputError("has a blank name. A parent without a parent of its own needs no row")
    share = 1.0 if pd.isna(row.share) else float(row.share)
    if not 0 < share <= 1:
        raise InputError(f"has the share {share:g}. Write a fraction above 0, up to 1")
    first, last = (None if pd.isna(bound) else bound for bound in (row.valid_from, row.valid_to))
    validity = ALL_TIME if first is last is None else _parse_range(first, last, zone, file_zone)
    return Link(feeder=row.feeder, parent=row.parent, share=share, validity=validity)


def _parse_range(first: Any, last: Any, zone: str, file_zone: str | None) -> TimeRange:
    validity = build_validity(first, last, zone, file_zone)
    if not isinstance(validity, TimeRange):
        raise InputError("recurs. Write valid_from and valid_to as dates with a year")
    # A row that ends at 23:59 must leave no gap before one that starts at midnight.
    is_day_end = isinstance(last, pd.Timestamp) and (last.hour, last.minute) == (23, 59)
    end = (validity.end // NANOSECONDS_PER_MINUTE + is_day_end) * NANOSECONDS_PER_MINUTE
    return TimeRange(validity.start if first else ALL_TIME.start, end)


def _check_names(links: list[Link], feeder_names: list[str]) -> None:
    """A parent's name is new by design, so only a difference in case reveals a misspelling."""
    known, spellings = set(feeder_names), {name.casefold(): name for name in feeder_names}
    for parent in dict.fromkeys(link.parent for link in links):
        spelling = spellings.setdefault(parent.casefold(), parent)
        if parent not in known and spelling != parent:
            raise InputError(
                f"The network's parent {parent!r} differs from {spelling!r} only in case. "
                "Use one spelling, or another name."
            )
        known.add(parent)
    if unknown := list(dict.fromkeys(link.feeder for link in links if link.feeder not in known)):
        similar = spellings.get(unknown[0].casefold())
        raise InputError(
            f"The network names {format_names(unknown)}, which is neither in the load nor a parent."
            + (f" The similar name {similar!r} is." if similar else "")
        )
