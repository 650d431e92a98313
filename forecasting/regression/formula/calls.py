"""A parsed call of a term function, with validated access to its options.

Errors are sentence fragments, to which `parse_formula` adds the formula's text.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from forecasting.core.errors import InputError
from forecasting.regression.formula.terms import Term, build_product


@dataclass(frozen=True, kw_only=True)
class TermCall:
    """A call of `function`, which R would print as `text`.

    Attributes:
        columns: The variables that are its arguments.
        factors: Those that were written in factor().
        options: Python values, except that "by" holds a product `Term`.
    """

    function: str
    text: str
    columns: tuple[str, ...]
    factors: tuple[str, ...]
    options: dict[str, Any]

    @property
    def by(self) -> Term:
        """The product that multiplies the term; empty by default."""
        return self.options.get("by") or build_product()

    @property
    def label(self) -> str:
        """The term's label, which omits every option but `by`."""
        suffix = f":{self.by.label}" if self.by.label else ""
        return f"{self.function}({','.join(self.columns)}){suffix}"

    def override_options(self, **options: Any) -> TermCall:
        """Return a copy with `options` in place of its own."""
        return replace(self, options=self.options | options)

    def read_flag(self, key: str) -> bool:
        """Return the Boolean option `key`, which defaults to False."""
        if not isinstance(value := self.options.get(key, False), bool):
            raise InputError(f"{key} must be True or False, not {value!r}")
        return value

    def read_choice(self, key: str, choices: Collection[str], default: str | None) -> Any:
        """Return the option `key`, which is one of `choices`, or else `default`."""
        if key in self.options and self.options[key] not in choices:
            raise InputError(f"{key} must be {' or '.join(choices)}, not {self.options[key]!r}")
        return self.options.get(key, default)

    def read_values(self, key: str, default: Any, count: int) -> tuple[Any, ...]:
        """Return `count` values of the option `key`, repeating a scalar."""
        value = self.options.get(key, default)
        values = value if isinstance(value, tuple) else (value,) * count
        if len(values) != count:
            raise InputError(f"{key}= has {len(values)} values; expected {count}")
        return values

    def read_smoothing(self, count: int) -> tuple[float | None, ...]:
        """Return `count` smoothing parameters. As in mgcv, a negative one is to be estimated."""
        given = [key for key in ("sp", "lambda", "df") if self.options.get(key) is not None]
        given += ["fx"] * self.read_flag("fx")
        if len(given) > 1:
            raise InputError(f"{given[0]}= and {given[1]}= both set the smoothness; give one")
        key = "lambda" if given == ["lambda"] else "sp"
        values = (0,) * count if given == ["fx"] else self.read_values(key, None, count)
        if any(isinstance(value, str | tuple) for value in values):
            raise InputError(f"{key} must be a finite number, not {self.options[key]!r}")
        return tuple(None if value is None or value < 0 else float(value) for value in values)


def check_integer(key: str, value: Any, minimum: int, maximum: float = math.inf) -> int:
    """Return `value`, which must be an integer from `minimum` to `maximum`."""
    if not isinstance(value, int) or value < minimum:
        raise InputError(f"{key} must be an integer, at least {minimum}, not {value!r}")
    if value > maximum:
        raise InputError(f"{key} is {value}, and the limit is {maximum}")
    return value


def check_nonnegative(key: str, value: Any) -> float:
    """Return `value`, or raise InputError unless it is a number of at least 0."""
    if not isinstance(value, int | float) or value < 0:
        raise InputError(f"{key} must be a number, 0 or more, not {value!r}")
    return float(value)
