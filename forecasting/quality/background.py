"""Regressions of a series on its covariates and calendar: ridge, and a small neural network."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from forecasting.core.arrays import Floats
from forecasting.quality import features
from forecasting.quality.series import MeasurementSeries

type Floats32 = NDArray[np.float32]
type _Layers = list[tuple[Floats32, Floats32]]  # The weights and biases of each layer.

# Empirical values; benchmarks/measured_series.py names the development series.
RIDGE_PENALTY = 100.0
DRIFT_WINDOW_HOURS = 14 * 24
MAX_TREND_SEGMENTS = 48
PROFILE_MODIFIER_COUNT = 8  # The last calendar columns, which interact with the time of day.
HIDDEN_LAYER_SIZES = (80, 40)
BATCH_SIZE = 256
MAX_UPDATES = 1100
MAX_EPOCHS = 50
LEARNING_RATE = 0.006
WEIGHT_PENALTY = 0.002
HUBER_DELTA = 0.2  # In standard deviations of the response.


@dataclass(frozen=True, kw_only=True)
class BackgroundDesign:
    """The design matrices of both regressions, each of shape (times, columns).

    Attributes:
        levels: The standardized covariates alone.
        linear_inputs: The regressors of the ridge regression, with interactions.
        network_inputs: The inputs of the network, with a basis for the trend.
        drift_window: The smoothing window of the residual drift, in steps.
    """

    levels: Floats
    linear_inputs: Floats32
    network_inputs: Floats32
    drift_window: int

    @classmethod
    def from_series(cls, series: MeasurementSeries) -> Self:
        """Build the design matrices.

        Args:
            series: Supplies the covariates and times.
        """
        levels = features.build_covariate_levels(series)
        calendar = features.build_calendar_features(series)
        shared = [features.build_window_features(series, levels), calendar]
        # The day types, with the annual harmonics if there are any. A shorter series has daily
        # harmonics instead, whose products reduce the shrinkage of its profile and so its error.
        modifiers = calendar[:, -PROFILE_MODIFIER_COUNT:]
        nonlinear = [
            features.build_daily_harmonics(series, *range(4, 12)),
            _multiply_columns(features.build_daily_harmonics(series, 1, 2, 3, 4), modifiers),
            _multiply_columns(features.build_daily_harmonics(series, 1, 2), levels),
            np.abs(levels),
        ]
        drift_window = series.count_steps(DRIFT_WINDOW_HOURS)
        # A linear B-spline basis in time lets the network follow a change of instrument or feeder.
        segment_count = min(len(series) // (2 * drift_window) + 1, MAX_TREND_SEGMENTS)
        positions = np.linspace(0, segment_count, len(series))[:, None]
        trend_basis = 2 * np.maximum(1 - np.abs(positions - np.arange(segment_count + 1)), 0)
        return cls(
            levels=levels,
            linear_inputs=np.hstack(shared + nonlinear, dtype=np.float32),
            network_inputs=np.hstack([*shared, trend_basis], dtype=np.float32),
            drift_window=drift_window,
        )

    def fit_linear(self, z: Floats) -> Floats:
        """Return the ridge fit at every time, excluding the drift; shape (times,).

        Args:
            z: The standardized series, with NaN for gaps; shape (times,).
        """
        is_observed = ~np.isnan(z)
        x = self.linear_inputs[is_observed]
        center = x.mean(axis=0)
        x -= center
        gram = x.T @ x + RIDGE_PENALTY * np.eye(len(center))

        def fit_response(y: Floats) -> Floats:
            mean = y[is_observed].mean()
            moments = (y[is_observed] - mean).astype(np.float32) @ x
            slopes = np.linalg.solve(gram, moments).astype(np.float32)
            return np.asarray(self.linear_inputs @ slopes - center @ slopes + mean, dtype=float)

        return fit_response(z - self.estimate_drift(z - fit_response(z)))

    def fit_network(self, z: Floats, linear_fit: Floats, seed: int) -> Floats:
        """Return the network's fit at every time, including the drift; shape (times,).

        Args:
            z: The standardized series, with NaN for gaps; shape (times,).
            linear_fit: The result of `fit_linear`, whose residuals define the drift.
            seed: The seed of the initial weights and the batch order.
        """
        is_observed, drift = ~np.isnan(z), self.estimate_drift(z - linear_fit)
        x, y = self.network_inputs[is_observed], (z - drift)[is_observed].astype(np.float32)
        network = HuberNetwork(x.shape[1], seed)
        network.train(x, y, min(MAX_UPDATES, MAX_EPOCHS * (len(y) // BATCH_SIZE + 1)))
        return np.asarray(network.predict(self.network_inputs) + drift)

    def estimate_drift(self, residuals: Floats) -> Floats:
        """Return the local mean over several weeks, which decays to 0 far from any reading.

        Args:
            residuals: Shape (times,), with NaN for gaps.
        """
        return compute_local_mean(residuals, self.drift_window, prior_weight=0.01)


def compute_local_mean(values: Floats, width: int, prior_weight: float) -> Floats:
    """Return an approximately Gaussian moving average, shape (times,).

    Args:
        values: Shape (times,). NaN is skipped.
        width: The width in steps of a box filter that is applied three times.
        prior_weight: The shrinkage towards 0; a fully observed window has weight 1.
    """
    sums = np.stack([np.nan_to_num(values), ~np.isnan(values)])
    for _ in range(3):
        sums = uniform_filter1d(sums, width | 1, mode="constant")
    return np.asarray(sums[0] / (sums[1] + prior_weight))


def _multiply_columns(left: Floats, right: Floats) -> Floats:
    """Return the row-wise Kronecker product."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


class HuberNetwork:
    """A ReLU multilayer perceptron with Huber loss, which approximates the conditional median.

    scikit-learn's `MLPRegressor` has neither a robust loss nor a learning-rate schedule for Adam,
    and takes twice as long.

    Args:
        input_count: The number of input columns.
        seed: The seed of the initial weights and the batch order.
    """

    def __init__(self, input_count: int, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._shapes = list(pairwise((input_count, *HIDDEN_LAYER_SIZES, 1)))
        self._offsets = np.cumsum([(fan_in + 1) * fan_out for fan_in, fan_out in self._shapes])
        self._parameters = np.zeros(self._offsets[-1], dtype=np.float32)
        self._layers = self._split_layers(self._parameters)
        for weights, _ in self._layers:
            weights[:] = self._rng.normal(0, (2 / sum(weights.shape)) ** 0.5, weights.shape)

    def predict(self, x: Floats32) -> Floats32:
        """Return the predictions, shape (rows,).

        Args:
            x: Standardized inputs, shape (rows, inputs).
        """
        return self._compute_activations(x)[-1][:, 0]

    def train(self, x: Floats32, y: Floats32, update_count: int) -> None:
        """Run Adam with an L2 penalty, a linear warm-up and a linear decay of the learning rate.

        Args:
            x: Standardized inputs, shape (rows, inputs).
            y: The standardized response, shape (rows,).
            update_count: The number of minibatch updates.
        """
        gradient, moment1, moment2 = np.zeros((3, len(self._parameters)), dtype=np.float32)
        layer_gradients = self._split_layers(gradient)
        batches = np.resize(self._rng.permutation(len(y)), (update_count, min(BATCH_SIZE, len(y))))
        for step, batch in enumerate(batches, 1):
            self._compute_gradients(x[batch], y[batch], layer_gradients)
            # The constant keeps an inactive unit's weights from becoming subnormal, which is slow.
            gradient += WEIGHT_PENALTY * self._parameters + 1e-12
            moment1 += 0.1 * (gradient - moment1)
            moment2 += 0.01 * (gradient * gradient - moment2)
            rate = LEARNING_RATE * min(20 * step / update_count, 1 - (step - 1) / update_count)
            bias_correction = (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            self._parameters -= rate * bias_correction * moment1 / (np.sqrt(moment2) + 1e-8)

    def _split_layers(self, vector: Floats32) -> _Layers:
        """Return each layer's weights and biases as views of `vector`."""
        blocks = zip(np.split(vector, self._offsets[:-1]), self._shapes, strict=True)
        return [(block[:-n].reshape(-1, n), block[-n:]) for block, (_, n) in blocks]

    def _compute_activations(self, x: Floats32) -> list[Floats32]:
        """Return the input, followed by the output of each layer."""
        activations = [x]
        for depth, (weights, biases) in enumerate(self._layers):
            output = activations[-1] @ weights
            output += biases
            if depth < len(HIDDEN_LAYER_SIZES):
                output *= output > 0
            activations.append(output)
        return activations

    def _compute_gradients(self, x: Floats32, y: Floats32, out: _Layers) -> None:
        """Backpropagate the mean Huber loss into `out`."""
        *inputs, fitted = self._compute_activations(x)
        delta = np.clip(fitted - y[:, None], -HUBER_DELTA, HUBER_DELTA) / (HUBER_DELTA * len(y))
        for depth in reversed(range(len(self._layers))):
            np.dot(inputs[depth].T, delta, out=out[depth][0])
            delta.sum(axis=0, out=out[depth][1])
            if depth:
                delta = np.dot(delta, self._layers[depth][0].T)
                delta *= inputs[depth] > 0
