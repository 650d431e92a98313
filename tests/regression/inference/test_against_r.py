"""Inference against R's own reports of the same models."""

import numpy as np
import pandas as pd
import pytest

from forecasting.regression.engines import fit_model
from forecasting.regression.model import Model

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(size=(400, 4)), columns=["x", "z", "w", "u"])
TABLE = TABLE.assign(g=RNG.choice(["a", "b", "c"], 400), site=RNG.choice(list("pqrstuvw"), 400))
SIGNAL = np.sin(5 * TABLE.x) + 0.3 * (TABLE.g == "b") + 0.25 * np.cos(6 * TABLE.z)
TABLE["y"] = 30 * np.exp(SIGNAL / 3 + RNG.standard_t(6, 400) * 0.1 * np.exp(TABLE.w))
TABLE["normal"] = SIGNAL + RNG.normal(size=400)
TABLE["count"] = RNG.poisson(np.exp(1 + SIGNAL / 2))


@pytest.mark.parametrize(
    ("family", "engine"),
    [("GA", "native"), ("BCTo", "native"), ("GA", "gamlss"), ("WEI2", "gamlss")],
)
def test_coefficients_and_covariance_match_gamlss(r, family, engine):
    data = TABLE.assign(y=TABLE.y / 30) if family == "WEI2" else TABLE
    formulas = {"mu": "g * x + z", "sigma": "1" if family == "WEI2" else "w"}
    expected = r(
        """
        library(gamlss)
        assign("training", transform(data, g = factor(g)), globalenv())
        model <- eval(bquote(gamlss(
          y ~ g * x + z, sigma.formula = .(as.formula(paste("~", sigma))), data = training,
          family = .(as.name(family)), c.crit = 1e-6, n.cyc = 2000, trace = FALSE
        )), globalenv())
        capture.output(table <- summary(model))
        list(table = as.vector(table), covariance = as.vector(vcov(model)))
        """,
        data=data,
        family=family,
        sigma=formulas["sigma"],
    )
    options = {"max_iterations": 2000, "tolerance": 1e-6}
    inference = fit_model(Model(family, formulas), data, data.y, engine=engine, **options).infer()
    estimates, errors, _, p_values = expected["table"].reshape(4, -1)
    table = inference.coefficients
    assert table["level"][:7].tolist() == ["", "b", "c", "", "", "b", "c"]
    np.testing.assert_allclose((table["estimate"] - estimates) / errors, 0, atol=0.1)
    np.testing.assert_allclose(table["standard_error"], errors, rtol=0.005)
    np.testing.assert_allclose(table["p_value"], p_values, atol=0.005)
    difference = inference.covariance - expected["covariance"].reshape(len(errors), -1)
    np.testing.assert_allclose(difference / np.outer(errors, errors), 0, atol=0.01)


@pytest.mark.parametrize("engine", ["native", "mgcv"])
@pytest.mark.parametrize(
    ("family", "r_family", "response"), [("NO", "gaussian", "normal"), ("PO", "poisson", "count")]
)
def test_term_tests_match_mgcv(r, family, r_family, response, engine):
    formula = 'g + s(x, bs="ps") + s(z, bs="ps") + s(site, bs="re")'
    formula += ' + te(w, u, bs="ps", k=4, np=FALSE)'
    expected = r(
        """
        data <- transform(data, g = factor(g), site = factor(site))
        model <- mgcv::gam(as.formula(formula), family, data, method = "REML")
        with(summary(model), list(
          linear = as.vector(p.table), smooth = as.vector(s.table), factor = pTerms.pv
        ))
        """,
        data=TABLE,
        formula=f"{response} ~ {formula}",
        family=r_family,
    )
    model = Model(family, {"mu": formula.replace(", np=FALSE", "")})
    inference = fit_model(model, TABLE, TABLE[response], engine=engine, tolerance=1e-4).infer()
    estimates, errors = expected["linear"].reshape(4, -1)[:2]
    np.testing.assert_allclose(inference.coefficients["estimate"][:3], estimates, atol=0.002)
    if (family, engine) == ("NO", "native"):  # Its sigma maximizes the likelihood, as in gamlss.
        errors = errors * np.sqrt(inference.df / len(TABLE))
    np.testing.assert_allclose(inference.coefficients["standard_error"][:3], errors, rtol=0.01)
    edfs, dfs, _, p_values = expected["smooth"].reshape(4, -1)
    factor, smooths = inference.terms.iloc[0], inference.terms[1:]
    assert factor["p_value"] == pytest.approx(expected["factor"].item(), rel=0.25)
    np.testing.assert_allclose(smooths["edf"], edfs, atol=0.1)
    np.testing.assert_allclose(smooths["df"].iloc[[0, 1, 3]], dfs[[0, 1, 3]], atol=0.15)
    np.testing.assert_allclose(smooths["p_value"], p_values, atol=0.02)


def test_gamlss_smooth_has_native_errors_and_tests(r):
    model = Model("NO", {"mu": "pb(x) + g + pb(u)", "sigma": "pb(w)"})
    native, gamlss = (
        fit_model(model, TABLE, TABLE.normal, engine=engine).infer()
        for engine in ("native", "gamlss")
    )
    errors = [each.coefficients["standard_error"] for each in (native, gamlss)]
    np.testing.assert_allclose(*errors, rtol=0.03)
    np.testing.assert_allclose(gamlss.terms["p_value"], native.terms["p_value"], atol=0.1)
    band = gamlss.effects("pb(x)")
    np.testing.assert_allclose(
        band["effect"], gamlss.posterior.fit.effects("pb(x)")["effect"], atol=1e-3
    )
    np.testing.assert_allclose(
        band["standard_error"], native.effects("pb(x)")["standard_error"], rtol=0.1
    )


@pytest.mark.parametrize("engine", ["native", "gamlss"])
def test_drop1_matches_gamlss(r, engine):
    expected = r(
        """
        library(gamlss)
        assign("training", transform(data, g = factor(g)), globalenv())
        model <- evalq(
          gamlss(y ~ z + g * x, ~ w + u, data = training, family = GA, trace = FALSE), globalenv()
        )
        tables <- lapply(c("mu", "sigma"), function(p) drop1(model, parameter = p))
        as.list(rbind(as.data.frame(tables[[1]])[-1, ], as.data.frame(tables[[2]])[-1, ]))
        """,
        data=TABLE,
    )
    model = Model("GA", {"mu": "z + g * x", "sigma": "w + u"})
    table = fit_model(model, TABLE, TABLE.y, engine=engine).drop1()[1:]
    assert table["term"].tolist() == ["z", "g:x", "w", "u"]
    for column, r_column in {"df": "Df", "gaic": "AIC", "statistic": "LRT"}.items():
        np.testing.assert_allclose(table[column], expected[r_column], atol=0.01)
    np.testing.assert_allclose(table["p_value"], expected["Pr(Chi)"], atol=0.002)


@pytest.mark.parametrize("engine", ["native", "gamlss"])
def test_binomial_errors_match_glm(r, engine):
    data = TABLE.assign(trials=TABLE["count"] + 1 + TABLE.index % 4)
    expected = r(
        "c(coef(summary(glm(cbind(count, trials - count) ~ g + x, binomial, data)))[, 1:2])",
        data=data,
    )
    fit = fit_model(
        Model("BI", {"mu": "g + x"}, trials="trials"), data, data["count"], engine=engine
    )
    actual = fit.infer().coefficients[["estimate", "standard_error"]]
    np.testing.assert_allclose(actual, expected.reshape(2, -1).T, atol=2e-4)


def test_censored_errors_match_survreg(r):
    expected = r(
        """
        response <- survival::Surv(pmin(data$normal, 1), data$normal < 1)
        model <- survival::survreg(response ~ g + x, data, dist = "gaussian")
        as.vector(summary(model)$table[, 1:2])
        """,
        data=TABLE,
    )
    model = Model("NO", {"mu": "g + x"}, censoring=(None, 1))
    actual = fit_model(model, TABLE, TABLE.normal, tolerance=1e-6).infer().coefficients
    np.testing.assert_allclose(
        actual[["estimate", "standard_error"]], expected.reshape(2, -1).T, atol=2e-4
    )
