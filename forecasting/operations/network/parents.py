"""Add a network's parents to a fleet, so that limits, events and scores treat them as feeders."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import override

import numpy as np
import pandas as pd

from forecasting.core.errors import InputError
from forecasting.core.grid import slice_padded
from forecasting.core.series import LoadSeries
from forecasting.io.fleet import Feeder, Fleet
from forecasting.io.settings import ReadOptions
from forecasting.io.sources.dispatch import Source
from forecasting.operations.events import read_events
from forecasting.operations.network.reading import read_network
from forecasting.operations.network.topology import ALL_TIME, Link, Network
from forecasting.operations.validity import TimeRange
from forecasting.screening.events import Event, select_scored_load

type EventsByFeeder = Mapping[str, tuple[Event, ...]]

RESOLUTION_ERROR = (
    "Its feeders have readings at different intervals. Give --resolution to average them to one."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class SummedFeeder(Feeder):
    """A parent without a meter, as it is scored. Screening uses later data, so no model reads it.

    Its load is missing wherever a feeder that contributes has no reading, or a faulty one.

    Attributes:
        terms: Each route from a nearest meter, with that feeder and its events.
        period: Of the fleet's readings.
    """

    terms: tuple[tuple[Link, Feeder, tuple[Event, ...]], ...] = ()
    period: TimeRange

    @override
    def _read_rows(self) -> pd.DataFrame:
        total = None
        for route, feeder, events in self.terms:
            series = feeder.read_series()
            first, stop = (
                series.find_interval(pd.Timestamp(time))
                for time in (self.period.start, self.period.end)
            )
            total = total or LoadSeries(
                start=series.get_interval_start(first),
                interval_minutes=series.interval_minutes,
                load=np.zeros(stop - first),
            )
            if not total.has_grid_of(series):
                raise InputError(RESOLUTION_ERROR)
            route.add_load(total, slice_padded(select_scored_load(series, events), first, stop))
        assert total
        return pd.DataFrame({"time": total.times, "load": total.load})


def add_network(
    fleet: Fleet,
    network: Source | None,
    events: Source | None,
    options: ReadOptions,
    load_unit: str | None = None,
) -> tuple[Fleet, Network | None, EventsByFeeder]:
    """Read the `network` and the `events` of `fleet`, either of which may be None.

    `options` and `load_unit` are those of `read_events`.

    Returns:
        The fleet with a `SummedFeeder` for each parent that has no readings, the network, and the
        events by feeder or parent. A parent's events include its feeders' flexibility.

    Raises:
        InputError: Either table cannot be used.
    """
    if network is None:
        return fleet, None, read_events(events, options, fleet, load_unit)
    topology = read_network(network, options, fleet, load_unit)
    feeders = {feeder.name: feeder for feeder in fleet.feeders}
    period = TimeRange(find_first_reading(fleet.feeders), fleet.readings_end.value)
    parents = [
        SummedFeeder(
            name=name,
            source=(),
            options=options,
            covariate_specs={},
            unit=max(feeders[route.feeder].unit for route in routes),
            period=period,
        )
        for name, routes in topology.routes.items()
        if name not in feeders
    ]
    own_events = read_events(
        events, options, replace(fleet, feeders=(*fleet.feeders, *parents)), load_unit
    )
    for parent in parents:
        terms = tuple(
            (route, feeders[route.feeder], own_events.get(route.feeder, ()))
            for route in topology.list_meter_routes(parent.name)
        )
        feeders[parent.name] = replace(parent, terms=terms)
    fleet = replace(fleet, feeders=tuple(feeders[name] for name in sorted(feeders)))
    return fleet, topology, _propagate_flexibility(own_events, topology)


def find_first_reading(feeders: Iterable[Feeder]) -> int:
    """Return the earliest reading of `feeders` in nanoseconds since 1970 UTC; 0 without one."""
    return int(np.nan_to_num(np.fmin.reduce([feeder.first_reading for feeder in feeders])))


def _propagate_flexibility(events: EventsByFeeder, network: Network) -> EventsByFeeder:
    """A dispatch also reduced the load of every parent that carried the feeder at the time."""
    propagated = dict(events)
    for parent, routes in network.routes.items():
        if parent not in network.metered and any(e.amount for e in events.get(parent, ())):
            raise InputError(
                f"The events give flexibility to {parent!r}, which has no readings to add it to. "
                "Name the feeders that delivered it."
            )
        inherited = [
            replace(
                event,
                start=pd.Timestamp(period.start, tz=event.start.tz),
                end=pd.Timestamp(period.end, tz=event.start.tz),
                amount=route.share * event.amount,
            )
            for route in routes
            for event in events.get(route.feeder, ())
            if event.amount and (period := route.restrict_period(_get_period(event)))
        ]
        propagated[parent] = (*events.get(parent, ()), *inherited)
    return propagated


def _get_period(event: Event) -> TimeRange:
    return TimeRange(event.start.value, event.end.value if event.end else ALL_TIME.end)
