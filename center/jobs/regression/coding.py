"""Decides how each variable of a regression is coded, from how many rows have each category."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from copac.center.jobs.distribution import Distribution
from copac.center.jobs.regression.knots import choose_knots
from copac.center.jobs.regression.terms import Coding, Part
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.cells import Texts
from copac.common.data.schema import places_in
from copac.common.data.terms import empty_bin
from copac.common.errors import InputError
from copac.common.formula import Variable
from copac.common.phrases import listed

OTHER = "(other)"
EMPTY = "(empty)"


@dataclass(frozen=True)
class ColumnCounts:
    """How many complete rows are in each bin of a column."""

    column: pb.Column
    place: int  # in `SetFormula`
    counts: Floats

    @property
    def words(self) -> list[str]:
        """The name of each bin."""
        return [*self.column.categories, OTHER, EMPTY]


def split_counts(columns: Sequence[pb.Column], totals: Floats) -> list[ColumnCounts]:
    """Parts the counts of all columns' bins, which lie end to end."""
    ends = np.cumsum([empty_bin(column) + 1 for column in columns])
    by_column = zip(columns, np.split(totals, ends[:-1]), strict=True)
    return [ColumnCounts(column, j, counts) for j, (column, counts) in enumerate(by_column)]


def count_bins(columns: Sequence[pb.Column]) -> int:
    return sum(empty_bin(column) + 1 for column in columns)


class Coder:
    """Codes variables, and collects the bins whose rows are left out."""

    def __init__(
        self,
        is_too_few: Callable[[str, float], bool],
        merge_under: int | None,
        distributions: Mapping[str, Distribution],
    ) -> None:
        self._is_too_few = is_too_few  # whether a category, with so many rows, can have no term
        self._merge_under = merge_under or 0
        self._distributions = distributions
        self.left_out: dict[str, Part] = {}  # by name
        self.knots: dict[str, tuple[float, ...]] = {}  # by column
        self.notes: list[str] = []

    def code(self, variable: Variable, found: ColumnCounts) -> Coding:
        if found.column.kind == pb.KIND_TEXT:
            return self._factor(variable, found)
        name = found.column.name
        parts = [Part(name, found.place)]
        if variable.spline_terms:
            knots = variable.knots or choose_knots(variable, self._distributions.get(name))
            self.knots[name] = knots
            parts = spline_parts(name, found.place, knots)
            name = f"spline({name}, {variable.spline_terms})"
        empty = self._categories(found, {EMPTY: [empty_bin(found.column)]})
        return Coding(name, (*parts, *empty.values()))

    def _factor(self, variable: Variable, found: ColumnCounts) -> Coding:
        name = found.column.name
        categories = self._categories(found, self._merge(found))
        reference = next(iter(categories), None)
        if variable.reference is not None:
            reference = find_reference(variable, list(categories))
        if len(categories) < 2:
            self.notes.append(f"Left out {name!r}: it has one category in the rows used.")
        if reference is None:
            return Coding(name, ())
        baseline = categories.pop(reference)
        parts = (replace(part, reference=reference) for part in categories.values())
        return Coding(name, tuple(parts), baseline)

    def _merge(self, found: ColumnCounts) -> dict[str, list[int]]:
        """Returns the bins of each category, once those that `--merge-rare` means are merged."""
        bins = {word: [place] for place, word in enumerate(found.words)}
        named = enumerate(found.column.categories)
        rare = [word for i, word in named if found.counts[i] < self._merge_under and word != OTHER]
        if self._merge_under and rare:
            for word in rare:
                bins[OTHER] += bins.pop(word)
            self.notes.append(f"{OTHER} of {found.column.name!r} takes in {listed(rare, 20)}.")
        return bins

    def _categories(self, found: ColumnCounts, bins: Mapping[str, list[int]]) -> dict[str, Part]:
        """Returns a part for each category that has enough rows, and leaves out the others'."""
        parts = {}
        for word, its_bins in bins.items():
            part = Part(f"{found.column.name}={word}", found.place, tuple(its_bins))
            rows = float(found.counts[its_bins].sum())
            if self._is_too_few(word, rows):
                self.left_out[part.name] = part
            elif rows:
                parts[word] = part
        return parts


def find_reference(variable: Variable, words: list[str]) -> str:
    """Returns the category that a factor's `ref` names, however the sites spell it."""
    assert variable.reference is not None
    (place,) = places_in(words, Texts(np.zeros(1, np.intp), (variable.reference,)))
    if place < 0:
        raise InputError(
            f"{variable.option}: ref={variable.reference[:60]!r} is none of the categories of "
            f"{variable.column!r} that have enough rows, which are {listed(words, 20) or 'none'}"
        )
    return str(words[place])


def spline_parts(name: str, column: int, knots: tuple[float, ...]) -> list[Part]:
    """Returns a part for each knot but the first, which is the reference."""
    first, *others = (f"{knot:.15g}" for knot in knots)
    return [
        Part(f"spline({name})={value}", column, knots=knots, knot=knot, reference=first)
        for knot, value in enumerate(others, start=1)
    ]
