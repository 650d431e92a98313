"""The gamlss engine: R's reference GAMLSS, with every family in `R_FAMILY_SUPPORTS`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.regression.design.basis import Basis, Spline
from forecasting.regression.engines.options import SolverOptions
from forecasting.regression.engines.r_model import (
    RModel,
    RPredictor,
    build_grid,
    build_term_error,
    is_mgcv_term,
    project_onto_splines,
    subdivide_intervals,
)
from forecasting.regression.families.r_family import ROW_WISE_FAMILIES, load_r_family
from forecasting.regression.fit import Fit, FittedTerm, Predictor
from forecasting.regression.formula.terms import Term
from forecasting.regression.model import Model
from forecasting.regression.r_calls import call_r
from forecasting.regression.sample import TrainingSample

_REFINEMENT_FACTOR = 16
"""pb() predicts by interpolating its fitted values, which takes more knots to reproduce."""
_UNEVEN_REFINEMENT_FACTOR = 4  # cs() starts with more knots.
_COVARIATE_DECIMALS = 7
"""That interpolation is unstable where two covariate values differ only by rounding error."""


def fit_gamlss(model: Model, sample: TrainingSample, options: SolverOptions) -> Fit:
    """Fit `model` to `sample` by gamlss's RS algorithm and its smoothers; see `fit_model`."""
    load_r_family(model.family)  # Raises if gamlss.dist lacks it.
    r_model = RModel(model, sample)
    formulas, padding_grids = {}, {}
    export_grids: dict[str, list[Floats]] = {}
    for name, predictor in r_model.predictors.items():
        smooth_terms, export_grids[name] = [], []
        for term, basis in predictor.smooths.items():
            function = _select_function(term, basis)
            if function == "random":
                (column,) = predictor.add_factor_columns(basis)
                smooth_terms.append(_format_smooth(predictor, term, function, column))
                export_grids[name].append(np.zeros(0))
                continue
            (spline,) = basis.splines
            column = predictor.add_spline_column(spline)
            predictor.data[column] = predictor.data[column].round(_COVARIATE_DECIMALS)
            smooth_terms.append(_format_smooth(predictor, term, function, column))
            export_grids[name] += build_grid(_refine_splines(basis))
            if spline.cyclic or term.margins[0].reach:
                padding_grids[column] = build_grid(basis.splines)[0]
        formulas[name] = predictor.format_formula(smooth_terms)
    reply = call_r(
        "gamlss",
        "fit_model",
        data=_pad_table(r_model.build_table(), padding_grids),
        family=model.family,
        links=dict(model.links),
        formulas=formulas,
        grids=export_grids,
        max_iterations=options.max_iterations,
        by_row=model.family in ROW_WISE_FAMILIES,
    )
    results = reply.value["parameters"]
    predictors = {name: _read_predictor(p, results[name]) for name, p in r_model.predictors.items()}
    return r_model.build_fit("gamlss", predictors, reply)


def _select_function(term: Term, basis: Basis) -> str:
    """Return the name of gamlss's smoother for `term`, or raise ModelError."""
    if term.kind == "random" and len(term.variables) == 1:
        return "random"
    if term.kind == "smooth" and len(basis.splines) == 1 and not term.variables:
        (margin,) = term.margins
        if margin.basis == "cr" and term.df is not None:
            return "cs"
        if margin.basis == "ps" and not (margin.cyclic and margin.order > 2):
            return "pbc" if margin.cyclic else "pbm" if term.direction else "pb"
    raise build_term_error("gamlss", term, "mgcv" if is_mgcv_term(term, basis) else None)


def _format_smooth(predictor: RPredictor, term: Term, function: str, column: str) -> str:
    arguments = [column]
    if function in ("pb", "pbc", "pbm"):
        (spline,) = predictor.smooths[term].splines
        arguments += [f"inter={spline.intervals}", f"order={term.margins[0].order}"]
    if term.direction:
        arguments.append(f"mono='{'up' if term.direction > 0 else 'down'}'")
    if term.df is not None:  # gamlss counts the straight line separately.
        arguments.append(f"df={term.df - (function in ('pb', 'pbm', 'cs'))!r}")
    if (sp := predictor.scale_smoothing(term)[0]) is not None:
        arguments.append(f"lambda={sp!r}")
    return f"{function}({', '.join(arguments)})"


def _refine_splines(basis: Basis) -> tuple[Spline]:
    """Return the spline that stores gamlss's fit of `basis`."""
    (spline,) = basis.splines
    factor = (
        1 if spline.cyclic else _UNEVEN_REFINEMENT_FACTOR if spline.breaks else _REFINEMENT_FACTOR
    )
    breaks = tuple(subdivide_intervals(spline, factor).tolist()) if spline.breaks else ()
    return (replace(spline, intervals=spline.intervals * factor, breaks=breaks),)


def _pad_table(table: pd.DataFrame, grids: dict[str, Floats]) -> pd.DataFrame:
    """Append rows of zero weight in which each column of `grids` spans its spline's range.

    gamlss takes a spline's range from the data, which would make hour 23 equal hour 0 in a cycle,
    and would ignore `reach`.
    """
    row_count = max(map(len, grids.values()), default=0)
    columns = {column: np.resize(grid, row_count) for column, grid in grids.items()}
    # gamlss's initial values ignore weights, so the copied rows are spread over the whole table.
    copies = table.iloc[np.linspace(0, len(table) - 1, row_count).astype(int)]
    return pd.concat([table, copies.assign(weight=0.0, **columns)])


def _read_predictor(predictor: RPredictor, result: dict[str, Any]) -> Predictor:
    smooths = {}
    for (term, basis), smooth in zip(predictor.smooths.items(), result["smooths"], strict=True):
        stored, coefficients = basis, smooth["values"]
        if basis.splines:
            stored = Basis(splines=_refine_splines(basis))
            coefficients = project_onto_splines(stored.splines, coefficients[:, None])[:, 0]
        smoothing = (smooth["lambda"].item(),)
        smooths[term] = FittedTerm(stored, coefficients, smooth["edf"].item(), smoothing)
    return predictor.build_predictor(result["linear"], None, smooths, result["edf"].item())
