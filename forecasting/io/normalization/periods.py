"""Numbered periods and hours, whose meaning on the day of a clock change varies by publisher.

Settlement periods count elapsed time from midnight, so such a day has 46 or 50. Other tables number
the local clock, and omit a number in spring and repeat one in autumn. Each day shows which it is.
"""

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Dates, Floats
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.cells import SECONDS_PER_DAY, SECONDS_PER_HOUR
from forecasting.io.parsing.timestamps import to_timedeltas
from forecasting.io.rows import DAY_COLUMN, SourceRows, select_values

SUNDAY = 6
SPRING_MONTHS = (3, 4, 9, 10)  # In either hemisphere.


def find_elapsed_times(
    source: SourceRows, rows: pd.DataFrame, zone: str | None
) -> tuple[Bools, Dates]:
    """Find the periods that count elapsed time across a clock change.

    Args:
        source: Gives the name in messages and the length of a period.
        rows: From `drop_surplus_periods`.
        zone: Of the periods, if it is known.

    Returns:
        Their mask, and their `time` in UTC, NaT for those that a short day lacks. Both are (rows,).

    Raises:
        InputError: A day is short, as in spring, and `zone` is None.
    """
    elapsed_mask = np.zeros(len(rows), dtype=bool)
    instants = np.full(len(rows), "NaT", "datetime64[us]")
    ends, has_value = _compute_ends(source, rows), _mask_nonzero_rows(rows)
    if zone is None:
        days = rows[DAY_COLUMN].array[has_value]
        _check_short_days(source, pd.Series(ends[has_value]).groupby(days).max())
        return elapsed_mask, instants
    if _mask_surplus_periods(rows, ends, zone).any():
        return elapsed_mask, instants  # Hours 0 to 24 of an ordinary day are those of the clock.
    is_clock_numbered = False
    for day, midnight, shift in _list_clock_changes(rows, zone):
        mask = np.asarray(rows[DAY_COLUMN] == day)
        day_ends, present = ends[mask], ends[mask & has_value]
        change = _find_change_seconds(midnight)
        if shift < 0:
            has_last_hour = bool((present > SECONDS_PER_DAY + shift).any())
            is_clock_numbered |= has_last_hour
            if has_last_hour or not ((present > change) & (present <= change - shift)).any():
                continue
            day_ends = np.where(day_ends > SECONDS_PER_DAY + shift, np.nan, day_ends)
        elif day_ends.max() <= SECONDS_PER_DAY:
            # An incomplete day of hours is of the clock, which moves no reading earlier.
            is_hourly = source.period_seconds == SECONDS_PER_HOUR
            if is_hourly or is_clock_numbered or day_ends.max() == SECONDS_PER_DAY:
                continue
        elif is_clock_numbered or _lists_last_hour_early(day_ends, change):
            log_note("%s: read the 25th hour of %s as the repeated one.", source.origin, day.date())
            later_ends = np.where(day_ends > change, day_ends + shift, day_ends)
            is_extra = day_ends > SECONDS_PER_DAY
            day_ends = np.where(is_extra, day_ends - SECONDS_PER_DAY + change, later_ends)
        seconds = day_ends - _get_end_offset(source)
        instants[mask] = midnight.tz_convert(None) + to_timedeltas(seconds)
        elapsed_mask |= mask
    return elapsed_mask, instants


def drop_surplus_periods(source: SourceRows, rows: pd.DataFrame, zone: str | None) -> pd.DataFrame:
    """Return `rows` without the blank or zero periods past the end of their day in `zone`.

    Raises:
        InputError: Such a period has a value.
    """
    ends = _compute_ends(source, rows)
    if not (surplus_mask := _mask_surplus_periods(rows, ends, zone)).any():
        return rows
    seconds, has_value = ends - _get_end_offset(source), _mask_nonzero_rows(rows)
    # After hours 0 to 23, an hour 24 is the next midnight.
    if (has_value & surplus_mask).any() and seconds[surplus_mask].max() == SECONDS_PER_DAY:
        return rows
    if (invalid_mask := surplus_mask & has_value & (seconds > SECONDS_PER_DAY)).any():
        index = invalid_mask.argmax()
        raise InputError(
            f"{source.origin}, row {rows.index[index]}: {rows[DAY_COLUMN].iloc[index].date()} has "
            f"a period {seconds[index] / source.period_seconds:g}, so its clock went back"
            f"{f', unlike that of {zone}' if zone else ''}. Give the --timezone of the periods."
        )
    return rows[~surplus_mask]


def _get_end_offset(source: SourceRows) -> float:
    """Return the seconds from a row's `time` to the end of its period."""
    return (1 - source.first_period) * source.period_seconds


def _compute_ends(source: SourceRows, rows: pd.DataFrame) -> Floats:
    """Return the seconds from midnight to the end of each row's period, shape (rows,)."""
    seconds = (rows["time"] - rows[DAY_COLUMN]).dt.total_seconds()
    return np.asarray(seconds + _get_end_offset(source))


def _mask_surplus_periods(rows: pd.DataFrame, ends: Floats, zone: str | None) -> Bools:
    """Mask the periods whose `ends` are past 24 hours, on days that are no longer in `zone`."""
    surplus_mask = ends > SECONDS_PER_DAY
    if zone and surplus_mask.any():
        long_days = [day for day, _, shift in _list_clock_changes(rows, zone) if shift > 0]
        surplus_mask &= ~rows[DAY_COLUMN].isin(long_days).to_numpy()
    return surplus_mask


def _mask_nonzero_rows(rows: pd.DataFrame) -> Bools:
    """Mask the rows with a reading other than zero, with which tables pad absent periods."""
    values = rows[["load"]] if "load" in rows else select_values(rows).select_dtypes("number")
    return np.asarray((values.abs() > 0).any(axis=1))


def _list_clock_changes(
    rows: pd.DataFrame, zone: str
) -> list[tuple[pd.Timestamp, pd.Timestamp, float]]:
    """Return each day of a change, its start in `zone` and its extra seconds; short days first."""
    days = pd.DatetimeIndex(rows[DAY_COLUMN].unique())
    starts, ends = (
        each.tz_localize(zone, ambiguous=np.ones(len(days), bool), nonexistent="shift_forward")
        for each in (days, days + pd.Timedelta(days=1))
    )
    shifts = (ends - starts).total_seconds() - SECONDS_PER_DAY
    return [(days[i], starts[i], shifts[i]) for i in np.argsort(shifts) if shifts[i]]


def _find_change_seconds(midnight: pd.Timestamp) -> float:
    """Return the seconds from `midnight` to the clock change of its day."""
    hours = pd.date_range(midnight, periods=26, freq="h")
    return SECONDS_PER_HOUR * float(
        np.argmax([each.utcoffset() != midnight.utcoffset() for each in hours])
    )


def _lists_last_hour_early(ends: Floats, change_seconds: float) -> bool:
    """Return whether hour 25 is listed where the clock goes back, as in 1, 2, 25, 3."""
    order = pd.unique(ends)
    index = int(np.argmax(order > SECONDS_PER_DAY))
    is_ascending = (np.diff(order[order <= SECONDS_PER_DAY]) > 0).all()
    return bool(is_ascending and index and order[index - 1] == change_seconds)


def _check_short_days(source: SourceRows, last_ends: pd.Series) -> None:
    """Raise `InputError` for a spring Sunday in `last_ends` that lacks only its last hour."""
    for day, end in last_ends.iloc[:-1].items():
        is_spring = day.weekday() == SUNDAY and day.month in SPRING_MONTHS
        if is_spring and end == SECONDS_PER_DAY - SECONDS_PER_HOUR < last_ends.median():
            raise InputError(
                f"{source.origin}: {day.date()} has {end / source.period_seconds:g} periods, as "
                "if its clock went forward. Give the local --timezone, or UTC if it did not."
            )
