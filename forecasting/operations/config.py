"""From a caller's data and keywords to a fleet and the configuration of its run."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any

import pandas as pd

from forecasting.core.calendar import check_calendar
from forecasting.core.clock import SUPPORTED_YEARS
from forecasting.core.errors import InputError
from forecasting.core.options import split_options, to_keywords
from forecasting.core.request import ForecastRequest, build_request, parse_relative_day
from forecasting.core.settings import MAX_HORIZON_DAYS, CalendarOptions, IssueOptions
from forecasting.io.fleet import Fleet, open_fleet
from forecasting.io.settings import ReadOptions
from forecasting.io.sources.dispatch import Source
from forecasting.models.registry import ModelSettings
from forecasting.operations.settings import RUN_GROUPS, RunOptions, WorkerOptions


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """All that a worker needs beside its feeders. It is small, since every task carries it.

    Attributes:
        zone: The fleet's time zone.
        readings_end: The end of the fleet's latest reading.
    """

    reading: ReadOptions
    calendar: CalendarOptions
    issue: IssueOptions
    model: ModelSettings
    run: RunOptions
    workers: WorkerOptions
    zone: str
    readings_end: pd.Timestamp

    def serialize_data_options(self) -> str:
        """Return the options that shape a fit's data, as JSON. Stored models are matched by it."""
        # Unset options are omitted, so that a release with a new option keeps stored models.
        keywords = to_keywords(self.reading, self.calendar)
        del keywords["query"]  # Like a file's name, it may change daily, and is not stored.
        options = {name: value for name, value in keywords.items() if value} | {
            "timezone": self.zone,
            "data_delay": self.issue.data_delay,
            "history_days": self.issue.history_days,
        }
        return json.dumps(options, sort_keys=True, default=str)

    def matches_data_options(self, serialized: str) -> bool:
        """Return whether a model whose options were `serialized` suits this run.

        An intraday run uses a model of any lead, and so of any data delay.
        """
        stored, current = json.loads(serialized), json.loads(self.serialize_data_options())
        if self.issue.horizon == 0:
            stored["data_delay"] = current["data_delay"]
        return bool(stored == current)

    def get_current_time(self) -> pd.Timestamp:
        """Return the current time on the clock of the readings."""
        if self.reading.timezone is None and self.zone == "UTC":
            # Naive readings are only labelled UTC; the system's clock is the best match for them.
            return pd.Timestamp.now().tz_localize("UTC")
        return pd.Timestamp.now(self.zone)

    def build_requests(self, first_days: Iterable[date]) -> list[ForecastRequest]:
        """Return the `run.horizon_days` requests that are issued with each of `first_days`.

        Raises:
            InputError: A day is outside `SUPPORTED_YEARS`, or has ended by its issue time.
        """
        requests = []
        for day in first_days:
            if day.year not in SUPPORTED_YEARS:
                first_year, last_year = SUPPORTED_YEARS[0], SUPPORTED_YEARS[-1]
                raise InputError(
                    f"Cannot forecast {day}: years run from {first_year} to {last_year}."
                )
            for offset in range(self.run.horizon_days):
                options = replace(self.issue, horizon=self.issue.horizon + offset)
                target_day = day + timedelta(days=offset)
                requests.append(build_request(target_day, self.zone, options, self.readings_end))
        return requests


def prepare_run(
    data: Source, weather: Source | None, options: Mapping[str, Any], *extra_groups: type
) -> tuple[Fleet, RunConfig, tuple[Any, ...]]:
    """Validate the options, then open the data (pipeline stages 1 to 4).

    Args:
        data: The load.
        weather: A separate weather table.
        options: Keywords of `RUN_GROUPS` and `extra_groups`.
        extra_groups: Further option classes.

    Returns:
        The fleet, the configuration, and an instance of each of `extra_groups`.

    Raises:
        InputError: The options or the data as a whole cannot be used.
    """
    groups = split_options(options, *RUN_GROUPS, *extra_groups)
    reading, calendar, issue, model, run, workers, *extras = groups
    if parse_relative_day(options.get("day")) == 0:
        if issue.horizon > IssueOptions.horizon:
            raise InputError(f"--day today means --horizon 0, not {issue.horizon}.")
        issue = replace(issue, horizon=0)
    if issue.horizon + run.horizon_days - 1 > MAX_HORIZON_DAYS:
        raise InputError(
            f"--horizon {issue.horizon} and --horizon-days {run.horizon_days} reach beyond "
            f"{MAX_HORIZON_DAYS} days."
        )
    check_calendar(calendar)
    fleet = open_fleet(data, reading, weather, allow_resolution_change=True)
    config = RunConfig(
        reading=reading,
        calendar=calendar,
        issue=issue,
        model=model,
        run=replace(run, load_unit=run.load_unit or fleet.unit),
        workers=workers,
        zone=fleet.zone,
        readings_end=fleet.readings_end,
    )
    return fleet, config, tuple(extras)
