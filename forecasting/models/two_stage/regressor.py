"""One two-stage point forecast: a profile and its correction. The default averages three."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.drivers import is_driver
from forecasting.features.arrays import Features, interpolate_periodic
from forecasting.features.lags import LagSelector
from forecasting.models.transform import TargetTransform
from forecasting.models.two_stage.correction import (
    SCALE_TERMS,
    ResidualFeatures,
    clip_residuals,
    list_location_terms,
)
from forecasting.models.two_stage.profile import (
    Variant,
    decompose_profile,
    list_driver_terms,
    list_profile_terms,
)
from forecasting.models.two_stage.relevance import drop_irrelevant_drivers
from forecasting.models.two_stage.terms import build_formula, format_hour_smooth
from forecasting.models.two_stage.training import TrainingWindow, fit_regression, predict_parameter
from forecasting.regression.fit import Fit

PROFILE_WEIGHTS_PER_HOUR = frozendict(seasonal=0.45, drifting=0.3, plain=0.3)
CORRECTION_WEIGHT_PER_HOUR = 2 / 3
MIN_INNOVATION_SCALE = 1e-6
ASINH_SCALE_SHARE = 0.25  # Of the median load.

UNPENALIZED_HISTORY_DAYS = 250
"""In a shorter history weather and season are confounded, so the profile's ridge penalty grows."""


@dataclass(frozen=True, kw_only=True)
class TwoStageRegressor:
    """A fitted profile and correction. All values are on the scale of `target_transform`.

    Attributes:
        slot_medians: The profile's offset, shape (slots,), so that shrinkage cannot flatten the
            day. Slots without readings are interpolated.
        mean_absolute_innovation: In training.
        mean_covariate_effect: In each slot, shape (slots,). Explanations count it as calendar.
        mean_driver_effect: The drivers' share of that; None without drivers.
    """

    variant: Variant
    target_transform: TargetTransform
    slot_medians: Floats
    profile_fit: Fit
    correction_fit: Fit
    mean_absolute_innovation: float
    mean_covariate_effect: Floats
    mean_driver_effect: Floats | None

    def predict(
        self, load: Floats, exogenous: Features, lags: LagSelector, day_count: int
    ) -> Floats:
        """Predict the last `day_count` days of `load`, each as of its own cutoff.

        Returns:
            In the load's unit, shape (4, day_count, slots): the prediction from the calendar, and
            then with the weather, the drivers and the correction added in turn.
        """
        effects = decompose_profile(self.profile_fit, self.slot_medians, exogenous)
        target, scale = self.target_transform.transform(load), self.mean_absolute_innovation
        base, features = _build_correction_inputs(
            self.variant, target, effects, exogenous, lags, scale
        )
        return self.combine_stages(effects, base, exogenous | features, day_count)

    def combine_stages(
        self, effects: Features, base: Floats, features: Features, day_count: int = 0
    ) -> Floats:
        """Return the result of `predict` from its intermediate values; 0 selects all days."""
        days = slice(-day_count, None)
        calendar = effects["calendar"][days] + self.mean_covariate_effect
        corrected = base[days] + predict_parameter(self.correction_fit, features, "mu", day_count)
        profile = with_weather = _sum_effects(effects)[days]
        if self.mean_driver_effect is not None:
            with_weather = profile - _sum_driver_effects(effects)[days] + self.mean_driver_effect
        stages = np.array([calendar, with_weather, profile, corrected])
        return self.target_transform.inverse_transform(stages)


def fit_regressor(
    variant: Variant,
    load: Floats,
    exogenous: Features,
    window: TrainingWindow,
    warm_start: TwoStageRegressor | None,
) -> tuple[TwoStageRegressor, Floats]:
    """Fit both stages to `load`, shape (days, slots).

    Returns:
        The regressor, and the result of its `predict` for all days.
    """
    mask, lags = window.observed_mask, window.lags
    transform = TargetTransform.fit(
        load[mask], None if variant == "seasonal" else ASINH_SCALE_SHARE
    )
    target = transform.transform(load)
    slot_medians = interpolate_periodic(pd.DataFrame(target).where(mask).median().to_numpy())
    terms = list_profile_terms(variant, window.day_count, load.shape[1])
    terms += (driver_terms := list_driver_terms(exogenous))
    profile_fit = fit_regression(
        {"mu": build_formula(terms, exogenous), "sigma": format_hour_smooth(8)},
        exogenous,
        target - slot_medians,
        window.compute_uniform_weights(PROFILE_WEIGHTS_PER_HOUR[variant]),
        warm_start=warm_start.profile_fit if warm_start else None,
        ridge=max((UNPENALIZED_HISTORY_DAYS / window.day_count) ** 3, 1.0),
    ).without("day")

    effects = decompose_profile(profile_fit, slot_medians, exogenous)
    if driver_terms:
        residuals = np.where(mask, target - _sum_effects(effects), np.nan)
        profile_fit = drop_irrelevant_drivers(profile_fit, effects, residuals)
        effects = decompose_profile(profile_fit, slot_medians, exogenous)
    profile = _sum_effects(effects)
    innovations = ResidualFeatures(
        profile=profile, residuals=target - profile, lags=lags
    ).innovations
    scale = max(float(np.abs(innovations[mask]).mean()), MIN_INNOVATION_SCALE)
    base, lagged = _build_correction_inputs(variant, target, effects, exogenous, lags, scale)
    features = exogenous | lagged
    correction_fit = fit_regression(
        {
            "mu": build_formula(list_location_terms(lagged), features),
            "sigma": " + ".join(SCALE_TERMS),
        },
        features,
        target - base,
        window.compute_decaying_weights(CORRECTION_WEIGHT_PER_HOUR),
        warm_start=warm_start.correction_fit if warm_start else None,
    )
    day_mask = mask.any(axis=1)
    regressor = TwoStageRegressor(
        variant=variant,
        target_transform=transform,
        slot_medians=slot_medians,
        profile_fit=profile_fit,
        correction_fit=correction_fit,
        mean_absolute_innovation=scale,
        mean_covariate_effect=(profile - effects["calendar"])[day_mask].mean(axis=0),
        mean_driver_effect=_sum_driver_effects(effects)[day_mask].mean(axis=0)
        if any(map(is_driver, effects))
        else None,
    )
    return regressor, regressor.combine_stages(effects, base, features)


def _sum_effects(effects: Features) -> Floats:
    return np.asarray(np.sum(list(effects.values()), axis=0))


def _sum_driver_effects(effects: Features) -> Floats:
    return _sum_effects({name: effects[name] for name in filter(is_driver, effects)})


def _build_correction_inputs(
    variant: Variant,
    target: Floats,
    effects: Features,
    exogenous: Features,
    lags: LagSelector,
    scale: float,
) -> tuple[Floats, Features]:
    """Return the base forecast and the correction's features."""
    profile = _sum_effects(effects)
    residuals = clip_residuals(target - profile, scale)
    builder = ResidualFeatures(profile=profile, residuals=residuals, lags=lags)
    features = builder.build_features(effects, exogenous["day_off"], scale)
    if variant != "seasonal":
        features |= builder.build_change_features(exogenous)
    return builder.base_forecast, features
