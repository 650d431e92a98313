"""The two-stage model's accuracy, components and freedom from leakage."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from scipy import stats

from forecasting.core.errors import FitError
from forecasting.models.registry import ModelSettings
from forecasting.models.state_space.design import VarianceScales
from forecasting.models.state_space.forecaster import StateSpaceForecaster
from forecasting.models.transform import TargetTransform
from forecasting.models.two_stage.estimator import TwoStageEstimator
from forecasting.predictive.calibration import recalibrate_forecast


def get_median(forecast):
    return forecast.marginals.quantile([0.5])[:, 0]


def repeat_first_result(function):
    results = []

    def call_function(*arguments):
        results.append(function(*arguments))
        return results[0]

    return call_function


@pytest.fixture(scope="module")
def snapshot(snapshot_factory):
    return snapshot_factory("residential")


@pytest.fixture(scope="module")
def forecaster(snapshot):
    return TwoStageEstimator().fit(snapshot)


def test_default_model_beats_analogue_and_is_calibrated(series_by_kind, snapshot_factory):
    days, coverage = [date(2024, 11, 25) + timedelta(days=step) for step in range(20)], []
    for kind in ("residential", "commercial", "solar"):
        snapshots, errors = [snapshot_factory(kind, day) for day in days], {}
        actual = np.concatenate([series_by_kind[kind].get_day_load(day) for day in days])
        for name in ("analogue", "default"):
            forecaster = ModelSettings(name).build_estimator().fit(snapshots[0])
            lower, median, upper = np.vstack(
                [forecaster.predict(s).marginals.quantile([0.05, 0.5, 0.95]) for s in snapshots]
            ).T
            errors[name] = np.abs(actual - median).mean()
        assert all(fit.converged for fit in forecaster.describe_fit().values())
        assert errors["default"] < 0.85 * errors["analogue"]
        coverage.append(np.mean((lower < actual) & (actual < upper)))
    assert 0.84 < np.mean(coverage) < 0.96


@pytest.mark.parametrize("is_new_feeder", [False, True])
def test_components_sum_to_median_and_attribute_cold_to_weather(
    snapshot, forecaster, is_new_feeder
):
    if is_new_feeder:
        snapshot = snapshot.select_last_days(21)
        forecaster = TwoStageEstimator().fit(snapshot)
        assert isinstance(forecaster, StateSpaceForecaster)
    reference = forecaster.predict(snapshot)
    np.testing.assert_allclose(sum(reference.components.values()), get_median(reference))
    temperature = snapshot.covariates["temperature"].copy()
    temperature[-1] -= 5
    covariates = {**snapshot.covariates, "temperature": temperature}
    cold = forecaster.predict(replace(snapshot, covariates=covariates))
    changes = {k: (cold.components[k] - v).mean() for k, v in reference.components.items()}
    assert changes["weather"] > 3 * abs(changes["recent_load"])
    assert changes["calendar"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("lead_slots", [0, 18, 66])
def test_training_day_ignores_load_after_its_cutoff(snapshot, forecaster, lead_slots, monkeypatch):
    # The filter's hyperparameters come from the whole history, as fitted coefficients do.
    for owner, name in ((VarianceScales, "estimate"), (TargetTransform, "fit")):
        monkeypatch.setattr(owner, name, repeat_first_result(getattr(owner, name)))
    features, day = forecaster.scaler.build_features(snapshot), 150
    changed_load = snapshot.load.copy()
    changed_load.ravel()[day * 24 - lead_slots :] *= 1.5
    original, changed = (
        forecaster.marginal_model.predict(
            replace(snapshot, load=load, lead_slots=lead_slots), features, len(load)
        )
        for load in (snapshot.load, changed_load)
    )
    np.testing.assert_array_equal(original.location[: day + 1], changed.location[: day + 1])
    np.testing.assert_array_equal(original.scale[: day + 1], changed.scale[: day + 1])
    assert not np.allclose(original.location[day + 1], changed.location[day + 1])


def test_predict_is_robust_to_outlier_in_last_reading(snapshot, forecaster):
    load = snapshot.load.copy()
    load[-2, -1] *= 10
    median = get_median(forecaster.predict(replace(snapshot, load=load)))
    assert np.abs(median / get_median(forecaster.predict(snapshot)) - 1).mean() < 0.1


def test_predict_flags_only_chaotic_feeder(snapshot, forecaster, snapshot_factory):
    chaotic = snapshot_factory("chaotic")
    assert TwoStageEstimator().fit(chaotic).predict(chaotic).is_chaotic
    assert not forecaster.predict(snapshot).is_chaotic


@pytest.mark.parametrize(
    ("family", "day_count", "match"), [(None, 3, "3 days"), ("NO", 20, "28 days")]
)
def test_fit_raises_for_short_history(snapshot, family, day_count, match):
    with pytest.raises(FitError, match=match):
        TwoStageEstimator(family).fit(snapshot.select_last_days(day_count))


def test_fit_raises_for_constant_load(snapshot):
    with pytest.raises(FitError, match=r"nonzero variance; all \d+ observations equal 7\."):
        TwoStageEstimator().fit(replace(snapshot, load=0 * snapshot.load + 7))


def test_named_family_keeps_its_shape_and_is_not_recalibrated(snapshot):
    snapshot = snapshot.select_last_days(60)
    forecast = ModelSettings(family="NO").build_estimator().fit(snapshot).predict(snapshot)
    lower, median, upper = forecast.marginals.quantile(stats.norm.cdf([-1, 0, 3])).T
    np.testing.assert_allclose(upper - median, 3 * (median - lower))
    assert forecast.components
    assert recalibrate_forecast(forecast, np.full(500, 0.99)) is forecast


def test_fit_raises_for_load_that_is_constant_in_training_cells(snapshot):
    load, temperature = snapshot.load.copy(), snapshot.covariates["temperature"].copy()
    load[10:], temperature[:10] = 0 * load[10:] + 7, np.nan
    with pytest.raises(FitError, match=r"nonzero variance; all \d+ observations equal 7\."):
        TwoStageEstimator().fit(
            replace(snapshot, load=load, covariates={"temperature": temperature})
        )
