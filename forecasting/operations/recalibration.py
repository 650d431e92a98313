"""Measure the calibration of archived forecasts.

A model is fitted on observed weather, but forecasts from predicted weather. Only the forecasts as
issued show the resulting error.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
from scipy.special import ndtr

from forecasting.core.arrays import Floats
from forecasting.core.request import ForecastRequest
from forecasting.core.settings import MINUTES_PER_DAY
from forecasting.core.snapshot import Snapshot
from forecasting.operations.archive import RecordKey
from forecasting.predictive.forecast import FeederForecast
from forecasting.predictive.quantiles import interpolate_rows
from forecasting.screening.comparability import (
    find_forecast_mismatch,
    find_sample_mismatch,
    find_unit_mismatch,
    has_overlap,
)
from forecasting.storage.fingerprints import DataFingerprint
from forecasting.storage.records import UNCALIBRATED_SCORES, UncalibratedForecast

RECALIBRATION_WINDOW_DAYS = 60
FINGERPRINT_DAYS = 2

MAX_ISSUE_TIME_DIFFERENCE_MINUTES = 180
"""Forecasts whose issue times differ by more have different errors."""


def select_past_records(
    issued: Mapping[RecordKey, Path], request: ForecastRequest, *, is_issue_time_explicit: bool
) -> dict[date, Path]:
    """Return, for each day before that of `request`, the record with the nearest issue time.

    It has the same horizon, and is within `MAX_ISSUE_TIME_DIFFERENCE_MINUTES`. That bound does not
    apply to a default issue time before the forecast day, which varies with the export.
    """
    is_bounded = is_issue_time_explicit or request.is_intraday
    bound = MAX_ISSUE_TIME_DIFFERENCE_MINUTES if is_bounded else MINUTES_PER_DAY
    issue_minutes = request.issue_minutes
    differences = {
        key: abs(key.issue_minutes - issue_minutes)
        for key in issued
        if key.day < request.day and key.horizon == request.horizon
    }
    return {
        key.day: issued[key]
        for key in sorted(differences, key=differences.__getitem__, reverse=True)
        if differences[key] <= bound
    }


def summarize_forecast(forecast: FeederForecast, snapshot: Snapshot) -> UncalibratedForecast:
    """Return what is archived of `forecast`, made from `snapshot`, for later recalibration."""
    return UncalibratedForecast(
        quantiles=forecast.marginals.quantile(ndtr(UNCALIBRATED_SCORES))[forecast.remaining],
        slots=snapshot.target_slots[forecast.remaining],
        fingerprint=DataFingerprint.from_snapshot(
            replace(snapshot, covariates={}), FINGERPRINT_DAYS
        ),
    )


def compute_pit_values(
    forecasts: Mapping[date, UncalibratedForecast], snapshot: Snapshot
) -> Floats:
    """Return the CDFs of earlier `forecasts`, by day, at their readings, oldest first.

    Readings come from `snapshot` alone, so none is faulty or later than the data cutoff.
    """
    first_day, parts = snapshot.dates[0].item(), []
    for day, forecast in sorted(forecasts.items()):
        row = (day - first_day).days
        if 0 <= row < len(snapshot.load) and _is_comparable(forecast, snapshot, row):
            parts.append((snapshot.load[row, forecast.slots], forecast.quantiles))
    if not parts:
        return np.empty(0)
    load, quantiles = map(np.concatenate, zip(*parts, strict=True))
    if not (mask := ~np.isnan(load)).any():
        return np.empty(0)
    scores = interpolate_rows(load[mask, None], quantiles[mask], UNCALIBRATED_SCORES)
    return np.asarray(ndtr(scores[:, 0]))


def _is_comparable(forecast: UncalibratedForecast, snapshot: Snapshot, row: int) -> bool:
    """Return whether day `row` of `snapshot` has the unit, sign and clock of `forecast`."""
    if not forecast.fingerprint.matches(snapshot):
        return False
    load, sample = snapshot.load.ravel(), forecast.fingerprint.load.ravel()
    minutes, slot_count = snapshot.readings.interval_minutes, snapshot.slot_count
    first_row = (forecast.fingerprint.first_day - snapshot.dates[0].item()).days
    sample_indices = first_row * slot_count + np.arange(len(sample))
    median = forecast.quantiles[:, len(UNCALIBRATED_SCORES) // 2]
    indices = row * slot_count + forecast.slots
    if not has_overlap(sample, load, sample_indices):
        return not find_forecast_mismatch(median, load, indices, minutes)
    return not (
        find_sample_mismatch(sample, load, sample_indices, minutes)
        or find_unit_mismatch(median, load[indices])
    )
