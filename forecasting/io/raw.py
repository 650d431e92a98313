"""A table as its source stores it, before any role or format is inferred."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, Self, cast
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Ints
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.cells import CellKind, classify_cells, format_cell
from forecasting.io.headers import AMPERE_NAMES, ColumnHeader, find_ignored_words, parse_header

MAX_COLUMNS = 50_000
SAMPLE_SIZE = 100
MIN_SCALAR_STEP = 1000  # Slicing with a step copies all chunks of an Arrow column.
MAX_INVALID_FRACTION = 0.01
MAX_INVALID_ROWS = 10  # Fewer than a whole day or a whole feeder.
MAX_QUOTED_CHARACTERS = 60
MAX_LISTED_NAMES = 12

_TOTAL_LABEL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, eq=False)
class RawColumn:
    """One column's cells, with the location that error messages need.

    Attributes:
        origin: The source's name in messages.
        row_numbers: As a spreadsheet would display them, shape (rows,).
        header: As written; may be empty or repeated.
        values: Shape (rows,).
        unit_cell: The column's entry in a row of units below the header, or "".
    """

    origin: str
    row_numbers: Ints
    header: str
    values: pd.Series
    unit_cell: str = ""

    @cached_property
    def parsed_header(self) -> ColumnHeader:
        """The parsed header, with the unit of `unit_cell` if it states none itself."""
        parsed = parse_header(self.header)
        return replace(parsed, unit=parsed.unit or parse_header(self.unit_cell).unit)

    @property
    def stated_unit(self) -> str:
        """The unit of `parsed_header`, or else "amps" or "ka" for a current, or else ""."""
        # `A` is a unit only in brackets or a row of units; elsewhere it is usually part of a name.
        bracketed = " ".join(find_ignored_words(f"{self.header} ({self.unit_cell})"))
        current_unit = "amps" if bracketed in AMPERE_NAMES else "ka" if bracketed == "ka" else ""
        return self.parsed_header.unit or current_unit

    @cached_property
    def kind(self) -> CellKind:
        """The most frequent kind of cell, from the dtype or from an evenly spaced sample."""
        if pd.api.types.is_datetime64_any_dtype(self.values):
            return "date"
        if pd.api.types.is_numeric_dtype(self.values):
            return "number"
        kind = classify_cells(map(format_cell, self.spaced_sample.dropna()))
        if kind == "blank":
            return classify_cells(map(format_cell, self.values.dropna().unique()))
        return kind

    @cached_property
    def spaced_sample(self) -> pd.Series:
        """Up to `SAMPLE_SIZE` evenly spaced `values`."""
        values = self.values
        step = len(values) // SAMPLE_SIZE + 1
        if step < MIN_SCALAR_STEP:
            return values.iloc[::step]
        return pd.Series(
            [values.iloc[index] for index in range(0, len(values), step)], dtype=object
        )

    @cached_property
    def labels(self) -> pd.Categorical:
        """The cells as text with sorted categories, shape (rows,). A null cell is ""."""
        codes, texts = self.factorize_cells()
        labels = pd.Categorical(texts)
        return pd.Categorical.from_codes(labels.codes[codes], dtype=labels.dtype)

    def factorize_cells(self) -> tuple[Ints, list[str]]:
        """Return each row's index into the distinct cells, and those cells as text."""
        codes, cells = pd.factorize(self.values)
        texts = [format_cell(cell) for cell in cells.tolist()]
        if (null_mask := codes < 0).any():
            return np.where(null_mask, len(texts), codes), [*texts, ""]
        return codes, texts

    def build_cell_error(self, index: int, problem: str) -> InputError:
        """Return an error that locates and quotes the cell at `index`, followed by `problem`."""
        location = f"{self.origin}, row {self.row_numbers[index]}, column {self.header!r}"
        cell = str(self.values.iloc[index])[:MAX_QUOTED_CHARACTERS]
        return InputError(f"{location}: {cell!r} {problem}")


@dataclass(frozen=True, kw_only=True, eq=False)
class RawTable:
    """The columns of one file or DataFrame.

    Attributes:
        origin: The source's name in messages.
        default_feeder: The name of the series if no column gives one.
        columns: In the source's order.
        row_numbers: As a spreadsheet would display them, shape (rows,).
        is_typed: Whether the format stores dtypes. If not, every cell is trimmed text.
        delimiter: Of a CSV file, which is evidence of its decimal mark.
        driver_columns: By covariate name, those that `separate_drivers` moved out of `columns`.
    """

    origin: str
    default_feeder: str
    columns: tuple[RawColumn, ...]
    row_numbers: Ints
    is_typed: bool = False
    delimiter: str = ","
    driver_columns: Mapping[str, RawColumn] = frozendict()

    def build_error(self, problem: str) -> InputError:
        """Return an error that names the table, followed by `problem`."""
        return InputError(f"{self.origin}: {problem}")

    def find_column(self, header: str) -> RawColumn | None:
        """Return the column with exactly this `header`, or else with its words, or else None.

        Raises:
            InputError: Several columns match.
        """
        expected = parse_header(header)
        matches = [column for column in self.columns if column.header == header] or [
            column
            for column in self.columns
            if column.parsed_header.name == expected.name
            and expected.unit in ("", column.parsed_header.unit)
        ]
        return self.select_unique(matches, repr(header), "Rename all but one.")

    def require_column(self, header: str) -> RawColumn:
        """Return the column that matches `header`.

        Raises:
            InputError: No column matches, or several do.
        """
        column = self.find_column(header)
        if column is None:
            raise self.build_error(
                f"there is no column {header!r}, only {format_names(self.columns)}."
            )
        return column

    def find_by_names(self, names: Sequence[str], role: str, hint: str) -> RawColumn | None:
        """Return the column named `names[0]`, or else by another of `names`, or else None.

        Raises:
            InputError: Several columns match. The message includes `role` and `hint`.
        """
        matches = [column for column in self.columns if column.parsed_header.name in names]
        matches = [column for column in matches if column.parsed_header.name == names[0]] or matches
        matches = [column for column in matches if column.header.lower() == names[0]] or matches
        return self.select_unique(matches, f"the {role}", hint)

    def select_unique(self, matches: Sequence[RawColumn], role: str, hint: str) -> RawColumn | None:
        """Return the only one of `matches`, or None if it is empty.

        Raises:
            InputError: There are several. The message includes `role` and `hint`.
        """
        if len(matches) > 1:
            raise self.build_error(f"{format_names(matches)} could each be {role}. {hint}")
        return matches[0] if matches else None

    def select_rows(self, selection: slice | Bools) -> Self:
        """Return the table with only the rows in `selection`, which keep their row numbers."""
        row_numbers = self.row_numbers[selection]

        def select_cells(column: RawColumn) -> RawColumn:
            return replace(column, row_numbers=row_numbers, values=column.values.iloc[selection])

        return replace(
            self,
            columns=tuple(map(select_cells, self.columns)),
            row_numbers=row_numbers,
            driver_columns={name: select_cells(each) for name, each in self.driver_columns.items()},
        )

    def drop_total_row(self) -> Self:
        """Return the table without its last row, if that has a label such as `Total`."""
        if self.is_typed or len(self.row_numbers) < 2:
            return self
        for column in self.columns:
            label = column.values.iloc[-1]
            if _TOTAL_LABEL.fullmatch(label) and (column.values == label).sum() == 1:
                log_note("%s: dropped row %d, %r.", self.origin, self.row_numbers[-1], label)
                return self.select_rows(slice(-1))
        return self


def check_column_count(origin: str, column_count: int) -> None:
    """Raise `InputError` if `column_count` exceeds `MAX_COLUMNS`. Call it before reading cells."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{origin} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save a large fleet as Parquet with a row for each reading, partitioned by feeder."
        )


def can_drop_rows(invalid_mask: Bools) -> bool:
    """Return whether the invalid rows are few enough to be defects rather than another format."""
    max_row_count = min(MAX_INVALID_ROWS, MAX_INVALID_FRACTION * len(invalid_mask))
    return bool(invalid_mask.sum() <= max_row_count)


def format_names(items: Iterable[RawColumn | str], max_count: int = MAX_LISTED_NAMES) -> str:
    """Return the first `max_count` names or column headers of `items`, quoted, for a message."""
    names = [repr(item.header if isinstance(item, RawColumn) else item) for item in items]
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def cache_weakly[Function: Callable[..., Any]](function: Function) -> Function:
    """Memoize `function` for the lifetime of its first argument, a column or a table.

    Inferring a format and parsing with it need the same passes over the cells, which this shares.
    """
    caches: WeakKeyDictionary[object, dict[Hashable, Any]] = WeakKeyDictionary()

    @wraps(function)
    def call_cached(owner: object, *arguments: Hashable) -> Any:
        cache = caches.setdefault(owner, {})
        if arguments not in cache:
            cache[arguments] = function(owner, *arguments)
        return cache[arguments]

    return cast(Function, call_cached)
