"""Skill against a reference forecast, and its block-bootstrap confidence interval."""

import numpy as np
from numpy.typing import ArrayLike

from forecasting.core.arrays import Floats, Ints

BLOCK_DAYS = 7  # A week, so that each block contains every weekday.
MIN_BLOCK_COUNT, DRAW_COUNT = 3, 1000  # Heuristic values.


def compute_skill(score: ArrayLike, reference: ArrayLike) -> Floats:
    """Return 1 - score / reference: 0 for equal scores and 1 for a perfect forecast.

    Args:
        score: A non-negative score, in any shape.
        reference: The reference forecast's score, broadcastable to `score`. 0 gives NaN.
    """
    reference = np.asarray(reference, float)
    return np.asarray(1 - np.asarray(score, float) / np.where(reference > 0, reference, np.nan))


def sample_block_indices(day_count: int, block_days: int, draw_count: int, seed: int = 0) -> Ints:
    """Return the days that a circular block bootstrap draws, in order, shape (draws, days).

    Args:
        day_count: The number of consecutive days in the sample and in each resample.
        block_days: The length of a block.
        draw_count: The number of resamples.
        seed: Of the random generator.
    """
    shape = draw_count, -(-day_count // block_days), 1
    starts = np.random.default_rng(seed).integers(day_count, size=shape)
    return (starts + np.arange(block_days)).reshape(draw_count, -1)[:, :day_count] % day_count


def sample_block_counts(day_count: int, block_days: int, draw_count: int, seed: int = 0) -> Ints:
    """Return how often `sample_block_indices`, with the same arguments, draws each day."""
    days = sample_block_indices(day_count, block_days, draw_count, seed)
    cells = days + day_count * np.arange(draw_count)[:, None]
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)


def estimate_skill(
    score: ArrayLike, reference: ArrayLike, *, confidence: float = 0.9
) -> tuple[float, float, float]:
    """Return the mean skill over series, and the lower and upper bound of its interval.

    Blocks of days are resampled jointly for all series, because errors are autocorrelated and the
    weather is shared. With fewer than `MIN_BLOCK_COUNT` blocks of scored days, the bounds are NaN.

    Args:
        score: The total of each consecutive day, shape (days,) or (days, series).
        reference: The same for the reference. A day counts only where neither is NaN.
        confidence: The probability that the interval is meant to cover.
    """
    pair = np.stack([np.asarray(score, float), np.asarray(reference, float)])
    pair = pair.reshape(2, pair.shape[1], -1)
    pair = np.where(np.isnan(pair).any(axis=0), 0, pair)
    day_count = pair.shape[1]

    def compute_mean_skill(day_weights: Ints) -> Floats:
        skills = np.ma.masked_invalid(compute_skill(*(day_weights @ pair)))
        return np.asarray(skills.mean(axis=1).filled(np.nan))

    estimate = float(compute_mean_skill(np.ones((1, day_count), np.int64))[0])
    if np.isnan(estimate) or np.count_nonzero(pair[1].any(axis=1)) < MIN_BLOCK_COUNT * BLOCK_DAYS:
        return estimate, np.nan, np.nan
    draws = compute_mean_skill(sample_block_counts(day_count, BLOCK_DAYS, DRAW_COUNT))
    lower, upper = np.nanquantile(draws, [(1 - confidence) / 2, (1 + confidence) / 2])
    return estimate, float(lower), float(upper)
