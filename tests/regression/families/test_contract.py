"""The contract of every registered native family."""

import numpy as np
import pytest
from scipy import stats

from forecasting.core.errors import InputError
from forecasting.regression.distribution import Distribution
from forecasting.regression.engines import fit_model
from forecasting.regression.model import Model
from tests.regression.cases import (
    build_model,
    parametrize_families,
    sample_distribution,
    simulate_regression,
)

LEVELS = np.array([1e-6, 0.001, 0.1, 0.5, 0.77, 0.999, 1 - 1e-6])
MIDPOINTS = (np.arange(4000) + 0.5) / 4000


def get_parameter_columns(distribution):
    constants = {name: value[:, None] for name, value in distribution.constants.items()}
    return [value[:, None] for value in distribution.parameters.values()], constants


@parametrize_families
def test_gradient_matches_finite_differences(family):
    distribution = sample_distribution(family, 30)
    y, (values, constants) = distribution.sample(5, seed=1), get_parameter_columns(distribution)
    for index, score in enumerate(family.compute_gradient(y, *values, **constants)):
        upper, lower = (
            family.log_density(y, *values[:index], shifted, *values[index + 1 :], **constants)
            for shifted in (values[index] + 1e-6, values[index] - 1e-6)
        )
        np.testing.assert_allclose(score, (upper - lower) / 2e-6, rtol=1e-5, atol=1e-6)


@parametrize_families
def test_information_equals_variance_of_score(family):
    distribution = sample_distribution(family, 3)
    y = distribution.quantiles(MIDPOINTS)
    for row in range(3):
        values, constants = distribution[row].parameters.values(), distribution[row].constants
        pairs = zip(
            family.compute_gradient(y[row], *values, **constants),
            family.information(*values, **constants),
            strict=True,
        )
        for score, information in pairs:
            assert np.mean(score**2) == pytest.approx(information.item(), rel=0.1)
            assert abs(np.mean(score)) < 0.01 * np.sqrt(information.item())


@parametrize_families
def test_batched_information_approximates_single_row_information(family):
    distribution = sample_distribution(family, 300)
    batched = np.array(
        np.broadcast_arrays(
            *family.information(*distribution.parameters.values(), **distribution.constants)
        )
    )
    for row in range(0, 300, 60):
        single = family.information(
            *distribution[row].parameters.values(), **distribution[row].constants
        )
        np.testing.assert_allclose(batched[:, row], np.ravel(single), rtol=0.6)


@parametrize_families
def test_quantile_inverts_cdf(family):
    distribution = sample_distribution(family, 20)
    y = distribution.quantiles(LEVELS)
    below, at = distribution.cdf(np.nextafter(y, -np.inf)), distribution.cdf(y)
    tolerance = 1e-6 * np.minimum(LEVELS, 1 - LEVELS)
    assert (below <= LEVELS + tolerance).all()
    assert (at >= LEVELS - tolerance).all()


@parametrize_families
def test_density_equals_derivative_of_cdf(family):
    distribution = sample_distribution(family, 20)
    # Above any atom at 0, and below any at 1.
    first, last = distribution.cdf(0)[:, None], distribution.cdf(np.nextafter(1, 0))[:, None]
    is_mixed = family.support.has_atoms and family.support.upper == 1
    levels = np.array([[0.65, 0.8, 0.95]])
    y = distribution.quantile(first + (last - first) * levels if is_mixed else levels)
    half_width = 0.5 if family.support.discrete else 1e-6
    finite_difference = (distribution.cdf(y + half_width) - distribution.cdf(y - half_width)) / (
        2 * half_width
    )
    np.testing.assert_allclose(np.exp(distribution.log_density(y)), finite_difference, rtol=1e-5)


@parametrize_families
def test_mean_equals_average_quantile(family):
    distribution = sample_distribution(family, 6)
    # Light enough tails for the average to converge.
    narrow = {"sigma": 0.1} if family.name.startswith("BC") else {}
    distribution = Distribution(family.name, distribution.parameters | narrow)
    quantiles = distribution.quantiles(MIDPOINTS)
    error = (distribution.mean() - quantiles.mean(axis=1)) / quantiles.std(axis=1)
    assert np.abs(error).max() < 0.02


@parametrize_families
def test_distribution_has_zero_density_outside_support(family):
    distribution, support = sample_distribution(family, 1), family.support
    y = np.array([-np.inf, support.lower - 1, support.upper + 1, np.inf])
    assert (distribution.log_density(y) == -np.inf).all()
    assert distribution.cdf(y).tolist() == [0, 0, 1, 1]
    bounds = [support.lower, *distribution.constants.get("trials", [support.upper])]
    if family.name == "GEV":
        mu, sigma, nu = (value.item() for value in distribution.parameters.values())
        bounds[nu < 0] = mu - sigma / nu
    elif family.name == "GPD":
        mu, sigma = (value.item() for value in distribution.parameters.values())
        bounds[1] = -mu / sigma if sigma < 0 else np.inf
    assert distribution.quantile([0, 1]).tolist() == bounds
    assert np.isnan([distribution.cdf(np.nan), distribution.log_density(np.nan)]).all()


@parametrize_families
def test_quantile_residuals_are_standard_normal(family):
    distribution = sample_distribution(family, 100)[np.arange(2000) % 100]
    residuals = distribution.quantile_residuals(distribution.sample(1, seed=5)[:, 0], seed=6)
    assert stats.kstest(residuals, "norm").pvalue > 0.001


@parametrize_families
def test_smooth_fit_recovers_true_distribution(family):
    data, y, true_distribution = simulate_regression(family, 2000)
    fit = fit_model(build_model(family, "s(x)", "s(z)"), data, y, standard_errors=False)
    new_y = true_distribution.sample(5, seed=2)
    loss = true_distribution.log_density(new_y) - fit.predict_distribution(data).log_density(new_y)
    assert fit.converged
    assert loss.mean() < 0.01


@parametrize_families
def test_fit_deviance_is_independent_of_link_for_saturated_groups(family):
    data, y, _ = simulate_regression(family, 800)
    y += 9 * (family.parameters[0].role == "location")  # a log link needs a positive location
    groups = data | {name: data[name] > 0.5 for name in "xz"}
    options = {"tolerance": 1e-5, "standard_errors": False}
    default = fit_model(build_model(family, "x", "z"), groups, y, **options)
    for index in range(1, max(len(parameter.links) for parameter in family.parameters)):
        links = {p.name: p.links[index] for p in family.parameters if index < len(p.links)}
        fit = fit_model(build_model(family, "x", "z", links), groups, y, **options)
        assert fit.converged, links
        assert fit.deviance == pytest.approx(default.deviance, abs=0.01), links


@parametrize_families
def test_fit_is_equivariant_to_response_units(family):
    if not family.support.has_units:
        pytest.skip("the response has no units")
    data, y, _ = simulate_regression(family, 500)
    model = build_model(family, "s(x)", "s(z)")
    # The units of TW's sigma depend on its nu, so its iterations differ, and only optima agree.
    tolerance, error = (1e-7, 1e-3) if family.name == "TW" else (0.01, 1e-5)
    baseline, scaled = (
        fit_model(model, data, y * unit, tolerance=tolerance, standard_errors=False)
        .predict_distribution(data)
        .quantiles([0.1, 0.9])
        / unit
        for unit in (1, 1e6)
    )
    np.testing.assert_allclose(scaled, baseline, rtol=error, atol=error)


@pytest.mark.parametrize(
    ("family", "y", "rows", "suggested_family"),
    [
        ("GA", [1, 0, 2.5], "row 1 ", "ZAGA"),
        ("BCTo", [1, -3, -2], "rows 1, 2 ", "TF"),
        ("PO", [1, 2, 2.5], "row 2 ", "GA"),
        ("BI", [0, 1, 2], "row 2 ", "NBI"),
        ("BI", [0.1, 0.5, 0.9], "rows 0, 1, 2 ", "BE"),
    ],
)
def test_fit_raises_with_rows_and_suggested_family_outside_support(
    family, y, rows, suggested_family
):
    with pytest.raises(InputError, match=f"{rows}.*such as {suggested_family}"):
        fit_model(Model(family), {}, y)
    assert np.isfinite(fit_model(Model(suggested_family), {}, y).deviance)
