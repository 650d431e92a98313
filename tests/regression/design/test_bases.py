"""Each basis against the same model written in plain R, within and beyond the training range."""

import numpy as np
import pandas as pd
import pytest

from forecasting.core.errors import InputError
from forecasting.regression.engines import fit_model
from forecasting.regression.model import Model
from forecasting.storage.model_files import load_model, save_model


def simulate_table(row_count, seed, margin=0.0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(-margin, 1 + margin, (2, row_count))
    table = pd.DataFrame({"x": 1 + 4 * x * abs(x), "z": z, "g": rng.choice([*"abcd"], row_count)})
    signal = np.sin(1.5 * table.x) + 0.4 * table.x * table.z + (table.g == "b") * table.x / 3
    return table.assign(y=10 * (signal + rng.normal(0, 0.2, row_count)))


TRAIN, NEW = simulate_table(250, 0), simulate_table(60, 1, margin=0.05)


def fit_normal(formula, table=TRAIN, **options):
    return fit_model(Model("NO", {"mu": formula}), table, table.y, **options)


def predict_mu(fit, table=NEW):
    return fit.predict_parameters(table)["mu"]


@pytest.mark.parametrize(
    "formula",
    [
        "log(x) + I(z^2) + offset(sqrt(x) * 2)",
        "poly(x, 3) * g",
        "poly(log(x), 2):poly(z, 2) + scale(z):x",
        "poly(x + 1, 3, raw=TRUE)",
        "ns(x, 4) + bs(z, knots=c(0.3, 0.6), degree=2)",
        "g/x + (x + z + I(x > 2))^2",
        ".^2 - x:z",
    ],
)
def test_parametric_predictions_match_lm(r, formula):
    expected = r(
        f"""library(splines); m <- lm(y ~ {formula}, d)
        list(mu = suppressWarnings(predict(m, new)), rank = m$rank)""",
        d=TRAIN,
        new=NEW,
    )
    fit = fit_normal(formula, tolerance=1e-8)
    np.testing.assert_allclose(predict_mu(fit), expected["mu"], atol=1e-4)
    assert fit.predictors["mu"].edf == pytest.approx(expected["rank"].item(), abs=1e-3)
    assert not fit.notes


@pytest.mark.parametrize("label", ["poly(x, 3)", "scale(x)", "bs(x, df = 6)", "ns(x, df = 4)"])
def test_expansion_coefficients_match_lm(r, label):
    expected = r(f"library(splines); coef(lm(y ~ {label}, d))", d=TRAIN)
    fit = fit_normal(label, tolerance=1e-8)
    actual = [fit.intercept(), *fit.predictors["mu"].terms[label].coefficients]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "r_formula"),
    [
        ("s(x, bs='cr') + s(z, bs='cc', k=6)", None),
        ("s(log(x), bs='tp', k=8, m=3)", None),
        ("s(x, k=3) + s(z, bs='tp')", None),
        ("s(x, bs='cr', k=6, by=z) + s(x, bs='cr', k=5, fx=TRUE)", None),
        ("s(x, z)", None),
        ("s(x, bs='ad', k=20, m=4)", None),
        ("s(x, g, bs='fs', k=6, m=1)", None),
        ("g + s(x, bs='tp', by=g)", "g + s(x, by=g, id=1)"),
        ("g + s(x, bs='cr', by=g, id=1)", None),
        ("s(x, bs='cr') + interaction(g, z > 0.5)", None),
        ("te(x, z, bs='cr')", "te(x, z)"),
        ("s(x, bs='cr') + ti(x, z, k=3)", None),
        ("s(x, bs='cr') + s(z, g, bs='re')", None),
    ],
)
@pytest.mark.parametrize(("engine", "tolerance"), [("native", 0.02), ("mgcv", 0.005)])
def test_smooth_predictions_match_mgcv(r, formula, r_formula, engine, tolerance):
    expected = r(
        f"""m <- mgcv::gam(y ~ {r_formula or formula}, data = d, method = "REML")
        list(mu = predict(m, new), edf = sum(m$edf))""",
        d=TRAIN,
        new=NEW,
    )
    fit = fit_normal(formula, engine=engine, tolerance=1e-4)
    np.testing.assert_allclose(predict_mu(fit), expected["mu"], atol=tolerance * TRAIN.y.std())
    assert fit.predictors["mu"].edf == pytest.approx(expected["edf"].item(), abs=0.3)


@pytest.mark.parametrize(
    "formula",
    [
        "pb(log(x), df=4)",
        "pb(x, lambda=0.5) + random(g)",
        "cs(x, 5) + cs(z)",
        "pbm(z, df=2) + random(g, df=2) + x",
    ],
)
@pytest.mark.parametrize(("engine", "tolerance"), [("native", 0.02), ("gamlss", 0.002)])
def test_smooth_predictions_match_gamlss(r, formula, engine, tolerance):
    expected = r(
        f"library(gamlss); fitted(gamlss(y ~ {formula}, data = d, trace = FALSE))", d=TRAIN
    )
    actual = predict_mu(fit_normal(formula, engine=engine), TRAIN)
    np.testing.assert_allclose(actual, expected, atol=tolerance * TRAIN.y.std())


@pytest.mark.parametrize(
    ("formula", "edf"), [("pb(x, df=4)", 6), ("cs(x)", 5), ("pbc(x, df=4)", 5), ("pb(x, df=0)", 2)]
)
def test_df_sets_effective_degrees_of_freedom(formula, edf):
    model = Model("GA", {"mu": formula, "sigma": "z"})
    fit = fit_model(model, TRAIN, np.exp(TRAIN.y / 20))
    assert fit.predictors["mu"].edf == pytest.approx(edf, abs=0.01)


@pytest.mark.parametrize("formula", ["s(x)", "s(x, bs='cr')", "s(x, bs='tp')", "te(x, z)"])
def test_smooth_extrapolates_along_tangent_or_constant(formula):
    upper = TRAIN.x.max()
    rows = {"x": upper + np.array([-1e-6, 0, 1, 2]), "z": np.full(4, 0.5)}
    slopes = np.diff(predict_mu(fit_normal(formula), rows)) / np.diff(rows["x"])
    np.testing.assert_allclose(slopes, slopes[0], rtol=1e-3)
    for fit in (
        fit_normal(formula, extrapolation="constant"),
        fit_normal(formula[:-1] + ", extrapolation='constant')"),
    ):
        assert np.ptp(predict_mu(fit, rows)[1:]) < 1e-9


@pytest.mark.parametrize("basis", ["cr", "tp"])
def test_basis_shrinks_to_distinct_values_with_note(basis):
    table = TRAIN.assign(x=TRAIN.x.round() + 1e-13 * TRAIN.z)
    fit = fit_normal(f"s(x, bs='{basis}', fx=TRUE)", table)
    assert fit.notes == ("s(x) has k=5, not 10, as it has few distinct values.",)
    np.testing.assert_allclose(
        predict_mu(fit, table), table.groupby(table.x.round()).y.transform("mean"), atol=1e-4
    )


@pytest.mark.parametrize("basis", ["cs", "ts"])
@pytest.mark.parametrize("engine", ["native", "mgcv"])
def test_shrinkage_basis_removes_irrelevant_term(r, basis, engine):
    table = pd.concat([TRAIN.assign(z=z) for z in np.linspace(0, 1, 5)])
    fit = fit_normal(f"s(x, bs='{basis}') + s(z, bs='{basis}', k=5)", table, engine=engine)
    terms = fit.predictors["mu"].terms
    assert terms["s(z)"].edf < 0.05 < 4 < terms["s(x)"].edf


def test_stored_fit_predicts_identically(tmp_path):
    fit = fit_normal("s(log(x), bs='cr') + s(x, z, k=8) + ns(z, 2):g + I(g == 'a'):sqrt(x)")
    save_model(fit, tmp_path / "fit.zip")
    loaded = load_model(tmp_path / "fit.zip")
    assert loaded.columns == fit.columns == ("x", "z", "g")
    np.testing.assert_array_equal(predict_mu(loaded), predict_mu(fit))
    with pytest.raises(InputError, match="level 'e'"):
        predict_mu(loaded, NEW.assign(g="e"))


def test_thin_plate_samples_knots_from_many_rows():
    table = simulate_table(2100, 2)
    fit = fit_normal("s(x, z) + g:x", table)
    assert len(fit.predictors["mu"].terms["s(x,z)"].basis.expansions[0].knots) == 2000
    assert fit.predict_parameters(NEW)["sigma"][0] == pytest.approx(2, rel=0.05)


def test_substituted_basis_is_named_in_notes():
    assert fit_normal("te(x, z, bs='tp')").notes == ('bs="cr" stands in for bs="tp" in te(x,z).',)


def test_substituted_method_is_named_in_notes():
    fit = fit_normal("pb(x, method='GAIC', k=3)")
    assert fit.notes == ('method="ML" stands in for method="GAIC" in pb(x).',)


def test_effects_of_transformed_and_expanded_terms():
    fit = fit_normal("s(log(x)) + poly(z, 2)")
    assert fit.columns == ("x", "z")
    assert fit.effects("s(log(x))")["log(x)"].max() == pytest.approx(np.log(TRAIN.x.max()))
    for label, expected in fit.contributions(NEW).items():
        np.testing.assert_allclose(fit.effects(label, data=NEW).effect, expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("poly(floor(2 * z), 2)", "more distinct values of 'floor"),
        ("ns(x, knots=9)", "knot at 9, .* range of 'x'"),
        ("s(x, I(2 * x))", "vary in every direction"),
        ("log(g)", "Column 'g' must hold numbers"),
    ],
)
def test_fit_raises_for_data_that_cannot_support_basis(formula, message):
    with pytest.raises(InputError, match=message):
        fit_normal(formula)


@pytest.mark.parametrize(
    ("engine", "formula", "message"),
    [
        ("gamlss", "s(x, bs='cr')", "with that basis. The native and mgcv engines have it"),
        ("gamlss", "s(x, z)", "native and mgcv engines have it"),
        ("gamlss", "pbm(x, by=z)", "The native engine has it"),
        ("mgcv", "cs(x)", "with df=. The native and gamlss engines have it"),
        ("mgcv", "s(x, bs='mpi')", "with a direction. The native and gamlss engines have it"),
    ],
)
def test_r_engine_without_term_names_engine_that_has_it(r, engine, formula, message):
    with pytest.raises(InputError, match=message):
        fit_normal(formula, engine=engine)
    assert fit_normal(formula).converged
