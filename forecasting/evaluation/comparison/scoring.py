"""The worker task of a comparison: backtest every model on one feeder, and score the results."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.notes import log_note
from forecasting.core.peaks import find_daily_peaks
from forecasting.core.request import ForecastRequest
from forecasting.core.series import FeederSeries
from forecasting.core.snapshot import build_snapshot
from forecasting.evaluation.comparison.external import align_external_forecasts
from forecasting.evaluation.comparison.predictions import (
    BacktestPredictions,
    ComparisonConfig,
    backtest_model,
)
from forecasting.operations.executors import StepCallback
from forecasting.operations.limits.limit import Limit, build_schedules
from forecasting.operations.limits.problems import find_unit_mismatches
from forecasting.operations.outcome import NO_FORECAST, format_error
from forecasting.operations.pipeline import FeederInputs
from forecasting.scores import metrics

# Heuristic values; docs/comparing-models.md states them.
CONTROL_SHIFT = 0.25  # Of the reference's mean absolute error.
DEFAULT_LIMIT_LEVEL, DEFAULT_LIMIT_DAYS = 0.75, 366


@dataclass(frozen=True, kw_only=True)
class ComparisonTask:
    """One feeder's inputs to a comparison.

    Attributes:
        inputs: The feeder, with its limits and events.
        external: By model, a table of times by levels; None if the model omits this feeder.
        is_plotted: Whether the probabilities of the peak's time are kept for the report.
    """

    inputs: FeederInputs
    external: Mapping[str, pd.DataFrame | None]
    is_plotted: bool


def evaluate_models(
    task: ComparisonTask, report_step: StepCallback, *, config: ComparisonConfig
) -> list[tuple[str, pd.DataFrame]]:
    """Backtest and score every model on one feeder.

    Args:
        task: The feeder.
        report_step: Called after each forecast.
        config: The models and requests.

    Returns:
        Pairs of a table's name and some of its rows, whose first columns are feeder and model.

    Raises:
        InputError: External forecasts have another resolution than the load.
    """
    results = []
    for table_name, model, rows in _generate_rows(task, report_step, config):
        frame = pd.DataFrame(rows)
        frame.insert(0, "feeder", task.inputs.name)
        frame.insert(1, "model", model)
        results.append((table_name, frame))
    return results


def compute_default_limit(series: FeederSeries, request: ForecastRequest) -> float:
    """Return the 75th percentile of the past year's daily peaks; NaN if there is none.

    Args:
        series: The feeder.
        request: The year ends at its data cutoff.
    """
    peak_sizes, _ = find_daily_peaks(build_snapshot(series, request).load[-DEFAULT_LIMIT_DAYS:])
    return float(pd.Series(peak_sizes).quantile(DEFAULT_LIMIT_LEVEL))


def _generate_rows(
    task: ComparisonTask, report_step: StepCallback, config: ComparisonConfig
) -> Iterator[tuple[str, str, Any]]:
    """Yield the name of a table, the name of a model, and rows that `pd.DataFrame` accepts."""
    days = [request.day for request in config.requests]
    try:
        history = task.inputs.feeder.read_history()
        series_by_day = history.list_series([request.data_cutoff for request in config.requests])
    except Exception as error:
        status_rows = {"day": days, "fallback": NO_FORECAST, "reason": format_error(error)}
        yield from (("status", model, status_rows) for model in config.candidate_models)
        return
    yield "weather", "", {"kind": [series_by_day[0].weather_kind]}
    inputs = replace(task.inputs, limits=_select_limits(task.inputs, series_by_day[0], config))
    external = {  # First, so that an invalid table fails before any fit.
        model: align_external_forecasts(model, table, series_by_day, days, config.levels)
        for model, table in task.external.items()
    }
    by_model = {
        model: backtest_model(settings, inputs, history, config, report_step)
        for model, settings in config.candidate_models.items()
    } | external
    yield from (("status", model, p.status_rows) for model, p in by_model.items() if p.status_rows)

    observed = Observations(series_by_day, days, by_model.values(), config.levels, inputs.limits)
    if not len(observed.load):
        return
    for model, predictions in by_model.items():
        yield from ((name, model, rows) for name, rows in observed.score_predictions(predictions))
        if task.is_plotted and predictions.peaks:
            yield "peak_time", model, observed.tabulate_peak_times(predictions)
    control = observed.score_control(by_model[config.reference])
    yield "control", f"{config.reference}, shifted up", [control]


def _select_limits(
    inputs: FeederInputs, series: FeederSeries, config: ComparisonConfig
) -> tuple[Limit, ...]:
    """Return the user's limits whose unit is plausible, or the default limit if none was given."""
    request = config.requests[0]
    if not config.has_limits:
        size = compute_default_limit(series, request)
        return () if np.isnan(size) else (Limit(direction="import", size=size),)
    if not inputs.limits:
        return ()
    mismatches = find_unit_mismatches(inputs.limits, build_snapshot(series, request))
    for reason in mismatches.values():
        log_note("Feeder %s: %s", inputs.name, reason)
    return tuple(limit for limit in inputs.limits if limit not in mismatches)


class Observations:
    """The readings that every model forecast, and the peaks of the days that have such readings.

    Args:
        series_by_day: The feeder at the resolution of each day's forecast.
        days: The forecast days.
        predictions: Those of every model.
        levels: The quantile levels of the predictions, which include 0.5.
        limits: The limits of the overload probabilities.

    Attributes:
        load: The scored readings of all days, shape (intervals,).
    """

    def __init__(
        self,
        series_by_day: Sequence[FeederSeries],
        days: Sequence[date],
        predictions: Iterable[BacktestPredictions],
        levels: Floats,
        limits: Sequence[Limit],
    ) -> None:
        self._series, self._days, self._levels, self._limits = series_by_day, days, levels, limits
        self._day_loads = list(map(FeederSeries.get_day_load, series_by_day, days, strict=True))
        lengths, load = list(map(len, self._day_loads)), np.concatenate(self._day_loads)
        lowest = [np.concatenate([day[:, 0] for day in p.quantiles]) for p in predictions]
        self._scored_mask = ~np.isnan([load, *lowest]).any(axis=0)
        self.load = load[self._scored_mask]
        self._day_indices = np.repeat(np.arange(len(days)), lengths)[self._scored_mask]

        self._peak_intervals: dict[int, int] = {}  # By the index of each complete day.
        peak_mask, day_starts = np.zeros(len(load), bool), np.cumsum([0, *lengths])
        for index in np.unique(self._day_indices).tolist():
            if (interval := int(find_daily_peaks(self._day_loads[index][None])[1][0])) >= 0:
                self._peak_intervals[index] = interval
                peak_mask[day_starts[index] + interval] = True
        self._peak_mask = peak_mask[self._scored_mask]

    def score_predictions(self, predictions: BacktestPredictions) -> Iterator[tuple[str, Any]]:
        """Yield the rows of `predictions` in scores, daily, quantile_counts and overloads."""
        quantiles = self._select_quantiles(predictions)
        interval_scores = self._score_intervals(quantiles)
        daily = interval_scores.groupby(self._day_indices).mean()
        daily.insert(0, "intervals", np.bincount(self._day_indices)[daily.index])
        overloads = self._tabulate_overloads(predictions)
        brier = metrics.compute_brier_score(overloads["passed"], overloads["probability"])
        daily_brier = pd.Series(brier, name="brier").groupby(overloads["day_index"]).mean()
        peak_scores = self._score_peaks(predictions).join(daily_brier)

        means = pd.concat([interval_scores.mean(), peak_scores.mean()]).rename({"mse": "rmse"})
        means["rmse"] **= 0.5
        if mape_problem := metrics.diagnose_mape(self.load):
            means["mape"] = np.nan
        row = {"days": len(daily), "intervals": len(self.load), **means}
        yield "scores", [{**row, "mape_withheld": mape_problem, **predictions.fit_summary}]
        daily = daily.drop(columns="mape").join(peak_scores)
        daily.insert(0, "day", [self._days[index] for index in daily.index])
        yield "daily", daily
        counts = metrics.flag_below_quantiles(self.load, quantiles).sum(axis=0)
        yield "quantile_counts", {"level": self._levels, "below": counts, "total": len(self.load)}
        if len(overloads):
            yield "overloads", overloads

    def score_control(self, reference: BacktestPredictions) -> dict[str, float]:
        """Return the mean CRPS, overall and at peaks, of `reference` shifted by `CONTROL_SHIFT`."""
        quantiles = self._select_quantiles(reference)
        shift = CONTROL_SHIFT * self._score_intervals(quantiles)["mae"].mean()
        return dict(self._score_intervals(quantiles + shift)[["crps", "crps_at_peak"]].mean())

    def tabulate_peak_times(self, predictions: BacktestPredictions) -> pd.DataFrame:
        """Return each interval's time, its probability of being the peak, and whether it was."""
        frames = []
        for index, peak in predictions.peaks.items():
            times = self._series[index].get_day_times(self._days[index])
            is_peak = np.arange(len(times)) == self._peak_intervals.get(index)
            columns = {"time": times, "probability": peak.time_probabilities, "peaked": is_peak}
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames)

    def _select_quantiles(self, predictions: BacktestPredictions) -> Floats:
        return np.concatenate(predictions.quantiles)[self._scored_mask]

    def _score_intervals(self, quantiles: Floats) -> pd.DataFrame:
        load, levels = self.load, self._levels
        median = quantiles[:, np.searchsorted(levels, 0.5)]
        scores = {
            "crps": (crps := metrics.compute_crps(load, quantiles, levels)),
            "pinball": metrics.compute_pinball_loss(load, quantiles, levels).mean(axis=1),
            "mae": np.abs(load - median),
            "mse": np.square(load - median),
            "mape": metrics.compute_percentage_error(load, median),
            **metrics.compute_band_coverage(load, quantiles, levels),
        }
        return pd.DataFrame(scores | {"crps_at_peak": np.where(self._peak_mask, crps, np.nan)})

    def _score_peaks(self, predictions: BacktestPredictions) -> pd.DataFrame:
        """`timing_rps` is in hours, so that it is comparable across resolutions."""
        rows, levels = {}, metrics.SCORING_LEVELS
        for index, interval in self._peak_intervals.items():
            if peak := predictions.peaks.get(index):
                size, minutes = (
                    self._day_loads[index][interval],
                    self._series[index].interval_minutes,
                )
                band = np.interp(metrics.CENTRAL_BANDS["cover90"], levels, peak.size_quantiles)
                rows[index] = (
                    metrics.compute_crps(size, peak.size_quantiles, levels),
                    metrics.compute_coverage(size, *band),
                    metrics.compute_rps(interval, peak.time_probabilities) * minutes / 60,
                )
        columns = ["peak_crps", "peak_cover90", "timing_rps"]
        return pd.DataFrame(rows.values(), list(rows), columns, float)

    def _tabulate_overloads(self, predictions: BacktestPredictions) -> pd.DataFrame:
        rows = []
        for index in self._peak_intervals:
            if peak := predictions.peaks.get(index):
                times = self._series[index].get_day_times(self._days[index])
                schedules = build_schedules(self._limits, times)
                for schedule, risk in zip(schedules, peak.overload_probabilities, strict=True):
                    rows.append((index, risk, schedule.is_exceeded(self._day_loads[index])))
        return pd.DataFrame(rows, columns=["day_index", "probability", "passed"])
