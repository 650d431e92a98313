"""A fitted model, as plain data that predicts without the engine that produced it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.errors import InputError
from forecasting.regression.constants import Source, read_constants
from forecasting.regression.design.basis import Basis
from forecasting.regression.design.columns import ColumnReader, Table
from forecasting.regression.design.layout import BasisLayout
from forecasting.regression.design.sparse import Design
from forecasting.regression.distribution import Distribution
from forecasting.regression.links import LINKS

_GRID_POINT_COUNTS = (100, 30, 10)  # on each axis of a curve, a surface, and any more dimensions
_LABEL_HEAD, _LABEL_TAIL = 28, 17  # characters of a long label that a summary keeps


@dataclass(frozen=True)
class FittedTerm:
    """One term of a predictor.

    Attributes:
        basis: The columns of the term.
        coefficients: In the units of the predictor, (basis size,).
        edf: The effective degrees of freedom.
        smoothing: The smoothing parameter of each penalty.
        covariance: The posterior covariance of `coefficients`, or None if it was not kept.
    """

    basis: Basis
    coefficients: Floats
    edf: float
    smoothing: tuple[float, ...] = ()
    covariance: Floats | None = None

    def build_grid(self) -> pd.DataFrame:
        """Return points that span the training range, with each multiplier in turn set to 1."""
        basis = self.basis
        axes: dict[str, Any] = {factor.column: factor.levels for factor in basis.factors}
        point_count = _GRID_POINT_COUNTS[min(len(basis.ranges), len(_GRID_POINT_COUNTS)) - 1]
        for name, bounds in basis.ranges.items():
            axes[name] = np.linspace(*bounds, point_count)
        points = pd.DataFrame([dict(zip(axes, p, strict=True)) for p in product(*axes.values())])
        frames = []
        for active_slope in basis.slopes:
            multipliers = {
                name: slope.center + (slope == active_slope) if index == 0 else 1.0
                for slope in basis.slopes
                for index, name in enumerate(slope.columns)
            }
            frames.append(pd.DataFrame(multipliers | dict(points.items()), index=points.index))
        return pd.concat(frames, ignore_index=True)


@dataclass(frozen=True)
class Predictor:
    """The fitted model of one distribution parameter.

    Attributes:
        link: A key of `LINKS`.
        intercept: On the link scale.
        terms: By label.
        edf: The effective degrees of freedom, including the intercept's.
        limits: The least and greatest value of the parameter.
    """

    link: str
    intercept: float
    terms: dict[str, FittedTerm]
    edf: float
    limits: tuple[float, float] = (-1e100, 1e100)

    def predict(self, columns: ColumnReader) -> Floats:
        """Return the parameter in each row of `columns`, (rows,)."""
        linear_predictor = np.full(columns.row_count, self.intercept, dtype=np.float64)
        if self.terms:
            layout, coefficients = self._flattened_terms
            linear_predictor += layout.evaluate_bases(columns, coefficients, split=False)[0]
        return LINKS[self.link].inverse(linear_predictor).clip(*self.limits)

    def compute_contributions(self, columns: ColumnReader) -> dict[str, Floats]:
        """Return each term's value on the link scale in each row of `columns`, by label."""
        layout, coefficients = self._flattened_terms
        contributions = layout.evaluate_bases(columns, coefficients, split=True)
        return dict(zip(self.terms, contributions, strict=True))

    @cached_property
    def _flattened_terms(self) -> tuple[BasisLayout, Floats]:
        terms = self.terms.values()
        coefficients = np.concatenate([np.zeros(0), *(term.coefficients for term in terms)])
        return BasisLayout([term.basis for term in terms]), coefficients


@dataclass(frozen=True)
class Fit:
    """A fitted GAMLSS.

    A `data` argument is a DataFrame or a mapping of names to arrays that includes `columns`.
    Methods raise InputError for a missing column or value, or an unknown parameter or term.

    Attributes:
        family: The family's name in gamlss.dist.
        predictors: By parameter name, in the family's order.
        deviance: Minus twice the weighted log likelihood, in the response's units.
        observations: The sum of the weights.
        converged: Whether the engine met its convergence criterion.
        iterations: The engine's iteration count.
        engine: The name of that engine.
        notes: Diagnostics, such as constant columns and parameters at their limits.
        constants: The number or column of the trials and of each limit, as in `Model.constants`.
        uses_r: Whether gamlss.dist evaluates the family even if it is native.
    """

    family: str
    predictors: dict[str, Predictor]
    deviance: float
    observations: float
    converged: bool
    iterations: int
    engine: str = "native"
    notes: tuple[str, ...] = ()
    constants: dict[str, Source] = field(default_factory=dict)
    uses_r: bool = False

    @property
    def edf(self) -> float:
        """The total effective degrees of freedom."""
        return sum(predictor.edf for predictor in self.predictors.values())

    @property
    def columns(self) -> tuple[str, ...]:
        """The distinct columns that the parameters depend on."""
        terms = [*predictor.terms.values() for predictor in self.predictors.values()]
        return tuple(dict.fromkeys([*term.basis.columns for term in terms]))

    def gaic(self, k: float = 2.0) -> float:
        """Return deviance + `k` * edf: the AIC at k = 2, and the BIC at log(observations)."""
        return self.deviance + k * self.edf

    def predict_parameters(self, data: Table) -> dict[str, Floats]:
        """Return each parameter of the family in each row of `data`, (rows,), by name."""
        columns = ColumnReader(data)
        return {name: predictor.predict(columns) for name, predictor in self.predictors.items()}

    def predict_distribution(self, data: Table, *, censored: bool = False) -> Distribution:
        """Return the distribution of the response in each row of `data`.

        It has the model's trials and truncation, so `data` needs any columns that they name. It is
        that of the true value or, if `censored`, of the value as recorded within the limits.
        """
        sources = {k: v for k, v in self.constants.items() if censored or "censoring" not in k}
        constants = read_constants(sources, ColumnReader(data))
        return Distribution(self.family, self.predict_parameters(data), constants, self.uses_r)

    def contributions(self, data: Table, parameter: str = "mu") -> dict[str, Floats]:
        """Return each term of `parameter` in each row of `data`, (rows,), by label.

        The terms and `intercept(parameter)` sum to the parameter on the link scale.
        """
        return self._get_predictor(parameter).compute_contributions(ColumnReader(data))

    def intercept(self, parameter: str = "mu") -> float:
        """Return the intercept of `parameter`, on the link scale."""
        return self._get_predictor(parameter).intercept

    def effects(self, term: str, parameter: str = "mu", data: Table | None = None) -> pd.DataFrame:
        """Evaluate one term, with Bayesian standard errors.

        Args:
            term: The term's label, such as "s(x)".
            parameter: The parameter whose formula has the term.
            data: The rows to evaluate; by default, a grid over the training range.

        Returns:
            The term's columns, with `effect` and `standard_error` on the link scale. The latter is
            NaN if the fit has no covariances.
        """
        terms = self._get_predictor(parameter).terms
        if term not in terms:
            raise InputError(f"{parameter} has no term {term!r}. It has: {', '.join(terms)}.")
        fitted = terms[term]
        data = fitted.build_grid() if data is None else data
        matrix = Design([fitted.basis], ColumnReader(data)).to_dense()
        variance = np.full(len(matrix), np.nan)
        if fitted.covariance is not None:
            variance = (matrix @ fitted.covariance * matrix).sum(axis=1).clip(0)
        names = (*fitted.basis.columns, *fitted.basis.variables)
        table = pd.DataFrame({name: data[name] for name in names if name in data})
        return table.assign(effect=matrix @ fitted.coefficients, standard_error=np.sqrt(variance))

    def without(self, *names: str) -> Fit:
        """Return a copy, not refitted, without the terms whose label or a column is in `names`."""
        labels = [*predictor.terms for predictor in self.predictors.values()]
        if unknown := set(names).difference(self.columns, labels):
            raise InputError(f"The model has no term or column {min(unknown)!r}.")
        predictors = {}
        for parameter, predictor in self.predictors.items():
            terms = {
                label: term
                for label, term in predictor.terms.items()
                if set(names).isdisjoint((label, *term.basis.columns))
            }
            predictors[parameter] = replace(predictor, terms=terms)
        return replace(self, predictors=predictors)

    def summary(self) -> str:
        """Return convergence, deviance and each term's effective degrees of freedom, as text."""
        sections = []
        for name, predictor in self.predictors.items():
            lines = [f"{name} ({predictor.link} link), intercept {predictor.intercept:.6g}"]
            labels = [truncate_label(label) for label in predictor.terms]
            width = max(map(len, labels), default=0)
            lines += [
                f"  {label:<{width}}  edf {term.edf:6.2f}{_format_estimates(term)}"
                for label, term in zip(labels, predictor.terms.values(), strict=True)
            ]
            sections.append("\n".join(lines))
        return self.format_sections(sections)

    def format_sections(self, sections: list[str]) -> str:
        """Return the paragraphs `sections` of a summary, between the fit's totals and its notes."""
        status = "converged" if self.converged else "DID NOT CONVERGE"
        header = (
            f"{self.family}, {self.engine} engine: {status} in {self.iterations} iterations\n"
            f"Observations {self.observations:.10g}, deviance {self.deviance:.2f}, "
            f"edf {self.edf:.2f}, AIC {self.gaic():.2f}"
        )
        return "\n\n".join([header, *sections, *(f"Note: {note}" for note in self.notes)])

    def _get_predictor(self, parameter: str) -> Predictor:
        if parameter not in self.predictors:
            names = ", ".join(self.predictors)
            raise InputError(f"Family {self.family} has no {parameter!r}, only {names}.")
        return self.predictors[parameter]


def truncate_label(label: str) -> str:
    """Omit the middle of a long label, because its end names the by-variable."""
    truncated = f"{label[:_LABEL_HEAD]}...{label[-_LABEL_TAIL:]}"
    return label if len(label) <= len(truncated) else truncated


def _format_estimates(term: FittedTerm) -> str:
    if term.smoothing:
        return "  sp " + ", ".join(f"{value:.3g}" for value in term.smoothing)
    if term.basis.size > 1 or term.basis.factors:
        return ""
    error = "" if term.covariance is None else f" (s.e. {np.sqrt(term.covariance[0, 0]):.3g})"
    return f"  slope {term.coefficients[0]:.6g}{error}"
