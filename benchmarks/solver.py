"""Speed and memory of the native solver: `python benchmarks/solver.py [--quick]`.

The model has ten smooths of 20 coefficients, on a year of one feeder's hourly load.
Times are CPU seconds on one thread, and the minimum of a few runs.
"""

import argparse
import time
import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from against_r import CONTINUOUS, Case, read_case
from threadpoolctl import threadpool_limits

type ResultRow = tuple[str, str, str]  # measure, figure, target


def measure_seconds(function: Callable[[], object], repeat_count: int = 3) -> float:
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=repeat_count))


def measure_peak_bytes(function: Callable[[], object]) -> int:
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def benchmark_fitting(case: Case) -> Iterator[ResultRow]:
    for family, target in [("NO", "0.08"), ("TF", "0.25"), ("JSU", "0.25")]:
        measure = f"Fit {family}, {len(case.train):,} rows"
        yield (
            measure,
            f"{measure_seconds(partial(case.fit_native, family)):.3f} s",
            f"at most {target} s",
        )
    previous_fit = replace(case, train=case.train[:-240]).fit_native("TF")
    refit = partial(case.fit_native, "TF", start=previous_fit, tolerance=0.1)
    yield "Refit TF from a fit with 240 rows fewer", f"{measure_seconds(refit):.3f} s", ""

    positive = replace(case, train=case.train.eval("y = y - y.min() + 1"))
    fits = []
    total_seconds = measure_seconds(
        lambda: fits.extend(map(positive.fit_native, CONTINUOUS.split())), repeat_count=1
    )
    converged_count = sum(fit.converged for fit in fits)
    yield (
        f"Fit {len(fits)} families",
        f"{total_seconds:.1f} s, {converged_count} converged",
        "under 20 s",
    )


def benchmark_prediction(case: Case) -> Iterator[ResultRow]:
    fit = case.fit_native("TF")
    for row_count in (48, 17_000):
        arrays = {name: np.resize(case.train[name], row_count) for name in fit.columns}
        seconds = measure_seconds(partial(fit.predict_parameters, arrays), repeat_count=10)
        yield f"Predict {row_count:,} rows", f"{1000 * seconds:.2f} ms", ""


def benchmark_scaling(case: Case, row_counts: list[int]) -> Iterator[ResultRow]:
    """Resample rows with replacement, and simulate their responses from a fitted model."""
    true_fit = case.fit_native("NO")
    for row_count in row_counts:
        table = case.train.sample(row_count, replace=True, random_state=0)
        table["y"] = true_fit.predict_distribution(table).sample(1, seed=0)[:, 0]
        fit = partial(replace(case, train=table).fit_native, "NO")
        peak_bytes, seconds = measure_peak_bytes(fit), measure_seconds(fit, repeat_count=1)
        row_cost = f"{1e6 * seconds / row_count:.1f} µs and {peak_bytes / row_count:.0f} bytes"
        figure = f"{seconds:.2f} s; {row_cost} a row"
        yield f"Fit NO, {row_count:,} rows", figure, "no growth in cost a row"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--quick", action="store_true", help="stop at 100,000 rows")
    arguments = parser.parse_args()
    row_counts = [10_000, 100_000] + ([] if arguments.quick else [1_000_000])
    case = read_case(arguments.data, "staplegrove_cb905", quick=False, families=None)
    print("| Measure | Figure | Target |\n|---|---|---|")
    with threadpool_limits(1):
        for section in (
            benchmark_fitting(case),
            benchmark_prediction(case),
            benchmark_scaling(case, row_counts),
        ):
            for row in section:
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
