"""The marginal distribution of each slot's load: location, scale and error distribution."""

from dataclasses import dataclass

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import Features, compute_time_ewma, fill_missing
from forecasting.features.lags import LagSelector
from forecasting.models.averaging import compute_member_weights
from forecasting.models.state_space.regression import FILTER_PRIORS, DynamicRegression
from forecasting.models.two_stage.error_distribution import (
    ErrorDistribution,
    fit_error_distribution,
)
from forecasting.models.two_stage.profile import VARIANTS
from forecasting.models.two_stage.regressor import TwoStageRegressor, fit_regressor
from forecasting.models.two_stage.scale import (
    SCALE_MODEL_TERMS,
    ErrorInflation,
    adjust_for_innovations,
    build_scale_features,
)
from forecasting.models.two_stage.terms import build_formula
from forecasting.models.two_stage.training import (
    DEFAULT_FAMILY,
    TrainingWindow,
    fit_regression,
    predict_parameter,
)
from forecasting.regression.distribution import Distribution
from forecasting.regression.fit import Fit

SCALE_WEIGHT_PER_HOUR = 0.4

# The additive members' prior weight against the dynamic regressions, and the length of history at
# which it is half of that.
MAX_ADDITIVE_WEIGHT, HALF_WEIGHT_DAYS = 0.6, 45
FILTER_WARM_UP_DAYS = 3

# A member's weight is its share of the recent absolute errors to a negative power.
MEMBER_ERROR_HALF_LIFE_HOURS, MEMBER_WEIGHT_EXPONENT, MIN_ERROR_SHARE = 240, -4, 1e-3


@dataclass(frozen=True, kw_only=True)
class LocationScalePrediction:
    """Predictions for consecutive days, in the load's unit. Arrays have shape (days, slots).

    Attributes:
        location: The point forecast.
        scale: The scale of its error.
        profiles: The point forecasts from the calendar, with the weather added, and with the
            drivers added too; shape (3, days, slots).
        inflated_load: The load with errors of the size that they would have out of sample.
    """

    location: Floats
    scale: Floats
    profiles: Floats
    inflated_load: Floats


@dataclass(frozen=True, kw_only=True)
class MarginalModel:
    """The fitted model of each slot's distribution.

    Attributes:
        mean_absolute_error: Of the inflated training errors, in the load's unit.
        mean_absolute_score: The same in units of the predicted scale.
        additive_weight: The prior weight of `members` against the dynamic regressions.
    """

    members: tuple[TwoStageRegressor, ...]
    scale_fit: Fit
    error_distribution: ErrorDistribution
    mean_absolute_error: float
    mean_absolute_score: float
    error_inflation: ErrorInflation
    additive_weight: float

    def predict(
        self, snapshot: Snapshot, exogenous: Features, day_count: int
    ) -> LocationScalePrediction:
        """Predict the last `day_count` days of `snapshot`, each as of its own cutoff."""
        load, lags = snapshot.load, LagSelector(snapshot.lead_slots)
        stages = np.array([m.predict(load, exogenous, lags, day_count) for m in self.members])
        load, day = load[-day_count:], exogenous["day"][-day_count:]
        additive = _average_members(load, stages, lags)
        additive_errors = (
            self.error_inflation.inflate_residuals(load, additive[-1], day) - additive[-1]
        )
        (*profiles, location), errors, model_locations = _average_models(
            snapshot, additive, additive_errors, self.additive_weight
        )
        features = exogenous | build_scale_features(
            load, errors, location, stages[:, -1], model_locations, lags, self.mean_absolute_error
        )
        scale = predict_parameter(self.scale_fit, features, "sigma", len(load))
        offset, scale = adjust_for_innovations(errors, scale, lags, self.mean_absolute_score)
        return LocationScalePrediction(
            location=location + offset,
            scale=scale,
            profiles=np.array(profiles),
            inflated_load=location + errors,
        )

    def compute_quantiles(self, location: Floats, scale: Floats) -> Floats:
        """Return load at `NORMAL_SCORE_GRID`, on a new last axis after that of the slots."""
        errors = self.error_distribution.compute_quantiles(location)
        return location[..., None] + scale[..., None] * errors

    def build_distribution(self, location: Floats, scale: Floats) -> Distribution:
        """Return one day's load in the family of `scale_fit`. Arguments have shape (slots,)."""
        # Only sigma has terms, so any row gives the other parameters.
        row = dict.fromkeys(self.scale_fit.columns, np.zeros(1))
        parameters = self.scale_fit.predict_parameters(row)
        parameters |= {"mu": location + parameters["mu"], "sigma": scale}
        return Distribution(self.scale_fit.family, parameters)


def fit_marginal_model(
    snapshot: Snapshot,
    exogenous: Features,
    window: TrainingWindow,
    warm_start: MarginalModel | None,
    family: str | None,
) -> tuple[MarginalModel, LocationScalePrediction]:
    """Fit the members, then the scale and the error distribution of their average.

    Args:
        snapshot: The history.
        exogenous: Its calendar and covariate features, each of shape (days, slots).
        window: The cells to train on.
        warm_start: An earlier fit.
        family: The family of the errors, on the real line; None for the default.

    Returns:
        The model, and its predictions for all days.
    """
    load = snapshot.load
    starts = {member.variant: member for member in warm_start.members} if warm_start else {}
    fitted = [fit_regressor(v, load, exogenous, window, starts.get(v)) for v in VARIANTS]
    stages = np.array([member_stages for _, member_stages in fitted])
    additive = _average_members(load, stages, window.lags)
    inflation = ErrorInflation.fit(load, additive[-1], exogenous["day"], window)
    additive_errors = (
        inflation.inflate_residuals(load, additive[-1], exogenous["day"]) - additive[-1]
    )
    additive_weight = MAX_ADDITIVE_WEIGHT / (1 + (HALF_WEIGHT_DAYS / window.day_count) ** 2)
    (*profiles, location), errors, model_locations = _average_models(
        snapshot, additive, additive_errors, additive_weight
    )
    weights = window.compute_decaying_weights(SCALE_WEIGHT_PER_HOUR)
    mean_absolute_error = float(np.abs(errors[weights > 0]).mean())
    features = exogenous | build_scale_features(
        load, errors, location, stages[:, -1], model_locations, window.lags, mean_absolute_error
    )
    scale_fit = fit_regression(
        {"sigma": build_formula(SCALE_MODEL_TERMS, features)},
        features,
        errors,
        weights,
        warm_start=warm_start.scale_fit if warm_start else None,
        family=family or DEFAULT_FAMILY,
    )
    scale = predict_parameter(scale_fit, features, "sigma")
    model = MarginalModel(
        members=tuple(member for member, _ in fitted),
        scale_fit=scale_fit,
        error_distribution=fit_error_distribution(errors / scale, location, weights),
        mean_absolute_error=mean_absolute_error,
        mean_absolute_score=float(np.abs(errors / scale)[weights > 0].mean()),
        error_inflation=inflation,
        additive_weight=additive_weight,
    )
    return model, LocationScalePrediction(
        location=location,
        scale=scale,
        profiles=np.array(profiles),
        inflated_load=location + errors,
    )


def _average_models(
    snapshot: Snapshot, additive: Floats, additive_errors: Floats, additive_weight: float
) -> tuple[Floats, Floats, Floats]:
    """Average the additive model with the dynamic regressions, on the last days of `snapshot`.

    Args:
        snapshot: Its available covariates are those of the dynamic regressions.
        additive: The additive members' average stages, shape (4, days, slots).
        additive_errors: Their errors as they would be out of sample, shape (days, slots).
        additive_weight: Their prior weight. At 1, the dynamic regressions are not run.

    Returns:
        The average stages, their errors likewise, and each model's point forecast.
    """
    if additive_weight == 1:
        return additive, additive_errors, additive[None, -1]
    load, day_count = snapshot.load, additive.shape[1]
    dynamic = DynamicRegression(snapshot, snapshot.available_covariates).predict_stages()
    stages = np.concatenate([additive[None], dynamic[:, :, -day_count:]])
    errors = np.concatenate([additive_errors[None], (load - dynamic[:, -1])[:, -day_count:]])
    first_day = (~np.isnan(load)).any(axis=1).argmax() + snapshot.lead_days + FILTER_WARM_UP_DAYS
    warm_up = slice(max(first_day - (len(load) - day_count), 0))
    stages[1:, :, warm_up], errors[1:, warm_up] = additive[:, warm_up], additive_errors[warm_up]
    priors = [additive_weight, *(1 - additive_weight) * FILTER_PRIORS]
    weights = compute_member_weights(errors, priors, LagSelector(snapshot.lead_slots))
    return (stages * weights[:, None]).sum(axis=0), (errors * weights).sum(axis=0), stages[:, -1]


def _average_members(load: Floats, stages: Floats, lags: LagSelector) -> Floats:
    """Average `stages`, shape (members, 4, days, slots), over members by their recent errors."""
    errors = 1e-300 + np.array(
        [
            lags.select_latest(
                compute_time_ewma(abs(load - location), MEMBER_ERROR_HALF_LIFE_HOURS)
            )
            for location in stages[:, -1]
        ]
    )
    error_shares = fill_missing(errors / errors.sum(axis=0), 1.0).clip(MIN_ERROR_SHARE)
    member_weights = error_shares**MEMBER_WEIGHT_EXPONENT
    return np.asarray((stages * (member_weights / member_weights.sum(axis=0))[:, None]).sum(axis=0))
