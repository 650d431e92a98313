"""The default model learns the bias and the error of weather forecasts from their vintages."""

import numpy as np
import pandas as pd
import pytest

from forecasting import backtest, simulate_feeders

HOURLY_BIAS = 0.5 + 3 * np.sin(np.arange(24) * np.pi / 12)


@pytest.fixture(scope="module")
def table():
    return simulate_feeders(1, days=130, minutes=60)


def run_backtest(table, errors):
    issued_at = table["time"].dt.floor("D", ambiguous=True) - pd.Timedelta(hours=20)
    weather = table[["time"]].assign(issued_at=issued_at, temperature=table["temperature"] + errors)
    options = {"first_day": "2025-01-01", "days": 14, "refit_days": 14, "issue_time": "06:00"}
    fan = backtest(table[["time", "load"]], weather=weather, **options).fan
    return (fan["p50"] - fan["actual"]).abs().mean(), (fan["p95"] - fan["p05"]).mean()


@pytest.fixture(scope="module")
def reference(table):
    return run_backtest(table, 0.0)


def test_hourly_bias_of_vintages_leaves_error_unchanged(table, reference):
    error, _ = run_backtest(table, HOURLY_BIAS[table["time"].dt.hour])
    assert error < 1.1 * reference[0]


def test_random_error_of_vintages_widens_interval(table, reference):
    daily_errors = np.random.default_rng(0).normal(0, 3, 367)
    _, width = run_backtest(table, daily_errors[table["time"].dt.day_of_year])
    assert width > 1.1 * reference[1]
