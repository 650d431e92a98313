"""Fits of densities with a cusp at mu."""

import numpy as np
import pytest
from scipy import special, stats

from forecasting.regression.distribution import Distribution
from forecasting.regression.engines import fit_model
from forecasting.regression.families.registry import get_native_family
from forecasting.regression.model import Model
from tests.regression.cases import simulate_regression

CUSP_PARAMETERS = {
    "PE": {"mu": 3.0, "sigma": 0.3, "nu": 0.5},
    "SEP3": {"mu": 3.0, "sigma": 0.02, "nu": 1.3, "tau": 0.5},
    "BCPEo": {"mu": 3.0, "sigma": 0.1, "nu": 0.5, "tau": 0.5},
}


@pytest.mark.parametrize("name", CUSP_PARAMETERS)
def test_smoothed_cusp_gradient_matches_finite_differences(name):
    family, y = get_native_family(name).smooth_cusp(0.5), np.array([2.5, 2.999, 3.002, 3.6])
    values = np.array(list(CUSP_PARAMETERS[name].values()))[:, None]
    for score, step in zip(
        family.compute_gradient(y, *values), 1e-7 * np.eye(len(values)), strict=True
    ):
        upper, lower = (family.log_density(y, *(values + sign * step[:, None])) for sign in (1, -1))
        np.testing.assert_allclose(score, (upper - lower) / 2e-7, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", CUSP_PARAMETERS)
def test_cusp_fit_interpolates_rows_and_exceeds_true_likelihood(name):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=400)
    values = {key: np.full(400, value) for key, value in CUSP_PARAMETERS[name].items()}
    true_distribution = Distribution(
        name, values | {"mu": 3 * np.exp(x) if name == "BCPEo" else 3 + 5 * x}
    )
    y = true_distribution.sample(1, rng)[:, 0]
    fit = fit_model(Model(name, {"mu": "x"}), {"x": x}, y, tolerance=1e-6)
    assert fit.converged
    assert fit.deviance < -2 * true_distribution.log_density(y).sum()
    # Below a power of 1, a line of greatest likelihood passes through two rows.
    assert np.sort(np.abs(y - fit.predict_parameters({"x": x})["mu"]))[1] < 1e-7


def test_cusp_fit_matches_exhaustive_search_over_locations():
    y = stats.gennorm.rvs(0.5, size=101, random_state=0)
    fit = fit_model(Model("PE"), {"x": y}, y, tolerance=1e-6)
    power = fit.predict_parameters({"x": y})["nu"][0]
    scales = (power * np.mean(np.abs(y - y[:, None]) ** power, axis=1)) ** (1 / power)
    best = stats.gennorm.logpdf(y, power, y[:, None], scales[:, None]).sum(axis=1).max()
    assert fit.deviance == pytest.approx(-2 * best, abs=0.01)


def test_cusp_fit_matches_exhaustive_search_over_lines_at_small_tolerance():
    rng = np.random.default_rng(10)
    x = rng.uniform(size=100)
    y = Distribution("SEP3", {"mu": x, "sigma": 1.0, "nu": 2.0, "tau": 1.1}).sample(1, rng)[:, 0]
    fit = fit_model(Model("SEP3", {"mu": "x"}), {"x": x}, y, tolerance=1e-6)
    power = fit.predict_parameters({"x": x})["tau"][0]
    i, j = (rows[:, None] for rows in np.triu_indices(100, 1))
    residuals = y - y[i] - (x - x[i]) * (y[j] - y[i]) / (x[j] - x[i])
    # Given the line and the power, the best width of each side has a closed form.
    sums = [((side * residuals).clip(0) ** power).sum(axis=1) for side in (-1, 1)]
    total = np.sum(np.power(sums, 1 / (power + 1)), axis=0).min()
    loss_per_row = np.log(total) + (np.log(power * total / 100) + 1) / power
    assert fit.deviance == pytest.approx(
        200 * (loss_per_row + special.gammaln(1 + 1 / power)), abs=1e-3
    )


def test_cusp_fit_converges_when_largest_radius_diverges():
    data, y, _ = simulate_regression(get_native_family("BCPEo"), 1500)
    model = Model("BCPEo", {"mu": "x", "sigma": "x"})
    assert fit_model(model, data, y, standard_errors=False).converged
