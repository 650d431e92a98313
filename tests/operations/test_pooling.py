"""New feeders borrow from established ones."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from forecasting import backtest, compare, explain, forecast, simulate_feeders

DAY, FIRST_READING = "2025-01-10", pd.Timestamp("2025-01-05", tz="Europe/London")
OPTIONS = {"issue_time": "06:00", "jobs": 1}


@pytest.fixture(scope="module")
def fleet():
    """A donor, and a new feeder that is a noisy multiple of it."""
    donor = simulate_feeders(1, days=120, minutes=60).assign(feeder="donor")
    noise = np.random.default_rng(0).normal(0, 2, len(donor))
    new = donor.assign(feeder="new", load=0.5 * donor["load"] + 20 + noise)
    return pd.concat([donor, new[new["time"] >= FIRST_READING]], ignore_index=True)


@pytest.fixture(scope="module")
def result(fleet):
    return forecast(fleet, day=DAY, **OPTIONS)


def select_new(table):
    return table[table["feeder"] == "new"].reset_index(drop=True).astype({"feeder": str})


def test_backtest_is_more_accurate_with_donor_and_equals_live_run_and_comparison(fleet, result):
    period = {"first_day": DAY, "days": 4, "issue_time": "06:00", "jobs": 1}
    pooled, alone = (
        select_new(backtest(table, **period).fan) for table in (fleet, select_new(fleet))
    )
    pooled_error, error = ((fan["p50"] - fan["actual"]).abs().mean() for fan in (pooled, alone))
    assert pooled_error < 0.92 * error
    np.testing.assert_array_equal(pooled["p50"][:24], select_new(result.fan)["p50"])
    scores = select_new(compare(fleet, models=["default"], **period).scores).set_index("model")
    assert scores.loc["default", "mae"] == pytest.approx(pooled_error)


def test_forecast_ignores_donor_load_after_issue_time(fleet, result):
    is_later = fleet["time"] >= pd.Timestamp("2025-01-09 06:00", tz="Europe/London")
    changed = fleet.assign(load=fleet["load"].mask(is_later, 3 * fleet["load"]))
    assert_frame_equal(forecast(changed, day=DAY, **OPTIONS).quantiles, result.quantiles)


def test_forecast_is_equal_from_partitions_in_two_processes(fleet, result, tmp_path):
    fleet.to_parquet(tmp_path / "load", partition_cols="feeder")
    partitioned = forecast(tmp_path / "load", day=DAY, **OPTIONS | {"jobs": 2})
    np.testing.assert_array_equal(partitioned.quantiles["load"], result.quantiles["load"])


def test_components_sum_to_median_with_donor(fleet, result):
    parts = select_new(explain(fleet, day=DAY, **OPTIONS))[["calendar", "weather", "recent_load"]]
    np.testing.assert_allclose(parts.sum(axis=1), select_new(result.fan)["p50"])


@pytest.mark.parametrize("kind", ["noise", "constant", "ended"])
def test_forecast_ignores_unusable_donor(fleet, kind):
    load = {
        "noise": np.random.default_rng(1).uniform(50, 60, len(fleet)),
        "constant": 5.0,
        "ended": fleet["load"].where(fleet["time"].dt.month == 9),
    }[kind]
    changed = fleet.assign(load=fleet["load"].where(fleet["feeder"] == "new", load))
    with_donor, alone = (
        select_new(forecast(table, day=DAY, **OPTIONS).quantiles)
        for table in (changed, select_new(fleet))
    )
    assert_frame_equal(with_donor, alone)
