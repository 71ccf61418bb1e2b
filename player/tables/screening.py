"""Finds the columns that look like identifiers, which then stay at the site.

This is a guess, so it only ever withholds: a column, a category's name, or a bound.
"""

import math
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from copac.common.arrays import Mask, random_source
from copac.common.data.cells import Cells, Numbers, Texts, normalize_text
from copac.common.phrases import listed
from copac.player.tables.identifiers import (
    UNNAMED,
    are_terms,
    hints_at_id,
    is_long_number,
    is_repeating_id,
    is_subject_id,
    is_whole,
    names_subjects,
    singles_out,
)
from copac.player.tables.subjects import raw_values


@dataclass(frozen=True)
class IdSearch:
    """The parameters of the search for ids that neither a name nor a form gives away."""

    sample: int = 5000  # rows on which columns are compared, at least
    other_columns: int = 30  # that a suspect is compared with
    fewest_groups: int = 15  # of rows with one value, without which a column is no suspect
    alike: float = 0.5  # the most that a subject's rows differ, as a share of what others' do
    alike_columns: float = 2 / 3  # the share of the other columns in which they must be so alike
    dense: float = 0.9  # the share of its range that a column of serial numbers fills
    gaps: float = 0.1  # the share of the rows that may lack their subject's id


SEARCH = IdSearch()
HAS_GAPS = (
    "is empty in many rows, as when an id stands only in a subject's first row, so the rows may "
    "not be independent; fill it in"
)


@dataclass(frozen=True)
class Withheld:
    reason: str
    # Set if only its digits look like an identifier's. An option may still name it as a quantity.
    cells: Cells | None = None


@dataclass(frozen=True)
class Suspect:
    """A column whose values repeat as a subject's id would."""

    warning: str  # says so, and names the options that settle it
    ids: Cells | None = None


@dataclass
class Screening:
    withheld: dict[str, Withheld] = field(default_factory=dict)
    suspect: Suspect | None = None
    # Withheld columns that repeat. They are ids too, if their rows share a job's label.
    repeating: dict[str, Cells] = field(default_factory=dict)
    # The cells of the columns that a guess withheld. `--first` may order a subject's rows by one.
    identifiers: dict[str, Cells] = field(default_factory=dict)

    def hint(self) -> str:
        """Ends a message about a table that has too few columns."""
        if not self.withheld:
            return ""
        return f"; {listed(list(self.withheld))} must stay at the site (see --keep)"


def screen(
    columns: Mapping[str, Cells],
    kept: Collection[str],
    excluded: Mapping[str, Cells],
    group: Cells | None,
) -> Screening:
    """Screens the columns, given those of `--keep`, `--exclude` and `--group`."""
    columns = {name: columns[name] for name in sorted(columns, key=normalize_text)}
    unsure = {n: cells for n, cells in columns.items() if n not in kept and not are_terms(n, cells)}
    found = Screening()
    for name, cells in unsure.items():
        if reason := reason_to_withhold(name, cells, alone=len(columns) == 1):
            by_digits = not (hints_at_id(name) or UNNAMED.fullmatch(name)) and are_digits(cells)
            found.withheld[name] = Withheld(reason, cells if by_digits else None)
    ids = [name for name in found.withheld if is_repeating_id(name, columns[name])]

    others = {name: cells for name, cells in columns.items() if name not in found.withheld}
    hidden = hidden_ids(unsure, others)
    # Only the likeliest is withheld, as it explains the others, such as the subject's age.
    if likeliest := next((name for name in hidden if could_be_serial(columns[name])), None):
        reason = "rows that share its value are alike, as one subject's"
        found.withheld.setdefault(likeliest, Withheld(reason))
        ids.append(likeliest)
    found.identifiers = {name: columns[name] for name in found.withheld}

    if group is not None:
        if has_gaps(group):
            found.suspect = Suspect(f"the column given to --group {HAS_GAPS}")
    elif any(is_repeating_id(name, cells) for name, cells in excluded.items()):
        warning = repeats_warning("a column given to --exclude", "with its name")
        found.suspect = Suspect(warning, next(iter(excluded.values())))
    elif gappy := [n for n in found.withheld if is_subject_id(n) and has_gaps(columns[n])]:
        found.suspect = Suspect(f"column {gappy[0]!r} {HAS_GAPS}, or give --independent-rows")
    elif ids or hidden:
        name = (ids or hidden)[0]
        found.suspect = suspect_column(name, columns[name])
    else:
        repeats = (name for name in found.withheld if sampled_groups(columns[name]) is not None)
        found.repeating = {name: columns[name] for name in repeats}
    return found


def reason_to_withhold(name: str, cells: Cells, alone: bool) -> str | None:
    if UNNAMED.fullmatch(name):
        return "it has no name, like a column of row numbers"
    if names_subjects(name, cells) or is_long_number(name, cells):
        return "it looks like an identifier"
    if singles_out(cells) and (isinstance(cells, Texts) or not alone):
        return "each of its values belongs to few rows, like an identifier"
    return None


def are_digits(cells: Cells) -> bool:
    if isinstance(cells, Numbers):
        return True
    return bool(cells.words) and all(word.removesuffix(".0").isdecimal() for word in cells.words)


def has_gaps(ids: Cells) -> bool:
    return bool(0 < ids.filled.mean() < 1 - SEARCH.gaps)


def could_be_serial(cells: Cells) -> bool:
    """Whether the column is text, or numbers that fill their range as serial numbers do."""
    if isinstance(cells, Texts):
        return True
    values = np.unique(cells.values)
    return bool(len(values) >= SEARCH.dense * (values[-1] - values[0]))


def suspect_column(name: str, cells: Cells) -> Suspect:
    return Suspect(repeats_warning(f"column {name!r}", shlex.quote(name)), cells)


def repeats_warning(column: str, argument: str) -> str:
    return (
        f"{column} looks like a subject's id and repeats, so the rows may not be independent; "
        f"give --group {argument} if it is one, or --independent-rows if not"
    )


@dataclass(frozen=True)
class Groups:
    """A sample of rows, sorted by one column so that rows with the same value are adjacent."""

    order: np.ndarray  # places in the sample
    same: Mask  # whether each row has the same value as the next

    def spread(self, cells: Cells) -> float:
        """Returns how much a sampled column differs within the groups, over that between them."""
        steps = np.abs(np.diff(raw_values(cells)[self.order]))
        if isinstance(cells, Texts):
            steps = steps > 0
        within, between = steps[self.same], steps[~self.same]
        return float(within.mean() / between.mean()) if between.any() else math.nan


def sampled(cells: Cells) -> Cells:
    """Returns the same random rows of any column: enough to catch two rows of many subjects."""
    size = min(len(cells), max(SEARCH.sample, 10 * math.isqrt(len(cells))))
    return cells[random_source(0, "subjects").choice(len(cells), size, replace=False)]


def sampled_ranks(cells: Cells) -> Cells:
    sample = sampled(cells)
    if isinstance(sample, Texts):
        return sample
    return Numbers(np.sort(sample.values).searchsorted(sample.values).astype(float))


def sampled_groups(column: Cells) -> Groups | None:
    """Groups a sample by a column, or returns None if the column cannot be a repeating id."""
    cells = sampled(column)
    if isinstance(cells, Numbers) and (cells.date or not is_whole(cells)):
        return None
    order = np.flatnonzero(cells.filled)
    order = order[raw_values(cells)[order].argsort(kind="stable")]
    same = np.diff(raw_values(cells)[order]) == 0
    groups = np.count_nonzero(same[1:] & ~same[:-1])
    return Groups(order, same) if groups >= SEARCH.fewest_groups else None


def hidden_ids(suspects: Mapping[str, Cells], others: Mapping[str, Cells]) -> list[str]:
    """Returns the columns whose rows of one value are alike in most others, the likeliest first.

    Rows that share a measurement are alike too, but so are those with the next value of it.
    Only for an id does the likeness end at the group's boundary.
    """
    ranks = {name: sampled_ranks(others[name]) for name in list(others)[: SEARCH.other_columns]}
    scores = {}
    for name, column in suspects.items():
        if (groups := sampled_groups(column)) is None:
            continue
        spreads = np.array([groups.spread(cells) for n, cells in ranks.items() if n != name])
        spreads = spreads[~np.isnan(spreads)]
        if len(spreads) >= 2 and np.mean(spreads < SEARCH.alike) >= SEARCH.alike_columns:
            scores[name] = float(spreads.mean())
    return sorted(scores, key=scores.__getitem__)


def shares_label(ids: Cells, label: Cells) -> bool:
    """Whether rows with the same id are alike in their label."""
    groups = sampled_groups(ids)
    return groups is not None and groups.spread(sampled_ranks(label)) < SEARCH.alike
