"""Expand the operators of an R formula into terms. The text is never evaluated."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from forecasting.core.errors import InputError, ModelError
from forecasting.regression.formula.calls import TermCall, check_integer
from forecasting.regression.formula.expressions import TRANSFORM_NAMES, Expression, build_variable
from forecasting.regression.formula.functions import ALTERNATIVES, TERM_FUNCTIONS
from forecasting.regression.formula.syntax import (
    Call,
    Name,
    Node,
    format_tree,
    list_quoted_names,
    parse_tree,
    quote_column,
)
from forecasting.regression.formula.terms import Formula, Term, build_product

__all__ = ["parse_formula", "quote_column"]

_MAX_CROSSED_TERMS = 100_000  # bounds the time to expand a power of a long sum
_CONSTANTS: dict[str, bool | None] = {"None": None, "NULL": None, "NA": None}
_CONSTANTS |= dict.fromkeys(("True", "TRUE", "T"), True)
_CONSTANTS |= dict.fromkeys(("False", "FALSE", "F"), False)

type _TermSet = dict[object, Term]


@lru_cache(maxsize=512)
def parse_formula(text: str) -> Formula:
    """Parse the right-hand side of a formula.

    Args:
        text: For example `s(hour, bs="cp", period=24) + weekday`; see docs/formulas.md.

    Raises:
        ModelError: The syntax, a function or an option is invalid.
    """
    try:
        terms, intercept = _parse_sum(parse_tree(text.strip().removeprefix("~").strip() or "1"))
        _check_quoted_names(text, terms.values())
        if not terms and intercept is False:
            raise InputError("it has neither a term nor an intercept")
    except InputError as error:
        raise ModelError(f"Cannot read the formula {text!r}: {error}.") from None
    except RecursionError:
        raise ModelError(f"Cannot read the formula {text!r}: it has too many operators.") from None
    return Formula(tuple(terms.values()), intercept is not False)


def _check_quoted_names(text: str, terms: Iterable[Term]) -> None:
    """A column named like a transform in the same formula would be confused with it."""
    transforms = {name for term in terms for name in term.inputs if isinstance(name, Expression)}
    if shared := transforms.intersection(list_quoted_names(text)):
        raise InputError(f"{min(shared)} is both a column and a transform; rename the column")


def _parse_sum(node: Node) -> tuple[_TermSet, bool | None]:
    """Return the terms, and whether the intercept is added or removed, if either."""
    summands = []
    while isinstance(node, Call) and node.function in ("+", "-") and len(node.arguments) == 2:
        summands.append((node.function == "+", node.arguments[1]))
        node = node.arguments[0]
    terms: _TermSet = {}
    intercept = None
    for is_added, summand in reversed([*summands, (True, node)]):
        while isinstance(summand, Call) and summand.function in ("+", "-"):
            is_added, summand = is_added == (summand.function == "+"), summand.arguments[0]
        if summand in (0, 1):
            intercept = is_added == bool(summand)
        elif is_added:
            _add_terms(terms, _parse_terms(summand))
        else:
            for term in _parse_terms(summand):
                terms.pop(term.key, None)
    return terms, intercept


def _parse_terms(node: Node) -> list[Term]:
    match node:
        case Name(column):
            return [build_product((column,))]
        case Call("(", (inner,), ()):
            terms, intercept = _parse_sum(inner)
            if intercept is not None:
                raise InputError("add or remove the intercept outside brackets")
            return list(terms.values())
        case Call("^", (base, power)):
            return _raise_terms(_parse_terms(base), check_integer("a power of terms", power, 1))
        case Call(":" | "*" | "/" | "%in%" as operator, (left, right)):
            firsts, seconds = _parse_terms(left), _parse_terms(right)
            if operator == "/":
                return firsts + _cross_terms([_multiply_terms(firsts)], seconds)
            if operator == "%in%":
                return _cross_terms(firsts, [_multiply_terms(seconds)])
            return (firsts + seconds) * (operator == "*") + _cross_terms(firsts, seconds)
        case Call("|"):
            raise InputError('write a random effect as random(g) or s(g, x, bs="re")')
        case Call(name) if name in TERM_FUNCTIONS:
            return _parse_call(node)
        case Call(name) if name in ALTERNATIVES:
            raise InputError(f"{name}() is not a term; write {ALTERNATIVES[name]}")
        case Call(name) if name in (*TRANSFORM_NAMES, "<", "<=", ">", ">=", "==", "!=", "!", "&"):
            return [build_product((build_variable(node),))]
        case Call(name) if name[0].isalpha():
            names = ", ".join([*TERM_FUNCTIONS, *TRANSFORM_NAMES])
            raise InputError(f"{name}() is not a term; use one of {names}")
    raise InputError("a term is a column, an interaction a:b, or a call such as s(x) or I(2 * x)")


def _parse_call(node: Call) -> list[Term]:
    name, function = node.function, TERM_FUNCTIONS[node.function]
    arguments, keywords = node.arguments, node.keywords
    if function.positional_count and len(arguments) == 1 + function.positional_count:
        keywords = (*zip(function.options, arguments[1:], strict=False), *keywords)
        arguments = arguments[:1]
    parsed = [_parse_argument(argument) for argument in arguments]
    columns = tuple(column for column, _ in parsed)
    if not columns or len(set(columns)) < len(columns):
        raise InputError(f"{name}() needs columns, each named once")
    if len(columns) > function.max_columns:
        raise InputError(
            f"{name}() has {len(columns)} columns, and the limit is {function.max_columns}"
        )
    options: dict[str, Any] = {}
    for key, value in keywords:
        if key not in function.options or key in options:
            allowed = ", ".join(function.options) or "none"
            raise InputError(f"{name}() cannot take {key}= here (its options: {allowed})")
        options[key] = _parse_by(value) if key == "by" else _parse_value(value)
    factors = tuple(column for column, is_factor in parsed if is_factor)
    built = function.build(
        TermCall(
            function=name, text=format_tree(node), columns=columns, factors=factors, options=options
        )
    )
    terms = built if isinstance(built, list) else [built]
    if unused := set(factors).difference(*(term.factors for term in terms)):
        raise InputError(f"{name}() needs a number here, not factor({min(unused)})")
    return terms


def _parse_argument(node: Node) -> tuple[str, bool]:
    """Return a variable, and whether it is written in factor()."""
    match node:
        case Call("factor" | "as.factor", (inner,), ()):
            return build_variable(inner), True
    return build_variable(node), False


def _parse_by(node: Node) -> Term:
    terms = _parse_terms(node)
    if len(terms) != 1 or terms[0].kind != "product" or terms[0].expanders:
        raise InputError("by= takes a column, a transform, factor(column) or an interaction a:b")
    return terms[0]


def _parse_value(node: Node) -> Any:
    match node:
        case int() | float() | str():
            return node
        case Call("-", (int() | float() as number,)):
            return -number
        case Name(text) if text in _CONSTANTS:
            return _CONSTANTS[text]
        case Call("(", (inner,), ()):
            return _parse_value(inner)
        case Call("c", items, ()):
            return tuple(map(_parse_value, items))
    raise InputError("an option is a number, quoted text, True, None, or c(...) of those")


def _add_terms(terms: _TermSet, additions: Iterable[Term]) -> None:
    """Add each of `additions` that is not a duplicate."""
    for term in additions:
        existing = terms.setdefault(term.key, term)
        is_product = term.kind == "product"
        if set(existing.factors) != set(term.factors) if is_product else existing != term:
            raise InputError(f"{term.label} appears twice, with different options")


def _raise_terms(base: list[Term], power: int) -> list[Term]:
    """Return the interactions of up to `power` of the terms in `base`."""
    terms: _TermSet = {}
    _add_terms(terms, base)
    for _ in range(min(power, len(base)) - 1):
        _add_terms(terms, _cross_terms(list(terms.values()), base))
    if len(base) == 1 < power and (label := base[0].label) != ".":
        raise InputError(f"a power of one term is that term; write I({label}^{power})")
    return list(terms.values())


def _cross_terms(firsts: list[Term], seconds: list[Term]) -> list[Term]:
    if len(firsts) * len(seconds) > _MAX_CROSSED_TERMS:
        raise InputError(f"it expands to more than {_MAX_CROSSED_TERMS:,} interactions")
    return [_multiply_terms([first, second]) for first in firsts for second in seconds]


def _multiply_terms(terms: list[Term]) -> Term:
    if not terms or any(term.kind != "product" for term in terms):
        raise InputError("':', '*', '/' and '^' join columns; for a smooth, use by= or te()")
    return build_product(
        tuple([*term.variables for term in terms]),
        tuple([*term.factors for term in terms]),
        tuple([*term.expanders for term in terms]),
    )
