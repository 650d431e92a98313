"""Scoring rules, checked against scoringrules and identities."""

import numpy as np
import pytest
import scoringrules as oracle
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from forecasting.scores.metrics import (
    SCORING_LEVELS,
    compute_brier_score,
    compute_coverage,
    compute_crps,
    compute_percentage_error,
    compute_pinball_loss,
    compute_rps,
    diagnose_mape,
    flag_below_quantiles,
    tabulate_reliability,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_pinball_loss_matches_scoringrules(rng):
    y, quantiles, levels = rng.normal(size=50), rng.normal(size=(50, 3)), [0.001, 0.5, 0.9]
    expected = [oracle.quantile_score(y, quantiles[:, i], a) for i, a in enumerate(levels)]
    np.testing.assert_allclose(compute_pinball_loss(y, quantiles, levels), np.transpose(expected))


@pytest.mark.parametrize("levels", [SCORING_LEVELS, stats.norm.cdf(np.linspace(-4, 4, 161))])
def test_crps_matches_closed_forms_on_even_and_uneven_levels(rng, levels):
    y = rng.normal(3, 2, 2000)
    normal = compute_crps(y, stats.norm.ppf(levels, 3, 2), levels)
    assert normal.mean() == pytest.approx(oracle.crps_normal(y, 3.0, 2.0).mean(), rel=1e-3)
    y = rng.gamma(2, size=2000)
    skewed = compute_crps(y, stats.gamma.ppf(levels, 2), levels)
    assert skewed.mean() == pytest.approx(oracle.crps_gamma(y, 2.0, 1.0).mean(), rel=1e-3)


@given(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6))
def test_crps_equals_absolute_error_for_deterministic_forecast(y, forecast):
    assert compute_crps([y], np.full((1, 99), forecast), SCORING_LEVELS) == pytest.approx(
        abs(y - forecast)
    )


def test_metrics_return_nan_for_missing_observation():
    assert np.isnan(compute_crps([np.nan], [[1.0]], [0.5])).all()
    np.testing.assert_equal(compute_coverage([np.nan, 1, 3], 1, 2), [np.nan, 1, 0])
    np.testing.assert_equal(
        flag_below_quantiles([np.nan, 2], [[1, 2, 3]] * 2), [[np.nan] * 3, [0, 0.5, 1]]
    )


def test_brier_score_and_rps_match_scoringrules(rng):
    probability, observed = rng.random(40), rng.integers(2, size=40)
    np.testing.assert_allclose(
        compute_brier_score(observed, probability), oracle.brier_score(observed, probability)
    )
    weights, slot = rng.dirichlet(np.ones(24), 40), rng.integers(24, size=40)
    expected = oracle.rps_score(np.eye(24)[slot], weights, onehot=True)
    np.testing.assert_allclose(compute_rps(slot, weights), expected)


def test_tabulate_reliability_counts_each_observed_case_once():
    table = tabulate_reliability([0, 1, 1, 1, np.nan], [0.0, 0.08, 0.95, 1.0, 0.5])
    np.testing.assert_allclose(table, [[0, 0.1, 2, 0.04, 0.5], [0.9, 1, 2, 0.975, 1]])
    assert tabulate_reliability([], []).empty


@pytest.mark.parametrize(
    ("load", "reason"),
    [
        ([5, 6, np.nan], ""),
        ([-5, -6], ""),
        ([5, -1], "the load changes sign"),
        ([5, 6, 0.01], "the load is near zero in 1 of 3 readings"),
        ([0, 0], "the load is near zero in 2 of 2 readings"),
        ([np.nan], "there are no readings"),
    ],
)
def test_diagnose_mape_rejects_load_near_zero(load, reason):
    assert diagnose_mape(load) == reason


def test_percentage_error_is_relative_to_observation():
    np.testing.assert_allclose(compute_percentage_error([10, -4], [12, -3]), [0.2, 0.25])
