"""Time every command and public function, each in a process of its own. Needs R.

Inputs are simulated, from a seed that nothing was tuned on. Each is used small, then ten times as
large. A function's call is also timed apart from its import, which would hide faster growth.
`--only` takes the names in the first column, or start-up and r-memory.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import psutil
from printing import print_header, print_row

import forecasting
from forecasting.cli.app import build_app
from forecasting.cli.command import COMMANDS

SEED = 1905
GROWTH_FACTOR = 10
R_FIT_COUNT = 500
LAST_DAY = "2025-01-14"
FEEDERCAST = [sys.executable, "-m", "forecasting"]
SIZES = {
    "load.csv": "100 half-hourly days",
    "station.csv": "100 hourly days",
    "table.csv": "300 rows",
    "fleet.parquet": "10 feeders",
    "model.zip": "model of 100 days",
}

ZONE = {"timezone": "Europe/London"}
LOCATION = {**ZONE, "country": "GB"}
WEEK = {**LOCATION, "first_day": "2025-01-08", "days": 7}
OZONE = {**ZONE, "column": "o3"}
EMISSIONS = {"response": "nox", "predictors": ("output", "age", "control")}
CHOICE = {**LOCATION, "window_days": 1000, "families": ("NO", "TF"), "fitdist": False}

# A command, its function, its input and its options.
COMMAND_CASES: list[tuple[str, str, str, dict[str, Any]]] = [
    ("forecast", "forecast", "load.csv", LOCATION),
    ("backtest", "backtest", "load.csv", WEEK),
    ("compare", "compare", "load.csv", {**WEEK, "models": ("gam", "default"), "engine": "native"}),
    ("score", "score", "fleet.parquet", {**ZONE, "store": "store"}),
    ("distributions", "choose_distribution", "load.csv", CHOICE),
    ("validate", "validate", "station.csv", OZONE),
    ("fill", "fill", "station.csv", OZONE),
    ("study outliers", "study_outliers", "station.csv", {**OZONE, "repeats": 2}),
    ("study lags", "study_lags", "station.csv", OZONE),
    ("study glm", "study_glm", "table.csv", EMISSIONS),
    ("study regress", "study_regress", "table.csv", EMISSIONS),
    ("study cluster", "study_cluster", "table.csv", {"columns": ("output", "age", "nox")}),
    ("study interactions", "study_interactions", "load.csv", LOCATION),
]
# Commands that take no input, and their arguments.
FIXED_COMMANDS = {
    "demo": ["--out", "out"],
    "doctor": [],
    "setup-r": [],
    "victoria": ["victoria.csv"],
}
# A function, its input, its setup code, and the call.
FUNCTION_CASES = [
    *(
        (name, data, "", f"{name}({data!r}, **{options})")
        for _, name, data, options in COMMAND_CASES
    ),
    ("read_load", "load.csv", "", f"read_load('load.csv', **{ZONE})"),
    ("feature_table", "load.csv", "", f"feature_table('load.csv', **{LOCATION})"),
    ("explain", "load.csv", "", f"explain('load.csv', **{LOCATION})"),
    ("simulate_feeders", "fleet.parquet", "", "simulate_feeders(10 * scale)"),
    ("load_model", "model.zip", "", "load_model('model.zip')"),
    (
        "save_model",
        "model.zip",
        "from forecasting import load_model; model = load_model('model.zip')",
        "save_model(model, 'copy.zip')",
    ),
    (
        "report",
        "fleet.parquet",
        "from forecasting import forecast; result = forecast('fleet.parquet', model='naive')",
        "report(result)",
    ),
    (
        "GAMLSS",
        "table.csv",
        "import pandas; table = pandas.read_csv('table.csv')",
        "GAMLSS('GA', mu='s(output) + s(age) + control', sigma='s(age)').fit(table, table.nox)",
    ),
]


@dataclass(frozen=True)
class ProcessCost:
    """The wall-clock and CPU time of a process, and the last line that it printed."""

    seconds: float
    cpu_seconds: float
    last_line: str


@dataclass(frozen=True)
class InputCache:
    """Directories of inputs under `root`, one for each scale."""

    root: Path

    def prepare_directory(self, data: str, scale: int = 1) -> Path:
        """Return the directory for `scale`, after writing the input `data` if it is absent."""
        directory = self.root / str(scale)
        directory.mkdir(exist_ok=True)
        if not (directory / data).exists():
            WRITERS[data](directory / data, scale)
        return directory


def write_load(path: Path, scale: int, days: int = 100) -> None:
    """Write `days * scale` days of one feeder as CSV."""
    forecasting.simulate_feeders(1, days * scale, seed=SEED).to_csv(path, index=False)


def write_station(path: Path, scale: int) -> None:
    """Write `100 * scale` days of ozone that depends on the weather, with 5% missing."""
    table = forecasting.simulate_feeders(1, 100 * scale, 60, seed=SEED).dropna()
    rng = np.random.default_rng(SEED)
    ozone = table["load"] / table["load"].mean() * rng.lognormal(4, 0.1, len(table))
    table["o3"] = ozone.where(rng.random(len(table)) > 0.05)
    table[["time", "o3", "temperature", "wind_speed"]].to_csv(path, index=False)


def write_table(path: Path, scale: int) -> None:
    """Write the emissions of `300 * scale` power stations."""
    rng, row_count = np.random.default_rng(SEED), 300 * scale
    table = pd.DataFrame(
        {
            "output": rng.uniform(500, 5000, row_count),
            "age": rng.uniform(0, 50, row_count),
            "control": rng.choice(["none", "burners", "catalyst"], row_count),
        }
    )
    rate = table["control"].map({"none": 3, "burners": 2, "catalyst": 1}) + table["age"] / 50
    table.assign(nox=rng.gamma(20, table["output"] * rate / 20)).to_csv(path, index=False)


def write_fleet(path: Path, scale: int) -> None:
    """Write `10 * scale` feeders, and a store with a forecast of their last day."""
    forecasting.simulate_feeders(10 * scale, 40, seed=SEED).to_parquet(path)
    forecasting.forecast(path, model="naive", day=LAST_DAY, store=path.with_name("store"), **ZONE)


def write_model(path: Path, scale: int) -> None:
    """Write the default model, fitted to `100 * scale` days."""
    store = path.with_name("models")
    forecasting.forecast(forecasting.simulate_feeders(1, 100 * scale, seed=SEED), store=store)
    next(store.glob("feeders/*/models/*.zip")).rename(path)


WRITERS = {
    "load.csv": write_load,
    "year.csv": lambda path, scale: write_load(path, scale, 365),
    "station.csv": write_station,
    "table.csv": write_table,
    "fleet.parquet": write_fleet,
    "model.zip": write_model,
}


def format_flags(options: dict[str, Any]) -> Iterator[str]:
    """Yield the command-line flags that correspond to the keywords `options`."""
    for name, value in options.items():
        flag = name.replace("_", "-")
        if value is False:
            yield f"--no-{flag}"
        else:
            yield f"--{flag}={','.join(value) if isinstance(value, tuple) else value}"


def get_child_cpu_seconds() -> float:
    """Return the total CPU time of the child processes that have exited."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_process(command: list[str], directory: Path, empty_cache: bool = False) -> ProcessCost:
    """Time `command` in `directory`. Repeat it if it compiled, unless `empty_cache` is set."""
    variables = {**os.environ, "NUMBA_DEBUG_CACHE": "1"}
    if empty_cache:
        variables["NUMBA_CACHE_DIR"] = str(directory / "numba")
    for _ in range(2):
        start_seconds, cpu = time.perf_counter(), get_child_cpu_seconds()
        process = subprocess.run(
            command, cwd=directory, env=variables, capture_output=True, text=True
        )
        seconds, cpu = time.perf_counter() - start_seconds, get_child_cpu_seconds() - cpu
        if process.returncode:
            raise SystemExit(f"{command[1:]} exited with {process.returncode}:\n{process.stderr}")
        if empty_cache or "data saved" not in process.stdout:
            return ProcessCost(seconds, cpu, process.stdout.rstrip().rpartition("\n")[2])
    raise SystemExit(f"{command[1:]} compiles on every run.")


def format_with_limit(value: float, limit: float, spec: str = ".2f") -> str:
    """Format `value` with `spec`, and mark it if it exceeds `limit`."""
    return f"{value:{spec}}{'' if value <= limit else ', missed'}"


def measure_startup(inputs: InputCache) -> None:
    """Print the times of `--help`, of one forecast, and of a run without a Numba cache."""
    directory = inputs.prepare_directory("year.csv")
    forecast = [*FEEDERCAST, "forecast", "year.csv", "--out", "out", *format_flags(LOCATION)]
    cases = [
        ("`--help`, the least of 5", 0.3, 5, [*FEEDERCAST, "--help"], False),
        ("One feeder's year, from CSV to report", 5, 1, forecast, False),
        (
            "`demo` with an empty Numba cache",
            45,
            1,
            [*FEEDERCAST, "demo", *FIXED_COMMANDS["demo"]],
            True,
        ),
    ]
    print_header("Start-up", "Seconds", "CPU seconds", "Target")
    for label, target, run_count, command, empty_cache in cases:
        costs = [measure_process(command, directory, empty_cache) for _ in range(run_count)]
        cost = min(costs, key=lambda cost: cost.seconds)
        print_row(
            label, format_with_limit(cost.seconds, target), f"{cost.cpu_seconds:.2f}", f"{target}"
        )


def print_growth_row(
    name: str, data: str, small: ProcessCost, large: ProcessCost, ratio: float
) -> None:
    """Print the costs of `name` on the small and the large input, and their CPU `ratio`."""
    times = (f"{cost.seconds:.1f} ({cost.cpu_seconds:.1f})" for cost in (small, large))
    print_row(f"`{name}`", SIZES[data], *times, format_with_limit(ratio, GROWTH_FACTOR, ".1f"))


def print_growth_header(kind: str, subject: str) -> None:
    """Start the table of a `kind` of interface. The CPU ratio is that of `subject`."""
    sizes = "Small: seconds (CPU)", f"{GROWTH_FACTOR} times as large"
    print_header(
        kind, "Small input", *sizes, f"Growth in the {subject}'s CPU (at most {GROWTH_FACTOR})"
    )


def measure_commands(inputs: InputCache, requested: set[str]) -> None:
    """Print the costs of the `requested` commands."""
    print_growth_header("Command", "process")
    for name, _, data, options in COMMAND_CASES:
        if name in requested:
            command = [
                *FEEDERCAST,
                *name.split(),
                data,
                "--out",
                f"out {name}",
                *format_flags(options),
            ]
            small, large = (
                measure_process(command, inputs.prepare_directory(data, scale))
                for scale in (1, GROWTH_FACTOR)
            )
            print_growth_row(name, data, small, large, large.cpu_seconds / small.cpu_seconds)
    for name, arguments in FIXED_COMMANDS.items():
        if name in requested:
            cost = measure_process([*FEEDERCAST, name, *arguments], inputs.root)
            print_row(f"`{name}`", "none", f"{cost.seconds:.1f} ({cost.cpu_seconds:.1f})", "", "")


def measure_functions(inputs: InputCache, requested: set[str]) -> None:
    """Print the costs of the `requested` functions."""
    print_growth_header("Function", "call")
    for name, data, setup, call in FUNCTION_CASES:
        if f"{name}()" not in requested:
            continue
        costs = []
        for scale in (1, GROWTH_FACTOR):
            lines = [f"import time; from forecasting import {name}; scale = {scale}", setup]
            lines += ["start = time.process_time()", call, "print(time.process_time() - start)"]
            command = [sys.executable, "-c", "\n".join(lines)]
            costs.append(measure_process(command, inputs.prepare_directory(data, scale)))
        small, large = costs
        print_growth_row(
            f"{name}()", data, small, large, float(large.last_line) / float(small.last_line)
        )


def measure_r_memory() -> None:
    """Print the memory of this process and its R worker, after 20% of the fits and after all."""
    rng, process, megabytes = np.random.default_rng(SEED), psutil.Process(), {}
    for fit_count in range(1, R_FIT_COUNT + 1):
        x = rng.uniform(0, 3, (100, 1))
        model = forecasting.GAMLSS(mu="s(x0, k=5)", engine=("mgcv", "gamlss")[fit_count % 2])
        model.fit(x, rng.normal(np.sin(x[:, 0]), 0.2))
        if fit_count in (R_FIT_COUNT // 5, R_FIT_COUNT):
            processes = [process, *process.children(recursive=True)]
            megabytes[fit_count] = sum(member.memory_info().rss for member in processes) / 1e6
    early, late = megabytes.values()
    print_header(
        "R fits", *(f"MB after {fit_count}" for fit_count in megabytes), "Ratio (at most 1.05)"
    )
    print_row(
        "gamlss and mgcv in turn",
        f"{early:.0f}",
        f"{late:.0f}",
        format_with_limit(late / early, 1.05),
    )


def list_interfaces() -> tuple[set[str], set[str]]:
    """Return the names of the commands and the functions. Exit if one has no case here."""
    build_app()
    timed_commands = {name for name, *_ in COMMAND_CASES} | FIXED_COMMANDS.keys()
    timed_functions = {name for name, *_ in FUNCTION_CASES}
    public = COMMANDS.keys() | filter(str.islower, forecasting.__all__)
    if untimed := public - timed_commands - timed_functions:
        raise SystemExit(f"There is no case for {', '.join(sorted(untimed))}.")
    return timed_commands, {f"{name}()" for name in timed_functions}


def main() -> None:
    """Print the tables of the selected interfaces."""
    command_names, function_names = list_interfaces()
    names = sorted({"start-up", "r-memory", *command_names, *function_names})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--quick", action="store_true", help="forecast alone")
    arguments = parser.parse_args()
    requested = {"forecast", "forecast()"} if arguments.quick else set(arguments.only)
    if "r-memory" in requested:
        measure_r_memory()  # First, because the memory that inputs leave behind would hide a leak.
    with TemporaryDirectory() as root:
        inputs = InputCache(Path(root))
        if "start-up" in requested:
            measure_startup(inputs)
        if requested & command_names:
            measure_commands(inputs, requested)
        if requested & function_names:
            measure_functions(inputs, requested)


if __name__ == "__main__":
    main()
