"""The mgcv engine: R's reference GAM, on the native engine's knots."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from forecasting.core.arrays import Floats
from forecasting.core.errors import ModelError
from forecasting.regression.design.basis import Basis
from forecasting.regression.design.expansions import Expansion
from forecasting.regression.engines.options import SolverOptions
from forecasting.regression.engines.r_model import (
    RModel,
    RPredictor,
    build_grid,
    build_term_error,
    is_mgcv_term,
    normalize_spline,
    project_onto_splines,
    transform_term,
)
from forecasting.regression.families.r_family import R_FAMILY_SUPPORTS
from forecasting.regression.families.registry import get_native_families
from forecasting.regression.fit import Fit, FittedTerm, Predictor
from forecasting.regression.formula.terms import Formula, Term
from forecasting.regression.links import LINKS
from forecasting.regression.model import Model
from forecasting.regression.r_calls import call_r
from forecasting.regression.sample import TrainingSample


class MgcvFamily(NamedTuple):
    """The names in mgcv of one distribution, where it has them."""

    location: str | None  # with a formula for mu alone
    location_scale: str | None = None  # with a formula for every parameter
    censored: str | None = None  # with a formula for mu alone


MGCV_FAMILIES = frozendict(
    NO=MgcvFamily("gaussian", "gaulss", "cnorm"),
    LO=MgcvFamily("clog", None, "clog"),
    TF=MgcvFamily("scat"),
    RG=MgcvFamily(None, "gumbls"),
    GEV=MgcvFamily(None, "gevlss"),
    SHASHo2=MgcvFamily(None, "shash"),
    GA=MgcvFamily("Gamma", "gammals"),
    IG=MgcvFamily("inverse.gaussian"),
    TW=MgcvFamily("tw"),
    BE=MgcvFamily("betar"),
    BI=MgcvFamily("binomial"),
    PO=MgcvFamily("poisson", None, "cpois"),
    NBI=MgcvFamily("nb"),
)
_UNWEIGHTED_FAMILIES = ("cnorm", "clog", "tw")  # They read weights as precisions.
_CYCLIC_NAMES = frozendict(ps="cp", cr="cc")


def fit_mgcv(model: Model, sample: TrainingSample, options: SolverOptions) -> Fit:
    """Fit `model` to `sample` by gam(), with smoothness chosen by REML; see `fit_model`."""
    family = _select_family(model, sample)
    scales = {"sigma": 0.5} if family == "gammals" else {}  # gammals models log(sigma^2).
    r_model = RModel(model, sample, scales)
    is_general = family == MGCV_FAMILIES[model.family].location_scale
    modeled = list(r_model.predictors) if is_general else ["mu"]
    formulas = []
    knots: dict[str, Floats] = {}
    grid: dict[str, Floats] = {}
    first_columns: dict[str, dict[Term, str]] = {name: {} for name in modeled}
    for name in modeled:
        predictor, smooth_terms = r_model.predictors[name], []
        for term, basis in predictor.smooths.items():
            columns, text = _add_smooth(predictor, term, basis, scales.get(name, 1.0))
            smooth_terms.append(text)
            first_columns[name][term] = columns[0]
            points = basis.expansions[0].knots.T if basis.expansions else build_grid(basis.splines)
            grid |= dict(zip(columns, points, strict=False))  # A factor has a column but no points.
            for column, spline in zip(columns, basis.splines, strict=False):
                knots[column] = normalize_spline(spline).knots
        formulas.append(predictor.format_formula(smooth_terms))
    reply = call_r(
        "mgcv",
        "fit_model",
        data=r_model.build_table(),
        family=family,
        link=r_model.predictors["mu"].link,
        formulas=formulas,
        knots=knots,
        grid=grid,
        max_iterations=options.max_iterations,
    )
    result = reply.value | ({} if options.standard_errors else {"covariance": None})
    predictors = {}
    for index, (name, predictor) in enumerate(r_model.predictors.items()):
        if name in modeled:
            linear_indices = result["linear"][index]
            predictors[name] = _read_predictor(
                predictor, first_columns[name], result, linear_indices
            )
        else:
            intercept = LINKS[predictor.link].forward(result["constants"][name])
            predictors[name] = predictor.build_predictor(intercept, None, {}, 1.0)
    return r_model.build_fit("mgcv", predictors, reply)


def _select_family(model: Model, sample: TrainingSample) -> str:
    """Return the name of the mgcv family that can fit `model`, or raise ModelError."""

    def build_error(reason: str) -> ModelError:
        return ModelError(f"The mgcv engine {reason}. The {others} can.")

    in_gamlss = model.family in R_FAMILY_SUPPORTS
    others = "native and gamlss engines" if in_gamlss else "native engine"
    if model.family not in MGCV_FAMILIES:
        others = others if model.family in get_native_families() else "gamlss engine"
        raise ModelError(
            f"The mgcv engine has no family {model.family!r}, only {', '.join(MGCV_FAMILIES)}. "
            f"The {others} can fit it."
        )
    location, location_scale, censored = MGCV_FAMILIES[model.family]
    if any(name.startswith("truncation") for name in model.constants):
        raise build_error("cannot truncate a family")
    if any(name.startswith("censoring") for name in model.constants):
        if not censored:
            raise build_error(f"cannot censor family {model.family}")
        location, location_scale = censored, None
    varying = {name for name in model.formulas if model.get_formula(name) != Formula()} - {"mu"}
    if varying and not location_scale:
        raise build_error(f"cannot give {min(varying)} of {model.family} a formula")
    if location in _UNWEIGHTED_FAMILIES and (sample.weights != 1).any():
        raise build_error(f"cannot weight this model, as {location} reads weights as precisions")
    # The location families multiply a fixed penalty by their estimated scale.
    has_fixed_sp = any(sp is not None for term in model.get_formula("mu").terms for sp in term.sp)
    if location and not (location_scale and (varying or has_fixed_sp)):
        return location
    if (sample.weights != 1).any():
        raise build_error(f"cannot weight this model, as {location_scale} ignores weights")
    default_links = {p.name: p.links[0] for p in get_native_families()[model.family].parameters}
    for name, link in model.links.items():
        if link != default_links.get(name, link) and (model.family, name) != ("NO", "mu"):
            raise build_error(f"cannot give {name} of this model the {link} link")
    return str(location_scale)


def _add_smooth(
    predictor: RPredictor, term: Term, basis: Basis, scale: float
) -> tuple[list[str], str]:
    """Add a term's columns to `predictor`. Return the smoothed columns' names and the R text."""
    columns, weights = predictor.sample.columns, predictor.sample.weights
    if not is_mgcv_term(term, basis):
        is_gamlss_term = len(term.inputs) == 1  # It has a df or a direction.
        raise build_term_error("mgcv", term, "gamlss" if is_gamlss_term else None)
    factors = predictor.add_factor_columns(basis)
    function, names, options = "s", factors, ["bs='re'"]
    if basis.expansions:
        names = list(map(predictor.add_column, basis.expansions[0].read_points(columns).T))
        kind = "fs" if term.kind == "fs" else "ts" if term.penalizes_null_space else "tp"
        options = [f"bs='{kind}'", f"k={basis.width}", f"m={term.margins[0].order}"]
    elif basis.splines:
        names = [predictor.add_spline_column(spline) for spline in basis.splines]
        function = "ti" if term.kind == "ti" else "te" if len(names) > 1 else "s"
        options = _format_spline_options(term, basis, is_tensor=function != "s")
    if term.kind == "fs":
        names += factors
    elif term.margins:
        options += [f"by={factor}, id='{factor}'" for factor in factors]
    if basis.multipliers:
        # A mean square of 1 makes a fixed sp independent of the multiplier's units.
        (slope,) = basis.slopes
        multiplier = slope.compute_values(columns) / slope.compute_rms(columns, weights)
        options.append(f"by={predictor.add_column(multiplier)}")
    if term.margins and all(sp == 0 for sp in term.sp):
        options.append("fx=TRUE")
    elif any(sp is not None for sp in term.sp):
        # A curvature penalty's unit of length is an interval here, and the whole range in R.
        lengths = [spline.intervals if spline.breaks else 1 for spline in basis.splines]
        lengths += [1] * (len(term.sp) - len(lengths))
        pairs = zip(predictor.scale_smoothing(term), lengths, strict=True)
        fixed = ("-1" if sp is None else repr(sp * scale**2 / length**3) for sp, length in pairs)
        options.append(f"sp=c({', '.join(fixed)})")
    return names, f"{function}({', '.join(names + options)})"


def _format_spline_options(term: Term, basis: Basis, *, is_tensor: bool) -> list[str]:
    kinds, sizes, orders = [], [], []
    for margin, spline in zip(term.margins, basis.splines, strict=True):
        kind = _CYCLIC_NAMES[margin.basis] if margin.cyclic else margin.basis
        kinds.append("'cs'" if term.penalizes_null_space else f"'{kind}'")
        sizes.append(str(len(spline.breaks) or margin.k))
        orders.append(str(len(term.sp)) if kind == "ad" else f"c(2, {margin.order})")
    order = f"m=list({', '.join(orders)}), np=FALSE" if is_tensor else f"m={orders[0]}"
    return [f"bs=c({', '.join(kinds)})", f"k=c({', '.join(sizes)})", order]


def _read_thin_plate(
    expansion: Expansion, parts: list[dict[str, Any]], level_count: int
) -> tuple[Expansion, Floats]:
    """Return mgcv's own thin plate basis, and the map from its coefficients to that basis's.

    Its knots and eigenvectors can differ from those of `expansion`, by sampling or by ties.
    """
    knots, radial = parts[0]["knots"], parts[0]["radial"]
    null_size = len(expansion.matrix) - len(expansion.knots)
    exported = replace(expansion, knots=knots, matrix=block_diag(radial, np.eye(null_size)))
    values = exported.evaluate_points(expansion.knots)
    norms = np.linalg.norm(values, axis=0)
    blocks = [np.linalg.lstsq(values / norms, part["basis"])[0] / norms[:, None] for part in parts]
    # mgcv has one "fs" smooth, whose levels share a basis. Here the level is the inner axis.
    matrix = block_diag(*blocks * (level_count // len(parts)))
    return exported, matrix[np.arange(len(matrix)).reshape(level_count, -1).T.ravel()]


def _read_predictor(
    predictor: RPredictor,
    first_columns: dict[Term, str],
    result: dict[str, Any],
    linear_indices: Floats,
) -> Predictor:
    def extract_term(basis: Basis, r_indices: Floats) -> FittedTerm:
        indices, covariance = np.asarray(r_indices, dtype=int) - 1, result["covariance"]
        covariance = None if covariance is None else covariance[np.ix_(indices, indices)]
        edf = float(result["edf"][indices].sum())
        return FittedTerm(basis, result["coefficients"][indices], edf, (), covariance)

    smooths = {}
    for term, basis in predictor.smooths.items():
        # mgcv splits a by-factor smooth into one smooth for each level.
        parts = [part for part in result["smooths"] if part["column"] == [first_columns[term]]]
        if basis.splines:
            matrix = block_diag(*(project_onto_splines(basis.splines, p["basis"]) for p in parts))
        else:
            matrix = np.eye(basis.size)
        stored = basis
        if basis.expansions:
            expansion, matrix = _read_thin_plate(basis.expansions[0], parts, basis.cell_count)
            stored = replace(basis, expansions=(expansion,))
        rms = basis.slopes[0].compute_rms(predictor.sample.columns, predictor.sample.weights)
        fitted = extract_term(stored, np.concatenate([part["indices"] for part in parts]))
        smooths[term] = transform_term(fitted, matrix / rms)
    linear = extract_term(Basis(), linear_indices)
    edf = linear.edf + sum(smooth.edf for smooth in smooths.values())
    return predictor.build_predictor(linear.coefficients, linear.covariance, smooths, edf)
