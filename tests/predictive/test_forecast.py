"""A day's joint distribution against normal theory: copula, extremes and recalibration."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from forecasting.predictive.calibration import recalibrate_forecast
from forecasting.predictive.copula import (
    build_prior_correlation,
    fit_correlation,
    sample_scores,
    select_interval_correlation,
)
from forecasting.predictive.forecast import FeederForecast, PeakPrediction
from forecasting.predictive.quantiles import NORMAL_SCORE_GRID, QuantileCurves

TIMES = pd.date_range("2025-01-15", periods=24, freq="h", tz="UTC")
STANDARD_NORMAL = QuantileCurves(np.tile(NORMAL_SCORE_GRID, (24, 1)))


def build_forecast(correlation, marginals=STANDARD_NORMAL):
    return FeederForecast(times=TIMES, marginals=marginals, correlation=correlation)


@pytest.mark.parametrize("slots", [np.delete(np.arange(24), 1), np.insert(np.arange(24), 1, 1)])
def test_interval_correlation_is_positive_definite_on_clock_change(slots):
    correlation = select_interval_correlation(build_prior_correlation(24), slots)
    assert np.linalg.eigvalsh(correlation).min() > 0


def test_extremes_match_closed_form_for_independent_intervals():
    forecast, levels = build_forecast(np.eye(24)), np.array([0.1, 0.5, 0.9])
    expected = stats.norm.ppf(levels ** (1 / 24))
    np.testing.assert_allclose(forecast.peak_size.quantile(levels)[0], expected, atol=0.06)
    np.testing.assert_allclose(forecast.trough.quantile(1 - levels)[0], -expected, atol=0.06)
    probability = forecast.compute_probability_above(2.0)
    assert probability == pytest.approx(1 - stats.norm.cdf(2) ** 24, abs=0.04)


def test_daily_probability_is_at_least_that_of_any_interval():
    forecast = build_forecast(0.999 + 0.001 * np.eye(24))
    for limit in np.linspace(-6, 6, 25):
        assert forecast.compute_probability_above(limit) >= 1 - forecast.marginals.cdf(limit).min()
        assert forecast.compute_probability_below(limit) >= forecast.marginals.cdf(limit).max()


def test_sample_paths_preserves_marginals_and_correlation():
    lognormal = QuantileCurves(np.exp(STANDARD_NORMAL.values / 2))
    forecast = build_forecast(build_prior_correlation(24), lognormal)
    paths = forecast.sample_paths(20_000, seed=1)
    np.testing.assert_array_equal(paths, forecast.sample_paths(20_000, seed=1))
    quantiles = np.quantile(paths, [0.1, 0.5, 0.9], axis=0).T
    np.testing.assert_allclose(quantiles, lognormal.quantile([0.1, 0.5, 0.9]), rtol=0.03)
    correlation = fit_correlation(2 * np.log(paths), np.ones(len(paths)))
    np.testing.assert_allclose(correlation, build_prior_correlation(24), atol=0.04)


def build_forecast_with_peak_model(offset):
    """Return a forecast whose peak model differs from its copula by `offset`."""
    forecast = build_forecast(build_prior_correlation(24))
    size = QuantileCurves(forecast.peak_size.values + offset)
    return replace(forecast, direct_peak=PeakPrediction(size=size, time=forecast.peak_time))


@pytest.mark.parametrize("offset", [-0.25, 0.25])
@pytest.mark.parametrize(("scenario_count", "tolerance"), [(4000, 0.002), (100, 0.03)])
def test_paths_follow_peak_model_and_keep_marginals(offset, scenario_count, tolerance):
    forecast, levels = build_forecast_with_peak_model(offset), np.array([0.1, 0.5, 0.9])
    seeds = range(1, 1 + 4000 // scenario_count)
    paths = np.vstack([forecast.sample_paths(scenario_count, seed) for seed in seeds])
    for extremes, curve in ((paths.max(1), forecast.peak_size), (paths.min(1), forecast.trough)):
        shares = (extremes[:, None] <= curve.quantile(levels)).mean(axis=0)
        np.testing.assert_allclose(shares, levels, atol=tolerance)
    shares = (paths[..., None] <= stats.norm.ppf(levels)).mean(axis=0)
    np.testing.assert_allclose(shares, np.tile(levels, (24, 1)), atol=0.03)


def test_convert_to_paths_keeps_dependence_between_forecasts():
    scores = sample_scores(build_prior_correlation(24), 1000, seed=3)
    lower, higher = (
        build_forecast_with_peak_model(offset).convert_to_paths(scores) for offset in (-0.25, 0.25)
    )
    assert stats.pearsonr(lower, higher).statistic.min() > 0.97


def test_recalibrate_forecast_recovers_true_scale():
    pit_values = stats.norm.cdf(np.random.default_rng(0).normal(0, 1.5, 3000 * 24))
    forecast = recalibrate_forecast(build_forecast(np.eye(24)), pit_values)
    expected = stats.norm.ppf([0.05, 0.95], 0, 1.5)
    np.testing.assert_allclose(forecast.marginals.quantile([0.05, 0.95])[0], expected, rtol=0.02)
