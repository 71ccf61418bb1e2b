"""Tree shapes that owe nothing to any row (Maddock et al., 2022)."""

import numpy as np

from copac.common.arrays import Random
from copac.common.data.schema import Schema
from copac.common.models.shape import Shape, Split


def random_shape(schema: Schema, random: Random, leaves: int) -> Shape:
    """Returns an oblivious tree of at most so many leaves: each level's nodes split alike."""
    values = schema.bin_counts + [column.gappy for column in schema.columns]  # empty cells count
    depth = leaves.bit_length() - 1
    columns = random.permutation(np.flatnonzero(values > 1))[:depth]
    nodes: tuple[Split | None, ...] = (None,)
    for column in columns.tolist():  # from the leaves up
        missing_left = bool(random.integers(2))
        split = Split(column, missing_left, cut=int(random.integers(values[column] - 1)))
        if schema.text[column]:  # a random half of the categories goes left
            goes_left = random.permutation(schema.bin_counts[column]) % 2 == missing_left
            members = np.packbits(goes_left, bitorder="little").tobytes()
            split = Split(
                column, missing_left, members=members.ljust(schema.set_bytes[column], b"\0")
            )
        nodes = (split, *nodes, *nodes)
    return Shape.of(nodes)
