"""Families for the number of successes in a known number of `trials`, which is 1 by default."""

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression import special
from forecasting.regression.families.numerical import SummedFamily, search_count_quantile
from forecasting.regression.family import ONE, SUCCESSES, Family, positive, probability

_INITIAL_DISPERSION = 0.2


def _compute_log_choose(trials: Floats, y: Floats) -> Floats:
    if trials is ONE:
        return np.zeros(1)
    return -np.log1p(trials) - special.betaln(y + 1, trials - y + 1)


class Binomial(Family):
    """The binomial distribution: each trial succeeds with probability mu."""

    name = "BI"
    parameters = (probability("mu"),)
    orthogonal = True
    support = SUCCESSES

    def log_density(self, y: Floats, mu: Floats, trials: Floats = ONE) -> Floats:
        kernel = special.xlogy(y, mu) + special.xlog1py(trials - y, -mu)
        return kernel + _compute_log_choose(trials, y)

    def compute_gradient(self, y: Floats, mu: Floats, trials: Floats = ONE) -> tuple[Floats, ...]:
        return ((y - trials * mu) / (mu * (1 - mu)),)

    def information(self, mu: Floats, trials: Floats = ONE) -> tuple[Floats, ...]:
        return (trials / (mu * (1 - mu)),)

    def cdf(self, y: Floats, mu: Floats, trials: Floats = ONE) -> Floats:
        return np.where(y < trials, special.betainc(trials - y, y + 1, 1 - mu), 1.0)

    def quantile(self, p: Floats, mu: Floats, trials: Floats = ONE) -> Floats:
        return search_count_quantile(lambda y: self.cdf(y, mu, trials), p, trials)

    def mean(self, mu: Floats, trials: Floats = ONE) -> Floats:
        return trials * mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return (float((y @ weights + 0.5) / (weights.sum() + 1)),)


class BetaBinomial(SummedFamily):
    """A binomial count whose probability is beta, with mean mu and shapes that sum to 1 / sigma."""

    name = "BB"
    parameters = (probability("mu"), positive("sigma", 1e-6, 1e4))
    support = SUCCESSES

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, trials: Floats = ONE) -> Floats:
        a, b = mu / sigma, (1 - mu) / sigma
        kernel = special.betaln(y + a, trials - y + b) - special.betaln(a, b)
        return kernel + _compute_log_choose(trials, y)

    def compute_gradient(
        self, y: Floats, mu: Floats, sigma: Floats, trials: Floats = ONE
    ) -> tuple[Floats, ...]:
        d_a, d_b, d_total = (
            special.digamma(count + share / sigma) - special.digamma(share / sigma)
            for count, share in ((y, mu), (trials - y, 1 - mu), (trials, ONE))
        )
        return (d_a - d_b) / sigma, (d_total - mu * d_a - (1 - mu) * d_b) / sigma**2

    def mean(self, mu: Floats, sigma: Floats, trials: Floats = ONE) -> Floats:
        return trials * mu

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return *Binomial().initialize_parameters(y, weights), _INITIAL_DISPERSION


FAMILIES = (Binomial(), BetaBinomial())
