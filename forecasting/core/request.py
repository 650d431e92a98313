"""What is forecast, when the forecast is issued, and which data has arrived by then."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta

import pandas as pd

from forecasting.core.clock import localize_clock_time
from forecasting.core.errors import InputError
from forecasting.core.settings import MINUTES_PER_DAY, IssueOptions, parse_clock_minutes

RELATIVE_DAYS = frozendict(today=0, tomorrow=1)


@dataclass(frozen=True, kw_only=True)
class ForecastRequest:
    """One forecast occasion, shared by all feeders. A `Snapshot` has each feeder's target times.

    Attributes:
        day: The local day to forecast.
        issue_time: When the forecast is made.
        data_cutoff: Only intervals that have ended by this instant have a known load.
        horizon: The days from the day of issue to `day`; 0 for an intraday forecast.
        history_days: The most days before `day` that the forecast may use.
    """

    day: date
    issue_time: pd.Timestamp
    data_cutoff: pd.Timestamp
    horizon: int = IssueOptions.horizon
    history_days: int = IssueOptions.history_days

    @property
    def is_intraday(self) -> bool:
        """Whether the forecast is issued on its own day."""
        return self.horizon == 0

    @property
    def issue_minutes(self) -> int:
        """The issue time on the local clock, in minutes after the start of the day of issue."""
        return compute_issue_minutes(self.issue_time, self.day, self.horizon)


def compute_issue_minutes(issue_time: pd.Timestamp, day: date, horizon: int) -> int:
    """Return the local `issue_time` of a forecast of `day` in minutes, from 0 to 1440 for 24:00."""
    if (day - issue_time.date()).days < horizon:
        return MINUTES_PER_DAY
    return int(60 * issue_time.hour + issue_time.minute)


def resolve_live_day(
    day: date | str | None, readings_end: pd.Timestamp, today: date, options: IssueOptions
) -> date:
    """Return the first forecast day of a live run.

    Args:
        day: A date, an ISO date, 'today' or 'tomorrow'. None means the day after the last reading
            or, for an intraday forecast, the day on which that reading arrives.
        readings_end: The local end of the last reading.
        today: The current local date.
        options: The horizon and the data delay.

    Raises:
        InputError: `day` is any other text.
    """
    if (offset_days := parse_relative_day(day)) is not None:
        return today + timedelta(days=offset_days)
    if day is None and options.horizon == 0:
        day = readings_end + pd.Timedelta(hours=options.data_delay)
    return resolve_forecast_day(day, readings_end)


def parse_relative_day(day: object) -> int | None:
    """Return 0 for 'today', 1 for 'tomorrow', and None for any other value of the option `day`."""
    return RELATIVE_DAYS.get(day.strip().lower()) if isinstance(day, str) else None


def resolve_forecast_day(day: date | str | None, readings_end: pd.Timestamp) -> date:
    """Return `day` as a date; for None, the day after the local time `readings_end`.

    Raises:
        InputError: `day` is text that is not an ISO date.
    """
    if day is None:
        return date.fromordinal((readings_end - pd.Timedelta(seconds=1)).toordinal() + 1)
    if isinstance(day, date):
        return day.date() if isinstance(day, datetime) else day
    try:
        return date.fromisoformat(day.strip())
    except ValueError:
        raise InputError(
            f"The day must be YYYY-MM-DD, 'today' or 'tomorrow', not {day!r}."
        ) from None


def build_request(
    day: date,
    zone: str,
    options: IssueOptions = IssueOptions(),
    readings_end: pd.Timestamp | None = None,
) -> ForecastRequest:
    """Return the request for the local `day` in `zone`.

    Without `options.issue_time`, the issue time is the end of the day of issue, or the arrival of
    the reading that ends at `readings_end` if that is earlier. It stays within that day, so that
    stale readings appear as missing load.

    Raises:
        InputError: The horizon is 0 and the issue time is the end of `day`.
    """
    issue_day = day - timedelta(days=options.horizon)
    delay = pd.Timedelta(hours=options.data_delay)
    minutes = parse_clock_minutes(options.issue_time or "")
    issue_time = localize_clock_time(
        issue_day, zone, MINUTES_PER_DAY if minutes is None else minutes
    )
    if minutes is None and readings_end is not None:
        arrival_time = readings_end.tz_convert(zone) + delay
        issue_time = min(issue_time, max(arrival_time, localize_clock_time(issue_day, zone)))
    if options.horizon == 0 and issue_time.date() > day:
        cause = "--issue-time is 24:00" if minutes else "its readings are complete"
        raise InputError(
            f"An intraday forecast of {day} has no interval left, because {cause}. "
            "Give an --issue-time before 24:00."
        )
    return ForecastRequest(
        day=day,
        issue_time=issue_time,
        data_cutoff=issue_time - delay,
        horizon=options.horizon,
        history_days=options.history_days,
    )
