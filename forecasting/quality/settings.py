"""Options of `validate`, `fill` and their studies."""

from dataclasses import MISSING, dataclass
from datetime import date
from typing import Literal

from forecasting.core.errors import InputError
from forecasting.core.options import declare_option

MAX_FALSE_ALARM_RATE = 0.1

# Not `type` aliases, because `get_args` must return their values.
OutlierMethod = Literal["default", "glm", "change-points", "extremes"]
LimitRule = Literal["auto", "grubbs", "normal", "chebyshev"]
LaggedMethod = Literal["svr-linear", "svr-gaussian", "rbf-network"]
FillMethod = Literal["default", "linear", LaggedMethod]


@dataclass(frozen=True, kw_only=True)
class SeriesOptions:
    """The measured column and its covariates."""

    column: str = declare_option(MISSING, "The measured column.")
    covariates: tuple[str, ...] | None = declare_option(
        None, 'Columns that explain it; "" for none. Default: every other numeric column.'
    )
    angles: tuple[str, ...] = declare_option(
        (), "Covariates in compass degrees, in addition to wd and any with 'direction' in its name."
    )


@dataclass(frozen=True, kw_only=True)
class ValidateOptions:
    """The outlier detection method and its settings."""

    method: OutlierMethod = declare_option(
        "default", "change-points is Method I, and extremes is Method II."
    )
    false_alarm_rate: float = declare_option(
        0.005, "Share of valid readings to flag, for the methods default and glm."
    )
    rule: LimitRule = declare_option("auto", "The limits of Method I.")
    return_period: float = declare_option(
        120.0, "Return period of Method II's limits, in readings."
    )

    def __post_init__(self) -> None:
        _check_range("false_alarm_rate", self.false_alarm_rate, 1e-6, MAX_FALSE_ALARM_RATE)
        _check_range("return_period", self.return_period, 20, 1e9)


@dataclass(frozen=True, kw_only=True)
class FillOptions:
    """The imputation method and its settings."""

    method: FillMethod = declare_option("default", "The last three are the published models.")
    coverage: float = declare_option(0.9, "Probability of the interval around a filled value.")
    neighbours: int = declare_option(
        3, "Maximum number of other stations or feeders used as covariates."
    )
    minimum: float | None = declare_option(
        None, "No filled value is lower. Default: 0, unless a reading is negative."
    )
    maximum: float | None = declare_option(
        None, "No filled value is higher. Default: 100 if that is the highest, 0 if none is above."
    )
    lag: int = declare_option(1, "Lag (z) of the published models, in readings.")

    def __post_init__(self) -> None:
        _check_range("coverage", self.coverage, 0.01, 0.999)
        _check_range("neighbours", self.neighbours, 0, 20)
        _check_range("lag", self.lag, 1, 48)
        if self.minimum is not None and self.maximum is not None and self.minimum >= self.maximum:
            raise InputError(f"--minimum {self.minimum} must be below --maximum {self.maximum}.")


@dataclass(frozen=True, kw_only=True)
class LaggedOptions:
    """Settings of the published single-lag models."""

    driver: str | None = declare_option(
        None,
        "The covariate that the published models also take at the time itself. "
        "Default: no2 for ozone, else the best correlated.",
    )
    training_days: int = declare_option(10, "Days on which a published model is trained.")
    cost: float = declare_option(100.0, "Support vector regression's C.")
    epsilon: float = declare_option(0.1, "Support vector regression's epsilon.")
    gamma: float = declare_option(0.5, "The Gaussian kernel's gamma.")
    centres: int = declare_option(10, "Centres of the RBF network.")

    def __post_init__(self) -> None:
        _check_range("training_days", self.training_days, 1, 366)
        _check_range("cost", self.cost, 1e-6, 1e6)
        _check_range("epsilon", self.epsilon, 0, 1e6)
        _check_range("gamma", self.gamma, 1e-6, 1e6)
        _check_range("centres", self.centres, 1, 1000)


@dataclass(frozen=True, kw_only=True)
class LagStudyOptions:
    """The test period of the lag study."""

    first_day: date | None = declare_option(
        None, "The first day predicted. Default: the start of the most complete week."
    )


@dataclass(frozen=True, kw_only=True)
class OutlierStudyOptions:
    """The size and seed of the outlier study."""

    repeats: int = declare_option(20, "Number of windows into which faults are injected.")
    days: int = declare_option(90, "Length of a window, in days.")
    false_alarm_rate: float = declare_option(
        0.005, "False-alarm rate at which methods are compared."
    )
    seed: int = declare_option(0, "Seed of the windows, the simulation and the faults.")

    def __post_init__(self) -> None:
        _check_range("repeats", self.repeats, 1, 10_000)
        _check_range("days", self.days, 7, 100_000)
        _check_range("false_alarm_rate", self.false_alarm_rate, 1e-6, MAX_FALSE_ALARM_RATE)
        _check_range("seed", self.seed, 0, 2**32)


def _check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        flag = name.replace("_", "-")
        raise InputError(f"--{flag} must be from {minimum:g} to {maximum:g}, not {value:g}.")
