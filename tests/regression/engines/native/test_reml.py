"""Scale estimates in samples that are small for their models."""

import numpy as np
import pandas as pd
import pytest

from forecasting.regression.distribution import Distribution
from forecasting.regression.engines import fit_model
from forecasting.regression.families.registry import get_native_family
from forecasting.regression.links import LINKS
from forecasting.regression.model import Model

OTHER_PARAMETERS = {
    "NO": [0.5], "LO": [0.3], "TF": [0.4, 6], "PE": [0.5, 1.6], "GU": [0.4], "RG": [0.4],
    "JSU": [0.5, 1, 2], "SHASHo": [0.4, 0.3, 1], "ST3": [0.4, 1.3, 8], "SEP3": [0.5, 1.3, 2],
    "GA": [0.4], "LOGNO": [0.4], "IG": [0.25], "WEI3": [3], "BCCGo": [0.3, 0.3],
    "BCTo": [0.3, 0.3, 8], "BCPEo": [0.3, 0.3, 2], "GB2": [4, 1, 1.5], "ZAGA": [0.4, 0.15],
    "BE": [0.3], "NBI": [0.2],
}  # fmt: skip


@pytest.mark.parametrize("name", OTHER_PARAMETERS)
def test_additive_fit_scores_near_true_distribution_on_40_rows(name):
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.uniform(size=(540, 4)), columns=list("abcd"))
    parameters = get_native_family(name).parameters
    mu = LINKS[parameters[0].links[0]].inverse((0.7 * np.sin(5 * data.a) + data.b).to_numpy())
    values = [mu, *(np.full(540, float(value)) for value in OTHER_PARAMETERS[name])]
    true_distribution = Distribution(
        name, dict(zip((p.name for p in parameters), values, strict=True))
    )
    y = true_distribution.quantile(rng.uniform(size=540))
    fit = fit_model(Model(name, {"mu": "pb(a) + pb(b) + pb(c) + pb(d)"}), data[:40], y[:40])
    log_densities = fit.predict_distribution(data).log_density(y)
    assert fit.edf < 15
    assert fit.deviance == pytest.approx(-2 * log_densities[:40].sum())
    assert 2 * np.mean(true_distribution.log_density(y)[40:] - log_densities[40:]) < 0.7


def test_random_intercepts_give_reml_variance_in_balanced_design():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 3, (30, 1)) + rng.normal(size=(30, 2))
    data = {"group": np.repeat(np.arange(30), 2).astype(str)}
    model = Model("NO", {"mu": 's(group, bs="re")'})
    fit = fit_model(model, data, y.ravel(), tolerance=1e-6)
    expected = np.sqrt(y.var(axis=1, ddof=1).mean())
    assert np.exp(fit.intercept("sigma")) == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize(("row_count", "formula"), [(100, "s(x)"), (30, "s(x) + z")])
def test_constant_sigma_divides_by_residual_degrees_of_freedom(row_count, formula):
    rng = np.random.default_rng(0)
    data = dict(zip("xz", rng.uniform(size=(2, row_count)), strict=True))
    y = rng.normal(np.sin(9 * data["x"]), 0.2)
    fit = fit_model(Model("NO", {"mu": formula}), data, y, tolerance=1e-6)
    squares = np.sum((y - fit.predict_parameters(data)["mu"]) ** 2)
    expected = np.sqrt(squares / (row_count - fit.predictors["mu"].edf))
    assert np.exp(fit.intercept("sigma")) == pytest.approx(expected, rel=0.002)


def test_smooth_sigma_accounts_for_degrees_of_freedom_of_mu():
    rng = np.random.default_rng(0)
    matrix, z, y = rng.normal(size=(200, 80)), rng.uniform(size=200), rng.normal(size=200)
    data = {f"x{i}": column for i, column in enumerate(matrix.T)}
    fit = fit_model(Model("NO", {"mu": " + ".join(data), "sigma": "s(z)"}), data | {"z": z}, y)
    (squares,) = np.linalg.lstsq(np.c_[np.ones(200), matrix], y)[1]
    assert fit.converged
    # Maximum likelihood would divide by 200, and be 23% lower.
    assert np.exp(fit.intercept("sigma")) == pytest.approx(np.sqrt(squares / (200 - 81)), rel=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_sigma_does_not_collapse_at_isolated_row(seed):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.uniform(0, 1, 299), 2.0]
    sigma = 0.3 * np.exp(np.sin(9 * x))
    y = np.sin(9 * x) + sigma * rng.normal(size=300)
    fit = fit_model(Model("NO", {"mu": "s(x, k=20)", "sigma": "s(x, k=20)"}), {"x": x}, y)
    assert fit.converged
    assert fit.predict_parameters({"x": x})["sigma"][-1] > sigma.min()
