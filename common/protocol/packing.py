"""The relay's tight encodings: a shape in under two bytes a split, and a number in one."""

import math
import zlib

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Floats
from copac.common.data.schema import Schema
from copac.common.errors import MalformedError, require
from copac.common.models.shape import Shape, Split

# Seven codes to each halving, over eighteen halvings. A code's top bit is the sign.
SIZES = np.array([0, *(2 ** (-step / 7) for step in range(126, -1, -1))], np.float32)
BORDERS = (SIZES[1:] + SIZES[:-1]) / 2
SHARES = np.concatenate([SIZES, -SIZES])
WORTH_DEFLATING = 128


def pack_numbers(values: Floats) -> pb.Coarse:
    sizes = np.abs(values.ravel())
    largest = float(sizes.max())
    codes = BORDERS.searchsorted(sizes / (largest or 1)).astype(np.uint8)
    codes[values.ravel() < 0] += 128
    plain = codes.tobytes()
    if len(plain) >= WORTH_DEFLATING:
        deflated = zlib.compress(plain, 1, wbits=-15)
        if len(deflated) < len(plain):
            return pb.Coarse(largest=largest, deflated=deflated)
    return pb.Coarse(largest=largest, plain=plain)


def unpack_numbers(wire: pb.Coarse, *shape: int) -> Floats:
    codes, size = wire.plain, math.prod(shape)
    if wire.deflated:
        try:
            codes = zlib.decompressobj(-15).decompress(wire.deflated, size + 1)
        except zlib.error as error:
            raise MalformedError("numbers do not inflate") from error
    require(len(codes) == size, "an array has the wrong size")
    require(0 <= wire.largest < math.inf, "an array is not finite")
    return (SHARES.take(np.frombuffer(codes, np.uint8)) * np.float32(wire.largest)).reshape(shape)


def pack_shape(shape: Shape, schema: Schema) -> bytes:
    """Each choice is a digit whose base is the number of its options; the root's are lowest."""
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
