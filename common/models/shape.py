"""A tree's splits over the agreed bins, without leaf values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Ints, Mask
from copac.common.data.schema import MISSING, Schema
from copac.common.errors import require

BLOCK = 8192  # rows at a time, which keeps a tree's tests in the processor's cache


class Split(NamedTuple):
    column: int
    missing_left: bool
    cut: int = 0  # on a number: the last bin that goes left
    members: bytes | None = None  # on text: the bit set of the bins that go left

    def goes_left(self, bins: Array) -> Mask:
        """Returns the mask of rows that go left, given their bins in this split's column."""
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
        """Returns each row's leaf index. Testing every split on all rows beats partitioning."""
        leaf = np.empty(bins.shape[1], np.intp)
        for start in range(0, len(leaf), BLOCK):
            rights = list(self._goes_right(bins[:, start : start + BLOCK]))
            leaf_ids = list(np.arange(self.size, dtype=np.min_scalar_type(self.size)))
            stack: list[Any] = []  # for each subtree: a leaf's index, or each row's leaf in it
            for split in reversed(self.nodes):
                if split is None:
                    stack.append(leaf_ids.pop())
                    continue
                left, right, goes_right = stack.pop(), stack.pop(), rights.pop()
                if left.ndim == right.ndim == 0:
                    stack.append(goes_right + left)
                else:  # every leaf on the right has a higher number than any on the left
                    stack.append(np.maximum(left, right * goes_right))
            leaf[start : start + BLOCK] = stack.pop()
        return leaf

    def _goes_right(self, bins: Array) -> Array:
        """Returns a splits × rows matrix, with 1 where the row goes right."""
        columns, shifts, cuts, on_text = self._tests
        # Adding one wraps the bin of empty cells round to zero, the far left.
        right = bins[columns] + shifts > cuts + shifts
        for index, split in on_text:
            right[index] = ~split.goes_left(bins[split.column])
        return np.asarray(right.view(np.uint8))

    @cached_property
    def _tests(self) -> tuple[Ints, Array, Array, list[tuple[int, Split]]]:
        splits = [split for split in self.nodes if split]
        table = np.array([split[:3] for split in splits], np.intp).reshape(-1, 3)
        on_text = [(i, split) for i, split in enumerate(splits) if split.members is not None]
        return table[:, 0], table[:, 1:2].astype(np.uint8), table[:, 2:].astype(np.uint8), on_text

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
        open_slots = 1
        for code in wire.nodes:
            require(open_slots > 0, "a tree has nodes after its last leaf")
            open_slots += 1 if code else -1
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
        require(not (open_slots or cuts or sets), "a tree is incomplete")
        return Shape(tuple(nodes))
