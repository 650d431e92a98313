"""A fit that refers to its training rows, which inference, selection and diagnostics need."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from forecasting.core.arrays import Bools
from forecasting.core.errors import FitError, InputError
from forecasting.regression.design.columns import Table
from forecasting.regression.families.registry import resolve_family
from forecasting.regression.fit import Fit
from forecasting.regression.model import Model
from forecasting.regression.sample import TrainingSample, read_sample

# These modules import this one.
lazy from forecasting.regression import engines
lazy from forecasting.regression.inference import stepwise, tables


@dataclass(frozen=True, kw_only=True)
class FitWithData(Fit):
    """A `Fit`, with the arguments of `fit_model` that produced it. They are not copied.

    A pickle includes them, and a file of `save_model` does not.

    Attributes:
        model: The family, formulas and links.
        data: The covariates.
        y: The response, (rows,).
        weights: The likelihood weights, or None.
        options: The other keywords of `fit_model`, except `engine` and `start`.
    """

    model: Model
    data: Table = field(repr=False)
    y: ArrayLike = field(repr=False)
    weights: ArrayLike | None = field(repr=False)
    options: Mapping[str, Any]

    @cached_property
    def sample(self) -> TrainingSample:
        """The validated rows of positive weight."""
        family = resolve_family(self.family)
        return read_sample(self.data, self.y, self.weights, family, self.constants)

    @property
    def row_mask(self) -> Bools:
        """Which rows of `data` are in `sample`."""
        return (
            np.ones(len(self.sample.y), bool)
            if self.weights is None
            else np.greater(np.asarray(self.weights), 0)
        )

    def infer(self, errors: str | None = None, **options: Any) -> tables.Inference:
        """Return standard errors and tests; `errors` and `options` are those of `Inference`."""
        return tables.Inference(self, errors, **options)

    def summary(self, **options: Any) -> str:
        """Return the coefficient table and the tests of terms, as text, given `infer`'s `options`.

        If the fit has no standard errors and there are no `options`, it lists the terms alone.
        """
        if options:
            return self.infer(**options).summary()
        if not self.options.get("standard_errors", True):
            return super().summary()
        try:
            return self.infer().summary()
        except (FitError, InputError) as error:
            return replace(self.without_data(), notes=(*self.notes, str(error))).summary()

    def test_against(self, other: FitWithData) -> stepwise.LikelihoodRatioTest:
        """Return the likelihood-ratio test between this fit and the nested or larger `other`."""
        return stepwise.run_likelihood_ratio_test(self, other)

    def drop1(self, parameter: str | None = None, k: float = 2.0) -> pd.DataFrame:
        """Refit without each term in turn, except offsets and the margins of an interaction.

        Args:
            parameter: The parameter whose terms to drop; by default, every parameter.
            k: The GAIC's penalty per degree of freedom.

        Returns:
            The edf, deviance and GAIC of each fit, from this one on, and likelihood-ratio tests.
        """
        return stepwise.tabulate_deletions(self, parameter, k)

    def step_gaic(
        self,
        scope: str | Mapping[str, str] | None = None,
        *,
        keep: Mapping[str, str] | None = None,
        direction: str = "both",
        k: float = 2.0,
    ) -> stepwise.Selection:
        """Repeatedly add or drop the one term, of any parameter, that lowers the GAIC most.

        Args:
            scope: A formula of further terms to try: one for all parameters, or one for each.
            keep: By parameter, a formula of terms that are never dropped.
            direction: "both", "backward" or "forward".
            k: The GAIC's penalty per degree of freedom.

        Raises:
            InputError: An argument is invalid, or the engine lacks a term of `scope`.
        """
        return stepwise.select_terms(self, scope, keep, direction, k)

    def refit(self, model: Model) -> FitWithData:
        """Fit another `model` to the same rows with the same options, without a warning."""
        start = self if model.family == self.family else None
        arguments: dict[str, Any] = {"weights": self.weights, "engine": self.engine, "start": start}
        return engines.fit_with_data(model, self.data, self.y, **arguments, **self.options)

    def without(self, *names: str) -> Fit:
        """Return `Fit.without`, which has no training rows, because it was not fitted to them."""
        return self.without_data().without(*names)

    def without_data(self) -> Fit:
        """Return the plain `Fit`, which only predicts."""
        return Fit(**{each.name: getattr(self, each.name) for each in fields(Fit)})
