"""Fit a model with the native engine, or with R's gamlss or mgcv."""

from typing import Any

from numpy.typing import ArrayLike

from forecasting.core.errors import InputError, ModelError
from forecasting.regression.design.columns import Table
from forecasting.regression.engines.convergence import warn_if_unreliable
from forecasting.regression.engines.dots import expand_dots
from forecasting.regression.engines.gamlss import fit_gamlss
from forecasting.regression.engines.mgcv import fit_mgcv
from forecasting.regression.engines.native import fit_native
from forecasting.regression.engines.options import SolverOptions
from forecasting.regression.engines.ranges import apply_range_options
from forecasting.regression.families.registry import get_native_family, resolve_family
from forecasting.regression.fit import Fit
from forecasting.regression.fit_with_data import FitWithData
from forecasting.regression.model import Model
from forecasting.regression.sample import TrainingSample, check_model_size, read_sample

R_ENGINES = frozendict(gamlss=fit_gamlss, mgcv=fit_mgcv)
R_SUPPORTED_OPTIONS = ("max_iterations", "standard_errors", "extrapolation", "unseen_levels")
R_IGNORED_OPTIONS = ("tolerance",)  # It changes the accuracy of a fit, but not the model.


def fit_model(
    model: Model,
    data: Table,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    engine: str = "native",
    start: Fit | None = None,
    **options: Any,
) -> FitWithData:
    """Fit a GAMLSS by penalized maximum likelihood.

    Args:
        model: The family, formulas and links.
        data: The covariates, as a DataFrame or a mapping of names to arrays.
        y: The response, (rows,).
        weights: Likelihood weights, (rows,). A row of weight 0.25 counts as a quarter of an
            observation, also in the choice of smoothness.
        engine: "native", "gamlss" or "mgcv".
        start: An earlier fit of the same family, for a warm start. The R engines ignore it.
        **options: Fields of `SolverOptions`. The R engines use their own tolerances.

    Raises:
        InputError: The data or an option is invalid, or the model is too large.
        ModelError: The engine is unknown, or lacks the family, a link or a term.
        FitError: The fit failed numerically, or R raised an error.

    Warns:
        ConvergenceWarning: The fit is unconverged or degenerate. The class is scikit-learn's.
    """
    fit, sample = _run_engine(model, data, y, weights, engine, start, options)
    warn_if_unreliable(fit, sample)
    return fit


def fit_with_data(
    model: Model,
    data: Table,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    engine: str = "native",
    start: Fit | None = None,
    **options: Any,
) -> FitWithData:
    """Fit as `fit_model` does, with no warning."""
    return _run_engine(model, data, y, weights, engine, start, options)[0]


def fit_model_silently(
    model: Model,
    data: Table,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    engine: str = "native",
    start: Fit | None = None,
    **options: Any,
) -> Fit:
    """Return a plain `Fit`, with no warning, for callers that report convergence themselves."""
    return _run_engine(model, data, y, weights, engine, start, options)[0].without_data()


def _run_engine(
    model: Model,
    data: Table,
    y: ArrayLike,
    weights: ArrayLike | None,
    engine: str,
    start: Fit | None,
    options: dict[str, Any],
) -> tuple[FitWithData, TrainingSample]:
    model, solver_options = expand_dots(model, data, y), SolverOptions(**options)
    if engine == "native":
        sample = read_sample(data, y, weights, get_native_family(model.family), model.constants)
        fit = fit_native(model, sample, solver_options, start)
    else:
        _check_r_engine(engine, options)
        sample = read_sample(data, y, weights, resolve_family(model.family), model.constants)
        check_model_size(model, sample)
        fit = R_ENGINES[engine](model, sample, solver_options)
    fit = apply_range_options(fit, model, solver_options)
    inputs: dict[str, Any] = {"data": data, "y": y, "weights": weights, "options": options}
    return FitWithData(**vars(fit), model=model, **inputs), sample


def _check_r_engine(engine: str, options: dict[str, Any]) -> None:
    if engine not in R_ENGINES:
        raise ModelError(f"There is no engine {engine!r}, only native, {', '.join(R_ENGINES)}.")
    if unsupported := set(options).difference(R_SUPPORTED_OPTIONS, R_IGNORED_OPTIONS):
        raise InputError(
            f"The {engine} engine has no {min(unsupported)}. The native engine has it."
        )
