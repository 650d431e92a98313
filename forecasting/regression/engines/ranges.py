"""Set how a fit predicts for values beyond the training range, and for unseen levels.

Neither affects the training rows, so this follows the fit, with any engine.
"""

from dataclasses import replace

from forecasting.regression.design.basis import Basis
from forecasting.regression.engines.options import SolverOptions
from forecasting.regression.fit import Fit
from forecasting.regression.model import Model


def apply_range_options(fit: Fit, model: Model, options: SolverOptions) -> Fit:
    """Return `fit`, of `model`, with the `extrapolation` and `unseen_levels` of `options`."""
    predictors = {}
    for name, predictor in fit.predictors.items():
        clamped_labels = {
            term.label
            for term in model.get_formula(name).terms
            if term.margins and (term.extrapolation or options.extrapolation) == "constant"
        }
        if not clamped_labels and options.unseen_levels == "error":
            continue
        terms = {
            label: replace(term, basis=_update_basis(term.basis, label in clamped_labels, options))
            for label, term in predictor.terms.items()
        }
        predictors[name] = replace(predictor, terms=terms)
    return replace(fit, predictors=fit.predictors | predictors) if predictors else fit


def _update_basis(basis: Basis, is_clamped: bool, options: SolverOptions) -> Basis:
    if options.unseen_levels == "average" and basis.factors:
        basis = replace(basis, factors=tuple(replace(f, is_strict=False) for f in basis.factors))
    if not is_clamped:
        return basis
    return replace(
        basis,
        splines=tuple(replace(spline, clamped=True) for spline in basis.splines),
        expansions=tuple(replace(expansion, clamped=True) for expansion in basis.expansions),
    )
