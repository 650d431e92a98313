"""Forecast past days with the pipeline of a live run, and score them as `score` would."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from forecasting.core.request import ForecastRequest
from forecasting.evaluation.monitoring.aggregation import build_score_tables
from forecasting.evaluation.monitoring.scoring import Records, score_backtest
from forecasting.io.sources.dispatch import Source
from forecasting.operations.archive import RecordKey
from forecasting.operations.config import prepare_run
from forecasting.operations.executors import ProgressCallback, map_tasks
from forecasting.operations.limits.reading import read_limits
from forecasting.operations.network.parents import add_network
from forecasting.operations.network.run import run_fleet
from forecasting.operations.pipeline import RunContext, attach_inputs
from forecasting.operations.results import FeederResult, Forecasts, collect_results
from forecasting.operations.settings import Period
from forecasting.operations.tables import CURVE_TABLE
from forecasting.storage.records import ForecastRecord


def backtest(
    data: Source,
    *,
    weather: Source | None = None,
    limits: Source | None = None,
    events: Source | None = None,
    network: Source | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Forecasts:
    """Forecast `days` days from `first_day`, each from the data available at its issue time.

    Args:
        data: The load, as a DataFrame, a path or a list of paths.
        weather: A separate weather table.
        limits: A table of the feeders' limits, for overload probabilities.
        events: A table of outages, switching operations and real overloads.
        network: A table of `feeder` and `parent`. A parent is forecast as the sum of its feeders.
        progress: Called with the completed and the total number of forecasts.
        options: Those of `feedercast backtest`.

    Returns:
        The tables of `forecast`, with the actual load, the effects of the last fit, and the
        tables of `score`.

    Raises:
        InputError: The options or the data as a whole cannot be used.
    """
    fleet, config, (period,) = prepare_run(data, weather, options, Period)
    fleet, topology, feeder_events = add_network(
        fleet, network, events, config.reading, config.run.load_unit
    )
    feeder_limits = read_limits(limits, config, fleet.stated_units)
    feeders = attach_inputs(fleet, feeder_limits, feeder_events)
    requests = config.build_requests(period.dates)
    fleet.check_resolution([request.data_cutoff for request in requests])
    context = RunContext(requests=requests, config=config, include_actuals=True)
    results = run_fleet(feeders, topology, context, progress)
    tasks = [
        (inputs, _extract_records(result, requests))
        for inputs, result in zip(feeders, results, strict=True)
    ]
    work = partial(score_backtest, readings_end=config.readings_end)
    scores = map_tasks(work, tasks, config.workers)
    forecasts = collect_results(
        results, config, fleet.stated_units, feeder_limits, topology, include_actuals=True
    )
    score_tables = build_score_tables(scores, config.run.alarm_probability)
    return replace(forecasts, optional_tables={**forecasts.optional_tables, **score_tables})


def _extract_records(result: FeederResult, requests: Sequence[ForecastRequest]) -> Records:
    """Move the `CURVE_TABLE` of each request from `result` into a record like the archive's."""
    records = {}
    for request, tables in zip(requests, result.tables, strict=True):
        rows = tables.pop(CURVE_TABLE, {})
        records[RecordKey.from_request(request)] = ForecastRecord(
            feeder=result.name,
            source="",
            tables=tables,
            times=rows.get("time"),
            curve=rows.get("quantiles"),
        )
    return records
