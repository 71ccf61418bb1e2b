"""A job's cohort: the rows and columns that it takes from a table, and their values as numbers.

Training, describing, regression, evaluation and prediction all get theirs from `make_cohort`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Ints
from copac.common.data.blocks import ALL as ALL
from copac.common.data.blocks import Deferred, Which, places_up_to
from copac.common.data.cells import (
    SERIAL_1970,
    Cells,
    Numbers,
    SomeNumbers,
    Texts,
    as_categories,
    find_name,
)
from copac.common.data.dictionary import Declared
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema, event_query, places_in
from copac.common.errors import InputError
from copac.common.stats.hazard import LEFT_OUT
from copac.common.stats.suppression import is_small
from copac.player.tables.derived import DerivedTable
from copac.player.tables.numbered_categories import notes_on_numbered_categories
from copac.player.tables.reading.notes import Note

Encoder = Callable[[Which], Floats]
NO_COLUMNS = Schema(pb.Schema(columns=[pb.Column(kind=pb.KIND_TEXT)]))


@dataclass(frozen=True, eq=False)
class Cohort:
    table: DerivedTable
    places: Ints | slice  # of its rows in the table
    all_rows: dict[str, Cells]  # its columns, the label among them, in every row of the table
    label_name: str | None = None
    recipe_notes: tuple[Note, ...] = ()  # on the job's label and expressions
    # For each row of the table, how many of the job's filters it passed; unset if there are none.
    filters_passed: Ints | None = None
    filters: int = 0  # each `--where`, and then `--first`

    def __len__(self) -> int:
        return len(self.table) if isinstance(self.places, slice) else len(self.places)

    @cached_property
    def columns(self) -> dict[str, Cells]:
        places = self.places
        if isinstance(places, slice):
            return self.all_rows
        return {
            name: SomeNumbers(cells, places) if isinstance(cells, Numbers) else cells[places]
            for name, cells in self.all_rows.items()
        }

    @property
    def whole(self) -> "Cohort":
        """The same columns in every row of the table, whatever the filters and the label."""
        return self if isinstance(self.places, slice) else self._unfiltered

    @cached_property
    def _unfiltered(self) -> "Cohort":
        return replace(self, places=ALL, filters_passed=None, filters=0)

    @property
    def is_aimed(self) -> bool:
        """Whether a filter or an expression has a say in which rows it has."""
        return bool(self.filters) or self.label_name in self.table.derived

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
        """How many rows passed the filters, and were left out for want of a label."""
        if self.filters_passed is None:
            return len(self.table) - len(self)
        return int(np.count_nonzero(self.filters_passed == self.filters)) - len(self)

    def has_few_unlabelled(self, min_group: int) -> bool:
        """Returns whether the job chose the rows that have no label, and they are a small group."""
        if not self.is_aimed:
            return False
        left_out = np.ones(len(self.table), bool)
        if self.filters_passed is not None:
            left_out = self.filters_passed == self.filters
        left_out[self.places] = False
        subjects = self.whole.unlabelled_rows(rows=np.flatnonzero(left_out)).count
        return bool(is_small(subjects, min_group))

    @cached_property
    def subjects(self) -> Ints | None:
        """Each row's subject, as `--group` declares it. Unset if every row is its own."""
        return None if self.table.subjects is None else self.table.subjects[self.places]

    @property
    def withheld(self) -> dict[str, str]:
        """The columns that stay at the site, each with the reason."""
        withheld = self.table.screening.withheld
        return {n: withheld[n].reason for n in sorted(withheld) if n not in self.all_rows}

    @cached_property
    def notes(self) -> list[Note]:
        """The notes on how the table, and the columns in use, were read."""
        notes = [note for note in self.table.notes if self._concerns(note)]
        notes += self.recipe_notes
        for name, cells in self.whole.features.items():
            # A file's labels, or an expression, have had their say on what the numbers are.
            if name not in self.table.codes and name not in self.table.derived:
                notes += notes_on_numbered_categories(name, cells, self.declared(name))
        return notes

    def _concerns(self, note: Note) -> bool:
        if note.column is None:
            return True
        if any(note.column in derived.sources for derived in self.table.derived.values()):
            return True
        if note.column not in self.all_rows or note.column in self.table.derived:
            return False
        return isinstance(self.all_rows[note.column], Numbers) or not note.only_as_numbers

    def codes(self, name: str) -> Cells | None:
        """Returns the codes behind a column's value labels, if its file has such labels."""
        return self.table.codes[name][self.places] if name in self.table.codes else None

    def coded_as_one(self, name: str) -> str | None:
        """Returns the label that the file gives to 1, in a labelled column of 0 and 1."""
        cells, codes = self.all_rows[name], self.table.codes.get(name)
        if not isinstance(cells, Texts) or not isinstance(codes, Numbers):
            return None
        ones = cells.codes[cells.filled & (codes.values == 1)]
        if not len(ones) or not np.isin(codes.values[cells.filled], (0, 1)).all():
            return None
        return cells.words[int(ones[0])]

    def own_name(self, name: str) -> str | None:
        """Returns an agreed column's name as this site spells it, or None if it lacks that."""
        if name in self.all_rows:
            return name
        names = list(self.all_rows)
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
        return encoder(self.cells(column), column)(rows)

    def matrix(self, columns: Sequence[pb.Column], rows: Which = ALL) -> Floats:
        """Returns some columns' values as models take them: in single precision."""
        return self._deferred(columns, rows).values()

    def _deferred(self, columns: Sequence[pb.Column], rows: Which) -> Deferred:
        encoders = [encoder(self.cells(column), column) for column in columns]
        places = places_up_to(len(self))[rows] if isinstance(rows, slice) else rows
        return Deferred(partial(encoded, encoders), places, len(columns))

    def bins(self, name: str, categories: Sequence[str]) -> Ints:
        """Returns each cell's bin: those of the categories, one for other words, one for empty."""
        cells = as_categories(self.cells(pb.Column(name=name)))
        if cells is None:
            raise too_many_values(name)
        places, other = places_in(categories, cells), len(categories)
        bins = np.where(places >= 0, places, np.where(cells.filled, other, other + 1))
        return bins.astype(np.int32)

    def events(self, event: pb.Event) -> Floats:
        """Returns 1 for an event, 0 for none, and NaN where the label does not tell."""
        if event.HasField("negative"):
            bins = self.bins(event.column, [event.positive, event.negative])
            return np.array([1, 0, np.nan, np.nan])[bins]
        return np.array([1, 0, np.nan])[self.bins(event.column, [event.positive])]

    def follow_up(self, survival: pb.Survival) -> Floats:
        """Returns each row's time and event. A row that lacks either is `LEFT_OUT` of all sums."""
        time = self.values(pb.Column(name=survival.time, kind=pb.KIND_NUMBER))
        event = self.events(event_query(survival, self.label_name or ""))
        is_known = np.isfinite(time) & (time >= 0) & ~np.isnan(event)
        return np.where(is_known[:, None], np.column_stack([time, event]), LEFT_OUT)

    def labels(self, schema: Schema, rows: Which = ALL) -> Array:
        """Returns each row's place among the agreed classes, or -1; or else its quantity."""
        if schema.survival:
            return self.follow_up(schema.survival)[rows]
        if isinstance(self.label, Texts):
            return places_in(schema.classes, self.label[rows]).astype(np.int32)
        return self.label[rows].values

    def rows(self, schema: Schema, rows: Which = ALL) -> Rows:
        """Returns rows in the agreed schema, with their labels and their subjects."""
        cells = self._deferred(schema.columns, rows)
        return Rows(schema, cells, self.labels(schema, rows), self.subjects_of(rows))

    def unlabelled_rows(self, schema: Schema = NO_COLUMNS, rows: Which = ALL) -> Rows:
        """Returns rows to count or add up. With no schema, they have only their subjects."""
        cells = self._deferred([] if schema is NO_COLUMNS else schema.columns, rows)
        return Rows(schema, cells, np.zeros(len(cells.places), np.int8), self.subjects_of(rows))

    def subjects_of(self, rows: Which) -> Ints | None:
        return None if self.subjects is None else self.subjects[rows]


def too_many_values(name: str) -> InputError:
    return InputError(f"column {name!r} should hold a few categories, and has many values")


def encoded(encoders: Sequence[Encoder], rows: Ints) -> Floats:
    x = np.empty((len(rows), len(encoders)), np.float32, order="F")
    rows = rows.astype(np.intp, copy=False)  # or else each column would convert them
    for j, encode in enumerate(encoders):
        x[:, j] = encode(rows)
    return x


def encoder(cells: Cells, column: pb.Column) -> Encoder:
    """Returns what gives cells as numbers in a column's agreed kind, which may not be their own."""
    if isinstance(cells, Numbers) and column.kind != pb.KIND_TEXT:
        if column.kind == pb.KIND_DATE and not cells.date:
            return lambda rows: cells[rows].values - SERIAL_1970
        return lambda rows: cells[rows].values
    words = as_categories(cells)
    if words is None or column.kind == pb.KIND_DATE:
        # The sites agree on such a column only if this one has next to no values in it.
        return lambda rows: np.full(len(cells[rows]), np.nan)
    # In a column of numbers, no and yes are 0 and 1.
    categories = list(column.categories if column.kind == pb.KIND_TEXT else "01")

    def encode(rows: Which) -> Floats:
        places = places_in(categories, words[rows])
        if column.takes_others:
            places = np.where((places < 0) & words[rows].filled, len(categories) - 1, places)
        return np.where(places < 0, np.nan, places)

    return encode
