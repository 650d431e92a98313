"""Held-out series and timing for the benchmarks of `validate` and `fill`.

The defaults were tuned on the development series: Changping, Mousehole, GEFCom's zone 1 and one
London home. They are excluded here, except that the home is one of the five in `homes_5`.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from printing import print_header, print_row

from forecasting.io.settings import TimeOptions
from forecasting.quality.series import MeasurementSeries, read_measurement_series
from forecasting.quality.settings import SeriesOptions

# A label, the file, the feeder and the column.
SERIES = [
    ("Dongsi", "air/beijing_dongsi", "", "o3"),
    ("Wanliu", "air/beijing_wanliu", "", "o3"),
    ("Dongsi", "air/beijing_dongsi", "", "pm10"),
    ("Wanliu", "air/beijing_wanliu", "", "pm10"),
    ("Geevor", "load/wpd", "geevor_cb52", "load"),
    ("Staplegrove", "load/wpd", "staplegrove_cb905", "load"),
    ("GEFCom zone 5", "load/gefcom2012", "zone_05", "load"),
    ("5 London homes", "load/london_homes", "homes_5", "load"),
]


def run_benchmark(
    description: str | None,
    report_accuracy: Callable[[Path, bool], None],
    function: Callable[[MeasurementSeries], object],
) -> None:
    """Read the command line, print the accuracy, and time `function`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--quick", action="store_true", help="one series, and no test of scaling")
    parser.add_argument("--only", choices=["accuracy", "speed"])
    arguments = parser.parse_args()
    if arguments.only != "speed":
        report_accuracy(arguments.data, arguments.quick)
    if arguments.only != "accuracy":
        report_speed(read_series(arguments.data, *SERIES[0][1:]), function, arguments.quick)


def read_series(data_directory: Path, file: str, feeder: str, column: str) -> MeasurementSeries:
    table = pd.read_parquet(data_directory / f"{file}.parquet")
    if feeder:
        table = table[table["feeder"] == feeder]
    time_options = TimeOptions(timezone=str(table["time"].dt.tz or "UTC"))
    return read_measurement_series(table, SeriesOptions(column=column), time_options)[0]


def report_speed(
    series: MeasurementSeries, function: Callable[[MeasurementSeries], object], quick: bool
) -> None:
    """Time four station-years, and then the same readings ten times over."""
    function(series[:3000])  # Loads the compiled kernels.
    print_header("Station-years", "CPU seconds", "Target")
    target = 10.0
    for copies in (1,) if quick else (1, 10):
        tiled = replace(
            series,
            times=pd.date_range(series.times[0], periods=copies * len(series), freq="h"),
            values=np.tile(series.values, copies),
            covariates={name: np.tile(x, copies) for name, x in series.covariates.items()},
        )
        started = time.process_time()
        function(tiled)
        seconds = time.process_time() - started
        print_row(4 * copies, f"{seconds:.1f}", f"{target:.0f}")
        target = 10 * seconds
