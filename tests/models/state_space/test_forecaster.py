"""The default model on new feeders and after a change of regime."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from forecasting.models.registry import ModelSettings
from forecasting.models.two_stage.estimator import TwoStageEstimator

DAYS = [date(2024, 11, 4) + timedelta(days=2 * step) for step in range(30)]


def get_median(forecast):
    return forecast.marginals.quantile([0.5])[:, 0]


@pytest.mark.parametrize("history_days", [7, 20])
def test_default_model_beats_recent_baseline_and_covers_on_new_feeder(
    series_by_kind, snapshot_factory, history_days
):
    errors, is_covered = {"recent": [], "default": []}, []
    for kind in ("residential", "solar"):
        for day in DAYS:
            snapshot = snapshot_factory(kind, day).select_last_days(history_days + 1)
            actual = series_by_kind[kind].get_day_load(day)
            for name, model_errors in errors.items():
                forecast = ModelSettings(name).build_estimator().fit(snapshot).predict(snapshot)
                lower, median, upper = forecast.marginals.quantile([0.05, 0.5, 0.95]).T
                model_errors.append(np.abs(actual - median).mean() / np.abs(actual).mean())
            is_covered.append((lower < actual) & (actual < upper))
    assert np.mean(errors["default"]) < 0.85 * np.mean(errors["recent"])
    assert 0.84 < np.mean(is_covered) < 0.97


def test_forecast_is_equivariant_to_unit_of_load(snapshot_factory):
    snapshot = snapshot_factory("residential").select_last_days(10)
    original, scaled = (
        TwoStageEstimator().fit(s).predict(s).marginals.values
        for s in (snapshot, replace(snapshot, load=snapshot.load / 1000))
    )
    np.testing.assert_allclose(scaled * 1000, original, rtol=1e-6)


def test_default_model_follows_new_daily_shape_sooner_than_additive_members(
    series_by_kind, snapshot_factory
):
    day, changed_days = date(2025, 1, 14), 3
    snapshot = snapshot_factory("residential", day).select_last_days(120)
    forecaster = TwoStageEstimator().fit(snapshot_factory("residential", day - timedelta(9)))
    additive = replace(
        forecaster, marginal_model=replace(forecaster.marginal_model, additive_weight=1.0)
    )
    factors = 1 + 0.3 * np.sin(np.arange(24) * np.pi / 12)
    load = snapshot.load.copy()
    load[-1 - changed_days :] *= factors
    actual = series_by_kind["residential"].get_day_load(day) * factors
    error, additive_error = (
        np.abs(get_median(model.predict(replace(snapshot, load=load))) - actual).mean()
        for model in (forecaster, additive)
    )
    assert error < 0.8 * additive_error
