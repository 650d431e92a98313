"""One-dimensional arrays on a regular grid, with NaN for missing values."""

import numpy as np

from forecasting.core.arrays import Floats, Ints
from forecasting.core.covariates import CovariateKind

FULL_TURN_DEGREES = 360.0


def average_by_cell(
    cells: Ints, values: Floats, size: int, *, kind: CovariateKind = "numeric"
) -> Floats:
    """Return the mean of the `values` in each cell, shape (size,); NaN where a cell has none.

    Args:
        cells: The index of each value, from 0 to `size - 1`.
        values: NaNs are skipped.
        size: The number of cells.
        kind: If "circular", the mean of 350 and 10 is 0. If "categorical", a cell takes the first
            of its values.
    """
    observed_mask = ~np.isnan(values)
    cells, values = cells[observed_mask], values[observed_mask]
    counts = np.bincount(cells, minlength=size)
    means = np.full(size, np.nan)
    means[cells] = values
    shared_mask = counts[cells] > 1
    cells, values = cells[shared_mask], values[shared_mask]
    if kind == "categorical":
        cells, first_indices = np.unique(cells, return_index=True)
        means[cells] = values[first_indices]
    elif kind == "circular":
        sines, cosines = (np.bincount(cells, f(np.radians(values))) for f in (np.sin, np.cos))
        means[cells] = np.degrees(np.arctan2(sines[cells], cosines[cells])) % FULL_TURN_DEGREES
    else:
        means[cells] = np.bincount(cells, values)[cells] / counts[cells]
    return means


def slice_padded(values: Floats, start: int, stop: int) -> Floats:
    """Return a copy of `values[start:stop]`, with NaN where that range lies outside the array."""
    result = np.full(stop - start, np.nan)
    lower, upper = max(start, 0), min(stop, len(values))
    if lower < upper:
        result[lower - start : upper - start] = values[lower:upper]
    return result


def interpolate_gaps(
    values: Floats, max_gap_cells: int, *, kind: CovariateKind = "numeric"
) -> Floats:
    """Return `values` with interior gaps of at most `max_gap_cells` interpolated linearly.

    Of `kind` "circular", the values are degrees, and are interpolated along the shorter arc. Of
    `kind` "categorical", a gap takes the value before it.
    """
    circular = kind == "circular"
    missing_mask = np.isnan(values)
    observed, missing = np.flatnonzero(~missing_mask), np.flatnonzero(missing_mask)
    following = np.searchsorted(observed, missing)
    is_interior = (following > 0) & (following < len(observed))
    missing, following = missing[is_interior], following[is_interior]
    before, after = observed[following - 1], observed[following]
    change = values[after] - values[before]
    if kind == "categorical":
        change = np.zeros_like(change)
    elif circular:
        change = (change + FULL_TURN_DEGREES / 2) % FULL_TURN_DEGREES - FULL_TURN_DEGREES / 2
    line = values[before] + change * (missing - before) / (after - before)
    result, is_short = values.copy(), after - before - 1 <= max_gap_cells
    result[missing[is_short]] = line[is_short] % FULL_TURN_DEGREES if circular else line[is_short]
    return result
