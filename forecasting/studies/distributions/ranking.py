"""Rank families by a score, with intervals, and decide which are tied with the best."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from forecasting.core.arrays import Floats

GAIC_TIE_MARGIN = 2.0  # The conventional threshold for a difference in AIC.
NEGLIGIBLE_GAP = 1e-3  # of a mean deviance, or as a fraction of a mean CRPS
BATCH_COUNT = 10


def compute_mean_interval(values: Floats) -> tuple[float, float, float]:
    """Return the mean of the time series `values`, and the bounds of its 95% interval.

    The method of batch means allows for autocorrelation.
    """
    mean = float(values.mean())
    if not np.isfinite(mean):
        return mean, mean, mean
    batch_means = _compute_batch_means(values)
    margin = _compute_margin(batch_means - batch_means.mean())
    return mean, mean - margin, mean + margin


def rank_by_gaic(gaic: Mapping[str, float]) -> pd.DataFrame:
    """Return `score`, `behind`, `rank` and `tied` by family, best first."""
    ranking = _rank_scores(gaic)
    return ranking.assign(tied=ranking["behind"] <= GAIC_TIE_MARGIN)


def rank_by_mean(scores: Mapping[str, Floats], *, has_units: bool) -> pd.DataFrame:
    """Rank as `rank_by_gaic` does, and add the interval `behind_lower` to `behind_upper`.

    A family is tied if its gap to the best is negligible or not significant, and every family
    ranked above it is tied.

    Args:
        scores: Each family's score in the same consecutive rows.
        has_units: Whether `NEGLIGIBLE_GAP` is relative to the best score.
    """
    ranking = _rank_scores({family: float(values.mean()) for family, values in scores.items()})
    gaps = [scores[family] - scores[ranking.index[0]] for family in ranking.index]
    bounds = np.reshape([compute_mean_interval(gap)[1:] for gap in gaps], (-1, 2))
    ranking[["behind_lower", "behind_upper"]] = bounds
    negligible = NEGLIGIBLE_GAP * (ranking["score"].min() if has_units else 1)
    is_close = [gap.mean() <= max(negligible, _compute_tie_margin(gap)) for gap in gaps]
    return ranking.assign(tied=np.logical_and.accumulate(np.array(is_close, bool)))


def _rank_scores(scores: Mapping[str, float]) -> pd.DataFrame:
    score = pd.Series(scores, dtype=float).sort_values(kind="stable")
    rank = score.rank(method="min").astype("Int64")
    return pd.DataFrame({"score": score, "behind": score - score.min(), "rank": rank})


def _compute_tie_margin(gaps: Floats) -> float:
    """Return the interval's margin, or that of the better half of the batches if it is smaller.

    One disastrous batch widens the interval by more than it raises the mean, so the interval
    alone would never reject an erratic family.
    """
    batch_means = _compute_batch_means(gaps)
    reflected = np.sqrt(2) * (batch_means - np.median(batch_means)).clip(max=0)
    return min(_compute_margin(batch_means - batch_means.mean()), _compute_margin(reflected))


def _compute_batch_means(values: Floats) -> Floats:
    return np.array([part.mean() for part in np.array_split(values, min(BATCH_COUNT, len(values)))])


def _compute_margin(deviations: Floats) -> float:
    df = len(deviations) - 1
    return float(stdtrit(df, 0.975) * np.sqrt(np.mean(deviations**2) / df))
