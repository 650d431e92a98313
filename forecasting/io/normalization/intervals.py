"""The spacing of timestamps: interval lengths, and timestamps far from the rest of a series."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecasting.core.arrays import Bools, Dates, Ints
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note

type Timedeltas = NDArray[np.timedelta64]

MIN_REGULAR_RUN_LENGTH = 12  # Consecutive equal gaps that establish an interval length.
PROBE_SIZE = 16

VALID_YEARS = range(1901, 2200)
MIN_OUTLIER_GAP = np.timedelta64(300, "D")
MAX_MISDATING = np.timedelta64(20 * 366, "D")  # Further away, a time is a placeholder such as 1970.
MAX_CLUSTER_ROWS = 100
MIN_CLUSTER_SIZE_RATIO = 4  # The size of the largest cluster, over that of an outlying one.

MIN_ISOLATION_GAP = np.timedelta64(7, "D")
MIN_ISOLATION_GAP_INTERVALS = 14
MAX_ISOLATED_DURATION = np.timedelta64(2, "D")
MIN_ISOLATION_RATIO = 10  # Distance from the series, over the duration of the cluster.


def get_time_values(rows: pd.DataFrame) -> Dates:
    """Return the `time` column of `rows` as NumPy microseconds, in UTC if it has a zone."""
    times: Dates = rows["time"].to_numpy("datetime64[us]")
    return times


def probe_feeders(rows: pd.DataFrame) -> tuple[Ints, Ints]:
    """Locate each feeder in `rows`, which are sorted by feeder.

    Returns:
        The bounds of each category's rows, shape (feeders + 1,), and the indices of a few rows
        spread over each, shape (feeders, `PROBE_SIZE`), for checks that must be fast on all rows.
    """
    feeders = rows["feeder"].array
    bounds = np.searchsorted(
        feeders.codes, np.arange(len(feeders.categories) + 1, dtype=feeders.codes.dtype)
    )
    offsets = np.diff(bounds)[:, None] * np.arange(PROBE_SIZE) // PROBE_SIZE
    indices = np.minimum(bounds[:-1, None] + offsets, len(rows) - 1)
    return bounds, indices if len(rows) else indices[:, :0]


def infer_interval(times: Dates) -> np.timedelta64:
    """Return the most frequent gap between `times`, which are sorted and at least two."""
    gaps, counts = np.unique(np.diff(times), return_counts=True)
    interval: np.timedelta64 = gaps[counts.argmax()]
    return interval


def infer_interval_lengths(
    origin: str, rows: pd.DataFrame, *, is_interval_end: bool = False
) -> Timedeltas:
    """Return the length of each row's interval, shape (rows,). It changes if a meter is replaced.

    Args:
        origin: The source's name in messages.
        rows: Columns `feeder`, `time` and optionally `load`, in any order.
        is_interval_end: If true, the row at a change of length has the earlier length.

    Raises:
        InputError: No feeder has two distinct times.
    """
    times = get_time_values(rows)
    has_load = rows["load"].notna().to_numpy() if "load" in rows else np.ones(len(rows), dtype=bool)
    lengths = np.zeros(len(rows), dtype="timedelta64[us]")
    for indices in rows.groupby("feeder", observed=True).indices.values():
        observed = indices[has_load[indices]]
        distinct_times = np.unique(times[observed if len(observed) > 1 else indices])
        if len(distinct_times) < 2:
            continue
        gaps = np.diff(distinct_times)
        run_ids: Ints = np.cumsum(np.append(True, gaps[1:] != gaps[:-1]))
        regular = np.flatnonzero(np.bincount(run_ids)[run_ids] >= MIN_REGULAR_RUN_LENGTH)
        if regular.size:
            following = np.searchsorted(
                distinct_times[regular], times[indices], "left" if is_interval_end else "right"
            )
            lengths[indices] = gaps[regular[np.maximum(following - 1, 0)]]
        else:
            lengths[indices] = infer_interval(distinct_times)
    if (unknown_mask := lengths == np.timedelta64(0, "ns")).all():
        raise InputError(
            f"{origin}: the interval length cannot be inferred from one time per feeder."
        )
    if unknown_mask.any():
        lengths[unknown_mask] = np.median(lengths[~unknown_mask])
    return lengths


def drop_outlying_times(origin: str, rows: pd.DataFrame, *, keep_misdated: bool) -> pd.DataFrame:
    """Return `rows` without small clusters of times far from the rest, such as 1900 or 9999.

    Args:
        origin: The source's name in messages.
        rows: Has a column `time`, and is indexed by row number.
        keep_misdated: Whether to keep clusters within `MAX_MISDATING` of the rest.

    Raises:
        InputError: A remaining time is outside `VALID_YEARS`.
    """
    times = get_time_values(rows)
    distinct_times = np.sort(pd.unique(times))
    is_outlier, _ = _find_small_clusters(distinct_times, MIN_OUTLIER_GAP, MAX_CLUSTER_ROWS)
    if keep_misdated:
        is_outlier &= _compute_distances(distinct_times, ~is_outlier) > MAX_MISDATING
    for time in distinct_times[~is_outlier][[0, -1]]:
        if time.astype("datetime64[Y]").astype(int) + 1970 not in VALID_YEARS:
            raise InputError(
                f"{origin}, row {rows.index[times == time][0]}: {pd.Timestamp(time)} is not "
                f"within the years {VALID_YEARS[0]} to {VALID_YEARS[-1]}."
            )
    if not is_outlier.any():
        return rows
    row_mask = np.isin(times, distinct_times[is_outlier])
    log_note(
        "%s: dropped outlying times, such as %s in row %d (%d in all).",
        *(origin, pd.Timestamp(times[row_mask][0]), rows.index[row_mask][0], row_mask.sum()),
    )
    return rows[~row_mask]


def find_isolated_rows(times: Dates) -> Bools:
    """Mask the small clusters of sorted `times` that lie far before or after all the others."""
    if len(times) < 2:
        return np.zeros(len(times), dtype=bool)
    interval = infer_interval(times)
    is_small, cluster_sizes = _find_small_clusters(
        times,
        min_gap=max(MIN_ISOLATION_GAP, MIN_ISOLATION_GAP_INTERVALS * interval),
        max_size=max(MAX_CLUSTER_ROWS, MAX_ISOLATED_DURATION / interval),
    )
    is_far = _compute_distances(times, ~is_small) > MIN_ISOLATION_RATIO * cluster_sizes * interval
    first, last = times[~(is_small & is_far)][[0, -1]]
    return np.asarray((times < first) | (times > last))


def _find_small_clusters(
    times: Dates, min_gap: np.timedelta64, max_size: float
) -> tuple[Bools, Ints]:
    """Split sorted `times` at gaps; return whether each one's cluster is small, and its size."""
    cluster_ids = np.cumsum(np.append(False, np.diff(times) > min_gap))
    sizes = np.bincount(cluster_ids)[cluster_ids]
    return (sizes <= max_size) & (MIN_CLUSTER_SIZE_RATIO * sizes < sizes.max()), sizes


def _compute_distances(times: Dates, reference_mask: Bools) -> Timedeltas:
    """Return how far each of sorted `times` lies outside the range of the masked ones."""
    first, last = times[reference_mask][[0, -1]]
    return np.asarray(np.maximum(first - times, times - last))
