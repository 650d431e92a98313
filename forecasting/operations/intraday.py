"""The steps around a model that make its forecast an intraday one."""

from dataclasses import replace

import numpy as np

from forecasting.core.grid import slice_padded
from forecasting.core.snapshot import Snapshot
from forecasting.predictive.conditioning import condition_forecast
from forecasting.predictive.forecast import FeederForecast
from forecasting.screening.snapshot import ScreenedSnapshot

MAX_UNREPORTED_DELAY_HOURS = 1


def mask_forecast_day(snapshot: Snapshot) -> Snapshot:
    """Return `snapshot` without any load on its forecast day, as a model expects it."""
    if not snapshot.request.is_intraday:
        return snapshot
    load = snapshot.load.copy()
    load[-1] = np.nan
    return replace(snapshot, load=load)


def limit_lead(snapshot: Snapshot, fitted_lead_slots: int) -> Snapshot:
    """Return an intraday `snapshot` with a lead of at most `fitted_lead_slots`.

    A model of a longer lead then reads the newer load, and one of a shorter lead sees a gap.
    """
    if not snapshot.request.is_intraday:
        return snapshot
    return replace(snapshot, lead_slots=min(snapshot.lead_slots, fitted_lead_slots))


def update_forecast(forecast: FeederForecast, screened: ScreenedSnapshot) -> FeederForecast:
    """Condition `forecast` on the usable readings of its day in `screened`, if it is intraday."""
    snapshot, request = screened.snapshot, screened.snapshot.request
    if not request.is_intraday:
        return forecast
    series, slots = snapshot.readings, snapshot.target_slots
    first = series.find_interval(snapshot.target_times[0])
    # A slot of the repeated hour holds the mean of two readings, so they are taken by interval.
    slot_load = snapshot.load[-1, slots]
    readings = slice_padded(series.load, first, first + len(slots))
    readings = np.where(np.isnan(slot_load), np.nan, readings)
    adjusted = readings + (screened.shift_adjusted.load[-1, slots] - slot_load)
    interval_hours = 24 / snapshot.slot_count
    forecast = condition_forecast(forecast, readings, adjusted, interval_hours)

    usable_stop = np.flatnonzero(~np.isnan(readings)).max(initial=-1) + 1
    delay_hours = (series.find_interval(request.data_cutoff) - first - usable_stop) * interval_hours
    warnings = forecast.warnings
    if delay_hours > MAX_UNREPORTED_DELAY_HOURS:
        warnings += (f"Today's last {delay_hours:g} hours have no usable reading.",)
    elapsed_count = max(series.find_interval(request.issue_time) - first, 0)
    return replace(forecast, elapsed_count=elapsed_count, warnings=warnings)
