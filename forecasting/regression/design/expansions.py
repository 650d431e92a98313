"""Dense bases: orthogonal polynomials, regression splines and thin plate regression splines."""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import linalg
lazy from scipy.interpolate import BSpline
lazy from scipy.sparse.linalg import eigsh
lazy from scipy.spatial.distance import cdist

from forecasting.core.arrays import Floats
from forecasting.core.errors import InputError
from forecasting.regression.design.columns import ColumnReader
from forecasting.regression.formula.smooths import count_polynomials
from forecasting.regression.formula.terms import Expander, Term

KNOT_DECIMALS = 6
"""Standardized values that agree to this many decimals share a knot."""
_MAX_THIN_PLATE_KNOTS = 2000  # as in mgcv; more distinct points are sampled
_MAX_DENSE_EIGEN_SIZE = 300  # Above this, Lanczos iteration is faster.
_CHUNK_ROWS = 2000  # bounds the (rows, knots) distance matrix


@dataclass(frozen=True, kw_only=True, eq=False)
class Expansion:
    """Linear combinations of elementary functions of some variables.

    Attributes:
        label: The call, such as "poly(x, 2)". R names its columns by appending 1, 2 and so on.
        kind: The elementary functions: Legendre's for "polynomial", B-splines for "bs" and "ns",
            and radial functions followed by monomials for "thin_plate".
        variables: The columns or expressions that it reads.
        lower: The least training value of each variable.
        upper: The greatest.
        scale: The functions take each variable less its midrange, divided by this.
        degree: The polynomial degree, or the order of a thin plate penalty.
        knots: In those standardized coordinates, (knots, variables).
        matrix: Shape (elementary functions, size).
        clamped: Whether each variable is clipped to its training range.
    """

    label: str
    kind: str
    variables: tuple[str, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    scale: float
    degree: int
    knots: Floats
    matrix: Floats
    clamped: bool = False

    @property
    def size(self) -> int:
        """The number of columns."""
        return int(self.matrix.shape[1])

    def read_points(self, columns: ColumnReader) -> Floats:
        """Return the standardized variables, (rows, variables)."""
        values = np.column_stack([columns.read_numbers(name) for name in self.variables])
        return self.standardize(values.clip(self.lower, self.upper) if self.clamped else values)

    def standardize(self, values: Floats) -> Floats:
        """Return `values`, (points, variables), in the coordinates of the knots."""
        return np.asarray((values - np.add(self.lower, self.upper) / 2) / self.scale)

    def compute_values(self, columns: ColumnReader) -> Floats:
        """Return the basis on the rows of `columns`, (rows, size)."""
        return columns.get_cached(self, lambda: self.evaluate_points(self.read_points(columns)))

    def evaluate_points(self, points: Floats) -> Floats:
        """Return the basis at the standardized `points`, (points, size)."""
        chunks = np.split(points, range(_CHUNK_ROWS, len(points), _CHUNK_ROWS))
        return np.concatenate([self._evaluate_functions(chunk) @ self.matrix for chunk in chunks])

    def _evaluate_functions(self, points: Floats) -> Floats:
        if self.kind == "thin_plate":
            radial = _evaluate_radial(points, self.knots, self.degree)
            return np.hstack([radial, _evaluate_monomials(points, self.degree)])
        x = points[:, 0]
        if self.kind == "polynomial":
            return np.asarray(legvander(x, self.degree), dtype=np.float64)
        splines = _build_regression_splines(self.knots, self.degree)
        if self.kind == "bs":
            return np.asarray(splines(x))
        inside = x.clip(-1, 1)
        return np.asarray(splines(inside) + (x - inside)[:, None] * splines(inside, 1))


def learn_expansion(expander: Expander, columns: ColumnReader) -> Expansion:
    """Return the columns that R's poly(), scale(), bs() or ns() makes of the training rows.

    Raises:
        InputError: The variable has too few distinct values, or a knot is outside their range.
    """
    values, degree = columns.read_numbers(expander.column), expander.degree
    is_spline = expander.function in ("bs", "ns")
    if (count := len(np.unique(values))) <= (1 if is_spline else degree):
        raise InputError(
            f"{expander.label} needs more distinct values of {expander.column!r} than {count}."
        )
    kind = expander.function if is_spline else "polynomial"
    expansion = _start_expansion(expander.label, kind, (expander.column,), degree, 2.0, columns)
    if not is_spline:
        triangle = np.linalg.qr(legvander(expansion.read_points(columns)[:, 0], degree), "r")
        matrix: Floats = (linalg.inv(triangle) * np.sign(triangle.diagonal()))[:, 1:]
        factor = math.sqrt(len(values) - 1) if expander.function == "scale" else 1.0
        return replace(expansion, matrix=factor * matrix)
    levels = np.linspace(0, 1, expander.knot_count + 2)[1:-1]
    knots = np.array(expander.knots or np.quantile(values, levels))
    if (outside := knots[(knots <= values.min()) | (knots >= values.max())]).size:
        raise InputError(
            f"{expander.label} has a knot at {outside[0]:g}, which is not inside the range "
            f"of {expander.column!r}, {values.min():g} to {values.max():g}. Give other knots=."
        )
    knots = expansion.standardize(knots[:, None])
    matrix = np.eye(len(knots) + degree + 1)[:, 1:]
    if kind == "ns":
        curvatures = _build_regression_splines(knots, degree)([-1, 1], 2) @ matrix
        matrix = matrix @ np.linalg.qr(curvatures.T, mode="complete").Q[:, 2:]
    return replace(expansion, knots=knots, matrix=matrix)


def learn_thin_plate(term: Term, columns: ColumnReader) -> Expansion:
    """Return the thin plate regression spline of `term`, as defined by Wood (2003).

    The radial part is truncated to its k leading eigenvectors. The first columns are the
    unpenalized polynomials, from the constant. The others have the identity as their penalty.

    Raises:
        InputError: The distinct points do not determine the polynomials and one more function.
    """
    variables, (margin, *_) = tuple(margin.column for margin in term.margins), term.margins
    # About one unit for each basis function, which gives sp the magnitude of a P-spline's.
    width = margin.k ** (1 / len(variables))
    expansion = _start_expansion(term.label, "thin_plate", variables, margin.order, width, columns)
    points = expansion.read_points(columns)
    knots = points[np.unique(points.round(KNOT_DECIMALS), axis=0, return_index=True)[1]]
    if len(knots) > _MAX_THIN_PLATE_KNOTS:
        knots = np.random.default_rng(0).choice(knots, _MAX_THIN_PLATE_KNOTS, replace=False)
    monomials = _evaluate_monomials(knots, margin.order)
    null_size = count_polynomials(len(variables), margin.order)
    if len(knots) <= null_size or np.linalg.matrix_rank(monomials) < null_size:
        raise InputError(
            f"{term.label} needs more than {null_size} distinct points that vary in every "
            f"direction, and {', '.join(map(repr, variables))} has {len(knots)}. Use linear terms."
        )
    radial = _evaluate_radial(knots, knots, margin.order)
    vectors = _compute_leading_eigenvectors(radial, margin.k)
    vectors = vectors @ np.linalg.qr(vectors.T @ monomials, mode="complete").Q[:, null_size:]
    values = radial @ vectors
    energies, rotation = np.linalg.eigh(vectors.T @ values)
    is_resolved = energies > np.finfo(float).eps * np.abs(radial).sum(axis=0).max()
    rotation = rotation[:, is_resolved] / np.sqrt(energies[is_resolved])
    orthonormal, triangle = np.linalg.qr(monomials)
    inverse = np.linalg.inv(triangle)
    matrix = np.block(
        [
            [np.zeros((len(knots), null_size)), vectors @ rotation],
            [inverse, -inverse @ orthonormal.T @ values @ rotation],
        ]
    )
    return replace(expansion, knots=knots, matrix=matrix)


def _start_expansion(
    label: str,
    kind: str,
    variables: tuple[str, ...],
    degree: int,
    width: float,
    columns: ColumnReader,
) -> Expansion:
    """Return an expansion without knots or columns, whose widest variable spans `width`."""
    values = np.array([columns.read_numbers(name) for name in variables])
    return Expansion(
        label=label,
        kind=kind,
        variables=variables,
        lower=tuple(values.min(axis=1).tolist()),
        upper=tuple(values.max(axis=1).tolist()),
        scale=float(np.ptp(values, axis=1).max()) / width or 1.0,
        degree=degree,
        knots=np.zeros((0, len(variables))),
        matrix=np.zeros((0, 0)),
    )


def _build_regression_splines(knots: Floats, degree: int) -> BSpline:
    """Return every B-spline of `degree` on [-1, 1], with the interior `knots`, (knots, 1)."""
    padded = np.pad(knots[:, 0], degree + 1, constant_values=(-1, 1))
    return BSpline(padded, np.eye(len(knots) + degree + 1), degree)


def _evaluate_radial(points: Floats, knots: Floats, order: int) -> Floats:
    """Return the Green's function of the thin plate penalty of `order`, (points, knots)."""
    dimension, distances = points.shape[1], cdist(points, knots)
    values = distances ** (2 * order - dimension)
    values /= 4**order * math.pi ** (dimension / 2) * math.factorial(order - 1)
    if dimension % 2:
        return np.asarray(values * math.gamma(dimension / 2 - order))
    factor = 2 * (-1) ** (order + 1 + dimension // 2) / math.factorial(order - dimension // 2)
    return np.asarray(values * factor * np.log(np.where(distances > 0, distances, 1)))


def _evaluate_monomials(points: Floats, order: int) -> Floats:
    """Return the monomials of degree below `order`, from the constant, (points, monomials)."""
    powers = [p for p in product(range(order), repeat=points.shape[1]) if sum(p) < order]
    return np.asarray((points[:, None] ** np.array(sorted(powers, key=sum))).prod(axis=2))


def _compute_leading_eigenvectors(matrix: Floats, count: int) -> Floats:
    """Return at most `count` eigenvectors of `matrix`, for the eigenvalues of most magnitude."""
    if len(matrix) > max(_MAX_DENSE_EIGEN_SIZE, 3 * count):
        start = np.random.default_rng(0).normal(size=len(matrix))
        return np.asarray(eigsh(matrix, count, v0=start)[1])
    eigenvalues, vectors = linalg.eigh(matrix, driver="evd")
    return np.asarray(vectors[:, np.argsort(-np.abs(eigenvalues))[:count]])
