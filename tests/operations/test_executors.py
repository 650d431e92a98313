"""Processes and clusters give the results of one process, and survive being killed."""

import json
import os
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest
from pandas.testing import assert_frame_equal
from threadpoolctl import threadpool_info

from forecasting.core.errors import FeedercastError, InputError
from forecasting.datasets.simulation import simulate_feeders
from forecasting.operations import executors
from forecasting.operations.api import forecast
from forecasting.operations.executors import map_tasks, run_on_cluster
from forecasting.operations.settings import WorkerOptions

FEEDER_COUNT = 12


@pytest.fixture(scope="module")
def fleet():
    return simulate_feeders(FEEDER_COUNT, days=100, minutes=60)


@pytest.fixture(scope="module")
def serial_result(fleet):
    return forecast(fleet, jobs=1)


def assert_results_equal(result, expected):
    assert result.counts["forecasts"] == FEEDER_COUNT
    for name, table in expected.tables.items():
        assert_frame_equal(result.tables[name], table, check_exact=True)


def wait_until(condition):
    deadline = time.monotonic() + 300  # A timeout, so that a failure does not hang.
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_process_pool_matches_serial_run_on_one_thread_each(fleet, serial_result):
    assert_results_equal(forecast(fleet, jobs=2), serial_result)

    def inspect_worker(item, report_step):
        return os.getpid(), {pool["num_threads"] for pool in threadpool_info()}

    for pid, thread_counts in map_tasks(inspect_worker, range(4), WorkerOptions(jobs=2)):
        assert (pid != os.getpid(), thread_counts) == (True, {1})


def test_map_tasks_raises_when_worker_process_dies():
    with pytest.raises(FeedercastError, match="A worker died"):
        map_tasks(lambda item, report_step: os._exit(1), range(2), WorkerOptions(jobs=2))


def test_cluster_matches_serial_run_when_worker_is_killed(fleet, serial_result, tmp_path):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path / "dask",
    ) as cluster:
        killed = []

        def kill_busy_worker(completed_count, total_count):
            busy = [state for state in list(cluster.scheduler.workers.values()) if state.processing]
            if completed_count and busy and not killed:
                killed.append(psutil.Process(busy[0].pid))
                killed[0].kill()

        address, store = cluster.scheduler_address, tmp_path / "store"
        result = forecast(fleet, scheduler=address, store=store, progress=kill_busy_worker)
    assert killed
    assert_results_equal(result, serial_result)
    assert len(list(store.glob("*/*/forecasts/*"))) == FEEDER_COUNT


def test_killed_run_leaves_no_output_or_process_and_rerun_resumes(fleet, serial_result, tmp_path):
    data, store, output_directory = tmp_path / "load.parquet", tmp_path / "store", tmp_path / "out"
    fleet.to_parquet(data)
    options = [data, "--store", store, "--out", output_directory, "--jobs", "2"]
    with subprocess.Popen([sys.executable, "-m", "forecasting", "forecast", *options]) as parent:
        wait_until(lambda: parent.poll() is not None or any(store.glob("*/*/forecasts/*.zip")))
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()

    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert len(children) >= 2
    wait_until(lambda: not any(map(is_alive, children)))
    assert not list(output_directory.glob("[!.]*"))
    saved_count = len(list(store.glob("*/*/models/*.zip")))
    resumed = forecast(pd.read_parquet(data), store=store)
    assert (saved_count > 0, resumed.fits) == (True, FEEDER_COUNT - saved_count)
    assert_results_equal(resumed, serial_result)
    assert len(list(store.glob("*/*/forecasts/*"))) == FEEDER_COUNT


def test_map_tasks_raises_for_malformed_scheduler_address():
    pytest.importorskip("distributed", reason="needs the dask extra")
    with pytest.raises(InputError, match="Cannot reach the Dask scheduler"):
        map_tasks(print, range(2), WorkerOptions(scheduler="no-such-protocol://"))


def test_map_tasks_raises_for_cluster_without_workers(monkeypatch, tmp_path):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    monkeypatch.setattr("forecasting.operations.executors.POLL_SECONDS", 0.1)
    monkeypatch.setattr("forecasting.operations.executors.WORKER_TIMEOUT_SECONDS", 0.1)
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": tmp_path,
    }
    with (
        distributed.LocalCluster(n_workers=0, **cluster_options) as cluster,
        pytest.raises(FeedercastError, match="has had no worker"),
    ):
        map_tasks(print, range(2), WorkerOptions(scheduler=cluster.scheduler_address))


@pytest.mark.parametrize("during", ["submit", "wait"])
def test_run_on_cluster_raises_for_lost_scheduler(monkeypatch, tmp_path, during):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    dask = pytest.importorskip("dask")
    monkeypatch.setattr("forecasting.operations.executors.POLL_SECONDS", 0.05)
    scheduler_file = tmp_path / "scheduler.json"
    arguments = ["--host", "127.0.0.1", "--port", "0", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--no-dashboard", *arguments]
    with subprocess.Popen([*command, "--scheduler-file", scheduler_file]) as scheduler:
        wait_for_workers = distributed.Client.wait_for_workers

        def kill_and_wait(*arguments, **options):
            scheduler.kill()
            return wait_for_workers(*arguments, **options)

        def generate_tasks():
            if during == "submit":
                scheduler.kill()
                scheduler.wait()
            yield os.getpid

        monkeypatch.setattr(distributed.Client, "wait_for_workers", kill_and_wait)
        try:
            wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
            address = json.loads(scheduler_file.read_text())["address"]
            with (
                dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
                pytest.raises(FeedercastError, match="Lost the connection to the Dask scheduler"),
            ):
                list(run_on_cluster(generate_tasks(), address))
        finally:
            scheduler.kill()


@pytest.mark.parametrize(
    ("jobs", "feeder_count", "core_count", "expected"),
    [(None, 1, 4, 1), (None, 19, 4, 1), (None, 500, 4, 4), (None, 500, 64, 8), (16, 12, 4, 12)],
)
def test_count_jobs_defaults_to_pool_only_for_large_fleet(
    jobs, feeder_count, core_count, expected, monkeypatch
):
    monkeypatch.setattr(executors, "cpu_count", lambda: core_count)
    assert executors.count_jobs(WorkerOptions(jobs), feeder_count) == expected
