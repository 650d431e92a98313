"""Conditioning a forecast on the readings of its own day."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import toeplitz

from forecasting.predictive.conditioning import condition_forecast, condition_scores
from forecasting.predictive.forecast import FeederForecast, PeakPrediction
from forecasting.predictive.quantiles import NORMAL_SCORE_GRID, QuantileCurves

COEFFICIENT, MEAN, DEVIATION = 0.85, 100.0, 10.0
CORRELATION = toeplitz(COEFFICIENT ** np.arange(24))
PRIOR = FeederForecast(
    times=pd.date_range("2025-01-10", periods=24, freq="h", tz="UTC"),
    marginals=QuantileCurves(np.tile(MEAN + DEVIATION * NORMAL_SCORE_GRID, (24, 1))),
    correlation=CORRELATION,
    components={"calendar": np.full(24, MEAN), "recent_load": np.zeros(24)},
)


def condition_on(load, prior=PRIOR):
    readings = np.append(load, np.full(24 - len(load), np.nan))
    return condition_forecast(prior, readings, readings, 1.0)


def compute_band(forecast, index):
    return forecast.marginals.quantile([0.05, 0.5, 0.95])[index]


def test_condition_scores_matches_autoregression():
    result = condition_scores(CORRELATION, np.arange(24) < 12, np.zeros(12))
    decay = COEFFICIENT ** np.arange(1, 13)
    np.testing.assert_allclose(result.weights, np.outer(decay, np.arange(12) == 11), atol=1e-12)
    np.testing.assert_allclose(result.covariance.diagonal(), 1 - decay**2)


def test_condition_scores_shrinks_noisy_score():
    result = condition_scores(CORRELATION[:2, :2], np.array([True, False]), np.array([3.0]))
    assert result.weights[0, 0] == pytest.approx(COEFFICIENT / 4)


def test_condition_forecast_returns_prior_without_readings():
    assert condition_on([]) is PRIOR


def test_condition_forecast_is_calibrated_and_sharper_on_autoregression():
    days = PRIOR.sample_paths(600, seed=1)
    bands = np.array([compute_band(condition_on(day[:12]), slice(12, None)) for day in days])
    is_covered = (bands[..., 0] <= days[:, 12:]) & (days[:, 12:] <= bands[..., 2])
    assert 0.88 <= is_covered.mean() <= 0.92
    error = np.sqrt(np.mean((bands[:, 0, 1] - days[:, 12]) ** 2))
    assert error == pytest.approx(DEVIATION * np.sqrt(1 - COEFFICIENT**2), rel=0.08)


def test_condition_forecast_keeps_readings_in_paths_peak_and_trough():
    load = np.array([100, 60, np.nan, 170, 100, 100, 100, 100.0])
    forecast = condition_on(load)
    paths = forecast.sample_paths(50)
    np.testing.assert_array_equal(paths[:, [1, 3]], np.tile([60, 170], (50, 1)))
    assert paths[:, 2].std() > 1
    assert forecast.compute_probability_above(169) == forecast.compute_probability_below(61) == 1
    assert forecast.compute_probability_above(170) < 1e-3
    np.testing.assert_array_equal(forecast.peak_size.quantile([0.01, 0.99]), [[170, 170]])
    assert forecast.peak_time[3] == 1


def test_condition_forecast_gives_peak_model_no_weight_on_elapsed_intervals():
    size = QuantileCurves(130 + 5 * NORMAL_SCORE_GRID[None])
    peak = PeakPrediction(size=size, time=np.full(24, 1 / 24), size_weight=0.7, time_weight=0.6)
    forecast = condition_on([100, 112, 100, 100.0], replace(PRIOR, direct_peak=peak))
    np.testing.assert_array_equal(forecast.peak_time[[0, 2, 3]], 0)
    assert forecast.peak_time[1] > 0.05
    assert forecast.peak_time.sum() == pytest.approx(1)
    assert forecast.peak_size.quantile([0.01])[0, 0] == 112


def test_condition_forecast_components_add_up_to_median():
    forecast = condition_on(np.full(12, 115.0))
    np.testing.assert_allclose(sum(forecast.components.values()), compute_band(forecast, ...)[:, 1])


@pytest.mark.parametrize("index", [6, 11])
def test_condition_forecast_bounds_effect_of_one_outlier(index):
    load = np.where(np.arange(12) == index, 1e4, MEAN)
    assert abs(compute_band(condition_on(load), 12)[1] - MEAN) < 1.5 * DEVIATION


def test_condition_forecast_follows_step_beyond_its_quantiles():
    forecast = condition_on(np.where(np.arange(12) < 8, MEAN, 200))
    assert compute_band(forecast, 12)[1] == pytest.approx(200, abs=15)
    assert compute_band(forecast, 23)[2] > 200


def test_condition_forecast_widens_with_size_of_errors():
    signs = (-1.0) ** np.arange(12)
    calm, volatile = (compute_band(condition_on(MEAN + size * signs), 12) for size in (1, 10))
    assert np.ptp(volatile) > 1.5 * np.ptp(calm)


def test_condition_forecast_ignores_readings_that_were_certain():
    values = np.where(np.arange(24)[:, None] < 12, 0.0, PRIOR.marginals.values)
    forecast = condition_on(np.zeros(12), replace(PRIOR, marginals=QuantileCurves(values)))
    np.testing.assert_array_equal(forecast.marginals.values, values)
