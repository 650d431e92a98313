"""Families that only R has, and the workarounds for defects in gamlss.dist."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from forecasting.regression.distribution import Distribution
from forecasting.regression.engines import fit_model
from forecasting.regression.families.r_family import R_FAMILY_SUPPORTS, load_r_family
from forecasting.regression.families.registry import get_native_families
from forecasting.regression.family import SUCCESSES
from forecasting.regression.model import Model

pytestmark = pytest.mark.usefixtures("r")
LEVELS = np.array([0.02, 0.45, 0.9])


def build_distribution(family, **parameters):
    values = {name: np.atleast_1d(value) * 1.0 for name, value in parameters.items()}
    return Distribution(family, values, uses_r=True)


@pytest.mark.parametrize("name", sorted(R_FAMILY_SUPPORTS))
def test_r_family_matches_plain_r(r, name):
    """Standardization and reflection must change nothing where R is accurate."""
    family = load_r_family(name)
    constants = {"trials": np.array([8.0])} if family.support is SUCCESSES else {}
    expected = r(
        """
        member <- function(prefix) getExportedValue("gamlss.dist", paste0(prefix, name))
        values <- lapply(formals(member("d"))[names], function(usual) 0.9 * eval(usual) + 0.07)
        arguments <- lapply(c(values, constants), rep, 3)
        at <- function(prefix, x) do.call(member(prefix), c(list(x), arguments))
        y <- at("q", p)
        if (name == "DBURR12") y <- y + (at("p", y) < p) # qDBURR12 rounds to the nearest count
        list(values = values, y = y, p = at("p", y), d = at("d", y))""",
        name=name,
        names=[parameter.name for parameter in family.parameters],
        p=LEVELS,
        constants={"bd": 8} if constants else None,
    )
    values, y = expected["values"].values(), expected["y"]
    assert family.support.contains(y).all()
    np.testing.assert_allclose(
        family.quantile(LEVELS, *values, **constants), y, rtol=1e-3, atol=1e-3
    )
    np.testing.assert_allclose(family.cdf(y, *values, **constants), expected["p"], atol=1e-4)
    np.testing.assert_allclose(
        np.exp(family.log_density(y, *values, **constants)), expected["d"], rtol=1e-8
    )


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, support in R_FAMILY_SUPPORTS.items()
        if support.discrete and support is not SUCCESSES
    ],
)
def test_discrete_quantile_inverts_cumulative_probabilities(name):
    family, levels = load_r_family(name), np.arange(1, 20) / 20 - 0.003
    values = [
        np.array([0.3 if parameter.link == "logit" else 5.72 if parameter.name == "mu" else 2.33])
        for parameter in family.parameters
    ]
    quantiles = family.quantile(levels, *values)
    counts = np.arange(family.support.lower, quantiles.max() + 2)
    cumulative = np.exp(family.log_density(counts, *values)).cumsum()
    np.testing.assert_array_equal(quantiles, counts[np.searchsorted(cumulative, levels)])


def test_dburr12_mean_equals_sum_of_survival_function():
    expected = np.sum((1 + (np.arange(1, 5000) / 5.72) ** 2.33) ** -2.33)
    mean = build_distribution("DBURR12", mu=5.72, sigma=2.33, nu=2.33).mean()
    assert mean == pytest.approx([expected], abs=0.01)


def test_native_families_match_r_supports_and_parameters():
    for name in get_native_families().keys() & R_FAMILY_SUPPORTS.keys():
        native = get_native_families()[name]
        assert native.support == R_FAMILY_SUPPORTS[name]
        actual = [(parameter.name, parameter.links[0]) for parameter in native.parameters]
        assert actual == [
            (parameter.name, parameter.link) for parameter in load_r_family(name).parameters
        ]


def test_distribution_has_zero_density_outside_support():
    weibull = build_distribution("WEI", mu=2, sigma=3)
    y = np.array([-1.0, 0.0, 1.5, np.nan])
    reference = stats.weibull_min(3, scale=2)
    np.testing.assert_allclose(weibull.log_density(y), reference.logpdf(y))
    np.testing.assert_allclose(weibull.cdf(y), reference.cdf(y))


def test_upper_quantile_is_accurate_at_large_scale():
    mu, sigma, nu = 3e4, 0.1 / np.sqrt(3e4), 1e-9
    actual = build_distribution("ZAIG", mu=mu, sigma=sigma, nu=nu).quantile(0.999)
    assert actual == pytest.approx(stats.invgauss(0.01, scale=mu / 0.01).ppf(0.999), rel=1e-4)


def test_cdf_is_accurate_far_in_upper_tail():
    y = np.array([-60.0, 0.5, 4, 60, 500])
    actual = build_distribution("SN1", mu=0, sigma=1, nu=2).cdf(y)
    np.testing.assert_allclose(actual, stats.skewnorm(2).cdf(y), atol=1e-6)


def test_net_density_is_continuous_at_mu():
    densities = build_distribution("NET", mu=3, sigma=1, nu=1.5, tau=2).log_density([3, 3.00001])
    assert densities[0] == pytest.approx(densities[1])


def test_cdf_broadcasts_scalar_over_rows(r):
    distribution = build_distribution("BCT", mu=[1, 2, 3], sigma=[0.1, 0.2, 0.3], nu=1, tau=5)
    expected = r("gamlss.dist::pBCT(rep(2, 3), 1:3, 1:3 / 10, 1, 5)")
    np.testing.assert_allclose(distribution.cdf(2.0), expected)


@pytest.mark.parametrize(
    "skewed",
    [
        build_distribution("WEI", mu=50, sigma=1.2),
        build_distribution("BCCG", mu=50, sigma=0.25, nu=0.2),
    ],
)
def test_mean_matches_integral_for_skewed_family(skewed):
    y = np.linspace(1e-6, 600, 2001)
    mean = integrate.simpson(y * np.exp(skewed.log_density(y)), x=y)
    assert skewed.mean() == pytest.approx(mean, rel=1e-3)
    assert skewed.mean() > 1.02 * skewed.quantile(0.5)


def test_pit_is_uniform_over_atom_at_one():
    inflated = build_distribution("BEOI", mu=np.full(200, 0.5), sigma=4, nu=0.3)
    pit = inflated.pit(np.ones(200))
    assert 0.7 <= pit.min() < 0.72 and 0.98 < pit.max() <= 1


@pytest.mark.parametrize("family", ["NET", "SST", "LNO", "ZIP"])
def test_fit_exports_fixed_parameters_and_uncommon_links(r, family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(150)})
    y = rng.poisson(3, 150) * (data.x > 0.2) if family == "ZIP" else 9 + rng.standard_t(4, 150)
    fit = fit_model(Model(family, {"mu": "x"}), data, y, engine="gamlss")
    expected = r(
        f"deviance(gamlss::gamlss(y ~ x, family = {family}, data = d, n.cyc = 200, trace = FALSE))",
        d=data.assign(y=y),
    )
    assert fit.deviance == pytest.approx(expected.item(), abs=0.01)


def test_r_density_uses_parameters_of_each_row():
    in_r = build_distribution("ZAP", mu=[1, 2, 3], sigma=[0.3, 0.4, 0.1])
    y, native = np.array([0.0, 2, 1]), Distribution("ZAP", in_r.parameters)
    np.testing.assert_allclose(in_r.log_density(y), native.log_density(y))
