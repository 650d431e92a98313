"""The interfaces between models and the pipeline."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from forecasting.core.errors import FitError
from forecasting.core.snapshot import Snapshot
from forecasting.predictive.forecast import FeederForecast
from forecasting.regression.fit import Fit


@runtime_checkable
class Forecaster(Protocol):
    """A fitted model. To be stored, it must be a dataclass declared in `storage.schema`."""

    @property
    def feature_version(self) -> int:
        """The version of the feature definitions that it was fitted on."""

    @property
    def required_covariates(self) -> tuple[str, ...]:
        """The covariates that `predict` reads."""

    def predict(self, snapshot: Snapshot) -> FeederForecast:
        """Forecast the target times of `snapshot`, which has the slot count of the fit.

        Its lead is that of the fit or, in an intraday run, a shorter one.

        Raises:
            FitError: `snapshot` lacks a required input, or `feature_version` is outdated.
        """


class Estimator(Protocol):
    """An unfitted model."""

    @property
    def feature_version(self) -> int:
        """The current version of its feature definitions. A stored fit of another is refitted."""

    def select_covariates(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return those of the feeder's covariate `names` that the model can use, in order."""

    def fit(self, snapshot: Snapshot, *, warm_start: Forecaster | None = None) -> Forecaster:
        """Fit to the history in `snapshot`.

        Args:
            snapshot: The feeder as of the issue time.
            warm_start: An earlier result of this estimator, which may shorten the optimisation.

        Raises:
            FitError: The history is insufficient for this model.
        """


@runtime_checkable
class DescribableForecaster(Forecaster, Protocol):
    """A forecaster that reports its regressions, for the status, comparison and effects tables."""

    def describe_fit(self) -> Mapping[str, Fit]:
        """Return each regression by what it models. The first has the forecast's family."""


def get_regressions(forecaster: Forecaster) -> Mapping[str, Fit]:
    """Return the regressions of `forecaster` by name; none if it does not describe its fit."""
    return forecaster.describe_fit() if isinstance(forecaster, DescribableForecaster) else {}


def check_feature_version(forecaster: Forecaster, current_version: int) -> None:
    """Raise `FitError` unless `forecaster` was fitted on features of `current_version`."""
    if forecaster.feature_version != current_version:
        raise FitError(
            f"The model has feature_version {forecaster.feature_version}, and this release "
            f"computes version {current_version}. Refit it."
        )
