"""The native engine: block coordinate descent along a decreasing sequence of penalties.

The objective here is the published one times the row count: the sum of the losses plus `penalty`
times the sum of the groups' norms. A penalty is therefore lambda times the row count.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.errors import FitError
from forecasting.regression.group_lasso import kernels
from forecasting.regression.group_lasso.design import RELATIVE_ROUNDING_ERROR, build_group_design
from forecasting.regression.group_lasso.problem import LOSSES, Problem

MAX_SWEEPS = 100_000
MAX_NEWTON_STEPS = 200
WORKING_SET_THRESHOLD = 0.98  # A group whose score exceeds this fraction of the penalty may enter.
ANDERSON_DEPTH = 5  # Sweeps from which each extrapolation is computed.
ANDERSON_RIDGE = 1e-12  # Relative to the trace, since successive steps are nearly collinear.


@dataclass(frozen=True, kw_only=True)
class Iterate:
    """An intercept, coefficients `beta`, and their linear predictor `eta`, shape (rows,)."""

    intercept: float
    beta: Floats
    eta: Floats

    def move_toward(self, other: Iterate, fraction: float) -> Iterate:
        """Interpolate linearly between this iterate and `other`; above 1, extrapolate."""
        return Iterate(
            intercept=self.intercept + fraction * (other.intercept - self.intercept),
            beta=self.beta + fraction * (other.beta - self.beta),
            eta=self.eta + fraction * (other.eta - self.eta),
        )


class PathSolver:
    """Solves one problem for a decreasing sequence of penalties.

    Attributes:
        max_penalty: The smallest penalty at which every group is zero.
        null_model: The solution at `max_penalty`.
        tolerance: The allowed violation of a group's optimality condition, over `max_penalty`.
    """

    def __init__(self, problem: Problem, tolerance: float) -> None:
        self.y, self.loss, self.tolerance = problem.y, LOSSES[problem.family], tolerance
        self.design = build_group_design(problem.x, problem.encoder.level_counts, problem.pairs)
        self.rows = self.design.standardize_rows(problem.x)
        groups, row_count = self.design.groups, len(self.y)
        all_groups, size = np.arange(len(groups.kind)), groups.start[-1]

        self._eigenvalues, self._eigenvectors = np.zeros(size), np.zeros((size, 3))
        self._diagonalize_blocks(all_groups, np.ones(row_count))
        self._spectral_norms = np.sqrt(np.maximum.reduceat(self._eigenvalues, groups.start[:-1]))
        self._residuals = self.y - self.y.mean()
        self._score_bounds = kernels.compute_scores(groups, self.rows, all_groups, self._residuals)

        self.max_penalty = float(self._score_bounds.max())
        self._absolute_tolerance = tolerance * self.max_penalty
        intercept = self.loss.apply_link(self.y.mean())
        eta = np.full(row_count, intercept)
        self.null_model = Iterate(intercept=intercept, beta=np.zeros(size), eta=eta)

    def solve_path(self, penalties: Floats) -> Iterator[Iterate]:
        """Yield the solution at each of the decreasing `penalties`.

        Raises:
            FitError: The solver did not converge.
        """
        solution = self.null_model
        history = [(self.max_penalty * (1 - RELATIVE_ROUNDING_ERROR), solution)]
        for penalty in penalties:
            if penalty < history[-1][0]:
                solution = self._solve_penalty(self._choose_warm_start(history, penalty), penalty)
                history = [history[-1], (penalty, solution)]
            yield solution

    def compute_objective(self, iterate: Iterate, penalty: float) -> float:
        """Return the sum of the losses plus `penalty` times the sum of the groups' norms."""
        losses = self.loss.compute_losses(self.y, iterate.eta)
        return float(losses.sum() + penalty * self.design.compute_norms(iterate.beta).sum())

    def _choose_warm_start(self, history: list[tuple[float, Iterate]], penalty: float) -> Iterate:
        """Return the last solution, or the extrapolation of the last two if that is better."""
        (previous_penalty, previous), (last_penalty, last) = history[0], history[-1]
        if previous is last:
            return last
        fraction = (previous_penalty - penalty) / (previous_penalty - last_penalty)
        candidates = last, previous.move_toward(last, fraction)
        return min(candidates, key=lambda iterate: self.compute_objective(iterate, penalty))

    def _solve_penalty(self, iterate: Iterate, penalty: float) -> Iterate:
        """Take proximal Newton steps on the groups that are active or nearly so."""
        threshold = WORKING_SET_THRESHOLD * penalty
        for step in range(MAX_NEWTON_STEPS):
            mean = self.loss.compute_mean(iterate.eta)
            is_active = self.design.compute_norms(iterate.beta) > 0
            scores = self._update_scores(self.y - mean, ~is_active, threshold)
            none_enters = scores.max() <= penalty + self._absolute_tolerance
            if step and self.loss.is_quadratic and none_enters:
                return iterate
            working_set = np.flatnonzero(is_active | (scores > threshold))
            weights = self.loss.compute_weights(mean)
            if not self.loss.is_quadratic:
                self._diagonalize_blocks(working_set, weights)
            proposal, sweep_count = self._minimize_quadratic(iterate, working_set, weights, penalty)
            if sweep_count == 1:
                return proposal
            max_objective = self.compute_objective(iterate, penalty) * (1 + RELATIVE_ROUNDING_ERROR)
            while self.compute_objective(proposal, penalty) > max_objective:
                proposal = iterate.move_toward(proposal, 0.5)
            iterate = proposal
        raise FitError(f"The group lasso did not converge in {MAX_NEWTON_STEPS} Newton steps.")

    def _update_scores(self, residuals: Floats, is_inactive: Bools, threshold: float) -> Floats:
        """Return each inactive group's score, or an upper bound below `threshold`; 0 if active.

        A score changes by at most its group's spectral norm times the change in the residuals.
        """
        self._score_bounds += self._spectral_norms * np.linalg.norm(residuals - self._residuals)
        self._residuals = residuals
        stale = np.flatnonzero(is_inactive & (self._score_bounds > threshold))
        scores = kernels.compute_scores(self.design.groups, self.rows, stale, residuals)
        self._score_bounds[stale] = scores
        return np.where(is_inactive, self._score_bounds, 0)

    def _minimize_quadratic(
        self, start: Iterate, working_set: Ints, weights: Floats, penalty: float
    ) -> tuple[Iterate, int]:
        """Return the minimizer of the quadratic approximation at `start`, and the sweep count."""
        design, tolerance = self.design, self._absolute_tolerance
        intercept, beta = start.intercept, start.beta.copy()
        initial_residuals = self.y - self.loss.compute_mean(start.eta)
        residuals = initial_residuals.copy()
        indices, total_weight = design.find_coefficient_indices(working_set), weights.sum()
        history = []

        def evaluate_approximation(beta: Floats, residuals: Floats) -> float:
            loss = residuals @ (residuals / weights) / 2
            return float(loss + penalty * design.compute_norms(beta).sum())

        for sweep_count in range(1, MAX_SWEEPS):
            intercept += kernels.redistribute_main_effects(
                design.groups, design.level_counts, working_set, beta
            )
            violation = kernels.sweep_groups(
                design.groups, self.rows, working_set, self._eigenvalues, self._eigenvectors,
                penalty, tolerance / 2, weights, residuals, beta,
            )  # fmt: skip
            shift = residuals.sum() / total_weight
            intercept, residuals = intercept + shift, residuals - shift * weights
            if max(violation, abs(shift) * total_weight / len(residuals) ** 0.5) <= tolerance:
                eta = start.eta + (initial_residuals - residuals) / weights
                return Iterate(intercept=intercept, beta=beta, eta=eta), sweep_count
            history.append((intercept, beta[indices], residuals.copy()))
            if len(history) > ANDERSON_DEPTH:
                intercepts, betas, past_residuals = map(np.array, zip(*history, strict=True))
                mixing = _compute_anderson_weights(np.diff(betas, axis=0))
                new_beta, new_residuals = beta.copy(), mixing @ past_residuals[1:]
                new_beta[indices] = mixing @ betas[1:]
                current_value = evaluate_approximation(beta, residuals)
                if evaluate_approximation(new_beta, new_residuals) < current_value:
                    intercept, beta, residuals = mixing @ intercepts[1:], new_beta, new_residuals
                history = [(intercept, beta[indices], residuals.copy())]
        raise FitError(f"The group lasso did not converge in {MAX_SWEEPS:,} sweeps.")

    def _diagonalize_blocks(self, group_indices: Ints, weights: Floats) -> None:
        """Store the eigenvalues and eigenvectors of these groups' weighted Gram blocks."""
        groups, blocks = self.design.groups, self._eigenvectors  # Decomposed in place.
        kernels.compute_gram_blocks(groups, self.rows, group_indices, weights, blocks)
        widths = kernels.CELL_WIDTHS[groups.kind[group_indices]]
        for width in np.unique(widths):
            indices = self.design.find_coefficient_indices(group_indices[widths == width])
            values, vectors = np.linalg.eigh(blocks[indices, :width].reshape(-1, width, width))
            self._eigenvalues[indices] = values.ravel().clip(0)
            self._eigenvectors[indices, :width] = vectors.mT.reshape(-1, width)


def _compute_anderson_weights(steps: Floats) -> Floats:
    """Return the weights, summing to 1, of the shortest combination of the rows of `steps`."""
    gram = steps @ steps.T
    gram += np.eye(len(steps)) * (ANDERSON_RIDGE * gram.trace() + kernels.DIVISION_GUARD)
    weights = np.linalg.solve(gram, np.ones(len(steps)))
    return np.asarray(weights / weights.sum())
