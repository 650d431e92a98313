"""Condition a day's forecast on the readings of that day, through its copula.

The constants were chosen on substations, homes and buildings, at five issue times.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular, toeplitz
from scipy.special import ndtr, ndtri, stdtrit

from forecasting.core.arrays import Bools, Floats
from forecasting.predictive.copula import build_stationary_correlation, normalize_covariance
from forecasting.predictive.forecast import FeederForecast, PeakPrediction
from forecasting.predictive.quantiles import MEDIAN_INDEX, NORMAL_SCORE_GRID, QuantileCurves

RECENT_LOAD_COMPONENT = "recent_load"

# Inverting a correlation amplifies its sampling error, so it is averaged with smoother ones: its
# own mean at each distance, and an autoregression.
STATIONARY_SHARE, AUTOREGRESSIVE_SHARE, AUTOREGRESSIVE_DECAY_HOURS = 0.5, 0.1, 4

MAX_READING_SCORE = 3.0
"""Scores are clipped here. The load beyond this quantile counts only if it persists."""

MAX_ATOM_PROBABILITY = 0.5
"""A reading that had a higher probability, such as zero lighting load at noon, has no score."""

OUTLIER_THRESHOLD = 2.0
"""In standard deviations of a score given the others. Beyond it, a reading loses weight."""

# Today's error variance is a decaying mean of the squared innovations, shrunk towards 1.
VARIANCE_PRIOR_WEIGHT, VARIANCE_DECAY_HOURS, MAX_SQUARED_INNOVATION = 2.0, 3.0, 9.0

# The shape of a score that the readings determine almost fully: a Student t, scaled to have
# `SHORT_LEAD_SPREAD` times the normal quantile at `SHAPE_MATCHING_LEVEL`.
SHORT_LEAD_DEGREES_OF_FREEDOM, SHORT_LEAD_SPREAD, SHAPE_MATCHING_LEVEL = 5, 0.87, 0.9

# The copula reverts to the prior, but a large, sustained departure may be a lasting step. Its size
# is the median load beyond `STEP_SCORE` in the last readings. Where the copula has reverted, these
# shares of it are added to the median and to the standard deviation.
STEP_SCORE, STEP_WINDOW_HOURS, MIN_STEP_READINGS = 1.75, 2, 3
STEP_PERSISTENCE, STEP_SPREAD = 0.7, 1.2

_SHORT_LEAD_SCORES = (
    stdtrit(SHORT_LEAD_DEGREES_OF_FREEDOM, ndtr(NORMAL_SCORE_GRID))
    / stdtrit(SHORT_LEAD_DEGREES_OF_FREEDOM, SHAPE_MATCHING_LEVEL)
    * (SHORT_LEAD_SPREAD * ndtri(SHAPE_MATCHING_LEVEL))
)


@dataclass(frozen=True, kw_only=True)
class ConditionalScores:
    """The Gaussian distribution of the unobserved scores, given the observed ones.

    Attributes:
        weights: The regression on the observed scores, shape (unobserved, observed).
        covariance: Shape (unobserved, unobserved).
    """

    weights: Floats
    covariance: Floats


def condition_scores(
    correlation: Floats, observed_mask: Bools, noise_variances: Floats
) -> ConditionalScores:
    """Condition standard normal scores on those in `observed_mask`.

    Args:
        correlation: Positive definite, shape (intervals, intervals).
        observed_mask: Shape (intervals,).
        noise_variances: Of each observed score's measurement error, shape (observed,).
    """
    observed = correlation[observed_mask][:, observed_mask] + np.diag(noise_variances)
    cross = correlation[observed_mask][:, ~observed_mask]
    weights = np.linalg.solve(observed, cross).T
    covariance = correlation[~observed_mask][:, ~observed_mask] - weights @ cross
    return ConditionalScores(weights=weights, covariance=covariance)


def condition_forecast(
    forecast: FeederForecast, readings: Floats, adjusted_readings: Floats, interval_hours: float
) -> FeederForecast:
    """Return the distribution of the whole day, given its readings so far.

    An interval that has a reading gets all its probability there. The change in each median is
    added to the component `RECENT_LOAD_COMPONENT`.

    Args:
        forecast: Made without any reading of its own day.
        readings: In the load's unit, shape (intervals,); NaN where there is no usable reading.
        adjusted_readings: The same at the level that `forecast` assumes, which differs before a
            level shift.
        interval_hours: The length of an interval.
    """
    if not (observed_mask := ~np.isnan(readings)).any():
        return forecast
    prior = forecast.marginals
    values, correlation = prior.values.copy(), forecast.correlation.copy()
    scores = _compute_reading_scores(prior, adjusted_readings)
    if (scored_mask := ~np.isnan(scores)).any():
        values[~scored_mask], covariance = _condition_marginals(
            forecast, scores, adjusted_readings, interval_hours
        )
        correlation = np.eye(len(values))
        correlation[np.ix_(~scored_mask, ~scored_mask)] = normalize_covariance(covariance)
        if min(prior.values.min(), readings[observed_mask].min()) >= 0:
            values = values.clip(0)
    values[observed_mask] = readings[observed_mask, None]
    # Counts stay discrete unless a reading is fractional, which rounding would then alter.
    is_discrete = prior.is_discrete and not (readings[observed_mask] % 1).any()
    components = dict(forecast.components)
    if components:
        change = values[:, MEDIAN_INDEX] - prior.values[:, MEDIAN_INDEX]
        components[RECENT_LOAD_COMPONENT] = components.get(RECENT_LOAD_COMPONENT, 0.0) + change
    conditioned = replace(
        forecast,
        marginals=QuantileCurves(values, is_discrete),
        correlation=correlation,
        direct_peak=None,
        direct_trough=None,
        components=components,
        readings=readings[observed_mask],
    )
    return replace(conditioned, direct_peak=_update_peak(forecast, conditioned, observed_mask))


def _compute_reading_scores(marginals: QuantileCurves, readings: Floats) -> Floats:
    """Return each reading's clipped normal score, at the middle of any atom; NaN if it has none."""
    upper = ndtr(marginals.convert_to_scores(readings[:, None])[:, 0])
    lower = ndtr(marginals.convert_to_scores(np.nextafter(readings, -np.inf)[:, None])[:, 0])
    scores = ndtri((lower + upper) / 2).clip(-MAX_READING_SCORE, MAX_READING_SCORE)
    return np.where(upper - lower <= MAX_ATOM_PROBABILITY, scores, np.nan)


def _condition_marginals(
    forecast: FeederForecast, scores: Floats, readings: Floats, interval_hours: float
) -> tuple[Floats, Floats]:
    """Return the quantile curves and the score covariance of the intervals without a score."""
    mask, hours = ~np.isnan(scores), np.arange(len(scores), dtype=np.float64) * interval_hours
    correlation = _regularize_correlation(forecast.correlation, hours)
    observed, observed_correlation = scores[mask], correlation[mask][:, mask]
    variance = _estimate_variance(observed, observed_correlation, hours[mask], interval_hours)
    noise_variances = _estimate_outlier_noise(observed, observed_correlation, variance)
    conditional = condition_scores(correlation, mask, noise_variances)

    # As the lead grows, the readings explain less, and the curve returns to the prior one.
    unexplained = conditional.covariance.diagonal()[:, None]
    shape = _SHORT_LEAD_SCORES + unexplained * (NORMAL_SCORE_GRID - _SHORT_LEAD_SCORES)
    deviation = np.sqrt(unexplained * variance ** (1 - unexplained))
    warped = (conditional.weights @ observed)[:, None] + deviation * shape
    warped = warped.clip(NORMAL_SCORE_GRID[0], NORMAL_SCORE_GRID[-1])
    values = forecast.marginals[np.flatnonzero(~mask)].warp_scores(warped).values

    excess = _compute_excess(forecast.marginals, readings, MAX_READING_SCORE)[mask]
    values += (conditional.weights @ _remove_isolated_values(excess))[:, None]

    window_length = max(round(STEP_WINDOW_HOURS / interval_hours), MIN_STEP_READINGS)
    recent = _compute_excess(forecast.marginals, readings, STEP_SCORE)[mask][-window_length:]
    step = float(np.median(recent)) if len(recent) >= MIN_STEP_READINGS else 0.0
    reverted = (1 - conditional.weights.sum(axis=1, keepdims=True)).clip(0, 1)
    values += reverted * (STEP_PERSISTENCE * step + STEP_SPREAD * abs(step) * NORMAL_SCORE_GRID)
    return values, conditional.covariance


def _compute_excess(marginals: QuantileCurves, readings: Floats, score: float) -> Floats:
    """Return the signed load by which each reading lies outside the quantiles at +-`score`."""
    lower, upper = marginals.convert_to_load(np.array([-score, score])).T
    return np.asarray(readings - readings.clip(lower, upper))


def _regularize_correlation(correlation: Floats, hours: Floats) -> Floats:
    smoothed = correlation + STATIONARY_SHARE * (
        build_stationary_correlation(correlation) - correlation
    )
    autoregressive = toeplitz(np.exp(-hours / AUTOREGRESSIVE_DECAY_HOURS))
    return np.asarray(smoothed + AUTOREGRESSIVE_SHARE * (autoregressive - smoothed))


def _estimate_variance(
    scores: Floats, correlation: Floats, hours: Floats, interval_hours: float
) -> float:
    """Return the recent variance of the innovations of `scores`, relative to the expected one."""
    innovations = solve_triangular(np.linalg.cholesky(correlation), scores, lower=True)
    # Squared innovations are correlated, so their information grows slower than their number.
    weights = np.exp((hours - hours[-1]) / VARIANCE_DECAY_HOURS) * np.sqrt(interval_hours)
    total = weights @ np.minimum(innovations**2, MAX_SQUARED_INNOVATION)
    return float((VARIANCE_PRIOR_WEIGHT + total) / (VARIANCE_PRIOR_WEIGHT + weights.sum()))


def _estimate_outlier_noise(scores: Floats, correlation: Floats, variance: float) -> Floats:
    """Return the noise variances that cap each leave-one-out residual at `OUTLIER_THRESHOLD`."""
    precision = np.linalg.inv(correlation)
    squared_residuals = (precision @ scores) ** 2 / (precision.diagonal() * variance)
    excess = np.maximum(squared_residuals / OUTLIER_THRESHOLD**2 - 1, 0)
    return np.asarray(excess / precision.diagonal())


def _remove_isolated_values(values: Floats) -> Floats:
    """Limit each value to the range from 0 to its predecessor."""
    previous = np.append(0.0, values[:-1])
    return np.asarray(values.clip(np.minimum(previous, 0), np.maximum(previous, 0)))


def _update_peak(
    prior: FeederForecast, conditioned: FeederForecast, observed_mask: Bools
) -> PeakPrediction | None:
    """Carry the peak model of `prior` over to `conditioned`, with less weight as the peak nears.

    The size model keeps its difference from the paths. The time model only redistributes the
    probability that the peak is still to come.
    """
    if (peak := prior.direct_peak) is None:
        return None
    path_time = conditioned.peak_time
    pending, pending_time = path_time[~observed_mask].sum(), peak.time * ~observed_mask
    if not pending_time.sum():
        return None
    prior_curve, curve = (replace(f, direct_peak=None).peak_size for f in (prior, conditioned))
    # Quantiles that equal the highest reading so far must stay there.
    is_open = curve.values > conditioned.readings.max()
    size = curve.values + is_open * (peak.size.values - prior_curve.values)
    relevance = float(pending * pending_time.sum())
    return PeakPrediction(
        size=QuantileCurves(np.maximum.accumulate(size, axis=1), curve.is_discrete),
        time=np.where(observed_mask, path_time, pending * pending_time / pending_time.sum()),
        size_weight=peak.size_weight * relevance,
        time_weight=peak.time_weight * relevance,
    )
