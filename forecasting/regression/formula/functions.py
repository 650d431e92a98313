"""The allowlist of term functions in a formula, and the terms that each one builds.

A new function is one builder and one entry in `TERM_FUNCTIONS`. Errors are sentence fragments, to
which `parse_formula` adds the formula's text.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from forecasting.core.errors import InputError
from forecasting.regression.formula import smooths
from forecasting.regression.formula.calls import TermCall, check_integer
from forecasting.regression.formula.expressions import Expression, build_variable
from forecasting.regression.formula.syntax import Call, Name, quote_column
from forecasting.regression.formula.terms import Expander, Term, build_product

_MAX_DEGREE, _MAX_SPLINE_DF = 20, 1000
_CUBIC = 3


@dataclass(frozen=True, kw_only=True)
class TermFunction:
    """A function's term builder, option names and greatest number of columns.

    Arguments after the columns are the first `positional_count` of `options`, as in poly(x, 2).
    """

    build: Callable[[TermCall], Term | list[Term]]
    options: tuple[str, ...] = ()
    max_columns: float = 1
    positional_count: int = 0


def _build_factor(call: TermCall) -> Term:
    return build_product(call.columns, call.columns)


def _build_offset(call: TermCall) -> Term:
    return Term(call.label, "offset", call.columns)


def _build_ridge(call: TermCall) -> Term:
    sp = call.read_smoothing(1)
    return Term(call.label, "ridge", call.columns, sp=sp, alike=call.read_flag("alike"))


def _build_polynomial(call: TermCall) -> Term | list[Term]:
    degree, (column,) = _read_degree(call, 1), call.columns
    if not call.read_flag("raw"):
        return _build_expanded_product(call, degree=degree)
    base = Name(column, is_quoted=quote_column(column) != column)
    node = Call("(", (column.tree,)) if isinstance(column, Expression) else base
    powers = [Call("I", (Call("^", (node, power)),)) for power in range(2, degree + 1)]
    return [build_product((name,)) for name in (column, *map(build_variable, powers))]


def _build_regression_spline(call: TermCall) -> Term:
    degree = _read_degree(call, _CUBIC)
    if (knots := call.options.get("knots")) is not None:
        knots = knots if isinstance(knots, tuple) else (knots,)
        if not all(isinstance(knot, int | float) for knot in knots) or "df" in call.options:
            raise InputError(f"{call.function}() takes either df= or numbers in knots=")
        knots = tuple(sorted(map(float, knots)))
        return _build_expanded_product(call, degree=degree, knot_count=len(knots), knots=knots)
    min_df = 1 if call.function == "ns" else degree
    df = check_integer("df", call.options.get("df", min_df), min_df, _MAX_SPLINE_DF)
    return _build_expanded_product(call, degree=degree, knot_count=df - min_df)


def _read_degree(call: TermCall, default: int) -> int:
    return check_integer("degree", call.options.get("degree", default), 1, _MAX_DEGREE)


def _build_expanded_product(call: TermCall, **settings: Any) -> Term:
    expander = Expander(label=call.text, function=call.function, column=call.columns[0], **settings)
    return build_product((call.text,), expanders=(expander,))


def _declare_gamlss_smooth(*options: str) -> TermFunction:
    options = ("df", *options, "extrapolation")
    return TermFunction(build=smooths.build_gamlss_smooth, options=options, positional_count=1)


_MGCV_OPTIONS = ("bs", "k", "m", "period", "reach", "sp", "fx", "shrink", "by", "extrapolation")
_P_SPLINE_OPTIONS = ("lambda", "inter", "order", "sp", "by", "method", "k")
_TENSOR = TermFunction(build=smooths.build_tensor, options=_MGCV_OPTIONS, max_columns=2)
TERM_FUNCTIONS = frozendict(
    {
        "s": TermFunction(
            build=smooths.build_mgcv_smooth, options=(*_MGCV_OPTIONS, "id"), max_columns=math.inf
        ),
        "te": _TENSOR,
        "ti": _TENSOR,
        "t2": _TENSOR,
        "pb": _declare_gamlss_smooth(*_P_SPLINE_OPTIONS),
        "pbc": _declare_gamlss_smooth(*_P_SPLINE_OPTIONS, "period"),
        "pbm": _declare_gamlss_smooth(*_P_SPLINE_OPTIONS, "mono"),
        "ps": _declare_gamlss_smooth("lambda", "order"),
        "cs": _declare_gamlss_smooth(),
        "random": TermFunction(
            build=smooths.build_gamlss_random_effect, options=("df", "lambda"), positional_count=1
        ),
        "ridge": TermFunction(build=_build_ridge, options=("sp", "alike"), max_columns=math.inf),
        "poly": TermFunction(
            build=_build_polynomial, options=("degree", "raw"), positional_count=1
        ),
        "bs": TermFunction(
            build=_build_regression_spline, options=("df", "knots", "degree"), positional_count=1
        ),
        "ns": TermFunction(
            build=_build_regression_spline, options=("df", "knots"), positional_count=1
        ),
        "scale": TermFunction(build=lambda call: _build_expanded_product(call, degree=1)),
        "factor": TermFunction(build=_build_factor),
        "as.factor": TermFunction(build=_build_factor),
        "interaction": TermFunction(build=_build_factor, max_columns=math.inf),
        "offset": TermFunction(build=_build_offset),
    }
)

ALTERNATIVES = frozendict(
    ga="s(), te() or ti() directly",
    ba="s(), te() or ti() directly",
    lo="s(x) or s(x, z)",
    scs='s(x, bs="cr")',
    fp="powers, as in I(x^0.5) + log(x)",
    cy="pbc(x)",
    pbz="s(x, shrink=TRUE)",
    pvc="pb(x, by=z)",
    re='random(g) or s(g, x, bs="re")',
    ri="ridge(a, b, c)",
    cut="a column from pandas.cut",
    relevel='the factor itself, and pass reference={"g": "b"} to infer() or summary()',
    ordered="factor(x), which gives the same fit with treatment contrasts",
)
"""What to write instead of an R function that is not a term here."""
