"""A stored model is refitted after its history is corrected, but not for routine revisions."""

import numpy as np
import pandas as pd
import pytest

from forecasting.datasets.simulation import simulate_feeders
from forecasting.operations.api import forecast


@pytest.fixture(scope="module")
def readings():
    return simulate_feeders(1, days=120, minutes=30)


def select_days(table, first_day, stop_day):
    return table["time"].dt.tz_localize(None).between(first_day, stop_day, inclusive="left")


def transform_old_history(table, column, transform):
    old = select_days(table, "2024-01-01", "2025-01-01")
    return table.assign(**{column: table[column].mask(old, transform(table[column]))})


CORRECTIONS = {
    "shifted by one interval": lambda t: transform_old_history(t, "load", lambda v: v.shift(1)),
    "scaled by 5%": lambda t: transform_old_history(t, "load", lambda v: 1.05 * v),
    "temperature shifted": lambda t: transform_old_history(t, "temperature", lambda v: v.shift(12)),
    "one month missing": lambda t: t[~select_days(t, "2024-10-15", "2024-11-15")],
    "first month missing": lambda t: t[~select_days(t, "2024-01-01", "2024-10-17")],
}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("correction", CORRECTIONS)
def test_forecast_refits_after_old_history_changes(readings, tmp_path, correction, reverse):
    before, after = (CORRECTIONS[correction](readings), readings)[:: -1 if reverse else 1]
    model = "gam" if "temperature" in correction else "recent"
    forecast(before, day="2025-01-14", store=tmp_path, model=model)
    assert forecast(after, day="2025-01-15", store=tmp_path, model=model).fits == 1


def test_forecast_from_store_equals_fresh_fit_after_correction(readings, tmp_path):
    misaligned = transform_old_history(readings, "load", lambda load: load.shift(20))
    forecast(misaligned, day="2025-01-14", store=tmp_path)
    stored = forecast(readings, day="2025-01-15", store=tmp_path)
    fresh = forecast(readings, day="2025-01-15")
    np.testing.assert_array_equal(stored.fan["p50"], fresh.fan["p50"])


def test_forecast_reuses_model_despite_daily_revisions_in_rolling_export(readings, tmp_path):
    rng, fit_counts = np.random.default_rng(0), []
    for day in pd.date_range("2025-01-06", "2025-01-14"):
        export = readings[select_days(readings, day - pd.Timedelta(days=90), "2026")].copy()
        provisional = select_days(export, day - pd.Timedelta(days=2), day)
        export.loc[provisional, "load"] *= rng.lognormal(0, 0.1, provisional.sum())
        late = select_days(export, day - pd.Timedelta(days=3), day - pd.Timedelta(hours=66))
        export.loc[late, "load"] = np.nan
        fit_counts.append(forecast(export, day=day.date(), store=tmp_path, model="recent").fits)
    assert fit_counts == [1] + [0] * 8
