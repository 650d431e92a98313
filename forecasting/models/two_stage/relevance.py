"""The removal of drivers whose fitted effect the load does not follow from day to day.

Residuals persist for days, so the profile mistakes some of them for the effect of any slowly
varying column. Differences between days remove that persistence.
"""

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.drivers import is_driver
from forecasting.features.arrays import Features
from forecasting.features.drivers import split_driver_feature
from forecasting.regression.fit import Fit

MIN_T_STATISTIC = 2.0


def drop_irrelevant_drivers(fit: Fit, effects: Features, residuals: Floats) -> Fit:
    """Return the profile `fit` without the terms of each driver that fails the test.

    Args:
        fit: The profile's regression. It is not refitted.
        effects: From `decompose_profile`, each of shape (days, slots).
        residuals: From their sum, of the same shape; NaN outside the training cells.
    """
    irrelevant = {
        name for name in filter(is_driver, effects) if not _is_relevant(effects[name], residuals)
    }
    columns = [name for name in fit.columns if split_driver_feature(name)[0] in irrelevant]
    return fit.without(*columns) if columns else fit


def _is_relevant(effect: Floats, residuals: Floats) -> bool:
    """Test the slope of the partial residuals' changes on the effect's, with errors by day."""
    day_mask = ~np.isnan(residuals).all(axis=1)
    change, residual_change = (np.diff(values[day_mask], axis=0) for values in (effect, residuals))
    covariance = np.nansum(change * (change + residual_change))
    standard_error = np.linalg.norm(np.nansum(change * residual_change, axis=1))
    return bool(covariance > MIN_T_STATISTIC * standard_error)
