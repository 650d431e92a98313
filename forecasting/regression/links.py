"""Link functions, which map a distribution parameter to its additive predictor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression import special

_MAX_EXPONENT = 700.0  # exp overflows float64 above 709.78


@dataclass(frozen=True, kw_only=True)
class Link:
    """A monotone map between a parameter and its predictor.

    Attributes:
        forward: Maps the parameter to the predictor.
        inverse: Maps the predictor to the parameter.
        derivative: d parameter / d predictor, as a function of the parameter.
        power: The exponent of a power link, whose predictor has units; 0 for any other link.
    """

    forward: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    derivative: Callable[[Floats], Floats]
    power: float = 0.0


def _compute_bounded_exp(predictor: Floats) -> Floats:
    return np.exp(np.minimum(predictor, _MAX_EXPONENT))


LINKS = frozendict(
    identity=Link(
        forward=np.positive, inverse=np.positive, derivative=lambda _: np.ones(1), power=1.0
    ),
    log=Link(forward=np.log, inverse=_compute_bounded_exp, derivative=np.positive),
    logshiftto2=Link(
        forward=lambda value: np.log(value - 2),
        inverse=lambda predictor: 2 + np.maximum(_compute_bounded_exp(predictor), 1e-15),
        derivative=lambda value: value - 2,
    ),
    sqrt=Link(forward=np.sqrt, inverse=np.square, derivative=lambda x: 2 * np.sqrt(x), power=0.5),
    inverse=Link(
        forward=np.reciprocal, inverse=np.reciprocal, derivative=lambda x: -x * x, power=-1.0
    ),
    logit=Link(forward=special.logit, inverse=special.expit, derivative=lambda p: p * (1 - p)),
    logit1to2=Link(
        forward=lambda value: special.logit(value - 1),
        inverse=lambda predictor: 1 + special.expit(predictor),
        derivative=lambda value: (value - 1) * (2 - value),
    ),
    probit=Link(
        forward=special.ndtri,
        inverse=special.ndtr,
        derivative=lambda p: np.exp(-(special.ndtri(p) ** 2) / 2) / np.sqrt(2 * np.pi),
    ),
    cloglog=Link(
        forward=lambda p: np.log(-np.log1p(-p)),
        inverse=lambda predictor: -np.expm1(-_compute_bounded_exp(predictor)),
        derivative=lambda p: (p - 1) * np.log1p(-p),
    ),
)
