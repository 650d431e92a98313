"""Reading and gridding the columns that `drivers` names."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from forecasting import InputError, read_load
from forecasting.core.drivers import encode_level
from forecasting.core.request import build_request
from forecasting.core.snapshot import build_snapshot
from forecasting.io.fleet import open_fleet
from forecasting.io.settings import ReadOptions

HOURS = pd.date_range("2024-01-12", periods=96, freq="h")


@pytest.fixture
def table(long_table):
    return long_table.assign(price=np.tile(np.arange(72.0), 2), shift=["day", "none"] * 72)


def build_last_snapshot(data, weather=None, day=14, **options):
    fleet = open_fleet(data, ReadOptions(**options), weather)
    request = build_request(date(2024, 1, day), fleet.zone)
    return build_snapshot(fleet.feeders[-1].read_series(), request)


@pytest.mark.parametrize(
    "header",
    [
        "spot price",
        "Temperature (indoor)",
        "temp",
        "zone",
        "demand",
        "hour",
        "s(x, k=3) + `y`",
        "+",
    ],
)
def test_read_load_gives_a_driver_no_other_role(header, table, write_file):
    path = write_file(table.rename(columns={"price": header}).to_csv(index=False))
    rows = read_load(path, drivers=[header, "shift"])
    assert list(rows) == ["feeder", "time", "load", "temperature", header, "shift"]
    assert_array_equal(rows[header], table["price"])
    assert_array_equal(rows[["load", "temperature"]], table[["load", "temperature"]])
    assert list(rows["shift"]) == list(table["shift"])


@pytest.mark.parametrize("layout", ["wide", "partitioned", "weather", "duplicated"])
def test_open_fleet_reads_equal_drivers_in_every_layout(layout, table, tmp_path):
    data, weather, shared = table, None, table[:72].drop(columns=["feeder", "load"])
    if layout == "wide":
        data = shared.assign(North=table["load"][:72], South=table["load"][72:].to_numpy())
    elif layout == "partitioned":
        table.to_parquet(data := tmp_path, partition_cols=["feeder"])
    elif layout == "weather":
        data, weather = table.drop(columns=["price", "shift"]), shared.drop(columns="temperature")
    else:
        data = pd.concat([table, table[::5]])
    covariates = build_last_snapshot(data, weather, drivers=("price", "shift")).covariates
    assert_array_equal(covariates["driver:price"].ravel(), np.arange(72))
    assert_array_equal(covariates["driver:shift"][-1, :2], [*map(encode_level, ["day", "none"])])


def test_read_load_reads_a_daily_driver_in_the_daily_layout():
    days = pd.DataFrame({"date": ["2024-01-12", "2024-01-13"], "term": ["school", "break"]})
    rows = read_load(days.assign(**{f"h{h}": h for h in range(1, 25)}), drivers=["term"])
    assert list(rows["term"]) == ["school"] * 24 + ["break"] * 24


def test_read_load_unites_the_levels_of_several_files(table, write_file):
    parts = table[:72].assign(shift=2), table[72:]
    paths = [write_file(part.to_csv(index=False), f"{i}.csv") for i, part in enumerate(parts)]
    assert set(read_load(paths, drivers=["shift"])["shift"]) == {"2", "day", "none"}


def test_read_load_reads_numbers_as_levels_when_declared_as_text(table):
    rows = read_load(table, drivers=["price"], text_columns=["price"])
    assert list(rows["price"][:3]) == ["0", "1", "2"]


def test_read_load_reports_or_resolves_conflicting_levels(table):
    data = pd.concat([table, table[:1].assign(shift="night")])
    with pytest.raises(InputError, match=r"'shift' of feeder '007' .* is 'day' .* but 'night'"):
        read_load(data, drivers=["shift"])
    for rule, expected in {"first": "day", "mean": "day", "last": "night"}.items():
        assert read_load(data, drivers=["shift"], duplicates=rule)["shift"][0] == expected


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("prize", "'prize', which the data lacks. The unused columns are 'price', 'shift'"),
        ("load", "it is the load itself"),
        ("time", "it is the time"),
        ("feeder", "it is the feeder's name"),
    ],
)
def test_open_fleet_rejects_an_invalid_driver(header, message, table):
    with pytest.raises(InputError, match=message):
        open_fleet(table, ReadOptions(drivers=(header,)))


def test_open_fleet_notes_unused_columns_once(table, tmp_path, caplog):
    table.assign(quality="ok").to_parquet(tmp_path, partition_cols=["feeder"])
    weather = pd.DataFrame({"time": HOURS, "wind_speed": 3.0, "cloud cover": 1.0})
    open_fleet(tmp_path, ReadOptions(drivers=("price",)), weather).feeders[0].read_series()
    assert caplog.messages == [
        "Columns not used: 'shift', 'cloud cover'. "
        "To forecast with them, give --drivers 'price,shift,cloud cover'"
    ]


def test_build_snapshot_holds_a_level_between_coarse_rows(long_table):
    weather = pd.DataFrame({"time": HOURS[::6], "shift": ["a", "b"] * 8})
    snapshot = build_last_snapshot(long_table, weather, drivers=("shift",), resolution=60)
    expected = np.repeat([*map(encode_level, "abab")], 6)
    assert_array_equal(snapshot.covariates["driver:shift"][-1], expected)


def test_build_snapshot_ignores_driver_vintages_after_the_issue_time(long_table):
    early = pd.DataFrame({"time": HOURS, "issued_at": HOURS[0], "shift": "b", "price": 1.0})
    late = early.assign(issued_at=HOURS[73], shift="a", price=2.0)
    covariates = build_last_snapshot(
        long_table, pd.concat([early, late]), day=15, drivers=("shift", "price")
    ).covariates
    assert (covariates["driver:shift"] == encode_level("b")).all()
    assert (covariates["driver:price"] == 1).all()
