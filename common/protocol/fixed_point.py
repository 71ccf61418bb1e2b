"""Numbers as words of a fixed-point grid, which add up over sites."""

import math

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats
from copac.common.errors import require

MAX_BITS = 62


def grid_for(largest: float, sites: int, step: float) -> pb.Grid:
    """Returns the narrowest words that hold any total within ±`largest`, and each site's rounding.

    If those would be wider than `MAX_BITS`, the step is made coarser.
    """
    # A little over twice, as the step is rounded to single precision on the wire.
    points = 2.001 * largest / step + sites + 2
    bits = math.ceil(math.log2(points))
    excess_bits = max(bits - MAX_BITS, 0)
    return pb.Grid(step=step * 2**excess_bits, bits=bits - excess_bits)


def encode(values: Floats, grid: pb.Grid) -> Array:
    """Rounds numbers to whole steps of the grid, as 64-bit words in two's complement."""
    require(grid.step > 0 and 0 < grid.bits <= MAX_BITS, "a grid is out of range")
    steps = np.rint(values.ravel() / grid.step).clip(-(2.0**MAX_BITS), 2.0**MAX_BITS)
    return np.asarray(steps.astype(np.int64).view(np.uint64))


def decode(words: Array, grid: pb.Grid) -> Floats:
    """Returns the numbers that the low `grid.bits` bits of some words stand for."""
    spare_bits = 64 - grid.bits
    # Shifting up drops the carries, and shifting back as a signed number extends the sign.
    shifted = (words << np.uint64(spare_bits)).view(np.int64)
    steps = shifted >> spare_bits
    return np.asarray(steps * grid.step)


def pack(words: Array, bits: int) -> bytes:
    """Joins the low `bits` bits of each word, the lowest bit first."""
    bytes_by_word = words.view(np.uint8).reshape(-1, 8)
    bits_by_word = np.unpackbits(bytes_by_word, axis=1, count=bits, bitorder="little")
    return np.packbits(bits_by_word, bitorder="little").tobytes()


def unpack(data: bytes, bits: int, size: int) -> Array:
    """Returns the `size` words that `pack` joined."""
    bits_by_word = np.zeros((size, 64), np.uint8)
    found = np.unpackbits(np.frombuffer(data, np.uint8), count=size * bits, bitorder="little")
    bits_by_word[:, :bits] = found.reshape(size, bits)
    return np.packbits(bits_by_word, bitorder="little").view(np.uint64)
