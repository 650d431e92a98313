"""Give a sample of paths a prescribed distribution of its daily extremes."""

import numpy as np
from scipy.special import ndtri

from forecasting.core.arrays import Floats
from forecasting.predictive.quantiles import QuantileCurves

TAPER_RATIO = 1.5
"""A change of a path's maximum tapers to zero over this multiple of its size. Above 1, the order
of the path's values is kept; a small ratio disturbs the marginals least."""

MARGINAL_ROUNDS = 2  # On substation feeders, these halve the disturbance; further ones gain little.


def match_extremes(paths: Floats, peak: QuantileCurves, trough: QuantileCurves) -> Floats:
    """Return `paths` with the prescribed extremes, and with nearly the same marginals.

    Each path's maximum and minimum move to the quantile of their rank. Alternating this with the
    restoration of each interval's values by rank shifts the change into the copula.

    Args:
        paths: Shape (scenarios, intervals), with at least several hundred scenarios.
        peak: The distribution of the maximum, in one row. It has priority in a nearly flat path.
        trough: The distribution of the minimum, in one row.
    """
    scores = ndtri((np.arange(len(paths)) + 0.5) / len(paths))
    maxima, negated_minima = peak.convert_to_load(scores)[0], -trough.convert_to_load(-scores)[0]
    sorted_values = np.sort(paths, axis=0)
    for round_index in range(MARGINAL_ROUNDS + 1):
        if round_index:
            np.put_along_axis(paths, paths.argsort(axis=0), sorted_values, axis=0)
        paths = _match_maxima(-_match_maxima(-paths, negated_minima), maxima)
    return paths


def _match_maxima(paths: Floats, sorted_targets: Floats) -> Floats:
    maxima, changes = paths.max(axis=1), np.empty(len(paths))
    order = maxima.argsort(kind="stable")
    changes[order] = sorted_targets - maxima[order]
    sizes = np.abs(changes)[:, None] - (maxima[:, None] - paths) / TAPER_RATIO
    return np.asarray(paths + np.sign(changes)[:, None] * sizes.clip(0))
