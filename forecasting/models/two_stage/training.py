"""The cells that the two-stage model is trained on, their weights, and regressions over them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from forecasting.core.arrays import Bools, Floats
from forecasting.features.arrays import Features, flatten_features
from forecasting.features.lags import LagSelector
from forecasting.regression.engines import fit_model_silently
from forecasting.regression.engines.options import BOUNDED_PREDICTION
from forecasting.regression.fit import Fit
from forecasting.regression.model import Model

WARM_UP_DAYS = 4  # The first days have no lags, so they get no weight.
WEIGHT_HALF_LIFE_DAYS, MIN_DAY_WEIGHT = 180, 0.15
DEFAULT_FAMILY = "TF"
SOLVER_TOLERANCE = 1.5  # A tighter one costs time and does not improve forecasts.


@dataclass(frozen=True, kw_only=True)
class TrainingWindow:
    """The history of a fit.

    Attributes:
        observed_mask: The cells that are trained on, shape (days, slots).
        lags: The lag selector for the fit's lead.
    """

    observed_mask: Bools
    lags: LagSelector

    @property
    def day_count(self) -> int:
        """The number of days that have an observation."""
        return int(self.observed_mask.any(axis=1).sum())

    def compute_uniform_weights(self, weight_per_hour: float) -> Floats:
        """Return likelihood weights, shape (days, slots).

        Errors are autocorrelated, so an hour counts as `weight_per_hour` observations at any
        resolution.
        """
        return np.where(self.observed_mask, weight_per_hour * 24 / self.observed_mask.shape[1], 0.0)

    def compute_decaying_weights(self, weight_per_hour: float) -> Floats:
        """Return `compute_uniform_weights` multiplied by `compute_day_weights`."""
        return self.compute_uniform_weights(weight_per_hour) * self.compute_day_weights()[:, None]

    def compute_day_weights(self) -> Floats:
        """Return weights that decay from 1 with a day's age, shape (days,)."""
        day_count, slot_count = self.observed_mask.shape
        is_observed = self.observed_mask.any(axis=1)
        age_days = (np.flatnonzero(is_observed)[-1] - np.arange(day_count)).clip(0)
        weights = (
            np.maximum(0.5 ** (age_days / WEIGHT_HALF_LIFE_DAYS), MIN_DAY_WEIGHT) * is_observed
        )
        weights[: is_observed.argmax() + WARM_UP_DAYS + self.lags.lead_slots // slot_count] = 0
        return np.asarray(weights)


def fit_regression(
    formulas: Mapping[str, str],
    features: Features,
    response: Floats,
    weights: Floats,
    *,
    warm_start: Fit | None,
    ridge: float = 1.0,
    family: str = DEFAULT_FAMILY,
) -> Fit:
    """Fit a GAMLSS to the cells with positive weight. All arrays have shape (days, slots).

    `warm_start` is ignored unless it has this `family` and reads only the formulas' columns.
    """
    model, mask = Model(family, formulas), weights > 0
    columns = flatten_features({name: features[name] for name in model.columns}, mask)
    if warm_start and (warm_start.family != family or set(warm_start.columns) - columns.keys()):
        warm_start = None
    return fit_model_silently(
        model,
        columns,
        response[mask],
        weights=weights[mask],
        start=warm_start,
        ridge=ridge,
        tolerance=SOLVER_TOLERANCE,
        standard_errors=False,
        **BOUNDED_PREDICTION,
    )


def predict_parameter(fit: Fit, features: Features, parameter: str, day_count: int = 0) -> Floats:
    """Return `parameter` on the last `day_count` days (0 for all), shape (days, slots)."""
    days = slice(-day_count, None)
    columns = flatten_features({name: features[name] for name in fit.columns}, days)
    return fit.predict_parameters(columns)[parameter].reshape(-1, features["hour"].shape[1])
