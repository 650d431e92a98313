"""One feeder as of a request. This is the only module that decides what a model may see."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from forecasting.core.arrays import Dates, Floats, Ints
from forecasting.core.calendar import DayFlags, classify_days
from forecasting.core.clock import EPOCH, compute_clock_cells, localize_clock_time, to_day_number
from forecasting.core.covariates import MAX_COVARIATE_GAP_MINUTES, CovariateSpec
from forecasting.core.grid import average_by_cell, interpolate_gaps, slice_padded
from forecasting.core.request import ForecastRequest
from forecasting.core.series import CovariateVintages, FeederSeries, LoadSeries
from forecasting.core.settings import MINUTES_PER_DAY, CalendarOptions


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A feeder's history and its forecast day, as arrays of local days by clock slots.

    Days are consecutive, and the last is the forecast day. Every day has the same slots, so a lag
    follows the local clock: the hour that spring skips has no load, and the hour that autumn
    repeats has the mean of its two readings.

    Attributes:
        request: The forecast day, the issue time and the data cutoff.
        dates: The local dates, shape (days,).
        day_flags: Of each date and of the day after the last, shape (days + 1,).
        load: In the user's unit, shape (days, slots); NaN where missing or after the cutoff.
        covariates: By name, each of shape (days, slots); NaN where missing.
        covariate_specs: By name, for at least every covariate present.
        lead_slots: The slots from the data cutoff to the start of the forecast day: 0 at 24:00,
            and 18 for hourly data at 06:00. It is also 0 if the cutoff is on the forecast day.
        vintage_covariates: The names of the covariates whose values depend on the issue time.
        target_times: The start of each interval of the forecast day.
        target_slots: The slot of each of those intervals.
        readings: The load up to the cutoff by real interval, for screening.
        reading_cells: The index of each of `readings` in the flattened `load`.
        donors: For a new feeder, established feeders as of the same request, in units of their
            standard deviation; shape (donors, 5, days, 24). The second axis has the four stages
            of each day's forecast and then the load. The last day is the forecast day.
    """

    request: ForecastRequest
    dates: Dates
    day_flags: DayFlags
    load: Floats
    covariates: Mapping[str, Floats]
    covariate_specs: Mapping[str, CovariateSpec]
    lead_slots: int
    target_times: pd.DatetimeIndex
    target_slots: Ints
    readings: LoadSeries
    reading_cells: Ints
    vintage_covariates: tuple[str, ...] = ()
    donors: Floats | None = None

    @property
    def slot_count(self) -> int:
        """The number of slots in a day."""
        return int(self.load.shape[1])

    @property
    def lead_days(self) -> int:
        """The whole days in `lead_slots`."""
        return self.lead_slots // self.slot_count

    @property
    def cutoff_cell(self) -> int:
        """The index in the flattened `load` of the data cutoff, at most the day's start."""
        return self.load.size - self.slot_count - self.lead_slots

    @property
    def available_covariates(self) -> tuple[str, ...]:
        """The names of the covariates that have any value."""
        return tuple(name for name, values in self.covariates.items() if not np.isnan(values).all())

    def select_covariates(self, names: Collection[str]) -> Self:
        """Return the snapshot with only those of its covariates that are in `names`."""
        return replace(self, covariates={k: v for k, v in self.covariates.items() if k in names})

    def select_last_days(self, day_count: int) -> Self:
        """Return the snapshot of the last `day_count` days, including the forecast day."""
        dropped_cells = max(len(self.dates) - day_count, 0) * self.slot_count
        first = int(np.count_nonzero(self.reading_cells < dropped_cells))
        start = self.readings.get_interval_start(first)
        return replace(
            self,
            dates=self.dates[-day_count:],
            day_flags=self.day_flags[-day_count - 1 :],
            load=self.load[-day_count:],
            covariates={name: values[-day_count:] for name, values in self.covariates.items()},
            readings=replace(self.readings, start=start, load=self.readings.load[first:]),
            reading_cells=self.reading_cells[first:] - dropped_cells,
        )


def build_snapshot(
    series: FeederSeries, request: ForecastRequest, calendar: CalendarOptions = CalendarOptions()
) -> Snapshot:
    """Return `series` as of `request`: load to the data cutoff, covariates to the day's end."""
    slot_count, day = series.slots_per_day, to_day_number(request.day)
    cutoff_index = series.find_interval(request.data_cutoff)
    first_day = day - 1
    if series.find_last_reading(request.data_cutoff) is not None:
        first_reading_day = int(series.cells[series.observed_intervals[0]]) // slot_count
        first_day = max(first_reading_day, day - request.history_days)
    start, stop = first_day * slot_count, (day + 1) * slot_count
    future_times = series.get_interval_starts(cutoff_index, cutoff_index + slot_count)
    future_cells = compute_clock_cells(future_times, series.interval_minutes)
    # When the clock goes back, a cell before the cutoff's can also hold a future interval.
    cutoff_cell, observed_stop = int(future_cells[0]), max(int(future_cells.min()), start)

    if (grid := _GRID_CACHE.get(series)) is None:
        grid = _GRID_CACHE[series] = LocalTimeGrid(series)
    covariates = {}
    for name in series.covariates:
        is_observed = series.covariate_specs[name].availability == "observed"
        values = grid.slice_covariate(name, start, observed_stop if is_observed else stop, request)
        covariates[name] = slice_padded(values, 0, stop - start) if is_observed else values

    dates = np.arange(first_day, day + 2).view("datetime64[D]")
    first = max(
        series.find_first_interval_from(localize_clock_time(dates[0].item(), series.zone)), 0
    )
    history = slice(first, max(cutoff_index, first))
    target_times = series.get_day_times(request.day)
    return Snapshot(
        request=request,
        dates=dates[:-1],
        day_flags=classify_days(dates, calendar),
        load=grid.slice_load(start, stop, cutoff_index).reshape(-1, slot_count),
        covariates={name: values.reshape(-1, slot_count) for name, values in covariates.items()},
        covariate_specs=series.covariate_specs,
        lead_slots=max(day * slot_count - cutoff_cell, 0),
        target_times=target_times,
        target_slots=compute_clock_cells(target_times, series.interval_minutes) - day * slot_count,
        readings=LoadSeries(
            start=series.get_interval_start(first),
            interval_minutes=series.interval_minutes,
            load=series.load[history].copy(),
        ),
        reading_cells=series.cells[history] - start,
        vintage_covariates=tuple(series.vintages),
    )


class LocalTimeGrid:
    """A series arranged by clock cell once, so that each snapshot only slices it.

    Slices run from the cell `start` to the cell `stop - 1`, and may lie outside the series. It has
    no reference to the series, which is the weak key of `_GRID_CACHE`.
    """

    def __init__(self, series: FeederSeries) -> None:
        self._origin = int(series.cells.min())
        self._cells, self._readings = series.cells - self._origin, series.load
        self._size = int(self._cells.max()) + 1
        self._zone, self._slot_count = series.zone, series.slots_per_day
        self._max_gap_cells = MAX_COVARIATE_GAP_MINUTES // series.interval_minutes
        self._load = average_by_cell(self._cells, series.load, self._size)
        self._covariates, self._vintages = series.covariates, series.vintages
        self._specs = series.covariate_specs
        self._values_by_lead: dict[tuple[str, int | None], tuple[Floats, Floats]] = {}
        self._earliest_vintages: dict[str, tuple[Floats, Ints]] = {}

    def slice_load(self, start: int, stop: int, cutoff_index: int) -> Floats:
        """Return the load by cell, from only the intervals before `cutoff_index`."""
        start, stop, cutoff_index = start - self._origin, stop - self._origin, max(cutoff_index, 0)
        future_cells = self._cells[cutoff_index : cutoff_index + self._slot_count]
        if not future_cells.size:
            return slice_padded(self._load, start, stop)
        cutoff_cell = int(future_cells.min())
        load = slice_padded(self._load[:cutoff_cell], start, stop)
        # When the clock goes back, a cell can have one reading on each side of the cutoff.
        recent = slice(max(cutoff_index - self._slot_count, 0), cutoff_index)
        cells, readings = self._cells[recent], self._readings[recent]
        if (is_split := (cells >= max(cutoff_cell, start)) & (cells < stop)).any():
            means = average_by_cell(cells[is_split] - start, readings[is_split], len(load))
            load = np.where(np.isnan(load), means, load)
        return load

    def slice_covariate(self, name: str, start: int, stop: int, request: ForecastRequest) -> Floats:
        """Return the covariate `name` by cell, with short gaps interpolated.

        With vintages, each day takes the latest that was issued with the same lead as the forecast
        day's, so that training and prediction see equally accurate values. A day without such a
        vintage takes the earliest one that had arrived by the issue time.
        """
        kind, lead_minutes = self._specs[name].kind, None
        if name in self._vintages:
            wall_minutes = (
                request.issue_time.tz_localize(None).value // pd.Timedelta(minutes=1).value
            )
            lead_minutes = to_day_number(request.day) * MINUTES_PER_DAY - wall_minutes
        if (name, lead_minutes) not in self._values_by_lead:
            raw = self._select_values(name, lead_minutes)
            interpolated = interpolate_gaps(raw, self._max_gap_cells, kind=kind)
            self._values_by_lead[name, lead_minutes] = raw, interpolated
        raw, interpolated = self._values_by_lead[name, lead_minutes]
        start, stop = start - self._origin, stop - self._origin
        values = slice_padded(interpolated, start, stop)
        # Interpolating a trailing gap would read past `stop`, so the last value is carried forward.
        tail = slice_padded(raw, stop - self._max_gap_cells - 1, stop)
        if (observed := np.flatnonzero(~np.isnan(tail))).size:
            values[observed[-1] - len(tail) :] = tail[observed[-1]]
        if lead_minutes is not None and (missing_mask := np.isnan(values)).any():
            earliest = slice_padded(self._select_earliest(name, request.issue_time), start, stop)
            earliest = interpolate_gaps(earliest, self._max_gap_cells, kind=kind)
            values[missing_mask] = earliest[missing_mask]
        return values

    def _select_values(self, name: str, lead_minutes: int | None) -> Floats:
        kind = self._specs[name].kind
        if lead_minutes is None:
            return average_by_cell(self._cells, self._covariates[name], self._size, kind=kind)
        vintages = self._get_vintages_by_cell(name)
        day_numbers = (vintages.cells + self._origin) // self._slot_count
        days, day_indices = np.unique(day_numbers, return_inverse=True)
        deadlines = [
            localize_clock_time(EPOCH + timedelta(int(day)), self._zone, -lead_minutes).value
            for day in days
        ]
        available = vintages.select(vintages.issue_times <= np.array(deadlines)[day_indices])
        return available.reduce_by_cell(np.maximum, self._size, kind=kind)[0]

    def _select_earliest(self, name: str, issue_time: pd.Timestamp) -> Floats:
        if name not in self._earliest_vintages:
            self._earliest_vintages[name] = self._get_vintages_by_cell(name).reduce_by_cell(
                np.minimum, self._size, kind=self._specs[name].kind
            )
        values, issue_times = self._earliest_vintages[name]
        return np.where(issue_times <= issue_time.value, values, np.nan)

    def _get_vintages_by_cell(self, name: str) -> CovariateVintages:
        vintages = self._vintages[name]
        return replace(vintages, cells=self._cells[vintages.cells])


_GRID_CACHE: WeakKeyDictionary[FeederSeries, LocalTimeGrid] = WeakKeyDictionary()
