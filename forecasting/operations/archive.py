"""One feeder's forecasts as they were issued. A file, once written, is never modified."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from forecasting.core.clock import localize_clock_time
from forecasting.core.options import expand_home
from forecasting.core.request import ForecastRequest
from forecasting.core.settings import MINUTES_PER_DAY
from forecasting.storage.codec import structure_value
from forecasting.storage.container import open_document, read_value, serialize_document
from forecasting.storage.files import write_atomically
from forecasting.storage.records import ForecastRecord, UncalibratedForecast

# The forecast day, the horizon, the local issue time, and the time of writing in UTC.
_FILE_NAME = re.compile(r"(\d{4}-\d\d-\d\d)_(\d+)d_(\d{4}|start)_(\d{8}T\d{12}Z)\.zip")
_WRITE_TIME_FORMAT = "%Y%m%dT%H%M%S%fZ"

# Format 1 names 24:00 "0000", so the start of the day of issue needs another name.
_MIDNIGHT_MINUTES = frozendict({"start": 0, "0000": MINUTES_PER_DAY})

REQUEST_TABLE, EXPLICIT_ISSUE_TIME = "request", "is_issue_time_explicit"
"""A table and its column that a record has only if `--issue-time` was given."""


class RecordKey(NamedTuple):
    """One forecast occasion. `issue_minutes` is the local issue time, from 0 to 1440."""

    day: date
    horizon: int
    issue_minutes: int

    @classmethod
    def from_request(cls, request: ForecastRequest) -> RecordKey:
        """Return the key under which the forecast of `request` is archived."""
        return cls(request.day, request.horizon, request.issue_minutes)


@dataclass(frozen=True)
class Archive:
    """A `directory` of records. A writer must hold the feeder's lock."""

    directory: Path

    def add_record(self, record: ForecastRecord, request: ForecastRequest) -> None:
        """Write `record`, unless it equals the last one for the same `request`."""
        content = serialize_document("forecast", record)
        clock = f"{request.issue_time:%H%M}" if request.issue_minutes else "start"
        prefix = f"{request.day}_{request.horizon}d_{clock}_"
        existing = [name for name in self._list_file_names() if name.startswith(prefix)]
        if existing and (self.directory / max(existing)).read_bytes() == content:
            return
        write_time = datetime.now(UTC)
        while (name := f"{prefix}{write_time:{_WRITE_TIME_FORMAT}}.zip") in existing:
            write_time += timedelta(microseconds=1)
        self.directory.mkdir(exist_ok=True)
        write_atomically(self.directory / name, content)

    def list_issued(self, zone: str, since: date = date.min) -> dict[RecordKey, Path]:
        """Return, in order, the issued record of each day from `since`, horizon and issue time.

        That is the last record written before its day ended in `zone`, or else the first: a later
        rerun does not replace the forecast that was acted on.
        """
        versions: dict[RecordKey, list[tuple[str, str]]] = defaultdict(list)
        for name in self._list_file_names():
            if name >= since.isoformat() and (match := _FILE_NAME.fullmatch(name)):
                key = RecordKey(date.fromisoformat(match[1]), int(match[2]), _parse_clock(match[3]))
                versions[key].append((match[4], name))
        return {
            key: self.directory / _select_issued_name(versions[key], key.day, zone)
            for key in sorted(versions)
        }

    def list_before(self, day: date) -> list[tuple[str, Path]]:
        """Return, in order, the forecast day (ISO) and the path of every record before `day`."""
        matches = map(_FILE_NAME.fullmatch, sorted(self._list_file_names()))
        return [(m[1], self.directory / m[0]) for m in matches if m and m[1] < day.isoformat()]

    def _list_file_names(self) -> list[str]:
        return os.listdir(self.directory) if self.directory.is_dir() else []  # noqa: PTH208


def read_record(path: str | Path) -> ForecastRecord:
    """Read an archived forecast of this or an earlier release.

    Args:
        path: A file in a feeder's `forecasts` directory of the store.

    Raises:
        InputError: The file is damaged, or comes from a later release.
    """
    record: ForecastRecord = read_value(expand_home(path), ["forecast"])
    return record


def read_uncalibrated(path: Path, source: str) -> UncalibratedForecast | None:
    """Decode only the `uncalibrated` field of the record at `path`, if it has this `source`.

    Raises:
        InputError: The file is damaged, or comes from a later release.
    """
    with open_document(path, ["forecast"]) as (document, array_bytes):
        node = document["value"]["uncalibrated"]
        if node is None or document["value"]["source"] != source:
            return None
        return structure_value(node, UncalibratedForecast, array_bytes)


def get_median_peak(record: ForecastRecord) -> float:
    """Return the median of the daily peak in `record`, or NaN if it has none."""
    if "peak_fan" in record.tables:
        return float(np.asarray(record.tables["peak_fan"]["p50"]).item())
    # Format 1 has only the levels of `--quantiles`.
    rows = record.tables.get("peak_size", {})
    levels, loads = (np.asarray(rows.get(name, ()), float) for name in ("quantile", "load"))
    return float(next(iter(loads[levels == 0.5]), np.nan))


def _parse_clock(text: str) -> int:
    """Return the minutes of the issue time in a file name."""
    if text in _MIDNIGHT_MINUTES:
        return _MIDNIGHT_MINUTES[text]
    return 60 * int(text[:2]) + int(text[2:])


def _select_issued_name(versions: list[tuple[str, str]], day: date, zone: str) -> str:
    """`versions` are pairs of write time and file name."""
    if len(versions) == 1:
        return versions[0][1]
    day_end = localize_clock_time(day + timedelta(days=1), zone).tz_convert(UTC)
    deadline = day_end.strftime(_WRITE_TIME_FORMAT)
    return max((version for version in versions if version[0] < deadline), default=min(versions))[1]
