"""Lays a site's table out in the agreed terms: the same columns, names, spellings and units."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints
from copac.common.data.dictionary import Declared, advice
from copac.common.data.schema import Schema, encode_column, own_name, places_in
from copac.common.data.table import SERIAL_DAYS, Cells, Numbers, Texts, as_words, normalize_text
from copac.common.data.units import COMPARED, other_units
from copac.player.tables.dataset import Dataset
from copac.player.tables.reading.notes import Note

MAJORITY = 0.62  # of all rows: a unit with more is the consortium's
# The site's unit gives way below this share of all rows. The larger unit's share is known better,
# and gives way at a tie, so that two sites do not swap.
MINORITY = {"larger": 0.6, "smaller": 0.4}


def other_kind(cells: Cells) -> "pb.Kind.ValueType":
    """Returns what else a column of numbers could hold: yes and no, or dates."""
    if isinstance(cells, Numbers) and not cells.date and cells.filled.any():
        if np.nanmin(cells.values) > SERIAL_DAYS[0] and np.nanmax(cells.values) < SERIAL_DAYS[1]:
            return pb.KIND_DATE
        if ((cells.values == 0) | (cells.values == 1) | ~cells.filled).all():
            return pb.KIND_TEXT
    return pb.KIND_UNSPECIFIED


def in_agreed_terms(data: Dataset, schema: Schema, columns: list[pb.Column]) -> Dataset:
    """Returns some agreed columns as all sites spell them; the table itself, if it is just that."""
    names = {column.name: own_name(column.name, data.features) for column in columns}
    features = {c.name: respelled(data.features[names[c.name]], c) for c in columns}
    label = respelled(data.label, schema.wire.label) if schema.classes else data.label
    same = {normalize_text(name): cells for name, cells in features.items()} == {
        normalize_text(name): cells for name, cells in data.features.items()
    }
    if same and label is data.label:
        return data
    declared = {name: data.declared[own] for name, own in names.items() if own in data.declared}
    return replace(data, features=features, label=label, declared=declared)


def respelled(cells: Cells, column: pb.Column) -> Cells:
    if isinstance(cells, Numbers):
        if column.kind == pb.KIND_DATE and not cells.date:
            return Numbers(encode_column(cells, column, slice(None)), date=True)
        return respelled(as_words(cells), column) if column.kind == pb.KIND_TEXT else cells
    places = places_in(column.categories, Texts(np.arange(len(cells.words)), cells.words))
    words = [
        column.categories[i] if i >= 0 else w for i, w in zip(places, cells.words, strict=False)
    ]
    same = [*map(normalize_text, words)] == [*map(normalize_text, cells.words)]
    return cells if same else Texts(cells.codes, tuple(words))


def in_agreed_units(
    data: Dataset, columns: Iterable[pb.Column], training: Ints, hidden: Ints | None
) -> tuple[Dataset, list[Note]]:
    """Rescales the columns whose training rows are in other units than most sites' are.

    The factor joins the column's dictionary entry, so that new rows are rescaled as well. The
    `hidden` rows are emptied instead: through the factor, one row would move all the others.
    """
    features, declared, notes = dict(data.features), dict(data.declared), []
    for column in columns:
        name = own_name(column.name, features)
        cells, entry = features[name], declared.get(name, Declared())
        if isinstance(cells, Texts) or entry.scale:
            continue
        found = other_units(cells.values[training[:COMPARED]], column)
        if not found or found.share > MAJORITY:
            continue
        size, factor = "larger" if found.factor < 1 else "smaller", float(f"{found.factor:.3g}")
        text = f"column {name!r} seems to be in other units, with {size} numbers than elsewhere"
        if found.share < MINORITY[size]:
            features[name] = Numbers(values := cells.values * np.float32(factor))
            text += ", and was rescaled to match"
            if hidden is not None:
                values[hidden] = np.nan
                text += " in prediction, and taken as empty in training"
            declared[name] = replace(entry, scale=factor)
        line = advice(name, f"scale = {factor:g}")
        notes.append(
            Note(text, detail=f"; {line}, with the exact factor, or 1 if the unit is right")
        )
    return replace(data, features=features, declared=declared), notes
