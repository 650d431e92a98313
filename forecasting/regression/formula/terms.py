"""The terms of a parsed formula. They are specifications, independent of any data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from forecasting.regression.formula.expressions import list_source_columns

type TermKind = Literal["product", "offset", "ridge", "random", "smooth", "ti", "fs"]

EXTRAPOLATIONS = ("linear", "constant")


@dataclass(frozen=True)
class Margin:
    """One variable of a smooth.

    Attributes:
        column: The variable's name.
        k: The basis dimension. In a thin plate spline it is that of the whole term.
        order: The order of the penalized differences or derivatives.
        cyclic: Whether the spline is periodic.
        period: A cyclic spline repeats on [0, period). None infers the cycle from the data.
        reach: The fraction of the data's range by which the knots extend past each end.
        basis: mgcv's name for the basis when it is not cyclic: "ps", "ad", "cr" or "tp".
    """

    column: str
    k: int
    order: int = 2
    cyclic: bool = False
    period: float | None = None
    reach: float = 0.0
    basis: str = "ps"


@dataclass(frozen=True, kw_only=True)
class Expander:
    """A variable that stands for several unpenalized columns, as poly(x, 2) does.

    Attributes:
        label: Its name among the variables of a term.
        function: "poly", "scale", "bs" or "ns".
        column: The variable that it expands.
        degree: The degree of the polynomial, or of each piece.
        knot_count: The number of interior knots.
        knots: Their positions; by default, quantiles of the training rows.
    """

    label: str
    function: str
    column: str
    degree: int
    knot_count: int = 0
    knots: tuple[float, ...] = ()


@dataclass(frozen=True)
class Term:
    """One additive term.

    Attributes:
        label: The term's key in a fit, such as "s(x):z".
        kind: Selects the constraints and penalties.
        variables: Columns and expressions that multiply each other and the margins. In a ridge,
            each has its own coefficient instead.
        factors: The variables that are categorical even if their columns are numeric.
        margins: The smoothed variables.
        sp: The smoothing parameter of each penalty, or None if it is not fixed.
        shrink: Whether the last penalty is a ridge on the whole smooth.
        alike: Whether the columns of a ridge are standardized by one shared scale.
        expanders: The variables that stand for several columns.
        df: The degrees of freedom, without a smooth's constant, that set its smoothing parameter.
        is_sp_unscaled: Whether `sp` is in the response's own units, like gamlss's lambda.
        penalizes_null_space: Whether the one penalty also shrinks the straight line.
        direction: 1 for an increasing smooth, -1 for a decreasing one, and otherwise 0.
        extrapolation: One of `EXTRAPOLATIONS`, or None for the fit's.
        note: A sentence for the fit's notes, such as which basis stands in for another.
    """

    label: str
    kind: TermKind
    variables: tuple[str, ...] = ()
    factors: tuple[str, ...] = ()
    margins: tuple[Margin, ...] = ()
    sp: tuple[float | None, ...] = ()
    shrink: bool = False
    alike: bool = False
    expanders: tuple[Expander, ...] = ()
    df: float | None = None
    is_sp_unscaled: bool = False
    penalizes_null_space: bool = False
    direction: int = 0
    extrapolation: str | None = None
    note: str = ""

    @property
    def key(self) -> object:
        """Equal for the same term in two formulas. As in R, a:b equals b:a."""
        return frozenset(self.variables) if self.kind == "product" else self.label

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns and expressions that the term reads."""
        sources = {expander.label: expander.column for expander in self.expanders}
        variables = (sources.get(name, name) for name in self.variables)
        return (*(margin.column for margin in self.margins), *variables)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the table that the term reads."""
        return list_source_columns(self.inputs)

    @property
    def is_thin_plate(self) -> bool:
        """Whether the margins are the coordinates of one thin plate spline."""
        return bool(self.margins) and self.margins[0].basis == "tp"

    @property
    def estimates_smoothing(self) -> bool:
        """Whether the data determine any of its smoothing parameters."""
        return None in self.sp and self.df is None

    def scale_smoothing(self, unit: float) -> tuple[float | None, ...]:
        """Return `sp` for coefficients that are measured in multiples of `unit`."""
        factor = float(unit) ** 2 if self.is_sp_unscaled else 1.0
        return tuple(None if sp is None else sp * factor for sp in self.sp)


@dataclass(frozen=True)
class Formula:
    """The terms of one distribution parameter, and whether it has an intercept."""

    terms: tuple[Term, ...] = ()
    intercept: bool = True

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The distinct columns that the formula reads."""
        return tuple(dict.fromkeys([*term.columns for term in self.terms]))


def build_product(
    variables: tuple[str, ...] = (),
    factors: tuple[str, ...] = (),
    expanders: tuple[Expander, ...] = (),
) -> Term:
    """Return the interaction of the distinct `variables`, with `factors` and `expanders`."""
    variables, expanders = tuple(dict.fromkeys(variables)), tuple(dict.fromkeys(expanders))
    return Term(":".join(variables), "product", variables, factors, expanders=expanders)
