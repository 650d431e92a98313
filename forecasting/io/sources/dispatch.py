"""The expansion of a source into tables, and the choice of an adapter for each."""

import csv
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow as pa

from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.database_url import DatabaseUrl, parse_database_url
from forecasting.io.headers import FEEDER_NAMES, STATION_NAMES, parse_header
from forecasting.io.raw import MAX_INVALID_ROWS, RawColumn, RawTable
from forecasting.io.settings import TableOptions, get_time_options
from forecasting.io.sources import json_records, nem12
from forecasting.io.sources.directories import expand_paths, parse_partition_keys
from forecasting.io.sources.files import COMPRESSION_SUFFIXES, InputFile, format_origin, open_input
from forecasting.io.sources.text import read_csv
from forecasting.io.sources.typed import (
    collect_batches,
    convert_arrow,
    convert_frame,
    read_arff,
    read_parquet,
)
from forecasting.io.sources.workbook import read_workbook
lazy from forecasting.io.sources.database import read_query


@runtime_checkable
class ArrowStream(Protocol):
    """A table that exports the Arrow C stream, as those of polars, pyarrow and DuckDB do."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


type Source = pd.DataFrame | ArrowStream | str | Path | Sequence[str | Path]
type FileReader = Callable[[InputFile, TableOptions], RawTable]

SIGNATURE_CHARACTERS = 1024

_ARROW_ORIGIN = "The Arrow table"
_READ_ERRORS = (
    OSError, ValueError, LookupError, EOFError, NotImplementedError,
    csv.Error, pa.ArrowException, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def read_text(file: InputFile, options: TableOptions) -> RawTable:
    """Read a text file whose suffix does not say whether it is delimited, NEM12 or JSON."""
    with file.open_text(options.encoding) as text:
        start = text.read(SIGNATURE_CHARACTERS).removeprefix("\ufeff")
    if record := nem12.FIRST_RECORD.search(start):
        return nem12.read_nem12(file, options, delimiter=record[1] or record[2])
    is_json = json_records.DOCUMENT_START.match(start)
    return (json_records.read_json if is_json else read_csv)(file, options)


FILE_READERS: Mapping[str, FileReader] = frozendict(
    {
        **dict.fromkeys((".csv", ".tsv", ".txt", ".nem12"), read_text),
        **dict.fromkeys((".json", ".jsonl", ".ndjson"), json_records.read_json),
        **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"), read_workbook),
        **dict.fromkeys((".parquet", ".pq"), read_parquet),
        ".arff": read_arff,
    }
)
"""The adapter for each suffix. A file with another suffix is read as text if it is named itself."""


def read_source(source: Source, options: TableOptions) -> Iterator[RawTable]:
    """Read the tables of `source`, one at a time.

    Args:
        source: A DataFrame, an Arrow stream, or one or more files, directories or database URLs.
        options: The encoding of text files, the worksheet of workbooks and the query of databases.

    Raises:
        InputError: A source is missing, malformed or over a size limit.
    """
    source = buffer_source(source)
    if isinstance(source, pd.DataFrame):
        yield convert_frame(source, origin="The DataFrame", default_feeder="load")
    elif isinstance(source, pa.Table):
        yield convert_arrow(source, origin=_ARROW_ORIGIN, default_feeder="load")
    else:
        for location in list_locations(source, options):
            if isinstance(location, DatabaseUrl):
                yield read_query(location, options.query)
            else:
                yield _read_file(location, options)


def buffer_source(source: Source) -> Source:
    """Return `source` in a form that can be read twice: an Arrow stream becomes a table."""
    if isinstance(source, pd.DataFrame) or not isinstance(source, ArrowStream):
        return source
    try:
        with pa.RecordBatchReader.from_stream(source) as reader:
            return collect_batches(_ARROW_ORIGIN, reader.schema, reader)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Data must be a DataFrame or a readable Arrow table: {error}") from None


def list_locations(source: Source, options: TableOptions) -> list[Path | DatabaseUrl]:
    """Return the databases and files of `source`, with directories expanded; none for a table.

    Raises:
        InputError: An item is neither a URL nor an existing path, or there are no files.
    """
    if isinstance(source, pd.DataFrame | ArrowStream):
        return []
    items = _list_items(source)
    urls = [item for item in items if isinstance(item, DatabaseUrl)]
    paths = [item for item in items if not isinstance(item, DatabaseUrl)]
    files = expand_paths(paths, {*FILE_READERS, *COMPRESSION_SUFFIXES})
    files = _drop_null_feeders(files, options)
    if not (urls or files):
        raise InputError(f"Found no tables in {', '.join(map(str, paths)) or 'an empty list'}.")
    return [*urls, *files]


def check_query(source: Source, options: TableOptions) -> None:
    """Raise `InputError` if `options` has a query that `source`, the main data, would ignore."""
    if options.query and not any(isinstance(item, DatabaseUrl) for item in _list_items(source)):
        raise InputError("--query needs a database URL as the data, such as sqlite:///scada.db.")


def _list_items(source: Source) -> list[object]:
    if isinstance(source, str | Mapping | ArrowStream) or not isinstance(source, Iterable):
        return [parse_database_url(source) or source]
    return [parse_database_url(item) or item for item in source]


def _drop_null_feeders(files: list[Path], options: TableOptions) -> list[Path]:
    """Return `files` without the partitions of a null feeder, if they have only a few rows."""
    null_files = [
        path
        for path in files
        for key, value in parse_partition_keys(path).items()
        if not value and _is_feeder_key(key, options)
    ]
    if not null_files:
        return files
    row_count = sum(len(_read_file(path, options).row_numbers) for path in null_files)
    problem = f"{null_files[0].parent}: the partition's key is null, so it names no feeder."
    if row_count > MAX_INVALID_ROWS:
        raise InputError(f"{problem} Assign its {row_count:,} rows to a feeder, or remove it.")
    log_note("%s Dropped such rows (%d in all).", problem, row_count)
    return [path for path in files if path not in null_files]


def _is_feeder_key(key: str, options: TableOptions) -> bool:
    requested = get_time_options(options).feeder_column
    names = [parse_header(requested).name] if requested else FEEDER_NAMES + STATION_NAMES
    return parse_header(key).name in names


def _read_file(path: Path, options: TableOptions) -> RawTable:
    try:
        with open_input(path) as file:
            table = FILE_READERS.get(file.suffix, read_text)(file, options)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(
            f"{format_origin(path)} is not {options.encoding} text. Save it as UTF-8, "
            "or give its --encoding, such as cp1252 or utf-16."
        ) from None
    except _READ_ERRORS as error:
        raise InputError(f"Cannot read {format_origin(path)}: {error}") from None
    # Above a text file, a directory such as `run=2` is more often a label than a column.
    partition = {
        key: value
        for key, value in parse_partition_keys(path).items()
        if table.is_typed or _is_feeder_key(key, options)
    }
    return _add_partition_columns(table, partition)


def _add_partition_columns(table: RawTable, partition: Mapping[str, str]) -> RawTable:
    """Return `table` with a constant column for each partition key that it does not store."""
    codes = np.zeros(len(table.row_numbers), dtype=np.int8)
    columns = tuple(
        RawColumn(
            origin=table.origin,
            row_numbers=table.row_numbers,
            header=key,
            values=pd.Series(pd.Categorical.from_codes(codes, [value])),
        )
        for key, value in partition.items()
        if table.find_column(key) is None
    )
    return replace(table, columns=table.columns + columns)
