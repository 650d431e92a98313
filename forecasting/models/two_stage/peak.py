"""Models of the daily peak's size and time, with features from the slots' predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from forecasting.core.arrays import Floats, Ints
from forecasting.core.errors import FitError
from forecasting.core.peaks import find_daily_peaks
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import Features, compute_slot_ewma, fill_missing, flatten_features
from forecasting.features.lags import LagSelector
from forecasting.models.peak_time import (
    build_hazard_features,
    compute_hazard_logits,
    compute_peak_climatology,
    fit_hazard,
    predict_peak_time,
    predict_slot_probabilities,
)
from forecasting.models.two_stage.marginals import LocationScalePrediction
from forecasting.predictive.forecast import PeakPrediction
from forecasting.predictive.quantiles import MEDIAN_INDEX, NORMAL_SCORE_GRID, QuantileCurves
from forecasting.regression.engines import fit_model_silently
from forecasting.regression.fit import Fit
from forecasting.regression.model import Model
from forecasting.scores.metrics import compute_rps

SIZE_WEIGHT, TIME_WEIGHT = 0.7, 0.6  # Of these models, against the paths.
MIN_COMPLETE_DAYS = 20
MIN_CANDIDATE_WEIGHT = 1e-4
SHARP_TEMPERATURE, SOFT_TEMPERATURE = 0.4, 1.2

# A feeder is chaotic if, over the last days, the climatology's ranked probability score exceeds the
# first threshold and the model's is more than the second times as large.
CHAOS_WINDOW_DAYS, CHAOS_MIN_RPS_HOURS, CHAOS_MIN_RPS_RATIO = 120, 0.75, 0.9

SIZE_MODEL = Model(
    "TF",
    {
        "mu": "ridge(candidate_hours, upper_excess, excess_10, excess_40, recent_peak)",
        "sigma": "ridge(candidate_hours, excess_variability)",
    },
)
HAZARD_FORMULA = (
    "s(hour, k=10, shrink=True) + sharp_hazard + soft_hazard + climatology_hazard + recent_hazard"
    " + s(running_max_gap, k=5)"
)
FIT_OPTIONS: frozendict[str, Any] = frozendict(ridge=1.0, tolerance=0.1, standard_errors=False)


@dataclass(frozen=True, kw_only=True)
class PeakModel:
    """The fitted peak models.

    Attributes:
        size_fit: The regression of the peak's excess over the day's highest location, in units of
            the slots' scale.
        error_quantiles: Its standardised errors at `NORMAL_SCORE_GRID`.
        time_fit: The hazard regression of the peak's slot.
        is_chaotic: Whether the peak's time varies by hours and is no more predictable than by
            climatology.
    """

    size_fit: Fit
    error_quantiles: Floats
    time_fit: Fit
    is_chaotic: bool

    def predict(
        self, snapshot: Snapshot, prediction: LocationScalePrediction
    ) -> PeakPrediction | None:
        """Predict the last day of `snapshot`, whose days are those of `prediction`.

        Returns:
            None if the result is not finite.
        """
        offset, scale, features = _build_size_features(snapshot, prediction)
        parameters = self.size_fit.predict_parameters(flatten_features(features, slice(-1, None)))
        excess = parameters["mu"] + parameters["sigma"] * self.error_quantiles
        size = offset[-1] + scale[-1] * excess
        time = predict_peak_time(
            self.time_fit, _build_time_features(snapshot, prediction), snapshot
        )
        if not (np.isfinite(size).all() and np.isfinite(time).all()):
            return None
        return PeakPrediction(
            size=QuantileCurves(size[None]),
            time=time,
            size_weight=SIZE_WEIGHT,
            time_weight=TIME_WEIGHT,
        )


def fit_peak_model(
    snapshot: Snapshot,
    prediction: LocationScalePrediction,
    day_weights: Floats,
    inflation_factor: float,
) -> PeakModel:
    """Fit to the complete days of `snapshot`.

    Args:
        snapshot: The training history.
        prediction: The in-sample predictions for its days.
        day_weights: Shape (days,).
        inflation_factor: Scales the peak's errors. The target is the measured peak, because
            inflating each slot's error would also raise the daily maximum.

    Raises:
        FitError: Fewer than `MIN_COMPLETE_DAYS` days are complete.
    """
    peaks, peak_slots = find_daily_peaks(snapshot.load)
    mask = (day_weights > 0) & (peak_slots >= 0)
    if mask.sum() < MIN_COMPLETE_DAYS:
        raise FitError(f"The peak models need {MIN_COMPLETE_DAYS} complete days, not {mask.sum()}.")
    offset, scale, features = _build_size_features(snapshot, prediction)
    columns, excess = flatten_features(features, mask), ((peaks[:, None] - offset) / scale)[mask, 0]
    size_fit = fit_model_silently(
        SIZE_MODEL, columns, excess, weights=day_weights[mask], **FIT_OPTIONS
    )
    parameters = size_fit.predict_parameters(columns)
    errors = (excess - parameters["mu"]) / parameters["sigma"]
    error_fit = fit_model_silently(Model("JSU", {}), {}, errors, **FIT_OPTIONS)
    distribution = error_fit.predict_distribution({"one": np.ones(1)})
    quantiles = distribution.quantiles(ndtr(NORMAL_SCORE_GRID))[0]
    median = quantiles[MEDIAN_INDEX]

    features, climatology = (
        _build_time_features(snapshot, prediction),
        compute_peak_climatology(snapshot),
    )
    time_fit = fit_hazard(HAZARD_FORMULA, features, peak_slots, day_weights, **FIT_OPTIONS)
    probabilities = predict_slot_probabilities(time_fit, features, climatology)
    days = np.flatnonzero(mask)[-CHAOS_WINDOW_DAYS:]
    return PeakModel(
        size_fit=size_fit,
        error_quantiles=median + inflation_factor * (quantiles - median),
        time_fit=time_fit,
        is_chaotic=_is_chaotic(peak_slots[days], probabilities[days], climatology[days]),
    )


def _compute_candidate_weights(prediction: LocationScalePrediction, temperature: float) -> Floats:
    """Return each slot's approximate odds of holding the peak, relative to the day's best slot."""
    upper = prediction.location + temperature / 2 * prediction.scale
    best_scale = np.take_along_axis(prediction.scale, upper.argmax(axis=1, keepdims=True), axis=1)
    gap = upper - upper.max(axis=1, keepdims=True)
    gap_scale = temperature * np.hypot(prediction.scale, best_scale)
    return np.asarray(2 * ndtr(gap / gap_scale) + MIN_CANDIDATE_WEIGHT)


def _build_size_features(
    snapshot: Snapshot, prediction: LocationScalePrediction
) -> tuple[Floats, Floats, Features]:
    """Return each day's highest location, the scale near it, and the features; all (days, 1)."""
    lags, weights = LagSelector(snapshot.lead_slots), _compute_candidate_weights(prediction, 1.0)
    offset = prediction.location.max(axis=1, keepdims=True)
    scale = np.average(prediction.scale, axis=1, weights=weights, keepdims=True)
    peaks = find_daily_peaks(prediction.inflated_load)[0][:, None]

    def lag_mean(values: Floats, half_life_days: float, default: Floats | float) -> Floats:
        means = np.broadcast_to(compute_slot_ewma(values, half_life_days), weights.shape)
        return fill_missing(lags.select_complete_day(means)[:, :1], default)

    excess = ((peaks - offset) / scale).clip(-5, 8)
    mean_excess = lag_mean(excess, 40, 0.5)
    upper = (prediction.location + 2 * prediction.scale).max(axis=1, keepdims=True)
    features = {
        "candidate_hours": np.log(weights.sum(axis=1, keepdims=True) * 24 / snapshot.slot_count),
        "upper_excess": (upper - offset) / scale,
        "excess_10": lag_mean(excess, 10, 0.5),
        "excess_40": mean_excess,
        "recent_peak": ((lag_mean(peaks, 5, offset) - offset) / scale).clip(-6, 6),
        "excess_variability": np.log(lag_mean(np.abs(excess - mean_excess), 15, 1.0) + 0.3),
    }
    return offset, scale, features


def _build_time_features(snapshot: Snapshot, prediction: LocationScalePrediction) -> Features:
    gap = prediction.location - np.maximum.accumulate(prediction.location, axis=1)
    return build_hazard_features(snapshot) | {
        "sharp_hazard": compute_hazard_logits(
            _compute_candidate_weights(prediction, SHARP_TEMPERATURE)
        ),
        "soft_hazard": compute_hazard_logits(
            _compute_candidate_weights(prediction, SOFT_TEMPERATURE)
        ),
        "running_max_gap": (gap / prediction.scale).clip(-5, 0),
    }


def _is_chaotic(peak_slots: Ints, probabilities: Floats, climatology: Floats) -> bool:
    model_rps, climatology_rps = (
        compute_rps(peak_slots, values).mean() * 24 / values.shape[1]
        for values in (probabilities, climatology)
    )
    return bool(
        climatology_rps > CHAOS_MIN_RPS_HOURS and model_rps > CHAOS_MIN_RPS_RATIO * climatology_rps
    )
