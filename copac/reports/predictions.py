"""Writes predictions as CSV that is safe to open in a spreadsheet."""

import csv
import io
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from copac.common.data.table import NUMBER
from copac.predictor import Predictor

log = logging.getLogger(__name__)


def as_csv(predictor: Predictor, table: Path, **options: Any) -> Iterator[str]:
    """Yields the CSV text in chunks. An invalid table raises before the first."""
    model, classes = predictor.file.model, predictor.file.schema.classes
    labels = [as_text(word) for word in classes]
    header = [["prediction", *(f"probability_{word}" for word in classes), *predictor.guaranteed]]
    if lack := predictor.lacking:
        log.warning("%s", lack)
    for rows in predictor.blocks(table, **options):
        found = model.predict(rows).tolist()
        columns = [[labels[i] for i in found] if classes else found]
        columns += model.proba(rows).round(6).T.tolist() if classes else []
        columns += predictor.guarantees(rows).T.tolist()
        yield lines([*header, *zip(*columns, strict=True)])
        header = []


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
