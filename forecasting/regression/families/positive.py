"""Families for a positive response; see also `box_cox` and `extreme`.

In gradients, `d_x` is the derivative of the log density with respect to x, and `psi` is minus its
derivative with respect to the standardized response.
"""

from dataclasses import replace

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression import special
from forecasting.regression.families.extreme import Gumbel
from forecasting.regression.families.numerical import IntegratedFamily
from forecasting.regression.families.real_skewed import LogitBeta
from forecasting.regression.families.real_symmetric import Normal
from forecasting.regression.families.wrappers import LogFamily, Reparameterized
from forecasting.regression.family import (
    LOG_ROOT_TWO_PI,
    ONE,
    POSITIVE,
    Family,
    clamp_power,
    compute_moments,
    positive,
    real,
    scale,
)

_GU = Gumbel()
_MINUS_ONE = -ONE
_MAX_EXACT_GAMMA_SHAPE = 1e5  # Beyond it, the cube root of a gamma variable is nearly normal.
_MAX_NEWTON_ITERATIONS = 100
_NEWTON_TOLERANCE = 1e-9


class Gamma(Family):
    """The gamma distribution, with mean mu and coefficient of variation sigma."""

    name = "GA"
    parameters = (scale("mu"), positive("sigma", 1e-4, 30))
    orthogonal = True
    support = POSITIVE

    def log_density(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        shape = sigma**-2
        x = shape * y / mu
        return shape * np.log(x) - x - special.gammaln(shape) - np.log(y)

    def compute_gradient(self, y: Floats, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        shape, ratio = sigma**-2, y / mu
        d_shape = np.log(shape * ratio) + 1 - ratio - special.digamma(shape)
        return shape * (ratio - 1) / mu, -2 * shape / sigma * d_shape

    def information(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        shape = sigma**-2
        return shape / mu**2, 4 * shape**2 * (shape * special.trigamma(shape) - 1)

    def cdf(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return special.gammainc(sigma**-2, y / (mu * sigma**2))

    def quantile(self, p: Floats, mu: Floats, sigma: Floats) -> Floats:
        return mu * sigma**2 * special.gammaincinv(sigma**-2, p)

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mean, deviation = compute_moments(y, weights)
        return mean, deviation / mean


class Exponential(Reparameterized):
    """The exponential distribution, with mean mu."""

    name = "EXP"
    parameters = (scale("mu"),)
    orthogonal = True
    base = Gamma()

    def convert(self, mu: Floats) -> tuple[Floats, ...]:
        return mu, ONE


def _compute_kurtosis_shift(score: Floats, shape: Floats) -> Floats:
    """Return the Cornish-Fisher term of a gamma variable's standardized cube root."""
    return (score**3 - 3 * score) / (108 * shape)


class GeneralizedGamma(Family):
    """(y / mu)^nu has a gamma distribution with mean 1 and coefficient of variation sigma |nu|.

    It is GA at nu = 1, and log-normal in the limit at nu = 0, where the formulas stay accurate.
    """

    name = "GG"
    parameters = (scale("mu"), positive("sigma", 1e-6, 30), real("nu", 200))
    support = POSITIVE

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        log_ratio, shape = np.log(y / mu), clamp_power(sigma * nu) ** -2
        deviance = (log_ratio / sigma) ** 2 * special.exprel2(nu * log_ratio)
        return -deviance / 2 - special.stirling_error(shape) - np.log(sigma * y) - LOG_ROOT_TWO_PI

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        variation = clamp_power(sigma * nu)
        shape, x = variation**-2, variation / sigma * np.log(y / mu)
        gamma_value = shape * np.exp(x)
        exact = np.where(
            nu > 0, special.gammainc(shape, gamma_value), special.gammaincc(shape, gamma_value)
        )
        score = 3 * np.expm1(x / 3) / variation + variation / 3  # Wilson and Hilferty
        score = score + _compute_kurtosis_shift(score, shape)
        return np.where(shape < _MAX_EXACT_GAMMA_SHAPE, exact, special.ndtr(score))

    def quantile(self, p: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        variation = clamp_power(sigma * nu)
        shape = variation**-2
        with np.errstate(all="ignore"):
            exact = np.log(special.gammaincinv(shape, np.where(nu > 0, p, 1 - p)) / shape)
            score = special.ndtri(p) - _compute_kurtosis_shift(special.ndtri(p), shape)
            approximate = 3 * np.log1p(variation * (score - variation / 3) / 3)
        x = np.where(shape < _MAX_EXACT_GAMMA_SHAPE, exact, approximate)
        return mu * np.exp(x * sigma / variation)

    def mean(self, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        variation = clamp_power(sigma * nu)
        shape, ratio = variation**-2, sigma * variation
        with np.errstate(all="ignore"):
            # log gamma(shape (1 + ratio)) - log gamma(shape), by Stirling's formula and its error
            growth = np.log1p(ratio)
            exponent = shape * (1 + ratio) * growth**2 * special.exprel2(-growth) / 2 - growth / 2
            exponent += special.stirling_error(shape * (1 + ratio)) - special.stirling_error(shape)
            return np.where(ratio > -1, mu * np.exp(exponent), np.inf)

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        center, deviation = compute_moments(np.log(y), weights)
        return float(np.exp(center)), deviation, 0.0


class InverseGamma(Reparameterized):
    """The inverse gamma distribution, with mode mu and shape 1 / sigma^2."""

    name = "IGAMMA"
    parameters = Gamma.parameters
    base = GeneralizedGamma()

    def convert(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        return mu * (1 + sigma**2), sigma, _MINUS_ONE

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mean, variation = Gamma().initialize_parameters(1 / y, weights)
        return 1 / (mean * (1 + variation**2)), variation


class LogNormal(LogFamily):
    """The log-normal distribution, whose log has mean mu and standard deviation sigma."""

    def __init__(self) -> None:
        super().__init__("LOGNO", Normal())

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return np.exp(mu + sigma**2 / 2)


class MedianLogNormal(Reparameterized):
    """The log-normal distribution, with median mu."""

    name = "LOGNO2"
    base = LogNormal()
    parameters = (scale("mu"), base.parameters[1])
    orthogonal = True

    def convert(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        return np.log(mu), sigma

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        center, deviation = self.base.initialize_parameters(y, weights)
        return float(np.exp(center)), deviation


def _compute_signed_root(y: Floats, mu: Floats, sigma: Floats) -> Floats:
    """Return the signed root of the deviance, which is close to standard normal."""
    return (y / mu - 1) / (sigma * np.sqrt(y))


def _compute_cdf_excess(root: Floats, conjugate: Floats) -> Floats:
    """Return the CDF minus Phi(`root`), in a form that cannot overflow."""
    return np.exp(-(root**2) / 2) * special.erfcx(conjugate / np.sqrt(2)) / 2


class InverseGaussian(Family):
    """The inverse Gaussian distribution, with mean mu and variance sigma^2 mu^3."""

    name = "IG"
    parameters = (scale("mu"), replace(positive("sigma", 1e-12, 1e12), power=-0.5))
    orthogonal = True
    support = POSITIVE

    def log_density(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return (
            -(_compute_signed_root(y, mu, sigma) ** 2) / 2
            - np.log(sigma)
            - 1.5 * np.log(y)
            - LOG_ROOT_TWO_PI
        )

    def compute_gradient(self, y: Floats, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        return (y / mu - 1) / (sigma * mu) ** 2, (
            _compute_signed_root(y, mu, sigma) ** 2 - 1
        ) / sigma

    def information(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        return 1 / ((sigma * mu) ** 2 * mu), 2 / sigma**2

    def cdf(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        root = _compute_signed_root(y, mu, sigma)
        return special.ndtr(root) + _compute_cdf_excess(
            root, np.sqrt(root**2 + 4 / (sigma**2 * mu))
        )

    def quantile(self, p: Floats, mu: Floats, sigma: Floats) -> Floats:
        # Newton's method on the root, within a bracket: the CDF is between Phi and twice Phi.
        shift = 4 / (sigma**2 * mu)
        lower, upper = special.ndtri(p / 2), special.ndtri(p)
        root = (lower + upper) / 2
        for _ in range(_MAX_NEWTON_ITERATIONS):
            conjugate = np.sqrt(root**2 + shift)
            tail = special.ndtr(-np.abs(root))
            error = np.where(root < 0, tail - p, 1 - p - tail) + _compute_cdf_excess(
                root, conjugate
            )
            lower, upper = np.where(error < 0, root, lower), np.where(error < 0, upper, root)
            step = error / (np.exp(-(root**2) / 2 - LOG_ROOT_TWO_PI) * (1 - root / conjugate))
            is_bracketed = (lower <= root - step) & (root - step <= upper)
            root = np.where(is_bracketed, root - step, (lower + upper) / 2)
            if not (np.abs(step) > _NEWTON_TOLERANCE * conjugate).any():
                break
        log_ratio: Floats = 2 * np.arcsinh(root / np.sqrt(shift))
        return mu * np.exp(log_ratio)

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mean, deviation = compute_moments(y, weights)
        return mean, deviation / mean**1.5


class GeneralizedInverseGaussian(IntegratedFamily):
    """The generalized inverse Gaussian, with mean mu, index nu and concentration 1 / sigma^2."""

    name = "GIG"
    parameters = (scale("mu"), positive("sigma", 1e-3, 1e3), real("nu", 1e4))
    support = POSITIVE

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        concentration = sigma**-2
        log_bessel = special.log_kve(nu, concentration)
        x = np.log(y / mu) + special.log_kve(nu + 1, concentration) - log_bessel
        kernel: Floats = nu * x - 2 * concentration * np.sinh(x / 2) ** 2 - np.log(2 * y)
        return kernel - log_bessel

    def mean(self, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        return mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return *Gamma().initialize_parameters(y, weights), -0.5  # the inverse Gaussian


def _compute_log_hazard(y: Floats, mu: Floats, sigma: Floats) -> Floats:
    """Return the log of the cumulative hazard, -log P(Y > y)."""
    return sigma * (np.log(y / mu) + special.gammaln(1 + 1 / sigma))


class Weibull(Family):
    """The Weibull distribution, with mean mu and shape sigma."""

    name = "WEI3"
    parameters = (scale("mu"), positive("sigma", 0.05, 1e6))
    support = POSITIVE

    def log_density(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        log_hazard = _compute_log_hazard(y, mu, sigma)
        return np.log(sigma / y) + log_hazard - np.exp(log_hazard)

    def compute_gradient(self, y: Floats, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        log_hazard = _compute_log_hazard(y, mu, sigma)
        psi = np.expm1(log_hazard)
        d_log_sigma = 1 - psi * (log_hazard - special.digamma(1 + 1 / sigma))
        return sigma * psi / mu, d_log_sigma / sigma

    def cdf(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return -np.expm1(-np.exp(_compute_log_hazard(y, mu, sigma)))

    def quantile(self, p: Floats, mu: Floats, sigma: Floats) -> Floats:
        return mu * np.exp(np.log(-np.log1p(-p)) / sigma - special.gammaln(1 + 1 / sigma))

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        # The log of a Weibull variable has a Gumbel distribution.
        return compute_moments(y, weights)[0], 1 / _GU.initialize_parameters(np.log(y), weights)[1]


class ScaleWeibull(Reparameterized):
    """The Weibull distribution, with scale mu and shape sigma."""

    name = "WEI"
    base = Weibull()
    parameters = base.parameters

    def convert(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        return mu * np.exp(special.gammaln(1 + 1 / sigma)), sigma

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        center, deviation = _GU.initialize_parameters(np.log(y), weights)
        return float(np.exp(center)), 1 / deviation


class GeneralizedBeta(Reparameterized):
    """The generalized beta of the second kind.

    (y / mu)^sigma is the odds of a Beta(nu, tau) variable: nu sets the lower tail, tau the upper.
    """

    name = "GB2"
    parameters = (
        scale("mu"),
        positive("sigma", 0.01, 1e6),
        positive("nu", 0.01, 1e4),
        positive("tau", 0.01, 1e4),
    )
    base = LogFamily("logEGB2", LogitBeta())

    def convert(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> tuple[Floats, ...]:
        return np.log(mu), 1 / sigma, nu, tau

    def mean(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        ratio = np.exp(special.betaln(nu + 1 / sigma, tau - 1 / sigma) - special.betaln(nu, tau))
        return np.where(tau * sigma > 1, mu * ratio, np.inf)

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        center, deviation, nu, tau = self.base.initialize_parameters(y, weights)
        return float(np.exp(center)), 1 / deviation, nu, tau


FAMILIES = (
    Exponential(),
    Gamma(),
    GeneralizedGamma(),
    InverseGamma(),
    LogNormal(),
    MedianLogNormal(),
    InverseGaussian(),
    GeneralizedInverseGaussian(),
    Weibull(),
    ScaleWeibull(),
    GeneralizedBeta(),
)
