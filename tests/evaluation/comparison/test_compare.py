"""Comparisons, checked against scores computed from a backtest's own tables."""

import tomllib
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scoringrules as oracle

from forecasting.core.errors import FitError, InputError
from forecasting.datasets.simulation import simulate_feeders
from forecasting.evaluation.backtest import backtest
from forecasting.evaluation.comparison.api import compare
from forecasting.evaluation.comparison.settings import CompareOptions
from forecasting.reports.comparison import ReportAssets, render_comparison_report
from forecasting.scores.significance import run_diebold_mariano_tests

ARTICLE_CONFIG = Path(__file__).parents[3] / "configs/article.toml"
PERIOD = {"first_day": date(2025, 1, 8), "days": 7}
LEVELS = np.arange(1, 100) / 100


@pytest.fixture(scope="module")
def data():
    return simulate_feeders(2, days=60, minutes=60).astype({"feeder": str})


@pytest.fixture(scope="module")
def residential(data):
    return data[data["feeder"] == "residential_1"]


@pytest.fixture(scope="module")
def readings(residential):
    """The load of the forecast period, which is also a perfect point forecast."""
    return residential.loc[residential["time"] >= "2025-01-08", ["feeder", "time", "load"]].dropna()


def test_compare_matches_scoringrules_on_backtest_output(residential, readings):
    y = readings["load"].to_numpy()
    days = y.reshape(7, 24)
    limits = pd.DataFrame({"feeder": ["residential_1"], "limit": np.median(days.max(axis=1))})
    reference = backtest(
        residential, limits=limits, model="analogue", quantiles=tuple(LEVELS), **PERIOD
    )
    quantiles, peaks = (
        t["load"].to_numpy().reshape(-1, 99) for t in (reference.quantiles, reference.peak_size)
    )
    probabilities, error = (
        reference.peak_time["probability"].to_numpy().reshape(7, 24),
        y - quantiles[:, 49],
    )
    is_exceeded = (days.max(axis=1) > limits["limit"][0]) * 1.0
    expected = {
        "crps": oracle.crps_quantile(y, quantiles, LEVELS),
        "pinball": oracle.quantile_score(y[:, None], quantiles, LEVELS),
        "mae": np.abs(error),
        "rmse": np.sqrt(np.mean(error**2)),
        "mape": np.abs(error / y),
        "cover90": (quantiles[:, 4] <= y) & (y <= quantiles[:, 94]),
        "peak_crps": oracle.crps_quantile(days.max(axis=1), peaks, LEVELS),
        "timing_rps": oracle.rps_score(np.eye(24)[days.argmax(axis=1)], probabilities, onehot=True),
        "brier": oracle.brier_score(is_exceeded, reference.overload["probability"].to_numpy()),
    }
    result = compare(residential, limits=limits, models=["analogue"], **PERIOD)
    analogue, naive = (row for _, row in result.scores.iterrows())
    for name, values in expected.items():
        # scoringrules gives the outermost levels no more weight than the rest.
        assert analogue[name] == pytest.approx(values.mean(), rel=0.012 if "crps" in name else 1e-6)
    assert analogue["crps_skill"] == pytest.approx(1 - analogue["crps"] / naive["crps"])
    assert analogue["mape_change"] == pytest.approx(analogue["mape"] / naive["mape"] - 1)
    np.testing.assert_array_equal(
        result.summary["beats_naive"], [analogue["crps"] < naive["crps"], np.nan]
    )


@pytest.mark.parametrize(("overload_count", "is_withheld"), [(4, True), (5, False)])
def test_compare_withholds_brier_skill_for_few_overloads(
    residential, readings, overload_count, is_withheld
):
    peaks = np.sort(readings["load"].to_numpy().reshape(7, 24).max(axis=1))
    limits = pd.DataFrame({"feeder": ["residential_1"], "limit": peaks[-overload_count - 1]})
    summary = compare(residential, limits=limits, models=["analogue"], **PERIOD).summary
    assert summary["brier_skill"].isna().tolist() == [is_withheld] * 2


def test_compare_scores_exported_quantiles_like_their_model(data, tmp_path):
    reference = backtest(data, model="analogue", quantiles=(0.05, 0.3, 0.5, 0.95), **PERIOD)
    reference.quantiles.sample(frac=1, random_state=0).to_csv(
        tmp_path / "external.csv", index=False
    )
    result = compare(data, models=["analogue"], forecasts=tmp_path / "external.csv", **PERIOD)
    scores = result.scores.set_index("model")[["crps", "mae", "cover90"]]
    np.testing.assert_allclose(scores.loc["external"], scores.loc["analogue"])
    assert result.levels.tolist() == [0.05, 0.3, 0.5, 0.95]


def test_compare_reads_naive_forecast_times_in_file_timezone(residential, readings):
    load, perfect = (t.assign(time=t["time"].dt.tz_convert(None)) for t in (residential, readings))
    zones = {"timezone": "Europe/Paris", "file_timezone": "UTC"}
    result = compare(load, models=[], forecasts={"perfect": perfect}, **zones, **PERIOD)
    assert result.scores.set_index("model").loc["perfect", "mae"] == 0


def test_compare_scores_only_intervals_that_all_models_forecast(residential, readings):
    partial = readings.iloc[30:].assign(load=lambda rows: rows["load"] + 2)
    result = compare(residential, models=["analogue"], forecasts={"partial": partial}, **PERIOD)
    assert result.scores["intervals"].tolist() == [7 * 24 - 30] * 3
    assert result.scores.iloc[-1][["crps", "mae"]].tolist() == pytest.approx([2, 2])
    assert result.summary["fallbacks"].tolist() == [0, 0, 1]


def test_compare_counts_and_excludes_fallback_days(residential):
    without_weather = residential.assign(
        temperature=residential["temperature"].mask(residential["time"] >= "2025-01-14")
    )
    result = compare(without_weather, models=["gam"], **PERIOD)
    assert result.scores[["days", "fallbacks"]].to_numpy().tolist() == [[6, 1], [6, 0]]
    assert result.status["day"].iloc[-1] == date(2025, 1, 14)


def test_shifted_control_gains_skill_only_at_peaks(data):
    commercial = data[data["feeder"] == "commercial_1"]
    result = compare(commercial, models=[], first_day=date(2024, 12, 18), days=28)
    control = result.at_peaks.set_index("model").loc["naive, shifted up"]
    assert control["skill_at_peaks"] > max(control["skill_overall"], 0)


def test_compare_withholds_mape_when_load_changes_sign(residential):
    result = compare(
        residential.assign(load=residential["load"] - residential["load"].mean()),
        models=[],
        **PERIOD,
    )
    assert result.scores["mape"].isna().all()
    assert "the load changes sign" in render_comparison_report(result)


def test_ablation_steps_differ_in_one_setting():
    specs = [
        vars(model.spec)
        for model in CompareOptions(models=(), ladder=True).candidate_models.values()
        if model.spec
    ]
    pairs = [(specs[0], specs[1]), (specs[1], specs[2]), (specs[2], specs[3]), (specs[2], specs[4])]
    changes = [[key for key in base if base[key] != step[key]] for base, step in pairs]
    assert changes == [["sigma"], ["family"], ["fusion"], ["fusion"]]


def test_peak_time_figure_omits_ablation_steps(residential):
    result = compare(residential, models=[], ladder=True, **PERIOD | {"days": 1})
    titles = [
        panel.get_title("left")
        for panel in ReportAssets.from_comparison(result).figures["timing"].axes
    ]
    assert list(filter(None, titles)) == ["residential_1: naive"]


def test_compare_command_runs_article_config_on_native_engine(cli, residential, tmp_path):
    residential.assign(feeder="<b>_50%$").to_csv(tmp_path / "load.csv", index=False)
    native = ["--models", "gam,amn", "--engine", "native", "--first-day=2025-01-12", "--days=3"]
    native += ["--timezone", "Europe/London"]
    output_directory = tmp_path / "out"
    result = cli(
        "compare",
        tmp_path / "load.csv",
        "--out",
        output_directory,
        "--config",
        ARTICLE_CONFIG,
        *native,
    )
    assert result.exit_code == 0
    scores = pd.read_csv(output_directory / "scores.csv", index_col="model")
    assert "{mape:.2%} ({mape_change:+.1%})".format(**scores.loc["amn"]) in result.stdout
    assert scores.loc["constant scale", "crps"] == pytest.approx(scores.loc["gam", "crps"])
    assert len(pd.read_csv(output_directory / "ladder.csv")) == 4
    assert r"\_50\%\$" in (output_directory / "mape.tex").read_text()
    assert (output_directory / "skill.pdf").read_bytes().startswith(b"%PDF")
    assert "<b>_50" not in (output_directory / "report.html").read_text(encoding="utf-8")


def test_compare_runs_article_config_on_r_engines(r, residential):
    options = (
        tomllib.loads(ARTICLE_CONFIG.read_text()) | PERIOD | {"history_days": 30, "ladder": False}
    )
    scores = compare(residential[["time", "load"]], **options).scores.set_index("model")
    assert scores["engine"].tolist()[:3] == ["mgcv", "gamlss", "native"]
    native = compare(
        residential[["time", "load"]], **options | {"models": ["gam"], "engine": "native"}
    )
    assert scores.loc["gam", "mape"] == pytest.approx(native.scores["mape"][0], rel=0.1)


def test_fit_once_prevents_refit_after_level_shift(residential):
    shifted = residential.assign(
        load=residential["load"] * np.where(residential["time"] >= "2025-01-09", 2, 1)
    )
    fit_counts = [
        compare(shifted, models=["gam"], fit_once=once, **PERIOD).scores["fits"][0]
        for once in (True, False)
    ]
    assert fit_counts[0] == 1 < fit_counts[1]


def test_compare_includes_own_models(residential):
    own_models = {"flat": {"mu": "1"}, "daily": {"mu": 's(hour, bs="cp", period=24, k=16)'}}
    result = compare(
        residential, models=list(own_models), own_models=own_models, reference="flat", **PERIOD
    )
    assert result.summary.set_index("model").loc["daily", "crps_skill"] > 0.3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"models": ["gamm"]}, "no model 'gamm'"),
        ({"models": [], "reference": "gam"}, "not among the models"),
        ({"model": "gam"}, "Did you mean 'models'"),
        ({"engines": {"default": "mgcv"}}, "native only"),
        ({"limits": pd.DataFrame({"feeder": ["x"], "limit": [1]})}, "name no feeder"),
    ],
)
def test_compare_raises_for_invalid_options(residential, options, cause):
    with pytest.raises(InputError, match=cause):
        compare(residential, **PERIOD, **options)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda rows: rows.assign(quantile=50), "not between 0 and 1"),
        (lambda rows: rows.assign(quantile=0.9), "no median"),
        (lambda rows: pd.concat([rows, rows]), "same quantile twice"),
        (lambda rows: rows.assign(feeder="x"), "name no feeder"),
        (lambda rows: rows.assign(model="naive"), "name of a model"),
        (lambda rows: rows.iloc[::2], "every 120 minutes"),
        (lambda rows: rows.assign(quantile=[0.1] + [0.5] * 167), "lack some"),
    ],
)
def test_compare_raises_for_invalid_external_forecasts(residential, readings, corrupt, cause):
    with pytest.raises(InputError, match=cause):
        compare(residential, models=[], forecasts=corrupt(readings), **PERIOD)


def test_compare_reports_feeders_without_scores(data):
    ended = data[(data["feeder"] != "commercial_1") | (data["time"] < "2024-11-20")]
    result = compare(ended, models=[], **PERIOD)
    assert (result.unscored, result.ok) == (("commercial_1",), False)
    with pytest.raises(FitError, match="no readings before the issue time"):
        compare(data, models=[], first_day=date(2020, 1, 1), days=2)


def test_compare_tests_daily_losses_relative_to_reference(data):
    oracle_rows = data.loc[data["time"] >= "2024-12-18", ["feeder", "time", "load"]].dropna()
    result = compare(
        data,
        models=["analogue"],
        forecasts={"oracle": oracle_rows.assign(load=1.001 * oracle_rows["load"])},
        first_day=date(2024, 12, 18),
        days=28,
    )
    daily = result.daily.pivot(index="day", columns=["model", "feeder"], values="crps")
    first, second = ((daily[m] / daily["naive"].mean()).mean(axis=1) for m in ("analogue", "naive"))
    expected = run_diebold_mariano_tests(np.column_stack([first, second]))[0][0, 1]
    pair = result.diebold_mariano.set_index(["score", "model", "against"]).loc[
        "crps", "analogue", "naive"
    ]
    assert pair["statistic"] == pytest.approx(expected)
    assert pair["difference"] == pytest.approx(-result.summary["crps_skill"][0])
    assert pair["p_holm"] >= pair["p_value"]
    sets = result.confidence_set.set_index(["score", "model"])["included"]
    assert sets["crps"].to_dict() == {"analogue": False, "naive": False, "oracle": True}
    assert "oracle" not in sets["peak_crps"]
    assert (result.scores.query("model == 'oracle'")["crps_p_value"] < 0.05).all()
    assert "<td>1.000 *</td>" in render_comparison_report(result)
