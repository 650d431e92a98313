"""The rows of one experiment, from a feeder or from any table, and their three periods."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats, Ints
from forecasting.core.clock import to_day_number
from forecasting.core.errors import InputError
from forecasting.core.request import build_request, resolve_forecast_day
from forecasting.core.settings import CalendarOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.features.table import aggregate_by_day, build_feature_table
from forecasting.io.fleet import Feeder
from forecasting.io.normalization.series import find_series_end
from forecasting.io.settings import TableOptions
from forecasting.io.sources.dispatch import Source, buffer_source
from forecasting.io.tables import read_table
from forecasting.models.single_stage import drop_unavailable_terms
from forecasting.regression.design.columns import read_finite_numbers
from forecasting.regression.model import Model
from forecasting.regression.sample import check_model_size, read_sample
from forecasting.screening.snapshot import screen_snapshot
from forecasting.studies.settings import MIN_TIME_STEPS, DistributionOptions

TRAINING, VALIDATION, FINAL = range(3)
PERIOD_NAMES = ("training", "validation", "final")
PERIOD_BOUNDARIES = (0.6, 0.8)  # As fractions of the time steps.
MAX_COEFFICIENTS = 2000
PLACEHOLDER_FAMILY = "NO"


@dataclass(frozen=True, kw_only=True)
class OrderedSample:
    """The complete rows of one series, in time order.

    Attributes:
        name: The feeder, or the response column.
        model: The formulas and links. Each candidate replaces its family.
        data: The covariates.
        y: The response, shape (rows,).
        time_steps: Each row's date, or its value in the sort order.
        dropped: The number of `rows` that were left out, by time step (`when`) and `reason`.
    """

    name: str
    model: Model
    data: pd.DataFrame
    y: Floats
    time_steps: pd.Series
    dropped: pd.DataFrame

    @property
    def periods(self) -> Ints:
        """Each row's period: TRAINING, VALIDATION or FINAL. A time step is never split."""
        codes, steps = pd.factorize(self.time_steps)
        return np.asarray(np.digitize(codes, np.rint(np.multiply(PERIOD_BOUNDARIES, len(steps)))))

    def split_period(self, period: int, block_count: int) -> list[slice]:
        """Split the rows of `period` into at most `block_count` blocks of whole time steps."""
        codes = pd.factorize(self.time_steps)[0]
        steps = np.unique(codes[self.periods == period])
        first_steps = [part[0] for part in np.array_split(steps, min(block_count, len(steps)))]
        bounds = np.searchsorted(codes, [*first_steps, steps[-1] + 1]).tolist()
        return [slice(*pair) for pair in pairwise(bounds)]

    def describe_periods(self) -> pd.DataFrame:
        """Return the first and last time step and the row count of each period."""
        groups = self.time_steps.astype(str).groupby(self.periods)
        table = groups.agg(first="first", last="last", rows="size")
        table.insert(0, "period", PERIOD_NAMES)
        return table


def read_feeder_sample(
    feeder: Feeder, options: DistributionOptions, calendar: CalendarOptions
) -> OrderedSample:
    """Return the feeder's feature table over `options.window_days`, without meter faults.

    Raises:
        InputError: The feeder is unreadable or too short, or a formula is too large.
    """
    series = feeder.read_series()
    series_end = find_series_end(series)
    request = build_request(resolve_forecast_day(None, series_end), series.zone)
    measured = build_snapshot(series, request, calendar)
    snapshot = screen_snapshot(measured).snapshot
    table = build_feature_table(snapshot)
    is_faulty = (np.isnan(snapshot.load) & ~np.isnan(measured.load)).ravel()
    # Grid cells before the first reading or after the last do not count as dropped rows.
    slot_count, stop = series.slots_per_day, series.find_interval(series_end)
    cells = to_day_number(snapshot.dates[0].item()) * slot_count + np.arange(len(table))
    in_span = np.isin(cells, series.cells[series.observed_intervals[0] : stop])
    if options.target == "peak":
        table = aggregate_by_day(table, snapshot)
        in_span = in_span[::slot_count] & in_span[slot_count - 1 :: slot_count]
        is_faulty = is_faulty.reshape(-1, slot_count).any(axis=1)
    fault_mask = pd.Series(is_faulty, table.index) & table["load"].isna()
    age_days = (table["date"].max() - table["date"]).dt.days
    table = table[age_days.between(1, options.window_days) & (in_span | table["load"].notna())]
    formulas = drop_unavailable_terms(options.formulas, table, snapshot.covariate_specs)
    model = Model(PLACEHOLDER_FAMILY, formulas, options.links or {})
    return _build_sample(feeder.name, model, table, "load", table["date"].dt.date, fault_mask)


def read_table_sample(
    source: Source, options: DistributionOptions, table_options: TableOptions
) -> OrderedSample:
    """Return the rows of any table, sorted by `options.order_by` if it is set.

    Raises:
        InputError: A column is absent, there are too few rows, or a formula is too large or
            contains the response.
    """
    response, order_by = str(options.response), options.order_by
    model = Model(PLACEHOLDER_FAMILY, options.formulas, options.links or {})
    if response in model.columns:
        raise InputError(f"{response!r} is the response, so a formula cannot use it.")
    source = buffer_source(source)
    table = read_table(source, table_options, numbers=[response])
    if missing := [name for name in (*model.columns, order_by) if name and name not in table]:
        raise InputError(f"There is no column {missing[0]!r}, only {', '.join(table)}.")
    time_steps = table[order_by] if order_by else pd.Series(range(1, len(table) + 1), table.index)
    if order_by and time_steps.dtype.kind not in "iuf":
        times = read_table(source, table_options, times=[order_by], others=False)[order_by]
        time_steps = times.dt.date
    # An empty string is a missing level.
    return _build_sample(response, model, table.replace("", None), response, time_steps)


def _build_sample(
    name: str,
    model: Model,
    table: pd.DataFrame,
    response: str,
    time_steps: pd.Series,
    fault_mask: pd.Series | bool = False,
) -> OrderedSample:
    is_missing = table[list(dict.fromkeys([response, *model.columns]))].isna()
    is_complete = ~is_missing.any(axis=1) & time_steps.notna()
    reasons = ("missing " + is_missing.idxmax(axis=1)).mask(time_steps.isna(), "missing order")
    reasons = reasons.mask(pd.Series(fault_mask, table.index), "meter fault")
    labels = pd.DataFrame({"when": time_steps.astype(str).fillna(""), "reason": reasons})
    dropped = labels[~is_complete].value_counts(sort=False).reset_index(name="rows")
    time_steps = time_steps[is_complete].sort_values(kind="stable")
    if time_steps.nunique() < MIN_TIME_STEPS:
        raise InputError(
            f"Choosing a distribution needs complete rows on {MIN_TIME_STEPS} days or steps, "
            f"and there are {time_steps.nunique()}."
        )
    data = table.loc[time_steps.index]
    y = read_finite_numbers(data[response], f"Column {response!r}")
    check_model_size(model, read_sample(data, y, None), MAX_COEFFICIENTS)
    return OrderedSample(
        name=name, model=model, data=data, y=y, time_steps=time_steps, dropped=dropped
    )
