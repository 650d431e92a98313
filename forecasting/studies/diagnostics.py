"""Diagnostics of a linear model: normality, collinearity and the Box-Cox profile."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from forecasting.core.arrays import Floats
from forecasting.studies.contrasts import build_contrasts

MAX_SHAPIRO_WILK_SIZE = 5000  # SciPy's p-value is not accurate for larger samples.
BOX_COX_POWERS = np.arange(-200, 201) / 100
LINK_BY_POWER = frozendict({1.0: "identity", 0.5: "sqrt", 0.0: "log", -1.0: "inverse"})


@dataclass(frozen=True, kw_only=True)
class BoxCoxProfile:
    """The profile log likelihood of each of `powers`, minus its maximum."""

    powers: Floats
    log_likelihood: Floats

    @property
    def power(self) -> float:
        """The maximum likelihood power."""
        return float(self.powers[self.log_likelihood.argmax()])

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `power`."""
        inside = self.powers[self.log_likelihood >= -stats.chi2.ppf(0.95, 1) / 2]
        return float(inside[0]), float(inside[-1])

    @property
    def link(self) -> str:
        """The link whose power is nearest to `power`."""
        return LINK_BY_POWER[min(LINK_BY_POWER, key=lambda power: abs(power - self.power))]


def compute_box_cox_profile(matrix: Floats, y: Floats) -> BoxCoxProfile:
    """Profile the Box-Cox power of `y`, from -2 to 2, in a normal linear model.

    Args:
        matrix: The model matrix, shape (rows, columns).
        y: The positive response, shape (rows,).
    """
    basis, scaled = np.linalg.qr(matrix).Q, y / stats.gmean(y)  # The scaling makes the Jacobian 1.
    transformed = (special.boxcox(scaled, power) for power in BOX_COX_POWERS)
    rss = np.array([((z - basis @ (z @ basis)) ** 2).sum() for z in transformed])
    log_likelihood = len(y) / 2 * np.log(rss.min() / rss)
    return BoxCoxProfile(powers=BOX_COX_POWERS.copy(), log_likelihood=log_likelihood)


def run_normality_test(values: Floats) -> tuple[str, float, float]:
    """Return the name, statistic and p-value of a normality test chosen by sample size."""
    use_shapiro = len(values) <= MAX_SHAPIRO_WILK_SIZE
    statistic, p_value = (stats.shapiro if use_shapiro else stats.jarque_bera)(stats.zscore(values))
    return "Shapiro-Wilk" if use_shapiro else "Jarque-Bera", float(statistic), float(p_value)


def describe_response(y: Floats) -> pd.DataFrame:
    """Return the moments and a normality test of the positive `y` and of its logarithm."""
    return pd.DataFrame(
        {
            "scale": scale,
            "minimum": values.min(),
            "median": np.median(values),
            "mean": values.mean(),
            "maximum": values.max(),
            "standard_deviation": values.std(ddof=1),
            "skewness": stats.skew(values),
            "excess_kurtosis": stats.kurtosis(values),
            **dict(zip(("test", "statistic", "p_value"), run_normality_test(values), strict=True)),
        }
        for scale, values in {"original": y, "log": np.log(y)}.items()
    )


def compute_variance_inflation(data: pd.DataFrame) -> pd.DataFrame:
    """Return the generalized VIF (Fox and Monette, 1992) of each column of `data`.

    Returns:
        The columns `term`, `df` (without aliased columns), `gvif` and `vif`. `vif` is
        gvif^(1/df): the usual VIF of a numeric predictor, and comparable with it for a factor.
        It is infinite for a term that the others determine.
    """
    contrasts = build_contrasts(data, [(name,) for name in data], {})
    matrix = contrasts.build_matrix(data)[:, 1:]
    standardized = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
    correlation = standardized.T @ standardized / len(data)
    precision, rows = np.linalg.inv(correlation), []
    for name in data:
        indices = [i for i, column in enumerate(contrasts.columns[1:]) if column.term == (name,)]
        block, df = np.ix_(indices, indices), len(indices)
        log_gvif = np.linalg.slogdet(correlation[block])[1] + np.linalg.slogdet(precision[block])[1]
        gvif, vif = np.exp([log_gvif, log_gvif / df]) if df else (np.inf, np.inf)
        rows.append({"term": name, "df": df, "gvif": gvif, "vif": vif})
    return pd.DataFrame(rows)
