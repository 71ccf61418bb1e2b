"""The relay's tight encodings: a shape in about two bytes a split, and a number in one."""

import math
import zlib
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Floats, Ints
from copac.common.data.rows import inflate
from copac.common.data.schema import Schema
from copac.common.errors import require
from copac.common.models.router import LEAF, ON_TEXT, code_of, parts_of
from copac.common.models.shape import Shape, count_nodes


def pack_numbers(values: Floats) -> pb.QuantizedArray:
    step = float(np.abs(values).max()) / 127
    codes = np.rint(values / (step or 1)).astype(np.int8)
    return pb.QuantizedArray(step=step, codes=zlib.compress(codes.tobytes(), 1, wbits=-15))


def unpack_numbers(wire: pb.QuantizedArray, *shape: int) -> Floats:
    codes = inflate(wire.codes, math.prod(shape), wbits=-15)
    return (np.frombuffer(codes, np.int8) * np.float32(wire.step)).reshape(shape)


def pack_shape(shape: Shape, schema: Schema) -> bytes:
    """Packs a bit for each node, a number for each split, and then the sets of those on text."""
    codes = np.array(shape.codes)
    columns, missing_left, cuts = parts_of(codes[codes != LEAF])
    starts, powers = numbering(schema)
    numbers = 2 * (starts[columns] + cuts * (cuts != ON_TEXT)) + missing_left
    bits = np.append(codes != LEAF, (numbers[:, None] & powers) > 0)
    pairs = zip(shape.sets, set_sizes(columns, schema), strict=True)
    return np.packbits(bits).tobytes() + b"".join(s.ljust(n, b"\0")[:n] for s, n in pairs)


def unpack_shape(data: bytes, schema: Schema) -> Shape:
    """No bytes at all stand for a single leaf."""
    require(len(data) <= 36 * limits.TREE_LEAVES, "a tree is too large")
    bits = np.unpackbits(np.frombuffer(data or b"\0", np.uint8)).view(bool)
    nodes, (starts, powers) = count_nodes(bits), numbering(schema)
    end = nodes + nodes // 2 * len(powers)
    require(end <= len(bits), "a tree is incomplete")
    numbers = bits[nodes:end].reshape(-1, len(powers)) @ powers
    columns = starts.searchsorted(numbers >> 1, side="right") - 1
    require((columns < len(schema.columns)).all(), "a split names no column")
    cuts = np.where(schema.text[columns], ON_TEXT, (numbers >> 1) - starts[columns])
    ends = [*accumulate(set_sizes(columns, schema), initial=-(-end // 8))]
    require(8 * ends[-1] == len(bits), "a tree has the wrong length")
    sets = [data[start:stop] for start, stop in pairwise(ends)]
    return Shape.build(bits[:nodes], code_of(columns, numbers & 1, cuts), sets)


@lru_cache(8)
def numbering(schema: Schema) -> tuple[Ints, Ints]:
    """Where each column's cuts begin among all, and the bits of a cut's number with its side."""
    starts = np.append(0, np.where(schema.text, 1, schema.bin_counts).cumsum())
    return starts, 1 << np.arange(int(2 * starts[-1] - 1).bit_length())


def set_sizes(columns: Ints, schema: Schema) -> list[int]:
    return list(schema.set_bytes[columns[schema.text[columns]]].tolist())
