"""Options of a forecasting run."""

from dataclasses import MISSING, dataclass
from datetime import date, timedelta
from pathlib import Path

from forecasting.core.errors import InputError
from forecasting.core.options import declare_option
from forecasting.core.settings import MAX_HORIZON_DAYS, CalendarOptions, IssueOptions
from forecasting.io.settings import ReadOptions
from forecasting.models.registry import DEFAULT_REFIT_DAYS, ModelSettings

MAX_BACKTEST_DAYS = 36_525
MAX_CONFIDENCE = 0.999  # The paths that estimate it resolve no rarer event.
MAX_PATHS = 100_000
FEEDERS_PER_JOB = 10
MAX_DEFAULT_JOBS = 8  # Each takes some hundreds of megabytes.


@dataclass(frozen=True, kw_only=True)
class UnitOptions:
    """The unit of a load whose data states none."""

    load_unit: str | None = declare_option(
        None, "Such as kW or MVA: the load's unit, if its data states none."
    )


@dataclass(frozen=True, kw_only=True)
class AlarmOptions:
    """The one threshold of the report, the terminal summary and the scores."""

    # The complement of the default confidence, so that an alarm means that flexibility is needed.
    alarm_probability: float = declare_option(
        0.05, "The probability of an overload from which a feeder is at risk: an alarm."
    )

    def __post_init__(self) -> None:
        if not 0 < self.alarm_probability <= 1:
            raise InputError(
                f"--alarm-probability must be above 0 and at most 1, not {self.alarm_probability}."
            )


@dataclass(frozen=True)
class RunOptions(AlarmOptions, UnitOptions):
    """What is forecast, and how often models are fitted."""

    quantiles: tuple[float, ...] = declare_option(
        (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95), "Levels of the quantiles to write."
    )
    horizon_days: int = declare_option(
        1, "Consecutive days to forecast from each issue time, up to 7."
    )
    refit_days: int = declare_option(DEFAULT_REFIT_DAYS, "Days for which a fitted model is used.")
    max_fallback_share: float = declare_option(
        0.2, "Exit with status 1 if more than this share of forecasts fell back."
    )
    confidence: float = declare_option(
        0.95, "The probability with which each overload window's power and energy suffice."
    )
    paths: int = declare_option(0, "Whole-day scenarios to write for each feeder.")
    seed: int = declare_option(0, "Seed of those scenarios.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.quantiles or not all(0 < level < 1 for level in self.quantiles):
            raise InputError("--quantiles must lie between 0 and 1, as in 0.05,0.5,0.95.")
        if not 1 <= self.horizon_days <= MAX_HORIZON_DAYS:
            raise InputError(
                f"--horizon-days must be from 1 to {MAX_HORIZON_DAYS}, not {self.horizon_days}."
            )
        if self.refit_days < 1:
            raise InputError(f"--refit-days must be at least 1, not {self.refit_days}.")
        if not 0 <= self.max_fallback_share <= 1:
            raise InputError(
                f"--max-fallback-share must be from 0 to 1, not {self.max_fallback_share}."
            )
        if not 0 < self.confidence <= MAX_CONFIDENCE:
            raise InputError(
                f"--confidence must be above 0 and at most {MAX_CONFIDENCE}, not {self.confidence}."
            )
        if not 0 <= self.paths <= MAX_PATHS:
            raise InputError(f"--paths must be from 0 to {MAX_PATHS}, not {self.paths}.")
        object.__setattr__(self, "quantiles", tuple(sorted(set(self.quantiles))))


@dataclass(frozen=True)
class WorkerOptions:
    """Where the feeders are worked on."""

    jobs: int | None = declare_option(
        None,
        "Processes that work on feeders at once. "
        f"Default: one for each {FEEDERS_PER_JOB} feeders, up to the cores or {MAX_DEFAULT_JOBS}.",
    )
    scheduler: str | None = declare_option(None, "Address of a Dask scheduler, in place of --jobs.")

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"--jobs must be at least 1, not {self.jobs}.")


@dataclass(frozen=True)
class LiveOptions:
    """What only a live forecast has."""

    day: date | str | None = declare_option(
        None,
        "The day to forecast, 'tomorrow', or 'today', which implies --horizon 0. "
        "Default: the day after the last reading, or its own day with --horizon 0.",
    )
    store: Path | None = declare_option(
        None, "Directory that keeps the models and an archive of forecasts."
    )


@dataclass(frozen=True)
class ScoreOptions(AlarmOptions, UnitOptions):
    """Which issued forecasts to score."""

    store: Path = declare_option(MISSING, "The directory that `forecast --store` has kept.")
    since: date | None = declare_option(None, "The first day to score, as YYYY-MM-DD.")


@dataclass(frozen=True)
class PruneOptions:
    """Which archived forecasts are old, and whether to delete them."""

    store: Path = declare_option(MISSING, "The directory that `forecast --store` has kept.")
    older_than: int = declare_option(
        MISSING, "Select the forecasts of days more than this many days before today."
    )
    delete: bool = declare_option(False, "Delete the selected files. Default: only list them.")

    def __post_init__(self) -> None:
        if not 1 <= self.older_than <= MAX_BACKTEST_DAYS:
            raise InputError(
                f"--older-than must be from 1 to {MAX_BACKTEST_DAYS} days, not {self.older_than}."
            )


@dataclass(frozen=True)
class Period:
    """The days of a backtest."""

    first_day: date = declare_option(MISSING, "The first day to forecast, as YYYY-MM-DD.")
    days: int = declare_option(MISSING, "How many days to forecast.")

    def __post_init__(self) -> None:
        if not 1 <= self.days <= MAX_BACKTEST_DAYS:
            raise InputError(f"--days must be from 1 to {MAX_BACKTEST_DAYS}, not {self.days}.")
        if (date.max - self.first_day).days < self.days:
            raise InputError(f"--first-day {self.first_day} is too late.")

    @property
    def dates(self) -> tuple[date, ...]:
        """Every day, in order."""
        return tuple(self.first_day + timedelta(days=step) for step in range(self.days))


# What live forecasts and backtests share, in the order that `prepare_run` unpacks.
RUN_GROUPS = (ReadOptions, CalendarOptions, IssueOptions, ModelSettings, RunOptions, WorkerOptions)
