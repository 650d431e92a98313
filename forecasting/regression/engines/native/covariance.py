"""The posterior covariance of all the coefficients of a fit, from the joint Fisher information."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.linalg import lapack

from forecasting.core.arrays import Floats
from forecasting.core.errors import InputError
from forecasting.regression.design.model_matrix import build_slices
from forecasting.regression.engines.native.block import ParameterBlock
from forecasting.regression.engines.native.solver import ScoringSolver
from forecasting.regression.family import Family

MAX_JOINT_COEFFICIENTS = 8000  # The joint information is dense: half a gigabyte a copy.
_DAMPING = 1e-8  # keeps it positive definite where two parameters are exactly confounded


def check_joint_size(family: Family, blocks: Sequence[ParameterBlock]) -> None:
    """Raise InputError if the joint information of `blocks` in `family` is too large to invert."""
    count = sum(len(block.coefficients) for block in blocks)
    if count > MAX_JOINT_COEFFICIENTS and not family.orthogonal:
        raise InputError(
            f"Standard errors of family {family.name} are limited to {MAX_JOINT_COEFFICIENTS:,} "
            f"coefficients over all formulas, and the model has {count:,}. "
            "Use fewer levels, a smaller k, or standard_errors=False."
        )


def compute_covariance_roots(solver: ScoringSolver) -> list[Floats]:
    """Return R_j for each block j of `solver`, such that R_j'R_j is its marginal covariance.

    In an orthogonal family the blocks are uncorrelated. In any other, R_j'R_k is the covariance
    between blocks j and k. Each block's X'WX is then refreshed, and R_j is NaN if the joint
    information is not positive definite.
    """
    blocks = solver.blocks
    if solver.family.orthogonal:
        return [block.compute_covariance_root() for block in blocks]
    values = solver.compute_parameters()
    row_information = list(solver.compute_row_information(values))
    for block, weights in zip(blocks, row_information, strict=True):
        block.update_curvature(weights, 0.0)  # All blocks must use the same weights.
    spans = build_slices(len(block.coefficients) for block in blocks)
    size = spans[-1].stop
    # In coordinates that whiten each block, the joint information has identity diagonal blocks.
    information = np.diag(np.full(size, 1 + _DAMPING))
    whiteners = [block.compute_whitener() for block in blocks]
    for (j, k), weights in _compute_cross_weights(solver, values, row_information).items():
        cross = blocks[k].matrix.compute_cross_gram(weights, blocks[j].matrix)
        information[spans[k], spans[j]] = whiteners[k] @ cross @ whiteners[j].T
    factor, error_code = lapack.dpotrf(information, lower=True)
    if error_code or not np.isfinite(factor.diagonal()).all():
        return [np.full((1, len(block.coefficients)), np.nan) for block in blocks]
    roots = np.zeros((size, size), order="F")
    for block, span in zip(blocks, spans, strict=True):
        roots[span, span] = block.compute_covariance_root()
    joint = lapack.dtrtrs(factor, roots, lower=True, overwrite_b=True)[0]
    return [joint[:, span] for span in spans]


def _compute_cross_weights(
    solver: ScoringSolver, values: list[Floats], row_information: list[Floats]
) -> dict[tuple[int, int], Floats]:
    """Return each row's weighted information between predictors j and k, for j < k.

    A parameter at its limit is not estimated there, so it is uncorrelated with the others.
    """
    correlations, shape_index = solver.family.compute_score_correlations(*values)
    deviations = [
        np.sqrt(information)
        * np.sign(block.link.derivative(value))
        * (block.find_active_limits(value) == 0)
        for block, value, information in zip(solver.blocks, values, row_information, strict=True)
    ]
    return {
        (j, k): deviations[j] * deviations[k] * correlations[shape_index, j, k]
        for j, k in combinations(range(len(values)), 2)
    }
