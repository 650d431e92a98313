"""The adapter for delimited text, and the construction of any table whose cells are text."""

import csv
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from forecasting.core.arrays import Ints
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.raw import (
    MAX_QUOTED_CHARACTERS,
    RawColumn,
    RawTable,
    check_column_count,
)
from forecasting.io.settings import TableOptions
from forecasting.io.sources.files import BYTES_PER_CELL, MAX_EXPANSION_RATIO, InputFile
from forecasting.io.sources.header_row import HEADER_SEARCH_ROWS, HeaderRow, find_header_row

DELIMITERS = "\t;|,"
CSV_BLOCK_BYTES = 2**24


def read_csv(file: InputFile, options: TableOptions) -> RawTable:
    """Read a delimited file in `options.encoding`."""
    lines = list(islice(read_lines(file, options.encoding), HEADER_SEARCH_ROWS))
    delimiter = max(DELIMITERS, key=lambda candidate: _count_aligned_rows(lines, candidate))
    reader = csv.reader(lines, delimiter=delimiter)
    first_rows, line_counts = [], []  # A quoted cell may span lines, so these can differ.
    for row in reader:
        check_column_count(file.origin, len(row))
        first_rows.append(row)
        line_counts.append(reader.line_num)
    header = find_header_row(file.origin, first_rows)
    header_line_count = line_counts[header.body_start - 1]
    if len(lines) == header_line_count:
        body, row_numbers = [pa.array([], pa.string()) for _ in header.names], np.arange(0)
    else:
        body, row_numbers = _read_csv_body(
            file, options.encoding, delimiter, header_line_count, header
        )
    return build_text_table(file, header, body, row_numbers, delimiter)


def read_lines(file: InputFile, encoding: str) -> Iterator[str]:
    """Yield the lines of `file`, without byte order marks.

    Raises:
        InputError: A line has `CSV_BLOCK_BYTES` characters or more.
    """
    with file.open_text(encoding) as text:
        while line := text.readline(CSV_BLOCK_BYTES):
            if len(line) == CSV_BLOCK_BYTES:
                raise InputError(
                    f"{file.origin} has a line of {CSV_BLOCK_BYTES:,} characters or more, which is "
                    "the limit."
                )
            yield line.removeprefix("\ufeff")


def _count_aligned_rows(lines: list[str], delimiter: str) -> int:
    """Return the most rows that `delimiter` splits into the same number of cells, above one."""
    try:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=delimiter) if len(row) > 1)
    except csv.Error:
        return 0  # With the wrong delimiter, a wide row is one cell that exceeds csv's size limit.
    return max(widths.values(), default=0)


def _count_lines(file: InputFile) -> int:
    with file.path.open("rb") as content:
        blocks = iter(partial(content.read, CSV_BLOCK_BYTES), b"")
        return sum(max(block.count(b"\n"), block.count(b"\r")) for block in blocks)


def _read_csv_body(
    file: InputFile, encoding: str, delimiter: str, header_line_count: int, header: HeaderRow
) -> tuple[list[pa.Array], Ints]:
    """Return the columns below the header, and their row numbers. Single-cell rows are skipped."""
    column_count = len(header.names)
    if BYTES_PER_CELL * column_count > MAX_EXPANSION_RATIO:  # A blank line becomes a whole row.
        file.check_table_size(BYTES_PER_CELL * column_count * _count_lines(file))
    names = [str(index) for index in range(column_count)]
    invalid_rows: list[pyarrow.csv.InvalidRow] = []
    annotated_rows: dict[int, list[str]] = {}

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if column_count < row.actual_columns <= column_count + header.note_count:
            annotated_rows[row.number] = next(csv.reader([row.text], delimiter=delimiter))
            return "skip"
        invalid_rows.append(row)
        return "error" if delimiter in row.text.strip(f"{delimiter} ") else "skip"

    try:
        table = pyarrow.csv.read_csv(
            file.path,
            pyarrow.csv.ReadOptions(
                use_threads=False,  # Row numbers are available only to a single thread.
                block_size=CSV_BLOCK_BYTES,
                skip_rows=header_line_count,
                column_names=names,
                encoding=encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError from None
        if not invalid_rows:
            raise
        row = invalid_rows[-1]
        raise InputError(
            f"{file.origin}, row {row.number}: {row.text[:MAX_QUOTED_CHARACTERS]!r} has "
            f"{row.actual_columns} cells, and the header has {row.expected_columns}."
        ) from None
    last_row_number = header_line_count + len(table) + len(invalid_rows) + len(annotated_rows)
    if len(table) and table.columns[-1][-1].as_py().endswith(("\n", "\r")):
        raise InputError(f"{file.origin}, row {last_row_number}: a quote is never closed.")
    if comments := [row for row in invalid_rows if row.text.strip(f"{delimiter} ")]:
        log_note(
            "%s: dropped rows with a single cell, such as %r in row %d (%d in all).",
            *(file.origin, comments[0].text[:MAX_QUOTED_CHARACTERS]),
            *(comments[0].number, len(comments)),
        )
    skipped_indices = [row.number - header_line_count - 1 for row in invalid_rows]
    row_numbers = np.arange(header_line_count + 1, last_row_number + 1)
    row_numbers = np.delete(row_numbers, skipped_indices)
    if annotated_rows:
        records = [dict(zip(names, cells, strict=False)) for cells in annotated_rows.values()]
        table = pa.concat_tables([table, pa.Table.from_pylist(records, table.schema)])
        positions = np.argsort(np.isin(row_numbers, [*annotated_rows]), kind="stable")
        table = table.take(np.argsort(positions))
    return table.columns, row_numbers


def build_text_table(
    file: InputFile,
    header: HeaderRow,
    body: list[pa.Array],
    row_numbers: Ints,
    delimiter: str = ",",
) -> RawTable:
    """Trim the cells, and drop blank rows and the repeated headers of concatenated exports."""
    body = [pc.utf8_trim_whitespace(cells) for cells in body]
    blank_mask = _mask_equal_rows(body, [""] * len(body))
    header_mask = _mask_equal_rows(body, header.names)
    data_mask = pc.invert(pc.or_(blank_mask, header_mask))
    if pc.all(data_mask).as_py() is False:
        body = [cells.filter(data_mask) for cells in body]
        row_numbers = row_numbers[np.asarray(data_mask)]
    columns = tuple(
        RawColumn(
            origin=file.origin,
            row_numbers=row_numbers,
            header=name,
            values=pd.Series(pd.arrays.ArrowExtensionArray(cells)),
            unit_cell=unit_cell,
        )
        for name, unit_cell, cells in zip(header.names, header.unit_cells, body, strict=True)
    )
    return RawTable(
        origin=file.origin,
        default_feeder=file.default_feeder,
        columns=columns,
        row_numbers=row_numbers,
        delimiter=delimiter,
    )


def _mask_equal_rows(body: list[pa.Array], row: list[str]) -> pa.Array:
    """Mask the rows of `body` that equal `row`. In most tables the first column rules out all."""
    mask = pc.equal(body[0], row[0])
    for cells, expected in zip(body[1:], row[1:], strict=True):
        if not pc.any(mask).as_py():
            break
        mask = pc.and_(mask, pc.equal(cells, expected))
    return mask
