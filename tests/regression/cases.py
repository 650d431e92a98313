"""Test data for any family, so that registering a family enrolls it in the tests."""

import numpy as np
import pytest

from forecasting.regression.distribution import Distribution
from forecasting.regression.families.registry import get_native_families
from forecasting.regression.family import SUCCESSES
from forecasting.regression.model import Model

parametrize_families = pytest.mark.parametrize(
    "family", get_native_families().values(), ids=list(get_native_families())
)


def sample_parameter_values(parameter, row_count, rng):
    """Draw values well inside a parameter's limits."""
    if parameter.upper < 1:
        low, high = 0.15, 0.6
    elif parameter.upper < 2:  # the Tweedie power
        low, high = 1.3, 1.7
    elif -1 < parameter.lower < 0:  # a tail index, for which the information is finite
        low, high = -0.15, 0.3
    elif parameter.lower < 0:
        low, high = -0.8, 0.8
    elif parameter.lower >= 0.5:  # degrees of freedom
        low, high = 4.0, 9.0
    elif parameter.lower >= 0.01 or parameter.name == "mu":
        low, high = 1.3, 3.0
    else:
        low, high = 0.2, 0.6
    return rng.uniform(low, high, row_count)


def sample_constants(family, row_count, rng):
    return {"trials": rng.integers(5, 20, row_count) * 1.0} if family.support is SUCCESSES else {}


def sample_distribution(family, row_count, seed=0):
    rng = np.random.default_rng(seed)
    values = {p.name: sample_parameter_values(p, row_count, rng) for p in family.parameters}
    return Distribution(family.name, values, sample_constants(family, row_count, rng))


def simulate_regression(family, row_count, seed=0):
    """Return covariates, response and true distribution; mu depends on x, and sigma on z."""
    rng = np.random.default_rng(seed)
    data = {"x": rng.uniform(size=row_count), "z": rng.uniform(size=row_count)}
    values = {}
    for parameter, covariate in zip(family.parameters, [*data.values(), 0.7, 0.3], strict=False):
        candidates = sample_parameter_values(parameter, 1000, rng)
        values[parameter.name] = candidates.min() + np.ptp(candidates) * covariate * np.ones(
            row_count
        )
    true_distribution = Distribution(family.name, values, sample_constants(family, row_count, rng))
    y = true_distribution.sample(1, rng)[:, 0]
    return data | true_distribution.constants, y, true_distribution


def build_model(family, mu, sigma, links=frozendict(), **limits):
    """Return a model for the data of `simulate_regression`."""
    trials = "trials" if family.support is SUCCESSES else None
    return Model(family.name, build_formulas(family, mu, sigma), links, trials=trials, **limits)


def build_formulas(family, mu, sigma):
    return {"mu": mu, "sigma": sigma} if len(family.parameters) > 1 else {"mu": mu}
