"""Lays a cohort out for training: split by the seed, and in the agreed schema."""

from dataclasses import replace

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints
from copac.common.data.blocks import are_kept
from copac.common.data.cells import Cells, Numbers, Texts, as_categories, find_name, normalize_text
from copac.common.data.dictionary import Declared, Dictionary
from copac.common.data.schema import Schema, places_in
from copac.common.families import family_of
from copac.common.settings.train import TrainSettings
from copac.player.privacy.small_groups import fold_rare_classes
from copac.player.tables.cohort import Cohort
from copac.player.tables.dependence import Dependence
from copac.player.tables.source import LocalTerms, RowPart, Splits
from copac.player.tables.split import Parts, split
from copac.player.tables.subjects import first_rows


def training_splits(
    cohort: Cohort,
    parts: Parts,
    dependence: Dependence,
    schema: Schema,
    settings: TrainSettings,
    site: str,
    min_group: int,
) -> Splits:
    """Returns a site's rows for a job. `parts` is their split by the site's own columns."""
    common = common_features(cohort, schema)
    label = respelled_cells(cohort.label, schema.wire.label)
    if by_plain_name(common) != by_plain_name(cohort.features) or label is not cohort.label:
        parts = split(common, label, cohort.subjects, settings, site, min_group)
    training, steering, certificate = parts

    unseen = None
    if dependence.copies is not None:
        certificate, unseen = unseen_first(parts, dependence.copies)
    check_label_values(cohort, schema)
    all_rows = cohort.rows(schema)
    labels = all_rows.y
    if schema.classes:
        if settings.privacy == "exact":  # under noise, no row may have a say in another's class
            subjects = cohort.subjects_of(training)
            labels[training] = fold_rare_classes(labels[training], subjects, min_group)
        is_known = labels[training] >= 0
        training = training if is_known.all() else training[is_known]
    if settings.learner == TrainSettings.learner and not are_kept(len(training), all_rows.width):
        # The relay takes them all in any order, and the table's is several times faster to read.
        training = np.sort(training)

    def laid_out(rows: Ints) -> RowPart:
        places = rows if isinstance(cohort.places, slice) else cohort.places[rows]
        return RowPart(all_rows[rows], places)

    held_out = None
    if cohort.subjects is not None:
        is_held_out = np.isin(cohort.subjects, cohort.subjects[certificate])
        held_out = laid_out(np.flatnonzero(is_held_out)).take()

    return Splits(
        training=laid_out(training),
        steering=laid_out(steering),
        certificate=laid_out(certificate),
        dependence=dependence.warning,
        unseen=unseen,
        held_out=held_out,
    )


def local_terms(cohort: Cohort, schema: Schema) -> LocalTerms:
    return LocalTerms(
        dictionary=model_dictionary(cohort, schema),
        present=tuple(c.name for c in schema.columns if c.optional and cohort.own_name(c.name)),
        spellings=own_spellings(cohort, schema),
    )


def check_label_values(cohort: Cohort, schema: Schema) -> None:
    """Raises if a quantity has a value that the job's family cannot take."""
    if isinstance(cohort.label, Numbers):
        family_of(schema).check_label(cohort.label.values, cohort.label_name or "")


def common_features(cohort: Cohort, schema: Schema) -> dict[str, Cells]:
    """Returns the columns that every site has, as all sites spell them.

    A row that two sites hold gets the same hash at both only from these.
    """
    return {c.name: respelled(cohort, c) for c in schema.columns if not c.optional}


def respelled(cohort: Cohort, column: pb.Column) -> Cells:
    """Returns a column in the agreed kind and spellings; the cells themselves, if they are so."""
    cells = cohort.cells(column)
    if isinstance(cells, Numbers) and column.kind == pb.KIND_DATE and not cells.date:
        return Numbers(cohort.values(column), date=True)
    return respelled_cells(cells, column)


def respelled_cells(cells: Cells, column: pb.Column) -> Cells:
    texts = as_categories(cells) if column.kind == pb.KIND_TEXT else None
    if texts is None:
        return cells
    places = places_in(column.categories, replace(texts, codes=np.arange(len(texts.words))))
    words = tuple(
        column.categories[place] if place >= 0 else word
        for place, word in zip(places, texts.words, strict=True)
    )
    same = [*map(normalize_text, words)] == [*map(normalize_text, texts.words)]
    return texts if same else replace(texts, words=words)


def by_plain_name(columns: dict[str, Cells]) -> dict[str, Cells]:
    return {normalize_text(name): cells for name, cells in columns.items()}


def unseen_first(parts: Parts, copies: Ints) -> tuple[Ints, int]:
    """Puts first the certificate rows that repeat no earlier row, and says how many they are."""
    order = np.concatenate(parts)
    is_first = np.isin(np.arange(len(order)), first_rows(copies[order]))
    unseen = is_first[len(parts.training) + len(parts.steering) :]
    return np.r_[parts.certificate[unseen], parts.certificate[~unseen]], int(unseen.sum())


def model_dictionary(cohort: Cohort, schema: Schema) -> Dictionary:
    """Returns the entries by which new rows are to be read, under the agreed names."""
    entries = {column.name: cohort.declared(column.name) for column in schema.columns}
    original = cohort.table.original
    names = list(original.columns)
    for source in schema.wire.sources:
        for place in find_name(source.name, names):
            entries[source.name] = original.declared.get(names[place], Declared())
    return {name: replace(entry, categories=None, range=None) for name, entry in entries.items()}


def own_spellings(cohort: Cohort, schema: Schema) -> tuple[str, ...]:
    """Returns the agreed classes as this site writes them."""
    if not isinstance(cohort.label, Texts):
        return ()
    own, classes = cohort.label.words, tuple(schema.classes)
    places = places_in(own, Texts(np.arange(len(classes)), classes))
    return tuple(own[i] if i >= 0 else word for i, word in zip(places, classes, strict=True))
