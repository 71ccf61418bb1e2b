"""Finds rows' leaves in many trees at once, with the rows as the bits of words.

Each distinct test is made once, which gives the set of rows that go left. The rows that reach a
node are then its parent's, less those that went the other way: one operation for 64 rows.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from copac.common.arrays import Array, Ints, Mask
from copac.common.data.schema import MISSING

Code = TypeVar("Code", int, Ints)

LEAF = -1  # in place of a split's code
ON_TEXT = MISSING  # in place of a cut
WORD_BITS = 64
SET_BYTES = 32  # of the largest set of categories, with a bit for each bin

# The work is done in blocks, which bounds its memory and keeps it in the processor's cache.
BLOCK_ROWS = 4096  # that are tested at a time
BLOCK_BYTES = 500_000  # of cells that are compared at a time
BLOCK_SETS = 2000  # of categories, that are tested at a time
BLOCK_WORDS = 800_000  # for the rows that reach all nodes, at a time


def code_of(column: Code, missing_left: Code, cut: Code) -> Code:
    """Returns a split as one number: the cut in 8 bits, the empty cells' side, then the column."""
    return (column << 9) | (missing_left << 8) | cut


def parts_of(code: Code) -> tuple[Code, Code, Code]:
    """Returns a code's column, whether empty cells go left, and its cut."""
    return code >> 9, (code >> 8) & 1, code & 255


class Level(NamedTuple):
    """The splits at one depth of all trees."""

    nodes: Ints  # their numbers
    tests: Ints  # their places among the `SplitTests`


class Router:
    """Numbers the nodes of all trees by depth.

    The roots come first. Each further depth has the left children of the splits above it, in order,
    and then their right children.
    """

    def __init__(self, trees: Sequence[Sequence[int]], sets: Sequence[bytes]) -> None:
        """Takes each tree's codes in preorder, and the sets of all their splits on text."""
        sizes = np.array([len(tree) for tree in trees])
        codes = np.fromiter(chain.from_iterable(trees), np.intp, sizes.sum())
        is_split = codes != LEAF
        self._tests = SplitTests(codes[is_split], sets)
        tests = np.zeros(len(codes), np.intp)
        tests[is_split] = self._tests.places
        rights = right_children(is_split)

        self._levels: list[Level] = []
        self._nodes = 0
        numbers = np.empty(len(codes), np.intp)
        level = sizes.cumsum() - sizes  # the roots' places in `codes`
        while len(level):
            numbers[level] = np.arange(self._nodes, self._nodes + len(level))
            self._nodes += len(level)
            parents = level[is_split[level]]
            self._levels.append(Level(numbers[parents], tests[parents]))
            level = np.concatenate([parents + 1, rights[parents]])

        # Every tree is filled up to a power of two of leaves, with a node that no row reaches.
        self._leaf_bits = int(sizes.max() // 2).bit_length()
        leaves = np.full((len(trees), 2**self._leaf_bits), self._nodes)
        is_real = np.arange(leaves.shape[1]) <= sizes[:, None] // 2
        leaves[is_real] = numbers[~is_split]
        self._leaves = np.ascontiguousarray(leaves.T)  # of shape (leaves, trees)

    def leaves(self, bins: Array) -> Ints:
        """Returns each row's leaf in each tree, as an array of shape (trees, rows)."""
        no_rows = np.empty((self._leaves.shape[1], 0), np.uint8)
        return np.hstack([no_rows, *self.blocks(bins)])

    def blocks(self, bins: Array) -> Iterator[Ints]:
        """Yields the `leaves` of a few rows at a time."""
        words = max(1, BLOCK_WORDS // (self._nodes + self._leaves.size))
        for first_row in range(0, bins.shape[1], BLOCK_ROWS):
            block = bins[:, first_row : first_row + BLOCK_ROWS]
            lefts = self._tests.lefts(block)
            for word in range(0, lefts.shape[1], words):
                at_nodes = self._rows_at_nodes(np.ascontiguousarray(lefts[:, word : word + words]))
                rows_to_go = block.shape[1] - WORD_BITS * word  # the last word may be part empty
                yield self._leaf_numbers(at_nodes)[:, :rows_to_go]

    def _rows_at_nodes(self, lefts: Array) -> Array:
        """Returns the set of rows that reach each node, given those that each test sends left."""
        words = lefts.shape[1]
        trees = self._leaves.shape[1]
        at_nodes = np.empty((self._nodes + 1, words), np.uint64)
        at_nodes[:trees] = 2**WORD_BITS - 1  # all rows reach the roots
        at_nodes[-1] = 0
        start = trees
        for nodes, tests in self._levels[:-1]:
            end = start + 2 * len(nodes)
            left, right = at_nodes[start:end].reshape(2, -1, words)
            at_parents = at_nodes.take(nodes, axis=0)
            np.bitwise_and(at_parents, lefts.take(tests, axis=0), out=left)
            np.bitwise_xor(at_parents, left, out=right)
            start = end
        return at_nodes

    def _leaf_numbers(self, at_nodes: Array) -> Ints:
        """Turns each leaf's set of rows into each row's leaf, a bit at a time.

        The rows in the upper half of the leaves have the highest bit set. That half is then folded
        onto the lower one, and the next bit is found in the same way.
        """
        at_leaves = at_nodes.take(self._leaves, axis=0)
        leaves, trees, words = at_leaves.shape
        numbers = np.zeros((trees, WORD_BITS * words), np.min_scalar_type(leaves - 1))
        for _ in range(self._leaf_bits):
            half = len(at_leaves) // 2
            upper = at_leaves[half:]
            at_leaves = at_leaves[:half]
            at_leaves |= upper
            in_upper = np.bitwise_or.reduce(upper)
            numbers += numbers
            numbers += np.unpackbits(in_upper.view(np.uint8)).reshape(numbers.shape)
        return numbers


def right_children(is_split: Mask) -> Ints:
    """Returns the place of each split's right child, among nodes in preorder.

    A split adds one to the subtrees that wait to be listed, and a leaf takes one away. A split's
    right child is the next node before which as many are waiting.
    """
    splits_before = is_split.cumsum() - is_split
    leaves_before = np.arange(len(is_split)) - splits_before
    order = np.argsort(splits_before - leaves_before, kind="stable")
    rights = np.zeros(len(is_split), np.intp)
    rights[order[:-1]] = order[1:]
    return rights


class TextTests(NamedTuple):
    """Some splits on one column of text."""

    column: int
    places: Ints  # among all tests
    categories: Array  # the bins that any of them sends left, of shape (categories, 1)
    members: Array  # whether each sends each of those left, of shape (tests, categories)


class SplitTests:
    """The distinct splits on numbers, and then all those on text."""

    def __init__(self, codes: Ints, sets: Sequence[bytes]) -> None:
        columns, missing_left, cuts = parts_of(codes)
        on_text = cuts == ON_TEXT
        distinct, number_places = np.unique(codes[~on_text], return_inverse=True)
        text_places = len(distinct) + np.arange(len(sets))
        self.places = np.empty(len(codes), np.intp)  # of the splits among the tests
        self.places[~on_text] = number_places
        self.places[on_text] = text_places
        self._count = len(distinct) + len(sets)
        # Where empty cells go left, 1 is added to the cells and the cut. That wraps the bin of
        # empty cells round to zero, the far left.
        self._columns, self._shifts, distinct_cuts = parts_of(distinct)
        self._cuts = (distinct_cuts + self._shifts).astype(np.uint8)[:, None]
        self._text_tests: list[TextTests] = []
        if sets:
            self._add_text_tests(columns[on_text], missing_left[on_text], sets, text_places)

    def _add_text_tests(
        self, columns: Ints, missing_left: Ints, sets: Sequence[bytes], places: Ints
    ) -> None:
        padded = np.array(sets, f"S{SET_BYTES}").view(np.uint8).reshape(-1, SET_BYTES)
        members = np.unpackbits(padded, axis=1, bitorder="little")
        members[:, MISSING] = missing_left
        for column in np.unique(columns):
            (tests,) = (columns == column).nonzero()
            used = np.flatnonzero(members[tests].any(axis=0)).astype(np.uint8)
            for block in np.split(tests, range(BLOCK_SETS, len(tests), BLOCK_SETS)):
                self._text_tests.append(
                    TextTests(column, places[block], used[:, None], members[block][:, used])
                )

    def lefts(self, bins: Array) -> Array:
        """Returns the rows that each test sends left, as an array of shape (tests, words)."""
        columns, rows = bins.shape
        words = math.ceil(rows / WORD_BITS)
        cells = np.zeros((2, columns, words * WORD_BITS), np.uint8)  # as they are, and plus 1
        cells[0, :, :rows] = bins
        np.add(cells[0], 1, out=cells[1])
        lefts = np.empty((self._count, words), np.uint64)

        on_numbers = lefts[: len(self._cuts)].view(np.uint8)
        tests_at_once = max(1, BLOCK_BYTES // cells.shape[2])
        for first in range(0, len(on_numbers), tests_at_once):
            block = slice(first, first + tests_at_once)
            goes_left = cells[self._shifts[block], self._columns[block]] <= self._cuts[block]
            on_numbers[block] = np.packbits(goes_left).reshape(len(goes_left), -1)

        for column, places, categories, members in self._text_tests:
            # Categories share no row, so a union is a sum; and a float holds 32 bits exactly.
            in_category = np.packbits(cells[0, column] == categories, axis=1).view(np.uint32)
            lefts[places] = (members @ in_category.astype(float)).astype(np.uint32).view(np.uint64)
        return lefts
