"""The orchestrators of pipeline stages 5 to 10. Stages never call each other.

A failure that concerns one feeder or one day becomes a row of the status table.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.errors import InputError
from forecasting.core.request import ForecastRequest
from forecasting.core.series import FeederSeries, LoadSeries
from forecasting.core.settings import CalendarOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.io.fleet import Feeder, FeederHistory, Fleet
from forecasting.models.registry import ModelSettings
from forecasting.operations.config import RunConfig
from forecasting.operations.effects import build_effect_rows
from forecasting.operations.executors import ProgressCallback, StepCallback, map_tasks
from forecasting.operations.limits.limit import Limit, Limits
from forecasting.operations.model_cache import ModelCache
from forecasting.operations.outcome import ForecastOutcome, format_error
from forecasting.operations.paths import sample_paths
from forecasting.operations.pooling import DonorsByRequest, predict_donors
from forecasting.operations.prediction import forecast_feeder
from forecasting.operations.previous_issue import read_previous_issue
from forecasting.operations.results import FeederResult
from forecasting.operations.store import FeederStore, Store
from forecasting.operations.tables import Rows, Tables, add_actuals, build_tables
from forecasting.screening.events import Event, add_back_flexibility
from forecasting.screening.snapshot import screen_snapshot
from forecasting.storage.records import ForecastRecord

MAX_READING_AGE = pd.Timedelta(days=60)  # A feeder whose readings are older has ended.


@dataclass(frozen=True, kw_only=True)
class FeederInputs:
    """A feeder with its own limits and events, so that no task carries those of the whole fleet."""

    feeder: Feeder
    limits: tuple[Limit, ...] = ()
    events: tuple[Event, ...] = ()
    donors: DonorsByRequest = frozendict()

    @property
    def name(self) -> str:
        """The feeder's name."""
        return self.feeder.name


def attach_inputs(
    fleet: Fleet, limits: Limits | None, events: Mapping[str, tuple[Event, ...]]
) -> list[FeederInputs]:
    """Return each feeder of `fleet` with the `limits` and `events` under exactly its name."""
    return [
        FeederInputs(
            feeder=replace(
                feeder,
                correct_series=partial(add_back_flexibility, events=events.get(feeder.name, ())),
            ),
            limits=(limits or {}).get(feeder.name, ()),
            events=events.get(feeder.name, ()),
        )
        for feeder in fleet.feeders
    ]


def attach_donors(
    feeders: Sequence[FeederInputs], requests: Sequence[ForecastRequest], config: RunConfig
) -> list[FeederInputs]:
    """Return `feeders`, the new ones with the forecasts of established ones to borrow from."""
    if not config.model.entry.uses_donors:
        return list(feeders)
    donors = predict_donors([(each.feeder, each.events) for each in feeders], requests, config)
    return [replace(inputs, donors=own) for inputs, own in zip(feeders, donors, strict=True)]


class SeriesSource(Protocol):
    """Supplies a feeder's series, as `FeederHistory` does."""

    def get_series(self, cutoff: pd.Timestamp) -> FeederSeries:
        """Return the series for forecasts with this data `cutoff`."""


def forecast_request(
    history: SeriesSource,
    request: ForecastRequest,
    calendar: CalendarOptions,
    events: Sequence[Event],
    settings: ModelSettings,
    cache: ModelCache,
    donors: DonorsByRequest = frozendict(),
) -> ForecastOutcome:
    """Run stages 5 to 7 for one feeder. Live runs, backtests and comparisons all call this.

    Raises:
        FeedercastError: A failure would recur for every feeder; see `format_error`.
    """
    last_reading = None
    try:
        series = history.get_series(request.data_cutoff)
        last_reading = series.find_last_reading(request.data_cutoff)
        if last_reading is None:
            reason = "There are no readings before the issue time."
        elif request.data_cutoff - last_reading > MAX_READING_AGE:
            reason = f"The readings end on {last_reading:%Y-%m-%d}."
        else:
            snapshot = replace(
                build_snapshot(series, request, calendar), donors=donors.get(request)
            )
            screened = screen_snapshot(snapshot, events)
            return replace(forecast_feeder(screened, settings, cache), last_reading=last_reading)
    except Exception as error:
        reason = format_error(error)
    return ForecastOutcome(request=request, last_reading=last_reading, reason=reason)


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What every worker task of a run shares.

    Attributes:
        requests: In order of issue.
        store: Supplies models and recalibration, and archives each forecast.
        include_actuals: Whether the tables get the actual load and the last fit's effects.
    """

    requests: Sequence[ForecastRequest]
    config: RunConfig
    store: Store | None = None
    include_actuals: bool = False


@dataclass(frozen=True, kw_only=True)
class PendingForecast:
    """The result of stage 7, with all else that stages 8 to 10 need from a feeder's data and model.

    Attributes:
        weather_kind: See `FeederSeries.weather_kind`.
        model_columns: Of the status table, if `outcome` no longer holds its model.
        effects: The rows of that table, if the request has any.
        actual: In a backtest, the day's readings, shape (intervals,).
        record: With a store, the part of the archive's record that the model determines.
    """

    outcome: ForecastOutcome
    weather_kind: str = "none"
    model_columns: Rows = field(default_factory=dict)
    effects: Rows = field(default_factory=dict)
    actual: Floats | None = None
    record: ForecastRecord | None = None

    def discard_forecast(self, reason: str) -> PendingForecast:
        """Return the result of the same request without a forecast, for this `reason`."""
        outcome = self.outcome.discard_forecast(reason)
        return PendingForecast(outcome=outcome, weather_kind=self.weather_kind)


class FeederRun:
    """Runs stages 5 to 7 on the data of `inputs`, with recalibration from any `store`."""

    def __init__(
        self,
        inputs: FeederInputs,
        context: RunContext,
        cache: ModelCache,
        store: FeederStore | None,
    ) -> None:
        self._inputs, self._context, self._cache, self._store = inputs, context, cache, store
        self._history: FeederHistory | None = None
        try:
            self._history = inputs.feeder.read_history()
        except Exception as error:
            self._read_error = format_error(error)

    def forecast(self, request: ForecastRequest, load: LoadSeries | None = None) -> PendingForecast:
        """Forecast `request`. Any `load` replaces the feeder's own, as a network's sum does."""
        if (history := self._history) is None:
            outcome = ForecastOutcome(request=request, reason=self._read_error)
            return PendingForecast(outcome=outcome)
        context, inputs, store = self._context, self._inputs, self._store
        config, source = context.config, _RequestSource(history, load)
        outcome = forecast_request(
            source,
            request,
            config.calendar,
            inputs.events,
            config.model,
            self._cache,
            inputs.donors,
        )
        try:
            outcome = store.recalibrate_outcome(outcome) if store else outcome
        except OSError:
            raise
        except Exception as error:
            outcome = outcome.discard_forecast(format_error(error))
        series, model = source.series, outcome.model
        has_effects = context.include_actuals and (
            request == context.requests[-config.run.horizon_days]
        )
        return PendingForecast(
            outcome=outcome,
            weather_kind=series.weather_kind if series else "none",
            effects=build_effect_rows(model.forecaster) if has_effects and model else {},
            actual=series.get_day_load(request.day) if context.include_actuals and series else None,
            record=store.save_model(outcome) if store else None,
        )


@dataclass
class _RequestSource:
    """The series of one request, with any `load` in place of that of `history`."""

    history: FeederHistory
    load: LoadSeries | None
    series: FeederSeries | None = None

    def get_series(self, cutoff: pd.Timestamp) -> FeederSeries:
        series = self.history.get_series(cutoff)
        if self.load and not series.has_grid_of(self.load):
            raise InputError("The load and its covariates have different intervals.")
        self.series = series.replace_load(self.load) if self.load else series
        return self.series


def finish_forecast(
    name: str,
    pending: PendingForecast,
    limits: Sequence[Limit],
    context: RunContext,
    store: FeederStore | None,
    paths: Floats | None = None,
) -> Tables:
    """Run stages 8 to 10 for the feeder `name`. Any `paths` were sampled jointly with others."""
    options = context.config.run
    try:
        paths = sample_paths(name, pending.outcome, options) if paths is None else paths
        tables = build_tables(pending.outcome, paths, limits, options)
    except Exception as error:
        pending = pending.discard_forecast(format_error(error))
        tables = build_tables(pending.outcome, None, (), options)
    outcome = pending.outcome
    tables["status"] |= pending.model_columns | {"weather": pending.weather_kind}
    if pending.actual is not None and outcome.forecast:
        add_actuals(tables, outcome.forecast, pending.actual)
    if pending.effects:
        tables["effects"] = pending.effects
    if store:
        store.archive_outcome(outcome, tables, pending.record)
        if rows := read_previous_issue(store.archive, outcome.request, context.config.zone):
            tables["previous_issue"] = rows
    if options.horizon_days > 1:
        return {name: rows | {"horizon": outcome.request.horizon} for name, rows in tables.items()}
    return tables


def run_with_store[Output](
    work: Callable[[FeederStore | None, StepCallback], Output],
    name: str,
    context: RunContext,
    report_step: StepCallback,
) -> tuple[Output, str]:
    """Return the output of `work` under the store's lock on the feeder `name`, and any error.

    A store that fails, as on a full disk, fails the run but costs no feeder its forecast: `work` is
    repeated without it.
    """
    if context.store is None:
        return work(None, report_step), ""
    try:
        with context.store.open_feeder(name, context.config) as store:
            return work(store, report_step), ""
    except OSError as error:
        return work(None, lambda: None), str(error)


def run_feeders(
    feeders: Sequence[FeederInputs], context: RunContext, progress: ProgressCallback | None
) -> list[FeederResult]:
    """Run stages 5 to 10 for independent `feeders`, with one worker task for each."""
    work = partial(_run_feeder, context=context)
    return map_tasks(work, feeders, context.config.workers, progress, len(context.requests))


def _run_feeder(
    inputs: FeederInputs, report_step: StepCallback, *, context: RunContext
) -> FeederResult:
    def run_requests(store: FeederStore | None, report_step: StepCallback) -> FeederResult:
        cache = store.model_cache if store else ModelCache(context.config.run.refit_days)
        run, result = FeederRun(inputs, context, cache, store), FeederResult(name=inputs.name)
        for request in context.requests:
            pending = run.forecast(request)
            tables = finish_forecast(inputs.name, pending, inputs.limits, context, store)
            result.add_request(tables, pending.outcome)
            report_step()
        result.fit_count = cache.fit_count
        return result

    result, store_error = run_with_store(run_requests, inputs.name, context, report_step)
    result.store_error = store_error
    return result
