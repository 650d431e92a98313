"""Read validated numbers and factor levels from a table."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.errors import InputError
from forecasting.regression.formula.expressions import Expression

type Table = pd.DataFrame | Mapping[str, Any]

MAX_LISTED_ROWS = 5
_NUMERIC_OBJECT_TYPES = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")


def format_rows(mask: Bools) -> str:
    """Format the indices at which `mask`, (rows,), is true for an error message: 'rows 3, 8'."""
    rows = np.flatnonzero(mask)
    row_list = ", ".join(map(str, rows[:MAX_LISTED_ROWS]))
    more = f" and {len(rows) - MAX_LISTED_ROWS} more" if len(rows) > MAX_LISTED_ROWS else ""
    return f"row{'s' * (len(rows) > 1)} {row_list}{more} (counting from 0)"


def read_finite_numbers(values: Any, label: str) -> Floats:
    """Convert `values` to a float vector.

    Args:
        values: A one-dimensional array-like.
        label: The subject of error messages, such as "The response".

    Raises:
        InputError: `values` is not a vector of finite real numbers.
    """
    try:
        values = _unwrap_series(values)
        if getattr(getattr(values, "dtype", None), "kind", "f") in "mMc":
            raise TypeError  # NumPy would convert times and complex numbers silently.
        numbers = np.asarray(values, dtype=np.float64)
    except TypeError, ValueError:
        raise InputError(f"{label} must hold numbers, with none missing.") from None
    if numbers.ndim != 1:
        raise InputError(f"{label} must be one-dimensional; its shape is {numbers.shape}.")
    if not np.isfinite(numbers).all():
        rows = format_rows(~np.isfinite(numbers))
        raise InputError(f"{label} is missing or infinite in {rows}. Drop or fill them.")
    return numbers


class ColumnReader:
    """Converts, validates and caches a table's columns on first use.

    Every method raises InputError if its column is absent, has the wrong length or lacks a value.
    A name that is an `Expression` is computed from the columns that it reads.

    Args:
        table: A DataFrame, or a mapping of names to arrays of equal length.
        row_mask: The rows to return, (rows,); by default all. The others are still validated.
    """

    def __init__(self, table: Table, row_mask: Bools | None = None) -> None:
        if not isinstance(table, pd.DataFrame | Mapping):
            raise InputError("The data must be a DataFrame, or a mapping of names to arrays.")
        self._table = table
        self._selection = slice(None) if row_mask is None else row_mask
        self._cache: dict[Hashable, Any] = {}
        if isinstance(table, pd.DataFrame):
            self._table_length = len(table)
        else:
            self._table_length = np.size(next(iter(table.values()), ()))
        self.row_count = self._table_length if row_mask is None else int(row_mask.sum())

    def is_factor(self, name: str) -> bool:
        """Return whether column `name` holds text or categories. Booleans count as numbers."""
        values = self._get_column(name)
        if values.dtype == object:
            return pd.api.types.infer_dtype(values) not in _NUMERIC_OBJECT_TYPES
        return values.dtype.kind in "OUST"

    def is_constant(self, name: str) -> bool:
        """Return whether column `name` has a single distinct value."""
        values = self.read_levels(name)[1] if self.is_factor(name) else self.read_numbers(name)
        return bool(values.min() == values.max())

    def read_numbers(self, name: str) -> Floats:
        """Return column `name` as floats, (rows,)."""

        def convert_column() -> Floats:
            return read_finite_numbers(self._get_column(name), f"Column {name!r}")[self._selection]

        return self.get_cached(("numbers", name, type(name)), convert_column)

    def read_limits(self, name: str) -> Floats:
        """Return column `name` as floats that may be infinite or NaN, (rows,)."""
        if self.is_factor(name) or (values := self._get_column(name)).dtype.kind in "mMc":
            raise InputError(f"Column {name!r} must hold numbers.")
        limits: Floats = pd.Series(values).to_numpy(np.float64, na_value=np.nan)
        return limits[self._selection]

    def read_levels(self, name: str) -> tuple[list[str], Ints]:
        """Return the sorted levels that occur in column `name`, and each row's index in them."""
        return self.get_cached(("levels", name, type(name)), lambda: self._factorize_column(name))

    def get_cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, a function of these rows, calling it once per `key`."""
        if key not in self._cache:
            self._cache[key] = compute()
        result: T = self._cache[key]
        return result

    def _factorize_column(self, name: str) -> tuple[list[str], Ints]:
        column = self._get_column(name)
        codes, values = _factorize_sorted(column)
        if (codes < 0).any():
            rows = format_rows(codes < 0)
            raise InputError(f"Column {name!r} is missing in {rows}. Drop or fill them.")
        if self.row_count < self._table_length:
            codes, present = pd.factorize(codes[self._selection], sort=True)
            values = values[present]
        return [_format_level(value) for value in values], codes

    def _get_column(self, name: str) -> Any:
        return self.get_cached(("column", name, type(name)), lambda: self._fetch_column(name))

    def _compute_expression(self, expression: Expression) -> Floats:
        source = ColumnReader(self._table)
        values = expression.compute_values(source)
        if (invalid_mask := ~np.isfinite(values)).any():
            row = invalid_mask.argmax()
            inputs = (
                f"{n!r} is {np.asarray(source._get_column(n))[row]}" for n in expression.columns
            )
            raise InputError(
                f"{expression} is undefined or infinite in {format_rows(invalid_mask)}. "
                f"In the first, {' and '.join(inputs)}."
            )
        return values

    def _fetch_column(self, name: str) -> Any:
        # A grid of effects holds an expression's values in place of the columns that it reads.
        if isinstance(name, Expression) and (
            all(column in self._table for column in name.columns) or name not in self._table
        ):
            return self._compute_expression(name)
        if name not in self._table:
            available = ", ".join(map(str, self._table))
            raise InputError(f"The model needs a column {name!r}. The data has: {available}.")
        values = _unwrap_series(self._table[name])
        values = values if hasattr(values, "dtype") else np.asarray(values)
        if values.shape != (self._table_length,):
            raise InputError(
                f"Column {name!r} must appear once, with {self._table_length} values; "
                f"its shape is {values.shape}."
            )
        return values


def _factorize_sorted(column: Any) -> tuple[Ints, Any]:
    """Return `pd.factorize(column, sort=True)`, without its overhead on a short column of text."""
    array = getattr(column, "array", column)  # This skips the construction of an Index of levels.
    if not isinstance(array.dtype, pd.StringDtype):
        codes, values = pd.factorize(array, sort=True)
        return codes, values
    codes, levels = array.factorize()
    values, ranks = np.unique(np.asarray(levels, dtype=object), return_inverse=True)
    return np.append(ranks, -1)[codes], values


def _unwrap_series(values: Any) -> Any:
    """Return the array of a Series of plain numbers, which is several times faster to use."""
    array = values.values if isinstance(values, pd.Series) else None
    return array if isinstance(array, np.ndarray) and array.dtype.kind in "biuf" else values


def _format_level(value: Any) -> str:
    """Give equal numbers one name, so that a factor trained on 1 matches 1.0 and True."""
    if isinstance(value, float | np.floating | bool | np.bool_) and float(value).is_integer():
        return str(int(value))
    return str(value)
