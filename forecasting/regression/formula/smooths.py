"""Build the smooths and random effects of mgcv and gamlss, with each package's defaults."""

import math
from dataclasses import replace
from typing import Any

from forecasting.core.errors import InputError
from forecasting.regression.formula.calls import TermCall, check_integer, check_nonnegative
from forecasting.regression.formula.terms import EXTRAPOLATIONS, Margin, Term, TermKind

_DEFAULT_K = 10  # mgcv's default for s()
_DEFAULT_TENSOR_K = 5  # mgcv's default for each margin of te() and ti()
_DEFAULT_THIN_PLATE_RANKS = (8, 27, 100)  # mgcv's k less the null space, for 1, 2 or more variables
_DEFAULT_ADAPTIVE_K, _DEFAULT_ADAPTIVE_PENALTIES = 40, 5  # mgcv's k and m for bs="ad"
_DEFAULT_INTERVALS = 20  # gamlss's default for pb() and pbc()
_DEFAULT_ORDER = 2  # the default of both packages
_DEFAULT_DF = 3  # gamlss's default for cs() and ps()
_SMOOTHING_SPLINE_K = 50  # R's smooth.spline() also thins its knots from 50 distinct values.
_MIN_P_SPLINE_K = 4  # a cubic on one interval
_ADAPTIVE_PENALTY_RANGE = (_MIN_P_SPLINE_K, 100)  # Their weights are cubic B-splines too.
_MAX_THIN_PLATE_COLUMNS, _MAX_THIN_PLATE_ORDER = 4, 5

_BASES = frozendict(
    ps="ps", cp="ps", mpi="ps", mpd="ps", ad="ad", cr="cr", cc="cr", cs="cr", tp="tp", ts="tp"
)
"""The `Margin.basis` of each value of bs=."""
_CYCLIC_BASES = ("cp", "cc")
_DIRECTIONS = frozendict(mpi=1, mpd=-1)
_SUBSTITUTES = frozendict(bs="ps", ds="tp", gp="tp")
_TENSOR_SUBSTITUTES = frozendict(bs="ps", **dict.fromkeys(("tp", "ts", "cs", "ds", "gp"), "cr"))
_TENSOR_BASES = ("ps", "cp", "cr", "cc")


def build_mgcv_smooth(call: TermCall) -> Term:
    """Build s()."""
    if "id" in call.options and not call.by.variables:
        raise InputError("id= joins only the levels of by=, and cannot join separate smooths")
    (bs,) = call.read_values("bs", None, 1)
    if bs == "re":
        return _build_mgcv_random_effect(call)
    if bs == "fs":
        return _build_factor_smooth(call)
    if bs is None:
        is_small = call.options.get("k") in range(_MIN_P_SPLINE_K)
        bs = "tp" if len(call.columns) > 1 or is_small else "ps"
    note = _describe_substitute(call, bs, _SUBSTITUTES.get(bs, bs))
    if "id" in call.options:
        note += f" id= joins the levels of {call.label}, and no other smooth."
    bs = _SUBSTITUTES.get(bs, bs)
    if bs not in _BASES:
        names = ", ".join([*_BASES, "re", "fs", *_SUBSTITUTES])
        raise InputError(f"bs={bs!r} is not supported; use one of {names}")
    call = call.override_options(bs=bs)
    if _BASES[bs] == "tp":
        term = _build_term(call, _build_thin_plate_margins(call), 1)
    elif len(call.columns) > 1:
        raise InputError(f'bs="{bs}" smooths one column; use bs="tp", te() or ti() for more')
    elif bs == "ad":
        count = check_integer(
            "m", call.options.get("m", _DEFAULT_ADAPTIVE_PENALTIES), *_ADAPTIVE_PENALTY_RANGE
        )
        (margin,) = _build_margins(call.override_options(m=_DEFAULT_ORDER), _DEFAULT_ADAPTIVE_K)
        check_integer("k", margin.k, count + 3)
        term = _build_term(call, (margin,), count)
    else:
        if isinstance(m := call.options.get("m"), tuple) and len(m) == 2:
            if m[0] != 2:
                raise InputError(
                    f"splines are cubic, so m=c(2, order) must start with 2, not {m[0]!r}"
                )
            call = call.override_options(m=m[1])
        term = _build_term(call, _build_margins(call, _DEFAULT_K), 1)
    direction = _DIRECTIONS.get(bs, 0)
    return replace(
        term, penalizes_null_space=bs in ("cs", "ts"), direction=direction, note=note.strip()
    )


def build_tensor(call: TermCall) -> Term:
    """Build te(), ti() or t2()."""
    count = len(call.columns)
    sizes, bases = call.read_values("k", None, count), call.read_values("bs", None, count)
    notes = [f"te() stands in for {call.label}."] * (call.function == "t2")
    names = []
    for k, bs in zip(sizes, bases, strict=True):
        bs = bs or ("cr" if k in range(_MIN_P_SPLINE_K) else "ps")
        names.append(_TENSOR_SUBSTITUTES.get(bs, bs))
        notes.append(_describe_substitute(call, bs, names[-1]))
        if names[-1] not in _TENSOR_BASES:
            choices = ", ".join([*_TENSOR_BASES, *_TENSOR_SUBSTITUTES])
            raise InputError(f"bs={bs!r} is not supported in a tensor; use one of {choices}")
    call = call.override_options(bs=tuple(names))
    margins = _build_margins(call, _DEFAULT_K if count == 1 else _DEFAULT_TENSOR_K)
    term = _build_term(call, margins, count, "ti" if call.function == "ti" else "smooth")
    return replace(term, note=" ".join(dict.fromkeys(filter(None, notes))))


def build_gamlss_smooth(call: TermCall) -> Term:
    """Build pb(), pbc(), pbm(), ps() or cs()."""
    if "k" in call.options and call.options.get("method") != "GAIC":
        raise InputError(f'k= in {call.function}() is the penalty of method="GAIC"; use inter=')
    intervals = check_integer("inter", call.options.get("inter", _DEFAULT_INTERVALS), 1)
    bs, k = {"pbc": ("cp", intervals), "cs": ("cr", _SMOOTHING_SPLINE_K)}.get(
        call.function, ("ps", intervals + 3)
    )
    if call.function in ("cs", "ps") and call.options.get("lambda") is None:
        call = call.override_options(df=_read_df(call, _DEFAULT_DF))
    call = call.override_options(bs=bs, k=k, m=call.options.get("order", _DEFAULT_ORDER))
    term = _build_term(call, _build_margins(call, k), 1)
    if (df := _read_df(call)) is not None:
        df += bs != "cp"  # gamlss counts the straight line separately.
        if not term.margins[0].order * (bs != "cp") - 1 <= df < k - 1 or call.by.variables:
            raise InputError(f"df={call.options['df']} needs a larger inter=, and no by=")
    mono = call.read_choice("mono", ("up", "down"), "up" if call.function == "pbm" else None)
    method = call.read_choice("method", ("ML", "GAIC", "GCV"), "ML")
    note = "" if method == "ML" else f'method="ML" stands in for method="{method}" in {call.label}.'
    return replace(term, df=df, direction={"up": 1, "down": -1}.get(mono, 0), note=note)


def build_gamlss_random_effect(call: TermCall) -> Term:
    """Build random()."""
    term = _build_term(call, (), 1, "random")
    return replace(term, variables=call.columns, factors=call.columns, df=_read_df(call))


def _build_mgcv_random_effect(call: TermCall) -> Term:
    if call.options.keys() - {"bs", "by", "sp", "k"}:  # mgcv ignores k here.
        raise InputError('bs="re" takes only by= and sp=')
    factors = call.columns if len(call.columns) == 1 else call.factors
    variables = call.columns + call.by.variables
    return Term(
        call.label, "random", variables, factors + call.by.factors, (), call.read_smoothing(1)
    )


def _build_factor_smooth(call: TermCall) -> Term:
    if len(call.columns) < 2:
        raise InputError('bs="fs" needs a variable and then a factor, as in s(x, g, bs="fs")')
    *variables, factor = call.columns
    margins = _build_thin_plate_margins(replace(call, columns=tuple(variables)))
    term = _build_term(call, margins, 1 + count_polynomials(len(margins), margins[0].order), "fs")
    return replace(term, variables=(factor, *term.variables), factors=(factor, *term.factors))


def count_polynomials(dimension: int, order: int) -> int:
    """Count the monomials of degree below `order`, which a thin plate penalty leaves free."""
    return math.comb(order + dimension - 1, dimension)


def _build_thin_plate_margins(call: TermCall) -> tuple[Margin, ...]:
    if (dimension := len(call.columns)) > _MAX_THIN_PLATE_COLUMNS:
        raise InputError(f"s() has {dimension} columns, and the limit is {_MAX_THIN_PLATE_COLUMNS}")
    if unused := call.options.keys() & {"period", "reach"}:
        raise InputError(f'a thin plate spline has no {min(unused)}=; use bs="ps" or bs="cp"')
    order = call.options.get("m", (dimension + 3) // 2)
    check_integer("m", order, dimension // 2 + 1, _MAX_THIN_PLATE_ORDER)
    null_size = count_polynomials(dimension, order)
    default_k = null_size + _DEFAULT_THIN_PLATE_RANKS[min(dimension, 3) - 1]
    k = check_integer("k", call.options.get("k", default_k), null_size + 1)
    return tuple(Margin(column, k, order, basis="tp") for column in call.columns)


def _build_term(
    call: TermCall, margins: tuple[Margin, ...], penalty_count: int, kind: TermKind = "smooth"
) -> Term:
    shrink = call.read_flag("shrink")
    return Term(
        call.label,
        kind,
        call.by.variables,
        call.by.factors,
        margins,
        call.read_smoothing(penalty_count) + (None,) * shrink,
        shrink,
        is_sp_unscaled=call.options.get("lambda") is not None,
        extrapolation=call.read_choice("extrapolation", EXTRAPOLATIONS, None),
    )


def _build_margins(call: TermCall, default_k: int) -> tuple[Margin, ...]:
    defaults = {"bs": None, "k": default_k, "m": _DEFAULT_ORDER, "period": None, "reach": 0}
    settings = [call.read_values(key, value, len(call.columns)) for key, value in defaults.items()]
    return tuple(map(_build_margin, call.columns, *settings, strict=True))


def _build_margin(column: str, bs: str, k: Any, order: Any, period: Any, reach: Any) -> Margin:
    basis, cyclic = _BASES[bs], bs in _CYCLIC_BASES
    min_k = _MIN_P_SPLINE_K - (basis == "cr" and not cyclic)
    if check_integer("m", order, 1) >= check_integer("k", k, min_k):
        raise InputError(f"the penalty order {order} must be less than k={k}")
    if basis == "cr" and (order != _DEFAULT_ORDER or reach):
        raise InputError(f'bs="{bs}" has no m= or reach=; use bs="ps" or bs="cp"')
    check_nonnegative("reach", reach)
    if period is None:
        return Margin(column, k, order, cyclic, reach=0.0 if cyclic else reach, basis=basis)
    if not cyclic:
        raise InputError(f'{column} has a period, so it needs bs="cp" or bs="cc"')
    if isinstance(period, str | tuple) or period <= 0:
        raise InputError(f"period must be a positive number, not {period!r}")
    return Margin(column, k, order, True, float(period), basis=basis)


def _read_df(call: TermCall, default: float | None = None) -> float | None:
    df = call.options.get("df")
    return default if df is None else check_nonnegative("df", df)


def _describe_substitute(call: TermCall, requested: str, actual: str) -> str:
    if requested == actual:
        return ""
    return f'bs="{actual}" stands in for bs="{requested}" in {call.label}.'
