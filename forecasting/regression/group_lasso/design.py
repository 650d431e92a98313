"""The groups of a problem and their scaling, estimated once from the training rows."""

from dataclasses import dataclass

import numpy as np

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.regression.group_lasso import kernels
from forecasting.regression.group_lasso.kernels import CELL_WIDTHS, GroupLayout, StandardizedRows

RELATIVE_ROUNDING_ERROR = 1e-12  # A smaller relative difference is treated as zero.


@dataclass(frozen=True, kw_only=True)
class GroupDesign:
    """One group for each variable and then for each pair, each of Frobenius norm 1.

    Attributes:
        level_counts: Of each variable; 1 for a numeric variable.
        means: Of each variable.
        scales: (x - mean) * scale has norm 1. The scale of a constant or a factor is 0.
        groups: The layout of the groups and their coefficients.
    """

    level_counts: Ints
    means: Floats
    scales: Floats
    groups: GroupLayout

    def standardize_rows(self, x: Floats) -> StandardizedRows:
        """Return the kernels' form of `x`, shape (variables, rows)."""
        return _standardize_rows(x, self.level_counts, self.means, self.scales)

    def compute_norms(self, beta: Floats) -> Floats:
        """Return the norm of each group's coefficients in `beta`, shape (groups,)."""
        return np.sqrt(np.add.reduceat(beta**2, self.groups.start[:-1]))

    def sum_effects(self, rows: StandardizedRows, beta: Floats) -> Floats:
        """Return X beta, shape (rows,)."""
        active_groups = np.flatnonzero(self.compute_norms(beta))
        return kernels.sum_group_effects(self.groups, rows, active_groups, beta)

    def find_coefficient_indices(self, group_indices: Ints) -> Ints:
        """Return the indices of these groups' coefficients, concatenated."""
        starts = self.groups.start[group_indices]
        sizes = self.groups.start[group_indices + 1] - starts
        offsets = np.repeat(starts - (sizes.cumsum() - sizes), sizes)
        return np.asarray(offsets + np.arange(len(offsets)))


def build_group_design(x: Floats, level_counts: Ints, pairs: Ints) -> GroupDesign:
    """Lay out and scale the groups.

    Args:
        x: The training values and level codes, shape (variables, rows).
        level_counts: Of each variable; 1 for a numeric variable.
        pairs: The variable indices of each allowed interaction, shape (pairs, 2).
    """
    variable_count, row_count = x.shape
    means = x.mean(axis=1)
    is_scalable = (level_counts == 1) & (np.ptp(x, axis=1) > 0)
    scales = _invert_where(np.linalg.norm(x - means[:, None], axis=1), is_scalable)

    factor_is_second = (level_counts[pairs[:, 0]] == 1) & (level_counts[pairs[:, 1]] > 1)
    pairs = np.where(factor_is_second[:, None], pairs[:, ::-1], pairs)
    first = np.concatenate([np.arange(variable_count), pairs[:, 0]])
    second = np.concatenate([np.full(variable_count, -1), pairs[:, 1]])
    stride, second_counts = level_counts[first], np.append(level_counts, 1)[second]
    kind = np.select(
        [(stride > 1) & ((second < 0) | (second_counts > 1)), second < 0, stride > 1],
        [kernels.INDICATORS, kernels.LINEAR, kernels.SLOPES],
        kernels.PRODUCT,
    )
    start = np.concatenate([[0], np.cumsum(stride * second_counts * CELL_WIDTHS[kind])])

    indicator_scale = row_count**-0.5
    scale = np.array([[indicator_scale, 0, 0], [1, 0, 0], [indicator_scale, 1, 0], [1, 1, 1]])[kind]
    scale /= np.sqrt(CELL_WIDTHS[kind])[:, None]
    center, products = np.zeros(len(kind)), kind == kernels.PRODUCT
    z = _standardize_rows(x, level_counts, means, scales).values
    center[products], norms = kernels.compute_product_moments(z, first[products], second[products])
    scale[products, 2] *= _invert_where(norms, norms > RELATIVE_ROUNDING_ERROR * indicator_scale)
    groups = GroupLayout(kind, first, second, stride, start, center, scale)
    return GroupDesign(level_counts=level_counts, means=means, scales=scales, groups=groups)


def _invert_where(values: Floats, mask: Bools) -> Floats:
    return np.divide(1, values, out=np.zeros_like(values), where=mask)


def _standardize_rows(
    x: Floats, level_counts: Ints, means: Floats, scales: Floats
) -> StandardizedRows:
    shape = (len(x) + 1, x.shape[1])
    rows = StandardizedRows(np.zeros(shape, np.uint32), np.zeros(shape))
    rows.codes[:-1][level_counts > 1] = x[level_counts > 1]
    rows.values[:-1] = (x - means[:, None]) * scales[:, None]
    return rows
