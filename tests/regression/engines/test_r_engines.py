"""The R engines' exported fits, against models written and predicted in plain R."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.stats import skewnorm
from sklearn.exceptions import ConvergenceWarning

from forecasting.core.errors import FeedercastError, FitError, InputError
from forecasting.regression.engines import fit_model
from forecasting.regression.model import Model
from forecasting.regression.r_calls import call_r

pytestmark = pytest.mark.usefixtures("r")
ENGINES = ["gamlss", "mgcv"]


def simulate_table(row_count, seed):
    """Covariates in [0, 1] with both ends present, so that plain R can be given our knots."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((row_count, 3)), columns=["x", "z", "h"])
    data.iloc[:2] = [[0.0] * 3, [1.0] * 3]
    data["g"] = rng.choice(["a", "b", "c"], row_count)
    data["v"] = rng.normal(1, 1, row_count)
    data["signal"] = np.sin(5 * data.x) + 0.5 * np.cos(2 * np.pi * data.h) + (data.g == "b") * 0.5
    data["y"] = data.signal + data.x * data.z + np.exp(data.z - 1.5) * rng.standard_t(8, row_count)
    return data


TRAIN, NEW = simulate_table(400, 0), simulate_table(60, 1)
KNOTS = """
library(mgcv)
open <- function(k) (-3:k) / (k - 3)
exact <- gam.control(scalePenalty = FALSE)
"""


def assert_close(actual, expected, scale=1.0):
    np.testing.assert_allclose(actual, np.ravel(expected), rtol=0, atol=1e-4 * scale)


@pytest.mark.parametrize(
    ("formula", "r_formula", "knots"),
    [
        ("s(x) + g + v", "s(x, bs='ps') + g + v", "x = open(10)"),
        ("s(h, bs='cp', period=1, k=8) + g:v", "s(h, bs='cp', k=8) + g:v", "h = 0:8 / 8"),
        ("s(x, m=1) + offset(v)", "s(x, bs='ps', m=c(2, 1)) + offset(v)", "x = open(10)"),
        ("s(x, by=v)", "s(x, bs='ps', by=v)", "x = open(10)"),
        ("g + s(x, by=g)", "g + s(x, bs='ps', by=g, id=1)", "x = open(10)"),
        ("te(x, z)", "te(x, z, bs='ps', k=5, np=FALSE)", "x = open(5), z = open(5)"),
        ("x + ti(x, z)", "x + ti(x, z, bs='ps', k=5, np=FALSE)", "x = open(5), z = open(5)"),
        ("x + s(g, bs='re')", "x + s(g, bs='re')", ""),
        ("0 + g + x", "0 + g + x", ""),
    ],
)
def test_mgcv_predictions_match_plain_r(r, formula, r_formula, knots):
    fit = fit_model(Model("NO", {"mu": formula}), TRAIN, TRAIN.y, engine="mgcv")
    expected = r(
        f"""{KNOTS}
        m <- gam(y ~ {r_formula}, data = d, knots = list({knots}), method = "REML", control = exact)
        list(mu = predict(m, new), sigma = sqrt(m$scale), edf = sum(m$edf))""",
        d=TRAIN,
        new=NEW,
    )
    actual = fit.predict_parameters(NEW)
    assert_close(actual["mu"], expected["mu"])
    assert_close(actual["sigma"][:1], expected["sigma"])
    assert fit.converged
    assert fit.edf == pytest.approx(expected["edf"].item() + 1, abs=0.01)
    assert_close(fit.intercept() + sum(fit.contributions(NEW).values()), expected["mu"])


def test_mgcv_standard_errors_match_plain_r(r):
    fit = fit_model(Model("NO", {"mu": "s(x) + g"}), TRAIN, TRAIN.y, engine="mgcv")
    expected = r(
        f"""{KNOTS}
        m <- gam(y ~ s(x, bs = "ps") + g, data = d, knots = list(x = open(10)), method = "REML")
        lapply(predict(m, new, type = "terms", se.fit = TRUE), function(part) part[, "s(x)"])""",
        d=TRAIN,
        new=NEW,
    )
    effects = fit.effects("s(x)", data=NEW)
    assert_close(effects.effect, expected["fit"])
    assert_close(effects.standard_error, expected["se.fit"])


def simulate_responses():
    rng, mean = np.random.default_rng(2), np.exp(TRAIN.x.to_numpy())
    return {
        "NO": TRAIN.y,
        "TF": TRAIN.y,
        "RG": mean + rng.gumbel(size=400),
        "GA": 3e4 * mean * rng.gamma(9, 1 / 9, 400),
        "BE": rng.beta(4 * mean, 5),
        "BI": rng.binomial(1, mean / 3),
        "PO": rng.poisson(mean),
        "NBI": rng.negative_binomial(3, 1 / (1 + mean)),
    }


@pytest.mark.parametrize(
    ("family", "sigma"),
    [(name, "1") for name in simulate_responses()]
    + [("NO", "z"), ("GA", "z"), ("RG", "z + offset(h)")],
)
def test_mgcv_deviance_matches_gamlss_for_each_family(family, sigma):
    """Two packages, with different parameters, must reach one distribution."""
    model = Model(family, {"mu": "x + g"} | ({} if sigma == "1" else {"sigma": sigma}))
    gamlss, mgcv = (
        fit_model(model, TRAIN, simulate_responses()[family], engine=e) for e in ENGINES
    )
    assert mgcv.converged
    # REML's constants are unbiased, so their likelihood is slightly below the maximum.
    assert mgcv.deviance == pytest.approx(gamlss.deviance, abs=0.5 if sigma == "1" else 0.01)


def test_mgcv_location_scale_predictions_match_plain_r(r):
    model = Model("NO", {"mu": "s(x, sp=2) + g", "sigma": "s(z, sp=30)"})
    y = 1000 * TRAIN.y / TRAIN.y.std(ddof=0)
    actual = fit_model(model, TRAIN, y, engine="mgcv").predict_parameters(NEW)
    expected = r(
        f"""{KNOTS}
        m <- gam(list(y ~ s(x, bs = "ps", sp = 2) + g, ~ s(z, bs = "ps", sp = 30)), data = d,
          family = gaulss(b = 0), knots = list(x = open(10), z = open(10)), control = exact)
        predict(m, new, type = "response")""",
        d=TRAIN.assign(y=y / 1000),
        new=NEW,
    )
    assert_close(actual["mu"], 1000 * expected[:, 0], 1000)
    assert_close(actual["sigma"], 1000 / expected[:, 1], 1000)


@pytest.mark.parametrize(
    ("family", "links", "call"),
    [
        ("TF", {}, "TF()"),
        ("GA", {"mu": "identity"}, "GA(mu.link = 'identity')"),
        ("GG", {}, "GG()"),
    ],
)
def test_gamlss_predictions_match_plain_r(r, family, links, call):
    y = (TRAIN.y + 9) / TRAIN.y.std(ddof=0)
    model = Model(family, {"mu": "pb(x) + pbc(h) + g", "sigma": "pb(z, inter=8) + v"}, links)
    fit = fit_model(model, TRAIN, y, engine="gamlss")
    expected = r(
        f"""library(gamlss)
        m <- do.call("gamlss", list(y ~ pb(x) + pbc(h) + g, ~ pb(z, inter = 8) + v,
          family = quote({call}), data = d, trace = FALSE, n.cyc = 200))
        p <- predictAll(m, newdata = new, data = d)[m$parameters]
        c(p, list(tails = sapply(c(0.01, 0.99), function(u) do.call(q{family}, c(u, p)))))""",
        d=TRAIN[list(model.columns)].assign(y=y),
        new=NEW[list(model.columns)],
    )
    actual = fit.predict_distribution(NEW)
    assert_close(actual.parameters["mu"], expected["mu"], y.std())
    assert_close(actual.parameters["sigma"], expected["sigma"], y.std())
    assert_close(actual.quantiles([0.01, 0.99]).ravel(), expected["tails"], y.std())
    assert fit.converged
    assert fit.notes[0].startswith("Fitted by gamlss 5.")


def test_gamlss_smooth_is_stable_under_covariate_rounding_error():
    tied = TRAIN.assign(x=TRAIN.x.round(2))
    perturbed = tied.assign(x=tied.x + np.random.default_rng(0).normal(0, 1e-15, 400))
    first, second = (
        fit_model(Model("NO", {"mu": "pb(x)"}), data, TRAIN.y, engine="gamlss")
        for data in (tied, perturbed)
    )
    assert_close(second.predict_parameters(NEW)["mu"], first.predict_parameters(NEW)["mu"])


@pytest.mark.parametrize("engine", ENGINES)
def test_cyclic_smooth_distinguishes_hour_23_from_hour_0(engine):
    data = pd.DataFrame({"hour": np.arange(480) % 24})
    expected = np.sin(2 * np.pi * data.hour / 24)
    y = expected + np.random.default_rng(0).normal(0, 0.02, 480)
    fit = fit_model(Model("NO", {"mu": "pbc(hour, period=24)"}), data, y, engine=engine)
    actual = fit.predict_parameters({"hour": np.array([0.0, 23, 24])})["mu"]
    np.testing.assert_allclose(actual, [0, expected[23], 0], atol=0.02)


@pytest.mark.parametrize("engine", ENGINES)
def test_fit_treats_column_names_and_levels_as_data(engine):
    names = {"x": "wind speed", "z": "source", "g": "quit(save='no')", "v": "df"}
    renamed = TRAIN.rename(columns=names).assign(comment=None)
    renamed[names["g"]] = pd.Categorical(
        TRAIN.g.map({"a": 1, "b": 2, "c": 3}), categories=[1, 2, 3, 4]
    )
    text = "s(`{x}`) + `{z}` + `{g}` + `{v}`"
    model = Model("NO", {"mu": text.format(**names)})
    first = fit_model(model, renamed, TRAIN.y, engine=engine, unseen_levels="average")
    second = fit_model(Model("NO", {"mu": "s(x) + z + g + v"}), TRAIN, TRAIN.y, engine=engine)
    assert_close(first.predict_parameters(renamed)["mu"], second.predict_parameters(TRAIN)["mu"])
    # A level that was declared but never seen is the average level, not whichever R dropped.
    unseen = first.contributions(renamed.assign(**{names["g"]: 4}))[names["g"]]
    assert not unseen.any()
    assert first.contributions(renamed)[names["g"]].mean() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
def test_fit_raises_for_missing_column_named_like_r_variable(engine):
    with pytest.raises(InputError, match="needs a column 'pi'"):
        fit_model(Model("NO", {"mu": "pi"}), TRAIN, TRAIN.y, engine=engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_fit_is_unchanged_by_constant_and_duplicated_columns(engine):
    data = TRAIN.assign(constant=0.1, copy=TRAIN.v)
    baseline, padded = (
        fit_model(Model("NO", {"mu": text}), data, data.y, engine=engine)
        for text in ("s(x) + v", "s(x) + v + copy + constant + s(constant)")
    )
    assert padded.deviance == pytest.approx(baseline.deviance)
    assert any("'constant' is constant" in note for note in padded.notes)


@pytest.mark.parametrize(
    ("engine", "family", "formula"),
    [("mgcv", "NO", "s(x)"), ("gamlss", "IG", "0 + g"), ("gamlss", "NO2", "x")],
)
def test_fit_is_equivariant_to_response_units(engine, family, formula):
    model, y = Model(family, {"mu": formula}), TRAIN.y + 9
    small, large = (fit_model(model, TRAIN, y * unit, engine=engine) for unit in (1, 3e4))
    quantiles = [fit.predict_distribution(NEW).quantiles([0.1, 0.999]) for fit in (small, large)]
    np.testing.assert_allclose(quantiles[1], 3e4 * quantiles[0], rtol=1e-4)
    assert large.deviance == pytest.approx(small.deviance + 800 * np.log(3e4))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("family", ["NO", "PO"])
def test_integer_weights_equal_repeated_rows(engine, family):
    model, y = Model(family, {"mu": "x + g"}), np.asarray(simulate_responses()[family])
    weights = np.arange(400) % 3
    repeated = np.repeat(np.arange(400), weights)
    weighted = fit_model(model, TRAIN, y, weights=weights, engine=engine)
    baseline = fit_model(model, TRAIN.iloc[repeated], y[repeated], engine=engine)
    assert_close(weighted.predict_parameters(NEW)["mu"], baseline.predict_parameters(NEW)["mu"])
    assert weighted.deviance == pytest.approx(baseline.deviance, abs=0.05)


@pytest.mark.parametrize("engine", ENGINES)
def test_predict_clamps_beyond_range_independently_of_other_rows(engine):
    fit = fit_model(
        Model("NO", {"mu": "s(x)"}), TRAIN, TRAIN.y, engine=engine, extrapolation="constant"
    )
    actual = fit.predict_parameters({"x": np.array([1.0, 50.0, 0.3])})["mu"]
    assert actual[0] == actual[1]
    assert actual[2] == fit.predict_parameters({"x": np.array([0.3])})["mu"][0]


def test_pickled_fit_predicts_in_new_process_without_r(tmp_path, monkeypatch):
    model = Model("NO", {"mu": "s(x)", "sigma": "z"})
    fit = fit_model(model, TRAIN, TRAIN.y, engine="gamlss")
    fit_model(model, NEW, -NEW.y, engine="gamlss")
    monkeypatch.setenv("FEEDERCAST_R_DIR", str(tmp_path))
    code = (
        "import pickle, sys; fit, new = pickle.load(sys.stdin.buffer);"
        "pickle.dump(fit.predict_distribution(new).quantile(0.9), sys.stdout.buffer)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps((fit, NEW)))
    np.testing.assert_array_equal(pickle.loads(output), fit.predict_distribution(NEW).quantile(0.9))


def test_mgcv_converges_for_separable_binary_response():
    hour, off = np.tile(np.arange(19.0), 40), np.repeat(np.arange(40) % 7 > 4, 19)
    y = (hour == 18) | ((hour == 17) & (np.random.default_rng(2).random(760) < 0.3))
    model = Model("BI", {"mu": "s(hour, k=12) + s(hour, k=6, by=off)"})
    fit = fit_model(model, {"hour": hour, "off": off}, y, engine="mgcv")
    assert fit.converged
    probabilities = fit.predict_parameters({"hour": [5, 16, 17, 18], "off": [0] * 4})["mu"]
    np.testing.assert_allclose(probabilities, [0, 0, y[(hour == 17) & ~off].mean(), 1], atol=0.01)


def test_gamlss_warns_when_iteration_limit_is_reached():
    model = Model("JSU", {"mu": "x"})
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        fit = fit_model(model, TRAIN, TRAIN.y, engine="gamlss", max_iterations=2)
    assert not fit.converged
    assert any("not yet converged" in note for note in fit.notes)


@pytest.mark.parametrize(
    ("engine", "model", "keywords", "message"),
    [
        ("mgcv", Model("NO", {"sigma": "x"}), {"weights": TRAIN.x}, "gaulss ignores weights"),
        ("mgcv", Model("JSU"), {}, "no family 'JSU'.*gamlss engine"),
        ("mgcv", Model("TF", {"sigma": "x"}), {}, "cannot give sigma of TF a formula"),
        ("mgcv", Model("NO", {"sigma": "x"}, {"sigma": "sqrt"}), {}, "the sqrt link"),
        ("mgcv", Model("NO", {"mu": "ridge(x, z)"}), {}, "Only the native engine"),
        ("mgcv", Model("NO", {"mu": "s(x, shrink=True)"}), {}, "Only the native engine"),
        ("gamlss", Model("NO", {"mu": "ridge(x, z, alike=True)"}), {}, "Only the native engine"),
        ("mgcv", Model("NO"), {"ridge": 1.0}, "has no ridge"),
        ("gamlss", Model("NO", {"mu": "te(x, z)"}), {}, "native and mgcv engines have it"),
        ("gamlss", Model("NO", {"mu": "s(x, shrink=True)"}), {}, "Only the native engine"),
        ("gamlss", Model("NO", {"nu": "x"}), {}, "NO has no nu"),
        ("gamlss", Model("NET", {"nu": "x"}), {}, "NET has no nu"),
        ("gamlss", Model("NO", links={"mu": "quit()"}), {}, "no link"),
        ("gamlss", Model("bcto"), {}, "Did you mean BCTo"),
        ("gamlss", Model("GG"), {}, "needs values above 0.*rows"),
        ("stata", Model("NO"), {}, "no engine 'stata'"),
    ],
)
def test_fit_raises_for_unsupported_feature(engine, model, keywords, message):
    with pytest.raises(InputError, match=message):
        fit_model(model, TRAIN, TRAIN.y, engine=engine, **keywords)


@pytest.mark.parametrize("engine", ENGINES)
def test_reach_extrapolates_smooth_and_then_clamps(engine):
    model, y = (
        Model("NO", {"mu": "s(x, reach=0.5, extrapolation='constant')"}),
        2 * TRAIN.x + 0.01 * (TRAIN.v - 1),
    )
    fit = fit_model(model, TRAIN, y, engine=engine)
    actual = fit.predict_parameters({"x": np.array([-9, -0.25, 1.25, 9])})["mu"]
    np.testing.assert_allclose(actual, [-1, -0.5, 2.5, 3], atol=0.03)


def test_igamma_converges_from_corrected_initial_values():
    mode = 50 + 10 * np.cos(2 * np.pi * TRAIN.h)
    y = mode * 101 / np.random.default_rng(0).gamma(100, size=len(TRAIN))
    fit = fit_model(Model("IGAMMA", {"mu": "pbc(h, period=1)"}), TRAIN, y, engine="gamlss")
    actual = fit.predict_parameters(TRAIN)
    assert fit.converged
    np.testing.assert_allclose(actual["mu"], mode, rtol=0.05)
    np.testing.assert_allclose(actual["sigma"], 0.1, rtol=0.15)


def test_call_r_uses_timeout_from_environment(monkeypatch, tmp_path):
    (script := tmp_path / "hang.R").write_text("hang <- function() Sys.sleep(60)")
    monkeypatch.setenv("FEEDERCAST_R_SECONDS", "0.2")
    with pytest.raises(FitError, match=r"stopped after 0\.2 seconds\. Set FEEDERCAST_R_SECONDS"):
        call_r(script, "hang")
    for text in ("soon", "0", "inf"):
        monkeypatch.setenv("FEEDERCAST_R_SECONDS", text)
        with pytest.raises(FeedercastError, match="must be a positive number"):
            fit_model(Model("NO"), TRAIN, TRAIN.y, engine="gamlss")


def test_fit_raises_fit_error_for_r_error():
    with pytest.raises(FitError, match="R failed"):
        fit_model(Model("NO", links={"mu": "log"}), TRAIN, -TRAIN.y.abs(), engine="gamlss")


def test_fit_raises_unrecoverable_error_without_r(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDERCAST_R_DIR", str(tmp_path))
    with pytest.raises(FeedercastError, match="Run `feedercast setup-r`") as caught:
        fit_model(Model("NO"), TRAIN, TRAIN.y, engine="mgcv")
    assert not isinstance(caught.value, FitError | InputError)


@pytest.mark.parametrize("family", ["NO", "GA", "RG"])
def test_mgcv_matches_native_with_fixed_and_estimated_smoothness(family):
    model = Model(family, {"mu": "s(x, sp=2)", "sigma": "s(z)"})
    shape = np.exp(3 - 2 * TRAIN.z)
    y = np.random.default_rng(0).gamma(shape, np.exp(np.sin(4 * TRAIN.x)) / shape)
    fit = fit_model(model, TRAIN, y, engine="mgcv")
    assert fit.converged
    assert fit.deviance == pytest.approx(fit_model(model, TRAIN, y).deviance, abs=1)


def test_gamlss_restarts_from_a_saddle_point():
    # Plain gamlss stops at nu = 0, where the skew normal's gradient vanishes for any data.
    y = TRAIN.x + skewnorm.rvs(5, size=len(TRAIN), random_state=0)
    fit = fit_model(Model("SN1", {"mu": "x"}), TRAIN, y, engine="gamlss")
    true_deviance = -2 * skewnorm.logpdf(y - TRAIN.x, 5).sum()
    assert fit.converged
    assert true_deviance - 15 < fit.deviance <= true_deviance


def test_gamlss_fits_shape_family_with_many_smooths():
    model = Model("TF", {"mu": "pb(x) + pb(z) + pb(h) + pb(v) + g", "sigma": "z"})
    fit, native = (fit_model(model, TRAIN, TRAIN.y, engine=name) for name in ("gamlss", "native"))
    assert fit.converged
    assert fit.gaic() == pytest.approx(native.gaic(), abs=2)
