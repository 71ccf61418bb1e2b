"""Decides which columns stay at the site, and whether the rows can be treated as independent."""

import math
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from copac.common.arrays import Array, Ints, Mask, random_source
from copac.common.data.table import Cells, Numbers, Texts, normalize_text
from copac.common.settings.site import SiteOptions
from copac.player.tables.closeness import raw_values, renumbered
from copac.player.tables.dependence import MIN_SUBJECTS, dependence
from copac.player.tables.identifiers import (
    UNNAMED,
    are_terms,
    is_repeating_id,
    is_subject_id,
    is_whole,
    names_subjects,
    singles_out,
)
from copac.player.tables.reading.notes import Note

SAMPLE = 5000  # rows on which columns are compared with each other
GAPS = 0.1  # the share of rows that may lack their subject's id
OTHER_COLUMNS = 30  # columns compared, to test whether a column's groups are subjects
FILL = (
    "is empty in many rows, as when an id stands only in a subject's first row, so the rows may "
    "not be independent; fill it in"
)


@dataclass
class Screening:
    withheld: dict[str, str] = field(default_factory=dict)
    subjects: Ints | None = None
    copies: bool = False
    doubt: str | None = None
    notes: list[Note] = field(default_factory=list)


def screen(
    columns: Mapping[str, Cells],
    label: Cells,
    group: Texts | None,
    kept: Collection[str],
    options: SiteOptions,
) -> Screening:
    found = Screening()
    columns = {name: columns[name] for name in sorted(columns, key=normalize_text)}
    ids, known = [], {*kept, *(name for name in columns if are_terms(name, columns[name]))}
    for name, cells in columns.items():
        if name in known:
            continue
        if UNNAMED.fullmatch(name):
            found.withheld[name] = "it has no name, like a column of row numbers"
        elif names_subjects(name, cells):
            found.withheld[name] = "it looks like an identifier"
            if is_repeating_id(name, cells):
                ids.append(name)
        elif singles_out(cells) and (isinstance(cells, Texts) or len(columns) > 1):
            found.withheld[name] = "each of its values belongs to few rows, like an identifier"

    features = {name: cells for name, cells in columns.items() if name not in found.withheld}
    suspects = [name for name in hidden_ids(columns, features, label) if name not in known]
    for name in suspects:
        if isinstance(columns[name], Texts) or is_dense(columns[name]):
            found.withheld.setdefault(name, "rows that share its value are alike, as one subject's")
            ids.append(name)
            break  # the best suspect explains the others, such as the subject's age

    if group is not None:
        found.subjects = subjects_of(group)
        if group.filled.mean() < 1 - GAPS:
            found.doubt = f"the column given to --group {FILL}"
    elif features and not options.independent_rows:
        gappy = (n for n in found.withheld if is_subject_id(n) and columns[n].filled.any())
        if sparse := next((n for n in gappy if columns[n].filled.mean() < 1 - GAPS), None):
            found.doubt = f"column {sparse!r} {FILL}, or give --independent-rows"
        elif ids or suspects:
            name = (ids or suspects)[0]
            found.doubt = doubt(f"column {name!r}", shlex.quote(name))
            # Splitting by the likely subject keeps the error honest, and each summary of several.
            subjects = subjects_of(columns[name])
            found.subjects = subjects if subjects.max() >= MIN_SUBJECTS else None
        else:
            screen_rows([*features.values()], label, found)
    for name, cells in features.items():
        if name not in kept and not found.doubt and restates(cells, label):
            found.doubt = (
                f"column {name!r} restates the label, one to one; if it is known only after the "
                f"outcome give --exclude {shlex.quote(name)}, and if before, --keep it"
            )
    return found


def doubt(column: str, argument: str) -> str:
    return (
        f"{column} looks like a subject's id and repeats, so the rows may not be independent; "
        f"give --group {argument} if it is one, or --independent-rows if not"
    )


def screen_rows(columns: list[Cells], label: Cells, found: Screening) -> None:
    twins = dependence(columns, label)
    found.subjects, found.copies, found.doubt = twins.subjects, twins.copies, twins.doubt
    if twins.subjects is not None and not twins.doubt:
        text = "{} repeat another, in all columns or most; " + (
            "the bound holds whether they are copies or coincidences, and may be tighter with "
            "--independent-rows"
            if twins.copies
            else "each set counts as one subject, and the bound is for new subjects"
        )
        found.notes.append(Note(text, len(label) - int(twins.subjects.max()) - 1, "row"))


def restates(cells: Cells, label: Cells) -> bool:
    """Whether the column's values and the label's classes match one to one.

    So does a date of death with being dead, by whether it is filled.
    """
    if not isinstance(label, Texts):
        return False
    filled, values = cells.filled, raw_values(cells)
    if 2 * np.count_nonzero(filled) > len(filled) and one_to_one(
        values[filled], label.codes[filled]
    ):
        return True
    return one_to_one(filled, label.codes)


def one_to_one(values: Array, classes: Ints) -> bool:
    for rows in slice(SAMPLE), slice(None):  # the first rows rule out most columns
        found, firsts, places = np.unique(classes[rows], return_index=True, return_inverse=True)
        paired = values[rows][firsts]
        if len(np.unique(paired)) < len(found) or (paired[places] != values[rows]).any():
            return False
    # A few rows could match by chance, as one of so many ways to place the rarer classes.
    ways = math.comb(
        len(classes), min(len(classes) - int(np.bincount(classes, minlength=1).max()), 10)
    )
    return ways > 10**7 and len(classes) > 3 * len(found)


def hidden_ids(
    columns: Mapping[str, Cells], features: Mapping[str, Cells], label: Cells
) -> list[str]:
    """Finds likely id columns, best first: rows with equal values are alike in most other columns.

    Rows that share a measurement are alike too, but so are those with the next value of it.
    Only for an id does the similarity end at the group's boundary.
    """
    size = len(label)
    sample = max(SAMPLE, 10 * math.isqrt(size))  # enough to catch two rows of many subjects
    rows = random_source(0, "subjects").choice(size, min(size, sample), replace=False)
    other_columns = {name: ranked(features[name][rows]) for name in list(features)[:OTHER_COLUMNS]}
    scores = {}
    for name, column in columns.items():
        cells = column[rows]
        if isinstance(cells, Numbers) and (cells.date or not is_whole(cells)):
            continue
        order = np.flatnonzero(cells.filled)
        order = order[raw_values(cells)[order].argsort(kind="stable")]
        same = np.diff(raw_values(cells)[order]) == 0
        if np.count_nonzero(same[1:] & ~same[:-1]) < 15:
            continue
        ratios = np.array(
            [within_ratio(w[order], same) for n, w in other_columns.items() if n != name]
        )
        ratios = ratios[~np.isnan(ratios)]
        if len(ratios) >= 2 and 3 * np.count_nonzero(ratios < 0.5) >= 2 * len(ratios):
            scores[name] = float(ratios.mean())
        elif name not in features and within_ratio(ranked(label[rows])[order], same) < 0.5:
            scores[name] = 1  # it already looks like an identifier, so the label is enough
    return sorted(scores, key=scores.__getitem__)


def within_ratio(cells: Cells, same: Mask) -> float:
    """Returns the mean difference of adjacent rows within groups, over that between groups."""
    steps = np.abs(np.diff(raw_values(cells)))
    steps = steps > 0 if isinstance(cells, Texts) else steps
    return float(steps[same].mean() / steps[~same].mean()) if steps[~same].any() else math.nan


def subjects_of(cells: Cells) -> Ints:
    """Returns each row's subject number. A row with an empty cell is its own subject."""
    alone = np.nanmax(raw_values(cells), initial=0) + np.cumsum(~cells.filled)
    return renumbered(np.where(cells.filled, raw_values(cells), alone))


def is_dense(cells: Cells) -> bool:
    """Whether the values fill their range, as sequential ids do."""
    values = np.unique(raw_values(cells))
    return bool(len(values) >= 0.9 * (values[-1] - values[0]))


def ranked(cells: Cells) -> Cells:
    if isinstance(cells, Texts):
        return cells
    return Numbers(np.sort(cells.values).searchsorted(cells.values).astype(np.float32))
