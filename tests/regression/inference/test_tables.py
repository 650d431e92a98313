"""Coefficient tables and standard errors, against statsmodels and closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from statsmodels.genmod.families import Poisson

from forecasting import GAMLSS, load_model, save_model
from forecasting.core.errors import FitError, InputError
from forecasting.regression.engines import fit_model, fit_with_data
from forecasting.regression.families.registry import get_native_family
from forecasting.regression.inference.term_tests import compute_weighted_f_tail
from forecasting.regression.model import Model
from tests.regression.cases import build_model, simulate_regression

ROW_COUNT = 300
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(5, 1, ROW_COUNT), "z": RNG.normal(size=ROW_COUNT)})
TABLE = TABLE.assign(g=RNG.choice(["a", "b", "c"], ROW_COUNT), h=RNG.choice(["u", "v"], ROW_COUNT))
TABLE["week"] = TABLE.index // 10
TABLE["y"] = TABLE.x + (TABLE.g == "b") + lfilter([1], [1, -0.6], RNG.normal(size=ROW_COUNT))
TABLE["count"] = RNG.negative_binomial(3, 3 / (3 + np.exp(TABLE.x / 3)))


def fit_table(formula, family="NO", response="y", data=TABLE, **options):
    return fit_model(
        Model(family, {"mu": formula}), data, data[response], tolerance=1e-8, **options
    )


def sort_by_estimate(estimates, errors):
    return np.array(sorted(zip(estimates, errors, strict=True)))


@pytest.mark.parametrize(
    "formula", ["x + g", "g * h", "x * z * h", "x:g", "g / h", "0 + g + h", "0 + x", "h + x:g + x"]
)
def test_coefficients_match_least_squares_with_treatment_contrasts(formula):
    expected = smf.ols(f"y ~ {formula}", TABLE).fit()
    table = fit_table(formula).infer().coefficients.query("parameter == 'mu'")
    errors = table["standard_error"] * np.sqrt(ROW_COUNT / expected.df_resid)
    np.testing.assert_allclose(
        sort_by_estimate(table["estimate"], errors),
        sort_by_estimate(expected.params, expected.bse),
        rtol=1e-4,
        atol=1e-5,
    )


@pytest.mark.parametrize(
    ("options", "cov_type", "keywords", "factor"),
    [
        ({}, "nonrobust", None, 1),
        ({"errors": "robust"}, "HC0", None, ROW_COUNT / (ROW_COUNT - 3)),
        ({"cluster": "week"}, "cluster", {"groups": TABLE.week}, 1),
        ({"cluster": TABLE.week.to_numpy()}, "cluster", {"groups": TABLE.week}, 1),
        ({"lags": 5}, "HAC", {"maxlags": 5, "use_correction": True}, 1),
    ],
)
def test_covariance_matches_statsmodels(options, cov_type, keywords, factor):
    model = smf.glm("count ~ h + x", TABLE, family=Poisson())
    expected = model.fit(cov_type=cov_type, cov_kwds=keywords)
    covariance = fit_table("h + x", "PO", "count").infer(**options).covariance
    np.testing.assert_allclose(covariance, factor * expected.cov_params(), rtol=1e-3, atol=1e-8)


def test_ar1_errors_match_closed_form():
    least_squares = smf.ols("y ~ h + x", TABLE).fit()
    residuals, inverse = least_squares.resid.to_numpy(), np.linalg.pinv(least_squares.model.exog)
    rho = residuals[1:] @ residuals[:-1] / (residuals @ residuals)
    correlation = toeplitz(rho ** np.arange(ROW_COUNT))
    df = ROW_COUNT - np.trace(inverse @ correlation @ least_squares.model.exog)
    df -= (1 + rho**2) / (1 - rho**2)  # sigma's
    expected = residuals @ residuals / df * inverse @ correlation @ inverse.T
    inference = fit_table("h + x").infer("ar1")
    np.testing.assert_allclose(inference.covariance.iloc[:3, :3], expected, rtol=3e-3, atol=1e-7)
    assert f"{rho:.3f}" in inference.method


@pytest.mark.parametrize("options", [{}, {"errors": "robust"}, {"cluster": "week"}])
def test_weights_count_as_repeated_rows(options):
    weights = np.arange(ROW_COUNT) % 3
    weighted = fit_table("g + x", weights=weights).infer(**options)
    repeated = fit_table("g + x", data=TABLE.loc[TABLE.index.repeat(weights)]).infer(**options)
    pd.testing.assert_frame_equal(weighted.coefficients, repeated.coefficients, rtol=1e-3)


@pytest.mark.parametrize("name", ["JSU", "SEP3", "BCT", "GEV", "BEINF", "ZAGA", "ZINBI", "BB"])
def test_observed_and_expected_errors_agree_for_correct_model(name):
    family = get_native_family(name)
    data, y, _ = simulate_regression(family, 2000)
    model = build_model(family, "x", "z")
    fit = fit_with_data(model, data, y)
    default, expected = (
        fit.infer(information=kind).coefficients["standard_error"][1] for kind in (None, "expected")
    )
    assert default == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 1e12)])
def test_tests_do_not_depend_on_units(scale, shift):
    table = TABLE.assign(y=TABLE.y + 0.5 * RNG.standard_t(2, ROW_COUNT))
    converted = table.assign(y=scale * table.y + shift, x=scale * table.x + shift)
    expected, actual = (fit_table("x + g", "TF", data=t).infer().terms for t in (table, converted))
    np.testing.assert_allclose(actual["statistic"], expected["statistic"], rtol=1e-3)


def test_reference_level_changes_contrasts_but_not_term_test():
    fit = fit_table("x + g")
    default, changed = fit.infer(), fit.infer(reference={"g": "b"})
    assert changed.estimates["mu", "g", "a"] == pytest.approx(-default.estimates["mu", "g", "b"])
    pd.testing.assert_frame_equal(changed.terms, default.terms)
    expected = smf.ols("y ~ x + g", TABLE).fit().wald_test_terms(scalar=True).table.statistic["g"]
    assert default.terms["statistic"][1] == pytest.approx(expected * 300 / 296, rel=1e-4)


def test_aliased_and_constant_columns_are_reported():
    table = TABLE.assign(double=2 * TABLE.x, one=0.1)
    fit = fit_table("x + double + one + s(x)", data=table)
    estimates = fit.infer().coefficients.set_index("term")
    assert estimates["estimate"].isna().tolist() == [False, False, True, True, False]
    assert estimates.at["x", "estimate"] == pytest.approx(1, abs=0.25)
    assert estimates.at["x", "standard_error"] < 0.2
    assert fit.summary().count("aliased") == 2


def test_parameter_at_limit_is_reported_as_fixed():
    table = TABLE.assign(y=TABLE.x + np.random.default_rng(0).uniform(size=ROW_COUNT))
    fit = fit_table("x", "TF", data=table, max_iterations=1000)
    errors = fit.infer().coefficients["standard_error"]
    expected = fit_table("x", data=table).infer().coefficients["standard_error"]
    np.testing.assert_allclose(errors[:3], expected, rtol=1e-3)
    assert not errors[3] < 10


def test_bands_match_the_solver_covariance():
    fit = fit_model(Model("RG", {"mu": "s(x) + s(z)", "sigma": "s(x)"}), TABLE, TABLE.y)
    for parameter in ("mu", "sigma"):
        band, expected = fit.infer().effects("s(x)", parameter), fit.effects("s(x)", parameter)
        pd.testing.assert_frame_equal(band[expected.columns], expected, rtol=0.01, atol=1e-4)
        assert ((band["upper"] - band["effect"]) / band["standard_error"]).between(1.96, 1.97).all()


@pytest.mark.parametrize("term", ["s(z)", 's(z, bs="cp")', 's(week, bs="re")'])
def test_smooth_test_holds_size_and_has_power(term):
    rng, p_values = np.random.default_rng(1), []
    for effect in [0.0] * 100 + [1.0]:
        y = rng.normal(size=ROW_COUNT) + effect * (np.cos(2 * TABLE.z) + TABLE.week % 2)
        p_values.append(fit_model(Model("NO", {"mu": term}), TABLE, y).infer().terms["p_value"][0])
    assert 0.01 <= np.mean(np.less(p_values[:-1], 0.05)) <= 0.11
    assert p_values[-1] < 1e-4


@pytest.mark.parametrize("statistic", [0.1, 40 / 38, 1.0, 3.0, 30.0])
def test_weighted_f_tail_matches_f_distribution(statistic):
    actual = compute_weighted_f_tail(statistic, np.full(4, 0.25), 40)
    assert actual == pytest.approx(stats.f(4, 40).sf(statistic), rel=0.02)


def test_summary_lists_levels_and_survives_pickle_but_not_storage(tmp_path):
    model = GAMLSS(mu="g + s(x) + offset(z)").fit(TABLE, TABLE.y)
    summary = model.summary()
    assert all(text in summary for text in ["g[b]", "g[c]", "s(x)", "offset(z)"])
    assert "clustered in 30 groups" in model.summary(cluster="week")
    assert pickle.loads(pickle.dumps(model)).summary() == summary
    save_model(model.fit_, tmp_path / "fit.zip")
    assert load_model(tmp_path / "fit.zip").summary() == model.fit_.without_data().summary()


def test_saturated_fit_has_no_inference_but_has_summary():
    fit = fit_with_data(Model("NO", {"mu": "x + z"}), TABLE[:4], TABLE.y[:4])
    with pytest.raises(FitError, match="leaves none for inference"):
        fit.infer()
    assert "leaves none for inference" in fit.summary()


def test_modified_training_array_is_rejected():
    y = TABLE.y.to_numpy(copy=True)
    fit = fit_model(Model("NO", {"mu": "x"}), TABLE, y)
    y += 1
    with pytest.raises(InputError, match="modified after the fit"):
        fit.infer()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"errors": "HC3"}, "errors must be one of"),
        ({"errors": "cluster"}, "Give cluster"),
        ({"errors": "robust", "cluster": "week"}, "Give cluster"),
        ({"cluster": "month"}, "column 'month'"),
        ({"cluster": [1, 2]}, "300 labels"),
        ({"cluster": np.ones(ROW_COUNT)}, "at least two clusters"),
        ({"errors": "ar1", "lags": 3}, "lags is for"),
        ({"lags": 200}, "from 0 to 149"),
        ({"information": "exact"}, "information must be"),
        ({"reference": {"g": "d"}}, "no level 'd'"),
        ({"reference": {"x": 1}}, "not a factor"),
        ({"confidence": 95}, "between 0 and 1"),
    ],
)
def test_infer_raises_for_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        fit_table("x + g").infer(**options)
