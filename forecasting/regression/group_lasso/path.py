"""Fit the group lasso over a grid of lambdas, with either engine."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from forecasting.core.arrays import Floats
from forecasting.core.errors import InputError
from forecasting.regression.design.columns import ColumnReader, Table, read_finite_numbers
from forecasting.regression.group_lasso.design import RELATIVE_ROUNDING_ERROR, GroupDesign
from forecasting.regression.group_lasso.glinternet import solve_path_in_r
from forecasting.regression.group_lasso.problem import LOSSES, Problem, VariableEncoder
from forecasting.regression.group_lasso.solver import PathSolver

ENGINES = ("native", "glinternet")


class SelectedTerms(NamedTuple):
    """The terms of one model. Both variables of every pair are among the main effects."""

    main: tuple[str, ...]
    pairs: tuple[tuple[str, ...], ...]

    @property
    def labels(self) -> list[str]:
        """The main effects, and then each pair as "first:second"."""
        return [*self.main, *map(":".join, self.pairs)]


@dataclass(frozen=True, kw_only=True)
class Path:
    """One model for each lambda. A `step` is an index into `lambdas`.

    Attributes:
        lambdas: Decreasing, shape (steps,).
        intercepts: Shape (steps,).
        coefficients: Of the design's scaled columns; sparse, shape (steps, coefficients).
        objective: The mean loss plus lambda times the sum of the groups' norms, shape (steps,).
    """

    encoder: VariableEncoder
    family: str
    design: GroupDesign
    lambdas: Floats
    intercepts: Floats
    coefficients: sparse.csr_array
    objective: Floats

    def predict(self, data: Table) -> Floats:
        """Return the mean of the response for `data`, shape (rows, steps).

        Raises:
            InputError: A column or value is missing, or a level was not fitted.
        """
        x = self.encoder.encode_columns(ColumnReader(data))
        return LOSSES[self.family].compute_mean(self.compute_linear_predictor(x))

    def compute_linear_predictor(self, x: Floats) -> Floats:
        """Return the linear predictor, (rows, steps), for the encoded `x`, (variables, rows)."""
        rows, steps = self.design.standardize_rows(x), range(len(self.lambdas))
        effects = [self.design.sum_effects(rows, self._get_coefficients(step)) for step in steps]
        return np.asarray(np.column_stack(effects) + self.intercepts)

    def norms(self, step: int) -> dict[tuple[str, ...], float]:
        """Return the norm of each active group at `step`, by its variables, largest first."""
        norms, groups = self.design.compute_norms(self._get_coefficients(step)), self.design.groups
        norms_by_term = {}
        for g in sorted(np.flatnonzero(norms), key=lambda g: -norms[g]):
            indices = sorted({groups.first[g], groups.second[g]} - {-1})
            norms_by_term[tuple(self.encoder.names[j] for j in indices)] = float(norms[g])
        return norms_by_term

    def selection(self, step: int) -> SelectedTerms:
        """Return the terms at `step`: main effects in column order, pairs by decreasing norm."""
        active_terms = self.norms(step)
        active_names = {*term for term in active_terms}
        main = tuple(name for name in self.encoder.names if name in active_names)
        return SelectedTerms(main, tuple(term for term in active_terms if len(term) == 2))

    def entries(self) -> pd.DataFrame:
        """Return each `term` that is ever selected, with the `step` and `lambda` of its entry."""
        entry_steps: dict[str, int] = {}
        for step in range(len(self.lambdas)):
            for label in self.selection(step).labels:
                entry_steps.setdefault(label, step)
        terms, steps = list(entry_steps), list(entry_steps.values())
        return pd.DataFrame({"term": terms, "step": steps, "lambda": self.lambdas[steps]})

    def _get_coefficients(self, step: int) -> Floats:
        return np.asarray(self.coefficients[[step]].toarray()[0])


def fit_path(
    problem: Problem,
    lambdas: ArrayLike | None = None,
    *,
    steps: int = 50,
    ratio: float = 0.01,
    engine: str = "native",
    tolerance: float = 1e-6,
) -> Path:
    """Minimize the mean loss plus lambda times the sum of the groups' norms, for each lambda.

    Args:
        problem: The result of `read_problem`.
        lambdas: Positive and strictly decreasing. The default is a geometric sequence that starts
            at lambda_max, the smallest lambda that selects nothing.
        steps: The length of the default sequence.
        ratio: The last value of the default sequence, as a fraction of lambda_max.
        engine: "native", or "glinternet" for the R package.
        tolerance: The allowed violation of any group's optimality condition, as a fraction of
            lambda_max; for glinternet, as a fraction of the current lambda.

    Raises:
        InputError: An argument is out of range, or no group is correlated with the response.
        FitError: The native solver did not converge.
        FeedercastError: `engine` is "glinternet" and that package is not installed.
    """
    if engine not in ENGINES:
        raise InputError(f"engine must be {' or '.join(ENGINES)}, not {engine!r}.")
    if steps < 2 or not 0 < ratio < 1 or not 0 < tolerance < 1:
        raise InputError(
            "steps must be at least 2, and ratio and tolerance between 0 and 1; "
            f"got {steps=}, {ratio=} and {tolerance=}."
        )
    y, row_count, solver = problem.y, len(problem.y), PathSolver(problem, tolerance)
    if lambdas is None:
        if solver.max_penalty <= RELATIVE_ROUNDING_ERROR * np.linalg.norm(y - y.mean()):
            raise InputError("No variable or pair is correlated with the response.")
        lambdas = solver.max_penalty / row_count * np.geomspace(1, ratio, steps)
    grid = read_finite_numbers(lambdas, "lambdas")
    if not len(grid) or grid[-1] <= 0 or (np.diff(grid) >= 0).any():
        raise InputError(f"lambdas must be positive and strictly decreasing, not {grid}.")

    penalties = row_count * grid
    if engine == "native":
        solutions = solver.solve_path(penalties)
    else:
        solutions = solve_path_in_r(problem, solver, grid)
    intercepts, coefficients, objectives = [], [], []
    for solution, penalty in zip(solutions, penalties, strict=True):
        intercepts.append(solution.intercept)
        coefficients.append(sparse.csr_array(solution.beta[None]))
        objectives.append(solver.compute_objective(solution, penalty))
    return Path(
        encoder=problem.encoder,
        family=problem.family,
        design=solver.design,
        lambdas=grid,
        intercepts=np.array(intercepts),
        coefficients=sparse.vstack(coefficients, format="csr"),
        objective=np.array(objectives) / row_count,
    )
