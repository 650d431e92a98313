"""Base classes for families whose quantile function, or CDF too, has no closed form."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from forecasting.core.arrays import Floats, Ints
from forecasting.regression import special
from forecasting.regression.family import COUNTS, MAX_PROBABILITY, ONE, TINY, Family, Quadrature

_CENTER_WIDTH = 0.003  # Positions are linear in the response within it, and logarithmic beyond.
_GRID_POSITIONS = np.linspace(-18, 18, 181)
_HALF_EDGES = np.r_[1:10:2, 10:14, 16:81:8].astype(float)  # A Cauchy tail ends at about 40.
_INITIAL_EDGES = np.r_[-_HALF_EDGES[::-1], 0, _HALF_EDGES]  # Any cusp or skew is at 0.
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(8)
_PANEL_TOLERANCE = 1e-9  # relative
_MAX_PANEL_SPLITS = 14
_NEGLIGIBLE_PROBABILITY = 1e-17
_ROOT_TOLERANCE = 1e-12
_MAX_ROOT_ITERATIONS = 120
_BATCH_SIZE = 128  # distinct parameter sets in one table
_COUNT_BLOCK_SIZES = (32, 4096)  # the first and the largest


def invert_cdf(cdf: Callable[..., Floats], p: Floats, *arguments: Any) -> Floats:
    """Return the real x at which the continuous, elementwise `cdf(x, *arguments)` is `p`.

    This is the secant method on normal scores, which make the tails nearly linear, with bisection
    as a safeguard. It is fastest where x is roughly standard normal.
    """
    p, *arrays = np.broadcast_arrays(p.clip(2 * TINY, MAX_PROBABILITY), *arguments)
    result, pending = np.full(p.size, np.nan), np.arange(p.size)
    arrays, target = [array.ravel() for array in arrays], special.ndtri(p.ravel())
    x, lower, upper = target, np.full(p.size, -np.inf), np.full(p.size, np.inf)
    previous_x = previous_error = result.copy()
    with np.errstate(all="ignore"):
        for iteration in range(_MAX_ROOT_ITERATIONS):
            level = cdf(x, *(array[pending] for array in arrays))
            error = special.ndtri(level.clip(TINY, MAX_PROBABILITY)) - target[pending]
            lower, upper = np.where(error < 0, x, lower), np.where(error < 0, upper, x)
            slope = (error - previous_error) / (x - previous_x) if iteration else ONE
            limit = 1 + np.abs(x)
            proposal = x - (error / np.where(slope > 0, slope, TINY)).clip(-limit, limit)
            is_stalled = np.abs(error) > np.abs(previous_error) / 2
            is_unsafe = is_stalled | (proposal < lower) | (proposal > upper)
            proposal = np.where(
                is_unsafe & np.isfinite(upper - lower), (lower + upper) / 2, proposal
            )
            result[pending] = np.where(np.abs(error) <= _ROOT_TOLERANCE, x, proposal)
            mask = np.minimum(np.abs(error), (upper - lower) / limit) > _ROOT_TOLERANCE
            if not mask.any():
                break
            pending, previous_x, previous_error = pending[mask], x[mask], error[mask]
            x, lower, upper = proposal[mask], lower[mask], upper[mask]
    return result.reshape(p.shape)


def search_count_quantile(cdf: Callable[[Floats], Floats], p: Floats, guess: Floats) -> Floats:
    """Return the least count whose CDF reaches `p`, by doubling and then bisection.

    Args:
        cdf: An elementwise CDF, whose parameters broadcast against `p`.
        p: Probabilities strictly between 0 and 1.
        guess: Non-negative initial values, such as the mean.
    """
    upper = np.ceil(guess)
    while (is_too_low := cdf(upper) < p).any():
        upper = np.where(is_too_low, 2 * upper + 1, upper)
    lower = np.full(is_too_low.shape, -1.0)
    for _ in range(int(np.nanmax(upper, initial=1)).bit_length()):
        middle = np.ceil((lower + upper) / 2)
        is_too_low = cdf(middle) < p
        lower, upper = np.where(is_too_low, middle, lower), np.where(is_too_low, upper, middle)
    return np.abs(upper)  # ceil(-0.5) is minus zero


class InvertedFamily(Family):
    """A continuous family whose quantiles are the roots of its CDF.

    The methods work on positions: the standardized response, mapped onto the real line and then
    compressed by asinh, so that one grid suits both light and heavy tails.
    """

    def quantile(self, p: Floats, *values: Floats) -> Floats:
        center, unit, standard = self.standardize_parameters(values)
        return center + unit * self._map_to_response(self._find_positions(p, standard))

    def build_quadrature(self, rule: Quadrature, *values: Floats) -> Quadrature:
        """Use the trapezoidal rule in place of `rule`, because it needs no quantiles."""
        center, unit, standard = self.standardize_parameters(values)
        weights = self._compute_position_density(_GRID_POSITIONS, *standard)
        y = center + unit * self._map_to_response(_GRID_POSITIONS)
        return Quadrature(y, weights / weights.sum(axis=-1, keepdims=True))

    def _find_positions(self, p: Floats, standard: Sequence[Floats]) -> Floats:
        def compute_cdf(position: Floats, *values: Floats) -> Floats:
            return self.evaluate_cdf(self._map_to_response(position), *values)

        return invert_cdf(compute_cdf, p, *standard)

    def _map_to_response(self, position: Floats) -> Floats:
        return self.support.link.inverse(_CENTER_WIDTH * np.sinh(position))

    def _compute_position_density(self, position: Floats, *standard: Floats) -> Floats:
        with np.errstate(all="ignore"):
            y = self._map_to_response(position)
            jacobian = self.support.link.derivative(y) * (_CENTER_WIDTH * np.cosh(position))
            return np.nan_to_num(np.exp(self.log_density(y, *standard)) * jacobian, posinf=0.0)


class IntegratedFamily(InvertedFamily):
    """A continuous family whose CDF is a numerical integral of its density."""

    def cdf(self, y: Floats, *values: Floats) -> Floats:
        def evaluate_batch(positions: Floats, rows: Ints, *columns: Floats) -> Floats:
            return self._tabulate_cdf(columns).evaluate(positions, rows)

        center, unit, standard = self.standardize_parameters(values)
        positions = np.arcsinh(self.support.link.forward((y - center) / unit) / _CENTER_WIDTH)
        return _map_batches(evaluate_batch, positions, standard)

    def _find_positions(self, p: Floats, standard: Sequence[Floats]) -> Floats:
        def invert_batch(levels: Floats, rows: Ints, *columns: Floats) -> Floats:
            return invert_cdf(self._tabulate_cdf(columns).evaluate, levels, rows)

        return _map_batches(invert_batch, p, standard)

    def _tabulate_cdf(self, columns: Sequence[Floats]) -> _CdfTable:
        return _build_table(self._compute_position_density, tuple(c.tobytes() for c in columns))


class SummedFamily(Family):
    """A family of counts whose CDF is the sum of its probabilities from 0."""

    support = COUNTS

    def cdf(self, y: Floats, *values: Floats, **constants: Floats) -> Floats:
        arrays = [*values, *constants.values()]
        return _map_batches(partial(self._sum_batch, list(constants)), y, arrays)

    def quantile(self, p: Floats, *values: Floats, **constants: Floats) -> Floats:
        arrays = [*values, *constants.values()]
        return _map_batches(partial(self._search_batch, list(constants)), p, arrays)

    def _sum_batch(self, names: list[str], y: Floats, rows: Ints, *columns: Floats) -> Floats:
        result, last = np.ones(len(y)), y[np.isfinite(y)].max(initial=0)
        for start, cdf in self._accumulate_blocks(names, columns):
            inside = (start <= y) & (y < start + cdf.shape[1])
            result[inside] = cdf[rows[inside], y[inside].astype(int) - start]
            if start + cdf.shape[1] > last:
                break
        return result

    def _search_batch(self, names: list[str], p: Floats, rows: Ints, *columns: Floats) -> Floats:
        result = np.full(len(p), np.nan)
        for start, cdf in self._accumulate_blocks(names, columns):
            inside = np.isnan(result) & (p <= cdf[rows, -1])
            result[inside] = start + (cdf[rows[inside]] < p[inside, None]).sum(axis=1)
            if not np.isnan(result).any():
                break
        return result

    def _accumulate_blocks(
        self, names: list[str], columns: Sequence[Floats]
    ) -> Iterator[tuple[int, Floats]]:
        """Yield the first of each block of counts and the CDF, (rows, counts), until it is 1."""
        values = columns[: len(self.parameters)]
        constants = dict(zip(names, columns[len(values) :], strict=True))
        start, size, total = 0, _COUNT_BLOCK_SIZES[0], np.zeros((1, 1))
        while (total < 1).any():
            counts = np.arange(start, start + size, dtype=np.float64)
            probabilities = np.exp(self.evaluate_log_density(counts, *values, **constants))
            cdf = np.minimum(total + probabilities.cumsum(axis=1), 1)
            # Rounding error can keep the sum below 1 for ever.
            is_last = counts >= self.compute_bounds(*values, **constants)[1]
            cdf[is_last | (cdf > 0.5) & (probabilities < _NEGLIGIBLE_PROBABILITY)] = 1
            yield start, cdf
            start, size, total = start + size, min(2 * size, _COUNT_BLOCK_SIZES[1]), cdf[:, -1:]


class _CdfTable:
    """Integrals of several densities, by adaptive Gauss-Legendre quadrature on shared panels.

    Args:
        density: Takes positions and the parameters.
        columns: The parameters, each (rows, 1).
    """

    def __init__(self, density: Callable[..., Floats], columns: Sequence[Floats]) -> None:
        self._density, self._columns = density, columns
        integrate = partial(self._integrate, [column[..., None] for column in columns])
        lower, upper = _INITIAL_EDGES[:-1], _INITIAL_EDGES[1:]
        masses, starts, accepted = integrate(lower, upper), [], []
        for depth in range(_MAX_PANEL_SPLITS + 1):
            middle = (lower + upper) / 2
            left, right = integrate(lower, middle), integrate(middle, upper)
            tolerance = _PANEL_TOLERANCE * masses + _NEGLIGIBLE_PROBABILITY
            split = (np.abs(left + right - masses) > tolerance).any(axis=0)
            split &= depth < _MAX_PANEL_SPLITS
            starts.append(lower[~split])
            accepted.append(masses[:, ~split])
            if not split.any():
                break
            lower, upper = np.r_[lower[split], middle[split]], np.r_[middle[split], upper[split]]
            masses = np.hstack([left[:, split], right[:, split]])
        order = np.argsort(np.concatenate(starts))
        self._starts = np.concatenate(starts)[order]
        self._cumulative = np.cumulative_sum(
            np.hstack(accepted)[:, order], axis=1, include_initial=True
        )

    def evaluate(self, positions: Floats, rows: Ints) -> Floats:
        """Return the CDF of each of `rows` at its element of `positions`."""
        positions = positions.clip(_INITIAL_EDGES[0], _INITIAL_EDGES[-1])
        panels = np.searchsorted(self._starts, positions, side="right") - 1
        columns = [column[rows] if len(column) > 1 else column for column in self._columns]
        partial_mass = self._integrate(columns, self._starts[panels], positions)
        cdf: Floats = (self._cumulative[rows, panels] + partial_mass) / self._cumulative[rows, -1]
        return cdf.clip(0, 1)

    def _integrate(self, columns: Sequence[Floats], lower: Floats, upper: Floats) -> Floats:
        radius = (upper - lower) / 2
        nodes = (lower + radius)[:, None] + radius[:, None] * _GAUSS_NODES
        return np.asarray(self._density(nodes, *columns) @ _GAUSS_WEIGHTS * radius)


@lru_cache(maxsize=32)  # A censored fit needs the same shapes at many locations and scales.
def _build_table(density: Callable[..., Floats], columns: tuple[bytes, ...]) -> _CdfTable:
    return _CdfTable(density, [np.frombuffer(column)[:, None] for column in columns])


def _map_batches(function: Callable[..., Floats], x: Floats, values: Sequence[Floats]) -> Floats:
    """Evaluate `function` on the broadcast of `x` and `values`, in batches of distinct values.

    It receives a vector of elements of `x`, the index of each one's row in the batch, and each of
    the batch's `values` as a column. So a table is built once for each distinct distribution.
    """
    stacked = np.stack(np.broadcast_arrays(*values), axis=-1)
    distinct, inverse = np.unique(stacked.reshape(-1, len(values)), axis=0, return_inverse=True)
    x, rows = np.broadcast_arrays(x, inverse.reshape(stacked.shape[:-1]))
    result = np.empty(x.shape)
    for first in range(0, len(distinct), _BATCH_SIZE):
        mask = (first <= rows) & (rows < first + _BATCH_SIZE)
        columns = distinct[first : first + _BATCH_SIZE].T[..., None]
        result[mask] = function(x[mask], rows[mask] - first, *columns)
    return result
