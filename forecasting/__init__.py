"""Probabilistic day-ahead load forecasts for distribution feeders."""

# Lazy, so that the command line starts quickly.
lazy from forecasting.core.errors import FeedercastError, FitError, InputError, ModelError
lazy from forecasting.datasets.simulation import simulate_feeders
lazy from forecasting.evaluation.backtest import backtest
lazy from forecasting.evaluation.comparison.api import Comparison, compare
lazy from forecasting.evaluation.monitoring.api import TrackRecord, score
lazy from forecasting.io.inspection import Inspection, inspect
lazy from forecasting.models.specs import ModelSpec
lazy from forecasting.operations.api import explain, feature_table, forecast, read_load
lazy from forecasting.operations.database import write_database
lazy from forecasting.operations.pruning import prune
lazy from forecasting.operations.results import Forecasts
lazy from forecasting.quality.imputation.fill import Filling, fill
lazy from forecasting.quality.imputation.lag_study import LagStudy, study_lags
lazy from forecasting.quality.outliers.study import OutlierStudy, study_outliers
lazy from forecasting.quality.outliers.validate import Validation, validate
lazy from forecasting.regression.diagnostics.api import FitDiagnostics, diagnose
lazy from forecasting.regression.distribution import Distribution
lazy from forecasting.regression.estimator import GAMLSS
lazy from forecasting.reports.dispatch import report
lazy from forecasting.reports.fit_diagnostics import plot_diagnostics
lazy from forecasting.storage.model_files import load_model, save_model
lazy from forecasting.studies.cluster import ClusterStudy, study_cluster
lazy from forecasting.studies.distributions.study import DistributionChoice, choose_distribution
lazy from forecasting.studies.glm.study import GlmStudy, study_glm
lazy from forecasting.studies.interactions import InteractionStudy, study_interactions
lazy from forecasting.studies.regress import RegressionStudy, study_regress

__all__ = [
    "GAMLSS",
    "ClusterStudy",
    "Comparison",
    "Distribution",
    "DistributionChoice",
    "FeedercastError",
    "Filling",
    "FitDiagnostics",
    "FitError",
    "Forecasts",
    "GlmStudy",
    "InputError",
    "Inspection",
    "InteractionStudy",
    "LagStudy",
    "ModelError",
    "ModelSpec",
    "OutlierStudy",
    "RegressionStudy",
    "TrackRecord",
    "Validation",
    "backtest",
    "choose_distribution",
    "compare",
    "diagnose",
    "explain",
    "feature_table",
    "fill",
    "forecast",
    "inspect",
    "load_model",
    "plot_diagnostics",
    "prune",
    "read_load",
    "report",
    "save_model",
    "score",
    "simulate_feeders",
    "study_cluster",
    "study_glm",
    "study_interactions",
    "study_lags",
    "study_outliers",
    "study_regress",
    "validate",
    "write_database",
]
