"""Summary statistics of one meter's readings, against which the fault rules test a run."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.jit import compile_kernel

# Heuristic values; benchmarks/faults.py measures their effect.
QUANTILE_SAMPLE_SIZE = 2000
ROUNDING_DIVISOR = 1000  # A change below `median_change` over this is rounding error.
IDLE_DIVISOR = 200  # A magnitude up to `high_load` over this is equivalent to zero.
MIN_READING_PROBABILITY = 0.002
REFERENCE_DAY_COUNT = 7  # On each side of a run.
REFERENCE_WEEK_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class Meter:
    """Readings with the gaps removed, so that a run continues across a missing value.

    All values are in the unit of the load.

    Attributes:
        values: Shape (readings,).
        grid_indices: The index of each reading on the regular grid, shape (readings,).
        slots_per_day: Grid intervals in a day.
        changes: First differences of `values`, shape (readings - 1,).
        median_change: The median nonzero absolute change.
        resolution: The smallest change above rounding error; infinite if there is none.
        high_load: The 90th percentile of the nonzero magnitudes.
        is_idle: Whether each reading is negligible relative to `high_load`, shape (readings,).
    """

    values: Floats
    grid_indices: Ints
    slots_per_day: int
    changes: Floats
    median_change: float
    resolution: float
    high_load: float
    is_idle: Bools

    @classmethod
    def from_load(cls, load: Floats, slots_per_day: int) -> Self:
        """Summarize a regular series.

        Args:
            load: Shape (intervals,), with NaN for gaps.
            slots_per_day: Grid intervals in a day.
        """
        grid_indices = np.flatnonzero(~np.isnan(load))
        values = load[grid_indices]
        changes, magnitudes = np.diff(values), np.abs(values)
        change_sizes = np.abs(changes)
        median_change = approximate_quantile(change_sizes, 0.5)
        high_load = approximate_quantile(magnitudes, 0.9)
        is_resolved = change_sizes > median_change / ROUNDING_DIVISOR
        return cls(
            values=values,
            grid_indices=grid_indices,
            slots_per_day=slots_per_day,
            changes=changes,
            median_change=median_change,
            resolution=float(change_sizes.min(where=is_resolved, initial=np.inf)),
            high_load=high_load,
            is_idle=magnitudes <= high_load / IDLE_DIVISOR,
        )

    def compute_surprisal(self, mask: Bools, starts: Ints, stops: Ints) -> Floats:
        """Return the negative log probability that `mask` holds throughout each run.

        The probability for one reading is the frequency of `mask` at the same time on the
        surrounding days, or on the same weekday of the surrounding weeks, whichever is higher.

        Args:
            mask: A condition on the readings, shape (readings,).
            starts: The first reading of each run, shape (runs,).
            stops: The exclusive end of each run, shape (runs,).

        Returns:
            Surprisal in nats, shape (runs,).
        """
        if not len(starts):
            return np.zeros(0)
        # Counting runs, not readings, prevents a long fault from raising its own probability.
        floor = max(np.count_nonzero(mask[1:] & ~mask[:-1]) / len(mask), MIN_READING_PROBABILITY)
        return _compute_run_surprisal(
            mask, self.grid_indices, starts, stops, self.slots_per_day, floor
        )

    def get_adjacent_values(self, starts: Ints, stops: Ints) -> Floats:
        """Return the readings before and after each run.

        Args:
            starts: The first reading of each run, shape (runs,).
            stops: The exclusive end of each run, shape (runs,).

        Returns:
            Shape (2, runs), with NaN beyond either end of the series.
        """
        return take_readings(self.values, np.array([starts - 1, stops]))


def take_readings(readings: Floats, indices: Ints) -> Floats:
    """Return `readings[indices]`, with NaN where an index is negative or out of range.

    Args:
        readings: Shape (intervals,).
        indices: Of any shape, which is also that of the result.
    """
    in_range = (indices >= 0) & (indices < len(readings))
    return np.where(in_range, readings.take(indices, mode="clip"), np.nan)


def approximate_quantile(values: Floats, level: float) -> float:
    """Return a quantile of a strided sample of the positive values, or 0 if there are none.

    Args:
        values: Shape (n,). NaN is ignored.
        level: The probability, from 0 to 1.
    """
    positive = values[values > 0]
    if not len(positive):
        return 0.0
    # A stride that is coprime to the slots in a day samples every time of day.
    sample = positive[:: len(positive) // QUANTILE_SAMPLE_SIZE // 6 * 6 + 1]
    rank = int(level * (len(sample) - 1))
    return float(np.partition(sample, rank)[rank])


@compile_kernel()
def _compute_run_surprisal(
    mask: Bools, grid_indices: Ints, starts: Ints, stops: Ints, slots_per_day: int, floor: float
) -> Floats:
    """Implement `Meter.compute_surprisal`; `floor` is the minimum probability of a reading."""
    flags = np.full(grid_indices[-1] + 1, -1)
    for reading, index in enumerate(grid_indices):
        flags[index] = mask[reading]
    surprisal = np.zeros(len(starts))
    for run in range(len(starts)):
        span = grid_indices[starts[run]], grid_indices[stops[run] - 1] + 1
        for index in grid_indices[starts[run] : stops[run]]:
            daily = _estimate_frequency(flags, index, span, slots_per_day, REFERENCE_DAY_COUNT)
            weekly = _estimate_frequency(
                flags, index, span, 7 * slots_per_day, REFERENCE_WEEK_COUNT
            )
            surprisal[run] -= np.log(max(daily, weekly, floor))
    return surprisal


@compile_kernel()
def _estimate_frequency(
    flags: Ints, index: int, span: tuple[int, int], period: int, period_count: int
) -> float:
    """Average `flags` (-1 in gaps) at whole periods from `index`, on each side of `span`."""
    true_count, observed_count = 0, 0
    before = index - period * ((index - span[0]) // period + 1)
    after = index + period * ((span[1] - 1 - index) // period + 1)
    for k in range(period_count):
        for other in (before - k * period, after + k * period):
            if 0 <= other < len(flags) and flags[other] >= 0:
                true_count += flags[other]
                observed_count += 1
    return true_count / (observed_count + 0.5)
