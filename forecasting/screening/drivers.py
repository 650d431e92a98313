"""Checks that apply only to drivers: copies of the load, unseen levels, and steps."""

import numpy as np
import pandas as pd
from scipy.ndimage import binary_dilation

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.covariates import CovariateSpec
from forecasting.core.drivers import encode_level, is_driver
from forecasting.core.snapshot import Snapshot

COPY_WINDOW_DAYS, MIN_COPY_DAYS = 60, 2
MIN_COPY_VALUES = 25  # A plan with fewer distinct values cannot follow a meter's noise.

# A forecast or a cause of the load errs for hours at a time. A copy errs not at all, or by noise.
EXACT_COPY_CORRELATION, NOISY_COPY_CORRELATION = 0.998, 0.97
MAX_NOISE_AUTOCORRELATION = 0.2

# In standard deviations of the driver: its jump between cells, and between the days on each side.
MIN_STEP_JUMP, MIN_STEP_SIZE = 0.5, 1.0
STEP_TOLERANCE_HOURS = 1


def describe_load_copy(snapshot: Snapshot, name: str) -> str:
    """Return the evidence that the driver `name` is the load itself; "" if there is none.

    The latest readings are compared as measured, and by rank, which covers any monotone rescaling.
    """
    cells, load = snapshot.reading_cells, snapshot.readings.load
    values = snapshot.covariates[name].ravel()[cells]
    pairs = np.array([values, load])[:, ~np.isnan(values + snapshot.load.ravel()[cells] + load)]
    pairs = pairs[:, -COPY_WINDOW_DAYS * snapshot.slot_count :]
    if (
        snapshot.covariate_specs[name].is_categorical
        or pairs.shape[1] < MIN_COPY_DAYS * snapshot.slot_count
        or min(len(np.unique(row)) for row in pairs) < MIN_COPY_VALUES
    ):
        return ""
    for driver, response in (pairs, pd.DataFrame(pairs).rank(axis=1).to_numpy()):
        correlation = float(np.corrcoef(driver, response)[0, 1])
        residuals = driver / driver.std() - correlation * response / response.std()
        if abs(correlation) > EXACT_COPY_CORRELATION or (
            abs(correlation) > NOISY_COPY_CORRELATION
            and np.corrcoef(residuals[1:], residuals[:-1])[0, 1] < MAX_NOISE_AUTOCORRELATION
        ):
            return (
                f"is evidently the load itself (correlation {correlation:.4f}), which is not "
                "known in advance"
            )
    return ""


def find_driver_steps(snapshot: Snapshot) -> Ints:
    """Return the cells near which a driver changes abruptly and stays changed for a day.

    A step of the load there, as in a planned shutdown, is the driver's effect and no level shift.
    """
    slot_count, step_mask = snapshot.slot_count, np.zeros(snapshot.load.size, bool)
    for name in filter(is_driver, snapshot.available_covariates):
        values = pd.Series(snapshot.covariates[name].ravel())
        if snapshot.covariate_specs[name].is_categorical:
            has_jump = values.diff().abs() > 0
            is_changed = (values.diff(slot_count).abs() > 0).rolling(slot_count).mean() > 0.5
        elif describe_load_copy(snapshot, name):
            continue
        else:
            has_jump = values.diff().abs() > MIN_STEP_JUMP * values.std()
            changes = values.diff(slot_count).rolling(slot_count).mean()
            is_changed = changes.abs() > MIN_STEP_SIZE * values.std()
        step_mask |= (has_jump & is_changed.shift(1 - slot_count, fill_value=False)).to_numpy()
    if step_mask.any():
        step_mask = binary_dilation(step_mask, iterations=STEP_TOLERANCE_HOURS * slot_count // 24)
    return np.flatnonzero(step_mask)


def find_unseen_levels(
    spec: CovariateSpec, values: Floats, training_mask: Bools
) -> tuple[list[str], Bools]:
    """Find the forecast day's levels that occur in none of the training cells.

    Args:
        spec: Of a categorical driver.
        values: Its codes, shape (days, slots).
        training_mask: The cells that have load, of the same shape.

    Returns:
        Their labels, and the slots that have them, shape (slots,).
    """
    unseen_mask = ~np.isin(values[-1], values[training_mask]) & ~np.isnan(values[-1])
    codes = set(values[-1, unseen_mask].tolist())
    return [label for label in spec.levels if encode_level(label) in codes], unseen_mask
