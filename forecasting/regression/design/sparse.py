"""A sparse design matrix X, with the products that fitting needs.

A column with few distinct values, such as the hour, is factored out of X. Among rows with the same
hour, s(hour) is a constant, s(hour, by=x) is a multiple of x, and te(hour, x) is a spline of x
alone. So each group of rows has a reduced design Z with far fewer columns, and exactly

    X[row, j] = Z[row, sources[j]] * multipliers[group of row, j].

A product with X then costs one with Z, plus an expansion for each group.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from forecasting.core.arrays import Floats, Ints
from forecasting.regression.design import kernels
from forecasting.regression.design.basis import Basis
from forecasting.regression.design.columns import ColumnReader
from forecasting.regression.design.dense import evaluate_dense_spline
from forecasting.regression.design.layout import BasisLayout, BasisSegment

_COLUMN_PADDING = 3  # The last quad of a row may extend this far past the last column.
_EXPANSION_COST = 8  # heuristic cost of expanding one element, relative to one product in X'WX


class Design:
    """The design matrix of `bases` on the rows of `columns`, with shape (row_count, size)."""

    def __init__(self, bases: Sequence[Basis], columns: ColumnReader) -> None:
        reduced_bases, groups, self._sources, self._multipliers = group_rows(bases, columns)
        layout = BasisLayout(reduced_bases)
        lanes, quad_count = _assign_lanes(layout.segments)
        self.row_count, self.size = columns.row_count, len(self._sources)
        self._width = layout.size + _COLUMN_PADDING
        order = np.argsort(groups, kind="stable")
        self._order = order if len(self._multipliers) > 1 else slice(None)
        self._starts = np.zeros((self.row_count, quad_count), dtype=np.uint32)
        self._values = np.zeros((self.row_count, quad_count, 4))
        inputs = layout.compute_inputs(columns)
        kernels.fill_quads(layout.segment_array, lanes, order, *inputs, self._starts, self._values)
        ends = np.cumsum(np.bincount(groups, minlength=1))
        self._groups = [
            (self._starts[rows], self._values[rows], rows)
            for rows in map(slice, [0, *ends[:-1]], ends, strict=True)
        ]
        # The index of each multiplier in a flattened (groups, width) array.
        self._flat_indices = self._sources + self._width * np.arange(len(ends))[:, None]

    def multiply_vector(self, coefficients: Floats) -> Floats:
        """Return X `coefficients`: (size,) to (rows,)."""
        scaled = (self._multipliers * coefficients).ravel()
        totals = np.bincount(self._flat_indices.ravel(), scaled, len(self._groups) * self._width)
        reduced = totals.reshape(-1, self._width)
        grouped, result = np.empty((2, self.row_count))
        for (starts, values, rows), group_coefficients in zip(self._groups, reduced, strict=True):
            kernels.multiply_vector(starts, values, group_coefficients, grouped[rows])
        result[self._order] = grouped
        return np.asarray(result)

    def multiply_transposed(self, vector: Floats) -> Floats:
        """Return X' `vector`: (rows,) to (size,)."""
        grouped, totals = vector[self._order], np.zeros((len(self._groups), self._width))
        for (starts, values, rows), group_totals in zip(self._groups, totals, strict=True):
            kernels.add_transposed(starts, values, grouped[rows], group_totals)
        return np.asarray((totals.ravel()[self._flat_indices] * self._multipliers).sum(axis=0))

    def compute_gram(self, weights: Floats) -> Floats:
        """Return X' diag(`weights`) X: (rows,) to (size, size)."""
        grouped, half = weights[self._order], np.zeros((self.size, self.size))
        for (starts, values, rows), multipliers in zip(
            self._groups, self._multipliers, strict=True
        ):
            reduced = np.zeros((self._width, self._width))
            kernels.add_half_gram(starts, values, grouped[rows], reduced)
            kernels.add_expanded(reduced, self._sources, multipliers, half)
        return half + half.T

    def to_dense(self) -> Floats:
        """Return X as a dense array, (rows, size)."""
        reduced = np.zeros((self.row_count, self._width))
        indices = np.arange(self.row_count)[:, None, None], self._starts[..., None] + np.arange(4)
        np.add.at(reduced, indices, self._values)
        matrix = np.empty((self.row_count, self.size))
        sizes = [len(starts) for starts, _, _ in self._groups]
        matrix[self._order] = reduced[:, self._sources] * self._multipliers.repeat(sizes, axis=0)
        return matrix


class RowGrouping(NamedTuple):
    """The bases of Z, and the expansion from Z to X."""

    bases: list[Basis]
    groups: Ints  # (rows,)
    sources: Ints  # (columns of X,)
    multipliers: Floats  # (groups, columns of X)


def group_rows(bases: Sequence[Basis], columns: ColumnReader) -> RowGrouping:
    """Group the rows of `columns` by the column that most splines of `bases` read.

    There is a single group if grouping would not make X'WX cheaper.
    """
    use_counts = Counter(spline.column for basis in bases for spline in basis.splines)
    for key, use_count in use_counts.most_common(1):
        if use_count > 1:
            values, groups = np.unique(columns.read_numbers(key), return_inverse=True)
            reduced = _reduce_bases(bases, key)
            cost = len(values) * sum(b.size for b in reduced) * sum(b.size for b in bases)
            row_saving = _count_nonzeros(bases) ** 2 - _count_nonzeros(reduced) ** 2
            if _EXPANSION_COST * cost < columns.row_count * row_saving:
                return RowGrouping(reduced, groups, *_build_expansion(bases, reduced, key, values))
    reduced, groups = _reduce_bases(bases, None), np.zeros(columns.row_count, dtype=np.int64)
    return RowGrouping(reduced, groups, *_build_expansion(bases, reduced, None, np.zeros(1)))


def _count_nonzeros(bases: Sequence[Basis]) -> int:
    """Count the nonzero values in one row."""
    return sum(len(basis.slopes) * basis.width << 2 * len(basis.splines) for basis in bases)


def _split_basis(basis: Basis, key: str | None) -> list[Basis]:
    """Return one basis for each slope, without the splines of column `key`."""
    splines = tuple(spline for spline in basis.splines if spline.column != key)
    return [Basis((slope,), basis.factors, splines, basis.expansions) for slope in basis.slopes]


def _reduce_bases(bases: Sequence[Basis], key: str | None) -> list[Basis]:
    """Return the distinct bases of Z, with single columns first so that they share quads."""
    parts = dict.fromkeys([*_split_basis(basis, key) for basis in bases])
    return sorted(parts, key=lambda part: bool(part.factors or part.splines))


def _build_expansion(
    bases: Sequence[Basis], reduced: list[Basis], key: str | None, values: Floats
) -> tuple[Ints, Floats]:
    """Return `sources` and `multipliers` for the groups in which column `key` has `values`."""
    offsets = dict(zip(reduced, accumulate((b.size for b in reduced), initial=0), strict=False))
    sources, multipliers = [], []
    for basis in bases:
        shape = [basis.width * basis.cell_count, *(spline.size for spline in basis.splines)]
        reduced_shape, multiplier = shape.copy(), np.ones((len(values), *shape))
        for axis, spline in enumerate(basis.splines, start=1):
            if spline.column == key:
                reduced_shape[axis] = 1
                other_axes = tuple(1 + other for other in range(len(shape)) if other != axis)
                multiplier *= np.expand_dims(evaluate_dense_spline(spline, values), other_axes)
        for part in _split_basis(basis, key):
            indices = offsets[part] + np.arange(part.size).reshape(reduced_shape)
            sources.append(np.broadcast_to(indices, shape).ravel())
            multipliers.append(multiplier.reshape(len(values), -1))
    return np.concatenate(sources), np.concatenate(multipliers, axis=1)


def _assign_lanes(segments: Sequence[BasisSegment]) -> tuple[Ints, int]:
    """Return the first lane of each segment in a row of quads, and the number of quads."""
    lanes, end, follows_scalar = [], 0, False
    for segment in segments:
        is_scalar = not segment.cell and not segment.inner
        lanes.append(end if is_scalar and follows_scalar else -(-end // 4) * 4)
        end = lanes[-1] + (16 if segment.outer else 4 if segment.inner else 1)
        follows_scalar = is_scalar
    return np.array(lanes), -(-end // 4)
