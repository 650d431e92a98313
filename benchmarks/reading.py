"""The time and peak memory needed to open a large fleet: `python benchmarks/reading.py`."""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from postgresql import find_server_directory, run_server
lazy import adbc_driver_postgresql.dbapi

from forecasting.datasets.simulation import simulate_feeders
from forecasting.io.fleet import open_fleet
from forecasting.io.settings import ReadOptions

FEEDER_COUNT = 570  # A year of half-hours for each makes 10 million rows.
POLL_INTERVAL_SECONDS = 0.05
QUERY = "select * from readings"
CASES = {
    "plain.csv": "CSV, ISO times with offsets",
    "localized.csv": "CSV, shuffled, semicolons, decimal commas, day-first clock times",
    "wide.csv": "CSV, a column for each feeder, no weather",
    "fleet.parquet": "Parquet, one file",
    "partitioned": "Parquet, partitioned by feeder",
}


def write_files(directory: Path, feeder_count: int) -> int:
    """Write the same fleet in each format, and return its row count."""
    table = simulate_feeders(feeder_count)[["feeder", "time", "load", "temperature"]]
    table.to_parquet(directory / "fleet.parquet")
    table.to_parquet(
        directory / "partitioned", partition_cols=["feeder"], min_rows_per_group=20_000
    )
    plain = table.assign(time=format_values(table["time"], pd.Timestamp.isoformat))
    write_csv(plain, directory / "plain.csv", ",")
    wide = table.pivot(index="time", columns="feeder", values="load").reset_index()
    write_csv(
        wide.assign(time=format_values(wide["time"], pd.Timestamp.isoformat)),
        directory / "wide.csv",
        ",",
    )
    localized = table.assign(
        time=format_values(table["time"], lambda timestamp: f"{timestamp:%d.%m.%Y %H:%M}"),
        **{
            name: format_values(table[name], lambda value: str(value).replace(".", ","))
            for name in ("load", "temperature")
        },
    )
    write_csv(localized.sample(frac=1, random_state=0), directory / "localized.csv", ";")
    return len(table)


def format_values(values: pd.Series, format_value: Callable[[Any], str]) -> pd.Categorical:
    """Return `values` as text, formatting each distinct value once."""
    codes, distinct = pd.factorize(values)
    texts = pd.Categorical([format_value(value) for value in distinct])
    return texts.take(codes, allow_fill=True)


def write_csv(table: pd.DataFrame, path: Path, delimiter: str) -> None:
    options = pyarrow.csv.WriteOptions(delimiter=delimiter, quoting_style="none")
    pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), path, options)


def store_readings(url: str, path: Path) -> None:
    """Copy the Parquet file at `path` to the table `readings`."""
    table = pyarrow.parquet.read_table(path)
    table = table.set_column(0, "feeder", table["feeder"].cast(pa.string()))
    with (
        adbc_driver_postgresql.dbapi.connect(url, autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        cursor.adbc_ingest("readings", table)
        cursor.execute("vacuum readings")  # Or the first scan would also write visibility hints.


def fetch_with_driver(url: str) -> int:
    """Fetch the readings as an Arrow table, and return their row count."""
    with adbc_driver_postgresql.dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(QUERY)
        return len(cursor.fetch_arrow_table())


def count_feeders(source: Path | str) -> int:
    """Open the fleet in a file, a directory or a database, and return its feeder count."""
    query = None if isinstance(source, Path) else QUERY
    return len(open_fleet(source, ReadOptions(timezone="Europe/London", query=query)).feeders)


def measure_call(function: Callable[[Any], int], source: Path | str) -> tuple[int, float, float]:
    """Return the result of `function`, and its CPU seconds and elapsed seconds."""
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    return function(source), time.process_time() - cpu_start, time.perf_counter() - wall_start


def print_measurement(
    description: str, function: Callable[[Any], int], source: Path | str, expected_count: int
) -> None:
    (count, cpu_seconds, wall_seconds), memory = run_in_new_process(measure_call, function, source)
    assert count == expected_count
    print(f"| {description} | {wall_seconds:.1f} | {cpu_seconds:.1f} | {memory:.2f} |")


def run_in_new_process(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return the result of `function`, and the peak sampled resident memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future, peak_bytes = pool.submit(function, *arguments), 0
        while not future.done():
            sizes = (child.memory_info().rss for child in psutil.Process().children())
            peak_bytes = max(peak_bytes, *sizes)
            time.sleep(POLL_INTERVAL_SECONDS)
        return future.result(), peak_bytes / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a twentieth of the feeders")
    feeder_count = FEEDER_COUNT // 20 if parser.parse_args().quick else FEEDER_COUNT
    with tempfile.TemporaryDirectory() as directory:
        row_count, _ = run_in_new_process(write_files, Path(directory), feeder_count)
        print(f"{row_count:,} rows of load and temperature for {feeder_count} feeders\n")
        print("| Source | Seconds | CPU seconds | Peak GB |\n|---|---|---|---|")
        for name, description in CASES.items():
            print_measurement(description, count_feeders, Path(directory, name), feeder_count)
        if not (server_directory := find_server_directory()):
            print("\nPostgreSQL is omitted, because no server is installed.")
            return
        with run_server(server_directory) as url:
            run_in_new_process(store_readings, url, Path(directory, "fleet.parquet"))
            print_measurement("PostgreSQL, the driver alone", fetch_with_driver, url, row_count)
            print_measurement("PostgreSQL", count_feeders, url, feeder_count)


if __name__ == "__main__":
    main()
