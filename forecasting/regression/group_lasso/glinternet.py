"""The glinternet engine: solve a problem in R, and convert the coefficients to our design."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.errors import FeedercastError
from forecasting.regression.group_lasso.design import GroupDesign
from forecasting.regression.group_lasso.kernels import INDICATORS, LINEAR, SLOPES
from forecasting.regression.group_lasso.problem import Problem
from forecasting.regression.group_lasso.solver import Iterate, PathSolver
from forecasting.regression.r_calls import call_r

# glinternet 1.0.12 can crash where lambda halves in one step, so longer steps are subdivided.
MIN_LAMBDA_RATIO = 0.6
INSERTED_LAMBDA_RATIO = 0.7
NULL_MODEL_MARGIN = 1e-9  # A penalty this close to `max_penalty`, relatively, selects nothing.


def is_glinternet_installed() -> bool:
    """Return whether R has the glinternet package."""
    return call_r("packages", "versions", packages=["glinternet"]).value["glinternet"] is not None


def solve_path_in_r(problem: Problem, solver: PathSolver, lambdas: Floats) -> Iterator[Iterate]:
    """Yield glinternet's solution at each lambda.

    Args:
        problem: The data and the allowed pairs.
        solver: Supplies the design, the null model and the tolerance; it solves nothing here.
        lambdas: Positive and decreasing.

    Raises:
        FeedercastError: R or glinternet is not installed.
    """
    if not is_glinternet_installed():
        raise FeedercastError(
            "The R package glinternet is not installed. `feedercast setup-r` installs it where "
            "CRAN can be reached. The native engine solves the same problem without it."
        )
    design, row_count = solver.design, len(problem.y)
    groups = design.groups
    # glinternet never solves its first lambda, and can hang on a later one that selects nothing.
    # It therefore receives the lambda of the null model, and then only smaller ones.
    requested = lambdas[row_count * lambdas < solver.max_penalty * (1 - NULL_MODEL_MARGIN)]
    yield from [solver.null_model] * (len(lambdas) - len(requested))
    if not len(requested):
        return
    grid = _refine_grid(np.append(solver.max_penalty / row_count, requested))
    steps = call_r(
        "glinternet",
        "fit_path",
        x=problem.x.T,
        y=problem.y,
        level_counts=design.level_counts,
        pairs=problem.pairs + 1 if len(problem.pairs) else None,
        lambdas=grid,
        family=problem.family,
        tolerance=solver.tolerance,
    ).value
    group_index = {pair: g for g, pair in enumerate(zip(groups.first, groups.second, strict=True))}
    for step in compress(steps, np.isin(grid, requested)):
        beta, remaining = np.zeros(groups.start[-1]), step["coefficients"][1:]
        for pair in zip(step["first"] - 1, step["second"] - 1, strict=True):
            g = group_index[pair]
            raw, remaining = np.split(remaining, [groups.start[g + 1] - groups.start[g]])
            beta[groups.start[g] : groups.start[g + 1]] = _convert_coefficients(design, g, raw)
        effects = design.sum_effects(solver.rows, beta)
        intercept = float(np.mean(step["link"] - effects))
        yield Iterate(intercept=intercept, beta=beta, eta=intercept + effects)


def _refine_grid(lambdas: Floats) -> Floats:
    """Insert lambdas until no ratio of consecutive values is below `MIN_LAMBDA_RATIO`."""
    grid = [lambdas[0]]
    for value in lambdas[1:]:
        while value < MIN_LAMBDA_RATIO * grid[-1]:
            grid.append(INSERTED_LAMBDA_RATIO * grid[-1])
        grid.append(value)
    return np.array(grid)


def _convert_coefficients(design: GroupDesign, g: int, raw: Floats) -> Floats:
    """Convert the coefficients of group `g` from raw columns to centered and scaled ones."""
    groups, means, scales = design.groups, design.means, design.scales
    kind, j, k = groups.kind[g], groups.first[g], groups.second[g]
    if kind == INDICATORS:
        centered, units = raw[:, None], [1.0]
    elif kind == LINEAR:
        centered, units = raw[:, None], [scales[j]]
    elif kind == SLOPES:
        constants, slopes = raw.reshape(2, -1)
        centered, units = np.column_stack([constants + slopes * means[k], slopes]), [1.0, scales[k]]
    else:
        centered = raw + raw[2] * np.array([means[k], means[j], 0])
        units = [scales[j], scales[k], scales[j] * scales[k]]
    scale = groups.scale[g, : len(units)] * units
    return np.asarray(np.divide(centered, scale, np.zeros_like(centered), where=scale > 0)).ravel()
