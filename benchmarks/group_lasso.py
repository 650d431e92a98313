"""Time the group lasso's path against R's glinternet and adelie, on one thread.

    python benchmarks/group_lasso.py [--rscript PATH [--r-library DIR]] [--adelie PYTHON]

A peer that is not named is skipped. adelie needs NumPy 1, so give it an environment of its own.
All solve the same 50 lambdas at their default tolerance. Times are CPU seconds, from the table to
the path: the minimum of three runs, or one run of glinternet.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from printing import print_header, print_row
from threadpoolctl import threadpool_limits

from forecasting.core.arrays import Floats
from forecasting.regression.group_lasso.path import fit_path
from forecasting.regression.group_lasso.problem import read_problem

BENCHMARK_DIRECTORY = Path(__file__).parent
NUMERIC_COUNT, FACTOR_COUNT, LEVEL_COUNT = 35, 15, 4
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def simulate_problem(row_count: int) -> tuple[pd.DataFrame, Floats]:
    """Return 35 normal variables and 15 factors: 1,275 groups with 7,760 columns."""
    rng = np.random.default_rng(0)
    z, c = (
        rng.normal(size=(NUMERIC_COUNT, row_count)),
        rng.integers(0, LEVEL_COUNT, (FACTOR_COUNT, row_count)),
    )
    signal = z[0] - z[1] + z[0] * z[2] + (c[0] - 1.5) * z[3] + (c[1] == c[2])
    return pd.DataFrame(np.vstack([z, c]).T).add_prefix("x"), signal + 2 * rng.normal(
        size=row_count
    )


def run_peer(
    command: list[str | Path], input_directory: str, **variables: str
) -> tuple[float, Floats]:
    """Run a peer on the files in `input_directory`; return its CPU seconds and objectives."""
    environment = os.environ | ONE_THREAD | variables
    output = subprocess.check_output([*command, input_directory], env=environment, text=True)
    seconds, *objective = map(float, output.split())
    return seconds, np.array(objective)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rscript", help="an Rscript that can load glinternet")
    parser.add_argument("--r-library", help="the library that holds glinternet, if not R's own")
    parser.add_argument("--adelie", help="a Python that can import adelie")
    parser.add_argument("--quick", action="store_true", help="300 rows instead of 10,000")
    arguments = parser.parse_args()

    data, y = simulate_problem(300 if arguments.quick else 10_000)
    timings = []
    with threadpool_limits(1):
        for _ in range(3):
            start = time.process_time()
            path = fit_path(read_problem(data, y, factors=list(data)[NUMERIC_COUNT:]))
            timings.append(time.process_time() - start)
    native_seconds = min(timings)
    print(f"{len(y):,} rows; {len(path.selection(-1).pairs)} pairs are active at the end.")
    print_header(
        "Solver", "CPU seconds", "Ours is faster by", "Our objective less theirs, relative"
    )
    print_row("feedercast", f"{native_seconds:.2f}", "", "")

    peers = {
        "adelie": (arguments.adelie, "group_lasso_adelie.py"),
        "glinternet": (arguments.rscript, "group_lasso.R"),
    }
    library = {"R_LIBS": arguments.r_library} if arguments.r_library else {}
    with tempfile.TemporaryDirectory() as input_directory:
        inputs = {
            "x": data,
            "y": y,
            "level_counts": path.design.level_counts,
            "lambdas": path.lambdas,
        }
        for name, values in inputs.items():
            np.savetxt(Path(input_directory, name), values)
        for name, (program, script) in peers.items():
            if program:
                seconds, objective = run_peer(
                    [program, BENCHMARK_DIRECTORY / script], input_directory, **library
                )
                max_difference = max(path.objective / objective - 1, key=abs)
                print_row(
                    name,
                    f"{seconds:.2f}",
                    f"{seconds / native_seconds:.1f}x",
                    f"{max_difference:+.1e}",
                )


if __name__ == "__main__":
    main()
