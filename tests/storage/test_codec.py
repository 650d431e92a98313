"""The codec returns what was stored, and rejects anything that is not in the schema."""

import json
from dataclasses import make_dataclass
from datetime import date

import numpy as np
import pandas as pd
import pytest
from cattrs import Converter
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies

from forecasting.models.protocols import Forecaster
from forecasting.models.transform import TargetTransform
from forecasting.storage import codec
from forecasting.storage.codec import structure_value, unstructure_value
from forecasting.storage.fingerprints import ColumnSample
from forecasting.storage.records import ForecastRecord, TableCell

DTYPES = st.sampled_from(["f8", "f4", ">i4", "i8", "?", "M8[D]", "U3"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.dates()
KEYS = st.sampled_from(["@", "type", "", "a"])
TRANSFORM_NODE = {"center": 1.0, "scale": 2.0, "asinh_scale": 60.0}


def round_trip(value, value_type):
    node, array_bytes = unstructure_value(value, value_type)
    return structure_value(json.loads(json.dumps(node, allow_nan=False)), value_type, array_bytes)


@given(st.dictionaries(KEYS, st.dictionaries(KEYS, SCALARS)), st.text())
def test_record_round_trips_any_table_cells(tables, feeder):
    record = ForecastRecord(feeder=feeder, source="", tables=tables)
    assert repr(round_trip(record, ForecastRecord)) == repr(record)


@given(st.floats(), st.none() | st.floats())
def test_float_fields_round_trip_when_not_finite(center, asinh_scale):
    transform = TargetTransform(center=center, scale=1.0, asinh_scale=asinh_scale)
    assert repr(round_trip(transform, TargetTransform)) == repr(transform)


@given(
    array_strategies.arrays(DTYPES, array_strategies.array_shapes(min_dims=0, min_side=0)),
    st.booleans(),
)
def test_array_round_trips_with_dtype_and_memory_order(array, transposed):
    array = array.T if transposed else array
    _, loaded = round_trip((np.ones(1, bool), array), tuple[np.ndarray, ...])
    np.testing.assert_array_equal(loaded, array, strict=True)
    assert np.isfortran(loaded) == np.isfortran(array)
    assert loaded.flags.writeable
    assert loaded.flags.aligned


def test_timestamp_keeps_offset_in_repeated_hour():
    timestamp = pd.Timestamp("2024-10-27 01:30Z").tz_convert("Europe/London")
    assert round_trip(timestamp, TableCell).isoformat() == "2024-10-27T01:30:00+00:00"
    assert round_trip(date(2025, 1, 2), TableCell) == date(2025, 1, 2)


@pytest.mark.parametrize(
    "node",
    [{"center": 1.0, "scale": 2.0}, TRANSFORM_NODE | {"unknown": 60.0}],
    ids=["missing key with a default", "unknown key"],
)
def test_structure_raises_for_keys_outside_schema(node):
    with pytest.raises(ValueError, match="unknown or missing keys"):
        structure_value(node, TargetTransform, b"")


@pytest.mark.parametrize(
    ("node", "value_type", "message"),
    [
        ({"type": "pathlib.Path"}, Forecaster, "pathlib.Path"),
        (TRANSFORM_NODE | {"scale": "2"}, TargetTransform, "expected float, found str"),
        ({"dtype": "O", "shape": [1], "start": 0}, np.ndarray, "dtype object"),
        ({"dtype": "f8", "shape": [10**12], "start": 0}, np.ndarray, "buffer is smaller"),
    ],
)
def test_structure_raises_for_values_of_other_types(node, value_type, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        structure_value(node, value_type, bytes(8))


def test_unstructure_raises_for_object_array():
    with pytest.raises(TypeError, match="cannot store"):
        unstructure_value(ColumnSample(values=np.array([None]), tolerance=0), ColumnSample)


def test_renamed_field_is_rejected_until_mapped_to_its_key():
    renamed_class = make_dataclass("Renamed", [("threshold", float | None, None)])
    converter = Converter()
    with pytest.raises(AssertionError, match="threshold"):
        codec._register_dataclass(converter, renamed_class, {"asinh_scale": "asinh_scale"})
    codec._register_dataclass(converter, renamed_class, {"threshold": "asinh_scale"})
    assert converter.structure({"asinh_scale": 60.0}, renamed_class).threshold == 60
    assert converter.unstructure(renamed_class(60.0)) == {"asinh_scale": 60.0}
