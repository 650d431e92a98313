"""The detection of the header row of a text table, below any title and above any row of units."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from forecasting.core.covariates import WEATHER_SPECS
from forecasting.core.errors import InputError
from forecasting.io.cells import CellKind, classify_cell, classify_cells
from forecasting.io.headers import (
    ENERGY_UNITS,
    FEEDER_NAMES,
    HEADER_UNITS,
    LOAD_NAMES,
    LOAD_UNITS,
    TIME_NAMES,
    find_label_unit,
    list_covariate_names,
    parse_header,
)

HEADER_SEARCH_ROWS = 60
KIND_SAMPLE_ROWS = 8
MAX_SCORED_DATA_ROWS = 2  # Stopping early keeps an invalid cell further down from scoring.

_OPTIONAL_NAMES = frozenset({"", "notes", "comments", "remarks"})
_EXPECTED_NAMES_BY_KIND = frozendict(
    text=FEEDER_NAMES,
    date=TIME_NAMES,
    number=(*LOAD_NAMES, *[*list_covariate_names(spec) for spec in WEATHER_SPECS.values()]),
)


@dataclass(frozen=True, kw_only=True)
class HeaderRow:
    """The header of a text table.

    Attributes:
        names: One per column.
        unit_cells: One per column: from a row of units, or a unit of energy in the title, or "".
        body_start: The index of the first data row.
        note_count: The further columns, of notes, that most rows leave off.
    """

    names: list[str]
    unit_cells: list[str]
    body_start: int
    note_count: int = 0


def find_header_row(origin: str, first_rows: Sequence[Sequence[str]]) -> HeaderRow:
    """Return the row that most resembles names for the columns below it.

    Args:
        origin: The source's name in messages.
        first_rows: The cells of up to `HEADER_SEARCH_ROWS` rows, which may differ in length.

    Raises:
        InputError: The rows are empty, have no header, or differ from the header in length.
    """
    rows = {index: [cell.strip() for cell in row] for index, row in enumerate(first_rows)}
    rows = {index: row for index, row in rows.items() if any(row)}
    if not rows:
        raise InputError(f"{origin} is empty.")
    body_indices = list(rows)[len(rows) // 2 :]
    width_counts = Counter(len(rows[index]) for index in body_indices)
    width = max(width_counts, key=lambda width: (width_counts[width], width))
    padded_rows = {index: (row + [""] * width)[:width] for index, row in rows.items()}
    sample = (padded_rows[index] for index in body_indices[-KIND_SAMPLE_ROWS:])
    kinds = [classify_cells(column) for column in zip(*sample, strict=True)]

    index = _select_header_index(padded_rows, kinds)
    names = padded_rows[index]
    if _is_data_row(names, kinds, [row for number, row in padded_rows.items() if number > index]):
        raise InputError(f"{origin} has no header row. Add a first row that names the columns.")
    # Surplus cells must be blank: an extra cell in each row is often an unquoted decimal comma.
    # Only a last column of notes may be left off the rows, as Green Button exports do.
    surplus_names = {parse_header(name).name for name in rows[index][width:]} - _OPTIONAL_NAMES
    if surplus_names or any(kind != "blank" for kind in kinds[len(rows[index]) :]):
        raise InputError(
            f"{origin}: the header in row {index + 1} has {len(rows[index])} cells, "
            f"but most rows have {width}."
        )
    if (next_row := padded_rows.get(index + 1)) and _is_unit_row(next_row, kinds):
        return HeaderRow(names=names, unit_cells=next_row, body_start=index + 2)
    unit = _find_title_unit(row for number, row in rows.items() if number < index)
    unit_cells = [
        unit if kind in ("number", "blank") and not {"(", "["} & {*name} else ""
        for name, kind in zip(names, kinds, strict=True)
    ]
    note_count = sum(map(bool, rows[index][width:]))
    return HeaderRow(
        names=names, unit_cells=unit_cells, body_start=index + 1, note_count=note_count
    )


def _is_data_row(
    row: Sequence[str], kinds: Sequence[CellKind], later_rows: Sequence[Sequence[str]]
) -> bool:
    """Return whether `row` has a date above dates, or nothing that sets it apart from the rest."""
    if any(kind == "date" == classify_cell(cell) for cell, kind in zip(row, kinds, strict=True)):
        return True
    is_column_index = list(row) == [str(index) for index in range(len(row))]  # As pandas writes.
    if "number" not in kinds or not later_rows or is_column_index:
        return False
    return all(
        cell in cells if kind == "text" else classify_cell(cell) in (kind, "blank")
        for cell, kind, cells in zip(row, kinds, zip(*later_rows, strict=True), strict=True)
    )


def _find_title_unit(title_rows: Iterable[Sequence[str]]) -> str:
    """Return the unit of energy in rows such as `UOM,kWh`, unless they name several units."""
    units = {
        unit
        for row in title_rows
        if "number" not in map(classify_cell, row)  # `Total (kWh),817` describes only itself.
        for cell in row
        if (unit := parse_header(cell).unit) in LOAD_UNITS
        and (unit not in ENERGY_UNITS or find_label_unit(cell))
    }
    return units.pop() if len(units) == 1 and units <= ENERGY_UNITS else ""


def _select_header_index(rows: Mapping[int, list[str]], kinds: Sequence[CellKind]) -> int:
    """Rank rows by known names, then by cells unlike their column, then by a blank row above.

    A tie goes to the earlier row, because a title selected as the header raises an error later,
    whereas a data row selected as the header would be lost silently.
    """
    cell_counts = {index: sum(map(bool, row)) for index, row in rows.items()}
    max_cell_count = max(cell_counts.values())
    scores: dict[int, tuple[int, int, bool]] = {}
    data_row_count = 0
    for index, row in rows.items():
        cells = list(zip(row, kinds, strict=True))
        typed_cells = [(cell, kind) for cell, kind in cells if kind not in ("text", "blank")]
        lacks_only_index_name = cell_counts[index] == max_cell_count - 1 and not row[0]
        if 2 * cell_counts[index] > max_cell_count or lacks_only_index_name:
            name_count = sum(
                parse_header(cell).name in _EXPECTED_NAMES_BY_KIND.get(kind, ())
                for cell, kind in cells
            )
            word_count = sum(_is_word(cell) for cell, _ in typed_cells)
            mismatch_count = sum(
                classify_cell(cell) not in (kind, "blank") for cell, kind in typed_cells
            )
            if mismatch_count or not scores:
                follows_blank_row = index > 0 and index - 1 not in rows
                scores[index] = name_count, mismatch_count + word_count, follows_blank_row
        if scores and all(classify_cell(cell) == kind for cell, kind in typed_cells):
            data_row_count += 1
        if data_row_count == MAX_SCORED_DATA_ROWS:
            break
    return max(scores, key=scores.__getitem__)


def _is_word(cell: str) -> bool:
    return classify_cell(cell) == "text" and not any(map(str.isdigit, cell))


def _is_unit_row(row: Sequence[str], kinds: Sequence[CellKind]) -> bool:
    """Return whether `row` has no value, and either lacks its date or contains only units."""
    cells = [(cell, kind) for cell, kind in zip(row, kinds, strict=True) if cell]
    if any(classify_cell(cell) not in ("text", "blank") for cell, _ in cells):
        return False
    words = [(cell, kind) for cell, kind in cells if classify_cell(cell) == "text"]
    # Where dates are optional, as in a network, a row of data may have little but its names.
    is_data = any(kind == "text" for _, kind in words) and not any(
        kind == "date" or _is_unit(cell) for cell, kind in words
    )
    lacks_date = "date" in kinds and not is_data
    has_only_units = all(_is_unit(cell) for cell, _ in cells)
    return any(kind == "number" for _, kind in cells) and (lacks_date or has_only_units)


def _is_unit(cell: str) -> bool:
    return cell[0] in "([-%°" or cell.lower() in HEADER_UNITS
