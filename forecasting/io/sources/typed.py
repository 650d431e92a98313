"""Adapters for sources that store column names and dtypes: DataFrames, Arrow, Parquet and ARFF."""

import re
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
lazy import arff

from forecasting.core.errors import InputError
from forecasting.io.raw import RawColumn, RawTable, check_column_count
from forecasting.io.settings import TableOptions, get_time_options
from forecasting.io.sources.files import BYTES_PER_CELL, InputFile, check_size

MAX_TYPED_ROWS = 200_000_000

_ARFF_DATE_ATTRIBUTE = re.compile(
    r"""^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+))\s+date\b.*""", re.IGNORECASE
)


def convert_frame(frame: pd.DataFrame, *, origin: str, default_feeder: str) -> RawTable:
    """Return `frame` as a table, without copying it. A named or datetime index becomes columns.

    Args:
        frame: Has one level of column names.
        origin: The source's name in messages.
        default_feeder: The name of the series if no column gives one.

    Raises:
        InputError: The frame has too many columns, or several levels of them.
    """
    check_column_count(origin, frame.shape[1])
    if frame.columns.nlevels > 1:
        raise InputError(f"{origin} has several levels of column names. Keep one.")
    if any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex):
        index_names = [name or "time" for name in frame.index.names]
        if not frame.columns.isin(index_names).any():
            frame = frame.reset_index(names=index_names)
    row_numbers = np.arange(1, len(frame) + 1)
    columns = tuple(
        RawColumn(origin=origin, row_numbers=row_numbers, header=str(name).strip(), values=values)
        for name, values in frame.items()
    )
    return RawTable(
        origin=origin,
        default_feeder=default_feeder,
        columns=columns,
        row_numbers=row_numbers,
        is_typed=True,
    )


def collect_batches(origin: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.Table:
    """Return a stream of `batches` as a table, or raise `InputError` once it exceeds a limit."""
    check_column_count(origin, len(schema))
    collected, row_count = [], 0
    for batch in batches:
        row_count += len(batch)
        check_size(origin, row_count, MAX_TYPED_ROWS, "rows or more")
        collected.append(batch)
    return pa.Table.from_batches(collected, schema)


def convert_arrow(table: pa.Table, *, origin: str, default_feeder: str) -> RawTable:
    """Return an Arrow `table` as a table. The other arguments are those of `convert_frame`."""
    try:
        columns = [_simplify_type(column) for column in table.columns]
        table = pa.table(columns, names=table.column_names, metadata=table.schema.metadata)
        frame = table.to_pandas(use_threads=False, date_as_object=False)
    except (pa.ArrowException, AttributeError, SyntaxError, TypeError) as error:
        # pyarrow does not validate the metadata that pandas stores.
        raise InputError(f"{origin} has an unsupported type or corrupt metadata: {error}") from None
    return convert_frame(frame, origin=origin, default_feeder=default_feeder)


def read_parquet(file: InputFile, options: TableOptions) -> RawTable:
    """Read a Parquet file, unless it would decode to more than the size limits allow."""
    # Microseconds, because placeholders such as 9999-12-31 overflow nanoseconds silently.
    with pyarrow.parquet.ParquetFile(file.path, coerce_int96_timestamp_unit="us") as parquet:
        metadata, schema = parquet.metadata, parquet.schema_arrow
    check_size(file.origin, metadata.num_rows, MAX_TYPED_ROWS, "rows")
    check_column_count(file.origin, metadata.num_columns)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    cell_bytes = BYTES_PER_CELL * metadata.num_rows * metadata.num_columns
    file.check_table_size(max(cell_bytes, sum(group.total_byte_size for group in groups)))
    # Text is decoded only after its size is known, since one long value can fill every row.
    text_names = [field.name for field in schema if _is_text(field.type)]
    with pyarrow.parquet.ParquetFile(
        file.path, metadata=metadata, read_dictionary=text_names, coerce_int96_timestamp_unit="us"
    ) as parquet:
        table = parquet.read(use_threads=False)
    file.check_table_size(sum(map(_measure_text, table.columns)))
    table = _localize_int96(table.cast(schema), metadata, file.origin, options)
    return convert_arrow(table, origin=file.origin, default_feeder=file.default_feeder)


def read_arff(file: InputFile, options: TableOptions) -> RawTable:
    """Read a Weka ARFF file in `options.encoding`. Dates remain text, and `?` is null."""
    lines = file.path.read_text(encoding=options.encoding).removeprefix("\ufeff").splitlines()
    attribute_count = sum(line.lstrip().lower().startswith("@attribute") for line in lines)
    check_column_count(file.origin, attribute_count)
    file.check_table_size(BYTES_PER_CELL * attribute_count * (len(lines) - attribute_count))
    try:
        # The library rejects date attributes, so they are declared as strings.
        document = arff.load(_ARFF_DATE_ATTRIBUTE.sub(r"\1 string", line) for line in lines)
    except arff.ArffException as error:
        raise InputError(f"{file.origin} is not valid ARFF: {error}") from None
    frame = pd.DataFrame(document["data"], columns=[name for name, _ in document["attributes"]])
    return convert_frame(frame, origin=file.origin, default_feeder=file.default_feeder)


def _is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _measure_text(column: pa.ChunkedArray) -> int:
    """Return the bytes that a dictionary of text would take when decoded; 0 for other columns."""
    if not (pa.types.is_dictionary(column.type) and _is_text(column.type.value_type)):
        return 0
    lengths = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in column.chunks)
    return sum(pc.sum(each, min_count=0).as_py() for each in lengths)


def _simplify_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast the types that pandas would convert to Python objects, or could not convert."""
    data_type = column.type
    if data_type == pa.uuid() or getattr(data_type, "type_name", "") == "uuid":
        encoded = column.combine_chunks().storage.dictionary_encode()
        names = [str(UUID(bytes=value)) for value in encoded.dictionary.to_pylist()]
        return pa.chunked_array([pa.array(names, pa.string()).take(encoded.indices)])
    if isinstance(data_type, pa.OpaqueType):  # A database's own type, such as NUMERIC or an enum.
        storage = pa.chunked_array([column.combine_chunks().storage])
        return storage.cast(pa.float64()) if data_type.type_name == "numeric" else _decode(storage)
    if pa.types.is_decimal(data_type):
        return column.cast(pa.float64() if data_type.scale else pa.int64())
    if pa.types.is_time(data_type) or pa.types.is_string_view(data_type):
        return column.cast(pa.large_string())
    return _decode(column)


def _decode(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a binary column as text, unless it is not UTF-8."""
    if column.type in (pa.binary(), pa.large_binary()):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.large_string())
    return column


def _localize_int96(
    table: pa.Table, metadata: pyarrow.parquet.FileMetaData, origin: str, options: TableOptions
) -> pa.Table:
    """Give INT96 timestamps, which have no zone, the one that their writer implies."""
    keys, times = metadata.metadata or {}, get_time_options(options)
    names = {column.path for column in metadata.schema if column.physical_type == "INT96"}
    for index, name in enumerate(table.column_names):
        if name not in names:
            continue
        if stored_schema := keys.get(b"ARROW:schema"):
            zone = pa.ipc.read_schema(pa.py_buffer(b64decode(stored_schema))).field(name).type.tz
        elif times.file_timezone:
            zone = None
        elif any(key.startswith(b"org.apache.spark.") for key in keys):
            zone = "UTC"
        elif times.timezone in (None, "UTC"):
            zone = None
        else:
            raise InputError(
                f"{origin}, column {name!r}: INT96 timestamps are in UTC if Hive wrote them, and "
                f"local if Impala did. Give --file-timezone UTC or {times.timezone}."
            )
        table = table.set_column(index, name, table[index].cast(pa.timestamp("us", zone)))
    return table
