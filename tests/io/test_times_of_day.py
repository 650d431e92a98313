"""Clock notations, ranges, numbered periods and interval ends."""

import numpy as np
import pandas as pd
import pytest

from forecasting.core.errors import InputError
from tests.io.exports import (
    CHICAGO,
    LONDON,
    MADRID,
    assert_reads,
    build_load,
    build_table,
    format_times,
    number_periods,
    read_series,
)

DATE = "%Y-%m-%d"
SPRING, AUTUMN = "2024-03-30", "2024-10-26"


def pivot_days(load, numbers, template="HH{}"):
    days = load.groupby([load.index.date, numbers]).first().unstack()
    return days.rename(columns=template.format).reset_index(names="date")


@pytest.mark.parametrize(
    ("template", "minutes"),
    [
        ("%d.%m.%Y %H.%M", 30),
        ("%d.%m.%Y %H.%M.%S", 30),
        ("%d/%m/%Y %Hh%M", 30),
        ("%Y-%m-%d %H%M", 30),
        ("%Y-%m-%d %H", 60),
        ("%Y-%m-%dT%H", 60),
        ("%Y%m%d%H", 60),
        ("%d %b %y %H", 60),
        ("%m/%d/%Y %I %p", 60),
    ],
)
def test_read_load_parses_truncated_and_dotted_timestamps(template, minutes):
    load = build_load(minutes=minutes)
    assert_reads({"time": format_times(load, template), "load": load}, load)


@pytest.mark.parametrize(
    "format_clock",
    [
        lambda hour, minute: f"{hour:02}.{minute:02}",
        lambda hour, minute: f"{hour:02}.{minute:02}.00",
        lambda hour, minute: f"{hour + minute / 100:g}",
        lambda hour, minute: f"{hour + minute / 60:g}".replace(".", ","),
        lambda hour, minute: f"{100 * hour + minute}",
        lambda hour, minute: f"{60 * hour + minute}",
        lambda hour, minute: f"{(hour + minute / 60) / 24:.8f}",
        lambda hour, minute: f"{hour}:{minute}",
    ],
)
@pytest.mark.parametrize("minutes", [15, 30])
def test_read_load_parses_each_notation_of_a_separate_time(format_clock, minutes):
    load = build_load(minutes=minutes)
    clocks = [format_clock(time.hour, time.minute) for time in load.index]
    assert_reads({"date": format_times(load, DATE), "time": clocks, "load": load}, load)


@pytest.mark.parametrize(
    ("start", "separator", "end"),
    [
        ("%d.%m.%Y %H:%M", " - ", "%d.%m.%Y %H:%M"),
        ("%Y-%m-%d %H:%M:%S", "\u00a0to ", "%Y-%m-%d %H:%M:%S"),
        ("%Y-%m-%dT%H:%M", "/", "%Y-%m-%dT%H:%M"),
        ("%Y-%m-%d %H:%M", "-", "%H:%M"),
        ("%m/%d/%Y %I:%M %p", " \u2013 ", "%I:%M %p"),
    ],
)
def test_read_load_takes_the_start_of_a_range(start, separator, end):
    load = build_load(AUTUMN, 60)
    ranges = format_times(load, start) + separator + format_times(load, end, 60)
    assert_reads({"From - To": ranges, "load": load}, load)


@pytest.mark.parametrize("template", ["%H:%M", "%H.%M", "%H"])
def test_read_load_takes_the_start_of_a_range_beside_a_date(template):
    load = build_load(minutes=60)
    ranges = format_times(load, template) + " - " + format_times(load, template, 60)
    header = "period" if template == "%H" else "Start to end"
    assert_reads({"date": format_times(load, DATE), header: ranges, "load": load}, load)


@pytest.mark.parametrize("start", [SPRING, AUTUMN])
@pytest.mark.parametrize(
    ("header", "minutes", "zone"),
    [("SETTLEMENT_PERIOD", 30, LONDON), ("Hora", 60, MADRID), ("PTU", 15, "Europe/Amsterdam")],
)
def test_read_load_counts_periods_from_midnight_across_clock_changes(header, minutes, zone, start):
    load = build_load(start, minutes, zone)
    table = build_table(
        {"date": format_times(load, DATE), header: number_periods(load), "load": load}
    )
    assert_reads(table.sample(frac=1, random_state=0), load)


@pytest.mark.parametrize("start", [SPRING, AUTUMN])
@pytest.mark.parametrize("padding", [np.nan, 0])
def test_read_load_stacks_fifty_columns_of_periods(start, padding):
    load = build_load(start)
    days = pivot_days(load / 2, number_periods(load), "kWh_{}")
    days = days.reindex(columns=["date", *map("kWh_{}".format, range(1, 51))]).fillna(padding)
    assert_reads(days, load)


@pytest.mark.parametrize("start", [SPRING, AUTUMN])
def test_read_load_counts_the_periods_of_an_incomplete_day_of_change(start):
    load = build_load(start)[:60]
    dates = format_times(load, "%Y-%m-%dT00:00:00Z")
    assert_reads({"settlementDate": dates, "SP": number_periods(load), "load": load}, load)


@pytest.mark.parametrize("start", ["2024-03-09", "2024-11-02"])
def test_read_load_keeps_hours_that_number_the_clock(start):
    load = build_load(start, 60, CHICAGO)
    assert_reads({"date": format_times(load, DATE), "HE": load.index.hour + 1, "load": load}, load)


def test_read_load_reads_hour_25_as_the_repeated_hour_where_it_is_listed_there():
    load = build_load("2024-11-02", 60, CHICAGO)
    hours = np.where(load.index.tz_localize(None).duplicated(), 25, load.index.hour + 1)
    assert_reads({"OPR_DT": format_times(load, DATE), "OPR_HR": hours, "load": load}, load)


@pytest.mark.parametrize("start", [SPRING, AUTUMN])
def test_read_load_counts_hours_that_are_written_as_clock_times(start):
    load = build_load(start, 60, MADRID)
    hours = [f"{number:02}:00" for number in number_periods(load)]
    assert_reads({"date": format_times(load, DATE), "time": hours, "load": load}, load)


def test_read_load_does_not_take_a_period_beside_a_timestamp_as_a_feeder():
    load = build_load()
    assert_reads({"time": format_times(load), "Period": number_periods(load), "North": load}, load)


def test_read_load_combines_an_hour_with_its_numbered_quarters():
    load = build_load("2024-03-09", 15, CHICAGO)
    columns = {"DeliveryHour": load.index.hour + 1, "DeliveryInterval": load.index.minute // 15 + 1}
    assert_reads({"DeliveryDate": format_times(load, DATE), **columns, "load": load}, load)


@pytest.mark.parametrize(("start", "zone"), [(SPRING, None), (AUTUMN, None), (AUTUMN, CHICAGO)])
def test_read_load_requires_the_zone_of_a_short_or_long_day(start, zone):
    load = build_load(start)
    table = {"date": format_times(load, DATE), "period": number_periods(load), "load": load}
    with pytest.raises(InputError, match=r"(46 periods|period 49).*--timezone"):
        read_series(table, timezone=zone)


@pytest.mark.parametrize("template", ["%H%M", "%H.%M", "%H:%M (kW)"])
def test_read_load_stacks_days_under_other_clock_headers(template):
    load = build_load()
    assert_reads(pivot_days(load, format_times(load, template), "{}"), load)


def test_read_load_ignores_totals_flags_and_padding_beside_periods(caplog):
    load = build_load(minutes=60)
    days = pivot_days(load, number_periods(load), "P{}")
    padding = {"TOTAL": 1, "Unnamed: 26": None, "Unnamed: 27": [None, 1, None]}
    assert_reads(days.assign(**padding), load)
    assert not caplog.text
    assert_reads(days.assign(**{f"Flag{hour}": 0 for hour in range(1, 25)}), load)


@pytest.mark.parametrize(
    ("header", "template", "shift_minutes"),
    [
        ("Time (interval end)", "%Y-%m-%d %H:%M", 30),
        ("ENDTIME", "%Y-%m-%d %H:%M", 30),
        ("time", "%Y-%m-%d %H:%M", 29),
        ("time", "%Y-%m-%d %H:%M:59", 29),
    ],
)
def test_read_load_recognizes_interval_ends(header, template, shift_minutes):
    load = build_load()[7:]
    assert_reads({header: format_times(load, template, shift_minutes), "load": load}, load)


@pytest.mark.parametrize("day_end", ["00:00", "23:59"])
def test_read_load_ends_a_date_with_its_last_row(day_end):
    load = build_load()
    dates = format_times(load, DATE)
    clocks = format_times(load, "%H:%M", 30).str.replace("00:00", day_end)
    assert_reads({"date": dates, "time": clocks, "load": load}, load)
    assert_reads({"time": dates + " " + clocks, "load": load}, load)


def test_read_load_raises_for_a_last_reading_at_midnight(caplog):
    load = build_load()[17:]
    table = {"time": format_times(load, shift_minutes=30), "load": load}
    with pytest.raises(InputError, match=r"last reading is at 2024-06-16 00:00.*--stamps end"):
        read_series(table, timezone=LONDON)
    assert_reads(table, load, stamps="end")
    inclusive = build_load()[:49]
    assert_reads({"time": format_times(inclusive), "load": inclusive}, inclusive)
    assert "--stamps end" in caplog.text


@pytest.mark.parametrize("header", ["block", "period"])
def test_read_load_never_advises_averaging_a_day(header):
    load = build_load()[lambda each: each.index.hour < 9]
    table = {"date": format_times(load, DATE), header: number_periods(load), "load": load}
    with pytest.raises(InputError, match=header) as error:
        read_series(table)
    assert "--duplicates" not in str(error.value)


def test_read_load_accepts_any_column_of_periods_as_the_time_column():
    load = build_load(AUTUMN)
    table = pd.DataFrame(
        {"day": load.index.date, "block": number_periods(load), "load": load.array}
    )
    assert_reads(table, load, time_column="block")


@pytest.mark.parametrize("start", [SPRING, AUTUMN])
@pytest.mark.parametrize(("header", "minutes"), [("hour", 60), ("period", 30)])
def test_read_load_counts_elapsed_periods_from_zero(header, minutes, start):
    load = build_load(start, minutes, MADRID)
    numbers = number_periods(load) - 1
    assert_reads({"date": format_times(load, DATE), header: numbers, "load": load}, load)
    assert_reads(pivot_days(load, numbers), load)


@pytest.mark.parametrize("start", [SPRING, AUTUMN])
def test_read_load_keeps_hours_that_number_the_clock_from_zero(start):
    load = build_load(start, 60, MADRID)
    assert_reads({"date": format_times(load, DATE), "hour": load.index.hour, "load": load}, load)


@pytest.mark.parametrize("start", ["2024-06-13", AUTUMN])
def test_read_load_takes_hour_24_after_hour_0_as_the_next_midnight(start):
    load = build_load(start, 60, MADRID)
    table = build_table({"date": format_times(load, DATE), "hour": load.index.hour, "load": load})
    midnights = table[table["hour"] == "0"]
    closing = midnights.assign(date=midnights["date"].shift(), hour="24").dropna()
    assert_reads(pd.concat([closing, table]).sort_index(kind="stable"), load)


@pytest.mark.parametrize(
    "header", ["Time (converted to local)", "Timestamp rounded to 30 min", "Time (adjusted to DST)"]
)
def test_read_load_does_not_take_a_preposition_as_an_interval_end(header):
    load = build_load()
    assert_reads({header: format_times(load), "load": load}, load)
