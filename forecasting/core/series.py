"""One feeder's load and covariates on a regular grid of intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.clock import NANOSECONDS_PER_MINUTE, compute_clock_cells, localize_clock_time
from forecasting.core.covariates import WEATHER_SPECS, CovariateKind, CovariateSpec
from forecasting.core.grid import average_by_cell, slice_padded
from forecasting.core.settings import MINUTES_PER_DAY


@dataclass(frozen=True, kw_only=True)
class CovariateVintages:
    """Every issued value of one covariate. Arrays have shape (values,).

    Attributes:
        cells: The grid index that each value is for.
        issue_times: When it became available, in nanoseconds since 1970 UTC.
        values: In the user's unit; none is NaN.
    """

    cells: Ints
    issue_times: Ints
    values: Floats

    def select(self, mask: Bools) -> Self:
        """Return the values for which `mask` is true."""
        return type(self)(
            cells=self.cells[mask], issue_times=self.issue_times[mask], values=self.values[mask]
        )

    def reduce_by_cell(
        self, selector: np.ufunc, size: int, *, kind: CovariateKind
    ) -> tuple[Floats, Ints]:
        """Return one value and its issue time for each of `size` cells.

        Args:
            selector: `np.maximum` for each cell's latest vintage, `np.minimum` for its earliest.
            size: The number of cells.
            kind: How several values of one vintage are combined; see `average_by_cell`.
        """
        issue_times = np.zeros(size, dtype=np.int64)
        issue_times[self.cells] = self.issue_times
        selector.at(issue_times, self.cells, self.issue_times)
        selected = self.select(self.issue_times == issue_times[self.cells])
        values = average_by_cell(selected.cells, selected.values, size, kind=kind)
        return values, issue_times


@dataclass(frozen=True, kw_only=True, eq=False)
class LoadSeries:
    """Load in consecutive intervals. Methods accept and return indices outside the series too.

    Attributes:
        start: The start of interval 0, in the feeder's time zone.
        interval_minutes: 15, 30 or 60.
        load: Mean power in the user's unit, shape (intervals,); NaN where missing.
    """

    start: pd.Timestamp
    interval_minutes: int
    load: Floats

    @staticmethod
    def from_times(times: pd.DatetimeIndex) -> LoadSeries:
        """Return zero load in the two or more consecutive intervals that start at `times`."""
        minutes = (times[1] - times[0]) // pd.Timedelta(minutes=1)
        return LoadSeries(start=times[0], interval_minutes=minutes, load=np.zeros(len(times)))

    @property
    def zone(self) -> str:
        """The name of the time zone."""
        return str(self.start.tz)

    @property
    def slots_per_day(self) -> int:
        """The number of intervals in a day without a clock change."""
        return MINUTES_PER_DAY // self.interval_minutes

    @property
    def interval_nanoseconds(self) -> int:
        """The length of an interval."""
        return self.interval_minutes * NANOSECONDS_PER_MINUTE

    @property
    def times(self) -> pd.DatetimeIndex:
        """The start of every interval."""
        return self.get_interval_starts(0, len(self.load))

    @cached_property
    def observed_intervals(self) -> Ints:
        """The indices of the intervals that have a reading, in order."""
        return np.flatnonzero(~np.isnan(self.load))

    def has_grid_of(self, other: LoadSeries) -> bool:
        """Return whether the intervals of `other` have the same length and boundaries."""
        offset = (self.start.value - other.start.value) % self.interval_nanoseconds
        return self.interval_minutes == other.interval_minutes and not offset

    def find_interval(self, instant: pd.Timestamp) -> int:
        """Return the index of the interval that contains `instant`."""
        return int((instant.value - self.start.value) // self.interval_nanoseconds)

    def find_first_interval_from(self, instant: pd.Timestamp) -> int:
        """Return the index of the first interval that starts at `instant` or later."""
        return -int((self.start.value - instant.value) // self.interval_nanoseconds)

    def find_last_reading(self, cutoff: pd.Timestamp | None = None) -> pd.Timestamp | None:
        """Return the start of the last reading that has ended by `cutoff`, if any."""
        stop = len(self.load) if cutoff is None else self.find_interval(cutoff)
        count = np.searchsorted(self.observed_intervals, stop)
        return self.get_interval_start(int(self.observed_intervals[count - 1])) if count else None

    def get_interval_start(self, index: int) -> pd.Timestamp:
        """Return the start of the interval `index`."""
        return self.start + pd.Timedelta(index * self.interval_nanoseconds)

    def get_interval_starts(self, start: int, stop: int) -> pd.DatetimeIndex:
        """Return the starts of the intervals `start` to `stop - 1`."""
        instants = self.start.value + self.interval_nanoseconds * np.arange(start, stop)
        return pd.DatetimeIndex(instants, tz=self.start.tz)

    def get_day_times(self, day: date) -> pd.DatetimeIndex:
        """Return the start of each interval that starts on the local `day`."""
        return self.get_interval_starts(*self._find_day_range(day))

    def get_day_load(self, day: date) -> Floats:
        """Return the readings at `get_day_times(day)`; NaN where missing."""
        return slice_padded(self.load, *self._find_day_range(day))

    def _find_day_range(self, day: date) -> tuple[int, int]:
        start, stop = (
            self.find_first_interval_from(localize_clock_time(midnight, self.zone))
            for midnight in (day, day + timedelta(days=1))
        )
        return start, stop


@dataclass(frozen=True, kw_only=True, eq=False)
class FeederSeries(LoadSeries):
    """All data of one feeder, past and future. Models see only a `Snapshot` of it.

    Attributes:
        name: The feeder's name.
        covariates: The latest values by name, each of shape (intervals,); NaN where missing.
        vintages: For the covariates that have issue times, every issued value, by interval.
        covariate_specs: By name, for at least every covariate present.
    """

    name: str
    covariates: Mapping[str, Floats] = frozendict()
    vintages: Mapping[str, CovariateVintages] = frozendict()
    covariate_specs: Mapping[str, CovariateSpec] = WEATHER_SPECS

    @property
    def weather_kind(self) -> Literal["none", "observed", "forecast"]:
        """Without issue times, values stand in for forecasts, which makes a backtest optimistic."""
        names = {n for n in self.covariates if self.covariate_specs[n].availability == "forecast"}
        if not names:
            return "none"
        return "forecast" if names <= self.vintages.keys() else "observed"

    def replace_load(self, other: LoadSeries) -> Self:
        """Return the series with the load of `other`, which has its grid, from its own start on."""
        first = self.find_interval(other.start)
        size = max(len(self.load), first + len(other.load))
        covariates = {name: slice_padded(x, 0, size) for name, x in self.covariates.items()}
        load = slice_padded(other.load, -first, size - first)
        return replace(self, load=load, covariates=covariates)

    @cached_property
    def cells(self) -> Ints:
        """The clock cell of every interval."""
        return compute_clock_cells(self.times, self.interval_minutes)
