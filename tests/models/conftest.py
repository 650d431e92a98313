"""Simulated feeders and their snapshots."""

from datetime import date

import numpy as np
import pytest

from forecasting import simulate_feeders
from forecasting.core.request import build_request
from forecasting.core.settings import CalendarOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.io.fleet import open_fleet


@pytest.fixture(scope="session")
def series_by_kind():
    """Four kinds of hourly feeder, with 200 days of readings to 14 January 2025."""
    fleet = open_fleet(simulate_feeders(4, days=200, minutes=60))
    return {feeder.name.removesuffix("_1"): feeder.read_series() for feeder in fleet.feeders}


@pytest.fixture(scope="session")
def snapshot_factory(series_by_kind):
    """A function from a feeder's kind and a forecast day to its snapshot."""

    def build_feeder_snapshot(kind, day=date(2025, 1, 14)):
        series = series_by_kind[kind]
        return build_snapshot(series, build_request(day, series.zone), CalendarOptions("GB", "ENG"))

    return build_feeder_snapshot


class FakeChronosPipeline:
    """Repeats the last 24 readings, and adds the temperature, so that misalignment shows."""

    quantiles = (0.1, 0.5, 0.9)

    def predict(self, inputs, prediction_length):
        (series,) = inputs
        assert {len(v) for v in series["past_covariates"].values()} == {len(series["target"])}
        median = np.resize(np.nan_to_num(series["target"][-24:]), prediction_length)
        median = median + series["future_covariates"].get("temperature", 0)
        return [(median + np.array([[-5], [0], [5]]))[None]]


@pytest.fixture(scope="module")
def fake_chronos():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("forecasting.models.chronos.load_pipeline", lambda _: FakeChronosPipeline())
        yield
