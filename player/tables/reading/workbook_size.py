"""Refuses a workbook that would fill the memory, before it is read.

A worksheet is read whole, with every empty cell up to its last filled one.
"""

import os
import re
import struct
import zipfile
from typing import IO, NamedTuple

from copac.common import limits
from copac.common.errors import InputError

FILLED_CELL = re.compile(
    rb"""<(?:\w+:)?c\s[^<>]*?\br=["'](?P<column>[A-Z]+)(?P<row>\d+)["'][^<>]*(?<!/)>"""
)
ODS_TAG = re.compile(rb"<table:(?:covered-)?table-(?P<kind>row|cell)(?=[\s/>])(?P<rest>[^<>]*)>")
ODS_REPEAT = re.compile(rb"""-repeated=["'](\d{1,12})""")
XLSB_DIMENSION = re.compile(rb"\x94\x01\x10(.{16})", re.DOTALL)  # the record BrtWsDim
LONGEST_ADDRESS = 12  # characters of a row's number or a column's letters that are read
BYTES_A_CELL = 10  # about the least that a filled cell takes in a workbook
SPARSE = 10  # a sheet with more cells for each filled one is mostly empty


class Extent(NamedTuple):
    height: int
    width: int
    filled: int  # cells

    def check(self) -> None:
        """Refuses a sheet with a stray cell far out."""
        if self.width * self.height > max(limits.SPARSE_CELLS, SPARSE * self.filled):
            raise InputError(
                f"a sheet reaches to row {self.height:,} and column {self.width:,}, and one that "
                f"is mostly empty may span {limits.SPARSE_CELLS:,} cells; delete the stray cells, "
                "or save the table as CSV"
            )


def check_size(file: IO[bytes]) -> int:
    """Returns a workbook's unpacked size, or raises if it or one of its sheets is too large."""
    if not zipfile.is_zipfile(file):  # the oldest format is not packed
        size = checked_bytes(file.seek(0, os.SEEK_END))
    else:
        archive = zipfile.ZipFile(file)
        size = checked_bytes(sum(part.file_size for part in archive.infolist()))
        for part in archive.infolist():
            for extent in extents(part.filename, archive.read(part)):
                extent.check()
    file.seek(0)
    return size


def checked_bytes(size: int) -> int:
    if size > limits.WORKBOOK_BYTES:
        raise InputError(
            f"a workbook may unpack to {limits.WORKBOOK_BYTES >> 20} MiB at most, as it is read "
            "whole; save it as CSV or Parquet"
        )
    return size


def extents(name: str, content: bytes) -> list[Extent]:
    """Returns the extent of each sheet in one file of a workbook's archive."""
    if name == "content.xml":
        return [ods_extent(table) for table in content.split(b"</table:table>")]
    return [xlsb_extent(content) if name.endswith(".bin") else xlsx_extent(content)]


def xlsx_extent(xml: bytes) -> Extent:
    """Measures a sheet by its filled cells, since the extent that it states may be wrong."""
    filled = height = 0
    last_column = b""
    for cell in FILLED_CELL.finditer(xml):
        filled += 1
        height = max(height, int(cell["row"][:LONGEST_ADDRESS]))
        letters = cell["column"][:LONGEST_ADDRESS]
        if (len(letters), letters) > (len(last_column), last_column):
            last_column = letters
    width = 0
    for letter in last_column:
        width = 26 * width + letter - ord("A") + 1
    return Extent(height, width, filled)


def ods_extent(xml: bytes) -> Extent:
    filled = height = width = row = column = 0
    for tag in ODS_TAG.finditer(xml):
        repeat = ODS_REPEAT.search(tag["rest"])
        count = int(repeat[1]) if repeat else 1
        if tag["kind"] == b"row":
            row += count
            column = 0
        else:
            column += count
        if b"value-type" in tag["rest"]:
            filled += 1
            height = row
            width = max(width, column)
    return Extent(height, width, filled)


def xlsb_extent(records: bytes) -> Extent:
    """Returns the extent that a sheet states, and about how many cells its bytes can hold."""
    stated = XLSB_DIMENSION.search(records[:200])
    _, bottom, _, right = struct.unpack("<4I", stated[1]) if stated else (0, 0, 0, 0)
    return Extent(bottom + 1, right + 1, len(records) // BYTES_A_CELL)
