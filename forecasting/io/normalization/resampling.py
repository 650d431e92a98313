"""Load as a mean over regular intervals, from finer readings, irregular samples or a register."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from forecasting.core.arrays import Dates, Floats, Ints
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.normalization.intervals import (
    get_time_values,
    infer_interval,
    infer_interval_lengths,
    probe_feeders,
)
from forecasting.io.normalization.registers import compute_register_power
from forecasting.io.raw import format_names
from forecasting.io.rows import mask_rows_with_values

MIN_COVERAGE_FRACTION = 0.75  # Of an interval, by the finer readings that are averaged over it.
DEFAULT_RESOLUTIONS_MINUTES = (30, 60)
MIN_SAMPLE_COUNT = 4
MIN_REGULAR_FRACTION = 0.75  # Of the time that a series covers.
MIN_METERED_INTERVAL = np.timedelta64(15, "m")  # Multiples of a shorter gap may be a deadband.
MAX_HOLD = np.timedelta64(1, "h")
MAX_HOLD_GAPS = 10  # Median gaps, if that is longer.
MIN_REGISTER_READS = 3  # Per interval, which bounds the lag of its mean.

_HOUR, _MINUTE = np.timedelta64(1, "h"), np.timedelta64(1, "m")


def average_finer_readings(origin: str, rows: pd.DataFrame, interval_minutes: int) -> pd.DataFrame:
    """Average the load over intervals of the local clock. The result is unsorted."""
    interval = pd.Timedelta(minutes=interval_minutes)
    readings = rows.loc[rows["load"].notna(), ["feeder", "time", "load"]]
    wall_times = readings["time"].dt.tz_localize(None)
    readings = readings.assign(
        time=readings["time"] - (wall_times - wall_times.dt.floor(interval)),
        coverage=infer_interval_lengths(origin, readings),
    )
    groups = readings.groupby(["feeder", "time"], observed=True)
    totals = groups.agg({"load": "mean", "coverage": "sum"})
    load = totals["load"].where(totals["coverage"] >= MIN_COVERAGE_FRACTION * interval)
    return pd.concat([load.reset_index(), _select_covariates(rows)])


def average_irregular_samples(
    origin: str, rows: pd.DataFrame, interval_minutes: int | None, energy_feeders: Collection[str]
) -> pd.DataFrame | None:
    """Replace the load of feeders that are sampled irregularly with its time-weighted means.

    A sample holds until the next. Interpolating towards it would use the future.

    Args:
        origin: The sources' name in messages.
        rows: From `merge_rows`.
        interval_minutes: Of the means. The default is 30, or 60 for sparser samples.
        energy_feeders: Those whose readings were each an interval's energy.

    Returns:
        Unsorted rows; None if every feeder is regular.

    Raises:
        InputError: Energy is irregular, so that its intervals are unknown.
    """
    times, load = get_time_values(rows), rows["load"].to_numpy()
    bounds, indices = probe_feeders(rows)
    is_off_grid = (times[indices].view(np.int64) % (5 * 60 * 10**6)).any(axis=1)
    means, quiet_mask = {}, None
    for code in np.flatnonzero(is_off_grid | bool(interval_minutes)):
        selection = np.arange(bounds[code], bounds[code + 1])
        has_load, name = ~np.isnan(load[selection]), rows["feeder"].cat.categories[code]
        reading_times = times[selection[has_load]]
        if name in energy_feeders:
            if _is_irregular(reading_times, min_grid=_MINUTE):
                raise InputError(
                    f"{origin}: the energy of {name!r} is at irregular times, so its intervals are "
                    "unknown. Supply regular times, or give --readings power if it is power."
                )
        elif _is_irregular(reading_times):
            if quiet_mask is None:
                # A row without load is a status such as `Bad`, unless it is another series' row.
                quiet_mask = ~np.isin(times, times[mask_rows_with_values(rows)])
            selection = selection[has_load | quiet_mask[selection]]
            gap = np.median(np.diff(reading_times))
            edges = _build_edges(reading_times, rows["time"].dt.tz, interval_minutes, gap)
            means[name] = (
                edges[:-1],
                _average_held_samples(times[selection], load[selection], edges, gap),
            )
    if not means:
        return None
    log_note(
        "%s: averaged the irregular samples of %s over time, holding each until the next. "
        "--resolution sets the interval.",
        *(origin, format_names(means)),
    )
    return _replace_load(rows, means)


def difference_registers(
    origin: str, rows: pd.DataFrame, interval_minutes: int | None
) -> pd.DataFrame:
    """Replace the register readings in `rows`, from `merge_rows`, with mean power; unsorted.

    Raises:
        InputError: A register is read irregularly, and too seldom for the intervals.
    """
    powers = {}
    for name, readings in rows.dropna(subset="load").groupby("feeder", observed=True):
        times = get_time_values(readings)
        gaps = np.diff(times)
        power = compute_register_power(origin, name, readings["load"].to_numpy(), gaps / _HOUR)
        if _is_irregular(times, min_grid=_MINUTE):
            min_interval = MIN_REGISTER_READS * np.median(gaps)
            edges = _build_edges(times, rows["time"].dt.tz, interval_minutes, min_interval)
            if (interval := edges[1] - edges[0]) < min_interval:
                raise InputError(
                    f"{origin}: the register of {name!r} is read at irregular times, about every "
                    f"{np.median(gaps) / _MINUTE:.0f} minutes. That needs a --resolution of "
                    f"{MIN_REGISTER_READS} times as long, or else times on a regular grid."
                )
            # A step counts where it ends, so that no interval depends on a later reading.
            cells = np.searchsorted(edges, times[1:]) - 1
            weights = np.where(gaps <= interval, gaps / interval, 0)
            powers[name] = edges[:-1], _average_cells(cells, power, weights, len(edges) - 1, 0.5)
        elif gaps.size:
            # The energy across a gap is known, but not its shape.
            power[gaps > infer_interval_lengths(origin, readings)[:-1]] = np.nan
            powers[name] = times[:-1], power
        else:
            powers[name] = times, np.full(1, np.nan)
    log_note(
        "%s: differenced the cumulative energy of %s to mean power.", origin, format_names(powers)
    )
    return _replace_load(rows, powers)


def _is_irregular(times: Dates, min_grid: np.timedelta64 = MIN_METERED_INTERVAL) -> bool:
    """Return whether sorted `times` are mostly off any grid. One of `min_grid` may have holes."""
    if len(times) < MIN_SAMPLE_COUNT:
        return False
    gaps, interval = np.diff(times), infer_interval(times)
    is_regular = (gaps == interval) | np.append(False, gaps[1:] == gaps[:-1])
    if interval >= min_grid:
        is_regular |= gaps % interval == np.timedelta64(0, "s")
    if (median := np.median(gaps)) > 2 * MAX_HOLD:
        return False
    durations = np.where(gaps <= _compute_max_hold(median), gaps / _MINUTE, 0)
    return bool(durations[is_regular].sum() < MIN_REGULAR_FRACTION * durations.sum())


def _compute_max_hold(median_gap: np.timedelta64) -> np.timedelta64:
    return max(MAX_HOLD, MAX_HOLD_GAPS * median_gap)


def _build_edges(
    times: Dates, zone: object, interval_minutes: int | None, min_interval: np.timedelta64
) -> Dates:
    """Return the UTC bounds of the intervals of the local clock that cover sorted `times`."""
    short, long = DEFAULT_RESOLUTIONS_MINUTES
    interval = _MINUTE * (
        interval_minutes or (short if min_interval / _MINUTE <= 1.1 * short else long)
    )
    wall_time = pd.Timestamp(times[0], tz="UTC").tz_convert(zone).tz_localize(None)
    start = times[0] - (wall_time - wall_time.floor(pd.Timedelta(interval))).to_timedelta64()
    return np.asarray(
        start + interval * np.arange((times[-1] - start) // interval + 2), times.dtype
    )


def _average_held_samples(
    times: Dates, values: Floats, edges: Dates, median_gap: np.timedelta64
) -> Floats:
    """Return the mean between `edges` of `values`, each held until the next unless that is far."""
    gaps = np.diff(times, append=times[-1] + median_gap)
    hold_ends = times + np.where(gaps > _compute_max_hold(median_gap), median_gap, gaps)
    breaks = np.union1d(times[(times > edges[0]) & (times < edges[-1])], edges)
    samples = np.searchsorted(times, breaks[:-1], "right") - 1
    durations = (np.minimum(breaks[1:], hold_ends[samples]) - breaks[:-1]) / (edges[1] - edges[0])
    weights = np.where(samples < 0, 0, np.maximum(durations, 0))
    cells = np.searchsorted(edges, breaks[:-1], "right") - 1
    return _average_cells(cells, values[samples], weights, len(edges) - 1, MIN_COVERAGE_FRACTION)


def _average_cells(
    cells: Ints, values: Floats, weights: Floats, size: int, min_coverage: float
) -> Floats:
    """Return each cell's weighted mean, shape (size,); NaN if its weights sum to too little."""
    valid_mask = ~np.isnan(values)
    coverage = np.bincount(cells[valid_mask], weights[valid_mask], size)
    totals = np.bincount(cells[valid_mask], (weights * values)[valid_mask], size)
    return totals / np.where(coverage >= min_coverage - 1e-9, coverage, np.nan)


def _replace_load(rows: pd.DataFrame, series: Mapping[str, tuple[Dates, Floats]]) -> pd.DataFrame:
    """Return `rows` with new UTC times and load for the feeders in `series`."""
    if not series:
        return rows
    times, loads = zip(*series.values(), strict=True)
    readings = pd.DataFrame(
        {
            "feeder": pd.Categorical([*series], dtype=rows["feeder"].dtype).repeat(
                [*map(len, times)]
            ),
            "time": pd.DatetimeIndex(np.concatenate(times), tz="UTC").tz_convert(
                rows["time"].dt.tz
            ),
            "load": np.concatenate(loads),
        }
    )
    is_replaced = rows["feeder"].isin(series)
    return pd.concat([rows[~is_replaced], readings, _select_covariates(rows[is_replaced])])


def _select_covariates(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the covariates in `rows`, which keep their own times when the load gets others."""
    covariates = rows.drop(columns="load")
    return covariates[mask_rows_with_values(covariates)]
