"""Maximize a penalized likelihood over all of a family's parameters at once.

Each parameter's own Fisher information gives a scoring step. An L-BFGS update then corrects it for
what it omits: correlation between parameters, the difference between expected and observed
information, and a slightly stale X'WX. The gradient is always exact.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from operator import is_
from typing import NamedTuple

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression.design.model_matrix import build_slices
from forecasting.regression.engines.native import kernels
from forecasting.regression.engines.native.block import ParameterBlock
from forecasting.regression.family import Family

MIN_INFORMATION = 1e-200  # keeps working weights positive
_HISTORY_LENGTH = 8  # L-BFGS correction pairs
_MAX_STEP_HALVINGS = 20
_ARMIJO_FRACTION = 0.1  # of the first-order gain that a step must achieve
_STALL_WINDOW = 5  # iterations over which progress is measured
_LARGE_GAIN = 5.0  # While the predicted gain exceeds this, X'WX may drift by _LARGE_DRIFT.
_LARGE_DRIFT = 0.15


class StepGain(NamedTuple):
    """A step's gain in penalized log likelihood: by the quadratic model, and in fact."""

    predicted: float
    actual: float


class ScoringSolver:
    """Updates parameter blocks in place to maximize the penalized log likelihood.

    Args:
        family: The response's distribution.
        blocks: One for each parameter of `family`, in its order.
        y: The response, (rows,).
        weights: Likelihood weights, (rows,).
        tolerance: The convergence threshold, in units of log likelihood.
    """

    def __init__(
        self,
        family: Family,
        blocks: Sequence[ParameterBlock],
        y: Floats,
        weights: Floats,
        tolerance: float,
    ) -> None:
        self.family, self.blocks, self.y, self.weights = family, blocks, y, weights
        self.tolerance, self.iteration_count = tolerance, 0
        self._block_slices = build_slices(len(block.coefficients) for block in blocks)
        self._history: deque[Floats] = deque(maxlen=_HISTORY_LENGTH)
        self._last_predictors: tuple[Floats | None, ...] = (None,) * len(blocks)
        self._last_value = np.nan
        self.log_likelihood = self.compute_log_likelihood(self.predictors)

    @property
    def predictors(self) -> list[Floats]:
        """Each block's predictor, (rows,) or (1,)."""
        return [block.predictor for block in self.blocks]

    @property
    def _coefficients(self) -> Floats:
        return np.concatenate([block.coefficients for block in self.blocks])

    @property
    def _precision(self) -> Floats:
        return np.concatenate([block.precision for block in self.blocks])

    def start_from_constants(self) -> None:
        """Step in mu alone and then in sigma, so that sigma is fitted to the residuals of mu."""
        for index, block in enumerate(self.blocks[:2]):
            score = self.linearize_likelihood(_LARGE_DRIFT)
            direction, span = np.zeros(len(score)), self._block_slices[index]
            direction[span] = block.solve_system(score[span])
            self._search_line(direction, score, self._precision, expand=index > 0)

    def start_from_predictors(self, predictors: Sequence[Floats]) -> None:
        """Regress on another fit's `predictors`, unless constants fit the response better."""
        if not self.compute_log_likelihood(predictors) > self.log_likelihood:
            self.start_from_constants()
            return
        for block, predictor in zip(self.blocks, predictors, strict=True):
            block.predictor = predictor
        values = self.compute_parameters()
        rows = self._compute_projected_scores(values), self.compute_row_information(values)
        for block, score, information in zip(self.blocks, *rows, strict=True):
            block.update_curvature(information, 0.0)
            working_response = information * (block.predictor - block.matrix.offset)
            working_response += score if block is self.blocks[0] else 0
            right_side = block.matrix.multiply_transposed(working_response)
            block.set_coefficients(block.solve_system(right_side))

    def maximize_objective(self, max_iterations: int) -> bool:
        """Iterate at most `max_iterations` times, and return whether the fit converged."""
        self.log_likelihood = self.compute_log_likelihood(self.predictors)
        previous: tuple[Floats, Floats] | None = None
        gains: deque[StepGain] = deque(maxlen=_STALL_WINDOW)
        # A larger tolerance permits a staler X'WX.
        max_drift = min(self.tolerance**0.5 / 4, 2 * _LARGE_DRIFT)
        large_drift = max(max_drift, _LARGE_DRIFT)
        for _ in range(max_iterations):
            self.iteration_count += 1
            is_far = gains and gains[-1].predicted > _LARGE_GAIN
            score = self.linearize_likelihood(large_drift if is_far else max_drift)
            coefficients, precision = self._coefficients, self._precision
            if any(block.weight_drift > large_drift for block in self.blocks):
                self._history.clear()  # The curvature has changed since it was recorded.
            elif previous:
                self._history.append(np.array((coefficients - previous[0], previous[1] - score)))
            previous = coefficients, score
            gradient = score - precision * coefficients
            gain = self._search_line(self._compute_direction(gradient), gradient, precision)
            if not gain.actual and self._history:
                self._history.clear()
                gain = self._search_line(self._compute_direction(gradient), gradient, precision)
            gains.append(gain)
            # sum, unlike any, updates every block.
            if sum(block.update_smoothing(self.tolerance) for block in self.blocks):
                continue
            if gain.predicted < self.tolerance / 10:
                return True
            # A density with a cusp has a nonzero gradient at its optimum. So also stop on a stall,
            # which counts as convergence if the predicted gain is small beside sampling error.
            progress = sum(each.actual for each in gains) if len(gains) == _STALL_WINDOW else np.inf
            converged = min(each.predicted for each in gains) < len(coefficients) / 10
            if not gain.actual or (converged and progress < 10 * self.tolerance):
                return converged
        return False

    def linearize_likelihood(self, max_drift: float) -> Floats:
        """Update each block's curvature, reusing X'WX below `max_drift`, and return the score."""
        self._update_curvatures(max_drift)
        return self.compute_score()

    def compute_parameters(self) -> list[Floats]:
        """Return the current value of each parameter, (rows,) or (1,)."""
        return [block.compute_parameter(block.predictor) for block in self.blocks]

    def compute_log_likelihood(self, predictors: Sequence[Floats]) -> float:
        """Return the weighted log likelihood at `predictors`, one for each block."""
        # Predictors are replaced, and never mutated, so identity implies equality.
        if not all(map(is_, predictors, self._last_predictors, strict=True)):
            values = map(ParameterBlock.compute_parameter, self.blocks, predictors, strict=True)
            self._last_value = float(self.weights.dot(self.family.log_density(self.y, *values)))
            self._last_predictors = tuple(predictors)
        return self._last_value

    def compute_objective(self) -> float:
        """Return the current penalized log likelihood."""
        penalty = float(self._precision @ self._coefficients**2) / 2
        return self.compute_log_likelihood(self.predictors) - penalty

    def compute_score(self) -> Floats:
        """Return the gradient of the log likelihood with respect to all the coefficients."""
        scores = self._compute_projected_scores(self.compute_parameters())
        pairs = zip(self.blocks, scores, strict=True)
        return np.concatenate([block.matrix.multiply_transposed(score) for block, score in pairs])

    def compute_row_information(self, values: Sequence[Floats]) -> Iterator[Floats]:
        """Yield each predictor's weighted Fisher information at the parameter `values`, (rows,)."""
        informations = self.family.information(*values)
        for block, value, information in zip(self.blocks, values, informations, strict=True):
            if block.link_name != "identity":
                information = information * np.square(block.link.derivative(value))
            yield self.weights * information + MIN_INFORMATION

    def compute_leverages(self) -> Floats:
        """Return the diagonal of mu's hat matrix, (rows,)."""
        information = next(self.compute_row_information(self.compute_parameters()))
        return information * self.blocks[0].compute_predictor_variances()

    def compute_newton_step(self, gradient: Floats) -> Floats:
        """Return (H + S)^-1 `gradient`, by the L-BFGS two-loop recursion.

        The history excludes the penalty S, so it stays valid when smoothing parameters change.
        """
        if not self._history:
            return self._solve_blocks(gradient)
        pairs, precision, gradient = np.array(self._history), self._precision, gradient.copy()
        alphas, rhos = kernels.reduce_gradient(pairs, precision, gradient)
        direction = self._solve_blocks(gradient)
        kernels.correct_direction(pairs, precision, alphas, rhos, direction)
        return direction

    def split_vector(self, vector: Floats) -> list[Floats]:
        """Return a view of each block's part of `vector`, which spans all the coefficients."""
        return [vector[span] for span in self._block_slices]

    def _update_curvatures(self, max_drift: float) -> list[Floats]:
        """Update each block's curvature, and return its working weights."""
        informations = list(self.compute_row_information(self.compute_parameters()))
        for block, information in zip(self.blocks, informations, strict=True):
            block.update_curvature(information, max_drift)
        return informations

    def _solve_blocks(self, vector: Floats) -> Floats:
        pairs = zip(self.blocks, self._block_slices, strict=True)
        return np.concatenate([block.solve_system(vector[span]) for block, span in pairs])

    def _compute_direction(self, gradient: Floats) -> Floats:
        """Return the Newton step, or under constraints that of the Lagrangian, made feasible."""
        if not any(block.constraints.size for block in self.blocks):
            return self.compute_newton_step(gradient)
        for block, part in zip(self.blocks, self.split_vector(gradient), strict=True):
            block.multipliers = block.compute_multipliers(block.solve_system(part))
        forces = [block.multipliers @ block.constraints for block in self.blocks]
        steps = self.split_vector(self.compute_newton_step(gradient + np.concatenate(forces)))
        return np.concatenate([*map(ParameterBlock.project_step, self.blocks, steps, strict=True)])

    def _compute_row_scores(self, values: Sequence[Floats]) -> Iterator[Floats]:
        """Yield the weighted derivative of the log density with respect to each predictor."""
        scores = self.family.compute_gradient(self.y, *values)
        for block, value, score in zip(self.blocks, values, scores, strict=True):
            weighted = self.weights * score
            yield (
                weighted
                if block.link_name == "identity"
                else weighted * block.link.derivative(value)
            )

    def _compute_projected_scores(self, values: Sequence[Floats]) -> Iterator[Floats]:
        """Yield the row scores, set to zero where they point beyond an active limit."""
        scores = self._compute_row_scores(values)
        for block, value, score in zip(self.blocks, values, scores, strict=True):
            if block.has_active_limit(value):
                side = block.find_active_limits(value)
                direction = score.sum() if value.size == 1 else score
                score = score * (direction * np.sign(block.link.derivative(value)) * side <= 0)
            yield score

    def _search_line(
        self, direction: Floats, gradient: Floats, precision: Floats, *, expand: bool = False
    ) -> StepGain:
        """Backtrack along `direction`. With `expand`, then double the step while the gain rises."""
        steps = self.split_vector(direction)
        deltas = [
            b.matrix.multiply_vector(step) for b, step in zip(self.blocks, steps, strict=True)
        ]
        for block, step, delta in zip(self.blocks, steps, deltas, strict=True):
            if kernels.count_outside(delta, -block.max_predictor_step, block.max_predictor_step):
                excess = np.abs(delta).max() / block.max_predictor_step
                step /= excess  # a view, so this also changes `direction`
                delta /= excess
        slope = float(gradient.dot(direction))
        # The penalty's increase is a quadratic in the step length.
        weighted = precision * direction
        linear, quadratic = (
            float(weighted.dot(self._coefficients)),
            float(weighted.dot(direction)) / 2,
        )

        def evaluate_step(length: float) -> tuple[float, float, list[Floats]]:
            scaled = deltas if length == 1 else [length * delta for delta in deltas]
            trial = [b.predictor + delta for b, delta in zip(self.blocks, scaled, strict=True)]
            value = self.compute_log_likelihood(trial)
            return (
                value - self.log_likelihood - length * (linear + length * quadratic),
                value,
                trial,
            )

        length = 1.0
        for _ in range(_MAX_STEP_HALVINGS if slope > 0 else 0):
            gain, log_likelihood, predictors = evaluate_step(length)
            if gain > _ARMIJO_FRACTION * length * slope:
                break
            length /= 2
        else:
            return StepGain(abs(slope) / 2, 0.0)
        while expand and (doubled := evaluate_step(2 * length))[0] > gain:
            (gain, log_likelihood, predictors), length = doubled, 2 * length
        direction *= length  # This scales `steps`.
        for block, step, predictor in zip(self.blocks, steps, predictors, strict=True):
            block.apply_step(step, predictor)
        self.log_likelihood = log_likelihood
        return StepGain(slope / 2, gain)
