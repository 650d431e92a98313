"""Estimates of the covariance of the total score for a wrong family or dependent rows."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.signal import lfilter

from forecasting.core.arrays import Floats, Ints
from forecasting.core.errors import InputError
from forecasting.regression.inference.posterior import Posterior
from forecasting.regression.inference.term_tests import ReferenceDistribution

_LAGS_PER_ROOT_ROW = 1.3  # the rule of Lazarus, Lewis, Stock and Watson (2018)
_MAX_CORRELATION = 0.999
_DAMPING = 1e-8  # keeps a row's correlation matrix positive definite


class ScoreCovariance(NamedTuple):
    """The covariance `matrix` of the total score, its precision, and its `description`."""

    matrix: Floats
    reference: ReferenceDistribution
    description: str


def estimate_robust(posterior: Posterior) -> ScoreCovariance:
    """Sum the outer products of the rows' scores, with the small-sample factor of HC1."""
    total = posterior.assemble_matrix(posterior.likelihood.compute_outer_products())
    factor = posterior.weights.sum() / posterior.residual_df
    return ScoreCovariance(factor * total, ReferenceDistribution(posterior.residual_df), "robust")


def estimate_clustered(posterior: Posterior, codes: Ints) -> ScoreCovariance:
    """Sum the outer products of the clusters' scores, with the small-sample factor of CR1.

    Args:
        posterior: The fit.
        codes: Each row's cluster, numbered from 0, (rows,).

    Raises:
        InputError: There is one cluster.
    """
    if (count := int(codes.max()) + 1) < 2:
        raise InputError("Clustered errors need at least two clusters, and there is one.")
    totals = np.zeros((count, len(posterior.precision)))
    np.add.at(totals, codes, posterior.compute_row_scores())
    factor = count / (count - 1) * (posterior.weights.sum() - 1) / posterior.residual_df
    reference = ReferenceDistribution(count - 1, is_empirical=True)
    return ScoreCovariance(factor * totals.T @ totals, reference, f"clustered in {count} groups")


def estimate_newey_west(posterior: Posterior, lag_count: int | None) -> ScoreCovariance:
    """Sum the products of the scores of rows up to `lag_count` apart, with Bartlett weights.

    Two rows h apart share `lag_count` + 1 - h windows of `lag_count` + 1 rows, so that sum is a sum
    of squares of window totals. The degrees of freedom are the number of disjoint windows, which
    approximates the fixed-b distribution of Kiefer and Vogelsang (2005).

    Raises:
        InputError: `lag_count` is not an integer from 0 to below half the row count.
    """
    scores = posterior.compute_row_scores()
    max_lag_count = (len(scores) - 1) // 2
    if lag_count is None:
        lag_count = min(math.ceil(_LAGS_PER_ROOT_ROW * math.sqrt(len(scores))), max_lag_count)
    if not isinstance(lag_count, int | np.integer) or not 0 <= lag_count <= max_lag_count:
        raise InputError(f"lags must be an integer from 0 to {max_lag_count}, not {lag_count!r}.")
    width = lag_count + 1
    cumulative = np.pad(scores - scores.mean(axis=0), [(width, lag_count), (0, 0)]).cumsum(axis=0)
    totals = cumulative[width:] - cumulative[:-width]
    factor = posterior.weights.sum() / posterior.residual_df / width
    reference = ReferenceDistribution(min(len(scores) / width, posterior.residual_df), True)
    return ScoreCovariance(factor * totals.T @ totals, reference, f"Newey-West, {lag_count} lags")


def estimate_ar1(posterior: Posterior) -> ScoreCovariance:
    """Treat each component of the rows' standardized scores as an AR(1) series.

    A row's scores are L z, where L L' is its expected information. The first component of z is
    mu's standardized residual. For normal AR(1) errors with correlation rho, the components are
    exactly such series, with correlations rho and rho squared.

    Raises:
        InputError: The family has no expected information.
    """
    if (information := posterior.likelihood.expected_information) is None:
        raise InputError(
            'errors="ar1" needs a family that the native engine has. Use errors="hac" instead.'
        )
    deviations = np.sqrt(np.linalg.diagonal(information))
    divisors = np.where(deviations > 0, deviations, 1.0)
    correlations = information / divisors[:, :, None] / divisors[:, None, :]
    diagonal = np.arange(deviations.shape[1])
    correlations[:, diagonal, diagonal] = 1 + _DAMPING
    roots = np.linalg.cholesky(correlations)
    standardized = np.linalg.solve(roots, (posterior.likelihood.scores / divisors)[..., None])
    loadings = roots * (deviations * np.sqrt(posterior.weights)[:, None])[..., None]
    total, rhos = np.zeros((len(posterior.precision),) * 2), []
    for component, series in enumerate(standardized[..., 0].T):
        rho = series[1:] @ series[:-1] / (series @ series or 1.0)
        rhos.append(float(np.clip(rho, -_MAX_CORRELATION, _MAX_CORRELATION)))
        matrix = posterior.expand_rows(loadings[..., component])
        lower_half = matrix.T @ lfilter([1], [1, -rhos[-1]], matrix, axis=0)
        total += lower_half + lower_half.T - matrix.T @ matrix
    # The fit absorbs more of correlated errors than its edf, which makes the residuals too small.
    count = posterior.weights.sum()
    factor = count / max(count - float(np.sum(posterior.covariance * total)), 1.0)
    reference = ReferenceDistribution(
        max(count / factor * (1 - rhos[0] ** 2) / (1 + rhos[0] ** 2), 1)
    )
    return ScoreCovariance(factor * total, reference, f"AR(1), correlation {rhos[0]:.3f}")
