"""Using a fit: predictions, contributions, effects and the summary."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

from forecasting.core.errors import InputError
from forecasting.regression.engines import fit_model
from forecasting.regression.model import Model

ALL_TERMS = (
    "x + g + g:z + s(z) + pb(w) + pbc(h, period=24) + s(h, by=g) + s(w, by=x) + te(x, w)"
    " + ti(h, z) + s(site, bs='re') + s(site, x, bs='re') + ridge(x, z) + offset(w)"
)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1500, 3)), columns=["x", "z", "w"])
    table = table.assign(h=table.index % 24, g=rng.choice(["a", "b"], 1500), site=table.index % 7)
    return table.assign(y=rng.normal(table.x + np.sin(table.z) + table.site / 5, 0.5))


@pytest.fixture(scope="module")
def fit(table):
    return fit_model(Model("NO", {"mu": ALL_TERMS, "sigma": "s(x) + g"}), table, table.y)


def test_contributions_sum_to_linear_predictor(table, fit):
    actual = fit.predict_parameters(table)
    for name, predictor in [("mu", actual["mu"]), ("sigma", np.log(actual["sigma"]))]:
        total = fit.intercept(name) + sum(fit.contributions(table, name).values())
        np.testing.assert_allclose(total, predictor, atol=1e-12)
    assert fit.converged
    assert -2 * fit.predict_distribution(table).log_density(table.y).sum() == pytest.approx(
        fit.deviance
    )


def test_contributions_have_zero_mean_for_centered_terms(table, fit):
    parts = fit.contributions(table)
    for label in ["x", "g", "s(z)", "pbc(h)", "te(x,w)", "ridge(x,z)"]:
        assert parts[label].mean() == pytest.approx(0, abs=1e-10)


def test_predict_is_independent_of_row_order_and_table_type(table, fit):
    expected = fit.predict_parameters(table)["mu"]
    shuffled = table.sample(frac=1, random_state=0)
    arrays = {name: table[name].to_numpy()[5:6] for name in fit.columns}
    copy = pickle.loads(pickle.dumps(fit))
    np.testing.assert_allclose(copy.predict_parameters(shuffled)["mu"], expected[shuffled.index])
    assert fit.predict_parameters(arrays)["mu"] == pytest.approx(expected[5])
    assert fit.predict_distribution(table[:0]).quantiles([0.1, 0.9]).shape == (0, 2)


def test_effects_and_summary_cover_every_term(table, fit):
    summary = fit.summary()
    for label, part in fit.contributions(table).items():
        np.testing.assert_allclose(fit.effects(label, data=table).effect, part, atol=1e-10)
        # Several terms overlap exactly, which must not make their errors enormous.
        assert fit.effects(label).standard_error.between(0, 5).all()
        assert re.search(rf"  {re.escape(label)}[ \[]", summary)  # A factor has a row per level.


def test_effects_intervals_have_nominal_coverage():
    rng, covered = np.random.default_rng(1), []
    for _ in range(30):
        x = rng.uniform(0, 6, 300)
        fit = fit_model(Model("NO", {"mu": "s(x)"}), {"x": x}, rng.normal(np.sin(x), 0.5))
        effects = fit.effects("s(x)")
        expected = np.sin(effects.x) - np.sin(x).mean()
        covered.append((effects.effect - expected).abs() < 1.645 * effects.standard_error)
    assert 0.85 < np.mean(covered) < 0.97


def test_without_drops_terms_by_column_or_label(table, fit):
    parts = fit.contributions(table)
    dropped = parts["s(site)"] + parts["s(site,x)"] + parts["s(z)"]
    reduced = fit.without("site", "s(z)").predict_parameters(table.drop(columns="site"))
    np.testing.assert_allclose(reduced["mu"], fit.predict_parameters(table)["mu"] - dropped)


def test_fit_methods_raise_for_unknown_names(table, fit):
    with pytest.raises(InputError, match="no term or column 'q'"):
        fit.without("q")
    with pytest.raises(InputError, match="no term 's"):
        fit.effects("s(q)")
    with pytest.raises(InputError, match="only mu, sigma"):
        fit.contributions(table, "nu")
