"""The coefficient table, the joint covariance, term tests and effect bands of a fit."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from forecasting.core.arrays import Floats, Ints
from forecasting.core.errors import InputError
from forecasting.regression.design.columns import ColumnReader, Table
from forecasting.regression.design.sparse import Design
from forecasting.regression.fit_with_data import FitWithData
from forecasting.regression.inference import sandwich
from forecasting.regression.inference.design import INTERCEPT
from forecasting.regression.inference.posterior import Posterior, TermSpan
from forecasting.regression.inference.summary import format_summary
from forecasting.regression.inference.term_tests import (
    UNTESTABLE,
    ReferenceDistribution,
    TermTest,
    run_variance_component_test,
    run_wald_test,
)

ERROR_KINDS = ("model", "robust", "cluster", "hac", "ar1")
_KEY_NAMES = ["parameter", "term", "level"]


class Inference:
    """Standard errors and tests of a fit, conditional on its smoothing parameters.

    Args:
        fit: The fit and its training rows.
        errors: "model" assumes the family and independent rows. "robust" assumes only independent
            rows, and "cluster" independent groups. "hac" (Newey-West) and "ar1" allow correlation
            between consecutive rows. The default is "cluster" if `cluster` is given, "hac" if
            `lags` is, and otherwise "model".
        cluster: A column of the training data, or a label for each of its rows.
        lags: The greatest lag of "hac"; by default 1.3 times the root of the row count.
        information: "observed", "expected" or "outer product"; see `Posterior`.
        reference: The reference level of a factor, by its name, if it is not the first.
        confidence: The probability that an interval is meant to cover.

    Attributes:
        df: The degrees of freedom of the t statistics.
        method: A description of the standard errors.

    Raises:
        InputError: An argument is invalid, or the model is too large.
        FitError: No residual degrees of freedom remain, or the information is singular.
    """

    def __init__(
        self,
        fit: FitWithData,
        errors: str | None = None,
        *,
        cluster: Any = None,
        lags: int | None = None,
        information: str | None = None,
        reference: Mapping[str, Any] | None = None,
        confidence: float = 0.95,
    ) -> None:
        errors = _resolve_errors(errors, cluster, lags)
        if not 0 < confidence < 1:
            raise InputError(f"confidence must lie between 0 and 1, not {confidence!r}.")
        references = {name: str(level) for name, level in (reference or {}).items()}
        self.posterior = posterior = Posterior(fit, information, references)
        match errors:
            case "robust":
                scores = sandwich.estimate_robust(posterior)
            case "cluster":
                codes = _read_clusters(fit, cluster)
                scores = sandwich.estimate_clustered(posterior, codes)
            case "hac":
                scores = sandwich.estimate_newey_west(posterior, lags)
            case "ar1":
                scores = sandwich.estimate_ar1(posterior)
            case _:
                model_reference = ReferenceDistribution(posterior.residual_df)
                scores = sandwich.ScoreCovariance(posterior.information, model_reference, "model")
        self._scores, self.df, self.confidence = scores, scores.reference.df, confidence
        self.method = f"{scores.description}; {posterior.information_kind} information"
        self._covariance = posterior.covariance
        if errors != "model":
            # The penalty stays in the middle, so that bands still allow for the bias of smoothing.
            middle = scores.matrix + np.diag(posterior.precision)
            self._covariance = posterior.covariance @ middle @ posterior.covariance

    @cached_property
    def estimates(self) -> pd.Series:
        """All coefficients on the link scale, indexed by parameter, term and level.

        The intercept is the predictor at the reference levels, with every linear term at zero.
        The levels of a penalized term number its coefficients in the basis of its penalty.
        """
        index = pd.MultiIndex.from_tuples(self._keys, names=_KEY_NAMES)
        return pd.Series(self._uncenter(self.posterior.coefficients), index, name="estimate")

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The joint covariance of `estimates`; zero for a parameter that is held fixed."""
        return pd.DataFrame(self._uncentered_covariance, self.estimates.index, self.estimates.index)

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """The parametric coefficients, with t tests and intervals. An aliased one is NaN."""
        keys = [
            (parameter, columns.label, level)
            for parameter, columns, _ in self.posterior.terms
            if columns.is_parametric
            for level in (*columns.levels, *columns.aliased_levels)
        ]
        indices = {key: index for index, key in enumerate(self._keys)}
        rows = [indices.get(key, -1) for key in keys]  # An aliased row takes the appended NaN.
        estimates = np.append(self._uncenter(self.posterior.coefficients), np.nan)[rows]
        variances = np.append(self._uncentered_covariance.diagonal(), np.nan)[rows]
        errors = np.sqrt(np.where(variances > 0, variances, np.nan))
        return pd.DataFrame(
            dict(zip(_KEY_NAMES, zip(*keys, strict=True), strict=False))
            | {"estimate": estimates, "standard_error": errors, "statistic": estimates / errors}
            | {"p_value": 2 * special.stdtr(self.df, -np.abs(estimates / errors))}
            | self._compute_bounds(estimates, errors),
            columns=[
                *_KEY_NAMES,
                "estimate",
                "standard_error",
                "statistic",
                "p_value",
                "lower",
                "upper",
            ],
        )

    @cached_property
    def terms(self) -> pd.DataFrame:
        """An F test that each term is zero, given all the others."""
        rows = []
        for term in self.posterior.terms:
            name, label = term.parameter, term.columns.label
            if label != INTERCEPT:
                kind, edf = "parametric", float(len(term.columns.levels))
                if not term.columns.is_parametric:
                    kind, edf = "smooth", self.posterior.fit.predictors[name].terms[label].edf
                rows.append((name, label, kind, edf, *self._test_term(term)))
        return pd.DataFrame(rows, columns=["parameter", "term", "kind", "edf", *TermTest._fields])

    def effects(self, term: str, parameter: str = "mu", data: Table | None = None) -> pd.DataFrame:
        """Evaluate one term with a pointwise band. A factor's reference level has the effect 0.

        The arguments are those of `Fit.effects`.

        Returns:
            The term's columns, and `effect`, `standard_error`, `lower` and `upper`.
        """
        fit, spans = self.posterior.fit, self.posterior.terms
        table = fit.effects(term, parameter, data).assign(standard_error=0.0)  # as for an offset
        points = fit.predictors[parameter].terms[term].build_grid() if data is None else data
        for name, columns, span in spans:
            if (name, columns.label) == (parameter, term):
                matrix = Design([columns.basis], ColumnReader(points)).to_dense()
                matrix = matrix @ columns.transform
                variances = (matrix @ self._covariance[span, span] * matrix).sum(axis=1)
                table["effect"] = matrix @ self.posterior.coefficients[span]
                table["standard_error"] = np.sqrt(variances.clip(0))
        return table.assign(**self._compute_bounds(table["effect"], table["standard_error"]))

    def summary(self) -> str:
        """Return the fit's deviance, coefficient table and tests of smooth terms, as text."""
        method = f"Standard errors: {self.method}. t tests have {self.df:.5g} degrees of freedom."
        return format_summary(self.posterior.fit, self.coefficients, self.terms, method)

    def __repr__(self) -> str:
        return self.summary()

    @property
    def _keys(self) -> list[tuple[str, str, str]]:
        terms = self.posterior.terms
        return [(t.parameter, t.columns.label, level) for t in terms for level in t.columns.levels]

    @property
    def _uncentered_covariance(self) -> Floats:
        return self._uncenter(self._uncenter(self._covariance).T)

    def _uncenter(self, values: Floats) -> Floats:
        """Map the first axis of `values` from centered linear terms to uncentered ones."""
        values, intercept_index = values.copy(), 0
        for _, columns, span in self.posterior.terms:
            if columns.label == INTERCEPT:
                intercept_index = span.start
            elif columns.is_parametric and columns.levels and columns.basis.slopes[0].center:
                values[intercept_index] -= columns.basis.slopes[0].center * values[span.start]
        return values

    def _compute_bounds(self, estimates: Floats, errors: Floats) -> dict[str, Floats]:
        margins = special.stdtrit(self.df, (1 + self.confidence) / 2) * errors
        return {"lower": estimates - margins, "upper": estimates + margins}

    def _test_term(self, term: TermSpan) -> TermTest:
        posterior, span = self.posterior, term.span
        size, information = span.stop - span.start, posterior.information[span, span]
        if not information.any() or not posterior.covariance.diagonal()[span].all():
            return UNTESTABLE
        if not posterior.precision[span].all():
            rank = float(np.clip(posterior.reference_dfs[span].sum(), 1, size))
            coefficients, covariance = posterior.coefficients[span], self._covariance[span, span]
            return run_wald_test(
                coefficients, covariance, information, rank, self._scores.reference
            )
        rows, other_precision = posterior.covariance[span], posterior.precision.copy()
        other_precision[span] = 0
        # Subtracting the penalty from the inverse covariance would cancel where it is very large.
        efficient = np.linalg.solve(rows[:, span], rows)
        return run_variance_component_test(
            posterior.compute_optimum()[span],
            efficient @ (posterior.information + np.diag(other_precision)) @ efficient.T,
            rows @ (self._scores.matrix + np.diag(other_precision)) @ rows.T,
            self._scores.reference,
        )


def _read_clusters(fit: FitWithData, cluster: Any) -> Ints:
    """Return each training row's cluster, numbered from 0, from a column name or from labels."""
    if isinstance(cluster, str):
        return fit.sample.columns.read_levels(cluster)[1]
    if np.shape(cluster) != (row_mask := fit.row_mask).shape:
        raise InputError(
            f"cluster must be a column name or {len(row_mask)} labels, one for each training row; "
            f"its shape is {np.shape(cluster)}."
        )
    return ColumnReader({"cluster": cluster}, row_mask).read_levels("cluster")[1]


def _resolve_errors(errors: str | None, cluster: Any, lags: int | None) -> str:
    """Return the kind of errors, or raise InputError if the other arguments contradict it."""
    has_cluster, has_lags = cluster is not None, lags is not None
    errors = errors or ("cluster" if has_cluster else "hac" if has_lags else "model")
    if errors not in ERROR_KINDS:
        raise InputError(f"errors must be one of {', '.join(ERROR_KINDS)}; not {errors!r}.")
    if has_cluster != (errors == "cluster"):
        raise InputError('Give cluster with errors="cluster", and with no other kind.')
    if has_lags and errors != "hac":
        raise InputError(f'lags is for errors="hac", not {errors!r}.')
    return errors
