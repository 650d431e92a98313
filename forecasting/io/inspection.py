"""The public function `inspect`, which shows how load would be read, without forecasting."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.covariates import WEATHER_SPECS
from forecasting.core.errors import InputError
from forecasting.core.options import split_options
from forecasting.core.results import Result
from forecasting.io.fleet import Feeder, list_partitions, split_load_table
from forecasting.io.headers import POWER_UNITS
from forecasting.io.normalization.intervals import infer_interval, infer_interval_lengths
from forecasting.io.normalization.series import get_reading_times, infer_resolution
from forecasting.io.parsing.timestamps import parse_timestamps
from forecasting.io.raw import RawColumn
from forecasting.io.readers import check_drivers, read_load_table
from forecasting.io.schema.definition import SchemaField, TableSchema
from forecasting.io.settings import ReadOptions
from forecasting.io.sources.dispatch import Source

MAX_UNGROUPED_COLUMNS = 3

_FEEDER_COLUMNS = (
    "feeder", "unit", "minutes", "first", "last", "readings", "missing", "gaps", "min", "mean",
    "max", "problem",
)  # fmt: skip
_GAP_COLUMNS = ("feeder", "start", "end", "missing")

type _Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True, repr=False)
class Inspection(Result):
    """What was inferred about load data. Times and loads are as a forecast would see them.

    Attributes:
        sources: source, layout, rows; whether its `stamps` were read as interval starts or ends;
            the `zone` that it or an option states, or ""; and the kinds of its `readings`.
        columns: source, column, role, format. A long run of like columns has one row.
        feeders: feeder; the `unit` of its mean power, if stated; the `minutes` in an interval; the
            starts of its `first` and `last` readings; the numbers of `readings`, of `missing`
            intervals between those and of `gaps`; its `min`, `mean` and `max` load; and the
            `problem` that would prevent a forecast.
        gaps: feeder, start, end, and the number of `missing` intervals.
        timezone: The zone in which local days start.
    """

    sources: pd.DataFrame
    columns: pd.DataFrame
    feeders: pd.DataFrame
    gaps: pd.DataFrame
    timezone: str

    @property
    def ok(self) -> bool:
        """Whether no feeder has a problem."""
        return bool((self.feeders["problem"] == "").all())


def inspect(data: Source, **options: Any) -> Inspection:
    """Read load as `forecast` does, and describe its layout, columns, feeders and gaps.

    Args:
        data: As for `forecast`.
        options: The reading options of `forecast`.

    Raises:
        InputError: The options, or the data as a whole, cannot be used.
    """
    (reading,) = split_options(options, ReadOptions)
    sources: list[_Row] = []
    columns: list[_Row] = []

    def record_schema(schema: TableSchema) -> None:
        sources.append(_describe_source(schema, reading))
        columns.extend(_describe_columns(schema))

    def read_feeders(source: Source) -> list[Feeder]:
        first_index = len(sources)
        table = read_load_table(source, reading, on_schema=record_schema)
        for row, summary in zip(sources[first_index:], table.summaries, strict=True):
            row.update(asdict(summary))
        check_drivers(reading, table.rows.columns, table.unused_headers)
        return split_load_table(table, reading, WEATHER_SPECS)

    descriptions: list[tuple[_Row, list[_Row]]] = []
    for partition in (partitions := list_partitions(data, reading, WEATHER_SPECS)):
        try:
            descriptions += map(_describe_feeder, read_feeders(partition.source))
        except InputError as error:
            descriptions.append(({"feeder": partition.name, "problem": str(error)}, []))
    if not partitions:
        descriptions += map(_describe_feeder, read_feeders(data))

    summaries = [summary for summary, _ in descriptions]
    zones = sorted({str(summary["first"].tz) for summary in summaries if "first" in summary})
    if not zones:
        raise InputError(summaries[0]["problem"])
    feeders = pd.DataFrame(summaries, columns=_FEEDER_COLUMNS).fillna({"unit": ""})
    return Inspection(
        sources=pd.DataFrame(sources),
        columns=pd.DataFrame(columns),
        feeders=feeders.astype(dict.fromkeys(("readings", "missing", "gaps"), "Int64")),
        gaps=pd.DataFrame([*gaps for _, gaps in descriptions], columns=_GAP_COLUMNS),
        timezone=", ".join(zones),
    )


def _describe_source(schema: TableSchema, options: ReadOptions) -> _Row:
    time = schema.time
    words = re.findall(r"[A-Z][a-z]+", type(schema.layout).__name__.removesuffix("Layout"))
    return {
        "source": schema.table.origin,
        "layout": " and ".join(words).lower()
        + (", numbered periods" if time.period_seconds else ""),
        "rows": len(schema.table.row_numbers),
        "stamps": "",
        "zone": options.file_timezone or (time.stated_zone.label if time.stated_zone else ""),
        "readings": "",
    }


def _describe_columns(schema: TableSchema) -> Iterator[_Row]:
    time, table = schema.time, schema.table
    fields_by_role: dict[str, Any] = {
        "time zone": [time.utc_offsets],
        "repeated hour": [time.folds],
        "time": [time.timestamp],
        "time of day": time.time_of_day,
        "channel": schema.channels,
        "load": schema.layout.fields if schema.layout else (),
        "issue time": [schema.issue_time],
        **{name: [field] for name, field in {**schema.variables, **schema.label_variables}.items()},
    }
    roles = {
        field.column: (role, _describe_format(field))
        for role, fields in fields_by_role.items()
        for field in fields
        if field
    }
    if schema.feeder:
        roles[schema.feeder] = ("feeder", "")

    def get_role(column: RawColumn) -> tuple[str, str]:
        is_unused = column.header in schema.unused_headers
        return roles.get(column, ("unused" if is_unused else "metadata", ""))

    # A date that is joined from several columns is not itself a column of the table.
    all_columns = dict.fromkeys([*table.columns, *table.driver_columns.values(), *roles])
    for (role, cell_format), group in groupby(all_columns, get_role):
        headers = [column.header for column in group]
        if len(headers) > MAX_UNGROUPED_COLUMNS:
            headers = [f"{headers[0]} to {headers[-1]} ({len(headers)} columns)"]
        for header in headers:
            yield {"source": table.origin, "column": header, "role": role, "format": cell_format}


def _describe_format(field: SchemaField[Any]) -> str:
    if mark := getattr(field.format, "decimal_mark", None):
        return f"decimal {mark}"
    if hasattr(field.format, "date_order"):
        # The first cell beside its meaning shows the order of day and month, and any zone.
        times = parse_timestamps(field.column, field.format)
        return f"{field.column.values.iloc[0]} is {times[0].isoformat(sep=' ')}"
    return ""


def _describe_feeder(feeder: Feeder) -> tuple[_Row, list[_Row]]:
    """Return the feeder's row of `Inspection.feeders`, and its gaps."""
    rows: pd.DataFrame = feeder.source
    unit = feeder.unit.upper().replace("K", "k") if feeder.unit in POWER_UNITS else feeder.unit
    summary: _Row = {"feeder": feeder.name, "unit": unit, "problem": feeder.error_message}
    try:
        times = get_reading_times(feeder.name, rows)
    except InputError as error:
        return summary | {"problem": str(error)}, []
    try:
        infer_resolution(feeder.name, times)
    except InputError as error:
        summary["problem"] = summary["problem"] or str(error)
    readings = pd.DataFrame({"feeder": feeder.name, "time": times})
    lengths = infer_interval_lengths(feeder.name, readings)[:-1]
    ends = times[:-1] + lengths
    missing_counts = np.asarray((times[1:] - ends) // lengths)
    gaps = [
        {"feeder": feeder.name, "start": ends[i], "end": times[i + 1], "missing": missing_counts[i]}
        for i in np.flatnonzero(missing_counts > 0)
    ]
    return summary | {
        "minutes": infer_interval(times.to_numpy("datetime64[ns]")) / np.timedelta64(1, "m"),
        "first": times[0],
        "last": times[-1],
        "readings": len(times),
        "missing": sum(gap["missing"] for gap in gaps),
        "gaps": len(gaps),
        **rows["load"].agg(["min", "mean", "max"]),
    }, gaps
