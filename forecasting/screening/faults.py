"""Detect meter faults: stuck values, false zeros, spikes and straight-line fills.

Each rule compares a run of readings with the same meter's history. No threshold is therefore in
the unit of the load, and a coarse meter or a solar generator at night is not flagged.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.runs import find_runs
from forecasting.screening.meter import ROUNDING_DIVISOR, Meter, approximate_quantile

STUCK, ZERO, SPIKE, LINE = "stuck", "zero", "spike", "straight line"

# Surprisal thresholds, in nats.
MIN_RUN_SURPRISAL = 18.0  # A probability of about 1 in 70 million for the whole run.
MIN_DROPOUT_SURPRISAL = 1.3  # Per reading: near zero at that time on about a quarter of days.
MAX_SCHEDULED_SURPRISAL = 1.0  # Per reading: as high at that time on over a third of days.

# Heuristic values; benchmarks/faults.py measures their effect.
MIN_RUN_LENGTH = 3
REFERENCE_DAYS = 56  # The window on each side of a run in which similar runs are counted.
DEAD_BAND_RATIO = 4  # Of a stuck run's length to the 95th percentile of repeat lengths.
MIN_DROPOUT_RATIO = 3  # Of the readings adjacent to a dropout to the median change.
MIN_BURST_RATIO = 1.5  # Of a burst to the high load.
MIN_SPIKE_RATIO = 4  # Of a spike to its neighbors, and to the highest plausible load.
MAX_SCHEDULED_RATIO = 40  # Of a scheduled burst to the high load.
VOLATILE_RATIO = 0.4  # Of the 90th percentile of changes to the high load, as in one home.

type _Runs = tuple[Ints, Ints]  # Start and exclusive stop indices into `Meter.values`.


@dataclass(frozen=True, order=True, kw_only=True)
class Fault:
    """A run of faulty readings.

    Attributes:
        start: The grid index of the first reading.
        stop: The exclusive end.
        kind: `STUCK`, `ZERO`, `SPIKE` or `LINE`.
    """

    start: int
    stop: int
    kind: str


def find_faults(load: Floats, slots_per_day: int) -> list[Fault]:
    """Detect the meter faults in a series.

    Args:
        load: A regular series in any unit, with NaN for gaps; shape (intervals,).
        slots_per_day: Intervals in a day.

    Returns:
        Disjoint faults in time order. Each starts and ends on a reading and may span gaps.
    """
    meter = Meter.from_load(load, slots_per_day)
    if len(meter.values) < MIN_RUN_LENGTH:
        return []
    starts, stops = _find_constant_runs(meter)
    is_zero = meter.is_idle[starts]
    detections = [
        (STUCK, (starts[~is_zero], stops[~is_zero])),
        (ZERO, (starts[is_zero], stops[is_zero])),
        (ZERO, _find_dropouts(meter)),
        (SPIKE, _find_spikes(meter)),
        (LINE, _find_linear_runs(meter)),
    ]
    # Where detections overlap, the first in the list determines the kind.
    codes, indices = np.zeros(len(meter.values), np.int8), meter.grid_indices
    for code, (_, (starts, stops)) in reversed(list(enumerate(detections, 1))):
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            codes[start:stop] = code
    edges = np.flatnonzero(np.diff(codes, prepend=np.int8(0), append=np.int8(0))).tolist()
    return [
        Fault(start=int(indices[start]), stop=int(indices[stop - 1]) + 1, kind=detections[k - 1][0])
        for start, stop in pairwise(edges)
        if (k := codes[start])
    ]


def _find_improbable_runs(meter: Meter, mask: Bools) -> _Runs:
    """Find the runs of `mask` whose surprisal exceeds `MIN_RUN_SURPRISAL`."""
    starts, stops = find_runs(mask)
    is_long = stops - starts >= MIN_RUN_LENGTH
    starts, stops = starts[is_long], stops[is_long]
    is_improbable = meter.compute_surprisal(mask, starts, stops) > MIN_RUN_SURPRISAL
    return starts[is_improbable], stops[is_improbable]


def _find_constant_runs(meter: Meter) -> _Runs:
    """Find runs of one value, except plateaus at a recurring level such as standby or a cap."""
    is_repeat = np.concatenate([[False], meter.changes == 0])
    starts, stops = _find_improbable_runs(meter, is_repeat)
    if not len(starts):
        return starts, stops
    all_starts, all_stops = find_runs(is_repeat)
    lengths, levels = all_stops - all_starts, meter.values[all_starts]
    if len(lengths) > len(is_repeat) / meter.slots_per_day:
        # A meter with a dead band repeats values daily, and its run lengths are heavy-tailed.
        max_length = DEAD_BAND_RATIO * approximate_quantile(lengths.astype(float), 0.95)
        is_candidate = (stops - starts > max_length) | meter.is_idle[starts]
        starts, stops = starts[is_candidate], stops[is_candidate]
    is_fault = np.ones(len(starts), bool)
    for run, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        is_near = np.abs(all_starts - start) < REFERENCE_DAYS * meter.slots_per_day
        plateaus = lengths[is_near & (levels == meter.values[start]) & (all_starts != start)]
        # A failing meter also returns to zero, so a plateau there requires frequent idling.
        if len(plateaus) > 1 and (not meter.is_idle[start] or _is_often_idle(meter, start, stop)):
            is_fault[run] = stop - start > _estimate_max_plateau(np.sort(plateaus))
    return starts[is_fault] - 1, stops[is_fault]


def _estimate_max_plateau(sorted_lengths: Ints) -> float:
    """Bound a plateau's length, with a wider margin if lengths vary, as a wind farm's do."""
    second_longest, median = sorted_lengths[-2], sorted_lengths[len(sorted_lengths) // 2 - 1]
    return float(second_longest + max(0.6 * second_longest, 2 * (second_longest - median)))


def _is_often_idle(meter: Meter, start: int, stop: int) -> bool:
    """Test whether 10% of the readings around a run are idle, in one run per 10 days or more."""
    window = REFERENCE_DAYS * meter.slots_per_day
    is_idle = np.r_[meter.is_idle[max(start - window, 0) : start], meter.is_idle[stop:][:window]]
    run_count = np.count_nonzero(is_idle[1:] & ~is_idle[:-1])
    day_count = len(is_idle) / meter.slots_per_day
    return bool(10 * np.count_nonzero(is_idle) > len(is_idle) and 10 * run_count >= day_count)


def _find_dropouts(meter: Meter) -> _Runs:
    """Find idle runs, abrupt or a day long, at times when the load is rarely near zero."""
    starts, stops = find_runs(meter.is_idle)
    if not len(starts):
        return starts, stops
    adjacent = meter.get_adjacent_values(starts, stops)
    crosses_zero = adjacent[0] * adjacent[1] < 0
    is_abrupt = np.fmin(*np.abs(adjacent)) > MIN_DROPOUT_RATIO * meter.median_change
    is_candidate = (is_abrupt & ~crosses_zero) | (stops - starts >= meter.slots_per_day)
    starts, stops = starts[is_candidate], stops[is_candidate]
    if not len(starts):
        return starts, stops
    sign = np.sign(np.nansum(adjacent[:, is_candidate]))
    near_zero = max(approximate_quantile(np.abs(meter.values), 0.5) / 5, 2.5 * meter.resolution)
    surprisal = meter.compute_surprisal(sign * meter.values < near_zero, starts, stops)
    dropouts = [
        run
        for run in np.flatnonzero(surprisal > MIN_DROPOUT_SURPRISAL * (stops - starts))
        if not _is_often_idle(meter, starts[run], stops[run])
        and not _has_daily_cycle(meter.values[starts[run] : stops[run]], meter.slots_per_day)
    ]
    return starts[dropouts], stops[dropouts]


def _has_daily_cycle(values: Floats, slots_per_day: int) -> bool:
    """Test for daily periodicity, which real load retains after a change to a larger unit."""
    if len(values) < 3 * slots_per_day:
        return False
    return bool(np.var(values[slots_per_day:] - values[:-slots_per_day]) < np.var(values))


def _find_linear_runs(meter: Meter) -> _Runs:
    """Find runs that interpolate their neighbors linearly, to within the meter's resolution."""
    tolerance = meter.median_change / ROUNDING_DIVISOR
    # With a coarser resolution, any period of low variance would match a rounded line.
    if meter.resolution < meter.median_change / 8:
        tolerance += meter.resolution
    is_collinear = np.concatenate([[False], np.abs(np.diff(meter.changes)) <= tolerance, [False]])
    starts, stops = _find_improbable_runs(meter, is_collinear)
    is_linear = np.zeros(len(starts), bool)
    for run, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        values = meter.values[start - 1 : stop + 1]
        chord = np.linspace(values[0], values[-1], len(values))
        is_linear[run] = np.abs(values - chord).max() <= tolerance < abs(values[-1] - values[0])
    return starts[is_linear], stops[is_linear]


def _find_spikes(meter: Meter) -> _Runs:
    """Find runs that start and end abruptly and far exceed the plausible load.

    A real peak builds up gradually. Volatile load and machine loads get a higher threshold.
    """
    magnitudes, base_threshold = np.abs(meter.values), MIN_BURST_RATIO * meter.high_load
    starts, stops = find_runs(magnitudes > base_threshold)
    if not len(starts):
        return starts, stops
    if approximate_quantile(np.abs(meter.changes), 0.9) > VOLATILE_RATIO * meter.high_load:
        base_threshold = MIN_SPIKE_RATIO * _estimate_max_load(magnitudes, meter.high_load)
    rated_power = _estimate_rated_power(meter, starts, stops)
    # With a single threshold, a spike would merge with adjacent high real load.
    thresholds = max(base_threshold, MIN_SPIKE_RATIO * rated_power) * 3.0 ** np.arange(8)
    thresholds = thresholds[thresholds < magnitudes.max()]
    runs = [_find_unscheduled_bursts(meter, magnitudes, threshold) for threshold in thresholds]
    starts, stops = np.hstack([np.zeros((2, 0), np.int64), *runs])
    is_gradual = (_compute_edge_ratios(meter, starts, stops) < MIN_SPIKE_RATIO).any(axis=0)
    # A run of over a day that reaches an end of the series is a level shift.
    is_shift = (stops - starts > meter.slots_per_day) & ((starts == 0) | (stops == len(magnitudes)))
    return starts[~is_gradual & ~is_shift], stops[~is_gradual & ~is_shift]


def _find_unscheduled_bursts(meter: Meter, magnitudes: Floats, threshold: float) -> _Runs:
    """Find the runs above `threshold`, except those that recur daily or weekly."""
    starts, stops = find_runs(magnitudes > threshold)
    if threshold > MAX_SCHEDULED_RATIO * meter.high_load:
        return starts, stops
    is_similar = magnitudes > max(threshold / 3, MIN_BURST_RATIO * meter.high_load)
    surprisal = meter.compute_surprisal(is_similar, starts, stops)
    is_scheduled = surprisal <= MAX_SCHEDULED_SURPRISAL * (stops - starts)
    # A real burst adds to the base load and varies with it, whereas an error code is constant.
    levels = meter.values[starts[is_scheduled]]
    base_levels = meter.get_adjacent_values(starts[is_scheduled], stops[is_scheduled])[0]
    if len(levels) < 3 or 2 * len(np.unique(levels)) <= len(np.unique(base_levels)):
        return starts, stops
    return starts[~is_scheduled], stops[~is_scheduled]


def _compute_edge_ratios(meter: Meter, starts: Ints, stops: Ints) -> Floats:
    """Divide each run's first and last magnitude by the adjacent one; shape (2, runs)."""
    adjacent = meter.get_adjacent_values(starts, stops)
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(np.abs(meter.values[[starts, stops - 1]] / adjacent))


def _estimate_rated_power(meter: Meter, starts: Ints, stops: Ints) -> float:
    """Return the power of a machine, such as a charger, that explains most bursts, or 0.

    Its peaks are similar but not identical, unlike error codes, and are not a power of ten times
    the adjacent load, unlike unit errors.
    """
    edges = np.stack([starts, stops], axis=1).ravel()
    peaks = np.maximum.reduceat(np.append(np.abs(meter.values), 0), edges)[::2]
    rated_power = float(np.median(peaks))
    similar = peaks[np.abs(peaks / rated_power - 1) < 0.1]
    is_recurring = len(similar) >= max(0.6 * len(peaks), 3)
    if not is_recurring or not np.ptp(similar) or np.median(stops - starts) < 2:
        return 0.0
    exponents = np.log10(np.fmin(*_compute_edge_ratios(meter, starts, stops)).clip(max=10**9.5))
    return 0.0 if np.mean(np.abs(exponents - exponents.round()) < 0.1) > 0.75 else rated_power


def _estimate_max_load(magnitudes: Floats, high_load: float) -> float:
    """Return the lower edge of the first nearly empty octave above `high_load`."""
    octaves = np.log2(magnitudes[magnitudes > high_load] / high_load).astype(np.int64)
    counts = np.bincount(octaves.clip(max=4), minlength=5)
    counts[4] = 0
    return float(high_load * 2 ** np.argmax(counts < max(len(magnitudes) / 200, 2)))
