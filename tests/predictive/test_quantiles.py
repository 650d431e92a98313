"""Tabulated quantile functions against exact distributions."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from forecasting.predictive.quantiles import (
    NORMAL_SCORE_GRID,
    ParametricCurves,
    QuantileCurves,
    tabulate_sample,
)
from forecasting.regression.distribution import Distribution

LEVELS = np.array([0.001, 0.025, 0.3, 0.5, 0.9, 0.999])


def test_quantile_curves_reproduce_gamma_quantiles_and_cdf():
    gamma = stats.gamma(3)
    curves = QuantileCurves(gamma.ppf(stats.norm.cdf(NORMAL_SCORE_GRID))[None])
    np.testing.assert_allclose(curves.quantile(LEVELS)[0], gamma.ppf(LEVELS), rtol=3e-3)
    np.testing.assert_allclose(curves.cdf(4.0), gamma.cdf(4.0), atol=1e-3)


@given(st.floats(0, 1), st.floats(0, 6), st.floats(0.3, 2))
def test_mix_with_averages_cdfs_not_quantiles(weight, mean, scale):
    standard = QuantileCurves(NORMAL_SCORE_GRID[None])
    other = QuantileCurves(mean + scale * NORMAL_SCORE_GRID[None])
    load = standard.mix_with(other, np.array([weight])).quantile(LEVELS)[0]
    exact = (1 - weight) * stats.norm.cdf(load) + weight * stats.norm.cdf(load, mean, scale)
    # Between two distant modes, one grid step spans the whole region of low density.
    np.testing.assert_allclose(exact, LEVELS, atol=0.005 if mean < 2 else 0.03)


def test_parametric_curves_give_exact_integers_for_count_family():
    curves = ParametricCurves.from_distribution(Distribution("PO", {"mu": np.array([2.0, 40.0])}))
    np.testing.assert_array_equal(curves.quantile(LEVELS), stats.poisson.ppf(LEVELS, [[2], [40]]))
    draws = curves.convert_to_load(np.random.default_rng(0).normal(size=(2, 4000)))
    assert (draws % 1 == 0).all()
    np.testing.assert_allclose(draws.mean(axis=1), [2, 40], rtol=0.04)


def test_tabulate_sample_returns_score_grid_for_normal_sample():
    sample = stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    np.testing.assert_allclose(tabulate_sample(sample), NORMAL_SCORE_GRID, atol=0.01)
