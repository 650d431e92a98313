"""`forecast`, `backtest` and `demo`, end to end."""

import json
from html import escape
from pathlib import Path

import pandas as pd
import pytest

from forecasting.datasets.simulation import simulate_feeders
from tests.test_docs import list_code_blocks, list_commands

CONFIGS = Path(__file__).parents[2] / "configs"
HOW_TO = "buying-flexibility.md"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "load.csv"
    simulate_feeders(1, days=60, minutes=60).to_csv(path, index=False)
    return path


def test_demo_and_its_how_to_lead_from_transfer_to_purchase(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo, *commands = list_commands(HOW_TO)
    result = cli(*demo)
    assert result.exit_code == 0
    assert "simulated" in result.stdout
    assert str(Path("out/demo/report.html")) in result.stdout
    assert Path("out/demo/report.html").read_text(encoding="utf-8").count("data-fan=") == 6
    alarms = pd.read_csv("out/demo/overload_windows.csv").query("probability >= 0.05")
    assert f"(5% or more): {alarms['feeder'].nunique()}; windows: {len(alarms)}." in result.stdout
    (window,) = alarms.query("feeder == 'south'").itertuples()
    assert (window.rating, window.start[11:16], window.unit) == ("normal", "16:00", "kW")
    assert window.probability > 0.9

    network, events = list_code_blocks(HOW_TO, "csv")
    Path("later.csv").write_text(network)
    Path("events.csv").write_text(events)
    Path("demo.toml").write_text(*list_code_blocks(HOW_TO, "toml"))
    for arguments in commands:  # With a baseline, which needs no fit.
        assert cli(*arguments, "--model", "analogue", "--events", "events.csv").exit_code == 0
    later, order = (
        pd.read_csv(f"out/{name}/overload_windows.csv").query("feeder == 'south'")
        for name in ("later", "order")
    )
    assert (later["probability"] < 0.05).all()
    assert order["power"].max() > 0


def test_forecast_applies_example_config(cli, data, tmp_path):
    result = cli("forecast", data, "--out", tmp_path, "--config", CONFIGS / "forecast.toml")
    assert result.exit_code == 0
    assert "2025-01-15" in result.stdout
    quantiles = pd.read_parquet(tmp_path / "quantiles.parquet")
    assert quantiles["quantile"].unique().tolist() == [0.01, 0.05, 0.5, 0.95, 0.99]
    assert "2025-01-14 06:00 GMT" in (tmp_path / "report.html").read_text(encoding="utf-8")
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["counts"]["forecasts"], record["options"]["country"]) == (1, "GB")
    assert record["versions"]["pandas"] == pd.__version__


def test_backtest_keeps_extreme_levels_and_warns_of_observed_weather(cli, data, tmp_path):
    options = ["--first-day", "2025-01-10", "--days", 3, "--timezone", "Europe/London"]
    result = cli("backtest", data, "--out", tmp_path, *options, "--quantiles", "0.999,0.001,0.025")
    assert result.exit_code == 0
    quantiles = pd.read_csv(tmp_path / "quantiles.csv")
    assert quantiles["quantile"].tolist() == [0.001, 0.025, 0.999] * 72
    assert "counts as observed" in result.stderr
    assert json.loads((tmp_path / "run.json").read_bytes())["observed_weather"] is True
    assert "optimistic" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("period", [["forecast", "--day"], ["backtest", "--days=2", "--first-day"]])
def test_run_exits_1_and_writes_outputs_when_no_forecast_is_possible(cli, data, tmp_path, period):
    result = cli(*period, "2020-01-01", data, "--out", tmp_path, "--timezone", "Europe/London")
    assert result.exit_code == 1
    assert "no readings before the issue time" in result.stderr
    assert pd.read_csv(tmp_path / "quantiles.csv").empty
    assert set(pd.read_csv(tmp_path / "status.csv")["fallback"]) == {"no forecast"}


def test_forecast_exits_2_for_missing_file(cli, tmp_path):
    result = cli("forecast", tmp_path / "absent.csv", "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert "absent.csv" in result.stderr


def test_forecast_exits_1_when_one_real_feeder_has_ended(cli, shared, tmp_path):
    options = ["--timezone", "Europe/London", "--country", "GB", "--day", "2021-06-15"]
    result = cli("forecast", shared / "data/load/wpd.parquet", "--out", tmp_path, *options)
    assert result.exit_code == 1
    status = pd.read_csv(tmp_path / "status.csv", index_col="feeder")
    assert status.index[status["fallback"] == "no forecast"].tolist() == ["stentaway"]
    assert "2020-07-03" in status.loc["stentaway", "reason"]
    assert pd.read_csv(tmp_path / "quantiles.csv")["feeder"].nunique() == 3


def test_forecast_escapes_special_feeder_names_and_keeps_them_distinct(cli, tmp_path):
    names = ["../x", "<script>alert(1)</script>", "=1+1", "007", "7", "Süd", "süd"]
    load = simulate_feeders(1, days=40, minutes=60)
    pd.concat(load.assign(feeder=name) for name in names).to_csv(tmp_path / "in.csv", index=False)
    options = ["--store", tmp_path / "a/store", "--timezone", "Europe/London", "--model", "naive"]
    assert cli("forecast", tmp_path / "in.csv", "--out", tmp_path / "out", *options).exit_code == 0
    written = pd.read_csv(tmp_path / "out/status.csv", dtype=str)["feeder"]
    assert set(written) == {*names, "'=1+1"} - {"=1+1"}
    assert len(list(tmp_path.glob("a/store/feeders/*/lock"))) == len(names)
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<script>alert" not in report
    assert all(f">{escape(name)}<" in report for name in names)


@pytest.mark.parametrize("jobs", [1, 2])
def test_forecast_reports_unit_conversion_in_run_file_and_report(cli, tmp_path, jobs, caplog):
    table = simulate_feeders(2, days=20, minutes=60).rename(columns={"load": "kWh"})
    table.to_parquet(tmp_path / "in", partition_cols=["feeder"])
    options = ["--out", tmp_path / "out", "--model", "naive", "--jobs", jobs, "--day=2025-01-15"]
    assert cli("forecast", tmp_path / "in", *options).exit_code == 0
    notes = json.loads((tmp_path / "out/run.json").read_bytes())["input_notes"]
    assert ["energy to mean power" in note for note in notes] == [True, True]
    assert caplog.messages == notes
    assert (tmp_path / "out/report.html").read_text("utf-8").count("energy to mean power") == 2


def test_forecast_command_reports_stale_load_in_every_output(cli, data, tmp_path, caplog):
    options = ["--timezone", "Europe/London", "--model", "recent"]
    assert cli("forecast", data, "--out", tmp_path, *options).exit_code == 0
    record = json.loads((tmp_path / "run.json").read_bytes())
    assert record["stale_days"] > 0
    report = (tmp_path / "report.html").read_text("utf-8")
    for text in (caplog.text, record["input_notes"][0], report):
        assert "stale: its readings end at 2025-01-15 00:00" in text
