"""The grouping of archived forecasts by issue time."""

from collections import Counter
from datetime import date

from forecasting.evaluation.monitoring.issue_times import group_issue_times
from forecasting.operations.archive import RecordKey


def count_by_hour(hours_by_day, *, is_explicit=False):
    keys = [
        RecordKey(date(2025, 1, day), 1, int(60 * hour))
        for day, hours in enumerate(hours_by_day, 1)
        for hour in hours
    ]
    groups = group_issue_times(dict.fromkeys(keys, is_explicit))
    return Counter(minutes / 60 for minutes in groups.values())


def test_group_issue_times_separates_explicit_times():
    assert count_by_hour([[6], [6], [7]], is_explicit=True) == {6: 2, 7: 1}


def test_group_issue_times_joins_varying_default_times():
    assert count_by_hour([[5], [6], [24], [6], [9.5]]) == {6: 5}


def test_group_issue_times_separates_two_daily_runs_that_vary():
    assert count_by_hour([[6, 23], [5.5, 22], [23], [6, 22.5], [7]]) == {6: 4, 23: 4}


def test_group_issue_times_keeps_series_after_one_extra_run():
    assert count_by_hour([[6], [6, 7], [7.5], [6], [6.5]]) == {6: 5, 7: 1}


def test_group_issue_times_leaves_gap_for_missed_hourly_run():
    assert count_by_hour([[1, 2, 3], [2, 3], [1, 2, 3], [1, 3]]) == {1: 3, 2: 3, 3: 4}
