"""Register functions as commands whose flags and TOML keys are generated from option dataclasses.

A flag overrides the `--config` file, which overrides the field's default.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints
lazy import tomllib
lazy from glob import glob

import typer

from forecasting.core.errors import FeedercastError, InputError
from forecasting.core.notes import collect_notes
from forecasting.core.options import (
    build_options,
    expand_home,
    list_option_names,
    reject_unknown_options,
    to_keywords,
)
lazy from forecasting.io.database_url import parse_database_url

EXIT_SUCCESS = 0
EXIT_INCOMPLETE = 1
"""The command finished, but a result is missing or comes from a fallback."""
EXIT_FAILURE = 2
"""The command stopped with an error."""

MAX_DISPLAYED_DEFAULTS = 6
"""The help abbreviates a default list that has more items than this."""

COMMANDS: dict[str, Callable[..., None]] = {}
"""Typer callbacks by full command name."""
_CONFIG_KEYS: set[str] = set()
"""The options of all commands, because several commands can share a configuration file."""

_METAVARS = frozendict({int: "N", float: "X", str: "TEXT"})
_ConfigPath = Annotated[
    Path | None, typer.Option(metavar="FILE", help="TOML file of options; flags override it.")
]


def register_command[F: Callable[..., int | None]](
    name: str, *forwarded_groups: type
) -> Callable[[F], F]:
    """Return a decorator that registers a function as `feedercast NAME`.

    A parameter annotated with an option dataclass becomes one flag per field, and receives a
    validated instance. Typer handles the other parameters. The function returns its exit status,
    or None for success. A `FeedercastError` or `OSError` becomes one line and `EXIT_FAILURE`.

    Args:
        name: The command's name. Two words, such as "study glm", define a subcommand.
        *forwarded_groups: Option dataclasses whose fields also become flags, but are passed as
            `**options`, to be forwarded to a public function.
    """

    def register_function(function: F) -> F:
        parameters = inspect.signature(function).parameters.values()
        named_groups: dict[str, Any] = {
            p.name: p.annotation for p in parameters if is_dataclass(p.annotation)
        }
        typer_parameters = [
            p.replace(kind=p.KEYWORD_ONLY)
            for p in parameters
            if p.name not in named_groups and p.kind != p.VAR_KEYWORD
        ]
        groups = (*forwarded_groups, *named_groups.values())
        option_types = {**get_type_hints(group) for group in groups}
        _CONFIG_KEYS.update(list_option_names(*groups))

        @wraps(function)
        def run_command(config: Path | None = None, **flags: Any) -> None:
            try:
                arguments = {p.name: _expand_argument(flags.pop(p.name)) for p in typer_parameters}
                values = _read_config(expand_home(config), option_types) if config else {}
                for key, value in flags.items():
                    if value is not None:
                        values[key] = _split_list(value, option_types[key])
                arguments |= {
                    key: build_options(group, values) for key, group in named_groups.items()
                }
                options = to_keywords(*(build_options(group, values) for group in forwarded_groups))
                with collect_notes():
                    exit_status = function(**arguments, **options)
            except BrokenPipeError:
                raise  # Typer exits silently when a reader such as `head` closes the pipe.
            except (FeedercastError, OSError) as error:
                typer.echo(f"Error: {error}", err=True)
                exit_status = EXIT_FAILURE
            raise typer.Exit(exit_status or EXIT_SUCCESS)

        signature = typer_parameters + ([_build_parameter("config", _ConfigPath)] if groups else [])
        for field in (*fields(group) for group in groups):
            if field.metadata.get("flag"):
                signature.append(_build_flag(field, option_types[field.name]))
        run_command.__signature__ = inspect.Signature(signature)  # type: ignore[attr-defined]
        run_command.__annotations__ = {p.name: p.annotation for p in signature}
        COMMANDS[name] = run_command
        return function

    return register_function


def _build_flag(field: Field[Any], option_type: Any) -> inspect.Parameter:
    """Return a flag that defaults to None, so that omitting it does not override the file."""
    help_text, value_type = _format_help(field), _get_union_members(option_type)[0]
    if value_type is bool:
        return _build_parameter(field.name, Annotated[bool | None, typer.Option(help=help_text)])
    spelling = f"--{field.name.replace('_', '-')}"
    flag = typer.Option(spelling, help=help_text, metavar=_format_metavar(value_type))
    return _build_parameter(field.name, Annotated[str | None, flag])


def _build_parameter(name: str, annotation: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=None, annotation=annotation)


def _format_help(field: Field[Any]) -> str:
    """Return the option's description, followed by its default unless that is empty."""
    description = field.doc or ""
    default = field.default
    if default is MISSING:
        return f"{description}  [required]"
    if isinstance(default, tuple):
        if len(default) > MAX_DISPLAYED_DEFAULTS:
            default = (*default[:2], "...", default[-1])
        default = ",".join(map(str, default))
    if default in (None, "") or default is False:  # By identity, because 0 == False.
        return description
    return f"{description}  [default: {default}]"


def _format_metavar(value_type: Any) -> str:
    if get_origin(value_type) is Literal:
        return "|".join(map(str, get_args(value_type)))
    if get_origin(value_type) is tuple:
        return "A,B,..."
    return _METAVARS.get(value_type, str(value_type.__name__).upper())


def _get_union_members(option_type: Any) -> list[Any]:
    """Return the members of a union other than None, or the type itself if it is not a union."""
    members = get_args(option_type) if isinstance(option_type, UnionType) else (option_type,)
    return [member for member in members if member is not NoneType]


def _split_list(value: Any, option_type: Any) -> Any:
    """Split the text of a tuple option at its commas. Pydantic does all other conversions."""
    if isinstance(value, str) and get_origin(_get_union_members(option_type)[0]) is tuple:
        return tuple(item.strip() for item in value.split(",") if item.strip())
    return value


def _expand_argument(value: Any) -> Any:
    """Expand `~` in an argument that is a path, and each item of a list of inputs."""
    if isinstance(value, list):
        return [*_expand_input(item) for item in value]
    return expand_home(value) if isinstance(value, Path) else value


def _expand_input(item: str | Path) -> list[Any]:
    """Return a database URL, a path, or the matches of wildcards, which Windows shells leave."""
    if url := parse_database_url(item):
        return [url]
    path = expand_home(item)
    if not {"*", "?"} & set(str(path)) or path.exists():
        return [path]
    # Brackets are common in file names, and are no wildcard on Windows.
    matches = glob(str(path).replace("[", "[[]"))  # noqa: PTH207
    return sorted(map(Path, matches)) or [path]


def _read_config(path: Path, option_types: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options in a TOML file, with paths resolved against the file's directory."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    values = {key.replace("-", "_"): value for key, value in document.items()}
    reject_unknown_options(values, _CONFIG_KEYS, f" in {path}")
    for key in values.keys() & option_types.keys():
        values[key] = _split_list(values[key], option_types[key])
        if isinstance(values[key], str) and Path in _get_union_members(option_types[key]):
            values[key] = path.parent / expand_home(values[key])
    return values
