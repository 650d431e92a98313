"""The expansion of paths into files, and the Hive partition keys in directory names."""

from collections.abc import Collection, Iterable, Iterator
from os import PathLike
from pathlib import Path
from urllib.parse import unquote

from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.core.options import expand_home
from forecasting.io.raw import format_names
from forecasting.io.sources.files import STANDARD_INPUT

NULL_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"

_IGNORED_PREFIXES = (".", "_", "~$")  # Hidden files, Spark's markers and Excel's lock files.
_AUXILIARY_SUFFIXES = (".json", ".zip")  # Beside other tables, these are metadata or backups.


def expand_paths(items: Iterable[object], suffixes: Collection[str]) -> list[Path]:
    """Return the files among `items`, and those with one of `suffixes` in its directories.

    Raises:
        InputError: An item is not an existing path, or part of a directory cannot be read.
    """
    files = []
    for item in items:
        if not isinstance(item, str | PathLike):
            raise InputError(
                f"Data must be a DataFrame, an Arrow table, a database URL or paths, "
                f"not a {type(item).__name__}."
            )
        path = expand_home(item)
        if path != STANDARD_INPUT and not path.exists():
            raise InputError(f"Cannot read {path}: there is no such file.")
        is_directory = path != STANDARD_INPUT and path.is_dir()
        files += _list_directory(path, suffixes) if is_directory else [path]
    return files


def parse_partition_keys(path: Path) -> dict[str, str]:
    """Return the keys and values in a file's directory names, such as `feeder=007/`; null is ""."""
    partition: dict[str, str] = {}
    for directory in path.parents:
        key, separator, value = directory.name.partition("=")
        if not separator:
            break
        partition[unquote(key)] = "" if value == NULL_PARTITION_VALUE else unquote(value)
    return partition


def _list_directory(directory: Path, suffixes: Collection[str]) -> list[Path]:
    try:
        files = list(_walk_directory(directory, suffixes, frozenset()))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    tables = [path for path in files if path.suffix.lower() not in _AUXILIARY_SUFFIXES]
    if tables and (skipped := sorted({*files} - {*tables})):
        log_note(
            "%s: skipped %s, since it has other tables. Name such a file to read it.",
            *(directory, format_names(str(path.relative_to(directory)) for path in skipped)),
        )
    return tables or files


def _walk_directory(
    directory: Path, suffixes: Collection[str], ancestors: frozenset[Path]
) -> Iterator[Path]:
    """Yield the tables below `directory`, following links except those to one of `ancestors`."""
    if (resolved := directory.resolve()) in ancestors:
        return
    paths = sorted(p for p in directory.iterdir() if not p.name.startswith(_IGNORED_PREFIXES))
    has_content = False
    for path in paths:
        path.stat()  # Raises for a broken link or a denied search, which `is_dir` would conceal.
        if path.is_dir():
            yield from _walk_directory(path, suffixes, ancestors | {resolved})
        elif path.suffix.lower() in suffixes and path.is_file():
            yield path
        else:
            continue
        has_content = True
    if "=" in directory.name and not has_content:
        if paths:
            raise InputError(
                f"The partition {directory} has no file with a table's suffix, such as .parquet, "
                f"only {format_names(path.name for path in paths)}."
            )
        log_note("The partition %s is empty.", directory)
