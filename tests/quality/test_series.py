"""Misdated rows, derived covariates, and gaps that are too long to fill."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from forecasting.io.normalization.intervals import find_isolated_rows
from forecasting.quality.imputation.fill import fill
from forecasting.quality.imputation.lag_study import study_lags
from forecasting.quality.outliers.study import study_outliers
from forecasting.quality.outliers.validate import validate


def misdate_rows(data, rows, offset):
    misdated = data.copy()
    misdated.loc[rows, "time"] += pd.Timedelta(offset)
    return misdated


@pytest.mark.parametrize("offset", ["270D", "-270D", "30D", "100D 7min", "365D", "-3650D"])
@pytest.mark.parametrize("rows", [[100], [100, 101, 102]])
def test_fill_keeps_misdated_rows_and_fills_only_their_gap(station, rows, offset):
    data = misdate_rows(station(days=10), rows, offset)
    result = fill(data, column="o3", method="linear")
    filled = result.filled
    assert filled["filled"].sum() == len(rows)
    assert len(filled) == len(data) + len(rows)
    assert filled["value"][~filled["filled"]].tolist() == data.sort_values("time")["o3"].tolist()
    assert result.completeness["intervals"].sum() == len(data)


def test_validate_scores_are_unchanged_by_a_misdated_row(station):
    data = station(days=10)
    flags = validate(misdate_rows(data, [100], "270D"), column="o3").flags
    assert_frame_equal(flags[:-1], validate(data.drop(100), column="o3").flags)
    assert flags["value"].iloc[-1] == data["o3"][100]
    assert np.isnan(flags["score"].iloc[-1])


def test_study_outliers_is_unchanged_by_a_misdated_row(station):
    data = station(days=10)[["time", "o3"]]
    actual, expected = (
        study_outliers(rows, column="o3", repeats=1).methods
        for rows in (misdate_rows(data, [100], "-270D"), data.drop(100))
    )
    assert_frame_equal(actual, expected)


def test_study_lags_does_not_count_the_days_up_to_a_misdated_row(station):
    with pytest.raises(ValueError, match="needs 17 days"):
        study_lags(misdate_rows(station(days=10), [100], "270D"), column="o3")


@pytest.mark.parametrize("method", ["default", "linear", "svr-linear"])
@pytest.mark.parametrize("gap_start", [0, 240, 480])
def test_fill_leaves_a_gap_empty_when_it_is_too_long(station, method, gap_start):
    data = station(days=50)[["time", "o3"]]
    short_gap = 1100 if gap_start < 480 else 100
    data.loc[[*range(gap_start, gap_start + 720), short_gap], "o3"] = np.nan
    result = fill(data, column="o3", method=method)
    assert np.flatnonzero(result.filled["filled"]).tolist() == [short_gap]
    assert result.filled["value"].isna().sum() == 720
    assert "479 readings support gaps of at most 159" in result.problems[""]


def test_find_isolated_rows_keeps_a_second_measurement_campaign():
    hours = np.r_[0:5000, 9000:9300].astype("datetime64[h]")
    assert not find_isolated_rows(hours).any()


def test_validate_flags_a_spike_that_a_derived_covariate_repeats(station):
    data = station(days=10)
    data.loc[50, "o3"] *= 4
    flags = validate(data.assign(o3_ppb=(data["o3"] / 1.96).round(1)), column="o3").flags
    assert flags["outlier"][50]
    assert_frame_equal(flags, validate(data, column="o3").flags)
