"""A backtest gives the same forecasts as a sequence of live runs."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from forecasting.core.errors import InputError
from forecasting.datasets.simulation import simulate_feeders
from forecasting.evaluation.backtest import backtest
from forecasting.evaluation.monitoring.api import score
from forecasting.operations.api import forecast
from forecasting.operations.config import prepare_run
from forecasting.operations.model_cache import ModelCache
from forecasting.operations.pipeline import forecast_request


@pytest.fixture(scope="module")
def data():
    return simulate_feeders(1, days=90, minutes=60)


@pytest.fixture(scope="module")
def result(data):
    return backtest(data, first_day="2025-01-03", days=12, refit_days=5, quantiles=[0.1, 0.9])


def select_day(result, day):
    table = result.quantiles
    return table[table["time"].dt.date == day].reset_index(drop=True)


def test_backtest_refits_every_refit_days(result):
    assert [day.day for day in result.status["fitted_for"]] == [3] * 5 + [8] * 5 + [13] * 2
    assert result.counts["fits"] == 3


def test_backtest_equals_live_forecast_on_first_day(data, result):
    live = forecast(data, day="2025-01-03", quantiles=[0.1, 0.9])
    assert_frame_equal(select_day(result, date(2025, 1, 3)), live.quantiles, check_exact=True)


def test_backtest_equals_forecast_from_truncated_data_with_same_fit(data, result):
    fleet, config, _ = prepare_run(data[data["time"] < "2025-01-07"], None, {})
    history, cache = fleet.feeders[0].read_history(), ModelCache(5)
    for request in config.build_requests([date(2025, 1, 3), date(2025, 1, 6)]):
        outcome = forecast_request(history, request, config.calendar, (), config.model, cache)
    assert cache.fit_count == 1
    expected = select_day(result, date(2025, 1, 6))["load"]
    np.testing.assert_array_equal(outcome.forecast.marginals.quantile([0.1, 0.9]).ravel(), expected)


def test_backtest_scores_match_readings(data, result):
    merged = result.fan.drop(columns="actual").merge(data[["time", "load"]], on="time")
    scores = result.scores.iloc[0]
    assert scores["mae"] == pytest.approx(np.abs(merged["load"] - merged["p50"]).mean())
    assert scores["cover90"] == np.mean(
        (merged["p05"] <= merged["load"]) & (merged["load"] <= merged["p95"])
    )
    assert 0.7 < scores["cover90"] < 1
    assert scores["bias"] == pytest.approx((merged["p50"] - merged["load"]).mean())
    peaks = merged.groupby(merged["time"].dt.date)["load"].max().to_numpy()
    assert scores["peak_mae"] == pytest.approx(np.abs(result.peak_fan["p50"] - peaks).mean())


def test_backtest_score_tables_equal_those_of_archived_live_run(data, tmp_path):
    limits = pd.DataFrame({"feeder": data["feeder"][:1], "limit": data["load"].quantile(0.99)})
    options = {"model": "recent", "issue_time": "06:00", "horizon_days": 2, "limits": limits}
    forecast(data, day="2025-01-10", store=tmp_path, **options)
    result = backtest(data, first_day="2025-01-10", days=1, **options)
    assert len(result.alarms) == len(result.scores) == 2
    for name, expected in score(data, store=tmp_path).tables.items():
        assert_frame_equal(result.tables[name], expected)


@pytest.mark.parametrize("factor", [0.8, 1.2])
def test_backtest_flags_step_of_20_percent_on_its_second_day(data, result, factor):
    stepped = data.assign(load=data["load"] * np.where(data["time"] >= "2025-01-10", factor, 1))
    changed = backtest(stepped, first_day="2025-01-03", days=12, refit_days=12, issue_time="06:00")
    assert changed.daily.query("drift")["day"].min() == date(2025, 1, 11)
    assert changed.scores["drift"].item()
    assert not result.daily["drift"].any()


def test_backtest_reports_progress_and_status_for_period_without_data(data):
    calls = []
    result = backtest(
        data, first_day="2001-01-01", days=3, progress=lambda *counts: calls.append(counts)
    )
    assert sorted(set(calls)) == [(0, 3), (1, 3), (2, 3), (3, 3)]
    assert result.status["fallback"].tolist() == ["no forecast"] * 3
    assert result.quantiles.empty
    assert isinstance(result.quantiles["time"].dtype, pd.DatetimeTZDtype)
    assert result.scores[["days", "missing"]].to_numpy().tolist() == [[0, 3]]


@pytest.mark.parametrize("first_day", ["2001-01-01", "2025-01-10"])
def test_backtest_without_windows_has_the_columns_of_one_with_windows(data, first_day):
    options = {"model": "recent", "days": 1}
    low, high = (
        pd.DataFrame({"feeder": data["feeder"][:1], "limit": factor * data["load"].mean()})
        for factor in (1, 20)
    )
    expected = backtest(data, first_day="2025-01-10", limits=low, **options)
    result = backtest(data, first_day=first_day, limits=high, **options)
    assert result.overload_windows.empty
    assert expected.overload_windows["actual_energy"].any()
    for name in ("fan", "peak_fan", "overload", "overload_intervals", "overload_windows"):
        assert list(result.tables[name]) == list(expected.tables[name]), name


def test_score_converts_flexibility_to_load_unit(data, tmp_path):
    forecast(data, day="2025-01-10", model="recent", store=tmp_path)
    events = pd.DataFrame(
        {"feeder": "*", "start": ["2025-01-10"], "end": "2025-01-11", "kind": "flexibility"}
    )
    expected = score(data, store=tmp_path, events=events.assign(amount=20))
    events["amount (MW)"] = 0.02
    result = score(data, store=tmp_path, events=events, load_unit="kW")
    assert_frame_equal(result.scores, expected.scores)
    with pytest.raises(InputError, match="Give it with --load-unit"):
        score(data, store=tmp_path, events=events)
