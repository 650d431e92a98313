"""Read, validate and align forecasts that were made by other software."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.errors import InputError
from forecasting.core.options import expand_home
from forecasting.core.series import FeederSeries
from forecasting.evaluation.comparison.predictions import BacktestPredictions
from forecasting.io.fleet import Fleet
from forecasting.io.settings import ReadOptions
from forecasting.io.sources.dispatch import ArrowStream, Source
from forecasting.io.tables import read_table
from forecasting.operations.outcome import NO_FORECAST
from forecasting.scores.metrics import SCORING_LEVELS
from forecasting.screening.comparability import Mismatch, find_forecast_mismatch, has_overlap
from forecasting.screening.meter import take_readings

type ExternalSources = Source | Mapping[str, Source]

ENERGY_TOLERANCE = 0.2  # Heuristic: the relative difference from the mean energy of an interval.
LEVEL_DECIMALS = 6  # Levels from different files must compare equal despite rounding error.


@dataclass(frozen=True, kw_only=True)
class ExternalForecasts:
    """The external forecasts of a comparison.

    Attributes:
        tables: By model, then by feeder: a row for each time and a column for each of `levels`.
        levels: The quantile levels that all tables share. Every model is scored on these, so that
            no tail is extrapolated.
    """

    tables: dict[str, dict[str, pd.DataFrame]]
    levels: Floats


def read_external_forecasts(
    sources: ExternalSources | None, options: ReadOptions, fleet: Fleet
) -> ExternalForecasts:
    """Read and validate forecasts. A table with only the median is a deterministic forecast.

    Args:
        sources: Tables of time, load, and optionally feeder, quantile and model. Without a model
            column, the dictionary key or the file name is the model's name.
        options: How the load was read. Naive times are in the load file's time zone.
        fleet: The feeders whose load was forecast.

    Raises:
        InputError: A table is malformed, or differs from the load in unit, sign or clock.
    """
    by_model: dict[str, pd.DataFrame] = {}
    for name, source in _name_sources(sources):
        for model, rows in _read_rows(name, source, options, fleet).groupby("model", sort=False):
            if model in by_model:
                raise InputError(f"Two sets of forecasts are called {model!r}. Rename one.")
            by_model[model] = _pivot_levels(model, rows, fleet)
    level_sets = [table.columns.to_numpy() for table in by_model.values() if table.shape[1] > 1]
    levels = reduce(np.intersect1d, level_sets) if level_sets else SCORING_LEVELS
    tables = {}
    for model, table in by_model.items():
        table = table[levels] if table.shape[1] > 1 else table[[0.5] * len(levels)]
        tables[model] = {name: rows.droplevel(0) for name, rows in table.groupby(level=0)}
    _require_comparable(tables, fleet)
    return ExternalForecasts(tables=tables, levels=levels)


def align_external_forecasts(
    model: str,
    table: pd.DataFrame | None,
    series_by_day: Sequence[FeederSeries],
    days: Sequence[date],
    levels: Floats,
) -> BacktestPredictions:
    """Return one feeder's external forecasts on the intervals of each forecast day.

    Args:
        model: The name for error messages.
        table: Times by `levels`; None if the model omits this feeder.
        series_by_day: The feeder at the resolution of each day's forecast.
        days: The forecast days.
        levels: The quantile levels, shape (levels,).

    Raises:
        InputError: `table` has another resolution than the load.
    """
    if table is None:
        table = pd.DataFrame(index=series_by_day[0].times[:0], columns=levels, dtype=float)
    days_by_series, quantiles, status_rows = defaultdict(list), [], []
    for series, day in zip(series_by_day, days, strict=True):
        days_by_series[series].append(day)
        quantiles.append(table.reindex(series.get_day_times(day)).to_numpy())
        if np.isnan(quantiles[-1]).all():
            reason = "The table has no forecast for this day."
            status_rows.append({"day": day, "fallback": NO_FORECAST, "reason": reason})
    for series, series_days in days_by_series.items():
        times = table.index.to_series()
        times = times[times.dt.tz_convert(series.zone).dt.date.isin(series_days)]
        minutes = times.diff().min() / pd.Timedelta(minutes=1)
        if len(times) > 1 and minutes != series.interval_minutes:
            raise InputError(
                f"The forecasts {model!r} of {series.name} come every {minutes:g} minutes, and its "
                f"load every {series.interval_minutes}. --resolution can average the load."
            )
    return BacktestPredictions(quantiles=quantiles, status_rows=status_rows)


def _name_sources(sources: ExternalSources | None) -> Sequence[tuple[str, Source]]:
    if isinstance(sources, ArrowStream):
        return [("forecasts", sources)]
    if isinstance(sources, Mapping):
        return list(sources.items())
    paths = [sources] if isinstance(sources, str | Path) else sources
    return [] if paths is None else [(expand_home(path).stem, path) for path in paths]


def _read_rows(name: str, source: Source, options: ReadOptions, fleet: Fleet) -> pd.DataFrame:
    """Return the rows that have a load, with defaults for the optional columns."""
    defaults = {"model": name, "quantile": 0.5}
    if len(fleet.feeders) == 1:
        defaults["feeder"] = fleet.feeders[0].name
    table = read_table(
        source,
        options,
        text=["feeder", "model"],
        numbers=["quantile", "load"],
        times=["time"],
        optional=list(defaults),
        zone=options.file_timezone or fleet.zone,
        others=False,
    )
    table = table.assign(**{key: value for key, value in defaults.items() if key not in table})
    table = table.assign(time=table["time"].dt.tz_convert(fleet.zone)).dropna(subset="load")
    if table.empty:
        raise InputError(f"The forecasts {name!r} hold no load.")
    for column in ("time", "feeder", "model", "quantile"):
        if (table[column].isna() | table[column].isin([""])).any():
            raise InputError(f"The forecasts {name!r} have a load with no {column}.")
    return table.assign(quantile=table["quantile"].round(LEVEL_DECIMALS))


def _pivot_levels(model: str, rows: pd.DataFrame, fleet: Fleet) -> pd.DataFrame:
    """Validate one model's `rows`, and return them as (feeder, time) by quantile level."""

    def build_error(problem: str, invalid: pd.DataFrame | None = None) -> InputError:
        location = "" if invalid is None else " for {feeder} at {time}".format(**invalid.iloc[0])
        return InputError(f"The forecasts {model!r} {problem}{location}.")

    if len(invalid := rows[~rows["quantile"].between(0, 1, inclusive="neither")]):
        level = invalid["quantile"].iloc[0]
        raise build_error(f"have the quantile {level:g}, not between 0 and 1,", invalid)
    if len(invalid := rows[rows.duplicated(["feeder", "time", "quantile"])]):
        raise build_error("have the same quantile twice", invalid)
    if len(invalid := rows[np.isinf(rows["load"])]):
        raise build_error("are infinite", invalid)
    if not rows["feeder"].isin([feeder.name for feeder in fleet.feeders]).any():
        raise build_error(f"name no feeder of the load; their first is {rows['feeder'].iloc[0]!r}")
    table = rows.pivot(index=["feeder", "time"], columns="quantile", values="load")
    if 0.5 not in table:
        raise build_error("have no median, quantile 0.5")
    if len(invalid := table[table.isna().any(axis=1)]):
        raise build_error("lack some of their quantiles", invalid.index.to_frame())
    return table


def _require_comparable(tables: Mapping[str, Mapping[str, pd.DataFrame]], fleet: Fleet) -> None:
    """Raise InputError if a model's forecasts differ from the load in unit, sign or clock.

    A poor forecast of one feeder can resemble a clock offset or an energy, so those mismatches
    count only if most feeders have one.
    """
    results: dict[str, dict[str, Mismatch | None]] = {model: {} for model in tables}
    for feeder in fleet.feeders:
        if not (models := [model for model in tables if feeder.name in tables[model]]):
            continue
        # The column of the median is repeated in a deterministic forecast.
        medians = [tables[model][feeder.name][[0.5]].iloc[:, 0] for model in models]
        try:
            series_list = feeder.read_history().list_series([m.index[0] for m in medians])
        except InputError:
            continue  # The comparison lists this feeder in its status table.
        for model, median, series in zip(models, medians, series_list, strict=True):
            results[model][feeder.name] = _find_mismatch(median, series)
    for model, by_feeder in results.items():
        mismatches = {name: mismatch for name, mismatch in by_feeder.items() if mismatch}
        for name, mismatch in mismatches.items():
            if mismatch.kind in ("unit", "sign") or 2 * len(mismatches) > len(by_feeder):
                raise InputError(
                    f"The forecasts {model!r} are not comparable with the load of {name}: its "
                    f"readings {mismatch.description}. Give the forecasts as mean power, with the "
                    "unit, sign and time zone of the load, stamped at interval starts."
                )


def _find_mismatch(median: pd.Series, series: FeederSeries) -> Mismatch | None:
    """Compare the forecasts that lie on the grid of `series`; later ones may be finer."""
    times = pd.DatetimeIndex(median.index).as_unit("ns").asi8
    indices, offsets = np.divmod(times - series.start.value, series.interval_nanoseconds)
    indices, values = indices[offsets == 0], median.to_numpy()[offsets == 0]
    if not has_overlap(values, series.load, indices):
        return None
    mismatch = find_forecast_mismatch(values, series.load, indices, series.interval_minutes)
    if mismatch is None or mismatch.kind != "scale":
        return mismatch
    # Energy differs from power by the interval's hours, in the previous week too; a transfer of
    # load does not.
    previous_week = indices.min() - 1 - np.arange(7 * series.slots_per_day)
    for load in (take_readings(series.load, indices), take_readings(series.load, previous_week)):
        energy = pd.Series(load).abs().mean() * series.interval_minutes / 60
        if abs(np.abs(values).mean() - energy) > ENERGY_TOLERANCE * energy:
            return None
    return mismatch
