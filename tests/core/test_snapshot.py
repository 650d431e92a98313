"""What a snapshot contains as of its request."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from forecasting.core.covariates import CovariateSpec
from forecasting.core.request import build_request
from forecasting.core.series import FeederSeries
from forecasting.core.settings import CalendarOptions, IssueOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.features.table import aggregate_by_day, build_feature_table

LONDON = "Europe/London"
CLOCK_CHANGES = [
    (LONDON, date(2021, 3, 28)),
    (LONDON, date(2021, 10, 31)),
    ("America/Sao_Paulo", date(2017, 10, 15)),  # no midnight
    ("America/Sao_Paulo", date(2018, 2, 17)),  # 23:00 twice
    ("America/Havana", date(2021, 11, 7)),  # midnight twice
    ("Australia/Lord_Howe", date(2021, 4, 4)),  # half an hour back
    ("Asia/Kolkata", date(2021, 6, 1)),  # UTC hours start at half past
]


def build_ramp_series(center_day: date, zone: str = LONDON, minutes: int = 30) -> FeederSeries:
    """Return 20 days in which load and temperature equal the interval's index."""
    start = pd.Timestamp(center_day - timedelta(days=10), tz="UTC").tz_convert(zone)
    values = np.arange(20 * 1440 / minutes)
    return FeederSeries(
        name="a",
        start=start,
        interval_minutes=minutes,
        load=values,
        covariates={"temperature": values.copy()},
    )


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    clock_change=st.sampled_from(CLOCK_CHANGES),
    minutes=st.sampled_from([15, 30, 60]),
    offset_days=st.integers(0, 2),
    issue_time=st.sampled_from(["00:00", "00:30", "01:10", "01:30", "06:00", "23:30", "24:00"]),
    delay=st.sampled_from([0, 0.5, 4.5, 30]),
)
def test_snapshot_load_is_mean_of_readings_ended_by_cutoff(
    clock_change, minutes, offset_days, issue_time, delay
):
    zone, day = clock_change
    series = build_ramp_series(day, zone, minutes)
    request = build_request(
        day + timedelta(days=offset_days), zone, IssueOptions(issue_time, delay)
    )
    snapshot = build_snapshot(series, request)

    times = pd.date_range(series.start, periods=len(series.load), freq=f"{minutes}min")
    ended = pd.Series(series.load, times)[
        times + pd.Timedelta(minutes=minutes) <= request.data_cutoff
    ]
    slot = (ended.index.hour * 60 + ended.index.minute) // minutes
    expected = ended.groupby([ended.index.date, slot]).mean().unstack()
    expected = expected.reindex(index=snapshot.dates.tolist(), columns=range(1440 // minutes))
    assert_array_equal(snapshot.load, expected)
    assert snapshot.target_times.equals(times[times.date == request.day])
    assert_array_equal(series.get_day_load(request.day), series.load[times.date == request.day])


@pytest.mark.parametrize(
    ("day", "slots"),
    [
        (date(2021, 3, 28), [0, 1, *range(4, 48)]),
        (date(2021, 10, 31), [0, 1, 2, 3, *range(2, 48)]),
    ],
)
def test_target_slots_follow_clock_changes(day, slots):
    assert (
        build_snapshot(build_ramp_series(day), build_request(day, LONDON)).target_slots.tolist()
        == slots
    )


def test_repeated_hour_holds_first_reading_until_second_arrives():
    series = build_ramp_series(date(2021, 10, 31), minutes=60)
    first = series.get_day_load(date(2021, 10, 31))[1]
    early, late = (
        build_snapshot(
            series, build_request(date(2021, 11, 1), LONDON, IssueOptions("02:00", delay))
        )
        for delay in (1, 0)
    )
    assert (early.load[-2, 1], late.load[-2, 1]) == (first, first + 0.5)


@pytest.mark.parametrize("day", [date(2021, 3, 29), date(2021, 6, 1), date(2021, 11, 1)])
@pytest.mark.parametrize(
    ("options", "lead_slots"),
    [
        (IssueOptions(), 0),
        (IssueOptions("06:00"), 18),
        (IssueOptions("06:30"), 18),
        (IssueOptions("11:00", data_delay=3), 16),
        (IssueOptions("06:00", horizon=7), 6 * 24 + 18),
    ],
)
def test_lead_slots_follow_local_clock(day, options, lead_slots):
    snapshot = build_snapshot(
        build_ramp_series(day, minutes=60), build_request(day, LONDON, options)
    )
    assert snapshot.lead_slots == lead_slots
    assert np.flatnonzero(~np.isnan(snapshot.load))[-1] == snapshot.load.size - 24 - lead_slots - 1


def test_snapshot_starts_at_first_reading_within_history_days():
    series = build_ramp_series(date(2021, 1, 11))
    series.load[:100] = np.nan
    day = date(2021, 1, 15)
    assert build_snapshot(series, build_request(day, LONDON)).dates[0] == date(2021, 1, 3)
    short = build_snapshot(series, build_request(day, LONDON, IssueOptions(history_days=5)))
    assert short.dates.tolist() == [date(2021, 1, d) for d in range(10, 16)]


@pytest.mark.parametrize("day", [date(2020, 1, 1), date(2030, 1, 1)])
def test_snapshot_has_times_but_no_data_for_day_outside_series(day):
    series = build_ramp_series(date(2021, 1, 11))
    snapshot = build_snapshot(series, build_request(day, LONDON))
    assert np.isnan(snapshot.load).all() and np.isnan(snapshot.covariates["temperature"]).all()
    assert snapshot.target_times.equals(pd.date_range(day, periods=48, freq="30min", tz=LONDON))
    assert np.isnan(series.get_day_load(day)).all()


def test_snapshot_interpolates_only_short_covariate_gaps():
    series = build_ramp_series(date(2021, 1, 11), minutes=60)
    series.covariates["temperature"][[*range(3, 9), *range(30, 37)]] = np.nan
    temperature = build_snapshot(series, build_request(date(2021, 1, 5), LONDON)).covariates[
        "temperature"
    ]
    assert_allclose(temperature[0], np.arange(24))
    assert np.flatnonzero(np.isnan(temperature)).tolist() == list(range(30, 37))


def test_snapshot_interpolates_wind_direction_along_shorter_arc():
    series = build_ramp_series(date(2021, 1, 11), minutes=60)
    direction = np.resize([350, np.nan, np.nan, np.nan, 30], len(series.load))
    series = replace(series, covariates={"wind_direction": direction})
    snapshot = build_snapshot(series, build_request(date(2021, 1, 5), LONDON))
    assert_allclose(snapshot.covariates["wind_direction"][0, :5], [350, 0, 10, 20, 30])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(missing=st.sets(st.integers(108, 130)))
def test_snapshot_ignores_covariates_after_forecast_day(missing):
    series = build_ramp_series(date(2021, 1, 11), minutes=60)
    series.covariates["temperature"][list(missing)] = np.nan
    truncated_series = replace(
        series,
        load=series.load[:120],
        covariates={"temperature": series.covariates["temperature"][:120]},
    )
    full, truncated = (
        build_snapshot(s, build_request(date(2021, 1, 5), LONDON))
        for s in (series, truncated_series)
    )
    assert_array_equal(full.covariates["temperature"], truncated.covariates["temperature"])


def test_day_flags_include_day_after_forecast_day():
    day = date(2024, 12, 31)
    snapshot = build_snapshot(
        build_ramp_series(day), build_request(day, LONDON), CalendarOptions("DE")
    )
    assert snapshot.day_flags["holiday"].tolist() == [d in (25, 26, 32) for d in range(21, 33)]


def attach_covariate(series, values, **attributes):
    """Return `series` with one covariate, `signal`, whose spec has these `attributes`."""
    spec = CovariateSpec(name="signal", **attributes)
    return replace(series, covariates={"signal": values}, covariate_specs={"signal": spec})


@pytest.mark.parametrize(
    ("availability", "cell_count", "weather_kind"),
    [("observed", 78, "none"), ("forecast", 120, "observed"), ("scheduled", 120, "none")],
)
def test_availability_sets_last_cell_and_weather_kind(availability, cell_count, weather_kind):
    series = build_ramp_series(date(2021, 1, 11), minutes=60)
    series = attach_covariate(series, series.load, availability=availability)
    request = build_request(date(2021, 1, 5), LONDON, IssueOptions("06:00"))
    values = build_snapshot(series, request).covariates["signal"].ravel()
    assert_array_equal(values, np.where(np.arange(120) < cell_count, np.arange(120), np.nan))
    assert series.weather_kind == weather_kind


@given(missing=st.sets(st.integers(66, 86)))
def test_observed_covariate_ignores_values_after_cutoff_despite_gaps(missing):
    series = build_ramp_series(date(2021, 1, 11), minutes=60)
    request = build_request(date(2021, 1, 5), LONDON, IssueOptions("06:00"))
    values, is_future = series.load.copy(), series.times >= request.data_cutoff
    values[list(missing)] = np.nan
    original, changed = (
        build_snapshot(attach_covariate(series, v, availability="observed"), request)
        for v in (values, np.where(is_future, -1000, values))
    )
    assert_array_equal(changed.covariates["signal"], original.covariates["signal"])
    assert np.isnan(original.covariates["signal"].ravel()[original.cutoff_cell :]).all()


def test_circular_covariate_of_any_name_is_interpolated_and_averaged_as_angle():
    series = build_ramp_series(date(2021, 1, 11), minutes=60)
    angles = np.resize([350, np.nan, 30, np.nan], len(series.load))
    series = attach_covariate(series, angles, kind="circular")
    snapshot = build_snapshot(series, build_request(date(2021, 1, 5), LONDON))
    assert_allclose(snapshot.covariates["signal"][0, :4], [350, 10, 30, 10])
    assert aggregate_by_day(build_feature_table(snapshot), snapshot)["signal"][0] == pytest.approx(
        10
    )


@pytest.mark.parametrize(
    "options",
    [IssueOptions("01:30"), IssueOptions(horizon=7, history_days=3)],
    ids=["in repeated hour", "before history"],
)
def test_observed_covariate_ignores_future_values_for_unusual_cutoff(options):
    series = build_ramp_series(date(2021, 10, 31))
    request = build_request(date(2021, 11, 1), LONDON, options)
    values = np.where(series.times >= request.data_cutoff, -1e6, series.load)
    snapshot = build_snapshot(attach_covariate(series, values, availability="observed"), request)
    assert not (snapshot.covariates["signal"] < 0).any()
