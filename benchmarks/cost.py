"""CPU time of a year of daily forecasts for one hourly feeder, beside Chronos-2's. One thread each.

Chronos-2 needs an environment of its own, with chronos-forecasting.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from forecasting.evaluation.backtest import backtest

DAY_COUNT, TARGET_RATIO = 365, 0.2
# Its cheaper setup: 2,048 hours of context and two covariates, in batches of four. The cost does
# not depend on the values, so a sample of 24 forecasts is timed.
CHRONOS_PROGRAM = """
import time, numpy as np, torch
from chronos import Chronos2Pipeline
torch.set_num_threads(1)
pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
draw = lambda n: np.random.default_rng(n).random(n, "float32")
day = {
    "target": draw(2048),
    "past_covariates": {"temperature": draw(2048), "irradiance": draw(2048)},
    "future_covariates": {"temperature": draw(25), "irradiance": draw(25)},
}
for days in (4, 24):
    start_seconds = time.process_time()
    pipeline.predict_quantiles([day] * days, prediction_length=25, batch_size=4)
print((time.process_time() - start_seconds) / days)
"""


def main() -> None:
    """Print both CPU times and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--chronos", default=sys.executable, help="a Python that has Chronos-2")
    arguments = parser.parse_args()
    table = pd.read_parquet(arguments.data / "load/wpd.parquet").query("feeder == 'mousehole_cb51'")
    options = {"timezone": "Europe/London", "country": "GB", "region": "ENG", "resolution": 60}
    with threadpool_limits(1):
        for days in (1, DAY_COUNT):  # The first run compiles the kernels.
            start_seconds = time.process_time()
            backtest(table, first_day="2020-09-29", days=days, jobs=1, **options)
        own_seconds = time.process_time() - start_seconds
    chronos_seconds = DAY_COUNT * float(
        subprocess.check_output([arguments.chronos, "-c", CHRONOS_PROGRAM]).split()[-1]
    )
    print("| feedercast, s | Chronos-2, s | Ratio | Target |\n|---|---|---|---|")
    ratio = own_seconds / chronos_seconds
    print(f"| {own_seconds:.1f} | {chronos_seconds:.1f} | {ratio:.3f} | {TARGET_RATIO} |")


if __name__ == "__main__":
    main()
