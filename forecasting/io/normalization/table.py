"""The normalization of parsed load to one table of mean power, positive for demand."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.cells import format_cell
from forecasting.io.normalization.intervals import infer_interval_lengths
from forecasting.io.normalization.merging import (
    format_origins,
    merge_rows,
    merge_units,
    name_feeders,
)
from forecasting.io.normalization.netting import EXPORT_COLUMN, net_channels
from forecasting.io.normalization.registers import detect_register_errors, mark_registers
from forecasting.io.normalization.resampling import (
    average_finer_readings,
    average_irregular_samples,
    difference_registers,
)
from forecasting.io.normalization.zones import localize_times
from forecasting.io.raw import format_names
from forecasting.io.rows import CHANNEL_COLUMN, EXPORT_SIGN, SourceRows
from forecasting.io.settings import ReadOptions

MAX_NEGATIVE_FRACTION = 0.99  # Of the nonzero readings. The remainder may be meter faults.


@dataclass(frozen=True, kw_only=True)
class SourceSummary:
    """How one source was read, by its headers, its values and the options.

    Attributes:
        stamps: "start", "end", "start (assumed)", or "instant" for a register's readings.
        readings: The kinds of its readings, such as "power" or "cumulative, energy".
    """

    stamps: str
    readings: str


@dataclass(frozen=True, kw_only=True, eq=False)
class LoadTable:
    """Normalized load, and what its sources state about each feeder.

    Attributes:
        rows: Columns `feeder`, `time`, `load`, covariates and optionally `issued_at`, sorted by
            feeder and time. A time is an interval start in the local zone, and load is mean power.
            Covariates with an issue time are in separate rows from the load.
        stations: By feeder, the stated weather station.
        units: By feeder, the stated unit in lower case, with energy as power (kwh as kw).
        errors: By feeder, why its load is unusable.
        unused_headers: Of the sources' columns that are neither used nor recognised.
        summaries: One for each source, in order.
    """

    rows: pd.DataFrame
    stations: Mapping[str, str]
    units: Mapping[str, str]
    errors: Mapping[str, str]
    unused_headers: tuple[str, ...]
    summaries: tuple[SourceSummary, ...]

    def get_valid_rows(self) -> pd.DataFrame:
        """Return `rows`, or raise `InputError` if any feeder's load is unusable."""
        if self.errors:
            raise InputError(min(self.errors.values()))
        return self.rows


def normalize_table(
    sources: Iterable[SourceRows], options: ReadOptions, covariate_names: Iterable[str]
) -> LoadTable:
    """Resolve the time zones, units, channels, duplicates, sign and resolution of parsed load.

    Args:
        sources: From `parse_table`, at least one.
        options: What the sources leave ambiguous, and the resolution to average to.
        covariate_names: In the order of the result's columns. Absent ones are skipped.

    Raises:
        InputError: The sources are ambiguous or contradict each other.
    """
    localize = partial(
        localize_times,
        options=options,
        will_resample=bool(options.resolution),
        sets_forecast_day=True,
    )
    named = mark_registers([*sources], options)
    named = name_feeders([_convert_to_power(localize(source), options) for source in named])
    origin, units = format_origins(named), merge_units(named)
    imports, exports = zip(*map(_split_channels, named), strict=True)
    energy_feeders = {*source.list_feeders("energy") for source in named}
    rows = _merge_channel(origin, imports, energy_feeders, options)
    if any(len(source.rows) for source in exports):
        export_rows = _merge_channel(origin, exports, energy_feeders, options)
        export_rows = export_rows.rename(columns={"load": EXPORT_COLUMN})
        rows = net_channels(origin, _merge_frames(origin, [rows, export_rows], options))
    errors = {} if options.readings else detect_register_errors(origin, rows, energy_feeders)
    if len(errors) == len(rows["feeder"].cat.categories):
        raise InputError(min(errors.values()))
    rows = _apply_signs(rows, options)
    errors |= {} if options.sign else detect_sign_errors(origin, rows)
    if options.resolution:
        averaged = average_finer_readings(origin, rows, options.resolution)
        rows = _merge_frames(origin, [averaged], options)
    columns = ("feeder", "time", "load", *covariate_names, "issued_at")
    rows = rows[[name for name in columns if name in rows]]
    return LoadTable(
        rows=rows.assign(time=rows["time"].dt.as_unit("ns")),
        stations={**source.stations for source in named},
        units=units,
        errors=errors,
        unused_headers=tuple(dict.fromkeys([*source.unused_headers for source in named])),
        summaries=tuple(map(_summarize_source, named)),
    )


def detect_sign_errors(origin: str, rows: pd.DataFrame) -> dict[str, str]:
    """Return a message for each feeder whose load is negative throughout: export, or reversed.

    Args:
        origin: The sources' name in messages.
        rows: Columns `feeder` and `load`.

    Raises:
        InputError: Most feeders are negative, which makes every feeder's sign ambiguous.
    """
    feeders, load = rows["feeder"].cat, rows["load"].to_numpy()
    negative_counts, positive_counts = (
        np.bincount(feeders.codes.to_numpy()[mask], minlength=len(feeders.categories))
        for mask in (load < 0, load > 0)
    )
    nonzero_counts = negative_counts + positive_counts
    negative_feeders = feeders.categories[negative_counts > MAX_NEGATIVE_FRACTION * nonzero_counts]

    def format_message(names: Collection[str]) -> str:
        return (
            f"{origin}: the load of {format_names(names)} is negative throughout. Give --sign "
            "as-is if this is real export. If it is demand, give --sign reversed for all the data, "
            "or name the feeders with --reversed-feeders."
        )

    if 2 * len(negative_feeders) > np.count_nonzero(nonzero_counts):
        raise InputError(format_message(negative_feeders))
    return {name: format_message([name]) for name in negative_feeders}


def _summarize_source(source: SourceRows) -> SourceSummary:
    kinds = {source.reading_kinds.get(name, "power") for name in source.feeder_names}
    start = "start" if source.is_interval_start else "start (assumed)"
    return SourceSummary(
        stamps="instant" if kinds == {"cumulative"} else "end" if source.is_interval_end else start,
        readings=", ".join(sorted(kinds)),
    )


def _convert_to_power(source: SourceRows, options: ReadOptions) -> SourceRows:
    """Divide energy readings by the hours in their intervals, so that kWh become kW."""
    if not source.list_feeders("energy", "power or energy"):
        return source
    rows = source.rows
    hours = infer_interval_lengths(source.origin, rows) / np.timedelta64(1, "h")
    # Over an hour, energy and mean power are the same number.
    if (rows["feeder"].isin(source.list_feeders("power or energy")) & (hours != 1)).any():
        raise InputError(
            f"{source.origin}: its headers and units leave open whether a reading is energy, "
            "such as kWh, or power, such as kW. Give --readings energy or --readings power."
        )
    if not (energy_feeders := source.list_feeders("energy")):
        return source
    if options.readings is None:
        log_note(
            "%s: converted each interval's energy to mean power, such as kWh to kW. "
            "If it is power already, give --readings power.",
            source.origin,
        )
    divisors = np.where(rows["feeder"].isin(energy_feeders), hours, 1)
    return replace(source, rows=rows.assign(load=rows["load"] / divisors))


def _split_channels(source: SourceRows) -> tuple[SourceRows, SourceRows]:
    """Return the rows of import, or of net load, and those of export."""
    rows = source.rows
    if CHANNEL_COLUMN not in rows:
        return source, replace(source, rows=rows[:0])
    is_export, rows = rows[CHANNEL_COLUMN] == EXPORT_SIGN, rows.drop(columns=CHANNEL_COLUMN)
    return replace(source, rows=rows[~is_export]), replace(source, rows=rows[is_export])


def _merge_channel(
    origin: str,
    sources: Sequence[SourceRows],
    energy_feeders: Collection[str],
    options: ReadOptions,
) -> pd.DataFrame:
    """Merge `sources`, with their registers and irregular samples as means over intervals."""
    registers, others = [], []
    for source in map(_split_vintages, sources):
        if names := source.list_feeders("cumulative"):
            mask = source.rows["feeder"].isin(names)
            registers.append(replace(source, rows=source.rows[mask]))
            source = replace(source, rows=source.rows[~mask])
        others.append(source)
    if registers:
        powers = difference_registers(origin, merge_rows(registers, options), options.resolution)
        others.append(SourceRows(origin=origin, rows=powers))
    rows = merge_rows(others, options)
    averaged = average_irregular_samples(origin, rows, options.resolution, energy_feeders)
    return rows if averaged is None else _merge_frames(origin, [averaged], options)


def _merge_frames(
    origin: str, frames: Iterable[pd.DataFrame], options: ReadOptions
) -> pd.DataFrame:
    return merge_rows([SourceRows(origin=origin, rows=rows) for rows in frames], options)


def _split_vintages(source: SourceRows) -> SourceRows:
    """Move load out of the rows with an issue time: a time has one reading but many vintages."""
    rows = source.rows
    if "issued_at" not in rows:
        return source
    is_vintage = rows["issued_at"].notna()
    load = rows.loc[is_vintage & rows["load"].notna(), ["feeder", "time", "load"]]
    vintages = rows[is_vintage].drop(columns="load")
    return replace(source, rows=pd.concat([rows[~is_vintage], load, vintages]))


def _apply_signs(rows: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    is_reversed = rows["feeder"].isin(map(format_cell, options.reversed_feeders))
    is_reversed ^= options.sign == "reversed"
    if not is_reversed.any():
        return rows
    return rows.assign(load=rows["load"].mask(is_reversed, 0 - rows["load"]))  # Avoids -0.0.
