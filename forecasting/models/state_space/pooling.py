"""A new feeder's load as a weighted sum of established feeders' loads, plus a remainder.

A few days fix the weights. The donors' forecasts then supply what only a long history teaches: the
response to weather not yet seen, and the shapes of other days.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from forecasting.core.arrays import Floats
from forecasting.core.drivers import is_driver
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import average_by_hour, fill_missing
from forecasting.features.lags import LagSelector
from forecasting.models.averaging import compute_member_weights
from forecasting.models.state_space.regression import FILTER_PRIORS, DynamicRegression

POOL_DAYS = 70  # More than a new feeder's model reads, at any horizon.
DONOR_CONTEXT_DAYS = 366
MIN_DONOR_COVERAGE = 0.8

# Chosen on the development periods. The sum's prior odds against the feeder's own regression are
# even when it explains this share of the variance.
RIDGE_HOURS, EVEN_ODDS_SHARE = 24, 0.75
MIN_EXPLAINED_SHARE, MAX_EXPLAINED_SHARE = 0.6, 0.99

POOLED_ERROR_INFLATION = 0.12
"""The sum's weights are fitted on the days that measure its errors, so those are too small."""


def predict_donor(snapshot: Snapshot) -> Floats | None:
    """Return one row of `Snapshot.donors`; None unless its last `POOL_DAYS` have varying load."""
    snapshot = snapshot.select_last_days(DONOR_CONTEXT_DAYS)
    load = average_by_hour(snapshot.load)[-POOL_DAYS:]
    if (
        len(load) < POOL_DAYS
        or np.isfinite(load).mean() < MIN_DONOR_COVERAGE
        or not (deviation := np.nanstd(load))
    ):
        return None
    stages = DynamicRegression(snapshot, snapshot.available_covariates).predict_stages()
    lags = LagSelector(snapshot.lead_slots)
    weights = compute_member_weights(snapshot.load - stages[:, -1], FILTER_PRIORS, lags)
    calendar, _, profile, location = map(average_by_hour, (stages * weights[:, None]).sum(axis=0))
    # A donor's drivers count as weather, since the new feeder may have none.
    hourly = np.array([calendar, profile, profile, location])[:, -POOL_DAYS:]
    return np.asarray(np.concatenate([hourly, [fill_missing(load, hourly[-1])]]) / deviation)


def predict_pooled_stages(
    snapshot: Snapshot, covariate_names: tuple[str, ...]
) -> tuple[Floats, float] | None:
    """Return stages as `DynamicRegression.predict_stages` does, and their prior odds.

    Args:
        snapshot: Of a new feeder, with at most `POOL_DAYS` days.
        covariate_names: Its model's. The remainder is regressed on the drivers among them.

    Returns:
        None if there are no donors, or they explain too little of the load.
    """
    if snapshot.donors is None or len(snapshot.load) > snapshot.donors.shape[2]:
        return None
    donors, load = snapshot.donors[:, :, -len(snapshot.load) :], average_by_hour(snapshot.load)
    mask, donor_count = ~np.isnan(load), len(donors)
    columns, target = donors[:, -1, mask].T, load[mask] - load[mask].mean()
    columns = columns - columns.mean(axis=0)
    penalty = np.sqrt(RIDGE_HOURS) * np.eye(donor_count)
    weights = nnls(np.r_[columns, penalty], np.r_[target, np.zeros(donor_count)])[0]
    if not (fitted := columns @ weights).any():
        return None
    # The penalty spreads the weights over similar donors, and should not shrink their sum.
    gain = fitted @ target / (fitted @ fitted)
    share = min(gain * (fitted @ target) / (target @ target), MAX_EXPLAINED_SHARE)
    if share < MIN_EXPLAINED_SHARE:
        return None
    odds = (share / (1 - share) * (1 - EVEN_ODDS_SHARE) / EVEN_ODDS_SHARE) ** 2

    total = np.tensordot(gain * weights, donors, 1).repeat(snapshot.slot_count // 24, axis=-1)
    remainder = replace(snapshot, load=snapshot.load - total[-1])
    regression = DynamicRegression(remainder, filter(is_driver, covariate_names))
    return regression.predict_stages() + total[:-1], float(odds)
