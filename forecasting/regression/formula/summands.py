"""Split a formula into the terms that can be added or removed, and join them again."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from forecasting.regression.formula.expressions import Expression
from forecasting.regression.formula.functions import TERM_FUNCTIONS
from forecasting.regression.formula.parser import parse_formula
from forecasting.regression.formula.syntax import Call, Node, format_tree, parse_tree, quote_column
from forecasting.regression.formula.terms import Term

_TERM_OPERATORS = ("+", "-", "*", "/", ":", "^", "%in%", "(")


class Summand(NamedTuple):
    """A `term`, and the formula `text` that gives it."""

    term: Term
    text: str

    def is_margin_of(self, other: Summand) -> bool:
        """Return whether `other` is an interaction of higher order that contains this term."""
        is_product = self.term.kind == other.term.kind == "product"
        return is_product and set(self.term.variables) < set(other.term.variables)


def split_formula(text: str) -> list[Summand]:
    """Expand the operators of the formula `text`. A call that gives several terms stays whole."""
    calls: dict[Term, str] = {}
    for node in _iterate_calls(parse_tree(text.strip().removeprefix("~").strip() or "1")):
        terms = parse_formula(source := format_tree(node)).terms
        if len(terms) > 1 or terms[0].kind != "product":
            calls |= dict.fromkeys(terms, source)
    summands: dict[str, Summand] = {}
    for term in parse_formula(text).terms:
        source = calls.get(term) or ":".join(_format_variable(term, v) for v in term.variables)
        summands[source] = Summand(term, source)
    return list(summands.values())


def join_formula(summands: Iterable[Summand], has_intercept: bool) -> str:
    """Return the formula of `summands`."""
    texts = [summand.text for summand in summands]
    return " + ".join(texts if has_intercept else ["0", *texts]) or "1"


def list_removable(summands: Collection[Summand]) -> list[Summand]:
    """Return those of `summands` that are neither offsets nor margins of another."""
    return [
        summand
        for summand in summands
        if summand.term.kind != "offset" and not any(map(summand.is_margin_of, summands))
    ]


def list_absent(summands: Iterable[Summand], scope: Iterable[Summand]) -> list[Summand]:
    """Return the terms of `scope` that `summands` lack."""
    keys = {summand.term.key for summand in summands}
    return [summand for summand in scope if summand.term.key not in keys]


def list_addable(summands: Collection[Summand], scope: Collection[Summand]) -> list[Summand]:
    """Return the terms of `scope` that `summands` lack, unless they also lack a margin of it."""
    absent = list_absent(summands, scope)
    return [summand for summand in absent if not any(o.is_margin_of(summand) for o in absent)]


def _format_variable(term: Term, name: str) -> str:
    """Return the text of `name`, a variable of the product `term`."""
    if any(name == expander.label for expander in term.expanders):
        return name
    text = str(name) if isinstance(name, Expression) else quote_column(name)
    if name in term.factors:
        return f"factor({text})"
    tree = parse_tree(text)
    return f"({text})" if isinstance(tree, Call) and not tree.function[0].isalpha() else text


def _iterate_calls(tree: Node) -> Iterator[Call]:
    """Yield the calls of term functions that are operands of the formula's operators."""
    stack = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, Call) and node.function in _TERM_OPERATORS:
            stack += node.arguments
        elif isinstance(node, Call) and node.function in TERM_FUNCTIONS:
            yield node
