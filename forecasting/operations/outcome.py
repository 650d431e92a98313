"""The result of one request for one feeder."""

import logging
from dataclasses import dataclass

import pandas as pd

from forecasting.core.errors import FeedercastError, FitError, InputError, ModelError
from forecasting.core.request import ForecastRequest
from forecasting.core.snapshot import Snapshot
from forecasting.predictive.forecast import FeederForecast
from forecasting.screening.snapshot import Anomaly
from forecasting.storage.records import CachedModel

NO_FORECAST = "no forecast"

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ForecastOutcome:
    """A forecast, or the reason that there is none.

    Attributes:
        last_reading: The start of the last reading before the data cutoff.
        forecast: None if there is none.
        uncalibrated_forecast: `forecast` before any recalibration from the archive.
        snapshot: Its input, without the faulty readings.
        model: The model that made it.
        fallback: Empty for the chosen model; otherwise a fallback's label, or `NO_FORECAST`.
        reason: Why it fell back or failed, and any other diagnostics for the operator.
        anomalies: The faults, events and level shifts in the history.
        coverage_warning: The times of the day for which the history has no readings, if any.
    """

    request: ForecastRequest
    last_reading: pd.Timestamp | None = None
    forecast: FeederForecast | None = None
    uncalibrated_forecast: FeederForecast | None = None
    snapshot: Snapshot | None = None
    model: CachedModel | None = None
    fallback: str = NO_FORECAST
    reason: str = ""
    anomalies: tuple[Anomaly, ...] = ()
    coverage_warning: str = ""

    def discard_forecast(self, reason: str) -> ForecastOutcome:
        """Return the outcome of the same request without a forecast, for this `reason`."""
        return ForecastOutcome(
            request=self.request,
            last_reading=self.last_reading,
            reason=reason,
            anomalies=self.anomalies,
        )


def format_error(error: Exception) -> str:
    """Return the status table's reason for `error`. An unexpected type is also logged.

    Raises:
        FeedercastError: `error` itself, if it would recur for every feeder, as when R is missing.
    """
    if isinstance(error, FitError | InputError) and not isinstance(error, ModelError):
        return str(error)
    if isinstance(error, FeedercastError):
        raise error
    logger.error("Unexpected failure", exc_info=error)
    return f"Unexpected {type(error).__name__}: {error}"
