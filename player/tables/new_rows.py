"""Reads a table for a model to predict on."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.dictionary import Dictionary, advice, read_dictionary
from copac.common.data.schema import Schema, completed, places_in
from copac.common.data.table import Cells, Texts, fold_text, normalize_text
from copac.common.data.units import are_far, thinned
from copac.common.errors import InputError
from copac.common.models.file import ModelFile
from copac.common.phrases import counted, listed
from copac.player.tables.reading.column import Want
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.sheet import Sheet
from copac.player.tables.reading.tables import opened, read

WANTS = {pb.KIND_NUMBER: Want.NUMBER, pb.KIND_DATE: Want.DATE, pb.KIND_TEXT: Want.TEXT}
FEWEST_ROWS = 5  # fewer may be extreme cases, and only get a warning
FAR = 20  # standard deviations
TAKEN_AS_EMPTY = (
    "which the model takes as empty; a site's bounds, `flag`, `low` and `high` hold only on "
    "tables with the columns that the site had"
)


def read_new_rows(
    data: Any, file: ModelFile, encoding: str | None, dictionary: Any, ignore_units: bool
) -> Floats:
    entries = read_dictionary(os.fspath(dictionary)) if dictionary else file.dictionary
    return file.schema.encode(read_rows(data, file, encoding, entries, ignore_units))


def read_rows(
    data: Any, file: ModelFile, encoding: str | None, dictionary: Dictionary, ignore_units: bool
) -> dict[str, Cells]:
    """Reads a model's columns from a path or a data frame, ignoring any others."""
    schema, literal = file.schema, file.version == 1
    with opened(data, [c.name for c in schema.columns], encoding, dictionary, literal) as sheet:
        places = locate(sheet, schema, file.certificate.get("needs", ()))
        found = read(sheet, {j: want(column, literal) for j, column in places.items()})
        for j, column in places.items():
            if literal and isinstance(cells := found[j], Texts):
                found[j] = as_format_1(cells, column)
            if note := shift_warning(column, found[j], refuse=not (literal or ignore_units)):
                sheet.notes.append(Note(f"column {column.name!r}: {note}"))
    return completed({column.name: found[j] for j, column in places.items()}, schema.columns)


def want(column: pb.Column, literal: bool) -> Want:
    """Returns what to read a column as. One of 0 and 1 may be spelled as no and yes."""
    flag = column.kind == pb.KIND_NUMBER and len(column.cuts) < 4 and 0 <= column.center <= 1
    return Want.FLAG if flag and not literal else WANTS[column.kind]


def as_format_1(cells: Texts, column: pb.Column) -> Texts:
    """Respells cells so that they match as in format 1, where `042` is `42` and `Y` is no `yes`."""
    known = {fold_text(word): word for word in column.categories}
    return Texts(cells.codes, tuple(known.get(fold_text(word), "") for word in cells.words))


def shift_warning(column: pb.Column, cells: Cells, refuse: bool) -> str | None:
    """Returns a warning if the cells are unlike those that the model was trained on.

    It may `refuse` those that are plainly in other units.
    """
    if not cells.filled.any():
        return "every cell is empty" if len(cells) and not column.gappy else None
    if isinstance(cells, Texts):
        new = int((cells.filled & (places_in(column.categories, cells) < 0)).sum())
        if new:
            unknown = "with a category that the model does not know"
            return f"{counted(new, 'cell')} {unknown} taken as empty"
        return None
    if len(cells) == 1 and abs(cells.values[0] - column.center) <= 3 * column.scale:
        return None  # an ordinary value, which says nothing of its unit
    far = are_far(values := thinned(cells.values), column)
    if far and refuse and len(values) >= FEWEST_ROWS:
        raise InputError(
            f"column {column.name!r} seems to be in other units than in training; to convert it, "
            f"{advice(column.name, 'scale = FACTOR')}, or give --ignore-units to go on"
        )
    if far or np.median(np.abs(values - column.center)) > FAR * column.scale:
        return "most values are far from those in training; is the unit the same?"
    return None


def locate(sheet: Sheet, schema: Schema, needed: Collection[str]) -> dict[int, pb.Column]:
    """Finds the columns. An optional one may be absent, unless the certificate has `needed` it."""
    if not sheet.headed and lacks_label(sheet, schema):
        label = int(schema.wire.label.name)
        sheet.names = [str(j + (j >= label)) for j in range(1, len(sheet.names) + 1)]
    titles = sheet.titles()
    places: dict[int, pb.Column] = {}
    exact = {normalize_text(title): j for j, title in enumerate(titles)}
    for column in schema.columns:
        key = normalize_text(column.name)
        found = [exact[key]] if key in exact else sheet.places(column.name)
        if len(found) > 1:
            raise InputError(f"{listed([titles[j] for j in found])} could each be {column.name!r}")
        if found and normalize_text(f"{titles[found[0]]} (2)") in exact:
            sheet.notes.append(Note(f"took the first of the columns named {column.name!r}"))
        places |= dict.fromkeys(found, column)
    present = {column.name for column in places.values()}
    wanted = [c.name for c in schema.columns if not c.optional or c.name in needed]
    if missing := [name for name in wanted if name not in present]:
        header = "" if sheet.headed else f" (it has no header and {len(sheet.names)} columns)"
        raise InputError(f"it lacks columns that the model needs: {listed(missing, 30)}{header}")
    if absent := [c.name for c in schema.columns if c.name not in present]:
        sheet.notes.append(Note(f"it lacks {listed(absent, 30)}, {TAKEN_AS_EMPTY}"))
    return places


def lacks_label(sheet: Sheet, schema: Schema) -> bool:
    """Whether a table with no header was saved without the label, which moves later columns."""
    names = [schema.wire.label.name, *(column.name for column in schema.columns)]
    if not all(name.isdecimal() for name in names):
        return False
    if len(sheet.names) < max(map(int, names)):
        return True
    # The model may have left out the last columns, so the width alone does not tell.
    place = int(names[0]) - 1
    cells = [
        normalize_text(row[place]) for row in sheet.head if row[place:] and row[place].strip(" ?")
    ]
    classes = {normalize_text(word) for word in schema.classes}
    return bool(classes) and 2 * sum(cell in classes for cell in cells) < len(cells)
