"""Which feeders contribute to which parents, by how much, and when."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import accumulate
from typing import Self

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.clock import localize_clock_time
from forecasting.core.errors import InputError
from forecasting.core.series import LoadSeries
from forecasting.core.settings import MINUTES_PER_DAY
from forecasting.operations.validity import TimeRange

ALL_TIME = TimeRange(*(pd.Timestamp(str(year)).value for year in (1699, 2251)))
"""Beyond `SUPPORTED_YEARS`, and clear of the bounds at which timestamp arithmetic overflows."""

SHARE_TOLERANCE = 1e-9  # Allows for rounding in a sum of shares.


@dataclass(frozen=True, kw_only=True)
class Link:
    """A row of the network, or a chain of rows with the product of their shares.

    Attributes:
        share: The fraction of the load of `feeder` that `parent` carries.
        validity: When it applies. For a chain, when all its rows do.
        via: The metered parents within a chain, from `feeder` upwards.
    """

    feeder: str
    parent: str
    share: float = 1.0
    validity: TimeRange = ALL_TIME
    via: tuple[str, ...] = ()

    def overlaps(self, period: TimeRange) -> bool:
        """Return whether it applies at any time of `period`."""
        return self.validity.start < period.end and self.validity.end > period.start

    def restrict_period(self, period: TimeRange) -> TimeRange | None:
        """Return the part of `period` in which it applies, if any."""
        start, end = max(self.validity.start, period.start), min(self.validity.end, period.end)
        return TimeRange(start, end) if start < end else None

    def covers(self, period: TimeRange) -> bool:
        """Return whether it applies throughout `period`."""
        return self.validity.start <= period.start and self.validity.end >= period.end

    def compute_shares(self, grid: LoadSeries) -> Floats:
        """Return the mean share in each interval of `grid`."""
        edges = grid.start.value + grid.interval_nanoseconds * np.arange(len(grid.load) + 1)
        overlaps = np.diff(edges.clip(self.validity.start, self.validity.end))
        return np.asarray(self.share * overlaps / grid.interval_nanoseconds)

    def add_load(self, total: LoadSeries, load: Floats | float) -> Floats:
        """Add the shares of `load` to `total` in place, and return those shares.

        A NaN in `load` reaches `total` only while the link applies.
        """
        shares = self.compute_shares(total)
        np.add(total.load, shares * load, out=total.load, where=shares > 0)
        return shares


@dataclass(frozen=True, kw_only=True)
class Network:
    """A network without cycles, in which no load counts twice.

    Attributes:
        links: Its rows.
        metered: The feeders and parents in it that have readings of their own.
        routes: For each parent, every chain of rows that leads to it from one of `metered`.
    """

    links: tuple[Link, ...]
    metered: frozenset[str]
    routes: Mapping[str, tuple[Link, ...]]

    @classmethod
    def from_links(cls, links: Sequence[Link], feeder_names: Collection[str], zone: str) -> Self:
        """Return the network of `links`.

        Args:
            links: Its rows. Two feeders may be each other's parent at different times.
            feeder_names: The names that have readings.
            zone: The time zone of times in messages.

        Raises:
            InputError: The rows in force at some time form a cycle, a feeder's shares in one
                parent add up to more than 1, or no readings ever lead to a parent.
        """
        links_by_feeder = defaultdict(list)
        routes: dict[str, list[Link]] = {}
        for link in links:
            links_by_feeder[link.feeder].append(link)
            routes[link.parent] = []
        metered = frozenset(name for name in {*links_by_feeder, *routes} if name in feeder_names)
        for feeder in sorted(links_by_feeder):
            for parent, chains in _list_chains(feeder, links_by_feeder, metered).items():
                _check_total_share(chains, zone)
                if feeder in metered:
                    routes[parent] += chains
        if empty := [parent for parent in routes if not routes[parent]]:
            raise InputError(f"The network's parent {empty[0]!r} never has a feeder with readings.")
        return cls(
            links=tuple(links),
            metered=metered,
            routes={parent: tuple(routes[parent]) for parent in sorted(routes)},
        )

    def list_meter_routes(self, parent: str) -> list[Link]:
        """Return the routes to `parent` from the nearest meters below it."""
        return [route for route in self.routes[parent] if not route.via]

    def tabulate_links(self, period: TimeRange, zone: str) -> pd.DataFrame:
        """Return the rows that apply at any time of `period`.

        Returns:
            The columns feeder, parent, share, valid_from and valid_to. The last is the instant
            after the row's end. A bound outside `period` is NaT.
        """
        rows = [
            (link.feeder, link.parent, link.share, link.validity.start, link.validity.end)
            for link in self.links
            if link.overlaps(period)
        ]
        types = {"feeder": str, "parent": str, "share": float, "valid_from": int, "valid_to": int}
        table = pd.DataFrame(rows, columns=list(types)).astype(types)
        for name in ("valid_from", "valid_to"):
            is_inside = table[name].between(period.start, period.end, inclusive="neither")
            times = pd.to_datetime(table[name].where(is_inside, pd.NaT.value), utc=True)
            table[name] = times.dt.tz_convert(zone)
        return table


def span_days(first: date, last: date, zone: str) -> TimeRange:
    """Return the local days from `first` to `last`, both inclusive."""
    end = localize_clock_time(last, zone, MINUTES_PER_DAY)
    return TimeRange(localize_clock_time(first, zone).value, end.value)


def list_share_changes(links: Iterable[Link]) -> dict[int, float]:
    """Return, in order, the instants at which the total share of `links` changes, and by what."""
    changes: dict[int, float] = defaultdict(float)
    for link in links:
        changes[link.validity.start] += link.share
        changes[link.validity.end] -= link.share
    return {time: changes[time] for time in sorted(changes) if abs(changes[time]) > SHARE_TOLERANCE}


def _list_chains(
    feeder: str, links_by_feeder: Mapping[str, Sequence[Link]], metered: Collection[str]
) -> dict[str, list[Link]]:
    """Return the chains of rows that start at `feeder`, by the parent at which they end."""
    chains: dict[str, list[Link]] = defaultdict(list)
    pending = [(link, [feeder]) for link in links_by_feeder[feeder]]
    while pending:
        chain, names = pending.pop(0)
        names = [*names, chain.parent]
        if chain.parent in names[:-1]:
            cycle = " > ".join(map(repr, names[names.index(chain.parent) :]))
            raise InputError(f"The network has a cycle: {cycle}. No feeder can be its own parent.")
        chains[chain.parent].append(chain)
        via = (*chain.via, chain.parent) if chain.parent in metered else chain.via
        for link in links_by_feeder.get(chain.parent, ()):
            if validity := link.restrict_period(chain.validity):
                share = chain.share * link.share
                extended = replace(link, feeder=feeder, share=share, validity=validity, via=via)
                pending.append((extended, names))
    return chains


def _check_total_share(chains: Sequence[Link], zone: str) -> None:
    """`chains` all lead from one feeder to one parent."""
    if len(chains) == 1:
        return
    changes = list_share_changes(chains)
    for time, total in zip(changes, accumulate(changes.values()), strict=True):
        if total > 1 + SHARE_TOLERANCE:
            feeder, parent = chains[0].feeder, chains[0].parent
            start = pd.Timestamp(time, tz=zone) if time > ALL_TIME.start else None
            raise InputError(
                f"The shares of {feeder!r} in {parent!r} add up to {total:g}"
                f"{f' from {start:%Y-%m-%d %H:%M}' if start else ''}, directly or through other "
                "parents, which counts its load more than once. Remove any repeated row. For a "
                "transfer, end or reduce the feeder's usual row for that time."
            )
