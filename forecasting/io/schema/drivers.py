"""The columns that `drivers` names. They are separated first, so that they get no other role."""

from dataclasses import replace

import pandas as pd

from forecasting.core.drivers import build_driver_specs, get_driver_header
from forecasting.io.cells import format_cell
from forecasting.io.headers import find_ignored_words, parse_header
from forecasting.io.parsing.labels import LabelFormat
from forecasting.io.parsing.numbers import NumberFormat, infer_number_format
from forecasting.io.raw import RawColumn, RawTable
from forecasting.io.settings import ReadOptions, TableOptions


def separate_drivers(table: RawTable, options: ReadOptions) -> RawTable:
    """Return `table` with those of `options.drivers` that it has moved to `driver_columns`.

    Raises:
        InputError: A driver matches several columns, contains dates, or is the load or a key.
    """
    headers = {name: get_driver_header(name) for name in build_driver_specs(options.drivers)}
    matches = {name: _find_column(table, header, options) for name, header in headers.items()}
    drivers = {name: column for name, column in matches.items() if column}
    if not drivers:
        return table
    selected = replace(table, columns=tuple(drivers.values()))
    others = replace(table, columns=tuple(c for c in table.columns if c not in selected.columns))
    for role, header in (
        ("the load itself", options.load_column or "load"),
        ("the feeder's name", options.feeder_column or "feeder"),
        ("the time", options.date_column or options.time_column or "time"),
    ):
        if not others.find_column(header) and (column := selected.find_column(header)):
            raise table.build_error(f"{column.header!r} cannot be a driver: it is {role}.")
    if dates := [column.header for column in selected.columns if column.kind == "date"]:
        raise table.build_error(f"{dates[0]!r} cannot be a driver: it contains dates.")
    return replace(others, driver_columns=drivers)


def infer_driver_format(
    column: RawColumn, table: RawTable, options: TableOptions
) -> NumberFormat | LabelFormat:
    """Return the format of a driver, which is categorical if it is text or is declared as text.

    Raises:
        InputError: The decimal mark is ambiguous.
    """
    is_declared = any(map(replace(table, columns=(column,)).find_column, options.text_columns))
    is_categorical = isinstance(column.values.dtype, pd.CategoricalDtype)
    if is_declared or is_categorical or column.kind in ("text", "clock"):
        return LabelFormat(missing_tokens=tuple(options.missing))
    return infer_number_format(column, table, options)


def _find_column(table: RawTable, header: str, options: ReadOptions) -> RawColumn | None:
    """Match `header` exactly, or else by its words. Bracketed text that it has must match too."""
    matches = [each for each in table.columns if format_cell(each.header) == format_cell(header)]
    if matches or not parse_header(header).name:
        return table.select_unique(matches, repr(header), "Rename all but one.")
    qualifiers = find_ignored_words(header)
    candidates = tuple(
        column
        for column in table.columns
        if column.header not in options.drivers
        and (not qualifiers or find_ignored_words(column.header) == qualifiers)
    )
    return replace(table, columns=candidates).find_column(header)
