"""The public function `report`, which selects a page by the type of the result."""

from functools import singledispatch

from forecasting.core.errors import InputError
from forecasting.evaluation.comparison.api import Comparison
from forecasting.evaluation.monitoring.api import TrackRecord
from forecasting.io.inspection import Inspection
from forecasting.operations.results import Forecasts
from forecasting.quality.imputation.fill import Filling
from forecasting.quality.imputation.lag_study import LagStudy
from forecasting.quality.outliers.study import OutlierStudy
from forecasting.quality.outliers.validate import Validation
from forecasting.regression.diagnostics.api import FitDiagnostics
from forecasting.reports import quality
from forecasting.reports.backtest import render_backtest_report
from forecasting.reports.comparison import render_comparison_report
from forecasting.reports.fit_diagnostics import render_diagnostics_report
from forecasting.reports.forecast import render_forecast_report
from forecasting.reports.inspection import render_inspection_report
from forecasting.reports.monitoring import render_monitoring_report
from forecasting.reports.studies.cluster import render_cluster_report
from forecasting.reports.studies.distributions import render_distribution_report
from forecasting.reports.studies.regression import (
    render_glm_report,
    render_interaction_report,
    render_regression_report,
)
from forecasting.studies.cluster import ClusterStudy
from forecasting.studies.distributions.study import DistributionChoice
from forecasting.studies.glm.study import GlmStudy
from forecasting.studies.interactions import InteractionStudy
from forecasting.studies.regress import RegressionStudy


def report(result: object) -> str:
    """Return the HTML page that the matching command writes as `report.html`. Save it as UTF-8.

    Args:
        result: The return value of a public function, such as `forecast` or `compare`.

    Raises:
        InputError: The type of `result` has no report.
    """
    return render_report(result)


@singledispatch
def render_report(result: object) -> str:
    """Render `result` with the function that is registered for its type."""
    raise InputError(
        f"A {type(result).__name__} has no report. Pass the whole result of a function such "
        "as forecast or compare."
    )


@render_report.register
def _render_forecasts(result: Forecasts) -> str:
    is_backtest = "scores" in result.tables
    return render_backtest_report(result) if is_backtest else render_forecast_report(result)


render_report.register(Inspection, render_inspection_report)
render_report.register(Comparison, render_comparison_report)
render_report.register(TrackRecord, render_monitoring_report)
render_report.register(Validation, quality.render_validation_report)
render_report.register(Filling, quality.render_fill_report)
render_report.register(OutlierStudy, quality.render_outlier_study_report)
render_report.register(LagStudy, quality.render_lag_study_report)
render_report.register(DistributionChoice, render_distribution_report)
render_report.register(FitDiagnostics, render_diagnostics_report)
render_report.register(GlmStudy, render_glm_report)
render_report.register(RegressionStudy, render_regression_report)
render_report.register(ClusterStudy, render_cluster_report)
render_report.register(InteractionStudy, render_interaction_report)
