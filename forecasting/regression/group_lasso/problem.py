"""The group lasso's input: a validated table, a response with its loss, and the allowed pairs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.errors import InputError
from forecasting.regression.design.columns import ColumnReader, Table, format_rows
from forecasting.regression.sample import read_sample

# Keeps the Newton weights invertible. It shortens steps and does not move the optimum.
MIN_BINOMIAL_WEIGHT = 1e-8


class Loss(Protocol):
    """A family's negative log likelihood under its canonical link, up to a constant.

    `eta` is the linear predictor. Every method is elementwise.
    """

    is_quadratic: bool

    def apply_link(self, mean: float) -> float: ...

    def compute_mean(self, eta: Floats) -> Floats: ...

    def compute_weights(self, mean: Floats) -> Floats: ...

    def compute_losses(self, y: Floats, eta: Floats) -> Floats: ...


class SquaredErrorLoss:
    """Half the squared error."""

    is_quadratic = True

    def apply_link(self, mean: float) -> float:
        return mean

    def compute_mean(self, eta: Floats) -> Floats:
        return eta

    def compute_weights(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def compute_losses(self, y: Floats, eta: Floats) -> Floats:
        return (y - eta) ** 2 / 2


class LogisticLoss:
    """The log loss of a response that is 0 or 1."""

    is_quadratic = False

    def apply_link(self, mean: float) -> float:
        return float(logit(mean))

    def compute_mean(self, eta: Floats) -> Floats:
        return np.asarray(expit(eta))

    def compute_weights(self, mean: Floats) -> Floats:
        return np.maximum(mean * (1 - mean), MIN_BINOMIAL_WEIGHT)

    def compute_losses(self, y: Floats, eta: Floats) -> Floats:
        return np.logaddexp(0, eta) - y * eta


LOSSES: Mapping[str, Loss] = frozendict(gaussian=SquaredErrorLoss(), binomial=LogisticLoss())


@dataclass(frozen=True, kw_only=True)
class VariableEncoder:
    """The names of the variables, and the levels of those that are factors."""

    names: tuple[str, ...]
    factor_levels: Mapping[str, tuple[str, ...]]

    @property
    def level_counts(self) -> Ints:
        """The number of levels of each variable; 1 for a numeric variable."""
        return np.array([len(self.factor_levels.get(name, [""])) for name in self.names])

    def encode_columns(self, columns: ColumnReader) -> Floats:
        """Return numeric values and level codes, shape (variables, rows).

        Raises:
            InputError: A column or value is missing, or a level was not fitted.
        """
        return np.array([self._encode_column(columns, name) for name in self.names], dtype=float)

    def _encode_column(self, columns: ColumnReader, name: str) -> Floats | Ints:
        if name not in self.factor_levels:
            return columns.read_numbers(name)
        levels, codes = columns.read_levels(name)
        fitted_codes = {level: code for code, level in enumerate(self.factor_levels[name])}
        if unknown := [level for level in levels if level not in fitted_codes]:
            raise InputError(f"Column {name!r} has the level {unknown[0]!r}, which was not fitted.")
        return np.array([fitted_codes[level] for level in levels], dtype=np.int64)[codes]


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The input of either engine.

    Attributes:
        encoder: Encodes new data in the same way as `x`.
        x: Numeric values and level codes, shape (variables, rows).
        y: The response, shape (rows,).
        pairs: The variable indices of each allowed interaction, shape (pairs, 2).
        family: A key of `LOSSES`.
    """

    encoder: VariableEncoder
    x: Floats
    y: Floats
    pairs: Ints
    family: str

    def __post_init__(self) -> None:
        if self.family not in LOSSES:
            raise InputError(f"family must be {' or '.join(LOSSES)}, not {self.family!r}.")
        if self.family == "binomial" and (invalid := ~np.isin(self.y, (0, 1))).any():
            raise InputError(f"A binomial y must be 0 or 1, and is not in {format_rows(invalid)}.")
        if np.ptp(self.y) == 0:
            raise InputError(f"The response is constant at {self.y[0]:g} in the rows to be fitted.")

    def select_rows(self, row_mask: Bools) -> Self:
        """Return the same problem on the rows where `row_mask` is true."""
        return replace(self, x=self.x[:, row_mask], y=self.y[row_mask])


def read_problem(
    data: Table,
    y: ArrayLike,
    *,
    family: str = "gaussian",
    factors: Collection[str] = (),
    candidates: Collection[str] | None = None,
    pairs: Iterable[tuple[str, str]] | None = None,
) -> Problem:
    """Define the regression of `y` on every column of `data` and on pairs of columns.

    Args:
        data: A DataFrame, or a mapping of column names to arrays.
        y: The response, shape (rows,).
        family: "gaussian", or "binomial" for a response of 0 and 1.
        factors: Numeric columns to treat as factors. Text and categorical columns always are.
        candidates: Allow only pairs that include one of these columns. Empty: main effects only.
        pairs: Allow exactly these pairs. Excludes `candidates`.

    Raises:
        InputError: A value is missing, a column is unknown, or `y` is constant or does not suit
            `family`.
    """
    names = tuple(data)
    if not names:
        raise InputError("data has no columns.")
    columns, response, _ = read_sample(data, y, None)
    _find_column_indices(factors, names)  # Raises for an unknown name.
    factor_levels = {
        name: tuple(columns.read_levels(name)[0])
        for name in names
        if name in factors or columns.is_factor(name)
    }
    encoder = VariableEncoder(names=names, factor_levels=factor_levels)
    allowed_pairs = _list_allowed_pairs(names, candidates, pairs)
    x = encoder.encode_columns(columns)
    return Problem(encoder=encoder, x=x, y=response, pairs=allowed_pairs, family=family)


def _list_allowed_pairs(
    names: tuple[str, ...],
    candidates: Collection[str] | None,
    pairs: Iterable[tuple[str, str]] | None,
) -> Ints:
    if pairs is None:
        all_pairs = np.column_stack(np.triu_indices(len(names), 1))
        indices = _find_column_indices(names if candidates is None else candidates, names)
        return np.asarray(all_pairs[np.isin(all_pairs, indices).any(axis=1)])
    if candidates is not None:
        raise InputError("Pass either candidates or pairs, not both.")
    unique_pairs = set()
    for pair in pairs:
        if isinstance(pair, str) or len(pair) != 2 or pair[0] == pair[1]:
            raise InputError(f"Each item of pairs must name two different columns, not {pair!r}.")
        unique_pairs.add(tuple(sorted(_find_column_indices(pair, names))))
    return np.array(sorted(unique_pairs), dtype=np.int64).reshape(-1, 2)


def _find_column_indices(requested: Collection[str], names: tuple[str, ...]) -> list[int]:
    if isinstance(requested, str):
        raise InputError(f"Expected a list of columns, such as [{requested!r}], not a string.")
    if unknown := [name for name in requested if name not in names]:
        available = ", ".join(map(str, names))
        raise InputError(f"There is no column {unknown[0]!r}. The data has: {available}.")
    return [names.index(name) for name in requested]
