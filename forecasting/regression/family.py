"""The interface of a distribution family: parameters, support, and numerical defaults."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.regression import special
from forecasting.regression.links import LINKS, Link

LOG_ROOT_TWO_PI = float(np.log(2 * np.pi) / 2)
TINY, HUGE = 1e-100, 1e100
"""Magnitudes whose squares and cubes are still finite and nonzero in float64."""
MAX_PROBABILITY = 1 - 2.0**-53  # the greatest float64 below 1
PARAMETER_NAMES = ("mu", "sigma", "nu", "tau")
ZERO, ONE = np.zeros(1), np.ones(1)
"""The location and scale of a standardized distribution."""

_DIFFERENCE_STEP = 6e-6  # the cube root of float64's epsilon, optimal for central differences
_GRID_DENSITY = 20  # grid points per unit of a log shape, divided among the varying shapes
_MAX_GRID_DIVISOR = 3
_MAX_COUNT_NODES = 200
_MIN_POWER = 1e-12
_MIN_RELATIVE_DEVIATION = 1e-6


class Quadrature(NamedTuple):
    """A rule for expectations: the sum over the last axis of `weights` times f(`nodes`)."""

    nodes: Floats
    weights: Floats


def _build_uniform_rule(limit: float, node_count: int) -> Quadrature:
    scores = np.linspace(-limit, limit, node_count)
    density = np.exp(-(scores**2) / 2)
    return Quadrature(special.ndtr(scores), density / density.sum())


COARSE_RULE, FINE_RULE = _build_uniform_rule(4.6, 24), _build_uniform_rule(5.5, 200)
"""Rules for a uniform probability. They omit about 1e-6 and 2e-8 of each tail."""


@dataclass(frozen=True)
class Parameter:
    """A distribution parameter.

    Attributes:
        name: "mu", "sigma", "nu" or "tau".
        role: A location shifts the response and a scale multiplies it, so both have the response's
            units. A shape has no units.
        links: Keys of `LINKS`; the first is the default.
        lower: The least fitted value at which the family's formulas are accurate.
        upper: The greatest such value.
        power: Multiplying the response by c multiplies the parameter by c ** power.
    """

    name: str
    role: Literal["location", "scale", "shape"]
    links: tuple[str, ...]
    lower: float
    upper: float
    power: float = 0.0

    def map_to_grid(self, value: Floats) -> Floats:
        """Return `value` on a scale on which equal steps change the distribution about equally."""
        if self.links[0] != "identity":
            return LINKS[self.links[0]].forward(value)
        return np.log(value) if self.lower > 0 else np.arcsinh(value)


def location(name: str) -> Parameter:
    """Declare the parameter `name`, which shifts the response."""
    return Parameter(name, "location", ("identity", "log", "inverse"), -HUGE, HUGE, 1.0)


def scale(name: str) -> Parameter:
    """Declare the parameter `name`, which multiplies the response."""
    return Parameter(name, "scale", ("log", "identity", "sqrt", "inverse"), TINY, HUGE, 1.0)


def positive(name: str, lower: float, upper: float) -> Parameter:
    """Declare the positive, unitless parameter `name`, limited to [`lower`, `upper`]."""
    return Parameter(name, "shape", ("log", "identity", "sqrt"), lower, upper)


def above_two(name: str) -> Parameter:
    """Declare the degrees of freedom `name` of a family that needs a finite variance."""
    return Parameter(name, "shape", ("logshiftto2", "log", "identity"), 2.001, 1e6)


def real(name: str, limit: float) -> Parameter:
    """Declare the unitless parameter `name`, limited to [-`limit`, `limit`]."""
    return Parameter(name, "shape", ("identity",), -limit, limit)


def probability(name: str) -> Parameter:
    """Declare the parameter `name`, which lies strictly between 0 and 1."""
    return Parameter(name, "shape", ("logit", "probit", "cloglog"), 1e-12, 1 - 1e-12)


class Support(NamedTuple):
    """The set of possible responses. Error messages use `description` and `example_family`."""

    description: str
    contains: Callable[[Floats], Bools]
    lower: float
    upper: float
    discrete: bool
    example_family: str

    @property
    def has_units(self) -> bool:
        """Whether the support is unchanged when the response is rescaled."""
        return not self.discrete and self.upper == np.inf

    @property
    def has_atoms(self) -> bool:
        """Whether some value has a positive probability: a count, or a bound in the support."""
        bounds = np.array([self.lower, self.upper])
        return self.discrete or bool(self.contains(bounds[np.isfinite(bounds)]).any())

    @property
    def link(self) -> Link:
        """The map from the interior of the support onto the real line."""
        return LINKS["identity" if self.lower < 0 else "log" if self.upper > 1 else "logit"]

    def step_below(self, y: Floats) -> Floats:
        """Return the value at which the CDF is P(Y < `y`)."""
        return np.ceil(y) - 1 if self.discrete else np.nextafter(y, -np.inf)


BINARY = Support("0 or 1", lambda y: (y == 0) | (y == 1), 0, 1, True, "BI")
COUNTS = Support("integers from 0", lambda y: (y >= 0) & (y == np.floor(y)), 0, np.inf, True, "NBI")
SUCCESSES = COUNTS._replace(description="integers from 0 to the number of trials")
UNIT = Support("values between 0 and 1", lambda y: (y > 0) & (y < 1), 0, 1, False, "BE")
UNIT_WITH_ZERO = Support(
    "values from 0 to below 1", lambda y: (y >= 0) & (y < 1), 0, 1, False, "BEZI"
)
UNIT_WITH_ONE = Support(
    "values above 0, up to 1", lambda y: (y > 0) & (y <= 1), 0, 1, False, "BEOI"
)
CLOSED_UNIT = Support("values from 0 to 1", lambda y: (y >= 0) & (y <= 1), 0, 1, False, "BEINF")
POSITIVE = Support("values above 0", lambda y: y > 0, 0, np.inf, False, "GA")
NON_NEGATIVE = Support("values of 0 or more", lambda y: y >= 0, 0, np.inf, False, "ZAGA")
REAL = Support("any number", np.isfinite, -np.inf, np.inf, False, "TF")
SUPPORTS = (
    BINARY, COUNTS, UNIT, UNIT_WITH_ZERO, UNIT_WITH_ONE, CLOSED_UNIT, POSITIVE, NON_NEGATIVE, REAL
)  # fmt: skip
"""In the order in which an error message tries them, narrowest first."""


def clamp_power(power: Floats) -> Floats:
    """Keep `power` nonzero, for a formula that divides by it and has a limit at 0."""
    return np.where(np.abs(power) < _MIN_POWER, _MIN_POWER, power)


def compute_moments(y: Floats, weights: Floats) -> tuple[float, float]:
    """Return the weighted mean and standard deviation, with a positive floor on the latter.

    Args:
        y: The response, (rows,).
        weights: Non-negative weights, (rows,).
    """
    mean = float(y @ weights / weights.sum())
    deviation = float(np.sqrt((y - mean) ** 2 @ weights / weights.sum()))
    return mean, max(deviation, _MIN_RELATIVE_DEVIATION * abs(mean)) or _MIN_RELATIVE_DEVIATION


class DistributionFunctions(ABC):
    """What `Distribution` needs of a family, whether Python or R evaluates it.

    Methods take the parameter values in declaration order, as arrays that broadcast against each
    other and against `y` or `p`. Keywords are constants, which are known and not estimated, such
    as `trials`. The abstract methods may assume that `y` is in `support`, and that 0 < p < 1.
    """

    name: str
    support: Support = REAL
    inflated_values: tuple[int, ...] = ()
    """The responses whose probability has a parameter of its own."""

    # With *Any and **Any, a type checker lets each subclass name its own parameters.
    @abstractmethod
    def log_density(self, y: Floats, *values: Any, **constants: Any) -> Floats:
        """Return the log density at `y`, or the log probability where the family has an atom."""

    @abstractmethod
    def cdf(self, y: Floats, *values: Any, **constants: Any) -> Floats:
        """Return P(Y <= `y`)."""

    @abstractmethod
    def quantile(self, p: Floats, *values: Any, **constants: Any) -> Floats:
        """Return the least y whose CDF reaches `p`."""

    @abstractmethod
    def mean(self, *values: Any, **constants: Any) -> Floats:
        """Return the expected value."""

    @property
    def has_atoms(self) -> bool:
        """Whether some value has a positive probability."""
        return self.support.has_atoms

    def compute_bounds(self, *values: Any, **constants: Any) -> tuple[Floats, Floats]:
        """Return the least and greatest possible response, which may lie inside `support`."""
        lower, upper = np.full(1, self.support.lower, float), np.full(1, self.support.upper, float)
        return lower, constants.get("trials", np.ones(1)) if self.support is SUCCESSES else upper

    def evaluate_log_density(self, y: Floats, *values: Floats, **constants: Floats) -> Floats:
        """Return `log_density` at any `y`: -inf at an impossible value, and NaN at NaN."""
        lower, upper = self.compute_bounds(*values, **constants)
        is_possible = self.support.contains(y) & np.isfinite(y) & (lower <= y) & (y <= upper)
        with np.errstate(all="ignore"):
            log_density = self.log_density(y, *values, **constants)
        return np.where(is_possible, log_density, np.where(np.isnan(y), np.nan, -np.inf))

    def evaluate_cdf(self, y: Floats, *values: Floats, **constants: Floats) -> Floats:
        """Return `cdf` at any `y`; NaN at NaN."""
        y = np.floor(y) if self.support.discrete else y
        lower, upper = self.compute_bounds(*values, **constants)
        is_inside = self.support.contains(y) & np.isfinite(y) & (lower <= y) & (y < upper)
        with np.errstate(all="ignore"):
            cdf = self.cdf(y, *values, **constants)
        return np.where(is_inside, cdf, np.where(np.isnan(y), np.nan, y >= upper))


class Family(DistributionFunctions):
    """A native distribution family, with gamlss.dist's name and parameterization if it has one.

    A subclass declares `name`, `parameters` and `support`, and implements `log_density`, `cdf` and
    `quantile`, or inherits the last two from `families.numerical`. The other methods have numerical
    defaults, which a closed form can override for speed.
    """

    parameters: tuple[Parameter, ...]
    orthogonal: bool = False
    """Whether the Fisher information is diagonal, so that the estimates are uncorrelated."""

    def mean(self, *values: Any, **constants: Any) -> Floats:
        """Return the expected value. The default uses quadrature, and assumes that it exists."""
        center, unit, standard = self.standardize_parameters(values)
        return center + unit * self.integrate_response(standard, constants)

    def compute_gradient(self, y: Floats, *values: Any, **constants: Any) -> tuple[Floats, ...]:
        """Return the scores: the derivative of the log density at `y` for each parameter."""
        return self.differentiate(lambda *v: self.log_density(y, *v, **constants), values)

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        """Return a constant initial value for each parameter.

        By default a location or a positive mu is the mean, any other scale is the standard
        deviation, and any other shape is 0 on the scale of its default link.

        Args:
            y: The response, (rows,). Successes are divided by their number of trials.
            weights: Positive likelihood weights, (rows,).
        """
        mean, deviation = compute_moments(y, weights)

        def initialize_parameter(parameter: Parameter) -> float:
            if parameter.role == "location" or (parameter.name == "mu" and parameter.lower > 0):
                return mean
            if parameter.role == "scale":
                return deviation
            return LINKS[parameter.links[0]].inverse(np.zeros(1)).item()

        return tuple(map(initialize_parameter, self.parameters))

    def list_starts(self, y: Floats, weights: Floats) -> list[tuple[float, ...]]:
        """Return the initial values of each solver run: several if there are local maxima."""
        return [self.initialize_parameters(y, weights)]

    def information(self, *values: Any, **constants: Any) -> tuple[Floats, ...]:
        """Return the diagonal of the Fisher information: the expected square of each score.

        The default uses quadrature, with location and scale factored out. Shapes that vary by row
        are rounded to a grid, so the cost depends on their range and not on the row count. The
        rounding affects only step directions, smoothing parameters and standard errors.
        """
        _, unit, standard = self.standardize_parameters(values)
        if constants or any(value.shape != (1,) for value in standard):
            squares = self._integrate_squared_scores(values, constants)
        else:
            squares = _compute_standard_information(self, *(value.item() for value in standard))
        return tuple(
            square / unit ** (2 * p.power) if p.power else square.copy()
            for p, square in zip(self.parameters, squares, strict=True)
        )

    def compute_score_correlations(self, *values: Any, **constants: Any) -> tuple[Floats, Ints]:
        """Compute the correlations between the scores.

        The quadrature is finer than that of `information`, because inverting a correlation near 1
        magnifies its error.

        Returns:
            The correlations, (groups of rows, parameters, parameters), and each row's index on
            their first axis.
        """
        scores, group_index = self._compute_weighted_scores(FINE_RULE, values, constants)
        normalized = scores / np.linalg.norm(scores, axis=2, keepdims=True).clip(TINY)
        return normalized @ normalized.mT, group_index

    def build_quadrature(self, rule: Quadrature, *values: Any, **constants: Any) -> Quadrature:
        """Map `rule` to responses. The last axis of each of `values` must have length 1."""
        if self.support.discrete:
            return self._build_count_quadrature(rule, values, constants)
        if not self.has_atoms:
            return Quadrature(self.quantile(rule.nodes, *values, **constants), rule.weights)
        lower, upper = self.compute_bounds(*values, **constants)
        first = self.evaluate_cdf(lower, *values, **constants)
        last = self.evaluate_cdf(self.support.step_below(upper), *values, **constants)
        interior = self.quantile(first + (last - first) * rule.nodes, *values, **constants)
        return join_quadratures(
            Quadrature(lower, first),
            Quadrature(interior, (last - first).clip(0) * rule.weights),
            Quadrature(upper, 1 - last),
        )

    def integrate_response(
        self, values: Sequence[Floats], constants: Mapping[str, Floats]
    ) -> Floats:
        """Return the mean by quadrature, given the parameter `values` and the `constants`."""
        columns = {name: constant[..., None] for name, constant in constants.items()}
        with np.errstate(all="ignore"):
            y, weights = self.build_quadrature(
                FINE_RULE, *(v[..., None] for v in values), **columns
            )
            return np.asarray(np.where(weights > 0, y * weights, 0.0).sum(axis=-1))

    def differentiate(
        self, function: Callable[..., Floats], values: Sequence[Floats], first: int = 0
    ) -> tuple[Floats, ...]:
        """Return central differences of `function` for each of `values` from index `first` on."""
        derivatives = []
        for index in range(first, len(values)):
            step, upper, lower = self.perturb_parameter(values, index)
            derivatives.append((function(*upper) - function(*lower)) / step)
        return tuple(derivatives)

    def perturb_parameter(
        self, values: Sequence[Floats], index: int
    ) -> tuple[Floats, list[Floats], list[Floats]]:
        """Return the width of a central difference in `values[index]`, and `values` at its ends.

        The step stays in the parameter's domain: it is relative to the scale for a parameter with
        units, and otherwise constant on the scale of the default link.
        """
        parameter, value = self.parameters[index], values[index]
        if parameter.role == "shape":
            step = LINKS[parameter.links[0]].derivative(value)
        else:
            step = value if parameter.role == "scale" else self.get_unit(values)
        upper, lower = list(values), list(values)
        upper[index], lower[index] = (
            value + _DIFFERENCE_STEP * step,
            value - _DIFFERENCE_STEP * step,
        )
        return upper[index] - lower[index], upper, lower

    def get_unit(self, values: Sequence[Floats]) -> Floats:
        """Return the first scale among the parameter `values`, or 1."""
        pairs = zip(self.parameters, values, strict=True)
        return next((value for parameter, value in pairs if parameter.role == "scale"), ONE)

    def standardize_parameters(
        self, values: Sequence[Floats]
    ) -> tuple[Floats, Floats, list[Floats]]:
        """Return the center and unit of `values`, and the parameters of (Y - center) / unit."""
        center, unit, standard = ZERO, self.get_unit(values), []
        has_scale = False
        for parameter, value in zip(self.parameters, values, strict=True):
            if parameter.role == "location":
                center, value = value, ZERO
            elif parameter.role == "scale" and not has_scale:
                has_scale, value = True, ONE
            elif parameter.power:
                value = value / unit**parameter.power
            standard.append(value)
        return center, unit, standard

    def has_cusp(self, *values: Floats) -> bool:
        """Return whether the log density is so sharp at y = mu that Fisher scoring stalls."""
        return False

    def smooth_cusp(self, radius: float) -> Family:
        """Return an unnormalized variant whose cusp is smoothed over `radius` scale units."""
        return self

    def standardize_constants(
        self, values: Sequence[Floats], constants: Mapping[str, Floats]
    ) -> tuple[dict[str, Floats], list[Floats]]:
        """Return `constants` in the units of `standardize_parameters`, and on the grid's scale."""
        return dict(constants), [np.log(constant) for constant in constants.values()]

    def _build_count_quadrature(
        self, rule: Quadrature, values: Sequence[Floats], constants: Mapping[str, Floats]
    ) -> Quadrature:
        """Return every count in the range of `rule` or, if they are many, a selection of them."""
        ends = self.quantile(rule.nodes[[0, -1]], *values, **constants)
        # One count is added at the end, because a nearly certain count needs a neighbor.
        first, sizes = ends[..., :1], np.diff(ends) + 2
        if sizes.max() <= _MAX_COUNT_NODES:
            counts = first + np.arange(sizes.max())
            return Quadrature(
                counts, np.exp(self.evaluate_log_density(counts, *values, **constants))
            )
        # The nodes are densest at the ends, and take the probability of the counts nearest to them.
        skipped = (1 - np.cos(np.linspace(0, np.pi, _MAX_COUNT_NODES))) / 2
        skipped = np.rint(skipped * np.maximum(sizes - _MAX_COUNT_NODES, 0))
        counts = first + np.arange(_MAX_COUNT_NODES) + skipped
        edges = np.floor((counts[..., 1:] + counts[..., :-1]) / 2)
        cdf = self.evaluate_cdf(edges, *values, **constants)
        return Quadrature(counts, np.diff(cdf, prepend=0.0, append=1.0).clip(0))

    def _integrate_squared_scores(
        self, values: Sequence[Floats], constants: Mapping[str, Floats]
    ) -> Floats:
        """Return the standardized information, (parameters, rows) or (parameters, 1)."""
        scores, group_index = self._compute_weighted_scores(COARSE_RULE, values, constants)
        return np.asarray(np.einsum("gpn,gpn->pg", scores, scores).take(group_index, axis=1))

    def _compute_weighted_scores(
        self, rule: Quadrature, values: Sequence[Floats], constants: Mapping[str, Floats]
    ) -> tuple[Floats, Ints]:
        """Compute standardized scores at the nodes of `rule`, for groups of similar rows.

        Returns:
            Scores times the roots of their weights, (groups, parameters, nodes), and each row's
            group.
        """
        standard = self.standardize_parameters(values)[2]
        constants, coordinates = self.standardize_constants(values, constants)
        pairs = zip(self.parameters, standard, strict=True)
        coordinates += [p.map_to_grid(value) for p, value in pairs if value.size > 1]
        rows, group_index = _group_rows([each for each in coordinates if each.size > 1])

        def select_rows(array: Floats) -> Floats:
            return (array[rows] if array.size > 1 else array)[:, None]

        columns = list(map(select_rows, standard))
        constants = {name: select_rows(constant) for name, constant in constants.items()}
        with np.errstate(all="ignore"):  # The outermost nodes of an extreme shape can overflow.
            y, weights = self.build_quadrature(rule, *columns, **constants)
            scores = np.empty((len(rows), len(columns), y.shape[-1]))
            for index, score in enumerate(self.compute_gradient(y, *columns, **constants)):
                scores[:, index] = score * np.sqrt(weights)
        return np.where(np.abs(scores) < HUGE, scores, 0.0), group_index


@lru_cache(maxsize=2)  # Consecutive calls in a fit often differ only in location and scale.
def _compute_standard_information(family: Family, *standard: float) -> Floats:
    return family._integrate_squared_scores([np.array([value]) for value in standard], {})


class DerivedFamily(Family):
    """A family that skews or transforms `base`. The base's shape is the last parameter."""

    base: Family

    def has_cusp(self, *values: Floats) -> bool:
        return self.base.has_cusp(*values)

    def smooth_cusp(self, radius: float) -> Family:
        family = copy(self)
        family.base = self.base.smooth_cusp(radius)
        return family


def join_quadratures(*parts: Quadrature) -> Quadrature:
    """Concatenate `parts` on the last axis, and broadcast them on the others."""
    shape = np.broadcast_shapes(*(array.shape[:-1] for part in parts for array in part))
    nodes, weights = (
        np.concatenate([np.broadcast_to(a, (*shape, a.shape[-1])) for a in arrays], axis=-1)
        for arrays in zip(*parts, strict=True)
    )
    return Quadrature(nodes, weights)


def _group_rows(coordinates: Sequence[Floats]) -> tuple[Ints, Ints]:
    """Round `coordinates` to a grid. Return the first row of each cell, and each row's cell."""
    first_rows = group_index = np.zeros(1, dtype=np.int64)
    for values in coordinates:
        cells = np.rint(values * _GRID_DENSITY / min(len(coordinates), _MAX_GRID_DIVISOR))
        key = cells * len(first_rows) + group_index
        _, first_rows, group_index = np.unique(key, return_index=True, return_inverse=True)
    return first_rows, group_index
