"""Forecasts and backtests through R, from presets and from configurations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from forecasting.core.request import build_request, resolve_forecast_day
from forecasting.core.snapshot import build_snapshot
from forecasting.datasets.simulation import simulate_feeders
from forecasting.io.normalization.series import build_series, find_series_end
from forecasting.models.single_stage import SingleStageEstimator
from forecasting.models.specs import ModelSpec
from forecasting.regression import selection

VICTORIA_CONFIG = Path(__file__).parents[2] / "configs" / "victoria.toml"
LOAD = simulate_feeders(1, days=30, minutes=60).drop(
    columns=["wind_speed", "wind_direction", "irradiance"], errors="ignore"
)
CUSTOM_MODEL_CONFIG = """
model = "mine"
[own_models.mine]
family = "{family}"
mu = 'pbc(hour, period=24, inter=12) + temperature + day_off'
"""


@pytest.fixture
def forecast_quantiles(cli, tmp_path):
    """Run a command on the simulated feeder, and return its quantiles from the full model."""
    LOAD.to_parquet(tmp_path / "load.parquet")

    def run_command(command, *options):
        out = tmp_path / command
        result = cli(command, tmp_path / "load.parquet", "--out", out, *options)
        assert result.exit_code == 0, result.stderr
        assert pd.read_csv(out / "status.csv")["fallback"].isna().all()
        return pd.read_csv(out / "quantiles.csv")["load"].to_numpy()

    return run_command


@pytest.mark.parametrize(("model", "engine"), [("gam", "mgcv"), ("amn", "mgcv"), ("amn", "gamlss")])
def test_forecast_with_r_engine_approximates_native_for_presets(
    r, forecast_quantiles, model, engine
):
    native, from_r = (
        forecast_quantiles("forecast", "--model", model, "--engine", e) for e in ("native", engine)
    )
    assert 0 < np.abs(from_r - native).mean() < 0.1 * LOAD["load"].std()


def test_forecast_amf_fits_family_selected_by_fitdist(r, forecast_quantiles, monkeypatch, tmp_path):
    monkeypatch.setattr(selection, "list_fitdist_families", lambda _: ["EXP", "IGAMMA"])
    selected = forecast_quantiles("forecast", "--model", "amf", "--engine", "gamlss")
    assert pd.read_csv(tmp_path / "forecast" / "status.csv")["family"].item() == "IGAMMA"
    normal = forecast_quantiles("forecast", "--model", "amn", "--engine", "native")
    assert np.corrcoef(selected, normal)[0, 1] > 0.95


@pytest.mark.parametrize(("engine", "family"), [("mgcv", "GA"), ("gamlss", "WEI")])
def test_custom_model_is_backtested_and_stored_with_r_engine(
    r, forecast_quantiles, tmp_path, engine, family
):
    (tmp_path / "mine.toml").write_text(CUSTOM_MODEL_CONFIG.format(family=family))
    options = ["--config", tmp_path / "mine.toml", "--engine", engine, "--quantiles", "0.5"]
    medians = forecast_quantiles("backtest", *options, "--first-day", "2025-01-13", "--days", 2)
    assert np.corrcoef(medians, LOAD["load"].dropna().tail(48))[0, 1] > 0.8
    fitted, loaded = (
        forecast_quantiles("forecast", *options, "--store", tmp_path / "store") for _ in range(2)
    )
    np.testing.assert_array_equal(fitted, loaded)


def test_single_stage_fit_uses_mgcv_for_hazard_and_selects_both_families(r, monkeypatch):
    monkeypatch.setattr(selection, "list_default_candidates", lambda *_: ["NO", "GA"])
    series = build_series("one", LOAD)
    snapshot = build_snapshot(
        series,
        build_request(resolve_forecast_day(None, find_series_end(series)), series.zone),
    )
    spec = ModelSpec(
        family="auto", mu="s(hour)", engine="mgcv", fusion="published", peak_mu="temperature"
    )
    model = SingleStageEstimator(spec=spec).fit(snapshot)
    assert (model.peak_time_fit.family, model.peak_time_fit.engine) == ("BI", "mgcv")
    assert all('"auto" chose' in fit.notes[0] for fit in (model.load_fit, model.peak_size_fit))
    assert 16 <= model.predict(snapshot).peak_time.argmax() <= 20


def test_forecast_exits_2_without_fallback_when_r_is_missing(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDERCAST_R_DIR", str(tmp_path))
    LOAD.to_parquet(data := tmp_path / "load.parquet")
    result = cli("forecast", data, "--out", tmp_path / "out", "--model", "gam", "--engine", "mgcv")
    assert result.exit_code == 2
    assert result.stderr == "Error: This needs R, which is not set up. Run `feedercast setup-r`.\n"


@pytest.mark.parametrize(
    ("engine", "family", "mu", "message"),
    [
        ("mgcv", "JSU", "1", "mgcv engine has no family 'JSU'"),
        ("gamlss", "NO", "te(hour, temperature)", "no term like te(hour,temperature)"),
        ("native", "SEP4", "1", "The gamlss engine has"),
        ("native", "NO", "s(huor)", "no feature 'huor'"),
    ],
)
def test_forecast_exits_2_without_fallback_for_invalid_model(
    r, cli, tmp_path, engine, family, mu, message
):
    LOAD.to_parquet(data := tmp_path / "load.parquet")
    config = tmp_path / "mine.toml"
    config.write_text(f'model = "m"\n[own_models.m]\nfamily = "{family}"\nmu = "{mu}"')
    result = cli(
        "forecast", data, "--out", tmp_path / "out", "--config", config, "--engine", engine
    )
    assert result.exit_code == 2
    assert message in result.stderr


def test_victoria_exports_data_that_example_config_accepts(r, cli, tmp_path):
    data = tmp_path / "victoria.csv"
    assert cli("victoria", data).exit_code == 0
    assert "exists already" in cli("victoria", data).stderr
    table = pd.read_csv(data)
    assert len(table) == table["time"].nunique() == 1096 * 48
    assert table.loc[table["load"].idxmax(), "time"] == "2014-01-16 17:00:00+11:00"

    arguments = [data, "--config", VICTORIA_CONFIG, "--out"]
    assert cli("distributions", *arguments, tmp_path / "a", "--families", "NO,TF").exit_code == 0
    assert pd.read_csv(tmp_path / "a" / "winners.csv")["family"].eq("TF").any()
    assert cli("backtest", *arguments, tmp_path / "b", "--history-days", 40).exit_code == 0
    assert pd.read_csv(tmp_path / "b" / "status.csv")["model"].tolist() == ["victoria"] * 7
