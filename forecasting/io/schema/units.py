"""The unit of each feeder's load, and whether its readings are power, energy or a register."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace

import pandas as pd

from forecasting.io.headers import (
    ENERGY_UNITS,
    POWER_UNITS,
    UNIT_NAMES,
    find_label_unit,
    list_words,
    parse_header,
)
from forecasting.io.raw import RawColumn, RawTable, format_names
from forecasting.io.rows import ReadingKind
from forecasting.io.schema.definition import LoadLayout, TableSchema
from forecasting.io.schema.layouts import WideLayout

_CUMULATIVE_WORDS = frozenset({"cumulative", "accumulated", "totalizer", "totaliser"})
_POWER_WORDS = frozenset({"power", "demand", "load"})
_ENERGY_WORDS = frozenset({"energy", "energie", "energia", "register", "counter", "zählerstand"})
# Publishers use these for the energy of an interval and for mean power alike.
_AMBIGUOUS_WORDS = frozenset({
    "consumption", "usage", "consumed", "delivered", "received", "verbrauch", "verbruik",
    "consumo", "consommation",
})  # fmt: skip
# With any other word, as in `Energy demand` or `Energy Park`, the reading may be power.
_QUALIFIER_WORDS = _AMBIGUOUS_WORDS | {
    "active", "real", "net", "total", "interval", "value", "reading", "meter", "import", "export",
}  # fmt: skip


def assign_units(
    schema: TableSchema, layout: LoadLayout, label_columns: Sequence[RawColumn]
) -> TableSchema:
    """Return `schema` with the units and the kinds of the readings in `layout`.

    A unit comes from the header, or else from a column of units, `label_columns` or the feeder.

    Raises:
        InputError: The table gives one feeder several units.
    """
    columns = [field.column for field in layout.fields]
    row_units = _read_row_units(schema, label_columns)
    # A word in a channel's label or in the header of the times applies to every feeder.
    shared_words = {*list_words(schema.time.timestamp.column.header)} & {"energy"}
    shared_words |= {*list_words(" ".join([*each.labels.categories for each in label_columns]))}
    if isinstance(layout, WideLayout):
        row_unit = next(iter(row_units.values()), "")
        statements = {
            name: (column.parsed_header.unit, row_unit, _list_quantity_words(column, columns))
            for name, column in zip(layout.feeder_names, columns, strict=True)
        }
    else:
        header_unit = find_common_unit(schema.table, columns)
        words = {*list_words(column.header) for column in columns}
        statements = {
            name: (header_unit, row_units.get(name) or find_label_unit(name), words)
            for name in schema.feeder_labels.categories
        }
    units = {name: header or row for name, (header, row, _) in statements.items()}
    kinds = {
        name: kind
        for name, (header, row, words) in statements.items()
        if (kind := _infer_reading_kind({header, row} - {""}, words | shared_words))
    }
    return replace(schema, units=units, reading_kinds=kinds)


def read_feeder_attribute(
    schema: TableSchema, column: RawColumn, convert: Callable[[str], str] = str
) -> dict[str, str]:
    """Return each feeder's value in `column`, after `convert`. Unused channels do not count.

    Raises:
        InputError: The value is not constant within a feeder.
    """
    labels = column.labels
    values = pd.Categorical([*map(convert, labels.categories)]).take(labels.codes)
    pairs = pd.DataFrame({"feeder": schema.feeder_labels, "value": values})
    if schema.channels:
        pairs = pairs[schema.channel_signs != 0]
    pairs = pairs[pairs["value"] != ""].drop_duplicates()
    if (conflict_mask := pairs["feeder"].duplicated()).any():
        index = conflict_mask.idxmax()
        raise column.build_cell_error(index, "differs from this feeder's earlier rows.")
    return dict(zip(pairs["feeder"], pairs["value"], strict=True))


def _list_quantity_words(column: RawColumn, columns: Sequence[RawColumn]) -> set[str]:
    """Return the words of a feeder's header that its peers share, unlike `Energy Park`."""
    return {*list_words(column.header)}.intersection(
        *(list_words(each.header) for each in (columns[0], columns[-1]))
    )


def find_common_unit(table: RawTable, columns: Sequence[RawColumn]) -> str:
    """Return the unit that the headers of one feeder's `columns` state, or "".

    Raises:
        InputError: They state several.
    """
    stated = {column.stated_unit: column for column in columns if column.stated_unit}
    if len(stated) > 1:
        raise table.build_error(
            f"{format_names(stated.values())} have different units. Convert one of them."
        )
    return next(iter(stated), "")


def _read_row_units(schema: TableSchema, label_columns: Sequence[RawColumn]) -> dict[str, str]:
    """Return each feeder's unit by a column of units, or else by its channel's label."""
    unit_column = schema.table.find_by_names(UNIT_NAMES, "unit", "Rename all but one.")
    units: dict[str, str] = {}
    for column in (each for each in label_columns if each is not unit_column):
        units |= read_feeder_attribute(schema, column, _find_channel_unit)
    if unit_column:
        units |= read_feeder_attribute(
            schema, unit_column, lambda cell: parse_header(cell).unit or cell.lower()
        )
    return units


def _find_channel_unit(label: str) -> str:
    return label.lower() if label.lower() in ("kw", "kva") else find_label_unit(label)


def _infer_reading_kind(units: Set[str], words: Set[str]) -> ReadingKind | None:
    """Return what readings are, by their stated `units` or else by `words`; None for power."""
    if units and not units & ENERGY_UNITS:
        return None
    if words & _CUMULATIVE_WORDS:
        return "cumulative"
    if units:
        return "power or energy" if units & POWER_UNITS else "energy"
    if words & _ENERGY_WORDS:
        return "energy" if words <= _ENERGY_WORDS | _QUALIFIER_WORDS else "power or energy"
    return "power or energy" if words & _AMBIGUOUS_WORDS and not words & _POWER_WORDS else None
