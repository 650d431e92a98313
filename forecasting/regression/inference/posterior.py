"""The normal approximation to the joint posterior of a fit's coefficients."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError, InputError
from forecasting.regression.design.model_matrix import ModelMatrix, build_slices
from forecasting.regression.engines.native import build_blocks
from forecasting.regression.engines.native.covariance import MAX_JOINT_COEFFICIENTS
from forecasting.regression.engines.options import SolverOptions
from forecasting.regression.fit_with_data import FitWithData
from forecasting.regression.inference.design import ParameterDesign, TermColumns, invert_symmetric
from forecasting.regression.inference.likelihood import RowLikelihood

INFORMATION_KINDS = ("observed", "expected", "outer product")
_DEVIANCE_TOLERANCE = 1e-4  # per observation


class TermSpan(NamedTuple):
    """The `columns` of one term of `parameter`, and their `span` among all the coefficients."""

    parameter: str
    columns: TermColumns
    span: slice


class Posterior:
    """The coefficients of all parameters, and the inverse of their penalized information.

    Args:
        fit: The fit and its training rows.
        information: One of `INFORMATION_KINDS`. By default it is the observed one for a parametric
            or censored model, as in gamlss, and otherwise the expected one, as in mgcv. If that
            kind is not available or not positive definite, the next is used.
        references: The reference level of a factor, if it is not the first.

    Attributes:
        designs: The model matrix of each parameter.
        terms: Every term, in the order of the coefficients.
        precision: The diagonal of the penalty S, (coefficients,).
        information_kind: The kind that was used.
        information: H, which has no penalty, (coefficients, coefficients).
        covariance: (H + S)^-1; zero for a coefficient that is held fixed.

    Raises:
        InputError: An argument is invalid, the model is too large, or the rows have changed.
        FitError: No residual degrees of freedom remain, or the information is singular.
    """

    def __init__(
        self,
        fit: FitWithData,
        information: str | None = None,
        references: Mapping[str, str] = frozendict(),
    ) -> None:
        self.fit, self.weights = fit, fit.sample.weights
        self.residual_df = fit.observations - fit.edf
        self.likelihood = RowLikelihood(fit, fit.sample)
        self._check_fit(references)
        self.designs = self._build_designs(references)
        self._spans = build_slices(len(design.precision) for design in self.designs.values())
        self.terms = [
            TermSpan(name, columns, slice(outer.start + span.start, outer.start + span.stop))
            for (name, design), outer in zip(self.designs.items(), self._spans, strict=True)
            for columns, span in zip(design.terms, design.spans, strict=True)
        ]
        self.precision = np.concatenate([design.precision for design in self.designs.values()])
        self.coefficients = np.concatenate(
            [d.compute_coefficients() for d in self.designs.values()]
        )
        for kind in self._list_information_kinds(information):
            with suppress(np.linalg.LinAlgError):
                self.information_kind, self.information = kind, self._assemble_information(kind)
                self.covariance = self._invert_information()
                return
        raise FitError(
            f"The {information or 'joint'} information of this {fit.family} fit is not positive "
            "definite, so it has no standard errors. Simplify the model."
        )

    @property
    def edfs(self) -> Floats:
        """The diagonal of F = (H + S)^-1 H: each coefficient's effective degrees of freedom."""
        variances = self.covariance.diagonal()
        return np.asarray((variances > 0) - variances * self.precision)

    @cached_property
    def reference_dfs(self) -> Floats:
        """The diagonal of 2F - FF. Unlike `edfs`, it allows for the bias of smoothing."""
        shrinkage = self.covariance * self.precision  # I - F
        is_free = self.covariance.diagonal() > 0
        return np.asarray(is_free - np.einsum("ij,ji->i", shrinkage, shrinkage))

    def assemble_matrix(self, row_matrices: Floats) -> Floats:
        """Sum the weighted (rows, parameters, parameters) matrices as one of the coefficients."""
        designs, total = list(self.designs.values()), np.zeros((len(self.precision),) * 2)
        for j, k in combinations_with_replacement(range(len(designs)), 2):
            if (weights := self.weights * row_matrices[:, j, k]).any():
                block = designs[j].compute_gram(weights, designs[k])
                total[self._spans[j], self._spans[k]] = block
                total[self._spans[k], self._spans[j]] = block.T
        return total

    def expand_rows(self, multipliers: Floats) -> Floats:
        """Scale each parameter's X by a column of `multipliers`, giving (rows, coefficients)."""
        pairs = zip(self.designs.values(), multipliers.T, strict=True)
        return np.hstack([design.to_dense() * column[:, None] for design, column in pairs])

    def compute_row_scores(self) -> Floats:
        """Return the gradient of each row's weighted log likelihood, (rows, coefficients)."""
        return self.expand_rows(self.weights[:, None] * self.likelihood.scores)

    def compute_optimum(self) -> Floats:
        """Return the coefficients after a Newton step, which removes the solver's tolerance."""
        pairs = zip(self.designs.values(), self.likelihood.scores.T, strict=True)
        score = np.concatenate([d.multiply_transposed(self.weights * rows) for d, rows in pairs])
        gradient = score - self.precision * self.coefficients
        return np.asarray(self.coefficients + self.covariance @ gradient)

    def _check_fit(self, references: Mapping[str, str]) -> None:
        fit = self.fit
        if self.residual_df < 1 - 1e-3:
            raise FitError(
                f"The fit has {fit.edf:.1f} degrees of freedom for {fit.observations:.10g} "
                "observations, which leaves none for inference. Use fewer terms or more rows."
            )
        bases = [term.basis for p in fit.predictors.values() for term in p.terms.values()]
        if (count := sum(basis.size for basis in bases)) > MAX_JOINT_COEFFICIENTS:
            raise InputError(
                f"Inference is limited to {MAX_JOINT_COEFFICIENTS:,} coefficients over all "
                f"formulas, and the model has {count:,}."
            )
        levels = {factor.column: factor.levels for basis in bases for factor in basis.factors}
        for name, level in references.items():
            if name not in levels:
                raise InputError(f"reference names {name!r}, which is not a factor of the model.")
            if level not in levels[name]:
                raise InputError(f"{name} has no level {level!r}, only {', '.join(levels[name])}.")
        deviance = -2 * self.weights @ self.likelihood.log_likelihoods
        if not abs(deviance - fit.deviance) <= _DEVIANCE_TOLERANCE * fit.observations:
            raise InputError("The training arrays were modified after the fit. Fit again.")

    def _build_designs(self, references: Mapping[str, str]) -> dict[str, ParameterDesign]:
        fit, sample = self.fit, self.fit.sample
        if fit.engine == "native" and (family := self.likelihood.family):
            options = SolverOptions(standard_errors=False)
            blocks = build_blocks(fit.model, family, sample, options)
            matrices = [block.matrix for block in blocks]
        else:
            formulas = map(fit.model.get_formula, fit.predictors)
            matrices = [ModelMatrix(f, sample.columns, sample.weights, 1.0) for f in formulas]
        designs = {
            name: ParameterDesign(predictor, matrix, sample, references)
            for (name, predictor), matrix in zip(fit.predictors.items(), matrices, strict=True)
        }
        for index, design in enumerate(designs.values()):
            if fit.engine != "native" and design.precision.any():
                design.match_edf(self.weights * self.likelihood.compute_working_weights()[:, index])
        return designs

    def _list_information_kinds(self, requested: str | None) -> list[str]:
        is_native = self.likelihood.family is not None
        kinds = [kind for kind in INFORMATION_KINDS if is_native or kind != "expected"]
        if requested:
            if requested not in kinds:
                raise InputError(
                    f"For family {self.fit.family}, information must be one of "
                    f"{', '.join(map(repr, kinds))}; not {requested!r}."
                )
            return [requested]
        if self.likelihood.has_cusp:
            return kinds[1:]
        # The expected information needs the censoring limits of the rows that were not censored.
        is_censored = self.fit.model.censoring is not None
        if (self.precision.any() or self.fit.engine == "mgcv") and not is_censored:
            kinds.sort(key=lambda kind: kind != "expected")
        return kinds

    def _assemble_information(self, kind: str) -> Floats:
        if kind == "observed":
            return self.assemble_matrix(self.likelihood.compute_observed_information())
        expected = self.likelihood.expected_information if kind == "expected" else None
        rows = self.likelihood.compute_outer_products() if expected is None else expected
        return self.assemble_matrix(rows)

    def _invert_information(self) -> Floats:
        curvature = self.information + np.diag(self.precision)
        free = np.ix_(*[curvature.diagonal() != 0] * 2)
        covariance = np.zeros(curvature.shape)
        covariance[free] = invert_symmetric(curvature[free])
        return covariance
