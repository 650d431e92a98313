"""Recalibration of live forecasts from the archive."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
from scipy.stats import norm

from forecasting.core.snapshot import build_snapshot
from forecasting.operations.api import forecast
from forecasting.operations.config import prepare_run
from forecasting.operations.recalibration import compute_pit_values
from forecasting.storage.fingerprints import DataFingerprint
from forecasting.storage.records import UncalibratedForecast


def test_compute_pit_values_uses_only_comparable_readings_before_cutoff(feeder):
    fleet, config, _ = prepare_run(feeder, None, {"issue_time": "06:00"})
    snapshot = build_snapshot(
        fleet.feeders[0].read_series(), config.build_requests([date(2025, 1, 10)])[0]
    )
    quantiles = np.tile(300 + 100 * np.linspace(-4, 4, 17), (24, 1))
    fingerprint = DataFingerprint.from_snapshot(snapshot, 2)
    normal = UncalibratedForecast(quantiles=quantiles, slots=np.arange(24), fingerprint=fingerprint)
    past = {date(2025, 1, day): normal for day in (8, 9, 10, 11)}
    past[date(2025, 1, 7)] = replace(
        normal, fingerprint=replace(fingerprint, load=np.ones((2, 48)))
    )
    readings = feeder.set_index("time")["load"].loc["2025-01-08":"2025-01-09 05:00"]
    np.testing.assert_allclose(compute_pit_values(past, snapshot), norm.cdf(readings, 300, 100))


def test_forecast_with_archive_covers_weather_forecast_error(tmp_path):
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-03-01", periods=24 * 410, freq="h", tz="UTC", name="time")
    temperature = 10 + 4 * rng.standard_normal(len(times))
    load = 200 - 3 * temperature + 4 * rng.standard_normal(len(times))
    observations = pd.DataFrame({"load": load, "temperature": temperature}, times)
    coverage = {"kept": [], "deleted": []}
    for step in range(40):
        day = date(2025, 3, 1) + timedelta(days=step)
        data = observations.loc[: str(day)].copy()
        data.loc[str(day), "temperature"] += 2 * rng.standard_normal(24)
        actual = observations.loc[str(day), "load"].to_numpy()
        for archive, shares in coverage.items():
            options = {"timezone": "UTC", "store": tmp_path / archive, "refit_days": 99}
            fan = forecast(data.reset_index(), day=day, **options).fan
            shares.append(np.mean((fan["p05"] <= actual) & (actual <= fan["p95"])))
        for record in tmp_path.glob("deleted/feeders/*/forecasts/*"):
            record.unlink()
    # The error is 1.8 times the training error, so the raw 90% interval covers about two thirds.
    assert np.mean(coverage["deleted"]) < 0.73
    assert np.mean(coverage["kept"][-15:]) > max(0.77, np.mean(coverage["deleted"][-15:]) + 0.08)
