"""Normal, lognormal and gamma GLMs, each predicting a distribution on the response's scale."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from statsmodels.genmod.families import Gamma, Gaussian, links

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError, InputError
from forecasting.regression.distribution import Distribution

GLM_FAMILIES = frozendict(normal="NO", lognormal="LOGNO", gamma="GA")
GLM_LINKS = frozendict(
    identity=links.Identity(), log=links.Log(), sqrt=links.Sqrt(), inverse=links.InversePower()
)

MAX_ITERATIONS = 500
MAX_STEP_HALVINGS = 40
EXACT_FIT_TOLERANCE = 1e-12  # Of the deviance, relative to the null deviance.
# Both bound the relative offset: the fraction of the Pearson residuals that a full step explains.
CONVERGENCE_TOLERANCE = 1e-7
STALLED_TOLERANCE = 1e-3  # Accepted when rounding error hides any further decrease in deviance.


@dataclass(frozen=True, kw_only=True)
class GlmFit:
    """A fitted GLM. The lognormal is a normal GLM of log y, so its link and deviance refer to it.

    Attributes:
        coefficients: Shape (columns,), as are `standard_errors`.
        dispersion: Pearson's statistic divided by the residual degrees of freedom.
        log_likelihood: Of y itself, with the dispersion at deviance / rows, as in R.
    """

    family: str
    link: str
    coefficients: Floats
    standard_errors: Floats
    deviance: float
    dispersion: float
    log_likelihood: float

    def predict_distribution(self, matrix: Floats) -> Distribution:
        """Return the distribution of y for each row of the model `matrix`.

        Raises:
            FitError: A predicted mean is outside the domain of the link or the family.
        """
        mean = _invert_link(self.family, self.link, matrix @ self.coefficients)
        if np.isnan(mean).any():
            raise FitError("it predicts an impossible mean")
        return _build_distribution(self.family, mean, self.dispersion)


def fit_glm(matrix: Floats, y: Floats, family: str, link: str) -> GlmFit:
    """Fit a GLM by Fisher scoring with step halving, starting from the null model.

    statsmodels supplies the families and links. Its solver has no step halving, and so leaves the
    domain of positive means under most of these links.

    Args:
        matrix: The model matrix, shape (rows, columns). The first column is the intercept.
        y: The positive response, shape (rows,).
        family: A key of `GLM_FAMILIES`.
        link: A key of `GLM_LINKS`.

    Raises:
        FitError: This model has no valid fit. The message is a clause for the `note` column.
        InputError: The response is an exact function of the predictors.
    """
    row_count, column_count = matrix.shape
    target = np.log(y) if family == "lognormal" else y
    error_family, link_function = Gamma() if family == "gamma" else Gaussian(), GLM_LINKS[link]
    if row_count <= column_count:
        raise FitError(f"it has {column_count} coefficients for {row_count} rows")
    if link != "identity" and target.mean() <= 0:
        raise FitError("the link needs a positive mean of the log response")

    def compute_deviance(mean: Floats) -> float:
        with np.errstate(all="ignore"):
            return float(error_family.deviance(target, mean))

    beta, mean = np.zeros(column_count), np.full(row_count, target.mean())
    beta[0] = link_function(target.mean()) / matrix[0, 0]
    deviance = null_deviance = compute_deviance(mean)
    for _ in range(MAX_ITERATIONS):
        if deviance <= EXACT_FIT_TOLERANCE * null_deviance:
            raise InputError("The response is an exact function of the predictors.")
        scale = np.sqrt(error_family.variance(mean))
        jacobian = matrix * (link_function.inverse_deriv(matrix @ beta) / scale)[:, None]
        residuals = (target - mean) / scale
        step = linalg.lstsq(jacobian, residuals, lapack_driver="gelsy", check_finite=False)[0]
        relative_offset = np.linalg.norm(jacobian @ step) / np.linalg.norm(residuals)
        if relative_offset <= CONVERGENCE_TOLERANCE:
            break
        for step_size in 0.5 ** np.arange(MAX_STEP_HALVINGS):
            trial_mean = _invert_link(family, link, matrix @ (beta + step_size * step))
            if (trial_deviance := compute_deviance(trial_mean)) < deviance:
                beta, mean, deviance = beta + step_size * step, trial_mean, trial_deviance
                break
        else:
            if relative_offset <= STALLED_TOLERANCE:
                break
            raise FitError("its best fit lies where a mean is impossible")
    else:
        raise FitError(f"it did not converge in {MAX_ITERATIONS} iterations")

    dispersion = float(residuals @ residuals) / (row_count - column_count)
    distribution = _build_distribution(family, mean, deviance / row_count)
    return GlmFit(
        family=family,
        link=link,
        coefficients=beta,
        standard_errors=np.sqrt(dispersion) * np.linalg.norm(np.linalg.pinv(jacobian), axis=1),
        deviance=deviance,
        dispersion=dispersion,
        log_likelihood=float(distribution.log_density(y).sum()),
    )


def _invert_link(family: str, link: str, eta: Floats) -> Floats:
    """Return the mean for `eta`, or NaN outside the domain of the link or the family."""
    with np.errstate(all="ignore"):
        mean = GLM_LINKS[link].inverse(eta)
    must_be_positive = link in ("sqrt", "inverse") or (family, link) == ("gamma", "identity")
    return np.where(np.isfinite(mean) & ((eta > 0) | (not must_be_positive)), mean, np.nan)


def _build_distribution(family: str, mean: Floats, dispersion: float) -> Distribution:
    return Distribution(GLM_FAMILIES[family], {"mu": mean, "sigma": np.sqrt(dispersion)})
