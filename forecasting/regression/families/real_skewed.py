"""Skewed families on the real line; see also `extreme`, `skew_symmetric` and `two_piece`.

In gradients, `d_x` is the derivative of the log density with respect to x, and `psi` is minus its
derivative with respect to the standardized response.
"""

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression import special
from forecasting.regression.families.numerical import InvertedFamily
from forecasting.regression.families.real_symmetric import (
    Logistic,
    Normal,
    StudentT,
)
from forecasting.regression.families.wrappers import Reparameterized, WarpedFamily
from forecasting.regression.family import (
    HUGE,
    LOG_ROOT_TWO_PI,
    ONE,
    ZERO,
    Family,
    compute_moments,
    location,
    positive,
    real,
    scale,
)


def _compute_sinh_moments(nu: Floats, tau: Floats) -> tuple[Floats, Floats]:
    """Return the mean and standard deviation of sinh((Z + nu) / tau)."""
    excess = np.expm1(tau**-2)
    variance = excess * ((excess + 1) * np.cosh(2 * nu / tau) + 1) / 2
    return np.sqrt(excess + 1) * np.sinh(nu / tau), np.sqrt(variance)


class JohnsonSU(Family):
    """Johnson's SU, with mean mu and standard deviation sigma.

    Y is a shifted, scaled sinh(Z / tau + nu / tau) for a standard normal Z. Positive nu
    skews it to the right, and small tau makes its tails heavy.
    """

    name = "JSU"
    parameters = (location("mu"), scale("sigma"), real("nu", 30), positive("tau", 0.2, 1e4))

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        sinh_mean, sinh_sd = _compute_sinh_moments(nu, tau)
        x = sinh_mean + sinh_sd * (y - mu) / sigma
        z = tau * np.arcsinh(x) - nu
        return np.log(tau * sinh_sd / (sigma * np.sqrt(1 + x * x))) - z * z / 2 - LOG_ROOT_TWO_PI

    def compute_gradient(
        self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats
    ) -> tuple[Floats, ...]:
        sinh_mean, sinh_sd = _compute_sinh_moments(nu, tau)
        centered = sinh_sd * (y - mu) / sigma
        x = sinh_mean + centered
        angle, root = np.arcsinh(x), np.sqrt(1 + x * x)
        z = tau * angle - nu
        d_x = -(x / root + z * tau) / root
        d_log_sd = 1 + d_x * centered
        # Both shapes act through the moments, which depend on nu / tau and on 1 / tau^2.
        ratio, excess = nu / tau, np.expm1(tau**-2)
        omega = excess + 1
        variance_factor = omega * np.cosh(2 * ratio) + 1
        d_ratio = d_x * (np.sqrt(omega) * np.cosh(ratio))
        d_ratio += d_log_sd * (omega * np.sinh(2 * ratio) / variance_factor)
        d_power = d_x * sinh_mean + d_log_sd * (omega / excess + 1 - 1 / variance_factor)
        d_tau = (1 - d_ratio * ratio - d_power / tau**2) / tau - z * angle
        return -d_x * sinh_sd / sigma, -d_log_sd / sigma, z + d_ratio / tau, d_tau

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        sinh_mean, sinh_sd = _compute_sinh_moments(nu, tau)
        return special.ndtr(tau * np.arcsinh(sinh_mean + sinh_sd * (y - mu) / sigma) - nu)

    def quantile(self, p: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        sinh_mean, sinh_sd = _compute_sinh_moments(nu, tau)
        return mu + sigma * (np.sinh((special.ndtri(p) + nu) / tau) - sinh_mean) / sinh_sd

    def mean(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return *compute_moments(y, weights), 0.0, 2.0


class OriginalJohnsonSU(WarpedFamily):
    """Johnson's SU, in which nu + tau asinh(z) is standard normal. Positive nu skews it left."""

    name = "JSUo"
    parameters = JohnsonSU.parameters
    base = Normal()

    def warp(self, z: Floats, nu: Floats, tau: Floats) -> tuple[Floats, Floats]:
        return nu + tau * np.arcsinh(z), np.log(tau / np.hypot(1, z))

    def unwarp(self, x: Floats, nu: Floats, tau: Floats) -> Floats:
        return np.sinh((x - nu) / tau)

    def mean(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return mu - sigma * _compute_sinh_moments(nu, tau)[0]


class SinhArcsinh(Family):
    """The sinh-arcsinh distribution, in which sinh(tau asinh(z) - nu) is standard normal.

    Here z = (y - mu) / sigma. Positive nu skews it to the right, and tau below 1 gives heavy tails.
    """

    name = "SHASHo"
    parameters = (location("mu"), scale("sigma"), real("nu", 30), positive("tau", 0.05, 1e3))

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        z = (y - mu) / sigma
        square: Floats = np.sinh(tau * np.arcsinh(z) - nu).clip(-HUGE, HUGE) ** 2
        jacobian: Floats = np.log(tau / sigma * np.sqrt((1 + square) / (1 + z * z)))
        return jacobian - square / 2 - LOG_ROOT_TWO_PI

    def compute_gradient(
        self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats
    ) -> tuple[Floats, ...]:
        z = (y - mu) / sigma
        angle, root = np.arcsinh(z), np.sqrt(1 + z * z)
        normal = np.sinh(tau * angle - nu)
        d_nu = normal * normal * normal / np.sqrt(1 + normal * normal)
        psi = (tau * d_nu + z / root) / root
        return psi / sigma, (psi * z - 1) / sigma, d_nu, 1 / tau - d_nu * angle

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return special.ndtr(np.sinh(tau * np.arcsinh((y - mu) / sigma) - nu))

    def quantile(self, p: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return mu + sigma * np.sinh((np.arcsinh(special.ndtri(p)) + nu) / tau)

    def mean(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        bessel = special.kv((1 / tau + 1) / 2, 0.25) + special.kv((1 / tau - 1) / 2, 0.25)
        return mu + sigma * np.sinh(nu / tau) * bessel * float(np.exp(0.25) / np.sqrt(8 * np.pi))

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return *compute_moments(y, weights), 0.0, 1.0


class RescaledSinhArcsinh(Reparameterized):
    """SHASHo with the scale sigma tau, which makes sigma less dependent on tau."""

    name = "SHASHo2"
    base = SinhArcsinh()
    parameters = base.parameters

    def convert(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> tuple[Floats, ...]:
        return mu, sigma * tau, nu, tau


class TwoTailedSinhArcsinh(InvertedFamily):
    """The sinh-arcsinh distribution, in which (exp(tau a) - exp(-nu a)) / 2 is standard normal.

    Here a = asinh((y - mu) / sigma). Small nu makes the lower tail heavy, and small tau the upper.
    """

    name = "SHASH"
    parameters = (
        location("mu"),
        scale("sigma"),
        positive("nu", 0.05, 1e3),
        positive("tau", 0.05, 1e3),
    )

    def _compute_halves(self, z: Floats, nu: Floats, tau: Floats) -> tuple[Floats, Floats]:
        angle = np.arcsinh(z)
        return np.exp(-nu * angle).clip(max=HUGE) / 2, np.exp(tau * angle).clip(max=HUGE) / 2

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        z = (y - mu) / sigma
        lower, upper = self._compute_halves(z, nu, tau)
        jacobian = (nu * lower + tau * upper) / (sigma * np.hypot(1, z))
        return np.log(jacobian) - (upper - lower) ** 2 / 2 - LOG_ROOT_TWO_PI

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        lower, upper = self._compute_halves((y - mu) / sigma, nu, tau)
        return special.ndtr(upper - lower)


class ExponentialGaussian(InvertedFamily):
    """A normal variable with mean mu and deviation sigma, plus an exponential one with mean nu."""

    name = "exGAUS"
    parameters = (location("mu"), scale("sigma"), scale("nu"))

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        z, rate = (y - mu) / sigma, sigma / nu
        # The two forms are equal, and each avoids cancellation on its side.
        below = np.log(special.erfcx(np.abs(rate - z) / np.sqrt(2)) / 2) - z * z / 2
        above = rate * (rate / 2 - z) + special.log_ndtr(z - rate)
        return np.where(z < rate, below, above) - np.log(nu)

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        excess = nu * np.exp(self.log_density(y, mu, sigma, nu))
        return np.maximum(special.ndtr((y - mu) / sigma) - excess, 0)

    def mean(self, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        return mu + nu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mean, deviation = compute_moments(y, weights)
        return mean - 0.6 * deviation, 0.8 * deviation, 0.6 * deviation


class LogitBeta(Family):
    """The exponential generalized beta: (y - mu) / sigma is the logit of a Beta(nu, tau) value."""

    name = "EGB2"
    parameters = (
        location("mu"),
        scale("sigma"),
        positive("nu", 0.01, 1e4),
        positive("tau", 0.01, 1e4),
    )

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        z = (y - mu) / sigma
        kernel = (nu + tau) * special.log_expit(z) - tau * z
        return kernel - np.log(sigma) - special.betaln(nu, tau)

    def compute_gradient(
        self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats
    ) -> tuple[Floats, ...]:
        z = (y - mu) / sigma
        log_beta_value = special.log_expit(z)
        psi = (nu + tau) * np.exp(log_beta_value) - nu
        common = log_beta_value + special.digamma(nu + tau)
        d_nu, d_tau = common - special.digamma(nu), common - z - special.digamma(tau)
        return psi / sigma, (psi * z - 1) / sigma, d_nu, d_tau

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return special.logit_betainc(nu, tau, (y - mu) / sigma)

    def quantile(self, p: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return mu + sigma * special.logit_betaincinv(nu, tau, p)

    def mean(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return mu + sigma * (special.digamma(nu) - special.digamma(tau))

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return *Logistic().initialize_parameters(y, weights), 1.0, 1.0


class JonesFaddyT(WarpedFamily):
    """The skew t of Jones and Faddy. At nu = 0 it is Student's t with 2 / tau degrees of freedom.

    2 asinh(z sqrt(tau / 2)) is the logit of a beta variable whose shapes sum to 2 / tau.
    """

    name = "ST5"
    parameters = (location("mu"), scale("sigma"), real("nu", 30), positive("tau", 1e-5, 4))
    base = LogitBeta()

    def convert(self, nu: Floats, tau: Floats) -> tuple[Floats, ...]:
        asymmetry = nu / np.sqrt(2 * tau + nu**2)
        return ZERO, ONE, (1 + asymmetry) / tau, (1 - asymmetry) / tau

    def warp(self, z: Floats, nu: Floats, tau: Floats) -> tuple[Floats, Floats]:
        width = np.sqrt(2 / tau)
        return 2 * np.arcsinh(z / width), np.log(2 / np.hypot(width, z))

    def unwarp(self, x: Floats, nu: Floats, tau: Floats) -> Floats:
        return np.sqrt(2 / tau) * np.sinh(x / 2)

    def mean(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        a, b = self.convert(nu, tau)[2:]
        ratio = special.poch(a, -0.5) * special.poch(b, -0.5)
        return np.where(
            np.minimum(a, b) > 0.5, mu + sigma * (a - b) * ratio / np.sqrt(2 * tau), np.nan
        )

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mu, sigma, degrees_of_freedom = StudentT().initialize_parameters(y, weights)
        return mu, sigma, 0.0, 2 / degrees_of_freedom


FAMILIES = (
    JohnsonSU(),
    OriginalJohnsonSU(),
    SinhArcsinh(),
    RescaledSinhArcsinh(),
    TwoTailedSinhArcsinh(),
    ExponentialGaussian(),
    LogitBeta(),
    JonesFaddyT(),
)
