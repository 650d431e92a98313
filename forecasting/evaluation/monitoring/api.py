"""The public function `score`, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

import pandas as pd

from forecasting.core.errors import InputError
from forecasting.core.options import split_options
from forecasting.core.results import Result
from forecasting.evaluation.monitoring.aggregation import build_score_tables, summarize_scores
from forecasting.evaluation.monitoring.scoring import SeriesKey, score_archive
from forecasting.io.fleet import open_fleet
from forecasting.io.settings import ReadOptions
from forecasting.io.sources.dispatch import Source
from forecasting.operations.executors import ProgressCallback, map_tasks
from forecasting.operations.limits.units import format_load_units
from forecasting.operations.network.parents import add_network
from forecasting.operations.pipeline import attach_inputs
from forecasting.operations.settings import ScoreOptions, WorkerOptions
from forecasting.operations.store import Store


@dataclass(frozen=True, kw_only=True, repr=False)
class TrackRecord(Result):
    """The scores of the issued forecasts. Errors are in the data's unit.

    Attributes:
        scores: For each feeder, horizon and issue time (HH:MM): days, crps, mae, bias, cover50,
            cover90, peak_mae, peak_bias, skill, fallback_share, missing, overloads,
            missed_overloads, false_alarms, error_growth, getting_worse, drift and last_drift.
        daily: The errors, and the naive forecast's, for each archived day and issue time, and
            whether `drift` was detected on that day.
        alarms: Each issued overload probability, with whether an overload `happened`.
        problems: The feeders and days that could not be scored, with the reason.
        summary: Means and totals over the fleet.
        fans: For the report: the last week's forecasts and readings of each row of `scores`.
        units: The symbol of the load's unit, by feeder; empty where it is unknown.
    """

    scores: pd.DataFrame
    daily: pd.DataFrame
    alarms: pd.DataFrame
    problems: pd.DataFrame
    summary: dict[str, float]
    fans: Mapping[SeriesKey, pd.DataFrame]
    units: Mapping[str, str]


def score(
    data: Source,
    *,
    events: Source | None = None,
    network: Source | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> TrackRecord:
    """Score the forecasts archived in `store`. A day counts once for each issue time.

    Args:
        data: The readings, as a DataFrame, a path or a list of paths.
        events: Excludes the readings of outages, and keeps those that are marked as real.
        network: That of the forecasts. A parent without readings is scored on its feeders' sum.
        progress: Called with the completed and the total number of feeders.
        options: Those of `feedercast score`.

    Raises:
        InputError: The options or the data cannot be used, or no forecast can be scored.
    """
    settings, reading, workers = split_options(options, ScoreOptions, ReadOptions, WorkerOptions)
    store = Store.open_existing(settings.store)
    # `score_archive` reports each feeder that has no valid resolution.
    fleet = open_fleet(data, reading, allow_resolution_change=True, uses_covariates=False)
    fleet, _, feeder_events = add_network(fleet, network, events, reading, settings.load_unit)
    feeders = attach_inputs(fleet, None, feeder_events)
    feeders = [feeder for feeder in feeders if store.get_directory(feeder.name).is_dir()]
    since = settings.since or date.min
    work = partial(score_archive, store=store, since=since, readings_end=fleet.readings_end)
    results = map_tasks(work, feeders, workers, progress)
    tables = build_score_tables(results, settings.alarm_probability)
    if not tables["daily"]["readings"].any():
        if len(problems := tables["problems"]):
            cause = "Feeder {feeder}, {problem}".format(**problems.iloc[0])
            raise InputError(f"No forecast in {settings.store} can be scored. {cause}")
        raise InputError(
            f"No forecast in {settings.store} has a reading in the data. "
            "Check the feeders' names and the days."
        )
    summary = summarize_scores(tables["scores"])
    summary["feeders_without_data"] = store.count_feeders() - len(feeders)
    summary["alarm_probability"] = settings.alarm_probability
    fans = {**result.fans for result in results}
    units = format_load_units(fleet.stated_units, settings.load_unit)
    return TrackRecord.from_tables(tables, summary=summary, fans=fans, units=units)
