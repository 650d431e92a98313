"""The two-stage model with failing component fits, and with unusual or short histories."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from forecasting.core.errors import FitError
from forecasting.models.state_space.forecaster import StateSpaceForecaster
from forecasting.models.two_stage import estimator, peak

HOURS = np.arange(24)
ESTIMATOR = estimator.TwoStageEstimator()


@pytest.fixture(scope="module")
def snapshot(snapshot_factory):
    return replace(snapshot_factory("residential").select_last_days(40), covariates={})


@pytest.fixture(scope="module")
def forecaster(snapshot):
    return ESTIMATOR.fit(snapshot)


def fit_and_predict(snapshot):
    return ESTIMATOR.fit(snapshot).predict(snapshot)


def raise_fit_error(*_, **__):
    raise FitError("Injected failure.")


def assert_peak_is_from_paths(forecast, reference):
    np.testing.assert_array_equal(forecast.marginals.values, reference.marginals.values)
    assert forecast.direct_peak is None
    assert reference.direct_peak is not None
    assert forecast.peak_time.sum() == pytest.approx(1)
    actual, expected = (f.peak_size.quantile([0.5]) for f in (forecast, reference))
    np.testing.assert_allclose(actual, expected, rtol=0.1)


@pytest.mark.parametrize("function", ["fit_model_silently", "fit_hazard"], ids=["size", "time"])
def test_fit_keeps_marginals_when_peak_fit_fails(snapshot, forecaster, monkeypatch, function):
    monkeypatch.setattr(peak, function, raise_fit_error)
    assert_peak_is_from_paths(fit_and_predict(snapshot), forecaster.predict(snapshot))


def test_predict_omits_peak_prediction_that_is_not_finite(snapshot, forecaster):
    model = forecaster.peak_model
    model = replace(model, error_quantiles=model.error_quantiles * np.nan)
    forecast = replace(forecaster, peak_model=model).predict(snapshot)
    assert_peak_is_from_paths(forecast, forecaster.predict(snapshot))


def test_fit_raises_when_marginal_fit_fails(snapshot, monkeypatch):
    monkeypatch.setattr(estimator, "fit_marginal_model", raise_fit_error)
    with pytest.raises(FitError, match="Injected failure"):
        ESTIMATOR.fit(snapshot)


def test_predict_interpolates_slot_without_readings(snapshot, forecaster):
    forecast = fit_and_predict(replace(snapshot, load=np.where(HOURS == 3, np.nan, snapshot.load)))
    expected = forecaster.predict(snapshot).marginals.quantile([0.5])[3]
    np.testing.assert_allclose(forecast.marginals.quantile([0.5])[3], expected, rtol=0.15)


def test_predict_is_nonnegative_for_load_that_is_zero_by_day(snapshot):
    lighting = replace(snapshot, load=snapshot.load * ((HOURS < 8) | (HOURS > 15)))
    assert fit_and_predict(lighting).marginals.values.min() == 0


def test_additive_members_require_more_days_for_long_lead(snapshot):
    snapshot = replace(snapshot.select_last_days(32), lead_slots=6 * 24)
    assert isinstance(ESTIMATOR.fit(snapshot), StateSpaceForecaster)
    with pytest.raises(FitError, match="34 days"):
        replace(ESTIMATOR, family="NO").fit(snapshot)


def test_intervals_are_calibrated_for_independent_errors_in_short_history(snapshot_factory):
    templates = [
        snapshot_factory("residential", date(2025, 1, day)).select_last_days(60 + day)
        for day in range(1, 9)
    ]
    is_covered = []
    for seed in range(4):
        noise = np.random.default_rng(seed).standard_normal(templates[-1].load.shape)
        load = 100 + 30 * np.sin(HOURS / 24 * 2 * np.pi) + noise
        snapshots = [
            replace(s, load=load[: len(s.load)] + 0 * s.load, covariates={}) for s in templates
        ]
        forecaster = ESTIMATOR.fit(snapshots[0])
        for snapshot, actual in zip(snapshots, load[-len(snapshots) :], strict=True):
            lower, upper = forecaster.predict(snapshot).marginals.quantile([0.05, 0.95]).T
            is_covered.append((lower < actual) & (actual < upper))
    assert np.mean(is_covered) == pytest.approx(0.9, abs=0.05)
