"""Checks that a cohort suits a model. Evaluation and prediction make the same checks."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from copac.common import pb
from copac.common.data.dictionary import Declared, advice
from copac.common.data.table import Cells, Numbers, Texts, find_name, yes_and_no
from copac.common.data.units import are_far, thinned
from copac.common.errors import InputError
from copac.common.models.file import ModelFile
from copac.common.phrases import listed
from copac.player.tables.cohort import ALL, Cohort, encode
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.tables import as_numbers
from copac.player.tables.units import units_advice

FEWEST_ROWS = 5  # to refuse a table for its units; fewer may be extreme cases
FAR = 20  # standard deviations, past which a column's values get a note
ORDINARY = 3  # standard deviations, within which a single value says nothing of its unit
TAKEN_AS_EMPTY = (
    "which the model takes as empty; a site's bounds, `flag`, `low` and `high` hold only on "
    "tables with the columns that the site had"
)


@dataclass(frozen=True)
class Tolerance:
    """How far a table may differ from a model's before it is refused."""

    fewest_rows: int = FEWEST_ROWS  # a column with fewer values gets only a note on its units
    believed: Collection[str] = ()  # the columns whose unit has been declared right
    needed: Collection[str] = ()  # the optional columns that the table must have all the same
    remedy: str = ""  # another way to go on with a column in other units


def fit_to_model(
    cohort: Cohort, file: ModelFile, tolerance: Tolerance
) -> tuple[Cohort, list[Note]]:
    """Returns the cohort with its columns in the model's kinds, and notes on how it differs."""
    notes = check_present(cohort, file, tolerance.needed)
    converted = {}
    for column in file.schema.columns:
        name = cohort.own_name(column.name)
        if name is None:
            continue
        if column.left_empty:
            reason = "it seemed to be in other units in training"
            notes.append(Note(f"column {name!r} is taken as empty, as {reason}", column=name))
            continue
        converted[name] = cells = in_kind(name, cohort.columns[name], column, cohort.declared(name))
        if note := compare(name, cells, column, tolerance):
            notes.append(replace(note, text=f"column {name!r}: {note.text}", column=name))
    return replace(cohort, columns=cohort.columns | converted), notes


def check_present(cohort: Cohort, file: ModelFile, needed: Collection[str]) -> list[Note]:
    """Raises if a column is lacking, unless some of the model's own sites lacked it too."""
    absent = [column for column in file.schema.columns if not cohort.own_name(column.name)]
    missing = [column.name for column in absent if not column.optional or column.name in needed]
    if missing:
        message = f"it lacks columns that the model needs: {listed(missing, 30)}"
        if withheld := [name for name in missing if find_name(name, list(cohort.withheld))]:
            message += f"; {listed(withheld)} stays at the site unless it is given to --keep"
        raise InputError(message)
    if absent:
        return [Note(f"it lacks {listed([c.name for c in absent], 30)}, {TAKEN_AS_EMPTY}")]
    return []


def in_kind(name: str, cells: Cells, column: pb.Column, declared: Declared) -> Cells:
    """Returns cells that `encode` can give in the model's kind, or raises."""
    if column.kind == pb.KIND_TEXT or not cells.filled.any():
        return cells
    if isinstance(cells, Texts) and column.kind == pb.KIND_NUMBER:
        if is_flag(column) and yes_and_no(cells.words):
            return cells
        return as_numbers(name, cells, declared)
    if isinstance(cells, Texts) or (cells.date and column.kind == pb.KIND_NUMBER):
        kind = "date" if column.kind == pb.KIND_DATE else "number"
        line = advice(name, f'type = "{kind}"')
        raise InputError(f"column {name!r} held {kind}s in training; to read it so, {line}")
    return cells


def is_flag(column: pb.Column) -> bool:
    """Whether a column of numbers seems to have held 0 and 1, which may be spelled no and yes."""
    return column.kind == pb.KIND_NUMBER and len(column.cuts) < 4 and 0 <= column.center <= 1


def compare(name: str, cells: Cells, column: pb.Column, tolerance: Tolerance) -> Note | None:
    """Returns a note if the cells are unlike those in training. Raises for plainly other units."""
    if not cells.filled.any():
        return Note("every cell is empty") if len(cells) and not column.gappy else None
    if isinstance(cells, Texts) or column.kind == pb.KIND_TEXT:
        unknown = np.count_nonzero(cells.filled & np.isnan(encode(cells, column, ALL)))
        text = "{} with a category that the model does not know taken as empty"
        return Note(text, int(unknown)) if unknown else None
    if name in tolerance.believed:
        return None
    return compare_units(name, cells, column, tolerance)


def compare_units(
    name: str, cells: Numbers, column: pb.Column, tolerance: Tolerance
) -> Note | None:
    values = thinned(encode(cells, column, ALL))
    distances = np.abs(values - column.center) / column.scale
    if len(cells) == 1 and distances[0] <= ORDINARY:
        return None
    far = are_far(values, column)
    if far and len(values) >= tolerance.fewest_rows:
        raise InputError(
            f"column {name!r} seems to be in other units than in training; "
            f"{units_advice(name)}{tolerance.remedy}"
        )
    if far or np.median(distances) > FAR:
        return Note("most values are far from those in training; is the unit the same?")
    return None
