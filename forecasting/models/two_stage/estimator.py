"""The two-stage estimator and forecaster: marginals, then the copula, then the peak."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from forecasting.core.arrays import Bools, Floats
from forecasting.core.drivers import is_driver
from forecasting.core.errors import FeedercastError, FitError
from forecasting.core.snapshot import Snapshot
from forecasting.features.covariates import FEATURE_BUILDERS, CovariateScaler
from forecasting.features.lags import LagSelector
from forecasting.models import single_stage
from forecasting.models.components import split_median
from forecasting.models.protocols import Estimator, Forecaster, check_feature_version
from forecasting.models.specs import LAGS
from forecasting.models.state_space.forecaster import StateSpaceForecaster, check_history
from forecasting.models.two_stage.envelope import compress_tails, compute_envelope
from forecasting.models.two_stage.marginals import (
    LocationScalePrediction,
    MarginalModel,
    fit_marginal_model,
)
from forecasting.models.two_stage.peak import PeakModel, fit_peak_model
from forecasting.models.two_stage.training import TrainingWindow
from forecasting.predictive.copula import (
    add_common_variance,
    fit_correlation,
    select_interval_correlation,
)
from forecasting.predictive.forecast import FeederForecast
from forecasting.predictive.quantiles import MEDIAN_INDEX, ParametricCurves, QuantileCurves
from forecasting.regression.families.registry import get_native_families, get_native_family
from forecasting.regression.family import REAL
from forecasting.regression.fit import Fit

FEATURE_VERSION = 1
MIN_TRAINING_DAYS, MAX_TRAINING_DAYS = 28, 730
CORRELATION_DAYS = 365

CONTEXT_DAYS = 140
"""A prediction reads this many days of load, and measures its own errors on the later half."""

# `_is_nonnegative`: the lowest readings, and the hours in which solar generation causes them.
LOW_LOAD_LEVEL, MIDDAY_START_HOUR, MIDDAY_STOP_HOUR = 0.01, 10, 16

NO_PEAK_MODEL_WARNING = "The peak's own models could not be used, so paths alone give the peak."


@dataclass(frozen=True, kw_only=True)
class TwoStageForecaster:
    """The fitted default model.

    Attributes:
        correlation: Of the slots' normal scores, shape (slots, slots).
        peak_model: None if too few days were complete or its fit failed.
        envelope: The training load's records by slot; None leaves the tails as fitted.
        is_nonnegative: Whether quantiles are clipped at zero.
        is_parametric: Whether the user's family replaces the empirical error distribution.
    """

    scaler: CovariateScaler
    marginal_model: MarginalModel
    correlation: Floats
    peak_model: PeakModel | None
    envelope: Floats | None
    is_nonnegative: bool
    is_parametric: bool
    feature_version: int = FEATURE_VERSION

    @property
    def required_covariates(self) -> tuple[str, ...]:
        """The covariates that varied in training."""
        return self.scaler.covariate_names

    def describe_fit(self) -> dict[str, Fit]:
        """Return each regression by what it models. The first has the forecast's family."""
        fits = {"spread": self.marginal_model.scale_fit}
        for member in self.marginal_model.members:
            fits[f"{member.variant} profile"] = member.profile_fit
            fits[f"{member.variant} correction"] = member.correction_fit
        if self.peak_model:
            fits |= {"peak size": self.peak_model.size_fit, "peak time": self.peak_model.time_fit}
        return fits

    def predict(self, snapshot: Snapshot) -> FeederForecast:
        """Forecast the target times of `snapshot`; see `Forecaster.predict`."""
        check_feature_version(self, FEATURE_VERSION)
        snapshot = snapshot.select_last_days(CONTEXT_DAYS + snapshot.lead_days)
        snapshot = snapshot.select_covariates(self.required_covariates)
        day_count = min(len(snapshot.load), CONTEXT_DAYS // 2 + snapshot.lead_days)
        exogenous = self.scaler.build_features(snapshot)
        prediction = self.marginal_model.predict(snapshot, exogenous, day_count)
        slots = snapshot.target_slots
        marginals = self._build_marginals(prediction, snapshot.load)[slots]
        peak_model, recent = self.peak_model, snapshot.select_last_days(day_count)
        peak = peak_model.predict(recent, prediction) if peak_model else None
        return FeederForecast(
            times=snapshot.target_times,
            marginals=marginals,
            correlation=select_interval_correlation(self.correlation, slots),
            direct_peak=peak,
            components=split_median(
                marginals.values[:, MEDIAN_INDEX],
                prediction.profiles[:, -1, slots],
                self.required_covariates,
            ),
            is_chaotic=bool(peak_model and peak_model.is_chaotic),
            allows_recalibration=not self.is_parametric,
            warnings=() if peak else (NO_PEAK_MODEL_WARNING,),
            recent_errors=(prediction.inflated_load - prediction.location) / prediction.scale,
        )

    def _build_marginals(self, prediction: LocationScalePrediction, load: Floats) -> QuantileCurves:
        location, scale = prediction.location[-1], prediction.scale[-1]
        if self.is_parametric:
            distribution = self.marginal_model.build_distribution(location, scale)
            return ParametricCurves.from_distribution(distribution)
        values = self.marginal_model.compute_quantiles(location, scale)
        if self.envelope is not None:
            recent = compute_envelope(load)  # It may have records since the fit.
            lower, upper = (
                np.fmin(self.envelope[0], recent[0]),
                np.fmax(self.envelope[1], recent[1]),
            )
            values = compress_tails(values, np.array([lower, upper]))
        return QuantileCurves(values.clip(0) if self.is_nonnegative else values)


@dataclass(frozen=True)
class TwoStageEstimator:
    """Fits the default model. `family`, if given, must have support on the whole real line."""

    family: str | None = None
    feature_version = FEATURE_VERSION

    def select_covariates(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return those of `names` that have derived features."""
        return tuple(name for name in names if name in FEATURE_BUILDERS or is_driver(name))

    def fit(self, snapshot: Snapshot, *, warm_start: Forecaster | None = None) -> Forecaster:
        """Fit to the history in `snapshot`; see `Estimator.fit`.

        With too few days for the additive members, the result is the dynamic regression alone.
        """
        snapshot = snapshot.select_last_days(MAX_TRAINING_DAYS + 1)
        mask = _select_training_cells(snapshot)
        check_history(replace(snapshot, load=np.where(mask, snapshot.load, np.nan)))
        if mask.sum() < _count_required_cells(snapshot) - snapshot.lead_slots % snapshot.slot_count:
            if self.family:
                raise FitError(
                    f"With the family {self.family}, the model needs "
                    f"{MIN_TRAINING_DAYS + snapshot.lead_days} days of readings, and has "
                    f"{mask.sum() // snapshot.slot_count}."
                )
            return StateSpaceForecaster(
                required_covariates=snapshot.available_covariates,
                is_nonnegative=_is_nonnegative(snapshot.load),
            )
        window = TrainingWindow(observed_mask=mask, lags=LagSelector(snapshot.lead_slots))
        scaler = CovariateScaler.fit(snapshot, mask)
        start = warm_start.marginal_model if isinstance(warm_start, TwoStageForecaster) else None
        model, prediction = fit_marginal_model(
            snapshot.select_covariates(scaler.covariate_names),
            scaler.build_features(snapshot),
            window,
            start,
            self.family,
        )
        weights = window.compute_day_weights()
        # Only the additive members' share of the errors is inflated.
        inflated, in_sample = (
            np.nansum(weights[:, None] * np.abs(load - prediction.location))
            for load in (prediction.inflated_load, snapshot.load)
        )
        inflation_factor = max(float(inflated / in_sample), 1.0)
        try:
            peak_model = fit_peak_model(snapshot, prediction, weights, inflation_factor)
        except FeedercastError:
            peak_model = None  # The marginals do not depend on it, and beat any fallback.
        return TwoStageForecaster(
            scaler=scaler,
            marginal_model=model,
            correlation=_fit_slot_correlation(model, prediction, weights, inflation_factor),
            peak_model=peak_model,
            envelope=compute_envelope(snapshot.load),
            is_nonnegative=_is_nonnegative(snapshot.load),
            is_parametric=bool(self.family),
        )


def build_estimator(family: str | None) -> Estimator:
    """Return the default model's estimator for the user's `family`.

    Errors have either sign, so a positive or count family gets the single-stage `lags` model.
    """
    if not family or (
        family in get_native_families() and get_native_family(family).support == REAL
    ):
        return TwoStageEstimator(family)
    return single_stage.build_estimator(LAGS, None, family)


def _count_required_cells(snapshot: Snapshot) -> int:
    """Each day of lead costs the later stages a day. The hour that spring skips is allowed for."""
    return (
        MIN_TRAINING_DAYS + snapshot.lead_days
    ) * snapshot.slot_count - snapshot.slot_count // 24


def _select_training_cells(snapshot: Snapshot) -> Bools:
    """Return the cells that have load and every covariate; if too few, those that have load."""
    has_load = ~np.isnan(snapshot.load)
    is_complete = has_load.copy()
    for name in snapshot.available_covariates:
        is_complete &= ~np.isnan(snapshot.covariates[name])
    return is_complete if is_complete.sum() >= _count_required_cells(snapshot) else has_load


def _fit_slot_correlation(
    model: MarginalModel,
    prediction: LocationScalePrediction,
    day_weights: Floats,
    inflation_factor: float,
) -> Floats:
    days = np.flatnonzero(day_weights)[-CORRELATION_DAYS:]
    quantiles = model.compute_quantiles(prediction.location[days], prediction.scale[days])
    curves = QuantileCurves(quantiles.reshape(-1, quantiles.shape[-1]))
    scores = curves.convert_to_scores(prediction.inflated_load[days].reshape(-1, 1))
    correlation = fit_correlation(scores.reshape(len(days), -1), day_weights[days])
    return add_common_variance(correlation, inflation_factor)


def _is_nonnegative(load: Floats) -> bool:
    """Return whether no reading is negative, and the lowest are not midday dips towards export.

    A load that rests at zero, as street lighting does by day, has a floor there and not a dip.
    """
    slot_count, low_load = load.shape[1], np.nanquantile(load, LOW_LOAD_LEVEL)
    is_low = load <= low_load
    midday = is_low[:, MIDDAY_START_HOUR * slot_count // 24 : MIDDAY_STOP_HOUR * slot_count // 24]
    return bool(np.nanmin(load) >= 0 and (low_load == 0 or midday.sum() < is_low.sum() / 2))
