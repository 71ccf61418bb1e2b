"""Decides which columns stay at the site, and whether the rows can be treated as independent."""

import math
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from copac.common.arrays import Array, Ints, Mask, random_source
from copac.common.data.table import Cells, Numbers, Texts, normalize_text
from copac.common.settings import SiteOptions
from copac.player.tables.identifiers import (
    UNNAMED,
    are_terms,
    is_repeating_id,
    is_whole,
    names_subjects,
    singles_out,
)
from copac.player.tables.reading.notes import Note

SAMPLE = 5000  # rows on which columns are compared with each other
MIN_SUBJECTS = 50  # subjects to learn from; a guess must not leave fewer
OTHER_COLUMNS = 30  # columns compared, to test whether a column's groups are subjects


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
    elif features and not options.independent_rows:
        if not ids:
            screen_copies([*features.values()], found)
        if (ids or suspects) and not found.doubt:
            name, found.copies = (ids or suspects)[0], False
            found.doubt = doubt(f"column {name!r}", shlex.quote(name))
            # Splitting by the likely subject keeps the error honest, and each summary of several.
            found.subjects = subjects_of(columns[name])
        if found.subjects is not None and found.doubt and found.subjects.max() < MIN_SUBJECTS:
            found.subjects = None
    return found


def doubt(column: str, argument: str) -> str:
    return (
        f"{column} looks like a subject's id and repeats, so the rows may not be independent; "
        f"give --group {argument} if it is one, or --independent-rows if not"
    )


def screen_copies(columns: list[Cells], found: Screening) -> None:
    """Groups duplicate rows as one subject, if they agree in more detail than chance allows."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for cells in columns:
        hashes ^= raw_values(cells).view(np.uint32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    ordered = np.sort(hashes)
    if np.count_nonzero(ordered[1:] == ordered[:-1]) < 0.03 * len(hashes):
        return
    _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    expected_collisions = len(firsts) ** 2 / 2
    for cells in columns:
        expected_collisions *= agreement(raw_values(cells)[firsts])
    if expected_collisions > 0.01 or (counts > 1).mean() < 0.03:
        return
    copies = len(hashes) - len(firsts)
    found.subjects = renumbered(hashes)
    if 3 * copies > len(hashes):
        found.doubt = (
            "many rows are exact copies of others, so they may not be independent; remove the "
            "copies, name the subject's column with --group, or give --independent-rows"
        )
    else:
        found.copies = True
        text = (
            "{} repeat another exactly; the bound holds whether they are copies or coincidences, "
            "and may be tighter with --independent-rows"
        )
        found.notes.append(Note(text, copies, "row"))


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


def agreement(values: Array) -> float:
    """Returns the probability that two different rows have the same value."""
    counts = np.unique(values, return_counts=True)[1].astype(float)
    return float((counts * (counts - 1)).sum() / max(1, len(values) * (len(values) - 1)))


def raw_values(cells: Cells) -> Array:
    return cells.codes if isinstance(cells, Texts) else cells.values


def ranked(cells: Cells) -> Cells:
    if isinstance(cells, Texts):
        return cells
    return Numbers(np.sort(cells.values).searchsorted(cells.values).astype(np.float32))


def renumbered(keys: Array) -> Ints:
    """Renumbers the keys from 0, in order of first appearance."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return firsts.argsort().argsort().astype(np.int32)[inverse]
