"""Mutations of valid cells and tables give a result or an `InputError`, and never crash."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecasting.core.errors import InputError
from forecasting.io.cells import classify_cell, parse_clock_seconds, split_timestamp
from forecasting.io.headers import find_label_unit, parse_header
from forecasting.io.readers import read_load
from forecasting.io.settings import ReadOptions

FRAGMENTS = (
    "2024-03-31", "2024-10-27", "31/03/2024", "9999-12-31", "0001-01-01", "20241027", " ", "T", ":",
    ".", ",", "-", " - ", "+", "/", "0", "1", "02", "24", "25", "49", "59", "00:00", "01:30",
    "24:00", "1e308", "1e-320", "\u0663", "\u00b2", "Z", "UTC", "BST", "(CET)", "DST", "pm", "h",
    "kWh", "kW", "(", ")", "Europe/London", "import", "export", "Bad", "hour", "period", "tz",
    "unit", "time",
)  # fmt: skip
SEED_TABLES = (
    "time,kWh\n2024-10-27 00:30,1\n2024-10-27 01:00,2\n2024-10-27 01:00,3\n2024-10-27 02:00,4",
    "date,period,load\n2024-10-27,1,1\n2024-10-27,2,1\n2024-10-27,48,2\n2024-10-27,50,3",
    "date,hour,minute,load\n2024-03-31,1,0,1\n2024-03-31,2,0,1\n2024-03-31,24,0,2",
    "date,time,tz,dst,load\n2024-10-27,01.00,BST,1,1\n2024-10-27,01.30,GMT,0,2",
    "time (CET),cumulative\n2024-06-13 00:00,1\n2024-06-13 00:30,9\n2024-06-13 01:00,0",
    "time,channel,value\n2024-06-13 00:00,import,1\n2024-06-13 00:00,export,2",
    "time,import,export\n2024-06-13 00:00 - 00:30,1,\n2024-06-13 00:30 - 01:00,,2",
    "time,A,B\n2024-06-13 0:01,1,Bad\n2024-06-13 0:09,2,\n2024-06-13 0:20,3,1\n2024-06-13 0:47,4,",
    "date," + ",".join(map(str, range(1, 26))) + "\n2024-10-27" + ",1" * 25,
)
CELLS = st.lists(st.sampled_from(FRAGMENTS), max_size=5).map("".join)
OPTIONS = st.fixed_dictionaries(
    {
        "timezone": st.sampled_from([None, "Europe/London"]),
        "readings": st.sampled_from([None, "energy", "cumulative"]),
        "resolution": st.sampled_from([None, 30]),
        "stamps": st.sampled_from([None, "end"]),
    }
)


@settings(max_examples=300)
@given(CELLS | st.text(max_size=12))
def test_cell_parsers_accept_any_text(text):
    kind, header = classify_cell(text), parse_header(text)
    assert kind in ("blank", "number", "date", "clock", "text")
    assert 0 <= (parse_clock_seconds(text) or 0) <= 86_400
    assert 0 <= split_timestamp(text).seconds <= 86_400
    assert find_label_unit(text) in ("", header.unit)


def check_read(path, text, **options):
    path.write_text(text, encoding="utf-8")
    with suppress(InputError):
        rows = read_load(path, ReadOptions(**options))
        assert not rows.duplicated(["feeder", "time"]).any()
        assert not rows["load"].abs().eq(float("inf")).any()
        assert {*rows} <= {"feeder", "time", "load"}


@settings(max_examples=100)
@given(
    st.sampled_from(SEED_TABLES),
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 25), CELLS), max_size=3),
    OPTIONS,
)
def test_read_load_returns_unique_rows_or_raises_input_error(
    tmp_path_factory, seed, edits, options
):
    rows = [line.split(",") for line in seed.splitlines()]
    for row_index, column_index, cell in edits:
        rows[row_index % len(rows)][column_index % len(rows[0])] = f'"{cell}"'
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    check_read(path, "\n".join(map(",".join, rows)), **options)


@pytest.mark.parametrize(
    ("text", "readings", "expected"),
    [
        ("time (CET),tz,load\n2024-06-13 01:00,BST,1\n2024-06-13 01:30,BST,2", None, [1, 2]),
        (
            "time,load\n2024-06-13 01:00,1\n2024-06-13 01:30,2\n2024-06-13 02:00,1e308",
            "energy",
            [2, 4],
        ),
    ],
)
def test_read_load_reads_tables_that_once_crashed(text, readings, expected, write_file):
    rows = read_load(write_file(text), ReadOptions(timezone="Europe/London", readings=readings))
    assert rows["load"].dropna().tolist() == expected
