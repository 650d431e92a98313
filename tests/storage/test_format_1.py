"""Files that release 0.1.0 wrote open whole, and give the results that it gave from them."""

import json
import shutil
from datetime import date
from hashlib import sha256
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from forecasting import FitError, forecast, load_model, save_model, score
from forecasting.core.snapshot import build_snapshot
from forecasting.operations.archive import read_record
from forecasting.operations.config import prepare_run
from forecasting.storage.migrations import migrate_v1_to_v2
from tests.storage.format_1_cases import (
    ARCHIVED_DAYS,
    DIRECTORY,
    LOAD_PATH,
    NEXT_DAY,
    REGRESSION_CASES,
    STORE_CASES,
    read_regression_table,
    run_forecast,
)

FAN_COLUMNS = ["p05", "p25", "p50", "p75", "p95"]
FAN_LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]


def build_case_snapshot(day, **options):
    fleet, config, _ = prepare_run(LOAD_PATH, None, options)
    (request,) = config.build_requests([date.fromisoformat(day)])
    return build_snapshot(fleet.feeders[0].read_series(), request, config.calendar)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.zip")}


def read_document(path):
    with ZipFile(path) as archive:
        return json.loads(archive.read("document.json"))


@pytest.fixture(params=STORE_CASES)
def case(request):
    return request.param


@pytest.fixture
def directory(case, tmp_path):
    return shutil.copytree(DIRECTORY / "stores" / case, tmp_path / case)


def test_forecast_reuses_and_recalibrates_from_store(case, directory):
    before = read_files(directory)
    result = run_forecast(case, NEXT_DAY, directory / "store")
    expected = pd.read_parquet(directory / "next_day.parquet")
    if case == "short_history":  # The release used a baseline, which the default now replaces.
        assert (result.fits, result.status["model"].item()) == (1, "default")
    else:
        assert result.fits == 0
        assert_frame_equal(result.fan[FAN_COLUMNS], expected[FAN_COLUMNS], rtol=1e-7)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_score_equals_that_of_release(directory):
    before = read_files(directory)
    result = score(LOAD_PATH, store=directory / "store")
    daily, expected = result.daily, pd.read_parquet(directory / "scores.parquet")
    assert_frame_equal(daily[expected.columns], expected)
    assert daily["peak_error"].notna().equals(daily["readings"] > 0)
    assert len(result.scores) == daily["horizon"].nunique()
    assert result.problems.empty
    assert read_files(directory) == before


def test_read_record_returns_every_table_and_digest(case):
    store = DIRECTORY / "stores" / case / "store"
    paths = sorted(store.glob("feeders/*/forecasts/*.zip"))
    records = [read_record(path) for path in paths]
    for path, record in zip(paths, records, strict=True):
        tables = read_document(path)["value"]["tables"]["items"]
        columns = {name: [column for column, _ in rows["items"]] for name, rows in tables}
        assert {name: list(rows) for name, rows in record.tables.items()} == columns
    assert (records[0].tables["status"]["fallback"], records[0].curve) == ("no forecast", None)
    assert records[-1].tables["overload"]["limit"].tolist() == [270, 5]
    digests = {sha256(path.read_bytes()).hexdigest()[:16] for path in store.rglob("models/*.zip")}
    assert records[-1].model_version in digests


@pytest.mark.parametrize("case", ["named_family", "fused", "analogue"])
def test_saved_forecaster_predicts_as_in_release(case, tmp_path):
    directory = DIRECTORY / "stores" / case
    save_model(load_model(directory / "forecaster.zip"), tmp_path / "format_2.zip")
    snapshot = build_case_snapshot(ARCHIVED_DAYS[0], **STORE_CASES[case])
    expected = pd.read_parquet(directory / "first_day.parquet")[FAN_COLUMNS]
    for path in (directory / "forecaster.zip", tmp_path / "format_2.zip"):
        quantiles = load_model(path).predict(snapshot).marginals.quantile(FAN_LEVELS)
        np.testing.assert_allclose(quantiles, expected, rtol=1e-7)


def test_stored_default_model_predicts_as_in_release():
    stored = load_model(next(DIRECTORY.glob("store/feeders/*/models/*.zip")))
    prediction = stored.fit.forecaster.predict(build_case_snapshot("2025-01-14"))
    expected = pd.read_csv(DIRECTORY / "expected.csv")
    np.testing.assert_allclose(prediction.marginals.quantile([0.05, 0.5, 0.95]), expected, 1e-6)
    assert prediction.direct_peak is not None


@pytest.mark.parametrize("case", REGRESSION_CASES)
def test_saved_regression_predicts_as_in_release(case):
    fit = load_model(DIRECTORY / "regressions" / case / "fit.zip")
    with np.load(DIRECTORY / "regressions" / case / "expected.npz") as expected:
        for name, values in fit.predict_parameters(read_regression_table()).items():
            np.testing.assert_allclose(values, expected[name], rtol=1e-12)
        effects = fit.effects(next(iter(fit.predictors["mu"].terms)))
        np.testing.assert_allclose(effects[["effect", "standard_error"]], expected["effects"], 1e-9)
        assert fit.summary() == expected["summary"]


def test_saved_regression_is_evaluated_by_r_only_if_it_was_in_release():
    fits = {
        case: load_model(DIRECTORY / "regressions" / case / "fit.zip") for case in REGRESSION_CASES
    }
    table = read_regression_table()
    assert [case for case, fit in fits.items() if fit.predict_distribution(table).uses_r] == [
        "gamlss"
    ]


def test_migration_keeps_user_columns_named_like_old_features():
    document = read_document(DIRECTORY / "regressions" / "no_covariance" / "fit.zip")
    document = json.loads(json.dumps(document).replace("hour", "new_height"))
    terms = migrate_v1_to_v2(document)["value"]["predictors"]["mu"]["terms"]
    assert terms["pb(new_height)"]["basis"]["splines"][0]["column"] == "new_height"


@pytest.mark.parametrize(
    ("options", "fit_count"),
    [({"country": "ISR"}, 1), ({"country": "DE", "region": "by"}, 1), ({"country": "DE"}, 0)],
)
def test_forecast_refits_and_says_so_if_calendar_features_changed(tmp_path, options, fit_count):
    store = shutil.copytree(DIRECTORY / "stores" / "recent" / "store", tmp_path / "store")
    path = next(store.rglob("models/*.zip"))
    with ZipFile(path) as archive:
        document, array_bytes = read_document(path), archive.read("arrays.bin")
    configuration = json.loads(document["value"]["configuration"]) | options
    document["value"]["configuration"] = json.dumps(configuration, sort_keys=True)
    with ZipFile(path, "w") as archive:
        archive.writestr("document.json", json.dumps(document))
        archive.writestr("arrays.bin", array_bytes)
    forecaster = load_model(path).fit.forecaster

    result = forecast(LOAD_PATH, day=NEXT_DAY, store=store, model="recent", **options)
    assert result.fits == fit_count
    assert ("so it was refitted" in result.status["reason"][0]) == bool(fit_count)
    if fit_count:
        with pytest.raises(FitError, match="feature_version 0"):
            forecaster.predict(build_case_snapshot(NEXT_DAY))
