"""Families for a response strictly between 0 and 1."""

from dataclasses import replace

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression import special
from forecasting.regression.families.real_symmetric import Normal
from forecasting.regression.families.wrappers import LogFamily, Reparameterized
from forecasting.regression.family import (
    MAX_PROBABILITY,
    TINY,
    UNIT,
    Family,
    compute_moments,
    positive,
    probability,
)

_MAX_INITIAL_SIGMA = 0.9


def _compute_shapes(mu: Floats, sigma: Floats) -> tuple[Floats, Floats]:
    """Return the standard shape parameters a and b."""
    total = sigma**-2 - 1
    return mu * total, (1 - mu) * total


class Beta(Family):
    """The beta distribution, with mean mu and variance sigma^2 mu (1 - mu)."""

    name = "BE"
    parameters = (probability("mu"), replace(probability("sigma"), lower=1e-4, upper=1 - 1e-6))
    support = UNIT

    def log_density(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        a, b = _compute_shapes(mu, sigma)
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)

    def compute_gradient(self, y: Floats, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        a, b = _compute_shapes(mu, sigma)
        d_a, d_b = np.log(y) - special.digamma(a), np.log1p(-y) - special.digamma(b)
        d_total = mu * d_a + (1 - mu) * d_b + special.digamma(a + b)
        return (a + b) * (d_a - d_b), -2 * d_total / sigma**3

    def information(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        a, b = _compute_shapes(mu, sigma)
        trigamma_a, trigamma_b = special.trigamma(a), special.trigamma(b)
        total_information = (
            mu**2 * trigamma_a + (1 - mu) ** 2 * trigamma_b - special.trigamma(a + b)
        )
        return (a + b) ** 2 * (trigamma_a + trigamma_b), 4 * total_information / sigma**6

    def cdf(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return special.betainc(*_compute_shapes(mu, sigma), y)

    def quantile(self, p: Floats, mu: Floats, sigma: Floats) -> Floats:
        return special.betaincinv(*_compute_shapes(mu, sigma), p).clip(TINY, MAX_PROBABILITY)

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mean, deviation = compute_moments(y, weights)
        return mean, min(deviation / np.sqrt(mean * (1 - mean)), _MAX_INITIAL_SIGMA)


class OriginalBeta(Reparameterized):
    """The beta distribution, with the standard shape parameters mu and sigma."""

    name = "BEo"
    parameters = (positive("mu", 0.01, 1e8), positive("sigma", 0.01, 1e8))
    base = Beta()

    def convert(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        return mu / (mu + sigma), (mu + sigma + 1) ** -0.5

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return tuple(
            map(float, _compute_shapes(*np.array(self.base.initialize_parameters(y, weights))))
        )


class PrecisionBeta(Reparameterized):
    """The beta distribution, with mean mu and shapes that sum to sigma; a base for others."""

    parameters = (probability("mu"), positive("sigma", 0.01, 1e8))
    base = Beta()

    def convert(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        return mu, (sigma + 1) ** -0.5

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mu, sigma = self.base.initialize_parameters(y, weights)
        return mu, sigma**-2 - 1


class LogitNormal(Reparameterized):
    """The logit-normal distribution, with median mu. Its logit has standard deviation sigma."""

    name = "LOGITNO"
    base = LogFamily("logitNO", Normal(), UNIT)
    parameters = (probability("mu"), base.parameters[1])
    orthogonal = True

    def convert(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        return special.logit(mu), sigma

    def information(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        location_part, scale_part = self.base.information(*self.convert(mu, sigma))
        return location_part / (mu * (1 - mu)) ** 2, scale_part

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        center, deviation = self.base.initialize_parameters(y, weights)
        return float(special.expit(center)), deviation


FAMILIES = (Beta(), OriginalBeta(), LogitNormal())
