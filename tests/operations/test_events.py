"""The operator's table of events."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from forecasting.core.errors import InputError
from forecasting.evaluation.backtest import backtest
from forecasting.evaluation.monitoring.api import score
from forecasting.io.fleet import open_fleet
from forecasting.io.settings import ReadOptions
from forecasting.operations.api import forecast
from forecasting.operations.events import read_events
from forecasting.screening.events import EVENT_KINDS, FLEXIBILITY, Event

ZONE, NAME = "Europe/London", "residential_1"


def run_forecast(table, *events):
    event_table = (
        pd.DataFrame(events, columns=["feeder", "start", "end", "kind"]) if events else None
    )
    return forecast(table, events=event_table, model="recent", day=date(2025, 1, 15))


def scale_load(table, factor, start, end="2030"):
    rows = table["time"].between(pd.Timestamp(start, tz=ZONE), pd.Timestamp(end, tz=ZONE), "left")
    return table.assign(load=table["load"].mask(rows, factor * table["load"]))


@pytest.mark.parametrize(
    ("feeder_name", "kind"), [(NAME, "outage"), ("*", ""), (NAME, " Switching")]
)
def test_forecast_excludes_readings_of_ended_event(feeder, feeder_name, kind):
    result = run_forecast(feeder, (feeder_name, "2025-01-13 06:30", "2025-01-13 09:10", kind))
    missing = scale_load(feeder, np.nan, "2025-01-13 06:00", "2025-01-13 10:00")
    assert_frame_equal(result.quantiles, run_forecast(missing).quantiles)
    assert result.faults["readings"].tolist() == [4]


@pytest.mark.parametrize("end", ["", "2025-02-01", "9999-12-31"])
def test_forecast_follows_level_shift_of_active_switching(feeder, end):
    result = run_forecast(
        scale_load(feeder, 1.2, "2025-01-13 12:00"), (NAME, "2025-01-13 12:00", end, "switching")
    )
    assert result.faults["kind"].tolist() == ["level shift"]
    assert result.fan["p50"].mean() == pytest.approx(
        1.2 * run_forecast(feeder).fan["p50"].mean(), rel=0.05
    )


def test_forecast_keeps_readings_confirmed_as_real(feeder):
    shutdown = scale_load(feeder, 0, "2025-01-10", "2025-01-12")
    assert run_forecast(shutdown).faults["readings"].tolist() == [48]
    assert run_forecast(shutdown, (NAME, "2025-01-10", "2025-01-11", "real")).faults[
        "readings"
    ].tolist() == [24]
    assert run_forecast(shutdown, (NAME, "2025-01-10", "2025-01-12", "real")).faults.empty


def test_forecast_reports_planned_event_without_changing_quantiles(feeder):
    result = run_forecast(feeder, (NAME, "2025-01-15 08:00", "2025-01-20", "outage"))
    assert_frame_equal(result.quantiles, run_forecast(feeder).quantiles)
    assert "outage begins at 2025-01-15 08:00" in result.status["reason"][0]


@pytest.fixture(scope="module")
def dispatch(feeder):
    """The load after five evenings of 60 kW from 16:30 to 19:00, and those events."""
    local = feeder["time"].dt.tz_convert(ZONE).dt
    days = pd.date_range("2025-01-10", periods=5)
    reduction = local.hour.map({16: 30, 17: 60, 18: 60}).fillna(0) * local.date.isin(days.date)
    start, end = days + pd.Timedelta(hours=16.5), days + pd.Timedelta(hours=19)
    events = pd.DataFrame({"feeder": NAME, "start": start, "end": end, "kind": "flexibility"})
    return feeder.assign(load=feeder["load"] - reduction), events.assign(amount=60)


@pytest.mark.parametrize(
    ("run", "options"),
    [
        (forecast, {"day": "2025-01-15"}),
        (forecast, {"day": "2025-01-14", "horizon": 0, "issue_time": "18:00"}),
        (backtest, {"first_day": date(2025, 1, 13), "days": 2}),
    ],
)
def test_flexibility_restores_results_without_dispatch(feeder, dispatch, run, options):
    load, events = dispatch
    expected = run(feeder, model="recent", **options).fan
    assert_frame_equal(run(load, events=events, model="recent", **options).fan, expected)
    assert not np.allclose(run(load, model="recent", **options).fan["p50"], expected["p50"])


def test_score_uses_load_without_dispatch(feeder, dispatch, tmp_path):
    load, events = dispatch
    forecast(load, events=events, model="recent", day="2025-01-14", store=tmp_path)
    assert_frame_equal(
        score(load, events=events, store=tmp_path).daily, score(feeder, store=tmp_path).daily
    )


@pytest.mark.parametrize(("stated_unit", "load_unit"), [("kW", None), ("", "kW")])
def test_read_events_converts_amount_to_load_unit(dispatch, stated_unit, load_unit):
    load, events = dispatch
    events = events.assign(amount=0.5).rename(columns={"amount": "Amount (MW)"})
    fleet = open_fleet(load.assign(unit=stated_unit))
    assert read_events(events, ReadOptions(), fleet, load_unit)[NAME][0].amount == 500


@pytest.mark.parametrize(
    ("columns", "load_unit", "message"),
    [
        ({"kind": ""}, None, "an amount but no kind"),
        ({"unit": "kW"}, None, "states no unit. Give it with --load-unit"),
        ({"unit": "kWh"}, "kW", "'kWh', which cannot be converted to the load's kW"),
    ],
)
def test_read_events_raises_for_unusable_amount(dispatch, columns, load_unit, message):
    load, events = dispatch
    with pytest.raises(InputError, match=message):
        read_events(events.assign(**columns), ReadOptions(), open_fleet(load), load_unit)


def test_forecast_reports_amount_on_another_scale(dispatch):
    load, events = dispatch
    status = forecast(load, events=events.assign(amount=60_000), model="recent").status
    assert status["fallback"].item() == "no forecast"
    assert "has the amount 60000, but the greatest load" in status["reason"].item()


def test_read_events_logs_unknown_feeder(feeder, caplog):
    assert run_forecast(feeder, ("typo", "2025-01-10", "", "outage")).faults.empty
    assert "'typo'" in caplog.text


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (("", "2025-01-10", "", ""), "names no feeder"),
        ((NAME, "", "2025-01-10", ""), "no start"),
        ((NAME, "2025-01-10", "2025-01-10", ""), "does not end after it starts"),
        ((NAME, "2025-01-10", "", "storm"), "'storm'.*outage, switching, real"),
        ((NAME, "2025-01-10", "", "flexibility"), "has no amount"),
    ],
)
def test_read_events_raises_for_invalid_row(feeder, event, message):
    with pytest.raises(InputError, match=message):
        run_forecast(feeder, event)


def test_forecast_command_writes_event_to_faults_table(feeder, cli, tmp_path):
    feeder.to_parquet(tmp_path / "load.parquet")
    events = tmp_path / "events.csv"
    events.write_text(
        f"Feeder;Start;End;Note\n{NAME};2025-01-10 08:00;2025-01-10 11:00;Cable 007\n"
    )
    arguments = ("--events", events, "--model", "recent", "--out", tmp_path / "out")
    assert cli("forecast", tmp_path / "load.parquet", *arguments).exit_code == 0
    (row,) = pd.read_csv(tmp_path / "out/faults.csv").itertuples()
    assert (row.kind, row.readings, row.detail) == ("outage", 3, "Cable 007")
    assert pd.Timestamp(row.end) == pd.Timestamp("2025-01-10 11:00", tz=ZONE)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(EVENT_KINDS), st.integers(0, 10**6), st.none() | st.integers(1, 10**5)
        ),
        min_size=1,
        max_size=4,
    )
)
def test_read_events_round_trips_iso_timestamps(feeder, event_specs):
    origin, minute = pd.Timestamp("2024-01-01", tz=ZONE), pd.Timedelta(minutes=1)
    events = tuple(
        Event(
            kind=kind,
            start=origin + offset * minute,
            end=length and origin + (offset + length) * minute,
            amount=offset / 4 if kind == FLEXIBILITY else 0,
        )
        for kind, offset, length in event_specs
    )
    rows = [(NAME, e.start.isoformat(), e.end.isoformat() if e.end else "", e.kind) for e in events]
    table = pd.DataFrame(rows, columns=["feeder", "start", "end", "kind"])
    table["amount"] = [offset / 4 for _, offset, _ in event_specs]
    assert read_events(table, ReadOptions(), open_fleet(feeder)) == {NAME: events}


def test_read_events_uses_file_timezone_when_times_are_naive(feeder):
    reading = ReadOptions(timezone="Australia/Brisbane", file_timezone="UTC")
    table = pd.DataFrame({"feeder": [NAME], "start": "2025-01-10 00:00", "end": "9999-12-31"})
    (event,) = read_events(table, reading, open_fleet(feeder, reading))[NAME]
    assert (event.start.isoformat(), event.end) == ("2025-01-10T10:00:00+10:00", None)
