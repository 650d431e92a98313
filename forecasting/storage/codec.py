"""Convert the types of `schema` to JSON values and a buffer of array bytes, and back.

Decoding follows the type annotations, and every object must have exactly the keys of its schema.
Arrays, dates, timestamps, expressions and non-finite floats are objects with their type under "@".
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import fields
from datetime import date
from functools import cache, reduce
from operator import or_
from typing import Any, Literal, TypeForm, get_origin

import numpy as np
import pandas as pd
from cattrs import Converter
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
from cattrs.strategies import configure_tagged_union

from forecasting.models.protocols import Forecaster
from forecasting.regression.constants import Source
from forecasting.regression.formula.expressions import Expression
from forecasting.storage.records import TableCell
from forecasting.storage.schema import FORECASTER_TAGS, STORED_KEYS

_ARRAY_KINDS = "biufMmU"  # No dtype that holds a pointer.
_SUBTYPES = ((int, float), (Expression, str))

# cattrs passes no context to its hooks.
_OUTPUT_BUFFER: ContextVar[bytearray] = ContextVar("output_buffer")
_INPUT_BUFFER: ContextVar[bytes] = ContextVar("input_buffer")


def unstructure_value(value: object, value_type: TypeForm[Any]) -> tuple[Any, bytes]:
    """Return the JSON form of `value`, and the bytes of its arrays."""
    with _OUTPUT_BUFFER.set(buffer := bytearray()):
        return _build_converter().unstructure(value, value_type), bytes(buffer)


def structure_value[T](node: Any, value_type: TypeForm[T], array_bytes: bytes) -> T:
    """Return the value that `unstructure_value` converted to `node` and `array_bytes`.

    Raises:
        KeyError, TypeError, ValueError: `node` does not match the schema of `value_type`.
    """
    target: Any = value_type
    with _INPUT_BUFFER.set(array_bytes):
        value: T = _build_converter().structure(node, target)
    return value


@cache
def _build_converter() -> Converter:
    converter = Converter(detailed_validation=False)
    for leaf_type in (bool, int, float, str, date, pd.Timestamp):
        converter.register_unstructure_hook(leaf_type, _encode_leaf)
        converter.register_structure_hook(leaf_type, _decode_typed_leaf)
    converter.register_unstructure_hook_func(_is_array_type, _encode_leaf)
    converter.register_structure_hook_func(_is_array_type, lambda node, _: _decode_array(node))
    converter.register_unstructure_hook_func(lambda t: t is TableCell, _encode_leaf)
    converter.register_structure_hook_func(lambda t: t is TableCell, lambda n, _: _decode_leaf(n))

    converter.register_unstructure_hook_func(lambda t: t is Source, _encode_leaf)
    converter.register_structure_hook_func(
        lambda t: t is Source,
        lambda node, _: _decode_typed_leaf(node, str if isinstance(node, str) else float),
    )

    union = reduce(or_, FORECASTER_TAGS)
    converter.register_unstructure_hook_func(
        lambda t: t is Forecaster, lambda value: converter.unstructure(value, union)
    )
    converter.register_structure_hook_func(
        lambda t: t is Forecaster, lambda node, _: converter.structure(node, union)
    )
    for stored_class, keys in STORED_KEYS.items():
        _register_dataclass(converter, stored_class, keys)
    configure_tagged_union(union, converter, FORECASTER_TAGS.__getitem__, tag_name="type")
    return converter


def _register_dataclass(converter: Converter, stored_class: type, keys: dict[str, str]) -> None:
    """Register hooks that store each field of `stored_class` under its entry in `keys`."""
    if keys.keys() != (names := {field.name for field in fields(stored_class)}):
        raise AssertionError(
            f"The fields {sorted(keys.keys() ^ names)} of {stored_class.__name__} differ from "
            "storage.schema. Map a renamed field to its old key, or add a migration."
        )
    overrides: dict[str, Any] = {name: override(rename=key) for name, key in keys.items()}
    expected_keys = frozenset(keys.values())

    # Generated on first use, when the hooks of all nested classes have been registered.
    @cache
    def get_hook(make_hook: Callable[..., Any]) -> Any:
        return make_hook(stored_class, converter, **overrides)

    def structure_node(node: Any, _: type) -> Any:
        # cattrs would give a missing key its field's default, which can change a forecast.
        if difference := (node.keys() - {"type"}) ^ expected_keys:
            raise ValueError(f"{stored_class.__name__} has unknown or missing keys {difference}")
        return get_hook(make_dict_structure_fn)(node, stored_class)

    converter.register_structure_hook(stored_class, structure_node)
    converter.register_unstructure_hook(
        stored_class, lambda v: get_hook(make_dict_unstructure_fn)(v)
    )


def _is_array_type(annotation: Any) -> bool:
    origin = get_origin(annotation) or annotation
    is_alias = hasattr(origin, "__value__")
    return _is_array_type(origin.__value__) if is_alias else origin is np.ndarray


def _encode_leaf(value: Any) -> Any:
    match value:
        case np.generic():
            return _encode_leaf(value.item())
        case float() if not math.isfinite(value):
            return {"@": "float", "value": str(value)}
        case Expression():
            return {"@": "expression", "value": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() if value.dtype.kind in _ARRAY_KINDS:
            # Memory order determines the order of BLAS's sums, and so a forecast's last digit.
            order: Literal["C", "F"] = "F" if np.isfortran(value) else "C"
            buffer = _OUTPUT_BUFFER.get()
            layout = {"dtype": value.dtype.str, "shape": list(value.shape), "order": order}
            node = {"@": "array", **layout, "start": len(buffer)}
            buffer += value.tobytes(order)
            return node
        case pd.Timestamp():
            return {
                "@": "Timestamp",
                "nanoseconds": value.value,
                "zone": value.tz and str(value.tz),
            }
        case date():
            return {"@": "date", "value": value.isoformat()}
    raise TypeError(f"cannot store {value!r:.40}, of type {type(value).__name__}")


def _decode_leaf(node: Any) -> Any:
    match node:
        case None | bool() | int() | float() | str():
            return node
        case {"@": "float", "value": text}:
            return float(text)
        case {"@": "expression", "value": str() as text}:
            return Expression(text)
        case {"@": "date", "value": text}:
            return date.fromisoformat(text)
        case {"@": "Timestamp", "nanoseconds": nanoseconds, "zone": zone}:
            return pd.Timestamp(nanoseconds, tz=zone)
    return _decode_array(node)


def _decode_typed_leaf(node: Any, leaf_type: type) -> Any:
    value = node if type(node) is leaf_type else _decode_leaf(node)
    if type(value) is not leaf_type and (type(value), leaf_type) not in _SUBTYPES:
        raise TypeError(f"expected {leaf_type.__name__}, found {type(value).__name__}")
    return value


def _decode_array(node: Any) -> np.ndarray:
    if (dtype := np.dtype(node["dtype"])).kind not in _ARRAY_KINDS:
        raise TypeError(f"cannot load an array of dtype {dtype}")
    flat = np.frombuffer(_INPUT_BUFFER.get(), dtype, math.prod(node["shape"]), node["start"])
    return flat.copy().reshape(node["shape"], order=node["order"])
