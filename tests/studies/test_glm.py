"""The comparison of GLMs, against R's glm and against simulated effects."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from forecasting.core.errors import InputError
from forecasting.studies.contrasts import build_contrasts
from forecasting.studies.diagnostics import compute_box_cox_profile, compute_variance_inflation
from forecasting.studies.glm import candidates
from forecasting.studies.glm.fitting import GLM_FAMILIES, GLM_LINKS, fit_glm
from forecasting.studies.glm.study import study_glm

CONFIG = Path(__file__).parents[2] / "configs" / "study-glm.toml"
R_GLM = """
family <- if (name == "gamma") Gamma(link) else gaussian(link)
d$z <- if (name == "lognormal") log(d$y) else d$y
control <- glm.control(1e-13, 500)
d$station <- relevel(d$station, reference)
formula <- as.formula(paste("z ~", terms))
start <- c(family$linkfun(mean(d$z)), numeric(ncol(model.matrix(formula, d)) - 1))
if (link == "inverse") start <- NULL  # From a constant, R steps over the pole.
m <- suppressWarnings(glm(formula, family, d, start = start, control = control))
jacobian <- if (name == "lognormal") sum(log(d$y)) else 0
list(table = summary(m)$coefficients, deviance = deviance(m), fitted = fitted(m),
     dispersion = summary(m)$dispersion, log_likelihood = as.numeric(logLik(m)) - jacobian)
"""


@pytest.fixture(scope="module")
def panel():
    """Lognormal emissions: SCR halves them, and at <b>C</b> alone they rise with age."""
    rng = np.random.default_rng(0)
    stations = {"A": 0.5, "B": 0.0, "<b>C</b>": 0.3, "=D": 0.9}
    rows = pd.DataFrame(product(stations, range(1990, 2030)), columns=["station", "year"])
    rows["age"] = rows["year"] - 1980.0
    rows["generation_gwh"] = rng.uniform(500, 2000, len(rows))
    rows["nox_control"] = rng.choice(["none", "SCR"], len(rows))
    rows["pm_control"] = np.where(rows["station"] == "A", "filter", "ESP")
    effect = rows["station"].map(stations) + np.log(0.5) * (rows["nox_control"] == "SCR")
    effect += 0.02 * (rows["age"] - 30) * (rows["station"] == "<b>C</b>")
    rows["nox_t"] = rows["generation_gwh"] * np.exp(effect + rng.normal(0, 0.1, len(rows)))
    return rows


@pytest.fixture(scope="module")
def outputs(panel, cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("glm")
    faulty = panel.head(2).assign(nox_t=[0, np.nan])
    pd.concat([panel, faulty]).to_csv(directory / "in.csv", index=False)
    options = ["--config", CONFIG, "--folds", 3, "--format", "parquet"]
    result = cli("study", "glm", directory / "in.csv", "--out", directory / "out", *options)
    assert result.exit_code == 0, result.stderr
    tables = {path.stem: pd.read_parquet(path) for path in (directory / "out").glob("*.parquet")}
    return tables | {"report": (directory / "out" / "report.html").read_text(encoding="utf-8")}


def assert_matches_r(r, x, y, terms, reference, family, link):
    contrasts = build_contrasts(x, terms, {"station": reference})
    matrix = contrasts.build_matrix(x)
    fit = fit_glm(matrix, y, family, link)
    formula = " + ".join(map(":".join, terms))
    expected = r(R_GLM, d=x.assign(y=y), name=family, link=link, reference=reference, terms=formula)
    actual = contrasts.tabulate_coefficients(estimate=fit.coefficients, error=fit.standard_errors)
    np.testing.assert_allclose(actual[["estimate", "error"]], expected["table"][:, :2], rtol=1e-4)
    for name in ("deviance", "dispersion", "log_likelihood"):
        assert getattr(fit, name) == pytest.approx(expected[name].item(), rel=1e-6)
    mean = expected["fitted"]
    mean = np.exp(mean + expected["dispersion"] / 2) if family == "lognormal" else mean
    np.testing.assert_allclose(fit.predict_distribution(matrix).mean(), mean, rtol=1e-5)


@pytest.mark.parametrize(("family", "link"), list(product(GLM_FAMILIES, GLM_LINKS)))
def test_fit_glm_matches_r_for_every_family_and_link(r, panel, family, link):
    x = panel[["station", "age", "generation_gwh"]].astype({"station": "category"})
    terms = [("station",), ("age",), ("generation_gwh",), ("station", "age")]
    assert_matches_r(r, x, panel["nox_t"].to_numpy(), terms, "A", family, link)


@pytest.mark.parametrize(("family", "link"), [("lognormal", "identity"), ("gamma", "log")])
@pytest.mark.parametrize("name", ["pa_coal_annual", "pa_waste_coal_monthly"])
def test_fit_glm_matches_r_on_real_panels(r, shared, name, family, link):
    rows = pd.read_csv(shared / "data" / "emissions" / f"{name}.csv").query("nox_t > 0 & age > 0")
    x = rows[["station", "age"]].astype({"station": "category"})
    x["heat"] = np.log(rows["heat_input_tj"])
    terms, y = [(name,) for name in x], rows["nox_t"].to_numpy()
    assert_matches_r(r, x, y, terms, rows["station"].iloc[-1], family, link)


@pytest.mark.parametrize("seed", range(5))
def test_fit_glm_converges_for_gamma_with_low_noise(seed):
    rng = np.random.default_rng(seed)
    matrix = np.column_stack([np.ones(200), rng.normal(size=200)])
    y = np.exp(matrix @ [3, 1] + rng.normal(0, 1e-4, 200))
    np.testing.assert_allclose(fit_glm(matrix, y, "gamma", "log").coefficients, [3, 1], atol=1e-4)


def test_box_cox_profile_and_generalized_vif_match_r(r, panel):
    x = panel[["station", "age"]].astype({"station": "category"})
    x["size"] = panel["generation_gwh"] + 900 * (x["station"] == "B") + 40 * x["age"]
    y = panel["nox_t"].to_numpy()
    expected = r(
        """
        m <- lm(y ~ station + age + size, d)
        v <- cov2cor(vcov(m)[-1, -1])
        gvif <- function(i) det(v[i, i, drop = FALSE]) * det(v[-i, -i]) / det(v)
        profile <- MASS::boxcox(y ~ station + age + size, seq(-2, 2, 0.01), FALSE, data = d)$y
        list(gvif = sapply(list(1:3, 4, 5), gvif), profile = profile - max(profile))
        """,
        d=x.assign(y=y),
    )
    np.testing.assert_allclose(compute_variance_inflation(x)["gvif"], expected["gvif"], rtol=1e-8)
    matrix = build_contrasts(x, [(name,) for name in x], {}).build_matrix(x)
    np.testing.assert_allclose(
        compute_box_cox_profile(matrix, y).log_likelihood, expected["profile"], atol=1e-4
    )


def test_glm_command_recovers_simulated_effects(outputs):
    assert "age:station" in set(outputs["selection"].query("selected")["term"])
    table = outputs["coefficients"].query("model == 'I' & family == 'gamma' & link == 'log'")
    percent = table.set_index(["term", "level"])["percent"]
    assert percent["nox_control", "none"] == pytest.approx(100, abs=12)
    assert percent["log(generation_gwh)", ""] == pytest.approx(1, abs=0.1)
    assert set(percent["station"].index) == {"A", "<b>C</b>", "=D"}
    assert outputs["models"]["model"][0] == "II"
    test = outputs["likelihood_ratios"].query("family == 'gamma' & link == 'log'").iloc[0]
    assert test["p_value"] < 1e-10


def test_glm_command_compares_models_on_original_scale(outputs, panel):
    models = outputs["models"].set_index(["model", "family", "link"])
    assert len(models) == 25
    assert models.loc[candidates.GAMLSS_KEY].drop("deviance").notna().all()
    lognormal, gamma = models.loc["II", "lognormal", "identity"], models.loc["II", "gamma", "log"]
    for name in ("aic", "rmse", "held_out_rmse", "held_out_log_score"):
        assert lognormal[name] == pytest.approx(gamma[name], rel=0.02)
    true_score = stats.norm.entropy(scale=0.1) + np.log(panel["nox_t"]).mean()
    assert lognormal["held_out_log_score"] == pytest.approx(true_score, abs=0.3)
    assert lognormal["held_out_rmse"] > lognormal["rmse"]


def test_glm_command_reports_rankings_aliases_and_dropped_rows(outputs, panel):
    totals = panel.groupby("station")[["nox_t", "generation_gwh"]].sum()
    rates = (totals["nox_t"] / totals["generation_gwh"]).sort_values()
    ranking = outputs["ranking"].query("factor == 'station'")
    assert list(ranking["level"]) == list(rates.index)
    np.testing.assert_allclose(ranking["rate"], rates)
    assert outputs["vif"].set_index("term")["vif"]["pm_control"] == np.inf
    dropped = outputs["dropped"].set_index("row")["reason"].to_dict()
    assert dropped == {161: "nox_t is zero", 162: "no nox_t"}
    assert "<b>C" not in outputs["report"]
    assert "&lt;b&gt;C" in outputs["report"]


def test_build_contrasts_aliases_factor_nested_in_station(panel):
    x = panel[["pm_control", "station"]].astype("category")
    aliased = build_contrasts(x, [("pm_control",), ("station",)], {"station": "B"}).aliased
    assert aliased.to_numpy().tolist() == [["pm_control", "filter", "determined by station"]]


def test_held_out_prediction_is_independent_of_its_row(panel):
    options = {"response": "nox_t", "predictors": ["station", "generation_gwh"], "folds": 2}
    options |= {"reference": ["station=A"]}
    changed = panel.assign(nox_t=panel["nox_t"].mask(panel.index == 7, 9000))
    studies = [study_glm(rows, **options) for rows in (panel, changed)]
    before, after = (s.residuals.query("model == 'GAMLSS' & row == 8").iloc[0] for s in studies)
    assert before["held_out"] == after["held_out"]
    assert before["fitted"] != after["fitted"]
    assert studies[0].references == {"station": "A"}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"nox_t": -1.0}, {}, "positive response, but nox_t is -1 in row 1"),
        ({"nox_t": 5.0}, {}, "response is constant"),
        ({"nox_t": lambda rows: np.exp(rows["age"] / 9)}, {}, "exact function"),
        ({"age": np.nan}, {}, r"at least 20 rows, and has 0.*no age \(160\)"),
        ({}, {"reference": ["station=Z"]}, "station has no level 'Z'"),
        ({}, {"reference": ["age=3"]}, "'age' is not a factor"),
        ({}, {"blocks": "pm_control"}, "5 folds from 2"),
        ({"output": np.nan}, {"per": "output"}, "no positive value"),
        ({"era": ["Old", "old"] * 80}, {"blocks": "era"}, "Spell them alike"),
        ({}, {"per": "output"}, "output"),
        ({}, {"logged": ["year"]}, "not in --predictors"),
        ({}, {"predictors": ["nox_t"]}, "is the response"),
    ],
)
def test_study_glm_raises_for_invalid_input(panel, change, options, message):
    options = {"response": "nox_t", "predictors": ["station", "age"]} | options
    with pytest.raises(InputError, match=message):
        study_glm(panel.assign(**change), **options)
