"""The typed rows of one source, which parsing produces and normalization consumes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools
from forecasting.io.parsing.zone_labels import StatedZone

type ReadingKind = Literal["energy", "cumulative", "power or energy"]

KEY_COLUMNS = ("feeder", "time", "issued_at")
UNNAMED_FEEDER = ""

# Optional columns that describe a row. Normalization consumes them.
CHANNEL_COLUMN = "__channel__"  # `IMPORT_SIGN` or `EXPORT_SIGN`.
FOLD_COLUMN = "__fold__"  # Whether the time, if it occurs twice, is the second occurrence.
DAY_COLUMN = "__day__"  # The midnight from which the row's period is numbered.
MARKER_COLUMNS = (CHANNEL_COLUMN, FOLD_COLUMN, DAY_COLUMN)
IMPORT_SIGN, EXPORT_SIGN = 1, -1


@dataclass(frozen=True, kw_only=True, eq=False)
class SourceRows:
    """One source's values in long format.

    Attributes:
        origin: The source's name in messages.
        default_feeder: The name to give to `UNNAMED_FEEDER`.
        rows: Columns `feeder` (categorical), `time`, floats, categorical drivers, and optionally
            `issued_at` and `MARKER_COLUMNS`. The index is the row number in the source.
        is_interval_end: Whether the source itself marks its timestamps as interval ends. After
            localization, whether they were read as such.
        is_interval_start: Whether it marks them as starts.
        period_seconds: If the rows have `DAY_COLUMN`, the length of a numbered period.
        first_period: 1 if `time` is then the end of its period, and 0 if it is the start.
        stated_zone: The clock that the source names for timestamps without an offset.
        reading_kinds: By feeder, what its readings are, unless they are mean power.
        units: By feeder, the stated unit of load in lower case, or "".
        stations: By feeder, the stated weather station.
        unused_headers: Of the columns that are neither used nor recognised.
    """

    origin: str
    default_feeder: str = ""
    rows: pd.DataFrame
    is_interval_end: bool = False
    is_interval_start: bool = False
    period_seconds: float = 0
    first_period: int = 1
    stated_zone: StatedZone | None = None
    reading_kinds: Mapping[str, ReadingKind] = frozendict()
    units: Mapping[str, str] = frozendict()
    stations: Mapping[str, str] = frozendict()
    unused_headers: tuple[str, ...] = ()

    @property
    def feeder_names(self) -> pd.Index:
        """The distinct feeders, in sorted order."""
        return self.rows["feeder"].cat.categories

    def list_feeders(self, *kinds: ReadingKind) -> list[str]:
        """Return the feeders whose readings are of one of `kinds`."""
        return [feeder for feeder, kind in self.reading_kinds.items() if kind in kinds]


def select_values(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `rows` that are neither keys nor markers."""
    return rows.drop(columns=[*KEY_COLUMNS, *MARKER_COLUMNS], errors="ignore")


def mask_rows_with_values(rows: pd.DataFrame) -> Bools:
    """Return whether each of `rows` has a number or a label, shape (rows,)."""
    return np.asarray(select_values(rows).notna().any(axis=1))
