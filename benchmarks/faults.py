"""Meter faults and fallbacks on real load: `python benchmarks/faults.py [--only NAME] [--quick]`.

detector   recall on injected faults, and what is flagged in the series as published
corrupted  CRPS with 5% of readings corrupted, against the clean run's
clean      CRPS with and without fault handling, on the test days
fallbacks  coverage of each fallback's 90% interval
shifts     the ten days after an injected level shift

All load is hourly means, and every forecast is issued at midnight with observed weather.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats, Ints
from forecasting.core.request import ForecastRequest
from forecasting.core.series import FeederSeries
from forecasting.core.snapshot import build_snapshot
from forecasting.operations import fallback
from forecasting.operations.config import RunConfig, prepare_run
from forecasting.operations.model_cache import ModelCache
from forecasting.operations.prediction import forecast_feeder
from forecasting.scores.metrics import compute_coverage, compute_crps
from forecasting.screening.faults import LINE, SPIKE, STUCK, ZERO, find_faults
from forecasting.screening.snapshot import LEVEL_SHIFT, ScreenedSnapshot, screen_snapshot

LEVELS = np.arange(1, 20) / 20
KINDS = (STUCK, ZERO, SPIKE, LINE)
BRITAIN = {"timezone": "Europe/London", "country": "GB", "region": "ENG"}
# File, options, the first of 150 scored days, and the step from one scored day to the next.
TASKS = {
    "gefcom2012": ("gefcom2012", {"country": "US"}, date(2008, 1, 1), 5),
    "wpd_feeders": ("wpd", BRITAIN, date(2021, 3, 1), 2),
    "wpd_primary": ("wpd", BRITAIN, date(2019, 8, 1), 2),
    "london_homes": ("london_homes", BRITAIN, date(2013, 9, 24), 3),
}
# Weather-sensitive zones, an industrial one, feeders with and without solar, a primary and homes.
SAMPLE_NAMES = (
    "zone_01",
    "zone_09",
    "zone_18",
    "mousehole_cb51",
    "staplegrove_cb905",
    "stentaway",
    "homes_5",
)


@dataclass(frozen=True)
class Case:
    """One series, with the options of its task."""

    task: str
    series: FeederSeries
    config: RunConfig

    def build_requests(self, days: Iterable[int]) -> list[ForecastRequest]:
        """Return the requests for `days`, which are offsets from the task's first test day."""
        return self.config.build_requests(TASKS[self.task][2] + timedelta(day) for day in days)

    def build_validation_requests(self, block_count: int) -> list[ForecastRequest]:
        """Return `block_count` blocks of ten days from the nine months before the test days."""
        starts = np.linspace(-270, -10, block_count).astype(int).tolist()
        return self.build_requests(start + day for start in starts for day in range(10))

    def screen_request(self, request: ForecastRequest) -> ScreenedSnapshot:
        """Return the series as of `request`, after screening."""
        return screen_snapshot(build_snapshot(self.series, request, self.config.calendar))


def read_cases(data_directory: Path) -> list[Case]:
    """Read the 21 series as hourly means."""
    cases = []
    for task, (file_name, options, _, _) in TASKS.items():
        table = pd.read_parquet(data_directory / "load" / f"{file_name}.parquet")
        table = table[(table["feeder"] == "stentaway") == (task == "wpd_primary")]
        table = table.drop(columns="wind_direction", errors="ignore")
        hourly = table.groupby(["feeder", table["time"].dt.floor("h")], observed=True)
        table = hourly.mean(numeric_only=True).reset_index()
        fleet, config, _ = prepare_run(table, None, {**options, "issue_time": "24:00"})
        cases += [Case(task, feeder.read_series(), config) for feeder in fleet.feeders]
    return cases


def inject_faults(load: Floats, seed: int) -> tuple[Floats, Ints]:
    """Replace 1.25% of hourly `load` with each kind of fault.

    Returns the new load, and each reading's position in `KINDS`, from 1; 0 where it is unchanged.
    """
    rng = np.random.default_rng(seed)
    load, fault_codes = load.copy(), np.zeros(len(load), np.int64)
    lengths = {STUCK: (4, 48), ZERO: (1, 24), SPIKE: (1, 3), LINE: (4, 48)}
    for code, kind in enumerate(KINDS, 1):
        remaining_count = 0.0125 * np.count_nonzero(~np.isnan(load))
        while remaining_count > 0:
            length = round(np.exp(rng.uniform(*np.log(lengths[kind]))))
            start = int(rng.integers(1, len(load) - length - 1))
            run, neighborhood = slice(start, start + length), slice(start - 1, start + length + 1)
            if fault_codes[neighborhood].any() or np.isnan(load[neighborhood]).any():
                continue
            load[run] = {
                STUCK: load[start],
                ZERO: 0.0,
                SPIKE: load[run] * rng.choice([10, 100, 1000]),
                LINE: np.linspace(load[start - 1], load[start + length], length + 2)[1:-1],
            }[kind]
            fault_codes[run] = code
            remaining_count -= length
    return load, fault_codes


def flag_faults(load: Floats) -> Floats:
    """Return 1 where hourly `load` is detected as faulty, 0 where not, and NaN where missing."""
    flags = 0 * load
    for fault in find_faults(load, 24):
        flags[fault.start : fault.stop] += 1
    return flags


def backtest_case(
    case: Case,
    requests: Iterable[ForecastRequest],
    inputs: FeederSeries | Callable[[ForecastRequest], FeederSeries] | None = None,
    *,
    screen_faults: bool = True,
) -> pd.DataFrame:
    """Return each interval's fallback and its scores against the load of `case`.

    Forecasts read `inputs`, a series or a function of the request, or else the load of `case`.
    """
    cache, days = ModelCache(case.config.run.refit_days), []
    flags = replace(case.series, load=flag_faults(case.series.load))
    for request in requests:
        series, label = inputs(request) if callable(inputs) else inputs or case.series, ""
        snapshot = build_snapshot(series, request, case.config.calendar)
        settings = case.config.model
        if screen_faults:
            outcome = forecast_feeder(screen_snapshot(snapshot), settings, cache)
            forecast, label = outcome.forecast, outcome.fallback
            assert forecast is not None, outcome.reason
        else:
            candidate = fallback.FallbackCandidate(
                label=label, settings=settings, snapshot=snapshot
            )
            forecast = cache.get_or_fit_model(candidate).forecaster.predict(snapshot)
        actual = case.series.get_day_load(request.day)
        quantiles = forecast.marginals.quantile(LEVELS)
        is_covered = compute_coverage(actual, quantiles[:, 0], quantiles[:, -1])
        scores = {
            "crps": compute_crps(actual, quantiles, LEVELS),
            "covered": is_covered,
            "is_valid": flags.get_day_load(request.day) == 0,
        }
        days.append(pd.DataFrame(scores | {"fallback": label}))
    return pd.concat(days).dropna()


def measure_detection(cases: list[Case], quick: bool) -> Iterator[tuple[str, ...]]:
    """Yield detection rates by task. Level shifts are counted on every third day's snapshot."""
    yield "Task", *KINDS, "Valid readings flagged", "Flagged as published", "Days under a shift"
    shares: dict[str, list[Floats]] = defaultdict(list)
    for seed, case in enumerate(cases):
        series = case.series
        load, fault_codes = inject_faults(series.load, seed)
        flags, original_flags = flag_faults(load), flag_faults(series.load)
        requests = case.build_requests(range(-330, 0, 30 if quick else 3))
        shifted = [
            any(
                anomaly.kind == LEVEL_SHIFT
                and anomaly.start > (request.data_cutoff - pd.Timedelta(days=3)).value
                for anomaly in case.screen_request(request).anomalies
            )
            for request in requests
        ]
        recalls = [flags[fault_codes == code].mean() for code in range(1, 5)]
        false_positive_rate = flags[(fault_codes == 0) & (original_flags == 0)].mean()
        shares[case.task].append(
            np.array([*recalls, false_positive_rate, np.nanmean(original_flags), np.mean(shifted)])
        )
    for task, rows in shares.items():
        means = np.mean(rows, axis=0)
        yield task, *(f"{x:.1%}" for x in means[:4]), *(f"{x:.3%}" for x in means[4:])


def measure_corruption(cases: list[Case], quick: bool) -> Iterator[tuple[str, ...]]:
    """Yield each series' CRPS from corrupted load over that from the original load."""
    yield "Series", "CRPS, corrupted / clean", "Fallbacks", "Target"
    ratios = []
    for seed, case in enumerate(case for case in cases if case.series.name in SAMPLE_NAMES):
        requests = case.build_validation_requests(2 if quick else 8)
        corrupted = replace(case.series, load=inject_faults(case.series.load, seed)[0])
        scores = backtest_case(case, requests, corrupted)
        ratios.append(scores["crps"].mean() / backtest_case(case, requests)["crps"].mean())
        yield case.series.name, f"{ratios[-1]:.3f}", f"{(scores['fallback'] != '').mean():.1%}", ""
    yield "All", f"{np.exp(np.log(ratios).mean()):.3f}", "", "at most 1.05"


def measure_clean_effect(cases: list[Case], quick: bool) -> Iterator[tuple[str, ...]]:
    """Yield each task's CRPS with screening over that without; 1 if screening changes nothing.

    Some test readings are a publisher's imputations, so the others are also scored separately.
    """
    yield "Task", "CRPS, with / without", "On unflagged readings", "Target"
    ratios: dict[str, list[Floats]] = defaultdict(list)
    for case in cases:
        start = case.series.find_interval(case.build_requests([-365])[0].data_cutoff)
        load = np.where(np.arange(len(case.series.load)) < start, np.nan, case.series.load)
        case = replace(case, series=replace(case.series, load=load))
        requests = case.build_requests(range(0, 10 if quick else 150, TASKS[case.task][3]))
        ratio = np.ones(2)
        if any(_is_changed_by_screening(case, request) for request in requests):
            runs = (
                backtest_case(case, requests, screen_faults=screen_faults)
                for screen_faults in (True, False)
            )
            screened, unscreened = (
                [run["crps"].mean(), run["crps"][run["is_valid"]].mean()] for run in runs
            )
            ratio = np.divide(screened, unscreened)
        ratios[case.task].append(ratio)
    for task, task_ratios in ratios.items():
        yield (
            task,
            *(f"{ratio:.3f}" for ratio in np.exp(np.log(task_ratios).mean(axis=0))),
            "at most 1",
        )


def _is_changed_by_screening(case: Case, request: ForecastRequest) -> bool:
    """Return whether screening or the fallback chain changes the model's input for `request`."""
    screened = case.screen_request(request)
    chain, _ = fallback.build_fallback_chain(screened.shift_adjusted, case.config.model)
    return bool(screened.anomalies or chain[0].label or chain[0].snapshot.lead_slots)


def measure_fallback_coverage(cases: list[Case], quick: bool) -> Iterator[tuple[str, ...]]:
    """Yield each fallback's coverage, reached by removing the data that its predecessor needs."""
    yield "Missing", "Fallback", "90% interval covers", "Lowest to highest series", "Target"
    settings = [  # Hours of load removed, and days of history kept.
        ("load of the last 5 hours", fallback.NO_FALLBACK, 5, 1096),
        ("the day's weather", fallback.NO_WEATHER, 0, 1096),
        ("load of the last 3 days", fallback.NO_RECENT_LOAD, 72, 1096),
        ("all but 3 days of history", fallback.NO_FALLBACK, 0, 3),
        ("all but 10 days of history", fallback.NO_FALLBACK, 0, 10),
        ("load of the last 30 days", fallback.CLIMATOLOGY, 720, 1096),
    ]
    for missing, label, hours, history_days in settings:
        is_baseline = label == fallback.CLIMATOLOGY
        shares = []
        for case in cases:
            if case.series.name in SAMPLE_NAMES or (is_baseline and not quick):
                requests = [
                    replace(request, history_days=history_days)
                    for request in case.build_validation_requests(2 if quick else 6)
                ]
                inputs = partial(
                    _remove_recent_data, case.series, hours, label == fallback.NO_WEATHER
                )
                scores = backtest_case(case, requests, inputs)
                shares.append(scores.loc[scores["fallback"] == label, "covered"].mean())
        spread = f"{min(shares):.0%} to {max(shares):.0%}"
        yield missing, label or "full model", f"{np.mean(shares):.1%}", spread, "85% to 95%"


def _remove_recent_data(
    series: FeederSeries, hours: int, weather: bool, request: ForecastRequest
) -> FeederSeries:
    """Mask the load from `hours` before the cutoff, and with `weather` the covariates too."""
    mask = np.arange(len(series.load)) >= series.find_interval(request.data_cutoff) - hours
    covariates = {k: np.where(mask & weather, np.nan, v) for k, v in series.covariates.items()}
    return replace(series, load=np.where(mask, np.nan, series.load), covariates=covariates)


def measure_level_shifts(cases: list[Case], quick: bool) -> Iterator[tuple[str, ...]]:
    """Yield the scores after a level shift 15 hours before the first issue time."""
    yield "Factor", "CRPS, with / without", "90% interval covers", "Without"
    for factor, day in ((0.5, -200), (1.5, -130), (3.0, -60))[: 1 if quick else None]:
        rows = []
        for case in (case for case in cases if case.series.name in SAMPLE_NAMES):
            requests, load = case.build_requests(range(day, day + 10)), case.series.load.copy()
            load[case.series.find_interval(requests[0].data_cutoff) - 15 :] *= factor
            case = replace(case, series=replace(case.series, load=load))
            screened, unscreened = (
                backtest_case(case, requests, screen_faults=screen_faults)
                for screen_faults in (True, False)
            )
            ratio = np.log(screened["crps"].mean() / unscreened["crps"].mean())
            rows.append([ratio, screened["covered"].mean(), unscreened["covered"].mean()])
        ratio, *coverage = np.mean(rows, axis=0)
        yield f"{factor:g}", f"{np.exp(ratio):.2f}", *(f"{share:.0%}" for share in coverage)


def main() -> None:
    """Print a Markdown table for each section."""
    sections = {
        "detector": measure_detection,
        "corrupted": measure_corruption,
        "clean": measure_clean_effect,
        "fallbacks": measure_fallback_coverage,
        "shifts": measure_level_shifts,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", choices=sections)
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    cases = read_cases(arguments.data)
    for name in [arguments.only] if arguments.only else sections:
        print(f"\n{name}\n")
        for index, row in enumerate(sections[name](cases, arguments.quick)):
            print(f"| {' | '.join(row)} |", flush=True)
            if index == 0:
                print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
