"""Declare an option once, for the command line, the configuration file and Python.

An option group is a frozen dataclass in a module without heavy imports, which keeps `--help` quick.
A field `issue_time` is the flag `--issue-time`, the TOML key and the keyword argument.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any
lazy from difflib import get_close_matches

lazy from pydantic import ConfigDict, TypeAdapter, ValidationError

from forecasting.core.errors import InputError

# `Path` collapses the two slashes, and a single letter is a Windows drive.
_URL_SCHEME = re.compile(r"([a-z][\w+.-]+):[/\\]", re.IGNORECASE)
_PASSWORD = re.compile(r"\b(password|pwd)\s*=|(^|:[/\\]+)[\w.%-]{2,}:[^/\\]*@", re.IGNORECASE)


def declare_option(default: Any, description: str, *, flag: bool = True) -> Any:
    """Return the dataclass field of an option.

    Args:
        default: `dataclasses.MISSING` makes the option required.
        description: The help text.
        flag: False for a nested value, which has no command-line flag.
    """
    return field(default=default, doc=description, metadata={"flag": flag})


def list_option_names(*groups: Any) -> set[str]:
    """Return the names of the options in `groups`, which are classes or instances."""
    return {option.name for group in groups for option in fields(group)}


def to_keywords(*groups: Any) -> dict[str, Any]:
    """Return the values in the instances `groups`, as keyword arguments of a public function."""
    return {item.name: getattr(group, item.name) for group in groups for item in fields(group)}


def reject_unknown_options(
    names: Iterable[str], valid_names: Collection[str], location: str = ""
) -> None:
    """Raise `InputError` if one of `names` is not valid. `location` is appended to the name."""
    for name in names:
        if name not in valid_names:
            matches = get_close_matches(name, valid_names, 1)
            hint = "".join(f" Did you mean {match!r}?" for match in matches)
            raise InputError(f"Unknown option {name!r}{location}.{hint}")


def build_options[Group](group: type[Group], values: Mapping[str, Any]) -> Group:
    """Return an instance of `group` from those `values` that belong to it, with `~` expanded.

    Raises:
        InputError: A value has the wrong type or violates a constraint of the group.
    """
    names = list_option_names(group)
    group_class: type = group  # mypy does not consider `type[Group]` hashable.
    try:
        instance = _build_adapter(group_class).validate_python(
            {name: value for name, value in values.items() if name in names}
        )
    except ValidationError as error:
        raise InputError(_format_validation_error(error.errors()[0])) from None
    paths = {k: expand_home(v) for k, v in to_keywords(instance).items() if isinstance(v, Path)}
    expanded: Group = replace(instance, **paths) if paths else instance
    return expanded


def split_options(values: Mapping[str, Any], *groups: type) -> tuple[Any, ...]:
    """Return one validated instance of each of `groups` from a public function's keywords.

    Raises:
        InputError: A keyword is unknown or its value is invalid.
    """
    reject_unknown_options(values, list_option_names(*groups))
    return tuple(build_options(group, values) for group in groups)


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~`, which shells leave in `--out=~/x`, in quotes and in config files.

    Raises:
        InputError: `path` is a URL, whose password would otherwise reach messages and file names.
    """
    if scheme := _URL_SCHEME.match(os.fspath(path)):
        raise InputError(
            f"A {scheme[1]} URL was given where a path is expected. "
            "Only DATA and --database take a database URL."
        )
    if _PASSWORD.search(os.fspath(path)):
        raise InputError(
            "A connection string was given where a path is expected. "
            "Write a database as a URL, such as postgresql://user@host:5432/name."
        )
    # Path.expanduser raises for a name that is no user's, such as `~load.csv`.
    return Path(os.path.expanduser(path))  # noqa: PTH111


@cache
def _build_adapter(group: type) -> Any:
    # A dataclass accepts no configuration directly, but inherits that of an enclosing union.
    union: Any = group | None
    return TypeAdapter(union, config=ConfigDict(extra="forbid", arbitrary_types_allowed=True))


def _format_validation_error(error: Mapping[str, Any]) -> str:
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
        return str(cause)
    name = ".".join(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "missing":
        return f"Option {name} is required."
    if error["type"] == "unexpected_keyword_argument":
        return f"Unknown option {name!r}."
    return f"Option {name} cannot be {error['input']!r}: {error['msg']}."
