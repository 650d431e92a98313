"""Online weights for the point forecasts of several members."""

import numpy as np
from numpy.typing import ArrayLike

from forecasting.core.arrays import Floats
from forecasting.features.arrays import (
    compute_slot_ewma,
    compute_time_ewma,
    fill_missing,
    smooth_slots,
)
from forecasting.features.lags import LagSelector

# The exponents of three means of a member's absolute error, chosen on the development periods.
DAY_HALF_LIFE_HOURS, DAY_EXPONENT = 24, -2.4
LONG_HALF_LIFE_HOURS, LONG_EXPONENT = 240, -1.2
SLOT_HALF_LIFE_DAYS, SLOT_BANDWIDTH_HOURS, SLOT_EXPONENT = 7, 2, -2.4
MIN_RELATIVE_ERROR = 1e-3


def compute_member_weights(errors: Floats, priors: ArrayLike, lags: LagSelector) -> Floats:
    """Return weights that fall with each member's recent errors, overall and in the same slot.

    Args:
        errors: Out of sample, shape (members, days, slots); NaN where there is no reading.
        priors: The weights for equal errors, shape (members,).
        lags: Limits each day's weights to the errors before its cutoff.

    Returns:
        The shape of `errors`. They sum to 1 over members.
    """

    def compute_relative_errors(means: list[Floats]) -> Floats:
        stacked = np.array(means) + np.finfo(float).tiny
        return fill_missing(stacked / stacked.mean(axis=0), 1.0).clip(MIN_RELATIVE_ERROR)

    sizes, weights = np.abs(errors), np.reshape(priors, (-1, 1, 1))
    for hours, exponent in (
        (DAY_HALF_LIFE_HOURS, DAY_EXPONENT),
        (LONG_HALF_LIFE_HOURS, LONG_EXPONENT),
    ):
        means = [lags.select_latest(compute_time_ewma(size, hours)) for size in sizes]
        weights = weights * compute_relative_errors(means) ** exponent
    means = [lags.select_same_slot(compute_slot_ewma(size, SLOT_HALF_LIFE_DAYS)) for size in sizes]
    means = [smooth_slots(fill_missing(mean, 0.0), SLOT_BANDWIDTH_HOURS) for mean in means]
    weights = weights * compute_relative_errors(means) ** SLOT_EXPONENT
    return np.asarray(weights / weights.sum(axis=0))
