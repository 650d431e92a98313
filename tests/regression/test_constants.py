"""Trials, censoring and truncation, against SciPy, survival's survreg and the R engines."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from forecasting import GAMLSS, load_model, save_model
from forecasting.core.errors import InputError
from forecasting.regression.distribution import Distribution
from forecasting.regression.engines import fit_model, fit_model_silently
from forecasting.regression.families.registry import get_native_family
from forecasting.regression.model import Model
from tests.regression.cases import build_model, simulate_regression

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.uniform(size=400), "n": RNG.integers(5, 30, 400)})
DATA["limit"] = RNG.choice([1.0, 1.5], 400)
LATENT = (1 + 2 * DATA.x + RNG.normal(0, 0.8, 400)).to_numpy()
COUNTS = RNG.poisson(np.exp(DATA.x + 0.5)) * 1.0
SUCCESSES = RNG.binomial(DATA.n, RNG.beta(2 + 4 * DATA.x, 4)) * 1.0


@pytest.mark.parametrize(("lower", "upper"), [(-1, 2), (-np.inf, -9), (7, np.inf), (12, 12.2)])
def test_truncated_normal_matches_scipy_even_in_far_tail(lower, upper):
    limits = {"truncation_lower": lower, "truncation_upper": upper}
    actual = Distribution("NO", {"mu": 0.0, "sigma": 1.0}, limits)
    expected, levels = stats.truncnorm(lower, upper), np.array([0.01, 0.5, 0.99])
    y = expected.ppf(levels)
    np.testing.assert_allclose(actual.quantile(levels), y, rtol=1e-7)
    np.testing.assert_allclose(actual.cdf(y), levels, rtol=1e-7)
    np.testing.assert_allclose(actual.log_density(y), expected.logpdf(y), atol=1e-7)
    assert actual.mean() == pytest.approx(expected.mean(), rel=1e-6)
    assert actual.quantile([0, 1]).tolist() == [lower, upper]
    assert actual.log_density(lower - 1) == -np.inf


def test_limits_of_counts_are_inclusive():
    poisson = stats.poisson(2)
    truncated = Distribution("PO", {"mu": 2.0}, {"truncation_lower": 1})
    assert truncated.log_density(1) == pytest.approx(poisson.logpmf(1) - poisson.logsf(0))
    assert truncated.mean() == pytest.approx(2 / poisson.sf(0))
    censored = Distribution("PO", {"mu": 2.0}, {"censoring_lower": 1, "censoring_upper": 30})
    expected = [poisson.logcdf(1), poisson.logcdf(1), poisson.logpmf(2), poisson.logsf(29)]
    np.testing.assert_allclose(censored.log_density([0, 1, 2, 30]), expected)


@pytest.mark.parametrize("knows_limits", [True, False])
def test_censored_fit_matches_survreg(r, knows_limits):
    end = np.random.default_rng(1).normal(2, 1, 400)
    is_censored = end <= LATENT
    data = DATA.assign(end=np.where(is_censored | knows_limits, end, np.nan))
    model = Model("NO", {"mu": "x"}, censoring=(None, "end"))
    fit = fit_model(model, data, np.minimum(LATENT, end), tolerance=1e-6)
    expected = r(
        """m <- survival::survreg(survival::Surv(y, event) ~ x, dist = "gaussian")
        c(-2 * logLik(m), coef(m)[2], sqrt(vcov(m)[2, 2]))""",
        y=np.minimum(LATENT, end),
        event=1.0 - is_censored,
        x=DATA.x.to_numpy(),
    )
    slope = fit.effects("x").iloc[0]
    np.testing.assert_allclose([fit.deviance, slope["effect"]], expected[:2], rtol=1e-4)
    assert slope["standard_error"] == pytest.approx(expected[2], rel=0.03)


@pytest.mark.parametrize(
    ("engine", "family", "y", "constants"),
    [
        ("gamlss", "NO", LATENT, {"censoring": ("limit", 3)}),
        ("gamlss", "GA", np.exp(LATENT / 2), {"censoring": (None, 4), "truncation": (0.3, None)}),
        ("gamlss", "PO", COUNTS + 1, {"censoring": (None, 6), "truncation": (1, None)}),
        ("gamlss", "BB", SUCCESSES, {"trials": "n"}),
        ("gamlss", "ZABI", SUCCESSES, {"trials": "n"}),
        ("mgcv", "NO", LATENT, {"censoring": ("limit", 3)}),
        ("mgcv", "LO", LATENT, {"censoring": (None, 3)}),
        ("mgcv", "PO", COUNTS, {"censoring": (1, 5)}),
        ("mgcv", "BI", SUCCESSES, {"trials": "n"}),
        ("mgcv", "IG", np.exp(LATENT / 2), {}),
        ("mgcv", "GEV", LATENT, {}),
        ("mgcv", "SHASHo2", np.exp(LATENT / 3), {}),
        ("mgcv", "TW", np.random.default_rng(1).gamma(COUNTS), {}),
    ],
)
def test_r_engine_reaches_native_deviance(r, engine, family, y, constants):
    model = Model(family, {"mu": "x"}, **constants)
    native, fit = (fit_model(model, DATA, y, engine=name) for name in ("native", engine))
    assert fit.converged and native.converged
    # mgcv estimates a constant scale by REML, which is slightly off the maximum.
    assert fit.deviance == pytest.approx(native.deviance, abs=0.5 if family == "IG" else 0.05)
    assert fit.constants == native.constants


@pytest.mark.parametrize(
    "name", ["TF", "PE", "exGAUS", "BCTo", "ZAGA", "BEINF", "PIG", "ZIP", "BB"]
)
def test_limited_fit_reaches_likelihood_of_truth(name):
    family = get_native_family(name)
    data, y, truth = simulate_regression(family, 400)
    low, high = np.quantile(y[y > y.min()], [0.1, 0.8])
    low = 0 if family.inflated_values else low
    limits = {"truncation_lower": low, "censoring_upper": high}
    truth = Distribution(name, truth.parameters, truth.constants | limits)
    model = build_model(family, "x", "z", truncation=(low, None), censoring=(None, high))
    y = truth.sample(1, seed=1)[:, 0]
    fit = fit_model_silently(model, data, y, standard_errors=False)
    assert fit.converged
    assert -25 < fit.deviance + 2 * truth.log_density(y).sum() < 1


def test_estimator_recovers_latent_response_and_stores_constants(tmp_path):
    table = DATA[["x", "limit"]]
    recorded = np.where(DATA.limit >= LATENT, 0, np.minimum(LATENT, 3))
    estimator = GAMLSS("NO", censoring=("limit", 3), truncation=(-5, np.inf)).fit(table, recorded)
    assert estimator.fit_.columns == ("x",)
    np.testing.assert_allclose(estimator.predict(table[["x"]]), 1 + 2 * DATA.x, atol=0.3)
    assert stats.kstest(estimator.quantile_residuals(table, recorded, seed=1), "norm").pvalue > 0.01
    save_model(estimator.fit_, tmp_path / "fit.zip")
    loaded = load_model(tmp_path / "fit.zip").predict_distribution(table, censored=True)
    assert -2 * loaded.log_density(recorded).sum() == pytest.approx(estimator.fit_.deviance)
    assert (loaded.quantile(0) == DATA.limit).all()


def test_binomial_prediction_uses_trials_of_new_rows():
    fit = fit_model(Model("BI", trials="n"), DATA, SUCCESSES, tolerance=1e-8)
    mean = fit.predict_distribution({"n": np.array([1, 1000])}).mean()
    np.testing.assert_allclose(mean, SUCCESSES.sum() / DATA.n.sum() * np.array([1, 1000]), 1e-6)


@pytest.mark.parametrize(
    ("family", "constants", "message"),
    [
        ("GA", {}, "above 0, but the response 'visits' is 0 in row 0"),
        ("BI", {}, "0 or 1, but the response 'visits' is 2, 9 .*give trials"),
        ("BI", {"trials": "n"}, r"trials \(column 'n'\), but the response 'visits' is 9 in row 2"),
        ("BI", {"trials": "half"}, "'half' gives the trials.*0.5"),
        ("BI", {"trials": 0}, "trials must be an integer from 1"),
        ("BB", {}, "BB needs trials"),
        ("PO", {"trials": 9}, "PO has no trials"),
        ("PO", {"truncation": (1, None)}, r"truncation limit \(1\).*is 0 in row 0"),
        ("ZIP", {"censoring": (None, np.nan)}, "must be a pair"),
        ("NO", {"censoring": (3, 1)}, "lower limit below the upper"),
        ("NO", {"censoring": ("n", "half")}, "not below the upper one in rows 0, 1, 2"),
        ("NO", {"censoring": 3}, "must be a pair"),
        ("NO", {"censoring": (10, None)}, "Every value .* is censored"),
        ("NO", {"censoring": ("text", None)}, "'text' must hold numbers"),
    ],
)
def test_fit_raises_for_invalid_response_or_constant(family, constants, message):
    data = pd.DataFrame({"visits": [0, 2, 9], "n": 5, "half": 0.5, "text": "a"})
    with pytest.raises(InputError, match=message):
        GAMLSS(family, mu="1", **constants).fit(data, data.visits)


@pytest.mark.parametrize(
    ("engine", "model", "message"),
    [
        ("native", Model("ZAGA", truncation=(0.1, None)), "which the truncation excludes"),
        ("gamlss", Model("GEV"), "The native engine has it"),
        ("native", Model("SEP4"), "The gamlss engine has it"),
        ("mgcv", Model("GPD"), "The native engine can"),
        ("mgcv", Model("NO", truncation=(0, None)), "cannot truncate.*native and gamlss"),
        ("mgcv", Model("GA", censoring=(1, None)), "cannot censor.*native and gamlss"),
    ],
)
def test_fit_raises_with_remedy_for_unsupported_model(engine, model, message):
    with pytest.raises(InputError, match=message):
        fit_model(model, DATA, np.exp(LATENT), engine=engine)
