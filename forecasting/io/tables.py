"""The reading of tables that are not time series, such as limits, events and study data."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from forecasting.core.clock import resolve_wall_times
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.headers import find_ignored_words
from forecasting.io.parsing.numbers import infer_number_format, parse_numbers
from forecasting.io.parsing.timestamps import infer_timestamp_format, parse_timestamps
from forecasting.io.raw import RawColumn, RawTable, format_names
from forecasting.io.schema.roles import has_identifiers
from forecasting.io.settings import TableOptions
from forecasting.io.sources.dispatch import Source, read_source

MAX_EXACT_INTEGER = 2**53  # In a 64-bit float.


def read_table(
    source: Source,
    options: TableOptions = TableOptions(),
    *,
    text: Sequence[str] = (),
    numbers: Sequence[str] = (),
    times: Sequence[str] = (),
    parsers: Mapping[str, Callable[[RawColumn], pd.Series]] = frozendict(),
    optional: Sequence[str] = (),
    conditional: Sequence[str] = (),
    zone: str | None = None,
    others: bool = True,
    unit_of: str | None = None,
    check_columns: Callable[[RawTable, Sequence[RawColumn]], None] | None = None,
) -> pd.DataFrame:
    """Read the tables of `source` with typed columns, and concatenate them.

    Requested columns match headers in any case and spacing, and take the names given here.

    Args:
        source: A DataFrame, or one or more files or directories.
        options: What the source leaves ambiguous.
        text: Columns requested as text, with "" for a blank.
        numbers: Columns requested as floats.
        times: Columns requested as timestamps.
        parsers: Columns requested as whatever each one's function returns.
        optional: The requested columns that may be absent. A misspelling of one is an error.
        conditional: Those that may be absent too, but that the caller requires for some rows.
        zone: The zone of `times`, in which naive ones are interpreted.
        others: Whether to include the other columns, with inferred types.
        unit_of: A column whose header, as in `Limit (kW)`, fills the blanks of the text `unit`.
            Any other word in its brackets is an error.
        check_columns: Called with each table and its unrequested columns; may raise `InputError`.

    Raises:
        InputError: The source is unreadable, or a column is absent, ambiguous or invalid.
    """
    frames, omissible = [], {*optional, *conditional}
    for table in read_source(source, options):
        table = table.drop_total_row() if others else table
        if unit_of:
            _check_bracketed_words(table, unit_of, optional)
        requested = {
            (table.find_column if name in omissible else table.require_column)(name): name
            for name in (*text, *numbers, *times, *parsers)
        }
        unrequested = [column for column in table.columns if column not in requested]
        _check_optional_spelling(table, unrequested, optional)
        if check_columns:
            check_columns(table, unrequested)
        declared_as_text = {table.find_column(name) for name in options.text_columns}
        values = {}
        for column in table.columns:
            if column not in requested and not (others and column.header):
                continue
            name = requested.get(column, column.header)
            if name in values:
                raise table.build_error(f"several columns are called {name!r}. Rename all but one.")
            if name in text:
                values[name] = pd.Series(column.labels).astype(str)
            elif name in numbers:
                values[name] = _read_numbers(column, table, options)
            elif name in times:
                values[name] = _read_timestamps(column, options, zone)
            elif name in parsers:
                values[name] = parsers[name](column)
            elif column in declared_as_text:
                values[name] = _read_nullable_text(column, options)
            else:
                values[name] = _read_inferred_type(column, table, options)
        if unit_of and (valued := table.find_column(unit_of)) and (unit := valued.stated_unit):
            blank_units = pd.Series([""] * len(table.row_numbers))
            values["unit"] = values.get("unit", blank_units).replace("", unit)
        frames.append(pd.DataFrame(values))
    return pd.concat(frames, ignore_index=True)


def check_distinct_columns(names: Sequence[str], table: pd.DataFrame) -> None:
    """Raise `InputError` if two `names`, such as "o3" and "O3", matched one column of `table`."""
    if absent := [name for name in names if name not in table]:
        raise InputError(
            f"The options name the column {absent[0]!r} twice, in different spellings."
        )


def _check_bracketed_words(table: RawTable, name: str, optional: Sequence[str]) -> None:
    """Reject a qualifier such as `export`, which would change the meaning of the column `name`."""
    for column in table.columns:
        is_current = column.stated_unit != column.parsed_header.unit
        words = [] if is_current else find_ignored_words(column.header)
        if column.parsed_header.name == name and words:
            raise table.build_error(
                f"{words[0]!r} in the header {column.header!r} is not understood. Have one "
                f"column {name!r}, and say the rest in the columns {format_names(optional)}."
            )


def _check_optional_spelling(
    table: RawTable, unrequested: Sequence[RawColumn], optional: Sequence[str]
) -> None:
    """Reject a column that resembles an absent optional one, whose default would then be wrong."""
    absent = [name for name in optional if table.find_column(name) is None]
    unrequested = [column for column in unrequested if column.header]
    for column in unrequested:
        if similar := [name for name in absent if column.parsed_header.is_similar_to(name)]:
            raise table.build_error(
                f"column {column.header!r} is not understood. Call it "
                f"{' or '.join(map(repr, similar))} if that is what it holds, or else remove it."
            )
    if unrequested and absent:
        log_note(
            "%s: did not use %s, and found no %s.",
            *(table.origin, format_names(unrequested), format_names(absent)),
        )


def _read_numbers(column: RawColumn, table: RawTable, options: TableOptions) -> pd.Series:
    return pd.Series(parse_numbers(column, infer_number_format(column, table, options)))


def _read_timestamps(column: RawColumn, options: TableOptions, zone: str | None) -> pd.Series:
    times = parse_timestamps(column, infer_timestamp_format(column, options))
    if zone is None:
        return pd.Series(times)
    if times.tz is None:
        earlier, _ = resolve_wall_times(times, zone)
        # A nonexistent time takes the UTC offset from before the clock change.
        hour = np.timedelta64(1, "h")
        by_old_offset = resolve_wall_times(times - hour, zone)[0] + hour
        times = pd.DatetimeIndex(np.where(np.isnat(earlier), by_old_offset, earlier), tz="UTC")
    return pd.Series(times.tz_convert(zone))


def _read_nullable_text(column: RawColumn, options: TableOptions) -> pd.Series:
    cells = pd.Series(column.labels).astype(str)
    return cells.mask(cells.isin(["", *options.missing]))


def _read_inferred_type(column: RawColumn, table: RawTable, options: TableOptions) -> pd.Series:
    if table.is_typed and not pd.api.types.is_float_dtype(column.values):
        return column.values.reset_index(drop=True)
    if column.kind == "date":
        return _read_timestamps(column, options, None)
    if column.kind in ("text", "clock") or has_identifiers(column, table):
        return _read_nullable_text(column, options)
    values = _read_numbers(column, table, options)
    if not table.is_typed and ((values.abs() < MAX_EXACT_INTEGER) & (values % 1 == 0)).all():
        return values.astype(np.int64)
    return values
