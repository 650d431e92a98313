"""Events that the operator reports, and the readings that they and meter faults exclude."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.errors import InputError
from forecasting.core.runs import find_runs
from forecasting.core.series import FeederSeries, LoadSeries
from forecasting.screening.faults import find_faults

OUTAGE, SWITCHING, REAL, FLEXIBILITY = EVENT_KINDS = ("outage", "switching", "real", "flexibility")

MAX_AMOUNT_RATIO = 30  # Of a dispatch to the highest load. A larger one is in another unit.


@dataclass(frozen=True, kw_only=True)
class Event:
    """An outage, a switching operation, a dispatch, or unusual load that is confirmed as real.

    Attributes:
        kind: One of `EVENT_KINDS`.
        start: Its first instant.
        end: The instant after its last; None if it has not ended.
        note: The operator's text.
        amount: The power by which `FLEXIBILITY` reduced the load, in the load's unit.
    """

    kind: str
    start: pd.Timestamp
    end: pd.Timestamp | None = None
    note: str = ""
    amount: float = 0.0

    def find_intervals(self, series: LoadSeries) -> slice:
        """Return the intervals of `series` that overlap the event."""
        stop = len(series.load) if self.end is None else series.find_first_interval_from(self.end)
        return slice(max(series.find_interval(self.start), 0), max(stop, 0))


@dataclass(frozen=True, kw_only=True)
class Exclusion:
    """Readings that do not represent the feeder's demand.

    Attributes:
        indices: Of the intervals, in order. There is at least one.
        kind: Of the event or the fault.
        detail: The event's note, or the range of the faulty values.
    """

    indices: Ints
    kind: str
    detail: str


def add_back_flexibility(series: FeederSeries, events: Sequence[Event]) -> FeederSeries:
    """Return `series` as it would have been without the `FLEXIBILITY` among `events`.

    An interval that a dispatch covers in part gets that share of the amount.

    Raises:
        InputError: An amount is implausibly large for the load.
    """
    if not (dispatches := [event for event in events if event.kind == FLEXIBILITY]):
        return series
    load, length = series.load.copy(), series.interval_nanoseconds
    starts = series.start.value + length * np.arange(len(load))
    highest = np.nanmax(np.abs(load), initial=0)
    for event in dispatches:
        if abs(event.amount) > MAX_AMOUNT_RATIO * highest > 0:
            raise InputError(
                f"The flexibility from {event.start:%Y-%m-%d %H:%M} has the amount "
                f"{event.amount:g}, but the greatest load is {highest:.4g}. Write it in the "
                "load's unit."
            )
        intervals = event.find_intervals(series)
        edges = np.add.outer(starts[intervals], [0, length])
        edges = edges.clip(event.start.value, event.end.value if event.end else None)
        load[intervals] += event.amount * np.diff(edges)[:, 0] / length
    return replace(series, load=load)


def find_confirmed_intervals(series: LoadSeries, events: Sequence[Event]) -> Bools:
    """Return whether each interval of `series` overlaps one of `events` of the kind `REAL`."""
    mask = np.zeros(len(series.load), bool)
    for event in events:
        if event.kind == REAL:
            mask[event.find_intervals(series)] = True
    return mask


def exclude_readings(series: LoadSeries, events: Sequence[Event]) -> tuple[Floats, list[Exclusion]]:
    """Remove the readings of outages and switching, then meter faults outside `REAL` events.

    Returns:
        A copy of `series.load` with NaN for the excluded readings, and the exclusions.
    """
    load, exclusions = series.load.copy(), []

    def exclude_range(start: int, stop: int, kind: str, detail: str) -> None:
        if len(indices := start + np.flatnonzero(~np.isnan(load[start:stop]))):
            load[indices] = np.nan
            exclusions.append(Exclusion(indices=indices, kind=kind, detail=detail))

    for event in events:
        if event.kind in (OUTAGE, SWITCHING):
            intervals = event.find_intervals(series)
            exclude_range(intervals.start, intervals.stop, event.kind, event.note)
    is_confirmed = find_confirmed_intervals(series, events)
    for fault in find_faults(load, series.slots_per_day):
        starts, stops = find_runs(~is_confirmed[fault.start : fault.stop])
        for start, stop in zip(fault.start + starts, fault.start + stops, strict=True):
            exclude_range(start, stop, fault.kind, _format_range(load[start:stop]))
    return load, exclusions


def select_scored_load(series: LoadSeries, events: Sequence[Event]) -> Floats:
    """Return the load without faults and outages, which are neither errors nor overloads."""
    return exclude_readings(series, [event for event in events if event.kind != SWITCHING])[0]


def _format_range(readings: Floats) -> str:
    lowest, highest = np.fmin.reduce(readings), np.fmax.reduce(readings)
    return f"at {lowest:.6g}" if lowest == highest else f"from {lowest:.6g} to {highest:.6g}"
