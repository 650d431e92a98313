"""Screen a snapshot's load: remove faults and outages, and adjust for level shifts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from forecasting.core.snapshot import Snapshot
from forecasting.screening.drivers import find_driver_steps
from forecasting.screening.events import (
    SWITCHING,
    Event,
    exclude_readings,
    find_confirmed_intervals,
)
from forecasting.screening.shifts import LevelShift, adjust_level_shifts

LEVEL_SHIFT = "level shift"


@dataclass(frozen=True, kw_only=True, order=True)
class Anomaly:
    """A row of the `faults` table.

    Attributes:
        start: Of the first interval, in nanoseconds since 1970 UTC.
        end: Of the last interval, likewise. A level shift ends where it starts.
        kind: Of the fault or the event, or `LEVEL_SHIFT`.
        readings: The number of readings excluded.
        detail: The faulty values, the size of the shift, or the event's note.
    """

    start: int
    end: int
    kind: str
    readings: int
    detail: str


@dataclass(frozen=True, kw_only=True)
class ScreenedSnapshot:
    """A snapshot after screening.

    Attributes:
        snapshot: Its `load` has NaN for the excluded readings.
        shift_adjusted: The same, with the load before each level shift moved to the current level.
        anomalies: In order of time.
        events: Those that the operator reported for the feeder.
    """

    snapshot: Snapshot
    shift_adjusted: Snapshot
    anomalies: tuple[Anomaly, ...]
    events: Sequence[Event]


def screen_snapshot(snapshot: Snapshot, events: Sequence[Event] = ()) -> ScreenedSnapshot:
    """Screen the load of `snapshot`, given the operator's `events`.

    Switching that has ended by the issue time is excluded. Any other is a known level shift.
    """
    readings, cells = snapshot.readings, snapshot.reading_cells
    issue_time = snapshot.request.issue_time

    def to_nanoseconds(index: int) -> int:
        return int(readings.start.value + index * readings.interval_nanoseconds)

    in_force = [e for e in events if e.kind == SWITCHING and (e.end is None or e.end > issue_time)]
    load, anomalies = snapshot.load.copy(), []
    for exclusion in exclude_readings(readings, [e for e in events if e not in in_force])[1]:
        load.reshape(-1)[cells[exclusion.indices]] = np.nan
        anomalies.append(
            Anomaly(
                start=to_nanoseconds(int(exclusion.indices[0])),
                end=to_nanoseconds(int(exclusion.indices[-1]) + 1),
                kind=exclusion.kind,
                readings=len(exclusion.indices),
                detail=exclusion.detail,
            )
        )

    switch_indices = (event.find_intervals(readings).start for event in in_force)
    switch_cells = [int(cells[index]) for index in switch_indices if 0 < index < len(cells)]
    confirmed_cells = cells[find_confirmed_intervals(readings, events)]
    exempt_cells = np.concatenate([confirmed_cells, find_driver_steps(snapshot)])
    adjusted_load, shifts = adjust_level_shifts(load, switch_cells, exempt_cells)
    for shift in shifts:
        start, detail = to_nanoseconds(int(np.argmax(cells >= shift.index))), _format_shift(shift)
        anomalies.append(
            Anomaly(start=start, end=start, kind=LEVEL_SHIFT, readings=0, detail=detail)
        )
    return ScreenedSnapshot(
        snapshot=replace(snapshot, load=load),
        shift_adjusted=replace(snapshot, load=adjusted_load),
        anomalies=tuple(sorted(anomalies, key=lambda anomaly: anomaly.start)),
        events=events,
    )


def _format_shift(shift: LevelShift) -> str:
    if shift.offset:
        return f"by {shift.offset:+.4g}"
    return f"by a factor of {shift.factor:.3g}" if shift.factor != 1 else "of a size not yet known"
