"""Families for maxima and minima, and for excesses over a threshold.

In gradients, `psi` is minus the derivative of the log density with respect to the standardized
response.
"""

from dataclasses import replace

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression import special
from forecasting.regression.families.wrappers import Reparameterized, WarpedFamily
from forecasting.regression.family import (
    POSITIVE,
    ZERO,
    Family,
    clamp_power,
    compute_moments,
    location,
    positive,
    real,
    scale,
)

_TAIL_INDEX = replace(real("nu", 10), lower=-0.95)  # Below -1 the likelihood is unbounded.
_INITIAL_TAIL_INDEX = 0.25
_MIN_EXACT_TAIL_INDEX = 1e-7  # Nearer 0, the mean's formula cancels.
_MAX_INITIAL_GUMBEL_Z = 5  # scale units from the mean down to the least response


class ReverseGumbel(Family):
    """The Gumbel distribution of maxima, skewed to the right, with mode mu and scale sigma."""

    name = "RG"
    parameters = (location("mu"), scale("sigma"))

    def log_density(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        z = (y - mu) / sigma
        return -z - np.exp(-z) - np.log(sigma)

    def compute_gradient(self, y: Floats, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        z = (y - mu) / sigma
        psi = -np.expm1(-z)
        return psi / sigma, (psi * z - 1) / sigma

    def cdf(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return np.exp(-np.exp((mu - y) / sigma))

    def quantile(self, p: Floats, mu: Floats, sigma: Floats) -> Floats:
        return mu - sigma * np.log(-np.log(p))

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu + np.euler_gamma * sigma

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mean, deviation = compute_moments(y, weights)
        # The lower tail is so light that one low outlier would dominate at a smaller sigma.
        sigma = max(deviation * np.sqrt(6) / np.pi, (mean - y.min()) / _MAX_INITIAL_GUMBEL_Z)
        return mean - np.euler_gamma * sigma, sigma


_RG = ReverseGumbel()


class Gumbel(Family):
    """The Gumbel distribution of minima, skewed to the left: the reflection of RG."""

    name = "GU"
    parameters = _RG.parameters

    def log_density(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return _RG.log_density(-y, -mu, sigma)

    def compute_gradient(self, y: Floats, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        d_mu, d_sigma = _RG.compute_gradient(-y, -mu, sigma)
        return -d_mu, d_sigma

    def cdf(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return -np.expm1(-np.exp((y - mu) / sigma))

    def quantile(self, p: Floats, mu: Floats, sigma: Floats) -> Floats:
        return mu + sigma * np.log(-np.log1p(-p))

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return -_RG.mean(-mu, sigma)

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mu, sigma = _RG.initialize_parameters(-y, weights)
        return -mu, sigma


def _remove_tail_index(z: Floats, index: Floats) -> Floats:
    """Return log(1 + `index` `z`) / `index`, which is infinite beyond the end point."""
    index = clamp_power(index)
    with np.errstate(divide="ignore"):
        return np.log1p(np.maximum(index * z, -1)) / index


def _apply_tail_index(x: Floats, index: Floats) -> Floats:
    """Invert `_remove_tail_index`."""
    index = clamp_power(index)
    return np.expm1(index * x) / index


class GeneralizedExtremeValue(WarpedFamily):
    """The limiting distribution of maxima, with location mu, scale sigma and tail index nu.

    It is RG at nu = 0. Otherwise it ends at mu - sigma / nu: below if nu > 0, and above if nu < 0.
    """

    name = "GEV"
    parameters = (*_RG.parameters, _TAIL_INDEX)
    base = _RG

    def warp(self, z: Floats, nu: Floats) -> tuple[Floats, Floats]:
        x = _remove_tail_index(z, nu)
        return x, -nu * x

    def unwarp(self, x: Floats, nu: Floats) -> Floats:
        return _apply_tail_index(x, nu)

    def compute_bounds(self, mu: Floats, sigma: Floats, nu: Floats) -> tuple[Floats, Floats]:
        end = mu - sigma / clamp_power(nu)
        return np.where((nu > 0) & (end < mu), end, -np.inf), np.where(end > mu, end, np.inf)

    def mean(self, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        exact = np.expm1(special.gammaln(1 - nu)) / clamp_power(nu)
        shift = np.where(np.abs(nu) < _MIN_EXACT_TAIL_INDEX, np.euler_gamma, exact)
        return np.where(nu < 1, mu + sigma * shift, np.inf)

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return *_RG.initialize_parameters(y, weights), 0.0


class GeneralizedPareto(Family):
    """The limiting distribution of excesses over a threshold, with scale mu and tail index sigma.

    It is exponential at sigma = 0, and ends at -mu / sigma if sigma < 0.
    """

    name = "GPD"
    parameters = (scale("mu"), replace(_TAIL_INDEX, name="sigma"))
    support = POSITIVE

    def log_density(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return -(1 + sigma) * _remove_tail_index(y / mu, sigma) - np.log(mu)

    def compute_gradient(self, y: Floats, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        hazard = _remove_tail_index(y / mu, sigma)
        d_sigma = (1 + sigma) * hazard**2 * special.exprel2(-sigma * hazard) / 2 - hazard
        return (y - mu) / (mu * (mu + sigma * y)), d_sigma

    def cdf(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        return -np.expm1(-_remove_tail_index(y / mu, sigma))

    def quantile(self, p: Floats, mu: Floats, sigma: Floats) -> Floats:
        return mu * _apply_tail_index(-np.log1p(-p), sigma)

    def compute_bounds(self, mu: Floats, sigma: Floats) -> tuple[Floats, Floats]:
        return ZERO, np.where(clamp_power(sigma) < 0, -mu / clamp_power(sigma), np.inf)

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return np.where(sigma < 1, mu / clamp_power(1 - sigma), np.inf)


class Lomax(Reparameterized):
    """The Pareto distribution of the second kind: P(Y > y) = (1 + y / mu)^(-1 / sigma)."""

    name = "PARETO2"
    parameters = (scale("mu"), positive("sigma", 1e-8, 100))
    base = GeneralizedPareto()

    def convert(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        return mu * sigma, sigma

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return compute_moments(y, weights)[0] * (1 / _INITIAL_TAIL_INDEX - 1), _INITIAL_TAIL_INDEX


class OriginalLomax(Reparameterized):
    """The Pareto distribution of the second kind: P(Y > y) = (1 + y / mu)^-sigma."""

    name = "PARETO2o"
    parameters = (scale("mu"), positive("sigma", 0.01, 1e8))
    base = GeneralizedPareto()

    def convert(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        return mu / sigma, 1 / sigma

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mu, index = Lomax().initialize_parameters(y, weights)
        return mu, 1 / index


FAMILIES = (
    ReverseGumbel(),
    Gumbel(),
    GeneralizedExtremeValue(),
    GeneralizedPareto(),
    Lomax(),
    OriginalLomax(),
)
