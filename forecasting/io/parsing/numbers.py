"""Columns of numbers in any locale: the inference of their format, and parsing with it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.notes import log_note
from forecasting.io.cells import MISSING_TOKENS, STATUS_PATTERN
from forecasting.io.raw import (
    MAX_INVALID_FRACTION,
    MAX_QUOTED_CHARACTERS,
    RawColumn,
    RawTable,
    cache_weakly,
)
from forecasting.io.settings import TableOptions

type DecimalMark = Literal["point", "comma"]

SENTINELS = (-999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999)
"""The values that loggers write for a missing reading."""

SENTINEL_TOLERANCE = 1e-7  # Relative. A 32-bit float cannot represent -999.9.
SENTINEL_NEIGHBORHOOD = 0.1  # Relative.
MAX_READING = 1e300  # Larger ones would overflow when converted to power, so they are infinite.
DECIMAL_SAMPLE_SIZE = 1000

_THOUSANDS_PATTERNS = frozendict(point=r"[, '\x{2019}]", comma=r"[. '\x{2019}]")
_DECIMAL_PATTERNS = frozendict(point=r"\.", comma=",")


@dataclass(frozen=True, kw_only=True)
class NumberFormat:
    """How a column's numbers are written.

    Attributes:
        decimal_mark: None if the column has a numeric dtype.
        is_plain: Whether every cell is missing or a float literal with that mark.
        missing_tokens: Cells that denote a missing value, besides `MISSING_TOKENS`.
    """

    decimal_mark: DecimalMark | None = None
    is_plain: bool = False
    missing_tokens: tuple[str, ...] = ()


def infer_number_format(column: RawColumn, table: RawTable, options: TableOptions) -> NumberFormat:
    """Return the format of `column`.

    Args:
        column: Numbers, or their text.
        table: Its delimiter and other columns decide the decimal mark if `column` is ambiguous.
        options: `decimal` overrides the inference, and `missing` adds missing-value tokens.

    Raises:
        InputError: The decimal mark is ambiguous.
    """
    tokens = tuple(options.missing)
    number_format = NumberFormat(missing_tokens=tokens)
    if pd.api.types.is_numeric_dtype(column.values):
        return number_format
    # Most columns are plain, and a cast confirms that much faster than pattern matching does.
    mark = (
        options.decimal
        or _select_decimal_mark(_mask_missing(column.values.iloc[:DECIMAL_SAMPLE_SIZE], tokens))
        or ("point" if table.delimiter == "," else None)
    )
    if mark and _cast_plain_cells(column, mark, tokens) is not None:
        return replace(number_format, decimal_mark=mark, is_plain=True)
    cells, texts = _encode_cells(column, tokens)
    mark = (
        options.decimal
        or _select_decimal_mark(texts)
        or _resolve_ambiguous_mark(texts, table, tokens)
    )
    if mark is None:
        marked_mask = pc.match_substring_regex(cells.dictionary, r"\d[.,]\d").take(cells.indices)
        raise column.build_cell_error(
            pc.index(marked_mask, True).as_py(),
            "may have a decimal mark or a thousands mark. Give --decimal point or comma.",
        )
    return replace(number_format, decimal_mark=mark)


def parse_numbers(
    column: RawColumn,
    number_format: NumberFormat,
    *,
    series_codes: Ints | None = None,
    allow_invalid: bool = False,
) -> Floats:
    """Return the numbers in `column`, shape (rows,); NaN where missing, infinite or a sentinel.

    Args:
        column: Numbers, or their text.
        number_format: From `infer_number_format`.
        series_codes: Each row's series, from 0, shape (rows,). Sentinels are detected per series.
        allow_invalid: Whether status text and a few malformed numbers are missing, with a note.

    Raises:
        InputError: A cell is not a number in this format.
    """
    mark, tokens = number_format.decimal_mark, number_format.missing_tokens
    if mark is None:
        values = column.values.to_numpy(np.float64, na_value=np.nan)
    elif number_format.is_plain:
        values = _cast_plain_cells(column, mark, tokens)
    else:
        values = _parse_formatted_cells(column, mark, tokens, allow_invalid)
    missing_mask = np.abs(values) > MAX_READING if allow_invalid else np.isinf(values)
    for token in tokens:
        with suppress(ValueError):
            missing_mask |= values == float(token)
    if series_codes is None:
        series_codes = np.zeros(len(values), np.int64)
    if (sentinel_mask := _detect_sentinels(values, series_codes)).any():
        index = sentinel_mask.argmax()
        log_note(
            "%s, column %r: treated sentinel values such as %g in row %d as missing (%d in all).",
            *(column.origin, column.header, values[index], column.row_numbers[index]),
            sentinel_mask.sum(),
        )
    return np.where(missing_mask | sentinel_mask, np.nan, values)


def _detect_sentinels(values: Floats, series_codes: Ints) -> Bools:
    """Mask each sentinel, except in a series that has at least as many values close to it."""
    sentinel_mask = np.zeros(len(values), dtype=bool)
    candidates = np.flatnonzero(values <= (1 - SENTINEL_NEIGHBORHOOD) * max(SENTINELS))
    values, series_codes = values[candidates], series_codes[candidates].astype(np.int64)
    for sentinel in SENTINELS if candidates.size else ():
        equal_mask = np.isclose(values, sentinel, rtol=SENTINEL_TOLERANCE)
        if equal_mask.any():
            near_mask = ~equal_mask & (np.abs(values / sentinel - 1) < SENTINEL_NEIGHBORHOOD)
            is_valid = np.bincount(series_codes, near_mask) >= np.bincount(series_codes, equal_mask)
            sentinel_mask[candidates] |= equal_mask & ~is_valid[series_codes]
    return sentinel_mask


@cache_weakly
def _cast_plain_cells(
    column: RawColumn, mark: DecimalMark, missing_tokens: tuple[str, ...]
) -> Floats | None:
    """Return the values if every cell is missing or a float literal with `mark`; else None."""
    if mark == "point":
        # Blanks are usually the only missing values, and looking up tokens costs more than a cast.
        with suppress(pa.ArrowInvalid):
            cells = _convert_to_text(column.values)
            return _cast_to_floats(pc.if_else(pc.equal(cells, ""), None, cells))
    cells = _mask_missing(column.values, missing_tokens)
    if mark == "comma":
        if pc.match_substring(cells, ".").true_count:
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return _cast_to_floats(cells)
    except pa.ArrowInvalid:
        return None


def _parse_formatted_cells(
    column: RawColumn, mark: DecimalMark, missing_tokens: tuple[str, ...], allow_invalid: bool
) -> Floats:
    cells, texts = _encode_cells(column, missing_tokens)
    valid_mask = _match_numbers(texts, mark)
    if valid_mask.false_count:
        invalid_mask = pc.invert(valid_mask).take(cells.indices)
        _check_invalid_cells(column, cells.dictionary_decode(), invalid_mask, mark, allow_invalid)
        texts = pc.if_else(valid_mask, texts, None)
    ungrouped = pc.replace_substring_regex(texts, _THOUSANDS_PATTERNS[mark], "")
    return _cast_to_floats(pc.replace_substring(ungrouped, ",", ".").take(cells.indices))


def _check_invalid_cells(
    column: RawColumn, cells: pa.Array, invalid_mask: pa.Array, mark: str, allow_invalid: bool
) -> None:
    """Log status text, such as `Comm Fail`, and a few malformed numbers; otherwise raise."""
    valid_count = invalid_mask.false_count
    unknown_mask = pc.and_not(invalid_mask, pc.match_substring_regex(cells, STATUS_PATTERN))
    malformed_mask = pc.and_(unknown_mask, pc.match_substring_regex(cells, r"\d"))
    is_other_format = malformed_mask.true_count > MAX_INVALID_FRACTION * valid_count
    index = pc.index(malformed_mask if is_other_format else invalid_mask, True).as_py()
    if is_other_format or not allow_invalid or (unknown_mask.true_count and not valid_count):
        raise column.build_cell_error(
            index,
            f"is not a number with a decimal {mark}. If it means no value, give it to --missing; "
            "if the column is text, see --text-columns.",
        )
    log_note(
        "%s, column %r: treated non-numeric cells, such as %r in row %d, as missing (%d in all).",
        *(column.origin, column.header, cells[index].as_py()[:MAX_QUOTED_CHARACTERS]),
        *(column.row_numbers[index], invalid_mask.true_count),
    )


def _convert_to_text(values: pd.Series) -> pa.Array:
    text = values.astype(pd.StringDtype("pyarrow")).astype(pd.ArrowDtype(pa.large_string()))
    return pa.chunked_array(pa.array(text)).combine_chunks()


def _mask_missing(values: pd.Series, missing_tokens: tuple[str, ...]) -> pa.Array:
    """Return `values` as trimmed text, with null for each missing-value token."""
    cells = pc.utf8_trim_whitespace(_convert_to_text(values))
    tokens = pa.array([*MISSING_TOKENS, *map(str.lower, missing_tokens)], cells.type)
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), tokens), None, cells)


@cache_weakly
def _encode_cells(
    column: RawColumn, missing_tokens: tuple[str, ...]
) -> tuple[pa.DictionaryArray, pa.Array]:
    """Return the encoded cells, and their dictionary with ASCII digits and a leading minus."""
    cells = _mask_missing(column.values, missing_tokens).dictionary_encode()
    texts = pc.replace_substring(pc.utf8_normalize(cells.dictionary, "NFKC"), "\N{MINUS SIGN}", "-")
    return cells, pc.replace_substring_regex(texts, r"^\((.+)\)$|^(.+)-$", r"-\1\2")


def _cast_to_floats(cells: pa.Array) -> Floats:
    values: Floats = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values


def _match_numbers(texts: pa.Array, mark: DecimalMark) -> pa.Array:
    decimal = _DECIMAL_PATTERNS[mark]
    integer = rf"(\d+|[1-9]\d{{0,2}}({_THOUSANDS_PATTERNS[mark]}\d{{3}})+)"
    number = rf"^[+-]?({integer}({decimal}\d*)?|{decimal}\d+)([eE][+-]?\d+)?$"
    return pc.match_substring_regex(texts, number)


def _select_decimal_mark(texts: pa.Array) -> DecimalMark | None:
    """Return the mark with which more of `texts` are numbers; None for a tie."""
    margin = _match_numbers(texts, "point").true_count - _match_numbers(texts, "comma").true_count
    return None if margin == 0 else "point" if margin > 0 else "comma"


def _resolve_ambiguous_mark(
    texts: pa.Array, table: RawTable, missing_tokens: tuple[str, ...]
) -> DecimalMark | None:
    """Return the mark for a column that is valid with either, such as one of 1,234 and 5,678."""
    marked = texts.filter(pc.match_substring_regex(texts, "[.,]"))
    if not pc.and_(_match_numbers(marked, "point"), _match_numbers(marked, "comma")).true_count:
        return "point"
    if table.delimiter == "," and not pc.match_substring(marked, ",").true_count:
        return "point"
    return None if table.is_typed else _infer_table_mark(table, missing_tokens)


@cache_weakly
def _infer_table_mark(table: RawTable, missing_tokens: tuple[str, ...]) -> DecimalMark | None:
    """Return the mark on which all unambiguous columns of numbers agree; None if there is none."""
    marks = {
        _select_decimal_mark(_encode_cells(column, missing_tokens)[1])
        for column in table.columns
        if column.kind == "number"
    } - {None}
    return marks.pop() if len(marks) == 1 else None
