"""Calibration of the daily peak and trough with a short history."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from forecasting.core.request import build_request
from forecasting.core.series import FeederSeries
from forecasting.core.settings import IssueOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.models.baselines import BASELINE_RULES, BaselineEstimator, BaselineForecaster
from forecasting.models.registry import ModelSettings
from forecasting.storage.codec import structure_value, unstructure_value

FIRST_DAY = date(2024, 1, 1)


@pytest.fixture(scope="module")
def series():
    """Half-hourly load: a daytime plateau, an offset for each day, and white noise."""
    rng = np.random.default_rng(0)
    times = pd.date_range(FIRST_DAY, periods=330 * 48, freq="30min", tz="UTC")
    profile = 100 + 20 * np.tanh(3 * np.sin(np.pi * (np.asarray(times.hour) - 7) / 12))
    load = profile + rng.normal(0, 3, 330).repeat(48) + rng.normal(0, 3, len(times))
    return FeederSeries(name="a", start=times[0], interval_minutes=30, load=load)


def build_day_snapshot(series, index, history_days):
    options = IssueOptions(history_days=history_days)
    return build_snapshot(series, build_request(FIRST_DAY + timedelta(index), series.zone, options))


def compute_pit_values(series, model, history_days, refit_days):
    """Return the forecast CDFs at each day's peak and trough, shape (days, 2)."""
    estimator, pit_values = ModelSettings(model).build_estimator(), []
    for start in range(30, 330, refit_days):
        forecaster = estimator.fit(build_day_snapshot(series, start, history_days))
        for age in range(min(refit_days, 20)):
            forecast = forecaster.predict(
                build_day_snapshot(series, start + age, history_days + age)
            )
            actual = series.get_day_load(FIRST_DAY + timedelta(start + age))
            pit_values.append(
                [forecast.peak_size.cdf(actual.max()), forecast.trough.cdf(actual.min())]
            )
    return np.array(pit_values)[..., 0]


@pytest.mark.parametrize("model", BASELINE_RULES)
def test_baseline_peak_and_trough_medians_are_unbiased_with_14_days(series, model):
    pit_values = compute_pit_values(series, model, 14, 1)
    assert (pit_values > 0.5).mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.07)


def test_recent_baseline_peak_and_trough_intervals_cover_with_14_days(series):
    pit_values = compute_pit_values(series, "recent", 14, 1)
    assert (abs(pit_values - 0.5) < 0.45).mean(axis=0) == pytest.approx([0.9, 0.9], abs=0.06)


@pytest.fixture(scope="module")
def default_pit_values(series):
    return compute_pit_values(series, "default", 30, 60)


def test_default_peak_median_is_unbiased_with_30_days(default_pit_values):
    assert (default_pit_values[:, 0] > 0.5).mean() == pytest.approx(0.5, abs=0.12)


def test_default_trough_median_is_unbiased_with_30_days(default_pit_values):
    assert (default_pit_values[:, 1] > 0.5).mean() == pytest.approx(0.5, abs=0.12)


def test_baseline_peak_uses_paths_when_recent_days_are_incomplete(series):
    snapshot = build_day_snapshot(series, 40, 30)
    snapshot.load[-8:, :6] = np.nan
    forecast = BaselineEstimator("recent").fit(snapshot).predict(snapshot)
    assert forecast.direct_peak is None
    assert forecast.peak_size.quantile([0.5])[0, 0] == pytest.approx(126, abs=5)


@pytest.mark.parametrize("absent_fields", [(), ("correlation", "peak", "trough")])
def test_baseline_decodes_with_or_without_optional_fields(series, absent_fields):
    snapshot = build_day_snapshot(series, 40, 14)
    baseline = BaselineEstimator("recent").fit(snapshot)
    node, array_bytes = unstructure_value(baseline, BaselineForecaster)
    node |= dict.fromkeys(absent_fields)  # Format 2 stores an absent value as null.
    forecast = structure_value(node, BaselineForecaster, array_bytes).predict(snapshot)
    np.testing.assert_array_equal(
        forecast.marginals.values, baseline.predict(snapshot).marginals.values
    )
    assert (forecast.direct_peak is None) == bool(absent_fields)
