"""Transactional publication in --out, and the serialization of tables."""

import csv
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forecasting.cli import output as output_module
from forecasting.cli.output import Output, escape_csv_formula, write_table
from forecasting.core.errors import FeedercastError, InputError


def write_results(output_directory, value, names=("a", "b"), command="forecast", inputs=()):
    tables = {name: pd.DataFrame({"x": [value]}) for name in names}
    Output(output_directory, command, inputs).write(tables, f"page {value}", {"value": value})


def read_files(output_directory):
    return {path.name: path.read_text() for path in output_directory.iterdir() if path.is_file()}


def test_output_records_options_and_treats_their_paths_as_inputs(tmp_path):
    write_results(tmp_path, 1)
    options = {"stations": tmp_path / "a.csv", "store": tmp_path, "days": 3}
    with pytest.raises(InputError, match="is an input"):
        Output(tmp_path, "score", tables=["a"], options=options)
    Output(tmp_path, "score", options=options).write({}, "page")
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["inputs"], record["options"]["days"]) == ([str(tmp_path / "a.csv")], 3)


def read_subdirectory(output_directory, name="_backup"):
    return {path.name: path.read_text() for path in output_directory.glob(f"{name}/*/*")}


def test_write_removes_stale_tables_and_backs_up_edited_ones(tmp_path):
    write_results(tmp_path, 1, ["a", "stale", "edited"])
    (tmp_path / "edited.csv").write_text("my changes")
    (tmp_path / "notes.txt").write_text("mine")
    write_results(tmp_path, 2, ["a"])
    assert read_files(tmp_path).keys() == {"a.csv", "notes.txt", "report.html", "run.json"}
    assert json.loads((tmp_path / "run.json").read_text())["files"] == ["a.csv", "report.html"]
    assert read_subdirectory(tmp_path) == {"edited.csv": "my changes"}


def test_write_backs_up_results_of_another_command(tmp_path):
    write_results(tmp_path, 1, ["a", "overload"], command="backtest")
    before = read_files(tmp_path)
    write_results(tmp_path, 2, ["a"])
    assert read_files(tmp_path).keys() == {"a.csv", "report.html", "run.json"}
    assert read_subdirectory(tmp_path) == before


def test_write_compares_content_when_mtime_misleads(tmp_path, capsys):
    write_results(tmp_path, 1)
    original = (tmp_path / "a.csv").stat()
    (tmp_path / "a.csv").write_text('"x"\n7\n')
    os.utime(tmp_path / "a.csv", ns=(original.st_atime_ns, original.st_mtime_ns))
    os.utime(tmp_path / "b.csv", (0, 0))
    write_results(tmp_path, 2, ["a"])
    assert read_subdirectory(tmp_path) == {"a.csv": '"x"\n7\n'}
    assert not (tmp_path / "b.csv").exists()
    assert "Moved a.csv" in capsys.readouterr().err


def test_write_backs_up_foreign_file_in_established_directory(tmp_path):
    write_results(tmp_path, 1, ["a"])
    (tmp_path / "b.csv").write_text("mine")
    Output(tmp_path, "forecast", tables=["b"])
    write_results(tmp_path, 2)
    assert read_files(tmp_path)["b.csv"] == '"x"\n2\n'
    assert read_subdirectory(tmp_path) == {"b.csv": "mine"}


def test_output_rejects_foreign_file_in_new_directory(tmp_path):
    (tmp_path / "b.csv").write_text("mine")
    with pytest.raises(InputError, match="not written by feedercast"):
        Output(tmp_path, "forecast", tables=["b"])
    assert [path.name for path in tmp_path.iterdir()] == ["b.csv"]


@pytest.mark.parametrize("text", [None, "", "[]", '{"a.csv": 1}', '{"../x": ["forecast", 1, 1]}'])
def test_write_loses_nothing_when_ledger_is_missing_or_corrupt(tmp_path, text):
    write_results(tmp_path, 1)
    before, ledger = read_files(tmp_path), tmp_path / ".feedercast" / "written.json"
    ledger.unlink()
    if text is not None:
        ledger.write_text(text)
    write_results(tmp_path, 2, ["a"])
    assert read_files(tmp_path).keys() == {"a.csv", "report.html", "run.json"}
    assert read_subdirectory(tmp_path) == before


def test_write_reads_ledger_of_first_release(tmp_path):
    write_results(tmp_path, 1)
    statuses = {name: (tmp_path / name).stat() for name in read_files(tmp_path)}
    ledger = {name: ["forecast", s.st_size, s.st_mtime_ns] for name, s in statuses.items()}
    (tmp_path / ".feedercast" / "written.json").write_text(json.dumps(ledger))
    (tmp_path / "a.csv").write_text("edited by me")
    write_results(tmp_path, 2, ["a"])
    assert not (tmp_path / "b.csv").exists()
    assert read_subdirectory(tmp_path) == {"a.csv": "edited by me"}


def intercept_renames(monkeypatch, callback):
    """Call `callback(source, target)` before each rename."""
    replace = os.replace

    def replace_after_callback(source, target):
        callback(Path(source), Path(target))
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_after_callback)


@pytest.mark.parametrize("denied", ["b.csv", "run.json", ".feedercast/stage/c.csv"])
def test_write_rolls_back_and_saves_results_when_file_is_open(tmp_path, monkeypatch, denied):
    def deny_rename(source, target):
        if source == tmp_path / denied:
            raise PermissionError(errno.EACCES, "Access is denied")

    write_results(tmp_path, 1)
    before = read_files(tmp_path)
    intercept_renames(monkeypatch, deny_rename)
    with pytest.raises(FeedercastError, match=f"{Path(denied).name}.*_unpublished"):
        write_results(tmp_path, 2, ["a", "c"])
    assert read_files(tmp_path) == before
    saved = read_subdirectory(tmp_path, "_unpublished")
    assert saved.keys() == {"a.csv", "c.csv", "report.html", "run.json"}
    assert saved["a.csv"] == '"x"\n2\n'


def test_write_completes_before_delivering_sigint(tmp_path, monkeypatch):
    write_results(tmp_path, 1)
    intercept_renames(monkeypatch, lambda *_: signal.raise_signal(signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            write_results(tmp_path, 2)
    finally:
        signal.signal(signal.SIGINT, handler)
    published = read_files(tmp_path)
    assert published["a.csv"] == published["b.csv"] == '"x"\n2\n'
    assert json.loads(published["run.json"])["value"] == 2


@pytest.mark.parametrize("edit_after_kill", [False, True])
def test_output_recovers_from_kill_before_any_rename(tmp_path, monkeypatch, edit_after_kill):
    output_directory, snapshots = tmp_path / "out", []

    def take_snapshot(source, target):  # A copy is the state that a kill would leave.
        snapshots.append(shutil.copytree(output_directory, tmp_path / str(len(snapshots))))

    write_results(output_directory, 1)
    (output_directory / "b.csv").write_text("mine")
    before = read_files(output_directory)
    with monkeypatch.context() as patch:
        intercept_renames(patch, take_snapshot)
        write_results(output_directory, 2, ["a", "c"])
    after = read_files(output_directory)
    assert len(snapshots) > len(before) + len(after)
    for snapshot in snapshots:
        assert "run.json" not in read_files(snapshot) or read_files(snapshot) in (before, after)
        if edit_after_kill:
            (snapshot / "a.csv").write_text("mine too")
        Output(snapshot, "forecast", tables=["a", "c"])
        assert edit_after_kill or read_files(snapshot) in (before, after)
        write_results(snapshot, 3, ["a"])
        assert read_files(snapshot).keys() == {"a.csv", "report.html", "run.json"}
        edited = {"a.csv": "mine too"} if edit_after_kill else {}
        assert read_subdirectory(snapshot) == {"b.csv": "mine"} | edited


def test_write_serializes_runs_without_flock(tmp_path):
    no_locks = OSError(errno.ENOLCK, "No locks available")
    with mock.patch("fcntl.flock", side_effect=no_locks), ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda value: write_results(tmp_path, value), range(3)))
    published = read_files(tmp_path)
    value = json.loads(published["run.json"])["value"]
    assert published["a.csv"] == published["b.csv"] == f'"x"\n{value}\n'


def test_write_breaks_soft_lock_of_dead_process(tmp_path, monkeypatch):
    monkeypatch.setattr("forecasting.cli.publisher.LOCK_TIMEOUT_SECONDS", 30)
    write_results(tmp_path, 1)
    marker = tmp_path / ".feedercast" / "lock.soft"
    program = "import filelock, os, sys\nwith filelock.SoftFileLock(sys.argv[1]): os._exit(0)"
    subprocess.run([sys.executable, "-c", program, marker], check=True)
    assert marker.exists()
    with mock.patch("fcntl.flock", side_effect=OSError(errno.ENOLCK, "No locks available")):
        write_results(tmp_path, 2)
    assert read_files(tmp_path)["a.csv"] == '"x"\n2\n'


def test_output_rejects_unwritable_directory_before_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write to --out"):
        Output(tmp_path / "file" / "out", "forecast")
    denied = PermissionError(errno.EACCES, "Permission denied")
    with (
        mock.patch("tempfile.TemporaryFile", side_effect=denied),
        pytest.raises(InputError, match="Cannot write to --out"),
    ):
        Output(tmp_path, "forecast")


def test_write_never_replaces_input_from_earlier_run(tmp_path):
    out, link = tmp_path / "out", tmp_path / "link.csv"
    write_results(out, 1)
    link.symlink_to(out / "a.csv")
    with pytest.raises(InputError, match="is an input"):
        Output(out, "forecast", [link], tables=["a"])
    with pytest.raises(FeedercastError, match="is an input"):
        write_results(out, 2, inputs=[link])
    write_results(out, 2, ["b"], inputs=[link])
    assert pd.read_csv(link)["x"].tolist() == [1]
    with pytest.raises(InputError, match="inside the input"):
        write_results(out, 2, inputs=[tmp_path])


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "Disk full"), KeyboardInterrupt()])
def test_write_keeps_earlier_results_on_failure(tmp_path, monkeypatch, error):
    write_results(tmp_path, 1)
    before = read_files(tmp_path)

    def fail_on_second(table, path):
        write_table(table, path)
        if path.stem == "b":
            raise error

    monkeypatch.setattr(output_module, "write_table", fail_on_second)
    with pytest.raises(type(error)):
        write_results(tmp_path, 2)
    assert read_files(tmp_path) == before
    assert not list(tmp_path.glob("*/**/*.csv"))


def test_write_serializes_concurrent_runs(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda value: write_results(tmp_path, value), range(6)))
    published = read_files(tmp_path)
    value = json.loads(published["run.json"])["value"]
    assert published["a.csv"] == published["b.csv"] == f'"x"\n{value}\n'
    assert published["report.html"] == f"page {value}"


def test_write_table_preserves_offsets_nulls_and_text_in_csv(tmp_path):
    times = pd.to_datetime(["2024-10-27 00:00Z", "2024-10-27 01:00Z", None], utc=True)
    table = pd.DataFrame(
        {
            "feeder": ["=1+1", "007", 'Süd, "a"\nb'],
            "time": times.tz_convert("Europe/London"),
            "@load": [-1.5, None, 0.1 + 0.2],
        }
    )
    write_table(table, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [
            ["feeder", "time", "'@load"],
            ["'=1+1", "2024-10-27T01:00:00+01:00", "-1.5"],
            ["007", "2024-10-27T01:00:00+00:00", ""],
            ['Süd, "a"\nb', "", "0.30000000000000004"],
        ]


@given(st.sets(st.text("'=+-@\t\r a1", max_size=3), min_size=30))
def test_escape_csv_formula_is_injective_and_leaves_no_formula(names):
    cells = {escape_csv_formula(name) for name in names}
    assert len(cells) == len(names)
    assert not any(cell.lstrip(" ").startswith(tuple("=+-@")) for cell in cells)


@pytest.mark.parametrize(
    ("header", "name", "has_mark"), [("site", "Süd", True), ("é", "a", True), ("site", "a", False)]
)
def test_write_table_marks_csv_as_utf8_for_excel_unless_it_is_ascii(
    header, name, has_mark, tmp_path
):
    write_table(table := pd.DataFrame({header: [name], "load": [1.5]}), path := tmp_path / "t.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbf") == has_mark
    pd.testing.assert_frame_equal(pd.read_csv(path), table)
