"""Multiple linear regression, with checks of its assumptions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.regression.linear_model import OLS, RegressionResults
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.stattools import durbin_watson

from forecasting.core.errors import InputError
from forecasting.core.options import split_options
from forecasting.core.results import Result
from forecasting.io.sources.dispatch import Source
from forecasting.studies.cases import read_regression_cases
from forecasting.studies.contrasts import Contrasts, build_contrasts, list_factors, parse_references
from forecasting.studies.diagnostics import compute_variance_inflation, run_normality_test
from forecasting.studies.settings import REGRESS_GROUPS

MAX_PREDICTORS = 200
MAX_COEFFICIENTS = 2000
MIN_RESIDUAL_DF = 2
EXACT_FIT_TOLERANCE = 1e-20  # Of the residual sum of squares, relative to the total.
MAX_LEVERAGE = 1 - 1e-10  # Above this, a row has its own coefficient and no usable residual.

# Conventional rules of thumb, beyond which an assumption is `doubtful`.
SIGNIFICANCE_LEVEL = 0.05
MAX_DURBIN_WATSON_DEVIATION = 0.5  # From 2, the value for independent errors.
MAX_VIF = 10
MAX_COOKS_DISTANCE = 1


@dataclass(frozen=True, kw_only=True, repr=False)
class RegressionStudy(Result):
    """The result of `study_regress`. docs/emission-studies.md describes the tables."""

    response: str
    summary: pd.DataFrame
    coefficients: pd.DataFrame
    aliased: pd.DataFrame
    vif: pd.DataFrame
    correlation: pd.DataFrame
    checks: pd.DataFrame
    residuals: pd.DataFrame
    predictions: pd.DataFrame
    dropped: pd.DataFrame

    @property
    def conclusion(self) -> str:
        """The summary that the command prints."""
        summary = self.summary.iloc[0]
        doubtful = "; ".join(self.checks.loc[self.checks["doubtful"], "assumption"]) or "none"
        return (
            f"R-squared is {summary['r_squared']:.4f} on {summary['rows']:,.0f} rows. "
            f"Assumptions in doubt: {doubtful}."
        )


def study_regress(data: Source, **options: Any) -> RegressionStudy:
    """Fit `response` on `predictors` by least squares, and predict it where it is missing.

    Args:
        data: A DataFrame, or the path of a table.
        options: The fields of `RegressionOptions` and `TableOptions`. `response` is required.

    Raises:
        InputError: An option or column is invalid, the table is too large or has too few complete
            rows, or the response is an exact function of the predictors.
    """
    regression_options, table_options = split_options(options, *REGRESS_GROUPS)
    response = regression_options.response
    predictable, predictors = read_regression_cases(
        data,
        table_options,
        regression_options,
        max_predictors=MAX_PREDICTORS,
        max_coefficients=MAX_COEFFICIENTS,
    )
    cases = predictable.exclude_incomplete([response])
    cases.require_rows(2 + MIN_RESIDUAL_DF)  # An intercept and one slope.
    y, x = cases.included[response], predictors.loc[cases.included.index]
    references = parse_references(regression_options.reference, x)
    contrasts = build_contrasts(x, [(name,) for name in x], references)
    fit = _fit_least_squares(contrasts, x, y)

    lower, upper = fit.conf_int().T
    coefficients = contrasts.tabulate_coefficients(
        estimate=fit.params, standard_error=fit.bse, lower=lower, upper=upper
    )
    residuals, vif = _tabulate_residuals(fit).set_index(y.index), compute_variance_inflation(x)
    correlation = pd.concat([y, x.drop(columns=list_factors(x))], axis=1).corr()

    new_x = predictors.loc[predictable.included.index.difference(y.index)]
    for name in list_factors(x):  # A level without training rows has no coefficient.
        new_x = new_x[new_x[name].isin(x[name])]

    return RegressionStudy(
        response=response,
        summary=pd.DataFrame([_summarize_fit(fit, len(cases.dropped))]),
        coefficients=coefficients.assign(t=fit.tvalues, p_value=fit.pvalues),
        aliased=contrasts.aliased,
        vif=vif,
        correlation=correlation.reset_index(names="column", allow_duplicates=True),
        checks=_check_assumptions(fit, vif["vif"].max(), residuals["cooks_distance"].max()),
        residuals=cases.label_rows(residuals),
        predictions=cases.label_rows(_predict_rows(fit, contrasts, new_x)),
        dropped=cases.dropped,
    )


def _fit_least_squares(contrasts: Contrasts, x: pd.DataFrame, y: pd.Series) -> RegressionResults:
    if (column_count := len(contrasts.columns)) == 1:
        raise InputError("No predictor varies over the complete rows.")
    if len(y) < column_count + MIN_RESIDUAL_DF:
        raise InputError(f"{len(y)} complete rows are too few for {column_count} coefficients.")
    fit = OLS(y.to_numpy(), contrasts.build_matrix(x)).fit()
    if np.ptp(y) == 0 or fit.ssr <= EXACT_FIT_TOLERANCE * fit.centered_tss:
        raise InputError(f"{y.name} is constant, or an exact function of the predictors.")
    return fit


def _predict_rows(fit: RegressionResults, contrasts: Contrasts, x: pd.DataFrame) -> pd.DataFrame:
    """Return the mean and the 95% prediction interval of each row of `x`."""
    values = np.empty((0, 3))
    if len(x):
        prediction = fit.get_prediction(contrasts.build_matrix(x))
        values = np.column_stack([prediction.predicted_mean, prediction.conf_int(obs=True)])
    return pd.DataFrame(values, x.index, ["predicted", "lower", "upper"])


def _summarize_fit(fit: RegressionResults, dropped_count: int) -> dict[str, float]:
    return {
        "rows": int(fit.nobs),
        "dropped": dropped_count,
        "r_squared": fit.rsquared,
        "adjusted_r_squared": fit.rsquared_adj,
        "residual_sum_of_squares": fit.ssr,
        "residual_standard_error": np.sqrt(fit.scale),
        "residual_df": int(fit.df_resid),
        "f": fit.fvalue,
        "p_value": fit.f_pvalue,
    }


def _tabulate_residuals(fit: RegressionResults) -> pd.DataFrame:
    influence = fit.get_influence()
    has_residual = influence.hat_matrix_diag < MAX_LEVERAGE
    with np.errstate(divide="ignore", invalid="ignore"):
        standardized, distance = influence.resid_studentized_internal, influence.cooks_distance[0]
    return pd.DataFrame(
        {
            "observed": fit.model.endog,
            "fitted": fit.fittedvalues,
            "residual": fit.resid,
            "standardised": np.where(has_residual, standardized, np.nan),
            "leverage": influence.hat_matrix_diag,
            "cooks_distance": np.where(has_residual, distance, np.nan),
        }
    )


def _check_assumptions(fit: RegressionResults, vif: float, cooks_distance: float) -> pd.DataFrame:
    """Return the `checks` table. `vif` and `cooks_distance` are the largest values."""
    tests: list[tuple[Any, ...]] = [
        ("linearity", "RESET", *_run_reset_test(fit)),
        ("normal errors", *run_normality_test(fit.resid)),
        ("constant variance", "Breusch-Pagan", *het_breuschpagan(fit.resid, fit.model.exog)[:2]),
    ]
    serial_statistic = durbin_watson(fit.resid)
    is_correlated = abs(serial_statistic - 2) > MAX_DURBIN_WATSON_DEVIATION
    is_influential = cooks_distance > MAX_COOKS_DISTANCE
    rows = [
        *((*test, p_value, p_value < SIGNIFICANCE_LEVEL) for *test, p_value in tests),
        ("independence in row order", "Durbin-Watson", serial_statistic, np.nan, is_correlated),
        ("low collinearity", "largest VIF", vif, np.nan, vif > MAX_VIF),
        ("limited influence of single rows", "largest Cook's distance", cooks_distance, np.nan,
         is_influential),
    ]  # fmt: skip
    return pd.DataFrame(rows, columns=["assumption", "check", "statistic", "p_value", "doubtful"])


def _run_reset_test(fit: RegressionResults) -> tuple[float, float]:
    """Return the F statistic and p-value of Ramsey's RESET, or NaN where it is undefined.

    statsmodels' version cubes the raw fitted values, which loses precision for a large response.
    """
    z = stats.zscore(fit.fittedvalues)
    augmented = np.column_stack([fit.model.exog, z**2, z**3])
    if np.linalg.matrix_rank(augmented) in (fit.model.exog.shape[1], fit.nobs):
        return np.nan, np.nan
    statistic, p_value, _ = OLS(fit.model.endog, augmented).fit().compare_f_test(fit)
    return statistic, p_value
