"""Writes predictions as CSV that is safe to open in a spreadsheet."""

import csv
import io
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from copac.common.arrays import Array
from copac.common.data.cells import NUMBER
from copac.predictor import Predictor

log = logging.getLogger(__name__)


def as_csv(predictor: Predictor, table: Any, **options: Any) -> Iterator[str]:
    """Yields the CSV text in chunks. An invalid table raises before the first."""
    if predictor.lacking:
        log.warning("%s", predictor.lacking)
    for number, rows in enumerate(predictor.blocks(table, **options)):
        columns = predictor.columns(rows)
        if number == 0:
            yield lines([columns])
        yield lines(zip(*map(cells, columns.values()), strict=True))


def cells(column: Array) -> list[Any]:
    """Returns a column's values, with its words escaped."""
    values: list[Any] = column.tolist()
    if column.dtype != object:
        return values
    escaped = {word: as_text(word) for word in set(values)}
    return [escaped[word] for word in values]


def as_text(word: str) -> str:
    """Escapes a cell with a leading quote if a spreadsheet would run it as a formula."""
    formula = len(word) > 1 and word[0] in "=+-@" and not NUMBER.fullmatch(word.lower())
    return f"'{word}" if formula else word


def spreadsheet(rows: Iterable[Iterable[object]]) -> str:
    """Writes rows as CSV in which no word is a formula."""
    return lines([as_text(c) if isinstance(c, str) else c for c in row] for row in rows)


def lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
