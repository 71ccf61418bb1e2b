"""Reads a table for a model to predict on."""

import os
import sys
from dataclasses import replace
from typing import Any

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.cells import find_name, normalize_text
from copac.common.data.dictionary import read_dictionary
from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.expressions.ordering import needed_for
from copac.common.models.file import ModelFile
from copac.common.phrases import listed
from copac.player.tables.cohort import Cohort
from copac.player.tables.making import make_cohort
from copac.player.tables.model_input import FEWEST_ROWS, Tolerance, fit_to_model, is_flag
from copac.player.tables.reading.inference import Want
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.reader import opened, read
from copac.player.tables.reading.sheet import Sheet
from copac.player.tables.recipe import Recipe
from copac.player.tables.table import Table

WANTS = {pb.KIND_NUMBER: Want.NUMBER, pb.KIND_DATE: Want.DATE, pb.KIND_TEXT: Want.TEXT}


def read_new_rows(
    data: Any,
    file: ModelFile,
    encoding: str | None = None,
    dictionary: str | os.PathLike[str] | None = None,
    ignore_units: bool = False,
) -> Floats:
    """Returns the rows of a path or a data frame as the model takes them.

    A `dictionary` is read in place of the one that the model file carries.
    """
    columns = file.schema.columns
    if dictionary:
        entries = read_dictionary(os.fspath(dictionary))
    else:  # that a column may be empty was said of the site's table, and of no other
        entries = {n: replace(entry, may_be_empty=False) for n, entry in file.dictionary.items()}
    with opened(data, [column.name for column in file.inputs], encoding, entries) as sheet:
        table = read_model_columns(sheet, file)
        # The model's own factors were for its site's table, and vouch for no other.
        scaled = {name: entry.scale for name, entry in table.declared.items() if entry.scale}
        tolerance = Tolerance(
            fewest_rows=sys.maxsize if ignore_units else FEWEST_ROWS,
            believed=[name for name, scale in scaled.items() if dictionary or scale == 1],
            needed=file.certificate.get("needs", ()),
            remedy=", or give --ignore-units to go on",
        )
        try:
            cohort, notes = fit_to_model(with_derived(table, file), file, tolerance)
        except InputError as error:
            if sheet.headed:
                raise
            raise InputError(f"{error} (it has no header and {len(sheet.names)} columns)") from None
        sheet.notes += [*cohort.recipe_notes, *notes]
        return cohort.matrix(columns)


def with_derived(table: Table, file: ModelFile) -> Cohort:
    """Returns every row, with the columns that the model derives."""
    _, sources = needed_for(file.derivations, [derivation.name for derivation in file.derivations])
    lacking = [name for name in sources if not find_name(name, list(table.columns))]
    if lacking or not table.columns:
        names = lacking or [column.name for column in file.inputs]
        raise InputError(f"it lacks columns that the model needs: {listed(names, 30)}")
    derive = tuple(derivation.written for derivation in file.derivations)
    return make_cohort(table, Recipe(derive=derive))


def read_model_columns(sheet: Sheet, file: ModelFile) -> Table:
    """Reads those of a model's inputs that a sheet has, each in the model's kind.

    The kinds settle what a few rows could not, such as whether `042` is a number or a code.
    """
    places = locate(sheet, file)
    wants = {j: want_for(column) for j, column in places.items()}
    cells = read(sheet, wants)
    return Table(
        {column.name: cells[j] for j, column in places.items()},
        {column.name: sheet.declared[j] for j, column in places.items() if j in sheet.declared},
        codes={column.name: sheet.codes[j] for j, column in places.items() if j in sheet.codes},
    )


def want_for(column: pb.Column) -> Want:
    """A column of 0 and 1 may be spelled as no and yes. An expression's source has no scale."""
    if not column.kind or (column.scale and is_flag(column)):
        return Want.ANY
    return WANTS[column.kind]


def locate(sheet: Sheet, file: ModelFile) -> dict[int, pb.Column]:
    """Returns the model's inputs by their places in the sheet."""
    schema = file.schema
    if not sheet.headed and lacks_label(sheet, schema):
        label = int(schema.wire.label.name)
        positions = range(1, len(sheet.names) + 2)
        sheet.names = [str(j) for j in positions if j != label][: len(sheet.names)]
    titles = sheet.titles()
    by_title = {normalize_text(title): j for j, title in enumerate(titles)}
    places: dict[int, pb.Column] = {}
    for column in file.inputs:
        key = normalize_text(column.name)
        found = [by_title[key]] if key in by_title else sheet.places(column.name)
        if len(found) > 1:
            raise InputError(f"{listed([titles[j] for j in found])} could each be {column.name!r}")
        if found:
            places[found[0]] = column
            if normalize_text(f"{titles[found[0]]} (2)") in by_title:
                sheet.notes.append(Note(f"took the first of the columns named {column.name!r}"))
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
    cells = [row[place] for row in sheet.head if place < len(row) and row[place].strip(" ?")]
    classes = {normalize_text(word) for word in schema.classes}
    matches = sum(normalize_text(cell) in classes for cell in cells)
    return bool(classes) and matches < len(cells) / 2
