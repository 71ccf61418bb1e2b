"""The relay's tight encodings: a shape in under two bytes a split, and a number in one."""

import math
import zlib

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Floats
from copac.common.data.rows import inflate
from copac.common.data.schema import Schema
from copac.common.errors import require
from copac.common.models.shape import Shape, Split


def pack_numbers(values: Floats) -> pb.QuantizedArray:
    step = float(np.abs(values).max()) / 127
    codes = np.rint(values / (step or 1)).astype(np.int8)
    return pb.QuantizedArray(step=step, codes=zlib.compress(codes.tobytes(), 1, wbits=-15))


def unpack_numbers(wire: pb.QuantizedArray, *shape: int) -> Floats:
    codes = inflate(wire.codes, math.prod(shape), wbits=-15)
    return (np.frombuffer(codes, np.int8) * np.float32(wire.step)).reshape(shape)


def pack_shape(shape: Shape, schema: Schema) -> bytes:
    """Packs a shape as one mixed-radix integer, with a digit for each choice."""
    number = 0
    for split in reversed(shape.nodes):
        if split:
            place = int.from_bytes(split.members, "little") if split.members else split.cut
            number = number * places(split.column, schema) + place
            number = (number * len(schema.columns) + split.column) * 2 + split.missing_left
        number = number * 2 + bool(split)
    return number.to_bytes((number.bit_length() + 7) // 8, "little")


def unpack_shape(data: bytes, schema: Schema) -> Shape:
    require(len(data) <= 35 * limits.TREE_LEAVES, "a tree is too large")
    number, open_places = int.from_bytes(data, "little"), 1
    nodes: list[Split | None] = []
    while open_places:
        require(len(nodes) < 2 * limits.TREE_LEAVES - 1, "a tree is too large")
        number, splits = divmod(number, 2)
        open_places += 1 if splits else -1
        if not splits:
            nodes.append(None)
            continue
        number, missing_left = divmod(number, 2)
        number, column = divmod(number, len(schema.columns))
        number, place = divmod(number, places(column, schema))
        if schema.text[column]:
            members = place.to_bytes(schema.bin_counts[column] // 8 + 1, "little")
            nodes.append(Split(column, bool(missing_left), members=members))
        else:
            nodes.append(Split(column, bool(missing_left), place))
    require(not number, "a tree has nodes after its last leaf")
    return Shape(tuple(nodes))


def places(column: int, schema: Schema) -> int:
    """The number of ways to split a column."""
    count = schema.bin_counts[column]
    return 1 << count if schema.text[column] else count
