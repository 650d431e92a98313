"""The cases in `format_1/`, and the program that wrote them with release 0.1.0.

The files stand for what users have stored, so they are never regenerated. A test that fails on them
needs a migration. To add a case, run this module with release 0.1.0 installed; it skips the cases
that exist.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from forecasting import GAMLSS, ModelSpec, forecast, load_model, save_model, score

DIRECTORY = Path(__file__).with_name("format_1")
LOAD_PATH = DIRECTORY / "load.parquet"
ARCHIVED_DAYS, NEXT_DAY = ("2025-01-11", "2025-01-12", "2025-01-13"), "2025-01-14"
DAY_WITHOUT_FORECAST = "2024-01-01"  # Before the first reading.
LIMITS = pd.DataFrame(
    {"feeder": "residential_1", "limit": [270, 5], "direction": ["import", "export"]}
)
CUSTOM_MODEL = ModelSpec(
    family="JSU",
    mu='s(hour, bs="cp", period=24) + weekday + s(temperature_6h, k=5) + load_1_day_ago',
    sigma="day_off",
    links={"mu": "log"},
    fusion="non-peak",
)

STORE_CASES = {
    "default": {"issue_time": "06:00", "timezone": "Europe/London", "country": "GB"},
    "named_family": {"family": "JSU", "history_days": 40},
    "positive_family": {"family": "GA"},
    "single_stage": {"model": "gam"},
    "fused": {"model": "amn"},
    "custom": {"model": "custom", "own_models": {"custom": CUSTOM_MODEL}},
    "naive": {"model": "naive", "horizon_days": 2},
    "analogue": {"model": "analogue"},
    "recent": {"model": "recent"},
    "climatology": {"model": "climatology"},
    "short_history": {"history_days": 10},
}

REGRESSION_CASES = {
    "terms": {
        "family": "TF",
        "mu": 's(temperature) + weekday*wind_speed + s(hour, bs="cp", period=24, by=irradiance)'
        " + ti(temperature, wind_speed, k=4) + offset(wind_speed)",
        "sigma": 's(weekday, bs="re") + ridge(temperature, irradiance)',
    },
    "no_covariance": {"family": "GA", "mu": "pb(hour)", "control": {"standard_errors": False}},
    "gamlss": {"family": "GG", "mu": "pb(temperature) + weekday", "engine": "gamlss"},
    "mgcv": {"family": "NO", "mu": "s(hour)", "sigma": "temperature", "engine": "mgcv"},
}


def run_forecast(case, day, store):
    return forecast(LOAD_PATH, day=day, store=store, limits=LIMITS, **STORE_CASES[case])


def read_regression_table():
    table = pd.read_parquet(LOAD_PATH).dropna().iloc[::5]
    return table.assign(hour=table["time"].dt.hour, weekday=table["time"].dt.day_name())


def write_store_case(case, directory):
    store = directory / "store"
    results = [run_forecast(case, day, store) for day in ARCHIVED_DAYS]
    run_forecast(case, DAY_WITHOUT_FORECAST, store)
    results[0].fan.to_parquet(directory / "first_day.parquet")
    score(LOAD_PATH, store=store).daily.to_parquet(directory / "scores.parquet")
    with TemporaryDirectory() as copy:
        shutil.copytree(store, copy, dirs_exist_ok=True)
        run_forecast(case, NEXT_DAY, copy).fan.to_parquet(directory / "next_day.parquet")
    if case in ("named_family", "fused", "analogue"):
        stored = load_model(next(store.glob("feeders/*/models/*.zip")))
        save_model(stored.fit.forecaster, directory / "forecaster.zip")
    for lock in store.rglob("lock"):
        lock.unlink()


def write_regression_case(case, directory):
    table = read_regression_table()
    fit = GAMLSS(**REGRESSION_CASES[case]).fit(table, table["load"]).fit_
    save_model(fit, directory / "fit.zip")
    effects = fit.effects(next(iter(fit.predictors["mu"].terms)))
    np.savez_compressed(
        directory / "expected.npz",
        summary=fit.summary(),
        effects=effects[["effect", "standard_error"]].to_numpy(),
        **fit.predict_parameters(table),
    )


if __name__ == "__main__":
    for group, cases, write_case in (
        ("stores", STORE_CASES, write_store_case),
        ("regressions", REGRESSION_CASES, write_regression_case),
    ):
        for case in cases:
            if not (directory := DIRECTORY / group / case).exists():
                directory.mkdir(parents=True)
                write_case(case, directory)
