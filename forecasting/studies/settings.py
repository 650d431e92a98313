"""The option groups of the studies. No heavy imports, so that `--help` stays quick."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass
from typing import Literal

from forecasting.core.errors import InputError
from forecasting.core.options import declare_option
from forecasting.core.settings import CalendarOptions, IssueOptions
from forecasting.io.settings import ReadOptions, TableOptions
from forecasting.models.specs import ModelSpec

MIN_TIME_STEPS = 25  # Five each in the validation and final periods of `choose_distribution`.

_HOUR_SMOOTH = 's(hour, bs="cp", period=24, k=16)'
FEEDER_FORMULAS = {
    "load": {
        "mu": f"{_HOUR_SMOOTH} + weekday + holiday + s(temperature) + s(irradiance, k=5)"
        " + s(load_1_day_ago, k=6) + s(load_7_days_ago, k=6) + s(recent_load, k=6)",
        "sigma": f"{_HOUR_SMOOTH} + day_off",
    },
    "peak": {"mu": "day_off + s(temperature, k=6) + peak_1_day_ago + peak_7_days_ago"},
}
_LABEL_HELP = "The column that names each row. Default: a text column with no repeats, if any."


@dataclass(frozen=True, kw_only=True)
class RegressionOptions:
    """The response and the predictors of `study glm` and `study regress`."""

    response: str = declare_option(MISSING, "The column to explain.")
    predictors: tuple[str, ...] = declare_option(
        (), "The columns that explain it. Default: the other numbers, and text that repeats."
    )
    factors: tuple[str, ...] = declare_option(
        (), "Numeric predictors that are categories, such as month."
    )
    logged: tuple[str, ...] = declare_option((), "Predictors that enter as their logarithm.")
    reference: tuple[str, ...] = declare_option(
        (), "Reference levels of factors, each as COLUMN=LEVEL."
    )
    label: str | None = declare_option(None, _LABEL_HELP)

    def __post_init__(self) -> None:
        if self.response in (*self.predictors, *self.factors, *self.logged):
            raise InputError(f"{self.response!r} is the response, so it cannot be a predictor.")
        if repeated := [name for name in self.predictors if self.predictors.count(name) > 1]:
            raise InputError(f"--predictors names the column {repeated[0]!r} twice.")
        if overlap := set(self.factors) & set(self.logged):
            raise InputError(f"{min(overlap)!r} cannot be in both --factors and --logged.")


@dataclass(frozen=True, kw_only=True)
class SelectionOptions:
    """Term selection by the cross-validated group lasso."""

    engine: Literal["native", "glinternet"] = declare_option(
        "native", "The group lasso's solver; glinternet is the R package."
    )
    rule: Literal["best", "simplest"] = declare_option(
        "best",
        "Take the terms of least cross-validated error, "
        "or the fewest within one standard deviation of it.",
    )
    folds: int = declare_option(5, "Folds of cross-validation.")
    seed: int = declare_option(0, "Seed of the random folds.")

    def __post_init__(self) -> None:
        _require_at_least(2, folds=self.folds)
        _require_at_least(0, seed=self.seed)


@dataclass(frozen=True, kw_only=True)
class GlmOptions:
    """The exposure and the cross-validation blocks of `study glm`."""

    per: str | None = declare_option(
        None, "A column of output, such as GWh. Levels are ranked by response per unit of it."
    )
    blocks: str | None = declare_option(
        None, "A column, such as year, whose rows are held out together. Default: single rows."
    )


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """The columns and the number of clusters of `study cluster`."""

    columns: tuple[str, ...] = declare_option(
        (), "The columns to cluster on. Default: all the numbers."
    )
    shapes: bool | None = declare_option(
        None,
        "Cluster feeders by the shape of their load. "
        "Default: yes if the table holds readings of load and --columns is not given.",
    )
    k: int | None = declare_option(None, "The number of clusters. Default: chosen by silhouette.")
    max_k: int = declare_option(10, "The largest number of clusters to try.")
    label: str | None = declare_option(None, _LABEL_HELP)
    seed: int = declare_option(0, "Seed of the starts of k-means.")

    def __post_init__(self) -> None:
        _require_at_least(2, k=self.k, max_k=self.max_k)
        _require_at_least(0, seed=self.seed)
        if self.shapes and self.columns:
            raise InputError("--shapes clusters load profiles, so it takes no --columns.")


@dataclass(frozen=True, kw_only=True)
class InteractionOptions:
    """The feeder, the base model and the holdout period of `study interactions`."""

    feeder: str | None = declare_option(None, "The feeder, if the data has several.")
    start_from: str = declare_option(
        "lags", "The single-stage model to extend: a preset, or your own."
    )
    own_models: Mapping[str, ModelSpec] | None = declare_option(
        None, "Your models, by name.", flag=False
    )
    max_terms: int = declare_option(5, "The maximum number of interactions to propose.")
    check_days: int = declare_option(28, "The last days, which are held out to check the proposal.")

    def __post_init__(self) -> None:
        _require_at_least(1, max_terms=self.max_terms, check_days=self.check_days)


@dataclass(frozen=True, kw_only=True)
class DistributionOptions:
    """The response, the candidate families and the formulas of `distributions`."""

    target: Literal["load", "peak"] = declare_option("load", "A feeder's load, or its daily peak.")
    window_days: int = declare_option(365, "How many of a feeder's latest days to use.")
    response: str | None = declare_option(
        None, "Model this column of any table, in place of feeders."
    )
    order_by: str | None = declare_option(
        None, "With --response, the column of times or numbers that orders the rows."
    )
    families: tuple[str, ...] = declare_option(
        (), "The candidates. Default: the native families that suit the values."
    )
    screen: bool = declare_option(
        True, "Fit the formulas to only the most promising of the default candidates."
    )
    mu: str | None = declare_option(None, "The formula of mu. Feeders have a default.")
    sigma: str | None = declare_option(None, "The formula of sigma. Load has a default.")
    nu: str | None = declare_option(None, "The formula of nu.")
    tau: str | None = declare_option(None, "The formula of tau.")
    links: Mapping[str, str] | None = declare_option(
        None, "Links other than the defaults.", flag=False
    )
    engine: Literal["native", "gamlss", "mgcv"] = declare_option(
        "native", "The engine that fits the formulas."
    )
    penalty: float = declare_option(
        2.0, "The GAIC's penalty per degree of freedom; 2 gives the AIC."
    )
    origins: int = declare_option(3, "Refits in the validation period, and again in the final one.")
    fitdist: bool = declare_option(True, "Include the marginal choice of fitDist, which needs R.")
    fitdist_type: (
        Literal["realAll", "realline", "realplus", "real0to1", "counts", "binom"] | None
    ) = declare_option(
        None, "Let fitDist search this whole list of R's, in place of the candidates."
    )

    def __post_init__(self) -> None:
        if not 0 <= self.penalty < math.inf:
            raise InputError(f"--penalty must be 0 or more, not {self.penalty}.")
        _require_at_least(MIN_TIME_STEPS, window_days=self.window_days)
        _require_at_least(1, origins=self.origins)
        if self.response is None and self.order_by:
            raise InputError("--order-by needs --response. Feeders are ordered by their days.")
        if self.response and self.target != "load":
            raise InputError("--target is for feeders, so it cannot be used with --response.")
        if self.response and self.mu is None:
            raise InputError("--response needs --mu, a formula such as 's(x) + site', or '1'.")

    @property
    def formulas(self) -> dict[str, str]:
        """The formula of each parameter: the option if it is set, or else the target's default."""
        formulas = {"mu": self.mu, "sigma": self.sigma, "nu": self.nu, "tau": self.tau}
        defaults = {} if self.response else FEEDER_FORMULAS[self.target]
        return defaults | {name: text for name, text in formulas.items() if text is not None}


GLM_GROUPS = (RegressionOptions, GlmOptions, SelectionOptions, TableOptions)
REGRESS_GROUPS = (RegressionOptions, TableOptions)
CLUSTER_GROUPS = (ClusterOptions, ReadOptions, CalendarOptions)
INTERACTION_GROUPS = (
    InteractionOptions,
    SelectionOptions,
    ReadOptions,
    CalendarOptions,
    IssueOptions,
)


def _require_at_least(minimum: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < minimum:
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} must be at least {minimum}, not {value}.")
