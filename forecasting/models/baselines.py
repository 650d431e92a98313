"""Forecasts from past load alone: the benchmarks for other models, and their last fallback.

A rule gives a point forecast for any day from the load known at that day's cutoff. Its own past
errors then give the distribution, so each is calibrated for its lead.

The daily peak and trough are forecast by the same rule from past peaks and troughs. The maximum of
a path would count the load's noise twice: once in the point forecast, and once in the errors.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr, stdtrit

from forecasting.core.arrays import Floats
from forecasting.core.calendar import is_day_off
from forecasting.core.errors import FitError
from forecasting.core.peaks import find_daily_peaks
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import (
    compute_slot_ewma,
    fill_missing,
    interpolate_periodic,
    shift_rows,
)
from forecasting.features.lags import LagSelector
from forecasting.models.protocols import Forecaster, check_feature_version
from forecasting.predictive.copula import (
    build_prior_correlation,
    fit_correlation,
    select_interval_correlation,
)
from forecasting.predictive.forecast import FeederForecast, PeakPrediction
from forecasting.predictive.quantiles import NORMAL_SCORE_GRID, QuantileCurves, interpolate_rows

FEATURE_VERSION = 1
MIN_TRAINING_DAYS, MAX_TRAINING_DAYS = 3, 365
JULIAN_YEAR_DAYS = 365.25

ANALOGUE_LAG_DAYS = (1, 2, 3, 4, 5, 6, 7, 14, 21, 28, 35, 42)
MAX_ANALOGUE_SCORE = 2  # Twelve values cannot give quantiles beyond it.

# Round values for the weights of earlier days.
RECENT_HALF_LIFE_DAYS, SEASONAL_HALF_WIDTH_DAYS = 3, 10
OTHER_DAY_TYPE_WEIGHT, SAME_WEEKDAY_WEIGHT = 0.1, 2.0

# Round values for the priors of the error distribution.
SCALE_PRIOR_DAYS, SHAPE_PRIOR_DAYS = 3, 20
MIN_RELATIVE_SCALE = 1e-6
STUDENT_DF_BOUNDS = (2.5, 6)
MAX_EMPIRICAL_SCORE = 2.5


@dataclass(frozen=True, kw_only=True)
class BaselineForecaster:
    """A rule and the distribution of its past errors.

    Attributes:
        rule: A key of `BASELINE_RULES`.
        error_scale: The mean absolute error in each slot, in the load's unit; shape (slots,).
        error_quantiles: Of error / `error_scale`, at `NORMAL_SCORE_GRID`.
        correlation: Of the errors' normal scores, shape (slots, slots); None for the prior.
        peak: The same rule for the daily maximum; None with too few complete days.
        trough: The same rule for the daily maximum of the negated load.
    """

    rule: str
    error_scale: Floats
    error_quantiles: Floats
    correlation: Floats | None = None
    peak: BaselineForecaster | None = None
    trough: BaselineForecaster | None = None
    feature_version: int = FEATURE_VERSION

    @property
    def required_covariates(self) -> tuple[str, ...]:
        """None."""
        return ()

    def predict(self, snapshot: Snapshot) -> FeederForecast:
        """Forecast the target times of `snapshot`; see `Forecaster.predict`."""
        check_feature_version(self, FEATURE_VERSION)
        slots, correlation = snapshot.target_slots, self.correlation
        if correlation is None:
            correlation = build_prior_correlation(snapshot.slot_count)
        forecast = FeederForecast(
            times=snapshot.target_times,
            marginals=QuantileCurves(self.compute_quantiles(snapshot))[slots],
            correlation=select_interval_correlation(correlation, slots),
        )
        if not (self.peak and self.trough and _has_recent_peaks(snapshot)):
            return forecast
        size = QuantileCurves(self.peak.compute_quantiles(_reduce_to_peaks(snapshot, 1)))
        trough = -self.trough.compute_quantiles(_reduce_to_peaks(snapshot, -1))[:, ::-1]
        peak = PeakPrediction(size=size, time=np.zeros(len(slots)), time_weight=0.0)
        return replace(forecast, direct_peak=peak, direct_trough=QuantileCurves(trough))

    def compute_quantiles(self, snapshot: Snapshot) -> Floats:
        """Return the forecast day's load at `NORMAL_SCORE_GRID`, shape (slots, grid points)."""
        rule = BASELINE_RULES[self.rule]
        location = rule.predict_location(snapshot, 1)[0]
        if np.isnan(location).all():
            raise FitError("There are no readings to forecast from.")
        errors = self.error_scale[:, None] * self.error_quantiles
        return rule.refine_quantiles(snapshot, interpolate_periodic(location)[:, None] + errors)


@dataclass(frozen=True)
class BaselineEstimator:
    """Learns the errors that `rule`, a key of `BASELINE_RULES`, made over the last year."""

    rule: str
    feature_version = FEATURE_VERSION

    def select_covariates(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return no covariate."""
        return ()

    def fit(
        self, snapshot: Snapshot, *, warm_start: Forecaster | None = None
    ) -> BaselineForecaster:
        """Fit to the history in `snapshot`; see `Estimator.fit`. `warm_start` is not used."""
        forecaster = self._fit_errors(snapshot)
        with suppress(FitError):  # With too few complete days, paths give the peak and the trough.
            peak, trough = (self._fit_errors(_reduce_to_peaks(snapshot, sign)) for sign in (1, -1))
            forecaster = replace(forecaster, peak=peak, trough=trough)
        return forecaster

    def _fit_errors(self, snapshot: Snapshot) -> BaselineForecaster:
        load = snapshot.load
        observed_days = np.flatnonzero(~np.isnan(load).all(axis=1))
        if len(observed_days) < MIN_TRAINING_DAYS:
            raise FitError(
                f"A forecast needs {MIN_TRAINING_DAYS} days of readings, not {len(observed_days)}."
            )
        day_count = len(load) - observed_days[-MAX_TRAINING_DAYS:][0]
        errors = load[-day_count:] - BASELINE_RULES[self.rule].predict_location(snapshot, day_count)
        if (~np.isnan(errors)).any(axis=1).sum() < MIN_TRAINING_DAYS - 1:
            # The history is shorter than the lead, so only day-to-day differences are available.
            errors = np.sqrt(2) * (load - _select_last_readings(LagSelector(0), load))
        errors = errors[~np.isnan(errors).all(axis=1)]
        if not errors.size:
            raise FitError("No time of day has been read twice.")
        scale = _estimate_error_scale(errors, float(np.nanmean(np.abs(load))))
        # Errors are correlated within a day, and over several days when the lead is long.
        effective_days = len(errors) / (1 + snapshot.lead_slots / snapshot.slot_count)
        quantiles = estimate_error_quantiles(errors / scale, effective_days)
        scores = interpolate_rows(errors / scale, quantiles, NORMAL_SCORE_GRID)
        return BaselineForecaster(
            rule=self.rule,
            error_scale=scale,
            error_quantiles=quantiles,
            correlation=fit_correlation(scores, np.ones(len(scores))),
        )


def _reduce_to_peaks(snapshot: Snapshot, sign: int) -> Snapshot:
    """Return `snapshot` with one slot a day, which holds the daily maximum of `sign * load`."""
    peaks = find_daily_peaks(sign * snapshot.load)[0][:, None]
    lead_days = -(-snapshot.lead_slots // snapshot.slot_count)
    return replace(snapshot, load=peaks, covariates={}, lead_slots=lead_days)


def _has_recent_peaks(snapshot: Snapshot) -> bool:
    """Return whether enough of the last 7 days with readings are complete to forecast a peak."""
    latest = snapshot.load[~np.isnan(snapshot.load).all(axis=1)][-7:]
    return bool(np.isfinite(find_daily_peaks(latest)[0]).sum() >= MIN_TRAINING_DAYS)


def _estimate_error_scale(errors: Floats, mean_absolute_load: float) -> Floats:
    """Return each slot's mean absolute error, shrunk towards its neighbours' and the day's."""
    observed_mask, sizes = ~np.isnan(errors), fill_missing(np.abs(errors), 0.0)
    floor = max(MIN_RELATIVE_SCALE * mean_absolute_load, np.finfo(float).tiny)
    prior = max(sizes.sum() / observed_mask.sum(), floor)
    counts = observed_mask.sum(axis=0) + SCALE_PRIOR_DAYS
    scale = (sizes.sum(axis=0) + SCALE_PRIOR_DAYS * prior) / counts
    return np.asarray(gaussian_filter1d(scale, len(scale) / 24, mode="wrap"))


def estimate_error_quantiles(errors: Floats, effective_days: float) -> Floats:
    """Return quantiles at `NORMAL_SCORE_GRID`: empirical ones, shrunk towards a Student t.

    Args:
        errors: Of any shape, with a mean absolute value of about 1; NaN where missing.
        effective_days: The number of independent days that they are worth; 0 if there are none.
    """
    grid = NORMAL_SCORE_GRID
    student = stdtrit(np.clip(effective_days + 1, *STUDENT_DF_BOUNDS), ndtr(grid))
    if not effective_days:
        return np.asarray(student)
    body = np.clip(grid, -MAX_EMPIRICAL_SCORE, MAX_EMPIRICAL_SCORE)
    empirical = np.nanquantile(errors, ndtr(body)) + student - np.interp(body, grid, student)
    weight = effective_days / (effective_days + SHAPE_PRIOR_DAYS)
    return np.asarray(weight * empirical + (1 - weight) * student)


def _select_last_readings(lags: LagSelector, load: Floats) -> Floats:
    """Return each slot's latest reading, however old."""
    return lags.select_same_slot(compute_slot_ewma(load, half_life_days=1e-3))


def _predict_last_week(snapshot: Snapshot, day_count: int) -> Floats:
    lags, load = LagSelector(snapshot.lead_slots), snapshot.load
    return fill_missing(lags.select_same_weekday(load), _select_last_readings(lags, load))[
        -day_count:
    ]


def _predict_weighted_mean(
    weight_by_age: Callable[[Floats], Floats], snapshot: Snapshot, day_count: int
) -> Floats:
    """Average the earlier days, weighted by their age, their day type and their weekday."""
    days = np.arange(len(snapshot.dates))
    weekday, day_off = days % 7, is_day_off(snapshot.day_flags[:-1])
    ages = np.maximum(days[-day_count:, None] - days, 0)
    weights = weight_by_age(days.astype(float))[ages]
    weights *= np.where(day_off[-day_count:, None] == day_off, 1.0, OTHER_DAY_TYPE_WEIGHT)
    weights *= np.where(weekday[-day_count:, None] == weekday, SAME_WEEKDAY_WEIGHT, 1.0)

    def average_days(load: Floats, lead_days: int) -> Floats:
        available = weights * (ages > lead_days)
        totals = available @ ~np.isnan(load)
        return np.asarray(
            available @ fill_missing(load, 0.0) / np.where(totals > 0, totals, np.nan)
        )

    lead_days, remainder = divmod(snapshot.lead_slots, snapshot.slot_count)
    early, late = np.split(snapshot.load, [snapshot.slot_count - remainder], axis=1)
    return np.hstack([average_days(early, lead_days), average_days(late, lead_days + 1)])


def _weight_by_recency(age_days: Floats) -> Floats:
    return np.asarray(0.5 ** (age_days / RECENT_HALF_LIFE_DAYS))


def _weight_by_season(age_days: Floats) -> Floats:
    years = age_days / JULIAN_YEAR_DAYS
    distance_days = JULIAN_YEAR_DAYS * np.abs(years - np.round(years))
    return np.asarray(0.5 ** (distance_days / SEASONAL_HALF_WIDTH_DAYS + years))


def _apply_analogue_quantiles(snapshot: Snapshot, quantiles: Floats) -> Floats:
    """Replace the body of `quantiles` by that of each slot's readings at `ANALOGUE_LAG_DAYS`."""
    recent_load = snapshot.load[-max(ANALOGUE_LAG_DAYS) - 1 :]
    analogues = np.array([shift_rows(recent_load, lag)[-1] for lag in ANALOGUE_LAG_DAYS])
    mask = (~np.isnan(analogues)).sum(axis=0) >= MIN_TRAINING_DAYS
    body = np.clip(NORMAL_SCORE_GRID, -MAX_ANALOGUE_SCORE, MAX_ANALOGUE_SCORE)
    result = quantiles.copy()
    if mask.any():
        tails = (quantiles - quantiles[:, np.searchsorted(NORMAL_SCORE_GRID, body)])[mask]
        result[mask] = np.nanquantile(analogues[:, mask], ndtr(body), axis=0).T + tails
    return result


@dataclass(frozen=True)
class BaselineRule:
    """How a baseline forecasts.

    Attributes:
        predict_location: Gives the point forecasts of a snapshot's last days, shape (days, slots).
        refine_quantiles: Adjusts the forecast day's quantiles, shape (slots, grid points).
    """

    predict_location: Callable[[Snapshot, int], Floats]
    refine_quantiles: Callable[[Snapshot, Floats], Floats] = lambda _, quantiles: quantiles


BASELINE_RULES = frozendict(
    naive=BaselineRule(_predict_last_week),
    analogue=BaselineRule(_predict_last_week, _apply_analogue_quantiles),
    recent=BaselineRule(partial(_predict_weighted_mean, _weight_by_recency)),
    climatology=BaselineRule(partial(_predict_weighted_mean, _weight_by_season)),
)
