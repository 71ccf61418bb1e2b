"""Shapes with a leaf for each bin of one column, as in a boosted additive model (Lou et al., 2012).

A value with an effect of its own, such as a code or a set amount, may have too few rows at any one
site for its shapes to single it out. The sums over all sites can.
"""

import math
from collections.abc import Sequence

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.schema import Schema
from copac.common.fitting.boosting import Step
from copac.common.models.model import Tree
from copac.common.models.router import LEAF, parts_of
from copac.common.models.shape import Shape, Split

FEWEST_BINS, MOST_COLUMNS, MOST_VALUES = 24, 6, 2000  # the last in all the leaves of a step
FIRST, EVERY = 16, 3  # steps
ROUGH, STILL_ROUGH = 1.5, 0  # standard errors, for a column's first comb and for a later one


class Combs:
    """Tries a comb of some columns, and goes on with those in which it shows something."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._steps, self._columns = schema, 0, list[int]()

    def due(self, trees: Sequence[Tree]) -> list[Shape]:
        """Counts a step, given the forest so far, and returns its combs if it has any."""
        self._steps += 1
        if self._steps == FIRST:
            self._columns = candidates(self._schema, trees)
        return [comb(self._schema, j) for j in self._columns if (self._steps - FIRST) % EVERY == 0]

    def sift(self, shapes: list[Shape], totals: list[Floats], noise: float) -> Step:
        """The combs that are worth a tree. They overlap little, and so take a high rate."""
        least = ROUGH if self._steps == FIRST else STILL_ROUGH
        kept = [i for i, sums in enumerate(totals) if roughness(sums, noise) > least]
        self._columns, rate = [self._columns[i] for i in kept], 1 / math.sqrt(len(kept) or 1)
        return Step([shapes[i] for i in kept], [totals[i] for i in kept], None, rate)


def candidates(schema: Schema, trees: Sequence[Tree]) -> list[int]:
    """Some columns of many bins: text, and then those that these trees split most often."""
    codes = np.concatenate([tree.shape.codes for tree in trees])
    uses = np.bincount(parts_of(codes[codes != LEAF])[0], minlength=len(schema.columns))
    order = np.lexsort((-uses, ~schema.text))
    columns, room = list[int](), MOST_VALUES // schema.outputs
    for column in order.tolist():
        if FEWEST_BINS <= (bins := schema.bin_counts[column]) <= room:
            columns, room = [*columns, column], room - bins
    return columns[:MOST_COLUMNS]


def comb(schema: Schema, column: int) -> Shape:
    """A balanced tree. Empty cells share the first bin's leaf."""

    def nodes(first: int, last: int) -> list[Split | None]:
        if first == last:
            return [None]
        split = Split(column, True, middle := (first + last) // 2)
        if schema.text[column]:
            members = (2 ** (middle + 1) - 1).to_bytes(schema.set_bytes[column], "little")
            split = split._replace(members=members)
        return [split, *nodes(first, middle), *nodes(middle + 1, last)]

    return Shape.of(nodes(0, int(schema.bin_counts[column]) - 1))


def roughness(totals: Floats, noise: float) -> float:
    """How far neighbouring leaves' gradients differ beyond chance, in standard errors.

    It is the mean square successive difference (von Neumann, 1941), which a smooth trend leaves be.
    """
    gradient, hessian = totals
    steps = np.diff(gradient / np.sqrt(hessian.clip(0) + noise**2 + 1e-9), axis=0)
    return float((np.square(steps).mean() / 2 - 1) / math.sqrt(3 / steps.size))
