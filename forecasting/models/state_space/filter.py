"""A robust Kalman filter whose states have independent priors and independent noise."""

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.jit import compile_kernel

# Squared standardised innovations are measured against their running mean.
OUTLIER_THRESHOLD = 4.0  # Beyond it, a reading's variance is inflated as by Huber's loss.
HOURLY_ADAPTATION_RATE, MAX_HOURLY_RATIO = 0.01, 9.0
DAILY_ADAPTATION_RATE, MAX_DAILY_RATIO, MAX_DAILY_TERM = 0.04, 3.0, 25.0


@compile_kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def run_filter(
    response: Floats,
    design: Floats,
    noise_variances: Floats,
    prior_variances: Floats,
    drift_variances: Floats,
    persistence: Floats,
    shock_variances: Floats,
    hourly_state_count: int,
    cutoff_hour: int,
    store_covariances: bool,
) -> tuple[Floats, Floats]:
    """Return the state's mean and covariance after `cutoff_hour` hours of each day.

    Args:
        response: Shape (days, 24); NaN where missing.
        design: Shape (days, 24, states).
        noise_variances: Of the response in each hour, shape (24,).
        prior_variances: Of the initial state, whose mean is 0; shape (states,), as the next three.
        drift_variances: Added at each transition.
        persistence: Multiplies the state at each transition.
        shock_variances: Added after each day, times the relative excess of its mean squared
            innovation over the usual one.
        hourly_state_count: This many first states have a transition each hour, the rest each day.
        cutoff_hour: From 1 to 24.
        store_covariances: If false, the covariances have no rows.

    Returns:
        Shapes (days, states) and (days, states, states).
    """
    day_count, hour_count, state_count = design.shape
    mean, covariance = np.zeros(state_count), np.diag(prior_variances)
    means, cross_covariance = np.zeros((day_count, state_count)), np.zeros(state_count)
    covariances = np.zeros((day_count * store_covariances, state_count, state_count))
    hourly_level = daily_level = 1.0
    for day in range(day_count):
        day_total, observed_count = 0.0, 0
        for hour in range(hour_count):
            for state in range(hourly_state_count):
                _advance_state(mean, covariance, state, persistence[state], drift_variances[state])
            innovation = response[day, hour]
            if not np.isnan(innovation):
                row, variance = design[day, hour], noise_variances[hour]
                for i in range(state_count):
                    total = 0.0
                    for j in range(state_count):
                        total += covariance[i, j] * row[j]
                    cross_covariance[i] = total
                    variance += total * row[i]
                    innovation -= row[i] * mean[i]
                score = innovation * innovation / variance
                day_total += min(score, MAX_DAILY_TERM * hourly_level)
                observed_count += 1
                variance *= np.sqrt(max(score / (OUTLIER_THRESHOLD * hourly_level), 1.0))
                clipped = min(score, MAX_HOURLY_RATIO * hourly_level)
                hourly_level += HOURLY_ADAPTATION_RATE * (clipped - hourly_level)
                for i in range(state_count):
                    gain = cross_covariance[i] / variance
                    mean[i] += gain * innovation
                    for j in range(state_count):
                        covariance[i, j] -= gain * cross_covariance[j]
            if hour + 1 == cutoff_hour:
                means[day] = mean
                if store_covariances:
                    covariances[day] = covariance

        day_score = day_total / max(observed_count, 1)
        excess = max(day_score / daily_level - 1.0, 0.0)
        if observed_count:
            clipped = min(day_score, MAX_DAILY_RATIO * daily_level)
            daily_level += DAILY_ADAPTATION_RATE * (clipped - daily_level)
        for state in range(hourly_state_count, state_count):
            drift = drift_variances[state] + excess * shock_variances[state]
            _advance_state(mean, covariance, state, persistence[state], drift)
    return means, covariances


@compile_kernel()
def _advance_state(
    mean: Floats, covariance: Floats, state: int, persistence: float, drift_variance: float
) -> None:
    if persistence < 1:
        mean[state] *= persistence
        for other in range(len(mean)):
            covariance[state, other] *= persistence
            covariance[other, state] *= persistence
    covariance[state, state] += drift_variance
