"""Serialize a command's tables, report and run.json, and publish them in `--out`."""

import codecs
import json
import re
import tempfile
import time
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import typer
from pyarrow import csv

from forecasting.cli.publisher import RUN_FILE, Publisher
from forecasting.core.errors import InputError
from forecasting.core.notes import get_collected_notes
from forecasting.core.options import expand_home
from forecasting.io.database_url import DatabaseUrl
from forecasting.io.writers import serialize_arff
from forecasting.storage.files import get_library_versions

REPORT_FILE = "report.html"

# Text that a spreadsheet would evaluate. Leading apostrophes match too, to keep escaping injective.
_FORMULA_PATTERN = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


class Output:
    """The output directory of one run.

    Construct it before the computation, so that an unusable `--out` fails early.

    Args:
        output_directory: Created if it does not exist.
        command: The command's name, for run.json and the ledger.
        inputs: What the command reads. Its files and directories are never replaced.
        format: The format of the tables: "csv", "parquet" or "arff".
        tables: Names of the expected tables, which are checked for conflicts now.
        options: The command's options, for run.json. Paths other than `store` count as inputs.

    Raises:
        InputError: `output_directory` is a file, is not writable or is inside an input, or the
            run would replace an input, or a file in a directory that has no earlier results.
        FeedercastError: Another run holds the directory's lock for too long.
    """

    def __init__(
        self,
        output_directory: Path,
        command: str,
        inputs: Iterable[Path | DatabaseUrl] = (),
        format: str = "csv",
        tables: Iterable[str] = (),
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._directory = expand_home(output_directory)
        self._command, self._format, self._options = command, format, options or {}
        self._inputs = [
            *inputs,
            *(
                path
                for key, path in self._options.items()
                if isinstance(path, Path) and key != "store"
            ),
        ]
        self._input_paths = [path for path in self._inputs if isinstance(path, Path)]
        self._publisher = Publisher(self._directory)
        self._start_time, self._start_counter = datetime.now().astimezone(), time.perf_counter()
        self._check_location()
        self._check_conflicts([*(f"{name}.{format}" for name in tables), REPORT_FILE, RUN_FILE])
        try:
            with self._publisher.open_staging_directory():
                tempfile.TemporaryFile(dir=self._directory).close()
        except OSError as error:
            raise InputError(f"Cannot write to --out {self._directory}: {error}") from None

    def write(
        self,
        tables: Mapping[str, pd.DataFrame],
        report: str,
        run: Mapping[str, Any] | None = None,
        files: Mapping[str, bytes] | None = None,
    ) -> None:
        """Publish the results in one transaction, and print the path of the report.

        After a failure, the earlier results are unchanged.

        Args:
            tables: Tables by file name without the suffix. The index is not written.
            report: The HTML report.
            run: Entries for run.json, in addition to the command, options, timings and versions.
            files: The content of other files, such as figures, by file name.

        Raises:
            InputError: A key of `files` is a path or starts with a dot.
            FeedercastError: The directory stays locked, or a file cannot be replaced.
            OSError: A file cannot be written.
        """
        write_counter = time.perf_counter()
        with self._publisher.open_staging_directory() as staging:
            for name, table in tables.items():
                write_table(table, staging / f"{name}.{self._format}")
            for name, content in {**(files or {}), REPORT_FILE: report.encode()}.items():
                if Path(name).name != name or name.startswith("."):
                    raise InputError(f"{name!r} cannot be the name of a file in --out.")
                (staging / name).write_bytes(content)
            metadata = {
                "command": self._command,
                "started": self._start_time.isoformat(timespec="seconds"),
                "seconds": round(time.perf_counter() - self._start_counter, 3),
                "seconds_writing": round(time.perf_counter() - write_counter, 3),
                "inputs": self._inputs,
                "input_notes": get_collected_notes(),
                "options": self._options,
                **(run or {}),
                "files": sorted(path.name for path in staging.iterdir()),
                "versions": get_library_versions(),
            }
            (staging / RUN_FILE).write_text(_format_json(metadata), encoding="utf-8")
            self._publisher.publish_files(self._command, self._is_input)
        typer.echo(f"Report: {self._directory / REPORT_FILE}")

    def _is_input(self, path: Path) -> bool:
        return path.exists() and any(
            source.exists() and path.samefile(source) for source in self._input_paths
        )

    def _check_location(self) -> None:
        directory = self._directory
        for path in self._input_paths:
            if path.is_dir() and directory.resolve().is_relative_to(path.resolve()):
                raise InputError(f"--out {directory} is inside the input {path}. Choose another.")
        if directory.exists() and not directory.is_dir():
            raise InputError(f"--out {directory} is a file. It must be a directory.")

    def _check_conflicts(self, file_names: Iterable[str]) -> None:
        # List the files first: a concurrent run writes its journal before it publishes any.
        existing_paths = [path for name in file_names if (path := self._directory / name).exists()]
        # Beside earlier results an unknown file is backed up, so that a scheduled run succeeds.
        # In any other directory, it more likely means that --out is wrong.
        has_published = self._publisher.has_published()
        for path in existing_paths:
            if self._is_input(path):
                raise InputError(
                    f"{path} is an input, and would be replaced. Choose another --out."
                )
            if not has_published:
                raise InputError(
                    f"{path} was not written by feedercast, and would be replaced. "
                    "Move it, or choose another --out."
                )


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table, preserving text values and the UTC offsets of timestamps.

    Args:
        table: The columns to write. The index is omitted.
        path: The file, whose suffix selects Parquet, ARFF or, by default, CSV. A CSV file starts
            with a byte order mark if its text is not ASCII.
    """
    if path.suffix == ".parquet":
        table.to_parquet(path, index=False)
    elif path.suffix == ".arff":
        path.write_bytes(serialize_arff(table, path.stem))
    else:
        header = [escape_csv_formula(str(name)) for name in table]
        columns = [_encode_csv_column(column) for _, column in table.items()]
        encoded = [column for column in columns if isinstance(column, pa.DictionaryArray)]
        labels = [*column.dictionary.to_pylist() for column in encoded]
        with pa.OSFile(str(path), "w") as file:
            # Excel assumes a legacy code page without the mark, and some parsers do not skip it.
            if not all(map(str.isascii, (*header, *labels))):
                file.write(codecs.BOM_UTF8)
            csv.write_csv(pa.table(columns, names=header), file)


def escape_csv_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if _FORMULA_PATTERN.match(cell) else cell


def _encode_csv_column(column: pd.Series) -> pa.Array:
    if pd.api.types.is_numeric_dtype(column):
        return pa.array(column, from_pandas=True)
    # A long table repeats few names and timestamps, so each distinct value is formatted once.
    codes, values = pd.factorize(column)
    cells = pa.array([_format_csv_cell(value) for value in values], pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), cells)


def _format_csv_cell(value: object) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value.isoformat())
    return escape_csv_formula(value) if isinstance(value, str) else str(value)


def _format_json(document: Mapping[str, Any]) -> str:
    """Return strict JSON. NumPy values become numbers or lists, and dates and paths text."""
    text = json.dumps(document, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    # JSON has no NaN or infinity, so a second pass replaces them with null.
    strict_document = json.loads(text, parse_constant=lambda _: None)
    return json.dumps(strict_document, indent=2, ensure_ascii=False) + "\n"
