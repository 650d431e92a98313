"""The adapter for NEM12, the interval format of AEMO's Meter Data File Format specification.

Each connection point (NMI) becomes a feeder whose load is the net energy that it draws.
"""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
lazy import aemo_mdff_reader

from forecasting.core.arrays import Floats
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.core.settings import MINUTES_PER_DAY
from forecasting.io.raw import MAX_QUOTED_CHARACTERS, RawTable, format_names
from forecasting.io.settings import RESOLUTIONS_MINUTES, TableOptions, get_time_options
from forecasting.io.sources.files import InputFile
from forecasting.io.sources.text import read_lines
from forecasting.io.sources.typed import convert_frame

FIRST_RECORD = re.compile(
    r'^ *"?(?:100"?([,;\t]) *"?NEM1[23]|200"?([,;\t])(?:[^,;\t\n]*\2){6}"?[km]?(?:w|var?)h)\b',
    re.IGNORECASE | re.MULTILINE,
)
"""Finds a 100 record, or a 200 record, with which some distributors' downloads start."""

MARKET_ZONE = timezone(timedelta(hours=10))  # Australian Eastern Standard Time, all year.

# The sign of each first letter of an NMI suffix, in order of preference: master meters, their
# average with check meters, net streams and check meters. AEMO's "export" leaves the grid.
_SUFFIX_SIGNS = ({"E": 1, "B": -1}, {"D": 1, "A": -1}, {"N": 1}, {"F": 1, "C": -1})
_KILO_FACTORS = frozendict(w=1e-3, kw=1.0, mw=1e3)
_UNMEASURED_FLAGS = ("N", "E")  # Null data, and forward estimates.
_QUALITY_METHOD = re.compile(r"[AEFNSV]\d{0,2}", re.IGNORECASE)
_ZONES_OUTSIDE_MARKET = ("Australia/Perth", "Australia/Darwin")


@dataclass(frozen=True, kw_only=True)
class _DayRecord:
    """A 300 record: one day of one data stream.

    Attributes:
        updated: Its `UpdateDateTime`, which orders the versions of a day.
        energy: In kWh, shape (intervals,); NaN where it was not measured.
    """

    day: datetime
    updated: datetime
    energy: Floats


type _Streams = Mapping[str, list[_DayRecord]]
"""One NMI's records, by NMI suffix."""


def read_nem12(file: InputFile, options: TableOptions, delimiter: str) -> RawTable:
    """Read a NEM12 file as the columns feeder, interval start or end, and load in kWh.

    The `delimiter` is a comma, unless a spreadsheet has saved the file.

    Raises:
        InputError: A record is invalid, the file is truncated, or it has no active energy.
    """
    times = get_time_options(options)
    if times.timezone in _ZONES_OUTSIDE_MARKET and not times.file_timezone:
        raise InputError(
            f"{file.origin}: NEM12 times are in UTC+10, but {times.timezone} is outside that "
            f"market. Give --file-timezone {times.timezone}, or Etc/GMT-10 for UTC+10."
        )
    streams_by_nmi = _read_streams(file, options.encoding, delimiter)
    frames = [_compute_net_energy(file.origin, *item) for item in streams_by_nmi.items()]
    if not frames:
        raise InputError(f"{file.origin} has no NEM12 readings of active energy, such as E1 or B1.")
    frame = pd.concat(frames, ignore_index=True)
    # The format defines interval ends. Starts are given on request, so `stamps` shifts nothing.
    stamps = times.stamps or "end"
    frame = frame[["feeder", f"interval_{stamps}", "load (kWh)"]]
    if not times.file_timezone:
        frame[f"interval_{stamps}"] = frame[f"interval_{stamps}"].dt.tz_localize(MARKET_ZONE)
    return convert_frame(frame, origin=file.origin, default_feeder=file.default_feeder)


def _read_streams(file: InputFile, encoding: str, delimiter: str) -> dict[str, _Streams]:
    """Return the streams of active energy by NMI."""
    streams: dict[str, dict[str, list[_DayRecord]]] = defaultdict(lambda: defaultdict(list))
    details: list[str] = []
    energy: Floats | None = None
    unused_suffixes, is_unterminated = set(), False
    for row_number, row in _split_records(read_lines(file, encoding), delimiter):
        try:
            match row:
                case ["100", version, *_] if version.upper() == "NEM12":
                    is_unterminated = True
                case ["100" | "250" | "550", *_]:
                    raise ValueError("only NEM12 has interval readings, and NEM13 has none")
                case ["200", *_]:
                    details, energy = row, None
                case ["300", *_]:
                    nmi, suffix, record = _parse_day(details, row)
                    energy = record.energy
                    if _has_active_energy(suffix):
                        streams[nmi][suffix].append(record)
                    else:
                        unused_suffixes.add(suffix)
                case ["400", first, last, quality, *_] if energy is not None:
                    if not 1 <= int(first) <= int(last) <= len(energy):
                        raise ValueError(f"its intervals are not within 1 to {len(energy)}")
                    if quality.upper().startswith(_UNMEASURED_FLAGS):
                        energy[int(first) - 1 : int(last)] = np.nan
                case ["500" | "900", *_]:
                    is_unterminated &= row[0] != "900"
                case _:
                    raise ValueError("no such record is expected here")
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"{file.origin}, row {row_number}: {','.join(row)[:MAX_QUOTED_CHARACTERS]!r} is "
                f"not a valid NEM12 record: {error}."
            ) from None
    if is_unterminated:
        raise InputError(f"{file.origin} has no NEM12 end record (900), so it may be truncated.")
    if unused_suffixes:
        names = format_names(sorted(unused_suffixes))
        log_note("%s: did not use the streams %s, which are not active energy.", file.origin, names)
    return dict(streams)


def _split_records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and trimmed fields of each record that is not blank."""
    reader = csv.reader(lines, delimiter=delimiter)
    for row in reader:
        if any(fields := [field.strip() for field in row]):
            yield reader.line_num, fields


def _has_active_energy(suffix: str) -> bool:
    return any(suffix[:1] in signs for signs in _SUFFIX_SIGNS)


def _parse_day(details: list[str], row: list[str]) -> tuple[str, str, _DayRecord]:
    """Return the NMI, suffix and values of the 300 record `row`, below the 200 `details`."""
    if len(details) < 9:
        raise ValueError("no complete 200 record precedes it")
    flag_index = next((i for i, field in enumerate(row) if _QUALITY_METHOD.fullmatch(field)), None)
    if flag_index is None:
        raise ValueError("it has no quality flag, so it may be truncated")
    # The library would read a blank as zero.
    values = [field or "nan" for field in row[2:flag_index]]
    if len(values) * int(details[8]) != MINUTES_PER_DAY:
        raise ValueError(f"its {len(values)} values of {details[8]} minutes do not make one day")
    readings = list(aemo_mdff_reader.parse([details[:9], row[:2] + values + row[flag_index:]]))
    first = readings[0]
    suffix, unit = first.nmi_suffix.upper(), first.uom.lower()
    factor = _KILO_FACTORS.get(unit.removesuffix("h"), np.nan)
    if _has_active_energy(suffix) and math.isnan(factor):
        raise ValueError(f"the stream {suffix} is in {first.uom!r}, and not in Wh, kWh or MWh")
    if not unit.endswith("h"):
        factor *= first.interval_length / 60
    if first.quality_method.upper().startswith(_UNMEASURED_FLAGS):
        factor = np.nan
    energy = np.array([factor * reading.value for reading in readings])
    record = _DayRecord(
        day=first.interval_date,
        updated=first.update_datetime or datetime.min,
        energy=np.where(np.isfinite(energy), energy, np.nan),
    )
    return first.nmi, suffix, record


def _compute_net_energy(origin: str, nmi: str, streams: _Streams) -> pd.DataFrame:
    """Return a row per interval, on the finest grid that suits every stream and a forecast."""
    records = [*stream for stream in streams.values()]
    lengths = {MINUTES_PER_DAY // len(record.energy) for record in records}
    minutes = math.lcm(min(RESOLUTIONS_MINUTES), *lengths)
    if lengths != {minutes}:
        log_note("%s: summed finer readings to intervals of %d minutes.", origin, minutes)
    days = pd.DatetimeIndex(sorted({record.day for record in records}))
    slot_count = MINUTES_PER_DAY // minutes
    net = np.full((len(days), slot_count), np.nan)
    for signs in _SUFFIX_SIGNS:
        total = np.zeros_like(net)
        # Generation alone is the net energy only at a site that has no stream of consumption.
        suffixes = [suffix for suffix in streams if suffix[0] in signs]
        main_sign = max((signs[suffix[0]] for suffix in suffixes), default=0)
        is_covered = np.zeros(len(days), dtype=bool)
        for suffix in suffixes:
            stream_days = [record.day for record in streams[suffix]]
            is_active = (days >= min(stream_days)) & (days <= max(stream_days))
            if not is_active.all():
                log_note(
                    "%s: %s has the stream %s only from %s to %s. It is zero on other days.",
                    *(origin, nmi, suffix, min(stream_days).date(), max(stream_days).date()),
                )
            energy = _grid_stream(streams[suffix], days, slot_count)
            total[is_active] += signs[suffix[0]] * energy[is_active]
            is_covered |= is_active & (signs[suffix[0]] == main_sign)
        net = np.where(np.isnan(net) & is_covered[:, None], total, net)
    if np.isnan(net).any():
        log_note("%s: treated null, estimated and absent NEM12 readings as missing.", origin)
    step = np.timedelta64(minutes, "m")
    starts = (days.to_numpy()[:, None] + step * np.arange(slot_count)).ravel()
    columns = {"interval_start": starts, "interval_end": starts + step, "load (kWh)": net.ravel()}
    return pd.DataFrame({"feeder": nmi, **columns})


def _grid_stream(records: list[_DayRecord], days: pd.DatetimeIndex, slot_count: int) -> Floats:
    """Return the latest measured version of each reading, shape (days, slots)."""
    grid = np.full((len(days), slot_count), np.nan)
    for record in sorted(records, key=lambda record: record.updated):
        energy = record.energy.reshape(slot_count, -1).sum(axis=1)
        np.copyto(grid[days.get_loc(record.day)], energy, where=~np.isnan(energy))
    return grid
