"""Run the distribution experiment on each feeder, or on a column of any table."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from forecasting.core.calendar import check_calendar
from forecasting.core.errors import FitError, InputError
from forecasting.core.options import split_options
from forecasting.core.results import Result
from forecasting.core.settings import CalendarOptions
from forecasting.io.fleet import Feeder, open_fleet
from forecasting.io.settings import ReadOptions
from forecasting.io.sources.dispatch import Source
from forecasting.operations.executors import ProgressCallback, StepCallback, map_tasks
from forecasting.operations.settings import WorkerOptions
from forecasting.regression.families.registry import get_native_family, get_support
from forecasting.regression.model import Model
from forecasting.studies.distributions.experiment import run_experiment
from forecasting.studies.distributions.sample import (
    PLACEHOLDER_FAMILY,
    OrderedSample,
    read_feeder_sample,
    read_table_sample,
)
from forecasting.studies.settings import DistributionOptions


@dataclass(frozen=True, kw_only=True, repr=False)
class DistributionChoice(Result):
    """The result of `choose_distribution`. Each table starts with `series`: a feeder or response.

    Attributes:
        rankings: Each family's better link, score and rank under each criterion (`way`). Only a
            family whose status is "ok" has a score and a rank.
        origins: The held-out scores of each family and link after each rolling origin.
        winners: The family that each criterion selects, and its scores on the final period.
        residuals: The winners' normalized quantile residuals on the final period.
        pinball: The winners' mean pinball loss at each quantile, on the final period.
        periods: The span and the row count of the training, validation and final periods.
        dropped: The days or steps with rows that were left out, and why.
        status: The formulas and the number of dropped rows, or why the series has no result.
        options: The options of the experiment.
    """

    rankings: pd.DataFrame
    origins: pd.DataFrame
    winners: pd.DataFrame
    residuals: pd.DataFrame
    pinball: pd.DataFrame
    periods: pd.DataFrame
    dropped: pd.DataFrame
    status: pd.DataFrame
    options: DistributionOptions

    @property
    def ok(self) -> bool:
        """Whether every series has a result."""
        return bool((self.status["reason"] == "").all())


def choose_distribution(
    data: Source,
    *,
    weather: Source | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> DistributionChoice:
    """Select a family by fitDist, by GAIC and by held-out scores, and test each selection.

    Args:
        data: A DataFrame or a path: feeders' load or, with `response`, any table.
        weather: A separate table of weather for the feeders.
        progress: Called with the completed and the total number of feeders.
        options: The fields of `DistributionOptions`, `ReadOptions`, `CalendarOptions` and
            `WorkerOptions`.

    Raises:
        InputError: An option or the input is invalid, or every feeder failed. If only some
            failed, `status` has their reasons.
        FitError: No family could be fitted to `response`.
    """
    study_options, read_options, calendar, worker_options = split_options(
        options, DistributionOptions, ReadOptions, CalendarOptions, WorkerOptions
    )
    _check_shared_options(study_options, calendar)
    if study_options.response:
        if weather is not None:
            raise InputError("--weather is for feeders, so it cannot be used with --response.")
        results = [_run_sample(read_table_sample(data, study_options, read_options), study_options)]
    else:
        feeders = open_fleet(data, read_options, weather).feeders
        task = partial(_run_feeder, study_options, calendar)
        results = map_tasks(task, feeders, worker_options, progress)
    if not any("winners" in result for result in results):
        raise InputError("{series}: {reason}".format(**results[0]["status"].iloc[0]))
    tables = {
        name: pd.concat([result[name] for result in results if name in result], ignore_index=True)
        for name in DistributionChoice.list_table_names()
    }
    return DistributionChoice.from_tables(tables, options=study_options)


def _check_shared_options(options: DistributionOptions, calendar: CalendarOptions) -> None:
    """Raise once for an invalid formula, calendar or family, rather than fail every feeder."""
    Model(PLACEHOLDER_FAMILY, options.formulas, options.links or {})
    check_calendar(calendar)
    for family in options.families:
        get_support(family)
        if options.engine == "native":
            get_native_family(family)


def _run_feeder(
    options: DistributionOptions, calendar: CalendarOptions, feeder: Feeder, _: StepCallback
) -> dict[str, pd.DataFrame]:
    try:
        return _run_sample(read_feeder_sample(feeder, options, calendar), options)
    except (FitError, InputError) as error:
        return {"status": _build_status(feeder.name, reason=str(error))}


def _run_sample(sample: OrderedSample, options: DistributionOptions) -> dict[str, pd.DataFrame]:
    tables = run_experiment(sample, options)
    for table in tables.values():
        table.insert(0, "series", sample.name)
    formulas = "; ".join(f"{name} ~ {text}" for name, text in sample.model.formulas.items())
    return tables | {
        "status": _build_status(sample.name, formulas, int(sample.dropped["rows"].sum()))
    }


def _build_status(
    name: str, formulas: str = "", dropped_count: int = 0, reason: str = ""
) -> pd.DataFrame:
    row = {"series": name, "formulas": formulas, "rows_left_out": dropped_count, "reason": reason}
    return pd.DataFrame([row])
