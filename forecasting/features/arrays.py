"""Operations on feature arrays, which have shape (days, slots) and mark missing values with NaN."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from forecasting.core.arrays import Bools, Floats
from forecasting.core.jit import compile_kernel

type Features = dict[str, Floats]


def flatten_features(
    features: Mapping[str, Floats], selection: Bools | slice = slice(None)
) -> Features:
    """Return one flat column per feature.

    Args:
        features: Arrays of shape (days, slots).
        selection: A mask of cells or of days, or a slice of days.
    """
    return {name: values[selection].ravel() for name, values in features.items()}


def broadcast_to_slots(daily_values: Floats | Bools, slot_count: int) -> Floats:
    """Repeat `daily_values`, shape (days,), in each of `slot_count` slots. The result is a view."""
    return np.broadcast_to(daily_values.astype(float)[:, None], (len(daily_values), slot_count))


def broadcast_daily_mean(values: Floats) -> Floats:
    """Return each day's mean, repeated in every slot."""
    return np.broadcast_to(values.mean(axis=1, keepdims=True), values.shape)


def shift_rows(values: Floats, row_count: int) -> Floats:
    """Shift `values` by `row_count` along the first axis, filling the first rows with NaN."""
    shifted = np.full_like(values, np.nan)
    shifted[row_count:] = values[: max(len(values) - row_count, 0)]
    return shifted


def compute_difference(values: Floats, offset_hours: int) -> Floats:
    """Return the value `offset_hours` later minus the current one, clamped to the same day."""
    slot_count = values.shape[1]
    slots = (np.arange(slot_count) + offset_hours * slot_count // 24).clip(0, slot_count - 1)
    return values[:, slots] - values


def fill_missing(values: Floats, fill_value: Floats | float) -> Floats:
    """Return `values` with each NaN replaced by `fill_value`, which is broadcast."""
    return np.where(np.isnan(values), fill_value, values)


def interpolate_periodic(values: Floats) -> Floats:
    """Fill the NaNs of `values`, shape (slots,), by linear interpolation across midnight."""
    slots, observed_mask = np.arange(len(values)), ~np.isnan(values)
    return np.interp(slots, slots[observed_mask], values[observed_mask], period=len(values))


def smooth_slots(values: Floats, bandwidth_hours: float) -> Floats:
    """Smooth each day of `values`, which has no NaN, with a Gaussian kernel over its slots."""
    return values @ _build_smoothing_matrix(values.shape[1], bandwidth_hours)


@cache
def _build_smoothing_matrix(slot_count: int, bandwidth_hours: float) -> Floats:
    slots = np.arange(slot_count)
    distance_hours = np.subtract.outer(slots, slots) * 24 / slot_count
    kernel = np.exp(-0.5 * (distance_hours / bandwidth_hours) ** 2)
    return np.asarray(kernel / kernel.sum(axis=0))


def compute_slot_ewma(values: Floats, half_life_days: float) -> Floats:
    """Return the exponentially weighted moving average (EWMA) of each slot over days.

    Args:
        values: Shape (days, slots). NaNs are skipped, and do not age the earlier values.
        half_life_days: The number of observations over which a weight halves.

    Returns:
        The shape of `values`; NaN until a slot's first observation.
    """
    return _accumulate_ewma(np.ascontiguousarray(values), 0.5 ** (1 / half_life_days))


def average_by_hour(values: Floats) -> Floats:
    """Return the mean of each hour's values, shape (days, 24); NaN for an hour without any."""
    by_hour = values.reshape(len(values), 24, -1)
    counts = np.isfinite(by_hour).sum(axis=-1)
    return np.asarray(np.nansum(by_hour, axis=-1) / np.where(counts, counts, np.nan))


def compute_time_ewma(values: Floats, half_life_hours: float) -> Floats:
    """Return the EWMA of `values` over consecutive slots, running on from day to day."""
    half_life_slots = half_life_hours * values.shape[1] / 24
    return compute_slot_ewma(values.reshape(-1, 1), half_life_slots).reshape(values.shape)


def compute_weekday_ewma(values: Floats, half_life_weeks: float) -> Floats:
    """Return the EWMA of each slot of `values` over the days that share a weekday."""
    day_count, slot_count = values.shape
    padded = np.vstack([values, np.full((-day_count % 7, slot_count), np.nan)])
    means = compute_slot_ewma(padded.reshape(-1, 7 * slot_count), half_life_weeks)
    return means.reshape(-1, slot_count)[:day_count]


@compile_kernel()
def _accumulate_ewma(values: Floats, decay: float) -> Floats:
    means = np.empty_like(values)
    sums, weights = np.zeros(values.shape[1]), np.zeros(values.shape[1])
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            value = values[row, column]
            if not np.isnan(value):
                sums[column] = decay * sums[column] + value
                weights[column] = decay * weights[column] + 1.0
            means[row, column] = sums[column] / weights[column] if weights[column] else np.nan
    return means
