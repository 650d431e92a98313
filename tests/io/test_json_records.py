"""JSON records: arrays, envelopes, nesting and JSON Lines."""

import json
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from forecasting import InputError, read_load
from forecasting.io.settings import TableOptions
from forecasting.io.sources import files
from forecasting.io.sources.dispatch import read_source

READINGS = [{"time": f"2024-01-13T00:{minute:02}", "value": 1.234} for minute in (0, 15, 30)]


def group_records(table):
    return [
        {"feeder": name, "readings": rows.drop(columns="feeder").to_dict("records")}
        for name, rows in table.groupby("feeder")
    ]


@pytest.mark.parametrize("name", ["a.json", "a.txt"])
@pytest.mark.parametrize(
    "serialize",
    [
        lambda table: table.to_json(orient="records", indent=2),
        lambda table: "\ufeff" + table.to_json(orient="records", lines=True),
        lambda table: table.to_json(orient="table", index=False),
        lambda table: json.dumps({"count": 2, "result": {"sites": group_records(table)}}),
        lambda table: "\n".join(map(json.dumps, group_records(table))),
    ],
    ids=["array", "lines", "schema", "nested", "pages"],
)
def test_read_load_gives_the_same_rows_from_json(serialize, name, long_table, write_file):
    text = serialize(long_table.astype({"time": str}))
    pd.testing.assert_frame_equal(read_load(write_file(text, name)), read_load(long_table))


@pytest.mark.parametrize(
    "document",
    [
        {"units": "kWh", "start": "2024-01-01", "total": 3, "data": READINGS},
        {"units": {"value": "kW h", "temperature": "C"}, "data": READINGS},
        {"meta": {"measuredIn": "kWh"}, "data": READINGS, "links": [{"next": None}]},
        [{"time": row["time"], "energy": {"value": 1.234, "uom": "kWh"}} for row in READINGS],
    ],
)
def test_unit_in_an_envelope_or_nested_object_converts_energy(document, write_file):
    assert list(read_load(write_file(json.dumps(document), "a.json"))["load"]) == [4.936] * 3


def test_envelope_gives_the_feeder_and_the_zone(write_file):
    document = {"meta": {"site_id": 7, "timezone": "Asia/Tokyo"}, "count": 3, "data": READINGS}
    rows = read_load(write_file(json.dumps(document), "a.json"), timezone="UTC")
    assert rows.iloc[0].tolist() == ["7", pd.Timestamp("2024-01-13 00:00+09"), 1.234]


def test_sheet_chooses_among_arrays(write_file):
    path = write_file(json.dumps({"actual": READINGS, "plan": READINGS[:2]}), "a.json")
    with pytest.raises(InputError, match=r"'actual', 'plan'.*--sheet"):
        read_load(path)
    assert len(read_load(path, sheet="plan")) == 2


def test_absent_null_and_nan_values_are_missing(write_file):
    values = ['"load": 1', '"x": 1', '"load": null', '"load": NaN', '"load": "2"']
    text = "".join(f'{{"time": "2024-01-13 0{i}:00", {v}}}' for i, v in enumerate(values))
    assert read_load(write_file(text, "a.jsonl"))["load"].fillna(0).tolist() == [1, 0, 0, 0, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"time": "2024-01-13", "load": 1},\n{"time"', "not valid JSON.*line 2"),
        ("[]", "no JSON records"),
        ('[{"\\ud800": 1}]', "not utf-8 text"),
        ('{"time": ["2024-01-13"], "load": [1]}', "no JSON records"),
        ('[["2024-01-13", 1]]', "not records"),
        ("[" * 200_000, "nested too deeply"),
        ('[{"' + "k" * 300 + '": {"a": 1}}]', "nested JSON keys"),
        (json.dumps([{str(index): 1} for index in range(500)]), "expands to over"),
        (json.dumps([{"name": "x" * 5000, "rows": [{}] * 500}]), "expands to over"),
    ],
    ids=range(9),
)
def test_invalid_json_names_its_cause(text, message, write_file, monkeypatch):
    monkeypatch.setattr(files, "UNCHECKED_TABLE_BYTES", 2**20)
    with pytest.raises(InputError, match=message):
        read_load(write_file(text, "a.json"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.recursive(
        st.none() | st.booleans() | st.floats() | st.sampled_from(["2024-01-13", "kWh", "\ud800"]),
        lambda values: (
            st.lists(values, max_size=3)
            | st.dictionaries(st.sampled_from(["time", "load", "a.b", ""]), values)
        ),
        max_leaves=10,
    )
)
def test_any_document_gives_a_rectangular_table_or_an_input_error(write_file, document):
    with suppress(InputError):
        (table,) = read_source(write_file(json.dumps([document]), "a.json"), TableOptions())
        assert {len(column.values) for column in table.columns} == {len(table.row_numbers)}
