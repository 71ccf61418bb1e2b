"""Keys that sort as float32 values do, so that an order statistic can be found digit by digit."""

import numpy as np

from copac.common.arrays import Array, Floats

BITS, DIGITS = 4, 8
RADIX = 2**BITS
SIGN = 2**31


def to_keys(values: Floats) -> Array:
    bits = values.astype(np.float32).view(np.uint32).astype(np.int64)
    return np.where(bits >= SIGN, 2 * SIGN - 1 - bits, bits + SIGN)


def from_key(key: int) -> float:
    """Returns the shortest decimal that has this key."""
    bits = key - SIGN if key >= SIGN else 2 * SIGN - 1 - key
    return float(str(np.uint32(bits).view(np.float32)))


def next_digits(keys: Array, prefix: int, known: int) -> Array:
    """Counts each digit that follows a prefix of `known` digits."""
    longer = keys >> BITS * (DIGITS - known - 1)
    return np.bincount(longer[longer >> BITS == prefix] % RADIX, minlength=RADIX)
