"""The stored tags and keys. Once released, they change only with a new format and a migration.

To rename a field, keep its key: `_map_keys("center", asinh_knee="asinh_scale")` would store a field
`asinh_knee` under the key `asinh_scale`. Class names are not stored.
"""

from typing import Any

from forecasting.features.covariates import CovariateScaler
from forecasting.models.baselines import BaselineForecaster
from forecasting.models.chronos import ChronosForecaster
from forecasting.models.ensemble import EnsembleForecaster
from forecasting.models.protocols import Forecaster
from forecasting.models.registry import ModelSettings
from forecasting.models.single_stage import SingleStageForecaster
from forecasting.models.specs import ModelSpec
from forecasting.models.state_space.forecaster import StateSpaceForecaster
from forecasting.models.transform import TargetTransform
from forecasting.models.two_stage.error_distribution import ErrorDistribution
from forecasting.models.two_stage.estimator import TwoStageForecaster
from forecasting.models.two_stage.marginals import MarginalModel
from forecasting.models.two_stage.peak import PeakModel
from forecasting.models.two_stage.regressor import TwoStageRegressor
from forecasting.models.two_stage.scale import ErrorInflation
from forecasting.regression.design.basis import Basis, Factor, Slope, Spline
from forecasting.regression.design.expansions import Expansion
from forecasting.regression.fit import Fit, FittedTerm, Predictor
from forecasting.storage.fingerprints import ColumnSample, DataFingerprint, HistoryFingerprint
from forecasting.storage.records import (
    CachedModel,
    ForecastRecord,
    InputSignature,
    StoredModel,
    UncalibratedForecast,
)


def _map_keys(keys: str, **renamed_fields: str) -> dict[str, str]:
    """Return keys by field, from the space-separated `keys` that are also the fields' names."""
    return {key: key for key in keys.split()} | renamed_fields


DOCUMENT_TYPES: frozendict[str, Any] = frozendict(
    {
        "regression": Fit,
        "forecaster": Forecaster,
        "feeder model": StoredModel,
        "forecast": ForecastRecord,
    }
)

FORECASTER_TAGS: frozendict[type, str] = frozendict(
    {
        TwoStageForecaster: "two_stage",
        SingleStageForecaster: "single_stage",
        BaselineForecaster: "baseline",
        StateSpaceForecaster: "state_space",
        ChronosForecaster: "chronos",
        EnsembleForecaster: "ensemble",
    }
)

STORED_KEYS: frozendict[type, dict[str, str]] = frozendict(
    {
        # Regressions
        Fit: _map_keys(
            "family predictors deviance observations converged iterations engine notes"
            " constants uses_r"
        ),
        Predictor: _map_keys("link intercept terms edf limits"),
        FittedTerm: _map_keys("basis coefficients edf smoothing covariance"),
        Basis: _map_keys("slopes factors splines expansions"),
        Slope: _map_keys("columns center"),
        Factor: _map_keys("column levels is_strict"),
        Spline: _map_keys("column lower upper intervals cyclic breaks clamped"),
        Expansion: _map_keys("label kind variables lower upper scale degree knots matrix clamped"),
        # Forecasters
        BaselineForecaster: _map_keys(
            "rule error_scale error_quantiles correlation peak trough feature_version"
        ),
        SingleStageForecaster: _map_keys(
            "load_fit correlation peak_size_fit peak_time_fit feature_version"
        ),
        TwoStageForecaster: _map_keys(
            "scaler marginal_model correlation peak_model envelope is_nonnegative is_parametric"
            " feature_version"
        ),
        StateSpaceForecaster: _map_keys("required_covariates is_nonnegative feature_version"),
        ChronosForecaster: _map_keys("checkpoint required_covariates feature_version"),
        EnsembleForecaster: _map_keys("members weights feature_version"),
        CovariateScaler: _map_keys("centers scales seasonal_means"),
        MarginalModel: _map_keys(
            "members scale_fit error_distribution mean_absolute_error mean_absolute_score"
            " error_inflation additive_weight"
        ),
        TwoStageRegressor: _map_keys(
            "variant target_transform slot_medians profile_fit correction_fit"
            " mean_absolute_innovation mean_covariate_effect mean_driver_effect"
        ),
        TargetTransform: _map_keys("center scale asinh_scale"),
        ErrorDistribution: _map_keys("slot_quantiles load_levels level_quantiles tail_parameters"),
        ErrorInflation: _map_keys("factor last_training_day"),
        PeakModel: _map_keys("size_fit error_quantiles time_fit is_chaotic"),
        # The store
        StoredModel: _map_keys("feeder configuration fit"),
        CachedModel: _map_keys(
            "forecaster settings signature day data_cutoff recent_fingerprint history_fingerprint"
        ),
        ModelSettings: _map_keys("model engine family own_models members checkpoint"),
        ModelSpec: _map_keys("family mu sigma nu tau links engine fusion peak_mu peak_sigma"),
        InputSignature: _map_keys("slot_count lead_slots covariates"),
        DataFingerprint: _map_keys("first_day load covariates"),
        HistoryFingerprint: _map_keys("first_cell stop_cell last_day load covariates"),
        ColumnSample: _map_keys("values tolerance"),
        ForecastRecord: _map_keys(
            "feeder source uncalibrated model_version tables times curve weather"
        ),
        UncalibratedForecast: _map_keys("quantiles slots fingerprint"),
    }
)
