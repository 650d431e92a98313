"""Time and memory of a fleet's daily run: `python benchmarks/fleet.py [--quick]`.

Each figure is of a whole `feedercast forecast` process, from partitioned Parquet to the report.
The feeders are simulated: half-hourly, with a year of history and four weather columns.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from forecasting.datasets.simulation import simulate_feeders
from forecasting.operations.recalibration import RECALIBRATION_WINDOW_DAYS

FIRST_DAY = date(2025, 1, 14)
BATCH_SIZE = 20


@dataclass(frozen=True)
class RunCost:
    """Wall-clock and CPU time, and the peak total memory of all processes."""

    seconds: float
    cpu_seconds: float
    gigabytes: float
    fit_count: int


def write_fleet(directory: Path, feeder_count: int, day_count: int = 366) -> None:
    """Write `feeder_count` simulated feeders to `directory`, one Parquet partition each."""
    for first in range(0, feeder_count, BATCH_SIZE):
        batch = simulate_feeders(min(BATCH_SIZE, feeder_count - first), days=day_count, seed=first)
        for name, rows in batch.groupby("feeder", observed=True):
            partition = directory / f"feeder={first}_{name}"
            partition.mkdir(parents=True)
            rows.drop(columns="feeder").to_parquet(partition / "part.parquet", index=False)


def backfill_archive(store: Path) -> None:
    """Link each record in `store` under earlier days, to fill the recalibration window."""
    for record in list(store.glob("feeders/*/forecasts/*.zip")):
        for days in range(1, RECALIBRATION_WINDOW_DAYS):
            earlier = str(FIRST_DAY - timedelta(days=days))
            record.with_name(record.name.replace(str(FIRST_DAY), earlier, 1)).hardlink_to(record)


def measure_run(data: Path, store: Path, day: date, job_count: int, *flags: str | Path) -> RunCost:
    """Forecast `day` in a new process. Exit unless every feeder gets its full forecast."""
    output_directory = store.with_name("out")
    command = [sys.executable, "-m", "forecasting", "forecast", data, "--out", output_directory]
    command += ["--store", store, "--day", str(day), "--jobs", str(job_count)]
    command += ["--timezone", "Europe/London", "--country", "GB", *flags]
    start_seconds, peak_bytes, cpu_seconds_by_pid = time.perf_counter(), 0, {}
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
                cpu_seconds_by_pid |= {
                    member.pid: sum(member.cpu_times()[:2]) for member in processes
                }
            time.sleep(0.2)
    seconds, record = (
        time.perf_counter() - start_seconds,
        json.loads((output_directory / "run.json").read_bytes()),
    )
    if process.returncode or record["counts"]["fallbacks"]:
        raise SystemExit(f"The run did not succeed: {record['counts']}")
    return RunCost(
        seconds, sum(cpu_seconds_by_pid.values()), peak_bytes / 1e9, record["counts"]["fits"]
    )


def main() -> None:
    """Print the time, memory and storage of the first and the second day's run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20 feeders in place of 1,000")
    large_count = 20 if parser.parse_args().quick else 1000
    small_count = large_count // 10
    with TemporaryDirectory() as temporary:
        directory = Path(temporary)
        for feeder_count in {1, small_count, large_count}:
            write_fleet(directory / f"load{feeder_count}", feeder_count)
        measure_run(directory / "load1", directory / "compile", FIRST_DAY, 1)
        small_parallel = measure_run(
            directory / f"load{small_count}", directory / "tenth", FIRST_DAY, 2
        )
        small_serial = measure_run(
            directory / f"load{small_count}", directory / "alone", FIRST_DAY, 1
        )
        data, store = directory / f"load{large_count}", directory / "store"
        first = measure_run(data, store, FIRST_DAY, 2)
        kilobytes = {
            part: sum(path.stat().st_size for path in store.glob(f"*/*/{part}/*"))
            / large_count
            / 1e3
            for part in ("models", "forecasts")
        }
        backfill_archive(store)
        second = measure_run(data, store, FIRST_DAY + timedelta(days=1), 2)
    if second.fit_count:
        raise SystemExit(f"The next day fitted {second.fit_count} models again.")

    rows = [
        ("Fit and forecast, 2 jobs", f"{first.seconds:.0f} s", "900 s"),
        ("Next day from the store, 2 jobs", f"{second.seconds:.0f} s", "90 s"),
        ("Peak memory, all processes", f"{max(first.gigabytes, second.gigabytes):.2f} GB", "2 GB"),
        (
            f"Time a feeder, {large_count:,} feeders over {small_count}",
            f"{first.seconds / large_count / (small_parallel.seconds / small_count):.2f}",
            "1 or less",
        ),
        (
            f"Speed of 2 jobs over 1, on {small_count} feeders",
            f"{small_serial.seconds / small_parallel.seconds:.2f}",
            "1.7 or more",
        ),
        ("CPU a feeder, fit and forecast", f"{first.cpu_seconds / large_count:.2f} s", ""),
        ("CPU a feeder, next day", f"{second.cpu_seconds / large_count:.3f} s", ""),
        (
            "Estimate: cores to fit and forecast 100,000 feeders in an hour",
            f"{ceil(100_000 * first.cpu_seconds / large_count / 3600)}",
            "",
        ),
        ("A stored model", f"{kilobytes['models']:.0f} kB", ""),
        ("An archived forecast", f"{kilobytes['forecasts']:.0f} kB", ""),
    ]
    print(f"| {large_count:,} feeders, {os.cpu_count()} cores | Measured | Target at 1,000 |")
    print("|---|---|---|")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
