"""What the store holds: fitted models with their provenance, and forecasts as issued."""

from dataclasses import dataclass, field
from datetime import date
from typing import Self

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats, Ints
from forecasting.core.snapshot import Snapshot
from forecasting.features.drivers import list_numeric_columns
from forecasting.models.protocols import Forecaster
from forecasting.models.registry import ModelSettings
from forecasting.storage.fingerprints import DataFingerprint, HistoryFingerprint

type TableCell = np.ndarray | pd.Timestamp | date | str | float | bool | None

# Both are part of the storage format.
CURVE_LEVELS = np.arange(1, 20) / 20
UNCALIBRATED_SCORES = np.linspace(-4, 4, 17)


@dataclass(frozen=True, kw_only=True)
class InputSignature:
    """The shape of the snapshots that a fitted model accepts.

    Attributes:
        covariates: The names of those that have any value, and of the drivers' numeric columns,
            sorted. A level that is new in the history therefore makes a model incompatible.
    """

    slot_count: int
    lead_slots: int
    covariates: tuple[str, ...]

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        """Return the signature of `snapshot`."""
        names = snapshot.available_covariates
        return cls(
            slot_count=snapshot.slot_count,
            lead_slots=snapshot.lead_slots,
            covariates=tuple(sorted({*names, *list_numeric_columns(snapshot, names)})),
        )


@dataclass(frozen=True, kw_only=True)
class CachedModel:
    """A forecaster, and what is needed to decide whether it may be reused.

    Attributes:
        day: The forecast day that it was fitted for.
        data_cutoff: The end of its training data.
        recent_fingerprint: Of the last training days.
        history_fingerprint: Of the whole training window; None in files of format 1.
    """

    forecaster: Forecaster
    settings: ModelSettings
    signature: InputSignature
    day: date
    data_cutoff: pd.Timestamp
    recent_fingerprint: DataFingerprint
    history_fingerprint: HistoryFingerprint | None

    def is_compatible(self, snapshot: Snapshot, settings: ModelSettings) -> bool:
        """Return whether it is the model of `settings`, fitted on the past data of `snapshot`."""
        stored, current = self.signature, InputSignature.from_snapshot(snapshot)
        required = set(self.forecaster.required_covariates)
        return (
            self.data_cutoff <= snapshot.request.data_cutoff
            and self.settings == settings
            and (stored.slot_count, stored.lead_slots) == (current.slot_count, current.lead_slots)
            and required <= set(current.covariates) <= set(stored.covariates)
            and self.recent_fingerprint.matches(snapshot)
            and (self.history_fingerprint is None or self.history_fingerprint.matches(snapshot))
        )


@dataclass(frozen=True, kw_only=True)
class StoredModel:
    """A model file of the store.

    Attributes:
        feeder: The feeder's name.
        configuration: The options that shaped its data, as JSON.
    """

    feeder: str
    configuration: str
    fit: CachedModel


@dataclass(frozen=True, kw_only=True)
class UncalibratedForecast:
    """A forecast before recalibration, from whose errors later forecasts are recalibrated.

    Attributes:
        quantiles: At `UNCALIBRATED_SCORES`, shape (intervals, scores).
        slots: The clock slot of each interval.
        fingerprint: Of the latest load that it was made from.
    """

    quantiles: Floats
    slots: Ints
    fingerprint: DataFingerprint


@dataclass(frozen=True, kw_only=True)
class ForecastRecord:
    """One forecast as issued.

    Attributes:
        feeder: The feeder's name.
        source: The model's name and the fallback's label, joined by a slash.
        uncalibrated: None if there was no forecast.
        model_version: A digest of the model's file; empty if no fitted model was used.
        tables: Its rows in each result table, by column.
        times: Interval starts in nanoseconds since 1970 UTC, shape (intervals,).
        curve: Its quantiles at `CURVE_LEVELS`, shape (intervals, levels).
        weather: The covariates that it assumed, each of shape (intervals,).
    """

    feeder: str
    source: str
    uncalibrated: UncalibratedForecast | None = None
    model_version: str = ""
    tables: dict[str, dict[str, TableCell]] = field(default_factory=dict)
    times: Ints | None = None
    curve: Floats | None = None
    weather: dict[str, Floats] = field(default_factory=dict)
