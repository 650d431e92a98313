"""The constants of a response's distribution: its trials, and limits of truncation and censoring.

A constant is known, not estimated. Its source is a number, or the name of a column.
"""

from collections.abc import Collection, Mapping

import numpy as np

from forecasting.core.arrays import Floats, Ints
from forecasting.core.errors import InputError
from forecasting.regression.design.columns import ColumnReader, format_rows
from forecasting.regression.families.limited import Censored, Truncated
from forecasting.regression.family import DerivedFamily, DistributionFunctions, Family

type Source = float | str

LIMIT_KINDS = ("truncation", "censoring")
CONSTANT_NAMES = (
    "trials",
    *(f"{kind}_{side}" for kind in LIMIT_KINDS for side in ("lower", "upper")),
)


def read_constants(sources: Mapping[str, Source], columns: ColumnReader) -> dict[str, Floats]:
    """Return each of `sources` in the rows of `columns`, (rows,) or (1,). A limit may be NaN.

    Raises:
        InputError: A column is absent, or has an invalid number of trials.
    """
    constants = {}
    for name, source in sources.items():
        if not isinstance(source, str):
            constants[name] = np.full(1, source, dtype=np.float64)
        elif name != "trials":
            constants[name] = columns.read_limits(source)
        else:
            constants[name] = trials = columns.read_numbers(source)
            if (mask := (trials < 1) | (trials != np.floor(trials))).any():
                raise InputError(
                    f"Column {source!r} gives the trials, so it needs integers from 1, but it is "
                    f"{trials[mask][0]:g} in {format_rows(mask)}."
                )
    return constants


def complete_limits(constants: Mapping[str, Floats], is_discrete: bool) -> dict[str, Floats]:
    """Give each kind of limit in `constants` both sides: infinite where absent or NaN.

    If `is_discrete`, a limit becomes the nearest count that it includes.
    """
    completed = dict(constants)
    for kind in LIMIT_KINDS:
        if any(name.startswith(kind) for name in constants):
            for side, absent in (("lower", -np.inf), ("upper", np.inf)):
                limit = constants.get(f"{kind}_{side}", np.full(1, absent))
                if is_discrete:
                    # A censoring limit includes the values beyond it.
                    rounds_up = (side == "lower") == (kind == "truncation")
                    limit = np.ceil(limit) if rounds_up else np.floor(limit)
                completed[f"{kind}_{side}"] = np.where(np.isnan(limit), absent, limit)
    return completed


def get_limits(constants: Mapping[str, Floats], kind: str) -> tuple[Floats, Floats]:
    """Return the limits of `kind` in the completed `constants`; infinite if it has none."""
    infinity = np.full(1, np.inf)
    return constants.get(f"{kind}_lower", -infinity), constants.get(f"{kind}_upper", infinity)


def censor_response(y: Floats, constants: Mapping[str, Floats]) -> Floats:
    """Return `y` as recorded: within the censoring limits of the completed `constants`."""
    return y.clip(*get_limits(constants, "censoring"))


def apply_limits[F: DistributionFunctions](family: F, names: Collection[str]) -> F | Family:
    """Return `family`, truncated and then censored if the constants' `names` have such limits."""
    limited: F | Family = family
    for wrapper in (Truncated, Censored):
        if any(name.startswith(wrapper.kind) for name in names):
            limited = wrapper(limited)
    return limited


def bind_constants(
    family: Family, sources: Mapping[str, Source], columns: ColumnReader, y: Floats
) -> Family:
    """Return `family` with the constants of the training rows `columns` and `y`, for a solver."""
    if not sources:
        return family
    constants = read_constants(sources, columns)
    for name, sign in (("censoring_lower", -1), ("censoring_upper", 1)):
        if name in constants and np.isnan(constants[name]).any():
            constants[name] = sign * _impute_limits(sign * y, sign * constants[name])
    constants = complete_limits(constants, family.support.discrete)
    return BoundFamily(apply_limits(family, constants), constants)


def _impute_limits(y: Floats, limits: Floats) -> Floats:
    """Draw each missing upper limit from the Kaplan-Meier distribution of those above its `y`.

    The likelihood is unchanged. The Fisher information is not: without a limit, a row that happened
    to escape censoring would count as if it had been certain to.
    """
    is_censored = y >= limits
    order = np.lexsort((~is_censored, y))
    survival = np.cumprod(1 - is_censored[order] / np.arange(len(y), 0, -1))
    targets = survival * np.random.default_rng(0).random(len(y))
    drawn = np.empty(len(y))
    drawn[order] = np.append(y[order], np.inf)[np.searchsorted(-survival, -targets, side="right")]
    return np.where(np.isnan(limits), drawn, limits)


class BoundFamily(DerivedFamily):
    """`base` with fixed `constants`, each (rows,) or (1,), so that it takes only parameters."""

    def __init__(self, base: Family, constants: dict[str, Floats]) -> None:
        self.base, self.constants, self.name = base, constants, base.name
        self.parameters, self.support, self.orthogonal = (
            base.parameters,
            base.support,
            base.orthogonal,
        )

    def log_density(self, y: Floats, *values: Floats) -> Floats:
        return self.base.log_density(y, *values, **self.constants)

    def cdf(self, y: Floats, *values: Floats) -> Floats:
        return self.base.cdf(y, *values, **self.constants)

    def quantile(self, p: Floats, *values: Floats) -> Floats:
        return self.base.quantile(p, *values, **self.constants)

    def mean(self, *values: Floats) -> Floats:
        return self.base.mean(*values, **self.constants)

    def compute_gradient(self, y: Floats, *values: Floats) -> tuple[Floats, ...]:
        return self.base.compute_gradient(y, *values, **self.constants)

    def information(self, *values: Floats) -> tuple[Floats, ...]:
        return self.base.information(*values, **self.constants)

    def compute_score_correlations(self, *values: Floats) -> tuple[Floats, Ints]:
        return self.base.compute_score_correlations(*values, **self.constants)

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        return self.list_starts(y, weights)[0]

    def list_starts(self, y: Floats, weights: Floats) -> list[tuple[float, ...]]:
        return self.base.list_starts(y / self.constants.get("trials", 1), weights)
