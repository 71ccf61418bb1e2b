"""A tree's splits over the agreed bins, without leaf values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Ints, Mask
from copac.common.data.schema import MISSING, Schema
from copac.common.errors import require
from copac.common.models.router import LEAF, ON_TEXT, SET_BYTES, Router, code_of, parts_of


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
        codes = []
        sets = []
        for split in nodes:
            if split is None:
                codes.append(LEAF)
                continue
            cut = ON_TEXT if split.members else split.cut
            codes.append(int(code_of(split.column, split.missing_left, cut)))
            if split.members:
                sets.append(split.members)
        return Shape(tuple(codes), tuple(sets))

    @staticmethod
    def build(is_split: Mask, split_codes: Ints, sets: Sequence[bytes]) -> "Shape":
        """Takes which nodes in preorder are splits, and the codes of those."""
        codes = np.full(len(is_split), LEAF)
        codes[is_split] = split_codes
        return Shape(tuple(codes.tolist()), tuple(sets))

    @property
    def nodes(self) -> list[Split | None]:
        """The nodes in preorder, with None for a leaf."""
        sets = iter(self.sets)
        nodes: list[Split | None] = []
        for code in self.codes:
            column, missing_left, cut = parts_of(code)
            if code == LEAF:
                nodes.append(None)
            elif cut == ON_TEXT:
                nodes.append(Split(column, bool(missing_left), members=next(sets)))
            else:
                nodes.append(Split(column, bool(missing_left), cut))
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
        is_split = codes != LEAF
        columns, missing_left, cuts = parts_of(codes)
        nodes = np.where(is_split, 1 + 2 * columns + missing_left, 0)
        number_cuts = cuts[is_split & (cuts != ON_TEXT)]
        return pb.Shape(nodes=nodes.tolist(), cuts=number_cuts.tolist(), sets=self.sets)

    @staticmethod
    def from_wire(wire: pb.Shape, schema: Schema) -> "Shape":
        """Reads a shape, and raises unless it is one whole tree over the schema's bins."""
        nodes = np.array(wire.nodes[: 2 * limits.TREE_LEAVES], int)
        is_split = nodes > 0
        require(count_nodes(is_split) == len(nodes), "a tree has nodes after its last leaf")
        columns, missing_left = np.divmod(nodes[is_split] - 1, 2)
        require((columns < len(schema.columns)).all(), "a split names no column")
        on_text = schema.text[columns]
        complete = len(wire.cuts) == (~on_text).sum() and len(wire.sets) == on_text.sum()
        require(complete, "a tree is incomplete")
        require(
            all(0 < len(bits) <= SET_BYTES for bits in wire.sets), "a split lacks its categories"
        )
        cuts = np.full(len(columns), ON_TEXT)
        cuts[~on_text] = wire.cuts[:]
        require((cuts < schema.bin_counts[columns])[~on_text].all(), "a split is off the grid")
        return Shape.build(is_split, code_of(columns, missing_left, cuts), wire.sets)


def router(shapes: Sequence[Shape]) -> Router:
    """Returns what finds rows' leaves in all of these shapes at once."""
    sets = [members for shape in shapes for members in shape.sets]
    return Router([shape.codes for shape in shapes], sets)


def count_nodes(is_split: Mask) -> int:
    """Returns the length of the tree that these nodes in preorder begin with.

    A tree ends at the first node where its leaves outnumber its splits.
    """
    is_split = is_split[: 2 * limits.TREE_LEAVES - 1]
    (ends,) = (2 * is_split.cumsum() == np.arange(len(is_split))).nonzero()
    require(len(ends), "a tree is incomplete, or too large")
    return int(ends[0]) + 1
