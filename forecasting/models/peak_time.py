"""The time of the daily peak, as a discrete time-to-event model.

A slot's hazard is the probability that the peak falls in it, given that it has not occurred
earlier. A day that peaks in slot T gives the binomial regression T zeros and a one.
"""

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import logit

from forecasting.core.arrays import Floats, Ints
from forecasting.core.peaks import find_daily_peaks
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import Features, compute_slot_ewma, fill_missing, flatten_features
from forecasting.features.calendar import build_calendar_features
from forecasting.features.lags import LagSelector
from forecasting.regression.engines import fit_model_silently
from forecasting.regression.engines.options import BOUNDED_PREDICTION
from forecasting.regression.fit import Fit
from forecasting.regression.model import Model

# Chosen on held-out days of the development series.
CLIMATOLOGY_HALF_LIFE_DAYS, RECENT_HALF_LIFE_DAYS = 30, 5
EMPIRICAL_WEIGHT, SMOOTHED_WEIGHT, UNIFORM_WEIGHT = 0.73, 0.25, 0.02
CLIMATOLOGY_WEIGHT = 0.05  # In the final prediction, so that no slot has probability 0.
HAZARD_EPSILON = 1e-4


def compute_peak_climatology(
    snapshot: Snapshot, half_life_days: float = CLIMATOLOGY_HALF_LIFE_DAYS
) -> Floats:
    """Return, for each day, the frequency of earlier days' peaks in each slot.

    Returns:
        Shape (days, slots). Every row is positive and sums to 1.
    """
    slot_count = snapshot.slot_count
    peak_slots = find_daily_peaks(snapshot.load)[1][:, None]
    indicators = np.where(peak_slots < 0, np.nan, peak_slots == np.arange(slot_count))
    means = compute_slot_ewma(indicators, half_life_days)
    lagged = LagSelector(snapshot.lead_slots).select_complete_day(means)
    empirical = fill_missing(lagged, 1 / slot_count)
    smoothed = gaussian_filter1d(empirical, slot_count / 24, axis=1, mode="reflect")
    return np.asarray(
        EMPIRICAL_WEIGHT * empirical + SMOOTHED_WEIGHT * smoothed + UNIFORM_WEIGHT / slot_count
    )


def compute_hazard_logits(probabilities: Floats) -> Floats:
    """Return the logits of the hazards implied by positive `probabilities`, shape (days, slots)."""
    survival = probabilities[:, ::-1].cumsum(axis=1)[:, ::-1]
    return np.asarray(logit((probabilities / survival).clip(HAZARD_EPSILON, 1 - HAZARD_EPSILON)))


def build_hazard_features(snapshot: Snapshot) -> Features:
    """Return the calendar features, and the hazard logits of the last month and the last week."""
    recent = compute_peak_climatology(snapshot, RECENT_HALF_LIFE_DAYS)
    return build_calendar_features(snapshot) | {
        "climatology_hazard": compute_hazard_logits(compute_peak_climatology(snapshot)),
        "recent_hazard": compute_hazard_logits(recent),
    }


def fit_hazard(
    formula: str, features: Features, peak_slots: Ints, day_weights: Floats, **options: Any
) -> Fit:
    """Fit the hazard regression.

    Args:
        formula: The logit of the hazard.
        features: Arrays of shape (days, slots).
        peak_slots: The slot of each day's peak, shape (days,); -1 excludes the day.
        day_weights: Shape (days,); 0 excludes the day.
        options: Keyword arguments of `fit_model_silently`.
    """
    slots = np.arange(features["hour"].shape[1])
    # The last slot's hazard is 1 by definition, so it carries no information.
    at_risk = (slots <= peak_slots[:, None]) & (slots < slots[-1]) & (day_weights > 0)[:, None]
    model = Model("BI", {"mu": formula})
    return fit_model_silently(
        model,
        flatten_features({name: features[name] for name in model.columns}, at_risk),
        (slots == peak_slots[:, None])[at_risk].astype(float),
        weights=np.broadcast_to(day_weights[:, None], at_risk.shape)[at_risk],
        **BOUNDED_PREDICTION | options,
    )


def predict_slot_probabilities(fit: Fit, features: Features, climatology: Floats) -> Floats:
    """Return the probability of the peak in each slot of the last `len(climatology)` days.

    Args:
        fit: A result of `fit_hazard`.
        features: Arrays of shape (days, slots).
        climatology: The last rows of `compute_peak_climatology`, which is the shrinkage target.
    """
    days = slice(-len(climatology), None)
    columns = flatten_features({name: features[name] for name in fit.columns}, days)
    probabilities = np.array(fit.predict_parameters(columns)["mu"]).reshape(climatology.shape)
    probabilities[:, -1] = 1.0
    probabilities[:, 1:] *= np.cumprod(1 - probabilities[:, :-1], axis=1)
    return probabilities + CLIMATOLOGY_WEIGHT * (climatology - probabilities)


def predict_peak_time(fit: Fit, features: Features, snapshot: Snapshot) -> Floats:
    """Return the probability of the peak in each target interval of `snapshot`. They sum to 1."""
    climatology, slots = compute_peak_climatology(snapshot)[-1:], snapshot.target_slots
    by_slot = predict_slot_probabilities(fit, features, climatology)[0]
    by_interval = by_slot[slots] / np.bincount(slots)[slots]
    return np.asarray(by_interval / by_interval.sum())
