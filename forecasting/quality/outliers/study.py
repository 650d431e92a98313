"""Compare the outlier methods on faults injected into real and simulated series."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import mean
from typing import Any, get_args

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats, Ints
from forecasting.core.notes import log_note
from forecasting.core.options import split_options
from forecasting.core.results import Result
from forecasting.core.settings import CalendarOptions
from forecasting.io.settings import TimeOptions
from forecasting.io.sources.dispatch import Source
from forecasting.quality.outliers.glm import fit_autoregressive_glm
from forecasting.quality.outliers.validate import detect_outliers
from forecasting.quality.series import (
    MeasurementSeries,
    SeriesProgress,
    map_series,
    read_measurement_series,
)
from forecasting.quality.settings import (
    OutlierMethod,
    OutlierStudyOptions,
    SeriesOptions,
    ValidateOptions,
)

SERIES_KINDS = ("simulated", "real")

# The design of the study, which is this package's own; see docs/series-methods.md.
FAULT_FACTORS = (1.5, 2.0, 3.0, 5.0)
FAULT_RUN_LENGTHS = (2, 3, 4, 5, 6)
FAULT_SHARE = 0.01


@dataclass(frozen=True, kw_only=True, repr=False)
class OutlierStudy(Result):
    """The result of `study_outliers`, by kind of series and method. Shares are of readings.

    Attributes:
        column: The name of the measured column.
        options: The size and seed of the study.
        methods: The count of `faulty` readings; sensitivity, false_alarms and precision under
            a method's own limits; and the share `missed` when its threshold is set to give the
            study's false-alarm rate.
        faults: The share `missed`, by the fault's factor and shape.
    """

    column: str
    options: OutlierStudyOptions
    methods: pd.DataFrame
    faults: pd.DataFrame


def study_outliers(
    data: Source, *, progress: SeriesProgress | None = None, **options: Any
) -> OutlierStudy:
    """Score each method on faults injected into windows of `column` and into GLM simulations.

    Args:
        data: A DataFrame, a path or several paths, with times and numeric columns.
        progress: Called with the completed and the total number of repeats.
        **options: The fields of `SeriesOptions`, `OutlierStudyOptions`, `TimeOptions` and
            `CalendarOptions`. `column` is required.

    Raises:
        InputError: The data or an option is invalid, or no series has enough readings.
        FitError: A method cannot be fitted to a window.
    """
    groups = SeriesOptions, OutlierStudyOptions, TimeOptions, CalendarOptions
    selection, settings, time_options, calendar = split_options(options, *groups)
    all_series = read_measurement_series(data, selection, time_options, calendar)
    usable, problems = map_series(MeasurementSeries.drop_uninformative_covariates, all_series)
    for name, problem in problems.items():
        log_note("%r is left out of the study. %s", name, problem)
    return compare_methods(list(usable.values()), settings, SERIES_KINDS, progress)


def compare_methods(
    all_series: Sequence[MeasurementSeries],
    options: OutlierStudyOptions,
    kinds: Sequence[str],
    progress: SeriesProgress | None = None,
) -> OutlierStudy:
    """Run the study on series that are already read.

    Args:
        all_series: The repeats cycle through these.
        options: The size and seed of the study.
        kinds: A subset of `SERIES_KINDS`.
        progress: Called after each repeat.
    """
    rng, trials = np.random.default_rng(options.seed), []
    for repeat in range(options.repeats):
        window = _sample_window(all_series[repeat % len(all_series)], options.days, rng)
        for kind in kinds:
            series = window if kind == "real" else _simulate_series(window, rng)
            trials += [table.assign(series=kind) for table in _run_trial(series, options, rng)]
        if progress:
            progress(repeat + 1, options.repeats)

    rows, keys = pd.concat(trials, ignore_index=True), ["series", "method"]
    is_faulty, is_flagged = rows["factor"] > 0, rows["score"] > 1
    groups = [rows[key] for key in keys]
    valid_scores = rows["score"].mask(is_faulty).groupby(groups)
    is_missed = rows["score"] <= valid_scores.transform("quantile", 1 - options.false_alarm_rate)
    outcomes = pd.DataFrame(
        {
            "sensitivity": is_flagged.where(is_faulty),
            "false_alarms": is_flagged.mask(is_faulty),
            "precision": is_faulty.where(is_flagged),
            "missed": is_missed.where(is_faulty),
        }
    ).astype(float)
    methods = outcomes.groupby(groups, sort=False).mean()
    methods.insert(0, "faulty", is_faulty.groupby(groups).sum())
    rows = rows.assign(missed=is_missed, shape=np.where(rows["length"] > 1, "run", "single"))
    faults = rows[is_faulty].groupby([*keys, "shape", "factor"])["missed"].mean().reset_index()
    return OutlierStudy(
        column=all_series[0].column, options=options, methods=methods.reset_index(), faults=faults
    )


def _sample_window(
    series: MeasurementSeries, day_count: int, rng: np.random.Generator
) -> MeasurementSeries:
    """Draw a window with `day_count` days of readings, or return all if there are fewer."""
    observed = np.flatnonzero(series.drop_uninformative_covariates().is_observed)
    size = min(round(day_count * series.steps_per_day), len(observed))
    start = rng.integers(len(observed) - size + 1)
    return series[observed[start] : observed[start + size - 1] + 1].drop_uninformative_covariates()


def _simulate_series(series: MeasurementSeries, rng: np.random.Generator) -> MeasurementSeries:
    values = series.values.copy()
    values[series.is_observed] = fit_autoregressive_glm(series).simulate(values[0], rng)
    return replace(series, values=values)


def _run_trial(
    series: MeasurementSeries, options: OutlierStudyOptions, rng: np.random.Generator
) -> Iterator[pd.DataFrame]:
    """Yield each method's score for each reading, with the injected fault's factor and length."""
    values = series.values.copy()
    values[series.is_observed], factors, lengths = _inject_faults(values[series.is_observed], rng)
    for method in get_args(OutlierMethod):
        settings = ValidateOptions(method=method, false_alarm_rate=options.false_alarm_rate)
        score = detect_outliers(replace(series, values=values), settings).score
        yield pd.DataFrame({"method": method, "score": score, "factor": factors, "length": lengths})


def _inject_faults(values: Floats, rng: np.random.Generator) -> tuple[Floats, Floats, Ints]:
    """Multiply or divide about `FAULT_SHARE` of the readings, half as singles and half as runs.

    Returns:
        The modified values, and each reading's fault factor and length, which are 0 if it is valid.
    """
    fault_count = max(round(FAULT_SHARE * len(values) / mean([1, mean(FAULT_RUN_LENGTHS)])), 1)
    block_size = 2 * max(FAULT_RUN_LENGTHS)
    modified, factors = values.copy(), np.zeros(len(values))
    lengths = np.zeros(len(values), dtype=np.int64)
    for block in rng.choice(len(values) // block_size, fault_count, replace=False):
        length = rng.choice(FAULT_RUN_LENGTHS) if rng.random() < 0.5 else 1
        start = block * block_size + rng.integers(block_size - length)
        rows = slice(start, start + length)
        factors[rows], lengths[rows] = rng.choice(FAULT_FACTORS), length
        modified[rows] *= factors[rows] ** rng.choice([-1, 1])
    is_changed = modified != values  # Scaling does not change a zero.
    return modified, factors * is_changed, lengths * is_changed
