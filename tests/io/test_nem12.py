"""NEM12 files, built as AEMO's Meter Data File Format specification describes them."""

import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from forecasting import InputError, read_load

HEADER = "100,NEM12,202401050000,SENDER,RECEIVER"
reuse_fixtures = settings(
    max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def format_stream(suffix, *days, minutes=30, unit="kWh", nmi="0123456789"):
    return "\n".join([f"200,{nmi},E1B1,1,{suffix},N1,SERIAL,{unit},{minutes},", *days])


def format_day(day, values, quality="A", updated="20240105000000"):
    cells = ",".join(map(str, [values] * 48 if np.isscalar(values) else values))
    return f"300,202401{day:02},{cells},{quality},,,{updated},"


@pytest.fixture
def read_records(write_file):
    return lambda *records, **options: read_load(
        write_file("\r\n".join([HEADER, *records, "900"])), **options
    )


def list_daily_means(rows):
    return rows["load"].to_numpy().reshape(-1, 48).mean(axis=1).tolist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"timezone": "Australia/Adelaide"},  # Its summer times run from 00:30 to 00:00.
        {"stamps": "start"},
        {"stamps": "end", "readings": "energy"},
    ],
)
def test_intervals_start_at_midnight_in_market_time(read_records, options):
    rows = read_records(format_stream("E1", format_day(1, range(48))), **options)
    assert list(rows["time"]) == list(
        pd.date_range("2024-01-01 00:00+10", periods=48, freq="30min")
    )
    assert list(rows["load"]) == list(range(0, 96, 2))
    assert set(rows["feeder"]) == {"0123456789"}


def test_zone_outside_the_market_needs_file_timezone(read_records):
    stream = format_stream("E1", format_day(1, 1))
    with pytest.raises(InputError, match="--file-timezone Australia/Perth"):
        read_records(stream, timezone="Australia/Perth")
    rows = read_records(stream, timezone="Australia/Perth", file_timezone="Australia/Perth")
    assert rows["time"][0] == pd.Timestamp("2024-01-01 00:00+08")


@reuse_fixtures
@given(
    st.dictionaries(
        st.sampled_from(["E1", "E2", "B1", "B2"]),
        st.tuples(
            st.integers(0, 50),
            st.sampled_from([5, 15, 30]),
            st.sampled_from([("Wh", 1000 / 60), ("KWH", 1 / 60), ("MWh", 1 / 60_000)]),
        ),
        min_size=1,
    )
)
def test_load_is_consumption_less_generation_in_any_unit_and_interval(read_records, streams):
    records = [format_stream("Q1", format_day(1, 7), unit="kVArh")]
    for suffix, (power, minutes, (unit, factor)) in streams.items():
        day = format_day(1, [f"{power * minutes * factor:.12f}"] * (1440 // minutes))
        records.append(format_stream(suffix, day, minutes=minutes, unit=unit))
    rows = read_records(*records, sign="as-is")
    expected = sum(power * (1 if name[0] == "E" else -1) for name, (power, *_) in streams.items())
    np.testing.assert_allclose(rows["load"], expected, atol=1e-5)
    assert len(rows) == 1440 // max(15, *(minutes for _, minutes, _ in streams.values()))


def test_net_and_check_streams_are_used_only_without_a_master(read_records):
    rows = read_records(
        format_stream("E1", format_day(1, 1)),
        format_stream("N1", format_day(1, 2), format_day(2, 2)),
        format_stream("F1", format_day(1, 3), format_day(2, 3), format_day(3, 3)),
    )
    assert list_daily_means(rows) == [2, 4, 6]


def test_a_stream_is_missing_within_its_dates_and_zero_outside_them(read_records, caplog):
    rows = read_records(
        format_stream("E1", *(format_day(day, 5) for day in (1, 2, 3, 4))),
        format_stream("B1", *(format_day(day, 1) for day in (2, 4, 5))),
    )
    np.testing.assert_equal(list_daily_means(rows), [10, 8, np.nan, 8, np.nan])
    assert "B1 only from 2024-01-02 to 2024-01-05" in caplog.text


def test_null_estimated_and_blank_readings_are_missing_and_substitutes_are_not(read_records):
    events = ["400,1,2,N,,", "400,3,46,S14,1,", "400,47,48,E52,,", "500,O,S1,20240105000000,"]
    days = format_day(1, 1, "V"), *events, format_day(2, ["", *[1] * 47]), format_day(3, 1, "E52")
    rows = read_records(format_stream("E1", *days))
    assert np.flatnonzero(rows["load"].isna()).tolist() == [0, 1, 46, 47, 48, *range(96, 144)]


def test_the_latest_version_of_a_day_is_used(read_records):
    versions = format_day(1, 2, updated="20240106000000"), format_day(1, 1)
    assert list_daily_means(read_records(format_stream("E1", *versions))) == [4]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_zipped_concatenated_downloads_without_a_header_are_read(delimiter, tmp_path):
    blocks = [format_stream("E1", format_day(1, 1), "900", nmi=nmi) for nmi in "AB"]
    with zipfile.ZipFile(path := tmp_path / "NEM12#1#SENDER#RECEIVER.ZIP", "w") as archive:
        archive.writestr("data.csv", "\ufeff\n" + "\n\n".join(blocks).replace(",", delimiter))
    assert read_load(path).groupby("feeder")["load"].mean().to_dict() == {"A": 2, "B": 2}


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([format_day(1, 1)], "row 2.*no complete 200 record"),
        ([format_stream("E1", format_day(1, [1] * 47))], "row 3.*47 values of 30 minutes"),
        ([format_stream("E1", format_day(1, [1] * 96))], "96 values of 30 minutes"),
        ([format_stream("E1", format_day(1, 1)[:50])], "no quality flag"),
        ([format_stream("E1", format_day(32, 1))], "row 3.*day"),
        ([format_stream("E1", format_day(1, "x"))], "row 3.*'x'"),
        ([format_stream("E1", format_day(1, 1), unit="V")], "E1 is in 'V'"),
        ([format_stream("E1", format_day(1, 1), "400,1,49,N,,")], "within 1 to 48"),
        ([format_stream("E1", "400,1,48,N,,")], "no such record"),
        ([format_stream("Q1", format_day(1, 1), unit="kVArh")], "no NEM12 readings of active"),
        (["250,0123456789,11,1,11"], "NEM13"),
    ],
)
def test_invalid_record_is_located(read_records, records, message):
    with pytest.raises(InputError, match=message):
        read_records(*records)


def test_file_without_its_end_record_is_refused(write_file):
    with pytest.raises(InputError, match="may be truncated"):
        read_load(write_file(f"{HEADER}\n{format_stream('E1', format_day(1, 1))}\n"))


@reuse_fixtures
@given(
    st.integers(0, 70), st.sampled_from(["", "0", "-1", "1e999", "99991231", "A", '"', "\n", "²"])
)
def test_corrupt_field_gives_valid_rows_or_an_input_error(read_records, index, text):
    fields = format_stream("E1", format_day(1, 1, "V"), "400,1,48,A,,").split(",")
    fields[index % len(fields)] = text
    with suppress(InputError):
        assert not np.isinf(read_records(",".join(fields))["load"]).any()
