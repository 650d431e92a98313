"""The adapter for JSON records: an array of objects, which may be nested, or JSON Lines."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from forecasting.core.errors import InputError
from forecasting.io.cells import classify_cell
from forecasting.io.headers import (
    FEEDER_NAMES,
    LOAD_UNITS,
    STATION_NAMES,
    UNIT_NAMES,
    ZONE_NAMES,
    parse_header,
)
from forecasting.io.raw import RawTable, check_column_count, format_names
from forecasting.io.settings import TableOptions
from forecasting.io.sources.files import BYTES_PER_CELL, InputFile, check_size
from forecasting.io.sources.header_row import HeaderRow
from forecasting.io.sources.text import build_text_table

DOCUMENT_START = re.compile(r'\s*(\{\s*"|\[\s*\{)')
MAX_JSON_BYTES = 256 * 2**20  # Decoded, a document takes about ten times its size.
MAX_KEY_PREFIX_CHARACTERS = 200

type _Fields = dict[str, str]
type _Object = dict[str, Any]

_KEY_NAMES = frozenset({*FEEDER_NAMES, *STATION_NAMES, *ZONE_NAMES})
_NON_WHITESPACE = re.compile(r"\S")
_RECORD_HINT = 'Write each row as an object, such as {"time": "2024-01-31 23:30", "load": 1.5}.'


class _StructureError(Exception):
    """Valid JSON that is not one table. The message continues the source's name."""


def read_json(file: InputFile, options: TableOptions) -> RawTable:
    """Read a row from each innermost record, with the fields of the records that enclose it.

    Nested keys are joined with dots. `options.sheet` chooses among several arrays in one object.

    Raises:
        InputError: The text is not JSON, has no records, or exceeds a size limit.
    """
    check_size(file.origin, file.size_bytes, MAX_JSON_BYTES, "bytes of JSON")
    rows, decoded_bytes = [], 0
    try:
        documents = list(_decode_documents(file.path.read_text(options.encoding)))
        for row in _flatten_documents(documents, options.sheet):
            rows.append(row)
            # Inherited fields are repeated in each row.
            decoded_bytes += BYTES_PER_CELL * len(row) + sum(map(len, row.values()))
            file.check_table_size(decoded_bytes)
    except json.JSONDecodeError as error:
        raise InputError(f"{file.origin} is not valid JSON: {error}.") from None
    except RecursionError:
        raise InputError(f"{file.origin} is JSON that is nested too deeply.") from None
    except _StructureError as error:
        raise InputError(f"{file.origin} {error}") from None
    if not (keys := list(dict.fromkeys(key for row in rows for key in row))):
        raise InputError(f"{file.origin} has no JSON records. {_RECORD_HINT}")
    "".join(keys).encode()  # Raises for an unpaired surrogate, which an escape can denote.
    check_column_count(file.origin, len(keys))
    file.check_table_size(BYTES_PER_CELL * len(keys) * len(rows))
    body = [pa.array([row.get(key, "") for row in rows], pa.large_string()) for key in keys]
    header = HeaderRow(
        names=_name_unit_column(keys, rows), unit_cells=[""] * len(keys), body_start=0
    )
    return build_text_table(file, header, body, np.arange(1, len(rows) + 1))


def _decode_documents(text: str) -> Iterator[Any]:
    """Yield each of the concatenated documents in `text`, with numbers as written."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    position = int(text.startswith("\ufeff"))
    while start := _NON_WHITESPACE.search(text, position):
        document, position = decoder.raw_decode(text, start.start())
        yield document


def _flatten_documents(documents: list[Any], requested_key: str | None) -> Iterator[_Fields]:
    """Yield the rows of `documents`, each of which is an array, an envelope or a record."""
    for document in documents:
        if not isinstance(document, dict):
            records = document if isinstance(document, list) else [document]
            yield from _flatten_records(records, {}, requested_key)
            continue
        fields, arrays = _split_object(document)
        if arrays:
            records = _select_array(arrays, requested_key)
            inherited = _select_envelope_fields(fields) if _contains_date(records) else fields
            yield from _flatten_records(records, inherited, requested_key)
        elif len(documents) > 1:
            yield fields


def _flatten_records(
    records: list[Any], inherited: _Fields, requested_key: str | None
) -> Iterator[_Fields]:
    for record in records:
        if not isinstance(record, dict):
            raise _StructureError(f"has JSON values that are not records. {_RECORD_HINT}")
        fields, arrays = _split_object(record)
        if arrays:
            children = _select_array(arrays, requested_key)
            yield from _flatten_records(children, inherited | fields, requested_key)
        else:
            yield inherited | fields


def _select_array(arrays: Mapping[str, list[Any]], requested_key: str | None) -> list[Any]:
    """Return the requested array, or else the only one, or else the only one that has dates."""
    if requested_key and requested_key in arrays:
        return arrays[requested_key]
    names = [name for name, records in arrays.items() if _contains_date(records)] or list(arrays)
    if len(names) > 1:
        raise _StructureError(
            f"has the JSON arrays {format_names(names)}. Choose one with --sheet."
        )
    return arrays[names[0]]


def _split_object(record: _Object, prefix: str = "") -> tuple[_Fields, dict[str, list[_Object]]]:
    """Return the scalars of `record` as text, and its arrays of objects, both by dotted key."""
    if len(prefix) > MAX_KEY_PREFIX_CHARACTERS:
        raise _StructureError(
            f"has nested JSON keys of over {MAX_KEY_PREFIX_CHARACTERS} characters."
        )
    fields: _Fields = {}
    arrays: dict[str, list[_Object]] = {}
    for key, value in record.items():
        if isinstance(value, str):
            fields[prefix + key] = value
        elif isinstance(value, dict):
            nested_fields, nested_arrays = _split_object(value, f"{prefix}{key}.")
            fields |= nested_fields
            arrays |= nested_arrays
        elif not isinstance(value, list):
            fields[prefix + key] = "" if value is None else json.dumps(value)
        elif value and isinstance(value[0], dict):
            arrays[prefix + key] = value
    return fields, arrays


def _select_envelope_fields(fields: _Fields) -> _Fields:
    """Return a document's labels, such as a feeder or a unit. Counts and dates are dropped."""
    selected = {}
    for key, value in fields.items():
        if parse_header(name := key.rpartition(".")[2]).name in _KEY_NAMES:
            selected[name] = value
        elif classify_cell(value) == "text":
            selected[key] = value
    return selected


def _contains_date(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_contains_date, value.values()))
    if isinstance(value, list):
        return any(map(_contains_date, value[:1]))
    return isinstance(value, str) and classify_cell(value) == "date"


def _name_unit_column(keys: list[str], rows: list[_Fields]) -> list[str]:
    """Return `keys`, with `unit` for the only one whose value is a unit, such as `value.uom`."""
    unit_keys = [
        key
        for key, value in rows[0].items()
        if value.lower() in LOAD_UNITS
        or ("unit" in key.lower() and parse_header(value).unit in LOAD_UNITS)
    ]
    if len(unit_keys) != 1 or any(parse_header(key).name in UNIT_NAMES for key in keys):
        return keys
    return ["unit" if key in unit_keys else key for key in keys]
