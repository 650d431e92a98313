"""Check that one feeder's readings have the unit, sign and clock of its archived forecasts.

Each record stores a sample of the load that it was made from. Comparing that sample with the
readings of the same times distinguishes a change of unit from a real change of load.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats, Ints
from forecasting.core.clock import NANOSECONDS_PER_MINUTE, resolve_wall_times, to_day_number
from forecasting.core.errors import InputError
from forecasting.core.series import FeederSeries
from forecasting.core.settings import MINUTES_PER_DAY
from forecasting.screening.comparability import (
    Mismatch,
    find_forecast_mismatch,
    find_sample_mismatch,
    find_unit_mismatch,
    has_overlap,
    is_moderate_factor,
)
from forecasting.screening.meter import take_readings
from forecasting.storage.records import CURVE_LEVELS, ForecastRecord

# The options that can cause each kind of mismatch.
_OPTIONS_BY_KIND = frozendict(
    sign="--sign and --reversed-feeders",
    clock="--timezone, --file-timezone and --stamps",
    values="--load-column",
)
_DEFAULT_OPTIONS = "the unit, --readings and --load-column"


@dataclass(frozen=True, kw_only=True)
class AlignedForecast:
    """An archived forecast, and the sample of load that it was made from, on the readings' grid.

    Attributes:
        indices: Of each forecast interval in the readings; consecutive, shape (intervals,).
        quantiles: At `CURVE_LEVELS`, shape (intervals, levels).
        zone: The time zone in which the forecast was made.
        sample_indices: Of each value of `sample` in the readings.
        sample: The load in the record's fingerprint, without its missing values.
    """

    indices: Ints
    quantiles: Floats
    zone: str
    sample_indices: Ints
    sample: Floats

    @property
    def median(self) -> Floats:
        """The forecast median, shape (intervals,)."""
        return self.quantiles[:, np.searchsorted(CURVE_LEVELS, 0.5)]

    @property
    def magnitude(self) -> Floats:
        """The mean absolute quantile, shape (1,)."""
        return np.array([np.abs(self.quantiles).mean()])

    @classmethod
    def from_record(cls, record: ForecastRecord, series: FeederSeries) -> Self | None:
        """Align `record` with the grid of `series`; None if `record` has no forecast.

        Raises:
            InputError: The forecast's intervals are not those of `series`.
        """
        if record.times is None or record.curve is None:
            return None
        indices, offsets = np.divmod(record.times - series.start.value, series.interval_nanoseconds)
        if offsets.any() or (np.diff(indices) != 1).any():
            minutes = (record.times[1] - record.times[0]) // NANOSECONDS_PER_MINUTE
            start = pd.Timestamp(record.times[0], tz=series.zone)
            raise InputError(
                f"The forecast's intervals are not those of the readings: {minutes} minutes from "
                f"{start}, against {series.interval_minutes} minutes from {series.start}. "
                "Check --resolution and --timezone."
            )
        zone = _get_zone(record) or series.zone
        sample_times, sample = _extract_sample(record, zone)
        return cls(
            indices=indices,
            quantiles=record.curve,
            zone=zone,
            sample_indices=(sample_times - series.start.value) // series.interval_nanoseconds,
            sample=sample,
        )


class ArchiveCheck:
    """Compares the readings with all of a feeder's samples, since each covers several days.

    Args:
        series: The readings as given. Fault detection would hide part of a change of unit.
        forecasts: The feeder's archived forecasts, in order of day.
        valid_load: The load of `series` without its faults and outages.
    """

    def __init__(
        self, series: FeederSeries, forecasts: Sequence[AlignedForecast], valid_load: Floats
    ) -> None:
        self._series, self._minutes = series, series.interval_minutes
        self._sampled = [
            forecast
            for forecast in forecasts
            if has_overlap(forecast.sample, series.load, forecast.sample_indices)
        ]
        self._has_matching_sample = any(
            not find_sample_mismatch(f.sample, series.load, f.sample_indices, self._minutes)
            for f in self._sampled
        )
        self._first_indices = np.array([forecast.indices[0] for forecast in self._sampled], int)
        self._archived_load = np.full(len(series.load), np.nan)
        for forecast in self._sampled:
            in_range = (forecast.sample_indices >= 0) & (forecast.sample_indices < len(series.load))
            self._archived_load[forecast.sample_indices[in_range]] = forecast.sample[in_range]
        self._latest = next((f for f in reversed(forecasts) if _has_same_unit(f, valid_load)), None)

    def require_comparable(self, forecast: AlignedForecast, actual: Floats) -> None:
        """Raise InputError unless `actual`, the day's fault-free readings, can be scored."""
        if np.isnan(actual).all():
            return
        reference = self._find_reference(forecast)
        mismatch = reference and self._compare_sample(reference.sample, reference.sample_indices)
        if mismatch:
            raise _build_error(mismatch, "the archived load of the same times")
        if mismatch := self._compare_forecast_day(forecast, actual):
            raise _build_error(mismatch, "the archived load of that day")
        if mismatch := find_unit_mismatch(forecast.median, actual):
            raise _build_error(mismatch, "the forecast")
        if not (reference and (reference is forecast or self._match_samples(forecast, reference))):
            self._require_plausible(forecast, actual)
        self._require_latest_unit(forecast)

    def _require_latest_unit(self, forecast: AlignedForecast) -> None:
        """Errors from before and after a change of unit cannot be averaged."""
        latest = self._latest or forecast
        if mismatch := find_unit_mismatch(latest.magnitude, forecast.magnitude):
            day = self._series.get_interval_start(int(latest.indices[0])).date()
            raise InputError(
                f"The forecast and the readings are in another unit than those of {day}: they "
                f"{mismatch.description}. Score each unit's days separately."
            )

    def _find_reference(self, forecast: AlignedForecast) -> AlignedForecast | None:
        """Return the nearest forecast whose sample overlaps the readings, preferring `forecast`."""
        if has_overlap(forecast.sample, self._series.load, forecast.sample_indices):
            return forecast
        if not self._sampled:
            return None
        return self._sampled[int(np.abs(self._first_indices - forecast.indices[0]).argmin())]

    def _compare_sample(self, sample: Floats, indices: Ints) -> Mismatch | None:
        """A moderate factor on only some days is a correction of the readings, not a unit."""
        mismatch = find_sample_mismatch(sample, self._series.load, indices, self._minutes)
        if mismatch and self._has_matching_sample and is_moderate_factor(mismatch.factor):
            return None
        return mismatch

    def _compare_forecast_day(self, forecast: AlignedForecast, actual: Floats) -> Mismatch | None:
        """Later samples cover the forecast day, and so reveal a change that begins on it."""
        archived = take_readings(self._archived_load, forecast.indices)
        mismatch = self._compare_sample(archived, forecast.indices)
        if mismatch is None or mismatch.kind == "values":
            return None
        # If the readings are nearer to the forecast, it is the later archive that changed.
        excess_error = np.abs(actual - forecast.median) - np.abs(archived - forecast.median)
        return mismatch if np.nansum(excess_error) > 0 else None

    def _match_samples(self, forecast: AlignedForecast, reference: AlignedForecast) -> bool:
        """Test whether the two samples overlap and agree, so that one verifies the other."""
        other = pd.Series(reference.sample, reference.sample_indices)
        values = other.reindex(forecast.sample_indices).to_numpy()
        pairs = forecast.sample, values, np.arange(len(values))
        return has_overlap(*pairs) and not find_sample_mismatch(*pairs, self._minutes)

    def _require_plausible(self, forecast: AlignedForecast, actual: Floats) -> None:
        """Without a sample, a transfer of load is indistinguishable from a change of unit."""
        start = self._series.get_interval_start(int(forecast.indices[0]))
        if start.utcoffset() == start.tz_convert(forecast.zone).utcoffset():
            indices = np.arange(len(actual))
            mismatch = find_forecast_mismatch(forecast.median, actual, indices, self._minutes)
        else:
            description = f"are in {self._series.zone}, not in {forecast.zone}"
            mismatch = Mismatch(kind="clock", description=description)
        if mismatch:
            raise InputError(
                f"{_build_error(mismatch, 'the forecast')} If the readings are right, include "
                "those of the two days before the issue time, so that they can be verified."
            )


def _has_same_unit(forecast: AlignedForecast, load: Floats) -> bool:
    """Test whether `load` has readings on the forecast day, in the forecast's unit and sign."""
    actual = take_readings(load, forecast.indices)
    return not (np.isnan(actual).all() or find_unit_mismatch(forecast.median, actual))


def _build_error(mismatch: Mismatch, reference: str) -> InputError:
    options = _OPTIONS_BY_KIND.get(mismatch.kind, _DEFAULT_OPTIONS)
    return InputError(
        f"The readings are not comparable with {reference}: they {mismatch.description}. "
        f"Check {options} against the forecast run."
    )


def _get_zone(record: ForecastRecord) -> str | None:
    """A record has no field for its zone, but the timestamps of its status row carry it."""
    cells = record.tables["status"].values()
    return next((str(cell.tz) for cell in cells if isinstance(cell, pd.Timestamp)), None)


def _extract_sample(record: ForecastRecord, zone: str) -> tuple[Ints, Floats]:
    """Return the fingerprint's times (UTC nanoseconds) and load, without ambiguous local times."""
    if record.uncalibrated is None:
        return np.empty(0, dtype=np.int64), np.empty(0)
    fingerprint = record.uncalibrated.fingerprint
    load, slot_count = fingerprint.load.ravel(), fingerprint.load.shape[1]
    cells = to_day_number(fingerprint.first_day) * slot_count + np.arange(len(load))
    wall_times = pd.DatetimeIndex(cells * (MINUTES_PER_DAY // slot_count * NANOSECONDS_PER_MINUTE))
    earlier, later = resolve_wall_times(wall_times, zone)
    is_usable = (earlier == later) & ~np.isnan(load)
    return earlier[is_usable].astype("datetime64[ns]").view(np.int64), load[is_usable]
