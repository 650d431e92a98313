"""Fill the gaps in a measured column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Floats
from forecasting.core.options import split_options
from forecasting.core.results import Result
from forecasting.core.runs import find_runs
from forecasting.core.settings import CalendarOptions
from forecasting.io.settings import TimeOptions
from forecasting.io.sources.dispatch import Source
from forecasting.quality.imputation.default import impute_default
from forecasting.quality.series import (
    MIN_READINGS,
    MeasurementSeries,
    SeriesProgress,
    add_isolated_rows,
    interpolate_gaps,
    map_series,
    read_measurement_series,
    stack_tables,
)
from forecasting.quality.settings import FillOptions, LaggedOptions, SeriesOptions
lazy from forecasting.quality.imputation.lagged import impute_lagged  # Imports scikit-learn.

MIN_COMPLETENESS = 0.9  # The annual data capture that EU air-quality rules require.

# Heuristic values.
READINGS_PER_GAP_INTERVAL = 3  # A longer gap would be mostly extrapolation.
MIN_NEIGHBOR_CORRELATION = 0.3
JUMP_QUANTILE = 0.99
MAX_JUMP_RATIO = 2.0  # Of a jump next to a gap to that quantile of the other jumps.


@dataclass(frozen=True, kw_only=True, repr=False)
class Filling(Result):
    """The result of `fill`.

    Attributes:
        column: The name of the measured column.
        options: The method and its settings.
        filled: A row for each interval: feeder (if named), time, value, lower, upper, filled and
            method. Only a filled value has limits and a method.
        completeness: For each calendar year, the intervals that the table spans, the shares with
            a value before and after, and whether each share reaches 90%.
        problems: The reason that gaps remain, by station or feeder.
    """

    column: str
    options: FillOptions
    filled: pd.DataFrame
    completeness: pd.DataFrame
    problems: dict[str, str]


def fill(data: Source, *, progress: SeriesProgress | None = None, **options: Any) -> Filling:
    """Estimate each missing value of `column`. Measured values never change.

    Args:
        data: A DataFrame, a path or several paths, with times and numeric columns.
        progress: Called with the completed and the total number of series.
        **options: The fields of `SeriesOptions`, `FillOptions`, `LaggedOptions`, `TimeOptions`
            and `CalendarOptions`. `column` is required.

    Raises:
        InputError: The data or an option is invalid, or no series has enough readings.
        FitError: No series could be fitted.
    """
    groups = SeriesOptions, FillOptions, LaggedOptions, TimeOptions, CalendarOptions
    selection, settings, lagged_options, time_options, calendar = split_options(options, *groups)
    all_series = read_measurement_series(data, selection, time_options, calendar, keep_derived=True)
    if settings.method == "default":
        all_series = _add_neighbor_covariates(all_series, settings.neighbours)
    estimates, problems = map_series(
        lambda series: impute_series(series, settings, lagged_options), all_series, progress
    )
    tables, completeness = {}, {}
    for series in all_series:
        table = _build_filled_table(series, estimates.get(series.name), settings.method)
        if reason := _explain_remaining_gaps(series, table):
            problems.setdefault(series.name, reason)
        completeness[series.name] = _compute_completeness(table)
        tables[series.name] = add_isolated_rows(table, series, filled=False, method="")
    return Filling(
        column=selection.column,
        options=settings,
        filled=stack_tables(tables),
        completeness=stack_tables(completeness),
        problems=problems,
    )


def impute_series(
    series: MeasurementSeries, options: FillOptions, lagged_options: LaggedOptions = LaggedOptions()
) -> Floats:
    """Estimate the missing values of one series, within its bounds.

    Args:
        series: The series, with NaN for gaps.
        options: The method, coverage and bounds.
        lagged_options: The settings of the published models.

    Returns:
        The value, lower and upper limit in the unit of the series, shape (3, times). They are
        meaningful only in the gaps, and NaN where the method gives none.

    Raises:
        InputError: The series has too few readings, or the driver is not a usable covariate.
    """
    estimates = np.full((3, len(series)), np.nan)
    if series.is_observed.all():
        return estimates
    series = series.drop_uninformative_covariates()
    if options.method == "default":
        estimates = impute_default(_mask_edge_spikes(series), options.coverage)
    elif options.method == "linear":
        estimates[0] = interpolate_gaps(series.values)
    else:
        estimates[0] = impute_lagged(series, options.method, options.lag, lagged_options)
    clipped = np.clip(estimates, *_infer_bounds(series.values, options))
    return np.where(_find_unsupported_gaps(series), np.nan, clipped)


def _add_neighbor_covariates(
    all_series: Sequence[MeasurementSeries], neighbor_count: int
) -> list[MeasurementSeries]:
    """Add to each series, as covariates, the others with the highest absolute rank correlation."""
    if len(all_series) == 1 or not neighbor_count:
        return list(all_series)
    table = pd.concat([pd.Series(s.values, s.times) for s in all_series], axis=1, sort=True)
    # A gap contributes zero correlation, which favors the neighbors that overlap most.
    ranks = (table.rank() - (table.count() + 1) / 2).fillna(0).to_numpy(np.float32)
    ranks = ranks / np.maximum(np.linalg.norm(ranks, axis=0), 1)
    correlations = np.abs(ranks.T @ ranks)
    np.fill_diagonal(correlations, 0)
    extended = []
    for series, row in zip(all_series, correlations, strict=True):
        neighbors = {
            f"{series.column} at {all_series[k].name}": table[k].reindex(series.times).to_numpy()
            for k in np.argsort(-row)[:neighbor_count]
            if row[k] >= MIN_NEIGHBOR_CORRELATION
        }
        extended.append(replace(series, covariates={**series.covariates, **neighbors}))
    return extended


def _mask_edge_spikes(series: MeasurementSeries) -> MeasurementSeries:
    """Remove spikes adjacent to a gap, which kriging would propagate into it."""
    is_missing = ~series.is_observed
    precedes_gap, follows_gap = np.append(is_missing[1:], False), np.append(False, is_missing[:-1])
    jumps = np.abs(np.diff(series.values))
    is_edge_jump = precedes_gap[1:] | follows_gap[:-1]
    interior_jumps = jumps[~is_edge_jump & ~np.isnan(jumps)]
    if len(interior_jumps) < MIN_READINGS:
        return series
    is_large = jumps > MAX_JUMP_RATIO * np.quantile(interior_jumps, JUMP_QUANTILE)
    # Of the two readings in a jump, the spike is the one further from the local level.
    padded = np.pad(series.values, 2, constant_values=np.nan)
    is_spike = np.zeros(len(series), dtype=bool)
    for is_edge, direction in (
        (precedes_gap & np.append(False, is_large), -1),
        (follows_gap & np.append(is_large, False), 1),
    ):
        edges = np.flatnonzero(is_edge)
        edge, neighbor, level = (padded[edges + 2 + step * direction] for step in range(3))
        is_spike[edges] = np.abs(edge - level) > np.abs(neighbor - level)
    return replace(series, values=np.where(is_spike, np.nan, series.values))


def _infer_bounds(values: Floats, options: FillOptions) -> tuple[float, float]:
    """Return the given bounds, or else preserve the sign and cap a percentage at 100."""
    maximum = np.nanmax(values)
    lower = 0.0 if np.nanmin(values) >= 0 else -np.inf
    upper = 100.0 if maximum == 100 else 0.0 if maximum <= 0 else np.inf
    if options.minimum is not None:
        lower, upper = options.minimum, upper if upper > options.minimum else np.inf
    if options.maximum is not None:
        lower, upper = lower if lower < options.maximum else -np.inf, options.maximum
    return lower, upper


def _get_max_gap_length(series: MeasurementSeries) -> int:
    return int(series.is_observed.sum()) // READINGS_PER_GAP_INTERVAL


def _find_unsupported_gaps(series: MeasurementSeries) -> Bools:
    """Mark the intervals of each gap that is too long for the number of readings."""
    is_unsupported = ~series.is_observed
    starts, stops = find_runs(is_unsupported)
    is_too_long = stops - starts > _get_max_gap_length(series)
    is_unsupported[~series.is_observed] = np.repeat(is_too_long, stops - starts)
    return is_unsupported


def _explain_remaining_gaps(series: MeasurementSeries, table: pd.DataFrame) -> str:
    is_unsupported, reasons = _find_unsupported_gaps(series), []
    if is_unsupported.any():
        reasons.append(
            f"{is_unsupported.sum()} values, from {series.times[is_unsupported][0]}, are not "
            f"filled: {series.is_observed.sum()} readings support gaps of at most "
            f"{_get_max_gap_length(series)} intervals."
        )
    if untrained_count := (table["value"].isna() & ~is_unsupported).sum():
        reasons.append(f"{untrained_count} values have too few earlier readings for training.")
    return " ".join(reasons)


def _build_filled_table(
    series: MeasurementSeries, estimates: Floats | None, method: str
) -> pd.DataFrame:
    value, lower, upper = np.full((3, len(series)), np.nan) if estimates is None else estimates
    is_filled = ~series.is_observed & ~np.isnan(value)
    return pd.DataFrame(
        {
            "time": series.times,
            "value": np.where(is_filled, value, series.values),
            "lower": np.where(is_filled, lower, np.nan),
            "upper": np.where(is_filled, upper, np.nan),
            "filled": is_filled,
            "method": np.where(is_filled, method, ""),
        }
    )


def _compute_completeness(filled: pd.DataFrame) -> pd.DataFrame:
    has_value = filled["value"].notna()
    flags = pd.DataFrame({"before": has_value & ~filled["filled"], "after": has_value})
    years = flags.groupby(filled["time"].dt.year.rename("year"))
    table = years.mean()
    table.insert(0, "intervals", years.size())
    table[["enough_before", "enough_after"]] = table[["before", "after"]] >= MIN_COMPLETENESS
    return table.reset_index()
