"""Says whether a cohort's rows can be taken as independent, as a bound needs them to be.

This is a guess. It may withhold or widen a bound, and changes no count or estimate.
"""

import math
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from copac.common.arrays import Array, Ints
from copac.common.data.cells import Cells, Numbers, Texts, normalize_text
from copac.common.settings.site import SiteOptions
from copac.player.tables.closeness import TWINS, RankedRows, agreement, equal_rows, row_keys
from copac.player.tables.cohort import Cohort
from copac.player.tables.neighbours import Neighbours
from copac.player.tables.reading.notes import Note
from copac.player.tables.screening import Suspect, shares_label, suspect_column
from copac.player.tables.series import is_series
from copac.player.tables.subjects import raw_values, renumbered, subjects_of
from copac.player.tables.traits import find_traits

REMEDY = "name the subject's column with --group, or give --independent-rows"
TIME_SERIES = (
    "each row is much like the next, as in a time series, so held-out rows would flatter the "
    "model; give --group a column of long periods, or give --independent-rows"
)
NEAR_COPIES = (
    "many rows are near copies of others, as when one subject is measured again, so they may not "
    f"be independent; {REMEDY}"
)
OVERSAMPLED = (
    "a rare class has more copies of its rows than the others, as after oversampling, so no split "
    f"gives a true bound; use the table from before they were copied, {REMEDY}"
)
INTERPOLATED = (
    "the rows of one class lie on lines between others, as after oversampling by SMOTE, so no "
    "split gives a true bound; use the table from before they were made, or give --independent-rows"
)
REPEATS = (
    "many rows repeat others, in all columns or most, as when a subject has several visits or an "
    f"export was appended twice, so they may not be independent; remove the repeats, {REMEDY}"
)
FEW_COPIES = (
    "{} repeat another, in all columns or most; the bound holds whether they are copies or "
    "coincidences, and may be tighter with --independent-rows"
)
FIRST_ROWS = 5000  # that rule out most columns as restating the label, for speed


@dataclass(frozen=True)
class DependenceRules:
    """When equal rows count as copies, and a column as a restatement of the label."""

    fewest_copies: float = 0.03  # the share of the rows, and of the distinct rows, that must repeat
    excess: float = 2  # how many times more often than by chance rows must be equal
    coincidences: float = 0.01  # the most pairs of distinct rows that chance may make equal
    most_copies: float = 1 / 3  # the share of the rows that may repeat another, with a bound
    fewest_sets: int = (
        50  # of rows that may be one subject's, to withhold a category's name by them
    )
    oversampled: float = 0.2  # the share by which a class's subjects must have more rows
    arrangements: int = 10**7  # of the classes, of which only one matches a column
    rows_a_class: int = 3  # with no more, any column may match the classes


RULES = DependenceRules()


@dataclass(frozen=True)
class Dependence:
    warning: str | None = None  # why the rows may not be independent, which forbids a bound
    sets: Ints | None = None  # numbers the sets of rows that may each be one subject's
    repeats: int = 0  # the table's rows that are in the set of an earlier one

    def within(self, places: Ints | slice, rows: int, others: Ints | slice) -> "Dependence":
        """Carries a verdict on some `places` among a table's `rows` over to `others` of them."""
        if self.sets is None:
            return self
        sets = count_sets(self.sets) + np.arange(rows)
        sets[places] = self.sets
        return replace(self, sets=sets[others])

    @property
    def copies(self) -> Ints | None:
        """The sets, if they are so few that a bound can allow for them."""
        return None if self.warning else self.sets

    @property
    def notes(self) -> list[Note]:
        if self.copies is None:
            return []
        return [Note(FEW_COPIES, self.repeats, "row")]


def check_independence(cohort: Cohort, options: SiteOptions) -> Dependence:
    """Looks for repeated subjects that no option declares, and for a column that is the label."""
    return check_restating(cohort, check_subjects(cohort, options), cohort.features)


def label_and_features(cohort: Cohort) -> tuple[Cells, dict[str, Cells]]:
    labelled = cohort.label_name and cohort.label.filled.all()
    label = cohort.label if labelled else Numbers(np.zeros(len(cohort)))
    features = cohort.features
    return label, {name: features[name] for name in sorted(features, key=normalize_text)}


def check_subjects(cohort: Cohort, options: SiteOptions) -> Dependence:
    """Looks for repeated subjects that no option declares."""
    if options.independent_rows:
        return Dependence()
    label, features = label_and_features(cohort)
    if suspect := suspected_id(cohort, label):
        sets = None if suspect.ids is None else subjects_of(suspect.ids[cohort.places])
        return Dependence(suspect.warning, if_many(sets))
    if cohort.subjects is None and features:
        return look_for_twins([*features.values()], label)
    return Dependence()


def check_restating(cohort: Cohort, found: Dependence, used: Collection[str]) -> Dependence:
    """Adds a warning to a verdict that has none, if one of the `used` columns is the label."""
    if found.warning:
        return found
    label, features = label_and_features(cohort)
    features = {name: cells for name, cells in features.items() if name in used}
    if name := restating_column(cohort, features, label):
        warning = (
            f"column {name!r} restates the label, one to one; if it is known only after the "
            f"outcome give --exclude {shlex.quote(name)}, and if before, --keep it"
        )
        return Dependence(warning, found.sets)
    return found


def suspected_id(cohort: Cohort, label: Cells) -> Suspect | None:
    """Returns the withheld column that seems to name subjects with several rows, if any."""
    screening = cohort.table.screening
    if screening.suspect:
        return screening.suspect
    for name, ids in screening.repeating.items():
        if name not in cohort.columns and shares_label(ids[cohort.places], label):
            return suspect_column(name, ids)
    return None


def count_sets(sets: Ints) -> int:
    return int(sets.max()) + 1


def if_many(sets: Ints | None) -> Ints | None:
    """Returns the sets, unless they are so few that they would withhold every category's name."""
    return sets if sets is not None and count_sets(sets) > RULES.fewest_sets else None


def look_for_twins(columns: Sequence[Cells], label: Cells) -> Dependence:
    """Tests a table that has no id for rows that are equal, near, or next to each other."""
    sample = RankedRows(columns, label)
    equal = find_copies(columns)
    traits = find_traits(sample)
    sets = equal_rows(traits) if traits else equal
    if warning := near_twins_warning(sample, columns, label, sets):
        return Dependence(warning, if_many(equal))
    if sets is None:
        return Dependence()
    if is_oversampled(sets, label):
        return Dependence(OVERSAMPLED, if_many(equal))
    if count_sets(sets) < (1 - RULES.most_copies) * len(sets):
        return Dependence(REPEATS, if_many(sets))
    return Dependence(sets=sets, repeats=len(sets) - count_sets(sets))


def near_twins_warning(
    sample: RankedRows, columns: Sequence[Cells], label: Cells, sets: Ints | None
) -> str | None:
    """Says how rows of different sets are still too much alike, if they are."""
    if is_series(columns, label, sets):
        return TIME_SERIES
    near = Neighbours.find(sample, sets)
    if near.are_interpolated(columns, label):
        return INTERPOLATED
    if near.are_twins(label):
        return NEAR_COPIES
    # Columns that change between visits can hide the twins that the steady ones show.
    steady = near.steady_columns(columns)
    if steady and Neighbours.find(RankedRows(steady, label), sets).are_twins(label):
        return NEAR_COPIES
    return None


def find_copies(columns: Sequence[Cells]) -> Ints | None:
    """Numbers the sets of equal rows, if they agree in more detail than chance allows."""
    keys = row_keys(columns)
    if np.count_nonzero(np.diff(np.sort(keys))) >= (1 - RULES.fewest_copies) * len(keys):
        return None
    sets = renumbered(keys)
    _, firsts, sizes = np.unique(sets, return_index=True, return_counts=True)
    if (sizes > 1).mean() < RULES.fewest_copies:
        return None
    if agreement(sets) < RULES.excess * math.prod(agreement(raw_values(c)) for c in columns):
        return None
    pairs = len(firsts) ** 2 / 2
    coincidences = pairs * math.prod(agreement(raw_values(cells[firsts])) for cells in columns)
    return None if coincidences > RULES.coincidences else sets


def is_oversampled(sets: Ints, label: Cells) -> bool:
    """Tells whether the sets of some class other than the commonest have clearly more rows."""
    if not isinstance(label, Texts):
        return False
    _, firsts, sizes = np.unique(sets, return_index=True, return_counts=True)
    classes = label.codes[firsts]
    sets_by_class = np.bincount(classes)
    expected_rows = sets_by_class * sizes.mean()
    excess = np.bincount(classes, sizes) - expected_rows
    error = sizes.std() * np.sqrt(sets_by_class * (1 - sets_by_class / len(sizes)))
    is_clear = (excess > TWINS.significant * error) & (excess > RULES.oversampled * expected_rows)
    return bool(np.delete(is_clear, sets_by_class.argmax()).any())


def restating_column(cohort: Cohort, features: Mapping[str, Cells], label: Cells) -> str | None:
    """Finds a column that tells the label's class, unless `--keep` says that it may."""
    if not isinstance(label, Texts):
        return None
    for name, cells in features.items():
        if name not in cohort.table.kept and restates(cells, label):
            return name
    return None


def restates(cells: Cells, label: Texts) -> bool:
    """Tells whether the column's values and the label's classes match one to one.

    So does a date of death with being dead, by whether it is filled.
    """
    filled = cells.filled
    if filled.mean() > 0.5 and match_beyond_chance(raw_values(cells)[filled], label.codes[filled]):
        return True
    return match_beyond_chance(filled, label.codes)


def match_beyond_chance(values: Array, classes: Ints) -> bool:
    if not one_to_one(values[:FIRST_ROWS], classes[:FIRST_ROWS]) or not one_to_one(values, classes):
        return False
    # A few rows could match by chance, as one of so many ways to place the rarer classes.
    counts = np.bincount(classes, minlength=1)
    rarer = len(classes) - int(counts.max())
    arrangements = math.comb(len(classes), min(rarer, 10))  # more would only take longer
    has_rows = len(classes) > RULES.rows_a_class * np.count_nonzero(counts)
    return arrangements > RULES.arrangements and bool(has_rows)


def one_to_one(values: Array, classes: Ints) -> bool:
    _, firsts, places = np.unique(classes, return_index=True, return_inverse=True)
    value_of_class = values[firsts]
    are_distinct = len(np.unique(value_of_class)) == len(firsts)
    return are_distinct and bool((value_of_class[places] == values).all())
