"""Reads rows from CSV and other delimited text."""

import csv
import io
import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import IO

import numpy as np
from charset_normalizer import from_bytes

from copac.common import limits
from copac.common.errors import InputError
from copac.player.tables.reading.layout import LAYOUT, Row, commonest
from copac.player.tables.reading.sheet import Block

SEPARATORS = "\t;|,"  # a tie goes to the first, as commas also occur inside numbers
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits; any code page fits the last
SAMPLE_BYTES = 1 << 20
MOST_BUFFERED = 8 * limits.LINE_LENGTH  # characters
LONGEST_CELL = csv.field_size_limit()


class TextRows:
    """Iterates over a text file's rows, each numbered as a spreadsheet would number it."""

    def __init__(self, file: IO[bytes], encoding: str | None = None) -> None:
        try:
            self._text = io.TextIOWrapper(file, encoding or encoding_of(file), newline="")
        except LookupError:
            raise InputError(f"--encoding {encoding!r} is not a known text encoding") from None
        self.encoding = self._text.encoding
        self._buffer = deque(self._lines(LAYOUT.head))
        if self._buffer:
            self._buffer[0] = self._buffer[0].removeprefix("\ufeff")
        self._separator = separator_of(list(self._buffer))
        self._number = 0

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        try:
            for row in split(self._each_line(), self._separator, strict=True):
                self._number += 1
                yield self._number, row
        except csv.Error as error:
            if "limit" in str(error):
                raise InputError(
                    f"a cell in row {self._number + 1} is over the limit of {LONGEST_CELL:,} "
                    "characters, or its quotes do not pair up"
                ) from None
            raise InputError(
                f"the quotes from row {self._number + 1} on do not pair up ({error})"
            ) from None

    def bulk(self, size: int, width: int, numeric: Collection[int]) -> Block | None:
        """Parses the next rows with numpy's much faster parser; None if they are irregular."""
        lines = self._buffer
        lines += self._lines(max(0, size - len(lines)))
        if self._separator == " " or not lines or not all(map(is_simple, lines)):
            return None
        fields = np.dtype([("", float if j in numeric else object) for j in range(width)])
        try:
            cells = np.loadtxt(
                lines, fields, comments=None, delimiter=self._separator, quotechar='"', ndmin=1
            )
        except ValueError:
            return None
        columns = [cells[name] for name in fields.names or ()]
        lines.clear()
        self._number += len(cells)
        rows = range(self._number - len(cells) + 1, self._number + 1)
        return rows, [c if j in numeric else c.tolist() for j, c in enumerate(columns)]

    def close(self) -> None:
        self._text.close()

    def _each_line(self) -> Iterator[str]:
        while True:
            if not self._buffer:
                self._buffer += self._lines(LAYOUT.head)
            if not self._buffer:
                return
            yield self._buffer.popleft()

    def _lines(self, count: int) -> list[str]:
        """Reads so many lines, or fewer if they are very long."""
        lines = []
        size = 0
        each_line = iter(partial(self._text.readline, limits.LINE_LENGTH), "")
        try:
            for line in islice(each_line, count):
                if len(line) == limits.LINE_LENGTH:
                    raise InputError(f"a line reaches the limit of {len(line):,} characters")
                lines.append(line)
                size += len(line)
                if size > MOST_BUFFERED:
                    break
        except UnicodeError:
            raise InputError(
                f"it is not all {self.encoding} text; save it as UTF-8, or give --encoding"
            ) from None
        return lines


def is_simple(line: str) -> bool:
    """Tells whether a line is one whole row, with no quote that numpy would keep as text."""
    if '"' in line and (line.count('"') % 2 or ' "' in line):
        return False
    return len(line) < LONGEST_CELL and not line.isspace()


def split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Row]:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def encoding_of(file: IO[bytes]) -> str:
    """Returns the first of the usual encodings that fits the start of the file."""
    sample = file.read(SAMPLE_BYTES)
    file.seek(0)
    if len(sample) == SAMPLE_BYTES:
        sample = sample[: (sample.rfind(b"\n") + 1) // 2 * 2]  # whole characters only
    matches = from_bytes(sample, cp_isolation=ENCODINGS, threshold=math.inf)
    if not matches:
        raise InputError(
            "it is not a workbook, Parquet, or text in a usual encoding (see --encoding)"
        )
    return min((match.encoding for match in matches), key=ENCODINGS.index)


def separator_of(lines: list[str]) -> str:
    """Detects the separator: the one that cuts the most lines into equally many fields."""

    def consistent_lines(separator: str) -> int:
        widths = []
        with suppress(csv.Error):  # the rows before the fault still count
            for row in split(lines, separator):
                if row:
                    widths.append(len(row))
        several = [width for width in widths if width > 1]
        return several.count(commonest(several)) if 2 * len(several) > len(widths) else 0

    best = max(SEPARATORS, key=consistent_lines)
    if consistent_lines(best):
        return best
    # Spaces occur in any text, so they must cut every line alike.
    filled_lines = sum(1 for line in lines if line.strip())
    return " " if consistent_lines(" ") == filled_lines else ","
