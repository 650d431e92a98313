"""Read the operator's table of limits."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.cells import MISSING_TOKENS
from forecasting.io.sources.dispatch import Source
from forecasting.io.tables import read_table
from forecasting.operations.config import RunConfig
from forecasting.operations.limits.columns import check_limit_columns
from forecasting.operations.limits.limit import DEFAULT_RATING, DIRECTION_SIGNS, Limit, Limits
from forecasting.operations.limits.units import (
    format_unit,
    get_conversion_factor,
    resolve_load_units,
)
from forecasting.operations.validity import VALIDITY_COLUMNS, build_validity, parse_bounds

MAX_VOLTAGE_KV = 1200  # The highest in service, so a larger value is in volts.

_TEXT_COLUMNS = ("direction", "unit", "rating")
_CONVERSION_COLUMNS = ("voltage_kv", "power_factor")


def read_limits(
    source: Source | None, config: RunConfig, stated_units: Mapping[str, str] | None = None
) -> Limits | None:
    """Return each feeder's limits in the unit of its load, by name; None if `source` is None.

    Args:
        source: A table of feeder and limit, and optionally direction, unit, rating, valid_from,
            valid_to, voltage_kv and power_factor. A row with a blank limit is skipped.
        config: The run's reading options, time zone and `load_unit`.
        stated_units: The unit that the load states for each feeder; see `Fleet.stated_units`.

    Raises:
        InputError: A row or a column cannot be interpreted, or a unit cannot be converted.
    """
    if source is None:
        return None
    table = read_table(
        source,
        config.reading,
        text=["feeder", *_TEXT_COLUMNS],
        numbers=["limit", *_CONVERSION_COLUMNS],
        parsers=dict.fromkeys(VALIDITY_COLUMNS, partial(parse_bounds, options=config.reading)),
        optional=[*_TEXT_COLUMNS, *VALIDITY_COLUMNS],
        conditional=_CONVERSION_COLUMNS,
        others=False,
        unit_of="limit",
        check_columns=check_limit_columns,
    )
    if len(blank := table.loc[table["limit"].isna(), "feeder"]):
        log_note("%d rows of the limits have no value, as for %r.", len(blank), blank.iloc[0])
    table = table.dropna(subset="limit").reindex(
        columns=table.columns.union([*_TEXT_COLUMNS, *VALIDITY_COLUMNS, *_CONVERSION_COLUMNS])
    )
    for name in _TEXT_COLUMNS:
        cells = table[name].astype(str).fillna("")
        table[name] = cells.mask(cells.str.lower().isin(MISSING_TOKENS), "")
    ratings = table["rating"].replace("", DEFAULT_RATING)
    table["rating"] = ratings.groupby(ratings.str.casefold()).transform("first")
    load_units = resolve_load_units(table, stated_units or {}, config.run.load_unit)
    limits = defaultdict(list)
    for row in table.itertuples():
        if not row.feeder:
            raise InputError(f"The limit of {row.limit:g} names no feeder.")
        try:
            limits[row.feeder].append(_parse_limit(row, load_units[row.feeder], config))
        except InputError as error:
            raise InputError(f"The limit of {row.feeder!r} {error}.") from None
    return {feeder: tuple(rows) for feeder, rows in limits.items()}


def _parse_limit(row: Any, load_unit: str, config: RunConfig) -> Limit:
    direction = (row.direction or ("export" if row.limit < 0 else "import")).strip().lower()
    if direction not in DIRECTION_SIGNS:
        raise InputError(f"has the direction {row.direction!r}. Write import or export")
    if not np.isfinite(row.limit) or (direction == "import" and row.limit < 0):
        raise InputError(f"cannot be {row.limit:g} for {direction}")
    if row.power_factor <= 0 or row.power_factor > 1:
        raise InputError(f"has the power_factor {row.power_factor:g}. Write one above 0, up to 1")
    if row.voltage_kv <= 0 or row.voltage_kv > MAX_VOLTAGE_KV:
        raise InputError(f"has the voltage_kv {row.voltage_kv:g}. Write it in kV, line to line")
    if not row.unit and pd.notna(row.power_factor):
        raise InputError("has a power_factor but no unit. Add one, such as A or MVA")
    first, last = (None if pd.isna(x) else x for x in (row.valid_from, row.valid_to))
    factor = get_conversion_factor(row.unit, load_unit, row.voltage_kv, row.power_factor)
    return Limit(
        direction=direction,
        size=abs(row.limit) * factor,
        rating=row.rating,
        validity=build_validity(first, last, config.zone, config.reading.file_timezone),
        unit=format_unit(load_unit or row.unit),
        unit_verified=bool(row.unit and load_unit),
    )
