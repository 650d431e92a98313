"""The Kalman filter against closed forms."""

import numpy as np
import pytest

from forecasting.models.state_space.filter import run_filter

NOISE_VARIANCE = 4.0  # Far above the data's, so that no reading counts as an outlier.


def filter_daily_states(response, design, *, drift=0.0, persistence=1.0, cutoff_hour=24):
    ones = np.ones(design.shape[-1])
    noise = np.full(24, NOISE_VARIANCE)
    return run_filter(
        response, design, noise, ones, drift * ones, persistence * ones, 0 * ones, 0,
        cutoff_hour, True,
    )  # fmt: skip


@pytest.mark.parametrize("cutoff_hour", [6, 24])
@pytest.mark.parametrize("seed", range(3))
def test_filter_equals_ridge_regression_without_drift(seed, cutoff_hour):
    rng = np.random.default_rng(seed)
    design, response = rng.normal(size=(3, 24, 4)), rng.uniform(-0.5, 0.5, (3, 24))
    response[rng.random(response.shape) < 0.2] = np.nan
    means, covariances = filter_daily_states(response, design, cutoff_hour=cutoff_hour)
    rows = np.flatnonzero(np.isfinite(response.ravel()[: 48 + cutoff_hour]))
    x, y = design.reshape(-1, 4)[rows], response.ravel()[rows]
    expected = np.linalg.inv(np.eye(4) + x.T @ x / NOISE_VARIANCE)
    np.testing.assert_allclose(covariances[-1], expected, atol=1e-12)
    np.testing.assert_allclose(means[-1], expected @ x.T @ y / NOISE_VARIANCE, atol=1e-12)


def test_filter_equals_gaussian_process_for_autoregressive_state():
    response, persistence = np.random.default_rng(0).uniform(-0.5, 0.5, (4, 24)), 0.7
    means, _ = filter_daily_states(
        response, np.ones((4, 24, 1)), drift=1 - persistence**2, persistence=persistence
    )
    days = np.arange(4).repeat(24)
    kernel = persistence ** np.abs(days[:, None] - days)
    expected = kernel[-1] @ np.linalg.solve(kernel + NOISE_VARIANCE * np.eye(96), response.ravel())
    assert means[-1, 0] == pytest.approx(expected, abs=1e-12)


def test_filter_limits_influence_of_outlier():
    response = np.zeros((1, 24))
    response[0, -1] = 1000
    means, _ = filter_daily_states(response, np.ones((1, 24, 1)))
    least_squares_mean = 1000 / (24 + NOISE_VARIANCE)
    assert 0 < means[0, 0] < least_squares_mean / 100
