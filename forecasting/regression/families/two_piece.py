"""Skewed families on the real line that stretch the two halves of a symmetric one unequally.

In gradients, `d_x` is the derivative of the log density with respect to x.
"""

from abc import abstractmethod

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression import special
from forecasting.regression.families.real_symmetric import PowerExponential, StudentT
from forecasting.regression.families.wrappers import Reparameterized
from forecasting.regression.family import DerivedFamily, above_two, location, positive, scale

_NORMAL_POWER = np.full(1, 2.0)


class TwoPieceFamily(DerivedFamily):
    """Skews a symmetric `base`: distances above mu are multiplied by nu, and others by 1 / nu."""

    @abstractmethod
    def compute_absolute_mean(self, tau: Floats) -> Floats:
        """Return E|Z| of the base family at location 0, scale 1 and shape `tau`."""

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        side_scale = np.where(y < mu, 1 / nu, nu)
        side_weight: Floats = 2 * side_scale / (nu + 1 / nu)
        return self.base.log_density(y, mu, sigma * side_scale, tau) + np.log(side_weight)

    def compute_gradient(
        self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats
    ) -> tuple[Floats, ...]:
        side_scale = np.where(y < mu, 1 / nu, nu)
        d_mu, d_scale, d_tau = self.base.compute_gradient(y, mu, sigma * side_scale, tau)
        d_log_nu = np.sign(y - mu) * (d_scale * sigma * side_scale + 1) + (1 - nu**2) / (1 + nu**2)
        return d_mu, d_scale * side_scale, d_log_nu / nu, d_tau

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        side_scale = np.where(y < mu, 1 / nu, nu)
        tail = self.base.cdf(-np.abs(y - mu), np.zeros(1), sigma * side_scale, tau)
        tail *= 2 * side_scale / (nu + 1 / nu)
        return np.where(y < mu, tail, 1 - tail)

    def quantile(self, p: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        is_below = p * (1 + nu**2) < 1
        tail = np.where(is_below, p, (1 - p) / nu**2) * (1 + nu**2) / 2
        z = self.base.quantile(tail, np.zeros(1), np.ones(1), tau)
        return mu + sigma * z * np.where(is_below, 1 / nu, -nu)

    def mean(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return mu + sigma * (nu - 1 / nu) * self.compute_absolute_mean(tau)

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mu, sigma, tau = self.base.initialize_parameters(y, weights)
        return mu, sigma, 1.0, tau


class SkewT(TwoPieceFamily):
    """A two-piece Student's t, with mode mu, skewness ratio nu and tau degrees of freedom."""

    name = "ST3"
    parameters = (
        location("mu"),
        scale("sigma"),
        positive("nu", 0.01, 100),
        positive("tau", 0.5, 1e6),
    )
    base = StudentT()

    def compute_absolute_mean(self, tau: Floats) -> Floats:
        excess: Floats = np.where(tau > 1, tau - 1, np.nan)
        root: Floats = np.sqrt(tau / np.pi)
        return 2 * root * special.poch(tau / 2, 0.5) / excess


class _HalvedPowerExponential(PowerExponential):
    """Scaled so that the density is proportional to exp(-|z|^nu / 2)."""

    def compute_log_width(self, nu: Floats) -> tuple[Floats, Floats]:
        return np.log(2) / nu, -np.log(2) / nu**2


class SkewPowerExponential(TwoPieceFamily):
    """A two-piece power exponential, with mode mu, skewness ratio nu and power tau."""

    name = "SEP3"
    parameters = (
        location("mu"),
        scale("sigma"),
        positive("nu", 0.01, 100),
        positive("tau", 0.2, 100),
    )
    base = _HalvedPowerExponential()

    def compute_absolute_mean(self, tau: Floats) -> Floats:
        return 2 ** (1 / tau) * special.poch(1 / tau, 1 / tau)


class StandardizedSkewT(Reparameterized):
    """ST3 with mean mu and standard deviation sigma."""

    name = "SST"
    base: SkewT = SkewT()
    parameters = (*base.parameters[:3], above_two("tau"))

    def convert(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> tuple[Floats, ...]:
        mean = (nu - 1 / nu) * self.base.compute_absolute_mean(tau)
        width = sigma / np.sqrt(tau / (tau - 2) * (nu**2 + nu**-2 - 1) - mean**2)
        return mu - width * mean, width, nu, tau

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return self.base.initialize_parameters(y, weights)


class TwoPieceNormal(Reparameterized):
    """A two-piece normal, with mode mu and skewness ratio nu."""

    name = "SN2"
    base = SkewPowerExponential()
    parameters = base.parameters[:3]

    def convert(self, mu: Floats, sigma: Floats, nu: Floats) -> tuple[Floats, ...]:
        return mu, sigma, nu, _NORMAL_POWER


FAMILIES = (SkewT(), StandardizedSkewT(), SkewPowerExponential(), TwoPieceNormal())
