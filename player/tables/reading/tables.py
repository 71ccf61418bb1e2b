"""Opens a table of any format, and reads its columns."""

import gzip
import logging
import os
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, Any, cast

from copac.common.data.table import Cells, Numbers, Texts, normalize_text
from copac.common.errors import InputError
from copac.common.settings import SiteOptions
from copac.player.tables.reading.column import LARGEST, Column, Want
from copac.player.tables.reading.layout import lay_out
from copac.player.tables.reading.notation import Context
from copac.player.tables.reading.sheet import Sheet
from copac.player.tables.reading.text import TextRows
from copac.player.tables.reading.typed import frame_sheet, parquet_sheet, workbook_sheet
from copac.player.tables.reading.values import numbers

log = logging.getLogger(__name__)


@contextmanager
def opened(data: Any, wanted: Sequence[str], encoding: str | None) -> Iterator[Sheet]:
    """Opens a path or a data frame as a sheet.

    Errors inside the block, and the notes that are logged after it, name the table. They may
    quote a cell, so they must stay at the site.
    """
    is_path = isinstance(data, str | os.PathLike)
    if not is_path and not (hasattr(data, "iloc") and hasattr(data, "columns")):
        raise InputError(f"a table is a path or a pandas data frame, not {type(data).__name__}")
    origin = str(data) if is_path else "the data frame"
    try:
        with ExitStack() as stack:
            sheet = (
                file_sheet(Path(data), wanted, encoding, stack) if is_path else frame_sheet(data)
            )
            yield sheet
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{origin}: it is a damaged gzip file") from None
    except OSError as error:
        raise InputError(f"{origin}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    for note in sheet.notes:
        log.warning("%s: %s", origin, note)


def names_in(data: Any, options: SiteOptions, names: Collection[str]) -> set[str]:
    """Returns those of the names that are columns of the table."""
    with opened(data, [options.label], options.encoding) as sheet:
        sheet.notes.clear()  # they are logged when the table is read
        return {name for name in names if sheet.places(name)}


def file_sheet(path: Path, wanted: Sequence[str], encoding: str | None, stack: ExitStack) -> Sheet:
    """Opens a file in the format that its magic bytes show, as extensions are often wrong."""
    file: IO[bytes] = stack.enter_context(path.expanduser().open("rb"))
    if not file.seekable():
        file = BytesIO(file.read())
    magic = file.read(4)
    file.seek(0)
    if magic == b"PAR1":
        return parquet_sheet(path.expanduser())
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return workbook_sheet(file, wanted)
    if magic.startswith(b"\x1f\x8b"):
        file = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=file)))
    rows = stack.enter_context(closing(TextRows(file, encoding)))
    sheet = lay_out(rows, wanted, rows.bulk)
    if rows.encoding == "cp1252" and not encoding:
        sheet.notes.append("read as Windows-1252; if letters look wrong, give --encoding")
    return sheet


def read(sheet: Sheet, wants: Mapping[int, Want]) -> dict[int, Cells]:
    """Parses the columns at these indices, and adds any warnings to the sheet's notes."""
    context = Context(sheet.head)
    columns = {j: Column(sheet.names[j], want, context) for j, want in wants.items()}
    rows = 0
    for block, cells in sheet.blocks:
        rows += len(block)
        for j, column in columns.items():
            column.add(block, cells[j])
        sheet.numeric.clear()
        sheet.numeric.update(j for j, column in columns.items() if column.is_plain)
    if not rows:
        raise InputError("it has no rows")
    return {j: columns.pop(j).finish(sheet.notes) for j in wants}


def refuse_twin_names(names: list[str]) -> None:
    seen = set()
    for name in filter(None, names):
        if normalize_text(name) in seen:
            raise InputError(f"two columns are named {name!r}; rename one")
        seen.add(normalize_text(name))


def as_numbers(name: str, cells: Texts) -> Numbers:
    """Converts a column that was read as text to numbers; raises if any word is not one."""
    for word in cells.words:
        if not any(abs(reading) < LARGEST for reading in numbers(word)):
            raise InputError(f"column {name!r} should hold numbers, but has {word[:40]!r}")
    sheet = Sheet([name], iter([(range(len(cells.words)), [cells.words])]))
    return cast(Numbers, read(sheet, {0: Want.NUMBER})[0][cells.codes])
