"""Evaluate a basis as a dense matrix, which for a small design is faster than `sparse`."""

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression.design import kernels
from forecasting.regression.design.basis import Basis, Spline
from forecasting.regression.design.columns import ColumnReader


def evaluate_dense_basis(basis: Basis, columns: ColumnReader) -> Floats:
    """Return the transposed design of `basis` on the rows of `columns`, (size, rows)."""
    parts = [expansion.compute_values(columns).T for expansion in basis.expansions]
    for factor in basis.factors:
        parts.append(
            1.0 * (factor.encode_levels(columns) == np.arange(len(factor.levels))[:, None])
        )
    parts += [evaluate_dense_spline(s, columns.read_numbers(s.column)).T for s in basis.splines]
    if basis.multipliers or not parts:
        parts.insert(0, np.array([slope.compute_values(columns) for slope in basis.slopes]))
    product, *others = parts
    for part in others:
        product = (product[:, None] * part).reshape(-1, columns.row_count)
    return product


def evaluate_dense_spline(spline: Spline, x: Floats) -> Floats:
    """Return every B-spline of `spline` at `x`, (points, size)."""
    first, values = np.empty(len(x), dtype=np.int64), np.empty((len(x), 4))
    spline.evaluate_sparse(x, first, values)
    matrix = np.zeros((len(x), spline.size))
    kernels.scatter_splines(first, values, matrix)
    return matrix
