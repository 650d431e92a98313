"""The special functions that families use: SciPy's, with type annotations, and a few it lacks."""

from collections.abc import Callable

import numpy as np
from scipy import special

from forecasting.core.arrays import Floats
from forecasting.core.jit import compile_kernel

_BERNOULLI_NUMBERS = (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)  # B14 down to B2
_MIN_TRIGAMMA_SERIES_ARGUMENT = 12  # The first omitted term is then below rounding error.

type SpecialFunction = Callable[..., Floats]

_MIN_DEBYE_RADIUS = 100.0  # The expansion's error there is about 1e-11.
_DEBYE_POLYNOMIALS = (  # DLMF 10.41.10: U_k(t) / t^k, in descending powers of t^2
    np.array([-5, 3]) / 24,
    np.array([385, -462, 81]) / 1152,
    np.array([-425425, 765765, -369603, 30375]) / 414720,
    np.array([185910725, -446185740, 349922430, -94121676, 4465125]) / 39813120,
)
_MIN_STIRLING_ARGUMENT = 30.0
_MAX_SERIES_ARGUMENT = 0.01

betainc: SpecialFunction = special.betainc
betaincc: SpecialFunction = special.betaincc
betaincinv: SpecialFunction = special.betaincinv
betaln: SpecialFunction = special.betaln
digamma: SpecialFunction = special.digamma
erfcx: SpecialFunction = special.erfcx
expit: SpecialFunction = special.expit
gammainc: SpecialFunction = special.gammainc
gammaincc: SpecialFunction = special.gammaincc
gammainccinv: SpecialFunction = special.gammainccinv
gammaincinv: SpecialFunction = special.gammaincinv
gammaln: SpecialFunction = special.gammaln
kve: SpecialFunction = special.kve
kv: SpecialFunction = special.kv
log_expit: SpecialFunction = special.log_expit
log_ndtr: SpecialFunction = special.log_ndtr
logit: SpecialFunction = special.logit
logsumexp: SpecialFunction = special.logsumexp
ndtr: SpecialFunction = special.ndtr
ndtri: SpecialFunction = special.ndtri
ndtri_exp: SpecialFunction = special.ndtri_exp
pdtr: SpecialFunction = special.pdtr
poch: SpecialFunction = special.poch
stdtr: SpecialFunction = special.stdtr
stdtrit: SpecialFunction = special.stdtrit
xlog1py: SpecialFunction = special.xlog1py
xlogy: SpecialFunction = special.xlogy


def trigamma(x: Floats) -> Floats:
    """Return the second derivative of log gamma at each element of `x`."""
    values = np.array(x, dtype=np.float64, order="C")
    _replace_by_trigamma(values.reshape(-1))
    return values


@compile_kernel(nogil=True, error_model="numpy")
def _replace_by_trigamma(values: Floats) -> None:
    """Use the recurrence and then the asymptotic series, which is much faster than zeta(2, x)."""
    for index in range(len(values)):
        x, total = values[index] if values[index] >= 0 else np.nan, 0.0
        while x < _MIN_TRIGAMMA_SERIES_ARGUMENT:
            x, total = x + 1, total + 1 / (x * x)
        series = 0.0
        for bernoulli_number in _BERNOULLI_NUMBERS:
            series = (series + bernoulli_number) / (x * x)
        values[index] = total + (1 + 0.5 / x + series) / x


def logit_betainc(a: Floats, b: Floats, x: Floats) -> Floats:
    """Return the CDF at `x` of the logit of a Beta(`a`, `b`) variable."""
    # Use the nearer tail, because the beta variable rounds to 1 long before its CDF does.
    beta_value = expit(-np.abs(x))
    return np.where(x < 0, betainc(a, b, beta_value), betaincc(b, a, beta_value))


def logit_betaincinv(a: Floats, b: Floats, p: Floats) -> Floats:
    """Return the quantile at `p` of the logit of a Beta(`a`, `b`) variable."""
    is_negative = p < betainc(a, b, 0.5)
    near, far = np.where(is_negative, a, b), np.where(is_negative, b, a)
    x = logit(betaincinv(near, far, np.where(is_negative, p, 1 - p)))
    return np.where(is_negative, x, -x)


def log_kve(order: Floats, x: Floats) -> Floats:
    """Return log K(x) + `x` for the modified Bessel function K of `order`, without overflow."""
    order, x = np.broadcast_arrays(np.abs(order), x)
    radius, result = np.hypot(order, x), np.full(x.shape, np.inf)
    is_small = radius < _MIN_DEBYE_RADIUS
    result[is_small] = np.log(kve(order[is_small], x[is_small]))
    if (mask := np.isinf(result)).any():
        order, x, radius = order[mask], x[mask], radius[mask]
        series, square = np.zeros(1), (order / radius) ** 2
        for polynomial in reversed(_DEBYE_POLYNOMIALS):
            series = -(series + np.polyval(polynomial, square)) / radius
        exponent = order * (np.arcsinh(order / x) - order / (radius + x))
        result[mask] = exponent + np.log(np.pi / (2 * radius)) / 2 + np.log1p(series)
    return result


def stirling_error(x: Floats) -> Floats:
    """Return log gamma(`x`) minus Stirling's approximation, accurately for a large `x`."""
    direct = gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    series = np.polyval([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12], x**-2) / x
    return np.where(x < _MIN_STIRLING_ARGUMENT, direct, series)


def exprel2(x: Floats) -> Floats:
    """Return 2 (exp(x) - 1 - x) / x^2 accurately for a small `x`."""
    series = np.polyval([1 / 2520, 1 / 360, 1 / 60, 1 / 12, 1 / 3, 1], x)
    square = np.maximum(x * x, _MAX_SERIES_ARGUMENT**2)
    return np.where(np.abs(x) < _MAX_SERIES_ARGUMENT, series, 2 * (np.expm1(x) - x) / square)
