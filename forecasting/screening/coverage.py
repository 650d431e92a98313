"""Detect forecast days and times of day for which the history has no readings."""

from dataclasses import dataclass

import numpy as np

from forecasting.core.arrays import Bools
from forecasting.core.calendar import is_day_off
from forecasting.core.settings import MINUTES_PER_DAY
from forecasting.core.snapshot import Snapshot

MIN_OBSERVED_SHARE = 0.25
"""A day type with readings in a smaller share of its slots counts as unobserved."""

MIN_EVIDENCE_DAYS = 3
"""A shorter history may not span every day type. No model forecasts from fewer days either."""


@dataclass(frozen=True, kw_only=True)
class CoverageGap:
    """`reason` is a sentence for the status table. If `is_blocking`, no forecast is issued."""

    reason: str
    is_blocking: bool = False


def find_coverage_gap(snapshot: Snapshot) -> CoverageGap | None:
    """Compare the forecast day of `snapshot` with the earlier days of its type and its weekday."""
    observed_mask = ~np.isnan(snapshot.load)
    if observed_mask.any(axis=1).sum() < MIN_EVIDENCE_DAYS:
        return None
    age_days = np.arange(len(observed_mask))[::-1]
    has_ended = (age_days - 1) * snapshot.slot_count >= snapshot.lead_slots
    type_name, same_type = _select_day_type(snapshot)
    observed_slots = observed_mask[same_type].any(axis=0)
    if observed_slots.mean() < MIN_OBSERVED_SHARE:
        extent = "almost no" if observed_slots.any() else "no"
        return CoverageGap(
            reason=f"The history has {extent} readings for {type_name}.",
            is_blocking=bool((same_type & has_ended).sum() >= MIN_EVIDENCE_DAYS),
        )
    # Up to one hour is interpolated, the same tolerance as in `find_daily_peaks`.
    if (~observed_slots).sum() > snapshot.slot_count // 24:
        times = _format_time_ranges(~observed_slots)
        return CoverageGap(reason=f"The history has no readings for {times} on {type_name}.")
    same_weekday = observed_mask[(age_days % 7 == 0) & has_ended]
    if len(same_weekday) >= 2 and same_weekday.any(axis=0).mean() < MIN_OBSERVED_SHARE:
        return CoverageGap(
            reason=f"The history has too few readings for {snapshot.request.day:%A}s."
        )
    return None


def _select_day_type(snapshot: Snapshot) -> tuple[str, Bools]:
    """Return the name of the forecast day's type, and a mask of the dates of that type."""
    flags = snapshot.day_flags[:-1]
    if flags["weekend"][-1]:
        return "weekend days", flags["weekend"]
    day_off = is_day_off(flags)
    return ("holidays or weekend days", day_off) if day_off[-1] else ("working days", ~day_off)


def _format_time_ranges(mask: Bools) -> str:
    """Format the runs of a mask of clock slots, as in '00:00-06:00, 22:00-24:00'."""
    edges = (
        np.flatnonzero(np.diff(mask, prepend=False, append=False)) * MINUTES_PER_DAY // len(mask)
    )
    times = [f"{minutes // 60:02}:{minutes % 60:02}" for minutes in edges]
    return ", ".join(map("-".join, zip(times[::2], times[1::2], strict=True)))
