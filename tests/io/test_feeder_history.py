"""A change of resolution after the cutoff has no effect on a forecast."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from forecasting import backtest, compare, forecast
from forecasting.core.errors import InputError

CHANGE_TIME = pd.Timestamp("2025-01-15")
OPTIONS = {"first_day": "2025-01-13", "days": 2, "jobs": 1}


def make_load(start_day, day_count, minutes):
    step = pd.Timedelta(minutes=minutes)
    start = CHANGE_TIME + pd.Timedelta(days=start_day)
    times = pd.date_range(start, periods=day_count * 1440 // minutes, freq=step)
    load = 300 + 5 * times.hour + np.random.default_rng(0).normal(0, 8, len(times))
    return pd.DataFrame({"feeder": "a", "time": times, "load": load, "end": times + step})


def join_load(*parts):
    return pd.concat(parts).drop(columns="end")


@pytest.mark.parametrize(
    ("minutes", "later_minutes", "later_days"),
    [(60, 15, 1), (60, 15, 12), (60, 5, 3), (30, 60, 60)],
)
def test_backtest_is_unchanged_when_resolution_changes_later(minutes, later_minutes, later_days):
    earlier, later = make_load(-20, 20, minutes), make_load(0, later_days, later_minutes)
    expected = backtest(join_load(earlier), model="recent", **OPTIONS)
    result = backtest(join_load(earlier, later), model="recent", **OPTIONS)
    assert expected.counts["forecasts"] == 2
    for name, table in expected.tables.items():
        assert_frame_equal(result.tables[name], table, check_exact=True)


def test_forecast_is_unchanged_when_end_stamped_energy_becomes_finer():
    earlier, later = (
        rows.assign(time=rows["end"]) for rows in (make_load(-20, 20, 60), make_load(0, 12, 15))
    )
    options = {"day": "2025-01-15", "model": "recent", "stamps": "end", "readings": "energy"}
    expected = forecast(join_load(earlier), **options).quantiles
    assert len(expected) == 24 * 7
    assert_frame_equal(forecast(join_load(earlier, later), **options).quantiles, expected)


def test_compare_keeps_earlier_scores_when_period_spans_a_resolution_change():
    earlier, later = make_load(-40, 40, 60), make_load(0, 30, 15)
    expected = compare(join_load(earlier), models=["recent"], **OPTIONS).daily
    daily = compare(join_load(earlier, later), models=["recent"], **OPTIONS | {"days": 30}).daily
    assert_frame_equal(daily[daily["day"] < CHANGE_TIME.date()].reset_index(drop=True), expected)


def test_backtest_averages_actual_load_when_forecast_day_is_finer():
    later = make_load(0, 1, 15)
    expected = later["load"].to_numpy().reshape(24, 4).mean(axis=1)
    expected[10] = np.nan
    load = join_load(make_load(-20, 20, 60), later.drop([41, 42]))
    result = backtest(load, model="recent", first_day="2025-01-15", days=1)
    np.testing.assert_allclose(result.fan["actual"], expected)


def test_forecast_raises_when_resolution_changes_before_the_cutoff():
    with pytest.raises(InputError, match=r"also one at 2025-01-15 00:15.*--resolution"):
        forecast(join_load(make_load(-20, 20, 60), make_load(0, 1, 15)), model="recent")
