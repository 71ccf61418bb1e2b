"""A tree's splits over the agreed bins, without leaf values."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Ints, Mask
from copac.common.errors import require
from copac.common.schema import MISSING, Schema


class Split(NamedTuple):
    column: int
    missing_left: bool
    cut: int = 0  # on a number: the last bin that goes left
    members: bytes | None = None  # on text: the bit set of the bins that go left

    def goes_left(self, bins: Array) -> Mask:
        """Takes the bins of this split's own column."""
        if self.members is None:
            left = bins <= self.cut
            return left | (bins == MISSING) if self.missing_left else left
        table = np.unpackbits(np.frombuffer(self.members, np.uint8), count=256, bitorder="little")
        table[MISSING] = self.missing_left
        return table.view(bool).take(bins)


@dataclass(frozen=True)
class Shape:
    nodes: tuple[Split | None, ...]  # in preorder; None is a leaf

    @property
    def size(self) -> int:
        """The number of leaves."""
        return (len(self.nodes) + 1) // 2

    def leaves(self, bins: Array) -> Ints:
        """Each row's leaf. Whole-column masks beat partitioning the rows at these sizes."""
        leaf: Array = np.zeros(bins.shape[1], np.uint8 if self.size <= 256 else np.uint16)
        pending, passed = [(np.ones(len(leaf), bool), 0)], 0
        for split in self.nodes:
            here, first = pending.pop()
            if passed > first:
                leaf += here.view(np.uint8) * leaf.dtype.type(passed - first)
            if split is None:
                passed += 1
            else:
                left = here & split.goes_left(bins[split.column])
                pending += [(here ^ left, passed), (left, passed)]
        return leaf.astype(np.intp)

    def to_wire(self) -> pb.Shape:
        splits = [split for split in self.nodes if split]
        return pb.Shape(
            nodes=[1 + 2 * s.column + int(s.missing_left) if s else 0 for s in self.nodes],
            cuts=[split.cut for split in splits if split.members is None],
            sets=[split.members for split in splits if split.members is not None],
        )

    @staticmethod
    def from_wire(wire: pb.Shape, schema: Schema) -> "Shape":
        require(len(wire.nodes) < 2 * limits.TREE_LEAVES, "a tree is too large")
        cuts, sets = list(wire.cuts)[::-1], list(wire.sets)[::-1]
        nodes: list[Split | None] = []
        open_places = 1
        for code in wire.nodes:
            require(open_places > 0, "a tree has nodes after its last leaf")
            open_places += 1 if code else -1
            column, missing_left = divmod(code - 1, 2)
            require(column < len(schema.columns), "a split names no column")
            if not code:
                nodes.append(None)
            elif schema.text[column]:
                require(sets and 0 < len(sets[-1]) <= 32, "a split lacks its categories")
                nodes.append(Split(column, bool(missing_left), members=sets.pop()))
            else:
                require(cuts and cuts[-1] < schema.bin_counts[column], "a split is off the grid")
                nodes.append(Split(column, bool(missing_left), cut=cuts.pop()))
        require(not (open_places or cuts or sets), "a tree is incomplete")
        return Shape(tuple(nodes))
