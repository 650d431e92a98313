"""The published experiment: each model at each lag, and sweeps of C, epsilon and gamma."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, get_args

import numpy as np
import pandas as pd

from forecasting.core.errors import InputError
from forecasting.core.options import split_options
from forecasting.core.results import Result
from forecasting.core.settings import CalendarOptions
from forecasting.io.settings import TimeOptions
from forecasting.io.sources.dispatch import Source
from forecasting.quality.imputation.lagged import LaggedDesign
from forecasting.quality.series import (
    MeasurementSeries,
    SeriesProgress,
    map_series,
    read_measurement_series,
    stack_tables,
)
from forecasting.quality.settings import LaggedMethod, LaggedOptions, LagStudyOptions, SeriesOptions

LAGS = range(1, 9)
SVR_METHODS: tuple[LaggedMethod, ...] = ("svr-linear", "svr-gaussian")
HORIZON_DAYS = {"mae_day": 1, "mae_week": 7}
SWEEPS: dict[str, tuple[float, ...]] = {
    "cost": (0.1, 1, 10, 30, 100, 300, 1000),
    "epsilon": (0.001, 0.01, 0.1, 0.3, 1, 3, 10),
    "gamma": (0.01, 0.05, 0.1, 0.5, 1, 2, 5, 10),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class LagStudy(Result):
    """Mean absolute errors over the next day and week, in the unit of the column.

    Attributes:
        column: The name of the measured column.
        lags: Columns feeder (if named), first_day, model, lag, mae_day and mae_week.
        sweeps: The same at a lag of 1, with a parameter and its value.
        problems: The reason that a station or feeder was omitted, by name.
    """

    column: str
    lags: pd.DataFrame
    sweeps: pd.DataFrame
    problems: dict[str, str]


def study_lags(data: Source, *, progress: SeriesProgress | None = None, **options: Any) -> LagStudy:
    """Train on the days before `first_day`, and predict the next week from observed lags.

    Args:
        data: A DataFrame, a path or several paths, with times and numeric columns.
        progress: Called with the completed and the total number of series.
        **options: The fields of `SeriesOptions`, `LagStudyOptions`, `LaggedOptions`, `TimeOptions`
            and `CalendarOptions`. `column` is required.

    Raises:
        InputError: The data or an option is invalid, or no series covers the study period.
    """
    groups = SeriesOptions, LagStudyOptions, LaggedOptions, TimeOptions, CalendarOptions
    selection, period, settings, time_options, calendar = split_options(options, *groups)
    tables, problems = map_series(
        lambda series: pd.DataFrame(_run_trials(series, period.first_day, settings)),
        read_measurement_series(data, selection, time_options, calendar),
        progress,
    )
    rows = stack_tables(tables)
    is_sweep = rows["parameter"] != ""
    lags = rows[~is_sweep].drop(columns=["parameter", "value"]).reset_index(drop=True)
    sweeps = rows[is_sweep].reset_index(drop=True)
    return LagStudy(column=selection.column, lags=lags, sweeps=sweeps, problems=problems)


def _run_trials(
    series: MeasurementSeries, day: date | None, options: LaggedOptions
) -> Iterator[dict[str, Any]]:
    """Yield a result row for each model and lag, and then for each swept value."""
    series = series.drop_uninformative_covariates()
    design = LaggedDesign.from_series(series, options)
    day = day or _find_most_complete_week(series, options.training_days)
    start = int(series.times.date.searchsorted(day))

    def run_trial(
        method: LaggedMethod, lag: int, parameter: str = "", value: float = np.nan
    ) -> dict[str, Any]:
        overrides: dict[str, Any] = {parameter: value} if parameter else {}
        model = design.train_model(start, lag, method, replace(options, **overrides))
        row = {
            "first_day": day,
            "model": method,
            "lag": lag,
            "parameter": parameter,
            "value": value,
        }
        for label, day_count in HORIZON_DAYS.items():
            stop = start + max(round(day_count * series.steps_per_day), 1)
            rows = design.find_complete_rows(start, stop, lag)
            if model is None or not len(rows):
                raise InputError(
                    f"{series.column} has too few readings on {day} or in the "
                    f"{options.training_days} days before it. Choose another --first-day."
                )
            errors = model.predict(design.build_inputs(rows, lag, design.y)) - design.y[rows]
            row[label] = design.scale * np.abs(errors).mean()
        return row

    for method in get_args(LaggedMethod):
        yield from (run_trial(method, lag) for lag in LAGS)
    for parameter, values in SWEEPS.items():
        methods = SVR_METHODS[1:] if parameter == "gamma" else SVR_METHODS  # Gaussian kernel only.
        for method in methods:
            yield from (run_trial(method, 1, parameter, value) for value in values)


def _find_most_complete_week(series: MeasurementSeries, training_days: int) -> date:
    """Return the latest first day that maximizes the readings for training and testing."""
    counts = pd.Series(series.is_observed).groupby(series.times.date).sum()
    totals = counts.rolling(training_days + 7).sum().shift(-6).dropna()
    if totals.empty:
        raise InputError(f"The study needs {training_days + 7} days of {series.column}.")
    first_day: date = totals[::-1].idxmax()
    return first_day
