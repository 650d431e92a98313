"""Truncated and censored forms of any family.

The limits are constants: keyword arrays that are infinite where a row has no limit.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from forecasting.core.arrays import Bools, Floats
from forecasting.regression import special
from forecasting.regression.families.numerical import invert_cdf, search_count_quantile
from forecasting.regression.family import (
    MAX_PROBABILITY,
    TINY,
    DerivedFamily,
    DistributionFunctions,
)

_MIN_COMPLEMENT = 1e-6  # Below it, 1 - CDF has too few digits to differentiate.
_MIN_INVERTED_MASS = 1e-9  # Below it, the base's quantile function has too little resolution.
_LOG_DISTANCE_STEP = 0.4
_LOG_DISTANCES = np.arange(-34, 20, _LOG_DISTANCE_STEP)
_TAIL_COUNTS = np.arange(1.0, 257)
_CDF_ROUNDING_ERROR = 1e-13
_MAX_NORMAL_SCORE = 40.0


def _select(
    mask: Bools, values: Sequence[Floats], constants: Mapping[str, Floats]
) -> tuple[list[Floats], dict[str, Floats]]:
    """Return the elements of `values` and `constants` under `mask`, as vectors."""

    def select_elements(array: Floats) -> Floats:
        return array.ravel() if array.size == 1 else np.broadcast_to(array, mask.shape)[mask]

    return list(map(select_elements, values)), {k: select_elements(v) for k, v in constants.items()}


def compute_log_survival(
    family: DistributionFunctions, y: Floats, *values: Floats, **constants: Floats
) -> Floats:
    """Return log P(Y > `y`) in `family`, accurately however far in the upper tail `y` is."""
    if np.isinf(y).all():
        return np.where(y < 0, 0.0, -np.inf)
    cdf, support = family.evaluate_cdf(y, *values, **constants), family.support
    upper = family.compute_bounds(*values, **constants)[1]
    is_far = (1 - cdf < _MIN_COMPLEMENT) & (y < upper)
    if not support.discrete:
        is_far &= np.isinf(upper) | ~support.contains(upper)  # An integral would miss an atom.
    with np.errstate(all="ignore"):
        result = np.log1p(-cdf)
        if not is_far.any():
            return result
        (start, *vectors), constants = _select(is_far, (y, *values), constants)
        start, columns = start[:, None], [vector[:, None] for vector in vectors]
        constants = {name: vector[:, None] for name, vector in constants.items()}
        if support.discrete:
            terms = family.evaluate_log_density(
                np.floor(start) + _TAIL_COUNTS, *columns, **constants
            )
            # A long tail has more terms, and then the complement is the better estimate.
            bound = np.log(np.maximum(1 - cdf[is_far] - _CDF_ROUNDING_ERROR, 0))
            result[is_far] = np.maximum(special.logsumexp(terms, axis=1), bound)
            return result
        # The trapezoidal rule in the log of the distance from y suits any rate of decay.
        link, median = support.link, family.quantile(np.full(1, 0.5), *columns, **constants)
        unit = link.forward(start) - link.forward(median)
        distances = np.where(np.isfinite(unit), unit, 1.0) * np.exp(_LOG_DISTANCES)
        nodes = link.inverse(link.forward(start) + distances)
        terms = family.evaluate_log_density(nodes, *columns, **constants)
        terms += np.log(link.derivative(nodes) * distances * _LOG_DISTANCE_STEP)
        result[is_far] = special.logsumexp(np.where(terms < np.inf, terms, -np.inf), axis=1)
    return result


class LimitedFamily(DerivedFamily):
    """`base` between the constants `<kind>_lower` and `<kind>_upper`, which are both inclusive.

    Where R evaluates `base`, only the methods of `DistributionFunctions` may be called.
    """

    kind: str

    def __init__(self, base: Any) -> None:
        self.base, self.name = base, base.name
        self.parameters, self.support = base.parameters, base.support

    @property
    def has_atoms(self) -> bool:
        return self.base.has_atoms

    def compute_bounds(self, *values: Floats, **constants: Floats) -> tuple[Floats, Floats]:
        lower, upper, constants = self._split_limits(constants)
        least, greatest = self.base.compute_bounds(*values, **constants)
        return least.clip(lower, upper), greatest.clip(lower, upper)

    def mean(self, *values: Floats, **constants: Floats) -> Floats:
        lower, upper, others = self._split_limits(constants)
        base_mean = self.base.mean(*values, **others)
        is_bounded = np.isfinite(upper) & np.isfinite(np.maximum(lower, self.support.lower))
        has_mean = np.isfinite(base_mean) | is_bounded
        return np.where(has_mean, self.integrate_response(values, constants), base_mean)

    def list_starts(self, y: Floats, weights: Floats) -> list[tuple[float, ...]]:
        return self.base.list_starts(y, weights)

    def standardize_constants(
        self, values: Sequence[Floats], constants: Mapping[str, Floats]
    ) -> tuple[dict[str, Floats], list[Floats]]:
        lower, upper, others = self._split_limits(constants)
        standard, coordinates = self.base.standardize_constants(values, others)
        center, unit, _ = self.standardize_parameters(values)
        for side, limit in (("lower", lower), ("upper", upper)):
            is_absent = np.isinf(limit).all()
            standard[f"{self.kind}_{side}"] = limit[:1] if is_absent else (limit - center) / unit
            score = special.ndtri_exp(compute_log_survival(self.base, limit, *values, **others))
            coordinates += [] if is_absent else [score.clip(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE)]
        return standard, coordinates

    def _split_limits(
        self, constants: Mapping[str, Floats]
    ) -> tuple[Floats, Floats, dict[str, Floats]]:
        """Return the lower limit, the upper limit, and the constants of `base`."""
        others = dict(constants)
        lower, upper = others.pop(f"{self.kind}_lower"), others.pop(f"{self.kind}_upper")
        return lower, upper, others


class Truncated(LimitedFamily):
    """`base`, conditioned on lying between the limits: other values never enter the data."""

    kind = "truncation"

    def compute_log_mass(self, *values: Floats, **constants: Floats) -> Floats:
        """Return the log of the base's probability between the limits."""
        lower, upper, others = self._split_limits(constants)
        first, last = (
            compute_log_survival(self.base, y, *values, **others)
            for y in (self.support.step_below(lower), upper)
        )
        with np.errstate(all="ignore"):
            return first + np.log(-np.expm1(last - first))

    def log_density(self, y: Floats, *values: Floats, **constants: Floats) -> Floats:
        log_mass = self.compute_log_mass(*values, **constants)
        log_density = self.base.log_density(y, *values, **self._split_limits(constants)[2])
        return np.where(log_mass > -np.inf, log_density - log_mass, -np.inf)

    def compute_gradient(
        self, y: Floats, *values: Floats, **constants: Floats
    ) -> tuple[Floats, ...]:
        scores = self.base.compute_gradient(y, *values, **self._split_limits(constants)[2])
        shifts = self.differentiate(lambda *v: self.compute_log_mass(*v, **constants), values)
        return tuple(map(np.subtract, scores, shifts, strict=True))

    def cdf(self, y: Floats, *values: Floats, **constants: Floats) -> Floats:
        below = self.compute_log_mass(*values, **constants | {"truncation_upper": y})
        return np.exp(below - self.compute_log_mass(*values, **constants))

    def quantile(self, p: Floats, *values: Floats, **constants: Floats) -> Floats:
        lower, _, others = self._split_limits(constants)
        excluded = self.base.evaluate_cdf(self.support.step_below(lower), *values, **others)
        level = excluded + p * np.exp(self.compute_log_mass(*values, **constants))
        y = self.base.quantile(level.clip(TINY, MAX_PROBABILITY), *values, **others)
        y = y.clip(*self.compute_bounds(*values, **constants))
        if (is_far := np.broadcast_to(1 - excluded < _MIN_INVERTED_MASS, y.shape)).any():
            (p, *vectors), constants = _select(is_far, (p, *values), constants)
            y[is_far] = self._search_quantile(p, vectors, constants)
        return y

    def _search_quantile(
        self, p: Floats, values: list[Floats], constants: dict[str, Floats]
    ) -> Floats:
        lower = constants["truncation_lower"]
        if self.support.discrete:
            return search_count_quantile(
                lambda y: self.evaluate_cdf(y, *values, **constants), p, lower
            )

        def compute_cdf(x: Floats, lower: Floats, width: Floats, *arrays: Floats) -> Floats:
            named = dict(zip(constants, arrays[len(values) :], strict=True))
            return self.evaluate_cdf(lower + width * np.exp(x), *arrays[: len(values)], **named)

        width: Floats = np.exp(-self.log_density(lower, *values, **constants))
        x = invert_cdf(compute_cdf, p, lower, width, *values, *constants.values())
        return lower + width * np.exp(x)


class Censored(LimitedFamily):
    """`base`, with a value at or beyond a limit recorded as that limit."""

    kind = "censoring"

    @property
    def has_atoms(self) -> bool:
        return True

    def log_density(self, y: Floats, *values: Floats, **constants: Floats) -> Floats:
        result = self.base.log_density(y, *values, **self._split_limits(constants)[2])
        for side, mask in self._find_censored(y, values, constants):
            result = np.broadcast_to(result, mask.shape).copy()
            vectors, selected = _select(mask, values, constants)
            result[mask] = self._compute_log_tail(side, selected, *vectors)
        return result

    def compute_gradient(
        self, y: Floats, *values: Floats, **constants: Floats
    ) -> tuple[Floats, ...]:
        scores = self.base.compute_gradient(y, *values, **self._split_limits(constants)[2])
        for side, mask in self._find_censored(y, values, constants):
            scores = tuple(np.broadcast_to(score, mask.shape).copy() for score in scores)
            vectors, selected = _select(mask, values, constants)
            function = partial(self._compute_log_tail, side, selected)
            for score, tail_score in zip(
                scores, self.differentiate(function, vectors), strict=True
            ):
                score[mask] = tail_score
        return scores

    def cdf(self, y: Floats, *values: Floats, **constants: Floats) -> Floats:
        return self.base.evaluate_cdf(y, *values, **self._split_limits(constants)[2])

    def quantile(self, p: Floats, *values: Floats, **constants: Floats) -> Floats:
        lower, upper, others = self._split_limits(constants)
        return self.base.quantile(p.clip(TINY, MAX_PROBABILITY), *values, **others).clip(
            lower, upper
        )

    def _find_censored(
        self, y: Floats, values: Sequence[Floats], constants: Mapping[str, Floats]
    ) -> list[tuple[str, Bools]]:
        """Return each side on which some of `y` are censored, and a mask of the full shape."""
        lower, upper, _ = self._split_limits(constants)
        shape = np.broadcast(y, *values, *constants.values()).shape
        masks = {"lower": y <= lower, "upper": y >= upper}
        return [(side, np.broadcast_to(mask, shape)) for side, mask in masks.items() if mask.any()]

    def _compute_log_tail(
        self, side: str, constants: Mapping[str, Floats], *values: Floats
    ) -> Floats:
        """Return the log of the base's probability at or beyond the limit on `side`."""
        lower, upper, others = self._split_limits(constants)
        if side == "lower":
            return np.log(self.base.evaluate_cdf(lower, *values, **others))
        return compute_log_survival(self.base, self.support.step_below(upper), *values, **others)
