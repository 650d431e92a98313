"""The implementations of `LoadLayout`. `schema.load_columns` selects one for each table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.io.parsing.timestamps import to_timedeltas
from forecasting.io.rows import CHANNEL_COLUMN, EXPORT_SIGN, IMPORT_SIGN
from forecasting.io.schema.definition import NumberField


@dataclass(frozen=True, kw_only=True)
class LongLayout:
    """A row per reading, with the load in one column."""

    fields: tuple[NumberField]

    def stack_load(self, rows: pd.DataFrame, loads: Sequence[Floats]) -> pd.DataFrame:
        """Return `rows` with the load directly after the key columns."""
        return rows.assign(load=loads[0])[rows.columns.insert(2, "load")]


@dataclass(frozen=True, kw_only=True)
class ImportExportLayout:
    """A row per time, with import in the first of `fields` and export in the second."""

    fields: tuple[NumberField, NumberField]

    def stack_load(self, rows: pd.DataFrame, loads: Sequence[Floats]) -> pd.DataFrame:
        """Return a copy of `rows` per channel. They are netted once both are mean power."""
        return pd.concat(
            rows.assign(load=load, **{CHANNEL_COLUMN: np.int8(sign)})
            for load, sign in zip(loads, (IMPORT_SIGN, EXPORT_SIGN), strict=True)
        )


@dataclass(frozen=True, kw_only=True)
class WideLayout:
    """A row per time, and a column per feeder, or per feeder and channel.

    `feeder_names` parallels `fields`, and so does `channel_signs` unless it is empty.
    """

    fields: tuple[NumberField, ...]
    feeder_names: tuple[str, ...]
    channel_signs: tuple[int, ...] = ()

    def stack_load(self, rows: pd.DataFrame, loads: Sequence[Floats]) -> pd.DataFrame:
        """Return a copy of `rows` per feeder, so that the feeders share the covariates."""
        stacked = rows.take(np.tile(np.arange(len(rows)), len(loads))).assign(
            feeder=pd.Categorical(self.feeder_names).repeat(len(rows)), load=np.concatenate(loads)
        )
        if self.channel_signs:
            stacked[CHANNEL_COLUMN] = np.repeat(self.channel_signs, len(rows))
        return stacked


@dataclass(frozen=True, kw_only=True)
class DailyLayout:
    """A row per day, and a column per time of day. `slot_seconds` parallels `fields`."""

    fields: tuple[NumberField, ...]
    slot_seconds: tuple[float, ...]

    def stack_load(self, rows: pd.DataFrame, loads: Sequence[Floats]) -> pd.DataFrame:
        """Return a row per day and slot, in the source's reading order."""
        offsets = to_timedeltas(np.tile(self.slot_seconds, len(rows)))
        stacked = rows.take(np.repeat(np.arange(len(rows)), len(loads)))
        return stacked.assign(
            time=stacked["time"].array + offsets.array, load=np.column_stack(loads).ravel()
        )
