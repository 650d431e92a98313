"""Check which of a feeder's covariates are usable on the forecast day."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from forecasting.core.arrays import Bools, Floats
from forecasting.core.covariates import CovariateSpec
from forecasting.core.drivers import get_driver_header, is_driver
from forecasting.core.snapshot import Snapshot
from forecasting.screening.drivers import describe_load_copy, find_unseen_levels

REFERENCE_DAYS, MIN_REFERENCE_DAYS = 365, 14
MAX_MISSING_SHARE = 0.1  # Of the forecast day.
RANGE_TOLERANCE = 0.05  # The share of the training range by which it may be exceeded unremarked.
MIN_VARYING_SHARE = 0.9  # Of training days, for two constant days to indicate a stuck sensor.
MAX_LEVELS = 50  # Of a categorical driver, in training.

NEW_UNIT_DAYS = 60
"""After this long in a new unit, it is the older values that are excluded."""

# A change of unit must also exceed a multiple of the usual day-to-day change.
USUAL_CHANGE_LEVEL, USUAL_CHANGE_FACTOR = 0.9, 2.5
LEVEL_UPDATE_RATE, MAX_LEVEL_GAP_DAYS = 0.3, 30


@dataclass(frozen=True, kw_only=True)
class ScreenedCovariates:
    """The covariates to forecast with.

    Attributes:
        usable: By name, shape (days, slots), with NaN on the days that are in another unit.
        rejected: The names of those that cannot be used on the forecast day.
        notes: Sentences on why they were rejected, and on unusual values of the others.
    """

    usable: Mapping[str, Floats]
    rejected: tuple[str, ...]
    notes: tuple[str, ...]


class _UnusableCovariateError(Exception):
    """Its message completes a sentence that begins with the covariate's name."""


def screen_covariates(snapshot: Snapshot, names: Iterable[str]) -> ScreenedCovariates:
    """Compare each covariate in `names` on the forecast day with the last year of training days."""
    training_mask = np.asarray(~np.isnan(snapshot.load).all(axis=1))
    training_mask[np.flatnonzero(training_mask)[:-REFERENCE_DAYS]] = False
    usable, rejected, names_by_remark = {}, [], defaultdict(list)
    for name in names:
        values = snapshot.covariates.get(name)
        if values is None or np.isnan(values[-REFERENCE_DAYS - 1 :]).all():
            # Its absence is normal for this feeder, so it is no fallback.
            remark = "has no values for this feeder" if is_driver(name) else ""
        else:
            try:
                usable[name], remark = _screen_covariate(snapshot, name, training_mask)
            except _UnusableCovariateError as error:
                rejected.append(name)
                remark = str(error)
        if remark:
            subject = "Driver" if is_driver(name) else "Weather"
            names_by_remark[subject, remark].append(get_driver_header(name))
    notes = (
        f"{subject} ({', '.join(group)}) {remark}."
        for (subject, remark), group in names_by_remark.items()
    )
    return ScreenedCovariates(usable=usable, rejected=tuple(rejected), notes=tuple(notes))


def _screen_covariate(snapshot: Snapshot, name: str, training_mask: Bools) -> tuple[Floats, str]:
    """Return the usable values of `name`, and a remark on them or an empty string."""
    spec, values, dates = snapshot.covariate_specs[name], snapshot.covariates[name], snapshot.dates
    if is_driver(name) and (evidence := describe_load_copy(snapshot, name)):
        raise _UnusableCovariateError(evidence)
    if (missing_share := np.isnan(values[-1]).mean()) > MAX_MISSING_SHARE:
        extent = "part of the forecast day" if missing_share < 1 else "the forecast day"
        raise _UnusableCovariateError(f"is missing for {extent}")
    minima, maxima = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    other_unit = _detect_unit_change(spec, minima, maxima)
    if other_unit[-1]:
        age_days = len(values) - 1 - np.flatnonzero(~other_unit & ~np.isnan(maxima))[-1]
        if age_days < NEW_UNIT_DAYS:
            raise _UnusableCovariateError(
                f"jumps on {dates[-age_days]}, as if its unit had changed"
            )
        other_unit = np.arange(len(values)) <= len(values) - age_days
    if other_unit.any():
        values = np.where(other_unit[:, None], np.nan, values)
    # On a new feeder, half of the load's days are enough.
    required_days = min(MIN_REFERENCE_DAYS, (training_mask.sum() + 1) // 2)
    training_mask = training_mask & ~other_unit & ~np.isnan(maxima)
    if training_mask.sum() < max(required_days, 1):
        raise _UnusableCovariateError(
            f"has fewer than {required_days} days of history beside the load"
        )
    if spec.is_categorical:
        return _screen_levels(spec, values, training_mask[:, None] & ~np.isnan(snapshot.load))
    varies = minima != maxima
    is_constant = not varies[-2:].any() and minima[-2] == minima[-1]
    is_idle = is_driver(name) and minima[-1] == 0  # Such as generation or production that is off.
    if is_constant and not is_idle and varies[training_mask].mean() > MIN_VARYING_SHARE:
        raise _UnusableCovariateError(f"is stuck at {minima[-1]:.4g}")

    lower, upper = minima[training_mask].min(), maxima[training_mask].max()
    excess = max(lower - minima[-1], maxima[-1] - upper)
    if excess <= RANGE_TOLERANCE * (upper - lower) or spec.is_circular:
        return values, ""
    extreme = minima[-1] if excess == lower - minima[-1] else maxima[-1]
    remark = f"reaches {extreme:.4g}, outside the {lower:.4g} to {upper:.4g} seen in training"
    if excess > upper - lower:
        raise _UnusableCovariateError(f"{remark}; check its unit")
    return values, remark


def _screen_levels(spec: CovariateSpec, codes: Floats, training_mask: Bools) -> tuple[Floats, str]:
    """Treat a level that no cell of `training_mask`, shape (days, slots), has as missing."""
    if (level_count := len(np.unique(codes[training_mask & ~np.isnan(codes)]))) > MAX_LEVELS:
        raise _UnusableCovariateError(f"has {level_count} levels, and the limit is {MAX_LEVELS}")
    labels, unseen_mask = find_unseen_levels(spec, codes, training_mask)
    if not labels:
        return codes, ""
    remark = f"is {', '.join(map(repr, labels))} on the forecast day, a level not seen in training"
    codes = np.vstack([codes[:-1], np.where(unseen_mask, np.nan, codes[-1])])
    if np.isnan(codes[-1]).mean() > MAX_MISSING_SHARE:
        raise _UnusableCovariateError(remark)
    return codes, f"{remark}; those intervals count as missing"


def _detect_unit_change(spec: CovariateSpec, minima: Floats, maxima: Floats) -> Bools:
    """Return whether each day's level is too far from that of the last days in the first unit."""
    other_unit = np.zeros(len(minima), bool)
    if spec.unit_change_offset:
        levels, threshold = (minima + maxima) / 2, spec.unit_change_offset
    elif spec.unit_change_ratio:
        levels = np.log(np.where(maxima > 0, maxima, np.nan))
        threshold = np.log(spec.unit_change_ratio)
    else:
        return other_unit
    days = np.flatnonzero(~np.isnan(levels))
    if len(days) < MIN_REFERENCE_DAYS or np.ptp(levels[days]) < threshold:
        return other_unit
    changes = np.sort(np.abs(np.diff(levels[days])))
    threshold = max(
        threshold, USUAL_CHANGE_FACTOR * changes[int(USUAL_CHANGE_LEVEL * len(changes))]
    )
    reference, previous_day = float(np.median(levels[days[:MIN_REFERENCE_DAYS]])), int(days[0])
    for day, level in zip(days.tolist(), levels[days].tolist(), strict=True):
        if day - previous_day > MAX_LEVEL_GAP_DAYS:  # The season has changed during the gap.
            reference = level
        if abs(level - reference) > threshold:
            other_unit[day] = True
        else:
            reference += LEVEL_UPDATE_RATE * (level - reference)
        previous_day = day
    return other_unit
