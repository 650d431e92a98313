"""Families for a positive response whose Box-Cox transform has a symmetric distribution.

In gradients, `d_x` is the derivative of the log density with respect to x, and `psi` is minus its
derivative with respect to the standardized response.
"""

from dataclasses import replace

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression.families.real_symmetric import Normal, PowerExponential, StudentT
from forecasting.regression.family import (
    COARSE_RULE,
    POSITIVE,
    DerivedFamily,
    Family,
    clamp_power,
    positive,
    real,
    scale,
)

_STANDARD = np.zeros(1), np.ones(1)  # the base family's location and scale
_SERIES_THRESHOLD = 1e-4  # Below it, cancellation makes the closed form inaccurate.
_DIFFERENCE_STEP = 1e-6  # relative to tau
_MAX_LOG_RATIO = 200  # keeps the square of a quantile finite
_INITIAL_POWER = 0.2


class BoxCoxFamily(DerivedFamily):
    """z = ((y / mu)^nu - 1) / (nu sigma) follows `base`, truncated where y would not be positive.

    So mu is close to the median and sigma to the coefficient of variation, and nu below 1 skews
    to the right. `tau` is the base family's shape, if it has one.

    Args:
        name: The family's name in gamlss.dist.
        base: A symmetric family.
        link: The default link of mu.
    """

    support = POSITIVE

    def __init__(self, name: str, base: Family, link: str) -> None:
        mu = scale("mu")
        mu = replace(mu, links=tuple(dict.fromkeys((link, *mu.links))))
        tau = [replace(shape, name="tau") for shape in base.parameters[2:]]
        self.name, self.base = name, base
        self.parameters = (mu, positive("sigma", 1e-8, 100), real("nu", 50), *tau)

    def _compute_truncated_mass(self, sigma: Floats, nu: Floats, *tau: Floats) -> Floats:
        """Return the base family's probability beyond the truncation point."""
        return self.base.cdf(-1 / (sigma * np.abs(nu)), *_STANDARD, *tau)

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, *tau: Floats) -> Floats:
        nu, log_ratio = clamp_power(nu), np.log(y / mu)
        z = np.expm1(nu * log_ratio) / (nu * sigma)
        truncated = self._compute_truncated_mass(sigma, nu, *tau)
        jacobian = nu * log_ratio - np.log(y * sigma * (1 - truncated))
        return self.base.log_density(z, *_STANDARD, *tau) + jacobian

    def compute_gradient(
        self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, *tau: Floats
    ) -> tuple[Floats, ...]:
        nu, log_ratio = clamp_power(nu), np.log(y / mu)
        x = nu * log_ratio
        expm1_x = np.expm1(x)
        z = expm1_x / (nu * sigma)
        psi, d_log_sigma, *d_tau = self.base.compute_gradient(z, *_STANDARD, *tau)
        series = log_ratio**2 * (1 / 2 + x / 3)
        closed_form = (x * (expm1_x + 1) - expm1_x) / nu**2
        transform_derivative = np.where(np.abs(x) < _SERIES_THRESHOLD, series, closed_form)

        truncated, bound = self._compute_truncated_mass(sigma, nu, *tau), 1 / (sigma * np.abs(nu))
        mass_term = bound * np.exp(self.base.log_density(bound, *_STANDARD, *tau)) / (1 - truncated)
        for shape in tau:
            # These CDFs have no closed-form derivative with respect to their shape.
            shifted = self._compute_truncated_mass(sigma, nu, shape * (1 + _DIFFERENCE_STEP))
            d_tau = [
                d_tau[0] + (shifted - truncated) / (_DIFFERENCE_STEP * shape * (1 - truncated))
            ]
        d_mu = (psi * (expm1_x + 1) / sigma - nu) / mu
        d_nu = log_ratio - psi * transform_derivative / sigma + mass_term / nu
        return d_mu, (d_log_sigma + mass_term) / sigma, d_nu, *d_tau

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats, *tau: Floats) -> Floats:
        nu = clamp_power(nu)
        truncated = self._compute_truncated_mass(sigma, nu, *tau)
        base_cdf = self.base.cdf(np.expm1(nu * np.log(y / mu)) / (nu * sigma), *_STANDARD, *tau)
        return np.clip((base_cdf - truncated * (nu > 0)) / (1 - truncated), 0, 1)

    def quantile(self, p: Floats, mu: Floats, sigma: Floats, nu: Floats, *tau: Floats) -> Floats:
        nu = clamp_power(nu)
        truncated = self._compute_truncated_mass(sigma, nu, *tau)
        z = self.base.quantile(p * (1 - truncated) + truncated * (nu > 0), *_STANDARD, *tau)
        log_power = np.log1p(np.maximum(nu * sigma * z, 1e-16 - 1))
        log_ratio: Floats = np.clip(log_power / nu, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        return mu * np.exp(log_ratio)

    def mean(self, mu: Floats, *shapes: Floats) -> Floats:
        """Omit the last millionth of each tail, which often makes the true mean infinite."""
        levels, weights = COARSE_RULE
        columns = (shape[..., None] for shape in shapes)
        ratio: Floats = self.quantile(levels, np.ones(1), *columns) @ weights
        return mu * ratio

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        center, deviation, *tau = self.base.initialize_parameters(np.log(y), weights)
        return float(np.exp(center)), deviation, _INITIAL_POWER, *tau


FAMILIES = (
    BoxCoxFamily("BCCG", Normal(), "identity"),
    BoxCoxFamily("BCCGo", Normal(), "log"),
    BoxCoxFamily("BCPE", PowerExponential(), "identity"),
    BoxCoxFamily("BCPEo", PowerExponential(), "log"),
    BoxCoxFamily("BCT", StudentT(), "identity"),
    BoxCoxFamily("BCTo", StudentT(), "log"),
)
