"""Local days and clock slots, across daylight saving changes.

A slot is an interval of the local clock within a day. A cell numbers the slots of all days
consecutively: `to_day_number(day) * slots_per_day + slot`.
"""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from forecasting.core.arrays import Dates, Ints

EPOCH = date(1970, 1, 1)
NANOSECONDS_PER_MINUTE = 60 * 10**9
NANOSECONDS_PER_DAY = 24 * 60 * NANOSECONDS_PER_MINUTE
SUPPORTED_YEARS = range(1700, 2250)  # Well inside the range of a nanosecond timestamp.


def localize_clock_time(day: date, zone: str, minutes: int = 0) -> pd.Timestamp:
    """Return the instant at which the clock in `zone` shows `minutes` after midnight on `day`.

    An ambiguous time means its first occurrence. A nonexistent one takes the offset from before the
    change, so a day without a midnight starts at the instant of the change.
    """
    wall_time = datetime.combine(day, time(), ZoneInfo(zone)) + timedelta(minutes=minutes)
    return pd.Timestamp(wall_time.astimezone(UTC)).tz_convert(zone)


def to_day_number(day: date) -> int:
    """Return the days from 1970-01-01 to `day`, as NumPy counts dates."""
    return (day - EPOCH).days


def compute_clock_cells(times: pd.DatetimeIndex, interval_minutes: int) -> Ints:
    """Return the cell of each of `times` on its local clock, for slots of `interval_minutes`."""
    wall_times: Ints = times.tz_localize(None).as_unit("ns").asi8
    return wall_times // (interval_minutes * NANOSECONDS_PER_MINUTE)


def resolve_wall_times(wall_times: pd.DatetimeIndex, zone: str) -> tuple[Dates, Dates]:
    """Return the earlier and the later UTC instant at which `zone` shows each naive time.

    They differ for an ambiguous time, and are NaT for a nonexistent one.
    """
    codes, distinct = pd.factorize(wall_times, use_na_sentinel=False)
    summer, winter = (
        distinct.tz_localize(zone, ambiguous=np.full(len(distinct), is_dst), nonexistent="NaT")
        .tz_convert(None)
        .to_numpy()
        for is_dst in (True, False)
    )
    return np.minimum(summer, winter)[codes], np.maximum(summer, winter)[codes]
