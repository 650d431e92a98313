"""Refine a fit whose density has a cusp at y = mu, where Fisher scoring stalls.

Such a likelihood has a local maximum wherever mu passes through some of the rows. This module uses
continuation: it smooths the cusp, and tracks the optimum while the smoothing radius decreases. At a
small tolerance, it also restarts from nearby points.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression.engines.native.solver import MIN_INFORMATION, ScoringSolver

_RADII = 3.0 ** np.arange(1, -20, -1)
_RESTART_RADII = _RADII[6::2]  # A larger radius would lead every restart to the same maximum.
_RESTART_TOLERANCE = 1e-3  # A nearby maximum gains a few hundredths of log likelihood at most.
_RESTART_PAIR_COUNT = 3
_RESTART_STANDARD_ERRORS = 2
_MIN_RELATIVE_RESIDUAL = 1e-12


class _LocalMaximum(NamedTuple):
    objective: float
    coefficients: list[Floats]
    converged: bool


class _ReweightingSolver(ScoringSolver):
    """Weights a row by its score for mu over its residual, as in least absolute deviations."""

    def compute_row_information(self, values: Sequence[Floats]) -> Iterator[Floats]:
        mu, *others = values
        block, compute_gradient = self.blocks[0], self.family.compute_gradient
        # A row on the cusp has a zero residual, so it is perturbed.
        perturbed = mu + _MIN_RELATIVE_RESIDUAL * (np.abs(mu) + block.matrix.unit)
        y = np.where(self.y == mu, perturbed, self.y)
        score = compute_gradient(y, *values)[0] - compute_gradient(mu, mu, *others)[0]
        informations = super().compute_row_information(values)
        next(informations)
        weights = self.weights * np.abs(score / (y - mu))
        yield weights * block.link.derivative(mu) ** 2 + MIN_INFORMATION
        yield from informations

    def linearize_likelihood(self, max_drift: float) -> Floats:
        # A few rows have most of the weight, so a small mean drift does not make X'WX accurate.
        return super().linearize_likelihood(0.0)


def refine_cusp_fit(solver: ScoringSolver, max_iterations: int) -> bool:
    """Improve the coefficients in `solver`, with its smoothing parameters held fixed.

    Args:
        solver: A solver that has run; it is updated in place.
        max_iterations: The iteration limit at each radius.

    Returns:
        Whether the coefficients converged.
    """
    for block in solver.blocks:
        block.fix_smoothing()
    best = _run_continuation(solver, _RADII, max_iterations)
    _reset_solver(solver, best.coefficients)
    if solver.tolerance <= _RESTART_TOLERANCE:
        for start in _sample_restarts(solver):
            with suppress(FloatingPointError):  # The likelihood may overflow at a restart.
                _reset_solver(solver, start)
                candidate = _run_continuation(solver, _RESTART_RADII, max_iterations)
                if candidate.converged and candidate.objective > best.objective:
                    best = candidate
        _reset_solver(solver, best.coefficients)
    return best.converged


def _run_continuation(
    solver: ScoringSolver, radii: Iterable[float], max_iterations: int
) -> _LocalMaximum:
    """Maximize at each of `radii` in turn, and return the best point by the exact objective."""
    blocks, converged = solver.blocks, False
    best_objective, best_coefficients = solver.compute_objective(), [b.coefficients for b in blocks]
    for radius in radii:
        family = solver.family.smooth_cusp(radius)
        stage = _ReweightingSolver(family, blocks, solver.y, solver.weights, solver.tolerance)
        converged = stage.maximize_objective(max_iterations)
        solver.iteration_count += stage.iteration_count
        objective = solver.compute_objective()
        if objective > best_objective:
            best_objective, best_coefficients = objective, [block.coefficients for block in blocks]
        elif not converged:
            # At a large radius the density is far from normalized, and its optimum can diverge.
            _reset_solver(solver, best_coefficients)
            continue
        if objective - stage.compute_objective() < 10 * solver.tolerance:
            break
    return _LocalMaximum(best_objective, best_coefficients, converged)


def _sample_restarts(solver: ScoringSolver) -> list[list[Floats]]:
    """Draw antithetic pairs of coefficients around the current ones."""
    blocks, rng, starts = solver.blocks, np.random.default_rng(0), []
    roots = [block.compute_covariance_root() for block in blocks]
    for _ in range(_RESTART_PAIR_COUNT):
        steps = [rng.normal(0, _RESTART_STANDARD_ERRORS, len(root)) @ root for root in roots]
        for sign in (1, -1):
            pairs = zip(blocks, steps, strict=True)
            starts.append([b.coefficients + b.project_step(sign * step) for b, step in pairs])
    return starts


def _reset_solver(solver: ScoringSolver, coefficients: Sequence[Floats]) -> None:
    for block, values in zip(solver.blocks, coefficients, strict=True):
        block.set_coefficients(values)
    solver.log_likelihood = solver.compute_log_likelihood(solver.predictors)
    solver.linearize_likelihood(0.0)  # The edf and covariances need the Fisher information.
