"""Reparameterize a term so that it is identifiable and all of its penalties are diagonal."""

import math
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression.design.basis import (
    CONSTANT_TOLERANCE,
    Basis,
    Slope,
    Spline,
    build_uneven_splines,
)
from forecasting.regression.design.columns import ColumnReader
from forecasting.regression.design.dense import evaluate_dense_spline
from forecasting.regression.design.sparse import Design
from forecasting.regression.formula.smooths import count_polynomials
from forecasting.regression.formula.terms import Margin, Term

_NULL_SPACE_PENALTY_RATIO = 0.1  # to the least positive eigenvalue, as in mgcv's "cs" and "ts"


class Reparameterization(NamedTuple):
    """Basis coefficients are `transform @ free`, and penalty j is `penalties[j] @ free**2`."""

    transform: Floats  # (basis size, free coefficients)
    penalties: Floats  # (penalties, free coefficients)


def reparameterize_term(
    term: Term, basis: Basis, means: Floats, columns: ColumnReader, weights: Floats, *, center: bool
) -> Reparameterization:
    """Apply a term's constraints, and diagonalize its penalties.

    Smooths and factors have zero mean over the training rows unless a number multiplies them.
    Multipliers are scaled to a mean square of 1, so penalties do not depend on their units.

    Args:
        term: The specification.
        basis: Its learned basis.
        means: The weighted mean of each basis column, (basis size,).
        columns: The training rows.
        weights: Likelihood weights, (rows,).
        center: Whether an earlier term spans the constant, so that a factor must not.
    """
    if term.margins:
        smooth = _reparameterize_smooth(term, basis, means, columns, weights)
        transform, penalties = _repeat_for_cells(smooth, basis)
        if term.shrink:
            penalties = np.vstack([penalties, np.ones(transform.shape[1])])
    elif basis.expansions:
        columns_rms = [_compute_rms(e.compute_values(columns), weights) for e in basis.expansions]
        magnitudes = reduce(np.outer, columns_rms).ravel()
        scales = _invert_magnitudes(magnitudes)
        transform, penalties = np.diag(scales.repeat(basis.cell_count)), np.zeros((0, basis.size))
    else:
        is_factor = term.kind == "product" and basis.is_categorical
        transform = _compute_null_space(means) if is_factor and center else np.eye(basis.size)
        penalties = np.ones((len(term.sp), transform.shape[1]))
    if not basis.multipliers:
        return Reparameterization(transform, penalties)
    magnitudes = np.array([_compute_magnitude(slope, columns, weights) for slope in basis.slopes])
    if term.alike:
        magnitudes[:] = np.sqrt(np.mean(magnitudes**2))
    row_scales = _invert_magnitudes(magnitudes).repeat(len(transform) // len(magnitudes))
    return Reparameterization(transform * row_scales[:, None], penalties)


def _compute_magnitude(slope: Slope, columns: ColumnReader, weights: Floats) -> float:
    """Return the root mean square of a multiplier, or zero if that is only rounding error."""
    rms = slope.compute_rms(columns, weights)
    return rms if rms > CONSTANT_TOLERANCE * abs(slope.center) else 0.0


def _invert_magnitudes(magnitudes: Floats) -> Floats:
    """A scale of zero removes a column that is all zeros from the model."""
    return np.array([1 / value if value else 0.0 for value in magnitudes.tolist()])


def _compute_rms(values: Floats, weights: Floats) -> Floats:
    return np.asarray(np.sqrt(weights @ values**2 / weights.sum()))


def _repeat_for_cells(smooth: Reparameterization, basis: Basis) -> Reparameterization:
    """Give each cell of the factors its own copy of `smooth`, with shared penalties."""
    if (count := basis.cell_count) == 1:
        return smooth
    transform = np.kron(np.eye(count), smooth.transform)
    if basis.expansions:  # Their axis precedes the factors'.
        transform = transform[np.arange(basis.size).reshape(count, -1).T.ravel()]
    return Reparameterization(transform.astype(np.float64), np.tile(smooth.penalties, count))


def _reparameterize_smooth(
    term: Term, basis: Basis, means: Floats, columns: ColumnReader, weights: Floats
) -> Reparameterization:
    if term.is_thin_plate:
        transform, penalties = _scale_thin_plate(term, basis, columns, weights)
        pooled_means = means.reshape(-1, basis.cell_count).sum(axis=1)
    else:
        margins = [
            _reparameterize_margin(term, margin, spline, columns, weights)
            for margin, spline in zip(term.margins, basis.splines, strict=True)
        ]
        transform, penalties = margins[0] if len(margins) == 1 else _build_tensor_product(*margins)
        pooled_means = means.reshape(basis.cell_count, -1).sum(axis=0)
    if term.penalizes_null_space:
        floor = _NULL_SPACE_PENALTY_RATIO * penalties[penalties > 0].min()
        penalties = penalties.clip(floor)
    if term.kind == "fs":
        penalties = np.vstack([penalties, np.eye(len(term.sp) - 1 - term.shrink, len(transform))])
    if term.kind != "smooth" or basis.multipliers:
        return Reparameterization(transform, penalties)
    # The first coordinate is the constant, so it centers the others without changing their penalty.
    averages = pooled_means @ transform
    centered = transform[:, 1:] - transform[:, :1] * (averages[1:] / averages[0])
    return Reparameterization(centered, penalties[:, 1:])


def _scale_thin_plate(
    term: Term, basis: Basis, columns: ColumnReader, weights: Floats
) -> Reparameterization:
    """Give each column a mean square of 1; see `learn_thin_plate` for its penalty."""
    scales = 1 / _compute_rms(basis.expansions[0].compute_values(columns), weights)
    null_size = count_polynomials(len(term.margins), term.margins[0].order)
    is_penalized = np.arange(len(scales)) >= null_size
    return Reparameterization(np.diag(scales), (is_penalized * scales**2)[None])


def _reparameterize_margin(
    term: Term, margin: Margin, spline: Spline, columns: ColumnReader, weights: Floats
) -> Reparameterization:
    if margin.basis == "ad":
        return _build_adaptive_penalties(margin.k, len(term.sp) - term.shrink)
    if spline.breaks:
        diagonal = _diagonalize_curvature(spline)
    else:
        diagonal = _diagonalize_penalty(margin.k, margin.order, margin.cyclic)
    return _center_margin(diagonal, spline, columns, weights) if term.kind == "ti" else diagonal


def _build_tensor_product(
    outer: Reparameterization, inner: Reparameterization
) -> Reparameterization:
    (outer_values,), (inner_values,) = outer.penalties, inner.penalties
    eigenvalues = [outer_values.repeat(len(inner_values)), np.tile(inner_values, len(outer_values))]
    transform = outer.transform[:, None, :, None] * inner.transform[:, None]
    return Reparameterization(transform.reshape(-1, len(eigenvalues[0])), np.array(eigenvalues))


@lru_cache(maxsize=64)
def _diagonalize_penalty(k: int, order: int, cyclic: bool) -> Reparameterization:
    """Return the eigenvectors of a difference penalty: the constant, then by rising eigenvalue."""
    wrapped = np.eye(k)[np.arange(k + order * cyclic) % k]
    differences = np.diff(wrapped, order, axis=0)
    # Subtracting 1/k separates the constant from the other unpenalized polynomials.
    eigenvalues, vectors = np.linalg.eigh(differences.T @ differences - 1 / k)
    eigenvalues[: 1 if cyclic else order] = 0
    return Reparameterization(vectors[np.arange(k + 3 * cyclic) % k], eigenvalues[None].clip(0))


def _diagonalize_curvature(spline: Spline) -> Reparameterization:
    """Diagonalize the integrated squared second derivative of a natural or cyclic cubic spline.

    As in mgcv's "cr" and "cc", the coordinates are orthonormal in the values at the knots. The unit
    of length is the mean interval.
    """
    breaks, count = np.array(spline.breaks), spline.intervals
    splines = build_uneven_splines(spline.breaks, spline.cyclic)
    curvatures = splines(breaks, 2) / count**2
    if spline.cyclic:
        wrap = np.eye(count)[np.arange(spline.size) % count]
        interpolation = wrap @ np.linalg.inv(splines(breaks[:-1]) @ wrap)
        null_basis = np.ones((count, 1))
    else:
        interpolation = np.linalg.inv(np.vstack([splines(breaks), curvatures[[0, -1]]]))[:, :-2]
        null_basis = np.vander(breaks, 2, increasing=True)
    null_size = null_basis.shape[1]
    vectors = np.linalg.qr(null_basis, mode="complete").Q
    # The second derivative is linear on each interval, so its square has this exact integral.
    left, right, widths = curvatures[:-1], curvatures[1:], count * np.diff(breaks)[:, None]
    root = np.vstack([np.sqrt(widths / 4) * (left + right), np.sqrt(widths / 12) * (left - right)])
    _, singular_values, rotation = np.linalg.svd(root @ interpolation @ vectors[:, null_size:])
    vectors[:, null_size:] = vectors[:, null_size:] @ rotation[::-1].T
    eigenvalues = np.pad(singular_values[::-1] ** 2, (null_size, 0))
    return Reparameterization(interpolation @ vectors, eigenvalues[None])


def _build_adaptive_penalties(k: int, count: int) -> Reparameterization:
    """Take second differences as coordinates, and weight their squares by `count` B-splines."""
    null_basis = _diagonalize_penalty(k, 2, False).transform[:, :2]
    transform = np.hstack([null_basis, np.linalg.pinv(np.diff(np.eye(k), 2, axis=0))])
    local_weights = evaluate_dense_spline(
        Spline("", 0, 1, count - 3, False), np.linspace(0, 1, k - 2)
    )
    return Reparameterization(transform, np.pad(local_weights.T, ((0, 0), (2, 0))))


def _center_margin(
    margin: Reparameterization, spline: Spline, columns: ColumnReader, weights: Floats
) -> Reparameterization:
    """Diagonalize the penalty among zero-mean splines; orthonormal, as in mgcv's ti()."""
    transform, penalties = margin
    totals = Design([Basis(splines=(spline,))], columns).multiply_transposed(weights)
    null_space = _compute_null_space(totals @ transform)
    eigenvalues, vectors = np.linalg.eigh(null_space.T * penalties @ null_space)
    eigenvalues[: np.count_nonzero(penalties == 0) - 1] = 0
    return Reparameterization(transform @ null_space @ vectors, eigenvalues[None].clip(0))


def _compute_null_space(vector: Floats) -> Floats:
    """Return orthonormal vectors that are orthogonal to `vector`, by a Householder reflection."""
    normal = vector.copy()
    normal[0] += math.copysign(math.sqrt(vector @ vector), vector[0])
    reflection: Floats = np.eye(len(vector)) - normal[:, None] * (2 / (normal @ normal) * normal)
    return reflection[:, 1:]
