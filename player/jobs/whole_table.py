"""A site's table with no split, for `describe` and `regression`; and the posts that they share."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.data.rows import Rows
from copac.common.data.schema import MISSING, Schema, encode_column, places_in
from copac.common.data.table import Cells, Texts, find_name, normalize_text
from copac.common.errors import InputError
from copac.common.protocol.digits import to_digits
from copac.common.stats.likelihoods import BINARY
from copac.player.jobs.handlers import Context, handles
from copac.player.privacy.offer import summarize
from copac.player.privacy.releases import Names, SiteFigure, Sum
from copac.player.tables.conforming import other_kind
from copac.player.tables.reading.tables import as_numbers
from copac.player.tables.table_source import TableSource

MOST_NOTES = 20
NO_COLUMNS = Schema(pb.Schema(columns=[pb.Column(kind=pb.KIND_TEXT)]))


class WholeTable:
    """Every row, with the label as one more column."""

    def __init__(self, context: Context) -> None:
        if not isinstance(context.source, TableSource):
            raise InputError(f"--kind {context.settings.kind} needs a table, not a simulation")
        self.settings, self.min_group = context.settings, context.options.min_group
        self.data = data = context.source.dataset
        self.columns: dict[str, Cells] = dict(data.features)
        if data.label_name:
            self.columns[data.label_name] = numbers_if_so(data.label_name, data.label)
        # Rows that may be equal by coincidence are not one subject's.
        subjects = None if data.copies else data.subjects
        self.rows = Rows(NO_COLUMNS, np.empty((len(data), 0)), np.zeros(len(data)), subjects)

    def find(self, name: str, option: str) -> str:
        """Returns this table's spelling of a column that an option names."""
        names = list(self.columns)
        if len(places := find_name(name, names)) == 1:
            return names[places[0]]
        if withheld := find_name(name, list(self.data.withheld)):
            reason = list(self.data.withheld.values())[withheld[0]]
            raise InputError(f"{option} {name!r} stays at the site, as {reason}: see --keep")
        raise InputError(f"{option} names {name!r}, which is not one of the table's columns")

    def cells(self, name: str) -> Cells:
        return self.columns[name if name in self.columns else self.find(name, "the center")]

    def values(self, column: pb.Column) -> Floats:
        """Returns a column of numbers or dates, with NaN for its empty cells."""
        return encode_column(self.cells(column.name), column, slice(None))

    def codes(self, name: str, categories: Sequence[str]) -> Ints:
        """Returns each cell's place: among the categories, then any other, then empty."""
        cells, size = as_categories(name, self.cells(name)), len(categories)
        places = places_in(categories, cells)
        return np.where(places >= 0, places, np.where(cells.filled, size, size + 1))

    def events(self, event: pb.Event) -> Floats:
        """Returns 1 for an event, 0 for none, and NaN where the cell does not tell."""
        if event.HasField("negative"):
            codes = self.codes(event.column, [event.positive, event.negative])
            return np.array([1, 0, np.nan, np.nan])[codes]
        return np.array([1, 0, np.nan])[self.codes(event.column, [event.positive])]

    def encoded(self, schema: Schema) -> Rows:
        cells = {column.name: self.cells(column.name) for column in schema.columns}
        return Rows(schema, schema.encode(cells), self.rows.y, self.rows.subjects)

    def total(self, values: Floats, digits: int = 0) -> Sum:
        """Releases exact sums that are added up already; in digits, if they need them."""
        return Sum(self.rows, (to_digits(values, digits) if digits else values).reshape(1, -1))

    def remarks(self, *first: str) -> SiteFigure:
        """Releases some notes, and then those of the reader that are not about a certificate."""
        read = [note for note in self.data.notes if note.text and "bound" not in note.text]
        notes = [*first, *(note.public(self.min_group) for note in read)]
        return SiteFigure(pb.Outcome(notes=notes[: 2 if self.settings.max_bytes else MOST_NOTES]))


def numbers_if_so(name: str, cells: Cells) -> Cells:
    """Converts a label to numbers if it holds nothing else."""
    with suppress(InputError):
        return as_numbers(name, cells) if isinstance(cells, Texts) else cells
    return cells


def as_categories(name: str, cells: Cells) -> Texts:
    if isinstance(cells, Texts):
        return cells
    values = np.unique(cells.values[cells.filled])
    if len(values) > MISSING or cells.date:
        raise InputError(f"column {name!r} should hold a few categories, and has many values")
    words = tuple(np.format_float_positional(value, trim="-") for value in values)
    return Texts(np.where(cells.filled, values.searchsorted(cells.values), -1), words)


@handles(pb.ListColumns, on=Context)
def list_columns(context: Context, post: pb.ListColumns) -> Names:
    table, settings, least = WholeTable(context), context.settings, context.options.min_group
    data, columns = table.data, dict(table.columns)
    label = table.find(settings.label, "--label") if settings.label else data.label_name
    option: Any = vars(settings).get
    if not label and (option("time") or option("family")):
        raise InputError("this job needs --label, which neither it nor the site was given")
    others = {"--by": option("by"), "--time": option("time"), "--exposure": option("exposure")}
    named = {option: table.find(name, option) for option, name in others.items() if name}
    if option("columns"):
        wanted = {label, *named.values(), *(table.find(n, "--columns") for n in option("columns"))}
        columns = {name: cells for name, cells in columns.items() if name in wanted}
    is_event = option("family") in BINARY if option("family") else option("time")
    for name in filter(None, (named.get("--by"), label if is_event else None)):
        columns[name] = as_categories(name, columns[name])

    rows, subjects = np.arange(len(data)), table.rows.subjects
    if subjects is not None and settings.privacy == "strict":  # a subject counts once a column
        rows, subjects = np.unique(subjects, return_index=True)[1], None
    offer = pb.Offer(
        label=pb.Summary(column=pb.Column(name=label)),
        training_rows=len(data),
        rows_per_subject=len(data) / table.rows.count,
        withheld=[pb.Withheld(column=c, reason=r) for c, r in sorted(data.withheld.items())],
        unlabelled_rows=data.unlabelled,
        min_group=least,
    )
    for name in sorted(columns, key=normalize_text):
        summary = summarize(name, columns[name], rows, subjects, least, data.declared.get(name))
        summary.other_kind = other_kind(columns[name])
        offer.columns.append(summary)
    return Names(offer)


@handles(pb.Conclude, on=Context)
def conclude(context: Context, post: pb.Conclude) -> SiteFigure:
    return WholeTable(context).remarks()
