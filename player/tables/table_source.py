"""A site's table as a source of rows: split by the seed, then laid out in the agreed schema."""

import logging
from dataclasses import replace
from functools import cached_property, lru_cache, partial

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Ints, random_source
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema, completed, own_name, places_in
from copac.common.data.table import Cells, Numbers, Texts, looks_typed, normalize_text
from copac.common.errors import InputError
from copac.common.families import has_classes
from copac.common.settings.jobs import TrainSettings
from copac.common.settings.site import SiteOptions
from copac.player.privacy.offer import summarize
from copac.player.privacy.small_groups import fold_rare_classes
from copac.player.tables.conforming import in_agreed_terms, in_agreed_units, other_kind
from copac.player.tables.dataset import Dataset
from copac.player.tables.ordered import check_unordered
from copac.player.tables.reading.tables import as_numbers
from copac.player.tables.source import Split, Splits
from copac.player.tables.split import bits, scramble, split

log = logging.getLogger(__name__)

BINNED = 100_000  # training rows, which are plenty to place a column's cuts


class TableSource:
    def __init__(self, name: str, dataset: Dataset, options: SiteOptions) -> None:
        self._name = name
        self._data = dataset
        self._least = options.min_group
        # A job asks twice, for its offer and for its rows.
        self._split = lru_cache(1)(partial(self._dealt, dataset))
        self.rows = len(dataset)
        self.columns = len(dataset.features)
        self.fingerprint = dataset.fingerprint

    @property
    def dataset(self) -> Dataset:
        return self._data

    def offer(self, settings: TrainSettings, cuts: int) -> pb.Offer:
        if not self._data.label_name:
            raise InputError("this job needs a label, and the site was given no --label")
        data, regress = self._data, not has_classes(settings.task)
        training, steering, certificate = self._split(settings)
        named, subjects = training, self._subjects(training)
        first = None if subjects is None else np.unique(subjects, return_index=True)[1]
        if first is not None and settings.privacy == "strict":  # a subject counts once a column
            named, subjects = training[first], None

        def summary(name: str, cells: Cells) -> pb.Summary:
            return summarize(name, cells, named, subjects, self._least, data.declared.get(name))

        label = summary(data.label_name, self._quantity if regress else self._classes)
        label.column.quoted = data.quoted and looks_typed(label.column.categories)
        names = sorted(data.features, key=normalize_text)
        columns = [summary(name, data.features[name]) for name in names]
        for name, column in zip(names, columns, strict=True):
            column.other_kind = other_kind(data.features[name])
        return pb.Offer(
            columns=columns,
            label=label,
            training_rows=len(training),
            steering_rows=len(steering),
            certificate_rows=len(certificate),
            withheld=[pb.Withheld(column=c, reason=r) for c, r in sorted(data.withheld.items())],
            unlabelled_rows=data.unlabelled,
            rows_per_subject=1 if first is None else len(training) / max(len(first), 1),
        )

    def training_cells(self, settings: TrainSettings, schema: Schema, label: bool) -> Rows:
        # Under strict, one more row must not push another out of the sample.
        strict = settings.privacy == "strict"
        rows = self._split(settings)[0][: None if strict else BINNED]
        mixed = (column for column in schema.columns if column.quantiles)
        data = replace(self._data, features=completed(self._data.features, schema.columns))
        cells = in_agreed_units(data, mixed, rows, rows if strict else None)[0].features
        if label:
            classes = has_classes(settings.task)
            cells = {schema.columns[0].name: self._classes if classes else self._quantity}
        return Rows(schema, schema.encode(cells, rows), np.zeros(len(rows)), self._subjects(rows))

    def subject_hashes(self) -> Array:
        data, hashes = self._data, np.zeros(self.rows, np.uint64)
        for name, cells in {**data.features, "": data.label}.items():
            salt = random_source(0, normalize_text(name)).integers(2**64, dtype=np.uint64)
            hashes += scramble(bits(cells) ^ salt) * cells.filled
        if data.subjects is None or data.copies:
            return hashes
        np.add.at(
            totals := np.zeros(data.subjects.max() + 1, np.uint64), data.subjects, scramble(hashes)
        )
        return totals

    def open(self, settings: TrainSettings, schema: Schema) -> Splits:
        data = in_agreed_terms(self._data, schema, [c for c in schema.columns if not c.optional])
        # Sites with the same rows draw the same lots only from the columns that they share.
        training, steering, certificate = (
            self._split(settings) if data is self._data else self._dealt(data, settings)
        )
        data = replace(self._data, features=completed(self._data.features, schema.columns))
        data = in_agreed_terms(data, schema, schema.columns)
        hidden = np.r_[training, steering] if settings.privacy == "strict" else None
        data, mismatches = in_agreed_units(data, schema.columns, training, hidden)
        for note in mismatches:
            log.warning("%s: %s", self._name, note)
        unseen = None
        if (subjects := self._data.subjects) is not None and self._data.copies:
            dealt = subjects[np.r_[training, steering, certificate]]
            firsts = np.unique(dealt, return_index=True)[1]
            new = np.isin(np.arange(self.rows), firsts)[len(training) + len(steering) :]
            certificate, unseen = np.r_[certificate[new], certificate[~new]], int(new.sum())
        y = self.labels(schema)
        if schema.classes:
            if settings.privacy != "strict":  # where no row may have a say in another's class
                y[training] = fold_rare_classes(y[training], self._subjects(training), self._least)
            training = training[y[training] >= 0]

        def laid_out(rows: Ints) -> Split:
            x = schema.encode(data.features, rows)
            return Split(Rows(schema, x, y[rows], self._subjects(rows)), rows)

        parts = map(laid_out, (training, steering, certificate))
        notes = tuple(note.public(self._least) for note in (*mismatches, *data.notes) if note.text)
        dictionary = {
            column.name: replace(entry, categories=None, range=None)
            for column in schema.columns
            if (entry := data.declared.get(own_name(column.name, data.features)))
        }
        doubt = self._data.doubt
        return Splits(next(parts), next(parts), next(parts), doubt, unseen, notes, dictionary)

    def labels(self, schema: Schema) -> Array:
        """Each row's place among the classes, or -1; or else its quantity."""
        if schema.classes:
            return places_in(schema.classes, self._classes)
        return self._quantity.values.astype(float)

    def spell(self, label: str) -> str:
        (place,) = places_in(self._classes.words, Texts(np.zeros(1, np.int32), (label,)))
        return label if place < 0 else self._classes.words[place]

    def _dealt(self, data: Dataset, settings: TrainSettings) -> tuple[Ints, Ints, Ints]:
        alone = settings.privacy == "strict"
        return split(data, settings.seed, self._least, settings.holdout, alone)

    def _subjects(self, rows: Ints) -> Ints | None:
        return None if self._data.subjects is None else self._data.subjects[rows]

    @cached_property
    def _classes(self) -> Texts:
        label = self._data.label
        if isinstance(label, Numbers) or len(label.words) > limits.CLASSES:
            raise InputError(
                f"the label {self._data.label_name!r} has more than {limits.CLASSES} different "
                "values; if it is a quantity, use --task regress"
            )
        check_unordered(self._data, label)
        return label

    @cached_property
    def _quantity(self) -> Numbers:
        name, label = self._data.label_name, self._data.label
        if isinstance(label, Numbers):
            return label
        try:
            return as_numbers(name, label)
        except InputError as error:
            log.warning("%s: %s", self._name, error)  # it quotes a cell, so it stays here
            raise InputError(
                f"--task regress needs a plain number in every cell of {name!r}; "
                "the site's own log shows a cell that is not"
            ) from None
