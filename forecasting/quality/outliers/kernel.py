"""Gasser and Müller's kernel regression, with plug-in bandwidths.

The global bandwidth is that of Gasser, Kneip and Köhler (1991), and the local one Herrmann's
(1997). Times `t` are increasing positions on the grid, so gaps keep their length.
"""

import numpy as np
from numpy.polynomial import Polynomial

from forecasting.core.arrays import Floats
from forecasting.core.jit import compile_kernel

EPANECHNIKOV = Polynomial([0.75, 0, -0.75])
SECOND_DERIVATIVE = Polynomial([-1, 0, 6, 0, -5]) * 105 / 16
# Antiderivatives of the kernel times 1, u and u², as polynomial coefficients.
_MOMENTS = [(EPANECHNIKOV * Polynomial.basis(k)).integ().coef.astype(float) for k in range(3)]

INTERIOR_SHARE = 0.866  # The share of the span on which the integrated error is estimated.
PLUG_IN_ITERATIONS = 15
# The published 400 points suit a month of hourly readings, so the grid grows with the series.
GRID_POINTS_PER_MONTH, READINGS_PER_MONTH = 400, 744


def smooth_values(t: Floats, y: Floats, points: Floats, bandwidth: Floats | float) -> Floats:
    """Return the regression at `points`, with a linear boundary kernel near the ends.

    Args:
        t: Increasing grid positions, shape (readings,).
        y: The readings, shape (readings,).
        points: The positions at which to evaluate it, shape (points,).
        bandwidth: In grid steps; a scalar or shape (points,).
    """
    edges, widths = _compute_edges(t), np.broadcast_to(bandwidth, points.shape).astype(float)
    m0, m1, m2 = (_convolve_cells(edges, np.ones(len(t)), points, widths, p) for p in _MOMENTS)
    s0, s1 = (_convolve_cells(edges, y, points, widths, p) for p in _MOMENTS[:2])
    return (m2 * s0 - m1 * s1) / (m0 * m2 - m1**2)


def estimate_noise_variance(t: Floats, y: Floats) -> float:
    """Estimate the variance from each value's distance to the line through its neighbors.

    Args:
        t: Increasing grid positions, shape (readings,).
        y: The readings, shape (readings,).
    """
    a = (t[2:] - t[1:-1]) / (t[2:] - t[:-2])
    squares = (a * y[:-2] + (1 - a) * y[2:] - y[1:-1]) ** 2 / (1 + a**2 + (1 - a) ** 2)
    is_interior = _compute_taper(t, t[1:-1]) > 0
    return float(squares[is_interior].mean() if is_interior.any() else squares.mean())


def estimate_global_bandwidth(t: Floats, y: Floats) -> float:
    """Return the bandwidth in grid steps that minimizes the estimated integrated squared error.

    Args:
        t: Increasing grid positions, shape (readings,).
        y: The readings, shape (readings,).
    """
    n, edges, (minimum, maximum) = len(t), _compute_edges(t), _get_bandwidth_range(t)
    noise_variance, grid = estimate_noise_variance(t, y), _build_grid(t)
    variance = n * noise_variance * np.sum(_compute_taper(t, t) * np.diff(edges) ** 2)
    weights = _compute_taper(t, grid) * (grid[1] - grid[0])
    bandwidth = 2 * minimum
    for _ in range(PLUG_IN_ITERATIONS):
        pilot = min(max(1.1 * n ** (2 / 35) * bandwidth, 3 * minimum), maximum)
        roughness = weights @ _estimate_curvature(edges, y, grid, pilot) ** 2
        bandwidth = float(np.clip(_optimize_bandwidth(variance, n * roughness), minimum, maximum))
    return bandwidth


def estimate_local_bandwidths(t: Floats, y: Floats) -> Floats:
    """Return a bandwidth in grid steps for each reading, narrower where the curvature is high.

    Args:
        t: Increasing grid positions, shape (readings,).
        y: The readings, shape (readings,).
    """
    n, edges, (minimum, maximum) = len(t), _compute_edges(t), _get_bandwidth_range(t)
    bandwidth, grid = estimate_global_bandwidth(t, y), _build_grid(t)
    pilot = min(max(0.86 * n ** (4 / 45) * bandwidth, 3 * minimum), maximum)
    curvatures = _estimate_curvature(edges, y, grid, pilot) ** 2
    roughness = _average_locally(grid, curvatures, t, 1.4 * n ** (2 / 35) * bandwidth)
    variance = _average_locally(t, n * estimate_noise_variance(t, y) * np.diff(edges), t, bandwidth)
    return np.asarray(np.clip(_optimize_bandwidth(variance, n * roughness), minimum, maximum))


def _optimize_bandwidth(variance: Floats | float, roughness: Floats | float) -> Floats:
    """Return the asymptotically optimal bandwidth of the Epanechnikov kernel."""
    return np.asarray((15 * variance / np.maximum(roughness, 1e-200)) ** 0.2)


def _compute_edges(t: Floats) -> Floats:
    """Return the boundaries of the cells around the readings, shape (readings + 1,)."""
    first, last = 1.5 * t[0] - t[1] / 2, 1.5 * t[-1] - t[-2] / 2
    return np.concatenate([[first], (t[1:] + t[:-1]) / 2, [last]])


def _get_bandwidth_range(t: Floats) -> tuple[float, float]:
    span = float(np.ptp(_compute_edges(t)))
    return 0.6 * span / len(t), span / 2


def _build_grid(t: Floats) -> Floats:
    month_count = max(round(len(t) / READINGS_PER_MONTH), 1)
    return np.linspace(t[0], t[-1], GRID_POINTS_PER_MONTH * month_count)


def _compute_taper(t: Floats, points: Floats) -> Floats:
    """Return weights that are 1 in the interior and fall smoothly to 0 towards both ends."""
    half_span = INTERIOR_SHARE * np.ptp(_compute_edges(t)) / 2
    q = np.clip((half_span - np.abs(points - (t[0] + t[-1]) / 2)) / (2 * half_span / 13), 0, 1)
    return np.asarray(q**3 * (10 - 15 * q + 6 * q**2))


def _estimate_curvature(edges: Floats, y: Floats, points: Floats, bandwidth: float) -> Floats:
    interior_points = np.clip(points, edges[0] + bandwidth, edges[-1] - bandwidth)
    widths = np.full(len(points), bandwidth)
    primitive = np.asarray(SECOND_DERIVATIVE.integ().coef, dtype=float)
    return _convolve_cells(edges, y, interior_points, widths, primitive) / bandwidth**2


def _average_locally(t: Floats, y: Floats, points: Floats, bandwidth: float) -> Floats:
    """Return a weighted mean, which unlike `smooth_values` cannot turn negative at an end."""
    edges, widths = _compute_edges(t), np.full(len(points), bandwidth)
    total = _convolve_cells(edges, y, points, widths, _MOMENTS[0])
    return total / _convolve_cells(edges, np.ones(len(t)), points, widths, _MOMENTS[0])


@compile_kernel()
def _convolve_cells(
    edges: Floats, y: Floats, points: Floats, widths: Floats, primitive: Floats
) -> Floats:
    """Sum each cell's y times the kernel's integral over it.

    `primitive` holds the polynomial coefficients of the kernel's antiderivative.
    """
    result = np.zeros(len(points))
    for k in range(len(points)):
        first = max(np.searchsorted(edges, points[k] - widths[k]) - 1, 0)
        last = min(np.searchsorted(edges, points[k] + widths[k]), len(y))
        previous = 0.0
        for i in range(first, last + 1):
            u, integral = min(max((edges[i] - points[k]) / widths[k], -1.0), 1.0), 0.0
            for coefficient in primitive[::-1]:
                integral = integral * u + coefficient
            if i > first:
                result[k] += y[i - 1] * (integral - previous)
            previous = integral
    return result
