"""Find the smoothing parameter that gives a term the degrees of freedom of its `df` option."""

import numpy as np
from scipy.linalg import eigh
lazy from scipy.optimize import brentq

from forecasting.core.arrays import Floats

_LOG_SMOOTHING_RANGE = (-18.0, 28.0)
_DAMPING = 1e-13  # relative to the largest diagonal element of X'WX
_TOLERANCE = 1e-4


def solve_smoothing(
    gram: Floats, span: slice, penalty: Floats, smoothing: float, df: float, *, center: bool
) -> tuple[float, bool]:
    """Solve for the trace of the term's own smoother, without the other terms, as gamlss does.

    Args:
        gram: X'WX, whose first column is the intercept's.
        span: The term's columns.
        penalty: The diagonal of its penalty, for all columns.
        smoothing: Its current smoothing parameter.
        df: The target. If it is out of reach, the result is the nearest.
        center: Whether the smoother includes the intercept, which `df` does not count.

    Returns:
        The smoothing parameter, and whether it changes the trace materially.
    """
    own = gram[span, span]
    if center and gram[0, 0]:
        own = own - np.outer(gram[0, span], gram[0, span]) / gram[0, 0]
    # With these generalized eigenvalues, the trace at any smoothing parameter is a sum.
    total = own + np.diag(smoothing * penalty[span] + _DAMPING * gram.diagonal().max())
    shares = eigh(own, total, eigvals_only=True).clip(0, 1)

    def compute_excess(log_smoothing: float) -> float:
        ratio = np.exp(log_smoothing) / smoothing
        return float(np.sum(shares / (shares + ratio * (1 - shares)))) - df

    lower, upper = _LOG_SMOOTHING_RANGE
    if compute_excess(lower) <= 0:
        solution = lower
    elif compute_excess(upper) >= 0:
        solution = upper
    else:
        solution = brentq(compute_excess, lower, upper, xtol=_TOLERANCE)
    change = compute_excess(solution) - compute_excess(np.log(smoothing))
    return float(np.exp(solution)), abs(change) > 10 * _TOLERANCE
