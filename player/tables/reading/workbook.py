"""Reads the worksheet that holds the table."""

import os
import re
import struct
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from copac.common import limits
from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.player.tables.reading.layout import Row, lay_out
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.sheet import Sheet
from copac.player.tables.reading.values import spell

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]+)(\d+)["'][^<>]*(?<!/)>""")
ODS_TAG = re.compile(rb"<table:(?:covered-)?table-(row|cell)(?=[\s/>])([^<>]*)>")
ODS_REPEAT = re.compile(rb"""-repeated=["'](\d{1,12})""")
XLSB_DIMENSION = re.compile(rb"\x94\x01\x10(.{16})", re.DOTALL)  # the record BrtWsDim


def workbook_sheet(file: IO[bytes], wanted: Sequence[str]) -> Sheet:
    """Reads the one visible worksheet that has the most of the wanted columns."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    size = check_size(file)
    sheets: dict[str, Sheet] = {}
    errors = []
    try:
        book = CalamineWorkbook.from_filelike(file)
        for metadata in book.sheets_metadata:
            if metadata.visible == SheetVisibleEnum.Visible:
                worksheet = book.get_sheet_by_name(metadata.name, load_merged_cells=True)
                bottom, right = worksheet.end or (0, 0)
                check_extent(bottom + 1, right + 1, size // 10)
                rows = [[*map(spell, row)] for row in worksheet.to_python(skip_empty_area=False)]
                merged = fill_merged(rows, worksheet)
                try:
                    sheets[metadata.name] = sheet = lay_out(enumerate(rows, 1), wanted)
                    if merged:
                        sheet.notes.append(Note("gave {} the value of a merged cell", merged))
                except InputError as sheet_error:
                    errors.append(sheet_error)
    except CalamineError as error:
        raise InputError(f"it cannot be read as a workbook ({error})") from None
    if not sheets:
        raise errors[0] if errors else InputError("it has no visible sheet")
    hits = {title: sum(bool(s.places(name)) for name in wanted) for title, s in sheets.items()}
    best = [title for title in sheets if hits[title] == max(hits.values())]
    if len(best) > 1 and hits[best[0]]:
        raise InputError(
            f"the sheets {listed(best)} could each be the table; "
            "hide the others, or save the right one as a file of its own"
        )
    title = max(best, key=lambda title: len(sheets[title].head) * len(sheets[title].names))
    if len(sheets) > 1:
        sheets[title].notes.append(Note("read one of several sheets", detail=f", {title!r}"))
    return sheets[title]


def fill_merged(rows: list[Row], worksheet: "CalamineSheet") -> int:
    """Copies each merged cell down the rows that it spans, and counts the copies."""
    from python_calamine import MergedCellsNotSupported

    filled = 0
    with suppress(MergedCellsNotSupported):
        for (top, left), (bottom, _) in worksheet.merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
                filled += 1
    return filled


def check_size(file: IO[bytes]) -> int:
    """Returns a workbook's unpacked size, or refuses one that would fill the memory."""
    parts = []
    if zipfile.is_zipfile(file):  # the oldest format is not packed
        parts = (archive := zipfile.ZipFile(file)).infolist()
    size = sum(part.file_size for part in parts) or file.seek(0, os.SEEK_END)
    if size > limits.WORKBOOK_BYTES:
        raise InputError(
            f"a workbook may unpack to {limits.WORKBOOK_BYTES >> 20} MiB at most, as it is read "
            "whole; save it as CSV or Parquet"
        )
    for part in parts:
        content = archive.read(part)
        if part.filename == "content.xml":
            for table in content.split(b"</table:table>"):
                check_extent(*ods_extent(table))
        else:
            check_extent(*(xlsb_extent if part.filename.endswith(".bin") else xlsx_extent)(content))
    file.seek(0)
    return size


def check_extent(height: int, width: int, filled: int) -> None:
    """Refuses a sheet with a stray cell far out."""
    if width * height > max(limits.SPARSE_CELLS, 10 * filled):
        raise InputError(
            f"a sheet reaches to row {height:,} and column {width:,}, and one that is mostly "
            f"empty may span {limits.SPARSE_CELLS:,} cells; delete the stray cells, or save the "
            "table as CSV"
        )


def xlsx_extent(xml: bytes) -> tuple[int, int, int]:
    """Returns a sheet's height, width and filled cells. The extent that it states may be wrong."""
    filled, height, letters = 0, 0, b""
    for cell in FILLED_CELL.finditer(xml):
        filled, height = filled + 1, max(height, int(cell[2][:12]))
        if (len(cell[1]), cell[1]) > (len(letters), letters):
            letters = cell[1][:12]
    return height, sum((c - 64) * 26**i for i, c in enumerate(reversed(letters))), filled


def ods_extent(xml: bytes) -> tuple[int, int, int]:
    filled = height = width = row = column = 0
    for tag in ODS_TAG.finditer(xml):
        count = int(repeat[1]) if (repeat := ODS_REPEAT.search(tag[2])) else 1
        row, column = (row + count, 0) if tag[1] == b"row" else (row, column + count)
        if b"value-type" in tag[2]:
            filled, height, width = filled + 1, row, max(width, column)
    return height, width, filled


def xlsb_extent(records: bytes) -> tuple[int, int, int]:
    """Returns the extent that a sheet states, and about how many cells its bytes can hold."""
    stated = XLSB_DIMENSION.search(records[:200])
    _, bottom, _, right = struct.unpack("<4I", stated[1]) if stated else (0, 0, 0, 0)
    return bottom + 1, right + 1, len(records) // 10
