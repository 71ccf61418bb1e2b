"""Finds rows' leaves in many trees at once, with the rows as the bits of words.

Each distinct test is made once, which gives the set of rows that go left. The rows that reach a
node are then its parent's, less those that went the other way: one operation for 64 rows.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from copac.common.arrays import Array, Ints
from copac.common.data.schema import MISSING

Code = TypeVar("Code", int, Ints)

LEAF = -1  # in place of a split's code
ON_TEXT = MISSING  # in place of a cut
ROWS = 4096  # that are tested at a time
CACHE = 500_000  # bytes of cells that are compared at a time
SETS = 2000  # of categories, that are tested at a time
WORDS = 800_000  # for the rows that reach all nodes, at a time


def code_of(column: Code, missing_left: Code, cut: Code) -> Code:
    """A split as one number."""
    return (2 * column + missing_left) << 8 | cut


def parts_of(code: Code) -> tuple[Code, Code, Code]:
    return code >> 9, code >> 8 & 1, code & 255


class Router:
    def __init__(self, trees: Sequence[Sequence[int]], sets: Sequence[bytes]) -> None:
        """Takes each tree's codes in preorder, and the sets of all their splits on text."""
        sizes = np.array([len(tree) for tree in trees])
        codes = np.fromiter(chain.from_iterable(trees), np.intp, sizes.sum())
        splits, roots = codes != LEAF, sizes.cumsum() - sizes
        self._tests = SplitTests(codes[splits], sets)
        tests = np.zeros(len(codes), np.intp)
        tests[splits] = self._tests.places
        # A split's right child is the next node with as many subtrees waiting.
        order = np.argsort(2 * splits.cumsum() - splits * 2 - np.arange(len(codes)), kind="stable")
        rights = np.zeros(len(codes), np.intp)
        rights[order[:-1]] = order[1:]
        # The nodes are worked through by depth, and each has a line of the work's array.
        self._levels: list[tuple[Ints, Ints]] = []  # the lines of the splits, and their tests
        lines, level, done = np.empty(len(codes), np.intp), roots, 0
        while len(level):
            lines[level], done = np.arange(done, done + len(level)), done + len(level)
            parents = level[splits[level]]
            self._levels.append((lines[parents], tests[parents]))
            level = np.concatenate([parents + 1, rights[parents]])
        self._nodes, self._bits = done, int(sizes.max() // 2).bit_length()
        # A line that no row reaches fills every tree up to a power of two of leaves.
        leaves = np.full((len(trees), 2**self._bits), done)
        leaves[np.arange(leaves.shape[1]) <= sizes[:, None] // 2] = lines[~splits]
        self._leaves = np.ascontiguousarray(leaves.T)

    def leaves(self, bins: Array) -> Ints:
        """Each row's leaf in each tree, as an array of shape (trees, rows)."""
        return np.hstack([np.empty((self._leaves.shape[1], 0), np.uint8), *self.blocks(bins)])

    def blocks(self, bins: Array) -> Iterator[Ints]:
        """The `leaves` of a few rows at a time."""
        step = max(1, WORDS // (self._nodes + self._leaves.size))
        for start in range(0, bins.shape[1], ROWS):
            lefts = self._tests.lefts(some := bins[:, start : start + ROWS])
            for word in range(0, lefts.shape[1], step):
                leaves = self._route(np.ascontiguousarray(lefts[:, word : word + step]))
                yield leaves[:, : some.shape[1] - 64 * word]

    def _route(self, lefts: Array) -> Ints:
        done, words = self._leaves.shape[1], lefts.shape[1]
        reach = np.empty((self._nodes + 1, words), np.uint64)
        reach[:done], reach[-1] = 2**64 - 1, 0
        for lines, tests in self._levels[:-1]:
            left, right = reach[done : (done := done + 2 * len(lines))].reshape(2, -1, words)
            rows = reach.take(lines, axis=0)
            np.bitwise_and(rows, lefts.take(tests, axis=0), out=left)
            np.bitwise_xor(rows, left, out=right)
        # The rows in the upper half of the leaves have the highest bit set; and so on, folded.
        reach = reach.take(self._leaves, axis=0)
        found = np.zeros((reach.shape[1], 64 * words), np.min_scalar_type(len(reach) - 1))
        for _ in range(self._bits):
            reach, upper = reach[: len(reach) // 2], reach[len(reach) // 2 :]
            reach |= upper
            found += found
            found += np.unpackbits(np.bitwise_or.reduce(upper).view(np.uint8)).reshape(found.shape)
        return found


class SplitTests:
    """The distinct splits on numbers, and then all those on text."""

    def __init__(self, codes: Ints, sets: Sequence[bytes]) -> None:
        columns, missing_left, cuts = parts_of(codes)
        text = cuts == ON_TEXT
        self.places = np.empty(len(codes), np.intp)  # of the splits among the tests
        distinct, self.places[~text] = np.unique(codes[~text], return_inverse=True)
        self.places[text] = places = len(distinct) + np.arange(len(sets))
        self._size = len(distinct) + len(sets)
        self._columns, shifts, cuts = parts_of(distinct)
        # Adding one wraps the bin of empty cells round to zero, the far left.
        self._shifts, self._cuts = shifts, (cuts + shifts).astype(np.uint8)[:, None]
        self._on_text: list[tuple[int, Ints, Array, Array]] = []
        if sets:
            bits = np.array(sets, "S32").view(np.uint8).reshape(-1, 32)
            members = np.unpackbits(bits, axis=1, bitorder="little")
            members[:, MISSING] = missing_left[text]
            for column in np.unique(columns[text]):
                (on,) = (columns[text] == column).nonzero()
                used = np.flatnonzero(members[on].any(axis=0)).astype(np.uint8)
                for some in np.split(on, range(SETS, len(on), SETS)):
                    part = column, places[some], used[:, None], members[some][:, used]
                    self._on_text.append(part)

    def lefts(self, bins: Array) -> Array:
        """The rows that each test sends left, as an array of shape (tests, words)."""
        cells = np.zeros((2, len(bins), -(-bins.shape[1] // 64) * 64), np.uint8)
        cells[0, :, : bins.shape[1]] = bins
        np.add(cells[0], 1, out=cells[1])
        lefts = np.empty((self._size, cells.shape[2] // 64), np.uint64)
        step, numbers = max(1, CACHE // cells.shape[2]), lefts[: len(self._cuts)].view(np.uint8)
        for some in (slice(at, at + step) for at in range(0, len(numbers), step)):
            left = cells[self._shifts[some], self._columns[some]] <= self._cuts[some]
            numbers[some] = np.packbits(left).reshape(len(left), -1)
        for column, places, used, members in self._on_text:
            # Categories share no row, so a union is a sum; and a float holds 32 bits exactly.
            categories = np.packbits(cells[0, column] == used, axis=1).view(np.uint32)
            lefts[places] = (members @ categories.astype(float)).astype(np.uint32).view(np.uint64)
        return lefts
