"""The solver's compiled loops. On a small model, a NumPy call costs more than its arithmetic."""

import numpy as np

from forecasting.core.arrays import Bools, Floats
from forecasting.core.jit import compile_kernel

SMOOTHING_RANGE = (1e-4, 1e12)
_MAX_LOG_SMOOTHING_STEP = 4.0
_STEP_MULTIPLIER_RANGE = (0.5, 8.0)
_MIN_PENALTY_STATISTIC = 1e-10  # keeps the Fellner-Schall ratio finite

_compile = compile_kernel(nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


@_compile
def _clip_value(value: float, lower: float, upper: float) -> float:
    return lower if value < lower else upper if value > upper else value  # NaN passes through.


@_compile
def clip_values(values: Floats, lower: float, upper: float) -> Floats:
    """Return `values` clipped to [`lower`, `upper`]."""
    result = np.empty(len(values))
    for index in range(len(values)):
        result[index] = _clip_value(values[index], lower, upper)
    return result


@_compile
def count_outside(values: Floats, lower: float, upper: float) -> int:
    """Count the `values` that are at or beyond `lower` or `upper`."""
    count = 0
    for index in range(len(values)):
        count += (values[index] <= lower) | (values[index] >= upper)
    return count


@_compile
def measure_drift(weights: Floats, cached: Floats) -> tuple[float, float]:
    """Return the ratio of the two sums, and the mean relative difference after that rescaling."""
    total, cached_total, drift = 0.0, 0.0, 0.0
    for row in range(len(weights)):
        total += weights[row]
        cached_total += cached[row]
    ratio = total / cached_total
    for row in range(len(weights)):
        drift += abs(weights[row] - ratio * cached[row]) / (weights[row] + ratio * cached[row])
    return ratio, drift / len(weights)


@_compile
def add_damped_precision(curvature: Floats, precision: Floats, damping: float) -> Floats:
    """Add `precision` and some of the diagonal to that of `curvature`, and return the sum."""
    largest, damped = 0.0, np.empty(len(precision))
    for index in range(len(precision)):
        largest = max(largest, curvature[index, index])
    for index in range(len(precision)):
        damped[index] = precision[index] + damping * (curvature[index, index] + largest / 100)
        curvature[index, index] += damped[index]
    return damped


@_compile
def compute_edf(transposed_whitener: Floats, precision: Floats) -> Floats:
    """Return 1 - `precision` * variance for each coefficient; the whitener is lower triangular."""
    edf = np.empty(len(precision))
    for index in range(len(precision)):
        variance = 0.0
        for other in range(index, len(precision)):
            variance += transposed_whitener[index, other] ** 2
        edf[index] = _clip_value(1 - precision[index] * variance, 0.0, 1.0)
    return edf


@_compile
def step_smoothing(
    smoothing: Floats,
    estimated_mask: Bools,
    penalties: Floats,
    precision: Floats,
    coefficient_edf: Floats,
    coefficients: Floats,
    tolerance: float,
    previous_steps: Floats,
    multipliers: Floats,
) -> bool:
    """Update `smoothing`, `previous_steps` and `multipliers`; see `update_smoothing`."""
    steps, max_steps = np.zeros(len(smoothing)), np.zeros(len(smoothing))
    is_worthwhile = False
    for j in range(len(smoothing)):
        if not estimated_mask[j]:
            continue
        edf = value = rank = 0.0
        for index in range(len(coefficients)):
            penalty = smoothing[j] * penalties[j, index]
            rank += penalty / precision[index]
            edf += penalty / precision[index] * coefficient_edf[index]
            value += penalty * coefficients[index] ** 2
        edf = _clip_value(edf, _MIN_PENALTY_STATISTIC, np.inf)
        value = _clip_value(value, _MIN_PENALTY_STATISTIC, np.inf)
        steps[j] = np.log(_clip_value(smoothing[j] * edf / value, *SMOOTHING_RANGE) / smoothing[j])
        # A fully penalized term has almost no gradient, even if less smoothing would gain much. So
        # a decrease is assessed as if the term had a degree of freedom, and an increase is capped.
        assumed_edf = max(edf, min(rank, 1.0)) if steps[j] < 0 else edf
        is_worthwhile |= not assumed_edf * (1 - value / edf) * steps[j] / 2 < tolerance
        max_steps[j] = min(np.log(max(10 * edf / tolerance, 1.0)), _MAX_LOG_SMOOTHING_STEP)
    for j in range(len(smoothing) if is_worthwhile else 0):
        # The plain iteration converges slowly, so the secant rule scales the step.
        ratio = steps[j] / previous_steps[j] if previous_steps[j] else 0.0
        multipliers[j] = _clip_value(multipliers[j] / max(1 - ratio, 0.5), *_STEP_MULTIPLIER_RANGE)
        previous_steps[j] = steps[j]
        if estimated_mask[j]:
            step = _clip_value(multipliers[j] * steps[j], -_MAX_LOG_SMOOTHING_STEP, max_steps[j])
            smoothing[j] = _clip_value(smoothing[j] * np.exp(step), *SMOOTHING_RANGE)
    return is_worthwhile


@_compile
def reduce_gradient(pairs: Floats, precision: Floats, gradient: Floats) -> tuple[Floats, Floats]:
    """Run the first loop of L-BFGS on `gradient` in place, and return each pair's alpha and rho.

    `pairs`, (count, 2, coefficients), has steps and the decreases in the score, oldest first. A
    pair without positive curvature under the penalty `precision` has a rho of 0.
    """
    alphas, rhos = np.zeros(len(pairs)), np.zeros(len(pairs))
    for k in range(len(pairs) - 1, -1, -1):
        curvature = slope = 0.0
        for i in range(len(gradient)):
            curvature += pairs[k, 0, i] * (pairs[k, 1, i] + precision[i] * pairs[k, 0, i])
            slope += pairs[k, 0, i] * gradient[i]
        if curvature > 0:
            alphas[k], rhos[k] = slope / curvature, 1 / curvature
            for i in range(len(gradient)):
                gradient[i] -= alphas[k] * (pairs[k, 1, i] + precision[i] * pairs[k, 0, i])
    return alphas, rhos


@_compile
def correct_direction(
    pairs: Floats, precision: Floats, alphas: Floats, rhos: Floats, direction: Floats
) -> None:
    """Run the second loop of L-BFGS on `direction` in place; see `reduce_gradient`."""
    for k in range(len(pairs)):
        if rhos[k]:
            product = 0.0
            for i in range(len(direction)):
                product += (pairs[k, 1, i] + precision[i] * pairs[k, 0, i]) * direction[i]
            for i in range(len(direction)):
                direction[i] += (alphas[k] - rhos[k] * product) * pairs[k, 0, i]
