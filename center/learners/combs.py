"""Combs: shapes with a leaf for each bin of one column, as in additive models (Lou et al., 2012).

A value with an effect of its own, such as a code or a set amount, is missed by shapes that cut a
column in a few places, and may have too few rows at any one site to show. A comb finds it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.schema import Schema
from copac.common.fitting.boosting import Step
from copac.common.fitting.metrics import SIGNIFICANT
from copac.common.models.model import Tree
from copac.common.models.router import LEAF, parts_of
from copac.common.models.shape import Shape, Split


@dataclass(frozen=True)
class CombParameters:
    first_step: int = 12  # of boosting, in which combs are tried
    every: int = 3  # steps from one try to the next
    fewest_bins: int = 24  # of a column that gets a comb
    most_values: int = 2000  # in all the leaves of a step


COMBS = CombParameters()


class Combs:
    """Tries a comb of each of some columns, and goes on with those that show an effect."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._step = 0
        self._columns: list[int] = []

    def next_shapes(self, trees: Sequence[Tree]) -> list[Shape]:
        """Counts a step, given the forest so far, and returns its combs if it has any."""
        self._step += 1
        if self._step == COMBS.first_step:
            self._columns = candidate_columns(self._schema, trees)
        if (self._step - COMBS.first_step) % COMBS.every:
            return []
        return [comb(self._schema, column) for column in self._columns]

    def select(self, shapes: list[Shape], totals: list[Floats], noise: float) -> Step:
        """Returns a step of the combs that show an effect, and gives up the other columns."""
        first_try = self._step == COMBS.first_step
        least = SIGNIFICANT if first_try else 0  # standard errors
        kept = [i for i, sums in enumerate(totals) if roughness(sums, noise) > least]
        self._columns = [self._columns[i] for i in kept]
        rate = 1 / math.sqrt(len(kept) or 1)  # combs overlap little, and so take a high rate
        return Step([shapes[i] for i in kept], [totals[i] for i in kept], rate=rate)


def candidate_columns(schema: Schema, trees: Sequence[Tree]) -> list[int]:
    """Picks columns of many bins: text first, and then those that the trees split most often."""
    codes = np.concatenate([tree.shape.codes for tree in trees])
    split_columns, _, _ = parts_of(codes[codes != LEAF])
    splits = np.bincount(split_columns, minlength=len(schema.columns))
    leaves_left = COMBS.most_values // schema.outputs
    columns = []
    for column in np.lexsort((-splits, ~schema.text)).tolist():
        bins = schema.bin_counts[column]
        if COMBS.fewest_bins <= bins <= leaves_left:
            columns.append(column)
            leaves_left -= bins
    return columns


def comb(schema: Schema, column: int) -> Shape:
    """Returns a balanced tree with a leaf for each bin. Empty cells share the first bin's leaf."""

    def nodes(first: int, last: int) -> list[Split | None]:
        if first == last:
            return [None]
        middle = (first + last) // 2
        split = Split(column, missing_left=True, cut=middle)
        if schema.text[column]:
            bins_up_to_middle = 2 ** (middle + 1) - 1
            members = bins_up_to_middle.to_bytes(schema.set_bytes[column], "little")
            split = split._replace(members=members)
        return [split, *nodes(first, middle), *nodes(middle + 1, last)]

    return Shape.of(nodes(0, int(schema.bin_counts[column]) - 1))


def roughness(totals: Floats, noise: float) -> float:
    """Returns how far neighbouring leaves' gradients differ beyond chance, in standard errors.

    This is the mean square successive difference (von Neumann, 1941), which a smooth trend hardly
    raises. By chance, half of it has mean 1 and variance 3/n.
    """
    gradient, hessian = totals
    z_scores = gradient / np.sqrt(hessian.clip(0) + noise**2 + 1e-9)
    differences = np.diff(z_scores, axis=0)
    return float((np.square(differences).mean() / 2 - 1) / math.sqrt(3 / differences.size))
