import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.optimize import lsq_linear

from forecasting.regression.engines import fit_model
from forecasting.regression.model import Model

GRID = {"x": np.linspace(-0.5, 1.5, 400)}


def simulate_curve(seed):
    rng = np.random.default_rng(seed)
    x = np.append(rng.uniform(size=198), [0, 1])
    return x, 2 + x + 0.3 * np.sin(12 * x) + rng.normal(0, 0.1, 200)


def test_unpenalized_fit_matches_bounded_least_squares():
    x, y = simulate_curve(0)
    fit = fit_model(Model("NO", {"mu": "s(x, bs='mpi', k=12, sp=0)"}), {"x": x}, y, tolerance=1e-8)
    increments = BSpline.design_matrix(x, np.arange(-3, 13) / 9, 3) @ np.tri(12)
    expected = lsq_linear(increments, y, ([-np.inf] + [0] * 11, np.inf), method="bvls")
    np.testing.assert_allclose(
        fit.predict_parameters({"x": x})["mu"], increments @ expected.x, atol=1e-5
    )
    assert fit.predictors["mu"].edf == pytest.approx(np.sum(expected.active_mask == 0), abs=1e-3)


@pytest.mark.parametrize("family", ["NO", "GA", "BCTo", "SEP3"])
@pytest.mark.parametrize("seed", range(3))
def test_every_parameter_is_monotone_and_fit_is_no_worse_than_line(family, seed):
    x, y = simulate_curve(seed)
    fit = fit_model(Model(family, {"mu": "pbm(x)", "sigma": "pbm(x, mono='down')"}), {"x": x}, y)
    parameters = fit.predict_parameters(GRID)
    assert fit.converged
    assert np.diff(parameters["mu"]).min() > -1e-8
    assert np.diff(parameters["sigma"]).max() < 1e-8
    assert fit.deviance < fit_model(Model(family, {"mu": "x"}), {"x": x}, y).deviance


def test_opposite_trend_gives_constant():
    x, y = simulate_curve(0)
    fit = fit_model(Model("NO", {"mu": "s(x, bs='mpi')"}), {"x": x}, -5 * x + y)
    np.testing.assert_allclose(fit.predict_parameters(GRID)["mu"], np.mean(-5 * x + y), atol=1e-4)
    assert fit.edf == pytest.approx(2, abs=0.01)
