"""Numbers as words of a fixed-point grid, which add up over sites."""

import math

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats
from copac.common.errors import require

MAX_BITS = 62


def grid_for(largest: float, sites: int, step: float) -> pb.Grid:
    """The narrowest words that hold any total up to `largest`, and each site's rounding."""
    bits = math.ceil(math.log2(2.001 * largest / step + sites + 2))
    return pb.Grid(step=step * 2 ** max(bits - MAX_BITS, 0), bits=min(bits, MAX_BITS))


def encode(values: Floats, grid: pb.Grid) -> Array:
    require(grid.step > 0 and 0 < grid.bits <= MAX_BITS, "a grid is out of range")
    steps = np.rint(values.ravel() / grid.step).clip(-(2.0**MAX_BITS), 2.0**MAX_BITS)
    return np.asarray(steps.astype(np.int64).view(np.uint64))


def decode(words: Array, grid: pb.Grid) -> Floats:
    spare = 64 - grid.bits  # shifting there and back drops the carries and extends the sign
    return np.asarray(((words << np.uint64(spare)).view(np.int64) >> spare) * grid.step)


def pack(words: Array, bits: int) -> bytes:
    planes = np.unpackbits(words.view(np.uint8).reshape(-1, 8), 1, bits, bitorder="little")
    return np.packbits(planes, bitorder="little").tobytes()


def unpack(data: bytes, bits: int, size: int) -> Array:
    planes = np.zeros((size, 64), np.uint8)
    found = np.unpackbits(np.frombuffer(data, np.uint8), count=size * bits, bitorder="little")
    planes[:, :bits] = found.reshape(size, bits)
    return np.packbits(planes, bitorder="little").view(np.uint64)
