"""Ensembles, and the adapter of Chronos-2 with a fake pipeline."""

from dataclasses import replace

import numpy as np
import pytest

from forecasting import InputError, compare, forecast, simulate_feeders
from forecasting.models.registry import ModelSettings

pytestmark = pytest.mark.usefixtures("fake_chronos")


@pytest.fixture(scope="module")
def snapshot(snapshot_factory):
    return snapshot_factory("residential").select_last_days(70)


@pytest.mark.parametrize("lead_slots", [0, 18])
def test_chronos_aligns_load_and_covariates_with_target_slots(snapshot, lead_slots):
    load = snapshot.load.copy()
    load.ravel()[-24 - lead_slots :] = np.nan
    snapshot = replace(snapshot, load=load, lead_slots=lead_slots)
    forecaster = ModelSettings("chronos").build_estimator().fit(snapshot)
    expected = np.where(np.isnan(load[-2]), load[-3], load[-2])
    expected = expected[:, None] + snapshot.covariates["temperature"][-1, :, None] + [-5, 0, 5]
    quantiles = forecaster.predict(snapshot).marginals.quantile([0.1, 0.5, 0.9])
    np.testing.assert_allclose(quantiles, expected, rtol=1e-5)


def test_ensemble_averages_quantiles_with_more_weight_on_better_member(snapshot):
    settings = ModelSettings("ensemble", members=("lags", "naive"))
    ensemble = settings.build_estimator().fit(snapshot)
    curves = [member.predict(snapshot).marginals.values for member in ensemble.members]
    assert 0.6 < ensemble.weights[0] < 1
    expected = np.average(curves, axis=0, weights=ensemble.weights)
    np.testing.assert_allclose(ensemble.predict(snapshot).marginals.values, expected)


def test_ensemble_has_equal_weights_without_days_to_hold_out(snapshot):
    estimator = ModelSettings("ensemble", members=("default", "chronos")).build_estimator()
    assert estimator.fit(snapshot.select_last_days(8)).weights.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"model": "ensemble"}, "two or more"),
        ({"model": "ensemble", "members": ("gam", "gam")}, "two or more"),
        ({"members": ("gam", "lags")}, "two or more"),
        ({"model": "ensemble", "members": ("gam", "ensemble")}, "two or more"),
        ({"model": "ensemble", "members": ("gam", "lstm")}, "no model 'lstm'"),
    ],
)
def test_settings_reject_invalid_members(options, match):
    with pytest.raises(InputError, match=match):
        ModelSettings(**options)


def test_ensemble_is_reused_from_store_and_compared(tmp_path):
    table = simulate_feeders(1, days=30, minutes=60)
    options = {"members": ["recent", "chronos"], "jobs": 1}
    first, second = (forecast(table, model="ensemble", store=tmp_path, **options) for _ in range(2))
    assert (first.fits, second.fits, second.status["model"].item()) == (1, 0, "ensemble")
    models = ["recent", "chronos", "ensemble"]
    result = compare(table, first_day="2025-01-10", days=3, models=models, **options)
    crps = result.scores.set_index("model")["crps"]
    assert crps["ensemble"] < crps[["recent", "chronos"]].max()
