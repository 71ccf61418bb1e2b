"""Reads the worksheet that holds the table."""

from collections.abc import Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.player.tables.reading.layout import Row, lay_out
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.sheet import Sheet
from copac.player.tables.reading.values import spell
from copac.player.tables.reading.workbook_size import BYTES_A_CELL, Extent, check_size

if TYPE_CHECKING:
    from python_calamine import CalamineSheet


def workbook_sheet(file: IO[bytes], wanted: Sequence[str]) -> Sheet:
    """Reads the one visible worksheet that has the most of the wanted columns."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    most_filled = check_size(file) // BYTES_A_CELL
    sheets: dict[str, Sheet] = {}
    errors = []
    try:
        book = CalamineWorkbook.from_filelike(file)
        for metadata in book.sheets_metadata:
            if metadata.visible != SheetVisibleEnum.Visible:
                continue
            worksheet = book.get_sheet_by_name(metadata.name, load_merged_cells=True)
            bottom, right = worksheet.end or (0, 0)
            Extent(bottom + 1, right + 1, most_filled).check()
            try:
                sheets[metadata.name] = as_sheet(worksheet, wanted)
            except InputError as sheet_error:  # another worksheet may be the table
                errors.append(sheet_error)
    except CalamineError as error:
        raise InputError(f"it cannot be read as a workbook ({error})") from None
    if not sheets:
        raise errors[0] if errors else InputError("it has no visible sheet")
    return choose_sheet(sheets, wanted)


def as_sheet(worksheet: "CalamineSheet", wanted: Sequence[str]) -> Sheet:
    rows = [[spell(cell) for cell in row] for row in worksheet.to_python(skip_empty_area=False)]
    merged = fill_merged(rows, worksheet)
    sheet = lay_out(enumerate(rows, 1), wanted)
    if merged:
        sheet.notes.append(Note("gave {} the value of a merged cell", merged))
    return sheet


def choose_sheet(sheets: dict[str, Sheet], wanted: Sequence[str]) -> Sheet:
    """Returns the sheet with the most wanted columns. If none has any, it is the largest."""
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
