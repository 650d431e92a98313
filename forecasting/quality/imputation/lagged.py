"""The models of Mileva-Boshkoska and Stankovski (2007), which predict from a single lag."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVR

from forecasting.core.arrays import Floats, Ints
from forecasting.core.errors import InputError
from forecasting.core.runs import find_runs
from forecasting.quality.features import encode_covariate, winsorize_values
from forecasting.quality.series import MeasurementSeries, interpolate_gaps
from forecasting.quality.settings import LaggedMethod, LaggedOptions

MIN_TRAINING_ROWS = 10
MIN_SCALED_STD = 15  # The published C and epsilon suit ozone in µg/m³: from this to ten times it.
_OZONE_PATTERN = re.compile(r"o3|ozone", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class LaggedDesign:
    """The response and regressors of the published models.

    Attributes:
        y: The series divided by `scale`, shape (times,).
        scale: The power of ten that gives `y` the standard deviation of ozone in µg/m³.
        covariates: The regressors that enter at the lag, shape (times, columns).
        driver: The covariate that also enters without a lag, shape (times, 0 to 2).
        training_steps: The length of the training window.
    """

    y: Floats
    scale: float
    covariates: Floats
    driver: Floats
    training_steps: int

    @classmethod
    def from_series(cls, series: MeasurementSeries, options: LaggedOptions) -> Self:
        """Scale the series and interpolate its covariates.

        Args:
            series: The series, with NaN for gaps.
            options: The driver and the training window.

        Raises:
            InputError: `options.driver` is not a covariate of `series`.
        """
        std = np.nanstd(winsorize_values(series.values)) or MIN_SCALED_STD
        scale = float(10 ** np.floor(np.log10(std / MIN_SCALED_STD)))
        return cls(
            y=series.values / scale,
            scale=scale,
            covariates=_stack_covariates(series, list(series.covariates)),
            driver=_stack_covariates(series, _select_driver(series, options.driver)),
            training_steps=round(options.training_days * series.steps_per_day),
        )

    def build_inputs(self, rows: Ints, lag: int, y: Floats) -> Floats:
        """Return the model inputs, shape (rows, columns).

        Args:
            rows: The indices of the times to predict.
            lag: In steps.
            y: The source of the lagged response, which may include predictions; shape (times,).
        """
        return np.column_stack([y[rows - lag], self.covariates[rows - lag], self.driver[rows]])

    def find_complete_rows(self, start: int, stop: int, lag: int) -> Ints:
        """Return the indices at which both the response and its lag are observed.

        Args:
            start: The first index to consider.
            stop: The exclusive end.
            lag: In steps.
        """
        rows = np.arange(max(start, lag), min(stop, len(self.y)))
        return rows[~np.isnan(self.y[rows] + self.y[rows - lag])]

    def train_model(
        self, stop: int, lag: int, method: LaggedMethod, options: LaggedOptions
    ) -> Pipeline | None:
        """Fit a model, or return None if the window has under `MIN_TRAINING_ROWS` complete rows.

        Args:
            stop: The exclusive end of the training window.
            lag: In steps.
            method: The model type.
            options: Its hyperparameters.
        """
        rows = self.find_complete_rows(stop - self.training_steps, stop, lag)
        if len(rows) < MIN_TRAINING_ROWS:
            return None
        return _build_model(method, options).fit(self.build_inputs(rows, lag, self.y), self.y[rows])


def impute_lagged(
    series: MeasurementSeries, method: LaggedMethod, lag: int, options: LaggedOptions
) -> Floats:
    """Fill each gap recursively, with a model trained on the days before it.

    Args:
        series: The series, with NaN for gaps.
        method: The model type.
        lag: In steps.
        options: The driver, training window and hyperparameters.

    Returns:
        The filled series, shape (times,). Gaps before the first trainable window remain NaN.

    Raises:
        InputError: `options.driver` is not a covariate of `series`.
    """
    design = LaggedDesign.from_series(series, options)
    y, model = design.y.copy(), None
    # Recursive predictions diverge if the slope on the lag exceeds 1.
    lower, upper = np.nanmin(y), np.nanmax(y)
    for start, stop in zip(*find_runs(~series.is_observed), strict=True):
        model = design.train_model(start, lag, method, options) or model
        if model is None:
            continue
        for block_start in range(start, stop, lag):
            rows = np.arange(block_start, min(block_start + lag, stop))
            inputs = design.build_inputs(rows, lag, y)
            inputs[np.isnan(inputs)] = y[start - 1]
            y[rows] = np.clip(model.predict(inputs), lower, upper)
    return y * design.scale


def _stack_covariates(series: MeasurementSeries, names: list[str]) -> Floats:
    """Stack interpolated covariates, untransformed except for directions."""
    columns = []
    for name in names:
        if name in series.angles:
            columns += encode_covariate(series, name)
        else:
            columns.append(interpolate_gaps(series.covariates[name]))
    return np.reshape(columns, (len(columns), len(series))).T


def _select_driver(series: MeasurementSeries, requested: str | None) -> list[str]:
    """Select the requested covariate, else NO2 for ozone, else the most correlated, if any."""
    names = list(series.covariates)
    preferred = requested or ("no2" if _OZONE_PATTERN.match(series.column) else "")
    if matches := [name for name in names if name.casefold() == preferred.casefold()]:
        return matches
    if requested:
        raise InputError(f"--driver {requested} is not among the usable covariates: {names}.")
    correlations = pd.DataFrame(series.covariates).corrwith(pd.Series(series.values)).abs()
    return list(correlations.nlargest(1).index)


def _build_model(method: LaggedMethod, options: LaggedOptions) -> Pipeline:
    if method == "rbf-network":
        return make_pipeline(MinMaxScaler(), _RadialBasis(options.centres), Ridge(1e-4))
    # The paper's polynomial kernel of degree 1 is the linear kernel.
    kernel = "linear" if method == "svr-linear" else "rbf"
    regressor = SVR(kernel=kernel, C=options.cost, epsilon=options.epsilon, gamma=options.gamma)
    return make_pipeline(MinMaxScaler(), regressor)


class _RadialBasis(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Gaussian basis functions at k-means centers, with a width set by the centers' variance."""

    def __init__(self, center_count: int) -> None:
        self.center_count = center_count

    def fit(self, x: Floats, y: Floats | None = None) -> Self:
        center_count = min(self.center_count, len(np.unique(x, axis=0)))
        self.centers_ = KMeans(center_count, n_init=1, random_state=0).fit(x).cluster_centers_
        self.gamma_ = 1 / (4 * self.centers_.var(axis=0).sum() or 1.0)
        return self

    def transform(self, x: Floats) -> Floats:
        return np.asarray(rbf_kernel(x, self.centers_, gamma=self.gamma_))
