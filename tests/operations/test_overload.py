"""Overload risk against normal theory, and the tables that a run adds to the quantiles."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from forecasting.core.errors import InputError
from forecasting.core.request import build_request
from forecasting.core.series import FeederSeries
from forecasting.core.snapshot import build_snapshot
from forecasting.evaluation.backtest import backtest
from forecasting.evaluation.monitoring.api import score
from forecasting.operations.api import explain, forecast
from forecasting.operations.limits.limit import Limit, LimitSchedule, build_schedules
from forecasting.operations.limits.overload import OverloadRisk
from forecasting.operations.limits.tables import build_overload_tables
from forecasting.predictive.forecast import FeederForecast
from forecasting.predictive.quantiles import NORMAL_SCORE_GRID, QuantileCurves

TIMES = pd.date_range("2025-01-15", periods=48, freq="30min", tz="UTC")
MEANS = np.where((TIMES.hour == 17) | (TIMES.hour == 18), 100.0, 50.0)


def build_normal_day(means=MEANS, scale=10, **attributes):
    """Return the forecast of a day of independent normal intervals."""
    marginals = QuantileCurves(means[:, None] + scale * NORMAL_SCORE_GRID)
    return FeederForecast(times=TIMES, marginals=marginals, correlation=np.eye(48), **attributes)


def assess_normal_day(direction, size, means=MEANS, scale=10):
    """Return the overload row of such a day, whose previous day's load was `means`."""
    start = TIMES[0] - pd.Timedelta(days=1)
    series = FeederSeries(name="a", start=start, interval_minutes=30, load=means)
    snapshot = build_snapshot(series, build_request(TIMES[0].date(), "UTC"))
    schedules = build_schedules([Limit(direction=direction, size=size)], TIMES)
    tables = build_overload_tables(build_normal_day(means, scale), schedules, snapshot, 0.95)
    return next(pd.DataFrame(tables["overload"]).itertuples())


def build_risk(day_forecast, sizes, direction="import"):
    schedule = LimitSchedule(direction=direction, rating="normal", sizes=np.full(48, sizes, float))
    return OverloadRisk(day_forecast, schedule)


@pytest.mark.parametrize(("direction", "sign"), [("import", 1), ("export", -1)])
def test_overload_row_matches_normal_theory(direction, sign):
    risk, z = assess_normal_day(direction, 110, sign * MEANS), (110 - MEANS) / 10
    assert risk.probability == pytest.approx(1 - stats.norm.cdf(z).prod(), abs=0.04)
    excess = 10 * (stats.norm.pdf(z) - z * stats.norm.sf(z))
    assert risk.expected_energy == pytest.approx(excess.sum() / 2, rel=0.01)
    assert (risk.window_start, risk.window_end) == (TIMES[34].value, TIMES[38].value)
    assert risk.median_peak == pytest.approx(100 + 10 * stats.norm.ppf(0.5**0.25), abs=1)


@pytest.mark.parametrize(("direction", "sign"), [("import", 1), ("export", -1)])
def test_each_interval_is_judged_against_its_own_limit(direction, sign):
    sizes = np.select([TIMES.hour < 2, TIMES.hour > 12], [60, 125], np.inf)
    risk = build_risk(build_normal_day(sign * MEANS), sizes, direction)
    expected = stats.norm.sf(sizes, MEANS, 10)
    np.testing.assert_allclose(risk.interval_probabilities, expected, atol=1e-9)
    assert risk.probability == pytest.approx(1 - (1 - expected).prod(), abs=0.03)
    assert sizes[risk.likeliest_index] == 60
    assert stats.norm.cdf(sizes + risk.compute_peak_excess(), MEANS, 10).prod() == (
        pytest.approx(0.5, abs=0.03)
    )
    assert stats.norm.cdf(sizes * risk.compute_peak_percent() / 100, MEANS, 10).prod() == (
        pytest.approx(0.5, abs=0.03)
    )


@pytest.mark.parametrize(("direction", "sign"), [("import", 1), ("export", -1)])
@pytest.mark.parametrize("confidence", [0.5, 0.95])
def test_windows_match_normal_theory(direction, sign, confidence):
    means = np.select([TIMES.hour == 1, TIMES.hour.isin([17, 18])], [95.0, 160.0], 40.0)
    risk = build_risk(build_normal_day(sign * means), 100, direction)
    night, evening = risk.list_windows(confidence)
    assert (night.intervals, evening.intervals) == (slice(2, 4), slice(34, 38))
    assert night.probability == pytest.approx(1 - stats.norm.cdf(0.5) ** 2, abs=0.03)
    assert night.power == pytest.approx(stats.norm.ppf(confidence ** (1 / 2), -5, 10), abs=1.5)
    assert evening.probability == pytest.approx(1)
    assert evening.power == pytest.approx(stats.norm.ppf(confidence ** (1 / 4), 60, 10), abs=1.5)
    # The sum of four independent excesses, each for half an hour.
    assert evening.energy == pytest.approx(stats.norm.ppf(confidence, 120, 10), abs=1.5)


@pytest.mark.parametrize(
    ("indices", "elapsed_count", "expected"),
    [
        ([], 0, []),
        ([0, 2, 5, 47], 0, [(0, 3), (5, 6), (47, 48)]),
        ([4, 5, 6], 5, [(4, 5), (5, 7)]),
    ],
)
def test_windows_bridge_short_gaps_and_split_at_issue_time(indices, elapsed_count, expected):
    means = np.where(np.isin(range(48), indices), 150.0, 0.0)
    windows = build_risk(build_normal_day(means, elapsed_count=elapsed_count), 100).list_windows(
        0.9
    )
    assert [(window.intervals.start, window.intervals.stop) for window in windows] == expected


@pytest.mark.parametrize("size", [60, 100, 125, 135, 145])
def test_daily_probability_is_at_least_that_of_one_interval(size):
    interval_probability = stats.norm.sf(size, 100, 10)
    assert assess_normal_day("import", size).probability >= interval_probability * (1 - 1e-6)
    assert assess_normal_day("export", size, -MEANS).probability >= interval_probability * (
        1 - 1e-6
    )


def test_overload_row_gives_zero_for_load_equal_to_limit():
    risk = assess_normal_day("export", 0, np.zeros(48), scale=0)
    assert risk.probability < 1e-6
    assert pd.isna(pd.Timestamp(risk.window_start))


@pytest.mark.parametrize(
    ("direction", "size", "expects_warning"),
    [
        ("import", 0.12, True),
        ("import", 120_000, True),
        ("import", 500, False),
        ("export", 0.05, True),
        ("export", 2, False),
        ("export", 0, False),
    ],
)
def test_overload_row_warns_for_limit_on_another_scale(direction, size, expects_warning):
    assert bool(assess_normal_day(direction, size).warning) == expects_warning


@pytest.fixture(scope="module")
def fleet(feeder):
    return pd.concat([feeder.assign(feeder=name) for name in ("007", "a", "b", "c")])


def test_forecast_reports_every_mismatch_of_limits_and_feeders(fleet):
    limits = pd.DataFrame(
        {
            "feeder": ["7", "a", "a", "b", "c"],
            "limit": [300, 300, -50, 300, 3e5],
            "valid_to": [None, None, None, "2024-01-01", None],
        }
    )
    result = forecast(fleet, limits=limits, model="analogue")
    assert result.overload[["feeder", "direction", "limit"]].to_numpy().tolist() == [
        ["a", "import", 300],
        ["a", "export", 50],
    ]
    problems = dict(result.limit_problems.to_numpy())
    assert problems.pop("007") == "No limit. The limits have the similar name '7'."
    assert problems.pop("b") == "No limit is valid on 2025-01-15."
    assert "same unit" in problems.pop("c")
    assert problems == {"7": "The load has no such feeder."}


def test_backtest_reports_whether_limit_was_exceeded(feeder):
    load = feeder.set_index("time")["load"]
    peaks = load["2025-01-08":"2025-01-13"].resample("D").max()
    gap = feeder["time"].between("2025-01-14 02:00Z", "2025-01-14 05:00Z")
    result = backtest(
        feeder[~gap],
        limits=pd.DataFrame({"feeder": feeder["feeder"][:1], "limit": peaks.median()}),
        first_day=date(2025, 1, 8),
        days=7,
        model="analogue",
    )
    np.testing.assert_equal(
        result.overload["passed"].to_numpy(), [*(peaks > peaks.median()), np.nan]
    )


@pytest.mark.parametrize("model", ["default", "analogue"])
def test_paths_peak_size_and_overload_tables_agree(feeder, model):
    limit = feeder["load"].dropna().iloc[-7 * 24 :].quantile(0.97)
    limits = pd.DataFrame({"feeder": feeder["feeder"][:1], "limit": limit})
    levels = tuple(np.arange(1, 100) / 100)
    result = forecast(feeder, limits=limits, model=model, paths=4000, quantiles=levels)
    paths = result.paths.pivot(index="scenario", columns="time", values="load")
    excess, probability = (paths - limit).clip(lower=0), result.overload["probability"].item()
    assert 0.05 < probability < 0.99
    assert excess.any(axis=1).mean() == pytest.approx(probability, abs=0.002)
    assert (result.peak_size["load"] > limit).mean() == pytest.approx(probability, abs=0.011)
    export_peak = np.quantile(-paths.min(axis=1), levels)
    np.testing.assert_allclose(result.export_peak["load"], export_peak, rtol=0.005)
    intervals = result.overload_intervals
    np.testing.assert_allclose(intervals["probability"], (excess > 0).mean(), atol=0.04)
    window = result.overload_windows.sort_values("probability").iloc[-1]
    inside = excess.loc[:, (excess.columns >= window["start"]) & (excess.columns < window["end"])]
    assert inside.any(axis=1).mean() == pytest.approx(window["probability"], abs=0.03)
    assert (inside.max(axis=1) <= window["power"]).mean() == pytest.approx(0.95, abs=0.02)
    assert (inside.sum(axis=1) <= window["energy"]).mean() == pytest.approx(0.95, abs=0.02)


def test_backtest_and_score_judge_each_rating_by_interval(feeder, tmp_path):
    load = feeder.set_index("time")["load"].loc["2025-01-13"]
    night_limit = load.iloc[2:5].min() - 1
    limits = pd.DataFrame(
        {
            "feeder": feeder["feeder"].iloc[0],
            "limit (kW)": [2 * load.max(), night_limit, load.iloc[2:5].max() + 1],
            "rating": ["normal", "normal", "emergency"],
            "valid_from": [None, "02:00", "02:00"],
            "valid_to": [None, "05:00", "05:00"],
        }
    )
    options = {"limits": limits, "model": "analogue", "load_unit": "kW"}
    result = backtest(feeder, first_day=date(2025, 1, 13), days=1, **options)
    expected = [["normal", "kW", night_limit, 1], ["emergency", "kW", limits.iloc[2, 1], 0]]
    assert result.overload[["rating", "unit", "limit", "passed"]].to_numpy().tolist() == expected
    intervals = result.overload_intervals
    assert intervals["rating"].tolist() == ["normal"] * 24 + ["emergency"] * 3
    assert intervals.loc[intervals["passed"] == 1, "time"].dt.hour.tolist() == [2, 3, 4]
    window, excess = result.overload_windows.iloc[0], load.iloc[2:5] - night_limit
    assert (window["start"].hour, window["end"].hour) == (2, 5)
    assert window[["actual_power", "actual_energy"]].tolist() == [excess.max(), excess.sum()]

    forecast(feeder, day="2025-01-13", store=tmp_path, **options)
    alarms = score(feeder, store=tmp_path).alarms
    assert alarms[["rating", "happened"]].to_numpy().tolist() == [
        ["normal", True],
        ["emergency", False],
    ]


def test_intraday_window_before_issue_time_has_measured_excess(feeder):
    load = feeder.set_index("time")["load"].loc["2025-01-13"].iloc[:12]
    limits = pd.DataFrame({"feeder": feeder["feeder"][:1], "limit": load.max() - 1})
    result = forecast(
        feeder, limits=limits, model="analogue", day="2025-01-13", horizon=0, issue_time="12:00"
    )
    assert (
        result.overload_intervals["probability"][:12].tolist() == (load > load.max() - 1).tolist()
    )
    window = result.overload_windows.iloc[0]
    assert window[["probability", "power"]].tolist() == pytest.approx([1, 1])


@pytest.mark.parametrize("confidence", [0, 1, 95])
def test_forecast_raises_for_invalid_confidence(feeder, confidence):
    with pytest.raises(InputError, match="--confidence must be"):
        forecast(feeder, confidence=confidence)


def test_paths_are_seeded_match_quantiles_and_differ_between_feeders(fleet):
    def sample_paths(**options):
        result = forecast(fleet[fleet["feeder"] > "a"], model="analogue", paths=2000, **options)
        return result, result.paths.pivot(index="scenario", columns=["feeder", "time"])["load"]

    (result, first), (_, repeated), (_, other) = (
        sample_paths(),
        sample_paths(),
        sample_paths(seed=1),
    )
    assert first.equals(repeated)
    assert not first.equals(other)
    is_below = first <= result.fan.set_index(["feeder", "time"])["p75"]
    np.testing.assert_allclose(is_below.mean(), 0.75, atol=0.03)
    assert abs(first["b"].sum(axis=1).corr(first["c"].sum(axis=1))) < 0.1


def test_explain_sums_to_median_and_attributes_cold_to_weather(feeder):
    colder = feeder["temperature"] - 4 * feeder["load"].isna()
    reference, cold = explain(feeder), explain(feeder.assign(temperature=colder))
    parts = ["calendar", "weather", "recent_load"]
    np.testing.assert_allclose(cold[parts].sum(axis=1), cold["median"])
    change = (cold[parts] - reference[parts]).mean()
    assert change["weather"] > 3 * change[["calendar", "recent_load"]].abs().max()


def test_explain_raises_for_baseline(feeder):
    with pytest.raises(InputError, match="Only the default model"):
        explain(feeder, model="naive")


@pytest.mark.parametrize(("load_unit", "probabilities"), [(None, []), ("MW", [0])])
def test_forecast_gives_probability_for_distant_limit_only_when_units_are_stated(
    feeder, load_unit, probabilities, tmp_path
):
    limits = pd.DataFrame({"feeder": feeder["feeder"][:1], "limit (MW)": 3e5})
    result = forecast(feeder, limits=limits, model="recent", load_unit=load_unit, store=tmp_path)
    assert result.overload["probability"].round(3).tolist() == probabilities
    assert ["same unit" in problem for problem in result.limit_problems["problem"]] == [True]
