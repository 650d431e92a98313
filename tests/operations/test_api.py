"""A live forecast, through the public function."""

import time
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from forecasting.core.covariates import WEATHER_SPECS
from forecasting.core.errors import InputError
from forecasting.datasets.simulation import simulate_feeders
from forecasting.operations import pipeline
from forecasting.operations.api import forecast
from forecasting.operations.config import RunConfig

ZONE = "Europe/London"


@pytest.fixture(scope="module")
def reference(feeder):
    return forecast(feeder)


def test_forecast_defaults_to_day_after_last_reading(reference):
    row = reference.status.iloc[0]
    assert row["day"] == date(2025, 1, 15)
    assert row["issued_at"] == pd.Timestamp("2025-01-15", tz=ZONE)
    assert row["last_reading"] == pd.Timestamp("2025-01-14 23:00", tz=ZONE)
    assert (row["model"], row["fallback"], reference.ok) == ("default", "", True)
    wide = reference.quantiles.pivot(index="time", columns="quantile", values="load")
    assert list(wide.index) == list(pd.date_range("2025-01-15", periods=24, freq="h", tz=ZONE))
    assert (np.diff(wide, axis=1) > 0).all()


@pytest.mark.parametrize(
    ("options", "cutoff"),
    [
        ({}, "2025-01-10 00:00"),
        ({"issue_time": "06:00"}, "2025-01-09 06:00"),
        ({"issue_time": "06:00", "data_delay": 8, "horizon_days": 2}, "2025-01-08 22:00"),
    ],
)
def test_forecast_depends_only_on_load_before_cutoff(feeder, options, cutoff):
    cutoff = pd.Timestamp(cutoff, tz=ZONE)

    def run_with_changed_load(mask):
        load = feeder["load"].mask(mask, 1.3 * feeder["load"] + 7)
        return forecast(feeder.assign(load=load), day="2025-01-10", **options)

    original, future_changed = (
        run_with_changed_load(feeder["time"] < feeder["time"].min()),
        run_with_changed_load(feeder["time"] >= cutoff),
    )
    assert original.ok
    for name, table in original.tables.items():
        assert_frame_equal(future_changed.tables[name], table, check_exact=True)
    last_reading_changed = run_with_changed_load(feeder["time"] == cutoff - pd.Timedelta(hours=1))
    assert not last_reading_changed.quantiles.equals(original.quantiles)


@pytest.mark.parametrize("factor", [1e3, 1e-3])
def test_forecast_rescales_with_load_unit(feeder, reference, factor):
    scaled = forecast(feeder.assign(load=feeder["load"] * factor))
    np.testing.assert_allclose(scaled.quantiles["load"] / factor, reference.quantiles["load"], 1e-5)


@pytest.mark.parametrize(
    ("day", "interval_count"),
    [
        (date(2024, 3, 31), 46),
        (date(2024, 4, 7), 48),
        (date(2024, 10, 27), 50),
        (date(2024, 11, 3), 48),
    ],
)
def test_forecast_follows_local_clock_on_and_after_clock_change(day, interval_count):
    data = simulate_feeders(1, days=50, last_day=day)
    noise = np.random.default_rng(0).normal(0, 2, len(data))
    data["load"] = 100 + 50 * data["time"].dt.hour.isin([17, 18]) + noise
    median = forecast(data[["time", "load"]], day=day, quantiles=[0.5]).quantiles
    assert len(median) == interval_count
    assert (median["time"].diff().dropna() == pd.Timedelta(minutes=30)).all()
    # The evening step follows the local clock, not UTC.
    expected = 100 + 50 * median["time"].dt.hour.isin([17, 18])
    assert (median["load"] - expected).abs().max() < 20


@pytest.mark.parametrize("covariates", [(), *((name,) for name in WEATHER_SPECS)])
def test_forecast_accepts_any_subset_of_weather(feeder, covariates):
    result = forecast(feeder[["feeder", "time", "load", *covariates]], day="2025-01-14")
    actual = feeder.set_index("time")["load"].loc["2025-01-14"].to_numpy()
    assert result.status["fallback"].tolist() == [""]
    assert np.abs(result.fan["p50"] / actual - 1).mean() < 0.15


def test_forecast_predicts_negative_load():
    fleet = simulate_feeders(3, days=70, minutes=60, last_day=date(2024, 6, 20))
    solar = fleet[fleet["feeder"] == "solar_1"]
    sunniest = solar.loc[solar["load"].tail(24 * 8).idxmin(), "time"]
    fan = forecast(solar, day=sunniest.date()).fan.set_index("time")
    assert fan.loc[sunniest, "p75"] < 0 < fan["p05"].iloc[-4]


def test_forecast_isolates_failing_feeders(feeder, reference, monkeypatch):
    build_snapshot = pipeline.build_snapshot

    def build_snapshot_or_raise(series, *arguments):
        return 1 / 0 if series.name == "buggy" else build_snapshot(series, *arguments)

    monkeypatch.setattr(pipeline, "build_snapshot", build_snapshot_or_raise)
    ended = feeder.assign(feeder="ended", time=feeder["time"] - pd.Timedelta(days=364))
    empty = feeder.assign(feeder="empty", load=np.nan)
    result = forecast(pd.concat([feeder, ended, empty, feeder.assign(feeder="buggy")]))
    reasons = result.status.set_index("feeder")["reason"]
    assert "2024-01-16" in reasons["ended"]
    assert "no readings" in reasons["empty"]
    assert "ZeroDivisionError" in reasons["buggy"]
    assert (result.counts["missing"], result.ok) == (3, False)
    assert_frame_equal(result.quantiles, reference.quantiles)


def test_fan_recent_column_is_last_24_hours_before_cutoff(feeder):
    fan = forecast(feeder, day="2025-01-10", issue_time="06:00").fan
    recent_load = feeder.set_index("time")["load"].loc["2025-01-08 06:00":"2025-01-09 05:00"]
    np.testing.assert_array_equal(
        fan["recent"], recent_load.groupby(recent_load.index.hour).first()
    )


def test_forecast_keeps_issue_time_and_first_day_with_longer_horizon(feeder):
    one_day, three_days = (forecast(feeder, day="2025-01-10", horizon_days=days) for days in (1, 3))
    assert three_days.status["day"].tolist() == [date(2025, 1, day) for day in (10, 11, 12)]
    assert three_days.status["horizon"].tolist() == [1, 2, 3]
    assert three_days.status["issued_at"].nunique() == 1
    assert_frame_equal(
        three_days.quantiles.query("horizon == 1").drop(columns="horizon"), one_day.quantiles
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantile": [0.5]}, "Did you mean 'quantiles'"),
        ({"quantiles": [5, 95]}, "between 0 and 1"),
        ({"quantiles": [float("nan")]}, "between 0 and 1"),
        ({"refit_days": "often"}, "refit_days cannot be 'often'"),
        ({"day": "9999-12-31"}, "Cannot forecast 9999"),
        ({"horizon": 3, "horizon_days": 6}, "beyond 7 days"),
        ({"country": "Atlantis"}, "no known holidays"),
    ],
)
def test_forecast_raises_for_invalid_options(feeder, options, message):
    with pytest.raises(InputError, match=message):
        forecast(feeder, **options)


@pytest.fixture(params=["Etc/GMT-14", "Etc/GMT+12"])
def system_timezone(request):
    """At any time, the date in at least one of these zones differs from UTC's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield request.param
    time.tzset()


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs time.tzset")
@pytest.mark.parametrize("timezone", [None, "UTC"])
def test_forecast_resolves_tomorrow_by_system_clock_only_without_timezone(
    feeder, system_timezone, timezone
):
    naive = feeder.assign(time=feeder["time"].dt.tz_localize(None))
    result = forecast(naive, day="tomorrow", timezone=timezone, model="recent")
    expected = pd.Timestamp.now(timezone or system_timezone).date() + timedelta(days=1)
    assert result.status["day"].tolist() == [expected]


@pytest.mark.parametrize(
    ("now", "day", "stale_days"),
    [("2025-01-15 23:00", None, 0), ("2025-01-18", None, 3), ("2025-01-18", "2025-01-15", 0)],
)
def test_forecast_reports_stale_load_when_default_day_has_ended(
    feeder, monkeypatch, caplog, now, day, stale_days
):
    monkeypatch.setattr(RunConfig, "get_current_time", lambda _: pd.Timestamp(now, tz=ZONE))
    assert forecast(feeder, day=day, model="recent").stale_days == stale_days
    assert ("stale" in caplog.text) == bool(stale_days)


def test_forecast_returns_same_quantiles_when_store_cannot_be_created(feeder, tmp_path):
    (tmp_path / "file").touch()
    result = forecast(feeder, model="recent", store=tmp_path / "file/store")
    assert_frame_equal(result.quantiles, forecast(feeder, model="recent").quantiles)
    assert (result.unsaved, result.ok) == (1, False)
    assert "without the store" in result.status["reason"][0]


def test_forecast_resolves_tomorrow_in_feeder_timezone(feeder):
    ahead, behind = (
        forecast(feeder, day="tomorrow", timezone=zone, model="recent").status["day"].item()
        for zone in ("Etc/GMT-12", "Etc/GMT+12")
    )
    assert ahead - behind == timedelta(days=1)
    assert behind >= date.today()
