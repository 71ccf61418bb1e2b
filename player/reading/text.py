"""Rows from CSV and its kin."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO

from charset_normalizer import from_bytes

from copac.common.errors import InputError
from copac.player.reading.layout import HEAD, Row, commonest

SEPARATORS = "\t;|,"  # a tie goes to the first, as commas also occur inside numbers
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SAMPLE_BYTES = 1 << 20


def text_rows(file: IO[bytes]) -> Iterator[Row]:
    text = io.TextIOWrapper(file, encoding_of(file), newline="")
    try:
        head = list(islice(text, HEAD))
        separator = separator_of(head)
        lines: Iterator[str] = chain(head, text)
        if separator == " ":
            lines = (line.strip().replace("\t", " ") for line in lines)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        ended = 0
        for row in reader:
            ended = reader.line_num
            yield row
    except csv.Error as error:
        raise InputError(f"the quotes from line {ended + 1} on do not pair up ({error})") from None
    except UnicodeError:
        raise InputError("its encoding changes partway; save it as UTF-8") from None


def encoding_of(file: IO[bytes]) -> str:
    sample = file.read(SAMPLE_BYTES)
    file.seek(0)
    if len(sample) == SAMPLE_BYTES:
        sample = sample[: (sample.rfind(b"\n") + 1) // 2 * 2]  # whole characters only
    match = from_bytes(sample, cp_isolation=ENCODINGS, threshold=1).best()
    if match is None:
        raise InputError("it is not a table of text, a workbook or Parquet")
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding


def separator_of(lines: list[str]) -> str:
    """The separator that cuts the most lines into the same number of fields."""

    def agreeing(separator: str) -> int:
        widths: list[int] = []
        with suppress(csv.Error):
            rows = csv.reader(map(str.strip, lines) if separator == " " else lines,
                              delimiter=separator, skipinitialspace=True)  # fmt: skip
            widths += (len(row) for row in rows if row)
        several = [width for width in widths if width > 1]
        return several.count(commonest(several)) if 2 * len(several) > len(widths) else 0

    best = max(SEPARATORS, key=agreeing)
    if agreeing(best):
        return best
    return " " if agreeing(" ") == sum(map(bool, map(str.strip, lines))) else ","
