"""Intraday forecasts through the public functions."""

import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest

from forecasting import backtest, compare, forecast, score
from forecasting.core.errors import InputError
from forecasting.core.request import build_request
from forecasting.core.settings import IssueOptions
from forecasting.datasets.simulation import simulate_feeders
from forecasting.operations.archive import RecordKey
from forecasting.operations.config import RunConfig
from forecasting.operations.recalibration import select_past_records
from forecasting.reports.backtest import render_backtest_report
from forecasting.reports.forecast import render_forecast_report

ZONE, DAY = "Europe/London", "2025-01-10"
NOON = pd.Timestamp(f"{DAY} 12:00", tz=ZONE)
INTRADAY = {"timezone": ZONE, "day": DAY, "horizon": 0, "issue_time": "12:00"}
BASELINE = INTRADAY | {"model": "recent"}


def select_day_load(feeder):
    return feeder.set_index("time")["load"].tz_convert(ZONE).loc[DAY]


@pytest.fixture(scope="module")
def morning_store(feeder, tmp_path_factory):
    """A store with only the default model that was fitted at 06:00 on `DAY` for the next day."""
    path = tmp_path_factory.mktemp("morning")
    forecast(feeder, timezone=ZONE, day="2025-01-11", issue_time="06:00", store=path)
    return path


@pytest.fixture
def store(morning_store, tmp_path):
    return shutil.copytree(morning_store, tmp_path / "store")


def test_forecast_describes_whole_day_from_day_ahead_model(feeder, store):
    morning = select_day_load(feeder).iloc[:12]
    limits = pd.DataFrame({"feeder": feeder["feeder"][:1], "limit": morning.max() - 0.01})
    result = forecast(feeder, store=store, limits=limits, paths=3, **INTRADAY)
    assert (result.fits, result.status["fallback"].item()) == (0, "")
    assert list(result.quantiles["time"].unique()) == list(
        pd.date_range(NOON, periods=12, freq="h")
    )
    assert result.overload["probability"].item() == 1
    assert len(result.peak_time) == 24
    assert result.peak_time["probability"].sum() == pytest.approx(1)
    assert result.peak_size["load"].min() >= morning.max()
    paths = result.paths["load"].to_numpy().reshape(3, 24)
    np.testing.assert_allclose(paths[:, :12], np.tile(morning, (3, 1)))
    parts = result.explanation.drop(columns=["feeder", "time", "median"]).sum(axis=1)
    np.testing.assert_allclose(parts, result.quantiles.query("quantile == 0.5")["load"])
    assert "Intraday forecast" in render_forecast_report(result)


@pytest.mark.parametrize(
    ("options", "first_hour"),
    [
        ({"issue_time": "06:00"}, 6),
        ({"issue_time": "23:45"}, 23),
        ({"data_delay": 3}, 12),
        ({"horizon_days": 2}, 12),
    ],
)
def test_forecast_needs_no_fit_at_any_issue_time(feeder, store, options, first_hour):
    result = forecast(feeder, store=store, **INTRADAY | options)
    assert result.fits == 0
    assert result.quantiles["time"].min() == NOON.replace(hour=first_hour)


def test_forecast_refits_when_stored_model_has_later_load(feeder, store):
    assert forecast(feeder, store=store, **INTRADAY | {"issue_time": "05:00"}).fits == 1


def test_forecast_fits_once_for_all_later_issue_times(feeder, tmp_path):
    runs = [{"issue_time": "00:00"}, {}, {"day": "2025-01-11", "issue_time": "01:30"}]
    options = BASELINE | {"store": tmp_path, "data_delay": 2}
    assert [forecast(feeder, **options | run).fits for run in runs] == [1, 0, 0]


@pytest.mark.parametrize(("model", "delay"), [("default", 0), ("recent", 3), ("naive", 14)])
def test_forecast_ignores_everything_after_issue_time(feeder, model, delay):
    weather = feeder[["time", "temperature"]]
    weather = weather.assign(issued_at=weather["time"] - pd.Timedelta(days=2))
    late = weather.assign(temperature=weather["temperature"] + 9, issued_at=NOON.replace(minute=1))
    load = feeder[["feeder", "time", "load"]]
    is_known = load["time"] < NOON - pd.Timedelta(hours=delay)
    changed = load.assign(load=load["load"].where(is_known, 3 * load["load"]))
    options = INTRADAY | {"data_delay": delay, "paths": 2}
    options |= {} if model == "default" else {"model": model}
    expected = forecast(load, weather=weather, **options)
    actual = forecast(changed, weather=pd.concat([weather, late]), **options)
    assert len(expected.quantiles)
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(actual.tables[name], table, check_exact=True)


def test_forecast_uses_newer_weather_vintage_without_fit(feeder, tmp_path):
    load, observed = feeder[["feeder", "time", "load"]], feeder[["time", "temperature"]]
    midnight = observed["time"].dt.tz_convert(ZONE).dt.normalize()
    early = observed.assign(issued_at=midnight - pd.Timedelta(days=2))
    late = observed.assign(temperature=observed["temperature"] - 6, issued_at=midnight)
    options = {"weather": pd.concat([early, late]), "store": tmp_path}
    forecast(load, **INTRADAY | options | {"horizon": 1, "issue_time": "06:00"})
    updated = forecast(load, **INTRADAY | options)
    outdated = forecast(load, **INTRADAY | options | {"weather": early})
    assert (updated.fits, updated.status["fallback"].item()) == (0, "")
    assert not np.allclose(updated.explanation["weather"], outdated.explanation["weather"])


def test_forecast_reports_late_readings_and_leaves_them_uncertain(feeder):
    result = forecast(feeder[feeder["time"] < NOON.replace(hour=8)], **BASELINE)
    assert "last 4 hours" in result.status["reason"].item()
    assert result.quantiles["time"].min() == NOON
    assert (result.fan["p95"] > result.fan["p05"]).tolist() == [False] * 8 + [True] * 16


def test_forecast_excludes_meter_spike_from_peak(feeder):
    spiked = feeder.assign(load=feeder["load"].mask(feeder["time"] == NOON.replace(hour=9), 1e7))
    assert forecast(spiked, **BASELINE).peak_size["load"].max() < 2 * feeder["load"].max()


@pytest.mark.parametrize(
    ("day", "issue_time", "elapsed_count", "interval_count"),
    [
        ("2024-10-27", "01:00", 1, 25),
        ("2024-10-27", "12:00", 13, 25),
        ("2024-03-31", "01:30", 1, 23),
        ("2024-03-31", "12:00", 11, 23),
    ],
)
def test_forecast_handles_clock_change(day, issue_time, elapsed_count, interval_count):
    load = simulate_feeders(1, days=20, minutes=60)[["load"]].dropna()
    end = pd.Timestamp(f"{day} 23:00", tz=ZONE)
    load["time"] = pd.date_range(end=end, periods=len(load), freq="h")
    result = forecast(load, **BASELINE | {"day": day, "issue_time": issue_time})
    today = load.tail(interval_count)
    assert list(result.quantiles["time"].unique()) == list(today["time"][elapsed_count:])
    np.testing.assert_allclose(result.fan["p05"][:elapsed_count], today["load"][:elapsed_count])


@pytest.mark.parametrize(
    "options", [{"day": "today"}, {"day": "today", "horizon": 1}, {"horizon": 0}]
)
def test_forecast_defaults_issue_time_to_last_reading(feeder, monkeypatch, options):
    monkeypatch.setattr(RunConfig, "get_current_time", lambda self: NOON.replace(minute=20))
    result = forecast(feeder[feeder["time"] < NOON], timezone=ZONE, model="recent", **options)
    assert result.status["issued_at"].item() == result.quantiles["time"].min() == NOON


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"issue_time": "24:00"}, "--issue-time is 24:00"),
        ({"issue_time": None}, "readings are complete"),
        ({"day": "today", "horizon": 2}, "means --horizon 0"),
        ({"horizon": -1}, "from 0 to 7"),
    ],
)
def test_forecast_raises_for_invalid_intraday_options(feeder, options, message):
    with pytest.raises(InputError, match=message):
        forecast(feeder, **BASELINE | options)


def test_backtest_and_compare_score_only_remaining_intervals(feeder):
    options = {"timezone": ZONE, "first_day": DAY, "days": 2, "horizon": 0, "issue_time": "18:00"}
    result = backtest(feeder, model="recent", **options)
    scored = result.fan.dropna(subset="actual")
    assert scored["time"].dt.hour.tolist() == [*range(18, 24)] * 2
    assert result.fan["peaked"].sum() == 2
    assert feeder["feeder"][0] in render_backtest_report(result)
    scores = compare(feeder, models=["recent", "naive"], reference="naive", **options).scores
    assert scores["intervals"].tolist() == [12, 12]
    expected = (scored["actual"] - scored["p50"]).abs().mean()
    assert scores.set_index("model")["mae"]["recent"] == pytest.approx(expected)


def test_score_reports_each_issue_time(feeder, tmp_path):
    runs = [(0, "00:00"), (0, "12:00"), (0, "23:00"), (1, "00:00"), (1, "06:00"), (1, "24:00")]
    errors = []
    for horizon, issue_time in runs:
        options = {"horizon": horizon, "issue_time": issue_time, "store": tmp_path}
        median = forecast(feeder, **BASELINE | options).quantiles.query("quantile == 0.5")
        errors.append((median.set_index("time")["load"] - select_day_load(feeder)).abs().mean())
    result = score(feeder, store=tmp_path, timezone=ZONE)
    assert list(zip(result.scores["horizon"], result.scores["issue_time"], strict=True)) == runs
    assert result.daily["readings"].tolist() == [24, 12, 1, 24, 24, 24]
    np.testing.assert_allclose(result.scores["mae"], errors)


def test_forecast_recalibrates_only_from_like_issue_time(feeder, tmp_path):
    options = BASELINE | {"refit_days": 1}
    expected = forecast(feeder, **options).quantiles
    for issue_time, is_recalibrated in (("02:00", False), ("11:00", True)):
        store = tmp_path / issue_time[:2]
        forecast(feeder, store=store, **options | {"day": "2025-01-09", "issue_time": issue_time})
        actual = forecast(feeder, store=store, **options).quantiles
        assert actual.equals(expected) != is_recalibrated


@pytest.mark.parametrize(("is_explicit", "expected"), [(True, ["a"]), (False, ["a", "c"])])
def test_select_past_records_bounds_only_explicit_issue_time(is_explicit, expected):
    issued = {
        RecordKey(date(2025, 1, 8), 1, 420): "a",
        RecordKey(date(2025, 1, 8), 1, 1380): "b",
        RecordKey(date(2025, 1, 9), 1, 1380): "c",
        RecordKey(date(2025, 1, 9), 0, 360): "d",
    }
    request = build_request(date(2025, 1, 10), ZONE, IssueOptions("06:00"))
    paths = select_past_records(issued, request, is_issue_time_explicit=is_explicit)
    assert sorted(paths.values()) == expected
