"""Time cells and size limits in each workbook format."""

import struct
import zipfile
from datetime import date, datetime, time, timedelta
from itertools import starmap

import openpyxl
import pandas as pd
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.utils.datetime import MAC_EPOCH

from forecasting import InputError, read_load
from forecasting.io.cells import parse_clock_seconds
from forecasting.io.sources import workbook
from forecasting.io.sources.workbook_worker import format_value

HEADERS = ("date", "time", "load")
DAY = date(2024, 7, 1)
MINUTES = range(30, 1441, 30)  # Interval ends, up to 24:00.
RELATIONSHIP = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def list_serial_rows(is_1904):
    day = (DAY - date(1899, 12, 30)).days - 1462 * is_1904
    return [(day, minutes / 1440, minutes + 0.1) for minutes in MINUTES]


def write_xlsx(path, is_1904):
    book = openpyxl.Workbook()
    book.epoch = MAC_EPOCH if is_1904 else book.epoch
    for row in [HEADERS, *list_serial_rows(is_1904)]:
        book.active.append(row)
    for day, clock, _ in book.active.iter_rows(min_row=2):
        day.number_format, clock.number_format = "yyyy-mm-dd", "h:mm"
    book.save(path)


def write_xls(path, is_1904):
    book = xlwt.Workbook()
    book.dates_1904, sheet = is_1904, book.add_sheet("data")
    styles = [xlwt.easyxf(num_format_str=text) for text in ("yyyy-mm-dd", "[h]:mm", "General")]
    for row_index, row in enumerate([HEADERS, *list_serial_rows(is_1904)]):
        for column_index, value in enumerate(row):
            sheet.write(row_index, column_index, value, styles[column_index])
    book.save(path)


def write_xlsb(path, is_1904):
    def pack_record(kind, content=b""):
        prefix = [kind] if kind < 128 else [kind & 127 | 128, kind >> 7]
        return bytes([*prefix, len(content)]) + content

    def pack_text(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    def pack_cell(index, value):
        if isinstance(value, str):
            return pack_record(6, struct.pack("<II", index, 2) + pack_text(value))
        return pack_record(5, struct.pack("<IId", index, index, value))

    def format_link(kind, target):
        link = f'<Relationship Id="r1" Type="{RELATIONSHIP}/{kind}" Target="{target}"/>'
        return f"<Relationships>{link}</Relationships>"

    sheet = [pack_record(0x94, struct.pack("<4I", 0, len(MINUTES), 0, 2)), pack_record(0x91)]
    for index, row in enumerate([HEADERS, *list_serial_rows(is_1904)]):
        sheet += [pack_record(0, struct.pack("<I13x", index)), *starmap(pack_cell, enumerate(row))]
    styles = [pack_record(0x2F, struct.pack("<HH12x", 0, format_id)) for format_id in (14, 20, 0)]
    book = [
        pack_record(0x99, struct.pack("<I8x", is_1904)),
        pack_record(0x9C, struct.pack("<II", 0, 1) + pack_text("r1") + pack_text("data")),
        pack_record(0x90),
        pack_record(0x84),
    ]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", format_link("officeDocument", "xl/workbook.bin"))
        archive.writestr("xl/_rels/workbook.bin.rels", format_link("worksheet", "worksheets/a.bin"))
        archive.writestr("xl/workbook.bin", b"".join(book))
        archive.writestr("xl/styles.bin", b"".join([pack_record(0x269, b"\3\0\0\0"), *styles]))
        archive.writestr("xl/worksheets/a.bin", b"".join([*sheet, pack_record(0x92)]))


def write_ods_rows(path, rows):
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="data">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )


def write_ods(path, is_1904):
    def format_row(kinds, values):
        cells = (
            f'<table:table-cell office:value-type="{kind}" '
            f'office:{"" if kind == "float" else f"{kind}-"}value="{value}"/>'
            for kind, value in zip(kinds, values, strict=True)
        )
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    rows = [
        (DAY, f"PT{minutes // 60:02}H{minutes % 60:02}M00S", minutes + 0.1) for minutes in MINUTES
    ]
    body = "".join(format_row(("date", "time", "float"), row) for row in rows)
    write_ods_rows(path, format_row(["string"] * 3, HEADERS) + body)


@pytest.mark.parametrize(
    ("suffix", "is_1904"),
    [*[(suffix, False), (suffix, True)] for suffix in ("xlsx", "xls", "xlsb")] + [("ods", False)],
)
def test_read_load_reads_time_of_day_cells(suffix, is_1904, tmp_path):
    writers = {"xlsx": write_xlsx, "xls": write_xls, "xlsb": write_xlsb, "ods": write_ods}
    writers[suffix](path := tmp_path / f"north.{suffix}", is_1904)
    rows = read_load(path)
    assert list(rows["time"]) == list(pd.date_range(DAY, periods=48, freq="30min", tz="UTC"))
    assert list(rows["load"]) == [minutes + 0.1 for minutes in MINUTES]


@given(st.integers(0, 86_399), st.integers(-999, 999))
def test_format_value_rounds_times_to_seconds(seconds, error_microseconds):
    offset = timedelta(seconds=seconds, microseconds=error_microseconds if seconds else 0)
    moment = datetime.combine(DAY, time()) + offset
    assert parse_clock_seconds(format_value(offset)) == seconds
    assert parse_clock_seconds(format_value(moment.time())) == seconds
    assert format_value(moment) == str(datetime.combine(DAY, time()) + timedelta(seconds=seconds))


def test_errors_give_the_row_numbers_of_the_sheet(tmp_path):
    book = openpyxl.Workbook()
    for row, cells in enumerate([("time", "load"), (DAY, 1), (DAY, 2)], start=4):
        book.active.cell(row, 3, cells[0]), book.active.cell(row, 4, cells[1])
    book.save(path := tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"row 5, but 2 in .*row 6"):
        read_load(path)


@pytest.mark.parametrize(
    ("cell", "limit", "value", "message"),
    [
        (
            "XFD1048576",
            "MAX_WORKBOOK_CELLS",
            workbook.MAX_WORKBOOK_CELLS,
            "limit exceeded.*far from",
        ),
        ("J100", "MAX_WORKBOOK_CELLS", 999, "100 rows and 10 columns, and the limit is 999 cells"),
        ("CA1000000", "MAX_WORKER_MEMORY_BYTES", 10**8, "over 0.1 GB of memory"),
        ("B2", "MAX_WORKBOOK_BYTES", 1000, "bytes when uncompressed, and the limit is 1,000"),
    ],
)
def test_read_load_refuses_a_workbook_past_a_limit(
    cell, limit, value, message, tmp_path, monkeypatch
):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active[cell] = "x"
    book.save(path := tmp_path / "a.xlsx")
    monkeypatch.setattr(workbook, limit, value)
    with pytest.raises(InputError, match=message):
        read_load(path)


def test_read_load_refuses_a_workbook_that_expands_too_far(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "UNCHECKED_WORKBOOK_BYTES", 1000)
    with zipfile.ZipFile(path := tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "<row/>" * 100_000)
    with pytest.raises(InputError, match="100 times its stored size"):
        read_load(path)


def test_read_load_names_an_empty_workbook_and_an_absent_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.create_sheet("Other")
    book.save(path := tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="is empty"):
        read_load(path)
    with pytest.raises(InputError, match="no sheet 'Load', only 'Sheet', 'Other'"):
        read_load(path, sheet="Load")
