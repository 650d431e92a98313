"""The rows that one feeder's forecast adds to the three overload tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats, Ints
from forecasting.core.peaks import find_daily_peaks
from forecasting.core.snapshot import Snapshot
from forecasting.operations.limits.limit import DEFAULT_RATING, LimitSchedule
from forecasting.operations.limits.overload import OverloadRisk, compute_reductions
from forecasting.operations.limits.problems import check_scale
from forecasting.predictive.forecast import FeederForecast

type _Tables = Mapping[str, dict[str, Any]]

OVERLOAD_TABLE_COLUMNS = frozendict(
    overload=(
        "day", "direction", "rating", "limit", "unit", "probability", "window_start", "window_end",
        "expected_energy", "median_peak", "peak_percent", "peak_excess", "warning",
    ),
    overload_intervals=("time", "direction", "rating", "limit", "probability"),
    overload_windows=(
        "day", "direction", "rating", "start", "end", "probability", "power", "energy", "unit",
    ),
)  # fmt: skip
"""The columns after `feeder`."""

OVERLOAD_ACTUAL_COLUMNS = frozendict(
    overload=("passed",),
    overload_intervals=("passed",),
    overload_windows=("actual_power", "actual_energy"),
)
"""The columns that `add_overload_actuals` adds."""


def build_overload_tables(
    forecast: FeederForecast,
    schedules: Sequence[LimitSchedule],
    snapshot: Snapshot,
    confidence: float,
) -> _Tables:
    """Return the tables of `OVERLOAD_TABLE_COLUMNS` that have rows, as arrays by column.

    Args:
        forecast: Its `paths` give the figures that concern several intervals.
        schedules: The limits of its day.
        snapshot: Its input, against which the limits' scale is checked.
        confidence: The probability with which a window's power and energy suffice.
    """
    edges, day = _compute_edges(forecast.times), snapshot.request.day
    records: dict[str, list[dict[str, Any]]] = {name: [] for name in OVERLOAD_TABLE_COLUMNS}
    for schedule in schedules:
        risk = OverloadRisk(forecast, schedule)
        labels = {"direction": schedule.direction, "rating": schedule.rating}
        unit = max(limit.unit for limit in schedule.sources)  # Empty only if all are.
        period = risk.find_likeliest_period()
        start, end = edges[[period.start, period.stop]] if period else [pd.NaT.value] * 2
        records["overload"].append(
            labels
            | {
                "limit": schedule.sizes[risk.likeliest_index],
                "unit": unit,
                "probability": risk.probability,
                "window_start": start,
                "window_end": end,
                "expected_energy": risk.compute_expected_energy(),
                "median_peak": risk.median_peak,
                "peak_percent": risk.compute_peak_percent(),
                "peak_excess": risk.compute_peak_excess(),
                "warning": max(check_scale(limit, snapshot) for limit in schedule.sources),
            }
        )
        records["overload_intervals"] += (
            labels | {"time": time, "limit": size, "probability": probability}
            for time, size, probability in zip(
                edges[:-1], schedule.sizes, risk.interval_probabilities, strict=True
            )
            if size < np.inf
        )
        records["overload_windows"] += (
            labels
            | {
                "start": edges[window.intervals.start],
                "end": edges[window.intervals.stop],
                "probability": window.probability,
                "power": window.power,
                "energy": window.energy,
                "unit": unit,
            }
            for window in risk.list_windows(confidence)
        )
    return {
        name: {
            column: day if column == "day" else np.array([row[column] for row in rows])
            for column in OVERLOAD_TABLE_COLUMNS[name]
        }
        for name, rows in records.items()
        if rows
    }


def add_overload_actuals(tables: _Tables, times: pd.DatetimeIndex, actual: Floats) -> None:
    """Add what happened to one forecast's overload `tables`, in place. Missing load gives NaN.

    Args:
        tables: Of any kind; those of overloads may be absent.
        times: The start of each interval of the day.
        actual: The load, shape (intervals,).
    """
    edges = _compute_edges(times)
    if not (schedules := _restore_schedules(tables, edges[:-1])):
        return
    exceeded = [schedule.is_exceeded(actual) for schedule in schedules]
    tables["overload"]["passed"] = np.where(_is_complete(actual), exceeded, np.nan)
    excess = {(x.direction, x.rating): x.compute_excess(actual) for x in schedules}
    tables["overload_intervals"]["passed"] = np.sign(
        np.concatenate([excess[x.direction, x.rating][x.sizes < np.inf] for x in schedules])
    )
    if rows := tables.get("overload_windows"):
        hours = (times[1] - times[0]) / pd.Timedelta(hours=1)
        starts, stops = edges.searchsorted([rows["start"], rows["end"]])
        windows = zip(rows["direction"], rows["rating"], starts, stops, strict=True)
        rows["actual_power"], rows["actual_energy"] = np.transpose(
            [
                compute_reductions(excess[direction, rating][start:stop], hours)
                for direction, rating, start, stop in windows
            ]
        )


def list_alarms(tables: _Tables, times: Ints, actual: Floats) -> list[dict[str, Any]]:
    """Return each overload probability among one forecast's `tables`, with its outcome if known.

    Args:
        tables: As built, or as archived by any release.
        times: The start of each interval of the day, in nanoseconds since 1970 UTC.
        actual: The load, shape (intervals,); NaN where missing.
    """
    return [
        {
            "direction": schedule.direction,
            "rating": schedule.rating,
            "limit": np.atleast_1d(tables["overload"]["limit"])[row],
            "probability": np.atleast_1d(tables["overload"]["probability"])[row],
            "highest": np.fmax.reduce(schedule.sign * actual[schedule.sizes < np.inf]),
            "happened": schedule.is_exceeded(actual),
        }
        for row, schedule in enumerate(_restore_schedules(tables, times))
        if schedule.is_exceeded(actual) or _is_complete(actual)
    ]


def _is_complete(actual: Floats) -> bool:
    """A longer gap in the readings may hide an overload."""
    return bool(find_daily_peaks(actual[None])[1][0] >= 0)


def _restore_schedules(tables: _Tables, times: Ints) -> list[LimitSchedule]:
    """Return the schedule of each row of `overload`. Format 1 has one unlabelled limit a day."""
    if (overload := tables.get("overload")) is None:
        return []
    directions, ratings, limits = np.broadcast_arrays(
        np.atleast_1d(overload["direction"]),
        overload.get("rating", DEFAULT_RATING),
        overload["limit"],
    )
    schedules = []
    for direction, rating, limit in zip(directions.tolist(), ratings.tolist(), limits, strict=True):
        if rows := tables.get("overload_intervals"):
            mask = (rows["direction"] == direction) & (rows["rating"] == rating)
            sizes = np.full(len(times), np.inf)
            sizes[times.searchsorted(rows["time"][mask])] = rows["limit"][mask]
        else:
            sizes = np.full(len(times), limit, float)
        schedules.append(LimitSchedule(direction=direction, rating=rating, sizes=sizes))
    return schedules


def _compute_edges(times: pd.DatetimeIndex) -> Ints:
    """Return each interval's start and then the last one's end, in nanoseconds since 1970 UTC."""
    starts = times.as_unit("ns").asi8
    return np.append(starts, 2 * starts[-1] - starts[-2])
