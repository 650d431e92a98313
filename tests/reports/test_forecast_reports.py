"""The content and order of the forecast and backtest reports."""

import json
import re
from dataclasses import replace
from datetime import date
from html import unescape
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from forecasting.datasets.simulation import simulate_feeders
from forecasting.evaluation.backtest import backtest
from forecasting.evaluation.monitoring.api import score
from forecasting.models.single_stage import SingleStageForecaster
from forecasting.operations.api import forecast
from forecasting.operations.effects import build_effect_rows
from forecasting.regression.engines import fit_model
from forecasting.regression.model import Model
from forecasting.reports.backtest import render_backtest_report
from forecasting.reports.diagnostics import build_peak_time_grid
from forecasting.reports.dispatch import report
from forecasting.reports.forecast import render_forecast_report
from forecasting.reports.network import build_trees
from forecasting.reports.risks import (
    count_alarms,
    format_energy,
    format_probability,
    format_quantity,
    list_grades,
)

MARKUP_NAME = "</script><img src=x>'\""


@pytest.fixture(scope="module")
def feeder():
    return simulate_feeders(1, days=60, minutes=60)


def list_card_titles(html):
    return [unescape(name) for name in re.findall(r"<h3>(.*?)</h3>", html)]


def read_card(html):
    """Return the text and the chart of the first card."""
    card = re.search(r"<article.*?</article>", html, re.DOTALL)[0]
    text = re.sub(r"<[^>]*>", " ", re.sub(r"</?b\b[^>]*>", "", card))
    return " ".join(unescape(text).split()), json.loads(re.search("data-fan='(.*?)'", card)[1])


@pytest.mark.parametrize("horizon_days", [1, 2])
def test_forecast_report_lists_missing_feeders_then_ranks_by_risk(feeder, horizon_days):
    names, peak = ["a safe", "b unrated", MARKUP_NAME, "d full"], feeder["load"].tail(100).max()
    fleet = [feeder.assign(feeder=name) for name in names] + [feeder[:1].assign(feeder="e dead")]
    limits = pd.DataFrame({"feeder": names, "limit": peak * np.array([3, np.nan, 1, 0.5])})
    result = forecast(pd.concat(fleet), limits=limits, model="analogue", horizon_days=horizon_days)
    html = render_forecast_report(result)
    assert html.index("e dead") < html.index("b unrated") < html.index("d full")
    assert list_card_titles(html) == ["d full", MARKUP_NAME, "a safe", "b unrated"]
    assert "<img src=x" not in html


def test_forecast_report_omits_peak_time_for_chaotic_feeder(feeder):
    result = forecast(feeder, model="analogue")
    flagged = replace(result, status=result.status.assign(chaotic=True))
    assert "most likely at" in render_forecast_report(result)
    assert "most likely at" not in render_forecast_report(flagged)
    assert ">chaotic<" in render_forecast_report(flagged)


def test_format_probability_never_rounds_to_certainty():
    texts = [format_probability(probability) for probability in (0, 0.004, 0.0999, 0.5, 0.996)]
    assert texts == ["<0.1%", "0.4%", "10%", "50%", ">99%"]


def test_format_quantity_keeps_unit_sign_and_significant_digits():
    assert format_quantity(12345.6, "kW") == "12,346 kW"
    assert format_quantity(0.012345, "MW", 2, signed=True) == "+0.012 MW"
    assert format_quantity(-0.0, "", signed=True) == "0"
    assert [format_energy(1.5, unit) for unit in ("MVA", "")] == ["1.5 MVAh", "1.5"]


def test_list_grades_starts_at_alarm_probability():
    assert list_grades(0.05) == [(0.05, 1), (0.5, 2), (0.9, 3)]
    assert list_grades(0.6) == [(0.6, 2), (0.9, 3)]


def test_card_shows_units_ratings_every_window_and_temperature(feeder):
    limits = pd.DataFrame(
        {
            "feeder": "residential_1",
            "limit": [0.1, 0.11, 5],
            "unit": "MW",
            "rating": ["normal", "normal", MARKUP_NAME],
            "valid_from": ["2025-01-15 07:00", "2025-01-15 18:00", None],
            "valid_to": ["2025-01-15 09:00", "2025-01-16 00:00", None],
        }
    )
    result = forecast(feeder, limits=limits, model="analogue", load_unit="kW")
    html = render_forecast_report(result)
    text, chart = read_card(html)
    risk, temperatures = result.overload.iloc[0], feeder["temperature"].tail(24)
    assert f"normal limit 100 to 110 kW: peak at {risk.peak_percent:.0f}%," in text
    assert f"{risk.peak_excess:.0f} kW over" in text
    assert f"{MARKUP_NAME} limit 5,000 kW" in text
    assert f"Temperature {temperatures.min():.1f} to {temperatures.max():.1f} °C" in text
    np.testing.assert_allclose(chart["temperature"], temperatures, atol=0.051)

    def to_hours(runs):
        return [[(time - chart["start"]) / 3600 for time in run[:2]] + run[2:] for run in runs]

    assert to_hours(chart["windows"]) == [[7, 9, 3], [18, 24, 3]]
    expected = [[0, 24, 5000, MARKUP_NAME], [7, 9, 100, "normal"], [18, 24, 110, "normal"]]
    assert to_hours(chart["limits"]) == expected
    power = result.overload_windows["power"].iloc[1]
    assert f"18:00\N{EN DASH}24:00 normal ▲▲▲ >99% {power:.0f} kW" in text
    assert "<img src=x" not in html


def test_export_card_leads_with_export_peak(feeder):
    limits = pd.DataFrame({"feeder": ["residential_1"], "limit": [-200]})
    exporting = feeder.assign(load=-feeder["load"])
    result = forecast(exporting, limits=limits, model="analogue", sign="as-is")
    text, chart = read_card(render_forecast_report(result))
    expected = result.export_peak.query("quantile == 0.5")["load"].item()
    assert text.index(f"Export peak {expected:.0f}") < text.index("Import peak")
    assert chart["peaks"]["export"][2] == pytest.approx(-expected, rel=1e-5)


def test_card_shows_warning_of_unprecedented_weather(feeder):
    cold = feeder.assign(temperature=feeder["temperature"].mask(feeder["load"].isna(), -7))
    result = forecast(cold)
    assert "seen in training" in result.status["reason"].item()
    assert result.status["reason"].item() in read_card(render_forecast_report(result))[0]


def test_card_shows_change_since_previous_issue(feeder, tmp_path):
    limits = pd.DataFrame({"feeder": ["residential_1"], "limit": [feeder["load"].tail(99).max()]})
    options = {"model": "analogue", "limits": limits, "store": tmp_path, "issue_time": "06:00"}
    first = forecast(feeder, day="2025-01-13", **options)
    assert "Issue of" not in render_forecast_report(first)

    second = forecast(feeder, day="2025-01-14", **options)
    before, after = (result.overload.iloc[0] for result in (first, second))
    change = f"{format_probability(before.probability)} → {format_probability(after.probability)}"
    expected = (
        f"Issue of Sun 12 Jan 06:00, for Monday: risk {change}, "
        f"peak {float(f'{after.median_peak - before.median_peak:.2g}'):+g}."
    )
    assert expected in read_card(render_forecast_report(second))[0]

    # Neither a later issue nor a rerun is a previous issue; one for the same day is preferred.
    intraday = forecast(feeder, day="2025-01-14", horizon=0, **options)
    assert "Issue of Mon 13 Jan 06:00: risk" in read_card(render_forecast_report(intraday))[0]
    rerun = forecast(feeder, day="2025-01-14", **options)
    assert expected in read_card(render_forecast_report(rerun))[0]


def test_build_trees_lists_each_parent_once_even_if_feeders_back_each_other_up():
    pairs = [("a", "b"), ("b", "a"), ("c", "shared"), ("shared", "x"), ("shared", "y")]
    network = pd.DataFrame(pairs, columns=["feeder", "parent"])
    network = network.assign(share=1.0, valid_from=pd.NaT, valid_to=pd.NaT)
    feeders = pd.DataFrame({"feeder": [*"cyxab", "shared"], "grade": [1, 0, 0, 0, 0, 0]})

    def describe_nodes(nodes):
        return {node.name: describe_nodes(node.children) for node in nodes}

    trees = build_trees(network, feeders)
    expected = {"y": {"shared": {"c": {}}}, "x": {"shared": {}}, "a": {"b": {"a": {}}}}
    assert describe_nodes(trees) == expected
    assert [tree.names_at_risk for tree in trees] == [{"c"}, {"c"}, set()]


def test_alarm_probability_sets_threshold_of_report_and_scores(feeder):
    limits = pd.DataFrame({"feeder": ["residential_1"], "limit": [feeder["load"].tail(99).max()]})
    options = {"model": "analogue", "limits": limits}
    probability = forecast(feeder, day="2025-01-14", **options).overload["probability"].item()
    for factor, is_alarm in ((1, True), (1.01, False)):
        options["alarm_probability"] = factor * probability
        result = forecast(feeder, day="2025-01-14", **options)
        assert count_alarms(result)["feeders"] == is_alarm
        assert ("▲" in read_card(render_forecast_report(result))[0]) == is_alarm
        past = backtest(feeder, first_day="2025-01-14", days=1, **options)
        assert past.alarms["alarm"].item() == is_alarm


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"day": "2020-01-01"}, "no forecast"),
        ({"limits": pd.DataFrame({"feeder": ["other"], "limit": [1]})}, "no limit"),
        ({"day": "2025-01-14", "horizon": 0, "issue_time": "12:00"}, "12:00 (elapsed)"),
        ({"day": "2025-01-14", "horizon_days": 2}, "Wed 00:00\N{EN DASH}24:00"),
    ],
)
def test_forecast_report_covers_failed_unrated_intraday_and_longer_runs(feeder, options, expected):
    network = pd.DataFrame({"feeder": ["residential_1"], "parent": "grid"})
    limits = pd.DataFrame({"feeder": ["grid"], "limit": [50]})
    result = forecast(feeder, model="recent", network=network, **{"limits": limits} | options)
    assert expected in render_forecast_report(result)


def test_backtest_report_contains_every_plot(feeder):
    limits = pd.DataFrame({"feeder": [MARKUP_NAME], "limit": [feeder["load"].max()]})
    period = {"first_day": date(2025, 1, 12), "days": 3}
    html = render_backtest_report(
        backtest(feeder.assign(feeder=MARKUP_NAME), limits=limits, **period)
    )
    assert list_card_titles(html) == [MARKUP_NAME]
    assert "<img src=x" not in html
    for part in ("Reliability", 'class="heat"', ": location", ": scale", "<polyline"):
        assert part in html


def test_peak_time_grid_follows_local_clock_across_change():
    times = pd.date_range("2024-10-26", "2024-10-28", freq="h", tz="Europe/London")[:-1]
    probabilities = np.where(times.day == 26, 1 / 24, 1 / 25)
    rows = pd.DataFrame({"time": times, "probability": probabilities, "peaked": times.hour == 18})
    grid = build_peak_time_grid(rows)
    np.testing.assert_allclose(grid.probabilities.sum(axis=0), 1)
    assert grid.probabilities[1, 1] == pytest.approx(2 / 25)
    assert (grid.peak_days.tolist(), grid.peak_hours.tolist()) == ([0, 1], [18.5, 18.5])


def test_build_effect_rows_recovers_simulated_terms():
    rng = np.random.default_rng(0)
    x, z, kind = rng.uniform(-3, 3, 3000), rng.normal(size=3000), rng.choice(["a", "b"], 3000)
    y = np.sin(x) + (kind == "b") + rng.normal(0, 0.2 * np.exp(0.3 * z))
    model = Model("NO", {"mu": "s(x) + kind", "sigma": "z"})
    fit = fit_model(model, pd.DataFrame({"x": x, "z": z, "kind": kind}), y)
    forecaster = Mock(spec=SingleStageForecaster, feature_version=1)
    forecaster.describe_fit = lambda: {"load": fit}
    table = pd.DataFrame(build_effect_rows(forecaster)).set_index(["parameter", "level"])
    curve = table[table["variable"] == "x"]
    np.testing.assert_allclose(curve["effect"], np.sin(curve["value"]), atol=0.08)
    effects = table[table["variable"] == ""]["effect"]
    assert effects["location", "b"] - effects["location", "a"] == pytest.approx(1, abs=0.03)
    assert effects["scale", "z"] == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize(
    ("stated_units", "load_unit", "expected", "symbols"),
    [
        (["", ""], None, "the unit of the data", {""}),
        (["", ""], "kw", "kW", {"kW"}),
        (["MW", "MW"], None, "MW", {"MW"}),
        (["kW", "MW"], None, "each feeder's unit", {"kW", "MW"}),
    ],
)
def test_score_reports_name_the_unit(feeder, tmp_path, stated_units, load_unit, expected, symbols):
    data = pd.concat(
        feeder.assign(feeder=name, unit=unit) for name, unit in zip("ab", stated_units, strict=True)
    )
    forecast(data, day="2025-01-14", model="recent", store=tmp_path)
    for result in (
        score(data, store=tmp_path, load_unit=load_unit),
        backtest(data, first_day="2025-01-14", days=1, model="recent", load_unit=load_unit),
    ):
        html = report(result)
        assert f"Errors are in {expected}." in unescape(html)
        assert set(re.findall('"symbol":"(.*?)"', html)) == symbols
        assert set(re.findall("<td>(.W)</td>", html)) == symbols - {""}
