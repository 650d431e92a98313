"""The program that converts worksheets to CSV files, in a process that `workbook` can terminate.

Usage: `workbook_worker.py WORKBOOK OUTPUT_DIRECTORY MAX_CELLS [SHEET]`. Worksheet `i` becomes
`i.csv`, and `sheets.json` lists their names and widths. The program imports nothing of
`forecasting`, so that it starts quickly.
"""

import csv
import json
import re
import sys
from datetime import date, datetime, time, timedelta
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

# A time of day of 24:00 is the serial number 1, in the 1900 and the 1904 date system.
_MIDNIGHT_DATES = (date(1900, 1, 1), date(1904, 1, 2))
_ISO_DURATION = re.compile(r"PT(\d{1,9})H(\d\d?)M(\d\d?(?:\.\d+)?)S")


def format_value(value: object) -> str:
    """Return a cell as text. Times are rounded to seconds, since workbooks store them as floats."""
    match value:
        case float():
            return repr(value).removesuffix(".0")
        case str() if duration := _ISO_DURATION.fullmatch(value):  # OpenDocument, from 24:00.
            hours, minutes, seconds = map(float, duration.groups())
            return _format_clock(3600 * hours + 60 * minutes + seconds)
        case bool():
            return str(value).lower()
        case time():
            return _format_clock((datetime.combine(date.min, value) - datetime.min).total_seconds())
        case timedelta():
            return _format_clock(value.total_seconds())
        case datetime() if value.microsecond and value.year < datetime.max.year:
            return format_value((value + timedelta(seconds=0.5)).replace(microsecond=0))
        case date() if not isinstance(value, datetime):
            return "24:00:00" if value in _MIDNIGHT_DATES else f"{value} 00:00:00"
    return str(value)


def _format_clock(seconds: float) -> str:
    minutes, second = divmod(round(abs(seconds)), 60)
    return f"{'-' * (seconds < 0)}{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def convert_workbook(
    path: Path, output_directory: Path, max_cells: int, requested_name: str | None
) -> None:
    """Write the worksheet `requested_name`, or else all. Exit with a message past `max_cells`."""
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    names, widths, cell_count = workbook.sheet_names, {}, 0
    # --sheet applies to every file of a run, including single-sheet ones such as the limits.
    if requested_name is not None and len(names) > 1:
        if requested_name not in names:
            sys.exit(f"there is no sheet {requested_name!r}, only {', '.join(map(repr, names))}.")
        names = [requested_name]
    for index, name in enumerate(names):
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        row_count = sheet.end[0] + 1 if sheet.end else 0
        if (cell_count := cell_count + row_count * sheet.width) > max_cells:
            sys.exit(
                f"the sheet {name!r} spans {row_count:,} rows and {sheet.width:,} columns, and the "
                f"limit is {max_cells:,} cells in all. Delete any cell far from the table."
            )
        widths[name] = sheet.width
        with (output_directory / f"{index}.csv").open("w", encoding="utf-8", newline="") as output:
            rows = sheet.iter_rows() if row_count else ()
            csv.writer(output).writerows(
                row if row.count("") == len(row) else map(format_value, row) for row in rows
            )
    (output_directory / "sheets.json").write_text(json.dumps(widths), encoding="utf-8")


if __name__ == "__main__":
    workbook_path, directory, limit, *sheet_names = sys.argv[1:]
    try:
        convert_workbook(
            Path(workbook_path), Path(directory), int(limit), next(iter(sheet_names), None)
        )
    except CalamineError as error:
        sys.exit(f"{error}. Check that it is a workbook, with no cell far from its table.")
