"""Daily runs with a store: reuse, refits, the archive, and storage failures."""

import errno
import hashlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from unittest.mock import Mock
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from forecasting.core.request import build_request
from forecasting.core.settings import IssueOptions
from forecasting.operations import archive as archive_module
from forecasting.operations.api import forecast
from forecasting.operations.archive import Archive, read_record
from forecasting.operations.store import Store
from forecasting.storage import files
from forecasting.storage.records import ForecastRecord

ZONE = "Europe/London"


@pytest.fixture
def run_day(feeder, tmp_path):
    def forecast_day(day, data=feeder, **options):
        result = forecast(data, day=date(2025, 1, day), store=tmp_path, **options)
        assert result.status["fallback"].tolist() == [""]
        return result

    return forecast_day


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != "lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def test_forecast_reuses_model_until_refit_is_due(run_day):
    results = [run_day(day, refit_days=3) for day in (5, 6, 7, 8)]
    assert [result.fits for result in results] == [1, 0, 0, 1]
    assert [result.status["fitted_for"][0].day for result in results] == [5, 5, 5, 8]


def test_rerun_leaves_store_and_tables_unchanged(run_day, tmp_path):
    run_day(9)
    for day, refit_days in ((10, 10), (11, 1)):
        first, before = run_day(day, refit_days=refit_days), read_files(tmp_path)
        repeated = run_day(day, refit_days=refit_days)
        assert read_files(tmp_path) == before
        for name, table in first.tables.items():
            assert_frame_equal(repeated.tables[name], table, check_exact=True)


def test_forecast_ignores_models_and_records_of_later_days(run_day, feeder):
    run_day(10)
    run_day(11)
    without_store = forecast(feeder, day="2025-01-09")
    assert_frame_equal(run_day(9).quantiles, without_store.quantiles, check_exact=True)


@pytest.mark.parametrize(
    ("transform", "options"),
    [
        (lambda data: data, {"country": "GB"}),
        (lambda data: data, {"model": "naive"}),
        (lambda data: data, {"issue_time": "06:00"}),
        (lambda data: data.drop(columns="temperature"), {}),
        (lambda data: data.assign(temperature=1.8 * data["temperature"] + 32), {}),
        (lambda data: data.assign(load=data["load"] / 1000), {}),
    ],
)
def test_forecast_refits_after_change_of_options_columns_or_units(
    run_day, feeder, transform, options
):
    run_day(10)
    assert run_day(10, transform(feeder), **options).fits == 1
    assert run_day(11, transform(feeder), **options).fits == 0


def test_recalibration_ignores_records_in_another_unit(run_day, feeder):
    run_day(10)
    megawatts = feeder.assign(load=feeder["load"] / 1000)
    assert_frame_equal(
        run_day(11, megawatts).quantiles, forecast(megawatts, day="2025-01-11").quantiles
    )


def test_archive_holds_each_forecast_as_issued(run_day, feeder, tmp_path):
    first, before = run_day(10), read_files(tmp_path)
    revision = 0.5 * (feeder["time"] >= "2025-01-10")
    second = run_day(10, feeder.assign(temperature=feeder["temperature"] - revision))
    assert before.items() <= read_files(tmp_path).items()
    records = [read_record(path) for path in sorted(tmp_path.glob("*/*/forecasts/*.zip"))]
    expected = feeder.set_index("time")["temperature"].loc["2025-01-10"]
    model = hashlib.sha256(next(tmp_path.glob("*/*/models/*.zip")).read_bytes()).hexdigest()
    for record, result, shift in zip(records, (first, second), (0, 0.5), strict=True):
        np.testing.assert_array_equal(record.tables["quantiles"]["load"], result.quantiles["load"])
        np.testing.assert_allclose(record.weather["temperature"], expected - shift)
        assert record.model_version == model[:16]


def test_list_issued_selects_last_record_written_before_day_ends(tmp_path, monkeypatch):
    class FixedDatetime(datetime):
        now = classmethod(lambda cls, zone: write_time)

    monkeypatch.setattr(archive_module, "datetime", FixedDatetime)
    archive, issued_sources = Archive(tmp_path), []
    request = build_request(date(2025, 7, 2), ZONE, IssueOptions("06:00"))
    for index, time_text in enumerate(["01 05:00", "01 05:00", "02 22:59", "02 23:01"]):
        write_time = datetime.fromisoformat(f"2025-07-{time_text}").replace(tzinfo=UTC)
        archive.add_record(ForecastRecord(feeder="a", source=str(index)), request)
        issued_sources += [read_record(path).source for path in archive.list_issued(ZONE).values()]
    assert issued_sources == ["0", "1", "2", "2"]
    assert len(list(tmp_path.iterdir())) == 4


def test_forecast_renames_damaged_model_and_refits(run_day, tmp_path):
    first = run_day(10)
    path = next(tmp_path.glob("*/*/models/*.zip"))
    path.write_bytes(b"half a file")
    repeated = run_day(10)
    assert f"{path} is damaged" in repeated.status["reason"][0]
    assert path.with_suffix(".damaged").read_bytes() == b"half a file"
    assert_frame_equal(repeated.quantiles, first.quantiles)
    assert run_day(11).fits == 0


def test_forecast_reports_and_keeps_newer_model_and_damaged_record(run_day, tmp_path):
    run_day(10)
    with ZipFile(next(tmp_path.glob("*/*/models/*.zip")), "w") as newer:
        newer.writestr("document.json", '{"format": 99}')
    next(tmp_path.glob("*/*/forecasts/*.zip")).write_bytes(b"")
    before, result = read_files(tmp_path), run_day(11)
    assert result.ok
    assert "Upgrade feedercast" in result.status["reason"][0]
    assert "Recalibration left it out" in result.status["reason"][0]
    assert before.items() <= read_files(tmp_path).items()


def test_forecast_is_unsaved_and_store_unchanged_on_full_disk(run_day, tmp_path, monkeypatch):
    def raise_disk_full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    run_day(10)
    before = read_files(tmp_path)
    monkeypatch.setattr(files, "flush_file", raise_disk_full)
    result = run_day(11, refit_days=1)
    assert (result.ok, result.counts["forecasts"], result.counts["unsaved"]) == (False, 1, 1)
    assert "No space left" in result.status["reason"][0]
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("has_flock", [True, False])
def test_concurrent_runs_fit_and_archive_once(run_day, tmp_path, monkeypatch, has_flock):
    if not has_flock:
        monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks")))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(run_day, [10, 10])
    assert first.fits + second.fits == 1
    assert_frame_equal(first.quantiles, second.quantiles, check_exact=True)
    assert len(read_files(tmp_path)) == 2


@given(st.sets(st.text("aA./\\\0 üu\u0308", max_size=3) | st.text(min_size=300), max_size=20))
def test_get_directory_is_distinct_and_portable_for_any_name(tmp_path_factory, names):
    root = tmp_path_factory.getbasetemp()
    directories = [Store(root).get_directory(name) for name in names]
    assert len({directory.name.casefold() for directory in directories}) == len(names)
    for directory in directories:
        assert directory.resolve().parent == root / "feeders"
        assert directory.name.isascii()
        assert len(directory.name) < 64
