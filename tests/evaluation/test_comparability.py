"""Readings whose unit, sign or clock differs from that of the forecasts."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from forecasting.core.errors import InputError
from forecasting.core.request import build_request
from forecasting.core.snapshot import build_snapshot
from forecasting.evaluation.comparison.external import read_external_forecasts
from forecasting.evaluation.monitoring.api import score
from forecasting.io.fleet import open_fleet
from forecasting.io.settings import ReadOptions
from forecasting.operations.recalibration import compute_pit_values
from forecasting.operations.store import Store
from forecasting.storage.fingerprints import DataFingerprint
from forecasting.storage.records import CURVE_LEVELS, ForecastRecord, UncalibratedForecast

ZONE = "Europe/London"
DAYS = [date(2025, 6, day) for day in (20, 21, 22, 23)]


def compute_profile(times):
    return np.asarray(300 + 200 * np.exp(-(((times.hour + times.minute / 60 - 18) / 3) ** 2)))


def scale_load(data, factor, start="2025-01-01"):
    return data.assign(load=data["load"].mask(data["time"] >= start, data["load"] * factor))


def shift_times(data, minutes):
    return data.assign(time=data["time"] + pd.Timedelta(minutes=minutes))


def build_day_snapshot(data, day):
    return build_snapshot(open_fleet(data).feeders[0].read_series(), build_request(day, ZONE))


def build_uncalibrated(snapshot):
    quantiles = compute_profile(snapshot.target_times)[:, None] + 8 * np.linspace(-4, 4, 17)
    return UncalibratedForecast(
        quantiles=quantiles,
        slots=snapshot.target_slots,
        fingerprint=DataFingerprint.from_snapshot(snapshot, 2),
    )


def build_store(data, directory, days=DAYS, factor=1):
    store = Store.create(directory)
    store.get_directory("a").mkdir(exist_ok=True)
    for day in days:
        snapshot = build_day_snapshot(data, day)
        curve = compute_profile(snapshot.target_times)[:, None] + 8 * norm.ppf(CURVE_LEVELS)
        tables = {
            "status": {"fallback": "", "issued_at": snapshot.target_times[0]},
            "overload": {"direction": "import", "limit": 560.0, "probability": 0.01},
        }
        record = ForecastRecord(
            feeder="a",
            source="",
            uncalibrated=build_uncalibrated(snapshot),
            tables=tables,
            times=snapshot.target_times.as_unit("ns").asi8,
            curve=factor * curve,
        )
        store.get_archive("a").add_record(record, snapshot.request)
    return store.root


@pytest.fixture
def data():
    times = pd.date_range("2025-06-01", "2025-06-24", freq="30min", tz=ZONE, inclusive="left")
    load = compute_profile(times) + np.random.default_rng(0).normal(0, 8, len(times))
    return pd.DataFrame({"feeder": "a", "time": times, "load": load})


@pytest.fixture
def store(data, tmp_path):
    return build_store(data, tmp_path / "store")


@pytest.mark.parametrize("first_day", ["2025-06-01", "2025-06-23"])
@pytest.mark.parametrize(
    ("factor", "cause"),
    [(1e-3, "times as large"), (1e3, "times as large"), (0.5, "times as large"), (-1, "opposite")],
)
def test_score_rejects_another_unit_or_sign(data, store, factor, cause, first_day):
    with pytest.raises(InputError, match=cause):
        score(scale_load(data, factor)[data["time"] >= first_day], store=store, sign="as-is")


@pytest.mark.parametrize("minutes", [-60, 30, 300, 1440])
def test_score_rejects_a_shifted_clock(data, store, minutes):
    with pytest.raises(InputError, match=f"stamped {abs(minutes)} minutes"):
        score(shift_times(data, minutes), store=store, stamps="start")


@pytest.mark.parametrize("first_day", ["2025-06-01", "2025-06-23"])
def test_score_rejects_local_times_read_in_another_zone(data, store, first_day):
    naive = data.assign(time=data["time"].dt.tz_localize(None))[data["time"] >= first_day]
    with pytest.raises(InputError, match="--timezone"):
        score(naive, store=store)


def test_score_accepts_the_same_instants_in_another_zone(data, store):
    actual = score(data, store=store, timezone="UTC").daily["crps"]
    assert actual.tolist() == score(data, store=store).daily["crps"].tolist()


def test_score_rejects_another_resolution(data, store):
    with pytest.raises(InputError, match=r"30 minutes from .* against 60 minutes"):
        score(data, store=store, resolution=60)


@pytest.mark.parametrize("factor", [1e3, 1e-3, 2])
def test_score_lists_only_the_days_after_a_change_of_unit(data, store, factor):
    result = score(scale_load(data, factor, "2025-06-22"), store=store)
    assert result.daily["day"][result.daily["readings"] > 0].tolist() == DAYS[:2]
    assert result.summary["overloads"] == 0


def score_rescaled_archive(data, directory, factor):
    """Multiply both the readings and the forecasts of the last two days by `factor`."""
    changed = scale_load(data, factor, "2025-06-22")
    build_store(changed, directory, DAYS[:2])
    return score(changed, store=build_store(changed, directory, DAYS[2:], factor))


def test_score_keeps_the_earlier_days_when_forecasts_follow_an_outage(data, tmp_path):
    result = score_rescaled_archive(data, tmp_path, 1e-3)
    assert result.daily["readings"].tolist() == [48, 48, 0, 0]


def test_score_uses_the_latest_unit_when_archive_and_readings_both_change(data, tmp_path):
    result = score_rescaled_archive(data, tmp_path, 1e3)
    assert result.daily["day"].tolist() == DAYS[2:]
    assert result.scores["mae"].item() == pytest.approx(8000 * np.sqrt(2 / np.pi), rel=0.3)
    assert (
        result.problems["problem"].str.contains("another unit than those of 2025-06-23").sum() == 2
    )


@pytest.mark.parametrize("first_day", ["2025-06-01", "2025-06-20"])
@pytest.mark.parametrize("factor", [0.5, 1.2, 2])
def test_score_accepts_a_real_change_of_load(data, tmp_path, factor, first_day):
    changed = scale_load(data, factor, "2025-06-20")
    result = score(changed[data["time"] >= first_day], store=build_store(changed, tmp_path))
    assert result.daily["readings"].tolist() == [48] * 4
    assert result.summary["missed_overloads"] == (4 if factor > 1 else 0)


def test_score_accepts_a_step_in_the_readings_of_a_single_day(data, store):
    result = score(scale_load(data, 1.2)[data["time"] >= "2025-06-23"], store=store)
    assert result.summary["missed_overloads"] == 1


def test_score_accepts_a_correction_of_the_latest_days(data, store):
    result = score(scale_load(data, 1.2, "2025-06-21"), store=store)
    assert result.daily["readings"].tolist() == [48] * 4
    assert result.summary["missed_overloads"] == 3


def test_score_rejects_a_moderate_factor_on_every_day(data, store):
    with pytest.raises(InputError, match=r"1\.1 times as large"):
        score(scale_load(data, 1.1), store=store)


def test_score_accepts_revised_readings(data, store):
    data.loc[::10, "load"] *= 1.1
    assert score(data.round({"load": 0}), store=store).daily["readings"].tolist() == [48] * 4


@pytest.mark.parametrize(("minutes", "expected_count"), [(0, 48), (30, 0)])
def test_compute_pit_values_skips_a_forecast_made_on_another_clock(data, minutes, expected_count):
    past = {DAYS[0]: build_uncalibrated(build_day_snapshot(data, DAYS[0]))}
    assert (
        len(compute_pit_values(past, build_day_snapshot(shift_times(data, minutes)[:-2], DAYS[2])))
        == expected_count
    )


@pytest.mark.parametrize(("factor", "expected_count"), [(1.2, 48), (1e-3, 0), (0.5, 0)])
def test_compute_pit_values_skips_another_unit_when_the_sample_has_no_overlap(
    data, factor, expected_count
):
    past = {DAYS[0]: build_uncalibrated(build_day_snapshot(data, DAYS[0]))}
    recent = scale_load(data, factor)[data["time"] >= "2025-06-20"]
    assert len(compute_pit_values(past, build_day_snapshot(recent, DAYS[2]))) == expected_count


@pytest.fixture
def forecasts(data):
    rows = data[data["time"] >= "2025-06-17"]
    return rows.assign(load=compute_profile(pd.DatetimeIndex(rows["time"])))


@pytest.mark.parametrize(("factor", "minutes"), [(1e-3, 0), (1e3, 0), (-1, 0), (0.5, 0), (1, 60)])
def test_read_external_forecasts_rejects_another_unit_sign_or_clock(
    data, forecasts, factor, minutes
):
    changed = shift_times(scale_load(forecasts, factor), minutes)
    with pytest.raises(InputError, match="not comparable with the load of a"):
        read_external_forecasts(changed, ReadOptions(), open_fleet(data))


@pytest.mark.parametrize("factor", [0.5, 1.2, 2])
def test_read_external_forecasts_accepts_forecasts_that_miss_a_transfer(data, forecasts, factor):
    fleet = open_fleet(scale_load(data, factor, "2025-06-17"))
    table = read_external_forecasts(forecasts, ReadOptions(), fleet).tables["forecasts"]["a"]
    assert table.iloc[:, 0].tolist() == forecasts["load"].tolist()


@pytest.mark.parametrize("change_day", ["2025-06-10", "2025-06-20"])
def test_read_external_forecasts_checks_the_unit_when_the_resolution_changes(
    data, forecasts, change_day
):
    def thin_rows(rows):
        return rows[(rows["time"] >= change_day) | (rows["time"].dt.minute == 0)]

    fleet = open_fleet(thin_rows(data), allow_resolution_change=True)
    with pytest.raises(InputError, match="not comparable with the load of a"):
        read_external_forecasts(thin_rows(scale_load(forecasts, 1e3)), ReadOptions(), fleet)
    assert read_external_forecasts(thin_rows(forecasts), ReadOptions(), fleet).tables["forecasts"]
