"""Each term's effect on the location and scale of a forecaster's regressions, as a long table."""

from typing import Any

import numpy as np

from forecasting.models.protocols import Forecaster, get_regressions
from forecasting.regression.design.columns import ColumnReader
from forecasting.regression.design.sparse import Design
from forecasting.regression.fit import FittedTerm

PARAMETER_ROLES = {"mu": "location", "sigma": "scale"}
GRID_STRIDE = 3  # A model has a hundred terms, and a third of each grid draws a smooth line.
SURFACE_SLICE_LEVELS = (0.15, 0.5, 0.85)


def build_effect_rows(forecaster: Forecaster) -> dict[str, np.ndarray]:
    """Return the columns fit, parameter, link, term, variable, value, level and effect.

    A smooth gives a curve of `effect`, on the link scale, against the `value` of its `variable`,
    for each `level` of its other inputs. Any other term has no variable, and gives an effect for
    each level of a factor, or for one unit of each column. Without regressions the result is empty.
    """
    parts = [
        {"fit": label, "parameter": role, "link": fit.predictors[parameter].link, "term": name}
        | _evaluate_term(term)
        for label, fit in get_regressions(forecaster).items()
        for parameter, role in PARAMETER_ROLES.items()
        if parameter in fit.predictors
        for name, term in fit.predictors[parameter].terms.items()
    ]
    return {
        column: np.concatenate([_broadcast_column(p[column], len(p["effect"])) for p in parts])
        for column in (parts[0] if parts else ())
    }


def _broadcast_column(value: Any, row_count: int) -> np.ndarray:
    return np.full(row_count, value, object if isinstance(value, str | list) else float)


def _evaluate_term(term: FittedTerm) -> dict[str, Any]:
    basis, grid = (
        term.basis,
        {name: np.asarray(values) for name, values in term.build_grid().items()},
    )
    row_count = len(next(iter(grid.values())))
    mask = np.ones(row_count, bool)
    labels = [grid[factor.column].astype(str) for factor in basis.factors]
    if len(basis.slopes) > 1 or not (basis.ranges or basis.factors):
        names = [":".join(slope.columns) for slope in basis.slopes]
        labels.append(np.repeat(names, row_count // len(names)))
    variable, *other_variables = basis.ranges or [""]
    if variable and not other_variables:
        values = grid[variable]
        mask &= np.isin(values, np.unique(values)[::GRID_STRIDE])
    for name in other_variables:
        values = grid[name]
        mask &= np.isin(values, np.quantile(values, SURFACE_SLICE_LEVELS, method="nearest"))
        labels.append(np.array([f"{name} {value:.3g}" for value in values.tolist()]))
    grid = {name: values[mask] for name, values in grid.items()}
    levels = zip(*(label[mask].tolist() for label in labels), strict=True)
    return {
        "variable": variable,
        "value": grid[variable] if variable else np.nan,
        "level": list(map(", ".join, levels)) or "",
        "effect": Design([basis], ColumnReader(grid)).to_dense() @ term.coefficients,
    }
