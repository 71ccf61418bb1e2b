"""A site's table as the source of its jobs' rows."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Ints
from copac.common.data.cells import Texts
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import InputError, require
from copac.common.phrases import counted
from copac.common.settings.base import JobSettings
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.player.privacy.offer import make_offer, public_notes, seal_uncommon
from copac.player.tables.cohort import ALL, Cohort, make_cohort
from copac.player.tables.dependence import Dependence, check_independence
from copac.player.tables.ordered import check_unordered
from copac.player.tables.reading.notes import CellError
from copac.player.tables.recipe import Recipe, recipe_for
from copac.player.tables.source import LocalTerms, Splits
from copac.player.tables.split import STEERING_SHARE, Parts, combined, salted_sums, scramble, split
from copac.player.tables.subjects import renumbered
from copac.player.tables.table import Table
from copac.player.tables.training_rows import local_terms, training_splits

log = logging.getLogger(__name__)

BINNED = 100_000  # training rows, which are plenty to place a column's cuts


class TableSource:
    def __init__(self, name: str, table: Table, options: SiteOptions) -> None:
        self.table = table
        self.rows = len(table)
        self.columns = len(table.columns)
        self.fingerprint = table.fingerprint
        self.declarations = repr(sorted((n, d.entry()) for n, d in table.declared.items()))
        self._name = name
        self._options = options
        # A job asks for each of these several times, and the next job often for the same.
        self._cohort = lru_cache(1)(self._make_cohort)
        self._dependence = lru_cache(2)(lambda cohort: check_independence(cohort, options))
        self._parts = lru_cache(1)(self._split)

    def cohort(self, settings: JobSettings, task: str = "classify") -> Cohort:
        """Returns a job's cohort. An evaluation gives the `task` of its model."""
        return self._cohort(recipe_for(settings, self._options.label, task))

    def dependence(self, settings: JobSettings, task: str = "classify") -> Dependence:
        return self._dependence(self.cohort(settings, task))

    def offer(self, settings: JobSettings, cuts: int) -> pb.Offer:
        """Describes the columns that a job uses, and the sizes of its parts."""
        cohort = self.cohort(settings)
        if not isinstance(settings, TrainSettings):
            return self._offer(cohort, np.arange(len(cohort)), settings)
        if isinstance(cohort.label, Texts):
            check_unordered(cohort, cohort.label)
        if settings.privacy != "exact":
            return self._outline(settings)
        parts = self._parts(settings)
        offer = self._offer(cohort, parts.training, settings)
        offer.steering_rows, offer.certificate_rows = len(parts.steering), len(parts.certificate)
        return offer

    def _outline(self, settings: TrainSettings) -> pb.Offer:
        """Describes the whole table, so that neither the seed nor the label can ask of a row."""
        cohort = whole = self.cohort(settings)
        if cohort.unlabelled:
            recipe = recipe_for(settings, self._options.label)
            whole = make_cohort(self.table, replace(recipe, keeps_unlabelled=True))
        offer = self._offer(whole, np.arange(len(whole)), settings)
        offer.cohort_unknown = not self.has_own_label(cohort)
        offer.unlabelled_rows = 0 if offer.cohort_unknown else cohort.unlabelled
        rows = len(self.table) - offer.unlabelled_rows
        offer.steering_rows = round(rows * STEERING_SHARE)
        offer.certificate_rows = round(rows * settings.holdout)
        offer.training_rows = rows - offer.steering_rows - offer.certificate_rows
        return offer

    def has_own_label(self, cohort: Cohort) -> bool:
        """Returns whether a job's label is the one that the site's own `--label` names."""
        own = self._options.label
        return bool(own) and cohort.label_name == self.table.find(own, "--label")

    def describe_columns(
        self, cohort: Cohort, rows: Ints, sets: Ints | None, settings: JobSettings
    ) -> pb.Offer:
        """Makes any job's offer, with the names sealed that may be text about one subject."""
        options = self._options
        offer = make_offer(cohort, rows, sets, settings, options.min_group)
        # At `strict`, a name needs a noised count far above any that would be sealed.
        knows_subjects = options.group or options.independent_rows
        if not knows_subjects and options.min_group > 1 and settings.privacy != "strict":
            seal_uncommon(offer, self._name, options.min_group, self.has_own_label(cohort))
        return offer

    def _offer(self, cohort: Cohort, rows: Ints, settings: JobSettings) -> pb.Offer:
        dependence = self._dependence(cohort)
        offer = self.describe_columns(cohort, rows, dependence.sets, settings)
        offer.notes.extend(public_notes(cohort, dependence, settings, self._options.min_group))
        return offer

    def rows_to_bin(self, settings: JobSettings, schema: Schema, label: bool) -> Rows:
        cohort = self.cohort(settings)
        if not isinstance(settings, TrainSettings):
            return cohort.unlabelled_rows(schema)
        rows: Ints = self._parts(settings).training
        if settings.privacy == "exact":  # under noise, one more row must not push another out
            rows = rows[:BINNED]
        if label:  # which may have another name at each site
            require(len(schema.columns) == 1, "a histogram has several labels")
            cohort = Cohort(self.table, cohort.places, {schema.columns[0].name: cohort.label})
        return cohort.unlabelled_rows(schema, rows)

    def open(self, settings: TrainSettings, schema: Schema) -> Splits:
        cohort, dependence = self.cohort(settings), self.dependence(settings)
        parts, min_group = self._parts(settings), self._options.min_group
        return training_splits(cohort, parts, dependence, schema, settings, self._name, min_group)

    def local_terms(self, settings: TrainSettings, schema: Schema) -> LocalTerms:
        return local_terms(self.cohort(settings), schema)

    def subject_hashes(self, places: Ints | slice = ALL) -> Array:
        """Returns a hash of each subject's cells, in the rows at these places of the table."""
        hashes = self._row_hashes[places]
        if self.table.subjects is None or len(hashes) == 0:
            return hashes
        return combined(scramble(hashes), renumbered(self.table.subjects[places]))

    @cached_property
    def _row_hashes(self) -> Array:
        return salted_sums(self.table.usable, 0)

    @contextmanager
    def keeping_cells_private(self) -> Iterator[None]:
        """Logs an error that quotes a cell, and raises it in words that may leave the site."""
        try:
            yield
        except CellError as error:
            log.warning("%s: %s", self._name, error)
            raise InputError(f"{error.public}; the site's own log has the remedy") from None

    def _make_cohort(self, recipe: Recipe) -> Cohort:
        with self.keeping_cells_private():
            cohort = make_cohort(self.table, recipe)
        if cohort.unlabelled:
            rows = counted(cohort.unlabelled, "row")
            log.warning("%s: left out %s with no label", self._name, rows)
        return cohort

    def _split(self, settings: TrainSettings) -> Parts:
        cohort = self.cohort(settings)
        min_group = self._options.min_group
        return split(
            cohort.features, cohort.label, cohort.subjects, settings, self._name, min_group
        )
