"""The record of what was inferred about a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timezone
from typing import Protocol

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats, Ints
from forecasting.io.parsing.labels import LabelFormat
from forecasting.io.parsing.numbers import NumberFormat
from forecasting.io.parsing.times_of_day import TimeOfDayFormat
from forecasting.io.parsing.timestamps import TimestampFormat
from forecasting.io.parsing.zone_labels import StatedZone
from forecasting.io.raw import RawColumn, RawTable
from forecasting.io.rows import UNNAMED_FEEDER, ReadingKind


@dataclass(frozen=True, kw_only=True)
class SchemaField[Format]:
    """A column and the format of its cells, which is all that a parser receives."""

    column: RawColumn
    format: Format


type NumberField = SchemaField[NumberFormat]
type LookupField = SchemaField[Mapping[str, int]]  # The format is each distinct cell's value.


class LoadLayout(Protocol):
    """An arrangement of load in columns. `schema.layouts` has the implementations."""

    @property
    def fields(self) -> Sequence[NumberField]:
        """The columns that contain load."""

    def stack_load(self, rows: pd.DataFrame, loads: Sequence[Floats]) -> pd.DataFrame:
        """Return a row per reading, with a column `load` and the index of the source row.

        Args:
            rows: Columns `feeder`, `time` and any covariates, a row per source row.
            loads: The values of each of `fields`, each of shape (rows,).
        """


@dataclass(frozen=True, kw_only=True)
class TimeSchema:
    """The columns that give each row's time.

    Attributes:
        timestamp: The date, with the time of day unless other columns give that.
        time_of_day: Columns whose sum is added to the date.
        time_of_day_zone: The zone that their header states, if the date has none.
        slot_seconds: If each row is a day, each value column's seconds after midnight.
        is_interval_end: Whether the table marks its times as interval ends.
        is_interval_start: Whether it marks them as starts, by a header or as ranges.
        is_midnight_last: Whether 00:00 follows 23:30 on the same date, and so means 24:00.
        period_seconds: If a day's periods or hours are numbered, their length; else 0.
        first_period: The number of a day's first period, 0 or 1.
        stated_zone: The clock that a header or a column names for times without an offset.
        utc_offsets: A column that gives each row's seconds east of UTC.
        folds: A column that gives 1 for the second occurrence of a repeated hour.
    """

    timestamp: SchemaField[TimestampFormat]
    time_of_day: tuple[SchemaField[TimeOfDayFormat], ...] = ()
    time_of_day_zone: timezone | None = None
    slot_seconds: Mapping[RawColumn, float] = frozendict()
    is_interval_end: bool = False
    is_interval_start: bool = False
    is_midnight_last: bool = False
    period_seconds: float = 0
    first_period: int = 1
    stated_zone: StatedZone | None = None
    utc_offsets: LookupField | None = None
    folds: LookupField | None = None


@dataclass(frozen=True, kw_only=True)
class TableSchema:
    """The role, format and unit of each column of a time series table.

    Attributes:
        table: The table described, without a total row or rows that lack a time or a feeder.
        time: The columns that give each row's time.
        feeder: The column that names each row's series, if any.
        value_columns: The columns that are neither of those nor declared as text.
        layout: The arrangement of the load; None if the table has none.
        variables: The covariates or other measured variables, by output name.
        label_variables: The categorical drivers, by output name.
        issue_time: When each row's covariates became available.
        channels: Columns that give each row's sign: 1 for import, -1 for export, 0 if it is unused.
        reading_kinds: By feeder, what the table says its readings are, unless they are mean power.
        units: By feeder, the stated unit of load in lower case, or "".
        stations: By feeder, the stated weather station.
        unused_headers: Of the value columns that are neither used nor recognised.
    """

    table: RawTable
    time: TimeSchema
    feeder: RawColumn | None
    value_columns: tuple[RawColumn, ...]
    layout: LoadLayout | None = None
    variables: Mapping[str, NumberField] = frozendict()
    label_variables: Mapping[str, SchemaField[LabelFormat]] = frozendict()
    issue_time: SchemaField[TimestampFormat] | None = None
    channels: tuple[LookupField, ...] = ()
    reading_kinds: Mapping[str, ReadingKind] = frozendict()
    units: Mapping[str, str] = frozendict()
    stations: Mapping[str, str] = frozendict()
    unused_headers: tuple[str, ...] = ()

    @property
    def feeder_labels(self) -> pd.Categorical:
        """Each row's feeder, shape (rows,); `UNNAMED_FEEDER` if no column names it."""
        if self.feeder:
            return self.feeder.labels
        codes = np.zeros(len(self.table.row_numbers), np.int8)
        return pd.Categorical.from_codes(codes, [UNNAMED_FEEDER])

    @property
    def channel_signs(self) -> Ints:
        """Each row's sign by `channels`, of which there is at least one, shape (rows,)."""
        signs = np.array([*map(look_up_cells, self.channels)])
        return np.where(signs.all(axis=0), signs.min(axis=0), 0)


def look_up_cells(field: LookupField) -> Ints:
    """Return the value of each row's cell, shape (rows,)."""
    labels = field.column.labels
    values: Ints = np.array([field.format[cell] for cell in labels.categories])[labels.codes]
    return values
