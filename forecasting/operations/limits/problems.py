"""Checks of the limits against the load's feeders and scale."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from forecasting.core.snapshot import Snapshot
from forecasting.operations.limits.limit import Limit, Limits

MAX_SCALE_RATIO, MAX_EXPORT_SCALE_RATIO = 30, 300
"""A limit this many times above or below the year's highest load probably has another unit: 30 is
about the square root of 1,000. An export limit can legitimately be far lower."""

SCALE_CHECK_DAYS = 366


def find_highest_load(snapshot: Snapshot) -> float:
    """Return the largest absolute load of the last `SCALE_CHECK_DAYS`; 0 without a reading."""
    return float(np.nanmax(np.abs(snapshot.load[-SCALE_CHECK_DAYS:]), initial=0))


def check_scale(limit: Limit, snapshot: Snapshot) -> str:
    """Return a warning if `limit` is implausible for the load, or else an empty string."""
    highest = find_highest_load(snapshot)
    is_export = limit.direction == "export"
    lower = highest / (MAX_EXPORT_SCALE_RATIO if is_export else MAX_SCALE_RATIO)
    if (
        not highest
        or (is_export and not limit.size)
        or lower < limit.size < highest * MAX_SCALE_RATIO
    ):
        return ""
    return (
        f"The {limit.direction} limit is {limit.size:g}, but the greatest load is {highest:.4g}. "
        "Are they in the same unit?"
    )


def find_unit_mismatches(limits: Sequence[Limit], snapshot: Snapshot) -> dict[Limit, str]:
    """Return, with the reason, those `limits` that are far from the load and of unverified unit.

    A limit of zero is the same in every unit.
    """
    return {
        limit: f"{warning} No probability is given unless both state their unit."
        for limit in limits
        if limit.size and not limit.unit_verified and (warning := check_scale(limit, snapshot))
    }


def list_limit_problems(
    limits: Limits,
    feeders: Collection[str],
    issued: pd.DataFrame,
    overload: pd.DataFrame,
    rejected: pd.DataFrame,
) -> pd.DataFrame:
    """List feeders without a limit, limits on the wrong scale, and limits without a feeder.

    Args:
        limits: By feeder name.
        feeders: The names in the load.
        issued: The feeder and day of each forecast that was made.
        overload: The overload table.
        rejected: The limits that got no probability: feeder, day, direction and warning.

    Returns:
        The columns feeder and problem.
    """
    if len(rejected):
        overload = pd.concat([overload[rejected.columns], rejected]) if len(overload) else rejected
    unmatched = [name for name in limits if name not in feeders]
    similar_names = {_normalize_name(name): name for name in unmatched}
    days = issued[["feeder", "day"]].drop_duplicates()
    has_limit = pd.MultiIndex.from_frame(days).isin(
        pd.MultiIndex.from_frame(overload[days.columns])
    )
    problems = []
    for feeder, day in days[~has_limit].drop_duplicates("feeder").itertuples(index=False):
        problem = f"No limit is valid on {day}." if feeder in limits else "No limit."
        if (similar_name := similar_names.get(_normalize_name(feeder))) is not None:
            problem += f" The limits have the similar name {similar_name!r}."
        problems.append((feeder, problem))
    warned = overload[overload["warning"] != ""].drop_duplicates(["feeder", "direction"])
    problems += zip(warned["feeder"], warned["warning"], strict=True)
    problems += [(name, "The load has no such feeder.") for name in unmatched]
    return pd.DataFrame(problems, columns=["feeder", "problem"])


def _normalize_name(name: str) -> str:
    """Remove the case, punctuation and leading zeros that spreadsheets and typists change."""
    return "".join(filter(str.isalnum, name.casefold())).lstrip("0")
