"""Likelihood ratio tests for a common shift in a run of readings.

A shifted run perturbs the innovation at its start, and the one after its end in the opposite
direction. A real step perturbs only one, which the heavy-tailed likelihood tolerates. The ratio
therefore separates faults from steps, and attributes a spike to itself and not to its neighbors.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.jit import compile_kernel

# Empirical values; benchmarks/measured_series.py names the development series.
MAX_SHORT_RUN, MAX_RUN_LENGTH = 6, 48  # In readings.
DEGREES_OF_FREEDOM = 6.0
MIN_JUMP = 1.0  # The standardized innovation required at both ends of a candidate run.
SMALL_SHIFT = 0.5  # In standard deviations of the series. Smaller shifts are penalized.
EXTREME_SHIFT = 2.5  # In the same unit. A long run with a larger shift is penalized little.
RUN_PENALTY = 0.5  # The log odds against a run, relative to a single reading.
ADJACENT_PENALTY, INTERIOR_PENALTY = 0.8, 2.0  # Weights of other jumps around and within a run.
BISECTION_COUNT = 16

type _Arrays = tuple[Floats, Floats, Floats, Floats]  # The fields of `InnovationModels`, for Numba.


@dataclass(frozen=True, kw_only=True)
class ShiftedRuns:
    """Tested runs of readings. Every array has shape (runs,).

    Attributes:
        start: The index of the first reading.
        length: In readings.
        shift: The maximum likelihood shift, in standard deviations of the series.
        evidence: The penalized log likelihood ratio of that shift against none.
    """

    start: Ints
    length: Ints
    shift: Floats
    evidence: Floats

    def __getitem__(self, index: Bools | Ints) -> Self:
        return type(self)(**{name: values[index] for name, values in vars(self).items()})

    def scatter(self, base: Floats, values: Floats) -> Floats:
        """Return a copy of `base` with each run's value at each of its readings.

        Args:
            base: Shape (readings,).
            values: Shape (runs,).
        """
        result, offsets = base.copy(), np.cumsum(self.length) - self.length
        rows = np.arange(self.length.sum()) + np.repeat(self.start - offsets, self.length)
        result[rows] = np.repeat(values, self.length)
        return result


@dataclass(frozen=True, kw_only=True)
class InnovationModels:
    """One-step prediction errors of several Student t models of a standardized series.

    Attributes:
        errors: Shape (models, readings).
        scales: The scale of each error, shape (models, readings).
        lag_slopes: The slope of a prediction on each earlier reading, (models, readings, lags).
        weights: Each model's weight in the pooled log likelihood, shape (models,).
    """

    errors: Floats
    scales: Floats
    lag_slopes: Floats
    weights: Floats

    def evaluate_runs(self, start: Ints, length: Ints) -> ShiftedRuns:
        """Estimate the shift of each run, and the evidence for it.

        Args:
            start: The index of each run's first reading, shape (runs,).
            length: At most `MAX_RUN_LENGTH`, shape (runs,).
        """
        shift, ratio = _estimate_shifts(self._arrays, start, length)
        evidence = _penalize_ratio(ratio, shift, length) - self._penalize_volatility(start, length)
        return ShiftedRuns(start=start, length=length, shift=shift, evidence=evidence)

    def search_runs(self) -> ShiftedRuns:
        """Select non-adjacent runs greedily, in order of decreasing evidence."""
        z = self.errors[0] / self.scales[0]
        jumps, lengths = np.sign(z) * (np.abs(z) > MIN_JUMP), np.arange(1, MAX_RUN_LENGTH + 1)
        starts = [np.arange(len(z))]
        starts += [np.flatnonzero(jumps[:-n] * jumps[n:] < 0) for n in lengths[1:]]
        runs = self.evaluate_runs(np.concatenate(starts), lengths.repeat([len(x) for x in starts]))
        return runs[_select_disjoint(runs.start, runs.length, np.argsort(-runs.evidence), len(z))]

    def remove_shifts(self, runs: ShiftedRuns) -> Self:
        """Return the models of the series from which the shifts are subtracted.

        Args:
            runs: Disjoint runs.
        """
        shifts = runs.scatter(np.zeros(self.errors.shape[1]), runs.shift)
        errors = self.errors - shifts
        for lag in range(1, self.lag_slopes.shape[2] + 1):
            errors[:, lag:] += self.lag_slopes[:, lag:, lag - 1] * shifts[:-lag]
        return replace(self, errors=errors)

    def find_margins(self, runs: ShiftedRuns, threshold: float, side: int) -> Floats:
        """Return the distance from its expected level at which each run is flagged, shape (runs,).

        Args:
            runs: Runs that these models evaluated.
            threshold: The evidence above which a run is flagged.
            side: 1 for the upper limit, or -1 for the lower.
        """
        # The likelihood can be bimodal, so the bracket keeps each run on its side of the limit.
        observed, is_flagged = np.maximum(side * runs.shift, 0), runs.evidence > threshold
        low, far = np.where(is_flagged, 0, observed), observed + 100 * self.scales[0, runs.start]
        high = np.where(is_flagged & (observed > 0), observed, far)
        max_ratio = _compute_ratios(self._arrays, runs.start, runs.length, runs.shift)
        required = threshold + self._penalize_volatility(runs.start, runs.length)
        for _ in range(BISECTION_COUNT):
            margin = (low + high) / 2
            shift = runs.shift - side * margin
            ratio = max_ratio - _compute_ratios(self._arrays, runs.start, runs.length, shift)
            is_outside = _penalize_ratio(ratio, margin, runs.length) > required
            low, high = np.where(is_outside, low, margin), np.where(is_outside, margin, high)
        return np.asarray((low + high) / 2)

    def _penalize_volatility(self, start: Ints, length: Ints) -> Floats:
        """Return the penalty for other jumps in and around each run, which suggest real noise."""
        sizes = np.minimum(np.log1p((self.errors[0] / self.scales[0]) ** 2 / 3), 3)
        totals, stop = np.concatenate([[0], np.cumsum(sizes)]), start + length

        def sum_range(begin: Ints, end: Ints) -> Floats:
            return np.asarray(totals.take(end, mode="clip") - totals.take(begin, mode="clip"))

        adjacent = sum_range(start - 4, start) + sum_range(stop + 1, stop + 5)
        interior = sum_range(start + 1, stop) / np.maximum(length - 1, 1)
        return np.asarray(ADJACENT_PENALTY * adjacent + INTERIOR_PENALTY * interior)

    @property
    def _arrays(self) -> _Arrays:
        return self.errors, self.scales, self.lag_slopes, self.weights


def _penalize_ratio(ratio: Floats, shift: Floats, length: Ints) -> Floats:
    """Reduce the log likelihood ratio of small shifts and of long runs."""
    size_term = np.log(np.abs(shift) / (np.abs(shift) + SMALL_SHIFT) + 1e-3)
    # A long run that is wrongly flagged causes many false alarms.
    divisor = 1 + 3 * (length > MAX_SHORT_RUN) / (1 + (shift / EXTREME_SHIFT) ** 4)
    return np.asarray(ratio / divisor + size_term - RUN_PENALTY * (length > 1))


@compile_kernel()
def _allocate_terms(lag_slopes: Floats) -> Floats:
    return np.empty((len(lag_slopes) * (MAX_RUN_LENGTH + lag_slopes.shape[2]), 3))


@compile_kernel()
def _gather_terms(arrays: _Arrays, start: int, stop: int, terms: Floats) -> int:
    """Write a row of `terms` for each innovation that a run affects, and return the row count.

    A row holds the standardized innovation, its derivative in the shift, and the model's weight.
    """
    errors, scales, lag_slopes, weights = arrays
    count = 0
    for model in range(len(weights)):
        for i in range(start, min(stop + lag_slopes.shape[2], errors.shape[1])):
            effect = 1.0 if i < stop else 0.0
            for lag in range(lag_slopes.shape[2]):
                if start <= i - 1 - lag < stop:
                    effect -= lag_slopes[model, i, lag]
            terms[count, 0] = errors[model, i] / scales[model, i]
            terms[count, 1] = effect / scales[model, i]
            terms[count, 2] = weights[model]
            count += 1
    return count


@compile_kernel(fastmath=True)
def _compute_ratio(terms: Floats, shift: float) -> float:
    """Return the log likelihood ratio of `shift` against no shift, for one run."""
    total, nu = 0.0, DEGREES_OF_FREEDOM
    for k in range(len(terms)):
        error, residual = terms[k, 0], terms[k, 0] - shift * terms[k, 1]
        total += terms[k, 2] * np.log((nu + error**2) / (nu + residual**2))
    return (nu + 1) / 2 * total


@compile_kernel()
def _compute_ratios(arrays: _Arrays, start: Ints, length: Ints, shift: Floats) -> Floats:
    ratios, buffer = np.empty(len(start)), _allocate_terms(arrays[2])
    for run in range(len(start)):
        count = _gather_terms(arrays, start[run], start[run] + length[run], buffer)
        ratios[run] = _compute_ratio(buffer[:count], shift[run])
    return ratios


@compile_kernel(fastmath=True)
def _estimate_shifts(arrays: _Arrays, start: Ints, length: Ints) -> tuple[Floats, Floats]:
    """Return each run's shift and log likelihood ratio, by iteratively reweighted least squares."""
    shifts, ratios, buffer = np.zeros(len(start)), np.zeros(len(start)), _allocate_terms(arrays[2])
    for run in range(len(start)):
        stop = start[run] + length[run]
        terms = buffer[: _gather_terms(arrays, start[run], stop, buffer)]
        # The two initial values cancel the jump at the start and the jump after the end.
        for k in (0, length[run] if stop < arrays[0].shape[1] else 0):
            shift = terms[k, 0] / terms[k, 1] if abs(terms[k, 1]) > 1e-9 else 0.0
            for _ in range(4):
                numerator, denominator = 0.0, 1e-300
                for j in range(len(terms)):
                    error, effect = terms[j, 0], terms[j, 1]
                    residual = error - shift * effect
                    weight = terms[j, 2] * effect / (DEGREES_OF_FREEDOM + residual**2)
                    numerator += weight * error
                    denominator += weight * effect
                shift = numerator / denominator
            ratio = _compute_ratio(terms, shift)
            if ratio > ratios[run]:
                shifts[run], ratios[run] = shift, ratio
    return shifts, ratios


@compile_kernel()
def _select_disjoint(start: Ints, length: Ints, order: Ints, reading_count: int) -> Ints:
    """Select runs in `order`, skipping any that overlaps or adjoins a selected one."""
    is_covered, selected = np.zeros(reading_count + 1, dtype=np.bool_), []
    for run in order:
        first, stop = start[run], start[run] + length[run]
        if not is_covered[max(first - 1, 0) : stop + 1].any():
            is_covered[first:stop] = True
            selected.append(run)
    return np.array(selected)
