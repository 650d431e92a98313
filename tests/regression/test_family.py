"""The numerical defaults of `Family`."""

import numpy as np
import pytest

from forecasting.regression.engines import fit_model
from forecasting.regression.families.registry import get_native_families
from forecasting.regression.family import Family
from tests.regression.cases import (
    build_model,
    parametrize_families,
    sample_distribution,
    simulate_regression,
)


@parametrize_families
def test_default_gradient_matches_closed_form(family):
    distribution = sample_distribution(family, 30)
    y, values = distribution.sample(1, seed=1)[:, 0], distribution.parameters.values()
    actual = Family.compute_gradient(family, y, *values, **distribution.constants)
    expected = family.compute_gradient(y, *values, **distribution.constants)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@parametrize_families
def test_fit_reaches_same_deviance_with_default_gradient_and_initial_values(family, monkeypatch):
    data, y, _ = simulate_regression(family, 600)
    model = build_model(family, "x", "z")
    expected = fit_model(model, data, y, tolerance=1e-4, standard_errors=False).deviance
    for method in ("compute_gradient", "initialize_parameters"):
        monkeypatch.setattr(type(family), method, getattr(Family, method))
    assert fit_model(
        model, data, y, tolerance=1e-4, standard_errors=False
    ).deviance == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("mu", [0.01, 40.0, 1e5])
def test_default_information_of_counts_matches_closed_form_at_any_mean(mu):
    families, mu = get_native_families(), np.array([mu])
    geometric, hurdle = families["GEOM"], families["ZAP"]
    np.testing.assert_allclose(Family.information(geometric, mu), [1 / (mu * (1 + mu))], rtol=0.01)
    positive_mass = -np.expm1(-mu)
    truncated_variance = mu / positive_mass * (1 + mu - mu / positive_mass)
    expected = [0.7 * truncated_variance / mu**2, [1 / 0.21]]
    np.testing.assert_allclose(hurdle.information(mu, np.array([0.3])), expected, rtol=0.01)
