"""Detect level shifts, such as load transfers between feeders, and adjust the history for them.

Weather, shop closures and plant shutdowns also change the daily level. A level shift differs in
that it is abrupt, persists at every time of day, and is rare in the feeder's history.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import percentile_filter

from forecasting.core.arrays import Floats
from forecasting.screening.meter import approximate_quantile

# Heuristic values; benchmarks/faults.py measures their effect.
MIN_RELATIVE_STEP = 0.28  # Of the level. The models adapt to a smaller step without adjustment.
MIN_JUMP_RATIO = 4  # Of the jump at a step to the 90th percentile of changes.
MIN_HISTORY_DAYS = 14
MAX_REVERSAL_DAYS = 28
REFERENCE_DAYS = 91
SHIFTED_FRACTION = 0.35  # Of the step: a reading beyond this is at the new level.
MIN_CONSISTENT_SHARE = 0.9  # Of the readings on each side of a step.
MAX_PRECEDENT_SHARE = 0.02  # Of earlier readings that deviate by more than the step.
UNIT_JUMP_RATIO = 5  # Of the first reading in a new unit to the previous maximum.
UNIT_LEVEL_RATIO = 30  # Of the first day's median in a new unit to the previous week's mean.

type _Step = tuple[int, int | None]  # The flat indices of a step and of its reversal, if any.


@dataclass(frozen=True, order=True, kw_only=True)
class LevelShift:
    """A change of the load to `factor * load + offset`.

    Attributes:
        index: The flat (day, slot) index of the first reading at the new level.
        factor: Dimensionless.
        offset: In the unit of the load.
    """

    index: int
    factor: float = 1.0
    offset: float = 0.0


def adjust_level_shifts(
    load: Floats, announced_indices: Iterable[int] = (), exempt_indices: Container[int] = ()
) -> tuple[Floats, list[LevelShift]]:
    """Detect level shifts and bring the history to the latest level.

    Args:
        load: Shape (days, slots), with NaN for gaps and future intervals. It is not modified.
        announced_indices: Flat indices of known shifts, which are applied regardless of their size.
        exempt_indices: Flat indices at which a detected step is ignored.

    Returns:
        The adjusted load, of the same shape, and the shifts in time order.
    """
    load, shifts = load.copy(), []

    def apply_shift(shift: LevelShift) -> None:
        history = load.reshape(-1)[: shift.index]
        history[:] = shift.factor * history + shift.offset
        shifts.append(shift)

    if unit_change := _find_unit_change(load):
        apply_shift(unit_change)
    for index in sorted(set(announced_indices)):
        apply_shift(_estimate_shift(load, index))
    day = MIN_HISTORY_DAYS
    while step := _find_next_step(load, day):
        index, reversal = step
        day = (reversal or index) // load.shape[1] + 1
        if index in exempt_indices:
            continue
        apply_shift(shift := _estimate_shift(load, index))
        if reversal is not None:  # The exact inverse leaves the earlier load unchanged.
            apply_shift(LevelShift(index=reversal, factor=1 / shift.factor, offset=-shift.offset))
    return load, sorted(shifts)


def _find_unit_change(load: Floats) -> LevelShift | None:
    """Find a persistent rise far above all earlier load, and round it to a power of ten."""
    magnitudes, slot_count = np.abs(load).ravel(), load.shape[1]
    previous_max = np.fmax.accumulate(magnitudes)[:-1]
    is_jump = (magnitudes[1:] > UNIT_JUMP_RATIO * previous_max) & (previous_max > 0)
    for index in 1 + np.flatnonzero(is_jump):
        before, after = (part[~np.isnan(part)] for part in np.split(magnitudes, [index]))
        before, after = before[-7 * slot_count :], after[:slot_count]
        has_enough_data = len(before) >= 3 * slot_count and len(after) == slot_count
        if has_enough_data and np.median(after) > UNIT_LEVEL_RATIO * before.mean():
            exponent = round(float(np.log10(after.mean() / before.mean())))
            return LevelShift(index=int(index), factor=10.0**exponent)
    return None


def _find_next_step(load: Floats, first_day: int) -> _Step | None:
    """Find the first step on or after `first_day`."""
    if len(load) <= first_day:
        return None
    skipped_days = max(first_day - REFERENCE_DAYS - 7, 0)
    residuals = load[skipped_days:] - _average_previous_week(load[skipped_days:])
    deviations = np.abs(_average_observed(residuals, axis=1))
    if np.isnan(deviations).all():
        return None
    deviations[np.isnan(deviations)] = np.nanmean(deviations)
    baseline = percentile_filter(deviations, 85, REFERENCE_DAYS, origin=REFERENCE_DAYS // 2)
    # A cheap prefilter: the day or an adjacent one has a jump, or a gap that could contain one.
    jumps = np.abs(np.diff(residuals.ravel(), prepend=0))
    is_small = jumps <= 0.75 * MIN_JUMP_RATIO * approximate_quantile(jumps, 0.9)
    has_jump = ~is_small.reshape(residuals.shape).all(axis=1)
    is_candidate = np.convolve(has_jump, np.ones(3), "same") > 0
    for row in 1 + np.flatnonzero(is_candidate[1:] & (deviations[1:] > 1.6 * baseline[:-1])):
        if skipped_days + row >= first_day:
            reference = residuals[max(row - REFERENCE_DAYS, 0) : row - 1]
            step = _locate_step(load, int(skipped_days + row), 2 * baseline[row - 1], reference)
            if step and step[0] >= first_day * load.shape[1]:
                return step
    return None


def _locate_step(load: Floats, day: int, min_size: float, reference: Floats) -> _Step | None:
    """Find a step larger than `min_size` on `day` or the day before.

    `reference` holds earlier days' residuals from their previous week, shape (days, slots).
    """
    slot_count, flat_load = load.shape[1], load.ravel()
    # Skipping missing readings detects a step that occurred during a gap.
    start, stop = max(day - 9, 0) * slot_count, (day + MAX_REVERSAL_DAYS) * slot_count
    indices = start + np.flatnonzero(~np.isnan(flat_load[start:stop]))
    indices = indices[max(np.searchsorted(indices, day * slot_count) - 2 * slot_count, 0) :]
    first_day = indices[0] // slot_count
    profile = _average_observed(load[max(first_day - 6, 0) : first_day + 1], axis=0)
    residuals = flat_load[indices] - profile[indices % slot_count]
    indices, residuals = indices[~np.isnan(residuals)], residuals[~np.isnan(residuals)]
    if len(residuals) < 3 * slot_count // 2:
        return None

    split = _find_mean_change(residuals[: 7 * slot_count // 2])
    before, after = residuals[max(split - slot_count, 0) : split], residuals[split:][:slot_count]
    base, size = before.mean(), after.mean() - before.mean()
    is_step = (
        abs(size) > max(min_size, MIN_RELATIVE_STEP * np.nanmean(np.abs(profile)))
        # Underforecasting misses overloads, so a fall must persist twice as long as a rise.
        and len(after) >= (slot_count // 2 if size > 0 else slot_count)
        and np.mean((after - base) / size > SHIFTED_FRACTION) >= MIN_CONSISTENT_SHARE
        and np.mean(np.abs(before - base) < 0.5 * abs(size)) >= MIN_CONSISTENT_SHARE
        and np.mean(reference / size > 1) < MAX_PRECEDENT_SHARE
        and _is_abrupt(np.sign(size) * residuals[max(split - 2, 0) : split + 2], reference)
    )
    if not is_step:
        return None
    reversal = _find_reversal((residuals[split:] - base) / size, slot_count // 2)
    return int(indices[split]), None if reversal is None else int(indices[split + reversal])


def _is_abrupt(residuals: Floats, reference: Floats) -> bool:
    """Test whether `residuals` has a rise far larger than the changes in `reference`."""
    large_change = approximate_quantile(np.abs(np.diff(reference)).ravel(), 0.9)
    return bool(np.diff(residuals).max() > MIN_JUMP_RATIO * large_change)


def _find_reversal(step_fractions: Floats, window: int) -> int | None:
    """Find the index from which the load is at its previous level for `window` readings."""
    unshifted_counts = np.convolve(step_fractions < SHIFTED_FRACTION, np.ones(window), "valid")
    is_reversed = unshifted_counts >= MIN_CONSISTENT_SHARE * window
    if not is_reversed.any():
        return None
    return _find_mean_change(step_fractions[: is_reversed.argmax() + window])


def _find_mean_change(values: Floats) -> int:
    """Find the least-squares change point between two constant means."""
    left_counts = np.arange(1, len(values))
    gains = np.cumsum(values - values.mean())[:-1] ** 2 / (left_counts * left_counts[::-1])
    return int(gains.argmax()) + 1


def _estimate_shift(load: Floats, index: int) -> LevelShift:
    """Compare the readings on each side of `index`, relative to the previous four weeks.

    Load of one sign gets a factor; net load, whose mean may be zero, gets an offset. A long window
    is biased by weather and a short one is noisy, so the estimate is the median over three.
    """
    flat_load, slot_count = load.ravel(), load.shape[1]
    observed = np.flatnonzero(~np.isnan(flat_load))
    before, after = np.split(observed, [np.searchsorted(observed, index)])
    sides = []
    for indices in (before[::-1][:slot_count], after[:slot_count]):
        lagged = indices - 7 * slot_count * np.arange(1, 5)[:, None]
        is_usable = (lagged >= 0) & (lagged < index)
        history = np.where(is_usable, flat_load.take(lagged, mode="clip"), np.nan)
        pairs = np.array([flat_load[indices], _average_observed(history, axis=0)])
        sides.append(pairs[:, ~np.isnan(pairs[1])])
    windows = (slot_count // 8, slot_count // 3, slot_count)
    if min(side.shape[1] for side in sides) < windows[0]:
        return LevelShift(index=index)
    (old, old_expected), (new, new_expected) = (
        np.transpose([side[:, :window].mean(axis=1) for window in windows]) for side in sides
    )
    if abs(np.sign(np.hstack(sides)).mean()) == 1:
        factors = new / new_expected / (old / old_expected)
        return LevelShift(index=index, factor=float(np.median(factors)))
    offsets = new - new_expected - (old - old_expected)
    return LevelShift(index=index, offset=float(np.median(offsets)))


def _average_observed(values: Floats, axis: int) -> Floats:
    """Compute `np.nanmean` without its warning for an empty slice."""
    is_observed = ~np.isnan(values)
    totals, counts = np.where(is_observed, values, 0).sum(axis=axis), is_observed.sum(axis=axis)
    return np.asarray(totals / np.where(counts, counts, np.nan))


def _average_previous_week(load: Floats) -> Floats:
    """Average each slot over the seven days before each day; shape (days, slots)."""
    is_observed = ~np.isnan(load)
    sums = np.zeros((2, len(load) + 8, load.shape[1]))
    sums[0, 8:], sums[1, 8:] = np.where(is_observed, load, 0), is_observed
    np.cumsum(sums, axis=1, out=sums)
    totals, counts = sums[:, 7:-1] - sums[:, :-8]
    return np.asarray(totals / np.where(counts, counts, np.nan))
