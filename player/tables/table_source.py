"""A site's table as the source of its jobs' rows."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Ints
from copac.common.data.cells import Texts, as_categories
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema, places_in
from copac.common.errors import InputError, require
from copac.common.phrases import counted
from copac.common.settings.base import JobSettings
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.player.privacy.offer import make_offer, name_common, public_notes, seal_uncommon
from copac.player.tables.cohort import ALL, Cohort
from copac.player.tables.dependence import Dependence
from copac.player.tables.derived import derived_table
from copac.player.tables.making import Names, make_cohort
from copac.player.tables.ordered import check_unordered
from copac.player.tables.possible_values import Values
from copac.player.tables.reading.notes import CellError
from copac.player.tables.recipe import Recipe, recipe_for
from copac.player.tables.scope import Scope
from copac.player.tables.source import LocalTerms, Splits
from copac.player.tables.split import STEERING_SHARE, Parts, combined, salted_sums, scramble, split
from copac.player.tables.subjects import renumbered
from copac.player.tables.table import Table
from copac.player.tables.training_rows import local_terms, training_splits
from copac.player.tables.verdicts import Verdicts, own_label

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
        self._parts = lru_cache(1)(self._split)
        self._verdicts = Verdicts(options)
        self._models: dict[str | None, pb.Schema] = {}  # of evaluations, by their files' digests

    def add_model(self, digest: str, schema: pb.Schema) -> None:
        """Keeps the schema of a model that is to be evaluated, on which that cohort depends."""
        self._models.pop(digest, None)
        self._models[digest] = schema
        if len(self._models) > limits.JOBS_AT_A_SITE:
            del self._models[next(iter(self._models))]

    def recipe(self, settings: JobSettings, task: str = "classify") -> Recipe:
        """Returns a job's recipe. The `task` stands in for a model that has yet to come."""
        model = pb.Schema(task=task)
        if isinstance(settings, EvaluateSettings):
            model = self._models.get(settings.model_file, model)
        return recipe_for(settings, self._options.label, model)

    def cohort(self, settings: JobSettings, task: str = "classify") -> Cohort:
        return self._cohort(self.recipe(settings, task))

    def check_names(self, settings: JobSettings, model: pb.Schema | None = None) -> Names:
        """Raises for any mistake in a job's names and expressions that the outline alone shows."""
        if model is None:
            return Names(self.table, self.recipe(settings))
        return Names(self.table, recipe_for(settings, self._options.label, model))

    def dependence(self, settings: JobSettings, task: str = "classify") -> Dependence:
        return self._dependence(self.cohort(settings, task), self.recipe(settings, task))

    def _dependence(self, cohort: Cohort, recipe: Recipe) -> Dependence:
        if recipe.takes_table_as_it_is:
            return self._verdicts.on(cohort)
        return self._verdicts.on_table_of(cohort, recipe)

    def offer(self, settings: JobSettings, cuts: int) -> pb.Offer:
        """Describes the columns that a job uses, and the sizes of its parts."""
        cohort = self.cohort(settings)
        if isinstance(settings, TrainSettings) and isinstance(cohort.label, Texts):
            check_unordered(cohort)
        if settings.privacy != "exact":
            return self._outline(settings)
        if not isinstance(settings, TrainSettings):
            return self._offer(cohort, np.arange(len(cohort)), settings)
        check_not_empty(cohort)
        parts = self._parts(settings)
        offer = self._offer(cohort, parts.training, settings)
        offer.steering_rows, offer.certificate_rows = len(parts.steering), len(parts.certificate)
        return offer

    def _outline(self, settings: JobSettings) -> pb.Offer:
        """Describes the whole table, so that no seed, label or filter can ask of a row."""
        cohort, recipe = self.cohort(settings), self.recipe(settings)
        offer = self._offer(cohort.whole, np.arange(len(self.table)), settings)
        needs_label = recipe.label is not None and not recipe.keeps_unlabelled
        offer.cohort_unknown = recipe.filters or (needs_label and not self.has_own_label(cohort))
        offer.unlabelled_rows = 0 if offer.cohort_unknown else cohort.unlabelled
        rows = len(self.table) - offer.unlabelled_rows
        if isinstance(settings, TrainSettings):
            offer.steering_rows = round(rows * STEERING_SHARE)
            offer.certificate_rows = round(rows * settings.holdout)
        offer.training_rows = rows - offer.steering_rows - offer.certificate_rows
        return offer

    def has_own_label(self, cohort: Cohort) -> bool:
        """Returns whether a job's label is the one that the site's own `--label` names."""
        is_derived = cohort.label_name in cohort.table.derived
        return not is_derived and cohort.label_name == (own_label(self.table, self._options) or "")

    def _common_values(self, name: str, privacy: str) -> Values | None:
        """Returns the values of a column that the outline names, as `--by` would show them."""
        column = self.table.columns[name]
        cells = as_categories(column)
        if cells is None:
            return None
        alone = Cohort(derived_table(Scope(self.table, ())), ALL, {name: cells})
        sets = self._verdicts.sets_in(self.table)
        settings = JobSettings(privacy=privacy)
        offer = self.describe_columns(alone, np.arange(len(cells)), sets, settings)
        if privacy == "strict" and not offer.columns[0].declared:
            return None  # only a noised count may name them
        words = (
            name_common(offer, self._options.min_group, np.zeros_like).columns[0].column.categories
        )
        if isinstance(column, Texts):
            return list(words)
        is_named = places_in(words, cells) >= 0
        return [float(value) for value in np.unique(column.values[is_named])]

    def suspected_sets(self, places: Ints | slice) -> Ints | None:
        """Numbers the rows at these places that may be one subject's, though no option says so."""
        sets = self._verdicts.sets_in(self.table)
        return None if sets is None else sets[places]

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
        dependence = self._dependence(cohort, self.recipe(settings))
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
            cohort = Cohort(
                cohort.table, cohort.places, {schema.columns[0].name: cohort.whole.label}
            )
        return cohort.unlabelled_rows(schema, rows)

    def training_places(self, settings: TrainSettings) -> Ints:
        return self._parts(settings).training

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
        common_values = partial(self._common_values, privacy=recipe.privacy)
        with self.keeping_cells_private():
            cohort = make_cohort(self.table, recipe, common_values)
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


def check_not_empty(cohort: Cohort) -> None:
    """Stops an exact job that owes each site a model or a figure. Never call it under noise."""
    if not len(cohort):
        raise InputError("none of its rows with a label is left by the job's filters")
