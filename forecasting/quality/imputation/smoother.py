"""Krige a series whose regression coefficients drift, in time linear in its length.

The model is y_t = sum_j b_jt x_jt, where each b_j is a stationary AR(1) process. Constant
columns give ordinary kriging; sines and cosines give a daily shape that changes slowly; a
covariate gives a local slope. The recursions are those of de Jong (1989).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from forecasting.core.arrays import Floats, Ints
from forecasting.core.jit import compile_kernel

WARM_UP_READINGS = 9000  # Readings used by all but the last iteration, to save time.
NUGGET_VARIANCE = 1e-6  # Keeps the filter stable when the regressors explain a series exactly.


@dataclass(frozen=True, kw_only=True)
class DynamicRegression:
    """A regression whose coefficients are independent AR(1) processes.

    Attributes:
        regressors: The x, shape (times, states).
        timescales: Steps in which a coefficient's autocorrelation falls to 1/e, shape (states,).
        groups: Labels of the states whose variances are updated together, shape (states,).
        variances: The stationary variance of each coefficient, shape (states,).
    """

    regressors: Floats
    timescales: Floats
    groups: Ints
    variances: Floats

    def smooth(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the mean and variance of each value given all the others, both (times,).

        Args:
            y: Shape (times,), with NaN for gaps.
        """
        mean, variance, _, _ = _run_smoother(
            y, self.regressors, np.exp(-1 / self.timescales), self.variances
        )
        return mean, variance

    def fit_variances(self, y: Floats, iteration_count: int) -> Self:
        """Return a copy with variances nearer their maximum likelihood, by MacKay's fixed point.

        Args:
            y: Shape (times,), with NaN for gaps.
            iteration_count: The number of fixed-point updates.
        """
        decay, variances = np.exp(-1 / self.timescales), self.variances
        warm_up_start = np.flatnonzero(~np.isnan(y))[-WARM_UP_READINGS:][0]
        for start in [warm_up_start] * (iteration_count - 1) + [0]:
            _, _, *terms = _run_smoother(y[start:], self.regressors[start:], decay, variances)
            observed, expected = (np.bincount(self.groups, term) for term in terms)
            ratio = observed / (expected + 1e-12)
            variances = variances * np.clip(ratio, 0.1, 10)[self.groups]
        return replace(self, variances=variances)


@compile_kernel(fastmath={"reassoc", "contract"})
def _run_smoother(
    y: Floats, x: Floats, decay: Floats, variances: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return leave-one-out means and variances, and the two terms of each variance's score."""
    time_count, state_count = x.shape
    joint_decay = np.outer(decay, decay)
    shock_variances = variances * (1 - decay**2)
    state, covariance = np.zeros(state_count), np.diag(variances)
    mean, variance, gains = np.empty(time_count), np.empty(time_count), np.empty(x.shape)
    for t in range(time_count):
        gain = gains[t]
        np.dot(covariance, x[t], gain)
        mean[t], variance[t] = state @ x[t], gain @ x[t] + NUGGET_VARIANCE
        weight = 0.0 if np.isnan(y[t]) else 1 / variance[t]
        step = 0.0 if np.isnan(y[t]) else (y[t] - mean[t]) * weight
        for i in range(state_count):
            state[i] = decay[i] * (state[i] + gain[i] * step)
            scaled_gain = gain[i] * weight
            for j in range(state_count):
                covariance[i, j] = joint_decay[i, j] * (covariance[i, j] - scaled_gain * gain[j])
            covariance[i, i] += shock_variances[i]

    # Backward pass: the score and information of the state from later readings.
    score, information = np.zeros(state_count), np.zeros((state_count, state_count))
    observed, expected = np.zeros(state_count), np.zeros(state_count)
    projection = np.empty(state_count)
    for t in range(time_count - 1, -1, -1):
        gain, row, prior_variance = gains[t], x[t], variance[t]
        np.dot(information, gain, projection)
        correction, reduction = gain @ score, gain @ projection
        if np.isnan(y[t]):
            mean[t] += correction
            variance[t] = max(prior_variance - reduction, NUGGET_VARIANCE)
            innovation, precision, weight = 0.0, 0.0, 0.0
        else:
            weight = 1 / prior_variance
            innovation = (y[t] - mean[t] - correction) * weight
            precision = weight + reduction * weight**2
            mean[t], variance[t] = y[t] - innovation / precision, 1 / precision
        for i in range(state_count):
            score[i] += row[i] * innovation
            row_factor, cross_factor = row[i] * precision - projection[i] * weight, row[i] * weight
            for j in range(state_count):
                information[i, j] += row_factor * row[j] - cross_factor * projection[j]
            shock_variance = shock_variances[i] if t else variances[i]
            observed[i] += shock_variance * score[i] ** 2
            expected[i] += shock_variance * information[i, i]
            score[i] *= decay[i]
            for j in range(state_count):
                information[i, j] *= joint_decay[i, j]
    return mean, variance, observed, expected
