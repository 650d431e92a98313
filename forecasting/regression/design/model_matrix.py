"""The model matrix of one parameter, in the unconstrained coordinates of the native solver."""

from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg import blas

from forecasting.core.arrays import Floats
from forecasting.regression.design.basis import Basis, learn_bases
from forecasting.regression.design.columns import ColumnReader
from forecasting.regression.design.dense import evaluate_dense_basis
from forecasting.regression.design.penalties import Reparameterization, reparameterize_term
from forecasting.regression.design.sparse import Design
from forecasting.regression.formula.terms import Formula

_MAX_DENSE_CELLS = 20_000_000  # 160 MB
_MAX_DENSE_GRAM_COST = 2_000_000  # rows times columns squared; a costlier X'WX is faster if sparse


class ModelMatrix:
    """X = design @ transform. Its first column is the intercept, or zero if the formula has none.

    Args:
        formula: The parameter's terms.
        columns: The training rows.
        weights: Likelihood weights, (rows,).
        unit: The predictor's typical magnitude. The transform includes it, which makes
            coefficients, penalties and tolerances independent of the response's units.

    Attributes:
        bases: The basis of each term that has coefficients.
        offset_bases: The basis of each offset.
        offset: The sum of the offsets, (rows,) or (1,).
        penalties: The diagonal of each penalty matrix, (penalties, coefficients).
        transforms: For the intercept and then each of `bases`, the map from its coefficients to
            those of its basis.
        coefficient_slices: In the same order, each term's columns of X.
        penalty_slices: In the same order, each term's rows of `penalties`.
    """

    def __init__(
        self, formula: Formula, columns: ColumnReader, weights: Floats, unit: float
    ) -> None:
        self.unit = unit
        bases = learn_bases(formula, columns, weights)
        self.offset_bases = {term: basis for term, basis in bases.items() if term.kind == "offset"}
        self.bases = {term: basis for term, basis in bases.items() if term.kind != "offset"}
        offsets = (basis.slopes[0].compute_values(columns) for basis in self.offset_bases.values())
        self.offset = sum(offsets, np.zeros(1))
        all_bases = [Basis(), *self.bases.values()]
        self._basis_slices = build_slices(basis.size for basis in all_bases)
        self._design: Design | None = None
        shares = weights / weights.sum()
        if not self.bases:
            dense, means = np.ones((1, 1)), np.ones(1)  # One row stands for all of them.
        elif columns.row_count * self._basis_slices[-1].stop ** 2 <= _MAX_DENSE_GRAM_COST:
            dense = np.concatenate([evaluate_dense_basis(basis, columns) for basis in all_bases])
            means = dense @ shares
        else:
            self._design = Design(all_bases, columns)
            means = self._design.multiply_transposed(shares)

        parts = [Reparameterization(np.full((1, 1), float(formula.intercept)), np.zeros((0, 1)))]
        center = formula.intercept
        for (term, basis), span in zip(self.bases.items(), self._basis_slices[1:], strict=True):
            parts.append(
                reparameterize_term(term, basis, means[span], columns, weights, center=center)
            )
            # As in R, the first factor replaces a missing intercept.
            center |= term.kind == "product" and basis.is_categorical
        self.transforms = [unit * part.transform for part in parts]
        self.coefficient_slices = build_slices(part.transform.shape[1] for part in parts)
        self.penalty_slices = build_slices(len(part.penalties) for part in parts)
        self.penalties = np.zeros((self.penalty_slices[-1].stop, self.coefficient_slices[-1].stop))
        self._transform = np.zeros((self._basis_slices[-1].stop, self.penalties.shape[1]))
        for index, span in enumerate(self.coefficient_slices):
            self.penalties[self.penalty_slices[index], span] = parts[index].penalties
            self._transform[self._basis_slices[index], span] = self.transforms[index]
        if self._design is None:
            self._dense_transposed = self._transform_rows(dense)

    def build_constraints(self) -> Floats:
        """Return C, such that every monotone smooth has its direction if C coefficients >= 0."""
        parts = [np.zeros((0, self.penalties.shape[1]))]
        for (term, basis), span in zip(self.bases.items(), self._basis_slices[1:], strict=True):
            if term.direction:
                rows = self._transform[span].reshape(basis.cell_count, basis.splines[0].size, -1)
                parts.extend(term.direction * np.diff(rows, axis=1) / self.unit)
        return np.concatenate(parts)

    def multiply_vector(self, coefficients: Floats) -> Floats:
        """Return X `coefficients`: (rows,), or (1,) for a constant parameter."""
        if self._design is None:
            return np.asarray(coefficients.dot(self._dense_transposed))
        return self._design.multiply_vector(self._transform @ coefficients)

    def multiply_transposed(self, vector: Floats) -> Floats:
        """Return X' `vector`: (rows,) to (coefficients,)."""
        if self._design is None:
            return np.asarray(self._dense_transposed.dot(self._sum_equal_rows(vector)))
        return np.asarray(self._design.multiply_transposed(vector) @ self._transform)

    def compute_gram(self, weights: Floats) -> Floats:
        """Return X' diag(`weights`) X: (rows,) to (coefficients, coefficients)."""
        if self._design is None:
            weighted = self._dense_transposed * self._sum_equal_rows(weights)
            return np.asarray(weighted.dot(self._dense_transposed.T))
        return self._transform_rows(self._transform_rows(self._design.compute_gram(weights)).T)

    def compute_cross_gram(self, weights: Floats, other: ModelMatrix) -> Floats:
        """Return X' diag(`weights`) X_`other`, in one pass per column of the narrower matrix."""
        if (size := self._transform.shape[1]) > other._transform.shape[1]:
            return other.compute_cross_gram(weights, self).T
        if self._design is None and other._design is None and other.bases:
            return np.asarray((self._dense_transposed * weights).dot(other._dense_transposed.T))
        columns = (
            self._dense_transposed
            if self._design is None
            else map(self.multiply_vector, np.eye(size))
        )
        return np.array([other.multiply_transposed(weights * column) for column in columns])

    def compute_row_norms(self, triangle: Floats) -> Floats:
        """Return the squared norm of `triangle` x for each row x of X; `triangle` is lower."""
        design = self._design
        if design is None or design.row_count * design.size <= _MAX_DENSE_CELLS:
            products = blas.dtrmm(1.0, triangle, self._dense_transposed, lower=True)
            return np.asarray(np.einsum("ij,ij->j", products, products))
        return sum((self.multiply_vector(row) ** 2 for row in triangle), np.zeros(1))

    @cached_property
    def _dense_transposed(self) -> Floats:
        """X', which a matrix without a sparse design has from the start."""
        assert self._design is not None
        return np.asfortranarray(self._transform_rows(self._design.to_dense().T))

    def _sum_equal_rows(self, vector: Floats) -> Floats:
        return vector if self.bases else np.add.reduce(vector, keepdims=True)

    def _transform_rows(self, matrix: Floats) -> Floats:
        """Return transform' `matrix`, using the block-diagonal structure."""
        blocks = zip(self.transforms, self._basis_slices, strict=True)
        return np.concatenate([transform.T @ matrix[rows] for transform, rows in blocks])


def build_slices(sizes: Iterable[int]) -> list[slice]:
    """Return consecutive slices of `sizes`, from 0."""
    return [slice(*bounds) for bounds in pairwise(accumulate(sizes, initial=0))]
