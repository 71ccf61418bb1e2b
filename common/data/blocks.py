"""Work on many rows a block at a time, so that a job holds no second copy of a large table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from copac.common.arrays import Floats, Ints, Mask

Which: TypeAlias = Ints | slice  # some rows
ALL = slice(None)


@dataclass(frozen=True)
class BlockSizes:
    cells: int = 400_000  # in a block, so that the arrays made from it stay near the processor
    fewest_rows: int = 2000  # or else a wide table would take too many calls
    most_rows: int = 50_000
    kept_cells: int = 3_000_000  # rows with no more keep their blocks, and what was made of them


SIZES = BlockSizes()


def spans(rows: int, width: int = 1, keys: Ints | None = None) -> list[slice]:
    """Cuts rows into blocks, at least one. Given sorted `keys`, it parts no two that are equal."""
    step = min(max(SIZES.cells // max(width, 1), SIZES.fewest_rows), SIZES.most_rows)
    cuts = np.arange(step, rows, step)
    if keys is not None:
        cuts = keys.searchsorted(keys[cuts])
    return [slice(*ends) for ends in pairwise([*sorted({0, *cuts.tolist()}), rows])]


def are_kept(rows: int, width: int) -> bool:
    """Tells whether rows are few enough to keep what was worked out from their cells."""
    return rows * width <= SIZES.kept_cells


@dataclass(frozen=True, eq=False)
class Deferred:
    """Some rows of a matrix that is worked out on demand."""

    compute: Callable[[Ints], Floats]  # gives the rows at some places
    places: Ints
    width: int

    @staticmethod
    def of(compute: Callable[[Ints], Floats], places: Ints) -> "Deferred":
        return Deferred(compute, places, compute(places[:0]).shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.places), self.width

    def __getitem__(self, which: Which | Mask) -> "Deferred":
        return replace(self, places=self.places[which])

    def values(self) -> Floats:
        return self.compute(self.places)


def values_of(cells: Floats | Deferred) -> Floats:
    return cells.values() if isinstance(cells, Deferred) else cells


def places_up_to(count: int) -> Ints:
    """Returns the places of so many rows, in half the bytes that numpy would take."""
    return np.arange(count, dtype=np.int32)
