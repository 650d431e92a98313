"""Predictive distributions, one for each row."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from forecasting.core.arrays import Floats
from forecasting.core.errors import InputError
from forecasting.regression import special
from forecasting.regression.constants import (
    CONSTANT_NAMES,
    apply_limits,
    censor_response,
    complete_limits,
)
from forecasting.regression.families.r_family import load_r_family
from forecasting.regression.families.registry import AnyFamily, resolve_family
from forecasting.regression.family import MAX_PROBABILITY, SUCCESSES

type Seed = int | np.random.Generator | None

_MIN_PROBABILITY = 1 - MAX_PROBABILITY


@dataclass(frozen=True)
class Distribution:
    """One distribution of a family for each row.

    Rows are the first axis of every argument and result. A scalar applies to all rows, shape
    (rows,) gives each row its own value, and (rows, m) or (1, m) gives a (rows, m) result.
    Methods raise InputError for any other row count, or if `parameters` are not the family's.

    >>> normal = Distribution("NO", {"mu": np.array([0.0, 10.0]), "sigma": np.ones(2)})
    >>> normal.quantiles([0.5, 0.975]).round(2).tolist()
    [[0.0, 1.96], [10.0, 11.96]]

    Attributes:
        family: The family's name in gamlss.dist.
        parameters: Values by parameter name, each (rows,) or a scalar.
        constants: Likewise, any of `trials`, `truncation_lower`, `truncation_upper`,
            `censoring_lower` and `censoring_upper`. A limit is inclusive, and NaN for none.
        uses_r: Whether gamlss.dist evaluates the family even if it is native.
    """

    family: str
    parameters: dict[str, Floats]
    constants: dict[str, Floats] = field(default_factory=dict)
    uses_r: bool = False

    def __len__(self) -> int:
        return np.broadcast(*self.parameters.values(), *self.constants.values()).size

    def __getitem__(self, rows: Any) -> Distribution:
        """Select `rows` by index, slice or mask."""
        parameters, constants = (
            {k: np.atleast_1d(np.broadcast_to(v, len(self))[rows]) for k, v in arrays.items()}
            for arrays in (self.parameters, self.constants)
        )
        return replace(self, parameters=parameters, constants=constants)

    def log_density(self, y: ArrayLike) -> Floats:
        """Return the log density at `y`, or an atom's log probability; -inf outside the support.

        At or beyond a censoring limit, it is the log probability of being censored there.
        """
        y = _convert_to_array(y)
        values, constants = self._align_arrays(y)
        y = censor_response(y, constants)
        return self._expand_rows(self._family.evaluate_log_density(y, *values, **constants))

    def cdf(self, y: ArrayLike) -> Floats:
        """Return P(Y <= `y`)."""
        y = _convert_to_array(y)
        values, constants = self._align_arrays(y)
        return self._expand_rows(self._family.evaluate_cdf(y, *values, **constants))

    def quantile(self, p: ArrayLike) -> Floats:
        """Return the least y whose CDF reaches `p`; at 0 and 1, the bounds of the support.

        Raises:
            InputError: `p` is not between 0 and 1.
        """
        p = _convert_to_array(p)
        if (invalid_mask := ~((p >= 0) & (p <= 1))).any():
            raise InputError(
                f"Quantile levels must lie between 0 and 1; got {p[invalid_mask][0]:g}."
            )
        (values, constants), at_bound = self._align_arrays(p), (p == 0) | (p == 1)
        lower, upper = self._family.compute_bounds(*values, **constants)
        y = self._family.quantile(np.where(at_bound, 0.5, p), *values, **constants)
        return self._expand_rows(np.where(at_bound, np.where(p, upper, lower), y))

    def quantiles(self, levels: ArrayLike) -> Floats:
        """Return every row's quantiles at the same probabilities `levels`, (rows, levels)."""
        return self.quantile(np.reshape(levels, (1, -1)))

    def mean(self) -> Floats:
        """Return the expected value, (rows,); infinite or NaN where it does not exist."""
        values, constants = self._align_arrays(np.zeros(1))
        return self._expand_rows(np.array(self._family.mean(*values, **constants)))

    def sample(self, draws: int, seed: Seed = None) -> Floats:
        """Return independent draws, (rows, `draws`), using `seed`, an integer or a generator."""
        rng = np.random.default_rng(seed)
        return self.quantile(rng.uniform(_MIN_PROBABILITY, 1, (len(self), draws)))

    def pit(self, y: ArrayLike, seed: Seed = 0) -> Floats:
        """Return the probability integral transform, which is uniform under a correct model.

        Args:
            y: The observed response.
            seed: Seeds the uniform draw across any jump of the CDF at `y`.
        """
        y = _convert_to_array(y)
        y = censor_response(y, self._align_arrays(y)[1])
        upper = self.cdf(y)
        if not self._family.has_atoms:
            return upper
        lower = self.cdf(self._family.support.step_below(y))
        return lower + (upper - lower) * np.random.default_rng(seed).random(upper.shape)

    def quantile_residuals(self, y: ArrayLike, seed: Seed = 0) -> Floats:
        """Return the normal scores of `pit(y, seed)`, which are limited to about ±8.2."""
        return special.ndtri(self.pit(y, seed).clip(_MIN_PROBABILITY, MAX_PROBABILITY))

    @property
    def _family(self) -> AnyFamily:
        family: AnyFamily = (load_r_family if self.uses_r else resolve_family)(self.family)
        return apply_limits(family, self.constants)

    def _align_arrays(self, argument: Floats) -> tuple[list[Floats], dict[str, Floats]]:
        """Shape the parameters and constants to broadcast against `argument`.

        One that is the same in all rows has a single row.
        """
        support, names = self._family.support, [p.name for p in self._family.parameters]
        valid = [name for name in CONSTANT_NAMES if name != "trials" or support is SUCCESSES]
        if unknown := set(self.constants).difference(valid):
            raise InputError(
                f"Family {self.family} takes the constants {', '.join(valid)}; got {min(unknown)}."
            )
        if set(names) != set(self.parameters):
            raise InputError(
                f"Family {self.family} has the parameters {', '.join(names)}; "
                f"got {', '.join(self.parameters)}."
            )
        if len(self) != 1 and len(argument) not in (1, len(self)):
            raise InputError(
                f"Got {len(argument)} values for {len(self)} rows. "
                "For a grid that all rows share, pass shape (1, m)."
            )

        def align_array(values: Floats) -> Floats:
            array = np.asarray(values, dtype=float).reshape((-1,) + (1,) * (argument.ndim - 1))
            return array[:1] if (array == array[:1]).all() else array

        constants = {name: align_array(values) for name, values in self.constants.items()}
        values = [align_array(self.parameters[name]) for name in names]
        return values, complete_limits(constants, support.discrete)

    def _expand_rows(self, result: Floats) -> Floats:
        """Repeat a result that constant parameters have reduced to a single row."""
        row_count = len(result) if len(self) == 1 else len(self)
        return result if len(result) == row_count else np.repeat(result, row_count, axis=0)


def _convert_to_array(values: ArrayLike) -> Floats:
    return np.atleast_1d(np.asarray(values, dtype=np.float64))
