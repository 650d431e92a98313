"""A measurement series with its covariates, read from a table with a time column."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Floats
from forecasting.core.calendar import check_calendar
from forecasting.core.errors import FeedercastError, InputError
from forecasting.core.notes import log_note
from forecasting.core.settings import CalendarOptions
from forecasting.io.normalization.measurements import ISOLATED_COLUMN
from forecasting.io.readers import read_measurements
from forecasting.io.settings import TimeOptions
from forecasting.io.sources.dispatch import Source
from forecasting.io.tables import check_distinct_columns
from forecasting.quality.settings import SeriesOptions

type SeriesProgress = Callable[[int, int], None]  # Called with (completed, total).

MISSING_CODE = -9999
MIN_READINGS = 48
CHUNK_SIZE = 40_000  # Readings per fit, which keeps time and memory linear in the length.
_ANGLE_PATTERN = re.compile(r"direction|^wd$|^wind.?dir(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class MeasurementSeries:
    """One column of one station or feeder, on a regular time grid.

    Attributes:
        name: The station or feeder; empty if the table has no names.
        column: The name of the measured column.
        times: The grid, in local time.
        values: Shape (times,), with NaN for gaps. The observed values are the "readings".
        covariates: Arrays like `values`, by name.
        angles: The names of the covariates in compass degrees.
        isolated_rows: The `time` and `value` of rows far outside the grid, which are not modeled.
        calendar: Defines the weekend.
    """

    name: str
    column: str
    times: pd.DatetimeIndex
    values: Floats
    covariates: Mapping[str, Floats] = field(default_factory=dict)
    angles: frozenset[str] = frozenset()
    isolated_rows: pd.DataFrame | None = None
    calendar: CalendarOptions = field(default_factory=CalendarOptions)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Self:
        covariates = {name: values[rows] for name, values in self.covariates.items()}
        return replace(
            self, times=self.times[rows], values=self.values[rows], covariates=covariates
        )

    @property
    def is_observed(self) -> Bools:
        """Whether each time has a reading, shape (times,)."""
        return ~np.isnan(self.values)

    @property
    def steps_per_day(self) -> float:
        """The mean number of grid steps in a day."""
        return float((len(self) - 1) * pd.Timedelta(days=1) / (self.times[-1] - self.times[0]))

    def count_steps(self, hours: float) -> int:
        """Convert a window length to grid steps, at least 1.

        Args:
            hours: The length. A coarser series counts as hourly, so windows span several steps.
        """
        return max(round(hours * max(self.steps_per_day / 24, 1)), 1)

    def map_chunks(self, function: Callable[[Self], Floats]) -> Floats:
        """Apply a function to overlapping chunks of about `CHUNK_SIZE` readings or fewer.

        Args:
            function: Maps a chunk to an array of shape (k, chunk times).

        Returns:
            The results without their overlaps, shape (k, times).
        """
        observed, overlap = np.flatnonzero(self.is_observed), CHUNK_SIZE // 40
        chunk_count = max(-(-len(observed) // CHUNK_SIZE), 1)
        edges = [0, *observed[np.arange(1, chunk_count) * len(observed) // chunk_count], len(self)]
        results = []
        for start, stop in pairwise(edges):
            offset = max(start - overlap, 0)
            chunk = self[offset : stop + overlap].drop_uninformative_covariates()
            results.append(function(chunk)[:, start - offset : stop - offset])
        return np.hstack(results)

    def select_covariates(self, names: Sequence[str]) -> Self:
        """Return a copy with a subset of the covariates.

        Args:
            names: The covariates to keep.
        """
        return replace(self, covariates={name: self.covariates[name] for name in names})

    def drop_uninformative_covariates(self) -> Self:
        """Return a copy without the covariates that are nearly empty or constant at the readings.

        Raises:
            InputError: The series has fewer than `MIN_READINGS` readings.
        """
        is_observed = self.is_observed
        if (count := is_observed.sum()) < MIN_READINGS:
            raise InputError(f"{self.column} has {count} readings, and needs {MIN_READINGS}.")
        paired = {name: x[is_observed & ~np.isnan(x)] for name, x in self.covariates.items()}
        names = [name for name, x in paired.items() if 2 * len(x) >= MIN_READINGS and np.ptp(x)]
        return self.select_covariates(names)


def read_measurement_series(
    data: Source,
    options: SeriesOptions,
    time_options: TimeOptions,
    calendar: CalendarOptions = CalendarOptions(),
    *,
    keep_derived: bool = False,
) -> list[MeasurementSeries]:
    """Read one series for each station or feeder in a table.

    Args:
        data: A DataFrame, a path or several paths.
        options: The measured column and its covariates.
        time_options: How to parse the times.
        calendar: Defines the weekend.
        keep_derived: Whether to keep covariates that are computed from the measured column.
            They reproduce its faults, and so mask them from outlier detection.

    Raises:
        InputError: The table cannot be parsed, a column is missing, or the measured column is a
            compass direction or one of its own covariates.
    """
    check_calendar(calendar)
    column, names = options.column, options.covariates
    if column in (names or ()):
        raise InputError(f"{column} cannot be its own covariate.")
    if _is_angle(column, options):
        raise InputError(
            f"{column} is a compass direction, which can only be a covariate. "
            "Examine its east and north components instead."
        )
    requested = [column, *(names or ()), *options.angles]
    table = read_measurements(data, time_options, numbers=requested, others=names is None)
    check_distinct_columns(requested, table)
    for name in names or ():
        if table[name].nunique() < 2:
            log_note("The covariate %s is empty or constant, and is not used.", name)
    if names is None:
        names = tuple(
            table.columns.drop(["feeder", "time", ISOLATED_COLUMN, column], errors="ignore")
        )

    def build_series(feeder: str, rows: pd.DataFrame) -> MeasurementSeries:
        isolated_rows = None
        if ISOLATED_COLUMN in rows and rows[ISOLATED_COLUMN].any():
            isolated_rows = rows[["time"]].assign(value=_mask_invalid(rows[column]))[
                rows[ISOLATED_COLUMN]
            ]
            rows = rows[~rows[ISOLATED_COLUMN]]
        values, covariates = _mask_invalid(rows[column]), {}
        for name in names:
            covariate = _mask_invalid(rows[name])
            if keep_derived or not _is_monotonic_function(covariate, values):
                covariates[name] = covariate
            else:
                log_note("The covariate %s is a function of %s, and is not used.", name, column)
        return MeasurementSeries(
            name=feeder,
            column=column,
            times=pd.DatetimeIndex(rows["time"]),
            values=values,
            covariates=covariates,
            angles=frozenset(name for name in names if _is_angle(name, options)),
            isolated_rows=isolated_rows,
            calendar=calendar,
        )

    groups = table.groupby("feeder", observed=True) if "feeder" in table else [("", table)]
    return [build_series(str(feeder), rows) for feeder, rows in groups]


def _is_angle(name: str, options: SeriesOptions) -> bool:
    return name in options.angles or bool(_ANGLE_PATTERN.search(name))


def _mask_invalid(column: pd.Series) -> Floats:
    values = column.to_numpy(float)
    return np.where(np.isfinite(values) & (values != MISSING_CODE), values, np.nan)


def _is_monotonic_function(covariate: Floats, values: Floats) -> bool:
    """Test whether `covariate` is monotonic in `values`, as a conversion to another unit is."""
    is_paired = ~np.isnan(covariate + values)
    covariate, values = covariate[is_paired], values[is_paired]
    if min(len(np.unique(covariate)), len(np.unique(values))) < MIN_READINGS // 2:
        return False
    return any(
        (np.diff(signed[np.lexsort((signed, values))]) >= 0).all()
        for signed in (covariate, -covariate)
    )


def add_isolated_rows(
    table: pd.DataFrame, series: MeasurementSeries, **defaults: object
) -> pd.DataFrame:
    """Return a result table with the isolated rows of its series, in time order.

    Args:
        table: One row for each grid time, with columns `time` and `value`.
        series: The source of the isolated rows.
        **defaults: Values of other columns in the added rows. Those not given are NaN.
    """
    if series.isolated_rows is None:
        return table
    rows = pd.concat([table, series.isolated_rows.assign(**defaults)])
    return rows.sort_values("time", ignore_index=True)


def map_series[T](
    function: Callable[[MeasurementSeries], T],
    all_series: Sequence[MeasurementSeries],
    progress: SeriesProgress | None = None,
) -> tuple[dict[str, T], dict[str, str]]:
    """Apply a function to each series, continuing after a failure.

    Args:
        function: Computes the result for one series.
        all_series: Series with distinct names.
        progress: Called after each series.

    Returns:
        The results, and the error messages of the series that failed, both by series name.

    Raises:
        FeedercastError: The last error, if every series failed.
    """
    results: dict[str, T] = {}
    problems: dict[str, str] = {}
    for completed_count, series in enumerate(all_series, 1):
        try:
            results[series.name] = function(series)
        except FeedercastError as error:
            if len(problems) + 1 == len(all_series):
                raise
            problems[series.name] = str(error)
        if progress:
            progress(completed_count, len(all_series))
    return results, problems


def stack_tables(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate tables, with a leading `feeder` column if the series have names.

    Args:
        tables: Tables with the same columns, by series name.
    """
    stacked = pd.concat(tables, names=["feeder"]).reset_index("feeder").reset_index(drop=True)
    return stacked if any(tables) else stacked.drop(columns="feeder")


def interpolate_gaps(values: Floats) -> Floats:
    """Interpolate missing values linearly, with constant extrapolation at the ends.

    Args:
        values: Shape (times,), with at least one value that is not NaN.
    """
    observed = np.flatnonzero(~np.isnan(values))
    return np.asarray(np.interp(np.arange(len(values)), observed, values[observed]))
