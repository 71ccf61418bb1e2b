"""Shapes with a leaf for each bin of one column, as in a boosted additive model (Lou et al., 2012).

A value with an effect of its own, such as a code or a set amount, may have too few rows at any one
site for its shapes to single it out. The sums over all sites can.
"""

import math
from collections.abc import Sequence

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.schema import Schema
from copac.common.models.model import Tree
from copac.common.models.router import LEAF, parts_of
from copac.common.models.shape import Shape, Split

FEWEST_BINS, MOST_COLUMNS, MOST_VALUES = 24, 6, 2000  # the last in all the leaves of a step


def candidates(schema: Schema, trees: Sequence[Tree]) -> list[int]:
    """Some columns of many bins: text, and then those that these trees split most often."""
    codes = np.concatenate([tree.shape.codes for tree in trees])
    uses = np.bincount(parts_of(codes[codes != LEAF])[0], minlength=len(schema.columns))
    order = np.lexsort((-uses, ~schema.text))
    order = order[schema.bin_counts[order] >= FEWEST_BINS][:MOST_COLUMNS]
    return list(order[schema.bin_counts[order].cumsum() * schema.outputs <= MOST_VALUES].tolist())


def comb(schema: Schema, column: int) -> Shape:
    """A balanced tree. Empty cells share the first bin's leaf."""

    def nodes(first: int, last: int) -> list[Split | None]:
        if first == last:
            return [None]
        split = Split(column, True, middle := (first + last) // 2)
        if schema.text[column]:
            split = split._replace(members=(2 ** (middle + 1) - 1).to_bytes(32, "little"))
        return [split, *nodes(first, middle), *nodes(middle + 1, last)]

    return Shape.of(nodes(0, int(schema.bin_counts[column]) - 1))


def roughness(totals: Floats, noise: float) -> float:
    """How far neighbouring leaves' gradients differ beyond chance, in standard errors.

    It is the mean square successive difference (von Neumann, 1941), which a smooth trend leaves be.
    """
    gradient, hessian = totals
    steps = np.diff(gradient / np.sqrt(hessian.clip(0) + noise**2 + 1e-9), axis=0)
    return float((np.square(steps).mean() / 2 - 1) / math.sqrt(3 / steps.size))
