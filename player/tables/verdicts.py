"""Gives a job the verdict on dependent rows, in a way that its choice of rows cannot change.

A verdict leaves the site with no noise. So where a job filters rows, or derives or chooses columns,
it gets the verdict on the table as it was read. That also keeps a bound true where the columns that
show one subject in many rows have been left out.
"""

from contextlib import suppress
from functools import lru_cache

from copac.common.arrays import Ints
from copac.common.errors import InputError
from copac.common.settings.site import SiteOptions
from copac.player.tables.cohort import ALL, Cohort
from copac.player.tables.dependence import (
    Dependence,
    check_independence,
    check_restating,
    check_subjects,
)
from copac.player.tables.making import make_cohort
from copac.player.tables.recipe import Recipe
from copac.player.tables.table import Table


class Verdicts:
    """Keeps the latest verdicts, as each takes a while."""

    def __init__(self, options: SiteOptions) -> None:
        self._options = options
        self.on = lru_cache(2)(lambda cohort: check_independence(cohort, options))
        self._on_table = lru_cache(2)(self._check_table)
        self._on_columns = lru_cache(2)(self._check_columns)

    def on_table_of(self, cohort: Cohort, recipe: Recipe) -> Dependence:
        """Returns the verdict on a cohort's table, with the sets of the cohort's own rows."""
        table = cohort.table
        label, has_classes = cohort.label_name, recipe.label_has_classes
        if recipe.keeps_unlabelled:
            label = None
        elif label in table.derived:  # a column of classes that it is made from stands in for it
            sources = table.derived[label].sources
            label = min(sources) if len(sources) == 1 else own_label(table.original, self._options)
            has_classes = True
        used = frozenset(cohort.all_rows.keys() - table.derived.keys())
        places, found = self._on_columns(table.original, label, has_classes, used)
        return found.within(places, len(table), cohort.places)

    def sets_in(self, table: Table) -> Ints | None:
        """Numbers the sets of a table's rows that may each be one subject's."""
        cohort, found = self._on_table(table, own_label(table, self._options), True)
        return found.within(cohort.places, len(table), ALL).sets

    def _check_table(
        self, table: Table, label: str | None, has_classes: bool
    ) -> tuple[Cohort, Dependence]:
        cohort = make_cohort(table, Recipe())
        with suppress(InputError):  # a column that stands in for the label may not do as one
            cohort = make_cohort(table, Recipe(label, has_classes))
        return cohort, check_subjects(cohort, self._options)

    def _check_columns(
        self, table: Table, label: str | None, has_classes: bool, used: frozenset[str]
    ) -> tuple[Ints | slice, Dependence]:
        cohort, found = self._on_table(table, label, has_classes)
        return cohort.places, check_restating(cohort, found, used)


def own_label(table: Table, options: SiteOptions) -> str | None:
    """Returns the column that the site's own `--label` names, if its table has one."""
    with suppress(InputError):
        return table.find(options.label, "--label") if options.label else None
    return None
