"""Unseen levels, aliased terms and more coefficients than rows."""

import numpy as np
import pandas as pd
import pytest

from forecasting.core.errors import InputError
from forecasting.regression.engines import fit_model
from forecasting.regression.model import Model

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["x", "z", "y"]).assign(
    site=np.arange(60) % 6, region=lambda table: np.where(table.site < 3, "north", "south")
)


@pytest.fixture(params=["native", "gamlss", "mgcv"])
def engine(request):
    if request.param != "native":
        request.getfixturevalue("r")
    return request.param


def fit_normal(formula, table=TABLE, **options):
    return fit_model(Model("NO", {"mu": formula}), table, table.y, **options)


def test_unseen_level_raises_unless_effect_is_random(engine):
    rows = {"region": np.array(["north", "Nrth"])}
    with pytest.raises(InputError, match="Column 'region' has the level 'Nrth' in row 1 "):
        fit_normal("region", engine=engine).predict_parameters(rows)
    table = TABLE.assign(y=TABLE.y + TABLE.site)
    fit = fit_normal("random(region)", table, engine=engine)
    assert fit.predict_parameters(rows)["mu"][1] == pytest.approx(table.y.mean(), abs=0.01)


def test_warm_start_accepts_new_level():
    fit = fit_normal("factor(site)", start=fit_normal("factor(site)", TABLE[TABLE.site > 0]))
    assert fit.deviance == pytest.approx(fit_normal("factor(site)").deviance, abs=0.01)


@pytest.mark.parametrize(
    ("formula", "reduced", "message"),
    [
        ("x + z + I(x - 2 * z)", "x + z", "I(x - 2 * z) adds 0 of its 1 degrees"),
        ("region + factor(site)", "factor(site)", "site adds 4 of its 5 degrees"),
    ],
)
def test_aliased_term_is_named_and_leaves_fit_unchanged(engine, formula, reduced, message):
    fit, baseline = (fit_normal(text, engine=engine) for text in (formula, reduced))
    assert sum(message in note for note in fit.notes) == 1
    assert (fit.deviance, fit.edf) == pytest.approx((baseline.deviance, baseline.edf), abs=1e-3)


@pytest.mark.parametrize(
    "formula", ["x * region * z", "x:region + x", "s(x) + x + z", "0 + region + x"]
)
def test_overlapping_coding_is_not_reported_as_aliasing(formula):
    assert not fit_normal(formula).notes


def test_more_coefficients_than_rows_raises_unless_penalized(engine):
    table = TABLE.assign(customer=np.arange(60).astype(str))
    with pytest.raises(InputError, match=r"mu has 61 .* for 60 rows, of which customer has 59"):
        fit_normal("x + customer", table, engine=engine)


def test_ridge_fits_more_columns_than_rows():
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(60, 80))).add_prefix("v")
    fit = fit_normal(f"ridge({', '.join(wide)})", wide.assign(y=TABLE.y))
    assert fit.converged
    assert fit.predict_parameters(wide)["sigma"][0] == pytest.approx(TABLE.y.std(), rel=0.3)


def test_raw_powers_of_year_match_orthogonal_polynomial():
    table = TABLE.assign(year=np.linspace(1900, 1990, 60))
    table["y"] += ((table.year - 1945) / 25) ** 3
    raw, orthogonal = (
        fit_normal(text, table, tolerance=1e-8)
        for text in ("year + I(year^2) + I(year^3)", "poly(year, 3)")
    )
    assert raw.deviance == pytest.approx(orthogonal.deviance, rel=1e-6)
    assert not raw.notes


@pytest.mark.parametrize("sign", [1, -1])
def test_dot_rejects_column_that_unnamed_response_transforms(sign):
    y = np.exp(sign * TABLE.y.to_numpy())
    with pytest.raises(InputError, match="monotone function of column 'y'"):
        fit_model(Model("NO", {"mu": "."}), TABLE, y)
    assert "y" not in fit_model(Model("NO", {"mu": ". - y"}), TABLE, y).columns
    assert "y" in fit_model(Model("NO", {"mu": ". + y"}), TABLE, y).columns


@pytest.mark.parametrize("y", [TABLE.y, TABLE.y.to_numpy(), np.exp(TABLE.y)])
def test_dot_is_every_column_but_response(y):
    fit = fit_model(Model("NO", {"mu": ". - site", "sigma": "1.0 + x"}), TABLE, y)
    assert list(fit.predictors["mu"].terms) == ["x", "z", "region"]
