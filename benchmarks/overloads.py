"""Overloads on real load: how well windows and flexibility cover them, and their reliability.

A feeder's limit is the 75th percentile of its daily peaks in the year before the test days. The
weather is observed. Windows are for the half-hourly WPD series, issued at 06:00. Reliability is for
the hourly means of all series, issued at 24:00 and at 06:00.
"""

import argparse
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import pandas as pd

from forecasting.evaluation.backtest import backtest
from forecasting.evaluation.comparison.scoring import compute_default_limit
from forecasting.operations.config import prepare_run
from forecasting.operations.limits.tables import OVERLOAD_TABLE_COLUMNS
from forecasting.operations.settings import Period
from forecasting.scores.metrics import compute_brier_score, tabulate_reliability

MIN_BIN_DAYS, TOLERANCE = 100, 0.1
MIN_PROBABILITIES = (0, 0.05, 0.5)  # Of the day for an interval, and of the window otherwise.
WINDOW_TARGET, ENERGY_TARGET = 0.95, 0.92
BRITAIN = {"timezone": "Europe/London", "country": "GB", "region": "ENG"}
# File, feeders, options, and the first of 150 test days.
TASKS = [
    ("wpd", "_cb", BRITAIN, date(2021, 3, 1)),
    ("wpd", "stentaway", BRITAIN, date(2019, 8, 1)),
    ("london_homes", "homes", BRITAIN, date(2013, 9, 24)),
    ("gefcom2012", "zone", {"country": "US"}, date(2008, 1, 1)),
]


type Tables = dict[str, pd.DataFrame]


def backtest_overloads(
    tasks: list[tuple[str, str, dict[str, str], date]], data: Path, **run_options: object
) -> Tables:
    """Return the three overload tables of all `tasks`, by name."""
    results = []
    for file_name, feeder_pattern, options, first_day in tasks:
        table = pd.read_parquet(data / f"load/{file_name}.parquet")
        table = table[table["feeder"].str.contains(feeder_pattern)]
        keywords = {**options, **run_options, "first_day": first_day}
        fleet, config, _ = prepare_run(table, None, keywords, Period)
        (request,) = config.build_requests([first_day])
        limits = [
            (feeder.name, compute_default_limit(feeder.read_series(), request))
            for feeder in fleet.feeders
        ]
        ratings = pd.DataFrame(limits, columns=["feeder", "limit"])
        results.append(backtest(table, limits=ratings, **keywords).tables)
    return {name: pd.concat(tables[name] for tables in results) for name in OVERLOAD_TABLE_COLUMNS}


def print_window_coverage(tables: Tables) -> None:
    """Print how often windows contain an overload, and their power and energy suffice."""
    keys = ["feeder", "day", "direction", "rating"]
    overloaded = tables["overload_intervals"].query("passed == 1")
    overloaded = overloaded.assign(day=overloaded["time"].dt.date)[[*keys, "time"]]
    windows = tables["overload_windows"]
    pairs = overloaded.merge(tables["overload"][[*keys, "probability"]]).merge(
        windows[[*keys, "start", "end"]], how="left"
    )
    pairs["inside"] = (pairs["start"] <= pairs["time"]) & (pairs["time"] < pairs["end"])
    intervals = pairs.groupby([*keys, "time"])[["probability", "inside"]].max()
    windows = windows.dropna(subset="actual_energy")
    print("| Measure | From probability | Cases | Share | Target |\n" + "|---" * 5 + "|")
    for probability in MIN_PROBABILITIES:
        selected = windows[windows["probability"] >= probability]
        for measure, outcomes, target in (
            (
                "Overloaded intervals within a window",
                intervals.loc[intervals["probability"] >= probability, "inside"],
                WINDOW_TARGET if probability else None,  # It is for days with an alarm.
            ),
            ("Energy suffices", selected["actual_energy"] <= selected["energy"], ENERGY_TARGET),
            ("Power suffices", selected["actual_power"] <= selected["power"], None),
        ):
            share = outcomes.mean()
            status = f"{target}: {'met' if share >= target else 'MISSED'}" if target else ""
            print(f"| {measure} | {probability} | {len(outcomes)} | {share:.3f} | {status} |")


def print_reliability(run_backtests: Callable[..., Tables]) -> None:
    """Print the reliability table and the Brier score for each issue time."""
    print(f"\n| Issued | Probability | Days | Forecast | Observed | Gap | Target: {TOLERANCE} |")
    print("|---" * 7 + "|")
    for issue_time in ("24:00", "06:00"):
        tables = run_backtests(resolution=60, issue_time=issue_time)
        cases = tables["overload"].dropna(subset="passed")
        for row in tabulate_reliability(cases["passed"], cases["probability"]).itertuples():
            gap = row.observed - row.forecast
            status = "met" if abs(gap) <= TOLERANCE else "MISSED"
            print(
                f"| {issue_time} | {row.lower:.1f} to {row.upper:.1f} | {row.cases} "
                f"| {row.forecast:.3f} | {row.observed:.3f} | {gap:+.3f} "
                f"| {status if row.cases >= MIN_BIN_DAYS else 'too few days'} |"
            )
        score = compute_brier_score(cases["passed"], cases["probability"]).mean()
        print(
            f"| {issue_time} | all | {len(cases)} | {cases['probability'].mean():.3f} "
            f"| {cases['passed'].mean():.3f} | | Brier score {score:.4f} |",
            flush=True,
        )


def main() -> None:
    """Run the backtests, and print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="three feeders, 40 earlier days")
    parser.add_argument("--windows-only", action="store_true", help="omit the reliability table")
    arguments = parser.parse_args()
    tasks, day_count = TASKS, 150
    if arguments.quick:
        day_count = 40
        tasks = [(*TASKS[0][:-1], TASKS[0][-1] - timedelta(days=day_count))]
    run = partial(backtest_overloads, data=arguments.data, days=day_count, jobs=arguments.jobs)
    print_window_coverage(run([task for task in tasks if task[0] == "wpd"], issue_time="06:00"))
    if not arguments.windows_only:
        print_reliability(partial(run, tasks))


if __name__ == "__main__":
    main()
