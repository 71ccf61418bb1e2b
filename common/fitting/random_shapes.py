"""Tree shapes that owe nothing to any row (Maddock et al., 2022)."""

import numpy as np

from copac.common.arrays import Random
from copac.common.data.schema import Schema
from copac.common.models.shape import Shape, Split


def random_shape(schema: Schema, random: Random, leaves: int) -> Shape:
    """An oblivious tree of at most so many leaves: each level splits all its nodes alike."""
    sizes = schema.bin_counts + [column.gappy for column in schema.columns]
    columns = random.permutation(np.flatnonzero(sizes > 1))[: leaves.bit_length() - 1]
    nodes: tuple[Split | None, ...] = (None,)
    for column in columns.tolist():
        count, missing_left = schema.bin_counts[column], bool(random.integers(2))
        split = Split(column, missing_left, cut=int(random.integers(sizes[column] - 1)))
        if schema.text[column]:
            members = np.packbits(random.permutation(count) % 2 == missing_left, bitorder="little")
            padded = members.tobytes().ljust(schema.set_bytes[column], b"\0")
            split = Split(column, missing_left, members=padded)
        nodes = (split, *nodes, *nodes)
    return Shape.of(nodes)
