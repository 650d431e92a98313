"""Likelihood-ratio tests and term selection, on data whose model is known."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from forecasting import GAMLSS
from forecasting.core.errors import InputError
from forecasting.regression.formula.parser import parse_formula
from forecasting.regression.formula.summands import join_formula, split_formula

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(1, 2, (500, 4)), columns=["x", "z", "air temp", "noise"])
Y = RNG.normal(np.sin(6 * TABLE.x) + TABLE.z, 0.05 * np.exp(TABLE["air temp"]))
BIC_PENALTY = np.log(len(TABLE))


def test_likelihood_ratio_test_matches_statsmodels():
    small, large = (smf.ols(f"y ~ {f}", TABLE.assign(y=Y)).fit() for f in ("x", "x * noise"))
    statistic, p_value, df = large.compare_lr_test(small)
    first, second = (GAMLSS(mu=formula).fit(TABLE, Y) for formula in ("x", "x * noise"))
    assert first.test_against(second) == pytest.approx((statistic, df, p_value), abs=0.005)
    assert second.test_against(first) == first.test_against(second)


def test_likelihood_ratio_test_rejects_incomparable_fits():
    model = GAMLSS(mu="x").fit(TABLE, Y)
    with pytest.raises(InputError, match="same responses"):
        model.test_against(GAMLSS(mu="x + z").fit(TABLE[1:], Y[1:]))
    with pytest.raises(InputError, match="neither is nested"):
        model.test_against(GAMLSS(mu="z").fit(TABLE, Y))


@pytest.mark.parametrize(
    "text",
    [
        "1",
        "~ (a + b + `c d`)^2 - a:b",
        "0 + factor(g)/log(x) + poly(z, 2):h + I(x^2)",
        's(x, k=5, by=g) + te(a, b, bs=c("cp", "ps")) + offset(log(n)) + (x > 2):g',
        "interaction(a, b) + factor(x > 2)",
    ],
)
def test_split_formula_round_trips(text):
    expected = parse_formula(text)
    assert parse_formula(join_formula(split_formula(text), expected.intercept)) == expected


def test_drop1_drops_interactions_of_raw_polynomial():
    table = GAMLSS(mu="poly(x, 2, raw=TRUE) * z").fit(TABLE, Y).drop1()
    assert table["term"].tolist()[-2:] == ["x:z", "I(x^2):z"]


def test_drop1_keeps_margins_and_offsets():
    model = GAMLSS(mu="s(x) + z * noise + offset(z)", sigma="`air temp`").fit(TABLE, Y)
    table = model.drop1().set_index("term")
    assert table.index.tolist() == ["<none>", "s(x)", "z:noise", "air temp"]
    assert (table["p_value"][1:] < 0.001).tolist() == [True, False, True]
    assert table.at["s(x)", "df"] > model.fit_.predictors["mu"].terms["s(x)"].edf
    assert model.drop1("sigma")["term"].tolist() == ["<none>", "air temp"]


def test_step_gaic_recovers_terms_of_both_parameters():
    model = GAMLSS(mu="noise", sigma="noise").fit(TABLE, Y)
    fit, steps = model.step_gaic("s(x) + z * `air temp`", k=BIC_PENALTY)
    terms = {name: set(predictor.terms) for name, predictor in fit.predictors.items()}
    assert terms == {"mu": {"s(x)", "z"}, "sigma": {"air temp"}}
    assert steps["gaic"].is_monotonic_decreasing
    assert steps["gaic"].iloc[-1] == fit.gaic(BIC_PENALTY)
    refit = GAMLSS(**fit.model.formulas).fit(TABLE, Y)
    assert refit.gaic() == pytest.approx(fit.gaic(), abs=0.3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"direction": "backward"}, {"s(x)"}),
        ({"direction": "forward"}, {"s(x)", "noise", "z"}),
        ({"keep": {"mu": "noise"}}, {"s(x)", "noise", "z"}),
    ],
)
def test_step_gaic_respects_direction_and_kept_terms(options, expected):
    model = GAMLSS(mu="s(x) + noise").fit(TABLE, Y)
    fit, _ = model.step_gaic({"mu": "z"}, k=BIC_PENALTY, **options)
    assert set(fit.predictors["mu"].terms) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scope": "absent"}, "column 'absent'"),
        ({"scope": {"nu": "x"}}, "has no nu"),
        ({"direction": "up"}, "direction must be"),
        ({"k": -1}, "0 or more"),
    ],
)
def test_step_gaic_raises_for_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        GAMLSS(mu="x").fit(TABLE, Y).step_gaic(**options)
