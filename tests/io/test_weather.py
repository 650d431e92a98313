from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from forecasting.core.errors import InputError
from forecasting.core.request import build_request
from forecasting.core.settings import IssueOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.io.fleet import open_fleet
from forecasting.io.settings import ReadOptions

HOURS = pd.date_range("2024-01-12", periods=96, freq="h")


@pytest.fixture
def load(long_table):
    return long_table.drop(columns="temperature")


def get_covariates(
    data, weather, day=15, options=IssueOptions(), name="temperature", **read_options
):
    """Return each feeder's covariate `name` in the snapshot for that `day` of January."""
    fleet = open_fleet(data, ReadOptions(**read_options), weather)
    request = build_request(date(2024, 1, day), fleet.zone, options)
    return [
        build_snapshot(feeder.read_series(), request).covariates.get(name)
        for feeder in fleet.feeders
    ]


def build_vintages():
    """Return 60-hour vintages issued at 05:00 and 17:00. A value is issue day * 100 + hour."""
    return pd.DataFrame(
        {"time": time, "issued_at": issued, "temperature": issued.day * 100 + issued.hour}
        for issued in pd.date_range("2024-01-10 05:00", "2024-01-15 17:00", freq="12h")
        for time in pd.date_range(issued, periods=60, freq="h")
    )


def test_weather_is_interpolated_when_coarser_and_averaged_when_finer(load):
    coarse = pd.DataFrame({"time": HOURS, "Temp": np.arange(96)})[::3]
    for temperature in get_covariates(load, coarse):
        assert_allclose(temperature.ravel(), [*range(94), 93, 93])
    halves = pd.date_range(HOURS[0], periods=192, freq="30min")
    fine = pd.DataFrame({"time": halves, "wind_direction": [350, 20] * 96})
    assert_allclose(get_covariates(load, fine, name="wind_direction"), 5)


def test_weather_file_overrides_inline_values_where_present(long_table):
    temperature, _ = get_covariates(
        long_table, pd.DataFrame({"time": HOURS[48:], "temperature": 20})
    )
    assert_array_equal(temperature.ravel(), [*long_table["temperature"][:48], *[20] * 48])


def test_read_weather_applies_weather_timezone(load):
    weather = pd.DataFrame({"time": HOURS, "temperature": np.arange(96)})
    temperature, _ = get_covariates(load, weather, timezone="Europe/Paris", weather_timezone="UTC")
    assert temperature[0, 1:4].tolist() == [0, 1, 2]


def test_read_weather_matches_feeders_to_stations(load, write_file, caplog):
    weather = pd.concat(
        pd.DataFrame({"station": name, "time": HOURS, "temperature": value})
        for name, value in (("01", 1), ("hill", 2))
    )
    stations = write_file("Feeder,Station\n007,hill\nNA,01\n")
    inline = load.assign(station=load["feeder"].map({"007": "hill", "NA": "01"}))
    for covariates in (
        get_covariates(load, weather, stations=stations),
        get_covariates(inline, weather),
    ):
        assert [set(values.flat) for values in covariates] == [{2}, {1}]
    assert [set(values.flat) for values in get_covariates(load, weather[:96])] == [{1}, {1}]
    assert get_covariates(inline, weather[:96])[0] is None
    assert "no weather for '007'" in caplog.text
    with pytest.raises(InputError, match="--stations"):
        get_covariates(load, weather)


@pytest.mark.parametrize(
    ("weather", "message"),
    [
        ({"time": HOURS, "rain": 1}, "is weather"),
        ({"time": HOURS[::24], "temp": 1}, "24 hours apart"),
    ],
)
def test_read_weather_raises_for_unknown_columns_or_long_intervals(weather, message, load):
    with pytest.raises(InputError, match=message):
        get_covariates(load, pd.DataFrame(weather))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (IssueOptions(), [1117, 1217, 1317, 1417]),
        (IssueOptions("05:00", data_delay=9), [1105, 1205, 1305, 1405]),
        (IssueOptions("04:59"), [1017, 1117, 1217, 1317]),
        (IssueOptions("18:00", horizon=2), [1017, 1117, 1217, 1317]),
    ],
)
def test_snapshot_uses_the_vintage_of_the_same_lead_on_every_day(options, expected, load):
    inline = load[:72].merge(build_vintages(), "outer").assign(feeder="007")
    for temperature in (
        get_covariates(load, build_vintages(), 15, options)[0],
        get_covariates(inline, None, 15, options)[0],
    ):
        assert_array_equal(temperature, np.repeat(expected, 24).reshape(4, 24))
    assert open_fleet(inline).feeders[0].read_series().weather_kind == "forecast"


def test_snapshot_substitutes_observations_only_up_to_the_issue_time(long_table):
    late = build_vintages().query("issued_at >= '2024-01-13 17:00'")
    temperature, _ = get_covariates(long_table, late, 14, IssueOptions("12:00"))
    assert_array_equal(temperature.ravel(), [*long_table["temperature"][:36], *[np.nan] * 36])


@pytest.mark.parametrize("seed", range(5))
def test_snapshot_ignores_vintages_after_the_issue_time(seed, load):
    vintages = build_vintages().sample(frac=0.15, random_state=seed)
    available = vintages.query("issued_at <= '2024-01-13 06:00'")
    options = IssueOptions("06:00")
    assert_array_equal(
        get_covariates(load, vintages, 14, options), get_covariates(load, available, 14, options)
    )
