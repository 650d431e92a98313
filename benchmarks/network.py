"""Accuracy and cost of a network's forecasts: `python benchmarks/network.py [--only cost]`.

Accuracy: 90 days issued at 06:00, with the network and without. The parents' readings are the sums
of their feeders', and only the run without the network gets them, for a direct forecast.

Cost: a whole `feedercast forecast` process on simulated half-hourly feeders, 20 under each parent.
"""

import argparse
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from fleet import FIRST_DAY, measure_run, write_fleet
from printing import print_header, print_row

from forecasting import Forecasts, backtest
from forecasting.scores.metrics import compute_crps
from forecasting.storage.records import CURVE_LEVELS

FEEDERS_PER_PARENT = 20
BACKTEST_OPTIONS = {"issue_time": "06:00", "stamps": "start", "quantiles": tuple(CURVE_LEVELS)}
# The model's constants were chosen on earlier days.
TASKS = {
    "hamelin": {"first_day": date(2020, 10, 1), "timezone": "Europe/Berlin", "country": "DE"},
    "iowa": {
        "first_day": date(2017, 9, 15),
        "timezone": "America/Chicago",
        "country": "US",
        "refit_days": 30,
    },
}


def read_task(directory: Path, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the load and the network of the data set `name`."""
    load = pd.read_parquet(directory / f"load/{name}.parquet")
    if name == "iowa":
        return load, pd.read_csv(directory / "load/iowa_network.csv")
    return load, pd.DataFrame({"feeder": ["households", "heat_pumps"], "parent": "community"})


def score_feeders(result: Forecasts) -> pd.DataFrame:
    """Return each feeder's mean CRPS, and the coverage of its 90% bands of load and of the peak."""
    fan, quantiles = result.fan, result.quantiles["load"].to_numpy().reshape(-1, len(CURVE_LEVELS))
    scores = fan.assign(
        crps=compute_crps(fan["actual"].to_numpy(), quantiles, CURVE_LEVELS),
        cover=fan["actual"].between(fan["p05"], fan["p95"]),
    )
    means = scores.dropna(subset="actual").groupby("feeder")[["crps", "cover"]].mean()
    peaks = result.peak_fan.dropna(subset="actual").set_index("feeder")
    is_covered = peaks["actual"].between(peaks["p05"], peaks["p95"])
    return means.assign(peak_cover=is_covered.groupby("feeder").mean())


def print_accuracy(network: pd.DataFrame, joint: Forecasts, alone: pd.DataFrame) -> None:
    """Print a row for each parent, given the `score_feeders` of the forecasts made `alone`."""
    scores = score_feeders(joint)
    ratios = scores["crps"] / alone["crps"]
    paths = joint.paths.pivot(index=["scenario", "time"], columns="feeder", values="load")
    for parent, feeders in network.groupby("parent")["feeder"].agg(list).items():
        print_row(
            f"{parent} ({len(feeders)})",
            f"{scores.loc[parent, 'cover']:.1%}",
            f"{alone.loc[parent, 'cover']:.1%}",
            f"{scores.loc[parent, 'peak_cover']:.0%}",
            f"{alone.loc[parent, 'peak_cover']:.0%}",
            f"{ratios[parent]:.4f}",
            f"{np.exp(np.log(ratios[feeders]).mean()):.4f}",
            f"{ratios[feeders].max():.4f}",
            f"{(paths[parent] - paths[feeders].sum(axis=1)).abs().max():.0e}",
        )


def measure_accuracy(directory: Path, day_count: int, job_count: int) -> None:
    """Backtest each of `TASKS` with and without its network."""
    print_header(
        "Parent (feeders)",
        "90% band covers",
        "The direct forecast's",
        "90% band of the peak covers",
        "The direct forecast's",
        "CRPS over the direct forecast's",
        "Feeders' CRPS over theirs alone",
        "The worst feeder's",
        "Largest error in a path's sum",
    )
    for name, task_options in TASKS.items():
        load, network = read_task(directory, name)
        options = BACKTEST_OPTIONS | task_options | {"days": day_count, "jobs": job_count}
        feeders = load[~load["feeder"].isin(network["parent"])]
        joint = backtest(feeders, network=network, paths=2, **options)
        print_accuracy(network, joint, score_feeders(backtest(load, **options)))


def measure_cost(feeder_count: int, history_days: int, job_count: int) -> None:
    """Run a first day and, from its store, the next, with and without the network."""
    print_header(f"{feeder_count} feeders", "CPU s alone", "With the network", "Ratio", "Peak GB")
    with TemporaryDirectory() as temporary:
        directory = Path(temporary)
        write_fleet(data := directory / "load", feeder_count, history_days)
        names = sorted(path.name.removeprefix("feeder=") for path in data.iterdir())
        parents = [f"parent_{index // FEEDERS_PER_PARENT}" for index in range(feeder_count)]
        network = directory / "network.csv"
        pd.DataFrame({"feeder": names, "parent": parents}).to_csv(network, index=False)
        for label, day in (("First day", FIRST_DAY), ("Next day", FIRST_DAY + timedelta(days=1))):
            alone = measure_run(data, directory / "alone", day, job_count)
            joint = measure_run(data, directory / "joint", day, job_count, "--network", network)
            print_row(
                label,
                f"{alone.cpu_seconds:.1f}",
                f"{joint.cpu_seconds:.1f}",
                f"{joint.cpu_seconds / alone.cpu_seconds:.2f}",
                f"{alone.gigabytes:.2f} and {joint.gigabytes:.2f}",
            )


def main() -> None:
    """Print the table of accuracy, and that of cost."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", choices=["accuracy", "cost"])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--days", type=int, default=90, help="for the accuracy")
    parser.add_argument("--feeders", type=int, default=1000, help="for the cost")
    parser.add_argument("--history-days", type=int, default=366, help="for the cost")
    arguments = parser.parse_args()
    if arguments.only != "cost":
        measure_accuracy(arguments.data, arguments.days, arguments.jobs)
    if arguments.only != "accuracy":
        measure_cost(arguments.feeders, arguments.history_days, arguments.jobs)


if __name__ == "__main__":
    main()
