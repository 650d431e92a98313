"""Tests of predictive accuracy, against closed forms and on losses with a known ranking."""

import numpy as np
import pytest
from scipy import fft, stats
from scipy.signal import lfilter

from forecasting.scores.significance import (
    compute_confidence_set_p_values,
    run_diebold_mariano_tests,
)


def simulate_losses(shape, seed=0):
    return 10 + lfilter([1], [1, -0.3], np.random.default_rng(seed).normal(size=shape), axis=-2)


def test_diebold_mariano_test_matches_discrete_cosine_transform():
    losses = simulate_losses((90, 3))
    mean, *cosines = fft.dct(losses[:, 0] - losses[:, 2], norm="ortho")[:9]
    expected = mean / np.sqrt(np.mean(np.square(cosines)))
    statistics, p_values = run_diebold_mariano_tests(losses)
    assert statistics[0, 2] == pytest.approx(expected)
    assert p_values[0, 2] == pytest.approx(2 * stats.t(8).sf(abs(expected)))
    np.testing.assert_allclose(statistics, -statistics.T)


@pytest.mark.parametrize("day_count", [28, 150])
def test_diebold_mariano_test_holds_size_under_autocorrelation(day_count):
    p_values = [
        run_diebold_mariano_tests(x)[1][0, 1] for x in simulate_losses((1000, day_count, 2))
    ]
    assert np.mean(np.less(p_values, 0.05)) == pytest.approx(0.05, abs=0.025)


def test_confidence_set_keeps_equal_models_and_eliminates_worse_one():
    samples = simulate_losses((100, 60, 3)) + np.array([0, 0, 2])
    included = np.array([compute_confidence_set_p_values(losses) >= 0.1 for losses in samples])
    assert included[:, :2].all(axis=1).mean() == pytest.approx(0.9, abs=0.07)
    assert not included[:, 2].any()


def test_identical_models_are_tied_and_constant_gap_is_significant():
    losses = simulate_losses((30, 1)) + np.array([0, 0, 1])
    np.testing.assert_allclose(run_diebold_mariano_tests(losses)[1][0], [1, 1, 0], atol=1e-9)
    assert compute_confidence_set_p_values(losses).tolist() == [1, 1, 0]


def test_short_period_has_no_p_values():
    losses = simulate_losses((20, 2))
    assert np.isnan(run_diebold_mariano_tests(losses)).all()
    assert np.isnan(compute_confidence_set_p_values(losses)).all()
