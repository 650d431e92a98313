"""The standardised errors: empirical in the body, generalised Pareto in the tails."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import exprel, ndtr

from forecasting.core.arrays import Floats
from forecasting.predictive.quantiles import NORMAL_SCORE_GRID, interpolate_rows

TAIL_SCORE = 2.0  # The normal score at which each tail begins: 2.3% lies beyond.
BODY_SCORES = np.linspace(-TAIL_SCORE, TAIL_SCORE, 17)
BODY_MEDIAN_INDEX = len(BODY_SCORES) // 2
LOAD_RANKS, RANK_BANDWIDTH = np.linspace(0, 1, 9), 0.08

POOLED_HOURS = 150
"""The errors of each slot or load level are pooled with this many hours' worth of all errors."""

# The tails' prior is lognormal in the Pareto scale and normal in its shape.
PRIOR_TAIL_SCALE, PRIOR_TAIL_LOG_SCALE_SD = 0.3, 0.5
PRIOR_TAIL_SHAPE, PRIOR_TAIL_SHAPE_SD = 0.15, 0.1
TAIL_SCALE_GRID, TAIL_SHAPE_GRID = np.geomspace(0.05, 3, 30), np.linspace(0.001, 0.5, 14)
EXTREME_RUN_HOURS = 2  # Extremes come in runs of about this length, which count once.


@dataclass(frozen=True, kw_only=True)
class ErrorDistribution:
    """Quantiles of the standardised error, averaged over two conditioning variables.

    Attributes:
        slot_quantiles: At `BODY_SCORES` for each clock slot, shape (slots, scores).
        load_levels: Predicted loads, in the load's unit, shape (levels,).
        level_quantiles: At `BODY_SCORES` for each of `load_levels`, shape (levels, scores).
        tail_parameters: The Pareto scale and shape of the lower and the upper tail, shape (2, 2).
            The scale's unit is the distance from the median to the start of that tail.
    """

    slot_quantiles: Floats
    load_levels: Floats
    level_quantiles: Floats
    tail_parameters: Floats

    def compute_quantiles(self, location: Floats) -> Floats:
        """Return error quantiles at `NORMAL_SCORE_GRID`, shape (*location.shape, grid points).

        Args:
            location: The predicted load, with slots on the last axis.
        """
        grid = NORMAL_SCORE_GRID
        body = self.compute_body_quantiles(location).reshape(-1, len(BODY_SCORES))
        quantiles = interpolate_rows(grid.clip(-TAIL_SCORE, TAIL_SCORE), BODY_SCORES, body)
        log_odds = np.log(ndtr(-TAIL_SCORE) / ndtr(-np.abs(grid))).clip(0)
        tails = zip(self.tail_parameters, (0, -1), (grid < 0, grid > 0), strict=True)
        for (scale, shape), edge_index, side_mask in tails:
            excess = scale * log_odds * exprel(shape * log_odds) * side_mask
            quantiles += np.outer(body[:, edge_index] - body[:, BODY_MEDIAN_INDEX], excess)
        return quantiles.reshape(*location.shape, -1)

    def compute_body_quantiles(self, location: Floats) -> Floats:
        """Return error quantiles at `BODY_SCORES`, shape (*location.shape, scores)."""
        levels = location.clip(self.load_levels[0], self.load_levels[-1]).ravel()
        by_level = interpolate_rows(levels, self.load_levels, self.level_quantiles.T)
        return (self.slot_quantiles + by_level.T.reshape(*location.shape, -1)) / 2


def fit_error_distribution(errors: Floats, location: Floats, weights: Floats) -> ErrorDistribution:
    """Fit to standardised `errors` at the predicted loads `location`, each (days, slots)."""
    mask, slot_count = weights > 0, errors.shape[1]
    hours = np.broadcast_to(np.arange(slot_count) * 24 / slot_count, errors.shape)
    order = np.argsort(errors[mask])
    sorted_errors, sorted_locations, sorted_weights, sorted_hours = (
        array[mask][order] for array in (errors, location, weights, hours)
    )
    ranks = sorted_locations.argsort().argsort() / len(order)
    pooled_weight = POOLED_HOURS * slot_count / 24 / len(order)

    def estimate_quantiles(distance: Floats) -> Floats:
        mass = sorted_weights * (np.exp(-0.5 * distance**2) + pooled_weight)
        midpoints = mass.cumsum() - mass / 2
        return np.asarray(np.interp(ndtr(BODY_SCORES) * mass.sum(), midpoints, sorted_errors))

    whole_hours = np.arange(0, 25, 1.0)
    hourly = np.array([estimate_quantiles((sorted_hours - h + 12) % 24 - 12) for h in whole_hours])
    by_level = [estimate_quantiles((ranks - rank) / RANK_BANDWIDTH) for rank in LOAD_RANKS]
    distribution = ErrorDistribution(
        slot_quantiles=interpolate_rows(hours[0], whole_hours, hourly.T).T,
        load_levels=np.quantile(sorted_locations, LOAD_RANKS),
        level_quantiles=np.array(by_level),
        tail_parameters=np.empty((0, 2)),
    )
    body = distribution.compute_body_quantiles(location)[mask]
    median = body[:, BODY_MEDIAN_INDEX]
    with np.errstate(divide="ignore", invalid="ignore"):
        excesses = [(errors[mask] - body[:, i]) / (body[:, i] - median) for i in (0, -1)]
    tails = [_fit_tail(e[np.isfinite(e) & (e > 0)], 24 / slot_count) for e in excesses]
    return replace(distribution, tail_parameters=np.array(tails))


def _fit_tail(excesses: Floats, slot_hours: float) -> tuple[float, float]:
    """Return the maximum a posteriori Pareto scale and shape, by grid search."""
    scale, shape = np.meshgrid(TAIL_SCALE_GRID, TAIL_SHAPE_GRID)
    log_terms = np.log1p(np.multiply.outer(shape / scale, excesses)).sum(axis=-1)
    log_likelihood = -np.log(scale) * len(excesses) - (1 + 1 / shape) * log_terms
    log_prior = -0.5 * (np.log(scale / PRIOR_TAIL_SCALE) / PRIOR_TAIL_LOG_SCALE_SD) ** 2
    log_prior -= 0.5 * ((shape - PRIOR_TAIL_SHAPE) / PRIOR_TAIL_SHAPE_SD) ** 2
    best = np.argmax(log_likelihood * slot_hours / EXTREME_RUN_HOURS + log_prior)
    return float(scale.flat[best]), float(shape.flat[best])
