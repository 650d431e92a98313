"""The public function `compare` and its result."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError, InputError
from forecasting.core.options import split_options, to_keywords
from forecasting.core.results import PlotData, Result
from forecasting.evaluation.comparison.aggregation import aggregate_scores
from forecasting.evaluation.comparison.external import ExternalSources, read_external_forecasts
from forecasting.evaluation.comparison.predictions import ComparisonConfig
from forecasting.evaluation.comparison.scoring import ComparisonTask, evaluate_models
from forecasting.evaluation.comparison.settings import COMPARE_GROUPS
from forecasting.io.sources.dispatch import Source
from forecasting.operations.config import RunConfig, prepare_run
from forecasting.operations.events import read_events
from forecasting.operations.executors import ProgressCallback, map_tasks
from forecasting.operations.limits.reading import read_limits
from forecasting.operations.pipeline import attach_donors, attach_inputs
from forecasting.operations.settings import Period

MAX_PLOTTED_FEEDERS = 4
_STATUS_COLUMNS = ["feeder", "model", "day", "fallback", "reason"]


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Result):
    """The scores of several models. Skill is 1 - score / the reference's score.

    Attributes:
        summary: A row for each model, with means over the feeders.
        scores: A row for each feeder and model.
        diebold_mariano: A test of equal accuracy for each score and pair of models.
        confidence_set: For each score, the models that cannot be distinguished from the best.
        at_peaks: Skill in the intervals of the observed peaks, with an upward-shifted control.
        reliability: The share of readings below each quantile.
        daily: A row for each feeder, model and day.
        status: The days on which a model fell back or reported a diagnostic.
        overload_reliability: With limits: the frequency of overloads in each bin of probability.
        ladder: On request: the gain from each change to the model.
        config: The options that all models share.
        period: The forecast days.
        reference: The name of the model that skill is measured against.
        levels: The quantile levels that were scored.
        has_limits: Whether overloads refer to the user's limits or to `compute_default_limit`.
        unscored: The feeders without a reading that every model forecast.
        observed_weather: Whether any feeder's weather has no issue times.
        peak_time: The probabilities of the peak's time on the first `MAX_PLOTTED_FEEDERS` feeders.
    """

    summary: pd.DataFrame
    scores: pd.DataFrame
    diebold_mariano: pd.DataFrame
    confidence_set: pd.DataFrame
    at_peaks: pd.DataFrame
    reliability: pd.DataFrame
    daily: pd.DataFrame
    status: pd.DataFrame
    config: RunConfig
    period: Period
    reference: str
    levels: Floats
    has_limits: bool
    unscored: tuple[str, ...]
    observed_weather: bool
    peak_time: PlotData

    @property
    def ok(self) -> bool:
        """Whether every feeder was scored, and no model exceeded `max_fallback_share`."""
        share = self.summary["fallbacks"] / (self.period.days * self.scores["feeder"].nunique())
        return not self.unscored and bool(share.max() <= self.config.run.max_fallback_share)


def compare(
    data: Source,
    *,
    weather: Source | None = None,
    limits: Source | None = None,
    events: Source | None = None,
    forecasts: ExternalSources | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Comparison:
    """Forecast `days` days from `first_day` with each of `models`, and score them.

    A day on which any model fell back is scored for none of them.

    Args:
        data: The load, as a DataFrame, a path or a list of paths.
        weather: A separate weather table.
        limits: For the Brier score. Without them, a feeder's limit is the 75th percentile of its
            daily peaks in the year before.
        events: A table of outages, switching operations and real overloads.
        forecasts: External forecasts: tables of feeder, time, quantile and load, or a dict of them.
        progress: Called with the completed and the total number of forecasts.
        options: Those of `feedercast compare`.

    Raises:
        InputError: The options or the data cannot be used.
        FitError: There is no reading that every model forecast.
    """
    period, settings, *shared_groups = split_options(options, *COMPARE_GROUPS)
    run_options = {"refit_days": settings.refit_days, "load_unit": settings.load_unit}
    fleet, run_config, _ = prepare_run(data, weather, to_keywords(*shared_groups) | run_options)
    feeder_limits = read_limits(limits, run_config, fleet.stated_units)
    names = [feeder.name for feeder in fleet.feeders]
    if feeder_limits is not None and not any(name in feeder_limits for name in names):
        raise InputError("The limits name no feeder of the load.")
    external = read_external_forecasts(forecasts, run_config.reading, fleet)
    config = ComparisonConfig(
        run_config=run_config,
        reference=settings.select_reference(external.tables),
        requests=run_config.build_requests(period.dates),
        candidate_models=settings.candidate_models,
        levels=external.levels,
        has_limits=feeder_limits is not None,
        fit_once=settings.fit_once,
    )
    fleet.check_resolution([request.data_cutoff for request in config.requests])
    feeder_events = read_events(events, run_config.reading, fleet, run_config.run.load_unit)
    feeders = attach_inputs(fleet, feeder_limits, feeder_events)
    if any(model.entry.uses_donors for model in config.candidate_models.values()):
        feeders = attach_donors(feeders, config.requests, run_config)
    tasks = [
        ComparisonTask(
            inputs=inputs,
            external={model: tables.get(inputs.name) for model, tables in external.tables.items()},
            is_plotted=index < MAX_PLOTTED_FEEDERS,
        )
        for index, inputs in enumerate(feeders)
    ]
    work = partial(evaluate_models, config=config)
    step_count = len(config.candidate_models) * len(config.requests)
    rows = _concatenate_rows(map_tasks(work, tasks, run_config.workers, progress, step_count))
    scored_names = set(rows["scores"]["feeder"])
    return Comparison.from_tables(
        aggregate_scores(rows, period.dates, config.reference, settings.ladder),
        config=run_config,
        period=period,
        reference=config.reference,
        levels=config.levels,
        has_limits=config.has_limits,
        unscored=tuple(name for name in names if name not in scored_names),
        observed_weather=bool((rows["weather"]["kind"] == "observed").any()),
        peak_time=rows.get("peak_time", pd.DataFrame()),
    )


def _concatenate_rows(results: Iterable[list[tuple[str, pd.DataFrame]]]) -> dict[str, pd.DataFrame]:
    """Join the feeders' rows by table. Raise FitError if no feeder has scores."""
    frames = defaultdict(list)
    for name, frame in (*result for result in results):
        frames[name].append(frame)
    rows = {name: pd.concat(parts, ignore_index=True) for name, parts in frames.items()}
    status = rows.setdefault("status", pd.DataFrame(columns=_STATUS_COLUMNS))
    if "scores" not in rows:
        cause = "The load has no readings on those days."
        if len(fallbacks := status[status["fallback"] != ""]):
            cause = "{model} on {feeder}, {day}: {reason}".format(**fallbacks.iloc[0])
        raise FitError(f"There is no reading that every model forecast. {cause}")
    return rows
