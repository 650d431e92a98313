"""The tables of a comparison's Diebold-Mariano tests and model confidence sets."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests

from forecasting.scores.significance import (
    compute_confidence_set_p_values,
    run_diebold_mariano_tests,
)

CONFIDENCE_SET_LEVEL = 0.9  # as for the intervals of skill


def tabulate_significance(losses: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return the tables `diebold_mariano` and `confidence_set`.

    Args:
        losses: By score, a complete table of consecutive days by models.
    """
    builders = {"diebold_mariano": _tabulate_pairs, "confidence_set": _tabulate_confidence_set}
    return {
        name: pd.concat(
            {score: build_table(table) for score, table in losses.items()}, names=["score"]
        ).reset_index(level=0)
        for name, build_table in builders.items()
    }


def _tabulate_pairs(losses: pd.DataFrame) -> pd.DataFrame:
    statistics, p_values = run_diebold_mariano_tests(losses.to_numpy())
    pairs = first, second = np.triu_indices(losses.shape[1], 1)
    means, adjusted = losses.mean().to_numpy(), p_values[pairs]
    if len(adjusted) and np.isfinite(adjusted).all():
        adjusted = multipletests(adjusted, method="holm")[1]
    return pd.DataFrame(
        {
            "model": losses.columns[first],
            "against": losses.columns[second],
            "days": len(losses),
            "difference": means[first] - means[second],
            "statistic": statistics[pairs],
            "p_value": p_values[pairs],
            "p_holm": adjusted,
        }
    )


def _tabulate_confidence_set(losses: pd.DataFrame) -> pd.DataFrame:
    p_values = pd.Series(compute_confidence_set_p_values(losses.to_numpy()))
    included = (p_values >= 1 - CONFIDENCE_SET_LEVEL).astype("boolean")
    return pd.DataFrame(
        {
            "model": losses.columns,
            "days": len(losses),
            "loss": losses.mean().to_numpy(),
            "p_value": p_values,
            "included": included.mask(p_values.isna()),
        }
    )
