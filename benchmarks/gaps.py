"""The error of each imputation method on masked gaps, and the default's coverage and speed.

The baseline is the best of linear interpolation and the published models on each series.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, product
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from measured_series import SERIES, read_series, run_benchmark
from printing import format_with_target, print_header, print_row

from forecasting.core.arrays import Floats, Ints
from forecasting.quality.imputation.fill import impute_series
from forecasting.quality.series import MeasurementSeries, interpolate_gaps
from forecasting.quality.settings import FillOptions, LaggedMethod

GAP_HOURS = (1, 3, 6, 24, 72, 168)
PAPER_COVARIATES = ["no2", "temperature", "humidity"]


def sample_gaps(series: MeasurementSeries) -> Ints:
    """Return the hours of the gap that masks each reading, or 0. Gaps are 5 to 12 days apart."""
    rng, lengths = np.random.default_rng(1), np.zeros(len(series), dtype=np.int64)
    start = series.count_steps(14 * 24)
    for hours in cycle(GAP_HOURS):
        if start + series.count_steps(hours) >= len(series):
            break
        lengths[start : start + series.count_steps(hours)] = hours
        start += series.count_steps(hours + rng.integers(120, 288))
    return lengths * series.is_observed


def run_baselines(
    series: MeasurementSeries, gap_hours: Ints, lags: list[int]
) -> Iterator[tuple[str, Floats]]:
    # The series' own gaps are interpolated first, so that no model is trained for them.
    masked = np.where(gap_hours, np.nan, series.values)
    series = replace(series, values=np.where(series.is_observed, masked, interpolate_gaps(masked)))
    yield "linear", impute_series(series, FillOptions(method="linear"))[0]
    for name, hours in product(get_args(LaggedMethod), lags):
        lag = series.count_steps(hours)
        yield f"{name}, z = {lag}", impute_series(series, FillOptions(method=name, lag=lag))[0]


def compare_methods(label: str, series: MeasurementSeries, lags: list[int]) -> None:
    gap_hours, actual = sample_gaps(series), series.values
    masked = replace(series, values=np.where(gap_hours, np.nan, actual))
    median, lower, upper = impute_series(masked, FillOptions())
    values = pd.DataFrame({**dict(run_baselines(series, gap_hours, lags)), "default": median})
    errors = values.sub(actual, axis=0).abs()[gap_hours > 0]
    pooled, by_length = errors.mean(), errors.groupby(gap_hours[gap_hours > 0]).mean().mean()
    baseline, target = pooled.drop("default").idxmin(), 0.55 if series.column == "o3" else 0.75
    coverage = ((lower <= actual) & (actual <= upper))[gap_hours > 0].mean()
    print_row(
        label,
        f"{pooled['default']:.3g}",
        f"{pooled[baseline]:.3g} ({baseline})",
        format_with_target(pooled["default"] / pooled[baseline], target),
        format_with_target(by_length["default"] / by_length.drop("default").min(), target),
        f"{coverage:.1%}{'' if 0.86 <= coverage <= 0.94 else ', missed'}",
    )


def report_accuracy(data_directory: Path, quick: bool) -> None:
    ratios = "Ratio over all hours (target)", "Ratio, lengths weighted equally"
    print_header("Series", "Default's MAE", "Best baseline's", *ratios, "90% coverage (86 to 94%)")
    for label, file, feeder, column in SERIES[: 1 if quick else None]:
        series, lags = read_series(data_directory, file, feeder, column), [1] if quick else [1, 3]
        compare_methods(f"{label}, {column}", series, lags)
        if column == "o3":
            compare_methods(
                f"{label}, o3, the paper's columns",
                series.select_covariates(PAPER_COVARIATES),
                lags,
            )


if __name__ == "__main__":
    run_benchmark(__doc__, report_accuracy, lambda series: impute_series(series, FillOptions()))
