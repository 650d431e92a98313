"""Detect readings that differ from a reference in unit, sign or clock.

The reference is either a stored sample of the same readings or a forecast of them.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from forecasting.core.arrays import Floats, Ints
from forecasting.screening.meter import take_readings

# Heuristic values.
MIN_PAIRS = 4
MAX_SCALE_ERROR = 0.05
MAX_REVISION = 0.1  # Median difference from a sample, relative to its magnitude.
MAX_UNVERIFIED_FACTOR = 1.6  # Below 2, the ratio of power to half-hourly energy.
UNIT_FACTORS = (1e3, 1e-3, 1e6, 1e-6, 1e9, 1e-9)
SAMPLE_SHIFT_HOURS = 26
FORECAST_SHIFT_HOURS = 14  # Below a day, since a forecast may repeat the previous day.
SAMPLE_ERROR_RATIO = 0.15  # Of the error after a time shift to the error without it.
FORECAST_ERROR_RATIO = 0.75
SHORT_FORECAST_ERROR_RATIO = 0.5  # On a single day, noise alone can favour a shift.
SHORT_FORECAST_MINUTES = 3 * 24 * 60
MAX_UNEXPLAINED_SHARE = 0.25  # Of the difference, after a change of sign or scale.


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """How readings differ from their reference.

    Attributes:
        kind: The cause; `values` means that no systematic cause was found.
        description: A predicate that completes "The readings ...".
        factor: The ratio of the readings to a sample, or NaN if it was not estimated.
    """

    kind: Literal["unit", "sign", "scale", "clock", "values"]
    description: str
    factor: float = np.nan


_SIGN_MISMATCH = Mismatch(kind="sign", description="have the opposite sign")


def is_moderate_factor(factor: float) -> bool:
    """Test whether a ratio is too near 1 to convert between units, or energy and power.

    Args:
        factor: The ratio of the readings to their reference. NaN gives False.
    """
    return 1 / MAX_UNVERIFIED_FACTOR <= factor <= MAX_UNVERIFIED_FACTOR


def has_overlap(reference: Floats, readings: Floats, indices: Ints) -> bool:
    """Test whether enough pairs can be compared. Pairs of zeros do not count.

    Args:
        reference: Shape (n,).
        readings: A regular series with NaN for gaps, shape (intervals,).
        indices: The index in `readings` of each reference value, shape (n,).
    """
    return len(_select_pairs(reference, take_readings(readings, indices))[0]) >= MIN_PAIRS


def find_sample_mismatch(
    sample: Floats, readings: Floats, indices: Ints, minutes: int
) -> Mismatch | None:
    """Compare readings with an earlier copy of them, tolerating minor revisions.

    Args:
        sample: The earlier copy, shape (n,).
        readings: A regular series with NaN for gaps, shape (intervals,).
        indices: The index in `readings` of each reference value, shape (n,).
        minutes: The interval length of `readings`.

    Returns:
        The mismatch, or None if there is none or too few values overlap.
    """
    expected, actual = _select_pairs(sample, take_readings(readings, indices))
    if len(expected) < MIN_PAIRS or np.array_equal(expected, actual):
        return None
    if _is_proportional(expected, actual, -1):
        return _SIGN_MISMATCH
    factor, tolerance = _estimate_factor(expected, actual), MAX_REVISION * np.abs(expected).mean()
    is_rescaled = abs(factor - 1) > MAX_SCALE_ERROR
    # Before the shift: on a regular load, the previous day also resembles the sample.
    if is_rescaled and _is_proportional(expected, actual, factor):
        return Mismatch(kind="scale", description=_describe_factor(factor), factor=factor)
    if shift := _find_time_shift(
        sample, readings, indices, minutes, SAMPLE_SHIFT_HOURS, SAMPLE_ERROR_RATIO
    ):
        return shift
    if is_rescaled:
        return Mismatch(kind="values", description=_describe_factor(factor), factor=factor)
    if np.median(np.abs(actual - expected)) > tolerance:
        return Mismatch(kind="values", description="have different values")
    return None


def find_unit_mismatch(median: Floats, actual: Floats) -> Mismatch | None:
    """Detect what no change of load explains: a reversed sign, or a power of 1000.

    Args:
        median: The forecast median, shape (n,).
        actual: The readings at the same times, with NaN for gaps; shape (n,).
    """
    expected, actual = _select_pairs(median, actual)
    if len(expected) and _is_proportional(expected, actual, -1):
        return _SIGN_MISMATCH
    # A ratio to a value near zero is arbitrary.
    is_large = np.abs(expected) > 0.1 * np.abs(expected).max(initial=0)
    ratios = np.abs(actual[is_large] / expected[is_large])
    for factor in UNIT_FACTORS if len(ratios) else ():
        is_match = (ratios > factor / 5) & (ratios < factor * 5)
        # The unit may change part of the way through.
        if is_match.mean() >= 0.25 or is_match[-2:].all():
            description = _describe_factor(float(np.median(ratios[is_match])))
            return Mismatch(kind="unit", description=description)
    return None


def find_forecast_mismatch(
    median: Floats, readings: Floats, indices: Ints, minutes: int
) -> Mismatch | None:
    """Compare readings with a forecast. A `scale` mismatch may be a real change of load.

    Args:
        median: The forecast median, shape (n,).
        readings: A regular series with NaN for gaps, shape (intervals,).
        indices: The index in `readings` of each reference value, shape (n,).
        minutes: The interval length of `readings`.

    Returns:
        The mismatch, or None if there is none or too few values overlap.
    """
    actual = take_readings(readings, indices)
    if mismatch := find_unit_mismatch(median, actual):
        return mismatch
    expected, actual = _select_pairs(median, actual)
    if len(expected) < MIN_PAIRS:
        return None
    factor = _estimate_factor(expected, actual)
    if not is_moderate_factor(factor):
        return Mismatch(kind="scale", description=_describe_factor(factor))
    is_short = len(expected) * minutes < SHORT_FORECAST_MINUTES
    error_ratio = SHORT_FORECAST_ERROR_RATIO if is_short else FORECAST_ERROR_RATIO
    return _find_time_shift(median, readings, indices, minutes, FORECAST_SHIFT_HOURS, error_ratio)


def _select_pairs(expected: Floats, actual: Floats) -> tuple[Floats, Floats]:
    is_informative = np.abs(expected) + np.abs(actual) > 0
    return expected[is_informative], actual[is_informative]


def _is_proportional(expected: Floats, actual: Floats, factor: float) -> bool:
    """Test whether `factor` explains most of the difference."""
    if not np.isfinite(factor):
        return False
    residual = np.abs(actual - factor * expected).sum()
    return bool(residual < MAX_UNEXPLAINED_SHARE * np.abs(actual - expected).sum())


def _estimate_factor(expected: Floats, actual: Floats) -> float:
    """Return the median ratio of magnitudes, over the larger half of `expected`."""
    magnitudes = np.abs(expected)
    is_large = (magnitudes >= np.median(magnitudes)) & (magnitudes > 0)
    if not is_large.any():
        return np.inf
    return float(np.median(np.abs(actual[is_large]) / magnitudes[is_large]))


def _describe_factor(factor: float) -> str:
    return f"are {factor:.4g} times as large" if np.isfinite(factor) else "are not zero"


def _find_time_shift(
    reference: Floats,
    readings: Floats,
    indices: Ints,
    minutes: int,
    max_hours: int,
    error_ratio: float,
) -> Mismatch | None:
    """Find a time shift that reduces the absolute error to under `error_ratio` of itself."""
    max_steps = max_hours * 60 // minutes
    # Clipping prevents a spike from determining the result.
    max_error = np.nanmax(np.abs(reference))
    unshifted = np.minimum(np.abs(take_readings(readings, indices) - reference), max_error)
    min_pair_count = max(0.75 * np.isfinite(unshifted).sum(), 3 * MIN_PAIRS)
    ratios = {}
    for steps in sorted(range(-max_steps, max_steps + 1), key=abs):
        errors = np.minimum(np.abs(take_readings(readings, indices + steps) - reference), max_error)
        is_paired = np.isfinite(errors + unshifted)
        if is_paired.sum() >= min_pair_count and (baseline := unshifted[is_paired].sum()):
            ratios[steps] = errors[is_paired].sum() / baseline
    if not ratios or min(ratios.values()) >= error_ratio:
        return None
    steps = min(ratios, key=ratios.__getitem__)
    direction = "later" if steps > 0 else "earlier"
    description = f"are stamped {abs(steps) * minutes} minutes {direction}"
    return Mismatch(kind="clock", description=description)
