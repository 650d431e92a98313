"""Symmetric families on the real line.

In gradients, `d_x` is the derivative of the log density with respect to x, and `psi` is minus its
derivative with respect to the standardized response.
"""

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression import special
from forecasting.regression.families.wrappers import Reparameterized
from forecasting.regression.family import (
    LOG_ROOT_TWO_PI,
    TINY,
    Family,
    above_two,
    compute_moments,
    location,
    positive,
    scale,
)

_CUSP_POWER = 1.5  # Below this power, the density is too sharp at mu for Fisher scoring.
_INITIAL_DEGREES_OF_FREEDOM = 8.0


class Normal(Family):
    """The normal distribution, with mean mu and standard deviation sigma."""

    name = "NO"
    parameters = (location("mu"), scale("sigma"))
    orthogonal = True

    def log_density(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return -(((y - mu) / sigma) ** 2) / 2 - np.log(sigma) - LOG_ROOT_TWO_PI

    def compute_gradient(self, y: Floats, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        z = (y - mu) / sigma
        return z / sigma, (z * z - 1) / sigma

    def information(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        precision = 1 / sigma**2
        return precision, 2 * precision

    def cdf(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return special.ndtr((y - mu) / sigma)

    def quantile(self, p: Floats, mu: Floats, sigma: Floats) -> Floats:
        return mu + sigma * special.ndtri(p)

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return compute_moments(y, weights)


class Logistic(Family):
    """The logistic distribution, with mean mu and scale sigma."""

    name = "LO"
    parameters = (location("mu"), scale("sigma"))
    orthogonal = True

    def log_density(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        distance = np.abs(y - mu) / sigma
        return 2 * special.log_expit(distance) - distance - np.log(sigma)

    def compute_gradient(self, y: Floats, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        z = (y - mu) / sigma
        psi = np.tanh(z / 2)
        return psi / sigma, (psi * z - 1) / sigma

    def cdf(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return special.expit((y - mu) / sigma)

    def quantile(self, p: Floats, mu: Floats, sigma: Floats) -> Floats:
        return mu + sigma * special.logit(p)

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mean, deviation = compute_moments(y, weights)
        return mean, deviation * np.sqrt(3) / np.pi


class StudentT(Family):
    """Student's t, with location mu, scale sigma and nu degrees of freedom."""

    name = "TF"
    parameters = (location("mu"), scale("sigma"), positive("nu", 0.5, 1e6))

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        # poch keeps the ratio of gamma functions accurate where nu is large.
        normalizer = special.poch(nu / 2, 0.5) / np.sqrt(np.pi * nu)
        return np.log(normalizer / sigma) - (nu + 1) / 2 * np.log1p(((y - mu) / sigma) ** 2 / nu)

    def compute_gradient(
        self, y: Floats, mu: Floats, sigma: Floats, nu: Floats
    ) -> tuple[Floats, ...]:
        z = (y - mu) / sigma
        psi = (nu + 1) * z / (nu + z * z)
        d_log_sigma = psi * z - 1
        digamma_difference = special.digamma((nu + 1) / 2) - special.digamma(nu / 2)
        return (
            psi / sigma,
            d_log_sigma / sigma,
            (digamma_difference + d_log_sigma / nu - np.log1p(z * z / nu)) / 2,
        )

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        return special.stdtr(nu, (y - mu) / sigma)

    def quantile(self, p: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        return mu + sigma * special.stdtrit(nu, p)

    def mean(self, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        return np.where(nu > 1, mu, np.nan)

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return *compute_moments(y, weights), _INITIAL_DEGREES_OF_FREEDOM


class StandardizedT(Reparameterized):
    """Student's t, with mean mu, standard deviation sigma and nu degrees of freedom."""

    name = "TF2"
    parameters = (location("mu"), scale("sigma"), above_two("nu"))
    base = StudentT()

    def convert(self, mu: Floats, sigma: Floats, nu: Floats) -> tuple[Floats, ...]:
        return mu, sigma * np.sqrt(1 - 2 / nu), nu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return self.base.initialize_parameters(y, weights)


class PowerFamily(Family):
    """A family whose density depends on |y - mu| to the power of its last parameter.

    Args:
        radius: The distance from mu over which the cusp is smoothed, in scale units.
    """

    def __init__(self, radius: float = TINY) -> None:
        self.radius = radius

    def has_cusp(self, *values: Floats) -> bool:
        return bool(values[-1].min() < _CUSP_POWER)

    def smooth_cusp(self, radius: float) -> Family:
        return type(self)(radius)


class PowerExponential(PowerFamily):
    """The power exponential, with mean mu and standard deviation sigma; normal at nu = 2."""

    name = "PE"
    parameters = (location("mu"), scale("sigma"), positive("nu", 0.2, 100))

    def compute_log_width(self, nu: Floats) -> tuple[Floats, Floats]:
        """Return log c and its derivative in `nu`, for a density of the form exp(-|z / c|^nu)."""
        value = (special.gammaln(1 / nu) - special.gammaln(3 / nu)) / 2
        return value, (3 * special.digamma(3 / nu) - special.digamma(1 / nu)) / (2 * nu**2)

    def _compute_width(self, sigma: Floats, nu: Floats) -> Floats:
        return sigma * np.exp(self.compute_log_width(nu)[0])

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        width = self._compute_width(sigma, nu)
        distance = np.hypot((y - mu) / width, self.radius)
        return -(distance**nu) - np.log(2 * width) - special.gammaln(1 + 1 / nu)

    def compute_gradient(
        self, y: Floats, mu: Floats, sigma: Floats, nu: Floats
    ) -> tuple[Floats, ...]:
        width = self._compute_width(sigma, nu)
        z = (y - mu) / width
        distance = np.hypot(z, self.radius)
        power = distance**nu
        psi = nu * power / distance * (z / distance)
        d_log_sigma = psi * z - 1
        d_nu = d_log_sigma * self.compute_log_width(nu)[1] - power * np.log(distance)
        return psi / width, d_log_sigma / sigma, d_nu + special.digamma(1 + 1 / nu) / nu**2

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        tail = (
            special.gammaincc(1 / nu, np.abs((y - mu) / self._compute_width(sigma, nu)) ** nu) / 2
        )
        return np.where(y < mu, tail, 1 - tail)

    def quantile(self, p: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        distance = special.gammainccinv(1 / nu, 2 * np.minimum(p, 1 - p)) ** (1 / nu)
        return mu + np.sign(p - 0.5) * distance * self._compute_width(sigma, nu)

    def mean(self, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        return mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return *compute_moments(y, weights), 2.0


class UnitPowerExponential(PowerExponential):
    """The power exponential, scaled so that the density is proportional to exp(-|z|^nu)."""

    name = "PE2"

    def compute_log_width(self, nu: Floats) -> tuple[Floats, Floats]:
        return np.zeros(1), np.zeros(1)


class GeneralizedT(PowerFamily):
    """The generalized t, whose density is proportional to (1 + |z|^tau / nu)^-(nu + 1 / tau)."""

    name = "GT"
    parameters = (
        location("mu"),
        scale("sigma"),
        positive("nu", 0.01, 1e6),
        positive("tau", 0.2, 50),
    )

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        log_odds = tau * np.log(np.hypot((y - mu) / sigma, self.radius)) - np.log(nu)
        normalizer = special.poch(nu, 1 / tau) / nu ** (1 / tau) / (2 * sigma)
        kernel = (nu + 1 / tau) * special.log_expit(-log_odds)
        return np.log(normalizer) - special.gammaln(1 + 1 / tau) + kernel

    def compute_gradient(
        self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats
    ) -> tuple[Floats, ...]:
        z = (y - mu) / sigma
        distance, total = np.hypot(z, self.radius), nu + 1 / tau
        log_odds = tau * np.log(distance) - np.log(nu)
        slope = total * special.expit(log_odds)
        psi = tau * slope / distance * (z / distance)
        common = special.digamma(total) + special.log_expit(-log_odds)
        d_nu = common - special.digamma(nu) + (slope - 1 / tau) / nu
        d_inverse_tau = common - special.digamma(1 + 1 / tau) - np.log(nu)
        d_tau = -d_inverse_tau / tau**2 - slope * np.log(distance)
        return psi / sigma, (psi * z - 1) / sigma, d_nu, d_tau

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        log_odds = tau * np.log(np.abs(y - mu) / sigma) - np.log(nu)
        tail = special.logit_betainc(nu, 1 / tau, -log_odds) / 2
        return np.where(y < mu, tail, 1 - tail)

    def quantile(self, p: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        log_odds = -special.logit_betaincinv(nu, 1 / tau, 2 * np.minimum(p, 1 - p))
        return mu + np.sign(p - 0.5) * sigma * np.exp((log_odds + np.log(nu)) / tau)

    def mean(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return np.where(nu * tau > 1, mu, np.nan)

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return *compute_moments(y, weights), _INITIAL_DEGREES_OF_FREEDOM / 2, 2.0


FAMILIES = (
    Normal(),
    Logistic(),
    StudentT(),
    StandardizedT(),
    PowerExponential(),
    UnitPowerExponential(),
    GeneralizedT(),
)
