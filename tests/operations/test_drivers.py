"""Drivers in forecasts, explanations, the feature table, fallbacks and the store."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import forecasting
from forecasting import InputError, ModelError, ModelSpec
from forecasting.features.table import find_source_covariate

PRICE = "temperature_6h + `price`) [x"
DRIVERS = [PRICE, "holiday"]
OWN_MODEL = {
    "model": "own",
    "own_models": {
        "own": ModelSpec(
            mu='s(hour, bs="cp", period=24) + `driver:holiday` + `temperature_6h + ``price``) [x`',
            fusion="published",
            peak_mu="`driver:holiday`",
        )
    },
}


@pytest.fixture(scope="module")
def table(feeder):
    """The load gains 30 for each unit of `PRICE`, and 150 on the days with a double shift."""
    rows, rng = feeder.tail(50 * 24).reset_index(drop=True), np.random.default_rng(0)
    price, is_double = rng.normal(size=len(rows)), np.append(rng.random(49) < 0.4, True).repeat(24)
    return rows[["feeder", "time", "temperature"]].assign(
        load=rows["load"] + 30 * price + 150 * is_double,
        holiday=np.where(is_double, "double [`2`]", "single"),
        **{PRICE: price},
    )


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def result(table, store):
    """A forecast whose model stays in `store`, which saves other tests a fit."""
    return forecasting.forecast(table, drivers=DRIVERS, store=store)


def replace_last_day(table, column, value, hour_count=24):
    return table.assign(
        **{column: table[column].mask(table.index >= len(table) - hour_count, value)}
    )


@pytest.mark.usefixtures("result")
@pytest.mark.parametrize("day_count", [50, 15], ids=["full model", "new feeder"])
def test_explain_recovers_the_effect_of_each_driver(day_count, table, store):
    rows = table.tail(24 * day_count).reset_index(drop=True)
    parts, without_price, single_shift = (
        forecasting.explain(data, drivers=DRIVERS, store=store if day_count == 50 else None)
        for data in (
            rows,
            replace_last_day(rows, PRICE, 0.0),
            replace_last_day(rows, "holiday", "single"),
        )
    )
    assert list(parts)[2:] == ["median", "calendar", "weather", "drivers", "recent_load"]
    assert_allclose(parts.iloc[:, 3:].sum(axis=1), parts["median"])
    slope, _ = np.polyfit(rows[PRICE].tail(24), parts["drivers"] - without_price["drivers"], 1)
    assert slope == pytest.approx(30, rel=0.25)
    assert (parts["drivers"] - single_shift["drivers"]).mean() == pytest.approx(150, rel=0.25)


@pytest.mark.parametrize("options", [{}, OWN_MODEL], ids=["default", "own model"])
def test_forecast_ignores_everything_after_the_issue_time(options, table):
    table = table.tail(27 * 24)
    result = forecasting.forecast(table, drivers=DRIVERS, **options)
    assert result.status["fallback"][0] == ""
    later = table.tail(48).assign(time=lambda rows: rows["time"] + pd.Timedelta(days=2), load=1.0)
    data = pd.concat([table.fillna({"load": 5.0}), later.assign(holiday="a new level")])
    changed = forecasting.forecast(data, drivers=DRIVERS, day=result.status["day"][0], **options)
    assert_frame_equal(changed.quantiles, result.quantiles, check_exact=True)


def test_report_names_the_drivers_part(result):
    assert "weather and drivers" in forecasting.report(result)


@pytest.mark.parametrize(
    ("value", "remark"),
    [(None, "is missing for the forecast day"), ("triple", "is 'triple' on the forecast day")],
)
def test_forecast_drops_and_reports_an_unusable_driver(value, remark, table):
    table = table.tail(15 * 24).reset_index(drop=True)
    result = forecasting.forecast(replace_last_day(table, "holiday", value), drivers=["holiday"])
    expected = forecasting.forecast(table)
    assert result.status["fallback"][0] == "no weather"
    assert f"Driver (holiday) {remark}" in result.status["reason"][0]
    assert_frame_equal(result.quantiles, expected.quantiles, check_exact=True)
    assert (result.explanation["drivers"] == 0).all()
    assert "drivers" not in expected.explanation


def test_forecast_imputes_a_brief_unseen_level(table):
    data = replace_last_day(table, "holiday", "triple", hour_count=2)
    status = forecasting.forecast(data, drivers=DRIVERS, **OWN_MODEL).status.iloc[0]
    assert (status["model"], status["fallback"]) == ("own", "")
    assert "'triple' on the forecast day" in status["reason"]


def test_forecast_and_feature_table_refuse_a_copy_of_the_load(table):
    data = table.assign(meter=table["load"].ffill() / 1000).tail(15 * 24)
    reason = forecasting.forecast(data, drivers=["meter"]).status["reason"][0]
    assert "Driver (meter) is evidently the load itself" in reason
    with pytest.raises(InputError, match="'meter' is evidently the load itself"):
        forecasting.feature_table(data, drivers=["meter"])


def test_feature_table_keeps_a_driver_apart_from_the_feature_of_its_name(table):
    plain, features = (forecasting.feature_table(table, drivers=names) for names in ((), DRIVERS))
    assert_frame_equal(features[plain.columns], plain)
    assert_allclose(features[PRICE], table[PRICE])
    assert list(features["driver:holiday"]) == list(table["holiday"])


def test_find_source_covariate_attributes_no_built_in_column_to_a_driver(feeder):
    sources = set(map(find_source_covariate, forecasting.feature_table(feeder)))
    assert sources == {None, "temperature", "wind_speed", "wind_direction", "irradiance"}


def test_forecast_omits_the_terms_of_a_driver_that_one_feeder_lacks(table):
    data = pd.concat([table.assign(feeder="a"), table.assign(feeder="b", **{PRICE: np.nan})])
    status = forecasting.forecast(data, drivers=DRIVERS, jobs=1, **OWN_MODEL).status
    assert list(status["fallback"]) == ["", ""]
    assert list(status["reason"]) == ["", f"Driver ({PRICE}) has no values for this feeder."]


def test_forecast_rejects_a_formula_with_an_undeclared_driver(table):
    with pytest.raises(ModelError, match="name it in --drivers"):
        forecasting.forecast(table, drivers=["holiday"], **OWN_MODEL)


def test_forecast_reports_a_driver_that_no_formula_uses(table):
    status = forecasting.forecast(table, drivers=["holiday"], model="gam").status
    assert "Driver (holiday) is in none of the model's formulas." in status["reason"][0]


def test_store_reuses_a_default_model_with_drivers(table, result, store):
    repeated = forecasting.forecast(table, drivers=DRIVERS, store=store)
    assert (result.fits, repeated.fits) == (1, 0)
    assert_frame_equal(repeated.explanation, result.explanation, check_exact=True)


@pytest.mark.parametrize(
    ("change", "fit_count"),
    [
        (lambda rows: rows, 0),
        (lambda rows: rows.assign(holiday=rows["holiday"].mask(rows.index < 6, "new")), 1),
        (lambda rows: rows.assign(holiday=rows["holiday"].str.upper()), 1),
        (lambda rows: rows.assign(holiday=np.roll(rows["holiday"], 24)), 1),
        (lambda rows: rows.assign(**{PRICE: rows[PRICE] * 10}), 1),
    ],
    ids=["unchanged", "new level", "renamed levels", "revised plan", "new unit"],
)
def test_store_refits_when_a_driver_changes(change, fit_count, table, tmp_path):
    options = {"drivers": DRIVERS, "store": tmp_path, **OWN_MODEL}
    forecasting.forecast(table, **options)
    result = forecasting.forecast(change(table), **options)
    assert (result.fits, result.status["fallback"][0]) == (fit_count, "")


def test_intraday_forecast_reuses_the_model_and_explains_drivers(table, result, store):
    day = result.status["day"][0]
    data = table.fillna({"load": result.fan["p50"].set_axis(table.index[-24:])})
    update = forecasting.forecast(
        data, drivers=DRIVERS, store=store, day=day, horizon=0, issue_time="09:00"
    )
    parts = update.explanation
    assert (update.fits, len(parts)) == (0, 15)
    assert_allclose(parts.iloc[:, 3:].sum(axis=1), parts["median"])
    assert_allclose(parts["drivers"], result.explanation["drivers"][9:])


def test_compare_scores_a_model_with_drivers_better_than_a_baseline(table):
    comparison = forecasting.compare(
        table,
        drivers=DRIVERS,
        days=5,
        first_day="2025-01-10",
        models=["own", "recent"],
        own_models=OWN_MODEL["own_models"],
    )
    crps = comparison.scores.set_index("model")["crps"]
    assert crps["own"] < crps["recent"]


@pytest.mark.parametrize("spelling", ["NIGHT", "night.", "\uff4eight"])
def test_forecast_merges_spellings_of_one_level(spelling):
    table = forecasting.simulate_feeders(1, days=12, minutes=60)
    table["shift"] = np.where(table["time"].dt.day % 3 == 0, "night", "day")
    table["load"] += 30 * (table["shift"] == "night")
    respelled = table.copy()
    respelled.loc[(table["shift"] == "night") & (table.index % 2 == 0), "shift"] = spelling
    expected, result = (
        forecasting.forecast(rows, drivers=["shift"]) for rows in (table, respelled)
    )
    assert result.status["fallback"].item() == ""
    assert_allclose(result.fan["p50"], expected.fan["p50"])
