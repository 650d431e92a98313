"""Base classes that derive a family from another, by converting its parameters or its response."""

from abc import abstractmethod
from typing import Any

import numpy as np

from forecasting.core.arrays import Floats, Ints
from forecasting.regression.family import (
    ONE,
    POSITIVE,
    ZERO,
    DerivedFamily,
    Family,
    Quadrature,
    Support,
    positive,
    real,
)


class Reparameterized(DerivedFamily):
    """The distributions of `base`, or a subset of them, under other parameters."""

    def __init__(self) -> None:
        self.support, self.inflated_values = self.base.support, self.base.inflated_values

    @abstractmethod
    def convert(self, *values: Any, **unused: Any) -> tuple[Floats, ...]:
        """Return the parameters of `base` that give the same distribution as `values`."""

    def log_density(self, y: Floats, *values: Floats) -> Floats:
        return self.base.log_density(y, *self.convert(*values))

    def compute_gradient(self, y: Floats, *values: Floats) -> tuple[Floats, ...]:
        # The chain rule, with central differences of `convert` only.
        base_scores, scores = self.base.compute_gradient(y, *self.convert(*values)), []
        for index in range(len(values)):
            step, upper, lower = self.perturb_parameter(values, index)
            ends = zip(base_scores, self.convert(*upper), self.convert(*lower), strict=True)
            terms = [score * ((high - low) / step) for score, high, low in ends if high is not low]
            scores.append(sum(terms[1:], terms[0]))
        return tuple(scores)

    def cdf(self, y: Floats, *values: Floats) -> Floats:
        return self.base.cdf(y, *self.convert(*values))

    def quantile(self, p: Floats, *values: Floats) -> Floats:
        return self.base.quantile(p, *self.convert(*values))

    def mean(self, *values: Any, **unused: Any) -> Floats:
        return self.base.mean(*self.convert(*values))

    def build_quadrature(self, rule: Quadrature, *values: Floats) -> Quadrature:
        return self.base.build_quadrature(rule, *self.convert(*values))

    def has_cusp(self, *values: Floats) -> bool:
        return self.base.has_cusp(*self.convert(*values))


class LogFamily(DerivedFamily):
    """A response whose log follows `base`, with the same parameters.

    Args:
        name: The family's name.
        base: A location-scale family on the real line.
        support: With `UNIT`, the logit takes the place of the log.
    """

    def __init__(self, name: str, base: Family, support: Support = POSITIVE) -> None:
        self.name, self.base, self.support, self.orthogonal = name, base, support, base.orthogonal
        self.parameters = (real("mu", 700), positive("sigma", 1e-8, 100), *base.parameters[2:])

    def log_density(self, y: Floats, *values: Floats) -> Floats:
        link = self.support.link
        return self.base.log_density(link.forward(y), *values) - np.log(link.derivative(y))

    def compute_gradient(self, y: Floats, *values: Floats) -> tuple[Floats, ...]:
        return self.base.compute_gradient(self.support.link.forward(y), *values)

    def information(self, *values: Floats) -> tuple[Floats, ...]:
        return self.base.information(*values)

    def compute_score_correlations(self, *values: Floats) -> tuple[Floats, Ints]:
        return self.base.compute_score_correlations(*values)

    def cdf(self, y: Floats, *values: Floats) -> Floats:
        return self.base.cdf(self.support.link.forward(y), *values)

    def quantile(self, p: Floats, *values: Floats) -> Floats:
        return self.support.link.inverse(self.base.quantile(p, *values))

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return self.base.initialize_parameters(self.support.link.forward(y), weights)


class WarpedFamily(Family):
    """An increasing function of the standardized response follows the standardized `base`."""

    base: Family

    @abstractmethod
    def warp(self, z: Floats, *shapes: Any, **unused: Any) -> tuple[Floats, Floats]:
        """Return the function at `z`, and the log of its derivative."""

    @abstractmethod
    def unwarp(self, x: Floats, *shapes: Any, **unused: Any) -> Floats:
        """Return the z that `warp` maps to `x`."""

    def convert(self, *shapes: Any, **unused: Any) -> tuple[Floats, ...]:
        """Return the parameters of `base`."""
        return ZERO, ONE

    def log_density(self, y: Floats, mu: Floats, sigma: Floats, *shapes: Floats) -> Floats:
        x, log_derivative = self.warp((y - mu) / sigma, *shapes)
        log_density = self.base.log_density(x, *self.convert(*shapes))
        return np.where(np.isinf(x), -np.inf, log_density + log_derivative - np.log(sigma))

    def cdf(self, y: Floats, mu: Floats, sigma: Floats, *shapes: Floats) -> Floats:
        return self.base.cdf(self.warp((y - mu) / sigma, *shapes)[0], *self.convert(*shapes))

    def quantile(self, p: Floats, mu: Floats, sigma: Floats, *shapes: Floats) -> Floats:
        return mu + sigma * self.unwarp(self.base.quantile(p, *self.convert(*shapes)), *shapes)
