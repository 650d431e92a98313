"""Tests that a term is zero: Wald's, and Wood's (2013) for smooths and variance components."""

from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy.optimize import brentq

from forecasting.core.arrays import Floats

_RANK_TOLERANCE = 1e-12  # relative to the largest eigenvalue
_MIN_SADDLEPOINT = 1e-4  # The approximation is 0 / 0 at the mean.


class ReferenceDistribution(NamedTuple):
    """The degrees of freedom of a covariance estimate.

    If it `is_empirical`, the whole matrix has `df` degrees of freedom, and a joint test follows
    Hotelling's distribution. Otherwise only its scale is uncertain.
    """

    df: float
    is_empirical: bool = False

    def adjust_for_rank(self, rank: float) -> tuple[float, float]:
        """Return the multiplier of a statistic with `rank` df, and its denominator's df."""
        df = self.df - (rank - 1) * self.is_empirical
        return (df / self.df, df) if df > 0 else (np.nan, np.nan)


class TermTest(NamedTuple):
    """An F `statistic` with `df` numerator degrees of freedom."""

    df: float
    statistic: float
    p_value: float


UNTESTABLE = TermTest(0.0, np.nan, np.nan)


def run_wald_test(
    coefficients: Floats,
    covariance: Floats,
    gram: Floats,
    rank: float,
    reference: ReferenceDistribution,
) -> TermTest:
    """Test the term's values in the `rank` directions in which they are most uncertain.

    At full rank this is the usual Wald test. The other directions of a smooth are shrunk to zero,
    and would only dilute the test. A fractional rank weights the last direction by its fraction.

    Args:
        coefficients: The term's estimates, (columns,).
        covariance: Their covariance.
        gram: X'WX of the term's columns, which measures its values.
        rank: From 1 to the number of columns.
        reference: The precision of `covariance`.
    """
    if rank < len(coefficients):
        eigenvalues, vectors = np.linalg.eigh(gram)
        root = (vectors * np.sqrt(eigenvalues.clip(0))).T
    else:
        root = np.diag(covariance.diagonal() ** -0.5)
    variances, directions = np.linalg.eigh(root @ covariance @ root.T)
    weights = (rank - np.arange(len(variances))).clip(0, 1)[::-1]
    used_mask = (weights > 0) & (variances > _RANK_TOLERANCE * variances[-1])
    if not used_mask.any():
        return UNTESTABLE
    squares = (root @ coefficients @ directions[:, used_mask]) ** 2 / variances[used_mask]
    df = float(weights[used_mask].sum())
    multiplier, denominator_df = reference.adjust_for_rank(df)
    statistic = float(weights[used_mask] @ squares) / df * multiplier
    return TermTest(df, statistic, float(special.fdtrc(df, denominator_df, statistic)))


def run_variance_component_test(
    coefficients: Floats,
    information: Floats,
    null_covariance: Floats,
    reference: ReferenceDistribution,
) -> TermTest:
    """Test a term that its penalty can shrink to zero, where the Wald test is invalid.

    Args:
        coefficients: The term's estimates, (columns,).
        information: The information on them that the other terms leave, without their penalty.
        null_covariance: The covariance of the estimates if the term is zero.
        reference: The precision of `null_covariance`.
    """
    eigenvalues, vectors = np.linalg.eigh(information)
    root = vectors * np.sqrt(eigenvalues.clip(0))
    weights = np.linalg.eigvalsh(root.T @ null_covariance @ root)
    weights = weights[weights > _RANK_TOLERANCE * weights[-1]]
    if not len(weights):
        return UNTESTABLE
    df = float(weights.sum() ** 2 / (weights @ weights))  # Satterthwaite's
    multiplier, denominator_df = reference.adjust_for_rank(df)
    statistic = float(np.sum((coefficients @ root) ** 2) / weights.sum()) * multiplier
    p_value = compute_weighted_f_tail(statistic, weights / weights.sum(), denominator_df)
    return TermTest(df, statistic, p_value)


def compute_weighted_f_tail(statistic: float, weights: Floats, denominator_df: float) -> float:
    """Return P(sum of `weights` times chi-squares of 1 df > `statistic` chi-square / df).

    It uses Barndorff-Nielsen's saddlepoint formula, whose relative error is small in the far tail.
    """
    if not statistic > 0:
        return 1.0 if statistic == 0 else np.nan
    scales = np.append(weights, -statistic / denominator_df)
    dfs = np.append(np.ones(len(weights)), denominator_df)
    bounds = (1 - 1e-12) / (2 * scales[[-1, int(weights.argmax())]])
    point = brentq(lambda t: dfs @ (scales / (1 - 2 * t * scales)), *bounds)
    point = np.copysign(max(abs(point), _MIN_SADDLEPOINT), point)
    ratios = scales / (1 - 2 * point * scales)
    cumulant = -dfs @ np.log1p(-2 * point * scales) / 2
    deviate = np.copysign(np.sqrt(2 * (point * (dfs @ ratios) - cumulant)), point)
    wald = point * np.sqrt(2 * dfs @ ratios**2)
    return float(special.ndtr(-deviate - np.log(wald / deviate) / deviate))
