"""The baselines, against their definitions and against the actual load."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from forecasting import FitError, simulate_feeders
from forecasting.core.request import build_request
from forecasting.core.settings import CalendarOptions, IssueOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.io.fleet import open_fleet
from forecasting.models.baselines import BASELINE_RULES, BaselineEstimator
from forecasting.predictive.quantiles import QuantileCurves

DAY = date(2025, 1, 14)


@pytest.fixture(scope="module")
def series():
    return open_fleet(simulate_feeders(1, days=500, minutes=60)).feeders[0].read_series()


def build_day_snapshot(series, day=DAY, country=None, **options):
    request = build_request(day, series.zone, IssueOptions(**options))
    return build_snapshot(series, request, CalendarOptions(country))


def compute_curves(snapshot, rule):
    return BaselineEstimator(rule).fit(snapshot).compute_quantiles(snapshot)


def predict_quantiles(snapshot, rule, levels):
    return QuantileCurves(compute_curves(snapshot, rule))[snapshot.target_slots].quantile(levels)


def test_naive_median_equals_load_of_previous_week(series):
    median = predict_quantiles(build_day_snapshot(series), "naive", [0.5])[:, 0]
    difference = median - series.get_day_load(DAY - timedelta(7))
    assert np.abs(difference).max() < 0.01 * np.nanmean(series.load)


def test_analogue_quantiles_equal_those_of_twelve_days(series):
    lags, levels = [*range(1, 7), *range(7, 43, 7)], [0.05, 0.5, 0.95]
    expected = np.quantile([series.get_day_load(DAY - timedelta(lag)) for lag in lags], levels, 0).T
    actual = predict_quantiles(build_day_snapshot(series), "analogue", levels)
    np.testing.assert_allclose(actual, expected, 2e-3)


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("naive", {}),
        ("recent", {"history_days": 4}),
        ("recent", {"issue_time": "06:00"}),
        ("climatology", {"data_delay": 24 * 30}),
    ],
)
def test_90_percent_interval_has_nominal_coverage(series, rule, options):
    coverage = []
    for day in (DAY - timedelta(lag) for lag in range(0, 360, 4)):
        snapshot, actual = build_day_snapshot(series, day, **options), series.get_day_load(day)
        lower, upper = predict_quantiles(snapshot, rule, [0.05, 0.95]).T
        coverage.append(np.mean((lower <= actual) & (actual <= upper)))
    assert 0.85 <= np.mean(coverage) <= 0.95


@pytest.mark.parametrize("rule", BASELINE_RULES)
def test_quantiles_are_monotone_and_rescale_despite_gaps(series, rule):
    snapshot = build_day_snapshot(series, history_days=5, issue_time="06:00")
    load = snapshot.load.copy()
    load[:, 3] = load[2] = np.nan
    curves = compute_curves(replace(snapshot, load=load), rule)
    assert (np.diff(curves) >= 0).all()
    scaled_curves = compute_curves(replace(snapshot, load=1000 * load), rule)
    np.testing.assert_allclose(scaled_curves, 1000 * curves)


def test_fit_raises_for_fewer_than_three_days(series):
    with pytest.raises(FitError, match="3 days"):
        BaselineEstimator("recent").fit(build_day_snapshot(series, history_days=2))


@pytest.mark.parametrize("day", [date(2025, 1, 11), date(2025, 1, 13)])
def test_recent_baseline_is_unchanged_when_load_and_weekend_shift_by_one_day(day):
    table = simulate_feeders(1, 40, 60)

    def compute_shifted_curves(country, shift):
        series = open_fleet(table.assign(time=table["time"] + shift)).feeders[0].read_series()
        return compute_curves(build_day_snapshot(series, day + shift, country), "recent")

    expected = compute_shifted_curves(None, timedelta(0))
    np.testing.assert_allclose(compute_shifted_curves("IL", timedelta(-1)), expected)
