"""Opens a table of any format, and reads its columns."""

import gzip
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, Any, cast

from copac.common.errors import InputError
from copac.common.table import Cells
from copac.player.reading.column import Column, Want
from copac.player.reading.layout import lay_out
from copac.player.reading.notation import Context
from copac.player.reading.sheet import Sheet
from copac.player.reading.text import text_rows
from copac.player.reading.typed import frame_sheet, parquet_sheet, workbook_sheet


def origin(data: Any) -> str:
    return str(data) if isinstance(data, str | os.PathLike) else "the data frame"


@contextmanager
def opened(data: Any, wanted: Sequence[str]) -> Iterator[Sheet]:
    """The sheet of a path or a data frame. Any fault inside the block names the table."""
    is_path = isinstance(data, str | os.PathLike)
    if not is_path and not (hasattr(data, "iloc") and hasattr(data, "columns")):
        raise InputError(f"a table is a path or a pandas data frame, not {type(data).__name__}")
    try:
        with ExitStack() as stack:
            yield file_sheet(Path(data), wanted, stack) if is_path else frame_sheet(data)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{origin(data)}: it is a damaged gzip file") from None
    except OSError as error:
        raise InputError(f"{origin(data)}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{origin(data)}: {error}") from None


def file_sheet(path: Path, wanted: Sequence[str], stack: ExitStack) -> Sheet:
    """Goes by the file's first bytes, as names often lie."""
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
    return lay_out(text_rows(file), wanted)


def read(sheet: Sheet, wants: Mapping[int, Want]) -> dict[int, Cells]:
    """The columns at these places. What was amiss is added to the sheet's notes."""
    context = Context(sheet.head)
    columns = {j: Column(sheet.names[j], want, context) for j, want in wants.items()}
    rows = 0
    for numbers, cells in sheet.blocks:
        rows += len(numbers)
        for j, column in columns.items():
            column.add(numbers, cells[j])
    if not rows:
        raise InputError("it has no rows")
    return {j: columns.pop(j).finish(sheet.notes) for j in wants}
