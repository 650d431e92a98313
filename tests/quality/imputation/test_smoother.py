"""The smoother, against conditioning a dense Gaussian."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from forecasting.quality.imputation.smoother import NUGGET_VARIANCE, DynamicRegression


@given(st.integers(0, 1000))
def test_smooth_matches_dense_gaussian_conditioning(seed):
    rng, t = np.random.default_rng(seed), np.arange(25)
    x, timescales, variances = rng.normal(size=(25, 3)), np.array([0.5, 4, 50]), rng.random(3) + 1
    y = np.where(rng.random(25) < 0.3, np.nan, rng.normal(size=25))
    decay = np.exp(-np.abs(t[:, None] - t)[..., None] / timescales)
    covariance = np.einsum("ik,jk,ijk,k->ij", x, x, decay, variances) + NUGGET_VARIANCE * np.eye(25)

    model = DynamicRegression(
        regressors=x, timescales=timescales, groups=np.arange(3), variances=variances
    )
    mean, variance = model.smooth(y)
    for i in t:
        others = ~np.isnan(y) & (t != i)
        weights = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, i])
        assert mean[i] == pytest.approx(weights @ y[others], abs=1e-6)
        assert variance[i] == pytest.approx(covariance[i, i] - weights @ covariance[others, i])


def test_fit_variances_recovers_simulated_variances():
    rng, decay = np.random.default_rng(0), np.exp(-1 / 10)
    autoregression = lfilter([2 * np.sqrt(1 - decay**2)], [1, -decay], rng.normal(size=20_000))
    initial = DynamicRegression(
        regressors=np.ones((20_000, 2)),
        timescales=np.array([0.01, 10]),
        groups=np.arange(2),
        variances=np.full(2, 0.01),
    )
    fitted = initial.fit_variances(autoregression + rng.normal(size=20_000), iteration_count=12)
    assert fitted.variances == pytest.approx([1, 4], rel=0.1)
