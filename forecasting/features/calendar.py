"""Features of the date and the time of day, as arrays of shape (days, slots)."""

import numpy as np
import pandas as pd

from forecasting.core.calendar import is_day_off
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import Features, broadcast_to_slots

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
EPOCH_WEEKDAY = WEEKDAYS.index("Thu")
WEEKEND_SHARE = 2 / 7
DAYS_PER_YEAR = 365.2425
SOLSTICE_TO_NEW_YEAR_DAYS = 10
YEAR_END_DAYS = np.timedelta64(8, "D")  # 24 December to 1 January.

HOUR_WARP_EXPONENT = 0.6
"""The latest readings matter most in a day's first hours, so `warped_hour` stretches those."""


def build_calendar_features(snapshot: Snapshot) -> Features:
    """Return the calendar columns of the feature table.

    Returns:
        `hour`, `day` (since 1970), `weekday` (0 is Monday), `day_of_year` (from 1), `holiday`
        (only those outside the weekend) and `day_off` (holidays and weekends).
    """
    day_count, slot_count = snapshot.load.shape
    dates, flags = snapshot.dates, snapshot.day_flags[:day_count]
    daily = {
        "day": dates,
        "weekday": (dates.astype(float) + EPOCH_WEEKDAY) % 7,
        "day_of_year": (dates - dates.astype("datetime64[Y]")).astype(float) + 1,
        "holiday": flags["holiday"] & ~flags["weekend"],
        "day_off": is_day_off(flags),
    }
    hour = np.broadcast_to(np.arange(slot_count) * 24 / slot_count, (day_count, slot_count))
    return {"hour": hour} | {
        name: broadcast_to_slots(values, slot_count) for name, values in daily.items()
    }


def build_extended_calendar_features(snapshot: Snapshot) -> Features:
    """Return `build_calendar_features`, with flags of adjacent days, the season and the clock."""
    features, dates, flags = build_calendar_features(snapshot), snapshot.dates, snapshot.day_flags
    day_off = is_day_off(flags)
    working = ~day_off[:-1]
    # The day before index 0 has no flags. Index 6 is the same day of the week.
    starts_after_weekend = flags["weekend"][6:7].any()
    season = 2 * np.pi * (features["day"][:, 0] + SOLSTICE_TO_NEW_YEAR_DAYS) / DAYS_PER_YEAR
    new_year = (dates + YEAR_END_DAYS).astype("datetime64[Y]")
    noons = pd.DatetimeIndex(dates + np.timedelta64(12, "h"))
    local_noons = noons.tz_localize("UTC").tz_convert(snapshot.target_times.tz).tz_localize(None)
    daily = {
        "saturday": flags["saturday"][:-1],
        "before_day_off": working & day_off[1:],
        "after_day_off": working & np.append(starts_after_weekend, day_off[:-2]),
        "year_end": working & (dates <= new_year),
        "season_cos": np.cos(season),
        "season_sin": np.sin(season),
        # Time switches and the sun ignore daylight saving, so their load moves when clocks change.
        "clock_offset": (local_noons - noons).values / np.timedelta64(1, "h") % 2,
    }
    features |= {
        name: broadcast_to_slots(values, snapshot.slot_count) for name, values in daily.items()
    }
    return features | {"warped_hour": features["hour"] ** HOUR_WARP_EXPONENT}
