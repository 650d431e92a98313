"""Restricted maximum likelihood (REML), which keeps the scale from collapsing in small samples.

A residual is too small by its row's leverage h, so maximum likelihood lowers the scale there. That
raises the row's weight, and so its leverage. Integrating out mu's coefficients ends this feedback:
it adds -log|X'WX + S| / 2 to the log likelihood, whose derivative with respect to a row's log
weight is -h / 2. The weight is the information on mu, in any family.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression.design.rank import MAX_WEAK_RIDGE, compute_pivots
from forecasting.regression.engines.native.block import ParameterBlock
from forecasting.regression.engines.native.solver import ScoringSolver

_MAX_SMALL_SAMPLE_ROWS = 1000
_HIGH_LEVERAGE = 0.5
_SMALL_SAMPLE_EDF_FRACTION = 0.05
_LARGE_SAMPLE_EDF_FRACTION = 0.2  # Higher, because REML's leverages are costly to compute.
_MIN_PIVOT, _EDF_MARGIN = 1e-2, 0.1  # A column with such a pivot has almost a whole edf.
_DIFFERENCE_STEP = 0.1  # of a predictor; wider than the grid that `Family.information` rounds to


def is_reml_certain(blocks: Sequence[ParameterBlock], weights: Floats, ridge: float) -> bool:
    """Return whether mu's unpenalized columns alone make `is_reml_needed` true of any fit."""
    mu = blocks[0]
    if ridge > MAX_WEAK_RIDGE or not (mu.matrix.penalties.size and _can_use_reml(blocks, weights)):
        return False
    free_mask, max_edf = ~mu.matrix.penalties.any(axis=0), _compute_max_edf(mu, weights)
    if np.count_nonzero(free_mask) <= max_edf:
        return False
    gram = mu.matrix.compute_gram(weights)[free_mask][:, free_mask]
    return bool(np.count_nonzero(compute_pivots(gram) > _MIN_PIVOT) > max_edf + _EDF_MARGIN)


def is_reml_needed(solver: ScoringSolver) -> bool:
    """Return whether the fit in `solver` has too few rows for plain maximum likelihood."""
    if not _can_use_reml(solver.blocks, solver.weights):
        return False
    mu, sigma = solver.blocks[:2]
    max_edf = _compute_max_edf(mu, solver.weights)
    if (
        mu.matrix.penalties.size
        and len(mu.coefficients) > max_edf
        and mu.compute_edf().sum() > max_edf
    ):
        return True
    is_small = len(solver.y) <= _MAX_SMALL_SAMPLE_ROWS
    has_smooth_sigma = any(term.estimates_smoothing for term in sigma.matrix.bases if term.margins)
    return is_small and has_smooth_sigma and bool(solver.compute_leverages().max() > _HIGH_LEVERAGE)


def can_continue_by_reml(solver: ScoringSolver) -> bool:
    """Return whether the only parameter beside mu is a constant that cannot have collapsed."""
    mu, sigma, *shapes = solver.blocks
    is_constant = not (shapes or sigma.matrix.bases)
    return is_constant and bool(mu.compute_edf().sum() < _HIGH_LEVERAGE * solver.weights.sum())


def _can_use_reml(blocks: Sequence[ParameterBlock], weights: Floats) -> bool:
    """Return whether there is a sigma, and residual degrees of freedom to estimate it."""
    penalties = blocks[0].matrix.penalties
    return len(blocks) > 1 and bool(weights.sum() > np.count_nonzero(~penalties.any(axis=0)))


def _compute_max_edf(mu: ParameterBlock, weights: Floats) -> float:
    """Return the greatest edf of `mu` at which maximum likelihood is kept."""
    fraction = _HIGH_LEVERAGE
    if any(term.estimates_smoothing and term.kind != "ridge" for term in mu.matrix.bases):
        is_small = len(weights) <= _MAX_SMALL_SAMPLE_ROWS
        fraction = _SMALL_SAMPLE_EDF_FRACTION if is_small else _LARGE_SAMPLE_EDF_FRACTION
    return fraction * float(weights.sum())


class RemlSolver(ScoringSolver):
    """Adds the REML term to the log likelihood, linearized in the predictors at each iteration."""

    _corrections: Sequence[Floats] = ()  # the term's gradient in each predictor after mu's
    _shapes_fixed = False

    def maximize_objective(self, max_iterations: int) -> bool:
        """Iterate, and then reset `log_likelihood` to the unrestricted value."""
        if len(self.blocks) > 2:
            # An undersmoothed mu has peaked residuals, which would drive a free shape to a cusp.
            self._shapes_fixed = True
            super().maximize_objective(max_iterations)
            self._shapes_fixed = False
            self._history.clear()
        converged = super().maximize_objective(max_iterations)
        self._corrections = ()
        self.log_likelihood = self.compute_log_likelihood(self.predictors)
        return converged

    def linearize_likelihood(self, max_drift: float) -> Floats:
        """Rebuild X'WX regardless of `max_drift`, update the REML term, and return the score."""
        information = self._update_curvatures(0.0)[0]
        factors = -0.5 * information * self.blocks[0].compute_predictor_variances()
        self._corrections = [
            factors * self._differentiate_log_weight(index) for index in range(1, len(self.blocks))
        ]
        self.log_likelihood = self.compute_log_likelihood(self.predictors)
        return self.compute_score()

    def compute_log_likelihood(self, predictors: Sequence[Floats]) -> float:
        """Return the restricted log likelihood at `predictors`, to first order, plus a constant."""
        total = super().compute_log_likelihood(predictors)
        for index, correction in enumerate(self._corrections, start=1):
            block = self.blocks[index]
            clipped = block.link.forward(block.compute_parameter(predictors[index]))
            total += float(np.add.reduce(correction * clipped))
        return total

    def _compute_row_scores(self, values: Sequence[Floats]) -> Iterator[Floats]:
        scores = list(super()._compute_row_scores(values))
        for index, correction in enumerate(self._corrections, start=1):
            scores[index] = scores[index] + correction
        if self._shapes_fixed:
            scores[2:] = map(np.zeros_like, scores[2:])
        return iter(scores)

    def _differentiate_log_weight(self, index: int) -> Floats:
        """Differentiate mu's log information with respect to the predictor of block `index`."""
        block, values = self.blocks[index], self.compute_parameters()
        step = np.array([_DIFFERENCE_STEP])
        if block.link.power and block.limits[0] > 0:
            step = step * np.abs(block.predictor)  # A relative step keeps the parameter positive.
        log_weights = []
        for sign in (1, -1):
            values[index] = block.compute_parameter(block.predictor + sign * step)
            log_weights.append(np.log(self.family.information(*values)[0]))
        derivative = (log_weights[0] - log_weights[1]) / (2 * step)
        return np.where(np.isfinite(derivative), derivative, 0.0)
