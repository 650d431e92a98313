"""The native engine on constant, collinear, missing and very small data."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

from forecasting.core.errors import InputError
from forecasting.regression.engines import fit_model
from forecasting.regression.model import Model
from tests.regression.cases import build_model, parametrize_families, simulate_regression


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0, 6, 400), "g": rng.choice(["a", "b"], 400)})
    return table.assign(y=rng.normal(np.sin(table.x) + (table.g == "a"), 0.2))


def fit_normal(formula, table, **options):
    return fit_model(Model("NO", {"mu": formula}), table, table.y, tolerance=1e-4, **options)


def predict_mu(fit, table):
    return fit.predict_parameters(table)["mu"]


@pytest.mark.parametrize("value", [0, 7.3, -1e9, False])
@pytest.mark.parametrize("term", ["c", "s(c)", "factor(c)", "ridge(c)", "ti(x, c)", "pbc(c)"])
def test_fit_notes_and_ignores_constant_column(table, term, value):
    baseline, fit = (
        fit_normal("s(x) + g", table),
        fit_normal(f"s(x) + g + {term}", table.assign(c=value), unseen_levels="average"),
    )
    assert fit.converged
    assert fit.edf == pytest.approx(baseline.edf, abs=0.05)
    assert "'c' is constant" in fit.summary()
    np.testing.assert_allclose(
        predict_mu(fit, table.assign(c=value + 5)), predict_mu(baseline, table), atol=0.005
    )


def test_fit_is_unchanged_by_duplicated_columns(table):
    table["copy"] = table.x
    baseline, fit = (
        fit_normal("s(x) + g", table),
        fit_normal("s(x) + s(copy) + x + copy + g", table),
    )
    assert fit.converged
    assert fit.edf == pytest.approx(baseline.edf, abs=0.05)
    np.testing.assert_allclose(predict_mu(fit, table), predict_mu(baseline, table), atol=0.002)


def test_predict_uses_average_level_for_unseen_level(table):
    table = table.astype({"g": pd.CategoricalDtype(["a", "b", "never"])})
    fit = fit_normal("g", table, unseen_levels="average")
    assert predict_mu(fit, {"g": np.array(["never", "new"])}) == pytest.approx(table.y.mean())


def test_predict_matches_levels_across_column_types(table):
    fit = fit_normal("factor(k)", table.assign(k=(table.g == "a").astype(int)))
    means = table.groupby("g").y.mean().to_numpy()
    for levels in ([1.0, 0.0], [True, False], pd.Categorical([1, 0]), ["1", "0"]):
        np.testing.assert_allclose(predict_mu(fit, pd.DataFrame({"k": levels})), means, rtol=1e-6)


def test_cyclic_smooth_keeps_period_when_trained_on_partial_cycle(table):
    fit = fit_normal("s(x, bs='cp', period=24, k=24) + g", table)
    hours = pd.DataFrame({"x": np.linspace(0, 24, 49), "g": "b"})
    curve = predict_mu(fit, hours)
    np.testing.assert_allclose(curve[:12], np.sin(hours.x[:12]), atol=0.1)
    np.testing.assert_allclose(predict_mu(fit, hours.assign(x=hours.x - 48)), curve, atol=1e-9)
    assert predict_mu(fit, hours.assign(x=24 - 1e-9))[0] == pytest.approx(curve[0])


@pytest.mark.parametrize(
    ("first", "last", "period"), [(0, 23, 24), (1, 12, 12), (0, 6, 7), (0, 24, 24)]
)
def test_cyclic_smooth_infers_period_from_evenly_spaced_values(first, last, period):
    x = np.tile(np.arange(first, last + 1.0), 20)
    expected = np.sin(2 * np.pi * x / period)
    y = expected + np.random.default_rng(0).normal(0, 0.02, len(x))
    fit = fit_model(Model("NO", {"mu": "s(x, bs='cp')"}), {"x": x}, y)
    np.testing.assert_allclose(predict_mu(fit, {"x": x + period}), expected, atol=0.02)


def test_fit_gives_finite_probabilities_for_separable_response(table):
    fit = fit_model(Model("BI", {"mu": "s(x) + g"}), table, table.x > 3)
    probabilities = predict_mu(fit, table)
    assert ((probabilities > 0) & (probabilities < 1)).all()
    assert ((probabilities > 0.5) == (table.x > 3)).all()


@parametrize_families
@pytest.mark.parametrize("size", [1, 3, "constant"])
def test_fit_gives_finite_quantiles_for_degenerate_sample(family, size):
    data, y, _ = simulate_regression(family, 20 if size == "constant" else size)
    if size == "constant":
        y, data["trials"] = np.full(len(y), y[y != 1].max()), np.full(len(y), 20)
    elif family.support.discrete and family.inflated_values:
        y = np.maximum(y, 1)  # A zero would not use one of mu's degrees of freedom.
    # A constant count has positive probability, so that fit is not degenerate.
    is_plausible = size == "constant" and family.support.discrete
    with nullcontext() if is_plausible else pytest.warns(ConvergenceWarning, match="degenerate"):
        fit = fit_model(build_model(family, "s(x) + z", "s(z)"), data, y)
    assert np.isfinite(fit.predict_distribution(data).quantiles([0.1, 0.9])).all()


def test_fit_notes_sigma_limit_for_noiseless_response(table):
    with pytest.warns(ConvergenceWarning, match="sigma reached its limit"):
        fit = fit_normal("x", table.assign(y=2 * table.x))
    assert "sigma reached its limit" in fit.summary()


@pytest.mark.parametrize("kind", ["float64", "Int64", "boolean", "object", "string", "category"])
def test_fit_and_predict_raise_with_row_index_for_missing_covariate(table, kind):
    table["c"] = pd.Series([1, 0] * 200).astype(kind)
    fit = fit_normal("c", table)
    table.loc[3, "c"] = None
    for call in (lambda: fit_normal("c", table), lambda: predict_mu(fit, table)):
        with pytest.raises(InputError, match=r"Column 'c' is missing.* row 3 "):
            call()


def test_fit_ignores_missing_values_in_unused_column(table):
    assert fit_normal("x", table.assign(comments=None)).deviance == fit_normal("x", table).deviance


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": [1, np.inf, 2]}, "response is missing or infinite in row 1"),
        ({"y": [1, 2]}, "3 rows"),
        ({"weights": [1, -1, 1]}, "negative"),
        ({"weights": [0, 0, 0]}, "no rows"),
        ({"data": {"z": [1, 2, 3]}}, "needs a column 'x'"),
        ({"data": {"x": ["a", "b", "c"]}}, "must hold numbers"),
        ({"data": {"x": pd.date_range("2020", periods=3)}}, "must hold numbers"),
        ({"data": pd.DataFrame(np.eye(3), columns=list("xxz"))}, "appear once"),
        ({"data": np.eye(3)}, "DataFrame"),
    ],
)
def test_fit_raises_for_invalid_input(overrides, message):
    arguments = {"data": {"x": [1, 2, 3]}, "y": [1, 3, 2]} | overrides
    with pytest.raises(InputError, match=message):
        fit_model(Model("NO", {"mu": "s(x)"}), **arguments)
