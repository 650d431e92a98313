"""The GLM method of Čampulová et al. (2019): a gamma regression with a log link.

The paper's terms and limits were not available. Those used here are this package's own.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import gamma
from sklearn.linear_model import GammaRegressor

from forecasting.core.arrays import Floats, Ints
from forecasting.quality import features
from forecasting.quality.outliers.scores import OutlierScores
from forecasting.quality.series import MeasurementSeries

HEATING_MONTHS = (11, 12, 1, 2, 3)
MIN_DAYS_FOR_HOUR_TERM = 5


@dataclass(frozen=True, kw_only=True)
class AutoregressiveGlm:
    """A gamma model of `y = reading + offset`, with `log E[y] = eta + lag_slope * log(previous y)`.

    Attributes:
        eta: The contribution of the covariates and the calendar, shape (readings,).
        lag_slope: The coefficient of the log of the previous value.
        dispersion: The variance divided by the squared mean.
        offset: Moves a series that reaches zero into the support; in the unit of the series.
    """

    eta: Floats
    lag_slope: float
    dispersion: float
    offset: float

    def simulate(self, initial_value: float, rng: np.random.Generator) -> Floats:
        """Draw one path of readings, shape (readings,).

        Args:
            initial_value: The lag of the first reading.
            rng: The source of randomness.
        """
        noise = rng.gamma(1 / self.dispersion, self.dispersion, len(self.eta))
        path, previous = np.exp(self.eta) * noise, initial_value + self.offset
        for i in range(len(path)):
            previous = path[i] = path[i] * previous**self.lag_slope
        return path - self.offset


def detect_glm_outliers(series: MeasurementSeries, false_alarm_rate: float) -> OutlierScores:
    """Score the readings against a central interval of the fitted gamma distribution.

    Args:
        series: A series that is not constant.
        false_alarm_rate: The probability outside the interval.
    """
    glm, values = fit_autoregressive_glm(series), series.values[series.is_observed]
    levels = [false_alarm_rate / 2, 1 - false_alarm_rate / 2]
    lower, upper = gamma.ppf(levels, 1 / glm.dispersion, scale=glm.dispersion)
    mean, y = np.exp(glm.eta), values + glm.offset
    previous, is_flagged = y[0], False
    for i, value in enumerate(y):
        level = mean[i]
        mean[i] = level * previous**glm.lag_slope
        # A flagged lag is replaced by its fit, unless the next reading confirms it as a step.
        if (
            is_flagged
            and lower <= value / (step_mean := level * y[i - 1] ** glm.lag_slope) <= upper
        ):
            mean[i] = step_mean
        is_flagged = not lower <= value / mean[i] <= upper
        previous = mean[i] if is_flagged else value
    return OutlierScores.from_limits(values, *(mean * k - glm.offset for k in (1, lower, upper)))


def fit_autoregressive_glm(series: MeasurementSeries) -> AutoregressiveGlm:
    """Fit the model, with backward elimination of terms by AIC.

    Args:
        series: Its gaps are skipped, so a lag is the previous observed reading.
    """
    values = series.values[series.is_observed]
    offset = 0.0 if values.min() > 0 else float((values.std() or 1.0) - values.min())
    y = values + offset
    log_lag = np.log(np.concatenate([y[:1], y[:-1]]))
    terms = [term[series.is_observed] for term in _build_terms(series)]
    x = np.column_stack([log_lag - log_lag.mean(), *terms])
    term_ids = np.repeat(np.arange(len(terms) + 1), [1, *(term.shape[1] for term in terms)])

    model = GammaRegressor(alpha=1e-8, solver="newton-cholesky")
    mean = model.fit(x, y).predict(x)
    x = x[:, _select_columns(x, model.coef_, term_ids, _estimate_dispersion(y, mean, x.shape[1]))]
    mean = model.fit(x, y).predict(x)
    lag_slope, dispersion = float(model.coef_[0]), _estimate_dispersion(y, mean, x.shape[1])
    eta = np.log(mean) - lag_slope * log_lag
    return AutoregressiveGlm(eta=eta, lag_slope=lag_slope, dispersion=dispersion, offset=offset)


def _build_terms(series: MeasurementSeries) -> list[Floats]:
    """Return each term's columns: covariates, their changes, heating season, weekend and hour."""
    levels = features.build_covariate_levels(series)
    changes = np.diff(levels, axis=0, prepend=levels[:1])
    flags = series.times.month.isin(HEATING_MONTHS), features.get_day_flags(series)["weekend"]
    terms = [column[:, None] for column in (*levels.T, *changes.T, *flags)]
    hours = series.times.hour.to_numpy()
    if len(series) >= MIN_DAYS_FOR_HOUR_TERM * series.steps_per_day:
        terms.append(hours[:, None] == np.unique(hours)[1:])
    return [features.standardize_columns(term.astype(float)) for term in terms]


def _estimate_dispersion(y: Floats, mean: Floats, column_count: int) -> float:
    """Return Pearson's estimate."""
    return max(float(np.sum((y / mean - 1) ** 2)) / max(len(y) - column_count - 1, 1), 1e-12)


def _select_columns(x: Floats, coefficients: Floats, term_ids: Ints, dispersion: float) -> Ints:
    """Return the columns that backward elimination retains, always including the lag (term 0).

    A gamma GLM with a log link has constant working weights, so the Wald statistic approximates
    each term's change in AIC without a refit.
    """
    centered = x - x.mean(axis=0)
    information = centered.T @ centered / dispersion + 1e-6 * np.eye(x.shape[1])
    moments, columns = information @ coefficients, np.arange(x.shape[1])
    while True:
        covariance = np.linalg.inv(information[np.ix_(columns, columns)])
        estimates, aic_changes = covariance @ moments[columns], {}
        for term in np.unique(term_ids[columns])[1:]:
            in_term = term_ids[columns] == term
            beta, block = estimates[in_term], covariance[np.ix_(in_term, in_term)]
            aic_changes[term] = beta @ np.linalg.solve(block, beta) - 2 * len(beta)
        if not aic_changes or min(aic_changes.values()) >= 0:
            return columns
        columns = columns[term_ids[columns] != min(aic_changes, key=aic_changes.__getitem__)]
