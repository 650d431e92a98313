"""The choice of the columns that hold load, and of their layout."""

import re
from collections.abc import Collection, Sequence

import pandas as pd

from forecasting.core.notes import log_note
from forecasting.io.cells import STATUS_PATTERN, CellKind, classify_cell, format_cell
from forecasting.io.headers import (
    LOAD_NAMES,
    LOAD_UNITS,
    METADATA_NAMES,
    METEOROLOGICAL_WORDS,
    QUANTITY_WORDS,
    parse_header,
)
from forecasting.io.parsing.numbers import infer_number_format
from forecasting.io.raw import RawColumn, RawTable, cache_weakly, format_names
from forecasting.io.rows import EXPORT_SIGN, IMPORT_SIGN
from forecasting.io.schema.channels import (
    find_channel_pairs,
    has_direction,
    is_auxiliary,
    is_reactive,
    remove_channel_words,
)
from forecasting.io.schema.definition import LoadLayout, NumberField, SchemaField, TableSchema
from forecasting.io.schema.layouts import DailyLayout, ImportExportLayout, LongLayout, WideLayout
from forecasting.io.schema.units import find_common_unit
from forecasting.io.settings import ReadOptions, TableOptions

MIN_DISTINCT_READINGS = 10  # Fewer numbers among text are codes.
MAX_STATUS_TEXTS = 50

_LOAD_COLUMN_HINT = "Choose one with --load-column"
_PLACEHOLDER_NAME = re.compile(r"(unnamed|column|field)\d*")
_NUMBER_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*[kmg]?(w|va)h?", re.IGNORECASE)
_APPARENT_UNITS = frozenset({"kva", "mva", "kvah", "mvah"})
# In the headers of import and export, these words do not name a feeder.
_GENERIC_WORDS = QUANTITY_WORDS | {
    "active", "real", "total", "interval", "meter", "grid", "register", "cumulative", "net",
}  # fmt: skip


def infer_load_layout(
    schema: TableSchema, options: ReadOptions, covariates: Collection[RawColumn]
) -> LoadLayout:
    """Return the layout of a table with a row per time. `covariates` cannot be load.

    Raises:
        InputError: No column is load, several could be, or a number format is ambiguous.
    """
    table, hint = schema.table, _LOAD_COLUMN_HINT

    def build_long_layout(column: RawColumn) -> LongLayout:
        return LongLayout(fields=(infer_number_field(column, table, options),))

    if options.load_column:
        return build_long_layout(table.require_column(options.load_column))
    if not options.wide and (named := table.find_by_names(LOAD_NAMES[:1], "load", f"{hint}.")):
        return build_long_layout(named)
    unassigned = [
        column
        for column in schema.value_columns
        if column not in covariates
        and column.parsed_header.name not in METADATA_NAMES
        and column.kind not in ("date", "clock")
        and not is_padding(column)
    ]
    # An empty column may be a failed meter, which should appear in the status table.
    candidates = [
        column
        for column in unassigned
        if classify_readings(column) in ("number", "blank")
        and (options.wide or column.parsed_header.words[0] not in METEOROLOGICAL_WORDS)
    ]
    numeric = [column for column in candidates if classify_readings(column) == "number"]
    if not numeric:
        hint += ", or give a file of weather alone to --weather" if covariates else ""
        raise table.build_error(f"none of {format_names(table.columns)} looks like load. {hint}.")
    pairs = [] if options.wide else find_channel_pairs(candidates)
    if pairs and (layout := _infer_channel_layout(schema, pairs, candidates, options)):
        return layout
    if not options.wide and (column := _select_load_column(schema, numeric)):
        header = column.parsed_header
        if numeric[1:] or (header.name not in LOAD_NAMES and header.unit not in LOAD_UNITS):
            log_note("%s: selected column %r as the load.", table.origin, column.header)
        return build_long_layout(column)
    has_mixed_units = len({column.parsed_header.unit for column in numeric}) > 1
    if not options.wide and (schema.feeder or has_mixed_units or any(map(_is_quantity, numeric))):
        hint += "" if schema.feeder else ", or give --wide if each is a feeder"
        raise table.build_error(f"{format_names(numeric)} could each be the load. {hint}.")
    if ignored := sorted(column.header for column in {*unassigned} - {*candidates}):
        log_note("%s: read a feeder from each column but %s.", table.origin, format_names(ignored))
    return _build_wide_layout(table, candidates, options)


def build_daily_layout(schema: TableSchema, options: TableOptions) -> DailyLayout:
    """Return the layout of a table whose `schema.time` has slots."""
    slots = schema.time.slot_seconds
    fields = tuple(infer_number_field(column, schema.table, options) for column in slots)
    return DailyLayout(fields=fields, slot_seconds=tuple(slots.values()))


def infer_number_field(column: RawColumn, table: RawTable, options: TableOptions) -> NumberField:
    """Return `column` with the result of `infer_number_format`."""
    return SchemaField(column=column, format=infer_number_format(column, table, options))


@cache_weakly
def classify_readings(column: RawColumn) -> CellKind:
    """Return the kind of `column` without its status text, which may fill most or all of it."""
    if column.kind != "text":
        return column.kind
    number_count, texts = 0, []
    for cell in column.labels.categories:
        kind = classify_cell(cell)
        number_count += kind == "number"
        if kind not in ("number", "blank"):
            texts.append(cell)
        if len(texts) > MAX_STATUS_TEXTS:
            # Parsing rejects a unit in each cell, which is better than losing the feeder.
            return "number" if all(map(_NUMBER_WITH_UNIT.fullmatch, texts)) else "text"
    if all(re.search(STATUS_PATTERN, text) for text in texts):
        return "number" if number_count else "blank"
    return "number" if number_count >= max(MIN_DISTINCT_READINGS, len(texts)) else "text"


def is_padding(column: RawColumn) -> bool:
    """Return whether a program named `column`, as in `Unnamed: 26`, and it is mostly empty."""
    if not _PLACEHOLDER_NAME.fullmatch(column.parsed_header.name):
        return False
    return bool(2 * (column.labels == "").sum() > len(column.labels))


def _infer_channel_layout(
    schema: TableSchema,
    pairs: Sequence[tuple[RawColumn, RawColumn]],
    candidates: Sequence[RawColumn],
    options: TableOptions,
) -> LoadLayout | None:
    """Return the layout that nets `pairs` of import and export; None if their role is unclear.

    Raises:
        InputError: Another of `candidates` is named as the load.
    """
    table, paired = schema.table, {*pair for pair in pairs}
    others = [column for column in candidates if column not in paired]
    rivals = [column for column in others if not is_auxiliary(column.header)]
    for column in rivals:
        name = column.parsed_header.name
        if name in LOAD_NAMES and not name.startswith("net") and not has_direction(name):
            raise table.build_error(
                f"the load could be {column.header!r}, or the net of {format_names(pairs[0])}. "
                f"Give --load-column {column.header!r}, or --text-columns {column.header!r} to net."
            )
    unit = pairs[0][0].parsed_header.unit
    feeders = [
        column
        for column in rivals
        if not schema.feeder and _names_feeder(column) and column.parsed_header.unit == unit
    ]
    if len(pairs) == 1 and not (feeders and _names_feeder(pairs[0][0])):
        import_field, export_field = (infer_number_field(each, table, options) for each in pairs[0])
        return ImportExportLayout(fields=(import_field, export_field))
    if schema.feeder or (len(pairs) > 1 and feeders != others):
        return None
    return _build_wide_channel_layout(table, pairs, feeders, options)


def _names_feeder(column: RawColumn) -> bool:
    """Return whether the header has a name besides its quantity, as `North import (kW)` does."""
    name = remove_channel_words(column.header)
    return not has_direction(name) and not {*parse_header(name).words} <= _GENERIC_WORDS


def _select_load_column(schema: TableSchema, columns: Sequence[RawColumn]) -> RawColumn | None:
    """Return the one of `columns` that is load, if the others are other quantities of a circuit."""
    if len(columns) == 1:
        return columns[0] if schema.feeder or _is_quantity(columns[0]) else None
    # Beside `kW` alone, `kVA` may be what the user rates. With `kVAr`, it is part of a full set.
    has_reactive = any(is_reactive(column.header) for column in columns)
    active = [
        column
        for column in columns
        if not is_auxiliary(column.header)
        and not (has_reactive and column.parsed_header.unit in _APPARENT_UNITS)
    ]
    return active[0] if len(active) == 1 and _is_quantity(active[0]) else None


def _is_quantity(column: RawColumn) -> bool:
    """Return whether the header names a quantity, like `Net demand`, not a feeder, like `North`."""
    return not QUANTITY_WORDS.isdisjoint(column.parsed_header.words)


def _build_wide_layout(
    table: RawTable, columns: Sequence[RawColumn], options: TableOptions
) -> WideLayout:
    names = pd.Index([format_cell(column.header) for column in columns])
    if names.has_duplicates:
        raise table.build_error(
            f"several columns are called {names[names.duplicated()][0]!r}. Rename all but one."
        )
    fields = tuple(infer_number_field(column, table, options) for column in columns)
    return WideLayout(fields=fields, feeder_names=tuple(names))


def _build_wide_channel_layout(
    table: RawTable,
    pairs: Sequence[tuple[RawColumn, RawColumn]],
    singles: Sequence[RawColumn],
    options: TableOptions,
) -> WideLayout:
    """Return a layout with a feeder for each of `pairs` of import and export, and of `singles`."""
    for pair in pairs:
        find_common_unit(table, pair)
    names = [format_cell(remove_channel_words(column.header)) for column, _ in pairs]
    paired_fields = [infer_number_field(each, table, options) for pair in pairs for each in pair]
    single_layout = _build_wide_layout(table, singles, options)
    return WideLayout(
        fields=(*paired_fields, *single_layout.fields),
        feeder_names=(*[*(name, name) for name in names], *single_layout.feeder_names),
        channel_signs=(IMPORT_SIGN, EXPORT_SIGN) * len(pairs) + (IMPORT_SIGN,) * len(singles),
    )
