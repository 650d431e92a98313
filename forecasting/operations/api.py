"""The public functions for a live forecast, its explanation and its inputs."""

from dataclasses import replace
from typing import Any

import pandas as pd

from forecasting.core.drivers import get_driver_header, is_driver
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.core.options import list_option_names, reject_unknown_options, split_options
from forecasting.core.request import resolve_forecast_day, resolve_live_day
from forecasting.core.settings import CalendarOptions, IssueOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.features.table import build_feature_table
from forecasting.io.readers import read_load as read_clean_load
from forecasting.io.settings import ReadOptions
from forecasting.io.sources.dispatch import Source
from forecasting.operations.config import prepare_run
from forecasting.operations.executors import ProgressCallback
from forecasting.operations.limits.reading import read_limits
from forecasting.operations.network.parents import add_network
from forecasting.operations.network.run import run_fleet
from forecasting.operations.pipeline import RunContext, attach_inputs
from forecasting.operations.results import Forecasts, collect_results
from forecasting.operations.settings import LiveOptions
from forecasting.operations.store import Store
from forecasting.screening.drivers import describe_load_copy
from forecasting.screening.snapshot import screen_snapshot


def forecast(
    data: Source,
    *,
    weather: Source | None = None,
    limits: Source | None = None,
    events: Source | None = None,
    network: Source | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Forecasts:
    """Forecast one day for every feeder. A feeder that fails gets a row in `status`.

    Args:
        data: A DataFrame or files with `time`, `load` and optionally `feeder` and weather.
        weather: Weather that is stored apart from the load.
        limits: Ratings, with `feeder` and `limit`. They add the table `overload`.
        events: Outages, switching and flexibility, with `feeder`, `start`, `end` and `kind`.
        network: A table of `feeder` and `parent`. A parent is forecast as the sum of its feeders.
        progress: Called with the completed and the total number of forecasts.
        options: Those of `feedercast forecast`, such as `day`, `timezone` and `quantiles`.

    Returns:
        The tables, with load in the unit of `data`.

    Raises:
        InputError: The options or the data as a whole cannot be used.
    """
    fleet, config, (live,) = prepare_run(data, weather, options, LiveOptions)
    fleet, topology, feeder_events = add_network(
        fleet, network, events, config.reading, config.run.load_unit
    )
    ratings = read_limits(limits, config, fleet.stated_units)
    feeders = attach_inputs(fleet, ratings, feeder_events)
    today = config.get_current_time().date()
    day = resolve_live_day(live.day, fleet.readings_end, today, config.issue)
    requests = config.build_requests([day])
    fleet.check_resolution([request.data_cutoff for request in requests])
    if stale_days := max((today - day).days, 0) if live.day is None else 0:
        log_note(
            "The load is stale: its readings end at %s, so the forecast is for %s, and today is "
            "%s. Update the load, or give --day to forecast a past day.",
            *(f"{fleet.readings_end:%Y-%m-%d %H:%M}", day, today),
        )
    store = Store.create(live.store) if live.store else None
    context = RunContext(requests=requests, config=config, store=store)
    results = run_fleet(feeders, topology, context, progress)
    result = collect_results(results, config, fleet.stated_units, ratings, topology)
    return replace(result, stale_days=stale_days)


def explain(data: Source, **options: Any) -> pd.DataFrame:
    """Forecast a day, and split each interval's median into parts that add up to it.

    Args:
        data: As for `forecast`.
        options: Any other argument of `forecast`.

    Returns:
        The columns feeder, time and median, and, in the load's unit: `calendar`, the load expected
        at that time and date in average weather; `weather`, what the day's weather adds; with
        `drivers=`, `drivers`, what they add beyond their average; and `recent_load`, the correction
        from the latest readings. A feeder that falls back to a baseline has no rows.

    Raises:
        InputError: No feeder's forecast has such parts.
    """
    result = forecast(data, **options)
    if result.explanation.empty:
        status = result.status.iloc[0]
        cause = f"{status['feeder']}: {status['reason']}" if status["fallback"] else ""
        raise InputError(f"Only the default model's forecasts can be explained. {cause}".strip())
    return result.explanation


def read_load(data: Source, **options: Any) -> pd.DataFrame:
    """Read load in any layout.

    Args:
        data: A DataFrame, a path or a list of paths.
        options: The reading options of `forecast`.

    Returns:
        The columns feeder, time, load and any weather and drivers, sorted by feeder and time. A
        time is the start of its interval, in the local zone. Load is a mean power, positive for
        demand.

    Raises:
        InputError: The options or the data cannot be used.
    """
    return read_clean_load(data, *split_options(options, ReadOptions))


def feature_table(data: Source, *, weather: Source | None = None, **options: Any) -> pd.DataFrame:
    """Return the columns that a formula may use, with `feeder`, `date` and `load`.

    Args:
        data: As for `forecast`.
        weather: As for `forecast`.
        options: Those of `forecast` for reading, the calendar and the issue time.

    Returns:
        A row for each feeder, local day and clock slot, up to the day after the last reading. Each
        lag is the latest that was known at its day's issue time. `load` is NaN where it is missing,
        faulty or not yet known.

    Raises:
        InputError: The options, or any feeder's data, cannot be used, or a driver is the load.
    """
    reject_unknown_options(options, list_option_names(ReadOptions, CalendarOptions, IssueOptions))
    fleet, config, _ = prepare_run(data, weather, options)
    (request,) = config.build_requests([resolve_forecast_day(None, fleet.readings_end)])
    tables = {}
    for feeder in fleet.feeders:
        try:
            snapshot = build_snapshot(feeder.read_series(), request, config.calendar)
            for name in filter(is_driver, snapshot.covariates):
                if evidence := describe_load_copy(snapshot, name):
                    raise InputError(f"The driver {get_driver_header(name)!r} {evidence}.")
        except InputError as error:
            raise InputError(f"Feeder {feeder.name!r}: {error}") from None
        tables[feeder.name] = build_feature_table(screen_snapshot(snapshot).snapshot)
    return pd.concat(tables, names=["feeder"]).reset_index("feeder").reset_index(drop=True)
