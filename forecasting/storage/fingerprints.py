"""Samples of the data behind a model or a forecast, to detect that the data has since changed."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Self

import numpy as np
from numpy.typing import NDArray

from forecasting.core.arrays import Floats
from forecasting.core.clock import to_day_number
from forecasting.core.grid import slice_padded
from forecasting.core.snapshot import Snapshot

LOAD_TOLERANCE, COVARIATE_TOLERANCE = 0.1, 0.5
"""The mean change, as a share of the mean magnitude, that indicates another unit or sign.
Covariates also change when observations replace forecasts."""

SAMPLE_STRIDE = 13
"""Cells between samples. It is coprime with 7 and every slot count, so each slot of the week is
sampled, and a year of half-hourly load takes 5 kB. It is part of the storage format."""

REVISION_TOLERANCE = 0.25
"""A change below this share of the mean day-to-day difference cannot affect a fit materially."""

LOAD_ALLOWANCE_DAYS, COVARIATE_ALLOWANCE_DAYS = 3, 7
"""Days' worth of values that may be revised, added or removed without a refit. Meters deliver late
readings over a weekend, and observations replace weather forecasts within a week."""


@dataclass(frozen=True, kw_only=True)
class DataFingerprint:
    """A few consecutive days in full.

    Attributes:
        first_day: The date of the first row.
        load: Shape (days, slots).
        covariates: By name, each of shape (days, slots).
    """

    first_day: date
    load: Floats
    covariates: dict[str, Floats]

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, day_count: int) -> Self:
        """Copy the `day_count` days of `snapshot` that end with its last reading."""
        observed_days = np.flatnonzero(~np.isnan(snapshot.load).all(axis=1))
        stop = int(observed_days[-1]) + 1 if observed_days.size else 0
        days = slice(max(stop - day_count, 0), stop)
        return cls(
            first_day=snapshot.dates[0].item() + timedelta(days.start),
            load=snapshot.load[days].copy(),
            covariates={name: values[days].copy() for name, values in snapshot.covariates.items()},
        )

    def matches(self, snapshot: Snapshot) -> bool:
        """Return whether `snapshot` is within tolerance, wherever both have a value."""
        offset = (self.first_day - snapshot.dates[0].item()).days * snapshot.slot_count

        def is_close(stored: Floats, current: Floats, tolerance: float) -> bool:
            stored, current = stored.ravel(), current.ravel()
            change = np.abs(slice_padded(current, offset, offset + len(stored)) - stored)
            return bool(np.nansum(change) <= tolerance * np.abs(stored[~np.isnan(change)]).sum())

        return (
            self.load.shape[1] == snapshot.slot_count
            and is_close(self.load, snapshot.load, LOAD_TOLERANCE)
            and all(
                is_close(values, snapshot.covariates[name], COVARIATE_TOLERANCE)
                for name, values in self.covariates.items()
                if name in snapshot.covariates and snapshot.covariate_specs[name].kind == "numeric"
            )
        )


@dataclass(frozen=True, kw_only=True)
class ColumnSample:
    """Every `SAMPLE_STRIDE`-th cell of one column, and the change in a cell that is material."""

    values: NDArray[np.float32]
    tolerance: float


@dataclass(frozen=True, kw_only=True)
class HistoryFingerprint:
    """A sparse sample of a model's whole training window.

    Attributes:
        first_cell: The clock cell of the first sample.
        stop_cell: The first cell after the fit's data cutoff.
        last_day: The forecast day of the fit, in days since 1970.
    """

    first_cell: int
    stop_cell: int
    last_day: int
    load: ColumnSample
    covariates: dict[str, ColumnSample]

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        """Sample every column of `snapshot` up to its data cutoff."""

        def sample_column(values: Floats, *, is_categorical: bool = False) -> ColumnSample:
            differences = np.abs(np.diff(values, axis=0))
            mean_difference = np.nansum(differences) / max(np.isfinite(differences).sum(), 1)
            sample = values.ravel()[: max(snapshot.cutoff_cell, 0) : SAMPLE_STRIDE]
            tolerance = 0.0 if is_categorical else REVISION_TOLERANCE * mean_difference
            return ColumnSample(values=sample.astype(np.float32), tolerance=tolerance)

        first_cell = to_day_number(snapshot.dates[0].item()) * snapshot.slot_count
        return cls(
            first_cell=first_cell,
            stop_cell=first_cell + snapshot.cutoff_cell,
            last_day=to_day_number(snapshot.request.day),
            load=sample_column(snapshot.load),
            covariates={
                name: sample_column(
                    values, is_categorical=snapshot.covariate_specs[name].is_categorical
                )
                for name, values in snapshot.covariates.items()
            },
        )

    def matches(self, snapshot: Snapshot) -> bool:
        """Return whether `snapshot` has the same history, but for a few late or revised values."""
        slot_count = snapshot.slot_count
        origin = to_day_number(snapshot.dates[0].item()) * slot_count
        # An export of fixed length drops one leading day for each day that passes.
        elapsed_days = max(to_day_number(snapshot.request.day) - self.last_day, 0)
        start_cell = min(origin, self.first_cell + elapsed_days * slot_count)
        start = -((self.first_cell - start_cell) // SAMPLE_STRIDE)
        start_cell = self.first_cell + start * SAMPLE_STRIDE

        def is_unchanged(sample: ColumnSample, values: Floats, allowance_days: int) -> bool:
            current = slice_padded(values.ravel(), start_cell - origin, self.stop_cell - origin)
            current = current[::SAMPLE_STRIDE].astype(np.float32)
            stored = slice_padded(sample.values.astype(float), start, start + len(current))
            is_revised = np.abs(current - stored) > sample.tolerance
            changed_count = np.count_nonzero(is_revised | (np.isnan(current) != np.isnan(stored)))
            allowed_count = allowance_days * slot_count / SAMPLE_STRIDE + 1
            return bool(changed_count <= min(allowed_count, np.isfinite(stored).sum() / 2))

        return (
            start_cell < self.stop_cell
            and is_unchanged(self.load, snapshot.load, LOAD_ALLOWANCE_DAYS)
            and all(
                is_unchanged(sample, snapshot.covariates[name], COVARIATE_ALLOWANCE_DAYS)
                for name, sample in self.covariates.items()
                if name in snapshot.covariates
            )
        )
