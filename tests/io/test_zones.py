"""Zones, clock changes and interval ends."""

import numpy as np
import pandas as pd
import pytest

from forecasting.core.errors import InputError
from forecasting.io.readers import read_load
from forecasting.io.settings import ReadOptions

LONDON = "Europe/London"
STEP = pd.Timedelta(minutes=30)
CLOCK_CHANGES = [
    (LONDON, "2021-03-27"),
    (LONDON, "2021-10-30"),
    ("Europe/Dublin", "2021-10-30"),  # The zone database gives it negative daylight saving.
    ("America/Sao_Paulo", "2017-10-14"),
    ("America/Sao_Paulo", "2018-02-16"),
]


def build_expected(zone, start):
    times = pd.date_range(start, periods=140, freq=STEP, tz=zone, unit="ns")
    return pd.DataFrame({"time": times, "load": np.arange(1.0, 141)})


def read_rows(table, **options):
    return read_load(table, ReadOptions(**options))[["time", "load"]]


@pytest.mark.parametrize(("zone", "start"), CLOCK_CHANGES)
@pytest.mark.parametrize("order", ["ascending", "descending", "duplicated"])
def test_read_load_localizes_wall_times_across_clock_changes(zone, start, order):
    expected = build_expected(zone, start)
    written = expected.assign(time=expected["time"].dt.tz_localize(None))
    written = {
        "ascending": written,
        "descending": written[::-1],
        "duplicated": pd.concat([written, written]),
    }[order]
    assert read_rows(written, timezone=zone).equals(expected)


@pytest.mark.parametrize(("zone", "start"), CLOCK_CHANGES)
def test_read_load_localizes_interval_ends_with_either_offset(zone, start):
    expected = build_expected(zone, start)
    old, new = (
        expected["time"].dt.tz_localize(None) + STEP,
        (expected["time"] + STEP).dt.tz_localize(None),
    )
    for ends in (old, new):
        assert read_rows(expected.assign(time=ends), timezone=zone, stamps="end").equals(expected)


def test_read_load_keeps_equal_readings_in_the_repeated_hour():
    expected = build_expected(LONDON, "2021-10-30").assign(load=1.0)
    assert read_rows(
        expected.assign(time=expected["time"].dt.tz_localize(None)), timezone=LONDON
    ).equals(expected)


@pytest.mark.parametrize(("stamps", "first"), [("start", "00:00"), ("end", "01:00")])
def test_read_load_keeps_local_hours_when_every_day_has_24_rows(stamps, first, caplog):
    def read_day(date):
        times = pd.date_range(f"{date} {first}", periods=24, freq="h")
        return read_rows(
            pd.DataFrame({"time": times, "load": range(24)}), timezone=LONDON, stamps=stamps
        )

    spring, autumn = read_day("2021-03-28"), read_day("2021-10-31")
    assert spring["load"].tolist() == spring["time"].dt.hour.tolist() == [0, *range(2, 24)]
    assert "--file-timezone" in caplog.text
    assert autumn["load"].tolist() == autumn["time"].dt.hour.tolist() == list(range(24))


def test_read_load_converts_file_zone_to_local_zone():
    expected = build_expected(LONDON, "2021-10-30")
    utc = expected.assign(time=expected["time"].dt.tz_convert(None))
    assert read_rows(utc, timezone=LONDON, file_timezone="UTC").equals(expected)
    assert read_rows(utc.rename(columns={"time": "Time (UTC)"}), timezone=LONDON).equals(expected)
    assert read_rows(expected.astype({"time": str}), timezone=LONDON).equals(expected)


@pytest.mark.parametrize("has_date_column", [False, True])
@pytest.mark.parametrize(
    ("header", "header_zone"),
    [
        ("Time (UTC)", "UTC"),
        ("Time (UTC+1)", "Etc/GMT-1"),
        ("Time (GMT +10)", "Etc/GMT-10"),
        ("Time [GMT-05:00]", "Etc/GMT+5"),
        ("Time (UTC\u20135)", "Etc/GMT+5"),
        ("Time (UTC+0530)", "Asia/Kolkata"),
        ("Time (GMT/BST)", LONDON),
    ],
)
def test_read_load_uses_the_zone_in_a_header(header, header_zone, has_date_column):
    expected = build_expected(LONDON, "2021-07-01")
    wall = expected["time"].dt.tz_convert(header_zone).dt.tz_localize(None)
    written = {"date": wall.dt.date, header: wall.dt.time} if has_date_column else {header: wall}
    table = pd.DataFrame(written).astype(str).assign(load=expected["load"])
    assert read_rows(table, timezone=LONDON).equals(expected)


def test_read_load_raises_for_a_malformed_header_offset():
    table = pd.DataFrame({"Time (UTC+5.5)": pd.date_range("2021-07-01", periods=9), "load": 1.0})
    with pytest.raises(InputError, match=r"like UTC\+05:30"):
        read_rows(table, timezone="Asia/Kolkata")


def test_read_load_infers_zone_from_dtype_or_constant_offset():
    expected = build_expected("Asia/Shanghai", "2021-10-30")
    assert read_rows(expected).equals(expected)
    assert (
        read_rows(expected.astype({"time": str}))["time"]
        .astype(str)
        .equals(expected["time"].astype(str))
    )


@pytest.mark.parametrize(
    ("format_value", "message"),
    [
        (lambda time: time.dt.tz_convert("UTC"), "--timezone"),
        (lambda time: time.astype(str), "--timezone"),
        (lambda time: time.dt.tz_localize(None), "If the clock went back then, give --timezone"),
        (lambda time: time.astype(str).str.removesuffix("+00:00"), "has no UTC offset"),
    ],
)
def test_read_load_raises_for_an_ambiguous_zone(format_value, message):
    expected = build_expected(LONDON, "2021-10-30")
    with pytest.raises(InputError, match=message):
        read_rows(expected.assign(time=format_value(expected["time"])))


def test_read_load_raises_for_unmarked_interval_ends():
    table = pd.DataFrame(
        {"time": pd.date_range("2024-01-01 00:30", periods=96, freq=STEP), "load": 1}
    )
    for zone in (None, "UTC", "Europe/Athens"):
        with pytest.raises(InputError, match="--stamps end"):
            read_rows(table.assign(time=table["time"].dt.tz_localize(zone)), timezone=zone)
    assert str(read_rows(table, stamps="end")["time"][0]) == "2024-01-01 00:00:00+00:00"


@pytest.mark.parametrize("options", [{"timezone": "London"}, {"file_timezone": "UTC"}])
def test_read_options_raise_for_invalid_zones(options):
    with pytest.raises(InputError, match="--timezone"):
        ReadOptions(**options)
