"""Lagged values that respect each day's data cutoff.

Arrays have shape (days, slots). Row d of a result reads only cells that end `lead_slots` before
day d begins, so one call gives the features of every training day and of the forecast day.
"""

from dataclasses import dataclass

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.peaks import find_daily_peaks
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import (
    Features,
    broadcast_to_slots,
    compute_slot_ewma,
    compute_time_ewma,
    fill_missing,
    shift_rows,
)

# docs/api.md documents both as the definitions of `recent_load` and `recent_mean`.
RECENT_LOAD_HALF_LIFE_DAYS = 4
RECENT_MEAN_HALF_LIFE_HOURS = 12


@dataclass(frozen=True)
class LagSelector:
    """Selects, for each day, the latest values available `lead_slots` before that day begins."""

    lead_slots: int

    def select_same_slot(self, values: Floats, lag_days: int = 1) -> Floats:
        """Return each slot's latest available value, or the one `lag_days - 1` days before it."""
        slot_count = values.shape[1]
        lead_days, remainder = divmod(self.lead_slots, slot_count)
        early, late = values[:, : slot_count - remainder], values[:, slot_count - remainder :]
        shift = lead_days + lag_days
        return np.hstack([shift_rows(early, shift), shift_rows(late, shift + 1)])

    def select_same_weekday(self, values: Floats) -> Floats:
        """Return each slot's latest available value on the same weekday."""
        slot_count = values.shape[1]
        weeks = (self.lead_slots + np.arange(slot_count)) // (7 * slot_count) + 1
        return np.where(
            weeks == weeks[0], shift_rows(values, 7 * weeks[0]), shift_rows(values, 7 * weeks[-1])
        )

    def select_latest(self, values: Floats) -> Floats:
        """Return the value of the last cell before the cutoff, repeated in every slot."""
        latest = shift_rows(values.ravel(), self.lead_slots + 1)[:: values.shape[1]]
        return np.broadcast_to(latest[:, None], values.shape)

    def select_complete_day(self, values: Floats) -> Floats:
        """Return the row of the latest day that had ended by the cutoff."""
        return shift_rows(values, 1 - (-self.lead_slots // values.shape[1]))


def build_lag_features(snapshot: Snapshot) -> Features:
    """Return the feature table's lags of load and of the daily peak, in the load's unit."""
    lags, load, slot_count = LagSelector(snapshot.lead_slots), snapshot.load, snapshot.slot_count
    peak = broadcast_to_slots(find_daily_peaks(load)[0], slot_count)
    recent_load = lags.select_same_slot(compute_slot_ewma(load, RECENT_LOAD_HALF_LIFE_DAYS))
    recent_peak = lags.select_complete_day(compute_slot_ewma(peak, RECENT_LOAD_HALF_LIFE_DAYS))
    complete_day_lags = LagSelector(-(-snapshot.lead_slots // slot_count) * slot_count)
    return {
        "load_1_day_ago": fill_missing(lags.select_same_slot(load), recent_load),
        "load_7_days_ago": fill_missing(lags.select_same_weekday(load), recent_load),
        "peak_1_day_ago": fill_missing(lags.select_complete_day(peak), recent_peak),
        "peak_7_days_ago": fill_missing(complete_day_lags.select_same_weekday(peak), recent_peak),
        "recent_load": recent_load,
        "recent_mean": lags.select_latest(compute_time_ewma(load, RECENT_MEAN_HALF_LIFE_HOURS)),
    }
