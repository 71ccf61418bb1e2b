"""Which columns stay at the site, and whether the rows can pass for independent."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from copac.common.arrays import Array, Floats, Ints, random_source
from copac.common.settings import SiteOptions
from copac.common.table import Cells, Numbers, Texts, counted, fold
from copac.player.identifiers import UNNAMED, is_whole, names_subjects, singles_out

SAMPLE = 5000  # rows on which columns are compared with each other
WITNESSES = 30  # other columns that are asked whether a column's groups are subjects


@dataclass
class Screening:
    withheld: dict[str, str] = field(default_factory=dict)
    subjects: Ints | None = None
    doubt: str | None = None
    notes: list[str] = field(default_factory=list)


def screen(
    columns: Mapping[str, Cells],
    label: Texts,
    group: Texts | None,
    kept: Collection[str],
    options: SiteOptions,
) -> Screening:
    found = Screening()
    columns = {name: columns[name] for name in sorted(columns, key=fold)}
    repeating = []
    for name, cells in columns.items():
        if name in kept:
            continue
        if UNNAMED.fullmatch(name):
            found.withheld[name] = "it has no name, like a column of row numbers"
        elif names_subjects(name, cells):
            found.withheld[name] = "it looks like an identifier"
            if repeats(cells):
                repeating.append(name)
        elif singles_out(cells) and (isinstance(cells, Texts) or len(columns) > 1):
            found.withheld[name] = "each of its values belongs to few rows, like an identifier"

    if group is not None:
        # A row that names no subject is its own.
        alone = group.codes.max() + np.cumsum(~group.filled)
        found.subjects = renumbered(np.where(group.filled, group.codes, alone))
        return found
    if options.independent_rows:
        return found

    features = {name: cells for name, cells in columns.items() if name not in found.withheld}
    for name in hidden_subjects(columns, features):
        if name not in kept and (isinstance(columns[name], Texts) or is_dense(columns[name])):
            found.withheld.setdefault(name, "rows that share its value are alike, as one subject's")
            repeating.append(name)
    if repeating:
        found.doubt = (
            f"column {repeating[0]!r} looks like a subject's id and repeats, so the rows may not "
            f"be independent; give --group {repeating[0]!r} if it is one, or --independent-rows"
        )
    elif features:
        screen_copies([*features.values()], found)
    return found


def screen_copies(columns: list[Cells], found: Screening) -> None:
    """Rows that agree in more detail than chance allows are copies of one subject."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for cells in columns:
        mixed ^= plain(cells).view(np.uint32)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    ordered = np.sort(mixed)
    if np.count_nonzero(ordered[1:] == ordered[:-1]) < 0.03 * len(mixed):
        return
    _, firsts, counts = np.unique(mixed, return_index=True, return_counts=True)
    by_chance = len(firsts) ** 2 / 2
    for cells in columns:
        by_chance *= agreement(plain(cells)[firsts])
    if by_chance > 0.01 or (counts > 1).mean() < 0.03:
        return
    copies = len(mixed) - len(firsts)
    found.subjects = renumbered(mixed)
    if 3 * copies > len(mixed):
        found.doubt = (
            "many rows are exact copies of others, so they may not be independent; remove the "
            "copies, name the subject's column with --group, or give --independent-rows"
        )
    else:
        found.notes.append(
            f"{counted(copies, 'row')} repeat another exactly; a row and its copies count as "
            "one subject, unless you give --independent-rows"
        )


def hidden_subjects(columns: Mapping[str, Cells], features: Mapping[str, Cells]) -> list[str]:
    """Columns whose equal values mark rows that are alike in most other columns.

    Rows that share a measurement are alike too, but so are those with the next value of it.
    Only for an id does the likeness end at the edge of the group.
    """
    size = len(next(iter(columns.values()), ()))
    rows = random_source(0, "subjects").choice(size, min(size, SAMPLE), replace=False)
    witnesses = {name: ranked(features[name][rows]) for name in list(features)[:WITNESSES]}
    names = []
    for name, cells in columns.items():
        if isinstance(cells, Numbers) and (cells.date or not is_whole(cells)):
            continue
        values = plain(cells[rows])
        order = np.flatnonzero(cells[rows].filled)
        order = order[values[order].argsort(kind="stable")]
        same = values[order[1:]] == values[order[:-1]]
        groups = np.count_nonzero(same[1:] & ~same[:-1])
        if groups < 15:
            continue
        ratios = []
        for other in witnesses.keys() - {name}:
            steps = np.abs(np.diff(witnesses[other][order]))
            steps = steps > 0 if isinstance(features[other], Texts) else steps
            if steps[~same].any():
                ratios.append(steps[same].mean() / steps[~same].mean())
        if len(ratios) >= 2 and 2 * sum(ratio < 0.4 for ratio in ratios) > len(ratios):
            names.append(name)
    return names


def is_dense(cells: Cells) -> bool:
    """Whether the values fill their range, as numbers that were handed out in turn do."""
    values = np.unique(plain(cells))
    return bool(len(values) >= 0.9 * (values[-1] - values[0]))


def repeats(cells: Cells) -> bool:
    values = plain(cells)[cells.filled]
    return len(np.unique(values)) < len(values)


def agreement(values: Array) -> float:
    """The chance that two different rows have the same value."""
    counts = np.unique(values, return_counts=True)[1].astype(float)
    return float((counts * (counts - 1)).sum() / max(1, len(values) * (len(values) - 1)))


def plain(cells: Cells) -> Array:
    return cells.codes if isinstance(cells, Texts) else cells.values


def ranked(cells: Cells) -> Floats:
    values = plain(cells)
    return np.sort(values).searchsorted(values).astype(float)


def renumbered(keys: Array) -> Ints:
    """Subjects numbered from 0 in order of appearance, whatever they were called."""
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return firsts.argsort().argsort().astype(np.int32)[places]
