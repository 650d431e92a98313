"""Backtest one model on one feeder, and keep the parts of its forecasts that are scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError
from forecasting.core.request import ForecastRequest
from forecasting.io.fleet import FeederHistory
from forecasting.models.protocols import get_regressions
from forecasting.models.registry import ModelSettings
from forecasting.operations.config import RunConfig
from forecasting.operations.executors import StepCallback
from forecasting.operations.fallback import FallbackCandidate
from forecasting.operations.limits.limit import build_schedules
from forecasting.operations.limits.overload import OverloadRisk
from forecasting.operations.model_cache import ModelCache
from forecasting.operations.pipeline import FeederInputs, forecast_request
from forecasting.scores.metrics import SCORING_LEVELS
from forecasting.storage.records import CachedModel


@dataclass(frozen=True, kw_only=True)
class ComparisonConfig:
    """The settings of a comparison that all feeders share.

    Attributes:
        run_config: The options of the run. Its model is not used.
        requests: One for each forecast day, in order.
        candidate_models: The settings of each model to backtest, by name.
        reference: The name of the model that skill is measured against.
        levels: The quantile levels to score, shape (levels,).
        has_limits: Whether the user gave limits. If not, each feeder gets a default limit.
        fit_once: Whether the first fit is kept for all days.
    """

    run_config: RunConfig
    requests: Sequence[ForecastRequest]
    candidate_models: Mapping[str, ModelSettings]
    reference: str
    levels: Floats
    has_limits: bool
    fit_once: bool


@dataclass(frozen=True, kw_only=True)
class DailyPeakForecast:
    """The forecast of one day's peak.

    Attributes:
        size_quantiles: At `SCORING_LEVELS`, in the load's unit.
        time_probabilities: That the peak is in each interval, shape (intervals,).
        overload_probabilities: For each limit that is active on the day.
    """

    size_quantiles: Floats
    time_probabilities: Floats
    overload_probabilities: Sequence[float]


@dataclass(frozen=True, kw_only=True)
class BacktestPredictions:
    """One model's forecasts for one feeder.

    Attributes:
        quantiles: For each day, shape (intervals, levels); NaN if the model gave no forecast.
        status_rows: The day, fallback and reason of each day that has a fallback or a reason.
        peaks: By the index of the day.
        fit_summary: For a regression model: engine, family, converged, fits and fit_seconds.
    """

    quantiles: Sequence[Floats]
    status_rows: Sequence[dict[str, Any]]
    peaks: Mapping[int, DailyPeakForecast] = frozendict()
    fit_summary: Mapping[str, Any] = frozendict()


class TimedModelCache(ModelCache):
    """A cache that times the compared model's fits, by the wall clock because R is a subprocess.

    Args:
        refit_days: The days for which a model is reused.
        fit_once: Whether the first fit or failure is final, even after a level shift.

    Attributes:
        fit_seconds: The duration of each successful fit.
    """

    def __init__(self, refit_days: int, *, fit_once: bool) -> None:
        super().__init__(refit_days)
        self.fit_seconds: list[float] = []
        self._fit_once = fit_once
        self._last_result: CachedModel | FitError | None = None

    def get_or_fit_model(self, candidate: FallbackCandidate) -> CachedModel:
        if candidate.label:  # A fallback is never scored, so the cheapest model suffices.
            return super().get_or_fit_model(replace(candidate, settings=ModelSettings("recent")))
        if self._last_result is None or not self._fit_once:
            previous_count, start_time = self.fit_count, perf_counter()
            try:
                self._last_result = super().get_or_fit_model(candidate)
            except FitError as error:
                self._last_result = error
            if self.fit_count > previous_count:
                self.fit_seconds.append(perf_counter() - start_time)
        if isinstance(self._last_result, FitError):
            raise self._last_result
        return self._last_result


def backtest_model(
    settings: ModelSettings,
    inputs: FeederInputs,
    history: FeederHistory,
    config: ComparisonConfig,
    report_step: StepCallback,
) -> BacktestPredictions:
    """Forecast each request with one model. A fallback's forecast is reported and discarded.

    Args:
        settings: The model.
        inputs: The feeder's limits and events.
        history: The feeder's readings.
        config: The requests, quantile levels and refit policy.
        report_step: Called after each request.
    """
    cache = TimedModelCache(config.run_config.run.refit_days, fit_once=config.fit_once)
    calendar, quantiles, status_rows, peaks, fits = config.run_config.calendar, [], [], {}, []
    series_by_day = history.list_series([request.data_cutoff for request in config.requests])
    for index, request in enumerate(config.requests):
        outcome = forecast_request(
            history, request, calendar, inputs.events, settings, cache, inputs.donors
        )
        day, forecast = request.day, outcome.forecast
        if outcome.fallback or outcome.reason:
            status_rows.append({"day": day, "fallback": outcome.fallback, "reason": outcome.reason})
        if forecast is None or outcome.fallback:
            interval_count = len(series_by_day[index].get_day_times(day))
            quantiles.append(np.full((interval_count, len(config.levels)), np.nan))
        else:
            quantiles.append(forecast.marginals.quantile(config.levels))
            quantiles[-1][: forecast.elapsed_count] = np.nan  # Elapsed intervals are not scored.
            schedules = build_schedules(inputs.limits, forecast.times)
            peaks[index] = DailyPeakForecast(
                size_quantiles=forecast.peak_size.quantile(SCORING_LEVELS)[0],
                time_probabilities=forecast.peak_time,
                overload_probabilities=[OverloadRisk(forecast, x).probability for x in schedules],
            )
            if outcome.model and (parts := [*get_regressions(outcome.model.forecaster).values()]):
                fits.append((parts[0].family, parts[0].engine, all(p.converged for p in parts)))
        report_step()
    summary = _summarize_fits(fits, cache.fit_seconds) if fits else {}
    return BacktestPredictions(
        quantiles=quantiles, status_rows=status_rows, peaks=peaks, fit_summary=summary
    )


def _summarize_fits(fits: list[tuple[str, str, bool]], fit_seconds: list[float]) -> dict[str, Any]:
    """`fits` has the family, engine and convergence of the model used on each day."""
    families, engines, converged = zip(*fits, strict=True)
    return {
        "engine": engines[0],
        "family": ", ".join(dict.fromkeys(families)),
        "converged": all(converged),
        "fits": len(fit_seconds),
        "fit_seconds": np.mean(fit_seconds),
    }
