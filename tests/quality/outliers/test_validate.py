"""`validate` and its study, on series whose faults are known."""

import numpy as np
import pandas as pd
import pytest

from forecasting.core.errors import InputError
from forecasting.quality.outliers.default import estimate_threshold
from forecasting.quality.outliers.study import study_outliers
from forecasting.quality.outliers.validate import validate

METHODS = ["default", "glm", "change-points", "extremes"]


@pytest.mark.parametrize("factor", [0, 0.5, 2, 1e6])
def test_validate_flags_a_spike_and_a_run_but_not_their_neighbors(station, factor):
    data = station()
    original, faults = data["o3"].copy(), [300, 700, 701, 702, 703]
    data.loc[faults, "o3"] *= factor
    flags = validate(data, column="o3").flags
    assert flags["outlier"][faults].all()
    assert not flags["outlier"][[298, 299, 301, 302, 698, 699, 704, 705]].any()
    assert flags["expected"][300] == pytest.approx(original[300], rel=0.15)


def test_validate_flags_a_long_run_of_one_extreme_value(station):
    data = station()
    data.loc[500:513, "o3"] = 1071.0
    assert validate(data, column="o3").flags["outlier"][500:514].all()


def test_validate_ignores_a_step_and_a_peak_explained_by_a_covariate(station):
    data = station()
    data.loc[900:, "o3"] *= 1.6
    data.loc[400, ["no2", "o3"]] *= [1 / 2.5, 2.5**0.6]
    assert not validate(data, column="o3").flags["outlier"][[400, 899, 900, 901]].any()
    assert validate(data, column="o3", covariates=[]).flags["outlier"][400]


def test_validate_attains_the_false_alarm_rate_despite_faults(station):
    data = station(days=300)
    data.loc[50::100, "o3"] *= 3
    flagged = validate(data, column="o3", false_alarm_rate=0.01).flags["outlier"]
    assert flagged[50::100].all()
    assert flagged.drop(flagged.index[50::100]).mean() == pytest.approx(0.01, abs=0.003)


@pytest.mark.parametrize("rate", [0.001, 0.005, 0.05])
@pytest.mark.parametrize("faults", [0, 500, 4000])
def test_estimate_threshold_returns_the_quantile_of_valid_readings(rate, faults):
    rng = np.random.default_rng(0)
    evidence = np.concatenate([rng.exponential(size=50_000), rng.uniform(30, 90, faults)])
    assert np.exp(-estimate_threshold(evidence, rate)) == pytest.approx(rate, rel=0.35)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("offset", [0, -70])
def test_validate_flags_exactly_the_readings_outside_the_limits(station, method, offset):
    data = station(days=30)
    data["o3"] += offset
    data.loc[200, "o3"] += 400
    data.loc[100:120, "o3"], data.loc[300:310, "no2"] = np.nan, np.nan
    flags = validate(data, column="o3", method=method).flags
    outside = (flags["value"] < flags["lower"]) | (flags["value"] > flags["upper"])
    assert flags["outlier"][200]
    assert flags["outlier"].equals(outside) and flags["outlier"].equals(flags["score"] > 1)
    assert np.array_equal(flags["value"], data["o3"], equal_nan=True)
    assert flags["expected"].isna().equals(data["o3"].isna())


@pytest.mark.parametrize("method", METHODS)
def test_validate_flags_nothing_in_a_constant_series(station, method):
    flags = validate(station(days=5).assign(o3=4.0), column="o3", method=method).flags
    assert not flags["outlier"].any()


def test_validate_flags_only_the_spike_in_a_constant_series(station):
    data = station(days=10).assign(o3=4.0)
    data.loc[99, "o3"] = 40.0
    assert list(np.flatnonzero(validate(data, column="o3").flags["outlier"])) == [99]


def test_validate_limits_false_alarms_in_an_intermittent_series(station):
    data, rng = station(days=100), np.random.default_rng(0)
    is_wet = np.repeat(rng.random(400) < 0.1, 6)
    data["rain"] = is_wet * rng.gamma(1, 2, len(data)).round(1)
    assert validate(data, column="rain").flags["outlier"].mean() < 0.012


def test_validate_flags_faults_in_solar_output_with_zero_nights(station):
    data, rng = station(days=100)[["time"]], np.random.default_rng(0)
    sun = np.tile(np.maximum(np.sin(np.pi * (np.arange(24) - 6) / 12), 0).round(6), 100)
    clouds = np.repeat(rng.uniform(0.3, 1, 100), 24) * rng.lognormal(0, 0.05, len(data))
    faults = np.arange(12, len(data), 240)
    data["load"] = sun * clouds * np.where(data.index.isin(faults), 3, 1)
    flagged = validate(data, column="load").flags["outlier"]
    assert flagged[faults].all()
    assert flagged.drop(faults).mean() < 0.01


def test_validate_reports_an_empty_requested_covariate(station, caplog):
    validate(station(5).assign(no2=np.nan), column="o3", covariates=["no2"], method="glm")
    assert "no2 is empty or constant" in caplog.text


def test_validate_continues_after_a_feeder_without_readings(station):
    data = pd.concat([station(10).assign(feeder="a"), station(10).assign(feeder="b", o3=np.nan)])
    result = validate(data, column="o3")
    assert list(result.problems) == ["b"]
    assert result.flags.groupby("feeder")["score"].count().to_dict() == {"a": 240, "b": 0}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": "ozone"}, "ozone"),
        ({"column": "wind_direction"}, "compass direction"),
        ({"column": "o3", "covariates": ["o3"]}, "its own covariate"),
        ({"column": "o3", "covariates": ["O3"]}, "'o3' twice"),
        ({"column": "o3", "false_alarm_rate": 5}, "--false-alarm-rate must be from"),
        ({"column": "o3"}, "24 readings, and needs 48"),
    ],
)
def test_validate_raises_for_invalid_input(station, options, message):
    with pytest.raises(InputError, match=message):
        validate(station(days=1), **options)


def test_study_outliers_is_reproducible_and_ranks_the_default_first(station):
    first, second = (study_outliers(station(), column="o3", repeats=2, days=50) for _ in range(2))
    assert first.methods.equals(second.methods)
    missed = first.methods.set_index(["series", "method"])["missed"]
    assert len(missed) == 8
    assert missed["real", "default"] <= 0.5 * missed["real"][["change-points", "extremes"]].min()


def test_study_outliers_reports_and_omits_an_empty_station(station, caplog):
    both = pd.concat(
        [station().assign(feeder="empty", o3=np.nan), station().assign(feeder="complete")]
    )
    actual, expected = (
        study_outliers(d, column="o3", repeats=1, days=30) for d in (both, station())
    )
    assert actual.methods.equals(expected.methods)
    assert "'empty' is left out" in caplog.text
