"""Scores of an archive whose forecasts and readings are simple enough to score analytically."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.stats import norm

from forecasting.core.errors import InputError
from forecasting.core.request import build_request
from forecasting.evaluation.monitoring.api import score
from forecasting.operations.api import forecast
from forecasting.operations.store import Store
from forecasting.storage.records import CURVE_LEVELS, ForecastRecord

ZONE = "Europe/London"


@pytest.fixture
def data():
    """100 + the day of the month + 0 to 23 by the clock's hour. The clock changes on the 30th."""
    times = pd.date_range("2025-03-01", "2025-04-01", freq="h", tz=ZONE, inclusive="left")
    profile = np.random.default_rng(0).permutation(24)[times.hour]
    return pd.DataFrame({"feeder": "<a>", "time": times, "load": 100.0 + times.day + profile})


@pytest.fixture
def store(data, tmp_path):
    store = Store.create(tmp_path / "store")
    store.get_directory("<a>").mkdir()
    store.get_directory("removed").mkdir()

    def add_record(day, error=None, fallback="", limit=None, probability=None):
        rows = data[data["time"].dt.day == day]
        tables, times, curve = {"status": {"fallback": fallback}}, None, None
        if error is not None:
            times = rows["time"].dt.as_unit("ns").astype("int64").to_numpy()
            curve = rows[["load"]].to_numpy() + error + norm.ppf(CURVE_LEVELS)
            tables["overload"] = {"direction": "import", "limit": limit, "probability": probability}
            peaks = rows["load"].max() + np.array([2 * error, 9])
            tables["peak_size"] = {"quantile": np.array([0.5, 0.9]), "load": peaks}
        record = ForecastRecord(feeder="<a>", source="", tables=tables, times=times, curve=curve)
        store.get_archive("<a>").add_record(record, build_request(date(2025, 3, day), ZONE))

    add_record(26, fallback="no forecast")
    add_record(27, 0, limit=140.0, probability=0.9)  # true positive
    add_record(28, 1, limit=150.0, probability=0.2)  # false negative
    add_record(29, -1, "no weather", limit=160.0, probability=0.7)  # false positive
    add_record(31, 2, limit=160.0, probability=0.1)
    add_record(31, 0, limit=160.0, probability=0.1)  # a rerun after the day ended
    return store.root


def test_score_matches_analytic_values(data, store):
    result = score(data, store=store, alarm_probability=0.5)
    row = result.scores.iloc[0]
    assert (row["days"], row["missing"], row["fallback_share"]) == (4, 1, 0.25)
    assert (row["mae"], row["cover50"], row["cover90"]) == pytest.approx((1, 0.25, 0.75))
    assert (row["bias"], row["peak_bias"], row["peak_mae"]) == pytest.approx((0.5, 1, 2))
    assert row["skill"] == pytest.approx(1 - 1 / 7)  # A week earlier by the clock is 7 lower.
    z = np.array([0, 1, 1, 2])
    expected_crps = z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi)
    assert row["crps"] == pytest.approx(expected_crps.mean(), rel=0.02)
    assert (row["overloads"], row["missed_overloads"], row["false_alarms"]) == (2, 1, 1)
    assert result.summary["feeders_without_data"] == 1
    assert score(data, store=store).summary["missed_overloads"] == 0
    assert score(data, store=store, since="2025-03-29").scores["days"].tolist() == [2]


@pytest.mark.parametrize("day_count", [2, 40])
def test_score_is_unchanged_by_finer_readings_on_later_days(data, store, day_count):
    start = pd.Timestamp("2025-04-01", tz=ZONE)
    times = pd.date_range(start, periods=48 * day_count, freq="30min")
    load = np.random.default_rng(1).uniform(130, 150, len(times))
    extended = pd.concat([data, pd.DataFrame({"feeder": "<a>", "time": times, "load": load})])
    actual, expected = score(extended, store=store), score(data, store=store)
    for name, table in expected.tables.items():
        assert_frame_equal(actual.tables[name], table)


def test_score_uses_resolution_of_each_forecast(data, tmp_path):
    times = pd.date_range("2025-04-01", "2025-05-01", freq="30min", tz=ZONE, inclusive="left")
    load = np.random.default_rng(1).uniform(130, 150, len(times))
    extended = pd.concat([data, pd.DataFrame({"feeder": "<a>", "time": times, "load": load})])
    for day in ("2025-03-25", "2025-04-30"):
        forecast(extended, day=day, model="naive", store=tmp_path / "store")
    assert score(extended, store=tmp_path / "store").daily["readings"].tolist() == [24, 48]


def test_score_counts_no_false_alarm_on_incomplete_day(data, store):
    result = score(data[data["time"] < "2025-03-29 12:00"], store=store)
    assert result.daily["readings"].tolist() == [0, 24, 24, 12, 0]
    assert result.summary["false_alarms"] == 0


def test_score_ignores_meter_spike(data, store):
    data.loc[data["time"] == "2025-03-31 12:00", "load"] *= 1000
    result = score(data, store=store)
    assert (result.daily["readings"].iloc[-1], result.summary["overloads"]) == (23, 2)


def test_score_command_keeps_real_overload_and_excludes_outage(cli, data, store, tmp_path):
    data.loc[data["time"] == "2025-03-31 12:00", "load"] *= 10
    data.to_parquet(tmp_path / "load.parquet")
    events = tmp_path / "events.csv"
    events.write_text(
        "feeder,start,end,kind\n"
        "<a>,2025-03-31 12:00,2025-03-31 13:00,real\n"
        "*,2025-03-27 00:00,2025-03-27 02:30,outage\n"
    )
    output_directory = tmp_path / "out"
    cli(
        "score",
        tmp_path / "load.parquet",
        "--store",
        store,
        "--events",
        events,
        "--out",
        output_directory,
    )
    assert pd.read_csv(output_directory / "daily.csv")["readings"].tolist() == [0, 21, 24, 24, 24]
    assert pd.read_csv(output_directory / "alarms.csv")["happened"].iloc[-1]


def test_score_command_lists_damaged_record_and_scores_the_rest(cli, data, store, tmp_path):
    next(store.glob("*/*/forecasts/2025-03-27*")).write_bytes(b"")
    data.to_parquet(tmp_path / "load.parquet")
    output_directory = tmp_path / "out"
    assert (
        cli(
            "score", tmp_path / "load.parquet", "--store", store, "--out", output_directory
        ).exit_code
        == 0
    )
    assert "is damaged" in pd.read_csv(output_directory / "problems.csv")["problem"][0]
    assert pd.read_csv(output_directory / "scores.csv")["days"].tolist() == [3]
    summary = json.loads((output_directory / "run.json").read_text())["summary"]
    assert (summary["overloads"], summary["false_alarms"]) == (1, 2)
    assert "&lt;a&gt;" in (output_directory / "report.html").read_text(encoding="utf-8")


def test_score_raises_when_no_forecast_is_scorable(data, store, tmp_path):
    with pytest.raises(InputError, match="is not a store"):
        score(data, store=tmp_path)
    with pytest.raises(InputError, match="Check the feeders' names"):
        score(data.assign(feeder="b"), store=store)
    half_hourly = pd.concat([data, data.assign(time=data["time"] + pd.Timedelta(minutes=30))])
    with pytest.raises(InputError, match="intervals are not those of the readings"):
        score(half_hourly, store=store)
