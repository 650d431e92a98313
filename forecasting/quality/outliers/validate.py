"""Flag the outliers in a measured column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.options import split_options
from forecasting.core.results import Result
from forecasting.core.settings import CalendarOptions
from forecasting.io.settings import TimeOptions
from forecasting.io.sources.dispatch import Source
from forecasting.quality.outliers.change_points import detect_segment_outliers
from forecasting.quality.outliers.default import detect_default_outliers
from forecasting.quality.outliers.extremes import detect_extreme_outliers
from forecasting.quality.outliers.glm import detect_glm_outliers
from forecasting.quality.outliers.kernel import estimate_local_bandwidths, smooth_values
from forecasting.quality.outliers.scores import OutlierScores
from forecasting.quality.series import (
    MeasurementSeries,
    SeriesProgress,
    add_isolated_rows,
    map_series,
    read_measurement_series,
    stack_tables,
)
from forecasting.quality.settings import SeriesOptions, ValidateOptions


@dataclass(frozen=True, kw_only=True, repr=False)
class Validation(Result):
    """The result of `validate`.

    Attributes:
        column: The name of the measured column.
        options: The method and its settings.
        flags: A row for each interval: feeder (if named), time, value, expected, lower, upper,
            score and outlier. A score above 1 is outside the limits.
        problems: The reason that a station or feeder has no scores, by name.
    """

    column: str
    options: ValidateOptions
    flags: pd.DataFrame
    problems: dict[str, str]


def validate(data: Source, *, progress: SeriesProgress | None = None, **options: Any) -> Validation:
    """Score each reading of `column` and flag the outliers. No value is deleted or changed.

    Args:
        data: A DataFrame, a path or several paths, with times and numeric columns.
        progress: Called with the completed and the total number of series.
        **options: The fields of `SeriesOptions`, `ValidateOptions`, `TimeOptions` and
            `CalendarOptions`. `column` is required.

    Raises:
        InputError: The data or an option is invalid, or no series has enough readings.
        FitError: No series could be fitted.
    """
    groups = SeriesOptions, ValidateOptions, TimeOptions, CalendarOptions
    selection, settings, time_options, calendar = split_options(options, *groups)
    all_series = read_measurement_series(data, selection, time_options, calendar)
    scores, problems = map_series(lambda s: detect_outliers(s, settings), all_series, progress)
    flags = stack_tables({s.name: _build_flag_table(s, scores.get(s.name)) for s in all_series})
    return Validation(column=selection.column, options=settings, flags=flags, problems=problems)


def detect_outliers(series: MeasurementSeries, options: ValidateOptions) -> OutlierScores:
    """Score the readings of one series.

    Args:
        series: The series, with NaN for gaps.
        options: The method and its settings.

    Raises:
        InputError: The series has too few readings.
        FitError: The method cannot be fitted to it.
    """
    series = series.drop_uninformative_covariates()
    values = series.values[series.is_observed]
    if not np.ptp(values):
        return OutlierScores.from_limits(values, values, values, values)
    if options.method == "default":
        return detect_default_outliers(series, options.false_alarm_rate)
    if options.method == "glm":
        return detect_glm_outliers(series, options.false_alarm_rate)
    t = np.flatnonzero(series.is_observed).astype(float)
    smoothed = smooth_values(t, values, t, estimate_local_bandwidths(t, values))
    if options.method == "change-points":
        return detect_segment_outliers(values, smoothed, options.rule)
    return detect_extreme_outliers(values, smoothed, options.return_period)


def _build_flag_table(series: MeasurementSeries, scores: OutlierScores | None) -> pd.DataFrame:
    table = pd.DataFrame({"time": series.times, "value": series.values})
    for name in ("expected", "lower", "upper", "score"):
        table[name] = np.nan
        if scores:
            table.loc[series.is_observed, name] = getattr(scores, name)
    return add_isolated_rows(table.assign(outlier=table["score"] > 1), series, outlier=False)
