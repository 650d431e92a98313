"""Options for the calendar and for the issue time."""

import re
from dataclasses import dataclass
from datetime import date

from forecasting.core.errors import InputError
from forecasting.core.options import declare_option

MINUTES_PER_DAY = 1440
MAX_HORIZON_DAYS = 7
MAX_DELAY_HOURS = 24 * 31


@dataclass(frozen=True)
class CalendarOptions:
    """Which days are off. With no country, the weekend is Saturday and Sunday."""

    country: str | None = declare_option(
        None, "Country code for weekends and public holidays, such as GB."
    )
    region: str | None = declare_option(
        None, "Region code, such as SCT. Default: the holidays that most regions keep."
    )
    days_off: tuple[date, ...] = declare_option((), "Further holidays, as YYYY-MM-DD.")
    working_days: tuple[date, ...] = declare_option(
        (), "Holidays or weekend days to treat as working days, as YYYY-MM-DD."
    )

    def __post_init__(self) -> None:
        if self.region and not self.country:
            raise InputError(f"--region {self.region} needs --country too.")
        if conflicts := set(self.days_off) & set(self.working_days):
            raise InputError(f"{min(conflicts)} is in both --days-off and --working-days.")


@dataclass(frozen=True)
class IssueOptions:
    """When a forecast is issued, and how much load has arrived by then."""

    issue_time: str | None = declare_option(
        None,
        "Local time on the day of issue, as HH:MM. "
        "Default: 24:00, or the arrival of the last reading if that is earlier in the day.",
    )
    data_delay: float = declare_option(0.0, "Hours that a reading takes to arrive.")
    horizon: int = declare_option(
        1, "Days from the day of issue to the forecast day, 0 to 7. 0 is an intraday forecast."
    )
    history_days: int = declare_option(1096, "The most days of history that a forecast may use.")

    def __post_init__(self) -> None:
        if self.issue_time is not None and parse_clock_minutes(self.issue_time) is None:
            raise InputError(f"--issue-time must be from 00:00 to 24:00, not {self.issue_time!r}.")
        if not 0 <= self.data_delay <= MAX_DELAY_HOURS:
            raise InputError(
                f"--data-delay must be from 0 to {MAX_DELAY_HOURS} hours, not {self.data_delay}."
            )
        if not 0 <= self.horizon <= MAX_HORIZON_DAYS:
            raise InputError(
                f"--horizon must be from 0 to {MAX_HORIZON_DAYS} days, not {self.horizon}."
            )
        if self.history_days < 1:
            raise InputError(f"--history-days must be at least 1, not {self.history_days}.")


def format_clock_minutes(minutes: int) -> str:
    """Return `minutes` after midnight as HH:MM, from 00:00 to 24:00."""
    return f"{minutes // 60:02}:{minutes % 60:02}"


def parse_clock_minutes(text: str) -> int | None:
    """Return the minutes after midnight of `text`, from 0:00 to 24:00; None for other text."""
    match = re.fullmatch(r"(\d{1,2}):([0-5]\d)(?::00)?", text.strip())
    if match is None:
        return None
    minutes = 60 * int(match[1]) + int(match[2])
    return minutes if minutes <= MINUTES_PER_DAY else None
