"""The layouts of particular publishers and historians, with invented readings."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from forecasting.core.errors import InputError
from forecasting.io.readers import read_load, read_measurements
from forecasting.io.settings import ReadOptions
from tests.io.exports import (
    LONDON,
    assert_reads,
    build_load,
    build_table,
    format_times,
    read_series,
)

LOAD = build_load("2024-11-02", 15, "America/Los_Angeles", days=12)
ENERGY, EXPORT = (LOAD + 3) / 4, 0.75
ACCOUNT = 'Name,A CUSTOMER\nAddress,"1 MAIN ST, TOWN CA"\nAccount Number,0123\n'


def format_rows(*columns):
    return build_table(dict(enumerate(columns))).to_csv(index=False, header=False)


def format_clock(template, shift_minutes=0):
    return format_times(LOAD, template, shift_minutes)


PUBLISHED_TEXTS = {
    "Green Button, usage and units": lambda: (
        f"{ACCOUNT}\nTYPE,DATE,START TIME,END TIME,USAGE,UNITS,COST,NOTES\n"
        + format_rows(
            "Electric usage", format_clock("%Y-%m-%d"), format_clock("%H:%M"),
            format_clock("%H:%M", 14), LOAD / 4, "kWh", "$0.03", "",
        )
    ),
    "Green Button, import and export": lambda: (
        f"{ACCOUNT}\nTYPE,DATE,START TIME,END TIME,IMPORT (kWh),EXPORT (kWh),COST,NOTES\n"
        + format_rows(
            "Electric usage", format_clock("%m/%d/%Y"), format_clock("%H:%M"),
            format_clock("%H:%M", 14), ENERGY, EXPORT, "$0.03",
        ).replace("$0.03\n", "$0.03,* This data was estimated\n", 7)
    ),
    "Green Button, meter and duration": lambda: (
        f"{ACCOUNT}Interval UOM,Minute(s)\nReading Start,11/2/2024 00:00\nTotal Usage,817.4\n"
        "UOM,kWh\nMeter Number,Date,Start Time,Duration,Consumption,Generation,Net\n"
        + format_rows(
            "0123", format_clock("%m/%d/%Y"), format_clock("%I:%M %p"), 15, LOAD / 4, "", LOAD / 4
        )
    ),
    "Green Button, delivered and received": lambda: (
        "Energy Usage Information\n\nDetailed Usage\nDate,Energy Consumption time Period Start,"
        "Energy Consumption time Period End,Delivered,Received\n"
        + format_rows(
            format_clock("%m/%d/%Y\u00a0"), format_clock("%m/%d/%Y %I:%M%p\u00a0"),
            format_clock("%m/%d/%Y %I:%M%p\u00a0", 15), ENERGY, EXPORT,
        )
    ),
    "Green Button, time period": lambda: (
        "Energy Usage Information\n\n"
        "Energy consumption time period,Usage(Real energy in kilowatt-hours),Reading quality\n"
        + format_rows(format_clock("%F %T to ") + format_clock("%F %T", 15), LOAD / 4, "")
    ),
    "Smart Meter Texas": lambda: (
        "ESIID,USAGE_DATE,REVISION_DATE,USAGE_START_TIME,USAGE_END_TIME,USAGE_KWH,"
        "ESTIMATED_ACTUAL,CONSUMPTION_SURPLUSGENERATION\n"
        + "".join(
            format_rows(
                "'1044", format_clock("%m/%d/%Y"), "11/20/2024 07:40:29", format_clock(" %H:%M"),
                format_clock(" %H:%M", 15), values, "A", label,
            )
            for label, values in {"Consumption": ENERGY, "Surplus Generation": EXPORT}.items()
        )
    ),
    "ESB Networks": lambda: (
        "MPRN,Meter Serial Number,Read Value,Read Type,Read Date and End Time\n"
        + "".join(
            format_rows(1000, "00321", values, label, format_clock("%d-%m-%Y %H:%M", 15))
            for label, values in {
                "Active Import Interval (kW)": LOAD + 3, "Active Export Interval (kW)": 3
            }.items()
        )
    ),
    "ENTSO-E": lambda: (
        "MTU,Day-ahead Total Load Forecast [MW],Actual Total Load [MW]\n"
        + format_rows(format_clock("%d.%m.%Y %R - ") + format_clock("%d.%m.%Y %R", 15), 1, LOAD)
    ),
    "electrical quantities": lambda: (
        "ValueDate,Amps,MVA,MVAr,MW,Volts\n" + format_rows(LOAD.index.map(str), 1, 2, 3, LOAD, 11)
    ),
}  # fmt: skip


@pytest.mark.parametrize("publisher", PUBLISHED_TEXTS)
def test_read_load_needs_only_the_zone_for_a_published_layout(publisher, write_file):
    assert_reads(write_file(PUBLISHED_TEXTS[publisher]()), LOAD)


@pytest.mark.parametrize(
    "status", ["Pt Created", "[-11059] No Good Data For Calculation", "Wartung"]
)
def test_read_load_keeps_a_column_that_is_mostly_status_text(status):
    load = build_load()
    is_valid = np.arange(len(load)) >= 130
    columns = {"A.MW": load, "B.MW": load.astype(str).where(is_valid, status)}
    table = build_table({"time": format_times(load), **columns, "C.MW": "I/O Timeout", "x": "ok"})
    counts = read_load(table).groupby("feeder")["load"].count()
    assert counts.to_dict() == {"A.MW": 144, "B.MW": 14, "C.MW": 0}
    assert_allclose(read_measurements(table)["B.MW"], load.where(is_valid))


def test_read_load_raises_for_a_column_with_a_unit_in_each_cell():
    columns = {"Import": LOAD.astype(str) + " kW", "Export": 1}
    with pytest.raises(InputError, match=r"column 'Import': .* kW' is not a number"):
        read_series({"time": format_times(LOAD), **columns})


def test_read_load_names_feeders_by_historian_tags():
    table = {"Tag": ["A.MW", "B.MW"], "Timestamp": "2024-06-13 10:00", "Value": [1, 2]}
    assert read_load(build_table(table))["feeder"].tolist() == table["Tag"]


def test_read_load_unifies_spellings_of_a_feeder_that_never_share_a_time():
    times = [f"2024-06-13 {hour}:00" for hour in (10, 11, 12, 10, 10)]
    table = build_table(
        {"feeder": ["NORTH.", "North", "North", "a", "A"], "time": times, "load": 1}
    )
    assert read_load(table)["feeder"].tolist() == ["A", "North", "North", "North", "a"]


def test_read_load_keeps_the_seconds_of_precise_serial_numbers():
    table = build_table({"Sample time": ["45456.50000", "45456.500231"], "load": 1})
    assert read_load(table)["time"].dt.second.tolist() == [0, 20]


def read_samples(samples, header="kW", **options):
    times = pd.Timestamp("2024-06-13") + pd.to_timedelta([*samples], "s")
    return read_series({"time": times, header: [*map(str, samples.values())]}, **options)


def test_read_load_weights_irregular_samples_by_the_time_that_they_hold():
    samples = {0: 100, 1620: 200, 1630: 500, 1645: 200, 2101: 10, 3007: 40, 3599: 40}
    expected = [(1620 * 100 + 15 * 500 + 165 * 200) / 1800, (301 * 200 + 9060 + 593 * 40) / 1800]
    assert_allclose(read_samples(samples), expected)
    assert_allclose(read_samples(samples, resolution=15)[:2], [100, 2 * expected[0] - 100])


def test_read_load_holds_no_sample_across_an_outage_or_a_bad_status():
    seconds = np.cumsum(np.random.default_rng(0).integers(1, 200, 400))
    samples = {
        second: 5
        for second in seconds
        if not 7200 < second < 18_000 and not 25_200 < second < 27_000
    }
    load = read_samples(samples | {25_201: "Comm Fail"})
    assert_allclose(load, 5)
    assert (2 * load.index.hour + load.index.minute // 30)[:9].tolist() == [
        0,
        1,
        2,
        3,
        10,
        11,
        12,
        13,
        15,
    ]


@pytest.mark.parametrize("header", ["kW", "Register (kWh)"])
def test_read_load_averages_irregular_samples_without_later_ones(header):
    rng = np.random.default_rng(0)
    seconds = np.cumsum(rng.integers(1, 400, 800))
    values = rng.uniform(90, 110, 800)
    values = values if header == "kW" else np.cumsum(values * np.diff(seconds, prepend=0) / 3600)
    altered = np.where(seconds > 30 * 3600, values + 1, values)
    before, after = (
        read_samples(dict(zip(seconds, each, strict=True)), header)[:"2024-06-14 05:30"]
        for each in (values, altered)
    )
    assert len(before) == 60
    assert_allclose(before, 100, rtol=0.08)
    assert before.equals(after)


def test_read_load_raises_for_irregular_energy():
    with pytest.raises(InputError, match=r"irregular times.*--readings power"):
        read_samples({0: 4, 100: 2, 1000: 5, 1650: 1, 2000: 3}, "kWh")


def test_read_load_keeps_weather_beside_irregular_samples():
    times = pd.Timestamp("2024-06-13") + pd.to_timedelta([0, 700, 1000, 1750, 7200], "s")
    table = pd.DataFrame({"time": times, "load": [1, 1, 1, 1, None], "temperature": 9.0})
    rows = read_load(table, ReadOptions(timezone=LONDON))
    assert (rows["load"].dropna().tolist(), rows["temperature"].count()) == ([1], 5)


@pytest.mark.parametrize(
    "text",
    ["94,1,1,5.5,6\n94,1,2,5,7\n94,1,3,4,7\n", "north,20240613,00:00,5\nnorth,20240613,00:30,6\n"],
)
def test_read_load_reports_a_missing_header_row(text, write_file):
    with pytest.raises(InputError, match="has no header row"):
        read_load(write_file(text))
