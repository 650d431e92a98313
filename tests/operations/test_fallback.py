"""Fallbacks and status reasons for faulty load, faulty covariates and failed fits."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from forecasting.core.covariates import WEATHER_SPECS
from forecasting.core.errors import FeedercastError, FitError
from forecasting.evaluation.backtest import backtest
from forecasting.models.baselines import BaselineEstimator
from forecasting.models.two_stage.estimator import TwoStageEstimator
from forecasting.operations.api import forecast

DAY = date(2025, 1, 15)
END = pd.Timestamp(DAY, tz="Europe/London")
HOUR = pd.Timedelta(hours=1)


def transform_column(table, column, transform, hours, end_hours=0):
    """Apply `transform` to `column` from `hours` before `END` to `end_hours` before it."""
    rows = table["time"].between(END - hours * HOUR, END - end_hours * HOUR, "left")
    return table.assign(**{column: table[column].mask(rows, transform(table[column]))})


def set_missing(values):
    return values * np.nan


def run_forecast(table, **options):
    return forecast(table, day=DAY, issue_time="24:00", **options)


def get_status(result):
    return result.status.iloc[0]


def compute_mean_median(result):
    return result.fan["p50"].mean()


def compute_mean_width(result):
    return (result.fan["p95"] - result.fan["p05"]).mean()


@pytest.fixture(scope="module")
def reference(feeder):
    return run_forecast(feeder)


def test_forecast_has_no_reason_for_valid_data(reference):
    assert (
        get_status(reference).fallback,
        get_status(reference).reason,
        len(reference.faults),
    ) == ("", "", 0)


def test_forecast_lists_faults_and_treats_them_as_missing(feeder):
    corrupted = transform_column(feeder, "load", lambda load: 1000 * load, 30, 28)
    corrupted = transform_column(corrupted, "load", lambda load: 0 * load + 123.0, 180, 150)
    original = corrupted.copy()
    result = run_forecast(corrupted)
    missing = transform_column(
        transform_column(feeder, "load", set_missing, 30, 28), "load", set_missing, 180, 150
    )
    assert_frame_equal(result.quantiles, run_forecast(missing).quantiles)
    assert_frame_equal(corrupted, original)
    assert result.faults[["start", "end", "kind", "readings"]].to_numpy().tolist() == [
        [END - 180 * HOUR, END - 150 * HOUR, "stuck", 30],
        [END - 30 * HOUR, END - 28 * HOUR, "spike", 2],
    ]
    assert (get_status(result).fallback, "2 spike" in get_status(result).reason) == ("", True)


def test_screening_ignores_readings_after_cutoff(feeder):
    """Two equal readings at the cutoff form a stuck run only with the readings after it."""
    options = {"day": date(2025, 1, 12), "model": "recent"}
    stuck = transform_column(feeder, "load", lambda load: 0 * load + 123.0, 74)
    full, truncated = (
        forecast(stuck, **options),
        forecast(transform_column(stuck, "load", set_missing, 72), **options),
    )
    assert_frame_equal(full.quantiles, truncated.quantiles)
    assert full.faults.empty


def test_backtest_lists_growing_fault_once(feeder):
    zeroed = transform_column(feeder, "load", lambda load: 0 * load, 100, 30)
    result = backtest(zeroed, first_day=date(2025, 1, 10), days=6, model="recent", history_days=20)
    assert result.faults[["kind", "readings"]].to_numpy().tolist() == [["zero", 70]]


@pytest.mark.parametrize(
    ("hours", "fallback", "model"),
    [(30, "no recent load", "default"), (24 * 20, "climatology", "climatology")],
)
def test_forecast_falls_back_for_trailing_zero_readings(feeder, reference, hours, fallback, model):
    result = run_forecast(transform_column(feeder, "load", lambda load: 0 * load, hours))
    assert (get_status(result).fallback, get_status(result).model, result.ok) == (
        fallback,
        model,
        False,
    )
    assert compute_mean_median(result) == pytest.approx(compute_mean_median(reference), rel=0.25)
    assert compute_mean_width(result) > compute_mean_width(reference)


def test_forecast_is_missing_for_all_zero_readings(feeder):
    result = run_forecast(feeder.assign(load=0 * feeder["load"]))
    assert (get_status(result).fallback, result.faults["kind"].tolist()) == (
        "no forecast",
        ["zero"],
    )


def test_forecast_uses_longer_lead_for_late_readings(feeder):
    late = run_forecast(transform_column(feeder, "load", set_missing, 6))
    assert_frame_equal(late.quantiles, forecast(feeder, day=DAY, issue_time="18:00").quantiles)
    assert (get_status(late).fallback, "6 hours" in get_status(late).reason) == ("", True)


def test_forecast_uses_climatology_for_long_gap_with_isolated_reading(feeder):
    assert (
        get_status(run_forecast(transform_column(feeder, "load", set_missing, 24 * 20, 1))).fallback
        == "climatology"
    )


def test_forecast_is_not_ok_for_stale_load(feeder):
    result = forecast(feeder, day=date(2025, 1, 17))
    assert (get_status(result).fallback, result.ok) == ("no recent load", False)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, ("", "default")), ({"family": "NO"}, ("short history", "default"))],
)
def test_forecast_uses_default_model_for_short_history(feeder, reference, options, expected):
    result = run_forecast(feeder[feeder["time"] >= END - 96 * HOUR], **options)
    assert (get_status(result).fallback, get_status(result).model) == expected
    assert compute_mean_median(result) == pytest.approx(compute_mean_median(reference), rel=0.25)


@pytest.mark.parametrize(
    ("column", "transform", "hours", "reason"),
    [
        ("temperature", set_missing, 0, "missing for the forecast day"),
        ("temperature", lambda celsius: 32 + 1.8 * celsius, 0, "jumps on 2025-01-15"),
        ("temperature", lambda celsius: celsius + 273.15, 240, "jumps on 2025-01-05"),
        ("temperature", lambda celsius: 0 * celsius + 4, 48, "stuck at 4"),
        ("irradiance", lambda watts: watts / 1000, 0, "unit"),
        ("wind_speed", lambda speed: speed + 40, 0, "unit"),
    ],
)
def test_forecast_drops_and_reports_invalid_covariate(feeder, column, transform, hours, reason):
    options = {"model": "lags"} if column == "irradiance" else {"model": "gam"}
    result = run_forecast(transform_column(feeder, column, transform, hours, -24), **options)
    assert_frame_equal(
        result.quantiles, run_forecast(feeder.drop(columns=column), **options).quantiles
    )
    assert (get_status(result).fallback, reason in get_status(result).reason) == (
        "no weather",
        True,
    )


def test_forecast_uses_and_reports_temperature_below_training_range(feeder, reference):
    record_low = feeder["temperature"].min() - 3
    result = run_forecast(
        transform_column(
            feeder, "temperature", lambda t: t - t.iloc[-24:].min() + record_low, 0, -24
        )
    )
    assert (get_status(result).fallback, "outside" in get_status(result).reason) == ("", True)
    assert (
        compute_mean_median(reference)
        < compute_mean_median(result)
        < 1.5 * compute_mean_median(reference)
    )


def test_forecast_is_not_fallback_without_unused_or_absent_covariates(feeder):
    assert (
        get_status(
            run_forecast(transform_column(feeder, "wind_direction", set_missing, 0, -24))
        ).reason
        == ""
    )
    load_only = feeder.drop(columns=list(WEATHER_SPECS))
    assert get_status(run_forecast(load_only)).fallback == ""


def test_forecast_follows_reports_and_widens_after_level_shift(feeder, reference):
    result = run_forecast(transform_column(feeder, "load", lambda load: 3 * load, 38))
    assert result.faults[["start", "kind"]].to_numpy().tolist() == [
        [END - 38 * HOUR, "level shift"]
    ]
    assert "Level shift" in get_status(result).reason
    assert compute_mean_median(result) == pytest.approx(
        3 * compute_mean_median(reference), rel=0.07
    )
    assert compute_mean_width(result) > 3.3 * compute_mean_width(reference)


@pytest.mark.parametrize(
    ("failure_count", "fallback"), [(1, "no weather"), (2, "short history"), (3, "climatology")]
)
def test_forecast_uses_next_candidate_after_failed_fit(
    feeder, monkeypatch, failure_count, fallback
):
    fit_baseline, attempts = BaselineEstimator.fit, []

    def fit_or_raise(estimator, snapshot, *, warm_start=None):
        attempts.append(getattr(estimator, "rule", "default"))
        if len(attempts) <= failure_count:
            raise FitError("Injected failure.")
        return fit_baseline(BaselineEstimator("naive"), snapshot)

    for estimator_class in (TwoStageEstimator, BaselineEstimator):
        monkeypatch.setattr(estimator_class, "fit", fit_or_raise)
    row = get_status(run_forecast(feeder))
    assert (row.fallback, row.reason) == (fallback, "Injected failure.")
    assert attempts == ["default", "default", "recent", "climatology"][: failure_count + 1]


def test_forecast_raises_for_error_that_affects_every_feeder(feeder, monkeypatch):
    def raise_setup_error(*_, **__):
        raise FeedercastError("R is not set up.")

    monkeypatch.setattr(TwoStageEstimator, "fit", raise_setup_error)
    with pytest.raises(FeedercastError, match="not set up"):
        run_forecast(feeder)


@pytest.mark.parametrize("hour", [0, 23])
def test_forecast_predicts_daily_time_switch_burst_as_peak(feeder, reference, hour):
    heater_load = 3000 * (feeder["time"].dt.hour == hour)
    result = run_forecast(feeder.assign(load=feeder["load"] + heater_load))
    assert result.faults.empty
    expected = reference.fan["p50"].iloc[hour] + 3000
    assert result.peak_fan["p50"].item() == pytest.approx(expected, rel=0.05)
    assert result.peak_time["probability"].iloc[hour] > 0.9


def test_forecast_reports_peak_from_paths_without_complete_days(feeder):
    time = feeder["time"].dt
    # The gap alternates, so no day is complete but every hour has readings.
    incomplete = feeder.assign(
        load=feeder["load"].mask((time.hour - 2 * (time.day % 2)).isin([2, 3]))
    )
    status = get_status(run_forecast(incomplete))
    assert (status.fallback, "paths alone" in status.reason) == ("", True)


def select_readings(table, mask):
    return table.assign(load=table["load"].where(mask))


@pytest.mark.parametrize("weekend_hours", [0, 1])
def test_forecast_omits_only_weekend_days_with_weekday_only_history(feeder, weekend_hours):
    time = feeder["time"].dt
    table = select_readings(feeder, (time.day_of_week < 5) | (time.hour < weekend_hours))
    limits = pd.DataFrame({"feeder": feeder["feeder"].iloc[:1], "limit": 500.0})
    result = forecast(table, day="2025-01-10", horizon_days=2, model="recent", limits=limits)
    assert result.status["fallback"].tolist() == ["", "no forecast"]
    assert "no readings for weekend days" in result.status["reason"].iloc[1]
    assert result.overload["horizon"].tolist() == [1]
    assert not result.ok


def test_forecast_is_fallback_when_history_has_no_night_readings(feeder):
    status = get_status(
        run_forecast(select_readings(feeder, feeder["time"].dt.hour.between(6, 21)))
    )
    assert status.fallback == "partial history"
    assert "no readings for 00:00-06:00, 22:00-24:00 on working days" in status.reason


def test_forecast_is_fallback_when_history_lacks_the_day_of_the_week(feeder):
    status = get_status(run_forecast(select_readings(feeder, feeder["time"].dt.day_of_week != 2)))
    assert status.fallback == "partial history"
    assert "Wednesdays" in status.reason


def test_forecast_is_not_fallback_when_history_lacks_one_hour(feeder):
    table = select_readings(feeder, feeder["time"].dt.hour != 3)
    assert get_status(run_forecast(table, model="recent")).fallback == ""


def test_forecast_is_fallback_when_short_history_precedes_its_first_weekend(feeder):
    status = get_status(forecast(feeder, day="2025-01-11", history_days=4))
    assert status.fallback == "partial history"
    assert "no readings for weekend days" in status.reason
