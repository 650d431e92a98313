"""Orchestrate a network. Each step is a map over workers, so no task holds a fleet's histories.

1. Forecast every metered member, and add its load to the sums of its parents.
2. Forecast each sum, or what remains of a parent's meter without it.
3. Reconcile each connected group.
4. Tabulate and archive each member.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError
from forecasting.core.request import ForecastRequest
from forecasting.core.series import LoadSeries
from forecasting.io.fleet import Feeder
from forecasting.operations.executors import ProgressCallback, count_jobs, iterate_tasks
from forecasting.operations.model_cache import ModelCache
from forecasting.operations.network.composition import Composer, group_compositions
from forecasting.operations.network.history import ImputedLoad, LoadSum
from forecasting.operations.network.outcomes import describe_parent, describe_remainder
from forecasting.operations.network.parents import RESOLUTION_ERROR, find_first_reading
from forecasting.operations.network.reconciliation import BaseForecast, Composition
from forecasting.operations.network.tasks import (
    ForecastTask,
    MemberForecast,
    finish_member,
    forecast_member,
    reconcile_group,
)
from forecasting.operations.network.topology import ALL_TIME, Link, Network
from forecasting.operations.outcome import ForecastOutcome
from forecasting.operations.pipeline import (
    FeederInputs,
    PendingForecast,
    RunContext,
    attach_donors,
    run_feeders,
)
from forecasting.operations.results import FeederResult
from forecasting.operations.validity import TimeRange
from forecasting.screening.events import REAL, Event

MAX_PENDING_FORECASTS = 4000
"""A backtest takes as many issue times at once as fit this many forecasts, of about 100 kB each."""


def run_fleet(
    feeders: Sequence[FeederInputs],
    network: Network | None,
    context: RunContext,
    progress: ProgressCallback | None,
) -> list[FeederResult]:
    """Run stages 5 to 10 for every feeder and parent.

    Args:
        feeders: The fleet with its parents, in the order of the results.
        network: Feeders outside it are forecast as without one.
        context: The requests and options.
        progress: Called with the completed and the total number of forecasts.
    """
    feeders = attach_donors(feeders, context.requests, context.config)
    if network is None or not network.links:
        return run_feeders(feeders, context, progress)
    members = {f.name: f for f in feeders if f.name in network.metered or f.name in network.routes}
    completed_count, total_count = 0, len(feeders) * len(context.requests)

    def report_progress(step_count: int, _: int = 0) -> None:
        if progress:
            progress(completed_count + step_count, total_count)

    others = [inputs for inputs in feeders if inputs.name not in members]
    results = {result.name: result for result in run_feeders(others, context, report_progress)}
    completed_count = len(others) * len(context.requests)
    horizon_days = context.config.run.horizon_days
    batch_size = horizon_days * max(MAX_PENDING_FORECASTS // (horizon_days * len(members)), 1)
    run = _NetworkRun(members, network, context, keeps_models=len(context.requests) > batch_size)
    for requests in batched(context.requests, batch_size, strict=False):
        run.forecast_requests(requests, report_progress)
        completed_count += len(members) * len(requests)
        report_progress(0)
    results |= run.results
    return [results[inputs.name] for inputs in feeders]


class _RequestState:
    """What the steps learn about one request, by the name of a member."""

    def __init__(self, request: ForecastRequest, names: Sequence[str], start: int) -> None:
        self.request = request
        empty = PendingForecast(outcome=ForecastOutcome(request=request))
        self.pending = dict.fromkeys(names, empty)
        self.bases: dict[str, BaseForecast] = {}
        self.remainder_errors: dict[str, str] = {}
        self.paths: dict[str, Floats | None] = {}
        self._sums: dict[str, LoadSum] = {}
        self._meters: dict[str, ImputedLoad] = {}
        history = pd.Timedelta(days=request.history_days)
        self._history = TimeRange(
            max(start, (request.data_cutoff - history).value), request.data_cutoff.value
        )

    def add_meter(
        self, name: str, forecast: MemberForecast, routes: Sequence[Link], *, is_parent: bool
    ) -> None:
        """Keep the `forecast` of a metered member, and add its load along `routes`."""
        self.pending[name] = forecast.pending
        if not forecast.base or not (load := forecast.load):
            return
        self.bases[name] = forecast.base
        if is_parent:
            self._meters[name] = load
        for route in routes:
            if route.overlaps(self._history):
                if route.parent not in self._sums:
                    self._sums[route.parent] = LoadSum(load, self._history.start)
                self._sums[route.parent].add_load(load, route)

    def take_parent_load(self, parent: str, *, is_metered: bool) -> LoadSeries | None:
        """Return the sum or the remainder of `parent`, if it needs a forecast, and release it."""
        total, meter = self._sums.pop(parent, None), self._meters.pop(parent, None)
        if total is None or not is_metered:
            return total.build_total() if total else None
        if meter is None:
            return None
        base = self.bases.pop(parent)
        if not total.accepts_load(meter):
            self.remainder_errors[parent] = RESOLUTION_ERROR
        elif isinstance(remainder := total.build_remainder(meter), LoadSeries):
            return remainder
        else:
            self.bases[parent] = base.replace_with_constant(remainder)
        return None

    def add_parent(self, name: str, forecast: MemberForecast, *, is_metered: bool) -> None:
        """Keep the `forecast` of what `take_parent_load` returned."""
        if not is_metered:
            self.pending[name] = forecast.pending
        elif forecast.base:
            self.bases[name] = forecast.base
            self.pending[name] = describe_remainder(self.pending[name], forecast.pending.outcome)
        else:
            self.remainder_errors[name] = forecast.pending.outcome.reason

    def compose_members(self, network: Network) -> dict[str, Composition]:
        """Return the composition of each member that can have a forecast, and describe parents."""
        own = dict(self.pending)
        composer = Composer(
            network=network,
            request=self.request,
            outcomes={name: pending.outcome for name, pending in own.items()},
            bases=self.bases,
            remainder_errors=self.remainder_errors,
        )
        compositions = {
            name: Composition(shares={name: np.ones(len(base.forecast.times))})
            for name, base in self.bases.items()
            if name not in network.routes
        }
        for parent in network.routes:
            try:
                compositions[parent], absorbed = composer.compose_parent(parent)
            except FitError as error:
                self.pending[parent] = own[parent].discard_forecast(str(error))
            else:
                self.pending[parent] = describe_parent(
                    parent, compositions[parent], absorbed, own, network
                )
        return compositions


class _NetworkRun:
    """The state of a network's members through the requests of a run.

    Args:
        keeps_models: Whether `forecast_requests` is called more than once.
    """

    def __init__(
        self,
        members: dict[str, FeederInputs],
        network: Network,
        context: RunContext,
        *,
        keeps_models: bool,
    ) -> None:
        self.results = {name: FeederResult(name=name) for name in members}
        self._members, self._network, self._context = members, network, context
        workers = context.config.workers
        self._workers = replace(workers, jobs=count_jobs(workers, len(members)))
        self._keeps_models = keeps_models
        self._caches: dict[tuple[str, bool], ModelCache | None] = {}
        self._meter_routes = defaultdict(list)
        for parent in network.routes:
            for route in network.list_meter_routes(parent):
                self._meter_routes[route.feeder].append(route)
        self._start = find_first_reading(inputs.feeder for inputs in members.values())

    def forecast_requests(
        self, requests: Sequence[ForecastRequest], progress: ProgressCallback
    ) -> None:
        """Run the four steps for `requests`, and add the tables to `results`."""
        states = [_RequestState(request, list(self._members), self._start) for request in requests]
        self._forecast_meters(states, progress)
        self._forecast_parents(states)
        self._reconcile_members(states)
        self._finish_members(states)

    def _forecast_meters(self, states: Sequence[_RequestState], progress: ProgressCallback) -> None:
        tasks = [
            ForecastTask(inputs=inputs, loads=dict.fromkeys(state.request for state in states))
            for name, inputs in self._members.items()
            if name in self._network.metered
        ]
        for name, state, forecast in self._run_tasks(tasks, states, progress):
            is_parent = name in self._network.routes
            state.add_meter(name, forecast, self._meter_routes[name], is_parent=is_parent)

    def _forecast_parents(self, states: Sequence[_RequestState]) -> None:
        tasks, metered = [], self._network.metered
        for parent in self._network.routes:
            loads = {
                state.request: load
                for state in states
                if (load := state.take_parent_load(parent, is_metered=parent in metered))
            }
            if loads:
                inputs = self._build_parent_inputs(parent, states[0])
                tasks.append(
                    ForecastTask(inputs=inputs, loads=loads, is_remainder=parent in metered)
                )
        for name, state, forecast in self._run_tasks(tasks, states):
            state.add_parent(name, forecast, is_metered=name in metered)

    def _build_parent_inputs(self, parent: str, state: _RequestState) -> FeederInputs:
        """Return the feeder whose covariates a sum or a remainder uses, and its events."""
        inputs, routes = self._members[parent], self._network.list_meter_routes(parent)
        if parent in self._network.metered:
            # What remains of the meter may be small or constant without any fault. While it
            # carries no feeder, it is the remainder, and needs the usual screening.
            history = TimeRange(self._start, ALL_TIME.end)
            periods = dict.fromkeys(route.restrict_period(history) for route in routes)
            exemptions = (
                Event(
                    kind=REAL,
                    start=pd.Timestamp(x.start, tz="UTC"),
                    end=pd.Timestamp(x.end, tz="UTC"),
                )
                for x in periods
                if x
            )
            return replace(inputs, events=(*inputs.events, *exemptions))

        def rank_feeder(feeder: Feeder) -> tuple[int, float]:
            snapshot = state.pending[feeder.name].outcome.snapshot
            covariate_count = len(snapshot.available_covariates) if snapshot else -1
            return -covariate_count, feeder.first_reading

        feeder = min((self._members[route.feeder].feeder for route in routes), key=rank_feeder)
        return FeederInputs(feeder=replace(feeder, name=parent), events=inputs.events)

    def _run_tasks(
        self,
        tasks: Sequence[ForecastTask],
        states: Sequence[_RequestState],
        progress: ProgressCallback | None = None,
    ) -> Iterator[tuple[str, _RequestState, MemberForecast]]:
        """Yield each forecast as it arrives, so that its load can be summed and released."""
        keys = [(task.inputs.name, task.is_remainder) for task in tasks]
        if self._keeps_models:
            refit_days = self._context.config.run.refit_days
            tasks = [
                replace(task, cache=self._caches.pop(key, None) or ModelCache(refit_days))
                for task, key in zip(tasks, keys, strict=True)
            ]
        work = partial(forecast_member, context=self._context)
        results = iterate_tasks(work, tasks, self._workers, progress, len(states))
        for key, result in zip(keys, results, strict=True):
            name, self._caches[key] = key[0], result.cache
            self.results[name].fit_count += result.fit_count
            self.results[name].store_error = self.results[name].store_error or result.store_error
            for state in states:
                if forecast := result.forecasts.get(state.request):
                    yield name, state, forecast

    def _reconcile_members(self, states: Sequence[_RequestState]) -> None:
        work = partial(reconcile_group, context=self._context)
        tasks, task_states = [], []
        for state in states:
            for group in group_compositions(state.compose_members(self._network)):
                names = {*[*each.shares, *each.direct_shares] for each in group.values()}
                bases = {name: state.bases[name] for name in sorted(names)}
                tasks.append((state.request, bases, group))
                task_states.append(state)
        results = iterate_tasks(work, tasks, self._workers)
        for state, (_, _, group), result in zip(task_states, tasks, results, strict=True):
            for name in group:
                pending = state.pending[name]
                if isinstance(result, str):
                    state.pending[name] = pending.discard_forecast(result)
                else:
                    outcome = replace(pending.outcome, forecast=result[name].forecast)
                    state.pending[name] = replace(pending, outcome=outcome)
                    state.paths[name] = result[name].paths

    def _finish_members(self, states: Sequence[_RequestState]) -> None:
        tasks = [
            (name, inputs.limits, [(s.pending[name], s.paths.get(name)) for s in states])
            for name, inputs in self._members.items()
        ]
        results = iterate_tasks(partial(finish_member, context=self._context), tasks, self._workers)
        for (name, _, forecasts), (tables, store_error) in zip(tasks, results, strict=True):
            self.results[name].store_error = self.results[name].store_error or store_error
            for (pending, _), request_tables in zip(forecasts, tables, strict=True):
                self.results[name].add_request(request_tables, pending.outcome)
