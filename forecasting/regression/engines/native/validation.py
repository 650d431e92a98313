"""Select smoothness by validation global deviance (VGD), instead of marginal likelihood."""

import numpy as np
lazy from scipy.optimize import minimize

from forecasting.core.arrays import Floats
from forecasting.core.errors import InputError
from forecasting.regression.engines.native.kernels import SMOOTHING_RANGE
from forecasting.regression.engines.native.solver import ScoringSolver
from forecasting.regression.engines.options import SolverOptions

_MAX_EVALUATIONS = 60


def select_smoothing_by_validation(solver: ScoringSolver, options: SolverOptions) -> None:
    """Fix the estimated smoothing parameters at the values that best predict the last rows.

    The search starts from the Fellner-Schall estimate. The coefficients' derivative with respect to
    log lambda_j is -(X'WX + S)^-1 lambda_j S_j beta, so one extra solve gives the whole gradient.

    Args:
        solver: An initialized solver, whose blocks are updated in place.
        options: `validation` is the fraction of the rows that is held out.

    Raises:
        InputError: The training rows or the held-out rows would be empty.
    """
    family, blocks, y, tolerance = solver.family, solver.blocks, solver.y, options.tolerance
    held_out = np.arange(len(y)) >= round(len(y) * (1 - options.validation))
    if held_out.all() or not held_out.any():
        raise InputError(f"{len(y)} rows are too few to hold out {options.validation:g} of them.")
    estimated_mask = np.concatenate([block.estimated_mask for block in blocks])
    if not estimated_mask.any():
        return
    training = ScoringSolver(family, blocks, y, solver.weights * ~held_out, tolerance / 10)
    training.maximize_objective(options.max_iterations)
    smoothing = np.concatenate([block.smoothing for block in blocks])
    block_ends = np.cumsum([len(block.smoothing) for block in blocks])[:-1]
    trials: list[tuple[float, Floats]] = []

    def set_smoothing(log_smoothing: Floats) -> None:
        smoothing[estimated_mask] = np.exp(log_smoothing)
        for block, values in zip(blocks, np.split(smoothing, block_ends), strict=True):
            block.smoothing, block.estimated_mask = values.copy(), np.zeros(len(values), dtype=bool)

    def compute_loss(log_smoothing: Floats) -> tuple[float, Floats]:
        set_smoothing(log_smoothing)
        training.maximize_objective(options.max_iterations)
        validation = ScoringSolver(family, blocks, y, solver.weights * held_out, tolerance)
        adjoints = training.split_vector(training.compute_newton_step(validation.compute_score()))
        gradient = [
            block.smoothing * (block.matrix.penalties @ (adjoint * block.coefficients))
            for block, adjoint in zip(blocks, adjoints, strict=True)
        ]
        trials.append((-validation.log_likelihood, log_smoothing.copy()))
        # Relative to the first loss, so that the stopping rule ignores the response's units.
        return trials[-1][0] - trials[0][0], np.concatenate(gradient)[estimated_mask]

    initial = np.log(smoothing[estimated_mask])
    bounds = [np.log(SMOOTHING_RANGE)] * len(initial)
    stopping = {"maxfun": _MAX_EVALUATIONS, "ftol": tolerance / 10, "gtol": tolerance}
    minimize(compute_loss, initial, jac=True, bounds=bounds, options=stopping)
    set_smoothing(min(trials, key=lambda trial: trial[0])[1])
