"""GAMLSS as a scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from forecasting.core.arrays import Floats
from forecasting.regression.design.columns import ColumnReader
from forecasting.regression.distribution import Distribution, Seed
from forecasting.regression.engines import fit_model
from forecasting.regression.fit_with_data import FitWithData
from forecasting.regression.formula.parser import quote_column
from forecasting.regression.model import PARAMETER_NAMES, Limits, Model
from forecasting.regression.sample import read_sample
lazy from forecasting.regression.inference.stepwise import LikelihoodRatioTest, Selection
lazy from forecasting.regression.inference.tables import Inference

_MIN_DISTINCT_VALUES = 10  # for a smooth by default: one for each coefficient of s()


class GAMLSS(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A regression for every parameter of the response's distribution.

    `X` is a DataFrame, a mapping of names to arrays, or a (rows, columns) array whose columns are
    named x0, x1 and so on. Methods other than `fit` raise NotFittedError before it is called.

    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame({"x": rng.uniform(0, 3, 2000)})
    >>> y = rng.normal(np.sin(table.x), 0.1 + 0.1 * table.x)
    >>> model = GAMLSS(mu="s(x)", sigma="s(x)").fit(table, y)
    >>> model.predict_distribution(pd.DataFrame({"x": [2.0]})).quantiles([0.05, 0.95]).round(1)
    array([[0.4, 1.4]])

    Args:
        family: The family's name in gamlss.dist.
        mu: The formula of mu. By default it has every column, as a smooth if the column is numeric
            with ten or more distinct values. With as many numeric columns as rows, it is a ridge.
        sigma: The formula of sigma, which is constant by default.
        nu: The formula of nu, which is constant by default.
        tau: The formula of tau, which is constant by default.
        links: Replacements for the default links, by parameter name.
        trials: For a binomial family, the number of trials or the name of its column in `X`.
        truncation: The least and greatest response that could have entered the data. Each is a
            number, the name of a column in `X`, or None.
        censoring: Likewise, the limits at or beyond which the response's value is unknown.
        engine: "native", "gamlss" or "mgcv".
        control: Further keywords of `fit_model`.

    Attributes:
        fit_: The fitted model.
        converged_: Whether the fit converged.
    """

    fit_: FitWithData

    def __init__(
        self,
        family: str = "NO",
        *,
        mu: str | None = None,
        sigma: str | None = None,
        nu: str | None = None,
        tau: str | None = None,
        links: Mapping[str, str] | None = None,
        trials: int | str | None = None,
        truncation: Limits | None = None,
        censoring: Limits | None = None,
        engine: str = "native",
        control: Mapping[str, Any] | None = None,
    ) -> None:
        self.family = family
        self.mu = mu
        self.sigma = sigma
        self.nu = nu
        self.tau = tau
        self.links = links
        self.trials = trials
        self.truncation = truncation
        self.censoring = censoring
        self.engine = engine
        self.control = control

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, with the exceptions and ConvergenceWarning of `fit_model`.

        Args:
            X: The covariates.
            y: The response, (rows,).
            sample_weight: The number of observations that each row counts as, (rows,).
        """
        table = self._read_table(X, reset=True)
        if not isinstance(y, pd.Series):  # Errors cite a series by its name.
            y = column_or_1d(y, warn=True)
        formulas = {
            name: text for name in PARAMETER_NAMES if (text := getattr(self, name)) is not None
        }
        model = Model(
            self.family,
            formulas,
            self.links or {},
            trials=self.trials,
            truncation=self.truncation,
            censoring=self.censoring,
        )
        if self.mu is None:
            names = [name for name in table.columns if name not in model.constants.values()]
            mu = _build_default_formula(names, read_sample(table, y, sample_weight).columns)
            model = replace(model, formulas=formulas | {"mu": mu})
        self.fit_ = fit_model(
            model, table, y, weights=sample_weight, engine=self.engine, **(self.control or {})
        )
        self.converged_ = self.fit_.converged
        return self

    def predict(self, X: Any) -> Floats:
        """Return the mean response in each row of `X`, (rows,). In many families it is not mu."""
        return self.predict_distribution(X).mean()

    def predict_distribution(self, X: Any, *, censored: bool = False) -> Distribution:
        """Return the distribution of the response in each row of `X`, as recorded if `censored`."""
        return self._get_fit().predict_distribution(self._read_table(X), censored=censored)

    def predict_parameters(self, X: Any) -> dict[str, Floats]:
        """Return each parameter of the family in each row of `X`, (rows,), by name."""
        return self._get_fit().predict_parameters(self._read_table(X))

    def quantile_residuals(self, X: Any, y: ArrayLike, seed: Seed = 0) -> Floats:
        """Return `Distribution.quantile_residuals` of `y`, (rows,), with `seed`, given `X`."""
        return self.predict_distribution(X, censored=True).quantile_residuals(y, seed)

    def effects(self, term: str, parameter: str = "mu") -> pd.DataFrame:
        """Return `Fit.effects` of the `term` of `parameter`, over its training range."""
        return self._get_fit().effects(term, parameter)

    def gaic(self, k: float = 2.0) -> float:
        """Return the deviance plus `k` for each effective degree of freedom."""
        return self._get_fit().gaic(k)

    def summary(self, **options: Any) -> str:
        """Return the coefficient table and term tests as text, given `infer`'s `options`."""
        return self._get_fit().summary(**options)

    def infer(self, errors: str | None = None, **options: Any) -> Inference:
        """Return standard errors and tests; `errors` and `options` are those of `Inference`."""
        return self._get_fit().infer(errors, **options)

    def test_against(self, other: GAMLSS) -> LikelihoodRatioTest:
        """Return the likelihood-ratio test between this model and the nested or larger `other`."""
        return self._get_fit().test_against(
            other._get_fit() if isinstance(other, GAMLSS) else other
        )

    def drop1(self, parameter: str | None = None, k: float = 2.0) -> pd.DataFrame:
        """Return `FitWithData.drop1` of the terms of `parameter`, with the GAIC's penalty `k`."""
        return self._get_fit().drop1(parameter, k)

    def step_gaic(self, scope: str | Mapping[str, str] | None = None, **options: Any) -> Selection:
        """Return `FitWithData.step_gaic` with `scope` and `options`. This model is unchanged."""
        return self._get_fit().step_gaic(scope, **options)

    def _get_fit(self) -> FitWithData:
        check_is_fitted(self, "fit_")
        return self.fit_

    def _read_table(self, X: Any, *, reset: bool = False) -> pd.DataFrame:
        """Convert `X`. Named columns are matched by name, so their order does not matter."""
        X = pd.DataFrame(X) if isinstance(X, Mapping) and not issparse(X) else X
        has_names = isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)
        if has_names and reset:
            return validate_data(self, X, skip_check_array=True)
        if has_names and hasattr(self, "feature_names_in_"):
            return X
        values = validate_data(self, X, reset=reset, dtype=np.float64)
        default_names = [f"x{index}" for index in range(values.shape[1])]
        return pd.DataFrame(values, columns=getattr(self, "feature_names_in_", default_names))


def _build_default_formula(names: list[str], columns: ColumnReader) -> str:
    if not names:
        return "1"
    numeric = [quote_column(name) for name in names if not columns.is_factor(name)]
    if len(numeric) >= columns.row_count:
        factors = [f"random({quote_column(n)})" for n in names if columns.is_factor(n)]
        return " + ".join([f"ridge({', '.join(numeric)})", *factors])
    return " + ".join(
        quote_column(name)
        if columns.is_factor(name)
        or len(np.unique(columns.read_numbers(name))) < _MIN_DISTINCT_VALUES
        else f"s({quote_column(name)})"
        for name in names
    )
