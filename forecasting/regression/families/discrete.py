"""Families for counts without an upper bound; see also `binomial` and `inflated`."""

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression import special
from forecasting.regression.families.numerical import SummedFamily, search_count_quantile
from forecasting.regression.families.wrappers import Reparameterized
from forecasting.regression.family import (
    COUNTS,
    ONE,
    Family,
    compute_moments,
    positive,
)

_MEAN = positive("mu", 1e-12, 1e15)
_INFORMATION_SERIES_END = 50
_MIN_INITIAL_DISPERSION = 0.1


class Poisson(Family):
    """The Poisson distribution, with mean mu."""

    name = "PO"
    parameters = (_MEAN,)
    orthogonal = True
    support = COUNTS

    def log_density(self, y: Floats, mu: Floats) -> Floats:
        return special.xlogy(y, mu) - mu - special.gammaln(y + 1)

    def compute_gradient(self, y: Floats, mu: Floats) -> tuple[Floats, ...]:
        return (y / mu - 1,)

    def information(self, mu: Floats) -> tuple[Floats, ...]:
        return (1 / mu,)

    def cdf(self, y: Floats, mu: Floats) -> Floats:
        return special.pdtr(y, mu)

    def quantile(self, p: Floats, mu: Floats) -> Floats:
        return search_count_quantile(lambda y: self.cdf(y, mu), p, mu)

    def mean(self, mu: Floats) -> Floats:
        return mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return (float((y @ weights + 0.5) / weights.sum()),)


class NegativeBinomial(Family):
    """The negative binomial distribution, with mean mu and variance mu + sigma mu^2."""

    name = "NBI"
    parameters = (_MEAN, positive("sigma", 1e-7, 1e4))
    orthogonal = True
    support = COUNTS

    def log_density(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        size = 1 / sigma
        log_binomial = -special.betaln(size, y + 1) - np.log(size + y)
        return log_binomial + special.xlogy(y, sigma * mu) - (y + size) * np.log1p(sigma * mu)

    def compute_gradient(self, y: Floats, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        size, residual = 1 / sigma, (y - mu) / (1 + sigma * mu)
        digamma_term = special.digamma(y + size) - special.digamma(size) - np.log1p(sigma * mu)
        return residual / mu, size * (residual - size * digamma_term)

    def information(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        # For sigma, a series of positive terms. Truncation makes it slightly low above sigma = 1.
        size, odds_fraction = 1 / sigma, sigma * mu / (1 + sigma * mu)
        term = total = (mu / (1 + sigma * mu)) ** 2 / (2 * (1 + sigma))
        for j in range(2, _INFORMATION_SERIES_END):
            term = term * odds_fraction * (j * j / (j + 1)) / (size + j)
            total = total + term
        return 1 / (mu * (1 + sigma * mu)), total

    def cdf(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return special.betainc(1 / sigma, y + 1, 1 / (1 + sigma * mu))

    def quantile(self, p: Floats, mu: Floats, sigma: Floats) -> Floats:
        return search_count_quantile(lambda y: self.cdf(y, mu, sigma), p, mu)

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        (mean,) = Poisson().initialize_parameters(y, weights)
        deviation = compute_moments(y, weights)[1]
        return mean, max((deviation**2 - mean) / mean**2, _MIN_INITIAL_DISPERSION)


class LinearNegativeBinomial(Reparameterized):
    """The negative binomial distribution, with mean mu and variance (1 + sigma) mu."""

    name = "NBII"
    parameters = (_MEAN, positive("sigma", 1e-6, 1e15))
    base = NegativeBinomial()

    def convert(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        return mu, sigma / mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mean, dispersion = self.base.initialize_parameters(y, weights)
        return mean, dispersion * mean


class Geometric(Reparameterized):
    """The geometric distribution, with mean mu."""

    name = "GEOM"
    parameters = (_MEAN,)
    orthogonal = True
    base = NegativeBinomial()

    def convert(self, mu: Floats) -> tuple[Floats, ...]:
        return mu, ONE

    def information(self, mu: Floats) -> tuple[Floats, ...]:
        return (1 / (mu * (1 + mu)),)


class PoissonInverseGaussian(SummedFamily):
    """A Poisson count whose rate is inverse Gaussian, with mean mu and variance mu + sigma mu^2."""

    name = "PIG"
    parameters = (_MEAN, positive("sigma", 1e-6, 1e3))

    def log_density(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        root = np.sqrt(1 + 2 * mu * sigma)
        bessel = special.log_kve(y - 0.5, root / sigma) + np.log(2 * root / (np.pi * sigma)) / 2
        kernel: Floats = bessel + y * np.log(mu / root) - 2 * mu / (1 + root)
        return kernel - special.gammaln(y + 1)

    def compute_gradient(self, y: Floats, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        root = np.sqrt(1 + 2 * mu * sigma)
        upper, lower = (special.log_kve(y + shift, root / sigma) for shift in (0.5, -0.5))
        multiplier = np.exp(upper - lower) / root  # E[rate | y] / mu
        return y / mu - multiplier, (multiplier * (1 + sigma * mu) - 1 - sigma * y) / sigma**2

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return NegativeBinomial().initialize_parameters(y, weights)


FAMILIES = (
    Poisson(),
    NegativeBinomial(),
    LinearNegativeBinomial(),
    Geometric(),
    PoissonInverseGaussian(),
)
