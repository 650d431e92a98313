"""A parent's past load as of a request: the sum of its feeders, or its unmetered remainder."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Floats
from forecasting.core.clock import localize_clock_time
from forecasting.core.grid import slice_padded
from forecasting.core.series import LoadSeries
from forecasting.core.snapshot import Snapshot
from forecasting.operations.network.topology import Link

MAX_IMPUTED_SHARE = 0.1
"""A sum counts as missing where feeders with more than this share of its load have no reading.
Without imputation, the sum of many feeders would seldom be complete."""

# A remainder is constant if it stays within this share of the parent's load for so many days.
CONSTANT_TOLERANCE, CONSTANT_DAYS = 1e-3, 28


@dataclass(frozen=True, kw_only=True, eq=False)
class ImputedLoad(LoadSeries):
    """A feeder's screened load up to the data cutoff, with gaps filled from earlier days.

    Gaps on the forecast day stay NaN, because an intraday forecast takes readings as certain.

    Attributes:
        imputed_mask: Shape (intervals,).
        mean: Of the readings. It stands in for the load before the first.
        magnitude: The mean absolute reading.
    """

    imputed_mask: Bools
    mean: float
    magnitude: float

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        """Return the load of the screened `snapshot`, which must have a reading."""
        readings, request = snapshot.readings, snapshot.request
        stop = readings.find_interval(request.data_cutoff)
        load = slice_padded(snapshot.load.ravel()[snapshot.reading_cells], 0, stop)
        missing_mask, mean = np.isnan(load), float(np.nanmean(load))
        magnitude = float(np.nanmean(np.abs(load)))
        if missing_mask.any():
            slot_count = readings.slots_per_day
            days = slice_padded(load, 0, stop + -stop % slot_count).reshape(-1, slot_count)
            day_start = readings.find_interval(localize_clock_time(request.day, readings.zone))
            filled = pd.DataFrame(days).ffill().fillna(mean).to_numpy().ravel()
            load[:day_start] = filled[: min(day_start, stop)]
        return cls(
            start=readings.start,
            interval_minutes=readings.interval_minutes,
            load=load,
            imputed_mask=missing_mask,
            mean=mean,
            magnitude=magnitude,
        )


class LoadSum:
    """The weighted sum of the nearest meters below one parent, accumulated as they are forecast.

    Args:
        grid: Any of the loads. The sum ends with it.
        start: The earliest instant to cover, in nanoseconds since 1970 UTC.
    """

    def __init__(self, grid: LoadSeries, start: int) -> None:
        first = grid.find_interval(pd.Timestamp(start, tz="UTC"))
        self._is_aligned = True
        self._total = LoadSeries(
            start=grid.get_interval_start(first),
            interval_minutes=grid.interval_minutes,
            load=np.zeros(len(grid.load) - first),
        )
        self._magnitude, self._imputed_magnitude = np.zeros((2, len(self._total.load)))

    def add_load(self, load: ImputedLoad, route: Link) -> None:
        """Add `load` with the share that `route` had at each time."""
        self._is_aligned = self.accepts_load(load)
        if self._is_aligned:
            values, imputed_mask = self._align_load(load)
            shares = route.add_load(self._total, values)
            self._magnitude += shares * load.magnitude
            self._imputed_magnitude += shares * load.magnitude * imputed_mask

    def build_total(self) -> LoadSeries | None:
        """Return the sum, if aligned; NaN where no route applied, or too much of it is imputed."""
        if not self._is_aligned:
            return None
        is_usable = self._imputed_magnitude < MAX_IMPUTED_SHARE * self._magnitude
        return replace(self._total, load=np.where(is_usable, self._total.load, np.nan))

    def build_remainder(self, meter: ImputedLoad) -> LoadSeries | float:
        """Return the parent's own `meter` less the sum, or its value if that is constant.

        Args:
            meter: On the grid of the sum.
        """
        values, is_missing = self._align_load(meter)
        remainder = np.where(is_missing, np.nan, values - self._total.load)
        recent = slice(-CONSTANT_DAYS * meter.slots_per_day, None)
        exact = remainder[recent][(self._imputed_magnitude[recent] == 0) & ~is_missing[recent]]
        tolerance = CONSTANT_TOLERANCE * meter.magnitude
        if len(exact) >= meter.slots_per_day and np.ptp(exact) <= 2 * tolerance:
            return 0.0 if np.abs(exact).max() <= tolerance else float(exact.mean())
        is_usable = self._imputed_magnitude <= MAX_IMPUTED_SHARE * meter.magnitude
        return replace(self._total, load=np.where(is_usable, remainder, np.nan))

    def accepts_load(self, load: LoadSeries) -> bool:
        """Return whether `load` and all that were added have the same intervals."""
        return self._is_aligned and self._total.has_grid_of(load)

    def _align_load(self, load: ImputedLoad) -> tuple[Floats, Bools]:
        """All loads end at the cutoff, so they differ only in length."""
        size = len(self._total.load)
        padding = (max(size - len(load.load), 0), 0)
        return (
            np.pad(load.load[-size:], padding, constant_values=load.mean),
            np.pad(load.imputed_mask[-size:], padding, constant_values=True),
        )
