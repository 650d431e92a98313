"""The published methods, against formulas, other libraries and envoutliers' saved results."""

import json
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from forecasting.quality.outliers import change_points, extremes, glm, kernel
from forecasting.quality.series import MeasurementSeries


@pytest.fixture(params=["changping_2015_07", "dongsi_2014_12", "wanliu_2016_04"])
def reference(request, shared):
    path = shared / "reference/outliers" / request.param
    rows = pd.read_csv(path.with_suffix(".csv")).dropna(subset="pm10")
    rows = rows.assign(t=rows.index.astype(float), residual=rows.pm10 - rows.smoothed)
    return {k: rows[k].to_numpy() for k in rows}, json.loads(path.with_suffix(".json").read_text())


def test_kernel_smoother_matches_lokern(reference):
    rows, results = reference
    t, y = rows["t"], rows["pm10"].astype(float)
    assert kernel.estimate_global_bandwidth(t, y) == pytest.approx(
        results["global_bandwidth"], rel=0.1
    )
    assert np.median(np.abs(kernel.estimate_local_bandwidths(t, y) / rows["bandwidth"] - 1)) < 0.1
    assert (
        np.median(np.abs(kernel.smooth_values(t, y, t, rows["bandwidth"]) - rows["smoothed"]))
        < 1e-3
    )


def test_method_one_matches_envoutliers(reference):
    rows, results = reference
    assert (
        list(change_points.find_variance_changes(rows["residual"])) == results["pelt_changepoints"]
    )
    segments = [rows["residual"][rows["segment"] == k] for k in np.unique(rows["segment"])]
    factors = [change_points.select_chebyshev_factor(segment) for segment in segments]
    assert factors == pytest.approx(results["method1"]["L"], rel=1e-6)
    flags = [np.abs(r) > L * r.std(ddof=1) for r, L in zip(segments, factors, strict=True)]
    assert np.array_equal(np.concatenate(flags), rows["m1_chebyshev"])
    statistics = [change_points.compute_normality_statistic(segment) for segment in segments]
    assert statistics == pytest.approx(results["method1"]["normality_statistic"], rel=0.005)

    # The package starts its segments two readings early, and the last one reading early.
    expected = np.flatnonzero(np.diff(rows["segment"])) + 1
    actual = change_points.merge_short_segments(
        rows["residual"], np.array(results["pelt_changepoints"])
    )
    assert set(actual - expected) <= {1, 2}


def test_method_two_matches_envoutliers(reference):
    rows, results = reference
    for sign, tail in ((1, "max"), (-1, "min")):
        level = extremes.estimate_return_level(sign * rows["residual"], 120)
        assert level == pytest.approx(
            results["method2_intervals"][f"return.level.{tail}"], rel=0.01
        )
    actual = extremes.detect_extreme_outliers(rows["pm10"], rows["smoothed"], 120).is_outlier
    assert np.array_equal(actual, rows["m2_intervals"])


@given(st.floats(-5, 5), st.floats(1.5, 30))
def test_smooth_values_reproduces_a_line_with_small_boundary_error(slope, bandwidth):
    t = np.arange(100.0)
    error = kernel.smooth_values(t, 3 + slope * t, t, bandwidth) - (3 + slope * t)
    assert np.abs(error[31:-31]).max() < 1e-8
    assert np.abs(error).max() <= abs(slope) / 8 + 1e-8  # The plain kernel errs by 3/8 of b.


def test_local_bandwidths_narrow_where_curvature_is_high():
    t = np.arange(700.0)
    y = np.where(t < 350, 0, 5 * np.sin(t / 6)) + np.random.default_rng(0).normal(size=700)
    widths = kernel.estimate_local_bandwidths(t, y)
    assert kernel.estimate_noise_variance(t, y) == pytest.approx(1, rel=0.15)
    assert np.median(widths[400:]) < 0.8 * np.median(widths[:300])


@pytest.mark.parametrize("seed", range(4))
def test_find_variance_changes_matches_exhaustive_search(seed):
    x = np.random.default_rng(seed).normal(size=36) * np.repeat([1, 30, 1], 12)

    def compute_cost(starts):
        parts = [(x[a:b] - x.mean()) ** 2 for a, b in pairwise([0, *starts, 36])]
        return sum(len(p) * np.log(p.mean()) for p in parts) + 5 * np.log(36) * len(starts)

    splits = [s for k in range(3) for s in combinations(range(2, 35), k) if 1 not in np.diff(s)]
    assert tuple(change_points.find_variance_changes(x)) == min(splits, key=compute_cost)


def test_grubbs_limits_have_nominal_level_for_normal_samples():
    samples = np.random.default_rng(0).normal(size=(1000, 40))
    limits = np.array([change_points.compute_grubbs_limits(x) for x in samples])
    rejected = ((samples < limits[:, :1]) | (samples > limits[:, 1:])).any(axis=1)
    assert rejected.mean() == pytest.approx(0.05, abs=0.02)


def test_is_normal_sample_rejects_only_the_skewed_sample():
    levels = np.linspace(0.001, 0.999, 500)
    assert change_points.is_normal_sample(stats.norm.ppf(levels))
    assert not change_points.is_normal_sample(stats.lognorm.ppf(levels, 1))


@pytest.mark.parametrize("rule", ["auto", "grubbs", "normal", "chebyshev"])
def test_method_one_uses_segment_variance_in_any_unit(rule):
    x = np.random.default_rng(1).normal(size=600) * np.repeat([1, 10], 300)
    x[100], x[400] = 7, 7
    flags, scaled = (
        change_points.detect_segment_outliers(k * x, 0 * x, rule).is_outlier for k in (1, 50)
    )
    assert flags[100] and not flags[400]
    assert np.array_equal(flags, scaled)


def test_extremal_index_is_reciprocal_width_for_moving_maxima():
    x = pd.Series(np.random.default_rng(0).random(30_000)).rolling(3, min_periods=1).max()
    index = extremes.estimate_extremal_index(np.flatnonzero(x > x.quantile(0.98)))
    assert index == pytest.approx(1 / 3, abs=0.05)


def test_return_level_equals_the_quantile_for_independent_values():
    x = np.random.default_rng(0).exponential(size=20_000)
    assert extremes.estimate_return_level(x, 120) == pytest.approx(np.log(120), rel=0.04)


@pytest.fixture(scope="module")
def gamma_series():
    rng = np.random.default_rng(0)
    wind = rng.normal(size=4000)
    wind[2000] = 4.5
    model = glm.AutoregressiveGlm(eta=1.5 + 0.4 * wind, lag_slope=0.5, dispersion=0.02, offset=0)
    y = model.simulate(20, rng)
    times = pd.date_range("2024-01-01", periods=4000, freq="h")
    return MeasurementSeries(
        name="", column="pm10", times=times, values=y, covariates={"wind": wind}
    )


def test_glm_fit_matches_statsmodels(gamma_series):
    y, wind = gamma_series.values, gamma_series.covariates["wind"]
    x = sm.add_constant(np.column_stack([np.log(y[:-1]), wind[1:]]))
    expected = sm.GLM(y[1:], x, sm.families.Gamma(sm.families.links.Log())).fit()
    actual = glm.fit_autoregressive_glm(gamma_series)
    assert actual.lag_slope == pytest.approx(expected.params[1], abs=0.01)
    assert actual.dispersion == pytest.approx(expected.scale, rel=0.03)


def test_glm_ignores_a_peak_explained_by_a_covariate(gamma_series):
    scores = glm.detect_glm_outliers(gamma_series, 0.01)
    assert gamma_series.values[2000] > 3 * np.median(gamma_series.values)
    assert not scores.is_outlier[2000]
    assert scores.is_outlier.mean() == pytest.approx(0.01, abs=0.004)
