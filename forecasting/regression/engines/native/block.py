"""The mutable state of one distribution parameter during a fit.

X is the parameter's model matrix, W its working weights, and S its diagonal penalty matrix.
"""

import math

import numpy as np
from scipy.linalg import lapack, solve_triangular
lazy from scipy.optimize import lsq_linear

from forecasting.core.arrays import Floats
from forecasting.regression.design.model_matrix import ModelMatrix
from forecasting.regression.engines.native import kernels
from forecasting.regression.engines.native.fixed_df import solve_smoothing
from forecasting.regression.family import Parameter
from forecasting.regression.formula.terms import Term
from forecasting.regression.links import LINKS

_INITIAL_PENALTY_RATIO = 0.3  # the diagonal of a penalty, relative to that of X'WX
_MAX_PREDICTOR_STEP = 2.0  # in units of `ModelMatrix.unit`
_INTERCEPT_PRECISION = 1e-30  # effectively zero, but precisions are used as divisors
_DAMPING_FACTORS = (1e-13, 1e-9, 1e-5, 1.0)
_LIMIT_TOLERANCE = 1e-14  # relative
_CONSTRAINT_TOLERANCE = 1e-9  # in units of `ModelMatrix.unit`
_RANK_TOLERANCE = 1e-13  # relative to the largest eigenvalue


class ParameterBlock:
    """One parameter's coefficients, smoothing parameters, and Cholesky factor of X'WX + S.

    Args:
        parameter: The family's declaration of the parameter.
        link_name: A key of `LINKS`.
        matrix: X.
        ridge: The prior precision of each coefficient, (coefficients,). The intercept has none.
        floor: A lower limit on the parameter, in addition to the family's.

    Attributes:
        predictor: X coefficients + offset, (rows,), or (1,) for a constant parameter.
        smoothing: The smoothing parameter of each penalty; NaN until it is initialized.
        estimated_mask: Which smoothing parameters are estimated.
        constraints: C, where C coefficients >= 0. It has no rows before `impose_constraints`.
        multipliers: Their Lagrange multipliers at the latest scoring step.
        notes: Sentences on the design, for the fit's notes.
        weight_drift: The mean relative difference, from 0 to 1, between the latest weights and
            the rescaled weights in X'WX before that update.
    """

    def __init__(
        self, parameter: Parameter, link_name: str, matrix: ModelMatrix, ridge: Floats, floor: float
    ) -> None:
        self.name, self.matrix = parameter.name, matrix
        self.link_name, self.link = link_name, LINKS[link_name]
        lower, upper = self.limits = float(max(parameter.lower, floor)), float(parameter.upper)
        self._inner_limits = (
            lower + _LIMIT_TOLERANCE * abs(lower),
            upper - _LIMIT_TOLERANCE * abs(upper),
        )
        self._last_predictor = self._last_parameter = np.zeros(0)
        # Fisher scoring can overshoot far in a scale or shape, but not in mu or a probability.
        is_stable = parameter.name == "mu" or parameter.upper < 1
        self.max_predictor_step = np.inf if is_stable else _MAX_PREDICTOR_STEP * matrix.unit
        size = matrix.penalties.shape[1]
        self.coefficients, self.predictor = np.zeros(size), matrix.offset
        self._ridge = ridge.copy()
        self._ridge[0] = _INTERCEPT_PRECISION
        fixed = [*term.scale_smoothing(matrix.unit) for term in matrix.bases]
        self.smoothing = np.array(fixed, dtype=np.float64)
        self.estimated_mask = np.isnan(self.smoothing)
        self._df_terms = [(i, t) for i, t in enumerate(matrix.bases, start=1) if t.df is not None]
        for index, _ in self._df_terms:
            self.estimated_mask[matrix.penalty_slices[index]] = False
        self.constraints, self.multipliers = np.zeros((0, size)), np.zeros(0)
        self.notes: list[str] = []
        self.weight_drift, self._cached_weights = np.nan, np.zeros(0)
        self._gram = self._cached_gram = self._cholesky = np.zeros((0, 0))
        self._damped_precision = self._ridge
        self._previous_step, self._step_multiplier = np.zeros(len(fixed)), np.ones(len(fixed))

    @property
    def precision(self) -> Floats:
        """The diagonal of S."""
        if not self.smoothing.size:
            return self._ridge
        return np.asarray(self.smoothing.dot(self.matrix.penalties) + self._ridge)

    def compute_parameter(self, predictor: Floats) -> Floats:
        """Return the inverse link of `predictor`, clipped to the limits."""
        if predictor is not self._last_predictor:  # Predictors are replaced, and never mutated.
            values = predictor if self.link_name == "identity" else self.link.inverse(predictor)
            values = kernels.clip_values(values, *self.limits)
            self._last_predictor, self._last_parameter = predictor, values
        return self._last_parameter

    def has_active_limit(self, values: Floats) -> bool:
        """Return whether any of `values` is at a limit."""
        return kernels.count_outside(values, *self._inner_limits) > 0

    def find_active_limits(self, values: Floats) -> Floats:
        """Return -1 where `values` are at the lower limit, 1 at the upper limit, and else 0."""
        lower, upper = self._inner_limits
        return 1.0 * (values >= upper) - (values <= lower)

    def set_coefficients(self, coefficients: Floats) -> None:
        """Set `coefficients`, and recompute the predictor."""
        self.coefficients = coefficients
        self.predictor = self.matrix.multiply_vector(coefficients) + self.matrix.offset

    def apply_step(self, step: Floats, predictor: Floats) -> None:
        """Add `step` to the coefficients, which gives the new `predictor`."""
        self.coefficients = self.coefficients + step
        self.predictor = predictor
        if self.predictor.size == len(step) == 1:
            value = self.compute_parameter(self.predictor)
            # Beyond a limit the gradient is zero, so a constant parameter could not return.
            if self.has_active_limit(value):
                boundary = self.link.forward(value) - self.matrix.offset
                self.set_coefficients(boundary / self.matrix.unit)

    def update_curvature(self, weights: Floats, max_drift: float) -> None:
        """Update and factorize X'WX + S.

        Args:
            weights: The diagonal of W, (rows,).
            max_drift: Below this `weight_drift`, the cached X'WX is rescaled and not rebuilt.
        """
        is_first = not self._cached_weights.size
        if not is_first:
            ratio, self.weight_drift = kernels.measure_drift(weights, self._cached_weights)
        if not self.weight_drift < max_drift:
            self._cached_weights, self._cached_gram = weights, self.matrix.compute_gram(weights)
            ratio = 1.0
        self._gram = ratio * self._cached_gram
        if is_first and self.smoothing.size and (unset := np.isnan(self.smoothing)).any():
            # Start undersmoothed, where the marginal likelihood has an informative gradient.
            penalties = self.matrix.penalties[unset]
            balance = (penalties > 0) @ self._gram.diagonal() / penalties.sum(axis=1)
            self.smoothing[unset] = kernels.clip_values(
                _INITIAL_PENALTY_RATIO * balance, *kernels.SMOOTHING_RANGE
            )
        self._factorize_curvature()

    def solve_system(self, vector: Floats) -> Floats:
        """Return (X'WX + S)^-1 `vector`."""
        return np.asarray(lapack.dpotrs(self._cholesky, vector, lower=True)[0])

    def fix_smoothing(self) -> None:
        """Hold every smoothing parameter at its current value."""
        self.estimated_mask[:], self._df_terms = False, []

    def impose_constraints(self) -> None:
        """Make the monotone smooths monotone, with their smoothing parameters held fixed.

        A B-spline curve is monotone if its coefficients are.
        """
        self.constraints = self.matrix.build_constraints()
        for term, span in zip(self.matrix.bases, self.matrix.penalty_slices[1:], strict=True):
            self.estimated_mask[span] &= not term.direction
        self._df_terms = [(index, term) for index, term in self._df_terms if not term.direction]
        self.set_coefficients(self.coefficients + self.project_step(0 * self.coefficients))

    def compute_multipliers(self, step: Floats) -> Floats:
        """Return the Lagrange multipliers of `project_step`, by its dual problem."""
        target = self.coefficients + step
        if (self.constraints @ target > -_CONSTRAINT_TOLERANCE).all():
            return np.zeros(len(self.constraints))
        normals = solve_triangular(self._cholesky, self.constraints.T, lower=True)
        norms = np.linalg.norm(normals, axis=0)
        # SciPy's nnls can return a wrong solution where constraints are exactly active.
        dual = lsq_linear(normals / norms, -target @ self._cholesky, (0, np.inf), "bvls", tol=1e-14)
        return np.asarray(dual.x / norms)

    def project_step(self, step: Floats) -> Floats:
        """Return the step that meets the constraints and is nearest to `step`, under X'WX + S."""
        return step + self.solve_system(self.compute_multipliers(step) @ self.constraints)

    def compute_constrained_edf(self) -> Floats:
        """Return `compute_edf` less the degrees of freedom that active constraints remove."""
        if not self.multipliers.size:
            return self.compute_edf()
        active = self.constraints[self.multipliers > 0]
        whitener = self.compute_whitener()
        removed = whitener.T @ np.linalg.qr(whitener @ active.T).Q
        return np.asarray(self.compute_edf() - (removed * (self._gram @ removed)).sum(axis=1))

    def compute_whitener(self) -> Floats:
        """Return the inverse Cholesky factor A, for which A (X'WX + S) A' is the identity."""
        return np.asarray(lapack.dtrtri(self._cholesky, lower=True)[0])

    def compute_edf(self) -> Floats:
        """Return each coefficient's effective degrees of freedom: diag((X'WX + S)^-1 X'WX)."""
        return kernels.compute_edf(self.compute_whitener().T, self._damped_precision)

    def compute_predictor_variances(self) -> Floats:
        """Return diag(X (X'WX + S)^-1 X')."""
        return self.matrix.compute_row_norms(self.compute_whitener())

    def compute_covariance_root(self) -> Floats:
        """Return R such that R'R is the posterior covariance, given the other parameters.

        Where terms are exactly collinear, the fit is the minimum-norm solution. The null space
        changes no prediction, so it is projected out, as by a generalized inverse.
        """
        root = self.compute_whitener()
        (unpenalized,) = (self.smoothing.dot(self.matrix.penalties) == 0).nonzero()
        eigenvalues, vectors, _ = lapack.dsyevd(
            self._gram.take(unpenalized, 0).take(unpenalized, 1)
        )
        if eigenvalues[0] <= (threshold := _RANK_TOLERANCE * eigenvalues[-1]):
            null_space = vectors[:, eigenvalues <= threshold]
            root[:, unpenalized] -= root[:, unpenalized] @ null_space @ null_space.T
        return root

    def update_smoothing(self, tolerance: float) -> bool:
        """Take a Fellner-Schall step in the log smoothing parameters.

        The marginal likelihood is stationary where each penalty's value equals the degrees of
        freedom that it controls. The step multiplies its smoothing parameter by their ratio.

        Args:
            tolerance: The least predicted gain in log marginal likelihood that justifies a step.

        Returns:
            Whether a step was taken.

        Raises:
            FloatingPointError: A smoothing parameter became NaN.
        """
        if not self.smoothing.size:
            return False
        # sum, unlike any, updates every term.
        is_changed = sum([self._match_df(*item) for item in self._df_terms]) > 0
        if not np.count_nonzero(self.estimated_mask):
            return is_changed
        is_changed |= kernels.step_smoothing(
            self.smoothing,
            self.estimated_mask,
            self.matrix.penalties,
            self.precision,
            self.compute_edf(),
            self.coefficients,
            float(tolerance),
            self._previous_step,
            self._step_multiplier,
        )
        if math.isnan(sum(self.smoothing.tolist())):
            raise FloatingPointError("A smoothing parameter is not finite.")
        return is_changed

    def _match_df(self, index: int, term: Term) -> bool:
        """Set the smoothing parameter of `term` from its df, and return whether that changed."""
        assert term.df is not None
        span, row = self.matrix.coefficient_slices[index], self.matrix.penalty_slices[index].start
        penalty, current = self.matrix.penalties[row], self.smoothing[row]
        self.smoothing[row], is_changed = solve_smoothing(
            self._gram, span, penalty, current, term.df, center=bool(term.margins)
        )
        return is_changed

    def _factorize_curvature(self) -> None:
        """Factorize X'WX + S. Damping keeps it positive definite without moving the optimum."""
        for damping in _DAMPING_FACTORS:
            curvature = self._gram.copy()
            self._damped_precision = kernels.add_damped_precision(
                curvature, self.precision, damping
            )
            self._cholesky, error_code = lapack.dpotrf(curvature.T, lower=True, overwrite_a=True)
            if not error_code:
                return
        raise FloatingPointError("The information matrix is not finite.")
