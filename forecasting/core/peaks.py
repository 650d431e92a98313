"""The definition of a day's peak."""

import numpy as np

from forecasting.core.arrays import Floats, Ints


def find_daily_peaks(load: Floats) -> tuple[Floats, Ints]:
    """Return each day's highest load and its slot, both of shape (days,).

    A tie goes to the earliest slot. A day that lacks more than an hour of readings may have lost
    its peak: its size is NaN and its slot -1. The hour that spring skips is within that allowance.

    Args:
        load: Shape (days, slots); NaN where missing.
    """
    missing_mask = np.isnan(load)
    is_complete = missing_mask.sum(axis=1) <= load.shape[1] // 24
    candidates = np.where(missing_mask, -np.inf, load)
    sizes, slots = candidates.max(axis=1), candidates.argmax(axis=1)
    return np.where(is_complete, sizes, np.nan), np.where(is_complete, slots, -1)
