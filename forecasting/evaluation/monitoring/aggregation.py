"""Assemble the score tables of `score` and `backtest` from each feeder's rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools
from forecasting.evaluation.monitoring.detection import detect_degradation, detect_drift
from forecasting.evaluation.monitoring.scoring import FeederScores
from forecasting.operations.outcome import NO_FORECAST
from forecasting.scores.skill import compute_skill

SERIES_COLUMNS = ["feeder", "horizon", "issue_time"]
DRIFT_DAYS = 7  # A detection sets `drift` in `scores` for this long, so a weekly run sees it.

_MEAN_COLUMNS = ["crps", "mae", "bias", "cover50", "cover90"]
_KEY_COLUMNS = ["feeder", "day", "horizon", "issue_time"]
_DAILY_VALUES = [*_MEAN_COLUMNS, "naive_mae", "peak_error", "level", "width90"]
_TABLE_COLUMNS = frozendict(
    daily=[*_KEY_COLUMNS, "fallback", "readings", *_DAILY_VALUES],
    alarms=[*_KEY_COLUMNS, "direction", "rating", "limit", "probability", "highest", "happened"],
    problems=["feeder", "problem"],
)


def build_score_tables(
    results: Sequence[FeederScores], alarm_probability: float
) -> dict[str, pd.DataFrame]:
    """Return the tables scores, daily, alarms and problems, by name.

    Args:
        results: One for each feeder, with its rows in order of day.
        alarm_probability: The lowest probability of an overload that counts as an alarm.
    """
    daily, alarms, problems = (
        pd.DataFrame([*getattr(result, name) for result in results], columns=columns)
        for name, columns in _TABLE_COLUMNS.items()
    )
    daily = daily.astype({"readings": int} | dict.fromkeys(_DAILY_VALUES, float))
    alarms = alarms.astype({"probability": float, "happened": bool})
    alarms["alarm"] = alarms["probability"] >= alarm_probability
    daily["drift"], trends = _detect_trends(daily)
    scores = pd.concat([_aggregate_days(daily, alarms).reset_index(), trends], axis=1)
    return {"scores": scores, "daily": daily, "alarms": alarms, "problems": problems}


def summarize_scores(scores: pd.DataFrame) -> dict[str, float]:
    """Return means and totals over the rows of the `scores` table. `drift` counts feeders."""
    count_columns = ["missing", "overloads", "missed_overloads", "false_alarms", "getting_worse"]
    return {
        "feeders": scores["feeder"].nunique(),
        **scores[["cover50", "cover90", "skill", "fallback_share"]].mean().to_dict(),
        **scores[count_columns].sum().to_dict(),
        "drift": scores.loc[scores["drift"], "feeder"].nunique(),
    }


def _aggregate_days(daily: pd.DataFrame, alarms: pd.DataFrame) -> pd.DataFrame:
    """Return the means and counts of each series. A day's weight is its number of readings."""
    is_missing = daily["fallback"] == NO_FORECAST
    weighted = daily[[*_MEAN_COLUMNS, "naive_mae"]].mul(daily["readings"], axis=0)
    weighted = weighted.assign(
        paired_mae=weighted["mae"].where(daily["naive_mae"].notna()),
        readings=daily["readings"],
        days=daily["readings"] > 0,
        issued=~is_missing,
        fallbacks=(daily["fallback"] != "") & ~is_missing,
        missing=is_missing,
    )
    keys = [daily[name] for name in SERIES_COLUMNS]
    totals = weighted.groupby(keys).sum()
    scores = totals[_MEAN_COLUMNS].div(totals["readings"], axis=0)
    scores.insert(0, "days", totals["days"])
    scores["peak_mae"] = daily["peak_error"].abs().groupby(keys).mean()
    scores["peak_bias"] = daily["peak_error"].groupby(keys).mean()
    scores["skill"] = compute_skill(totals["paired_mae"], totals["naive_mae"])
    scores["fallback_share"] = totals["fallbacks"] / totals["issued"]
    scores["missing"] = totals["missing"]
    masks = {
        "overloads": alarms["happened"],
        "missed_overloads": alarms["happened"] & ~alarms["alarm"],
        "false_alarms": ~alarms["happened"] & alarms["alarm"],
    }
    for name, mask in masks.items():
        counts = alarms[mask].groupby(SERIES_COLUMNS).size()
        scores[name] = counts.reindex(scores.index, fill_value=0)
    return scores


def _detect_trends(daily: pd.DataFrame) -> tuple[Bools, pd.DataFrame]:
    """Return whether drift is detected on each row of `daily`, and a row for each sorted series."""
    is_drift, rows = np.zeros(len(daily), bool), []
    relative = daily[["bias", "width90"]].div(daily["level"], axis=0).to_numpy()
    # A few readings, as on the day of the export, do not measure a day's bias.
    most_readings = daily.groupby(SERIES_COLUMNS)["readings"].transform("max")
    is_usable = np.asarray((daily["level"] > 0) & (2 * daily["readings"] >= most_readings))
    days, crps = daily["day"].to_numpy(), daily["crps"].to_numpy()
    for _, indices in sorted(daily.groupby(SERIES_COLUMNS).indices.items()):
        usable = indices[is_usable[indices]]
        flagged = usable[detect_drift(*relative[usable].T)]
        is_drift[flagged] = True
        last_drift = days[flagged[-1]] if len(flagged) else None
        is_recent = last_drift is not None and (days[usable[-1]] - last_drift).days < DRIFT_DAYS
        rows.append((*detect_degradation(crps[indices]), is_recent, last_drift))
    trends = pd.DataFrame(rows, columns=["error_growth", "getting_worse", "drift", "last_drift"])
    return is_drift, trends.astype({"getting_worse": bool, "drift": bool})
