"""The search for a feeder's interactions, on a load whose interaction is known."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from forecasting.core.errors import InputError
from forecasting.regression.model import Model
from forecasting.studies.interactions import format_term, study_interactions

CONFIG = Path(__file__).parents[2] / "configs" / "study-interactions.toml"


@pytest.fixture(scope="module")
def feeder():
    """Temperature matters only in the evening, and that is independent of the mean load."""
    rng = np.random.default_rng(0)
    time = pd.date_range("2024-11-04", periods=24 * 70, freq="h", tz="Europe/London")
    temperature = rng.normal(8, 4, len(time))
    evening = np.exp(2 * np.cos((time.hour.to_numpy() - 18) * np.pi / 12) - 2)
    load = (
        100
        + 20 * np.sin(time.hour.to_numpy() * np.pi / 6)
        + 4 * evening * (8 - temperature)
        + rng.normal(0, 2, len(time))
    )
    return pd.DataFrame({"time": time, "load": load, "temperature": temperature})


def test_interactions_command_finds_simulated_pair_and_prints_usable_config(cli, feeder, tmp_path):
    data, output_directory, proposed_config = (
        tmp_path / "in.parquet",
        tmp_path / "out",
        tmp_path / "proposed.toml",
    )
    feeder.to_parquet(data)
    options = ["--config", CONFIG, "--folds", 3]
    result = cli("study", "interactions", data, "--out", output_directory, *options)
    assert result.exit_code == 0, result.stderr
    strongest = pd.read_csv(output_directory / "interactions.csv").iloc[0]
    assert (strongest["first"], strongest["second"]) == ("hour", "temperature")
    check = pd.read_csv(output_directory / "check.csv").iloc[0]
    assert check["days"] == 28
    assert check["lower"] > 0.4

    proposed_config.write_text(
        result.stdout[result.stdout.index("model =") :].partition("Report:")[0]
    )
    options = ["--config", proposed_config, "--timezone", "Europe/London", "--day", "2025-01-12"]
    assert cli("forecast", data, "--out", tmp_path / "forecast", *options).exit_code == 0
    status = pd.read_csv(tmp_path / "forecast" / "status.csv").iloc[0]
    assert status["model"] == "screened"
    assert pd.isna(status["fallback"])


def test_finding_reports_missing_interval_when_check_is_short(feeder):
    study = study_interactions(feeder, folds=3, check_days=7)
    assert study.check["skill"].iloc[0] > 0.4
    assert "too few days for an interval" in study.conclusion
    assert "no clear gain" not in study.conclusion


def test_interactions_command_proposes_nothing_for_noise(cli, feeder, tmp_path):
    noise = feeder.assign(load=np.random.default_rng(1).normal(100, 2, len(feeder)))
    noise.to_parquet(tmp_path / "in.parquet")
    options = ["--out", tmp_path / "out", "--config", CONFIG, "--folds", 3, "--rule", "simplest"]
    result = cli("study", "interactions", tmp_path / "in.parquet", *options)
    assert "No interaction improves" in result.stdout
    assert "screened" not in result.stdout + (tmp_path / "out/report.html").read_text()


def test_format_term_uses_both_features_of_pair():
    for pair in combinations(["hour", "weekday", "day_off", "temperature", "recent_load"], 2):
        assert set(Model("NO", {"mu": format_term(pair)}).columns) == set(pair)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feeder": "other"}, "--feeder must name one of"),
        ({"start_from": "default"}, "no formula to extend"),
        ({"check_days": 60}, "needs 35 days of readings"),
    ],
)
def test_study_interactions_raises_for_invalid_input(feeder, options, message):
    with pytest.raises(InputError, match=message):
        study_interactions(feeder, **options)
