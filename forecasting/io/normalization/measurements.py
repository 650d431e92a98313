"""The gridding of general measurements, at any interval from seconds to months."""

import numpy as np
import pandas as pd

from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.normalization.intervals import (
    find_isolated_rows,
    get_time_values,
    infer_interval,
)

MAX_GRID_INTERVALS = 20_000_000
ISOLATED_COLUMN = "__isolated__"


def build_measurement_grids(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with a row of NaN for each interval that a series lacks.

    Args:
        rows: From `merge_rows`. Each feeder gets its own grid.

    Returns:
        The same columns. If some rows are far outside their series, the grid does not extend to
        them, and they are true in an added column `ISOLATED_COLUMN`.

    Raises:
        InputError: A row is off its grid, or a grid exceeds `MAX_GRID_INTERVALS`.
    """
    groups = rows.groupby("feeder", observed=True)
    table = pd.concat(
        [_build_series_rows(str(name), group) for name, group in groups], ignore_index=True
    )
    if ISOLATED_COLUMN in table:
        table[ISOLATED_COLUMN] = table[ISOLATED_COLUMN].notna()
    return table


def _build_series_rows(name: str, rows: pd.DataFrame) -> pd.DataFrame:
    isolated_mask = find_isolated_rows(get_time_values(rows))
    gridded = _reindex_rows(name, rows[~isolated_mask])
    if not isolated_mask.any():
        return gridded
    isolated = rows[isolated_mask].assign(**{ISOLATED_COLUMN: True})
    log_note(
        "%s: rows such as that of %s (%d in all) lie far outside the series, %s to %s, and may be "
        "misdated. They are not modelled, and the intervals up to them are not added.",
        *(name, isolated["time"].iloc[0], len(isolated), *gridded["time"].iloc[[0, -1]]),
    )
    return pd.concat([gridded, isolated]).sort_values("time")


def _reindex_rows(name: str, rows: pd.DataFrame) -> pd.DataFrame:
    times = pd.DatetimeIndex(rows["time"])
    if len(times) < 2:
        return rows.assign(time=times.as_unit("ns"))
    grid = _build_grid(name, times).as_unit("ns").rename("time")
    times = times.as_unit("ns")
    if len(off_grid := times.difference(grid)):
        raise InputError(
            f"{name} has rows at {grid[0]}, {grid[1]} and so on, but also one at {off_grid[0]}."
        )
    table = rows.drop(columns=["feeder", "time"]).set_axis(times).reindex(grid).reset_index()
    table.insert(0, "feeder", pd.Categorical([name], dtype=rows["feeder"].dtype).repeat(len(grid)))
    return table


def _build_grid(name: str, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    wall_times = times.tz_localize(None)
    if (wall_times - wall_times.normalize()).nunique() == 1:
        # Days and months follow the local clock, so their lengths vary.
        is_month_start, is_month_end = wall_times.is_month_start, wall_times.is_month_end
        unit = "MS" if is_month_start.all() else "ME" if is_month_end.all() else "D"
        step = infer_interval(wall_times.to_numpy().astype(f"datetime64[{unit[0]}]")).astype(int)
        days = pd.date_range(wall_times[0], wall_times[-1], freq=f"{step}{unit}")
        return days.tz_localize(
            times.tz, ambiguous=np.ones(len(days), bool), nonexistent="shift_forward"
        )
    interval = pd.Timedelta(infer_interval(times.to_numpy("datetime64[us]")))
    if (times[-1] - times[0]) / interval > MAX_GRID_INTERVALS:
        raise InputError(
            f"{name} would have over {MAX_GRID_INTERVALS:,} intervals of {interval}, the limit."
        )
    return pd.date_range(times[0], times[-1], freq=interval)
