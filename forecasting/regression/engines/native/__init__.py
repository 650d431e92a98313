"""The native engine: initialize the solver, run it, and export its state as a `Fit`.

`solver` iterates over one `block` per parameter. `reml`, `cusps` and `validation` vary it for small
samples, sharp densities and held-out smoothing, and `covariance` computes standard errors.
`fixed_df` meets a term's `df`, and `kernels` has the compiled loops.
Tuning constants in these modules are heuristics unless their comment gives a derivation.
"""

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError, InputError, ModelError
from forecasting.regression.constants import bind_constants
from forecasting.regression.design.basis import describe_bases
from forecasting.regression.design.model_matrix import ModelMatrix
from forecasting.regression.design.rank import check_rank
from forecasting.regression.engines.convergence import describe_limit
from forecasting.regression.engines.native.block import ParameterBlock
from forecasting.regression.engines.native.covariance import (
    check_joint_size,
    compute_covariance_roots,
)
from forecasting.regression.engines.native.cusps import refine_cusp_fit
from forecasting.regression.engines.native.reml import (
    RemlSolver,
    can_continue_by_reml,
    is_reml_certain,
    is_reml_needed,
)
from forecasting.regression.engines.native.solver import ScoringSolver
from forecasting.regression.engines.native.validation import select_smoothing_by_validation
from forecasting.regression.engines.options import SolverOptions
from forecasting.regression.engines.ranges import apply_range_options
from forecasting.regression.families.registry import get_native_family
from forecasting.regression.family import Family, Parameter, compute_moments
from forecasting.regression.fit import Fit, FittedTerm, Predictor
from forecasting.regression.links import LINKS
from forecasting.regression.model import Model
from forecasting.regression.sample import TrainingSample

_MIN_RELATIVE_SCALE = 1e-6
"""A scale's floor, relative to its initial value. The likelihood of an exact fit is unbounded."""
_PSEUDOINVERSE_TOLERANCE = 1e-8
_POLISH_FACTOR, _POLISH_ITERATIONS = 100, 10


def fit_native(
    model: Model, sample: TrainingSample, options: SolverOptions, start: Fit | None = None
) -> Fit:
    """Fit `model` to `sample` under `options`, from `start` if given; see `fit_model`."""
    family = bind_constants(
        get_native_family(model.family), model.constants, sample.columns, sample.y
    )
    model.check_parameters([parameter.name for parameter in family.parameters])
    is_routine = options.tolerance > SolverOptions.tolerance
    starts = family.list_starts(sample.y, sample.weights)[: 1 if start else None]

    def build_all_blocks() -> list[list[ParameterBlock]]:
        return [build_blocks(model, family, sample, options, values) for values in starts]

    def run_solver(
        solver_class: type[ScoringSolver], all_blocks: list[list[ParameterBlock]]
    ) -> tuple[ScoringSolver, bool]:
        runs = [run_from(solver_class, blocks) for blocks in all_blocks]
        return max(runs, key=lambda run: run[0].compute_objective()) if runs[1:] else runs[0]

    def run_from(
        solver_class: type[ScoringSolver], blocks: list[ParameterBlock]
    ) -> tuple[ScoringSolver, bool]:
        solver = solver_class(family, blocks, sample.y, sample.weights, options.tolerance)
        if start is None:
            solver.start_from_constants()
        else:
            _start_from_fit(solver, start, model, sample)
        if options.validation:
            select_smoothing_by_validation(solver, options)
        converged = solver.maximize_objective(options.max_iterations)
        is_parametric = not any(block.matrix.penalties.size for block in blocks)
        if converged and is_parametric and len(blocks) > 2 and not is_routine:
            # Correlated shapes make the predicted gain too small, so the rule stops early.
            solver.tolerance = options.tolerance / _POLISH_FACTOR
            solver.maximize_objective(min(options.max_iterations, _POLISH_ITERATIONS))
            solver.tolerance = options.tolerance
        return solver, converged

    def run_ml_or_reml() -> tuple[ScoringSolver, bool]:
        all_blocks = build_all_blocks()
        if is_reml_certain(all_blocks[0], sample.weights, options.ridge):
            return run_solver(RemlSolver, all_blocks)
        solver, converged = run_solver(ScoringSolver, all_blocks)
        if not is_reml_needed(solver):
            return solver, converged
        if is_routine or options.validation or not (converged and can_continue_by_reml(solver)):
            # Restart, because a scale that has collapsed does not recover.
            return run_solver(RemlSolver, build_all_blocks())
        reml = RemlSolver(family, solver.blocks, sample.y, sample.weights, options.tolerance)
        reml.iteration_count = solver.iteration_count
        return reml, reml.maximize_objective(options.max_iterations)

    # Trial steps may overflow. The line search rejects them, and the result is checked below.
    with np.errstate(all="ignore"):
        try:
            solver, converged = run_ml_or_reml()
            if any(term.direction for block in solver.blocks for term in block.matrix.bases):
                for block in solver.blocks:
                    block.impose_constraints()
                converged = solver.maximize_objective(options.max_iterations)
            if not isinstance(solver, RemlSolver) and family.has_cusp(*solver.compute_parameters()):
                converged = refine_cusp_fit(solver, options.max_iterations)
            if not np.isfinite(solver.log_likelihood):
                raise FloatingPointError("The likelihood is not finite.")
        except FloatingPointError as error:
            raise FitError(f"Family {family.name} could not be fitted. {error}") from None
        return Fit(
            family=family.name,
            constants=model.constants,
            predictors=_export_predictors(solver, options),
            deviance=-2 * solver.log_likelihood,
            observations=float(sample.weights.sum()),
            converged=converged,
            iterations=solver.iteration_count,
            notes=(
                *sample.describe_constant_columns(model.columns),
                *[*block.notes for block in solver.blocks],
                *_describe_limits(solver),
            ),
        )


def build_blocks(
    model: Model,
    family: Family,
    sample: TrainingSample,
    options: SolverOptions,
    values: tuple[float, ...] = (),
) -> list[ParameterBlock]:
    """Return each parameter's block, initialized to the constant `values` or the family's own."""
    values = values or family.initialize_parameters(sample.y, sample.weights)
    blocks = [
        _build_block(model, parameter, value, sample, options.ridge)
        for parameter, value in zip(family.parameters, values, strict=True)
    ]
    if options.standard_errors:
        check_joint_size(family, blocks)
    return blocks


def _build_block(
    model: Model, parameter: Parameter, value: float, sample: TrainingSample, ridge: float
) -> ParameterBlock:
    """Build a parameter's block, initialized by least squares to the constant `value`."""
    link_name = model.links.get(parameter.name, parameter.links[0])
    if link_name not in parameter.links:
        supported = ", ".join(parameter.links)
        raise ModelError(
            f"{parameter.name} of {model.family} has the links {supported}; not {link_name!r}."
        )
    link, constant = (
        LINKS[link_name],
        np.array([min(max(value, parameter.lower), parameter.upper)], dtype=np.float64),
    )
    if not np.isfinite((predictor := link.forward(constant))[0]):
        raise InputError(f"The {link_name} link cannot give {parameter.name} a value of {value:g}.")
    unit = 1.0
    if link.power:
        if parameter.role == "shape":
            magnitude = constant[0] if parameter.lower > 0 else 1.0
        else:
            magnitude = compute_moments(sample.y, sample.weights)[1]
        unit = float(magnitude / abs(link.derivative(constant)[0]))
    formula = model.get_formula(parameter.name)
    # A matrix is immutable, so every run of the solver shares it.
    key = formula, unit, sample.weights.tobytes()
    matrix = sample.columns.get_cached(
        key, lambda: ModelMatrix(formula, sample.columns, sample.weights, unit)
    )
    floor = _MIN_RELATIVE_SCALE * value if parameter.role == "scale" else -np.inf
    report = check_rank(parameter.name, matrix, sample.columns, sample.weights, ridge)
    block = ParameterBlock(parameter, link_name, matrix, report.ridge, floor)
    block.notes += describe_bases(matrix.bases) + report.notes
    target: Floats = sample.weights * (predictor - matrix.offset)
    if formula.intercept:
        block.coefficients[0] = target.sum() / sample.weights.sum() / unit
        block.predictor = matrix.offset + unit * block.coefficients[0]
    else:
        gram = matrix.compute_gram(sample.weights)
        inverse = np.linalg.pinv(gram, _PSEUDOINVERSE_TOLERANCE, hermitian=True)
        block.set_coefficients(inverse @ matrix.multiply_transposed(target))
    return block


def _start_from_fit(
    solver: ScoringSolver, start: Fit, model: Model, sample: TrainingSample
) -> None:
    if start.family != model.family:
        raise InputError(f"A {model.family} fit cannot start from a {start.family} fit.")
    usable = start.without(*set(start.columns).difference(model.columns))
    usable = apply_range_options(usable, model, SolverOptions(unseen_levels="average"))
    predictors = []
    for block, previous in zip(solver.blocks, usable.predictors.values(), strict=True):
        _copy_smoothing(previous, block)
        values = previous.predict(sample.columns).clip(*block.limits)
        predictors.append(block.link.forward(values if previous.terms else values[:1]))
    solver.start_from_predictors(predictors)


def _copy_smoothing(previous: Predictor, block: ParameterBlock) -> None:
    """Initialize the estimated smoothing parameters of the terms that `previous` also has."""
    for term, penalties in zip(block.matrix.bases, block.matrix.penalty_slices[1:], strict=True):
        fitted = previous.terms.get(term.label)
        if fitted and len(fitted.smoothing) == len(term.sp):
            mask = block.estimated_mask[penalties] & (np.array(fitted.smoothing) > 0)
            block.smoothing[penalties][mask] = np.array(fitted.smoothing)[mask]


def _describe_limits(solver: ScoringSolver) -> list[str]:
    return [
        describe_limit(block.name, limit)
        for block, values in zip(solver.blocks, solver.compute_parameters(), strict=True)
        if block.has_active_limit(values)
        for side, limit in zip((-1, 1), block.limits, strict=True)
        if side in block.find_active_limits(values)
    ]


def _export_predictors(solver: ScoringSolver, options: SolverOptions) -> dict[str, Predictor]:
    edfs = [block.compute_constrained_edf() for block in solver.blocks]  # before X'WX is refreshed
    roots = compute_covariance_roots(solver) if options.standard_errors else [None] * len(edfs)
    return {
        block.name: _export_predictor(block, edf, root)
        for block, edf, root in zip(solver.blocks, edfs, roots, strict=True)
    }


def _export_predictor(block: ParameterBlock, edf: Floats, root: Floats | None) -> Predictor:
    matrix, terms = block.matrix, {}
    for index, (term, basis) in enumerate(matrix.bases.items(), start=1):
        transform, span = matrix.transforms[index], matrix.coefficient_slices[index]
        term_root = None if root is None else root[:, span].dot(transform.T)
        terms[term.label] = FittedTerm(
            basis,
            transform @ block.coefficients[span],
            float(edf[span].sum()),
            tuple(block.smoothing[matrix.penalty_slices[index]].tolist()),
            None if term_root is None else term_root.T.dot(term_root),
        )
    for term, basis in matrix.offset_bases.items():
        terms[term.label] = FittedTerm(basis, np.ones(1), 0.0, (), np.zeros((1, 1)))
    intercept = float(matrix.transforms[0][0, 0] * block.coefficients[0])
    return Predictor(block.link_name, intercept, terms, float(edf.sum()), block.limits)
