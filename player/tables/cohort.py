"""A job's cohort: the rows and columns that it takes from a table, and their values as numbers.

Training, describing, regression, evaluation and prediction all get their rows here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Floats, Ints
from copac.common.data.cells import (
    SERIAL_1970,
    Cells,
    Numbers,
    Texts,
    as_categories,
    find_name,
    looks_typed,
)
from copac.common.data.dictionary import Declared
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema, places_in
from copac.common.errors import InputError
from copac.player.tables.label import check_label, notes_on_null_codes, without_null_codes
from copac.player.tables.numbered_categories import notes_on_numbered_categories
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.reader import as_numbers
from copac.player.tables.recipe import Recipe
from copac.player.tables.table import Table

Which = Ints | slice  # some of a cohort's rows
ALL = slice(None)
NO_COLUMNS = Schema(pb.Schema(columns=[pb.Column(kind=pb.KIND_TEXT)]))


@dataclass(frozen=True, eq=False)
class Cohort:
    table: Table
    places: Ints | slice  # of its rows in the table
    columns: dict[str, Cells]  # the label among them
    label_name: str | None = None
    label_notes: tuple[Note, ...] = ()

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def label(self) -> Cells:
        """Texts if the job takes the label for classes, and Numbers if for a quantity."""
        assert self.label_name is not None, "the job has no label"
        return self.columns[self.label_name]

    @property
    def features(self) -> dict[str, Cells]:
        return {name: cells for name, cells in self.columns.items() if name != self.label_name}

    @property
    def unlabelled(self) -> int:
        """How many of the table's rows were left out for want of a label."""
        return len(self.table) - len(self)

    @cached_property
    def subjects(self) -> Ints | None:
        """Each row's subject, as `--group` declares it. Unset if every row is its own."""
        return None if self.table.subjects is None else self.table.subjects[self.places]

    @property
    def withheld(self) -> dict[str, str]:
        """The columns that stay at the site, each with the reason."""
        withheld = self.table.screening.withheld
        return {n: withheld[n].reason for n in sorted(withheld) if n not in self.columns}

    @cached_property
    def notes(self) -> list[Note]:
        """The notes on how the table, and the columns in use, were read."""
        notes = [note for note in self.table.notes if self._concerns(note)]
        notes += self.label_notes
        for name, cells in self.features.items():
            if name not in self.table.codes:  # or else the file's labels have had their say
                notes += notes_on_numbered_categories(name, cells, self.declared(name))
        return notes

    def _concerns(self, note: Note) -> bool:
        if note.column is None:
            return True
        if note.column not in self.columns:
            return False
        return isinstance(self.columns[note.column], Numbers) or not note.only_as_numbers

    def codes(self, name: str) -> Cells | None:
        """Returns the codes behind a column's value labels, if its file has such labels."""
        return self.table.codes[name][self.places] if name in self.table.codes else None

    def coded_as_one(self, name: str) -> str | None:
        """Returns the label that the file gives to 1, in a labelled column of 0 and 1."""
        cells, codes = self.columns[name], self.codes(name)
        if not isinstance(cells, Texts) or not isinstance(codes, Numbers):
            return None
        ones = cells.codes[cells.filled & (codes.values == 1)]
        if not len(ones) or not np.isin(codes.values[cells.filled], (0, 1)).all():
            return None
        return cells.words[int(ones[0])]

    def own_name(self, name: str) -> str | None:
        """Returns an agreed column's name as this site spells it, or None if it lacks that."""
        if name in self.columns:
            return name
        names = list(self.columns)
        return next((names[j] for j in find_name(name, names)), None)

    def declared(self, name: str) -> Declared:
        """Returns the dictionary's entry for an agreed column."""
        return self.table.declared.get(self.own_name(name) or name, Declared())

    def cells(self, column: pb.Column) -> Cells:
        """Returns an agreed column's cells. An optional one that the site lacks is empty."""
        name = self.own_name(column.name)
        if name is None and not column.optional:
            raise InputError(f"the center names {column.name!r}, which is no column of this job")
        if name is None or column.left_empty:
            return Texts(np.full(len(self), -1, np.int8), ())
        return self.columns[name]

    def values(self, column: pb.Column, rows: Which = ALL) -> Floats:
        """Returns a column in its agreed kind: numbers as they are, and words as their places.

        Empty cells are NaN, and so are words that are not among the column's categories.
        """
        return encode(self.cells(column), column, rows)

    def matrix(self, columns: Sequence[pb.Column], rows: Which = ALL) -> Floats:
        """Returns some columns' values as models take them: in single precision."""
        count = len(range(len(self))[rows]) if isinstance(rows, slice) else len(rows)
        x = np.empty((count, len(columns)), np.float32, order="F")
        for j, column in enumerate(columns):
            x[:, j] = self.values(column, rows)
        return x

    def bins(self, name: str, categories: Sequence[str]) -> Ints:
        """Returns each cell's bin: those of the categories, one for other words, one for empty."""
        cells = as_categories(self.cells(pb.Column(name=name)))
        if cells is None:
            raise too_many_values(name)
        places, other = places_in(categories, cells), len(categories)
        return np.where(places >= 0, places, np.where(cells.filled, other, other + 1))

    def events(self, event: pb.Event) -> Floats:
        """Returns 1 for an event, 0 for none, and NaN where the label does not tell."""
        if event.HasField("negative"):
            bins = self.bins(event.column, [event.positive, event.negative])
            return np.array([1, 0, np.nan, np.nan])[bins]
        return np.array([1, 0, np.nan])[self.bins(event.column, [event.positive])]

    def labels(self, schema: Schema, rows: Which = ALL) -> Array:
        """Returns each row's place among the agreed classes, or -1; or else its quantity."""
        if isinstance(self.label, Texts):
            return places_in(schema.classes, self.label[rows])
        return self.label.values[rows]

    def rows(self, schema: Schema, rows: Which = ALL) -> Rows:
        """Returns rows in the agreed schema, with their labels and their subjects."""
        x = self.matrix(schema.columns, rows)
        return Rows(schema, x, self.labels(schema, rows), self.subjects_of(rows))

    def unlabelled_rows(self, schema: Schema = NO_COLUMNS, rows: Which = ALL) -> Rows:
        """Returns rows to count or add up. With no schema, they have only their subjects."""
        x = self.matrix([] if schema is NO_COLUMNS else schema.columns, rows)
        return Rows(schema, x, np.zeros(len(x)), self.subjects_of(rows))

    def subjects_of(self, rows: Which) -> Ints | None:
        return None if self.subjects is None else self.subjects[rows]


def make_cohort(table: Table, recipe: Recipe) -> Cohort:
    """Takes from a table what a recipe asks for."""
    columns = {} if recipe.columns else dict(table.columns)
    for name in recipe.columns:
        found = table.find(name, "--columns")
        columns[found] = offered(table, found, "--columns")
    for option, given in recipe.quantities:
        if given:
            found = table.find(given, option)
            columns[found] = quantity(table, found, option)
    for option, given in recipe.categories:
        if given:
            found = table.find(given, option)
            columns[found] = categories(table, found, option)
    if recipe.label is None:
        return Cohort(table, ALL, columns)

    name = table.find(recipe.label, "--label")
    columns[name] = label = read_label(table, name, recipe.label_has_classes)
    if len(columns) == 1 and not recipe.columns:
        raise InputError(f"it has no column to learn from{table.screening.hint()}")
    notes = notes_on_null_codes(name, table.usable[name], label)
    if recipe.keeps_unlabelled or label.filled.all():
        return Cohort(table, ALL, columns, name, notes)
    places = np.flatnonzero(label.filled)
    return Cohort(table, places, {n: cells[places] for n, cells in columns.items()}, name, notes)


def read_label(table: Table, name: str, has_classes: bool) -> Cells:
    declared = table.declared.get(name, Declared())
    if has_classes:
        classes = as_categories(offered(table, name, "--label"))
        if classes is None or len(classes.words) > limits.CLASSES:
            raise InputError(
                f"the label {name!r} has more than {limits.CLASSES} different values; if it is a "
                "quantity, use --task regress, or --family linear"
            )
        label: Cells = without_null_codes(classes, declared)
    else:
        label = quantity(table, name, "--label")
    check_label(name, label, declared)
    return label


def offered(table: Table, name: str, option: str) -> Cells:
    """Returns a column that an option names. Raises if it is withheld."""
    if name not in table.columns:
        reason = table.screening.withheld[name].reason
        raise InputError(f"{option} {name!r} stays at the site, as {reason}: see --keep")
    return table.columns[name]


def quantity(table: Table, name: str, option: str) -> Numbers:
    """Returns a column as numbers. Naming it as a quantity outweighs a guess that it is codes."""
    cells = table.usable[name] if name in table.usable else offered(table, name, option)
    if isinstance(cells, Texts) and name in table.codes and not looks_typed(cells.words):
        cells = table.codes[name]  # the labels only name its numbers
    if isinstance(cells, Texts):
        return as_numbers(name, cells, table.declared.get(name, Declared()))
    return cells


def categories(table: Table, name: str, option: str) -> Texts:
    if (cells := as_categories(offered(table, name, option))) is None:
        raise too_many_values(name)
    return cells


def too_many_values(name: str) -> InputError:
    return InputError(f"column {name!r} should hold a few categories, and has many values")


def encode(cells: Cells, column: pb.Column, rows: Which) -> Floats:
    """Returns cells as numbers in a column's agreed kind, which may not be their own."""
    if isinstance(cells, Numbers) and column.kind != pb.KIND_TEXT:
        is_serial_number = column.kind == pb.KIND_DATE and not cells.date
        return cells.values[rows] - SERIAL_1970 if is_serial_number else cells.values[rows]
    words = as_categories(cells)
    if words is None or column.kind == pb.KIND_DATE:
        # The sites agree on such a column only if this one has next to no values in it.
        return np.full(len(cells), np.nan)[rows]
    # In a column of numbers, no and yes are 0 and 1.
    places = places_in(column.categories if column.kind == pb.KIND_TEXT else "01", words[rows])
    return np.where(places < 0, np.nan, places)
