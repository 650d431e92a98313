"""Linear regression, against R's lm and the published figures."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from forecasting.core.errors import InputError
from forecasting.studies.regress import study_regress

CONFIG = Path(__file__).parents[2] / "configs" / "study-regress.toml"
EXAMPLE = tomllib.loads(CONFIG.read_text(encoding="utf-8"))


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.normal(size=40), "gdp": rng.lognormal(35, 1, 40)})
    rows["kind"] = np.resize(["p", "q", "r"], 40)
    rows["y"] = 2 * rows["a"] + 1e-15 * rows["gdp"] + (rows["kind"] == "q") + rng.normal(size=40)
    return rows.assign(code=[f"S{i}" for i in range(40)], site=[f"Site {i}" for i in range(40)])


def test_study_regress_matches_r(r, table):
    table.loc[[3, 5], "y"], table.loc[[5, 9], "a"] = np.nan, np.nan
    study = study_regress(table, response="y", predictors=["kind", "a", "gdp"])
    expected = r(
        """
        m <- lm(y ~ kind + a + gdp, d)
        used <- cbind(model.frame(m), f = fitted(m), e = resid(m)^2)
        list(
          table = coef(summary(m)), cooks = cooks.distance(m), standardised = rstandard(m),
          predicted = predict(m, d[4, ], interval = "prediction"),
          reset = anova(m, lm(y ~ kind + a + gdp + I(f^2) + I(f^3), used))$F[2],
          pagan = nrow(used) * summary(lm(e ~ kind + a + gdp, used))$r.squared,
          shapiro = shapiro.test(resid(m))$statistic
        )
        """,
        d=table,
    )
    columns = ["estimate", "standard_error", "t", "p_value"]
    np.testing.assert_allclose(study.coefficients[columns], expected["table"], rtol=1e-7)
    np.testing.assert_allclose(study.residuals["cooks_distance"], expected["cooks"])
    np.testing.assert_allclose(study.residuals["standardised"], expected["standardised"])
    np.testing.assert_allclose(study.predictions.iloc[:, 2:], expected["predicted"])
    tests = np.concatenate([expected[name] for name in ("reset", "shapiro", "pagan")])
    np.testing.assert_allclose(study.checks["statistic"][:3], tests, rtol=1e-6)
    assert study.dropped.to_numpy().tolist() == [
        [4, "Site 3", "no y"],
        [6, "Site 5", "no a; no y"],
        [10, "Site 9", "no a"],
    ]


def test_study_regress_matches_published_figures(shared):
    study = study_regress(shared / "data" / "worldbank" / "wbcc_bc.csv", **EXAMPLE)
    summary = study.summary.iloc[0]
    assert (summary["rows"], summary["dropped"]) == (174, 43)
    assert summary["r_squared"] == pytest.approx(0.7504, abs=5e-5)
    assert summary["residual_sum_of_squares"] == pytest.approx(2_221_790, abs=1)
    published = [-13.55856, -0.75671, 0.72989, 0.95414, 0.98567, 0.41954]
    np.testing.assert_allclose(study.coefficients["estimate"], published, rtol=0, atol=5e-6)


def test_regress_command_recovers_coefficients_with_example_config(cli, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(30, 5)), columns=EXAMPLE["predictors"])
    rows[EXAMPLE["response"]] = rows @ np.arange(5) + rng.normal(0, 0.01, 30)
    rows.assign(country=[f"$<i>{i}$" for i in range(30)]).to_csv(tmp_path / "in.csv", index=False)
    output_directory = tmp_path / "out"
    result = cli(
        "study", "regress", tmp_path / "in.csv", "--out", output_directory, "--config", CONFIG
    )
    assert result.exit_code == 0, result.stderr
    estimates = pd.read_csv(output_directory / "coefficients.csv")["estimate"]
    np.testing.assert_allclose(estimates, [0, 0, 1, 2, 3, 4], atol=0.01)
    assert (output_directory / "report.html").read_text(encoding="utf-8").count("<img") == 5


def test_default_predictors_skip_identifiers_and_alias_duplicates(table):
    study = study_regress(table.assign(twice=2 * table["a"]), response="y")
    assert set(study.coefficients["term"]) == {"intercept", "a", "gdp", "kind"}
    assert study.aliased.to_numpy().tolist() == [["twice", "", "determined by a"]]


def test_predictions_omit_level_without_training_rows(table):
    table.loc[[0, 1], "y"], table.loc[0, "kind"] = np.nan, "new"
    assert list(study_regress(table, response="y").predictions["name"]) == ["Site 1"]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"a": ["1.5"] * 39 + ["oops"]}, {}, "oops"),
        ({"y": lambda rows: 3 * rows["a"]}, {}, "exact function"),
        ({"kind": ["North", "S", "north", "S"] * 10}, {}, "'North' in row 1 and 'north' in row 3"),
        ({"kind": ["N 1", "N  1"] * 20}, {}, "Spell them alike"),
        ({}, {"predictors": ["Y"]}, "'y' twice"),
        ({"a": 1.0}, {"predictors": ["a"]}, "No predictor varies"),
        ({}, {"predictors": ["site"]}, "40 complete rows are too few for 40 coefficients"),
        ({}, {"predictors": ["b"]}, "no column 'b'"),
        ({"a": pd.Timestamp("2020-01-01")}, {"predictors": ["a"]}, "holds times"),
    ],
)
def test_study_regress_raises_for_invalid_input(table, change, options, message):
    with pytest.raises(InputError, match=message):
        study_regress(table.assign(**change), response="y", **options)


def test_study_regress_accepts_factor_as_only_predictor(caplog):
    table = pd.DataFrame({"month": [1, 1, 2, 2, 3, 3], "y": [1.0, 3, 4, 6, 10, 14]})
    study = study_regress(table, response="y", factors=["month"])
    assert study.coefficients["estimate"].tolist() == pytest.approx([2, 3, 10])
    assert "these are used: month" in caplog.text
