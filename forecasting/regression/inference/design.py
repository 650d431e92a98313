"""One parameter's fitted predictor, in the identifiable coordinates that inference reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress, product
from typing import NamedTuple

import numpy as np
from scipy import linalg

from forecasting.core.arrays import Bools, Floats
from forecasting.regression.design.basis import Basis
from forecasting.regression.design.model_matrix import ModelMatrix, build_slices
from forecasting.regression.design.sparse import Design
from forecasting.regression.fit import Predictor
from forecasting.regression.formula.terms import Term
from forecasting.regression.sample import TrainingSample

INTERCEPT = "(Intercept)"

_ALIAS_TOLERANCE = 1e-11  # a column's squared residual norm, relative to its own
_TIE_BREAKING_WEIGHT = 1e-6  # of the penalty, which fixes the directions that no row determines
_MATCHING_ITERATIONS, _MATCHING_TOLERANCE = 40, 1e-3
_MIN_EDF = 1e-5
_MAX_LOG_STEP, _LOG_MULTIPLIER_RANGE = 2.0, (-20.0, 25.0)


@dataclass(frozen=True, kw_only=True)
class TermColumns:
    """The columns of one term that are linearly independent of the earlier unpenalized ones.

    Attributes:
        label: The term's label, or `INTERCEPT`.
        basis: Its learned basis.
        transform: Maps its coefficients to those of `basis`, (basis size, columns).
        levels: The name of each column, such as a factor's level.
        aliased_levels: The names of the contrasts that were dropped.
        is_parametric: Whether it is the intercept, or a product of numbers and factors.
    """

    label: str
    basis: Basis
    transform: Floats
    levels: list[str]
    aliased_levels: list[str]
    is_parametric: bool


class _Candidates(NamedTuple):
    """A term's columns before aliased ones are dropped. Only a contrast is reported if it is."""

    term: Term
    basis: Basis
    transform: Floats
    penalties: Floats  # each one's diagonal times its smoothing parameter, (penalties, columns)
    levels: list[str]
    contrast_mask: Bools


class ParameterDesign:
    """The model matrix X of one parameter. Factors have treatment contrasts, as in R.

    Args:
        predictor: The fit of the parameter.
        matrix: Its formula in the native solver's coordinates.
        sample: The training rows.
        references: The reference level of a factor, if it is not the first.

    Attributes:
        terms: The intercept, the parametric terms by their order, and then the penalized ones.
        spans: Each term's columns of X.
        gram: X' diag(likelihood weights) X.
    """

    def __init__(
        self,
        predictor: Predictor,
        matrix: ModelMatrix,
        sample: TrainingSample,
        references: Mapping[str, str],
    ) -> None:
        self.predictor, self._offset, self._sample = predictor, matrix.offset, sample
        candidates = _list_candidates(predictor, matrix, references)
        self._bases = [candidate.basis for candidate in candidates]
        self._design = Design(self._bases, sample.columns)
        self._transform = linalg.block_diag(*(candidate.transform for candidate in candidates))
        penalties = linalg.block_diag(*(candidate.penalties for candidate in candidates))
        basis_gram = self._design.compute_gram(sample.weights)
        gram, kept_mask = self._transform.T @ basis_gram @ self._transform, penalties.any(axis=0)
        # Centering can cancel a column to rounding error, so its scale is measured before that.
        scales = basis_gram.diagonal() @ self._transform[:, ~kept_mask] ** 2
        free_gram = gram[np.ix_(~kept_mask, ~kept_mask)]
        kept_mask[~kept_mask] = _find_independent_columns(free_gram, scales)
        self._transform = self._transform[:, kept_mask]
        self._penalties = penalties[penalties.any(axis=1)][:, kept_mask]
        self.gram = gram[np.ix_(kept_mask, kept_mask)]
        spans = build_slices(len(candidate.levels) for candidate in candidates)
        self.terms = [
            _select_columns(candidate, kept_mask[span])
            for candidate, span in zip(candidates, spans, strict=True)
        ]
        self.spans = build_slices(len(term.levels) for term in self.terms)

    @property
    def precision(self) -> Floats:
        """The diagonal of the penalty S, (columns,)."""
        return np.asarray(self._penalties.sum(axis=0))

    def compute_coefficients(self) -> Floats:
        """Return the coefficients that reproduce the fitted predictor in the training rows."""
        columns, weights = self._sample.columns, self._sample.weights
        contributions = self.predictor.compute_contributions(columns).values()
        target = sum(contributions, self.predictor.intercept - self._offset)
        curvature = self.gram + np.diag(_TIE_BREAKING_WEIGHT * self.precision)
        return invert_symmetric(curvature) @ self.multiply_transposed(weights * target)

    def multiply_transposed(self, vector: Floats) -> Floats:
        """Return X' `vector`: (rows,) to (columns,)."""
        return np.asarray(self._design.multiply_transposed(vector) @ self._transform)

    def compute_gram(self, weights: Floats, other: ParameterDesign | None = None) -> Floats:
        """Return X' diag(`weights`) X, or the same with the X of `other` on the right."""
        weights = np.ascontiguousarray(weights)
        if other is None or other is self:
            return np.asarray(
                self._transform.T @ self._design.compute_gram(weights) @ self._transform
            )
        joint = Design([*self._bases, *other._bases], self._sample.columns).compute_gram(weights)
        size = self._design.size
        return np.asarray(self._transform.T @ joint[:size, size:] @ other._transform)

    def to_dense(self) -> Floats:
        """Return X, (rows, columns)."""
        return np.asarray(self._design.to_dense() @ self._transform)

    def match_edf(self, weights: Floats) -> None:
        """Rescale the penalties until each term has the fit's effective degrees of freedom.

        R's smoothing parameters have other scales than the native engine's. Where a term has
        several, their ratios are those of the Fellner-Schall condition, which holds at mgcv's fit.

        Args:
            weights: The information on the predictor in each row, (rows,).
        """
        gram, is_penalized = self.compute_gram(weights), self.precision > 0
        term_columns = np.zeros((len(self.terms), len(gram)))
        for row, span in zip(term_columns, self.spans, strict=True):
            row[span] = 1
        fitted = [self.predictor.terms.get(term.label) for term in self.terms]
        targets = [term.edf if term else 1 for term in fitted] - term_columns @ ~is_penalized
        owners = (self._penalties @ term_columns.T).argmax(axis=1)
        targets, columns = targets[owners].clip(_MIN_EDF), term_columns[owners] * is_penalized
        siblings = np.equal.outer(owners, owners) / np.bincount(owners)[owners]
        balance = (self._penalties > 0) @ gram.diagonal() / self._penalties.sum(axis=1)
        self._penalties = initial = balance[:, None] * self._penalties
        squares, log_multipliers = self.compute_coefficients() ** 2, np.zeros(len(owners))
        for _ in range(_MATCHING_ITERATIONS):
            influence = invert_symmetric(gram + np.diag(self.precision)) @ gram
            edfs = influence.diagonal().clip(0)
            totals = (columns @ edfs).clip(_MIN_EDF / 10)
            # A Newton step in the log of the edf, whose derivative is -tr(F - FF) / edf.
            slopes = totals - columns @ np.einsum("ij,ji->i", influence, influence)
            steps = np.log(totals / targets) * totals / slopes.clip(_MIN_EDF / 10)
            shares = self._penalties @ (edfs / np.where(is_penalized, self.precision, 1))
            ratios = np.log(shares.clip(_MIN_EDF) / (self._penalties @ squares).clip(_MIN_EDF))
            steps = (steps + ratios - siblings @ ratios).clip(-_MAX_LOG_STEP, _MAX_LOG_STEP)
            log_multipliers = (log_multipliers + steps).clip(*_LOG_MULTIPLIER_RANGE)
            self._penalties = np.exp(log_multipliers)[:, None] * initial
            if np.abs(steps).max() < _MATCHING_TOLERANCE:
                break


def invert_symmetric(matrix: Floats) -> Floats:
    """Return the inverse of `matrix`, or raise LinAlgError unless it is positive definite."""
    if not np.isfinite(matrix).all():
        raise linalg.LinAlgError("The matrix is not finite.")
    return np.asarray(linalg.cho_solve(linalg.cho_factor(matrix), np.eye(len(matrix))))


def _list_candidates(
    predictor: Predictor, matrix: ModelMatrix, references: Mapping[str, str]
) -> list[_Candidates]:
    parametric, penalized = [], []
    if matrix.transforms[0].any():
        parametric.append(_build_contrasts(Term(INTERCEPT, "product"), Basis(), references))
    for index, (term, basis) in enumerate(matrix.bases.items(), start=1):
        transform = matrix.transforms[index]
        if term.kind == "product":
            contrasts = _build_contrasts(term, basis, references)
            # The solver's transform is zero for a constant column, which is only rounding error.
            parametric.append(contrasts._replace(transform=contrasts.transform * transform.any()))
            continue
        penalties = matrix.penalties[matrix.penalty_slices[index], matrix.coefficient_slices[index]]
        smoothing = predictor.terms[term.label].smoothing
        if len(smoothing) != len(penalties):  # An R engine did not report it.
            smoothing = tuple(1.0 if sp is None else sp for sp in term.sp)
        levels = [str(number + 1) for number in range(transform.shape[1])]
        no_contrasts = np.zeros(len(levels), bool)
        weighted = np.array(smoothing)[:, None] * penalties
        penalized.append(_Candidates(term, basis, transform, weighted, levels, no_contrasts))
    return sorted(parametric, key=lambda candidate: len(candidate.term.variables)) + penalized


def _build_contrasts(term: Term, basis: Basis, references: Mapping[str, str]) -> _Candidates:
    """Order the cells of a product so that those with a reference level come last.

    Dropping aliased columns then gives treatment contrasts where the formula has the lower-order
    terms, and a column for each level where it does not.
    """
    axes = [[(str(n + 1), False) for n in range(e.size)] for e in basis.expansions]
    for factor in basis.factors:
        reference = references.get(factor.column, factor.levels[0])
        axes.append([(level, level == reference) for level in factor.levels])
    cells = list(product(*axes))
    reference_counts = np.array([sum(is_reference for _, is_reference in cell) for cell in cells])
    order = np.argsort(reference_counts, kind="stable")
    levels = [":".join(name for name, _ in cells[index]) for index in order]
    transform, penalties = np.eye(basis.size)[:, order], np.zeros((0, basis.size))
    return _Candidates(term, basis, transform, penalties, levels, reference_counts[order] == 0)


def _find_independent_columns(gram: Floats, scales: Floats) -> Bools:
    """Return which columns are not spanned by earlier ones, by a Cholesky that skips them.

    `scales` has the squared norm beside which each column's residual may be negligible.
    """
    factor, independent_mask = np.zeros_like(gram), np.zeros(len(gram), bool)
    for index in range(len(gram)):
        residual = gram[index:, index] - factor[index:, :index] @ factor[index, :index]
        if residual[0] > _ALIAS_TOLERANCE * scales[index]:
            factor[index:, index], independent_mask[index] = residual / np.sqrt(residual[0]), True
    return independent_mask


def _select_columns(candidates: _Candidates, kept_mask: Bools) -> TermColumns:
    return TermColumns(
        label=candidates.term.label,
        basis=candidates.basis,
        transform=candidates.transform[:, kept_mask],
        levels=list(compress(candidates.levels, kept_mask)),
        aliased_levels=list(compress(candidates.levels, candidates.contrast_mask & ~kept_mask)),
        is_parametric=candidates.term.kind == "product",
    )
