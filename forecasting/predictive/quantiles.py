"""Distributions as tabulated quantile functions, which are cheap to sample, mix and recalibrate."""

from dataclasses import dataclass, replace
from typing import Self, override

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from forecasting.core.arrays import Floats, Ints
from forecasting.core.jit import compile_kernel
from forecasting.regression.distribution import Distribution

NORMAL_SCORE_GRID = np.linspace(-5.0, 5.0, 81)
"""The standard normal quantiles at which every curve is tabulated. Stored models depend on it."""

MEDIAN_INDEX = len(NORMAL_SCORE_GRID) // 2
GRID_STEPS_PER_SCORE = 8
MAX_EMPIRICAL_SCORE = 2.6  # 0.5% lies beyond: five values in a sample of 1,000.
PROBABILITY_EPSILON = 1e-15


def interpolate_rows(points: Floats, knots: Floats, values: Floats) -> Floats:
    """Interpolate linearly in each row, and extrapolate linearly beyond both ends.

    Args:
        points: Shape (rows, n).
        knots: Non-decreasing in each row, shape (rows, k).
        values: The function at `knots`, shape (rows, k). Any argument may have one shared row.

    Returns:
        Shape (rows, n).
    """
    arrays = (np.array(array, float, order="C", ndmin=2) for array in (points, knots, values))
    return _interpolate_rows(*arrays)


@compile_kernel()
def _interpolate_rows(points: Floats, knots: Floats, values: Floats) -> Floats:
    result = np.empty((max(len(points), len(knots), len(values)), points.shape[1]))
    for row in range(len(result)):
        x, grid, curve = (
            points[row % len(points)],
            knots[row % len(knots)],
            values[row % len(values)],
        )
        for i in range(len(x)):
            k = _find_segment(grid, x[i])
            offset, width = x[i] - grid[k], grid[k + 1] - grid[k]
            if width > 0:
                result[row, i] = curve[k] + offset * (curve[k + 1] - curve[k]) / width
            else:  # `0 * offset` propagates NaN.
                result[row, i] = (curve[0] if offset < 0 else curve[-1]) + 0 * offset
    return result


@compile_kernel()
def _find_segment(grid: Floats, point: float) -> int:
    """Return the index of the segment of `grid` nearest to `point`, by branchless bisection."""
    first, remaining = 0, len(grid) - 1
    while remaining > 1:
        half = remaining >> 1
        first = first + half if grid[first + half] <= point else first
        remaining -= half
    return first


@dataclass(frozen=True)
class QuantileCurves:
    """One distribution per row. Between grid points, load is linear in the normal score.

    Attributes:
        values: Quantiles at `NORMAL_SCORE_GRID` in the load's unit, shape (rows, grid points).
        is_discrete: Whether load is a count, and so is rounded.
    """

    values: Floats
    is_discrete: bool = False

    def __getitem__(self, rows: Ints) -> Self:
        return replace(self, values=self.values[rows])

    def quantile(self, levels: ArrayLike) -> Floats:
        """Return every row's quantiles at the probabilities `levels`, shape (rows, levels)."""
        return self.convert_to_load(ndtri(np.asarray(levels, float)))

    def cdf(self, load: ArrayLike) -> Floats:
        """Return P(value <= `load`), shape (rows,), for one load or one load per row."""
        scores = self.convert_to_scores(np.asarray(load, float).reshape(-1, 1))
        return np.asarray(ndtr(scores)[:, 0])

    def convert_to_load(self, scores: Floats) -> Floats:
        """Return the load, shape (rows, n), at normal `scores` of shape (n,) or (rows, n)."""
        load = interpolate_rows(scores, NORMAL_SCORE_GRID, self.values)
        return load.round() if self.is_discrete else load

    def convert_to_scores(self, load: Floats) -> Floats:
        """Return the normal scores of `load`: the inverse of `convert_to_load`."""
        points = np.floor(load) + 0.5 if self.is_discrete else load
        return interpolate_rows(points, self.values, NORMAL_SCORE_GRID)

    def warp_scores(self, scores: Floats) -> QuantileCurves:
        """Return the curves whose grid quantiles are these curves' quantiles at `scores`."""
        values = interpolate_rows(scores, NORMAL_SCORE_GRID, self.values)
        return QuantileCurves(values, self.is_discrete)

    def mix_with(self, other: QuantileCurves, weights: Floats) -> QuantileCurves:
        """Return each row's mixture with `other`, which has the shares `weights`, shape (rows,)."""
        load = np.sort(np.hstack(np.broadcast_arrays(self.values, other.values)))
        own_cdf, other_cdf = (
            ndtr(interpolate_rows(load, curves.values, NORMAL_SCORE_GRID))
            for curves in (self, other)
        )
        cdf = own_cdf + weights[:, None] * (other_cdf - own_cdf)
        scores = ndtri(cdf.clip(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON))
        values = interpolate_rows(NORMAL_SCORE_GRID, np.maximum.accumulate(scores, axis=1), load)
        return QuantileCurves(values, self.is_discrete)


@dataclass(frozen=True, kw_only=True)
class ParametricCurves(QuantileCurves):
    """Curves tabulated from `distribution`, which gives their exact quantiles and CDF."""

    distribution: Distribution

    @classmethod
    def from_distribution(cls, distribution: Distribution) -> Self:
        """Tabulate each row of `distribution`."""
        values = np.maximum.accumulate(distribution.quantiles(ndtr(NORMAL_SCORE_GRID)), axis=1)
        return cls(values, bool((values == values.round()).all()), distribution=distribution)

    @override
    def __getitem__(self, rows: Ints) -> Self:
        return replace(self, values=self.values[rows], distribution=self.distribution[rows])

    @override
    def quantile(self, levels: ArrayLike) -> Floats:
        return self.distribution.quantiles(levels)

    @override
    def cdf(self, load: ArrayLike) -> Floats:
        return self.distribution.cdf(load)


def tabulate_sample(sample: Floats) -> Floats:
    """Return the quantiles of `sample` at `NORMAL_SCORE_GRID`, with normal tails.

    Args:
        sample: Shape (n,), with n at least several hundred.
    """
    scores = NORMAL_SCORE_GRID[np.abs(NORMAL_SCORE_GRID) < MAX_EMPIRICAL_SCORE]
    values = np.interp(ndtr(scores) * len(sample) - 0.5, np.arange(len(sample)), np.sort(sample))
    # The outermost quantiles are noisy, so each tail's slope spans a whole unit of score.
    lower_slope = values[GRID_STEPS_PER_SCORE] - values[0]
    upper_slope = values[-1] - values[-1 - GRID_STEPS_PER_SCORE]
    excess = NORMAL_SCORE_GRID - NORMAL_SCORE_GRID.clip(scores[0], scores[-1])
    tails = np.where(excess < 0, lower_slope, upper_slope) * excess
    return np.asarray(np.interp(NORMAL_SCORE_GRID, scores, values) + tails)
