"""Convert values to and from the built-in types that are exchanged with a worker.

An encoded value is None or a tuple `(kind, content, attributes)`. Numbers are float64 bytes in
column-major order, so the worker needs neither NumPy nor pandas.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

type EncodedValue = tuple[str, Any, dict[str, Any]] | None

_NUMERIC_DTYPE_KINDS = "biuf"  # Boolean, signed integer, unsigned integer and float.


def encode_value(value: Any) -> EncodedValue:
    """Encode an argument for R.

    Args:
        value: Numbers and Boolean arrays become doubles, strings character vectors, a mapping a
            named list, and a DataFrame a data frame. A list of only numbers, or of only strings,
            becomes a vector.

    Raises:
        TypeError: R would silently alter `value`, as it would dates or duplicate column names.
    """
    if value is None:
        return None
    if isinstance(value, bool | np.bool_):
        return "logical", [bool(value)], {}
    if isinstance(value, pd.DataFrame):
        return _encode_frame(value)
    if isinstance(value, pd.Series):
        return _encode_column(value)
    if isinstance(value, Mapping):
        return "list", list(map(encode_value, value.values())), {"names": _encode_strings(value)}
    if isinstance(value, list | tuple) and not (
        all(isinstance(item, str) for item in value)
        or all(isinstance(item, int | float | np.number) for item in value)
    ):
        return "list", list(map(encode_value, value)), {}
    array = np.asarray(value)
    if array.dtype.kind == "U" and array.ndim <= 1:
        return _encode_strings(np.atleast_1d(array))
    if array.dtype.kind not in _NUMERIC_DTYPE_KINDS:
        raise TypeError(f"Cannot send {type(value).__name__} of {array.dtype} to R.")
    attributes = {"dim": encode_value(array.shape)} if array.ndim > 1 else {}
    return "double", array.astype(np.float64).tobytes(order="F"), attributes


def decode_value(value: EncodedValue) -> Any:
    """Decode a result from R.

    Args:
        value: Numbers and logicals become float64 arrays, with NaN for NA. Character vectors and
            factors become lists of str, named lists dicts, and other lists lists.
    """
    if value is None:
        return None
    kind, content, attributes = value
    if kind == "double":
        array = np.frombuffer(content, dtype=np.float64).copy()
        # R's NA is a signaling NaN, which would make NumPy warn at its first use.
        array[np.isnan(array)] = np.nan
        return array.reshape(attributes.get("shape", -1), order="F")
    if kind == "character":
        return content
    items = [decode_value(item) for item in content]
    return dict(zip(attributes["names"], items, strict=True)) if "names" in attributes else items


def _encode_strings(items: Iterable[object]) -> EncodedValue:
    return "character", [str(item) for item in items], {}


def _encode_frame(frame: pd.DataFrame) -> EncodedValue:
    if len(set(map(str, frame.columns))) < frame.shape[1]:
        raise TypeError("Cannot send a table with repeated column names to R.")
    columns = [_encode_column(frame[name]) for name in frame]
    return "frame", columns, {"names": _encode_strings(frame.columns)}


def _encode_column(column: pd.Series) -> EncodedValue:
    """Encode doubles, or a factor without unused levels, for which R would also predict."""
    if column.dtype.kind in _NUMERIC_DTYPE_KINDS:
        return encode_value(column.to_numpy(dtype=np.float64, na_value=np.nan))
    if column.dtype.kind not in "OU":
        raise TypeError(f"Cannot send column {column.name!r} of {column.dtype} to R: use numbers.")
    codes, levels = pd.factorize(column, sort=True)
    one_based_codes = np.where(codes < 0, np.nan, codes + 1)
    return "factor", encode_value(one_based_codes), {"levels": _encode_strings(levels)}
