"""The commands on measured series, and ARFF."""

from pathlib import Path

import arff
import numpy as np
import pandas as pd
import pytest

CONFIG = Path(__file__).parents[2] / "configs/ozone.toml"


def read_arff(path):
    document = arff.loads(path.read_text())
    return pd.DataFrame(document["data"], columns=[name for name, _ in document["attributes"]])


@pytest.fixture
def weka_file(station, tmp_path):
    """As WEKA writes it: a date attribute, with ? and -9999 for missing values."""
    data = station(days=18).drop(columns="wind_direction")
    data.loc[50, "o3"] *= 4
    data.loc[[300, 301], "o3"] = np.nan, -9999
    header = ["% A station", "@relation air", '@attribute time date "yyyy-MM-dd HH:mm"']
    header += [*(f"@attribute {name} numeric" for name in data.columns[1:]), "@data", ""]
    rows = data.to_csv(header=False, index=False, na_rep="?", date_format="'%Y-%m-%d %H:%M'")
    path = tmp_path / "station.arff"
    path.write_text("\n".join(header) + rows)
    return path


def test_quality_commands_accept_example_config(cli, weka_file, tmp_path):
    for *command, directory in (("validate", "v"), ("fill", "f"), ("study", "lags", "s")):
        assert (
            cli(*command, weka_file, "--out", tmp_path / directory, "--config", CONFIG).exit_code
            == 0
        )
        assert "data:image/png" in (tmp_path / directory / "report.html").read_text()
    assert read_arff(tmp_path / "v/flags.arff")["outlier"][50] == "true"
    filled = read_arff(tmp_path / "f/filled.arff")
    assert list(np.flatnonzero(filled["filled"] == "true")) == [300, 301]
    assert filled["time"][1] == "2023-12-10T01:00:00+00:00"
    assert set(read_arff(tmp_path / "s/sweeps.arff")["parameter"]) == {"cost", "epsilon", "gamma"}


def test_fill_exits_2_for_invalid_arff(cli, weka_file, tmp_path):
    weka_file.write_text(weka_file.read_text() + "1,2\n")
    result = cli("fill", weka_file, "--out", tmp_path / "out", "--column", "o3")
    assert result.exit_code == 2 and "not valid ARFF" in result.stderr


@pytest.mark.parametrize(("command", "table"), [("validate", "flags"), ("fill", "filled")])
def test_quality_command_exits_1_for_empty_feeder_and_escapes_names(
    cli, station, tmp_path, command, table
):
    readings = station(days=5).assign(feeder="<b>$a$")
    readings.loc[60, "o3"] = np.nan
    pd.concat([readings, readings.assign(feeder="dead", o3=np.nan)]).to_csv(
        tmp_path / "in.csv", index=False
    )
    result = cli(command, tmp_path / "in.csv", "--out", tmp_path / "out", "--column", "o3")
    assert result.exit_code == 1 and "dead: o3 has 0 readings" in result.stderr
    assert len(pd.read_csv(tmp_path / f"out/{table}.csv")) == 240
    assert "&lt;b&gt;$a$" in (tmp_path / "out/report.html").read_text()


def test_outlier_study_writes_every_method(cli, weka_file, tmp_path):
    arguments = "--out", tmp_path / "out", "--column", "o3", "--repeats", 1
    assert cli("study", "outliers", weka_file, *arguments).exit_code == 0
    assert pd.read_csv(tmp_path / "out/methods.csv")["method"].nunique() == 4


@pytest.fixture
def israeli_readings():
    """Hourly readings that are high on Thursday, the eve of Israel's weekend, and low during it."""
    times = pd.date_range("2025-01-05", periods=24 * 70, freq="h")
    levels = np.array([50, 50, 50, 80, 20, 20, 50])[times.day_of_week]
    noise = np.random.default_rng(0).normal(0, 1, len(times))
    return pd.DataFrame({"time": times, "no2": levels + noise})


@pytest.mark.parametrize(("country", "is_recovered"), [("IL", True), ("GB", False)])
def test_fill_takes_the_weekend_from_country(
    cli, israeli_readings, tmp_path, country, is_recovered
):
    is_thursday = israeli_readings["time"].dt.normalize() == "2025-02-06"
    israeli_readings[~is_thursday].to_csv(tmp_path / "in.csv", index=False)
    arguments = "--out", tmp_path / "out", "--column", "no2", "--country", country
    assert cli("fill", tmp_path / "in.csv", *arguments).exit_code == 0
    filled = pd.read_csv(tmp_path / "out/filled.csv")["value"][is_thursday]
    assert (abs(filled.mean() - 80) < 3) == is_recovered


@pytest.mark.parametrize(("country", "is_recovered"), [("IL", True), ("GB", False)])
def test_validate_takes_the_weekend_from_country(
    cli, israeli_readings, tmp_path, country, is_recovered
):
    israeli_readings.to_csv(tmp_path / "in.csv", index=False)
    arguments = "--out", tmp_path / "out", "--column", "no2", "--country", country
    assert cli("validate", tmp_path / "in.csv", *arguments).exit_code == 0
    times = israeli_readings["time"].dt
    flags = pd.read_csv(tmp_path / "out/flags.csv")[(times.day_of_week == 3) & (times.hour == 0)]
    assert (abs(flags["expected"].mean() - 80) < 3) == is_recovered
