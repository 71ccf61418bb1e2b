"""Adds up the leaves' values of many trees, in groups that bound the memory."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from copac.common.arrays import Array, Floats
from copac.common.models.router import BLOCK_BYTES
from copac.common.models.shape import Shape, router

MOST_LEAVES = 20_000  # in a grove, where each tree counts as much as the largest


class Grove:
    """Some consecutive trees of a forest, through which rows are routed together."""

    def __init__(self, shapes: Sequence[Shape], values: Sequence[Floats]) -> None:
        self._router = router(shapes)
        self._values = np.vstack(values, dtype=float)
        sizes = np.array([[shape.size] for shape in shapes])
        self._first_leaves = sizes.cumsum(axis=0) - sizes  # each tree's place in the values

    def add_to(self, scores: Floats, bins: Array) -> None:
        """Adds the values of each row's leaves to its scores."""
        first_row = 0
        for leaves in self._router.blocks(bins):
            trees, rows = leaves.shape
            block_scores = scores[first_row : first_row + rows]
            first_row += rows
            trees_at_once = max(1, BLOCK_BYTES // block_scores.nbytes)
            for first_tree in range(0, trees, trees_at_once):
                some = slice(first_tree, first_tree + trees_at_once)
                places = leaves[some] + self._first_leaves[some]
                block_scores += self._values.take(places, axis=0).sum(axis=0)


def groves(shapes: Sequence[Shape], values: Sequence[Floats]) -> list[Grove]:
    """Divides a forest's trees into groves."""
    starts = [0]
    largest = 0
    for place, shape in enumerate(shapes):
        largest = max(largest, shape.size)
        trees = place + 1 - starts[-1]
        if largest * trees > MOST_LEAVES:
            starts.append(place)
            largest = shape.size
    spans = pairwise([*starts, len(shapes)])
    return [Grove(shapes[start:end], values[start:end]) for start, end in spans if start < end]
