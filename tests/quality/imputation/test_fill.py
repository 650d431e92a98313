"""`fill` and `study_lags`, on masked values."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVR

from forecasting.core.errors import InputError
from forecasting.quality import series
from forecasting.quality.imputation.fill import fill
from forecasting.quality.imputation.lag_study import study_lags

METHODS = ["default", "linear", "svr-linear", "svr-gaussian", "rbf-network"]


def mask_rows(data, rows, columns="o3"):
    masked = data.copy()
    masked.loc[rows, columns] = np.nan
    return masked


def compute_mae(filled, data):
    return (filled["value"] - data["o3"])[filled["filled"]].abs().mean()


def compute_coverage(filled, data):
    return data["o3"].between(filled["lower"], filled["upper"])[filled["filled"]].mean()


@pytest.mark.parametrize("method", METHODS)
def test_fill_preserves_readings_and_marks_filled_values(station, method):
    data = station(days=15)
    data.loc[[300, 301], "o3"] = -9999
    filled = fill(mask_rows(data, [310]).drop(index=320), column="o3", method=method).filled
    gaps = [300, 301, 310, 320]
    assert list(np.flatnonzero(filled["filled"])) == gaps
    assert list(filled["method"][gaps]) == [method] * 4
    assert filled["value"].drop(gaps).equals(data["o3"].drop(gaps))
    assert (filled["value"] > 0).all()


def test_fill_default_has_lowest_error_and_nominal_coverage(station):
    data = station(days=150)
    gaps = [t for k in range(40) for t in range(300 + 80 * k, 300 + 80 * k + (1, 6, 24)[k % 3])]
    results = {m: fill(mask_rows(data, gaps), column="o3", method=m).filled for m in METHODS[:4]}
    default = results.pop("default")
    assert compute_mae(default, data) < 0.75 * min(
        compute_mae(other, data) for other in results.values()
    )
    assert compute_coverage(default, data) == pytest.approx(0.9, abs=0.06)


def test_fill_handles_long_gaps_and_gaps_at_both_ends(station):
    data = station(days=90)
    gaps = [*range(30), *range(700, 1100), *range(2130, 2160)]
    filled = fill(mask_rows(data, gaps), column="o3").filled
    assert filled["filled"].sum() == len(gaps)
    assert compute_mae(filled, data) < 0.15 * data["o3"].mean()


def test_fill_widens_intervals_when_covariates_are_missing(station):
    data = station()
    masked = mask_rows(mask_rows(data, range(300, 372)), range(800, 872), data.columns[1:])
    filled = fill(masked, column="o3").filled
    width = (filled["upper"] - filled["lower"]) / filled["value"]
    assert width[800:872].mean() > 2 * width[300:372].mean()
    assert compute_coverage(filled, data) > 0.75


def test_fill_reduces_error_with_a_correlated_neighbor(station):
    local = station(days=30)[["time", "o3"]]
    both = pd.concat(
        [
            mask_rows(local, range(300, 400)).assign(feeder="a"),
            local.assign(feeder="b", o3=2 * local["o3"]),
        ]
    )
    with_neighbor, without_neighbor = (
        fill(both, column="o3", neighbours=k).filled[: len(local)] for k in (1, 0)
    )
    assert compute_mae(with_neighbor, local) < 0.3 * compute_mae(without_neighbor, local)


def test_fill_applies_bounds_unless_the_series_is_signed(station):
    data = station(days=30)
    data["o3"] -= 70
    signed = fill(mask_rows(data, range(300, 400)), column="o3").filled
    assert signed["value"][300:400].min() < 0
    clipped = mask_rows(data.assign(o3=data["o3"].clip(lower=0)), range(300, 400))
    filled = fill(clipped, column="o3", maximum=20).filled[300:400]
    assert filled["lower"].min() == 0 and filled["upper"].max() == 20
    assert filled["value"].between(filled["lower"], filled["upper"]).all()


def test_fill_preserves_the_sign_of_a_nonpositive_series(station):
    data = station(days=15)
    masked = mask_rows(data.assign(o3=(70 - data["o3"]).clip(upper=0)), range(200, 260))
    assert fill(masked, column="o3").filled["upper"].max() == 0
    assert fill(masked, column="o3", minimum=5).filled["value"][200:260].min() >= 5


def test_fill_is_robust_to_an_extreme_reading(station):
    data = station(days=30)
    masked = mask_rows(data, range(300, 324))
    masked.loc[100, ["o3", "no2"]] = 1e9
    assert compute_mae(fill(masked, column="o3").filled, data) < 0.15 * data["o3"].mean()


@pytest.mark.parametrize("step", ["5min", "D", "MS"])
def test_fill_accepts_any_time_step(step):
    expected = 50 + 10 * np.sin(np.arange(120) / 8)
    data = pd.DataFrame(
        {"time": pd.date_range("2010-01-01", periods=120, freq=step), "o3": expected}
    )
    assert compute_mae(fill(mask_rows(data, [40, 41, 90]), column="o3").filled, data) < 1.5


def test_fill_processes_a_long_series_in_chunks(station, monkeypatch):
    monkeypatch.setattr(series, "CHUNK_SIZE", 400)
    data = station(days=40)
    filled = fill(mask_rows(data, range(5, 960, 16)), column="o3").filled
    assert filled["filled"].sum() == 60 and compute_mae(filled, data) < 0.06 * data["o3"].mean()


def test_fill_reports_completeness_by_calendar_year(station):
    years = fill(mask_rows(station(30), range(100, 232)), column="o3", method="linear").completeness
    assert years.to_numpy().tolist() == [
        [2023, 528, 0.75, 1.0, False, True],
        [2024, 192, 1.0, 1.0, True, True],
    ]


def test_fill_lagged_reports_gaps_without_training_data(station):
    result = fill(mask_rows(station(15), [0, 1, 300]), column="o3", method="svr-linear")
    assert list(np.flatnonzero(result.filled["filled"])) == [300]
    assert "2 values" in result.problems[""]


def fit_reference_svr(data, lag, start):
    """Return the paper's Gaussian model, as a function of the row and the lagged ozone."""
    x = np.column_stack([data[["o3", "no2", "temperature", "humidity"]].shift(lag), data["no2"]])
    train = slice(start - 240, start)
    low, span = x[train].min(axis=0), np.ptp(x[train], axis=0)
    model = SVR(C=100, epsilon=0.1, gamma=0.5).fit((x[train] - low) / span, data["o3"][train])
    return lambda row, ozone: model.predict([(np.r_[ozone, x[row, 1:]] - low) / span])[0]


def test_fill_lagged_predicts_recursively_within_a_gap(station):
    data = station(days=20).drop(columns="wind_direction")
    filled = fill(
        mask_rows(data, range(300, 304)), column="o3", method="svr-gaussian", lag=2
    ).filled
    predict = fit_reference_svr(data, 2, 300)
    expected = predict(302, predict(300, data["o3"][298]))
    assert filled["value"][302] == pytest.approx(expected, rel=1e-3)


def test_study_lags_matches_a_reference_svr(station):
    data = station(days=20).drop(columns="wind_direction")
    study = study_lags(data, column="o3", first_day=date(2023, 12, 22))
    predict = fit_reference_svr(data, 3, 288)
    errors = [abs(predict(t, data["o3"][t - 3]) - data["o3"][t]) for t in range(288, 288 + 168)]
    row = study.lags.set_index(["model", "lag"]).loc["svr-gaussian", 3]
    expected = [np.mean(errors[:24]), np.mean(errors)]
    assert [row["mae_day"], row["mae_week"]] == pytest.approx(expected, rel=1e-3)
    assert len(study.lags) == 24
    assert (study.sweeps.groupby(["model", "parameter"])["mae_week"].nunique() > 5).sum() == 5
    with pytest.raises(InputError, match="another --first-day"):
        study_lags(data, column="o3", first_day=date(2030, 1, 1))


@pytest.mark.parametrize("spike_row", [299, 306])
def test_fill_ignores_a_spike_adjacent_to_a_gap(station, spike_row):
    data = station(days=20)
    masked = mask_rows(data, range(300, 306))
    masked.loc[spike_row, "o3"] *= 4
    filled = fill(masked, column="o3").filled
    assert filled["value"][spike_row] == masked["o3"][spike_row]
    expected = fill(mask_rows(masked, [spike_row]), column="o3").filled
    assert filled["value"][300:306].tolist() == expected["value"][300:306].tolist()
