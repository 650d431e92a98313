import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from forecasting.core.errors import InputError
from forecasting.io.readers import read_measurements
from forecasting.io.settings import TimeOptions


def test_read_measurements_fills_missing_intervals_with_nan(write_file):
    text = (
        "Time;PM10;o3;wind;code\n"
        "2024-01-01 03:00;4,5;-9999;NW;007\n"
        "2024-01-01 00:00;1;7;N;007\n2024-01-01 01:00;2;8;N;007\n"
    )
    table = read_measurements(write_file(text), numbers=["pm10"])
    assert table.columns.tolist() == ["time", "pm10", "o3"]
    assert table["time"].dt.hour.tolist() == [0, 1, 2, 3]
    assert_array_equal(table[["pm10", "o3"]].T, [[1, 2, np.nan, 4.5], [7, 8, np.nan, np.nan]])


@pytest.mark.parametrize("frequency", ["10s", "D", "7D", "MS", "ME"])
def test_read_measurements_grids_any_interval_across_a_clock_change(frequency):
    times = pd.date_range("2021-03-01", periods=40, freq=frequency, tz="Europe/London")
    table = read_measurements(pd.DataFrame({"time": times, "x": 1.0}).drop([5, 30]))
    assert table["time"].tolist() == times.tolist()
    assert table.index[table["x"].isna()].tolist() == [5, 30]


def test_read_measurements_gives_each_station_its_own_grid(long_table, write_file):
    rows = long_table.drop([0, 100]).rename(columns={"feeder": "station"})
    paths = [
        write_file(station_rows.drop(columns="station").to_csv(index=False), f"{name}.csv")
        for name, station_rows in rows.groupby("station")
    ]
    for source in (rows, paths):
        table = read_measurements(source, TimeOptions(timezone="Asia/Shanghai"))
        assert table["feeder"].value_counts().to_dict() == {"007": 71, "NA": 72}


def test_read_measurements_raises_for_a_row_off_the_grid(long_table):
    long_table.loc[3, "time"] += pd.Timedelta(minutes=7)
    with pytest.raises(InputError, match="also one at 2024-01-12 03:07"):
        read_measurements(long_table)


def test_read_measurements_requires_timezone_for_utc_times(long_table):
    long_table["time"] = long_table["time"].dt.tz_localize("UTC")
    with pytest.raises(InputError, match="Give the local --timezone"):
        read_measurements(long_table)
    assert read_measurements(long_table, TimeOptions(timezone="UTC"))["time"].equals(
        long_table["time"]
    )
