"""The Tweedie family: a Poisson number of gamma variables, summed."""

from dataclasses import replace

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression import special
from forecasting.regression.families.numerical import invert_cdf
from forecasting.regression.families.positive import Gamma
from forecasting.regression.family import (
    HUGE,
    NON_NEGATIVE,
    TINY,
    ZERO,
    Family,
    Parameter,
    Quadrature,
    compute_moments,
    join_quadratures,
    positive,
)

_GA = Gamma()
_INITIAL_POWER = 1.5
# A smooth bump sampled at this fraction of its standard deviation is summed to rounding error.
_STRIDE = 0.7
_DENSITY_TERM_COUNT = 48
_CDF_SPAN = 8.5  # standard deviations of the Poisson count, on each side


def _compute_components(mu: Floats, sigma: Floats, nu: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the Poisson count's mean, and each gamma variable's shape and scale."""
    rate, shape = mu ** (2 - nu) / (sigma**2 * (2 - nu)), (2 - nu) / (nu - 1)
    return rate, shape, mu / (rate * shape)


class Tweedie(Family):
    """The Tweedie distribution, with mean mu and variance sigma^2 mu^nu, for nu between 1 and 2."""

    name = "TW"
    # mu is not declared a scale, because sigma's units depend on nu.
    parameters = (
        replace(positive("mu", TINY, HUGE), links=_GA.parameters[0].links),
        positive("sigma", 1e-12, 1e12),
        Parameter("nu", "shape", ("logit1to2",), 1.01, 1.99),
    )
    support = NON_NEGATIVE

    def _sum_series(self, y: Floats, sigma: Floats, nu: Floats) -> tuple[Floats, Floats, Floats]:
        """Evaluate the series over the Poisson count, which does not depend on mu.

        Returns:
            The counts that matter and their posterior probabilities, on a new last axis, and the
            log of the sum.
        """
        y, sigma, nu = (array[..., None] for array in (np.where(y > 0, y, 1.0), sigma, nu))
        mode, shape, _ = _compute_components(y, sigma, nu)
        stride = np.maximum(np.floor(_STRIDE * np.sqrt(mode * (nu - 1))), 1)
        first = np.maximum(np.rint(mode) - stride * (_DENSITY_TERM_COUNT // 2 - 3), 1)
        counts = first + stride * np.arange(_DENSITY_TERM_COUNT)
        terms = counts * (np.log(mode) + shape * np.log(mode * shape))
        terms = terms - special.gammaln(counts + 1) - special.gammaln(counts * shape)
        largest = terms.max(axis=-1, keepdims=True)
        weights = np.exp(terms - largest)
        total = weights.sum(axis=-1, keepdims=True)
        return counts, weights / total, (largest + np.log(total * stride))[..., 0]

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        rate, _, width = _compute_components(mu, sigma, nu)
        series = self._sum_series(y, sigma, nu)[2] - np.log(np.maximum(y, TINY))
        return np.where(y > 0, series, 0.0) - rate - y / width

    def compute_gradient(
        self, y: Floats, mu: Floats, sigma: Floats, nu: Floats
    ) -> tuple[Floats, ...]:
        # Each score is the posterior mean of the score given the Poisson count.
        rate, shape, width = _compute_components(mu, sigma, nu)
        counts, weights, _ = self._sum_series(y, sigma, nu)
        weighted = counts * weights * (y > 0)[..., None]
        count = weighted.sum(axis=-1)
        d_log_rate, d_log_width = count - rate, y / width - count * shape
        digammas = (weighted * special.digamma(counts * shape[..., None])).sum(axis=-1)
        d_shape = special.xlogy(count, y / width) - digammas
        d_nu = d_log_rate * (1 / (2 - nu) - np.log(mu)) - d_shape / (nu - 1) ** 2
        d_nu = d_nu + d_log_width * (1 / (nu - 1) + np.log(mu))
        return (y - mu) / (sigma**2 * mu**nu), 2 * (d_log_width - d_log_rate) / sigma, d_nu

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        rate, shape, width = _compute_components(mu, sigma, nu)
        span = _CDF_SPAN * np.sqrt(rate)
        first = np.maximum(np.floor(rate - span), 0)
        stride = np.maximum(np.floor(_STRIDE * np.sqrt(first * (nu - 1))), 1)
        total = weight_total = ZERO
        for index in range(
            int(np.nanmax((rate + span + _CDF_SPAN - first) / stride, initial=0)) + 1
        ):
            count = first + index * stride
            weight = np.exp(special.xlogy(count, rate) - rate - special.gammaln(count + 1))
            gamma_cdf = np.where(count > 0, special.gammainc(count * shape, y / width), 1.0)
            total, weight_total = total + weight * gamma_cdf, weight_total + weight
        return total / weight_total

    def quantile(self, p: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        def compute_cdf(x: Floats, center: Floats, step: Floats, *values: Floats) -> Floats:
            return self.cdf(center * np.exp(step * x), *values)

        p, mu, sigma, nu = np.broadcast_arrays(p, mu, sigma, nu)
        zero_mass = self._approximate_positive_part(mu, sigma, nu)[0]
        result, mask = np.zeros(p.shape), p > zero_mass
        values = mu[mask], sigma[mask], nu[mask]
        zero_mass, mean, variation = self._approximate_positive_part(*values)
        guess = _GA.quantile((p[mask] - zero_mass) / (1 - zero_mass), mean, variation).clip(TINY)
        # The search starts at the normal score of p, which this maps to the guess.
        step = np.minimum(variation, 1)
        center = guess * np.exp(-step * special.ndtri(p[mask]))
        result[mask] = center * np.exp(
            step * invert_cdf(compute_cdf, p[mask], center, step, *values)
        )
        return result

    def mean(self, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        return mu

    def build_quadrature(
        self, rule: Quadrature, mu: Floats, sigma: Floats, nu: Floats
    ) -> Quadrature:
        """Reweight a gamma distribution's quantiles, which cost far less than this family's."""
        zero_mass, *gamma_values = self._approximate_positive_part(mu, sigma, nu)
        y = _GA.quantile(rule.nodes, *gamma_values).clip(TINY)
        log_ratio = self.log_density(y, mu, sigma, nu) - _GA.log_density(y, *gamma_values)
        weights = rule.weights * np.exp(log_ratio)
        weights *= (1 - zero_mass) / weights.sum(axis=-1, keepdims=True)
        return join_quadratures(Quadrature(ZERO, zero_mass), Quadrature(y, weights))

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mean, deviation = compute_moments(y, weights)
        mean = mean or deviation
        return mean, deviation / mean ** (_INITIAL_POWER / 2), _INITIAL_POWER

    def _approximate_positive_part(
        self, mu: Floats, sigma: Floats, nu: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return P(Y = 0), and the mean and coefficient of variation of Y given Y > 0."""
        rate, shape, _ = _compute_components(mu, sigma, nu)
        positive_mass = -np.expm1(-rate)
        square = positive_mass * (1 + 1 / shape) / rate - np.exp(-rate)
        return np.exp(-rate), mu / positive_mass, np.sqrt(square)


FAMILIES = (Tweedie(),)
