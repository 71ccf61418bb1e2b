"""A tree's splits over the agreed bins, without leaf values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Ints, Mask
from copac.common.data.schema import MISSING, Schema
from copac.common.errors import require
from copac.common.models.router import LEAF, ON_TEXT, Router, code_of, parts_of


class Split(NamedTuple):
    column: int
    missing_left: bool
    cut: int = 0  # on a number: the last bin that goes left
    members: bytes | None = None  # on text: the bit set of the bins that go left

    def goes_left(self, bins: Array) -> Mask:
        """Returns the mask of rows that go left, given their bins in this split's column."""
        table = np.arange(MISSING + 1) <= self.cut
        if self.members is not None:
            bits = np.frombuffer(self.members, np.uint8)
            table = np.unpackbits(bits, count=len(table), bitorder="little").view(bool)
        table[MISSING] = self.missing_left
        return table.take(bins)


@dataclass(frozen=True)
class Shape:
    codes: tuple[int, ...] = (LEAF,)  # of the nodes, in preorder: see `code_of`
    sets: tuple[bytes, ...] = ()  # the members of each split on text

    @staticmethod
    def of(nodes: Sequence[Split | None]) -> "Shape":
        """Takes the nodes in preorder, with None for a leaf."""
        codes = (code_of(*s[:2], ON_TEXT if s.members else s.cut) if s else LEAF for s in nodes)
        return Shape(tuple(map(int, codes)), tuple(s.members for s in nodes if s and s.members))

    @staticmethod
    def build(splits: Mask, codes: Ints, sets: Sequence[bytes]) -> "Shape":
        """Takes which nodes in preorder are splits, and the codes of those."""
        every = np.full(len(splits), LEAF)
        every[splits] = codes
        return Shape(tuple(every.tolist()), tuple(sets))

    @property
    def nodes(self) -> list[Split | None]:
        sets, nodes = iter(self.sets), list[Split | None]()
        for code in self.codes:
            column, missing_left, cut = parts_of(code)
            test = (0, next(sets)) if code != LEAF and cut == ON_TEXT else (cut, None)
            nodes.append(None if code == LEAF else Split(column, bool(missing_left), *test))
        return nodes

    @property
    def size(self) -> int:
        """The number of leaves."""
        return (len(self.codes) + 1) // 2

    def leaves(self, bins: Array) -> Ints:
        """Returns each row's leaf."""
        return np.asarray(router([self]).leaves(bins)[0], np.intp)

    def to_wire(self) -> pb.Shape:
        codes = np.array(self.codes)
        columns, missing_left, cuts = parts_of(codes)
        nodes = (1 + 2 * columns + missing_left) * (codes != LEAF)
        cuts = cuts[(codes != LEAF) & (cuts != ON_TEXT)]
        return pb.Shape(nodes=nodes.tolist(), cuts=cuts.tolist(), sets=self.sets)

    @staticmethod
    def from_wire(wire: pb.Shape, schema: Schema) -> "Shape":
        nodes = np.array(wire.nodes[: 2 * limits.TREE_LEAVES], int)
        require(count_nodes(nodes > 0) == len(nodes), "a tree has nodes after its last leaf")
        columns, missing_left = np.divmod(nodes[nodes > 0] - 1, 2)
        require((columns < len(schema.columns)).all(), "a split names no column")
        cuts, numbers = np.full(len(columns), ON_TEXT), ~schema.text[columns]
        found = len(wire.cuts), len(wire.sets)
        require(found == (numbers.sum(), (~numbers).sum()), "a tree is incomplete")
        require(all(0 < len(bits) <= 32 for bits in wire.sets), "a split lacks its categories")
        cuts[numbers] = wire.cuts[:]
        require((cuts < schema.bin_counts[columns])[numbers].all(), "a split is off the grid")
        return Shape.build(nodes > 0, code_of(columns, missing_left, cuts), wire.sets)


def router(shapes: Sequence[Shape]) -> Router:
    return Router([shape.codes for shape in shapes], [s for shape in shapes for s in shape.sets])


def count_nodes(splits: Mask) -> int:
    """The length of the tree that these nodes in preorder begin with."""
    splits = splits[: 2 * limits.TREE_LEAVES - 1]
    (ends,) = (2 * splits.cumsum() == np.arange(len(splits))).nonzero()
    require(len(ends), "a tree is incomplete, or too large")
    return int(ends[0]) + 1
