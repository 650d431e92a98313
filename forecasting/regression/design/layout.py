"""Flatten bases and a table into the arrays that the kernels read."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from forecasting.core.arrays import Floats, Ints
from forecasting.regression.design import kernels
from forecasting.regression.design.basis import Basis, Factor, Slope, Spline
from forecasting.regression.design.columns import ColumnReader
from forecasting.regression.design.expansions import Expansion


class BasisSegment(NamedTuple):
    """The consecutive coefficients, from `offset`, that share a slope and expansion columns.

    `slope`, `cell`, `outer` and `inner` index the arrays of `KernelInputs`, where index 0 means
    absent. A single spline is the inner one, and a tensor product has both.
    """

    offset: int
    slope: int
    cell: int
    outer: int
    inner: int
    outer_size: int
    inner_size: int


class KernelInputs(NamedTuple):
    """Each distinct multiplier, factor combination and spline, evaluated on a table."""

    slopes: Floats  # (slopes, rows)
    cells: Ints  # (factor combinations, rows); negative where a level is unseen
    first: Ints  # (splines, rows): the index of the first nonzero B-spline
    splines: Floats  # (splines, rows, 4): its value and those of the next three


class BasisLayout:
    """The concatenation of `bases`, with the components that they share evaluated once.

    Attributes:
        segments: One for each slope and expansion column of each basis, in coefficient order.
        segment_array: The same as integers, (segments, fields).
        size: The total number of coefficients.
    """

    def __init__(self, bases: Sequence[Basis]) -> None:
        self._slopes: dict[tuple[Slope, tuple[tuple[Expansion, int], ...]], int] = {
            (Slope(), ()): 0
        }
        self._cells: dict[tuple[Factor, ...], int] = {(): 0}
        self._splines: dict[Spline | None, int] = {None: 0}
        self.segments: list[BasisSegment] = []
        self.size = 0
        for basis in bases:
            outer, inner = (None, None, *basis.splines)[-2:]
            splines = _assign_index(self._splines, outer), _assign_index(self._splines, inner)
            sizes = outer.size if outer else 1, inner.size if inner else 1
            cell = _assign_index(self._cells, basis.factors)
            choices = [[(e, index) for index in range(e.size)] for e in basis.expansions]
            for multiplier in product(basis.slopes, product(*choices)):
                slope_index = _assign_index(self._slopes, multiplier)
                self.segments.append(BasisSegment(self.size, slope_index, cell, *splines, *sizes))
                self.size += basis.cell_count * math.prod(sizes)
        field_count = len(BasisSegment._fields)
        self.segment_array = np.array(self.segments, np.int64).reshape(-1, field_count)
        self._basis_count = len(bases)
        segment_counts = [len(basis.slopes) * basis.width for basis in bases]
        self._basis_indices = np.repeat(np.arange(len(bases)), segment_counts)

    def compute_inputs(self, columns: ColumnReader) -> KernelInputs:
        """Evaluate the distinct components on the rows of `columns`."""
        slopes = np.empty((len(self._slopes), columns.row_count))
        for (slope, expansion_columns), index in self._slopes.items():
            slopes[index] = slope.compute_values(columns)
            for expansion, column_index in expansion_columns:
                slopes[index] *= expansion.compute_values(columns)[:, column_index]
        cells = np.zeros((len(self._cells), columns.row_count), dtype=np.int64)
        for factors, index in self._cells.items():
            for factor in factors:
                codes = factor.encode_levels(columns)
                # A negative cell stays negative, so an unseen level of any factor marks the row.
                cells[index] = np.where(codes < 0, -1, cells[index] * len(factor.levels) + codes)
        first = np.zeros((len(self._splines), columns.row_count), dtype=np.int64)
        values = np.empty((*first.shape, 4))
        values[0] = 1
        for spline, index in self._splines.items():
            if spline:
                spline.evaluate_sparse(
                    columns.read_numbers(spline.column), first[index], values[index]
                )
        return KernelInputs(slopes, cells, first, values)

    def evaluate_bases(self, columns: ColumnReader, coefficients: Floats, *, split: bool) -> Floats:
        """Multiply the bases by their coefficients, without building a design matrix.

        Args:
            columns: The rows to evaluate.
            coefficients: Shape (size,).
            split: Return each basis separately, (bases, rows), instead of their sum, (1, rows).

        Raises:
            ValueError: `coefficients` has the wrong shape.
        """
        if coefficients.shape != (self.size,):
            raise ValueError(f"Expected {self.size} coefficients, not {coefficients.shape}.")
        totals = np.zeros((self._basis_count if split else 1, columns.row_count))
        inputs, targets = self.compute_inputs(columns), self._basis_indices * split
        kernels.sum_segments(self.segment_array, *inputs, coefficients, targets, totals)
        return totals


def _assign_index[Key](indices: dict[Key, int], key: Key) -> int:
    return indices.setdefault(key, len(indices))
