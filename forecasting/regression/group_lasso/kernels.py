"""Compiled operations on a group's columns, which are formed one row at a time and never stored.

A group partitions the rows into cells, one for each combination of its factors' levels, and gives
each cell one to three adjacent coefficients. Its Gram matrix is therefore block diagonal.

Notation: X_g is the matrix of group g and beta_g its coefficients. `a` and `b` are the level codes
of the group's two variables, and `u` and `v` their standardized values.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forecasting.core.arrays import Floats, Ints
from forecasting.core.jit import compile_kernel

# The kinds of group. A row contributes [1], [u], [1, v] or [u, v, uv] to its cell.
INDICATORS, LINEAR, SLOPES, PRODUCT = range(4)
CELL_WIDTHS = np.array([1, 1, 2, 3])

LANE_COUNT = 8  # Independent accumulators of a scatter-add; a power of two.
REWEIGHTING_ITERATIONS = 20
MAX_ROOT_ITERATIONS = 100
ROOT_TOLERANCE = 1e-13
DIVISION_GUARD = 1e-300  # Added to a denominator that can be exactly zero.

_kernel = compile_kernel(nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


# Numba accepts named tuples, but not dataclasses.
class GroupLayout(NamedTuple):
    """The structure of every group. Arrays have shape (groups,) unless stated.

    Attributes:
        kind: INDICATORS, LINEAR, SLOPES or PRODUCT.
        first: The index of the first variable, which is the factor in SLOPES.
        second: The index of the second variable. A main effect has -1: a factor of one level.
        stride: The first variable's level count, so that a row's cell is `a + stride * b`.
        start: The offset of each group's coefficients, then their total; shape (groups + 1,).
        center: The mean of uv in PRODUCT.
        scale: The multiplier of each of a cell's columns; shape (groups, 3).
    """

    kind: Ints
    first: Ints
    second: Ints
    stride: Ints
    start: Ints
    center: Floats
    scale: Floats


class StandardizedRows(NamedTuple):
    """Level codes and standardized values, each of shape (variables + 1, rows).

    Unused entries are zero, as is the last variable, which a main effect's index -1 selects.
    """

    codes: NDArray[np.uint32]
    values: Floats


@_kernel
def compute_product_moments(values: Floats, first: Ints, second: Ints) -> Floats:
    """Return each pair's mean of uv, and the norm of uv about that mean; shape (2, pairs)."""
    moments = np.empty((2, len(first)))
    for pair in range(len(first)):
        u, v = values[first[pair]], values[second[pair]]
        mean = sum_of_squares = 0.0
        for i in range(len(u)):
            mean += u[i] * v[i]
        mean /= len(u)
        for i in range(len(u)):
            sum_of_squares += (u[i] * v[i] - mean) ** 2
        moments[0, pair], moments[1, pair] = mean, np.sqrt(sum_of_squares)
    return moments


@_kernel
def _project_residuals(
    groups: GroupLayout, rows: StandardizedRows, g: int, residuals: Floats, out: Floats
) -> None:
    """Set `out` to X_g' residuals."""
    kind, scale = groups.kind[g], groups.scale[g]
    a, b = rows.codes[groups.first[g]], rows.codes[groups.second[g]]
    u, v = rows.values[groups.first[g]], rows.values[groups.second[g]]
    if kind in (INDICATORS, SLOPES):
        # Consecutive rows use separate lanes, so that no addition depends on the previous one.
        sums, stride = np.zeros((LANE_COUNT, len(out))), np.uint32(groups.stride[g])
        if kind == INDICATORS:
            for i in range(len(residuals)):
                sums[i & (LANE_COUNT - 1), a[i] + stride * b[i]] += residuals[i]
        else:
            for i in range(len(residuals)):
                lane, cell = i & (LANE_COUNT - 1), np.uint32(2) * a[i]
                residual, value = residuals[i], v[i]
                sums[lane, cell] += residual
                sums[lane, cell + np.uint32(1)] += residual * value
        for t in range(len(out)):
            out[t] = sums[:, t].sum()
    else:
        center = groups.center[g]
        sum_u = sum_v = sum_uv = 0.0
        for i in range(len(residuals)):
            sum_u += residuals[i] * u[i]
            sum_v += residuals[i] * v[i]
            sum_uv += residuals[i] * (u[i] * v[i] - center)
        out[0] = sum_u
        if kind == PRODUCT:
            out[1], out[2] = sum_v, sum_uv
    for t in range(len(out)):
        out[t] *= scale[t % CELL_WIDTHS[kind]]


@_kernel
def _add_group_effect(
    groups: GroupLayout, rows: StandardizedRows, g: int, beta: Floats, weights: Floats, out: Floats
) -> None:
    """Add weights * (X_g beta) to `out`. Overwrites `beta`."""
    kind, scale = groups.kind[g], groups.scale[g]
    a, b = rows.codes[groups.first[g]], rows.codes[groups.second[g]]
    u, v = rows.values[groups.first[g]], rows.values[groups.second[g]]
    for t in range(len(beta)):
        beta[t] *= scale[t % CELL_WIDTHS[kind]]
    if kind == INDICATORS:
        stride = np.uint32(groups.stride[g])
        for i in range(len(out)):
            out[i] += weights[i] * beta[a[i] + stride * b[i]]
    elif kind == SLOPES:
        for i in range(len(out)):
            cell = np.uint32(2) * a[i]
            out[i] += weights[i] * (beta[cell] + beta[cell + np.uint32(1)] * v[i])
    else:
        beta_u, center = beta[0], groups.center[g]
        beta_v, beta_uv = (beta[1], beta[2]) if kind == PRODUCT else (0.0, 0.0)
        for i in range(len(out)):
            effect = beta_u * u[i] + beta_v * v[i] + beta_uv * (u[i] * v[i] - center)
            out[i] += weights[i] * effect


@_kernel
def compute_gram_blocks(
    groups: GroupLayout, rows: StandardizedRows, group_indices: Ints, weights: Floats, out: Floats
) -> None:
    """Write the lower triangle of each cell's block of X_g' W X_g to `out`, (coefficients, 3)."""
    for g in group_indices:
        kind, scale = groups.kind[g], groups.scale[g]
        a, b = rows.codes[groups.first[g]], rows.codes[groups.second[g]]
        u, v = rows.values[groups.first[g]], rows.values[groups.second[g]]
        block = out[groups.start[g] : groups.start[g + 1]]
        block.fill(0.0)
        if kind == INDICATORS:
            stride = np.uint32(groups.stride[g])
            for i in range(len(weights)):
                block[a[i] + stride * b[i], 0] += weights[i]
        elif kind == SLOPES:
            for i in range(len(weights)):
                cell, weight, value = np.uint32(2) * a[i], weights[i], v[i]
                block[cell, 0] += weight
                block[cell + np.uint32(1), 0] += weight * value
                block[cell + np.uint32(1), 1] += weight * value * value
        else:
            center = groups.center[g]
            uu = vu = vv = pu = pv = pp = 0.0
            for i in range(len(weights)):
                p = u[i] * v[i] - center
                uu += weights[i] * u[i] * u[i]
                vu += weights[i] * v[i] * u[i]
                vv += weights[i] * v[i] * v[i]
                pu += weights[i] * p * u[i]
                pv += weights[i] * p * v[i]
                pp += weights[i] * p * p
            block[0, 0] = uu
            if kind == PRODUCT:
                block[1, 0], block[1, 1] = vu, vv
                block[2, 0], block[2, 1], block[2, 2] = pu, pv, pp
        for t in range(len(block)):
            for column in range(3):
                block[t, column] *= scale[t % CELL_WIDTHS[kind]] * scale[column]


@_kernel
def compute_scores(
    groups: GroupLayout, rows: StandardizedRows, group_indices: Ints, residuals: Floats
) -> Floats:
    """Return the score of each of `group_indices`: the norm of X_g' residuals."""
    scores = np.empty(len(group_indices))
    for index, g in enumerate(group_indices):
        gradient = np.empty(groups.start[g + 1] - groups.start[g])
        _project_residuals(groups, rows, g, residuals, gradient)
        scores[index] = _compute_norm(gradient)
    return scores


@_kernel
def sum_group_effects(
    groups: GroupLayout, rows: StandardizedRows, group_indices: Ints, beta: Floats
) -> Floats:
    """Return the sum of X_g beta_g over `group_indices`, shape (rows,)."""
    total, weights = np.zeros(rows.values.shape[1]), np.ones(rows.values.shape[1])
    for g in group_indices:
        group_beta = beta[groups.start[g] : groups.start[g + 1]].copy()
        _add_group_effect(groups, rows, g, group_beta, weights, total)
    return total


@_kernel
def _compute_norm(x: Floats) -> float:
    """Return the Euclidean norm, without the overhead of a BLAS call."""
    sum_of_squares = 0.0
    for value in x:
        sum_of_squares += value * value
    return float(np.sqrt(sum_of_squares))


@_kernel
def sweep_groups(
    groups: GroupLayout,
    rows: StandardizedRows,
    group_indices: Ints,
    eigenvalues: Floats,
    eigenvectors: Floats,
    penalty: float,
    tolerance: float,
    weights: Floats,
    residuals: Floats,
    beta: Floats,
) -> float:
    """Minimize over each of `group_indices` in turn, updating `beta` and `residuals` in place.

    Args:
        eigenvalues: Of the cells' Gram blocks, shape (coefficients,).
        eigenvectors: Of the same blocks, shape (coefficients, 3).
        penalty: The multiplier of each group's norm.
        tolerance: A group that violates its optimality condition by no more is not updated.
        weights: The Newton weights, shape (rows,).
        residuals: The weighted residuals, shape (rows,).

    Returns:
        The largest violation of any group, measured before its update.
    """
    max_violation = 0.0
    for g in group_indices:
        start, stop, width = groups.start[g], groups.start[g + 1], CELL_WIDTHS[groups.kind[g]]
        group_beta, d, q = beta[start:stop], eigenvalues[start:stop], eigenvectors[start:stop]
        size = len(group_beta)
        gradient, rotated = np.empty(size), np.zeros(size)
        _project_residuals(groups, rows, g, residuals, gradient)
        violation = _compute_violation(gradient, group_beta, penalty)
        max_violation = np.maximum(max_violation, violation)
        if violation <= tolerance:
            continue
        for t in range(size):
            cell = t - t % width
            for c in range(width):
                rotated[t] += q[t, c] * (gradient[cell + c] + d[t] * group_beta[cell + c])
        norm = _solve_group_norm(rotated, d, penalty)
        decrease = gradient  # Reuses the buffer.
        for t in range(size):
            decrease[t], group_beta[t] = group_beta[t], 0.0
        for t in range(size):
            cell, coordinate = t - t % width, rotated[t] * norm / (d[t] * norm + penalty)
            for c in range(width):
                group_beta[cell + c] += q[t, c] * coordinate
        for t in range(size):
            decrease[t] -= group_beta[t]
        _add_group_effect(groups, rows, g, decrease, weights, residuals)
    return max_violation


@_kernel
def _compute_violation(gradient: Floats, beta: Floats, penalty: float) -> float:
    """Return the distance from `gradient` to the subdifferential of penalty * |beta|."""
    norm = _compute_norm(beta)
    if norm == 0:
        return max(_compute_norm(gradient) - penalty, 0.0)
    sum_of_squares = 0.0
    for t in range(len(beta)):
        sum_of_squares += (gradient[t] - penalty * beta[t] / norm) ** 2
    return float(np.sqrt(sum_of_squares))


@_kernel
def _solve_group_norm(v: Floats, d: Floats, penalty: float) -> float:
    """Return the norm h of the minimizer of b' diag(d) b / 2 - v'b + penalty |b|.

    h solves f(h) = |v / (d h + penalty)| = 1. Since 1/f is concave and nearly linear, Newton's
    method converges monotonically from zero in a few iterations.
    """
    h = 0.0
    for _ in range(MAX_ROOT_ITERATIONS):
        f_squared = slope = 0.0
        for t in range(len(v)):
            term = (v[t] / (d[t] * h + penalty)) ** 2
            f_squared += term
            slope += term * d[t] / (d[t] * h + penalty)
        if f_squared < 1 + ROOT_TOLERANCE:
            break
        h += f_squared * (np.sqrt(f_squared) - 1) / slope
    return h


@_kernel
def redistribute_main_effects(
    groups: GroupLayout, level_counts: Ints, group_indices: Ints, beta: Floats
) -> float:
    """Reduce the penalty of `beta` in place, and return the amount to add to the intercept.

    A main effect can lie in its variable's own group or in any of its pairs. Moving it between
    them leaves the fit unchanged, and coordinate descent, which updates one group at a time,
    converges very slowly in those directions. This update needs no pass over the rows.

    An effect is a variable's slope or one of its levels. A group adds s * p to an effect, where s
    is a column scale and p is the mean of a slice of m evenly spaced coefficients. For fixed group
    norms h, minimizing sum(m p^2 / h) with each effect's total fixed makes p proportional to
    h s / m. The norms are then updated, and the step is repeated.
    """
    offsets = np.cumsum(level_counts) - level_counts
    # (group, effect, scale column, first index, step, m). The sliced literal types the list.
    slices = [(0, 0, 0, 0, 0, 0)][:0]
    intercept_shift = 0.0
    for g in group_indices:
        kind, j, k, start = groups.kind[g], groups.first[g], groups.second[g], groups.start[g]
        first_count, width = level_counts[j], 2 if kind == SLOPES else 1
        if kind in (INDICATORS, SLOPES):
            indicators = beta[start : groups.start[g + 1] : width]
            mean = indicators.mean()
            indicators -= mean
            intercept_shift += groups.scale[g, 0] * mean
        second_count = level_counts[k] if kind == INDICATORS and k >= 0 else 1
        for level in range(first_count):
            index = start + width * level
            slices.append((g, offsets[j] + level, 0, index, first_count, second_count))
        if kind == INDICATORS and k >= 0:
            for level in range(second_count):
                index = start + first_count * level
                slices.append((g, offsets[k] + level, 0, index, 1, first_count))
        elif kind in (SLOPES, PRODUCT):
            slices.append((g, offsets[k], 1, start + 1, 2, first_count))

    squared_norms, effect_totals = np.zeros(len(groups.kind)), np.zeros(level_counts.sum())
    for g in group_indices:
        squared_norms[g] = (beta[groups.start[g] : groups.start[g + 1]] ** 2).sum()
    initial_means = np.empty(len(slices))
    for i, (g, effect, column, index, step, m) in enumerate(slices):
        initial_means[i] = beta[index : index + step * m : step].mean()
        effect_totals[effect] += groups.scale[g, column] * initial_means[i]

    means, weights = initial_means.copy(), np.empty(len(slices))
    for _ in range(REWEIGHTING_ITERATIONS):
        normalizers = np.full(len(effect_totals), DIVISION_GUARD)
        for i, (g, effect, column, _, _, m) in enumerate(slices):
            weights[i] = np.sqrt(max(squared_norms[g], 0.0)) * groups.scale[g, column] / m
            normalizers[effect] += weights[i] * groups.scale[g, column]
        for i, (g, effect, _, _, _, m) in enumerate(slices):
            mean = weights[i] / normalizers[effect] * effect_totals[effect]
            squared_norms[g] += m * (mean**2 - means[i] ** 2)
            means[i] = mean

    for i, (_, _, _, index, step, m) in enumerate(slices):
        beta[index : index + step * m : step] += means[i] - initial_means[i]
    return intercept_shift
