"""Detect a fit that is unconverged or degenerate, and warn its caller."""

import warnings
from pathlib import Path

lazy from sklearn.exceptions import ConvergenceWarning

from forecasting.regression.families.registry import get_support
from forecasting.regression.fit import Fit
from forecasting.regression.sample import TrainingSample

_MAX_EDF_FRACTION = 0.9  # of the observations
_MIN_DISCRETE_DEVIANCE = 1e-3  # per observation
_PACKAGE_DIRECTORY = str(Path(__file__).parents[2])


def warn_if_unreliable(fit: Fit, sample: TrainingSample) -> None:
    """Issue a ConvergenceWarning if `fit`, to `sample`, is unconverged or degenerate.

    The warning is attributed to the first caller outside this package.
    """
    if cause := describe_interpolation(fit) or _describe_point_mass(fit, sample):
        message = f"The {fit.family} fit is degenerate: {cause}. Use fewer terms or more rows."
    elif not fit.converged:
        message = (
            f"The {fit.family} fit did not converge in {fit.iterations} iterations. "
            "Simplify the model, or increase max_iterations if it was reached."
        )
    else:
        return
    warnings.warn(message, ConvergenceWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def describe_limit(parameter: str, limit: float) -> str:
    """Return the note that an engine adds if `parameter` is at `limit` in some row."""
    return f"{parameter} reached its limit of {limit:.3g}."


def describe_interpolation(fit: Fit) -> str:
    """Return why `fit` interpolates its training rows, or "" if it does not."""
    edf = fit.predictors["mu"].edf
    if edf <= _MAX_EDF_FRACTION * fit.observations:
        return ""
    return (
        f"mu has {edf:.1f} effective degrees of freedom for {fit.observations:.10g} observations, "
        "so it interpolates them"
    )


def _describe_point_mass(fit: Fit, sample: TrainingSample) -> str:
    """Return why the fitted distribution is a point mass, or "" if it is not."""
    if get_support(fit.family).discrete:
        is_certain = fit.deviance < _MIN_DISCRETE_DEVIANCE * fit.observations
        return "it gives every observed response a probability of 1" if is_certain else ""
    if sample.y.min() == sample.y.max():
        return "the response is constant"
    if sigma := fit.predictors.get("sigma"):
        for limit in sigma.limits:
            if (note := describe_limit("sigma", limit)) in fit.notes:
                return note.removesuffix(".")
    return ""
