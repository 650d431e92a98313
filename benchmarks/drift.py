"""Detection delay and false alarm rate of the drift flag, on real load with the default model.

Each series is backtested twice at 06:00, hourly and with observed weather: as measured, and with a
step of 20% every 30 days. Every detection on the measured load counts as false, although some are
real changes. The thresholds were chosen on these series.
"""

import argparse
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
from printing import print_header, print_row

from forecasting.evaluation.backtest import backtest
from forecasting.evaluation.monitoring.aggregation import DRIFT_DAYS

DAY_COUNT, HISTORY_DAYS, REFIT_DAYS = 130, 240, 35
STEP_FACTORS = {30: 1.2, 60: 0.8, 90: 1.2, 120: 0.8}  # By the index of the step's first day.
BRITAIN = {"timezone": "Europe/London", "country": "GB", "region": "ENG"}
GERMANY = {"timezone": "Europe/Berlin", "country": "DE", "region": "NI"}
IOWA = {"timezone": "America/Chicago", "country": "US"}
CALIFORNIA = {"timezone": "America/Los_Angeles", "country": "US"}
# File, feeders, options and the first test day.
TASKS = [
    ("wpd", "geevor|mousehole|staplegrove", BRITAIN, date(2020, 9, 2)),
    ("wpd", "geevor|mousehole", BRITAIN, date(2021, 5, 6)),
    ("wpd", "stentaway", BRITAIN, date(2019, 8, 2)),
    ("gefcom2012", "zone_(?:01|05|11)", {"country": "US"}, date(2007, 3, 6)),
    ("gefcom2012", "zone_(?:02|12)", {"country": "US"}, date(2008, 1, 7)),
    ("hamelin", "households", GERMANY, date(2020, 6, 4)),
    ("hamelin", "community", GERMANY, date(2019, 10, 1)),
    ("campus", "social_science", CALIFORNIA, date(2019, 1, 11)),
    ("iowa", "feeder_a", IOWA, date(2017, 7, 5)),
]


def backtest_days(data_directory: Path, *, has_steps: bool) -> pd.DataFrame:
    """Return the `daily` tables of `TASKS`, with the `series` and `day_index` of each row."""
    tables = []
    for file_name, feeder_pattern, options, first_day in TASKS:
        table = pd.read_parquet(data_directory / f"load/{file_name}.parquet")
        table = table[table["feeder"].str.contains(feeder_pattern)]
        zone = options.get("timezone")
        for index, factor in STEP_FACTORS.items() if has_steps else ():
            start = pd.Timestamp(first_day + timedelta(days=index), tz=zone)
            table.loc[table["time"] >= start, "load"] *= factor
        daily = backtest(
            table,
            first_day=first_day,
            days=DAY_COUNT,
            issue_time="06:00",
            resolution=60,
            history_days=HISTORY_DAYS,
            refit_days=REFIT_DAYS,
            jobs=1,
            **options,
        ).daily
        day_indices = [(day - first_day).days for day in daily["day"]]
        series = daily["feeder"] + f" from {first_day}"
        tables.append(daily.assign(series=series, day_index=day_indices))
    return pd.concat(tables, ignore_index=True)


def print_rates(name: str, measured: pd.DataFrame, stepped: pd.DataFrame) -> None:
    """Print one row from the daily scores of the `measured` and of the `stepped` load."""
    flagged = measured[measured["drift"]]
    # Detections under `DRIFT_DAYS` apart keep one flag set, and count once.
    is_repeat = flagged.groupby("series")["day_index"].diff() < DRIFT_DAYS
    day_count, alarm_count = (measured["readings"] > 0).sum(), (~is_repeat).sum()
    counts = []
    for delay_days in (2, 4):
        is_detected = [
            rows["drift"][rows["day_index"].between(index, index + delay_days - 1)].any()
            for _, rows in stepped.groupby("series")
            for index in STEP_FACTORS
        ]
        counts.append(f"{sum(is_detected)} of {len(is_detected)}")
    print_row(name, *counts, f"{alarm_count} in {day_count} days")


def main() -> None:
    """Print the rates of each series, and of all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    print_header("Series", "Steps found in 2 days", "In 4 days", "False alarms")
    measured, stepped = (backtest_days(arguments.data, has_steps=flag) for flag in (False, True))
    for name, rows in measured.groupby("series"):
        print_rates(name, rows, stepped[stepped["series"] == name])
    print_rates("All", measured, stepped)


if __name__ == "__main__":
    main()
