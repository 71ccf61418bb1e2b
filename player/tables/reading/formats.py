"""Tells a file's format from its first bytes, as extensions are often wrong, and opens it."""

import gzip
import re
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from io import BytesIO
from pathlib import Path
from typing import IO, cast

from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.player.tables.reading.layout import lay_out
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.parquet import parquet_sheet
from copac.player.tables.reading.sheet import Sheet
from copac.player.tables.reading.statistics_files import statistics_sheet
from copac.player.tables.reading.text import TextRows
from copac.player.tables.reading.workbook import workbook_sheet

GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"
OLE = b"\xd0\xcf\x11\xe0"  # the container of an .xls workbook
PARQUET = b"PAR1"
SQLITE = b"SQLite format 3"
WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}
FOLDER_OR_HIDDEN = re.compile(r"/$|(^|/)(\.|__MACOSX/)")
# By the ending of the name of pyreadstat's reader.
STATISTICS = {
    "sav": rb"\$FL[23]",
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "xport": rb"HEADER RECORD\*{7}LIB",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
}
UNREAD = {
    "an R data file": rb"RD[ABX][23]\n|[BX]\n\0|A\n[23]\n",
    "an SPSS portable file": rb".{40}ASCII SPSS PORT",
    "a Feather or Arrow file": rb"ARROW1|FEA1",
    "an Avro file": rb"Obj\x01",
    "an ORC file": rb"ORC[\0-\x08\x0b-\x0c\x0e-\x1f]|ORC\n[\0-\x1f]",
    "an HDF5 file": rb"\x89HDF",
    "a MATLAB file": rb"MATLAB \d\.\d MAT",
    "a NumPy file": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "a DuckDB database": rb".{8}DUCK[\0-\x7f]\0",
    "an Access database": rb".{4}Standard (Jet|ACE) DB",
    "a PDF document": rb"%PDF-",
    "a JSON file": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
    "an XML or HTML file": rb"(?i:(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table))",
    "a bzip2 archive": rb"BZh\d1AY",
    "an xz archive": rb"\xfd7zXZ",
    "a Zstandard archive": rb"\x28\xb5\x2f\xfd",
    "a 7-Zip archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a tar archive": rb".{257}ustar[\0 ]",
}


def file_sheet(path: Path, wanted: Sequence[str], encoding: str | None, stack: ExitStack) -> Sheet:
    """Opens a file as a sheet, which can be read until the stack closes."""
    given: IO[bytes] = stack.enter_context(path.expanduser().open("rb"))
    if not given.seekable():
        given = BytesIO(given.read())
    file = unpacked(given, stack)
    start = first_bytes(file)
    package = recognise(start, STATISTICS)
    if file is not given and (package or start.startswith((PARQUET, ZIP, OLE, GZIP, SQLITE))):
        raise InputError("it is an archive of a file that is not text; unpack it")
    if package:
        return statistics_sheet(file, package, encoding)
    if start.startswith(PARQUET):
        return parquet_sheet(path.expanduser())
    if start.startswith((ZIP, OLE)):
        return workbook_sheet(file, wanted)
    if start.startswith(SQLITE):
        raise InputError(f"it is an SQLite database; give it as sqlite:///{path}, with --query")
    if name := recognise(start, UNREAD):
        raise InputError(f"it is {name}, which copac does not read; export the table as CSV")
    rows = stack.enter_context(closing(TextRows(file, encoding)))
    sheet = lay_out(rows, wanted, rows.bulk)
    if rows.encoding == "cp1252" and not encoding:
        sheet.notes.append(Note("read as Windows-1252; if letters look wrong, give --encoding"))
    return sheet


def recognise(start: bytes, formats: dict[str, bytes]) -> str | None:
    """Returns the name of the format whose pattern matches a file's first bytes."""
    return next(
        (name for name, magic in formats.items() if re.match(magic, start, re.DOTALL)), None
    )


def unpacked(file: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """Opens the one file in a gzip or zip archive. Any other file is returned as it is."""
    start = first_bytes(file)
    if start.startswith(GZIP):
        return cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=file)))
    if not start.startswith(ZIP):
        return file
    archive = stack.enter_context(zipfile.ZipFile(file))
    if WORKBOOK_PARTS.intersection(archive.namelist()):
        file.seek(0)
        return file
    names = [name for name in archive.namelist() if not FOLDER_OR_HIDDEN.search(name)]
    if len(names) != 1:
        raise InputError(f"it is a zip archive of {listed(names) or 'nothing'}; unpack the table")
    try:
        return stack.enter_context(archive.open(names[0]))
    except RuntimeError:
        raise InputError(
            "it is a zip archive with a password or a rare method; unpack it"
        ) from None


def first_bytes(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(512)
    file.seek(0)
    return start
