"""The contract of every registered estimator. Registering a model enrols it here."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from forecasting import FitError, load_model, save_model, simulate_feeders
from forecasting.core.request import build_request
from forecasting.core.settings import IssueOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.io.fleet import open_fleet
from forecasting.models.protocols import Forecaster
from forecasting.models.registry import MODEL_REGISTRY, ModelSettings

DAY = date(2025, 1, 10)
SPRING_DAY, AUTUMN_DAY = date(2024, 3, 31), date(2024, 10, 27)
LEVELS = np.arange(1, 200) / 200


@pytest.fixture(scope="module")
def series():
    return open_fleet(simulate_feeders(1, days=365, minutes=60)).feeders[0].read_series()


@pytest.fixture(scope="module", params=MODEL_REGISTRY)
def estimator(request, fake_chronos):
    entry = MODEL_REGISTRY[request.param]
    settings = ModelSettings(request.param, members=("lags", "chronos") * entry.has_members)
    if settings.spec and settings.spec.family == "fitdist":
        request.getfixturevalue("r")
    return settings.build_estimator()


def build_input(estimator, series, day=DAY, history_days=45):
    options = IssueOptions(issue_time="06:00", history_days=history_days)
    snapshot = build_snapshot(series, build_request(day, series.zone, options))
    names = estimator.select_covariates(list(snapshot.covariates))
    return replace(snapshot, covariates={name: snapshot.covariates[name] for name in names})


@pytest.fixture(scope="module")
def snapshot(estimator, series):
    return build_input(estimator, series)


@pytest.fixture(scope="module")
def forecaster(estimator, snapshot):
    return estimator.fit(snapshot)


def assert_forecasts_equal(actual, expected):
    np.testing.assert_array_equal(actual.marginals.values, expected.marginals.values)
    np.testing.assert_array_equal(actual.peak_size.values, expected.peak_size.values)
    np.testing.assert_array_equal(actual.trough.values, expected.trough.values)
    np.testing.assert_array_equal(actual.peak_time, expected.peak_time)


def test_fit_returns_forecaster_of_selected_covariates(estimator, forecaster, snapshot):
    assert isinstance(forecaster, Forecaster)
    assert forecaster.feature_version == estimator.feature_version
    assert set(forecaster.required_covariates) <= snapshot.covariates.keys()


def test_predict_needs_only_required_covariates(forecaster, snapshot):
    required = {name: snapshot.covariates[name] for name in forecaster.required_covariates}
    reduced = forecaster.predict(replace(snapshot, covariates=required))
    assert_forecasts_equal(reduced, forecaster.predict(snapshot))


def test_forecast_ignores_data_after_issue_time(estimator, forecaster, series, snapshot):
    load_is_future = series.times >= snapshot.request.data_cutoff
    covariates_are_future = series.times > snapshot.target_times[-1]
    changed_series = replace(
        series,
        load=np.where(load_is_future, 3 * series.load, series.load),
        covariates={k: v + 50 * covariates_are_future for k, v in series.covariates.items()},
    )
    changed = build_input(estimator, changed_series)
    assert_forecasts_equal(estimator.fit(changed).predict(changed), forecaster.predict(snapshot))


@pytest.mark.parametrize(("day", "interval_count"), [(DAY, 24), (SPRING_DAY, 23), (AUTUMN_DAY, 25)])
def test_forecast_is_valid_distribution(estimator, forecaster, series, day, interval_count):
    forecast = forecaster.predict(build_input(estimator, series, day))
    quantiles, peak = forecast.marginals.quantile(LEVELS), forecast.peak_size.quantile(LEVELS)
    assert quantiles.shape == (len(forecast.times), len(LEVELS)) == (interval_count, len(LEVELS))
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= 0).all()
    assert (np.diff(peak) >= 0).all()
    assert (forecast.peak_size.values >= forecast.marginals.values).all()
    assert np.linalg.eigvalsh(forecast.correlation).min() > 0
    assert forecast.peak_time.min() >= 0
    assert forecast.peak_time.sum() == pytest.approx(1)
    if forecast.components:
        median = forecast.marginals.quantile([0.5])[:, 0]
        np.testing.assert_allclose(sum(forecast.components.values()), median)


def test_forecaster_predicts_identically_after_round_trip(forecaster, snapshot, tmp_path):
    save_model(forecaster, tmp_path / "first.zip")
    loaded = load_model(tmp_path / "first.zip")
    assert_forecasts_equal(loaded.predict(snapshot), forecaster.predict(snapshot))
    save_model(loaded, tmp_path / "second.zip")
    assert (tmp_path / "second.zip").read_bytes() == (tmp_path / "first.zip").read_bytes()


def test_predict_raises_for_outdated_feature_version(forecaster, snapshot):
    with pytest.raises(FitError, match="feature_version 0"):
        replace(forecaster, feature_version=0).predict(snapshot)


def test_fit_raises_for_history_of_two_days(estimator, series):
    with pytest.raises(FitError, match="days of readings"):
        estimator.fit(build_input(estimator, series, history_days=2))
