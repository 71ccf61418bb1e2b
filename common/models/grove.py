"""Adds up the leaves' values of many trees, in groups that bound the memory."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from copac.common.arrays import Array, Floats
from copac.common.models.router import CACHE
from copac.common.models.shape import Shape, router

MOST_LEAVES = 20_000  # in a grove, where each tree counts as much as the largest


class Grove:
    def __init__(self, shapes: Sequence[Shape], values: Sequence[Floats]) -> None:
        self._router, self._values = router(shapes), np.vstack(values, dtype=float)
        sizes = np.array([[shape.size] for shape in shapes])
        self._firsts = sizes.cumsum(axis=0) - sizes  # the place of each tree's first leaf

    def add_to(self, scores: Floats, bins: Array) -> None:
        done = 0
        for leaves in self._router.blocks(bins):
            part = scores[done : (done := done + leaves.shape[1])]
            step = max(1, CACHE // part.nbytes)
            for at in range(0, len(leaves), step):
                places = leaves[at : at + step] + self._firsts[at : at + step]
                part += self._values.take(places, axis=0).sum(axis=0)


def groves(shapes: Sequence[Shape], values: Sequence[Floats]) -> list[Grove]:
    starts, largest = [0], 0
    for at, shape in enumerate(shapes):
        largest = max(largest, shape.size)
        if largest * (at + 1 - starts[-1]) > MOST_LEAVES:
            starts, largest = [*starts, at], shape.size
    return [Grove(shapes[a:b], values[a:b]) for a, b in pairwise([*starts, len(shapes)]) if a < b]
