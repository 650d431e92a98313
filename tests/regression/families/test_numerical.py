"""Families that gamlss.dist lacks or computes coarsely, against SciPy and mgcv."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy import special as scipy_special

from forecasting.regression import special
from forecasting.regression.distribution import Distribution
from forecasting.regression.engines import fit_model
from forecasting.regression.model import PARAMETER_NAMES, Model

LEVELS = np.array([1e-6, 0.01, 0.4, 0.9, 1 - 1e-6])
GIG_MEAN = stats.geninvgauss(-2.5, 0.25).mean()


def build_distribution(family, *values):
    return Distribution(family, dict(zip(PARAMETER_NAMES, values, strict=False)))


@pytest.mark.parametrize(
    ("family", "values", "expected"),
    [
        ("GEV", (5, 2, 0.3), stats.genextreme(-0.3, 5, 2)),
        ("GEV", (5, 2, 0), stats.gumbel_r(5, 2)),
        ("GEV", (5, 2, -0.4), stats.genextreme(0.4, 5, 2)),
        ("GPD", (2, 0.3), stats.genpareto(0.3, 0, 2)),
        ("GPD", (2, -0.4), stats.genpareto(-0.4, 0, 2)),
        ("SN1", (3e4, 1e3, -40), stats.skewnorm(-40, 3e4, 1e3)),
        ("ST1", (0, 1, 0, 2.5), stats.t(2.5)),
        ("SEP2", (0, 1, 0, 1), stats.laplace()),
        ("SEP1", (0, 1, 0, 30), stats.gennorm(30, scale=30 ** (1 / 30))),
        ("exGAUS", (1, 2, 0.05), stats.exponnorm(0.025, 1, 2)),
        ("GIG", (GIG_MEAN, 2, -2.5), stats.geninvgauss(-2.5, 0.25)),
        ("GG", (2, 0.5, 0), stats.lognorm(0.5, scale=2)),
        ("GG", (2, 0.001, 1), stats.gamma(1e6, scale=2e-6)),
        ("ST5", (0, 1, 0, 0.01), stats.t(200)),
    ],
)
def test_family_matches_scipy(family, values, expected):
    actual = build_distribution(family, *values)
    y = actual.quantile(LEVELS)
    np.testing.assert_allclose(expected.cdf(y), LEVELS, rtol=1e-4, atol=1e-8)
    np.testing.assert_allclose(actual.cdf(y), LEVELS, rtol=1e-8)
    np.testing.assert_allclose(actual.log_density(y), expected.logpdf(y), atol=1e-7)
    assert actual.mean() == pytest.approx(expected.mean(), rel=1e-6, abs=1e-9)


def test_extreme_value_families_rule_out_values_beyond_end_point():
    for distribution in (build_distribution("GEV", 0, 1, -0.5), build_distribution("GPD", 1, -0.5)):
        assert distribution.quantile(1) == 2
        assert distribution.log_density(2.1) == -np.inf
        assert distribution.cdf(2.1) == 1


@pytest.mark.parametrize(
    ("family", "expected"), [("GEV", stats.genextreme), ("GPD", stats.genpareto)]
)
@pytest.mark.parametrize("shape", [-0.3, 0.3])
def test_extreme_value_fit_reaches_scipy_likelihood(family, expected, shape):
    y = expected.rvs(shape, scale=50, size=300, random_state=0)
    fixed = {"floc": 0} if family == "GPD" else {"loc": 0}
    deviance = -2 * expected.logpdf(y, *expected.fit(y, shape, scale=50, **fixed)).sum()
    assert fit_model(Model(family), {}, y).deviance == pytest.approx(deviance, rel=1e-6)


@pytest.mark.parametrize(("sigma", "nu"), [(1.0, 1.5), (0.05, 1.8), (0.7, 1.05), (2.0, 1.7)])
def test_tweedie_matches_mgcv_density_and_its_integral(r, sigma, nu):
    tweedie = build_distribution("TW", 3.0, sigma, nu)
    y = np.r_[0, tweedie.quantile([0.5, 0.7, 0.999])]
    expected = r("mgcv::ldTweedie(y, rep(3, 4), p = p, phi = phi)[, 1]", y=y, p=nu, phi=sigma**2)
    np.testing.assert_allclose(tweedie.log_density(y), expected, atol=1e-7)
    mass = integrate.quad(lambda x: np.exp(tweedie.log_density(x)).item(), y[1], y[2])[0]
    assert mass == pytest.approx(0.2, abs=1e-8)


def test_log_kve_matches_scipy_and_survives_overflow():
    order, x = np.array([0.5, 30, 99, 150, 2, 400]), np.array([1, 0.1, 20, 90, 1e4, 500])
    np.testing.assert_allclose(
        special.log_kve(order, x), np.log(scipy_special.kve(order, x)), 1e-10
    )
    expected = scipy_special.gammaln(90) + 90 * np.log(2e8) - np.log(2)
    assert special.log_kve(np.array([90.0]), np.array([1e-8])) == pytest.approx(expected)


@pytest.mark.parametrize("skew", [-5, 5])
def test_skew_normal_fit_finds_skew_of_either_sign(skew):
    # The covariate's own skew hides that of the residuals.
    x = np.random.default_rng(0).exponential(5, 400)
    errors = stats.skewnorm.rvs(skew, size=400, random_state=0)
    fit = fit_model(Model("SN1", {"mu": "x"}), {"x": x}, x + errors)
    assert fit.deviance <= -2 * stats.skewnorm.logpdf(errors, skew).sum()
