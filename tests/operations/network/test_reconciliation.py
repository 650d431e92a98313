"""The dependence model and reconciliation, against the closed forms of normal distributions."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import toeplitz

from forecasting.operations.network.dependence import (
    FACTOR_DAYS,
    PRIOR_CORRELATION,
    PRIOR_DAYS,
    compute_loadings,
    sample_joint_scores,
)
from forecasting.operations.network.reconciliation import (
    SUM_ODDS,
    BaseForecast,
    Composition,
    reconcile_forecasts,
)
from forecasting.predictive.forecast import FeederForecast
from forecasting.predictive.quantiles import NORMAL_SCORE_GRID, QuantileCurves

TIMES = pd.date_range("2025-01-15", periods=24, freq="h", tz="UTC")
CORRELATION = toeplitz(0.7 ** np.arange(24))
SNAPSHOT = SimpleNamespace(request=SimpleNamespace(horizon=1), target_slots=np.arange(24))
ONES = np.ones(24)


def build_curves(mean, deviation):
    return QuantileCurves(np.tile(mean + deviation * NORMAL_SCORE_GRID, (24, 1)))


def build_base(mean, deviation, errors=None):
    """Without `errors`, the base is independent of all others."""
    marginals = build_curves(mean, deviation)
    forecast = FeederForecast(times=TIMES, marginals=marginals, correlation=CORRELATION)
    loadings = np.zeros((24, FACTOR_DAYS + 1))
    if errors is not None:
        loadings = compute_loadings(replace(forecast, recent_errors=errors), SNAPSHOT)
    return BaseForecast(forecast=forecast, loadings=loadings)


def compose_sum(names, direct=None):
    shares = dict.fromkeys(names, ONES)
    return Composition(shares=shares, direct=direct, direct_shares=shares if direct else {})


def reconcile_parents(bases, path_count=0, **parents):
    feeders = {name: compose_sum([name]) for name in bases}
    return reconcile_forecasts(bases, feeders | parents, path_count, seed=1)


def measure_normal(joint):
    """Return the mean over the day of the median and of the standard deviation."""
    lower, median, upper = joint.forecast.marginals.convert_to_load(np.array([-1, 0, 1])).mean(0)
    return median, (upper - lower) / 2


@pytest.mark.parametrize("correlation", [0, 0.3, 0.8])
def test_sum_has_the_variance_of_equicorrelated_feeders(correlation):
    rng, count = np.random.default_rng(0), 30
    draws = rng.normal(size=(count + 1, FACTOR_DAYS + 1, 24)) @ np.linalg.cholesky(CORRELATION).T
    errors = np.sqrt(correlation) * draws[0] + np.sqrt(1 - correlation) * draws[1:]
    bases = {str(index): build_base(10, 1, each) for index, each in enumerate(errors)}
    shrunk = np.average([correlation, PRIOR_CORRELATION], weights=[FACTOR_DAYS, PRIOR_DAYS])
    expected = 10 * count, np.sqrt(count + count * (count - 1) * shrunk)
    results = reconcile_parents(bases, total=compose_sum(bases))
    assert measure_normal(results["total"]) == pytest.approx(expected, rel=0.08)


def test_opposite_errors_cancel_in_the_sum():
    errors = np.random.default_rng(0).normal(size=(FACTOR_DAYS + 1, 24))
    bases = {"a": build_base(10, 1, errors), "b": build_base(10, 1, -errors)}
    expected = np.sqrt(2 * (1 + PRIOR_CORRELATION) * PRIOR_DAYS / (PRIOR_DAYS + FACTOR_DAYS))
    _, deviation = measure_normal(reconcile_parents(bases, total=compose_sum("ab"))["total"])
    assert deviation == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("day_count", [1, 4, 60])
def test_joint_scores_keep_the_feeders_own_correlation(day_count):
    errors = np.random.default_rng(0).normal(size=(day_count, 24)).cumsum(axis=1)
    scores = sample_joint_scores("a", build_base(0, 1, errors).loadings, CORRELATION, 20_000, 0)
    np.testing.assert_allclose(np.cov(scores), CORRELATION, atol=0.05)


def test_parent_is_weighted_mean_of_sum_and_direct_forecast_and_feeders_share_the_change():
    bases = {"a": build_base(100, 3), "b": build_base(200, 4)}
    results = reconcile_parents(bases, 50, total=compose_sum("ab", build_curves(321, 5)))
    change = 21 / (1 + SUM_ODDS)
    medians = {name: measure_normal(joint)[0] for name, joint in results.items()}
    expected = {"a": 100 + change * 3 / 7, "b": 200 + change * 4 / 7, "total": 300 + change}
    assert medians == pytest.approx(expected, abs=0.3)
    np.testing.assert_allclose(results["total"].paths, results["a"].paths + results["b"].paths)
    assert measure_normal(results["total"])[1] == pytest.approx(5, rel=0.03)


def test_overlapping_parents_get_the_generalized_least_squares_solution():
    bases = {name: build_base(100, 1) for name in "abc"}
    left, right = (build_curves(mean, np.sqrt(2)) for mean in (206, 197))
    results = reconcile_parents(bases, ab=compose_sum("ab", left), bc=compose_sum("bc", right))
    design = np.vstack([np.eye(3), np.array([[1, 1, 0], [0, 1, 1]]) / np.sqrt(2 * SUM_ODDS)])
    targets = [100, 100, 100, *np.array([206, 197]) / np.sqrt(2 * SUM_ODDS)]
    medians = [measure_normal(results[name])[0] for name in "abc"]
    np.testing.assert_allclose(medians, np.linalg.lstsq(design, targets)[0], atol=0.1)


def test_much_wider_direct_forecast_has_little_weight():
    bases = {"a": build_base(100, 3), "b": build_base(200, 4)}
    results = reconcile_parents(bases, total=compose_sum("ab", build_curves(330, 20)))
    assert measure_normal(results["total"]) == pytest.approx((300, 5), abs=0.2)


def test_reconciliation_keeps_load_nonnegative_and_a_chosen_family_unchanged():
    small, fixed = build_base(1, 1), build_base(50, 1)
    clipped = QuantileCurves(small.forecast.marginals.values.clip(0))
    bases = {
        "a": replace(small, forecast=replace(small.forecast, marginals=clipped)),
        "b": replace(fixed, forecast=replace(fixed.forecast, allows_recalibration=False)),
    }
    results = reconcile_parents(bases, 50, total=compose_sum("ab", build_curves(48, 1.4)))
    assert results["a"].paths.min() == results["a"].forecast.marginals.values.min() == 0
    assert measure_normal(results["a"])[0] < 0.5
    assert results["b"].forecast is bases["b"].forecast
