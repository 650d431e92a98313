"""The native solver against simulated data, closed forms and mgcv."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

from forecasting.core.errors import InputError
from forecasting.regression.engines import fit_model
from forecasting.regression.model import Model

MODEL = Model("TF", {"mu": 's(hour, bs="cp", period=24) + s(x) + g', "sigma": "s(x)"})


def simulate_table(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "hour": rng.integers(0, 24, rows),
            "x": rng.uniform(0, 3, rows),
            "z": rng.normal(size=rows),
            "g": rng.choice(["a", "b", "c"], rows),
        }
    )
    table["mu"] = np.sin(table.hour * np.pi / 12) + (table.x - 1) ** 2 + (table.g == "b")
    table["sigma"] = 0.3 * np.exp(np.cos(2 * table.x) / 2)
    return table.assign(y=table.mu + table.sigma * rng.standard_t(5, rows))


@pytest.fixture(scope="module")
def table():
    return simulate_table()


@pytest.fixture(scope="module")
def fit(table):
    return fit_model(MODEL, table, table.y)


def predict_mu(fit, table):
    return fit.predict_parameters(table)["mu"]


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_fit_recovers_smooth_location_and_scale(table, fit):
    actual = fit.predict_parameters(table)
    assert fit.converged
    assert compute_rms(actual["mu"] - table.mu) < 0.04
    assert compute_rms(np.log(actual["sigma"] / table.sigma)) < 0.07
    assert 4 < actual["nu"][0] < 6.5


def test_linear_fit_equals_least_squares(table):
    fit = fit_model(Model("NO", {"mu": "x + z + g + x:z"}), table, table.y, tolerance=1e-8)
    matrix = np.column_stack([table.z, table.x, table.x * table.z, pd.get_dummies(table.g)])
    coefficients, (squares,), *_ = np.linalg.lstsq(matrix, table.y)
    variance = squares / len(table)
    np.testing.assert_allclose(predict_mu(fit, table), matrix @ coefficients, atol=1e-6)
    assert fit.deviance == pytest.approx(len(table) * (np.log(2 * np.pi * variance) + 1))
    assert fit.gaic(3) == pytest.approx(fit.deviance + 3 * 7)
    error = np.sqrt(variance * np.linalg.inv(matrix.T @ matrix)[0, 0])
    assert fit.effects("z").standard_error.item() == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize(
    ("formula", "r_formula"),
    [
        ("s(x, k=15)", "s(x, bs='ps', k=15)"),
        ("s(x, m=1) + s(g, bs='re')", "s(x, bs='ps', m=c(2, 1)) + s(g, bs='re')"),
        ("g + s(x, by=g)", "g + s(x, bs='ps', by=g, id=1)"),
        ("s(x) + s(hour, by=x)", "s(x, bs='ps') + s(hour, bs='ps', by=x)"),
        ("te(hour, x, k=c(7, 5))", "te(hour, x, bs='ps', k=c(7, 5), np=FALSE)"),
        ("s(x, k=5) + ti(hour, x)", "s(x, bs='ps', k=5) + ti(hour, x, bs='ps', np=FALSE)"),
        ("s(hour, bs='cp', period=24)", "s(hour, bs='cp')"),
    ],
)
def test_smoothing_matches_mgcv_reml(r, formula, r_formula):
    table = simulate_table(600)
    table["count"] = np.random.default_rng(1).poisson(
        np.exp(table.mu / 2 + table.x * table.hour / 60)
    )
    fit = fit_model(Model("PO", {"mu": formula}), table, table["count"], tolerance=1e-6)
    terms = fit.predictors["mu"].terms.values()
    knots = {spline.column: spline.knots for term in terms for spline in term.basis.splines}
    reference = r(
        f"""library(mgcv)
        m <- gam(count ~ {r_formula}, family = poisson, data = rows, knots = knots, method = "REML")
        list(predictor = as.numeric(predict(m)), edf = sum(m$edf))""",
        rows=table,
        knots=knots,
    )
    np.testing.assert_allclose(np.log(predict_mu(fit, table)), reference["predictor"], atol=0.01)
    assert fit.edf == pytest.approx(reference["edf"].item(), abs=0.15)


def test_integer_weights_equal_repeated_rows(table):
    counts = np.arange(len(table)) % 3
    repeated = table.loc[table.index.repeat(counts)]
    weighted = fit_model(MODEL, table, table.y, weights=counts, tolerance=1e-6)
    baseline = fit_model(MODEL, repeated, repeated.y, tolerance=1e-6)
    np.testing.assert_allclose(predict_mu(weighted, table), predict_mu(baseline, table), atol=1e-4)
    assert weighted.gaic() == pytest.approx(baseline.gaic(), abs=0.01)


def test_small_weights_reduce_edf(table, fit):
    assert fit_model(MODEL, table, table.y, weights=np.full(len(table), 0.1)).edf < fit.edf - 3


def test_fit_is_invariant_to_covariate_units(table):
    model = Model("NO", {"mu": "s(x) + s(hour, by=z) + ridge(x, z, hour)", "sigma": "x"})
    rescaled = table.assign(x=table.x * 1e4 + 1.7e9, z=table.z * 1e-6)
    baseline, other = (
        predict_mu(fit_model(model, each, each.y), each) for each in (table, rescaled)
    )
    np.testing.assert_allclose(other, baseline, atol=1e-5)


def test_fit_matches_closed_form_with_offset_or_no_intercept(table):
    counts = np.random.default_rng(0).poisson(2 * np.exp(table.z))
    rate = fit_model(Model("PO", {"mu": "offset(z)"}), table, counts)
    assert np.exp(rate.intercept()) == pytest.approx(counts.sum() / np.exp(table.z).sum())
    line = fit_model(Model("NO", {"mu": "0 + x"}), table, table.y)
    np.testing.assert_allclose(
        predict_mu(line, table), table.x * (table.x @ table.y) / (table.x @ table.x)
    )
    cells = fit_model(Model("NO", {"mu": "g - 1"}), table, table.y)
    np.testing.assert_allclose(
        predict_mu(cells, table), table.groupby("g").y.transform("mean"), rtol=1e-6
    )
    offset_only = fit_model(Model("NO", {"mu": "0 + offset(mu)"}), table, table.y)
    assert np.exp(offset_only.intercept("sigma")) == pytest.approx(
        compute_rms(table.y - table.mu), rel=1e-3
    )
    assert offset_only.edf == pytest.approx(1)


def test_fixed_ridge_equals_ridge_regression(table):
    model = Model("NO", {"mu": "ridge(x, z, sp=500)", "sigma": "0 + offset(zero)"})
    fit = fit_model(model, table.assign(zero=0.0), table.y)
    matrix = ((table[["x", "z"]] - table[["x", "z"]].mean()) / table[["x", "z"]].std(ddof=0)).values
    penalty = 500 / table.y.var(ddof=0) * np.eye(2)
    expected = matrix @ np.linalg.solve(matrix.T @ matrix + penalty, matrix.T @ table.y)
    np.testing.assert_allclose(fit.contributions(table)["ridge(x,z)"], expected, atol=1e-6)


def test_shrink_removes_irrelevant_smooth(table):
    edf = [
        fit_model(Model("NO", {"mu": f"mu + s(hour, by=z, shrink={shrink})"}), table, table.y).edf
        for shrink in (False, True)
    ]
    assert edf[0] >= 5 - 1e-3
    assert edf[1] < 4


def test_reach_extrapolates_smooth_and_then_clamps(table):
    fit = fit_model(
        Model("NO", {"mu": "s(x, reach=0.5, extrapolation='constant')"}),
        table,
        2 * table.x + 0.01 * table.z,
    )
    np.testing.assert_allclose(
        predict_mu(fit, {"x": np.array([-9, -1, 4, 9])}), [-3, -2, 8, 9], atol=0.03
    )


def test_warm_start_converges_to_same_fit_in_fewer_iterations(table, fit):
    later_rows = table.iloc[100:]
    cold, warm = (fit_model(MODEL, later_rows, later_rows.y, start=start) for start in (None, fit))
    assert warm.converged
    assert warm.iterations < cold.iterations
    np.testing.assert_allclose(predict_mu(warm, table), predict_mu(cold, table), atol=0.01)


def test_warm_start_accepts_additional_terms(table, fit):
    larger_model = Model("TF", {"mu": MODEL.formulas["mu"] + " + s(z)"})
    refit = fit_model(larger_model, table[:500], table.y[:500], start=fit)
    cold = fit_model(larger_model, table[:500], table.y[:500])
    assert refit.converged
    np.testing.assert_allclose(predict_mu(refit, table), predict_mu(cold, table), atol=0.02)
    assert refit.predictors["mu"].terms["s(z)"].edf < 3


def test_fit_warns_and_reports_when_iteration_limit_is_reached(table):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        fit = fit_model(MODEL, table, table.y, max_iterations=1)
    assert not fit.converged
    assert "DID NOT CONVERGE" in fit.summary()


def test_fit_is_thread_safe():
    tables = [simulate_table(500, seed) for seed in range(4)]

    def compute_deviance(table):
        return fit_model(MODEL, table, table.y).deviance

    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(compute_deviance, tables)) == pytest.approx(
            list(map(compute_deviance, tables))
        )


def test_validation_minimizes_held_out_deviance():
    rng = np.random.default_rng(3)
    x = np.concatenate([[0, 6], rng.uniform(0, 6, 798)])
    # The last quarter lacks the high-frequency term, so marginal likelihood undersmooths there.
    y = np.sin(x) + 0.3 * np.sin(7 * x) * (np.arange(800) < 600) + rng.normal(0, 0.3, 800)
    selected_fit = fit_model(Model("NO", {"mu": "s(x, k=30)"}), {"x": x}, y, validation=0.25)
    (weight,) = selected_fit.predictors["mu"].terms["s(x)"].smoothing

    def compute_held_out_deviance(weight):
        # The penalty is relative to the variance of the response that is fitted.
        model = Model("NO", {"mu": f"s(x, k=30, sp={weight * y[:600].var() / y.var()})"})
        training_fit = fit_model(model, {"x": x[:600]}, y[:600], tolerance=1e-5)
        return -2 * training_fit.predict_distribution({"x": x[600:]}).log_density(y[600:]).sum()

    assert selected_fit.converged
    assert selected_fit.observations == 800
    assert (
        compute_held_out_deviance(weight)
        < min(map(compute_held_out_deviance, np.logspace(0, 5, 21))) + 0.1
    )


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Model("XX"), {}, "no family 'XX'"),
        (Model("NO", {"nu": "x"}), {}, "has no nu"),
        (Model("NO", links={"sigma": "logit"}), {}, "has the links"),
        (Model("NO", {"mu": "ridge(x, g)"}), {}, "'g' is not one"),
        (Model("NO", {"mu": "x + g:factor(z)"}), {}, "g:z alone has 9,000"),
        (Model("NO"), {"tolerance": 0}, "positive"),
        (Model("NO"), {"validation": 1}, "fraction"),
    ],
)
def test_fit_raises_for_invalid_model_or_options(table, model, options, message):
    with pytest.raises(InputError, match=message):
        fit_model(model, table, table.y, **options)


def test_warm_start_recovers_fully_penalized_term(table):
    model = Model("NO", {"mu": "s(x) + s(hour, k=15) + s(z)"})
    fit = None
    for _ in range(3):
        fit = fit_model(model, table, table.y, start=fit, tolerance=1e-6)
    assert fit.predictors["mu"].terms["s(z)"].edf < 1.01
    changed = table.y + 0.1 * table.z**2
    cold, warm = (fit_model(model, table, changed, start=start) for start in (None, fit))
    assert warm.gaic() == pytest.approx(cold.gaic(), abs=1)


def test_warm_start_matches_cold_start_after_rescaling_and_column_removal(table, fit):
    model, reduced_table = Model("TF", {"mu": "s(x) + g"}), table.drop(columns="hour")
    for y in (table.y, 1000 * table.y + 1e5):
        cold, warm = (fit_model(model, reduced_table, y, start=start) for start in (None, fit))
        assert warm.converged
        assert warm.gaic() == pytest.approx(cold.gaic(), abs=0.5)


def test_alike_shrinks_column_with_small_scale(table):
    small_column = table.assign(w=1e-6 * table.z)
    slopes = [
        fit_model(Model("NO", {"mu": f"ridge(x, w, alike={alike})"}), small_column, table.y)
        .effects("ridge(x,w)")
        .effect[1]
        for alike in (False, True)
    ]
    assert abs(slopes[0]) > 100
    assert abs(slopes[1]) < 0.01


def test_fit_accepts_integer_ridge_and_zero_sp(table):
    model = Model("NO", {"mu": "s(x, sp=0) + s(hour)"})
    assert fit_model(model, table, table.y, ridge=30).converged
    assert fit_model(model, table, table.y).predictors["mu"].terms["s(x)"].edf == pytest.approx(9)
