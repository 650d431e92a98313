import pandas as pd
import pytest

from forecasting.datasets.simulation import simulate_feeders


@pytest.mark.parametrize("minutes", [15, 30, 60])
def test_simulate_feeders_appends_a_day_with_only_weather(minutes):
    table = simulate_feeders(1, 3, minutes)
    slots = 1440 // minutes
    assert table["load"].notna().tolist() == [True] * 3 * slots + [False] * slots
    assert table.drop(columns="load").notna().all(axis=None)


def test_simulate_feeders_depends_on_seed_but_not_on_count():
    def simulate_load(count, seed):
        table = simulate_feeders(count, 5, seed=seed)
        return table.loc[table["feeder"] == "solar_1", "load"].dropna().tolist()

    assert simulate_load(3, 0) == simulate_load(11, 0) != simulate_load(3, 1)


def test_simulate_feeders_gives_each_kind_its_profile():
    table = simulate_feeders(minutes=60)
    load = table.pivot(index="time", columns="feeder", values="load")
    daily = load.resample("D").mean()
    assert load.groupby(load.index.hour).mean()["residential_1"].idxmax() in range(17, 21)
    assert (
        daily.loc["2024-12", "residential_1"].mean() > daily.loc["2024-07", "residential_1"].max()
    )
    assert daily.loc["2024-12-25", "commercial_1"] < 0.7 * daily.loc["2024-12-18", "commercial_1"]
    assert load.columns[(load < 0).any()].tolist() == ["solar_1"]
    assert pd.Series({name: load[name].autocorr(168) for name in load}).idxmin() == "chaotic_1"


@pytest.mark.parametrize(
    ("timezone", "expected"), [("Europe/London", 12.25), ("America/Chicago", 18.25)]
)
def test_simulate_feeders_keeps_solar_noon_across_daylight_saving(timezone, expected):
    table = simulate_feeders(1, timezone=timezone)
    standard = table["time"].dt.tz_convert("UTC") - pd.Timedelta(hours=expected - 12)
    weighted = table["irradiance"] * (standard.dt.hour + standard.dt.minute / 60)
    month = standard.dt.month
    noon = weighted.groupby(month).sum() / table["irradiance"].groupby(month).sum()
    assert noon.tolist() == pytest.approx([12] * 12, abs=0.3)
