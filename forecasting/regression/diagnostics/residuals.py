"""Checks of normalized quantile residuals: worm plots, Q statistics and autocorrelation."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.polynomial import polynomial
from scipy import special
lazy from scipy import stats
lazy from statsmodels.tsa.stattools import acf, levinson_durbin

from forecasting.core.arrays import Floats
from forecasting.regression.fit import Fit
from forecasting.regression.model import PARAMETER_NAMES

MIN_GROUP_ROWS = 20  # The normal approximation of the kurtosis needs this many.
MOMENTS = ("mean", "variance", "skewness", "kurtosis")

_WORM_THRESHOLDS = (0.10, 0.10, 0.05, 0.03)  # of van Buuren and Fredriks (2001)
_MIN_Q_GROUPS = 10  # as in gamlss
_WORM_COLUMNS = [
    "covariate",
    "group",
    "rows",
    "intercept",
    "linear",
    "quadratic",
    "cubic",
    "misfit",
]


def assign_groups(values: pd.Series, group_count: int) -> pd.Series:
    """Return ordered labels: a factor's levels, or intervals with about equal row counts.

    There are fewer than `group_count` intervals if they would have under `MIN_GROUP_ROWS` rows.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values
    group_count = max(min(group_count, len(values) // MIN_GROUP_ROWS), 1)
    if values.nunique() <= group_count:
        codes = pd.factorize(values, sort=True)[0]
    else:
        bounds = np.quantile(values, np.arange(1, group_count) / group_count)
        codes = np.unique(np.searchsorted(bounds, values), return_inverse=True)[1]
    ranges = values.groupby(codes).agg(["min", "max"]).to_numpy()
    for digits in range(4, 18):
        labels = [" to ".join(f"{v:.{digits}g}" for v in dict.fromkeys(pair)) for pair in ranges]
        if len(set(labels)) == len(labels):
            break
    return pd.Series(pd.Categorical.from_codes(codes, labels), values.index)


def compute_normal_scores(count: int) -> Floats:
    """Return the approximate expected order statistics of `count` standard normal values."""
    return np.asarray(special.ndtri((np.arange(count) + 0.5) / count))


def tabulate_worms(residuals: pd.DataFrame) -> pd.DataFrame:
    """Fit a cubic to the detrended QQ plot of each `covariate` and `group` of `residuals`.

    Its four coefficients measure errors in the `MOMENTS`, and `misfit` names the large ones.
    """
    rows = []
    for keys, values in residuals.groupby(["covariate", "group"], sort=False)["residual"]:
        coefficients, expected = np.full(4, np.nan), compute_normal_scores(len(values))
        if len(values) > len(coefficients):
            coefficients = polynomial.polyfit(expected, np.sort(values) - expected, 3)
        misfit = " ".join(np.compress(np.abs(coefficients) > _WORM_THRESHOLDS, MOMENTS))
        rows.append((*keys, len(values), *coefficients, misfit))
    return pd.DataFrame(rows, columns=_WORM_COLUMNS)


def count_q_groups(fit: Fit, covariate: str) -> int:
    """Return enough groups to leave the tests of `covariate` as many df as the fit spends."""
    return max(_MIN_Q_GROUPS, math.ceil(2 * max(_count_spent_dfs(fit, covariate))))


def tabulate_z_statistics(residuals: pd.DataFrame) -> pd.DataFrame:
    """Return normal scores of the `MOMENTS` in each `covariate` and `group` of `residuals`."""
    rows = []
    for keys, values in residuals.groupby(["covariate", "group"], sort=False)["residual"]:
        count, scores = len(values), np.full(4, np.nan)
        scores[0] = values.mean() * np.sqrt(count)
        if count > 1:
            spread = 2 / (9 * (count - 1))  # Wilson and Hilferty's cube root is nearly normal.
            scores[1] = (np.cbrt(values.var(ddof=0)) - 1 + spread) / np.sqrt(spread)
        if count >= MIN_GROUP_ROWS and np.ptp(values) > 1e-6:
            scores[2:] = stats.skewtest(values).statistic, stats.kurtosistest(values).statistic
        rows.append((*keys, count, *scores))
    return pd.DataFrame(rows, columns=["covariate", "group", "rows", *MOMENTS])


def tabulate_q_statistics(fit: Fit, z_statistics: pd.DataFrame) -> pd.DataFrame:
    """Return Royston and Wright's (2000) sums of squares of `z_statistics`, with their tests."""
    rows = []
    for covariate, table in z_statistics.query("covariate != ''").groupby("covariate", sort=False):
        for moment, spent_df in zip(MOMENTS, _count_spent_dfs(fit, covariate), strict=True):
            statistic, df = (table[moment] ** 2).sum(), max(table[moment].count() - spent_df, 0.0)
            p_value = special.chdtrc(df, statistic) if df > 0.5 else np.nan
            rows.append((covariate, moment, statistic, df, p_value))
    return pd.DataFrame(rows, columns=["covariate", "moment", "statistic", "df", "p_value"])


def tabulate_autocorrelation(residuals: Floats, lag_count: int) -> pd.DataFrame:
    """Return the ACF and partial ACF of consecutive `residuals`, with Ljung-Box tests.

    `bound` is the 95% limit of either for independent rows.
    """
    correlations = acf(residuals, nlags=lag_count)
    lags, count = np.arange(1, lag_count + 1), len(residuals)
    statistics = count * (count + 2) * np.cumsum(correlations[1:] ** 2 / (count - lags))
    return pd.DataFrame(
        {
            "lag": lags,
            "correlation": correlations[1:],
            "partial": levinson_durbin(correlations, lag_count, isacov=True)[2][1:],
            "bound": special.ndtri(0.975) / np.sqrt(count),
            "ljung_box": statistics,
            "p_value": special.chdtrc(lags, statistics),
        }
    )


def _count_spent_dfs(fit: Fit, covariate: str) -> Iterator[float]:
    """Yield the df that each parameter spends on `covariate`, as the Q statistics count them."""
    for name in PARAMETER_NAMES:
        if (predictor := fit.predictors.get(name)) is None:
            yield 0.0
            continue
        terms = [term for term in predictor.terms.values() if covariate not in term.basis.columns]
        df = predictor.edf - sum(term.edf for term in terms)
        yield (df + 1) / 2 if name == "sigma" else df
