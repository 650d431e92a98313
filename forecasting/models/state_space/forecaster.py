"""The default model of a new feeder: the dynamic regression alone, calibrated on its own errors."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError
from forecasting.core.snapshot import Snapshot
from forecasting.features.lags import LagSelector
from forecasting.models.averaging import compute_member_weights
from forecasting.models.baselines import estimate_error_quantiles
from forecasting.models.components import split_median
from forecasting.models.protocols import check_feature_version
from forecasting.models.state_space.pooling import POOLED_ERROR_INFLATION, predict_pooled_stages
from forecasting.models.state_space.regression import FILTER_PRIORS, DynamicRegression
from forecasting.predictive.copula import (
    add_common_variance,
    fit_correlation,
    select_interval_correlation,
)
from forecasting.predictive.forecast import FeederForecast
from forecasting.predictive.quantiles import (
    MEDIAN_INDEX,
    NORMAL_SCORE_GRID,
    QuantileCurves,
    interpolate_rows,
)

FEATURE_VERSION = 1
MIN_HISTORY_DAYS, CONTEXT_DAYS = 3, 60

# The mean absolute error, in the filter's standard deviations, is shrunk towards its prior, and
# each slot's towards the day's.
PRIOR_ERROR_SCALE, PRIOR_DAYS, SLOT_PRIOR_DAYS = 0.9, 2, 6
ERROR_HALF_LIFE_DAYS = 10

# A scale that is estimated from few days is uncertain itself. These give 90% intervals their cover.
INFLATION_DAYS, INFLATION_OFFSET_DAYS = 1.7, 4


@dataclass(frozen=True, kw_only=True)
class StateSpaceForecaster:
    """Learns at each prediction from the snapshot, so it improves daily without a refit.

    Attributes:
        required_covariates: Those that it regresses on.
        is_nonnegative: Whether quantiles are clipped at zero, until a reading is negative.
    """

    required_covariates: tuple[str, ...]
    is_nonnegative: bool
    feature_version: int = FEATURE_VERSION

    def predict(self, snapshot: Snapshot) -> FeederForecast:
        """Forecast the target times of `snapshot`; see `Forecaster.predict`."""
        check_feature_version(self, FEATURE_VERSION)
        snapshot = snapshot.select_last_days(CONTEXT_DAYS + snapshot.lead_days)
        check_history(snapshot)
        regression = DynamicRegression(snapshot, self.required_covariates)
        stages, load = regression.predict_stages(), snapshot.load.copy()
        priors = FILTER_PRIORS
        if pooled := predict_pooled_stages(snapshot, self.required_covariates):
            stages, priors = np.concatenate([stages, pooled[0]]), np.r_[priors, pooled[1] * priors]
        # Before a whole day has been filtered, a prediction is only the prior.
        load[: (~np.isnan(load)).any(axis=1).argmax() + snapshot.lead_days + 2] = np.nan
        lags = LagSelector(snapshot.lead_slots)
        weights = compute_member_weights(load - stages[:, -1], priors, lags)
        *profiles, location = (stages * weights[:, None]).sum(axis=0)
        scale = regression.predict_scale(location)
        scale *= _estimate_scale_factors((load - location) / scale)
        errors = (load - location) / scale

        # Errors are correlated within a day, and over several days when the lead is long.
        lead_days = snapshot.lead_slots / snapshot.slot_count
        effective_days = float(np.isfinite(errors).mean(axis=1).sum() / (1 + lead_days))
        error_quantiles = estimate_error_quantiles(errors, effective_days)
        inflation = 1 + INFLATION_DAYS / (effective_days + INFLATION_OFFSET_DAYS)
        inflation *= 1 + POOLED_ERROR_INFLATION * weights[len(FILTER_PRIORS) :, -1].sum(0).mean()
        scores = interpolate_rows(errors, error_quantiles, NORMAL_SCORE_GRID)
        slots = snapshot.target_slots
        median = error_quantiles[MEDIAN_INDEX]
        inflated = median + inflation * (error_quantiles - median)
        values = location[-1, slots, None] + scale[-1, slots, None] * inflated
        values = values.clip(0) if self.is_nonnegative and np.nanmin(snapshot.load) >= 0 else values
        correlation = add_common_variance(fit_correlation(scores, np.ones(len(scores))), inflation)
        return FeederForecast(
            times=snapshot.target_times,
            marginals=QuantileCurves(values),
            correlation=select_interval_correlation(correlation, slots),
            components=split_median(
                values[:, MEDIAN_INDEX], np.array(profiles)[:, -1, slots], self.required_covariates
            ),
            recent_errors=errors,
        )


def check_history(snapshot: Snapshot) -> None:
    """Raise `FitError` unless `snapshot` has `MIN_HISTORY_DAYS` days with readings that vary."""
    observed_mask = ~np.isnan(snapshot.load)
    if (day_count := observed_mask.any(axis=1).sum()) < MIN_HISTORY_DAYS:
        raise FitError(f"A forecast needs {MIN_HISTORY_DAYS} days of readings, not {day_count}.")
    if np.ptp(observed_load := snapshot.load[observed_mask]) == 0:
        raise FitError(
            f"load must have nonzero variance; all {observed_load.size} "
            f"observations equal {observed_load[0]:g}."
        )


def _estimate_scale_factors(errors: Floats) -> Floats:
    """Return the recent mean of the absolute `errors`, shape (days, slots), for each slot."""
    age_days = np.arange(len(errors))[::-1, None]
    weights = 0.5 ** (age_days / ERROR_HALF_LIFE_DAYS) * np.isfinite(errors)
    totals, counts = np.nansum(weights * np.abs(errors), axis=0), weights.sum(axis=0)
    overall = (totals.mean() + PRIOR_DAYS * PRIOR_ERROR_SCALE) / (counts.mean() + PRIOR_DAYS)
    by_slot = (totals + SLOT_PRIOR_DAYS * overall) / (counts + SLOT_PRIOR_DAYS)
    return np.asarray(gaussian_filter1d(by_slot, len(by_slot) / 24, mode="wrap"))
