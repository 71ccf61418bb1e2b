"""The relay's tight encodings: a shape in about two bytes a split, and a number in one."""

import math
import zlib
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Floats, Ints
from copac.common.data.rows import inflate
from copac.common.data.schema import Schema
from copac.common.errors import require
from copac.common.models.router import LEAF, ON_TEXT, SET_BYTES, code_of, parts_of
from copac.common.models.shape import Shape, count_nodes

LARGEST_CODE = 127  # of a signed byte
RAW_DEFLATE = -15  # zlib's `wbits` for a stream with no header or checksum
LEAF_BYTES = SET_BYTES + 4  # the most that a packed shape takes for each leaf


def pack_numbers(values: Floats) -> pb.QuantizedArray:
    """Rounds numbers to multiples of 1/127 of the largest, and compresses them."""
    step = float(np.abs(values).max()) / LARGEST_CODE
    codes = np.rint(values / (step or 1)).astype(np.int8)
    compressed = zlib.compress(codes.tobytes(), level=1, wbits=RAW_DEFLATE)
    return pb.QuantizedArray(step=step, codes=compressed)


def unpack_numbers(wire: pb.QuantizedArray, *shape: int) -> Floats:
    codes = inflate(wire.codes, math.prod(shape), wbits=RAW_DEFLATE)
    return (np.frombuffer(codes, np.int8) * np.float32(wire.step)).reshape(shape)


class CutNumbering(NamedTuple):
    """Numbers all possible cuts of a schema, column after column. A text column has one.

    A split's number is twice its cut's, plus 1 if empty cells go left.
    """

    first_cuts: Ints  # the number of each column's first cut, and last the count of all
    bit_values: Ints  # 1, 2, 4...: as many as a split's number needs


@lru_cache(8)
def cut_numbering(schema: Schema) -> CutNumbering:
    first_cuts = np.append(0, np.where(schema.text, 1, schema.bin_counts).cumsum())
    bits = int(2 * first_cuts[-1] - 1).bit_length()
    return CutNumbering(first_cuts, 1 << np.arange(bits))


def pack_shape(shape: Shape, schema: Schema) -> bytes:
    """Packs a bit for each node, a number for each split, and then the sets of those on text."""
    first_cuts, bit_values = cut_numbering(schema)
    codes = np.array(shape.codes)
    is_split = codes != LEAF
    columns, missing_left, cuts = parts_of(codes[is_split])
    numbers = 2 * (first_cuts[columns] + np.where(cuts == ON_TEXT, 0, cuts)) + missing_left
    bits = np.append(is_split, (numbers[:, None] & bit_values) > 0)
    sets = [
        members.ljust(size, b"\0")[:size]
        for members, size in zip(shape.sets, set_sizes(columns, schema), strict=True)
    ]
    return np.packbits(bits).tobytes() + b"".join(sets)


def unpack_shape(data: bytes, schema: Schema) -> Shape:
    """Reads a packed shape, and raises unless it is sound. No bytes stand for a single leaf."""
    require(len(data) <= LEAF_BYTES * limits.TREE_LEAVES, "a tree is too large")
    first_cuts, bit_values = cut_numbering(schema)
    bits = np.unpackbits(np.frombuffer(data or b"\0", np.uint8)).view(bool)
    nodes = count_nodes(bits)
    splits = nodes // 2
    numbers_end = nodes + splits * len(bit_values)
    require(numbers_end <= len(bits), "a tree is incomplete")

    numbers = bits[nodes:numbers_end].reshape(-1, len(bit_values)) @ bit_values
    cut_numbers = numbers >> 1
    missing_left = numbers & 1
    columns = first_cuts.searchsorted(cut_numbers, side="right") - 1
    require((columns < len(schema.columns)).all(), "a split names no column")
    cuts = np.where(schema.text[columns], ON_TEXT, cut_numbers - first_cuts[columns])

    offsets = list(accumulate(set_sizes(columns, schema), initial=math.ceil(numbers_end / 8)))
    require(8 * offsets[-1] == len(bits), "a tree has the wrong length")
    sets = [data[start:stop] for start, stop in pairwise(offsets)]
    return Shape.build(bits[:nodes], code_of(columns, missing_left, cuts), sets)


def set_sizes(columns: Ints, schema: Schema) -> list[int]:
    """Returns the bytes of a set of categories, for each of these columns that holds text."""
    text_columns = columns[schema.text[columns]]
    return list(schema.set_bytes[text_columns].tolist())
