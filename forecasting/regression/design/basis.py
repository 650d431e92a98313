"""The state that a term learns from its training rows: knots, levels and column means."""

import math
from dataclasses import dataclass

import numpy as np
lazy from scipy.interpolate import BSpline

from forecasting.core.arrays import Floats, Ints
from forecasting.core.errors import InputError
from forecasting.regression.design import kernels
from forecasting.regression.design.columns import ColumnReader, format_rows
from forecasting.regression.design.expansions import (
    KNOT_DECIMALS,
    Expansion,
    learn_expansion,
    learn_thin_plate,
)
from forecasting.regression.formula.expressions import list_source_columns
from forecasting.regression.formula.terms import Formula, Margin, Term

MAX_COEFFICIENTS = 8000  # X'WX is dense: each copy then takes half a gigabyte.
CONSTANT_TOLERANCE = 1e-12
"""A column whose values differ by less than this fraction of their magnitude is constant."""
_COMMON_PERIODS = (1.0, 2 * math.pi, 24.0, 360.0)  # turns, radians, hours, degrees


@dataclass(frozen=True)
class Spline:
    """Cubic B-splines of `column` on `intervals` of [`lower`, `upper`].

    The intervals are equal, unless `breaks` has their bounds as fractions of that range. Beyond it,
    a `cyclic` spline repeats, a `clamped` one is constant, and any other is linear.
    A cyclic spline is stored unrolled: its last three coefficients repeat its first three.
    """

    column: str
    lower: float
    upper: float
    intervals: int
    cyclic: bool
    breaks: tuple[float, ...] = ()
    clamped: bool = False

    @property
    def size(self) -> int:
        """The number of stored coefficients."""
        return self.intervals + 3

    @property
    def knots(self) -> Floats:
        """The knots in mgcv's convention: k + 1 for bs="cp", k + 4 for "ps", and k for others."""
        if self.breaks:
            return np.interp(self.breaks, (0, 1), (self.lower, self.upper))
        interior, step = np.linspace(self.lower, self.upper, self.intervals + 1, retstep=True)
        padding = step * np.arange(1, 1 if self.cyclic else 4)
        return np.concatenate([self.lower - padding[::-1], interior, self.upper + padding])

    def evaluate_sparse(self, x: Floats, first: Ints, values: Floats) -> None:
        """Write each row's first nonzero B-spline to `first`, and four `values`, (rows, 4)."""
        if not self.breaks:
            grid = self.lower, self.upper, self.intervals, self.cyclic, self.clamped
            kernels.evaluate_spline(x.copy(), *grid, first, values)  # one array type to compile
            return
        fractions = (x - self.lower) / (self.upper - self.lower)
        inside = fractions % 1 if self.cyclic else fractions.clip(0, 1)
        splines = build_uneven_splines(self.breaks, self.cyclic)
        matrix = BSpline.design_matrix(inside, splines.t, 3, extrapolate=True)
        first[:], values[:] = matrix.indices[::4], matrix.data.reshape(-1, 4)
        if not (self.cyclic or self.clamped):
            slopes = np.array([splines(0, 1)[:4], splines(1, 1)[-4:]])
            values += (fractions - inside)[:, None] * slopes[(fractions > 1).astype(int)]


def build_uneven_splines(breaks: tuple[float, ...], cyclic: bool) -> BSpline:
    """Return every B-spline of a `Spline` with `breaks`, as a function of the range's fraction."""
    widths = np.pad(np.diff(breaks), 3, mode="wrap" if cyclic else "edge")
    knots = np.concatenate([-widths[2::-1].cumsum()[::-1], breaks, 1 + widths[-3:].cumsum()])
    return BSpline(knots, np.eye(len(breaks) + 2), 3)


@dataclass(frozen=True)
class Factor:
    """A categorical column and its levels in the training rows, the only ones if `is_strict`."""

    column: str
    levels: tuple[str, ...]
    is_strict: bool = False

    def encode_levels(self, columns: ColumnReader) -> Ints:
        """Return each row's index in `levels`, or -1 for a level unseen in training, (rows,).

        Raises:
            InputError: A level is unseen, and the factor is strict.
        """
        names, codes = columns.read_levels(self.column)
        indices = {level: index for index, level in enumerate(self.levels)}
        encoded = np.array([indices.get(name, -1) for name in names], dtype=np.int64)[codes]
        if self.is_strict and (unseen := [name for name in names if name not in indices]):
            raise InputError(
                f"Column {self.column!r} has the level {unseen[0]!r} in "
                f"{format_rows(codes == names.index(unseen[0]))}, which no training row had. "
                'Correct it, use a random effect, or fit with unseen_levels="average".'
            )
        return encoded


@dataclass(frozen=True)
class Slope:
    """A multiplier: the product of some numeric columns (1 if there are none), minus a constant."""

    columns: tuple[str, ...] = ()
    center: float = 0.0

    def compute_values(self, columns: ColumnReader) -> Floats:
        """Return the multiplier in each row of `columns`, (rows,)."""
        product = (
            columns.read_numbers(self.columns[0]) if self.columns else np.ones(columns.row_count)
        )
        for name in self.columns[1:]:
            product = product * columns.read_numbers(name)
        return product - self.center

    def compute_rms(self, columns: ColumnReader, weights: Floats) -> float:
        """Return the multiplier's root mean square under `weights`, (rows,)."""
        return math.sqrt(_compute_mean(self.compute_values(columns) ** 2, weights))


@dataclass(frozen=True)
class Basis:
    """The columns of one term: every product of a slope, expansions, factors and B-splines.

    Coefficients are in C order with axes (slope, *expansions, *factors, *splines).
    The default is the intercept's column of ones.
    """

    slopes: tuple[Slope, ...] = (Slope(),)
    factors: tuple[Factor, ...] = ()
    splines: tuple[Spline, ...] = ()
    expansions: tuple[Expansion, ...] = ()

    @property
    def cell_count(self) -> int:
        """The number of combinations of factor levels."""
        return math.prod([len(factor.levels) for factor in self.factors])

    @property
    def width(self) -> int:
        """The number of combinations of the expansions' columns."""
        return math.prod([expansion.size for expansion in self.expansions])

    @property
    def size(self) -> int:
        """The number of coefficients."""
        spline_size = math.prod([spline.size for spline in self.splines])
        return len(self.slopes) * self.width * self.cell_count * spline_size

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The training range of each variable of the splines and expansions."""
        ranges = {spline.column: (spline.lower, spline.upper) for spline in self.splines}
        for expansion in self.expansions:
            bounds = zip(expansion.lower, expansion.upper, strict=True)
            ranges.update(zip(expansion.variables, bounds, strict=True))
        return ranges

    @property
    def is_categorical(self) -> bool:
        """Whether the columns only indicate cells of the factors."""
        return not (self.multipliers or self.splines or self.expansions)

    @property
    def multipliers(self) -> tuple[str, ...]:
        """The numeric columns that enter linearly."""
        return tuple([*slope.columns for slope in self.slopes])

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns and expressions that the basis reads."""
        return (*self.ranges, *(factor.column for factor in self.factors), *self.multipliers)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the table that the basis reads."""
        return list_source_columns(self.variables)


def learn_bases(
    formula: Formula, columns: ColumnReader, weights: Floats, limit: int = MAX_COEFFICIENTS
) -> dict[Term, Basis]:
    """Learn the basis of each term. With an intercept, plain linear columns are centered.

    Args:
        formula: The terms.
        columns: The training rows.
        weights: Likelihood weights, (rows,).
        limit: The greatest total number of coefficients.

    Raises:
        InputError: A column is invalid for its term, or the bases exceed `limit`.
    """
    bases = {t: _learn_basis(t, columns, weights, formula.intercept) for t in formula.terms}
    if (count := sum(basis.size for basis in bases.values())) > limit:
        largest = max(bases, key=lambda term: bases[term].size)
        raise InputError(
            f"A formula may have {limit:,} coefficients, but this one has {count:,}, and "
            f"{largest.label} alone has {bases[largest].size:,}. "
            "Use fewer terms or levels, or a smaller k."
        )
    return bases


def describe_bases(bases: dict[Term, Basis]) -> list[str]:
    """Return a note for each term whose basis in `bases` is not the one that its formula names."""
    notes = [term.note for term in bases if term.note]
    for term, basis in bases.items():
        sizes = [len(spline.breaks) for spline in basis.splines]
        sizes += [expansion.size for expansion in basis.expansions]
        notes += [
            f"{term.label} has k={size}, not {margin.k}, as it has few distinct values."
            for margin, size in zip(term.margins, sizes, strict=False)
            if 0 < size < margin.k and term.df is None
        ]
    return notes


def _learn_basis(term: Term, columns: ColumnReader, weights: Floats, has_intercept: bool) -> Basis:
    expansions = [learn_expansion(expander, columns) for expander in term.expanders]
    variables = [name for name in term.variables if all(name != e.label for e in expansions)]
    categorical = [name for name in variables if name in term.factors or columns.is_factor(name)]
    if categorical and term.kind in ("ridge", "offset"):
        raise InputError(f"{term.label} takes numeric columns, and {categorical[0]!r} is not one.")
    if term.kind == "random" and not categorical:
        categorical = variables[:1]
    numeric = tuple(name for name in variables if name not in categorical)
    slopes = [Slope((name,)) for name in numeric] if term.kind == "ridge" else [Slope(numeric)]
    is_linear = term.kind in ("product", "ridge") and not (categorical or expansions)
    if has_intercept and numeric and is_linear:
        slopes = [
            Slope(s.columns, _compute_mean(s.compute_values(columns), weights)) for s in slopes
        ]
    is_strict = term.kind not in ("random", "fs")  # A new level has their prior mean, zero.
    factors = tuple(Factor(n, tuple(columns.read_levels(n)[0]), is_strict) for n in categorical)
    if term.is_thin_plate:
        thin_plate = columns.get_cached(term, lambda: learn_thin_plate(term, columns))
        return Basis(tuple(slopes), factors, expansions=(thin_plate,))
    splines = tuple(_learn_spline(margin, columns) for margin in term.margins)
    return Basis(tuple(slopes), factors, splines, tuple(expansions))


def _learn_spline(margin: Margin, columns: ColumnReader) -> Spline:
    values = columns.read_numbers(margin.column)
    lower, upper = (0.0, margin.period) if margin.period else (values.min(), values.max())
    is_constant = upper - lower <= CONSTANT_TOLERANCE * abs(upper)
    if is_constant:
        upper = lower + max(1.0, abs(lower))
    elif margin.cyclic and not margin.period:
        upper += _infer_closing_step(values)
    padding = margin.reach * (upper - lower)
    lower, upper = float(lower - padding), float(upper + padding)
    breaks: tuple[float, ...] = ()
    intervals = margin.k if margin.cyclic else margin.k - 3
    if margin.basis == "cr":
        breaks = _place_breaks((values - lower) / (upper - lower), margin)
        intervals = len(breaks) - 1
    return Spline(margin.column, lower, upper, intervals, margin.cyclic, breaks, bool(is_constant))


def _place_breaks(fractions: Floats, margin: Margin) -> tuple[float, ...]:
    """Return up to k evenly spaced quantiles of the distinct `fractions` of the range."""
    fractions = np.append(fractions % 1 if margin.cyclic else fractions, [0, 1])
    distinct = np.unique(fractions.round(KNOT_DECIMALS))
    count = max(min(margin.k, len(distinct)), 3 + margin.cyclic)
    return tuple(np.quantile(distinct, np.linspace(0, 1, count)).tolist())


def _infer_closing_step(values: Floats) -> float:
    """Return the cyclic distance from the largest value of a column to its smallest.

    Evenly spaced values such as hours 0 to 23 end one step short of a cycle. Other values, and
    those that include both ends of a common period, span the whole cycle.
    """
    distinct = np.unique(values)
    steps = np.diff(distinct)
    is_closed = np.isclose(distinct[-1] - distinct[0], _COMMON_PERIODS).any()
    return float(steps[0]) if not is_closed and np.allclose(steps, steps[0], atol=0) else 0.0


def _compute_mean(values: Floats, weights: Floats) -> float:
    return float(values @ weights / weights.sum())
