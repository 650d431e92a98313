"""Runs of consecutive true values in a mask."""

import numpy as np

from forecasting.core.arrays import Bools, Ints


def find_runs(mask: Bools) -> tuple[Ints, Ints]:
    """Locate the maximal runs of true values.

    Args:
        mask: Shape (n,).

    Returns:
        The start and the exclusive stop index of each run, both of shape (runs,).
    """
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]
