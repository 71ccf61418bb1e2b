"""Trees to add to a forest, in under three bytes a leaf."""

from collections.abc import Sequence

import numpy as np

from copac.common import pb
from copac.common.data.schema import Schema
from copac.common.models.model import Forest, Tree, checked
from copac.common.protocol.packing import pack_shape, unpack_shape

UNIT = 1 / 64  # of a leaf's value; a power of two, so that packing again changes nothing


def pack_trees(trees: Sequence[Tree], schema: Schema) -> pb.AddTrees:
    """Packs trees, rounding their leaves' values to whole units."""
    post = pb.AddTrees()
    for tree in trees:
        units = np.rint(tree.values / UNIT).astype(int).ravel().tolist()
        post.trees.add(shape=pack_shape(tree.shape, schema), values=units)
    return post


def add_trees(start: Forest, post: pb.AddTrees, schema: Schema) -> Forest:
    """Returns `start` with the packed trees after its own."""
    trees = list(start.trees)
    for tree in post.trees:
        shape = unpack_shape(tree.shape, schema)
        trees.append(Tree(shape, UNIT * checked(tree.values, shape.size, schema.outputs)))
    return Forest(start.base, trees)
