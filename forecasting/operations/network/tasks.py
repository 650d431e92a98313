"""The worker tasks of a network: forecast one member, and tabulate it once it is reconciled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.request import ForecastRequest
from forecasting.core.series import LoadSeries
from forecasting.core.snapshot import Snapshot
from forecasting.operations.executors import StepCallback
from forecasting.operations.limits.limit import Limit
from forecasting.operations.limits.problems import SCALE_CHECK_DAYS
from forecasting.operations.model_cache import ModelCache
from forecasting.operations.network.dependence import compute_loadings
from forecasting.operations.network.history import ImputedLoad
from forecasting.operations.network.reconciliation import (
    BaseForecast,
    Composition,
    JointForecast,
    reconcile_forecasts,
)
from forecasting.operations.outcome import format_error
from forecasting.operations.paths import derive_seed
from forecasting.operations.pipeline import (
    FeederInputs,
    FeederRun,
    PendingForecast,
    RunContext,
    finish_forecast,
    run_with_store,
)
from forecasting.operations.store import FeederStore
from forecasting.operations.tables import Tables, build_status_row

TRIMMED_DAYS = 4  # Besides the lead: the forecast day, the 24 hours before the cutoff, and records.


@dataclass(frozen=True, kw_only=True)
class ForecastTask:
    """One series to forecast at consecutive requests.

    Attributes:
        inputs: The feeder that has the series, or only its covariates.
        loads: By request, in order: a sum or a remainder, or None for the feeder's own load.
        is_remainder: Whether its models are stored apart from those of the parent's meter.
        cache: The models of earlier requests. None means that no later task needs them.
    """

    inputs: FeederInputs
    loads: Mapping[ForecastRequest, LoadSeries | None]
    is_remainder: bool = False
    cache: ModelCache | None = None


@dataclass(frozen=True, kw_only=True)
class MemberForecast:
    """What a `ForecastTask` returns for one request. It is small, so a fleet's fit in memory.

    Attributes:
        base: None without a forecast.
        load: The feeder's own load, if it has a forecast.
    """

    pending: PendingForecast
    base: BaseForecast | None = None
    load: ImputedLoad | None = None


@dataclass(frozen=True, kw_only=True)
class ForecastResult:
    """The result of a `ForecastTask`, with its updated `cache` and any failure of the store."""

    forecasts: dict[ForecastRequest, MemberForecast]
    cache: ModelCache | None
    fit_count: int
    store_error: str = ""


def forecast_member(
    task: ForecastTask, report_step: StepCallback, *, context: RunContext
) -> ForecastResult:
    """Run stages 5 to 7 for the requests of `task`."""

    def forecast_requests(store: FeederStore | None, report_step: StepCallback) -> ForecastResult:
        if store and task.is_remainder:
            store = store.open_remainder()
        refit_days = context.config.run.refit_days
        cache = store.model_cache if store else task.cache or ModelCache(refit_days)
        run = FeederRun(task.inputs, context, cache, store)
        initial_fit_count, forecasts = cache.fit_count, {}
        for request, load in task.loads.items():
            pending = run.forecast(request, load)
            forecasts[request] = _compact_forecast(pending, include_load=load is None)
            report_step()
        fit_count = cache.fit_count - initial_fit_count
        return ForecastResult(forecasts=forecasts, cache=task.cache, fit_count=fit_count)

    result, store_error = run_with_store(forecast_requests, task.inputs.name, context, report_step)
    return replace(result, store_error=store_error)


def reconcile_group(
    task: tuple[ForecastRequest, dict[str, BaseForecast], dict[str, Composition]],
    report_step: StepCallback,
    *,
    context: RunContext,
) -> dict[str, JointForecast] | str:
    """Run stage 8 for a request's connected bases and compositions; return any failure's reason."""
    (request, bases, compositions), options = task, context.config.run
    try:
        seed = derive_seed(options.seed, "", request.day)
        return reconcile_forecasts(bases, compositions, options.paths, seed)
    except Exception as error:
        return format_error(error)


def finish_member(
    task: tuple[str, Sequence[Limit], Sequence[tuple[PendingForecast, Floats | None]]],
    report_step: StepCallback,
    *,
    context: RunContext,
) -> tuple[list[Tables], str]:
    """Run stages 9 and 10 for a name, its limits, and each request's forecast and paths.

    Returns:
        The tables of each request, and any failure of the store.
    """
    name, limits, forecasts = task

    def finish_requests(store: FeederStore | None, report_step: StepCallback) -> list[Tables]:
        return [
            finish_forecast(name, pending, limits, context, store, paths)
            for pending, paths in forecasts
        ]

    return run_with_store(finish_requests, name, context, report_step)


def _compact_forecast(pending: PendingForecast, *, include_load: bool) -> MemberForecast:
    """Drop the model and the history, which the later stages do not read."""
    outcome = pending.outcome
    if outcome.forecast is None or outcome.snapshot is None:
        return MemberForecast(pending=pending)
    forecast, snapshot = replace(outcome.forecast, recent_errors=None), outcome.snapshot
    compact = replace(
        outcome,
        forecast=forecast,
        uncalibrated_forecast=None,
        snapshot=_trim_snapshot(snapshot),
        model=None,
    )
    status = build_status_row(outcome)
    model_columns = {name: status[name] for name in ("model", "family", "fitted_for")}
    return MemberForecast(
        pending=replace(pending, outcome=compact, model_columns=model_columns),
        base=BaseForecast(forecast=forecast, loadings=compute_loadings(outcome.forecast, snapshot)),
        load=ImputedLoad.from_snapshot(snapshot) if include_load else None,
    )


def _trim_snapshot(snapshot: Snapshot) -> Snapshot:
    """Copy the last days. The first holds each slot's record, against which limits are checked."""
    days = snapshot.select_last_days(snapshot.lead_days + TRIMMED_DAYS)
    trimmed = replace(
        days,
        load=days.load.copy(),
        covariates={name: values.copy() for name, values in days.covariates.items()},
        readings=replace(days.readings, load=days.readings.load.copy()),
        donors=None,
    )
    if len(trimmed.load) < len(snapshot.load):
        trimmed.load[0] = np.fmax.reduce(np.abs(snapshot.load[-SCALE_CHECK_DAYS:]))
    return trimmed
