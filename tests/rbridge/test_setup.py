"""R installation and its commands. The installer is mocked, so nothing is downloaded."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from rbridge import location, setup
from rbridge.calls import RReply
from rbridge.errors import RTimeout, RUnavailable


@pytest.fixture
def empty_root(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDERCAST_R_DIR", str(tmp_path / "r"))


@pytest.fixture
def events(empty_root, monkeypatch):
    """The messages and package installations of `install_r`, in order."""
    recorded = []

    def install_packages(packages):
        recorded.append("install")
        time.sleep(0.05)
        location.get_private_interpreter().parent.mkdir(parents=True)
        location.get_private_interpreter().touch()

    monkeypatch.setattr(setup, "_resolve_packages", lambda: [SimpleNamespace(size=2e8)] * 2)
    monkeypatch.setattr(setup, "_install_packages", install_packages)
    monkeypatch.setattr(setup, "get_versions", lambda _: dict.fromkeys(setup.R_PACKAGES, "1"))
    return recorded


def test_install_r_reports_size_first_and_installs_once_when_concurrent(events):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(setup.install_r, [events.append] * 2))
    assert events[1:] == ["The download is at most 400 MB.", "install"]
    assert location.get_interpreter() == location.get_private_interpreter()


def test_install_r_rebuilds_after_interrupted_upgrade(events, monkeypatch):
    setup.install_r(events.append)
    monkeypatch.setattr(setup, "CONDA_SPECS", ("newer",))
    partial_directory = location.get_private_prefix() / "half-written"

    def interrupt_install(packages):
        partial_directory.mkdir(parents=True)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(setup, "_install_packages", interrupt_install)
        setup.install_r(events.append)
    with pytest.raises(RUnavailable, match="setup-r"):
        location.get_interpreter()
    setup.install_r(events.append)
    assert not partial_directory.exists()
    assert location.get_interpreter().is_file()


def test_setup_r_succeeds_with_warning_when_glinternet_fails(events, monkeypatch, cli):
    failure_reply = RReply(
        value=SimpleNamespace(item=lambda: 0), warnings=("no route:\n detail",), console_output=""
    )
    worker = SimpleNamespace(call_function=lambda *_: failure_reply, close=lambda: None)
    monkeypatch.setattr(setup, "RWorker", lambda _: worker)
    versions = dict.fromkeys(setup.R_PACKAGES, "1") | {"glinternet": None}
    monkeypatch.setattr(setup, "get_versions", lambda _: versions)
    result = cli("setup-r")
    assert result.exit_code == 0
    assert "glinternet could not be installed from CRAN: no route.\n" in result.stdout


def test_setup_r_succeeds_when_glinternet_times_out(events, monkeypatch, cli):
    def raise_timeout(*_):
        raise RTimeout("R was stopped.")

    monkeypatch.setattr(
        setup, "RWorker", lambda _: SimpleNamespace(call_function=raise_timeout, close=lambda: None)
    )
    versions = dict.fromkeys(setup.R_PACKAGES, "1") | {"glinternet": None}
    monkeypatch.setattr(setup, "get_versions", lambda _: versions)
    result = cli("setup-r")
    assert result.exit_code == 0
    assert "from CRAN: R was stopped.\n" in result.stdout


def test_install_r_rebuilds_damaged_environment(events):
    setup.install_r(events.append)
    location.get_private_interpreter().unlink()
    setup.install_r(events.append)
    assert events.count("install") == 2
    assert location.get_interpreter().is_file()


def test_install_r_refuses_to_replace_user_directory(events):
    user_file = location.get_private_prefix() / "pyvenv.cfg"
    user_file.parent.mkdir(parents=True)
    user_file.touch()
    with pytest.raises(RUnavailable, match="setup-r did not create it"):
        setup.install_r(events.append)
    assert user_file.exists()


def test_doctor_reports_non_executable_interpreter(cli, empty_root, tmp_path):
    (tmp_path / "python").touch()
    location.set_interpreter(tmp_path / "python")
    result = cli("doctor")
    assert result.exit_code == 1
    assert "Cannot run" in result.stdout


def test_setup_r_rejects_directory_with_space(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDERCAST_R_DIR", str(tmp_path / "my files"))
    result = cli("setup-r")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "Set FEEDERCAST_R_DIR" in result.stderr


def test_setup_and_workers_raise_on_windows(empty_root, tmp_path, monkeypatch):
    monkeypatch.setattr(location, "sys", SimpleNamespace(platform="win32"))
    for action in (
        lambda: setup.install_r(print),
        lambda: setup.select_interpreter(tmp_path),
        setup.get_versions,
    ):
        with pytest.raises(RUnavailable, match=r"Windows.*WSL"):
            action()
    assert list(tmp_path.iterdir()) == []


def test_worker_starts_when_tmpdir_has_space(r, tmp_path, monkeypatch):
    (temp_directory := tmp_path / "Jane Doe").mkdir()
    monkeypatch.setenv("TMPDIR", str(temp_directory))
    monkeypatch.setattr("tempfile.tempdir", str(temp_directory))
    assert setup.get_versions()["mgcv"].startswith("1.")
    monkeypatch.setattr(location, "FALLBACK_TEMP_DIRECTORIES", ())
    with pytest.raises(RUnavailable, match="Set TMPDIR"):
        setup.get_versions()


def test_doctor_suggests_setup_when_r_is_missing(cli, empty_root):
    result = cli("doctor")
    assert result.exit_code == 1
    assert "Run `feedercast setup-r`" in result.stdout


def test_setup_r_validates_and_selects_given_interpreter(r, cli, tmp_path, monkeypatch):
    python = location.get_interpreter()
    monkeypatch.setenv("FEEDERCAST_R_DIR", str(tmp_path))
    without_rpy2 = tmp_path / "python"
    without_rpy2.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    without_rpy2.chmod(0o700)
    for invalid_path, cause in [(tmp_path / "absent", "no Python"), (without_rpy2, "named 'rpy2'")]:
        result = cli("setup-r", "--python", invalid_path)
        assert result.exit_code == 2
        assert cause in result.stderr
    assert cli("setup-r", "--python", python).exit_code == 0
    result = cli("doctor")
    assert result.exit_code == 0
    assert str(python) in result.stdout
    assert "gamlss       5." in result.stdout


def test_doctor_prints_no_error_on_broken_pipe(r):
    pipeline = f'"{sys.executable}" -m forecasting doctor | head -1'
    process = subprocess.run(pipeline, shell=True, capture_output=True, text=True, check=True)
    assert (process.stdout.split()[0], process.stderr) == ("Python", "")
