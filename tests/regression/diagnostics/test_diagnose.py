"""Diagnostics against gamlss, mgcv and statsmodels, and on fits with a known fault."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa.stattools import pacf

from forecasting import GAMLSS, diagnose, plot_diagnostics, report
from forecasting.core.errors import InputError

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.uniform(size=400), "w": RNG.uniform(size=400)})
TABLE = TABLE.assign(z=TABLE.x + RNG.normal(0, 0.2, 400), g=RNG.choice(["<a>", "$b$"], 400))
TABLE["y"] = RNG.gamma(30, (3 + np.sin(14 * TABLE.x) + TABLE.z) / 30)


@pytest.mark.parametrize("engine", ["native", "gamlss"])
def test_worms_and_q_statistics_match_gamlss(r, engine):
    expected = r(
        """
        library(gamlss)
        assign("training", data, globalenv())
        model <- gamlss(y ~ x, ~x, data = training, c.crit = 1e-8, trace = FALSE)
        pdf(NULL)
        capture.output(worms <- wp(model, xvar = data$x, n.inter = 4))
        q <- Q.stats(model, xvar = data$x, n.inter = 10, plot = FALSE)
        dev.off()
        list(worms = as.vector(worms$coef), q = as.vector(q[, 1:4]))
        """,
        data=TABLE,
    )
    model = GAMLSS(mu="x", sigma="x", engine=engine, control={"tolerance": 1e-8})
    result = diagnose(model.fit(TABLE, TABLE.y))
    cubics = result.worms.loc[1:, "intercept":"cubic"]
    np.testing.assert_allclose(cubics, expected["worms"].reshape(4, 4).T, atol=0.002)
    q = expected["q"].reshape(4, -1).T
    np.testing.assert_allclose(result.z_statistics.loc[1:, "mean":], q[:10], atol=0.01)
    np.testing.assert_allclose(
        result.q_statistics.loc[:, "statistic":].T, q[10:], rtol=0.01, atol=0.002
    )


@pytest.mark.parametrize("engine", ["native", "mgcv"])
def test_basis_check_and_concurvity_match_mgcv(r, engine):
    formula = 'g + s(x, bs="ps", k=6) + s(z, bs="ps") + s(w, bs="ps")'
    expected = r(
        """
        library(mgcv)
        model <- gam(as.formula(formula), data = data, method = "REML")
        list(
          check = as.vector(k.check(model)), full = as.vector(concurvity(model)[, -1]),
          pairs = as.vector(concurvity(model, full = FALSE)$worst)
        )
        """,
        data=TABLE,
        formula=f"y ~ {formula}",
    )
    result = diagnose(GAMLSS(mu=formula, engine=engine).fit(TABLE, TABLE.y))
    sizes, edfs, k_indices, p_values = expected["check"].reshape(4, -1)
    check = result.basis_check
    assert check["size"].tolist() == sizes.tolist()
    np.testing.assert_allclose(check["edf"], edfs, atol=0.2)
    np.testing.assert_allclose(check["k_index"], k_indices, atol=0.005)
    np.testing.assert_allclose(check["p_value"], p_values, atol=0.12)
    assert check["too_small"].tolist() == [True, False, False]
    concurvity = result.concurvity.set_index(["against", "term"]).loc[:, "worst":].sort_index()
    full = concurvity.loc["all others"].loc[["s(x)", "s(z)", "s(w)"]]
    np.testing.assert_allclose(full, expected["full"].reshape(3, 3), atol=0.01)
    pair = concurvity.at[("s(z)", "s(x)"), "worst"]
    assert pair == pytest.approx(expected["pairs"].reshape(4, 4)[1, 2], abs=0.002)


def test_autocorrelation_matches_statsmodels():
    ordered = TABLE.sort_values("x")
    result = diagnose(GAMLSS(mu="z").fit(ordered, ordered.y), max_lag=5)
    table, residuals = result.autocorrelation, result.residuals["residual"]
    np.testing.assert_allclose(table[["ljung_box", "p_value"]], acorr_ljungbox(residuals, 5))
    np.testing.assert_allclose(table["partial"], pacf(residuals, 5, "ywm")[1:])
    assert table["correlation"][0] > 0.3


def test_centiles_match_closed_form_and_hold_other_columns():
    model = GAMLSS(mu="log(x) + w + g", control={"tolerance": 1e-8}).fit(TABLE, TABLE.y)
    result = diagnose(model, "x", centiles=[0.1, 0.9], at={"w": 0.2})
    curve = result.centiles.query("level == 0.9")
    grid = pd.DataFrame({"x": curve["value"], "w": 0.2, "g": TABLE.g.mode()[0]})
    np.testing.assert_allclose(
        curve["quantile"], stats.norm.ppf(0.9, *model.predict_parameters(grid).values())
    )
    lower = model.predict_distribution(TABLE).quantile(0.1)
    assert result.calibration["observed"][0] == np.mean(TABLE.y <= lower)


def test_worms_locate_missing_scale_model():
    y = np.random.default_rng(0).normal(0, np.exp(2 * TABLE.w))
    constant, varying = (diagnose(GAMLSS(mu="1", sigma=s).fit(TABLE, y), "w") for s in ("1", "w"))
    assert constant.worms["linear"][1:].is_monotonic_increasing
    assert "variance" in constant.worms["misfit"][1]
    assert constant.q_statistics["p_value"][1] < 1e-6 < 0.01 < varying.q_statistics["p_value"][1]


def test_frequency_weights_expand_residuals():
    counts = np.arange(12.0)
    frequencies = np.rint(1000 * stats.poisson(3).pmf(counts))
    result = diagnose(GAMLSS("PO", mu="1").fit({"y": counts}, counts, frequencies))
    assert result.worms["rows"].item() == frequencies.sum()
    assert result.worms["misfit"].item() == ""
    assert len(result.residuals) == np.count_nonzero(frequencies)
    assert "Centiles" in report(result)


def test_report_draws_every_kind_of_term_and_escapes_levels():
    formula = "g * w + s(x, by=g) + te(z, w, k=4) + ridge(x, z) + poly(log(x), 2) + x:z + offset(w)"
    result = diagnose(GAMLSS(mu=formula).fit(TABLE, TABLE.y), ["g", "x"], errors="robust")
    effects = result.effects
    assert effects["term"].nunique() == 8
    assert (effects["lower"] <= effects["upper"]).all()
    page = report(result)
    assert page.count("<img") == 7
    assert "<a>" not in page
    assert "&lt;a&gt;" in page
    assert len(plot_diagnostics(result, "worms").axes) == 1 + 2 + 4
    with pytest.raises(InputError, match="kind must be one of"):
        plot_diagnostics(result, "qq")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "absent"}, "column 'absent'"),
        ({"at": {"w": 1}}, "not a column of the model"),
        ({"worm_groups": 0}, "positive integer"),
        ({"max_lag": 400}, "up to 399"),
        ({"centiles": [5, 95]}, "between 0 and 1"),
    ],
)
def test_diagnose_raises_for_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        diagnose(GAMLSS(mu="x").fit(TABLE, TABLE.y), **options)


def test_diagnose_raises_without_training_rows():
    with pytest.raises(InputError, match="no training rows"):
        diagnose(GAMLSS(mu="x").fit(TABLE, TABLE.y).fit_.without_data())


def test_residuals_are_normal_with_trials_and_censoring():
    rng = np.random.default_rng(0)
    table = TABLE.assign(trials=rng.integers(5, 30, 400), limit=rng.choice([6, np.nan], 400))
    model = GAMLSS("BI", mu="s(x)", trials="trials", censoring=(None, "limit"))
    result = diagnose(model.fit(table, rng.binomial(table.trials, 0.2 + 0.3 * table.x)))
    assert stats.kstest(result.residuals["residual"], "norm").pvalue > 0.05
    assert result.centiles["quantile"].between(0, table.trials.median()).all()
