"""The model matrix of an unpenalized regression: treatment contrasts, without aliased columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress, product

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.errors import InputError
from forecasting.io.raw import format_names

type TermVariables = tuple[str, ...]
"""One name for a main effect, two for an interaction, and none for the intercept."""

# A column is aliased if its orthogonal component is below this fraction of its norm, as in R's lm.
ALIAS_TOLERANCE = 1e-7
MIN_ALIAS_COEFFICIENT = 1e-6  # A smaller contribution to an aliased column is rounding error.


@dataclass(frozen=True, kw_only=True)
class ContrastColumn:
    """The product of a term's variables. `levels` has each factor's level, and None if numeric."""

    term: TermVariables
    levels: tuple[str | None, ...]

    @property
    def labels(self) -> dict[str, str]:
        """The `term` and `level` cells of a table."""
        level = ":".join(level for level in self.levels if level is not None)
        return {"term": ":".join(self.term) or "intercept", "level": level}

    def compute_values(self, data: pd.DataFrame) -> Floats:
        """Return the column for the rows of `data`, shape (rows,)."""
        values = np.ones(len(data))
        for name, level in zip(self.term, self.levels, strict=True):
            values *= data[name].array if level is None else data[name].array == level
        return values


@dataclass(frozen=True, kw_only=True)
class Contrasts:
    """The columns of a model matrix of full rank.

    Attributes:
        columns: The intercept first.
        norms: Of each column on the training rows.
        aliased: The `term`, `level` and `cause` of each dropped column.
    """

    columns: tuple[ContrastColumn, ...]
    norms: Floats
    aliased: pd.DataFrame

    def build_matrix(self, data: pd.DataFrame) -> Floats:
        """Return the matrix, shape (rows, columns), divided by `norms` to condition it."""
        columns = [column.compute_values(data) for column in self.columns]
        return np.column_stack(columns) / self.norms

    def tabulate_coefficients(self, **scaled: Floats) -> pd.DataFrame:
        """Return each column's labels and the `scaled` arrays, converted to the data's units."""
        labels = pd.DataFrame([column.labels for column in self.columns])
        return labels.assign(**{name: values / self.norms for name, values in scaled.items()})


def list_factors(data: pd.DataFrame) -> list[str]:
    """Return the names of the categorical columns."""
    return list(data.select_dtypes("category"))


def list_levels(column: pd.Series) -> list[str]:
    """Return the levels that occur in a categorical column, in category order."""
    return list(column.cat.remove_unused_categories().cat.categories)


def parse_references(assignments: Iterable[str], data: pd.DataFrame) -> dict[str, str]:
    """Return the reference level of each factor, from `assignments` such as "station=Keystone".

    Raises:
        InputError: The factor is not a categorical column of `data`, or the level does not occur.
    """
    references = {}
    for assignment in assignments:
        name, _, level = (part.strip() for part in assignment.partition("="))
        if name not in list_factors(data):
            raise InputError(f"--reference needs FACTOR=LEVEL, and {name!r} is not a factor.")
        if level not in (levels := list_levels(data[name])):
            raise InputError(
                f"{name} has no level {level!r} in use. It has: {format_names(levels)}."
            )
        references[name] = level
    return references


def build_contrasts(
    data: pd.DataFrame, terms: Iterable[TermVariables], references: Mapping[str, str]
) -> Contrasts:
    """Expand `terms` into columns, and drop each that is a linear combination of earlier ones.

    Factors with more levels come first, so that an attribute of a station is aliased rather than
    the station.

    Args:
        data: The training rows. Factors are categorical.
        terms: The main effects and interactions. The intercept is added.
        references: Each factor's reference level. If absent or without rows, its first level.
    """
    column_levels: dict[str, list[str] | list[None]] = {name: [None] for name in data}
    for name in list_factors(data):
        levels = list_levels(data[name])
        levels.remove(references[name] if references.get(name) in levels else levels[0])
        column_levels[name] = levels
    ordered_terms = sorted(terms, key=lambda term: (len(term), -len(column_levels[term[0]])))

    columns: list[ContrastColumn] = []
    norms, aliased = [], []
    # The QR decomposition of the accepted columns, with Q transposed.
    basis, triangular = np.empty((0, len(data))), np.empty((0, 0))
    for term in [(), *ordered_terms]:
        for combination in product(*(column_levels[name] for name in term)):
            column = ContrastColumn(term=term, levels=combination)
            values = column.compute_values(data)
            if (norm := np.linalg.norm(values)) == 0:
                aliased.append(column.labels | {"cause": "no rows"})
                continue
            projection = basis @ values / norm
            residual = values / norm - projection @ basis
            residual -= (basis @ residual) @ basis  # Gram-Schmidt needs reorthogonalization.
            if (residual_norm := np.linalg.norm(residual)) < ALIAS_TOLERANCE:
                contributes = abs(np.linalg.solve(triangular, projection)) > MIN_ALIAS_COEFFICIENT
                causes = dict.fromkeys(c.labels["term"] for c in compress(columns, contributes))
                aliased.append(column.labels | {"cause": f"determined by {', '.join(causes)}"})
                continue
            columns.append(column)
            norms.append(norm)
            basis = np.vstack([basis, residual / residual_norm])
            triangular = np.pad(triangular, (0, 1))
            triangular[:, -1] = np.append(projection, residual_norm)
    aliased_table = pd.DataFrame(aliased, columns=["term", "level", "cause"], dtype=str)
    return Contrasts(columns=tuple(columns), norms=np.array(norms), aliased=aliased_table)
