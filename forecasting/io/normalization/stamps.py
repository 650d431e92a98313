"""Whether timestamps that a table does not describe are the starts or the ends of intervals."""

import numpy as np
import pandas as pd

from forecasting.core.arrays import Dates
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note

MAX_LOGGER_JITTER = np.timedelta64(5, "s")
MAX_ASSUMED_END_INTERVAL = pd.Timedelta(minutes=5)  # A wrong guess shifts a mean by this at most.
MAX_FORECAST_INTERVAL = pd.Timedelta(hours=1)
MIN_INCLUSIVE_ENDS = 12

_STAMPS_HINT = "Give --stamps end, or --stamps start."


def round_stamps(origin: str, times: Dates, *, may_be_ends: bool) -> tuple[Dates, bool]:
    """Remove logger jitter from `times`, and move inclusive ends such as 00:29 to 00:30.

    Returns:
        The times, and whether they were inclusive ends, which requires `may_be_ends`.
    """
    distinct = pd.unique(times)
    seconds = distinct.astype("datetime64[s]").astype(np.int64)
    if not (seconds % 300).any() and (distinct == seconds.astype("datetime64[s]")).all():
        return times, False
    if may_be_ends and len(distinct) >= MIN_INCLUSIVE_ENDS:
        shortfalls = -seconds % 900
        # Each time is inclusive, or only the 23:59 that stands for 24:00.
        is_inclusive = np.isin(shortfalls, (1, 60))
        is_day_end = is_inclusive & (-seconds % 86_400 <= 60)
        has_day_ends = is_day_end.any() and (seconds % 86_400).all()
        if is_inclusive.all() or (has_day_ends and not shortfalls[~is_day_end].any()):
            log_note("%s: read times such as 23:59 as the ends of their intervals.", origin)
            return pd.DatetimeIndex(times).ceil("15min").to_numpy(), True
    rounded = (times + np.timedelta64(30, "s")).astype("datetime64[m]").astype(times.dtype)
    return (rounded if (np.abs(times - rounded) <= MAX_LOGGER_JITTER).all() else times), False


def detect_interval_ends(
    origin: str, times: pd.DatetimeIndex, zone: str, *, will_resample: bool
) -> bool:
    """Return whether `times` cover whole days only as interval ends, such as 00:30 to 00:00.

    Raises:
        InputError: They do, which is weak evidence, unless the intervals are short and resampled.
    """
    span = pd.DatetimeIndex([times.min(), times.max()])
    spans = [span] if span.tz is None else [span.tz_convert(zone), span.tz_convert("UTC")]
    if any(first == first.normalize() for first, _ in spans):
        return False
    for first, last in spans:
        interval = first - first.normalize()
        if last == last.normalize() and interval == times[times > first].min() - first:
            evidence = f"{origin}: its times run from {first} to {last}, as interval ends would."
            if not will_resample or interval > MAX_ASSUMED_END_INTERVAL:
                raise InputError(f"{evidence} {_STAMPS_HINT}")
            log_note("%s They were read as such. If they are not, give --stamps start.", evidence)
            return True
    return False


def check_last_reading(origin: str, rows: pd.DataFrame) -> None:
    """Check load that was assumed to be stamped with starts, if its last reading is at midnight.

    That one reading would start a new day, and so move the default forecast day.

    Raises:
        InputError: It is, and neither a first reading at midnight, as in an inclusive range, nor a
            last interval that completes a UTC day explains it.
    """
    times = pd.DatetimeIndex(rows["time"])
    if (has_load := rows["load"].notna().to_numpy()).any() and not has_load.all():
        times = times[has_load]
    if (last := times.max()) != last.normalize():
        return
    interval = last - times[times < last].max()
    if not MAX_ASSUMED_END_INTERVAL < interval <= MAX_FORECAST_INTERVAL:
        return
    evidence = f"{origin}: its last reading is at {last}, as the end of a day's last interval is."
    first, end = times.min(), (last + interval).tz_convert("UTC")
    if first != first.normalize() and end != end.normalize():
        raise InputError(f"{evidence} {_STAMPS_HINT}")
    log_note("%s Times were read as starts. If they are ends, give --stamps end.", evidence)
