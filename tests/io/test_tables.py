"""Plain tables, and the parsers of numbers and dates behind every reader."""

from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from forecasting.core.errors import InputError
from forecasting.io.settings import TableOptions
from forecasting.io.sources.header_row import find_header_row
from forecasting.io.tables import read_table

hypothesis_settings = settings(max_examples=60)
TIMESTAMPS = st.datetimes(datetime(1970, 1, 1), datetime(2068, 1, 1)).map(
    lambda timestamp: timestamp.replace(second=0, microsecond=0)
)


def read_numbers(cells, **options):
    return read_table(pd.DataFrame({"x": cells}), TableOptions(**options), numbers=["x"])["x"]


def read_times(cells, **options):
    return read_table(pd.DataFrame({"x": cells}), TableOptions(**options), times=["x"])["x"]


@hypothesis_settings
@given(
    cents=st.lists(
        st.integers(-(10**11), 10**11).filter(lambda c: not -1e8 < c < -99e3), min_size=1
    ),
    marks=st.sampled_from([",.", ".,", " ,", "\u00a0,", "'.", "_.", "_,"]),
    minus=st.sampled_from(["-{}", "\u2212{}", "({})", "{}-"]),
)
def test_read_table_parses_numbers_in_each_locale(cents, marks, minus):
    def format_value(value):
        digits = f"{abs(value):,.2f}".translate(str.maketrans(",.", marks)).replace("_", "")
        return minus.format(digits) if value < 0 else digits

    values = [cent / 100 for cent in cents]
    assert read_numbers([format_value(value) for value in values]).tolist() == values


@hypothesis_settings
@given(st.lists(st.text("0123456789.,-+e() ", max_size=7), min_size=1, max_size=4))
def test_read_table_returns_numbers_or_input_error_for_arbitrary_cells(cells):
    try:
        assert len(read_numbers(cells)) == len(cells)
    except InputError as error:
        assert "column 'x'" in str(error)


def test_read_table_requires_decimal_only_when_every_column_is_ambiguous(write_file):
    assert read_table(write_file("a;b\n1.234;0,5\n"))["a"][0] == 1234
    assert read_table(write_file("a;b\n1.234;0.5\n"))["a"][0] == 1.234
    assert read_table(write_file("a,b\n1.234,5\n"))["a"][0] == 1.234
    with pytest.raises(InputError, match=r"row 2, column 'a': '1\.234'.*--decimal"):
        read_table(write_file("a;b\n1.234;5\n"))
    assert read_table(write_file("a;b\n1.234;5\n"), TableOptions(decimal="comma"))["a"][0] == 1234


def test_read_table_masks_sentinels_unless_other_values_are_near():
    cells = ["5", "-9999", "-999.0", "#N/A", "NULL", "inf", "", "off", "8888"]
    assert_array_equal(read_numbers(cells, missing=("off", "8888")), [5] + [np.nan] * 8)
    assert read_numbers([-950, -999, -1020]).tolist() == [-950, -999, -1020]


@hypothesis_settings
@given(
    timestamps=st.lists(TIMESTAMPS, min_size=1, max_size=5),
    style=st.sampled_from(
        [
            ("%Y-%m-%dT%H:%M:%S.%f", None),
            ("%Y/%m/%d %H:%M", None),
            ("%Y%m%d%H%M", None),
            ("%d%b%Y:%H:%M:%S", None),
            ("%a, %d %B %Y %H:%M", None),
            ("%b %d, %Y %I:%M %p", None),
            ("%d-%b-%y %H:%M", None),
            ("%d.%m.%Y %H:%M", "dmy"),
            ("%m/%d/%y %I:%M:%S %p", "mdy"),
            ("%y-%m-%d %H:%M", "ymd"),
        ]
    ),
)
def test_read_table_parses_timestamps_in_each_format(timestamps, style):
    cells = [timestamp.strftime(style[0]) for timestamp in timestamps]
    assert read_times(cells, date_order=style[1]).tolist() == timestamps


@hypothesis_settings
@given(
    TIMESTAMPS, st.integers(-48, 56), st.sampled_from(["%Y-%m-%d %H:%M%z", "%d %b %Y %H:%M:%S %z"])
)
def test_read_table_parses_utc_offsets(timestamp, quarters, style):
    timestamp = timestamp.replace(tzinfo=timezone(timedelta(minutes=15 * quarters)), fold=0)
    assert read_times([timestamp.strftime(style), timestamp.isoformat()]).tolist() == [
        timestamp,
        timestamp,
    ]


@hypothesis_settings
@given(st.lists(st.text("0123456789-/.: TZ+janpm", max_size=22), min_size=1, max_size=3))
def test_read_table_returns_timestamps_or_input_error_for_arbitrary_cells(cells):
    try:
        assert len(read_times(cells)) == len(cells)
    except InputError as error:
        assert "column 'x'" in str(error)


def test_read_table_parses_serial_numbers_unix_time_and_24_00():
    assert read_times(["45322.97917", "2024-01-31 24:00"]).astype(str).tolist() == [
        "2024-01-31 23:30:00",
        "2024-02-01 00:00:00",
    ]
    assert set(read_times([1706743800, 1706743800000])) == {pd.Timestamp("2024-01-31 23:30Z")}


def test_read_table_raises_for_time_ranges_that_resemble_offsets():
    with pytest.raises(InputError, match="range"):
        read_times([f"2024-01-31 {hour:02}:00-{hour + 1:02}:00" for hour in range(8)])


@hypothesis_settings
@given(
    title_rows=st.lists(
        st.sampled_from([["Report"], [], ["Exported", "2024-02-01"], ["Rows", "9", "", ""]])
    ),
    first=st.sampled_from(["1.5", "", "n/a", "about 2", "tbc"]),
    row_count=st.integers(3, 30),
)
def test_find_header_row_skips_titles_and_keeps_every_data_row(title_rows, first, row_count):
    title_rows, names = title_rows[:3], ["plant", "kind", "rating", "age"]
    body = [["a", "coal", first, "3"], *[["b", "gas", "2.5", "4"]] * row_count]
    header = find_header_row("file", [*title_rows, names, *body])
    assert (header.names, header.body_start) == (names, len(title_rows) + 1)


def test_read_table_infers_types_of_unrequested_columns(write_file):
    text = "code,country,year,share,since,day\n"
    text += "007,NA,2020,NA,31/01/2020,1\n12,DE,2021,0.5,01/02/2020,2\n"
    table = read_table(write_file(text), TableOptions(text_columns=("day",)))
    expected = {
        "code": ["007", "12"],
        "country": ["NA", "DE"],
        "year": [2020, 2021],
        "share": [np.nan, 0.5],
        "since": pd.to_datetime(["2020-01-31", "2020-02-01"]).as_unit("us"),
        "day": ["1", "2"],
    }
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected))


def test_read_table_returns_requested_names_and_types(write_file):
    path = write_file(
        "Feeder ;LIMIT (kW);Start;junk\n12;1,5;2021-03-28 01:30;?\nNA;;2021-07-01;?\n"
    )
    requested = {"text": ["feeder"], "numbers": ["limit"], "times": ["start", "end"]}
    table = read_table(path, **requested, optional=["end"], zone="Europe/London", others=False)
    assert table.fillna({"limit": -1}).astype(str).to_dict("list") == {
        "feeder": ["12", "NA"],
        "limit": ["1.5", "-1.0"],
        "start": ["2021-03-28 02:30:00+01:00", "2021-07-01 00:00:00+01:00"],
    }
    with pytest.raises(InputError, match="no column 'end', only 'Feeder'"):
        read_table(path, **requested)


def test_read_table_raises_for_text_among_numbers(write_file):
    with pytest.raises(InputError, match=r"row 3, column 'x'.*--text-columns"):
        read_table(write_file("name,x\na,1\nb,two\nc,3\nd,4\n"))


@pytest.mark.parametrize("name", ["worldbank/wbcc_bc.csv", "emissions/pa_waste_coal_monthly.csv"])
def test_read_table_matches_pandas_on_public_tables(name, shared):
    path = shared / "data" / name
    pd.testing.assert_frame_equal(read_table(path), pd.read_csv(path))
