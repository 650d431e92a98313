"""Forecasts, backtests and scores of small networks, through the public functions."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from forecasting import InputError, backtest, forecast, score

ZONE, DAY = "Europe/London", "2025-01-15"
TIMES = pd.date_range("2024-11-16", "2025-01-16 23:00", freq="h", tz=ZONE)
OPTIONS = {"model": "recent", "issue_time": "06:00", "timezone": ZONE, "jobs": 1}
COLUMNS = ["feeder", "parent", "share", "valid_from", "valid_to"]
TREE = [("a", "north"), ("b", "north"), ("c", "south"), ("d", "south")]
TREE += [("north", "grid"), ("south", "grid"), ("b", "pair"), ("c", "pair", 0.5)]


def simulate_load(names="abcd", times=TIMES):
    """Return a column for each feeder. Their noise has a correlation of 0.5."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(len(times), 1)) + rng.normal(size=(len(times), len(names)))
    profile = 100 + 20 * np.sin(2 * np.pi * times.hour.to_numpy() / 24)
    return pd.DataFrame(profile[:, None] + 4 * noise, index=times, columns=list(names))


def to_long(load):
    return load.rename_axis(index="time", columns="feeder").stack().rename("load").reset_index()


def build_network(rows):
    return pd.DataFrame([(*row, *[None] * (5 - len(row))) for row in rows], columns=COLUMNS)


def forecast_network(load, rows, **options):
    options = OPTIONS | {"day": DAY, "paths": 20} | options
    return forecast(to_long(load), network=build_network(rows), **options)


def get_paths(result):
    return result.paths.pivot(index=["scenario", "time"], columns="feeder", values="load")


def get_medians(result):
    return result.fan.pivot(index="time", columns="feeder", values="p50")


def get_status(result):
    return result.status.set_index("feeder")


def assert_tables_equal(actual, expected):
    assert actual.tables.keys() == expected.tables.keys()
    for name, table in expected.tables.items():
        assert_frame_equal(actual.tables[name], table, check_exact=True, obj=name)


@pytest.fixture(scope="module")
def tree_result():
    return forecast_network(simulate_load("abcde"), TREE)


def test_paths_add_up_at_every_level_and_in_a_pairing(tree_result):
    paths = get_paths(tree_result)
    for parent, expression in {"north": "a+b", "grid": "north+south", "pair": "b+c/2"}.items():
        np.testing.assert_allclose(paths[parent], paths.eval(expression), rtol=1e-12)
    assert tree_result.ok
    assert tree_result.network[COLUMNS[:2]].to_numpy().tolist() == [[*row[:2]] for row in TREE]


def test_feeder_outside_the_network_is_unaffected(tree_result):
    alone = forecast(to_long(simulate_load("abcde")[["e"]]), day=DAY, paths=20, **OPTIONS)
    for name in ("quantiles", "paths"):
        rows = tree_result.tables[name].query("feeder == 'e'").reset_index(drop=True)
        assert_frame_equal(rows, alone.tables[name])


def test_parents_are_in_every_table_and_the_default_model_explains_them():
    limits = pd.DataFrame({"feeder": ["a", "north"], "limit": [200, 240]})
    result = forecast_network(simulate_load("ab")[-500:], TREE[:2], model="default", limits=limits)
    for name, table in result.tables.items():
        if name not in ("faults", "limit_problems", "network"):
            assert "north" in set(table["feeder"]), name
    parts = result.explanation
    np.testing.assert_allclose(parts.eval("calendar + weather + recent_load"), parts["median"])


def test_paths_agree_with_quantiles_and_overload_probability():
    limits = pd.DataFrame({"feeder": ["a", "north"], "limit": [128, 254]})
    result = forecast_network(simulate_load("ab"), TREE[:2], limits=limits, paths=4000)
    paths, fan = get_paths(result), result.fan.set_index(["feeder", "time"])
    for row in result.overload.itertuples():
        frequency = (paths[row.feeder].groupby("scenario").max() > row.limit).mean()
        assert 0.2 < row.probability < 0.8
        assert frequency == pytest.approx(row.probability, abs=0.04)
        is_below = paths[row.feeder].unstack("time") < fan.loc[row.feeder, "p95"]
        assert is_below.mean(axis=None) == pytest.approx(0.95, abs=0.01)
    without_paths = forecast_network(simulate_load("ab"), TREE[:2], limits=limits, paths=0, seed=3)
    assert_frame_equal(without_paths.quantiles, result.quantiles)


def test_backtest_is_calibrated_for_a_parent_of_correlated_feeders():
    load = simulate_load("abcdefgh")
    network = pd.DataFrame({"feeder": load.columns, "parent": "total"})
    result = backtest(to_long(load), network=network, first_day="2025-01-02", days=15, **OPTIONS)
    fan = result.fan.query("feeder == 'total'").set_index("time")
    np.testing.assert_allclose(fan["actual"], load.sum(axis=1)[fan.index])
    # Independent feeders would give a band of 47% of this width, which covers 56%.
    assert fan["actual"].between(fan["p05"], fan["p95"]).mean() == pytest.approx(0.9, abs=0.05)


def test_planned_transfer_loads_the_receiving_feeder_only_while_it_applies():
    limits = pd.DataFrame({"feeder": ["b"], "limit": [160]})
    transfer = [("a", "b", 1, f"{DAY} 08:30", f"{DAY} 12:00")]
    result = forecast_network(simulate_load("ab"), transfer, limits=limits)
    alone = get_medians(forecast(to_long(simulate_load("ab")), day=DAY, **OPTIONS))
    shares = np.array([0] * 8 + [0.5, 1, 1, 1] + [0] * 12)
    np.testing.assert_allclose(get_medians(result)["b"], alone["b"] + shares * alone["a"], atol=1.5)
    assert result.overload["probability"].item() > 0.99
    assert result.overload_windows["end"].item() == pd.Timestamp(f"{DAY} 12:00", tz=ZONE)
    assert result.fits == 2


def test_transfer_between_substations_moves_the_load_and_keeps_the_total():
    rows = [("a", "north", 1, None, f"{DAY} 10:00"), ("a", "south", 1, f"{DAY} 10:00"), *TREE[1:]]
    paths = get_paths(forecast_network(simulate_load(), rows))
    is_moved = paths.index.get_level_values("time").hour >= 10
    np.testing.assert_allclose(paths["north"], paths["b"] + paths["a"] * ~is_moved)
    np.testing.assert_allclose(paths["south"], paths.eval("c + d") + paths["a"] * is_moved)
    np.testing.assert_allclose(paths["grid"], paths.eval("a + b + c + d"))


def test_past_transfer_is_removed_from_the_history_of_the_receiving_feeder():
    load = simulate_load("ab")
    expected = get_medians(forecast(to_long(load), day=DAY, **OPTIONS))["b"]
    load.loc["2025-01-05":"2025-01-13", "b"] += load["a"]
    result = forecast_network(load, [("a", "b", 1, "2025-01-05", "2025-01-13")])
    np.testing.assert_allclose(get_medians(result)["b"], expected)


@pytest.mark.parametrize(("step", "is_announced"), [(80, False), (15, True)])
def test_receiving_feeder_follows_a_level_shift_after_a_past_transfer(step, is_announced):
    load, switch_time = simulate_load("ab"), "2025-01-12 10:00"
    load.loc[switch_time:, "b"] += step
    events = pd.DataFrame({"feeder": ["b"], "start": switch_time, "end": None, "kind": "switching"})
    options = {"events": events if is_announced else None}
    expected = forecast(to_long(load), day=DAY, **OPTIONS, **options)
    load.loc["2024-12-02":"2024-12-03", "b"] += load["a"]
    result = forecast_network(load, [("a", "b", 1, "2024-12-02", "2024-12-03")], **options)
    assert "Level shift" in get_status(expected).loc["b", "reason"]
    assert_frame_equal(result.quantiles, expected.quantiles)


def test_receiving_feeder_is_recalibrated_after_a_past_transfer(tmp_path):
    load, rows = simulate_load("ab"), [("a", "b", 1, "2024-12-02", "2024-12-03")]
    metered = load.copy()
    metered.loc["2024-12-02":"2024-12-03", "b"] += load["a"]
    for day in ("2025-01-12", DAY):
        expected = forecast(to_long(load), day=day, store=tmp_path / "alone", **OPTIONS)
        result = forecast_network(metered, rows, day=day, store=tmp_path / "network")
    # The archived forecasts are of the meter, whose history includes the transfer.
    error, uncalibrated_error = (
        (each.quantiles["load"] - expected.quantiles["load"])[each.quantiles["feeder"] == "b"]
        for each in (result, forecast_network(metered, rows))
    )
    assert error.abs().max() < 0.1 * uncalibrated_error.abs().max()


def test_parent_reports_the_fallback_of_its_remainder():
    load = simulate_load("abc")[-900:]
    load["north"] = load.eval("a + b") + load.pop("c")
    load.loc["2025-01-12":, "b"] = np.nan
    status = get_status(forecast_network(load, TREE[:2])).loc["north"]
    assert "Its remainder fell back. There is too little usable load" in status["reason"]
    assert status["fallback"] == "no recent load"


def test_limit_in_another_unit_gets_no_probability_for_a_parent_without_history():
    limits = pd.DataFrame({"feeder": ["pair"], "limit": [200_000]})
    rows = [(name, "pair", 1, DAY) for name in "ab"]
    result = forecast_network(simulate_load("ab"), rows, limits=limits)
    assert result.overload.empty
    assert "same unit?" in result.limit_problems.set_index("feeder").loc["pair", "problem"]


def test_parent_carries_nothing_before_its_rows_apply():
    rows = [(name, "pair", 1, "2025-01-16") for name in "ab"]
    result = forecast_network(simulate_load("ab"), rows, horizon_days=2)
    paths = get_paths(result)
    is_connected = paths.index.get_level_values("time").day == 16
    np.testing.assert_allclose(paths["pair"], paths.eval("a + b") * is_connected)
    assert result.ok


@pytest.mark.parametrize("constant", [0, 15])
def test_metered_parent_keeps_a_constant_remainder_exactly(constant):
    load = simulate_load("ab")
    load["north"] = (load.eval("a + b") + constant).astype("float32")
    paths = get_paths(forecast_network(load, TREE[:2]))
    np.testing.assert_allclose(paths.eval("north - a - b"), constant, atol=1e-6 * constant + 1e-9)


def test_metered_parent_keeps_its_unmetered_load_and_passes_it_upwards():
    load = simulate_load()
    load["north"] = load.eval("a + b") + load.pop("d")
    paths = get_paths(forecast_network(load, [*TREE[:2], ("north", "grid"), ("c", "grid")]))
    remainder = paths.eval("north - a - b").groupby("time").mean()
    np.testing.assert_allclose(remainder, 100 + 20 * np.sin(np.arange(24) * np.pi / 12), atol=10)
    np.testing.assert_allclose(paths["grid"], paths.eval("north + c"))


def test_failed_feeder_leaves_its_parents_without_a_forecast():
    load = simulate_load()
    load.loc[:"2025-01-15", "a"] = np.nan
    result = forecast_network(load, TREE)
    status = get_status(result)
    assert status.query("fallback == 'no forecast'").index.tolist() == ["a", "grid", "north"]
    assert status.loc["grid", "reason"].startswith("Its feeder 'a' has no forecast. There are no")
    assert not result.ok
    assert "north" not in set(result.quantiles["feeder"])


def test_failed_feeder_stays_in_the_remainder_of_a_metered_parent():
    load = simulate_load()
    load["north"], load["a"] = load.eval("a + b"), np.nan
    result = forecast_network(load, TREE)
    assert get_medians(result).mean()[["north", "grid"]].tolist() == pytest.approx([200, 400], 0.02)
    assert "'a' counts as unmetered load" in get_status(result).loc["north", "reason"]


def test_failed_donor_of_a_transfer_leaves_the_receiving_feeder_without_a_forecast():
    result = forecast_network(simulate_load("ab").assign(a=np.nan), [("a", "b", 1, DAY, DAY)])
    assert get_status(result).loc["b", "reason"].startswith("Its feeder 'a' has no forecast.")


@pytest.mark.parametrize("reading", [0, np.nan])
@pytest.mark.parametrize("names", ["ab", "abcdefghijkl"])
def test_faulty_meter_does_not_shrink_its_parent(names, reading):
    load = simulate_load(names)
    load.loc["2025-01-12":, "a"] = reading
    result = forecast_network(load, [(name, "total") for name in names], paths=0)
    assert get_medians(result)["total"].mean() == pytest.approx(100 * len(names), rel=0.012)
    assert "Of its feeders, 'a' fell back." in get_status(result).loc["total", "reason"]


def test_parent_of_feeders_with_different_intervals_has_no_forecast():
    half_hours = pd.date_range(TIMES[0], TIMES[-1], freq="30min")
    data = pd.concat([to_long(simulate_load("a")), to_long(simulate_load("b", half_hours))])
    status = get_status(forecast(data, network=build_network(TREE[:2]), day=DAY, **OPTIONS))
    assert status["fallback"].tolist() == ["", "", "no forecast"]
    assert "--resolution" in status.loc["north", "reason"]


@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27", "2024-10-29"])
def test_paths_add_up_around_a_clock_change(day):
    times = pd.date_range(end=pd.Timestamp(day, tz=ZONE), periods=500, freq="h")[:-1]
    load = simulate_load("ab", times).assign(north=lambda table: table.eval("a + b"))
    paths = get_paths(forecast_network(load, [*TREE[:2], ("north", "grid")], day=day))
    assert len(paths) == 20 * len(pd.date_range(day, f"{day} 23:00", freq="h", tz=ZONE))
    np.testing.assert_allclose(paths["grid"], paths.eval("a + b"))


def test_intraday_parent_has_its_readings_even_where_a_feeder_is_late():
    load = simulate_load().assign(north=lambda table: table.eval("a + b + d"))
    load.loc[f"{DAY} 09:00" :, "a"] = np.nan
    limits = pd.DataFrame({"feeder": ["grid"], "limit": [440]})
    rows = [*TREE[:2], ("north", "grid"), ("c", "grid")]
    result = forecast_network(load, rows, horizon=0, issue_time="12:00", limits=limits)
    elapsed = get_paths(result)["grid"].unstack("scenario")[:12]
    np.testing.assert_allclose(elapsed.sub(load.eval("north + c"), axis=0).dropna(), 0, atol=1e-3)
    assert result.overload["probability"].item() == 1
    assert result.quantiles["time"].min() == pd.Timestamp(f"{DAY} 12:00", tz=ZONE)


@pytest.mark.parametrize("donor_reading", [0, np.nan])
def test_intraday_receiving_feeder_has_its_readings_during_a_transfer(donor_reading):
    load = simulate_load("ab")
    load.loc[f"{DAY} 06:00" :, "b"] += 1.3 * load["a"]
    load.loc[f"{DAY} 06:00" :, "a"] = donor_reading
    readings = load.loc[DAY, "b"][:12]
    limits = pd.DataFrame({"feeder": ["b"], "limit": [readings.max() - 0.1]})
    rows = [("a", "b", 1, f"{DAY} 06:00", f"{DAY} 16:00")]
    result = forecast_network(load, rows, horizon=0, issue_time="12:00", limits=limits)
    elapsed = get_paths(result)["b"].unstack("scenario")[:12]
    np.testing.assert_allclose(elapsed.sub(readings, axis=0), 0, atol=1e-3)
    assert result.overload["probability"].item() == 1


def test_flexibility_of_a_feeder_is_added_back_to_its_parents():
    load = simulate_load("ab").assign(north=lambda table: table.eval("a + b"))
    rows, starts = [*TREE[:2], ("north", "grid")], TIMES[TIMES.hour == 17][-8:]
    expected = forecast_network(load, rows)
    load.loc[starts, ["a", "north"]] -= 30
    events = pd.DataFrame({"feeder": "a", "start": starts, "end": starts + pd.Timedelta(hours=1)})
    events = events.assign(kind="flexibility", amount=30)
    assert_frame_equal(forecast_network(load, rows, events=events).quantiles, expected.quantiles)
    with pytest.raises(InputError, match="'grid', which has no readings"):
        forecast_network(load, rows, events=events.assign(feeder="grid"))


def test_forecast_ignores_readings_after_the_issue_time():
    load = simulate_load().assign(north=lambda table: 1.1 * table.eval("a + b"))
    load.loc["2025-01-14 02:00":"2025-01-14 08:00", "c"] = np.nan
    truncated = forecast_network(load[:"2025-01-14 05:00"], TREE)
    load["2025-01-14 06:00":] *= [3, 0, -1, 2, 5]
    assert_tables_equal(forecast_network(load, TREE), truncated)


def test_backtest_equals_live_forecast_in_batches_of_any_size(monkeypatch, tree_result):
    data, steps = to_long(simulate_load("abcde")), []
    options = OPTIONS | {"network": build_network(TREE), "first_day": DAY, "days": 2, "paths": 20}
    whole = backtest(data, **options)
    assert_frame_equal(
        whole.paths[whole.paths["time"].dt.day == 15].reset_index(drop=True), tree_result.paths
    )
    monkeypatch.setattr("forecasting.operations.network.run.MAX_PENDING_FORECASTS", 1)
    batches = backtest(data, progress=lambda *counts: steps.append(counts), **options)
    assert_tables_equal(batches, whole)
    assert (batches.fits, steps[-1], steps) == (whole.fits, (18, 18), sorted(steps))


def test_results_are_equal_in_processes(tree_result):
    assert_tables_equal(forecast_network(simulate_load("abcde"), TREE, jobs=2), tree_result)


def test_results_are_equal_on_a_cluster(tree_result, tmp_path):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path,
    ) as cluster:
        result = forecast_network(simulate_load("abcde"), TREE, scheduler=cluster.scheduler_address)
    assert_tables_equal(result, tree_result)


def test_store_keeps_the_models_of_sums_and_remainders_and_parents_are_scored(tmp_path):
    load = (
        simulate_load("abc").assign(north=lambda table: table.eval("a + b + c")).drop(columns="c")
    )
    rows, store = [*TREE[:2], ("north", "grid"), ("a", "pair", 0.5)], tmp_path / "store"
    first = forecast_network(load, rows, store=store)
    second = forecast_network(load, rows, store=store, day="2025-01-16")
    assert (first.fits, second.fits) == (6, 0)

    errors = (pd.concat(map(get_medians, (first, second)))["pair"] - load["a"] / 2).dropna()
    scores = score(to_long(load), store=store, network=build_network(rows)).scores
    assert scores["feeder"].tolist() == ["a", "b", "grid", "north", "pair"]
    assert scores["mae"].iloc[-1] == pytest.approx(errors.abs().mean())


def test_unusable_store_costs_no_parent_its_forecast(tree_result, tmp_path):
    (store := tmp_path / "file").touch()
    result = forecast_network(simulate_load("abcde"), TREE, store=store)
    assert_frame_equal(result.paths, tree_result.paths)
    assert result.unsaved == 9
    assert result.status["reason"].str.count("not archived").eq(1).all()


def test_command_writes_the_network_and_its_parents(cli, tmp_path):
    to_long(simulate_load()).to_parquet(data := tmp_path / "load.parquet")
    build_network(TREE).to_csv(network := tmp_path / "network.csv", index=False)
    out = tmp_path / "out"
    result = cli("forecast", data, "--network", network, "--out", out, "--model", "recent")
    assert result.exit_code == 0, result.output
    assert len(pd.read_csv(out / "network.csv")) == len(TREE)
    assert "grid" in set(pd.read_csv(out / "peak_size.csv")["feeder"])
