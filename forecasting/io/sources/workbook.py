"""The adapter for Excel and OpenDocument workbooks.

A small workbook can describe a huge grid, and the library aborts its process if an allocation
fails. It therefore runs in a child process whose memory is monitored.
"""

import json
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
lazy import psutil

from forecasting.core.errors import InputError
from forecasting.io.cells import classify_cells
from forecasting.io.raw import RawTable, check_column_count, format_names
from forecasting.io.settings import TableOptions
from forecasting.io.sources.files import InputFile, check_size
from forecasting.io.sources.header_row import HEADER_SEARCH_ROWS, find_header_row
from forecasting.io.sources.text import CSV_BLOCK_BYTES, build_text_table

MAX_WORKBOOK_CELLS = 12_000_000
MAX_WORKBOOK_BYTES = 512 * 2**20  # Uncompressed.
UNCHECKED_WORKBOOK_BYTES = 128 * 2**20
MAX_WORKER_MEMORY_BYTES = 1_100_000_000
MEMORY_POLL_SECONDS = 0.02

_WORKER_PATH = Path(__file__).with_name("workbook_worker.py")


def read_workbook(file: InputFile, options: TableOptions) -> RawTable:
    """Read the worksheet `options.sheet` of a workbook, or else the only one that has numbers."""
    worksheets = _load_worksheets(file, options.sheet)
    samples = {
        name: [cells[:HEADER_SEARCH_ROWS].to_pylist() for cells in columns]
        for name, columns in worksheets.items()
    }
    candidates = (
        [name for name, sample in samples.items() if "number" in map(classify_cells, sample)]
        or [name for name, sample in samples.items() if sample]
        or list(samples)[:1]
    )
    if len(candidates) > 1:
        raise InputError(
            f"{file.origin} has the sheets {format_names(candidates)}. Choose one with --sheet."
        )
    header = find_header_row(file.origin, list(zip(*samples[candidates[0]], strict=True)))
    body = [cells[header.body_start :] for cells in worksheets[candidates[0]]]
    return build_text_table(file, header, body, header.body_start + 1 + np.arange(len(body[0])))


def _load_worksheets(file: InputFile, requested_name: str | None) -> dict[str, list[pa.Array]]:
    """Return the columns of the requested worksheet, or of all worksheets, by name."""
    if zipfile.is_zipfile(file.path):
        with zipfile.ZipFile(file.path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_size(file.origin, size, MAX_WORKBOOK_BYTES, "bytes when uncompressed")
        file.check_table_size(size, UNCHECKED_WORKBOOK_BYTES)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        arguments = [str(file.path), directory, str(MAX_WORKBOOK_CELLS)]
        _run_worker(file.origin, arguments + ([] if requested_name is None else [requested_name]))
        widths = json.loads(Path(directory, "sheets.json").read_bytes())
        check_column_count(file.origin, max(widths.values(), default=0))
        return {
            name: _read_columns(Path(directory, f"{index}.csv"), width) if width else []
            for index, (name, width) in enumerate(widths.items())
        }


def _run_worker(origin: str, arguments: list[str]) -> None:
    # -P keeps the modules beside the worker from shadowing others.
    command = [sys.executable, "-P", "-X", "utf8", str(_WORKER_PATH), *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8"
    ) as worker:
        try:
            message = _wait_for_worker(worker)
        finally:
            worker.kill()
    if worker.returncode:
        cause = (
            message.strip().rpartition("\n")[2] or f"its reader exited with {worker.returncode}."
        )
        raise InputError(f"Cannot read {origin}: {cause}")


def _wait_for_worker(worker: subprocess.Popen[str]) -> str:
    """Return the worker's standard error, or a message as soon as it exceeds the memory limit."""
    while True:
        with suppress(subprocess.TimeoutExpired):
            return worker.communicate(timeout=MEMORY_POLL_SECONDS)[1]
        with suppress(psutil.NoSuchProcess):
            # On Windows, the Python of a virtual environment runs the interpreter as its child.
            process = psutil.Process(worker.pid)
            processes = [process, *process.children()] if sys.platform == "win32" else [process]
            if sum(each.memory_info().rss for each in processes) > MAX_WORKER_MEMORY_BYTES:
                return (
                    f"its cells need over {MAX_WORKER_MEMORY_BYTES / 1e9:g} GB of memory, which is "
                    "the limit. Delete any cell far from the table, or save the sheet as CSV."
                )


def _read_columns(path: Path, column_count: int) -> list[pa.Array]:
    names = [str(index) for index in range(column_count)]
    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(block_size=CSV_BLOCK_BYTES, column_names=names),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    return list(table.columns)
