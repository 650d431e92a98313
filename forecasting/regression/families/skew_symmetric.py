"""Azzalini's skewed families on the real line.

The density is twice that of a symmetric base, times a symmetric CDF at an odd function of
z = (y - mu) / sigma. Positive nu skews it to the right.
"""

from typing import Any

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression import special
from forecasting.regression.families.numerical import IntegratedFamily
from forecasting.regression.families.real_symmetric import Normal, PowerExponential, StudentT
from forecasting.regression.family import (
    ONE,
    ZERO,
    DerivedFamily,
    Family,
    location,
    positive,
    real,
    scale,
)

_PARAMETERS = (location("mu"), scale("sigma"), real("nu", 1e4))
_INITIAL_SKEW = 1.0
_NO = Normal()


class SkewSymmetricFamily(DerivedFamily, IntegratedFamily):
    """Skews `base`, whose shape is `tau`, if it has one."""

    def compute_argument(self, z: Floats, nu: Floats, *tau: Any, **unused: Any) -> Floats:
        """Return the odd function of `z`."""
        return nu * z

    def select_skewing_family(self, *tau: Any, **unused: Any) -> tuple[Family, tuple[Floats, ...]]:
        """Return the family of the CDF, and its parameters."""
        return self.base, (ZERO, ONE, *tau)

    def _compute_log_skew(self, z: Floats, nu: Floats, *tau: Floats) -> Floats:
        x, (family, values) = self.compute_argument(z, nu, *tau), self.select_skewing_family(*tau)
        return special.log_ndtr(x) if family is _NO else np.log(family.cdf(x, *values))

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, *tau: Floats) -> Floats:
        log_skew = self._compute_log_skew((y - mu) / sigma, nu, *tau)
        return self.base.log_density(y, mu, sigma, *tau) + log_skew + float(np.log(2))

    def compute_gradient(
        self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, *tau: Floats
    ) -> tuple[Floats, ...]:
        d_mu, d_sigma, *d_tau = self.base.compute_gradient(y, mu, sigma, *tau)
        # The CDF is costly, so only the score of tau is a difference of it.
        z, (family, values) = (y - mu) / sigma, self.select_skewing_family(*tau)
        log_density = family.log_density(self.compute_argument(z, nu, *tau), *values)
        slope = np.exp(log_density - self._compute_log_skew(z, nu, *tau))
        x_mu, x_sigma, x_nu = self.differentiate(
            lambda mu, sigma, nu: self.compute_argument((y - mu) / sigma, nu, *tau), (mu, sigma, nu)
        )
        skew_tau = self.differentiate(
            lambda _, __, *shapes: self._compute_log_skew(z, *shapes),
            (mu, sigma, nu, *tau),
            first=3,
        )
        d_shapes = slope * x_nu, *map(np.add, d_tau, skew_tau, strict=True)
        return d_mu + slope * x_mu, d_sigma + slope * x_sigma, *d_shapes

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return self.list_starts(y, weights)[0]

    def list_starts(self, y: Floats, weights: Floats) -> list[tuple[float, ...]]:
        """Start on each side of nu = 0, which is a stationary point, or nearly, for any data.

        With a shape, it can also be the highest maximum.
        """
        mean, deviation, *tau = self.base.initialize_parameters(y, weights)
        skews = (_INITIAL_SKEW, -_INITIAL_SKEW, 0.0)[: 2 + len(tau)]
        return [(mean - nu * deviation / 2, deviation, nu, *tau) for nu in skews]


class SkewNormal(SkewSymmetricFamily):
    """The skew normal, whose skewing function is the normal CDF at nu z."""

    name = "SN1"
    parameters = _PARAMETERS
    base = _NO


class SkewT1(SkewSymmetricFamily):
    """A skew t with tau degrees of freedom, whose skewing function is the base's CDF at nu z."""

    name = "ST1"
    parameters = (*_PARAMETERS, positive("tau", 0.5, 1e6))
    base = StudentT()

    def mean(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return np.where(tau > 1, super().mean(mu, sigma, nu, tau), np.nan)


class SkewT2(SkewT1):
    """The skew t of Azzalini and Capitanio: a skew normal whose scale is random, as in a t."""

    name = "ST2"

    def compute_argument(self, z: Floats, nu: Floats, tau: Floats) -> Floats:
        return nu * z * np.sqrt((tau + 1) / (tau + z * z))

    def select_skewing_family(self, tau: Floats) -> tuple[Family, tuple[Floats, ...]]:
        return self.base, (ZERO, ONE, tau + 1)


class _Subbotin(PowerExponential):
    """Scaled so that the density is proportional to exp(-|z|^nu / nu)."""

    def compute_log_width(self, nu: Floats) -> tuple[Floats, Floats]:
        return np.log(nu) / nu, (1 - np.log(nu)) / nu**2


class SkewPowerExponential1(SkewSymmetricFamily):
    """A skew power exponential with power tau, whose skewing function is the base's CDF at nu z."""

    name = "SEP1"
    parameters = (*_PARAMETERS, positive("tau", 0.2, 100))
    base: PowerExponential = _Subbotin()


class SkewPowerExponential2(SkewPowerExponential1):
    """A skew power exponential, skewed by the normal CDF at nu sign(z) sqrt(2 |z|^tau / tau)."""

    name = "SEP2"

    def compute_argument(self, z: Floats, nu: Floats, tau: Floats) -> Floats:
        return nu * np.sqrt(2 / tau) * z * np.hypot(z, self.base.radius) ** (tau / 2 - 1)

    def select_skewing_family(self, tau: Floats) -> tuple[Family, tuple[Floats, ...]]:
        return _NO, (ZERO, ONE)


FAMILIES = (SkewNormal(), SkewT1(), SkewT2(), SkewPowerExponential1(), SkewPowerExponential2())
