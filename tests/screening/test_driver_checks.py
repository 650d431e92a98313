"""Copies of the load among the drivers, and steps that a driver explains."""

import numpy as np
import pandas as pd
import pytest

from forecasting import simulate_feeders
from forecasting.core.request import build_request
from forecasting.core.snapshot import build_snapshot
from forecasting.io.fleet import open_fleet
from forecasting.io.settings import ReadOptions
from forecasting.screening.drivers import describe_load_copy
from forecasting.screening.snapshot import LEVEL_SHIFT, screen_snapshot


@pytest.fixture(scope="module")
def table():
    return simulate_feeders(1, days=50, minutes=60).dropna()


def build_last_snapshot(table, *drivers):
    series = open_fleet(table, ReadOptions(drivers=drivers)).feeders[0].read_series()
    return build_snapshot(series, build_request(table["time"].max().date(), series.zone))


@pytest.mark.parametrize(
    ("transform", "is_copy"),
    [
        (lambda load, _: 7 - load / 1000, True),
        (lambda load, _: np.log(load), True),
        (lambda load, noise: load * (1 + 0.05 * noise), True),
        (lambda load, noise: load * (1 + 0.2 * noise.ewm(halflife=6).mean()), False),
        (lambda load, _: load.shift(48), False),
        (lambda _, noise: noise, False),
    ],
    ids=["rescaled", "logarithm", "noised", "accurate forecast", "lagged", "unrelated"],
)
def test_describe_load_copy_reports_only_copies(transform, is_copy, table):
    noise = pd.Series(np.random.default_rng(0).normal(size=len(table)), table.index)
    snapshot = build_last_snapshot(table.assign(x=transform(table["load"], noise)), "x")
    assert ("the load itself" in describe_load_copy(snapshot, "driver:x")) == is_copy


@pytest.mark.parametrize("levels", [("running", "stopped"), (100, 0)])
def test_screen_snapshot_finds_no_level_shift_where_a_driver_steps(levels, table):
    is_stopped = np.arange(len(table)) >= 45 * 24
    noise = np.random.default_rng(0).normal(size=len(table))
    table = table.assign(load=100 - 60 * is_stopped + noise, state=np.take(levels, is_stopped * 1))
    for drivers, expected in (((), [LEVEL_SHIFT]), (("state",), [])):
        anomalies = screen_snapshot(build_last_snapshot(table, *drivers)).anomalies
        assert [anomaly.kind for anomaly in anomalies] == expected
