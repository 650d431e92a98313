"""Zones that a table names, and markers of the repeated hour."""

import numpy as np
import pytest

from forecasting.core.errors import InputError
from tests.io.exports import (
    CHICAGO,
    LONDON,
    assert_reads,
    build_load,
    build_table,
    format_times,
    read_series,
)

BERLIN, SYDNEY = "Europe/Berlin", "Australia/Sydney"


def shuffle(columns):
    return build_table(columns).sample(frac=1, random_state=1)


@pytest.mark.parametrize(
    ("header", "label", "zone"),
    [
        ("timezone", "UTC", "UTC"),
        ("zone", "UTC", "UTC"),
        ("Time Zone", "Europe/Berlin", BERLIN),
        ("tz", "EST", "Etc/GMT+5"),
        ("UTC offset", "-06:00", "Etc/GMT+6"),
        ("tz", "local", CHICAGO),
    ],
)
def test_read_load_applies_a_column_with_one_zone(header, label, zone):
    load = build_load(zone=CHICAGO)
    assert_reads({"time": format_times(load.tz_convert(zone)), header: label, "load": load}, load)


@pytest.mark.parametrize(
    ("zone", "start"), [(CHICAGO, "2024-11-02"), (LONDON, "2024-10-26"), (SYDNEY, "2024-04-06")]
)
def test_read_load_applies_the_abbreviation_of_each_row(zone, start):
    load = build_load(start, zone=zone)
    times, labels = format_times(load), load.index.strftime("%Z")
    dates, clocks = format_times(load, "%Y-%m-%d"), format_times(load, "%H:%M ") + labels
    assert_reads(shuffle({"time": times, "Time Zone": labels, "load": load}), load)
    assert_reads(shuffle({"time": times + " " + labels, "load": load}), load)
    assert_reads(shuffle({"date": dates, "time": clocks, "load": load}), load)


def test_read_load_resolves_an_abbreviation_by_the_local_zone():
    load = build_load(zone="Asia/Shanghai")
    assert_reads({"time": format_times(load) + " CST", "load": load}, load)
    table = {"time": format_times(load) + " EST", "load": load}
    with pytest.raises(InputError, match=r"'EST' is not known near Asia/Shanghai.*--file-timezone"):
        read_series(table, timezone="Asia/Shanghai")
    assert_reads(table, load, file_timezone="Asia/Shanghai")


def test_read_load_orders_the_repeated_hour_by_its_marker():
    load = build_load("2024-10-26", 60, BERLIN)
    times = format_times(load)
    is_second, is_repeated = times.duplicated(), times.duplicated(keep=False)
    is_summer = load.index.strftime("%Z") == "CEST"
    letters = np.where(is_repeated, np.where(is_second, "B", "A"), "")
    hours = (load.index.hour + 1).astype(str) + np.where(is_second, "X", "")
    for columns in (
        {"time": times + np.where(is_second, " DST", "")},
        {"time": times + np.where(is_summer, " DST", "")},
        {"time": times + np.where(is_second, "*", "")},
        {"time": times + np.where(is_repeated, load.index.strftime(" (%Z)"), "")},
        {"time": times.str[:-3] + letters + ":00"},
        {"time": times, "DSTFlag": np.where(is_second, "Y", "N")},
        {"time": times, "is_dst": is_summer.astype(int)},
        {"date": times.str[:10], "Hour Ending": hours},
    ):
        table = build_table({**columns, "North": load})
        assert_reads(table.iloc[np.argsort(~is_second, kind="stable")], load)


@pytest.mark.parametrize(
    ("header", "zone", "local_zone", "start"),
    [
        ("MTU (CET/CEST)", BERLIN, LONDON, "2024-06-13"),
        ("Time (Europe/Berlin)", BERLIN, LONDON, "2024-10-26"),
        ("datetime_beginning_ept", "America/New_York", CHICAGO, "2024-06-13"),
        ("Time (CET)", BERLIN, LONDON, "2024-01-13"),
        ("Time (CET)", BERLIN, BERLIN, "2024-03-29"),
        ("Time (CET)", "Etc/GMT-1", BERLIN, "2024-03-29"),
        ("Time (AEST)", "Etc/GMT-10", SYDNEY, "2024-04-05"),
        ("Time (ACST)", "Australia/Darwin", "Australia/Adelaide", "2024-04-05"),
    ],
)
def test_read_load_applies_the_zone_that_a_header_names(header, zone, local_zone, start):
    load = build_load(start, zone=local_zone, days=5)
    assert_reads({header: format_times(load.tz_convert(zone)), "load": load}, load)


def test_read_load_raises_for_a_winter_abbreviation_over_summer_times():
    load = build_load(zone=BERLIN)
    table = {"Time (CET)": format_times(load), "load": load}
    with pytest.raises(InputError, match=r"UTC\+1 all year.*--file-timezone Europe/Berlin"):
        read_series(table, timezone=BERLIN)
    assert_reads(table, load, file_timezone=BERLIN)


def test_read_load_takes_a_named_zone_as_the_local_one():
    load = build_load("2024-10-26")
    assert_reads({"time": format_times(load), "tz": LONDON, "load": load}, load, timezone=None)


def test_read_load_raises_for_several_named_zones():
    table = {"time": ["2024-06-13 10:00"] * 2, "tz": [LONDON, BERLIN], "load": 1}
    with pytest.raises(InputError, match="names the time zones 'Europe/Berlin', 'Europe/London'"):
        read_series(table, timezone=LONDON)
