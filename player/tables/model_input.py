"""Checks that a cohort suits a model. Evaluation and prediction make the same checks.

A job stops if the model would lose a whole predictor, or get one in other units. A few unknown
cells get a note, and so does anything in a handful of rows, which may be odd cases.
"""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.data.cells import (
    NUMBER,
    Cells,
    Numbers,
    Texts,
    as_categories,
    find_name,
    yes_and_no,
)
from copac.common.data.dictionary import Declared, advice, values_line
from copac.common.data.input_checks import Counts, blank_column, may_be_blank, other_units
from copac.common.data.schema import is_unknown
from copac.common.data.units import FAR, are_far, are_odd_times, thinned
from copac.common.errors import InputError
from copac.common.expressions.operations import Type
from copac.common.models.file import ModelFile
from copac.common.phrases import listed
from copac.player.tables.cohort import ALL, Cohort, encoder
from copac.player.tables.derived import KINDS, DerivedColumn
from copac.player.tables.reading.notes import LONGEST_QUOTE, CellError, Note
from copac.player.tables.reading.reader import as_numbers

log = logging.getLogger(__name__)

FEWEST_ROWS = 5  # to refuse a table for its units; fewer may be extreme cases
TAKEN_AS_EMPTY = (
    "which the model takes as empty; a site's bounds, `flag`, `low` and `high` hold only on "
    "tables with the columns that the site had"
)


@dataclass(frozen=True)
class InputRules:
    """When new rows count as unlike those in training."""

    far: float = 20  # standard deviations, past which a column's values get a note
    ordinary: float = 3  # standard deviations, within which a single value says nothing of its unit
    flag_cuts: int = 3  # the most that a column of 0 and 1 gets


INPUT = InputRules()


@dataclass(frozen=True)
class Tolerance:
    """How far a table may differ from a model's before it is refused."""

    fewest_rows: int = FEWEST_ROWS  # a column with fewer values gets only a note on its units
    believed: Collection[str] = ()  # the columns whose unit has been declared right
    needed: Collection[str] = ()  # the optional columns that the table must have all the same
    remedy: str = ""  # another way to go on with a column in other units
    stops: bool = True  # if not, what the values would stop is a note, and the center decides


def fit_to_model(
    cohort: Cohort, file: ModelFile, tolerance: Tolerance
) -> tuple[Cohort, list[Note]]:
    """Returns the cohort with its columns in the model's kinds, and notes on how it differs."""
    notes = check_present(cohort, file, tolerance.needed)
    whole = cohort.whole  # how a column is read must not depend on which rows a filter leaves
    converted = {}
    for column in file.schema.columns:
        name = cohort.own_name(column.name)
        if name is None:
            continue
        if column.left_empty:
            reason = "it seemed to be in other units in training"
            notes.append(Note(f"column {name!r} is taken as empty, as {reason}", column=name))
            continue
        declared = cohort.declared(name)
        cells = labels_or_codes(whole, name, column)
        notes += notes_on_codes(whole, name, cells)
        if name in cohort.table.derived:
            check_derived_kind(name, cohort.table.derived[name], column)
        else:
            cells = in_kind(name, cells, column, declared)
        converted[name] = cells
        try:
            note = compare(name, cells[cohort.places], column, declared, tolerance)
        except InputError as error:
            if tolerance.stops:
                raise
            log.warning("%s", error)
            notes.append(Note(error.public if isinstance(error, CellError) else str(error)))
            continue
        if note:
            notes.append(replace(note, text=f"column {name!r}: {note.text}", column=name))
    survival = file.schema.survival
    classes = [survival.event, *survival.others] if survival else file.schema.classes
    if cohort.label_name and classes:
        cohort, label_notes = with_classes(cohort, classes)
        notes += label_notes
    return replace(cohort, all_rows=cohort.all_rows | converted), notes


def check_times(cohort: Cohort, survival: pb.Survival, tolerance: Tolerance) -> None:
    """Raises if the times to the event are dates, or seem to be in another unit than a model's."""
    cells = cohort.cells(pb.Column(name=survival.time))
    if isinstance(cells, Numbers) and cells.date:
        raise InputError(
            f"--time {survival.time!r} should hold numbers, and holds dates; --derive can make the "
            "days between two dates"
        )
    times = cohort.follow_up(survival)[:, 0]
    timed, odd = np.count_nonzero(times > 0), np.count_nonzero(odd_times(cohort, times, survival))
    if tolerance.stops and timed >= tolerance.fewest_rows and odd >= FAR.beyond * timed:
        raise InputError(other_units(survival.time))


def odd_times(cohort: Cohort, times: Floats, survival: pb.Survival) -> Mask:
    """Marks the times that suggest another unit, unless a scale or an expression has set theirs."""
    name = cohort.own_name(survival.time) or survival.time
    if cohort.declared(name).scale or name in cohort.table.derived:
        return np.zeros(len(times), bool)
    return are_odd_times(times, survival)


def with_classes(cohort: Cohort, classes: list[str]) -> tuple[Cohort, list[Note]]:
    """Returns the cohort with its label's codes in place of its words, if the classes are codes."""
    whole, name = cohort.whole, cohort.label_name or ""
    label = labels_or_codes(whole, name, pb.Column(kind=pb.KIND_TEXT, categories=classes))
    columns = cohort.all_rows | {name: as_categories(label) or whole.label}
    return replace(cohort, all_rows=columns), notes_on_codes(whole, name, label)


def check_derived_kind(name: str, derived: DerivedColumn, column: pb.Column) -> None:
    """Raises if an expression gives text where the model has numbers, or dates, or the reverse."""
    kind = derived.term.type
    if kind is Type.NULL or KINDS[kind] == column.kind:
        return
    is_category = kind is Type.NUMBER and column.kind == pb.KIND_TEXT
    if not is_category and not (kind is Type.BOOLEAN and column.kind == pb.KIND_NUMBER):
        raise InputError(f"the expression for {name!r} gives {kind}, unlike the model's column")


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


def labels_or_codes(cohort: Cohort, name: str, column: pb.Column) -> Cells:
    """Returns a column by its value labels, or by its codes if the model was trained on those."""
    labelled, codes = cohort.columns[name], cohort.codes(name)
    if codes is None:
        return labelled
    if column.kind == pb.KIND_TEXT:
        # No count of rows may decide this, or one row could change how all are read.
        could_be_codes = all(map(NUMBER.fullmatch, column.categories))
        are_labels = isinstance(labelled, Texts) and set(column.categories) <= set(labelled.words)
        return codes if could_be_codes and not are_labels else labelled
    if isinstance(labelled, Texts) and isinstance(codes, Numbers) and is_flag(column):
        # The model had 0 and 1. A file with 1 and 2 for yes and no cannot have its codes.
        has_other_codes = 2 in codes.values and 0 not in codes.values
        if has_other_codes and yes_and_no(labelled.words):
            return labelled
    return codes


def notes_on_codes(cohort: Cohort, name: str, taken: Cells) -> list[Note]:
    """Says so if a column's labels were passed over, as another file's codes may differ."""
    if taken is cohort.columns[name] or isinstance(cohort.columns[name], Numbers):
        return []
    text = "its codes are taken, and not their labels, as the model has no such categories"
    return [Note(f"column {name!r}: {text}", column=name)]


def in_kind(name: str, cells: Cells, column: pb.Column, declared: Declared) -> Cells:
    """Returns cells that an `encoder` can give in the model's kind, or raises."""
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
    """Tells whether a column of numbers seems to have held 0 and 1, which no and yes may spell."""
    has_few_values = len(column.cuts) <= INPUT.flag_cuts
    return column.kind == pb.KIND_NUMBER and has_few_values and 0 <= column.center <= 1


def compare(
    name: str, cells: Cells, column: pb.Column, declared: Declared, tolerance: Tolerance
) -> Note | None:
    """Returns a note if the cells are unlike those in training, or raises if they are far so."""
    if not cells.filled.any():
        return compare_blank(name, len(cells), column, declared)
    if isinstance(cells, Texts) or column.kind == pb.KIND_TEXT:
        return compare_categories(name, cells, column, declared)
    if name in tolerance.believed:
        return None
    return compare_units(name, cells, column, tolerance)


def compare_blank(name: str, rows: int, column: pb.Column, declared: Declared) -> Note | None:
    if not Counts(rows, filled=0).is_blank:
        return None if column.gappy else Note("every cell is empty")
    if may_be_blank(column) or declared.may_be_empty:
        return Note("every cell is empty")
    raise InputError(blank_column(name))


def compare_categories(
    name: str, cells: Cells, column: pb.Column, declared: Declared
) -> Note | None:
    is_odd = cells.filled & is_unknown(encoder(cells, column)(ALL), column)
    unknown, filled = int(is_odd.sum()), int(cells.filled.sum())
    if not unknown:
        return None
    if Counts(len(cells), filled, unknown).is_lost(column) and not declared.may_be_empty:
        raise lost_column(name, cells[is_odd], column, wholly=unknown == filled)
    taken_as = "(other)" if column.takes_others else "empty"
    return Note("{} with a category that the model does not know taken as " + taken_as, unknown)


def lost_column(name: str, unknown: Cells, column: pb.Column, wholly: bool) -> CellError:
    """Returns the error for a column whose cells are none of the model's categories."""
    known = list(column.categories) or ["0", "1"]
    if isinstance(unknown, Numbers):
        found = "dates" if unknown.date else "numbers"
        problem = f"column {name!r} holds {found}, where the model has the categories"
    else:
        cells = "no cell is" if wholly else "few cells are"
        problem = f"in column {name!r}, {cells} one of the model's categories,"

    def message(cell: str) -> str:
        return (
            f"{problem} {listed(known)}; to say what each stands for, "
            f"{advice(name, values_line({cell: '...'}))}, or `may_be_empty = true` if they "
            "really are new"
        )

    words = as_categories(unknown)
    example = words.words[words.codes[0]][:LONGEST_QUOTE] if words and words.words else "..."
    return CellError(message(example), message("..."))


def compare_units(
    name: str, cells: Numbers, column: pb.Column, tolerance: Tolerance
) -> Note | None:
    values = thinned(encoder(cells, column)(ALL))
    distances = np.abs(values - column.center) / column.scale
    if len(cells) == 1 and distances[0] <= INPUT.ordinary:
        return None
    far = are_far(values, column)
    if far and len(values) >= tolerance.fewest_rows:
        raise InputError(other_units(name) + tolerance.remedy)
    if far or np.median(distances) > INPUT.far:
        return Note("most values are far from those in training; is the unit the same?")
    return None
