"""Transformed columns, such as log(x): an allowlist of elementwise NumPy functions."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from forecasting.core.arrays import Floats, Ints
from forecasting.core.errors import InputError
from forecasting.regression.formula.syntax import Call, Name, Node, format_tree, parse_tree

_MAX_DEPTH = 100
_CONSTANTS = frozendict(pi=np.pi, TRUE=1.0, FALSE=0.0)
_UNARY: dict[str, Callable[..., Any]] = {
    "I": np.positive, "as.numeric": np.positive, "(": np.positive, "+": np.positive,
    "-": np.negative, "!": np.logical_not, "abs": np.abs, "sign": np.sign, "sqrt": np.sqrt,
    "exp": np.exp, "expm1": np.expm1, "log": np.log, "log2": np.log2, "log10": np.log10,
    "log1p": np.log1p, "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.asin,
    "acos": np.acos, "atan": np.atan, "tanh": np.tanh, "asinh": np.asinh, "floor": np.floor,
    "ceiling": np.ceil, "round": np.rint,
}  # fmt: skip
_BINARY: dict[str, Callable[..., Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power, "%%": np.mod,
    "%/%": np.floor_divide, "<": np.less, "<=": np.less_equal, ">": np.greater,
    ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal, "&": np.logical_and,
    "|": np.logical_or, "pmin": np.minimum, "pmax": np.maximum,
    "log": lambda x, base: np.log(x) / np.log(base),
}  # fmt: skip
_TERNARY: dict[str, Callable[..., Any]] = {"ifelse": np.where}
_FUNCTIONS_BY_ARITY = frozendict({1: _UNARY, 2: _BINARY, 3: _TERNARY})
TRANSFORM_NAMES = tuple(dict.fromkeys(n for n in (*_UNARY, *_BINARY, *_TERNARY) if n[0].isalpha()))


class ColumnSource(Protocol):
    """The methods of `ColumnReader` that an expression calls."""

    def read_numbers(self, name: str) -> Floats: ...
    def read_levels(self, name: str) -> tuple[list[str], Ints]: ...


class Expression(str):
    """The name of a transformed column, which is also its definition.

    A variable in a term is either this or a plain `str`, which names a column of the table.
    """

    @cached_property
    def tree(self) -> Node:
        """The syntax tree."""
        return parse_tree(self)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The distinct columns that it reads. Raises InputError if it is not in the allowlist."""
        return tuple(dict.fromkeys(_list_columns(self.tree, 0)))

    def compute_values(self, source: ColumnSource) -> Floats:
        """Return the value in each row of `source`, (rows,), which need not be finite."""
        with np.errstate(all="ignore"):
            return _compute_node(self.tree, source)


def build_variable(node: Node) -> str:
    """Return the column that `node` names, or else its `Expression`; or raise InputError."""
    if isinstance(node, Name):
        return node.text
    if not _list_columns(node, 0):
        raise InputError(f"{format_tree(node)} has no column")
    return Expression(format_tree(node))


def list_source_columns(variables: tuple[str, ...]) -> tuple[str, ...]:
    """Return the distinct columns of the table that `variables` read."""
    sources = [*(v.columns if isinstance(v, Expression) else (v,)) for v in variables]
    return tuple(dict.fromkeys(sources))


def _list_columns(node: Node, depth: int) -> list[str]:
    """Return the columns in `node`, and check that `_compute_node` can compute it."""
    if depth > _MAX_DEPTH:
        raise InputError(f"an expression is limited to {_MAX_DEPTH} nested operations")
    if test := _match_level_test(node):
        return [test[0]]
    match node:
        case Name(text, is_quoted):
            return [text] if is_quoted or text not in _CONSTANTS else []
        case Call("%in%", (operand, Call("c", choices, ()))):
            arguments = (operand, *choices)
        case Call(name, arguments, ()) if name in _FUNCTIONS_BY_ARITY.get(len(arguments), ()):
            pass
        case Call(name):
            raise InputError(
                f"{name!r} with those arguments is not a transform; use arithmetic, comparisons "
                f"or {', '.join(TRANSFORM_NAMES)}, with no named arguments"
            )
        case str():
            raise InputError(f"{node!r} is text, which can only be compared with a column")
        case _:
            return []
    return [*_list_columns(argument, depth + 1) for argument in arguments]


def _match_level_test(node: Node) -> tuple[str, tuple[Node, ...], bool] | None:
    """Return the column, the levels and whether it is negated, if `node` is like g == "a"."""
    match node:
        case Call("==" | "!=" | "%in%" as operator, (Name(column), str() as level)):
            return column, (level,), operator == "!="
        case Call("%in%", (Name(column), Call("c", levels, ()))):
            if all(isinstance(level, str) for level in levels):
                return column, levels, False
    return None


def _compute_node(node: Node, source: ColumnSource) -> Floats:
    result: Any = node
    if test := _match_level_test(node):
        column, levels, is_negated = test
        names, codes = source.read_levels(column)
        result = np.array([(name in levels) != is_negated for name in names])[codes]
    elif isinstance(node, Name):
        is_column = node.is_quoted or node.text not in _CONSTANTS
        result = source.read_numbers(node.text) if is_column else _CONSTANTS[node.text]
    elif isinstance(node, Call) and node.function == "%in%":
        operand, choices = node.arguments
        assert isinstance(choices, Call)
        values = _compute_node(operand, source)
        result = (
            sum((values == _compute_node(c, source) for c in choices.arguments), 0 * values) > 0
        )
    elif isinstance(node, Call):
        operands = [_compute_node(argument, source) for argument in node.arguments]
        result = _FUNCTIONS_BY_ARITY[len(operands)][node.function](*operands)
        if result.dtype == bool:  # As in R, a test of an undefined value is undefined.
            result = np.where(np.isnan(np.broadcast_arrays(*operands)).any(axis=0), np.nan, result)
        elif node.function == "ifelse":
            result = np.where(np.isnan(operands[0]), np.nan, result)
    return np.asarray(result, dtype=np.float64)
