"""`prune` selects archived forecasts by the age of their day, and deletes only on request."""

from datetime import date, timedelta

import pytest

from forecasting.core.errors import InputError
from forecasting.core.request import build_request
from forecasting.operations.pruning import prune
from forecasting.operations.store import Store
from forecasting.storage.records import ForecastRecord


def format_day(age_days):
    return (date.today() - timedelta(days=age_days)).isoformat()


def list_files(directory):
    return {path for path in directory.rglob("*") if path.is_file() and path.name != "lock"}


@pytest.fixture
def store(tmp_path):
    """Two feeders with two versions of each day, beside files that are not records."""
    store = Store.create(tmp_path / "store")
    for feeder in ("a", "../b"):
        (store.get_directory(feeder) / "models").mkdir(parents=True)
        (store.get_directory(feeder) / "models/full-0.zip").write_bytes(b"model")
        archive = store.get_archive(feeder)
        for age_days in (400, 101, 100, -1):
            request = build_request(date.fromisoformat(format_day(age_days)), "UTC")
            for source in ("first", "rerun"):
                archive.add_record(ForecastRecord(feeder=feeder, source=source), request)
        (archive.directory / "2001-01-01_notes.zip").write_bytes(b"notes")
    store.get_directory("without archive").mkdir()
    return store.root


def test_prune_lists_by_default_and_deletes_exactly_the_listed_files(store):
    before = list_files(store)
    expected = {path for path in before if path.name[:10] in (format_day(400), format_day(101))}
    listed = prune(store=store, older_than=100)
    assert (len(listed), set(listed["path"])) == (8, set(map(str, expected)))
    assert listed["bytes"].sum() == sum(path.stat().st_size for path in expected)
    assert list_files(store) == before
    assert prune(store=store, older_than=100, delete=True).equals(listed)
    assert list_files(store) == before - expected
    assert prune(store=store, older_than=100, delete=True).empty


def test_prune_command_prints_paths_and_requires_delete_flag(cli, store):
    before = list_files(store)
    listing = cli("prune", "--store", store, "--older-than", 365)
    assert [format_day(400) in line for line in listing.stdout.splitlines()] == [True] * 4
    assert "Nothing was deleted" in listing.stderr
    assert list_files(store) == before
    deletion = cli("prune", "--store", store, "--older-than", 365, "--delete")
    assert deletion.stdout.startswith("Deleted: 4 files")
    assert set(map(str, before - list_files(store))) == set(listing.stdout.splitlines())


def test_prune_notes_age_within_recalibration_window(store, caplog):
    prune(store=store, older_than=59)
    assert "recalibrated from the last 60 days" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "older_than is required"), ({"older_than": 0}, "from 1"), ({"older_than": 10**9}, "to")],
)
def test_prune_rejects_invalid_age(store, options, message):
    with pytest.raises(InputError, match=message):
        prune(store=store, delete=True, **options)


def test_prune_rejects_directory_that_is_not_a_store(tmp_path):
    with pytest.raises(InputError, match="is not a store"):
        prune(store=tmp_path, older_than=100, delete=True)
