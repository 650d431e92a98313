import pickle
from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from forecasting.core.errors import InputError
from forecasting.core.request import resolve_forecast_day
from forecasting.datasets.simulation import simulate_feeders
from forecasting.io.fleet import open_fleet
from forecasting.io.normalization.series import find_series_end
from forecasting.io.settings import ReadOptions


def test_open_fleet_gives_each_feeder_its_own_grid_and_covariates(long_table):
    quarters = pd.date_range("2024-01-14 22:00", periods=6, freq="15min")
    quarter_hourly = pd.DataFrame({"feeder": "fine", "time": quarters, "load": range(6)}).drop(2)
    fleet = open_fleet(pd.concat([quarter_hourly, long_table]))
    hourly, _, quarterly = (feeder.read_series() for feeder in fleet.feeders)
    assert (hourly.name, hourly.interval_minutes, hourly.weather_kind) == ("007", 60, "observed")
    assert (quarterly.interval_minutes, quarterly.covariates) == (15, {})
    assert_array_equal(quarterly.load, [0, 1, np.nan, 3, 4, 5])
    assert quarterly.find_last_reading(pd.Timestamp("2024-01-14 22:59Z")) == pd.Timestamp(
        "2024-01-14 22:15Z"
    )
    assert fleet.readings_end == pd.Timestamp("2024-01-15", tz="UTC")


@pytest.mark.parametrize(
    ("minutes", "load", "message"),
    [
        ([0, 60, 120], np.nan, "no readings"),
        ([0, 5, 10], 1, "every 5 minutes.*--resolution"),
        ([0, 60, 120, 127], 1, "also one at 2024-01-12 02:07"),
    ],
)
def test_feeder_read_raises_only_for_the_invalid_feeder(minutes, load, message, long_table):
    times = pd.Timestamp("2024-01-12") + pd.to_timedelta(minutes, "min")
    invalid = pd.DataFrame({"feeder": "bad", "time": times, "load": load})
    *valid, last = open_fleet(pd.concat([long_table, invalid])).feeders
    assert [len(feeder.read_series().load) for feeder in valid] == [72, 72]
    for read_feeder in (last.read_series, lambda: open_fleet(invalid)):
        with pytest.raises(InputError, match=message):
            read_feeder()


@pytest.mark.parametrize("year", [1900, 2042, 9999])
def test_open_fleet_drops_a_row_with_an_outlying_year(year, long_table, write_file, caplog):
    fleet = open_fleet(write_file(long_table.to_csv(index=False) + f"007,{year}-01-13 05:00,1,1\n"))
    assert len(fleet.feeders[0].read_series().load) == 72
    assert resolve_forecast_day(None, fleet.readings_end) == date(2024, 1, 15)
    assert "row 146" in caplog.text


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize("days", [[3], [21], [21, 22, 90]])
def test_readings_end_ignores_trailing_outliers(days, partitioned, long_table, tmp_path, caplog):
    times = pd.Timestamp("2024-01-15") + pd.to_timedelta(days, "D")
    table = pd.concat([long_table, pd.DataFrame({"feeder": "NA", "time": times, "load": 1.0})])
    table.to_parquet(tmp_path, partition_cols=["feeder"], index=False)
    fleet = open_fleet(tmp_path if partitioned else table)
    assert resolve_forecast_day(None, fleet.readings_end) == date(2024, 1, 15)
    assert find_series_end(fleet.feeders[1].read_series()) == fleet.readings_end
    assert f"NA has an isolated reading at {times[-1]}" in caplog.text


def test_readings_end_advances_when_readings_resume_after_an_outage(long_table, caplog):
    times = pd.date_range("2024-02-05", periods=4, freq="h")
    fleet = open_fleet(
        pd.concat([long_table, pd.DataFrame({"feeder": "NA", "time": times, "load": 1})])
    )
    assert resolve_forecast_day(None, fleet.readings_end) == date(2024, 2, 6)
    assert "lone" not in caplog.text


def test_feeder_read_gives_the_same_series_from_a_pickled_partition(tmp_path):
    names = {"chaotic_1": "007", "solar_1": "a/b=Süd"}
    table = simulate_feeders(4, 30).astype({"feeder": str}).replace({"feeder": names})
    table.loc[(table["feeder"] == "007") & (table["time"] >= "2025-01-10"), "load"] = np.nan
    table.assign(year=table["time"].dt.year).to_parquet(tmp_path, partition_cols=["year", "feeder"])
    lazy, eager = open_fleet(tmp_path), open_fleet(table)
    assert (lazy.zone, lazy.readings_end) == (eager.zone, eager.readings_end)
    for handle, feeder in zip(lazy.feeders, eager.feeders, strict=True):
        payload = pickle.dumps(handle)
        assert len(payload) < 2000
        series, expected = pickle.loads(payload).read_series(), feeder.read_series()
        assert (series.name, series.start) == (expected.name, expected.start)
        assert_array_equal(series.load, expected.load)
        assert_array_equal(series.covariates["irradiance"], expected.covariates["irradiance"])


def test_feeder_read_raises_only_for_the_corrupt_partition(long_table, tmp_path):
    long_table.to_parquet(tmp_path, partition_cols=["feeder"])
    next(tmp_path.glob("feeder=007/*")).write_text("truncated")
    corrupt, valid = open_fleet(tmp_path, ReadOptions(timezone="UTC")).feeders
    assert_array_equal(valid.read_series().load, long_table["load"][72:])
    with pytest.raises(InputError, match="feeder=007"):
        corrupt.read_series()


def test_feeder_read_raises_for_negative_load_unless_sign_is_given(long_table):
    mixed = long_table.assign(
        load=long_table["load"].where(long_table["feeder"] == "NA", -long_table["load"].abs())
    )
    negative, valid = open_fleet(mixed).feeders
    with pytest.raises(InputError, match=r"'007' is negative throughout.*--reversed-feeders"):
        negative.read_series()
    assert_array_equal(valid.read_series().load, long_table["load"][72:])

    corrected, valid = open_fleet(mixed, ReadOptions(reversed_feeders=("007",))).feeders
    assert_array_equal(corrected.read_series().load, long_table["load"][:72].abs())
    assert_array_equal(valid.read_series().load, long_table["load"][72:])
    with pytest.raises(InputError, match="--reversed-feeders names '7'"):
        open_fleet(mixed, ReadOptions(reversed_feeders=("7",)))


def test_open_fleet_raises_when_most_feeders_are_negative(long_table):
    negative = long_table.assign(load=-long_table["load"].abs())
    with pytest.raises(InputError, match="'007', 'NA' is negative throughout"):
        open_fleet(pd.concat([negative, long_table[:72].assign(feeder="solar")]))


def test_feeder_read_finds_its_partition_from_another_working_directory(
    long_table, tmp_path, monkeypatch
):
    long_table.to_parquet(tmp_path / "fleet", partition_cols=["feeder"])
    monkeypatch.chdir(tmp_path)
    first, _ = open_fleet("fleet").feeders
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(first.read_series().load, long_table["load"][:72])
