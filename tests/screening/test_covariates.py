"""Screening of covariates that have faults before the forecast day."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from forecasting.core.request import build_request
from forecasting.core.snapshot import build_snapshot
from forecasting.datasets.simulation import simulate_feeders
from forecasting.io.fleet import open_fleet
from forecasting.screening.covariates import screen_covariates


@pytest.fixture(scope="module")
def snapshot():
    series = open_fleet(simulate_feeders(1, days=500, minutes=60)).feeders[0].read_series()
    return build_snapshot(series, build_request(date(2025, 1, 15), series.zone))


def screen_temperature(snapshot, days, transform):
    temperature = snapshot.covariates["temperature"].copy()
    temperature[days] = transform(temperature[days])
    return screen_covariates(
        replace(snapshot, covariates={"temperature": temperature}), ["temperature"]
    )


def to_fahrenheit(celsius):
    return 32 + 1.8 * celsius


def list_masked_days(screened):
    return np.flatnonzero(np.isnan(screened.usable["temperature"]).all(axis=1)).tolist()


def test_screen_covariates_accepts_any_consistent_unit(snapshot):
    screened = screen_temperature(snapshot, slice(None), to_fahrenheit)
    assert (screened.rejected, screened.notes, list_masked_days(screened)) == ((), (), [])


def test_screen_covariates_masks_past_days_in_another_unit(snapshot):
    screened = screen_temperature(snapshot, slice(400, 403), to_fahrenheit)
    assert (screened.rejected, list_masked_days(screened)) == ((), [400, 401, 402])


def test_screen_covariates_adopts_new_unit_only_after_60_days(snapshot):
    assert screen_temperature(snapshot, slice(470, None), to_fahrenheit).rejected == (
        "temperature",
    )
    screened = screen_temperature(snapshot, slice(400, None), to_fahrenheit)
    assert (screened.rejected, list_masked_days(screened)) == ((), list(range(401)))


def test_screen_covariates_rejects_outlier_despite_earlier_outlier(snapshot):
    assert screen_temperature(snapshot, ([300, -1], 12), lambda _: 999).rejected == ("temperature",)


def test_screen_covariates_rejects_covariate_without_history(snapshot):
    screened = screen_temperature(snapshot, slice(-5), lambda _: np.nan)
    assert "fewer than 14 days" in screened.notes[0]


def test_screen_covariates_ignores_covariate_that_ended_over_a_year_ago(snapshot):
    screened = screen_temperature(snapshot, slice(100, None), lambda _: np.nan)
    assert (screened.usable, screened.rejected, screened.notes) == ({}, (), ())
