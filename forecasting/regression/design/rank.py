"""Check that the training rows determine the unpenalized coefficients of a model matrix."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from forecasting.core.arrays import Floats, Ints
from forecasting.core.errors import InputError
from forecasting.regression.design.columns import ColumnReader
from forecasting.regression.design.model_matrix import ModelMatrix, build_slices
from forecasting.regression.formula.terms import Term

MAX_WEAK_RIDGE = 1e-3  # A stronger prior determines every coefficient by itself.
_JITTERS = (1e-13, 1e-11, 1e-9)  # let the Cholesky factorization pass a dependent column
_ALIASING_RATIO = 100  # The pivot of a dependent column is a small multiple of the jitter.
_SMALL_PIVOT = 1e-4


class RankReport(NamedTuple):
    """Notes on aliased terms, and the ridge penalty that suits each coefficient."""

    notes: list[str]
    ridge: Floats


def check_rank(
    name: str, matrix: ModelMatrix, columns: ColumnReader, weights: Floats, ridge: float
) -> RankReport:
    """Find the terms that earlier ones determine.

    The ridge shares an effect among aliased terms. It would bias columns that are only nearly
    collinear, such as the powers of a year, so for those it is reduced.

    Args:
        name: The parameter's name.
        matrix: Its model matrix on `columns` and `weights`.
        columns: The training rows.
        weights: Likelihood weights, (rows,).
        ridge: The prior precision of a standardized coefficient.

    Raises:
        InputError: There are more unpenalized coefficients than rows, so the fit interpolates.
    """
    report = RankReport([], np.full(matrix.penalties.shape[1], ridge, dtype=np.float64))
    linear_terms = [term for term in matrix.bases if term.kind == "product"]
    if ridge > MAX_WEAK_RIDGE or (len(linear_terms) < 2 and len(report.ridge) <= len(weights)):
        return report
    indices = _find_unpenalized_columns(matrix)
    # An interaction's columns also span its main effects, and a smooth's span its straight line.
    terms = sorted(indices, key=lambda term: (term.kind != "product", len(term.variables)))
    pivots = _compute_group_pivots(
        matrix.compute_gram(weights), [np.zeros(1, int), *(indices[t] for t in terms)]
    )
    sizes = {term: _count_contrasts(matrix, term) or len(indices[term]) for term in terms}
    ranks = {term: int(np.count_nonzero(p)) for term, p in zip(terms, pivots[1:], strict=True)}
    deficient = [term for term in terms if ranks[term] < sizes[term]]
    for term in terms:
        # A constant column has a note of its own, and its smooth is only rounding error.
        if (term.margins or term in deficient) and any(map(columns.is_constant, term.inputs)):
            sizes[term] = ranks[term] = 0
    intercept_count = int(pivots[0].any())
    if intercept_count + sum(ranks.values()) >= len(weights) and (
        count := intercept_count + sum(sizes.values())
    ) > len(weights):
        largest = max(terms, key=lambda term: (sizes[term], term in deficient))
        raise InputError(
            f"{name} has {count:,} unpenalized coefficients for {len(weights):,} rows, of which "
            f"{largest.label} has {sizes[largest]:,}. Use fewer terms, or penalize them with "
            "ridge() for numbers and random() for a factor."
        )
    report.notes.extend(
        f"The design of {name} is rank-deficient: {term.label} adds {ranks[term]} of its "
        f"{sizes[term]} degrees of freedom to the terms before it. Its estimates are not unique."
        for term in deficient
        if term.kind == "product" and ranks[term] < sizes[term]
    )
    numeric = {
        term: term_pivots
        for term, term_pivots in zip(terms, pivots[1:], strict=True)
        if term.kind == "product" and not matrix.bases[term].factors
    }
    if 0 < (least := min((p.min() for p in numeric.values()), default=0)) < _SMALL_PIVOT:
        report.ridge[np.concatenate([indices[term] for term in numeric])] *= least / _SMALL_PIVOT
    return report


def _find_unpenalized_columns(matrix: ModelMatrix) -> dict[Term, Ints]:
    is_active = np.array([sp != 0 for term in matrix.bases for sp in term.sp], dtype=bool)
    is_free = ~matrix.penalties[is_active].any(axis=0)
    spans = zip(matrix.bases, matrix.coefficient_slices[1:], strict=True)
    return {term: span.start + is_free[span].nonzero()[0] for term, span in spans}


def _count_contrasts(matrix: ModelMatrix, term: Term) -> int:
    """Count the columns that treatment contrasts give a linear term; 0 for any other term."""
    basis = matrix.bases[term]
    contrast_count = math.prod(len(factor.levels) - 1 for factor in basis.factors)
    return basis.width * contrast_count if term.kind == "product" else 0


def compute_pivots(gram: Floats) -> Floats:
    """Return the share of each column's square that earlier ones leave unexplained."""
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1
    correlations = gram / norms / norms[:, None]
    for jitter in _JITTERS:
        factor, error_code = lapack.dpotrf(correlations + jitter * np.eye(len(gram)))
        if not error_code:
            break
    pivots: Floats = factor.diagonal() ** 2
    pivots[pivots < _ALIASING_RATIO * jitter] = 0
    return pivots


def _compute_group_pivots(gram: Floats, groups: list[Ints]) -> list[Floats]:
    """Return `compute_pivots` of the columns in the order of `groups`, by group."""
    order = np.concatenate(groups)
    pivots = compute_pivots(gram.take(order, 0).take(order, 1))
    return [pivots[span] for span in build_slices(map(len, groups))]
