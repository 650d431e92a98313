"""Derivatives of each training row's log likelihood with respect to the predictors."""

from functools import cached_property
from itertools import combinations

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression.constants import bind_constants, read_constants
from forecasting.regression.distribution import Distribution
from forecasting.regression.families.registry import get_native_families
from forecasting.regression.family import compute_moments
from forecasting.regression.fit import Fit
from forecasting.regression.links import LINKS
from forecasting.regression.sample import TrainingSample

_TRIAL_STEP, _MAX_STEP = 1e-6, 1e-2  # relative to a predictor's magnitude
_LOG_DENSITY_STEP = 2e-3  # the typical change that balances truncation and rounding errors
_LIMIT_TOLERANCE = 1e-9  # relative


class RowLikelihood:
    """The unweighted derivatives at `fit` in the rows of `sample`.

    They are central differences, so they need only the log density, which R's families have too.
    They are zero for a parameter that the engine holds fixed, and in a row where it is at a limit.

    Attributes:
        family: The native family with the rows' constants, or None if only R has it.
        free_mask: Where each parameter is estimated, (rows, parameters).
    """

    def __init__(self, fit: Fit, sample: TrainingSample) -> None:
        self._fit, self._sample = fit, sample
        self._constants = read_constants(fit.constants, sample.columns)
        native = get_native_families().get(fit.family)
        self.family = native and bind_constants(native, fit.constants, sample.columns, sample.y)
        predictors = fit.predictors.values()
        self._values = [predictor.predict(sample.columns) for predictor in predictors]
        self._links = [LINKS[predictor.link] for predictor in predictors]
        self.free_mask = np.column_stack(
            [
                ~np.isclose(value[:, None], p.limits, _LIMIT_TOLERANCE, 0).any(axis=1) & (p.edf > 0)
                for p, value in zip(predictors, self._values, strict=True)
            ]
        )

    @property
    def has_cusp(self) -> bool:
        """Whether the density is too sharp for its second derivative to be informative."""
        return self.family is not None and self.family.has_cusp(*self._values)

    @cached_property
    def log_likelihoods(self) -> Floats:
        """Shape (rows,)."""
        return self._evaluate_shifted({})

    @cached_property
    def scores(self) -> Floats:
        """The first derivatives, (rows, parameters)."""
        upper, lower = self._axis_values
        return np.where(self.free_mask, (upper - lower) / (2 * self._steps), 0.0)

    def compute_outer_products(self) -> Floats:
        """Return each row's scores times their transpose, (rows, parameters, parameters)."""
        return self.scores[:, :, None] * self.scores[:, None, :]

    def compute_observed_information(self) -> Floats:
        """Return minus the second derivatives, (rows, parameters, parameters)."""
        steps, center = self._steps, self.log_likelihoods
        curvatures = sum(self._axis_values) - 2 * center[:, None]
        differences = curvatures[:, :, None] * np.eye(steps.shape[1])
        for j, k in combinations(range(steps.shape[1]), 2):
            upper, lower = (
                self._evaluate_shifted({j: sign * steps[:, j], k: sign * steps[:, k]})
                for sign in (1, -1)
            )
            mixed = (upper + lower - 2 * center - curvatures[:, j] - curvatures[:, k]) / 2
            differences[:, j, k] = differences[:, k, j] = mixed
        return -differences / (steps[:, :, None] * steps[:, None, :])

    @cached_property
    def expected_information(self) -> Floats | None:
        """The Fisher information, (rows, parameters, parameters), or None without `family`."""
        if (family := self.family) is None:
            return None
        values = [value[:1] if np.ptp(value) == 0 else value for value in self._values]
        deviations = self.free_mask.astype(np.float64)
        with np.errstate(all="ignore"):
            for index, information in enumerate(family.information(*values)):
                derivative = self._links[index].derivative(values[index])
                deviations[:, index] *= np.sqrt(information) * derivative
            correlations = np.eye(len(values))
            if not family.orthogonal:
                distinct, group_index = family.compute_score_correlations(*values)
                correlations = distinct[group_index]
        return np.asarray(deviations[:, :, None] * deviations[:, None, :] * correlations)

    def compute_working_weights(self) -> Floats:
        """Return a non-negative information on each predictor, (rows, parameters)."""
        if self.expected_information is None:
            return np.broadcast_to(np.mean(self.scores**2, axis=0), self.scores.shape)
        return np.linalg.diagonal(self.expected_information)

    @cached_property
    def _steps(self) -> Floats:
        """Steps that change the log likelihood by about `_LOG_DENSITY_STEP`, in any units."""
        steps = np.ones(self.free_mask.shape)
        for index, (name, predictor) in enumerate(self._fit.predictors.items()):
            link = self._links[index]
            if link.power and (link.power != 1 or predictor.limits[0] > 0):
                steps[:, index] = np.abs(link.forward(self._values[index]))  # keeps its sign
            elif link.power and name == "mu":
                steps[:, index] = compute_moments(self._sample.y, self._sample.weights)[1]
            trial = self._evaluate_shifted({index: _TRIAL_STEP * steps[:, index]})
            slope = np.sqrt(np.mean((trial - self.log_likelihoods) ** 2)) / _TRIAL_STEP
            steps[:, index] *= _LOG_DENSITY_STEP / max(_LOG_DENSITY_STEP / _MAX_STEP, slope)
        return steps

    @cached_property
    def _axis_values(self) -> tuple[Floats, ...]:
        """The log likelihoods one step above and below in each predictor, (rows, parameters)."""
        return tuple(
            np.column_stack(
                [self._evaluate_shifted({j: sign * step}) for j, step in enumerate(self._steps.T)]
            )
            for sign in (1, -1)
        )

    def _evaluate_shifted(self, shifts: dict[int, Floats]) -> Floats:
        """Return the log likelihoods after adding `shifts` to the predictors with those indices."""
        values = self._values.copy()
        for index, shift in shifts.items():
            link = self._links[index]
            shifted = link.inverse(link.forward(values[index]) + shift)
            values[index] = np.where(self.free_mask[:, index], shifted, values[index])
        parameters = dict(zip(self._fit.predictors, values, strict=True))
        distribution = Distribution(self._fit.family, parameters, self._constants, self._fit.uses_r)
        return distribution.log_density(self._sample.y)
