"""Encode fan charts compactly enough to embed thousands in a page. `fan.js` draws them."""

from typing import Any

import numpy as np
import pandas as pd

from forecasting.operations.limits.limit import DIRECTION_SIGNS
from forecasting.operations.tables import FAN_LEVELS

type FanChart = dict[str, Any]

MAX_CODE = 999  # Loads are quantized to three digits, which is finer than a chart's pixels.
MISSING_CODE = -1
MIN_CARD_COUNT, MAX_CARD_COUNT = 100, 1000


def count_cards(flagged_count: int) -> int:
    """Return how many feeders of a ranking get a card, if its first `flagged_count` need one."""
    return min(max(flagged_count, MIN_CARD_COUNT), MAX_CARD_COUNT)


def build_fan_charts(fan: pd.DataFrame, *line_columns: str) -> dict[str, FanChart]:
    """Return each feeder's chart, by name.

    Args:
        fan: Rows of feeder, time, the columns of `FAN_LEVELS`, and optionally the `probability`
            that the peak is in the interval, and the `temperature`.
        line_columns: Further columns of load to draw.

    Returns:
        For each feeder: `start` in seconds since 1970; the interval in `minutes`; `series`, the
        codes of the quantiles and then of the lines, where load = `low` + `unit` * code; with
        probabilities, `timing` in thousandths; and any `temperature`, with None in its gaps.
    """
    if fan.empty:
        return {}
    all_loads = fan[[*FAN_LEVELS, *line_columns]].to_numpy(float).T
    probabilities = fan["probability"].to_numpy() if "probability" in fan else None
    temperatures = np.asarray(fan.get("temperature", np.full(len(fan), np.nan)), float).round(1)
    seconds = _to_seconds(fan["time"])
    charts = {}
    for feeder, rows in fan.groupby("feeder", sort=False).indices.items():
        loads = all_loads[:, rows]
        low, high = float(np.nanmin(loads)), float(np.nanmax(loads))
        unit = ((high - low) or abs(high) or 1) / MAX_CODE
        minutes = (seconds[rows] - seconds[rows[0]]) // 60
        interval_minutes = int(np.gcd.reduce(minutes)) or 1
        indices = minutes // interval_minutes  # They skip the days that have no forecast.
        codes = np.full((len(loads), indices[-1] + 1), MISSING_CODE)
        codes[:, indices] = np.nan_to_num(np.rint((loads - low) / unit), nan=MISSING_CODE)
        charts[feeder] = {
            "start": int(seconds[rows[0]]),
            "minutes": interval_minutes,
            "low": low,
            "unit": unit,
            "series": codes.tolist(),
        }
        if probabilities is not None:
            thousandths = np.bincount(indices, 1000 * probabilities[rows])
            charts[feeder]["timing"] = thousandths.round().astype(int).tolist()
        if np.isfinite(temperatures[rows]).any():
            values = np.full(indices[-1] + 1, None)
            values[indices] = np.where(np.isnan(temperatures[rows]), None, temperatures[rows])
            charts[feeder]["temperature"] = values.tolist()
    return charts


def add_limits(charts: dict[str, FanChart], intervals: pd.DataFrame) -> None:
    """Add the key `limits`: a [start, end, load, rating] for each run of a constant limit.

    Times are in seconds since 1970, and export limits are negative.

    Args:
        charts: By feeder; modified in place.
        intervals: Rows of `overload_intervals`, for feeders and times that are in `charts`.
    """
    if intervals.empty:
        return
    rows = intervals.sort_values(["feeder", "direction", "rating", "time"])
    starts = _to_seconds(rows["time"])
    ends = starts + 60 * rows["feeder"].map(lambda name: charts[name]["minutes"]).to_numpy()
    labels = rows[["feeder", "direction", "rating", "limit"]]
    is_first = (labels != labels.shift()).any(axis=1).to_numpy() | (starts != np.roll(ends, 1))
    runs = zip(
        labels[is_first].to_numpy(), starts[is_first], ends[np.roll(is_first, -1)], strict=True
    )
    for (feeder, direction, rating, limit), start, end in runs:
        run = [int(start), int(end), DIRECTION_SIGNS[direction] * limit, rating]
        charts[feeder].setdefault("limits", []).append(run)


def _to_seconds(times: pd.Series) -> np.ndarray:
    return np.asarray(times.dt.as_unit("s").astype("int64"))
