"""Method I of Čampulová et al.: limits on the residuals, within segments of constant variance."""

from itertools import pairwise

import numpy as np
from scipy import stats
from scipy.special import boxcox
from statsmodels.stats.stattools import medcouple

from forecasting.core.arrays import Floats, Ints
from forecasting.core.jit import compile_kernel
from forecasting.quality.outliers.scores import OutlierScores
from forecasting.quality.settings import LimitRule

SIGNIFICANCE_LEVEL = 0.05
MAX_MEDCOUPLE_SAMPLE = 1500  # The medcouple's memory is quadratic in the sample size.

# As in the authors' R package, envoutliers 1.1.0.
PELT_PENALTY = 5  # Times the log of the number of readings.
MIN_SEGMENT_LENGTH = 15  # A shorter segment is always merged.
MIN_UNTESTED_LENGTH = 30  # A shorter segment is merged unless Levene's test rejects.
MIN_CHEBYSHEV_FACTOR = 2.5

# The asymptotic distribution of the medcouple and the left and right medcouples under normality.
_MEDCOUPLE_MEANS = np.array([0, 0.199, 0.199])
_MEDCOUPLE_COVARIANCE = [[1.25, 0.323, -0.323], [0.323, 2.62, -0.0123], [-0.323, -0.0123, 2.62]]


def detect_segment_outliers(
    values: Floats, smoothed: Floats, rule: LimitRule = "auto"
) -> OutlierScores:
    """Score the residuals against limits for each segment of constant variance.

    Args:
        values: The readings, shape (readings,).
        smoothed: Their kernel regression, shape (readings,).
        rule: With "auto", Grubbs's test if every segment is normal, raw or after a Box-Cox
            transform, and otherwise Chebyshev's inequality.
    """
    residuals = values - smoothed
    starts = merge_short_segments(residuals, find_variance_changes(residuals))
    segments = np.split(residuals, starts)
    samples, is_normal = segments, rule != "chebyshev" and all(map(is_normal_sample, segments))
    if rule != "chebyshev" and not is_normal:
        samples = [_apply_box_cox(segment) for segment in segments]
        is_normal = all(map(is_normal_sample, samples))
    if rule == "chebyshev" or (rule == "auto" and not is_normal):
        limits = [np.array([-1, 1]) * select_chebyshev_factor(r) * r.std(ddof=1) for r in segments]
    else:
        compute_limits = compute_normal_limits if rule == "normal" else compute_grubbs_limits
        pairs = zip(samples, segments, strict=True)
        limits = [_invert_limits(compute_limits(x), x, r) for x, r in pairs]
    lower, upper = np.repeat(limits, [len(segment) for segment in segments], axis=0).T
    return OutlierScores.from_limits(values, smoothed, smoothed + lower, smoothed + upper)


def find_variance_changes(residuals: Floats) -> Ints:
    """Return the start index of each segment but the first, by PELT.

    Args:
        residuals: Shape (readings,).
    """
    squares = np.concatenate([[0], np.cumsum((residuals - residuals.mean()) ** 2)])
    previous = _run_pelt(squares, PELT_PENALTY * np.log(len(residuals)))
    starts = [previous[-1]]
    while starts[-1]:
        starts.append(previous[starts[-1]])
    return np.array(starts[:-1][::-1], dtype=np.int64)


@compile_kernel()
def _run_pelt(squares: Floats, penalty: float) -> Ints:
    """Return, for each stop, the start of the last segment in the optimal partition up to it."""
    n = len(squares) - 1
    floor = 1e-11 * squares[-1] / n + 1e-300
    min_costs, previous = np.full(n + 1, -penalty), np.zeros(n + 1, dtype=np.int64)
    starts, costs, count = np.zeros(n + 1, dtype=np.int64), np.empty(n + 1), 1
    for stop in range(2, n + 1):
        for k in range(count):
            size = stop - starts[k]
            variance = max((squares[stop] - squares[starts[k]]) / size, floor)
            costs[k] = min_costs[starts[k]] + size * np.log(variance)
        best_index = np.argmin(costs[:count])
        min_costs[stop], previous[stop] = costs[best_index] + penalty, starts[best_index]
        kept_count = 0
        for k in range(count):
            if costs[k] <= min_costs[stop]:
                starts[kept_count], kept_count = starts[k], kept_count + 1
        starts[kept_count], count = stop - 1, kept_count + (stop > 2)
    return previous


def merge_short_segments(residuals: Floats, starts: Ints) -> list[int]:
    """Return the start indices that remain after merging short segments with a neighbor.

    Args:
        residuals: Shape (readings,).
        starts: The result of `find_variance_changes`.
    """

    def should_merge(segment: Floats, neighbor: Floats) -> bool:
        if len(segment) < MIN_SEGMENT_LENGTH or len(segment) >= MIN_UNTESTED_LENGTH:
            return len(segment) < MIN_SEGMENT_LENGTH
        p_value = stats.levene(segment, neighbor, center="median").pvalue if np.ptp(segment) else 1
        return not p_value <= SIGNIFICANCE_LEVEL  # An undefined p-value also merges.

    edges = [0]
    for start, stop in pairwise([*starts, len(residuals)]):
        if not should_merge(residuals[start:stop], residuals[edges[-1] : start]):
            edges.append(int(start))
    if len(edges) > 1 and should_merge(*np.split(residuals, edges[1:3])[:2]):
        del edges[1]
    return edges[1:]


def compute_normality_statistic(x: Floats) -> float:
    """Return Brys, Hubert and Struyf's robust statistic, chi-squared(3) under normality.

    Args:
        x: The sample, shape (n,).
    """
    ordered = np.sort(x)[:: -(-len(x) // MAX_MEDCOUPLE_SAMPLE)]
    median = np.median(ordered)
    halves = (-ordered[ordered < median], ordered[ordered > median])
    if min(map(len, halves)) < 2:
        return np.inf
    medcouples = [medcouple(part, use_fast=False) for part in (ordered, *halves)]
    distance = np.array(medcouples) - _MEDCOUPLE_MEANS
    return float(len(x) * distance @ np.linalg.solve(_MEDCOUPLE_COVARIANCE, distance))


def is_normal_sample(x: Floats) -> bool:
    """Test normality by the medcouples, at `SIGNIFICANCE_LEVEL`.

    Args:
        x: The sample, shape (n,).
    """
    return bool(compute_normality_statistic(x) <= stats.chi2.isf(SIGNIFICANCE_LEVEL, 3))


def compute_grubbs_limits(x: Floats) -> Floats:
    """Return the two limits outside which Grubbs's iterated two-sided test removes values.

    Args:
        x: The sample, shape (n,).
    """
    sample, bounds = np.sort(x), np.array([-np.inf, np.inf])
    while True:
        n, mean = len(sample), sample.mean()
        t = stats.t.isf(SIGNIFICANCE_LEVEL / (2 * n), n - 2)
        margin = (n - 1) / np.sqrt(n) * t / np.sqrt(n - 2 + t**2) * sample.std(ddof=1)
        is_high = sample[-1] - mean > mean - sample[0]
        if n <= 3 or not np.ptp(sample) or abs(sample[-1 if is_high else 0] - mean) <= margin:
            return np.asarray(np.clip([mean - margin, mean + margin], *bounds))
        bounds[int(is_high)] = sample[-2:].mean() if is_high else sample[:2].mean()
        sample = sample[:-1] if is_high else sample[1:]


def compute_normal_limits(x: Floats) -> Floats:
    """Return two normal limits, at the level up to 5% that best separates isolated values.

    Args:
        x: The sample, shape (n,).
    """
    mean, std = x.mean(), x.std(ddof=1) or 1.0
    z_scores = np.abs(x - mean) / std
    min_level = min(2 * stats.norm.sf(z_scores.max()), SIGNIFICANCE_LEVEL)
    levels = np.linspace(SIGNIFICANCE_LEVEL, min_level, 101)
    factor = _select_limit(x, z_scores, stats.norm.isf(levels / 2))
    return np.asarray(mean + np.array([-1, 1]) * factor * std)


def select_chebyshev_factor(residuals: Floats) -> float:
    """Return the L of algorithm A1: the multiple of the standard deviation that isolates outliers.

    Args:
        residuals: One segment, shape (n,).
    """
    z_scores = np.abs(residuals) / (residuals.std(ddof=1) or 1.0)
    factors = np.linspace(MIN_CHEBYSHEV_FACTOR, max(z_scores.max(), MIN_CHEBYSHEV_FACTOR), 101)
    return _select_limit(residuals, z_scores, factors)


def _select_limit(x: Floats, z_scores: Floats, limits: Floats) -> float:
    """Return the limit preceding the largest increase in the widest gap between inliers."""
    order = np.argsort(x)
    x, z_scores = x[order], z_scores[order]
    gaps = [np.diff(x[z_scores <= limit * (1 + 1e-12)]).max(initial=0) for limit in limits]
    return float(limits[np.argmax(np.diff(gaps))])


def _apply_box_cox(x: Floats) -> Floats:
    """Apply the Box-Cox transform with the highest likelihood about a linear trend."""
    if not np.ptp(x):
        return x
    if x.min() <= 0.1:
        x = x + 1.1 * max(abs(x.min()), 0.1)
    # Dividing by the geometric mean makes the sums of squares comparable.
    candidates = boxcox(x[:, None] / stats.gmean(x), np.linspace(-2, 2, 41))
    squares = np.polyfit(np.arange(len(x)), candidates, 1, full=True)[1]
    return np.asarray(candidates[:, np.argmin(squares)])


def _invert_limits(limits: Floats, transformed: Floats, raw: Floats) -> Floats:
    """Convert limits on a monotone transform of `raw` to limits that flag the same values."""
    x, y = np.sort(transformed), np.sort(raw)
    slope = np.ptp(y) / (np.ptp(x) or 1.0)
    return np.asarray(np.interp(limits, x, y) + slope * (limits - np.clip(limits, x[0], x[-1])))
