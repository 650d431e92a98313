"""Import and export channels, as the headers of two columns or as the labels in one."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from forecasting.core.arrays import Ints
from forecasting.core.notes import log_note
from forecasting.io.headers import (
    AUXILIARY_WORDS,
    CHANNEL_NAMES,
    REACTIVE_UNITS,
    UNIT_NAMES,
    find_label_unit,
    list_words,
    parse_header,
)
from forecasting.io.parsing.timestamps import parse_timestamps
from forecasting.io.raw import RawColumn, format_names
from forecasting.io.rows import EXPORT_SIGN, IMPORT_SIGN
from forecasting.io.schema.definition import LoadLayout, LookupField, SchemaField, TableSchema
from forecasting.io.schema.time_columns import narrow_columns, sample_cells

# Flows are named as the utility sees them: it delivers to the customer, who imports.
_FLOW_WORDS = frozendict(
    dict.fromkeys(
        ("import", "imports", "imported", "delivered", "forward", "bezug", "afname"), IMPORT_SIGN
    )
    | dict.fromkeys(
        ("export", "exports", "exported", "received", "reverse", "returned", "surplus", "feedin"),
        EXPORT_SIGN,
    )
    | dict.fromkeys(("injection", "injectie", "einspeisung"), EXPORT_SIGN)
)
# Beside `import` and `export`, these are gross quantities behind the meter.
_GROSS_WORDS = frozendict(
    dict.fromkeys(("consumption", "consumed", "usage"), IMPORT_SIGN)
    | dict.fromkeys(("generation", "generated", "production"), EXPORT_SIGN)
)
_DIRECTION_WORDS = _FLOW_WORDS | _GROSS_WORDS
# Under any other header, such as `battery mode`, a label need not describe the load.
_CHANNEL_HEADER_WORDS = frozenset({
    *CHANNEL_NAMES, *UNIT_NAMES, *_FLOW_WORDS, "type", "kind", "description", "measurement",
    "quantity",
})  # fmt: skip
_RATED_VOLTAGE = re.compile(r"\d\s*kv\b", re.IGNORECASE)  # Part of a name, as in `Ascot 33 kV`.
# `A+` and `A-`, and the OBIS codes of active energy.
_ACTIVE_CODE = re.compile(
    r"^(?:(?P<import>a\+|(?:1-\d:)?1\.(?:8|29)\.\d)|a-|(?:1-\d:)?2\.(?:8|29)\.\d)(?!\w)",
    re.IGNORECASE,
)
# AEMO's NMI suffixes and Elexon's measurement quantities. Elsewhere they could be names.
_CHANNEL_CODES = frozendict({r"e\d|ai": IMPORT_SIGN, r"b\d|ae": EXPORT_SIGN, r"[qk]\d|r[ie+-]": 0})


def find_channel_pairs(columns: Sequence[RawColumn]) -> list[tuple[RawColumn, RawColumn]]:
    """Return each import and export among `columns` whose headers are otherwise equal."""
    groups: defaultdict[tuple[str, ...], list[RawColumn]] = defaultdict(list)
    for column in columns:
        if _find_sign(column.header) and not is_auxiliary(column.header):
            words = _list_label_words(_ACTIVE_CODE.sub("", column.header))
            unit = column.parsed_header.unit
            groups[*(w for w in words if w != unit and w not in _DIRECTION_WORDS)].append(column)
    pairs = []
    for group in groups.values():
        imports, exports = (
            narrow_columns(
                [column for column in group if _find_sign(column.header) == sign],
                lambda each: _FLOW_WORDS.keys() & _list_label_words(each.header),
            )
            for sign in (IMPORT_SIGN, EXPORT_SIGN)
        )
        if len(imports) == len(exports) == 1:
            pairs.append((imports[0], exports[0]))
    return pairs


def has_direction(header: str) -> bool:
    """Return whether `header` names import or export, or consumption or generation."""
    return _find_sign(header) is not None


def remove_channel_words(header: str) -> str:
    """Return `header` without its direction and unit, such as `North` for `North import (kW)`."""
    discarded = {*_DIRECTION_WORDS, parse_header(header).unit}
    name = re.sub(r"[^\W_]+", lambda word: "" if word[0].lower() in discarded else word[0], header)
    return " ".join(re.sub(r"\(\s*\)|\[\s*\]", "", name).split()).strip(" _.-") or header


def infer_channels(
    schema: TableSchema, label_columns: Sequence[RawColumn]
) -> tuple[LookupField, ...]:
    """Return those of `label_columns` that set a feeder's export or reactive rows apart.

    Raises:
        InputError: Beside export, a label is neither import nor reactive, or a column may
            describe something other than the load.
    """
    fields = (_infer_channel(schema, column) for column in label_columns)
    return tuple(filter(None, fields))


def list_label_columns(schema: TableSchema, layout: LoadLayout) -> list[RawColumn]:
    """Return the columns whose cells mostly name a channel or a unit, judging by a sample."""
    used = {field.column for field in layout.fields}
    columns = []
    for column in schema.value_columns:
        name = column.parsed_header.name
        if column not in used and (name in (*CHANNEL_NAMES, *UNIT_NAMES) or column.kind == "text"):
            cells = sample_cells(column)
            count = sum(
                _classify_label(cell, column) is not None or bool(find_label_unit(cell))
                for cell in cells
            )
            if count and 2 * count >= len(cells) and not _has_other_units(column, schema, layout):
                columns.append(column)
    return columns


def is_reactive(label: str) -> bool:
    """Return whether a header or a label names reactive power or energy."""
    return parse_header(label).unit in REACTIVE_UNITS or "reactive" in list_words(label)


def is_auxiliary(header: str) -> bool:
    """Return whether `header` names a quantity beside load, such as a voltage or a limit."""
    words = list_words(_RATED_VOLTAGE.sub("", header))
    return is_reactive(header) or not AUXILIARY_WORDS.isdisjoint(words)


def _has_other_units(column: RawColumn, schema: TableSchema, layout: LoadLayout) -> bool:
    """Return whether `column`, such as `price_unit`, is named after something other than load."""
    subject = {*column.parsed_header.words} - {*UNIT_NAMES}
    if not subject or len(subject) == len(column.parsed_header.words):
        return False
    if any(subject <= {*field.column.parsed_header.words} for field in layout.fields):
        return False
    return is_auxiliary(column.header) or any(
        subject == {*other.parsed_header.words} and other.kind == "number"
        for other in schema.value_columns
    )


def _have_shared_times(schema: TableSchema, row_signs: Ints) -> bool:
    """Return whether most rows outside the commonest channel share a time with another channel."""
    time = schema.time
    keys = [
        schema.feeder_labels.codes,
        parse_timestamps(time.timestamp.column, time.timestamp.format),
        *(field.column.labels.codes for field in time.time_of_day),
    ]
    channel_counts = pd.Series(row_signs).groupby(keys).nunique()
    minority_count = len(row_signs) - np.unique_counts(row_signs).counts.max()
    return bool(2 * (channel_counts - 1).sum() > minority_count)


def _infer_channel(schema: TableSchema, column: RawColumn) -> LookupField | None:
    labels = column.labels
    classes = {label: _classify_label(label, column) for label in labels.categories}
    signs = {label: IMPORT_SIGN if sign is None else sign for label, sign in classes.items()}
    if {*signs.values()} in ({IMPORT_SIGN}, {0}):
        return None
    row_signs = pd.Series([*signs.values()]).take(labels.codes)
    is_mixed = (row_signs.groupby(schema.feeder_labels.codes).nunique() > 1).any()
    has_export = EXPORT_SIGN in signs.values()
    # A label that never changes within a feeder, such as `generation`, usually describes the site.
    if not (is_mixed or (has_export and column.parsed_header.name in CHANNEL_NAMES)):
        return None
    unknown = [label for label, sign in classes.items() if sign is None]
    is_named = not _CHANNEL_HEADER_WORDS.isdisjoint(
        (column.parsed_header.name, *list_words(column.header))
    )
    if not (is_named or _have_shared_times(schema, row_signs.to_numpy())):
        if any(unknown) or not has_export or IMPORT_SIGN not in classes.values():
            return None
        raise schema.table.build_error(
            f"column {column.header!r} may give the direction of the load, or of something else. "
            f"Rename it to 'direction', or ignore it with --text-columns {column.header!r}."
        )
    if has_export and unknown:
        raise column.build_cell_error(
            int(labels.isin(unknown).argmax()),
            "is neither import nor export, which the other rows are. Remove such rows, or give "
            f"--feeder-column {column.header!r} to read each label as a series.",
        )
    if reactive := [label for label, sign in signs.items() if not sign]:
        log_note("%s: did not use the reactive rows, %s.", column.origin, format_names(reactive))
    return SchemaField(column=column, format=signs)


def _classify_label(label: str, column: RawColumn) -> int | None:
    """Return the sign of the channel `label` in `column`; 0 if it is reactive, None if unknown."""
    if column.parsed_header.name in CHANNEL_NAMES:
        for pattern, sign in _CHANNEL_CODES.items():
            if re.fullmatch(pattern, label, re.IGNORECASE):
                return sign
    return 0 if is_reactive(label) else _find_sign(label)


def _find_sign(label: str) -> int | None:
    if code := _ACTIVE_CODE.match(label):
        return IMPORT_SIGN if code["import"] else EXPORT_SIGN
    words = _list_label_words(label)
    for word_signs in (_FLOW_WORDS, _GROSS_WORDS):
        if signs := {word_signs[word] for word in words if word in word_signs}:
            return signs.pop() if len(signs) == 1 else None
    return None


def _list_label_words(label: str) -> list[str]:
    return " ".join(list_words(label)).replace("feed in", "feedin").split()
