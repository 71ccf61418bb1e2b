"""Says whether a cohort's rows can be taken as independent, as a bound needs them to be.

This is a guess. It may withhold or widen a bound, and changes no count or estimate.
"""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Array, Ints
from copac.common.data.table import Cells, Numbers, Texts, normalize_text
from copac.common.settings.site import SiteOptions
from copac.player.tables.closeness import (
    SIGNIFICANT,
    Sample,
    agreement,
    equal_rows,
    is_series,
    row_keys,
)
from copac.player.tables.cohort import Cohort
from copac.player.tables.reading.notes import Note
from copac.player.tables.screening import Suspect, shares_label, suspect_column
from copac.player.tables.subjects import raw_values, renumbered, subjects_of

REMEDY = "name the subject's column with --group, or give --independent-rows"
SERIES = (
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
MOST_COPIES = 1 / 3  # the share of the rows that may repeat another, and still get a bound
FEWEST_SETS = 50  # of rows that may be one subject's, to withhold a category's name by them
FIRST_ROWS = 5000  # that rule out most columns as restating the label


@dataclass(frozen=True)
class Dependence:
    warning: str | None = None  # why the rows may not be independent, which forbids a bound
    sets: Ints | None = None  # numbers the sets of rows that may each be one subject's

    @property
    def copies(self) -> Ints | None:
        """The sets, if they are so few that a bound can allow for them."""
        return None if self.warning else self.sets

    @property
    def notes(self) -> list[Note]:
        if self.copies is None:
            return []
        return [Note(FEW_COPIES, len(self.copies) - int(self.copies.max()) - 1, "row")]


def check_independence(cohort: Cohort, options: SiteOptions) -> Dependence:
    """Looks for repeated subjects that no option declares, and for a column that is the label."""
    labelled = cohort.label_name and cohort.label.filled.all()
    label = cohort.label if labelled else Numbers(np.zeros(len(cohort)))
    features = {name: cohort.features[name] for name in sorted(cohort.features, key=normalize_text)}
    found = Dependence()
    if not options.independent_rows:
        if suspect := suspected_id(cohort, label):
            sets = None if suspect.ids is None else subjects_of(suspect.ids[cohort.places])
            found = Dependence(suspect.warning, if_many(sets))
        elif cohort.subjects is None and features:
            found = twins([*features.values()], label)
    if not found.warning and (name := restating_column(cohort, features, label)):
        warning = (
            f"column {name!r} restates the label, one to one; if it is known only after the "
            f"outcome give --exclude {shlex.quote(name)}, and if before, --keep it"
        )
        return Dependence(warning, found.sets)
    return found


def suspected_id(cohort: Cohort, label: Cells) -> Suspect | None:
    screening = cohort.table.screening
    if screening.suspect:
        return screening.suspect
    for name, ids in screening.repeating.items():
        if name not in cohort.columns and shares_label(ids[cohort.places], label):
            return suspect_column(name, ids)
    return None


def if_many(sets: Ints | None) -> Ints | None:
    return sets if sets is not None and sets.max() >= FEWEST_SETS else None


def twins(columns: Sequence[Cells], label: Cells) -> Dependence:
    """Tests a table that has no id for rows that are equal, near, or next to each other."""
    sample, equal = Sample(columns, label), copies(columns)
    traits = sample.traits()
    sets = equal_rows(traits) if traits else equal
    if warning := near_twins_warning(sample, columns, label, sets):
        return Dependence(warning, if_many(equal))
    if sets is None:
        return Dependence()
    if is_oversampled(sets, label):
        return Dependence(OVERSAMPLED, if_many(equal))
    if sets.max() + 1 < (1 - MOST_COPIES) * len(sets):
        return Dependence(REPEATS, if_many(sets))
    return Dependence(sets=sets)


def near_twins_warning(
    sample: Sample, columns: Sequence[Cells], label: Cells, sets: Ints | None
) -> str | None:
    """Says how rows of different sets are still too much alike, if they are."""
    if is_series(columns, label, sets):
        return SERIES
    near = sample.neighbours(sets)
    if near.are_interpolated(columns, label):
        return INTERPOLATED
    if near.are_twins(label):
        return NEAR_COPIES
    steady = near.steady(columns)
    if len(steady) >= 3 and Sample(steady, label).neighbours(sets).are_twins(label):
        return NEAR_COPIES
    return None


def copies(columns: Sequence[Cells]) -> Ints | None:
    """Numbers the sets of equal rows, if they agree in more detail than chance allows."""
    keys = row_keys(columns)
    if np.count_nonzero(np.diff(np.sort(keys))) >= 0.97 * len(keys):
        return None
    groups = renumbered(keys)
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    if (sizes > 1).mean() < 0.03:
        return None
    values = [*map(raw_values, columns)]
    collisions = len(firsts) ** 2 / 2 * math.prod(agreement(each[firsts]) for each in values)
    by_chance = agreement(groups) < 2 * math.prod(map(agreement, values))
    return None if by_chance or collisions > 0.01 else groups


def is_oversampled(subjects: Ints, label: Cells) -> bool:
    """Whether the subjects of some class other than the commonest have clearly more rows."""
    if not isinstance(label, Texts):
        return False
    _, firsts, sizes = np.unique(subjects, return_index=True, return_counts=True)
    counts = np.bincount(label.codes[firsts])
    excess = np.bincount(label.codes[firsts], sizes) - counts * sizes.mean()
    error = sizes.std() * np.sqrt(counts * (1 - counts / len(sizes)))
    clear = (excess > SIGNIFICANT * error) & (excess > 0.2 * counts * sizes.mean())
    return bool(np.delete(clear, counts.argmax()).any())


def restating_column(cohort: Cohort, features: Mapping[str, Cells], label: Cells) -> str | None:
    """Finds a column that tells the label's class, unless `--keep` says that it may."""
    if not isinstance(label, Texts):
        return None
    for name, cells in features.items():
        if name not in cohort.table.kept and restates(cells, label):
            return name
    return None


def restates(cells: Cells, label: Texts) -> bool:
    """Whether the column's values and the label's classes match one to one.

    So does a date of death with being dead, by whether it is filled.
    """
    filled, values, classes = cells.filled, raw_values(cells), label.codes
    if filled.mean() > 0.5 and one_to_one(values[filled], classes[filled]):
        return True
    return one_to_one(filled, classes)


def one_to_one(values: Array, classes: Ints) -> bool:
    for rows in slice(FIRST_ROWS), slice(None):
        found, firsts, places = np.unique(classes[rows], return_index=True, return_inverse=True)
        paired = values[rows][firsts]
        if len(np.unique(paired)) < len(found) or (paired[places] != values[rows]).any():
            return False
    # A few rows could match by chance, as one of so many ways to place the rarer classes.
    rarer = len(classes) - int(np.bincount(classes, minlength=1).max())
    ways = math.comb(len(classes), min(rarer, 10))
    return ways > 10**7 and len(classes) > 3 * len(found)
