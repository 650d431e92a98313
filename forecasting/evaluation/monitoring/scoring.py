"""The worker tasks of `score` and `backtest`: the daily scores of one feeder's forecasts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats, Ints
from forecasting.core.clock import compute_clock_cells, localize_clock_time
from forecasting.core.errors import InputError
from forecasting.core.grid import average_by_cell
from forecasting.core.peaks import find_daily_peaks
from forecasting.core.request import compute_issue_minutes
from forecasting.core.series import FeederSeries
from forecasting.core.settings import format_clock_minutes
from forecasting.evaluation.monitoring.comparability import AlignedForecast, ArchiveCheck
from forecasting.evaluation.monitoring.issue_times import group_issue_times
from forecasting.io.fleet import FeederHistory
from forecasting.operations.archive import (
    REQUEST_TABLE,
    RecordKey,
    get_median_peak,
    read_record,
)
from forecasting.operations.executors import StepCallback
from forecasting.operations.limits.tables import list_alarms
from forecasting.operations.pipeline import FeederInputs
from forecasting.operations.store import Store
from forecasting.operations.tables import FAN_LEVELS
from forecasting.scores.metrics import compute_band_coverage, compute_crps
from forecasting.screening.comparability import find_unit_mismatch
from forecasting.screening.events import Event, select_scored_load
from forecasting.screening.meter import take_readings
from forecasting.storage.records import CURVE_LEVELS, ForecastRecord

NAIVE_LOOKBACK_WEEKS = 4  # Heuristic: how far back the naive forecast searches for a reading.
CHART_DAYS = 7

type Records = dict[RecordKey, ForecastRecord]
type SeriesKey = tuple[str, int, str]
"""The feeder, horizon and issue time (HH:MM) of one row of the `scores` table."""

type _Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class FeederScores:
    """One feeder's rows of the tables daily, alarms and problems.

    Attributes:
        fans: The columns time, those of `FAN_LEVELS`, and actual, for the last `CHART_DAYS`
            scored days of each series.
    """

    daily: list[_Row] = field(default_factory=list)
    alarms: list[_Row] = field(default_factory=list)
    problems: list[_Row] = field(default_factory=list)
    fans: dict[SeriesKey, pd.DataFrame] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class _RecordScores:
    """`actual` is the load of each interval of the record; None if no reading was scored."""

    row: _Row
    alarms: Sequence[_Row] = ()
    actual: Floats | None = None


def score_archive(
    inputs: FeederInputs,
    report_step: StepCallback,
    *,
    store: Store,
    since: date,
    readings_end: pd.Timestamp,
) -> FeederScores:
    """Score one feeder's archive. A damaged or incomparable record becomes a row of problems.

    Args:
        inputs: The feeder and its events.
        report_step: Unused; the feeder counts as one step.
        store: Contains the feeder's archive.
        since: The first forecast day to score.
        readings_end: The end of the fleet's readings, in its time zone.
    """
    records, errors, zone = {}, {}, str(readings_end.tz)
    for key, path in store.get_archive(inputs.name).list_issued(zone, since).items():
        try:
            record = read_record(path)
        except InputError as error:
            errors[key] = error
        else:  # A file name of format 1 does not distinguish 00:00 from 24:00.
            issue_time = _get_issue_time(record, key, zone)
            minutes = compute_issue_minutes(issue_time, key.day, key.horizon)
            records[key._replace(issue_minutes=minutes)] = record
    return _score_feeder(inputs, records, errors, readings_end, is_archived=True)


def score_backtest(
    task: tuple[FeederInputs, Records], report_step: StepCallback, *, readings_end: pd.Timestamp
) -> FeederScores:
    """Score records that were made from the same readings, and so are comparable with them.

    Args:
        task: A feeder and its forecasts.
        report_step: Unused; the feeder counts as one step.
        readings_end: The end of the fleet's readings, in its time zone.
    """
    return _score_feeder(*task, {}, readings_end, is_archived=False)


def _score_feeder(
    inputs: FeederInputs,
    records: Records,
    errors: Mapping[RecordKey, InputError],
    readings_end: pd.Timestamp,
    *,
    is_archived: bool,
) -> FeederScores:
    """Each forecast is scored at the resolution that the readings had when it was issued."""
    try:
        groups = _group_by_series(records, inputs.feeder.read_history(), readings_end)
    except InputError as error:
        return FeederScores(problems=[{"feeder": inputs.name, "problem": str(error)}])
    results: dict[RecordKey, _RecordScores | InputError] = {**errors}
    for series, group in groups.items():
        results.update(_score_records(group, series, inputs.events, is_archived=is_archived))
    issue_minutes = group_issue_times({k: REQUEST_TABLE in r.tables for k, r in records.items()})
    scores, scored_days = FeederScores(), defaultdict(list)
    for key in sorted(results):
        if isinstance(result := results[key], InputError):
            scores.problems.append({"feeder": inputs.name, "problem": f"{key.day}: {result}"})
            continue
        issue_time = format_clock_minutes(issue_minutes[key])
        key_columns = {"feeder": inputs.name, **key._asdict(), "issue_time": issue_time}
        scores.daily.append(key_columns | result.row)
        scores.alarms.extend(key_columns | row for row in result.alarms)
        if result.actual is not None:
            scored_days[inputs.name, key.horizon, issue_time].append((key, result.actual))
    for series_key, days in scored_days.items():
        first_day = days[-1][0].day - timedelta(days=CHART_DAYS - 1)
        recent = [(records[key], actual) for key, actual in days if key.day >= first_day]
        scores.fans[series_key] = _build_fan(recent, str(readings_end.tz))
    return scores


def _build_fan(days: Sequence[tuple[ForecastRecord, Floats]], zone: str) -> pd.DataFrame:
    """`days` are pairs of a record that has a forecast, and the actual load of its intervals."""
    columns = zip(*((record.times, record.curve, actual) for record, actual in days), strict=True)
    times, curve, actual = map(np.concatenate, columns)
    quantiles = curve[:, np.searchsorted(CURVE_LEVELS, list(FAN_LEVELS.values()))]
    loads = np.column_stack([quantiles, actual])
    fan = pd.DataFrame(loads, columns=[*FAN_LEVELS, "actual"], dtype=np.float32)
    return fan.assign(time=pd.DatetimeIndex(times, tz=zone))


def _get_issue_time(record: ForecastRecord, key: RecordKey, zone: str) -> pd.Timestamp:
    """Return the instant in the status row, or else the clock time of the file name in `zone`."""
    if isinstance(issue_time := record.tables["status"].get("issued_at"), pd.Timestamp):
        return issue_time
    return localize_clock_time(key.day - timedelta(days=key.horizon), zone, key.issue_minutes)


def _group_by_series(
    records: Records, history: FeederHistory, readings_end: pd.Timestamp
) -> dict[FeederSeries, Records]:
    """Group `records` by the feeder's series at the resolution before their data cutoffs.

    Inferring a resolution scans the history, so it is repeated only if a record has another one.
    A cutoff without a valid resolution gets the previous series, or that of all readings.
    """
    groups: dict[FeederSeries, Records] = defaultdict(dict)
    series: FeederSeries | None = None
    for key, record in records.items():
        intervals = () if record.times is None else np.diff(record.times[:2])
        if series is None or any(interval != series.interval_nanoseconds for interval in intervals):
            # A record does not store its cutoff, but the last reading precedes it.
            cutoff = record.tables["status"].get("last_reading")
            if not isinstance(cutoff, pd.Timestamp):
                cutoff = localize_clock_time(key.day, str(readings_end.tz))
            try:
                series = history.get_series(cutoff)
            except InputError:
                series = series or history.get_series(readings_end)
        groups[series][key] = record
    return groups


def _score_records(
    records: Records, series: FeederSeries, events: Sequence[Event], *, is_archived: bool
) -> Iterator[tuple[RecordKey, _RecordScores | InputError]]:
    forecasts = {}
    for key, record in records.items():
        try:
            forecasts[key] = AlignedForecast.from_record(record, series)
        except InputError as error:
            yield key, error
    load = select_scored_load(series, events)
    aligned = [forecast for forecast in forecasts.values() if forecast]
    check = ArchiveCheck(series, aligned, load) if is_archived else None
    naive = _SeasonalNaive(series, load)
    for key, forecast in forecasts.items():
        record = records[key]
        row = {"fallback": record.tables["status"]["fallback"], "readings": 0}
        if forecast is None:
            yield key, _RecordScores(row=row)
            continue
        actual = take_readings(load, forecast.indices)
        try:
            if check:
                check.require_comparable(forecast, actual)
        except InputError as error:
            yield key, error
            continue
        # The interval in progress at the issue time is the first that was forecast.
        issue_time = _get_issue_time(record, key, series.zone)
        scored = np.where(forecast.indices < series.find_interval(issue_time), np.nan, actual)
        row |= _score_day(scored, forecast, naive.predict_load(forecast.indices))
        row["peak_error"] = get_median_peak(record) - find_daily_peaks(actual[None])[0][0]
        times = series.start.value + forecast.indices * series.interval_nanoseconds
        alarms = list_alarms(record.tables, times, actual)
        yield key, _RecordScores(row=row, alarms=alarms, actual=scored if row["readings"] else None)


class _SeasonalNaive:
    """The reference forecast: the latest reading at the same weekday and clock time."""

    def __init__(self, series: FeederSeries, load: Floats) -> None:
        self._series, self._first_cell = series, series.cells.min()
        cells = series.cells - self._first_cell
        self._load_by_cell = average_by_cell(cells, load, int(cells.max()) + 1)

    def predict_load(self, indices: Ints) -> Floats:
        """Return the forecast of the consecutive intervals `indices`; NaN without a reading."""
        times = self._series.get_interval_starts(indices[0], indices[-1] + 1)
        cells = compute_clock_cells(times, self._series.interval_minutes) - self._first_cell
        lags = 7 * self._series.slots_per_day * np.arange(1, NAIVE_LOOKBACK_WEEKS + 1)
        lagged = take_readings(self._load_by_cell, cells[:, None] - lags)
        return np.asarray(lagged[np.arange(len(lagged)), np.isnan(lagged).argmin(axis=1)])


def _score_day(actual: Floats, forecast: AlignedForecast, naive: Floats) -> _Row:
    if not (observed_mask := ~np.isnan(actual)).any():
        return {}
    if find_unit_mismatch(forecast.median, naive):
        naive = np.full(len(naive), np.nan)
    scores = {
        "crps": compute_crps(actual, forecast.quantiles, CURVE_LEVELS),
        "mae": np.abs(actual - forecast.median),
        "naive_mae": np.abs(actual - naive),
        "bias": forecast.median - actual,
        "level": np.abs(forecast.median),
        "width90": forecast.quantiles[:, -1] - forecast.quantiles[:, 0],
        **compute_band_coverage(actual, forecast.quantiles, CURVE_LEVELS),
    }
    means = {name: values[observed_mask].mean() for name, values in scores.items()}
    return means | {"readings": int(observed_mask.sum())}
