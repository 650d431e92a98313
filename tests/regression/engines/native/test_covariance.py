"""Standard errors against the inverse of an independently computed joint information."""

import numpy as np
import pytest
from scipy import stats

from forecasting.core.errors import InputError
from forecasting.regression.distribution import Distribution
from forecasting.regression.engines import fit_model
from forecasting.regression.links import LINKS
from forecasting.regression.model import Model
from tests.regression.cases import build_model, parametrize_families, simulate_regression


@parametrize_families
def test_slope_errors_match_joint_information_from_numerical_scores(family):
    data, y, _ = simulate_regression(family, 1500)
    x = np.asarray(data["x"])
    names = [parameter.name for parameter in family.parameters]
    fit = fit_model(build_model(family, "x", "x"), {"x": x, "trials": np.full(len(x), 20)}, y)
    constants = dict.fromkeys(fit.constants, 20)

    nodes = np.sort(x)[25::50, None]
    values = fit.predict_parameters({"x": nodes[:, 0]})
    normal_scores = np.linspace(-5, 5, 300)
    weights = stats.norm.pdf(normal_scores) / stats.norm.pdf(normal_scores).sum()
    distribution = Distribution(family.name, values, constants)
    if family.support.discrete:
        responses = np.arange(distribution.quantile(1 - 1e-7).max() + 1)[None]
        weights = np.exp(distribution.log_density(responses))
    else:
        atoms = np.array([family.support.lower, family.support.upper])
        atoms = atoms[None, np.isfinite(atoms) & family.support.contains(atoms)]
        masses = (
            np.exp(distribution.log_density(atoms)) if atoms.size else np.zeros((len(nodes), 0))
        )
        interior = 1 - masses.sum(axis=1, keepdims=True)
        levels = masses @ (atoms == 0).T + interior * stats.norm.cdf(normal_scores)
        # Constant levels let a family with constant shapes compute each quantile once.
        y = distribution.quantile(levels if atoms.size else levels[:1])
        responses = np.hstack([y, atoms.repeat(len(nodes), axis=0)])
        weights = np.hstack([interior * weights, masses])
    gradients = []
    for name in names:
        link = LINKS[fit.predictors[name].link]
        upper, lower = (
            Distribution(
                family.name,
                values | {name: link.inverse(link.forward(values[name]) + step)},
                constants,
            ).log_density(responses)
            for step in (1e-5, -1e-5)
        )
        score = (upper - lower) / 2e-5 * np.sqrt(weights)
        gradients += [score.ravel(), (score * nodes).ravel()][: 2 if name in names[:2] else 1]
    expected = np.sqrt(
        np.linalg.inv(50 * np.inner(gradients, gradients)).diagonal()[[1, 3][: len(names)]]
    )
    errors = [fit.effects("x", name)["standard_error"].iloc[0] for name in names[:2]]
    np.testing.assert_allclose(errors, expected, rtol=0.03)


def test_smooth_band_matches_closed_form_for_gumbel_family():
    rng = np.random.default_rng(0)
    data = {"x": rng.uniform(size=4000)}
    y = rng.gumbel(size=4000)
    term = "s(x, k=5, sp=0)"
    joint, constant_scale = (
        fit_model(Model("RG", {"mu": term, "sigma": sigma}), data, y).effects("s(x)")
        for sigma in (term, "1")
    )
    # Estimating the Gumbel scale multiplies the variance of the location by this factor.
    expected = 1 + 6 * (1 - np.euler_gamma) ** 2 / np.pi**2
    ratio = np.mean((joint["standard_error"] / constant_scale["standard_error"]) ** 2)
    assert ratio == pytest.approx(expected, rel=0.03)


def test_fit_model_rejects_oversized_joint_information(monkeypatch):
    monkeypatch.setattr(
        "forecasting.regression.engines.native.covariance.MAX_JOINT_COEFFICIENTS", 15
    )
    x, y = np.random.default_rng(0).normal(size=(2, 300))
    model = Model("RG", {"mu": "s(x)", "sigma": "s(x)"})
    with pytest.raises(InputError, match=r"limited to 15 coefficients.*has 20"):
        fit_model(model, {"x": x}, y)
    assert fit_model(model, {"x": x}, y, standard_errors=False).converged
