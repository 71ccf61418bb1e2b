"""Makes a job's cohort from a table and a recipe.

Under noise nothing here may raise, or change its notes, because of what an expression makes of a
row. So the table's own columns are checked in all their rows, which no job can change, and a
derived column is checked by its outline.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from copac.common import limits
from copac.common.data.blocks import places_up_to
from copac.common.data.cells import (
    MOST_CATEGORIES,
    Cells,
    Numbers,
    Texts,
    as_categories,
    looks_typed,
    normalize_text,
)
from copac.common.data.dictionary import Declared
from copac.common.errors import InputError
from copac.common.expressions.derivations import parse_derivations, parse_filters
from copac.common.expressions.operations import Type
from copac.common.expressions.terms import Term
from copac.common.families import by_name, by_task
from copac.common.phrases import listed
from copac.player.tables.cohort import ALL, Cohort, too_many_values
from copac.player.tables.derived import DerivedTable, Outliner, derived_table, nameless
from copac.player.tables.label import check_label, notes_on_null_codes, without_null_codes
from copac.player.tables.possible_values import CommonValues
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.reader import as_numbers
from copac.player.tables.recipe import Recipe
from copac.player.tables.scope import Scope
from copac.player.tables.selection import check_first, steps_passed
from copac.player.tables.table import Table

log = logging.getLogger(__name__)

FIRST_ROWS = 2000  # that show most columns of numbers to have too many values for categories


class Names:
    """Checks a recipe's expressions and names against a table's outline. It reads no row."""

    def __init__(self, table: Table, recipe: Recipe) -> None:
        self.scope = Scope(table, parse_derivations(recipe.derive))
        self.conditions: list[Term] = list(map(self.scope.condition, parse_filters(recipe.where)))
        self.first = self._find(recipe.first, "--first") if recipe.first else None
        if self.first:
            check_first(self.scope, self.first)
        self.columns = [self._offered(name, by) for by, name in recipe.columns]
        self.categories = {self._offered(name, by): by for by, name in recipe.categories if name}
        self.quantities = {self._usable(name, by): by for by, name in recipe.quantities if name}
        self.subgroups = [self._offered(recipe.subgroups, "--by")] if recipe.subgroups else []
        self.label = None
        if recipe.label is not None:
            find = self._offered if recipe.label_has_classes else self._usable
            self.label = find(recipe.label, "--label")

        if self.quantities.get(self.label or "") == "--time":
            raise InputError(f"--time and --label both name {self.label!r}")

        self.dropped = set()
        self.unknown_drops = {}  # each with its message; another site may have such a column
        for name in recipe.drop:
            try:
                self.dropped.add(self._find(name, "--drop"))
            except InputError as error:
                self.unknown_drops[name] = str(error)
        for found, option in [
            (self.label, "--label"),
            *(self.categories | self.quantities).items(),
        ]:
            if found in self.dropped:
                raise InputError(f"{option} and --drop both name {found!r}")

    def _find(self, name: str, option: str) -> str:
        try:
            return self.scope.find(name)
        except InputError as error:
            raise InputError(f"{option} {error}") from None

    def _offered(self, name: str, option: str) -> str:
        """Finds a column that an option names. Raises if it is withheld."""
        found = self._find(name, option)
        if found not in self.scope.keys:
            reason = self.scope.table.screening.withheld[found].reason
            raise InputError(f"{option} {found!r} stays at the site, as {reason}: see --keep")
        return found

    def _usable(self, name: str, option: str) -> str:
        """Naming a column as a quantity outweighs a guess that its numbers are codes."""
        found = self._find(name, option)
        return found if found in self.scope.table.usable else self._offered(name, option)


def make_cohort(table: Table, recipe: Recipe, common_values: CommonValues | None = None) -> Cohort:
    """Takes from a table what a recipe asks for. In a job, `common_values` gives its outline."""
    names = Names(table, recipe)
    outliner = None
    if recipe.privacy != "exact":
        assert common_values
        class_label = [names.label] if names.label and recipe.label_has_classes else []
        as_text = [*names.categories, *names.subgroups, *class_label]
        outliner = Outliner(names.scope, common_values, recipe.privacy, as_text)
    derived = derived_table(names.scope, outliner)

    columns, notes = choose_columns(derived, names, recipe)
    notes += notes_on_spellings(names.scope, common_values)
    if outliner:
        subgroups = {name: categories(derived, name) for name in names.subgroups}
        notes += check_outlines(derived, columns | subgroups)
        if recipe.filters or names.label in derived.derived:
            columns = {name: with_fixed_categories(cells) for name, cells in columns.items()}
    return choose_rows(Cohort(derived, ALL, columns, names.label, tuple(notes)), names, recipe)


def choose_columns(
    table: DerivedTable, names: Names, recipe: Recipe
) -> tuple[dict[str, Cells], list[Note]]:
    """Returns the job's columns, each read for its part, and notes on those and on the label."""
    chosen = [name for name in names.columns or table.columns if name not in names.dropped]
    notes: list[Note] = []
    if names.label and recipe.fits_label:
        parts = {names.label, *names.quantities}
        outcome = [names.label, *(name for name, by in names.quantities.items() if by == "--time")]
        telling = telling_columns(table, outcome, [n for n in chosen if n not in parts])
        notes += notes_on_telling(telling, is_named=bool(names.columns))
        chosen = [name for name in chosen if names.columns or name not in telling]

    columns = {name: table.columns[name] for name in chosen}
    columns |= {name: quantity(table, name, by) for name, by in names.quantities.items()}
    columns |= {name: categories(table, name) for name in names.categories}
    if names.label:
        columns[names.label] = label = read_label(table, names.label, recipe)
        if len(columns) == 1 and not recipe.columns:
            raise InputError(f"it has no column to learn from{table.screening.hint()}")
        if names.label not in table.derived:
            notes += notes_on_null_codes(names.label, table.usable[names.label], label)
    if not columns:
        raise InputError("--drop leaves no column")
    return columns, notes


def choose_rows(whole: Cohort, names: Names, recipe: Recipe) -> Cohort:
    """Keeps the rows that pass the filters, and that have a label if the job needs one."""
    kept = np.ones(len(whole), bool)
    if names.label and not recipe.keeps_unlabelled:
        kept = whole.label.filled
    if not recipe.filters:
        return whole if kept.all() else replace(whole, places=places_up_to(len(kept))[kept])
    passed = steps_passed(names.scope, names.conditions, names.first)
    filters = len(recipe.where) + bool(names.first)
    places = places_up_to(len(kept))[kept & (passed == filters)]
    return replace(whole, places=places, filters_passed=passed, filters=filters)


def notes_on_spellings(scope: Scope, common_values: CommonValues | None) -> Iterator[Note]:
    """Points out a literal that misses a category by letter case or spacing, as SQL is exact."""
    for name, literals in scope.compared:
        cells = scope.table.columns[name]
        forms = {normalize_text(literal): literal for literal in literals}
        words = cells.words if isinstance(cells, Texts) else ()
        for word in words:
            literal = forms.get(normalize_text(word))
            if literal is None or word in literals:
                continue
            if common_values is None or word in (common_values(name) or ()):
                yield Note(
                    f"an expression compares {name!r} with {literal!r}, which is not equal to "
                    f"this table's {word!r}; list both spellings with IN, or use lower()"
                )


def telling_columns(table: DerivedTable, outcome: list[str], names: list[str]) -> list[str]:
    """Returns the columns that are made from a column that the label or its time is made from."""
    return [n for n in names if any(table.sources(n) & table.sources(part) for part in outcome)]


def notes_on_telling(names: list[str], is_named: bool) -> Iterator[Note]:
    if not names:
        return
    reason = "may give the outcome away, as the label is made from the same cells"
    if is_named:
        yield Note(f"{listed(names)} {reason}; use only what is known before the outcome")
    else:
        yield Note(f"left out {listed(names)}, which {reason}; --columns can name it all the same")


def check_outlines(table: DerivedTable, columns: dict[str, Cells]) -> Iterator[Note]:
    """Raises if a derived column of text has no categories that can be named under noise."""
    for name, cells in columns.items():
        outline = table.outline(name)
        if outline is None or isinstance(cells, Numbers):
            continue
        if outline.categories is None:
            raise unknown_categories(name)
        if outline.has_more:
            yield Note(f"column {name!r}: only {MOST_CATEGORIES} of its categories can be named")


def unknown_categories(name: str) -> InputError:
    return InputError(
        f"under noise, the categories of {name!r} must follow from its expression and from those "
        "that the table's outline names, and they do not: spell them out with CASE, declare the "
        "`categories` of the columns that it reads in --dictionary, --drop it, or use --privacy "
        "strict or exact"
    )


def with_fixed_categories(cells: Cells) -> Cells:
    """Settles from all rows what numbers are as categories, so that a filter cannot change it."""
    if isinstance(cells, Texts) or cells.written is not None:
        return cells
    may_be_few = len(np.unique(cells.values[:FIRST_ROWS])) <= MOST_CATEGORIES + 1
    written = as_categories(cells) if may_be_few else None
    return replace(cells, written=nameless(cells) if written is None else written)


def read_label(table: DerivedTable, name: str, recipe: Recipe) -> Cells:
    declared = table.declared.get(name, Declared())
    outline = table.outline(name)
    if not recipe.label_has_classes:
        numbers = quantity(table, name, "--label")
        if outline:
            return without_invalid(numbers, recipe)
        check_label(name, numbers, declared)
        if recipe.privacy != "exact" and recipe.family:  # or else a filter could ask for a refusal
            (by_name() | by_task())[recipe.family].check_label(numbers.values[numbers.filled], name)
        return numbers

    classes = as_categories(table.columns[name])
    words = outline.categories if outline else None if classes is None else classes.words
    if outline and words is None and isinstance(table.columns[name], Texts):
        raise unknown_categories(name)
    if classes is None or words is None or len(words) > limits.CLASSES:
        raise InputError(
            f"the label {name!r} {'could have' if outline else 'has'} more than {limits.CLASSES} "
            "different values; if it is a quantity, use --task regress, or --family linear"
        )
    if name in table.derived:  # its expression has said which values are empty
        return classes
    label = without_null_codes(classes, declared)
    check_label(name, label, declared)
    return label


def without_invalid(label: Numbers, recipe: Recipe) -> Numbers:
    """Empties the values that the job's family cannot take, since a refusal would tell of them."""
    family = (by_name() | by_task())[recipe.family or "linear"]
    values = np.unique(label.values[label.filled])
    if family.invalid_value(values) is None:
        return label
    invalid = [value for value in values if family.invalid_value(np.array([value]))]
    log.warning("took as empty the labels that the %s family cannot take", family.name)
    return replace(label, values=np.where(np.isin(label.values, invalid), np.nan, label.values))


def quantity(table: DerivedTable, name: str, option: str) -> Numbers:
    """Returns a column as numbers. True and false, where an expression gives them, are 1 and 0."""
    cells = table.usable[name]
    if isinstance(cells, Texts) and name in table.derived:
        if table.derived[name].term.type is not Type.BOOLEAN:
            raise InputError(f"{option} {name!r} should be a number, and its expression gives text")
        return Numbers(np.where(cells.filled, cells.codes, np.nan), written=cells)
    if isinstance(cells, Texts) and name in table.codes and not looks_typed(cells.words):
        cells = table.codes[name]  # the labels only name its numbers
    if isinstance(cells, Texts):
        return as_numbers(name, cells, table.declared.get(name, Declared()))
    return cells


def categories(table: DerivedTable, name: str) -> Texts:
    if (cells := as_categories(table.columns[name])) is None:
        raise too_many_values(name)
    return cells
