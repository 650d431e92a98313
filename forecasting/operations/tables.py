"""Pipeline stage 9: the rows that one feeder's forecast adds to each result table."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields
from typing import Any

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.covariates import TEMPERATURE
from forecasting.core.peaks import find_daily_peaks
from forecasting.core.snapshot import Snapshot
from forecasting.models.protocols import get_regressions
from forecasting.operations.limits.limit import Limit, build_schedules
from forecasting.operations.limits.problems import find_unit_mismatches
from forecasting.operations.limits.tables import (
    OVERLOAD_ACTUAL_COLUMNS,
    add_overload_actuals,
    build_overload_tables,
)
from forecasting.operations.outcome import ForecastOutcome
from forecasting.operations.settings import RunOptions
from forecasting.predictive.forecast import FeederForecast
from forecasting.predictive.quantiles import QuantileCurves
from forecasting.screening.snapshot import Anomaly
from forecasting.storage.records import CURVE_LEVELS

type Rows = dict[str, Any]
"""Arrays of equal length, or scalars, by column. Times are in nanoseconds since 1970 UTC. Plain
arrays are cheap to send back from a worker."""

type Tables = dict[str, Rows]

FAN_LEVELS = {"p05": 0.05, "p25": 0.25, "p50": 0.5, "p75": 0.75, "p95": 0.95}
REJECTED_LIMITS = "rejected_limits"  # An intermediate table, merged into `limit_problems`.
CURVE_TABLE = "curve"  # An intermediate table, from which a backtest is scored.

TABLE_COLUMNS = {
    "quantiles": ("time", "quantile", "load"),
    "peak_size": ("day", "quantile", "load"),
    "export_peak": ("day", "quantile", "load"),
    "peak_time": ("time", "probability"),
    "explanation": ("time", "median", "calendar", "weather", "recent_load"),
    "faults": tuple(field.name for field in fields(Anomaly)),
    "fan": ("time", *FAN_LEVELS, "recent", "temperature"),
    "peak_fan": ("day", *FAN_LEVELS, *(f"export_{name}" for name in FAN_LEVELS)),
}
"""The tables that a run has even when they are empty, and their columns after `feeder`."""

ACTUAL_COLUMNS = {
    "fan": ("actual", "pit", "peaked"),
    "peak_fan": ("actual",),
    **OVERLOAD_ACTUAL_COLUMNS,
}
"""The columns that `add_actuals` adds."""


def build_tables(
    outcome: ForecastOutcome, paths: Floats | None, limits: Sequence[Limit], options: RunOptions
) -> Tables:
    """Return the rows of `outcome`, by table. Without a forecast there is only a status row.

    Args:
        outcome: One feeder's result for one request.
        paths: Its scenarios, shape (scenarios, intervals).
        limits: All of the feeder's limits.
        options: The quantile levels and the confidence.
    """
    tables = {"status": build_status_row(outcome)}
    forecast, snapshot, day = outcome.forecast, outcome.snapshot, outcome.request.day
    if forecast is None or snapshot is None:
        return tables
    times, levels = forecast.times.as_unit("ns").asi8, options.quantiles
    quantiles, fan = _compute_quantiles(forecast.marginals, levels)
    peak_quantiles, peak_fan = _compute_quantiles(forecast.peak_size, levels)
    export_quantiles, export_fan = _compute_quantiles(forecast.export_peak, levels)
    remaining = forecast.remaining
    tables["quantiles"] = {
        "time": times[remaining].repeat(len(levels)),
        "quantile": np.tile(levels, len(times[remaining])),
        "load": quantiles[remaining].ravel(),
    }
    for name, load in (("peak_size", peak_quantiles), ("export_peak", export_quantiles)):
        tables[name] = {"day": day, "quantile": np.array(levels), "load": load[0]}
    tables["peak_time"] = {"time": times, "probability": forecast.peak_time}
    tables["fan"] = {"time": times, **fan, "recent": _select_recent_load(snapshot)}
    if (temperature := snapshot.covariates.get(TEMPERATURE.name)) is not None:
        tables["fan"]["temperature"] = temperature[-1, snapshot.target_slots]
    export_fan = {f"export_{name}": load for name, load in export_fan.items()}
    tables["peak_fan"] = {"day": day, **peak_fan, **export_fan}
    if forecast.components:
        columns = {"time": times, "median": fan["p50"], **forecast.components}
        tables["explanation"] = {name: values[remaining] for name, values in columns.items()}
    tables |= _build_limit_tables(outcome, forecast, snapshot, limits, options.confidence)
    if paths is not None:
        tables["paths"] = {
            "scenario": np.arange(1, len(paths) + 1).repeat(len(times)),
            "time": np.tile(times, len(paths)),
            "load": paths.ravel(),
        }
    return tables


def add_actuals(tables: Tables, forecast: FeederForecast, actual: Floats) -> None:
    """Add the `actual` load, shape (intervals,), to the `tables` of `forecast`, in place.

    Columns about the whole day are NaN if the day is incomplete. Intervals that had ended by the
    issue time have no actual load, so that they are not scored.
    """
    (peak,), (peak_index,) = find_daily_peaks(actual[None])
    is_peak = np.where(peak_index < 0, np.nan, np.arange(len(actual)) == peak_index)
    scored = np.where(np.arange(len(actual)) < forecast.elapsed_count, np.nan, actual)
    tables["fan"].update(actual=scored, pit=forecast.marginals.cdf(scored), peaked=is_peak)
    tables["peak_fan"].update(actual=peak)
    curve = forecast.marginals.quantile(CURVE_LEVELS)
    tables[CURVE_TABLE] = {"time": tables["fan"]["time"], "quantiles": curve}
    add_overload_actuals(tables, forecast.times, actual)


def build_fault_rows(anomalies: Iterable[Anomaly]) -> Rows:
    """Return the `faults` table from the `anomalies` of successive requests, without duplicates.

    A fault grows at its end as days pass, and loses its start as it leaves the history.
    """
    by_start = {(anomaly.start, anomaly.kind): anomaly for anomaly in anomalies}
    by_end = {(a.end, a.kind): a for _, a in sorted(by_start.items(), reverse=True)}
    columns = zip(*map(astuple, sorted(by_end.values())), strict=True)
    return dict(zip(TABLE_COLUMNS["faults"], map(np.array, columns), strict=True))


def _build_limit_tables(
    outcome: ForecastOutcome,
    forecast: FeederForecast,
    snapshot: Snapshot,
    limits: Sequence[Limit],
    confidence: float,
) -> Tables:
    """A schedule that includes a limit of implausible unit is rejected, and gets no probability."""
    accepted, rejected = [], {}
    for schedule in build_schedules(limits, forecast.times):
        if mismatches := find_unit_mismatches(schedule.sources, snapshot):
            rejected[schedule.direction] = next(iter(mismatches.values()))
        else:
            accepted.append(schedule)
    tables = dict(build_overload_tables(forecast, accepted, snapshot, confidence))
    if rows := tables.get("overload"):
        rows["warning"] = np.strings.strip(rows["warning"] + f" {outcome.coverage_warning}")
    if rejected:
        tables[REJECTED_LIMITS] = {
            "day": outcome.request.day,
            "direction": np.array(list(rejected)),
            "warning": np.array(list(rejected.values())),
        }
    return tables


def _compute_quantiles(
    curves: QuantileCurves, levels: Sequence[float]
) -> tuple[Floats, dict[str, Floats]]:
    """Return the quantiles at `levels`, and those at `FAN_LEVELS` by column name."""
    quantiles = curves.quantile([*levels, *FAN_LEVELS.values()])
    fan = dict(zip(FAN_LEVELS, quantiles[:, len(levels) :].T, strict=True))
    return quantiles[:, : len(levels)], fan


def build_status_row(outcome: ForecastOutcome) -> Rows:
    """Return the row of `outcome` in the status table."""
    model = outcome.model
    regressions = get_regressions(model.forecaster) if model else {}
    return {
        "day": outcome.request.day,
        "issued_at": outcome.request.issue_time,
        "last_reading": outcome.last_reading,
        "model": model.settings.model if model else "none",
        "family": next((fit.family for fit in regressions.values()), ""),
        "fallback": outcome.fallback,
        "reason": outcome.reason,
        "fitted_for": model.day if model else None,
        "chaotic": bool(outcome.forecast and outcome.forecast.is_chaotic),
    }


def _select_recent_load(snapshot: Snapshot) -> Floats | float:
    """Return the load in each target interval's slot during the 24 hours before the cutoff."""
    stop, slot_count = snapshot.cutoff_cell, snapshot.slot_count
    if stop < slot_count:
        return np.nan
    last_day = snapshot.load.ravel()[stop - slot_count : stop]
    return np.roll(last_day, stop % slot_count)[snapshot.target_slots]
