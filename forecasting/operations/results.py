"""The result of a forecast or a backtest, assembled from each feeder's rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.results import Result
from forecasting.operations.config import RunConfig
from forecasting.operations.limits.limit import Limits
from forecasting.operations.limits.problems import list_limit_problems
from forecasting.operations.limits.tables import OVERLOAD_TABLE_COLUMNS
from forecasting.operations.limits.units import format_load_units
from forecasting.operations.network.topology import Network, span_days
from forecasting.operations.outcome import NO_FORECAST, ForecastOutcome
from forecasting.operations.tables import (
    ACTUAL_COLUMNS,
    REJECTED_LIMITS,
    TABLE_COLUMNS,
    Rows,
    Tables,
    build_fault_rows,
)
from forecasting.screening.snapshot import Anomaly

REPORT_ONLY_TABLES = ("fan", "peak_fan", "previous_issue")

_TIME_COLUMNS = ("time", "issued_at", "last_reading", "window_start", "window_end", "start", "end")


@dataclass(kw_only=True)
class FeederResult:
    """One feeder's part of a run, which grows with each request.

    Attributes:
        tables: For each request, its rows by table.
        anomalies: Those that any request found, in order.
        fit_count: The number of models fitted.
        store_error: Why the store failed, if it did.
    """

    name: str
    tables: list[Tables] = field(default_factory=list)
    anomalies: dict[Anomaly, None] = field(default_factory=dict)
    fit_count: int = 0
    store_error: str = ""

    def add_request(self, tables: Tables, outcome: ForecastOutcome) -> None:
        """Add the `tables` of the next request, and the anomalies of its `outcome`."""
        self.tables.append(tables)
        self.anomalies |= dict.fromkeys(outcome.anomalies)

    def list_rows(self) -> Iterator[tuple[str, Rows]]:
        """Yield each table's name and rows, with the faults and any `store_error` as a reason."""
        for tables in self.tables:
            for name, rows in tables.items():
                if name == "status" and self.store_error:
                    message = f"Made without the store, and not archived: {self.store_error}."
                    rows = rows | {"reason": f"{rows['reason']} {message}".strip()}
                yield name, rows
        if self.anomalies:
            yield "faults", build_fault_rows(self.anomalies)


@dataclass(frozen=True, kw_only=True, repr=False)
class Forecasts(Result):
    """Long tables of forecasts. Load is in the data's unit.

    With `horizon_days` above 1, each table also has `horizon`: days from the issue to the day.

    Attributes:
        quantiles: feeder, time, quantile, load.
        peak_size: feeder, day, quantile, load.
        export_peak: The same for the day's highest export, which is minus its lowest load.
        peak_time: feeder, time, probability.
        explanation: feeder, time, median, and its parts: calendar, weather, recent_load and, with
            drivers, `drivers`.
        faults: feeder, start, end, kind, readings, detail.
        fan: feeder, time, p05, p25, p50, p75, p95, the `recent` load at that time of day, the
            temperature and, in a backtest, the `actual` load, its `pit` and whether the day
            `peaked` then.
        peak_fan: feeder, day, p05, p25, p50, p75, p95, the same for export as export_p05 and so
            on and, in a backtest, the `actual` peak.
        status: feeder, day, issued_at, last_reading, model, family, fallback, reason, fitted_for,
            chaotic, weather.
        paths: On request: feeder, scenario, time, load.
        overload: With limits: feeder, day, direction, rating, limit, unit, probability,
            window_start, window_end, expected_energy, median_peak, peak_percent, peak_excess,
            warning and, in a backtest, `passed`.
        overload_intervals: With limits: feeder, time, direction, rating, limit, probability and, in
            a backtest, `passed`.
        overload_windows: With limits: feeder, day, direction, rating, start, end, probability,
            power, energy, unit and, in a backtest, actual_power and actual_energy.
        limit_problems: With limits: feeder, problem.
        network: With a network, its rows that apply on a forecast day: feeder, parent, share,
            valid_from and valid_to. A bound is NaT unless it falls within those days.
        previous_issue: With a store that has one; see `read_previous_issue`.
        effects: In a backtest, each term of the last fit; see `build_effect_rows`.
        config: The options that the run used.
        fits: The number of models that it fitted.
        unsaved: The number of feeders for which the store failed.
        stale_days: If the day defaulted to one that has already ended, how many days ago it was.
        units: The symbol of the load's unit, by feeder; empty where it is unknown.
    """

    quantiles: pd.DataFrame
    peak_size: pd.DataFrame
    export_peak: pd.DataFrame
    peak_time: pd.DataFrame
    explanation: pd.DataFrame
    faults: pd.DataFrame
    fan: pd.DataFrame
    peak_fan: pd.DataFrame
    status: pd.DataFrame
    config: RunConfig
    fits: int
    unsaved: int
    stale_days: int = 0
    units: Mapping[str, str] = frozendict()

    @property
    def observed_weather(self) -> bool:
        """Whether any feeder's weather has no issue times, which makes a backtest optimistic."""
        return bool((self.status["weather"] == "observed").any())

    @property
    def counts(self) -> dict[str, int]:
        """The numbers of feeders, days and fits, and of feeder-days by outcome."""
        fallback = self.status["fallback"]
        missing_count, full_count = (
            int((fallback == NO_FORECAST).sum()),
            int((fallback == "").sum()),
        )
        return {
            "feeders": self.status["feeder"].nunique(),
            "days": self.status["day"].nunique(),
            "forecasts": len(fallback) - missing_count,
            "fallbacks": len(fallback) - missing_count - full_count,
            "missing": missing_count,
            "fits": self.fits,
            "unsaved": self.unsaved,
        }

    @property
    def attention(self) -> pd.DataFrame:
        """The status rows that have a reason: missing forecasts, then fallbacks, then the rest."""
        rows = self.status[self.status["reason"] != ""]
        priority = np.select([rows["fallback"] == NO_FORECAST, rows["fallback"] != ""], [0, 1], 2)
        return rows.iloc[priority.argsort(kind="stable")]

    @property
    def ok(self) -> bool:
        """Whether nothing is missing or unsaved, and at most `max_fallback_share` fell back."""
        counts = self.counts
        is_complete = not (counts["missing"] or self.unsaved)
        fallback_share = counts["fallbacks"] / len(self.status)
        return is_complete and fallback_share <= self.config.run.max_fallback_share


def collect_results(
    results: Sequence[FeederResult],
    config: RunConfig,
    stated_units: Mapping[str, str],
    limits: Limits | None,
    network: Network | None,
    *,
    include_actuals: bool = False,
) -> Forecasts:
    """Concatenate the rows of `results` in order. The other arguments are those of the run."""
    columns = TABLE_COLUMNS if limits is None else TABLE_COLUMNS | OVERLOAD_TABLE_COLUMNS
    if include_actuals:
        columns = {name: (*names, *ACTUAL_COLUMNS.get(name, ())) for name, names in columns.items()}
    parts: dict[str, list[Rows]] = defaultdict(list, {name: [] for name in columns})
    for result in results:
        for name, rows in result.list_rows():
            parts[name].append({"feeder": result.name, **rows})
    tables = {
        name: _concatenate_rows(rows, columns.get(name, ()), config.zone)
        for name, rows in parts.items()
    }
    if config.reading.drivers:
        # A feeder's model may lack the drivers, which then add nothing.
        explanation = tables["explanation"]
        effects = explanation.pop("drivers").fillna(0.0) if "drivers" in explanation else 0.0
        explanation.insert(explanation.columns.get_loc("recent_load"), "drivers", effects)
    if limits is not None:
        status, rejected = tables["status"], tables.pop(REJECTED_LIMITS, pd.DataFrame())
        issued = status[status["fallback"] != NO_FORECAST]
        tables["limit_problems"] = list_limit_problems(
            limits, set(status["feeder"]), issued, tables["overload"], rejected
        )
    if network is not None:
        days = tables["status"]["day"]
        period = span_days(days.min(), days.max(), config.zone)
        tables["network"] = network.tabulate_links(period, config.zone)
    return Forecasts.from_tables(
        tables,
        config=config,
        fits=sum(result.fit_count for result in results),
        unsaved=sum(bool(result.store_error) for result in results),
        units=format_load_units(stated_units, config.run.load_unit, limits),
    )


def _concatenate_rows(
    parts: list[Rows], required_columns: Sequence[str], zone: str
) -> pd.DataFrame:
    row_counts = [
        next((len(value) for value in rows.values() if isinstance(value, np.ndarray)), 1)
        for rows in parts
    ]
    names = dict.fromkeys(["feeder", *required_columns, *(*rows for rows in parts)])
    table = pd.DataFrame(
        {
            name: _concatenate_column([rows.get(name) for rows in parts], row_counts)
            for name in names
        },
        copy=False,
    )
    for name in table.columns.intersection(_TIME_COLUMNS):
        table[name] = pd.to_datetime(table[name], utc=True).dt.tz_convert(zone)
    return table


def _concatenate_column(values: list[Any], row_counts: list[int]) -> Any:
    if any(isinstance(value, np.ndarray) for value in values):
        values = [np.nan if value is None else value for value in values]
        return np.concatenate(list(map(np.broadcast_to, values, row_counts, strict=True)))
    return pd.Series(values).array.repeat(row_counts)
