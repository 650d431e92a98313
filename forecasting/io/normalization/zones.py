"""The conversion of timestamps as written to interval starts in the local time zone."""

from dataclasses import replace

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Dates
from forecasting.core.clock import resolve_wall_times
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.cells import SECONDS_PER_DAY
from forecasting.io.normalization.intervals import (
    Timedeltas,
    drop_outlying_times,
    get_time_values,
    infer_interval_lengths,
)
from forecasting.io.normalization.periods import drop_surplus_periods, find_elapsed_times
from forecasting.io.normalization.stamps import (
    check_last_reading,
    detect_interval_ends,
    round_stamps,
)
from forecasting.io.parsing.zone_labels import StatedZone, select_common_zone
from forecasting.io.rows import (
    CHANNEL_COLUMN,
    DAY_COLUMN,
    FOLD_COLUMN,
    KEY_COLUMNS,
    SourceRows,
    mask_rows_with_values,
)
from forecasting.io.settings import TimeOptions


def localize_times(
    source: SourceRows,
    options: TimeOptions,
    *,
    will_resample: bool = False,
    keep_misdated: bool = False,
    sets_forecast_day: bool = False,
) -> SourceRows:
    """Return `source` with `time` as interval starts in the local zone, and `issued_at` in UTC.

    Rows at outlying or nonexistent times are dropped, with a note.

    Args:
        source: From `parse_table`.
        options: The zones, and whether timestamps are interval starts or ends.
        will_resample: Whether the readings will be averaged, so that ends may be assumed.
        keep_misdated: See `drop_outlying_times`.
        sets_forecast_day: Whether the last reading does; see `check_last_reading`.

    Raises:
        InputError: The local zone or the meaning of the timestamps is ambiguous.
    """
    origin = source.origin
    rows = _localize_issue_times(source.rows, options)
    rows = drop_outlying_times(origin, rows, keep_misdated=keep_misdated)
    file_zone = _select_file_zone(source, rows, options)
    if DAY_COLUMN in rows:
        rows = drop_surplus_periods(source, rows, file_zone)
    times = pd.DatetimeIndex(rows["time"])
    zone = options.timezone or file_zone or _infer_zone(origin, times)

    # A register's reading is that of an instant, so it has no interval to end.
    registers = source.list_feeders("cumulative")
    is_start = options.stamps == "start" or (source.is_interval_start and not options.stamps)
    stamps, is_end = round_stamps(origin, get_time_values(rows), may_be_ends=not is_start)
    is_end |= options.stamps == "end" or (source.is_interval_end and not is_start)
    is_assumed = not (is_start or is_end or registers)
    if is_assumed:
        is_end = detect_interval_ends(origin, times, zone, will_resample=will_resample)
    lengths = np.zeros(1, "timedelta64[us]")
    if is_end:
        lengths = infer_interval_lengths(origin, rows.assign(time=stamps), is_interval_end=True)
        lengths[rows["feeder"].isin(registers)] = np.timedelta64(0, "us")

    if times.tz is not None:
        starts = stamps - lengths
    elif is_end:
        starts = _resolve_end_times(rows, stamps, lengths, file_zone or zone)
    else:
        starts = _resolve_start_times(rows, stamps, file_zone or zone)
    if DAY_COLUMN in rows:
        elapsed_mask, instants = find_elapsed_times(source, rows, file_zone)
        starts = np.where(elapsed_mask, instants - lengths, starts)
    rows = rows.drop(columns=[DAY_COLUMN, FOLD_COLUMN], errors="ignore")
    rows = rows.assign(time=pd.DatetimeIndex(starts).tz_localize("UTC").tz_convert(zone))
    if (nonexistent_mask := np.isnat(starts)).any():
        if (lost_mask := nonexistent_mask & mask_rows_with_values(rows)).any():
            log_note(
                "%s: dropped values at times that %s skips, such as %s in row %d (%d in all). "
                "If the file ignores clock changes, give its --file-timezone.",
                *(origin, file_zone or zone, times[lost_mask][0], rows.index[lost_mask][0]),
                lost_mask.sum(),
            )
        rows = rows[~nonexistent_mask]
    if sets_forecast_day and is_assumed and not is_end:
        check_last_reading(origin, rows)
    return replace(source, rows=rows, is_interval_end=is_end, is_interval_start=is_start)


def _select_file_zone(source: SourceRows, rows: pd.DataFrame, options: TimeOptions) -> str | None:
    """Return the zone of times without an offset; None if nothing gives it."""
    stated = source.stated_zone
    if options.file_timezone or stated is None:
        return options.file_timezone or options.timezone
    if stated.utc_offset_seconds is None or _follows_clock_changes(source.origin, rows, stated):
        return stated.name
    return str(select_common_zone([stated.utc_offset_seconds]))


def _follows_clock_changes(origin: str, rows: pd.DataFrame, stated: StatedZone) -> bool:
    """Return whether times under one abbreviation, such as `CET`, follow its zone's local clock.

    Raises:
        InputError: That matters, and the rows include no clock change that shows it.
    """
    days = rows[DAY_COLUMN] if DAY_COLUMN in rows else rows["time"].dt.normalize()
    counts = days[mask_rows_with_values(rows)].value_counts()
    midnights = pd.DatetimeIndex(counts.index)
    starts, ends = (
        resolve_wall_times(midnights + pd.Timedelta(days=count), stated.name)[0] for count in (0, 1)
    )
    offsets = [
        (midnights - starts).total_seconds(),
        (midnights - ends).total_seconds() + SECONDS_PER_DAY,
    ]
    if (np.array(offsets) == stated.utc_offset_seconds).all():
        return True
    # Compare the rows on the day of a change with those of an ordinary day.
    hours = 24 + (offsets[0] - offsets[1]) / 3600
    observed_hours = np.round(24 * counts.to_numpy() / counts.median(), 1)[hours != 24]
    if (observed_hours == hours[hours != 24]).any():
        return True
    if (observed_hours == 24).any():
        return False
    offset_hours = (stated.utc_offset_seconds or 0) / 3600
    raise InputError(
        f"{origin}: {stated.label} may mean UTC{offset_hours:+g} all year, or the clock of "
        f"{stated.name}. Give --file-timezone {stated.name}, or a zone without daylight saving"
        f"{'' if offset_hours % 1 else f', Etc/GMT{-offset_hours:+g}'}."
    )


def _localize_issue_times(rows: pd.DataFrame, options: TimeOptions) -> pd.DataFrame:
    if "issued_at" not in rows:
        return rows
    times = pd.DatetimeIndex(rows["issued_at"])
    if times.tz is None:
        zone = options.file_timezone or options.timezone or rows["time"].dt.tz or "UTC"
        # An ambiguous or nonexistent time resolves late, so that no vintage is used too early.
        _, later = resolve_wall_times(times, zone)
        _, next_hour = resolve_wall_times(times + pd.Timedelta(hours=1), zone)
        times = pd.DatetimeIndex(np.where(np.isnat(later), next_hour, later), tz="UTC")
    return rows.assign(issued_at=times.tz_convert("UTC").as_unit("us"))


def _infer_zone(origin: str, times: pd.DatetimeIndex) -> str:
    """Return the name of the zone of `times`. Naive times have 24-hour days, like UTC."""
    if times.tz is None:
        return "UTC"
    offset = times.tz.utcoffset(None)
    if offset is None and (name := getattr(times.tz, "key", getattr(times.tz, "zone", None))):
        return str(name)
    if offset and offset.total_seconds() % 3600 == 0:
        return f"Etc/GMT{-offset.total_seconds() / 3600:+.0f}"
    raise InputError(
        f"{origin}: times such as {times[0].isoformat()} do not identify the local time zone. "
        "Give the local --timezone, such as Europe/London, or UTC if days start in UTC."
    )


def _resolve_start_times(rows: pd.DataFrame, wall_times: Dates, zone: str) -> Dates:
    """Return the UTC instant of each of `wall_times`; NaT if it does not exist in `zone`."""
    earlier, later = resolve_wall_times(pd.DatetimeIndex(wall_times), zone)
    return np.where(_infer_folds(rows, earlier < later), later, earlier)


def _resolve_end_times(
    rows: pd.DataFrame, wall_times: Dates, lengths: Timedeltas, zone: str
) -> Dates:
    """Return the UTC start of the interval that ends at each of `wall_times`, or NaT.

    An interval that ends at a clock change may be stamped with the old UTC offset or the new one.
    """
    by_old_offset = resolve_wall_times(pd.DatetimeIndex(wall_times - lengths), zone)
    by_new_offset = [
        end - lengths for end in resolve_wall_times(pd.DatetimeIndex(wall_times), zone)
    ]
    earlier = np.fmin(by_old_offset[0], by_new_offset[0])
    later = np.fmax(by_old_offset[1], by_new_offset[1])
    fold_mask = _infer_folds(rows, earlier < later)
    starts = np.where(fold_mask, later, earlier)
    series_keys = [rows[key] for key in ("feeder", CHANNEL_COLUMN) if key in rows]

    def mask_collisions(candidate_mask: Bools, reference_mask: Bools) -> Bools:
        """Mask the candidates that have the same series and start as a reference row."""
        candidates, references = (
            pd.MultiIndex.from_arrays([*(key[mask] for key in series_keys), starts[mask]])
            for mask in (candidate_mask, reference_mask)
        )
        collision_mask = candidate_mask.copy()
        collision_mask[candidate_mask] = candidates.isin(references)
        return collision_mask

    autumn_mask = mask_collisions((earlier < later) & ~fold_mask, fold_mask)
    spring_mask = mask_collisions(
        np.isnat(by_old_offset[0]), np.isnat(by_new_offset[0]) & mask_rows_with_values(rows)
    )
    starts[autumn_mask], starts[spring_mask] = later[autumn_mask], np.datetime64("NaT", "ns")
    return np.asarray(starts)


def _infer_folds(rows: pd.DataFrame, ambiguous_mask: Bools) -> Bools:
    """Mask the rows in the second occurrence of a repeated hour, as `datetime.fold` does.

    A marker decides, or else the source's row order, ascending or descending. An exact duplicate of
    the first row stays in the first occurrence, unless no other row could be the second.
    """
    fold_mask = np.zeros(len(rows), dtype=bool)
    if not ambiguous_mask.any():
        return fold_mask
    if FOLD_COLUMN in rows and rows.loc[ambiguous_mask, FOLD_COLUMN].nunique() == 2:
        return np.asarray(ambiguous_mask & rows[FOLD_COLUMN])
    steps = np.diff(get_time_values(rows).view(np.int64))
    is_descending = (steps < 0).sum() > (steps > 0).sum()
    indices = np.flatnonzero(ambiguous_mask)[:: -1 if is_descending else 1]
    ambiguous_rows = rows.iloc[indices].reset_index(drop=True)
    hashes = pd.util.hash_pandas_object(ambiguous_rows, index=False)
    keys = [ambiguous_rows[key] for key in (*KEY_COLUMNS, CHANNEL_COLUMN) if key in rows]
    groups = hashes.groupby(keys, observed=True, dropna=False)
    is_only_duplicate = (groups.transform("nunique") == 1) & (groups.cumcount() > 0)
    fold_mask[indices] = (hashes != groups.transform("first")) | is_only_duplicate
    return fold_mask
