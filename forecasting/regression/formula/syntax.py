"""Read formula text as a syntax tree, with R's operator precedence. Nothing is evaluated.

Errors are sentence fragments, to which `parse_formula` adds the formula's text.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from forecasting.core.errors import InputError

_IDENTIFIER = r"[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"""(?P<text> "[^"\\]*" | '[^'\\]*' )
      | (?P<number> (?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)? ) L?
      | `(?P<quoted> (?:[^`]|``)+ )`
      | (?P<name> {_IDENTIFIER} | \. )
      | (?P<symbol> \*\* | [<>=!]= | %in% | %% | %/% | [-+*/^:<>!&|(),=\[\]~] )
      | (?P<other> \S )""",
    re.VERBOSE,
)
_BINARY_PRECEDENCE = frozendict(
    {"|": 1, "&": 2, "+": 5, "-": 5, "*": 6, "/": 6, ":": 8, "^": 10}
    | dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 4)
    | dict.fromkeys(("%in%", "%%", "%/%"), 7)
)
_UNARY_PRECEDENCE = frozendict({"~": 0, "!": 3, "-": 9, "+": 9})
_UNSPACED_OPERATORS = ("/", "^", ":", "%%", "%/%")
_MAX_DEPTH = 50
_SYNTAX_ERROR = "check its brackets, commas and plus signs"


@dataclass(frozen=True)
class Name:
    """An identifier. In backticks it `is_quoted`, and can only be a column."""

    text: str
    is_quoted: bool = False


@dataclass(frozen=True)
class Call:
    """A function call or an operation. Parentheses are the function "(", and a list is "c"."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()


type Node = Name | Call | int | float | str


def quote_column(column: str) -> str:
    """Return the name `column` as a formula spells it: in backticks, unless it is an identifier."""
    return column if re.fullmatch(_IDENTIFIER, column) else _add_backticks(column)


def parse_tree(text: str) -> Node:
    """Return the syntax tree of `text`, or raise InputError."""
    return _TreeParser(text).parse_text()


def list_quoted_names(text: str) -> list[str]:
    """Return what `text` has in backticks."""
    return [token["quoted"] for token in _TOKEN.finditer(text) if token["quoted"]]


def has_dot(text: str) -> bool:
    """Return whether `text` has the term `.`, which stands for every column."""
    return "." in text and any(token["name"] == "." for token in _TOKEN.finditer(text))


def replace_dot(text: str, columns: Sequence[str]) -> str:
    """Return `text` with the sum of `columns` in place of each term `.`."""
    total = f"({' + '.join(map(quote_column, columns))})"
    return _TOKEN.sub(lambda token: total if token["name"] == "." else token[0], text)


def format_tree(node: Node) -> str:
    """Return text that parses to `node`, spaced as R prints it."""
    match node:
        case Name(text, is_quoted):
            return _add_backticks(text) if is_quoted else text
        case Call(operator, (left, right)) if operator in _BINARY_PRECEDENCE:
            space = "" if operator in _UNSPACED_OPERATORS else " "
            return space.join([format_tree(left), operator, format_tree(right)])
        case Call(operator, (operand,)) if operator in _UNARY_PRECEDENCE:
            return operator + format_tree(operand)
        case Call(function, arguments, keywords):
            options = [f"{key} = {format_tree(value)}" for key, value in keywords]
            return f"{function.strip('(')}({', '.join([*map(format_tree, arguments), *options])})"
        case str():
            return f"'{node}'" if '"' in node else f'"{node}"'
    return repr(node).removesuffix(".0")


def _add_backticks(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


class _TreeParser:
    """Precedence climbing. A chain of operators, such as a long sum, needs no recursion."""

    def __init__(self, text: str) -> None:
        self._tokens = list(_TOKEN.finditer(text))[::-1]
        for token in reversed(self._tokens):
            if token["other"]:
                raise InputError(
                    f"{token[0]!r} is not allowed; quote such a column name in backticks"
                )

    def parse_text(self) -> Node:
        node = self._parse_operations(0, 0)
        if self._peek_symbol() == "~":
            raise InputError("write only the part to the right of '~'")
        if self._tokens:
            raise InputError(_SYNTAX_ERROR)
        return node

    def _peek_symbol(self, distance: int = 1) -> str:
        symbol = self._tokens[-distance]["symbol"] if len(self._tokens) >= distance else None
        return "^" if symbol == "**" else symbol or ""

    def _accept_symbol(self, symbol: str) -> bool:
        return self._peek_symbol() == symbol and bool(self._tokens.pop())

    def _parse_operations(self, min_precedence: int, depth: int) -> Node:
        if depth > _MAX_DEPTH:
            raise InputError(f"it is nested more than {_MAX_DEPTH} deep")
        node = self._parse_operand(depth + 1)
        while _BINARY_PRECEDENCE.get(operator := self._peek_symbol(), -1) >= min_precedence:
            self._tokens.pop()
            right_precedence = _BINARY_PRECEDENCE[operator] + (operator != "^")
            node = Call(operator, (node, self._parse_operations(right_precedence, depth + 1)))
        return node

    def _parse_operand(self, depth: int) -> Node:
        if not self._tokens:
            raise InputError(_SYNTAX_ERROR)
        token = self._tokens.pop()
        if token["text"]:
            return token["text"][1:-1]
        if number := token["number"]:
            if math.isinf(float(number)):
                raise InputError(f"{number} is not a finite number")
            return int(float(number)) if number.isdigit() else float(number)
        if token["quoted"]:
            return Name(token["quoted"].replace("``", "`"), is_quoted=True)
        if name := token["name"]:
            return self._parse_call(name, ")", depth) if self._accept_symbol("(") else Name(name)
        if (symbol := token["symbol"]) in _UNARY_PRECEDENCE:
            return Call(symbol, (self._parse_operations(_UNARY_PRECEDENCE[symbol], depth),))
        if symbol == "[":
            return self._parse_call("c", "]", depth)
        if symbol != "(":
            raise InputError(_SYNTAX_ERROR)
        group = self._parse_call("c", ")", depth)
        return Call("(", group.arguments, group.keywords) if len(group.arguments) == 1 else group

    def _parse_call(self, function: str, closer: str, depth: int) -> Call:
        arguments, keywords = [], []
        while not self._accept_symbol(closer):
            if self._peek_symbol(2) == "=" and (key := self._tokens[-1]["name"]):
                del self._tokens[-2:]
                keywords.append((key, self._parse_operations(0, depth)))
            else:
                arguments.append(self._parse_operations(0, depth))
            if not self._accept_symbol(",") and self._peek_symbol() != closer:
                raise InputError(_SYNTAX_ERROR)
        return Call(function, tuple(arguments), tuple(keywords))
