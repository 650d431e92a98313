"""Translate a model into numeric columns for R, and R's estimates into a `Fit`.

R receives only numbers, under generated names, with the response scaled to a magnitude of about 1.
Its formulas contain no text that a user wrote.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError, ModelError
from forecasting.regression.constants import complete_limits, read_constants
from forecasting.regression.design.basis import Basis, Spline, describe_bases
from forecasting.regression.design.columns import ColumnReader
from forecasting.regression.design.model_matrix import ModelMatrix
from forecasting.regression.design.rank import check_rank
from forecasting.regression.design.sparse import Design
from forecasting.regression.distribution import Distribution
from forecasting.regression.engines.convergence import describe_limit
from forecasting.regression.engines.options import SolverOptions
from forecasting.regression.families.r_family import RParameter, describe_parameters
from forecasting.regression.families.registry import get_native_families, get_support
from forecasting.regression.family import SUCCESSES, compute_moments
from forecasting.regression.fit import Fit, FittedTerm, Predictor
from forecasting.regression.formula.terms import Term
from forecasting.regression.links import LINKS
from forecasting.regression.model import Model
from forecasting.regression.sample import TrainingSample
from rbridge.calls import RReply

_COLLINEARITY_TOLERANCE = 1e-6  # a column's residual norm, relative to its own
_GRID_POINTS_PER_INTERVAL = 4  # A cubic has four coefficients.


class RModel:
    """A model translated for an R engine.

    Args:
        model: The specification.
        sample: The training rows.
        scales: By parameter name, the ratio of its predictor in gamlss.dist's parameterization to
            that in the engine's; by default 1.

    Raises:
        ModelError: No R engine has one of the model's parameters, links or terms.
    """

    def __init__(
        self, model: Model, sample: TrainingSample, scales: Mapping[str, float] = frozendict()
    ) -> None:
        native = get_native_families().get(model.family)
        parameters = describe_parameters(model.family, native)
        model.check_parameters([p.name for p in parameters if not p.fixed])
        self._model, self._sample = model, sample
        is_scalable = any(parameter.power for parameter in parameters)
        self._unit = compute_moments(sample.y, sample.weights)[1] if is_scalable else 1.0
        self._constants = read_constants(model.constants, sample.columns)
        self.predictors = {
            p.name: RPredictor(model, p, sample, self._unit, scales.get(p.name, 1.0))
            for p in parameters
        }

    def build_table(self) -> pd.DataFrame:
        """Return the scaled response `y`, `weight`, the constants and the predictors' columns."""
        columns = {"y": self._sample.y / self._unit, "weight": self._sample.weights}
        columns |= self._translate_constants()
        for predictor in self.predictors.values():
            columns |= predictor.data
        return pd.DataFrame(columns)

    def _translate_constants(self) -> dict[str, Floats]:
        """Return the columns that the model needs, of these.

        `trials`; `censored`, which is -1 at the lower limit, 1 at the upper, and else 0; and
        `below` and `above`: truncation keeps below < y <= above, and NaN is no limit.
        """
        y, support = self._sample.y, get_support(self._model.family)
        constants, columns = complete_limits(self._constants, support.discrete), {}
        if support is SUCCESSES:
            columns["trials"] = constants.get("trials", np.ones(1))
        if "censoring_lower" in constants:
            is_upper = y >= constants["censoring_upper"]
            columns["censored"] = 1.0 * is_upper - (y <= constants["censoring_lower"])
        if "truncation_lower" in constants:
            below, above = (
                support.step_below(constants["truncation_lower"]),
                constants["truncation_upper"],
            )
            for name, limit in (("below", below), ("above", above)):
                is_active = support.contains(limit) & (limit < columns.get("trials", np.inf))
                columns[name] = np.where(is_active, limit / self._unit, np.nan)
        return {name: np.resize(column, len(y)) for name, column in columns.items()}

    def build_fit(self, engine: str, predictors: dict[str, Predictor], reply: RReply) -> Fit:
        """Assemble the fit, with its deviance in the response's units.

        Args:
            engine: The engine's name.
            predictors: The result of `RPredictor.build_predictor` for each parameter.
            reply: Supplies `converged`, `iterations`, `versions`, and warnings for the notes.

        Raises:
            FitError: The likelihood is not finite.
        """
        family, (columns, y, weights) = self._model.family, self._sample
        if native := get_native_families().get(family):
            predictors = {
                p.name: replace(predictors[p.name], limits=(p.lower, p.upper))
                for p in native.parameters
            }
        values = {name: predictor.predict(columns) for name, predictor in predictors.items()}
        deviance = -2 * weights @ Distribution(family, values, self._constants).log_density(y)
        if not np.isfinite(deviance):
            raise FitError(f"{engine} gave family {family} no finite likelihood.")
        notes = self._sample.describe_constant_columns(self._model.columns)
        notes += [*predictor.notes for predictor in self.predictors.values()]
        notes += [
            describe_limit(name, limit)
            for name, predictor in predictors.items()
            for limit in predictor.limits
            if np.isclose(values[name], limit, rtol=1e-6, atol=0).any()
        ]
        notes += [f"R warned: {' '.join(text.split())}" for text in reply.warnings]
        return Fit(
            family=family,
            constants=self._model.constants,
            predictors=predictors,
            deviance=float(deviance),
            observations=float(weights.sum()),
            converged=bool(reply.value["converged"].item()),
            iterations=int(reply.value["iterations"].item()),
            engine=engine,
            notes=(f"Fitted by {reply.value['versions'][0]}.", *notes),
        )


class RPredictor:
    """One parameter's terms, translated for R.

    The exported predictor is a linear function of R's, which undoes the division of the response
    by `unit` and applies `scale`; see `RModel`.

    Attributes:
        data: The columns for R. Linear terms and factors become linearly independent columns.
        smooths: The terms that the engine must translate itself, adding their columns to `data`.
        notes: Sentences on the design, for the fit's notes.
    """

    def __init__(
        self, model: Model, parameter: RParameter, sample: TrainingSample, unit: float, scale: float
    ) -> None:
        self.name, self.sample = parameter.name, sample
        self.link = model.links.get(parameter.name, parameter.link)
        native = get_native_families().get(model.family)
        links = next(p.links for p in native.parameters if p.name == self.name) if native else LINKS
        if self.link not in links:
            raise ModelError(f"{self.name} has no link {self.link!r}, only {', '.join(links)}.")
        parameter_unit = unit**parameter.power
        self._scale = scale * parameter_unit ** LINKS[self.link].power
        self._parameterization_scale = scale
        self._shift = float(np.log(parameter_unit)) if self.link == "log" else 0.0
        formula = model.get_formula(parameter.name)
        if labels := [term.label for term in formula.terms if term.shrink or term.kind == "ridge"]:
            raise ModelError(f"Only the native engine has shrink= and ridge(), as in {labels[0]}.")
        self._has_intercept = formula.intercept
        matrix = ModelMatrix(formula, sample.columns, sample.weights, 1.0)
        bases = matrix.bases | matrix.offset_bases
        self._bases = {term: bases[term] for term in formula.terms}
        report = check_rank(self.name, matrix, sample.columns, sample.weights, SolverOptions.ridge)
        self.notes = describe_bases(bases) + report.notes
        self.data: dict[str, Any] = {}
        self.smooths = {
            term: basis
            for term, basis in self._bases.items()
            if term.kind not in ("product", "offset") and not self._is_degenerate(basis)
        }
        self._linear_transforms = self._add_linear_columns()
        self._parametric_terms = list(self.data)
        self._add_offset()

    def add_column(self, values: Any) -> str:
        """Add `values`, (rows,), to `data`, and return the generated column name."""
        name = f"{self.name}_{len(self.data)}"
        self.data[name] = values
        return name

    def add_spline_column(self, spline: Spline) -> str:
        """Add the column of `spline` with its range mapped to [0, 1], and return its name."""
        values = self.sample.columns.read_numbers(spline.column)
        normalized = (values - spline.lower) / (spline.upper - spline.lower)
        return self.add_column(normalized % 1 if spline.cyclic else normalized.clip(0, 1))

    def add_factor_columns(self, basis: Basis) -> list[str]:
        """Add the level codes of each factor of `basis`, and return the columns' names."""
        codes = (factor.encode_levels(self.sample.columns) for factor in basis.factors)
        return [self.add_column(pd.Categorical(values)) for values in codes]

    def scale_smoothing(self, term: Term) -> tuple[float | None, ...]:
        """Return the fixed smoothing parameters of `term` for R's scaled response."""
        return term.scale_smoothing(self._scale / self._parameterization_scale)

    def format_formula(self, smooth_terms: list[str]) -> str:
        """Return the right-hand side for R, given the R text of the engine's `smooth_terms`."""
        return " + ".join([str(int(self._has_intercept)), *self._parametric_terms, *smooth_terms])

    def build_predictor(
        self,
        coefficients: Floats,
        covariance: Floats | None,
        smooths: Mapping[Term, FittedTerm],
        edf: float,
    ) -> Predictor:
        """Convert R's estimates to a predictor in the response's units.

        Args:
            coefficients: R's intercept, if the formula has one, and its linear coefficients.
            covariance: Their covariance matrix, if R gave one.
            smooths: The engine's fit of each of `self.smooths`, on R's scale.
            edf: The predictor's total effective degrees of freedom.
        """
        first = int(self._has_intercept)
        intercept = self._scale * coefficients[0] + self._shift if self._has_intercept else 0.0
        linear_covariance = None if covariance is None else covariance[first:, first:]
        terms = {}
        for term, basis in self._bases.items():
            if term.kind == "offset":
                terms[term.label] = FittedTerm(basis, np.ones(1), 0.0)
                continue
            fitted = smooths.get(term, FittedTerm(basis, np.zeros(basis.size), 0.0))
            if (linear_transform := self._linear_transforms.get(term)) is not None:
                rank = int(linear_transform.any(axis=0).sum())
                linear = FittedTerm(basis, coefficients[first:], rank, (), linear_covariance)
                fitted = transform_term(linear, linear_transform)
            transform = self._scale * np.eye(fitted.basis.size)
            # Center as the native engine does, so that an unseen level is the average level.
            if self._has_intercept and _is_centered(term, basis):
                weights = self.sample.weights / self.sample.weights.sum()
                means = Design([fitted.basis], self.sample.columns).multiply_transposed(weights)
                intercept += self._scale * means @ fitted.coefficients
                transform -= self._scale * means
            terms[term.label] = transform_term(fitted, transform)
        return Predictor(self.link, float(intercept), terms, edf)

    def _is_degenerate(self, basis: Basis) -> bool:
        """R cannot smooth a constant column, or use a multiplier that is always zero."""
        columns = self.sample.columns
        is_constant = any(columns.is_constant(spline.column) for spline in basis.splines)
        return is_constant or not any(slope.compute_values(columns).any() for slope in basis.slopes)

    def _add_linear_columns(self) -> dict[Term, Floats]:
        """Add each linear column that the earlier ones do not span, by Gram-Schmidt.

        Returns:
            For each term, the matrix that maps R's linear coefficients to the term's.
        """
        columns, row_count = self.sample.columns, self.sample.columns.row_count
        orthonormal = np.full((row_count, int(self._has_intercept)), row_count**-0.5)
        added: list[tuple[Term, int, float]] = []
        products = {term: basis for term, basis in self._bases.items() if term.kind == "product"}
        for term, basis in products.items():
            if self._has_intercept and all(map(columns.is_constant, term.inputs)):
                continue  # After centering, only rounding error remains.
            for index, column in enumerate(Design([basis], columns).to_dense().T):
                rms = float(np.sqrt(column @ column / row_count))
                residual = column - orthonormal @ (column @ orthonormal)
                norm = np.linalg.norm(residual)
                if norm > _COLLINEARITY_TOLERANCE * rms * np.sqrt(row_count):
                    orthonormal = np.column_stack([orthonormal, residual / norm])
                    self.add_column(column / rms)
                    added.append((term, index, rms))
        transforms = {term: np.zeros((basis.size, len(added))) for term, basis in products.items()}
        for r_index, (term, index, rms) in enumerate(added):
            transforms[term][index, r_index] = 1 / rms
        return transforms

    def _add_offset(self) -> None:
        offsets = [basis for term, basis in self._bases.items() if term.kind == "offset"]
        total = np.zeros(self.sample.columns.row_count)
        total += sum(basis.slopes[0].compute_values(self.sample.columns) for basis in offsets)
        if not self._has_intercept:
            total -= self._shift
        if total.any():
            self._parametric_terms.append(f"offset({self.add_column(total / self._scale)})")


def is_mgcv_term(term: Term, basis: Basis) -> bool:
    """Return whether the mgcv engine has the smooth or random effect `term`, with `basis`."""
    is_crossed = len(basis.factors) > 1 or (term.margins and basis.factors and basis.multipliers)
    return not (is_crossed or term.direction or term.df is not None)


def build_term_error(engine: str, term: Term, other_engine: str | None) -> ModelError:
    """Return the error of an `engine` that lacks `term`, which `other_engine` has."""
    others = f"native and {other_engine} engines have" if other_engine else "native engine has"
    features = ["that basis" for margin in term.margins if margin.basis != "ps"]
    features += ["df="] * (term.df is not None) + ["a direction"] * abs(term.direction)
    detail = f" with {features[-1]}" if features else ""
    return ModelError(
        f"The {engine} engine has no term like {term.label}{detail}. The {others} it."
    )


def transform_term(term: FittedTerm, matrix: Floats) -> FittedTerm:
    """Return `term` with the linear map `matrix` applied to its coefficients and covariance."""
    covariance = None if term.covariance is None else matrix @ term.covariance @ matrix.T
    return replace(term, coefficients=matrix @ term.coefficients, covariance=covariance)


def normalize_spline(spline: Spline) -> Spline:
    """Return `spline` on [0, 1], the range of `RPredictor.add_spline_column`."""
    return replace(spline, lower=0.0, upper=1.0)


def subdivide_intervals(spline: Spline, count: int) -> Floats:
    """Return the bounds of `count` equal parts of each interval, as fractions of the range."""
    fractions = np.linspace(0, 1, count * spline.intervals + 1)
    breaks = spline.breaks or (0, 1)
    return np.asarray(np.interp(fractions, np.linspace(0, 1, len(breaks)), breaks))


def build_grid(splines: tuple[Spline, ...]) -> list[Floats]:
    """Return a grid in [0, 1] that determines every coefficient: a flat array for each spline."""
    axes = [subdivide_intervals(spline, _GRID_POINTS_PER_INTERVAL) for spline in splines]
    return [axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")]


def project_onto_splines(splines: tuple[Spline, ...], values: Floats) -> Floats:
    """Fit the tensor product of `splines` to functions, by least squares.

    Args:
        splines: One or two splines.
        values: The functions on `build_grid(splines)`, (grid points, functions).

    Returns:
        The coefficients, (basis size, functions).
    """
    grid = dict(zip((spline.column for spline in splines), build_grid(splines), strict=True))
    design = Design([Basis(splines=tuple(map(normalize_spline, splines)))], ColumnReader(grid))
    totals = np.column_stack([design.multiply_transposed(column.copy()) for column in values.T])
    return np.asarray(np.linalg.solve(design.compute_gram(np.ones(len(values))), totals), float)


def _is_centered(term: Term, basis: Basis) -> bool:
    """Return whether `term` is a factor or a spline that nothing multiplies."""
    is_multiplied = basis.multipliers or basis.expansions or (basis.factors and basis.splines)
    return not is_multiplied and term.kind in ("product", "smooth")
