"""Keys that sort as their numbers do, so that an order statistic can be found digit by digit.

A key is a number's 64 bits, with the sign bit set if it is positive and all bits flipped if it is
negative. The first three digits are the sign and the exponent.
"""

import numpy as np

from copac.common.arrays import Array, Floats

BITS = 4  # in a digit
DIGITS = 16
RADIX = 2**BITS
SINGLE_PRECISION = 9  # digits, which give a number's first seven decimal ones
SIGN = np.uint64(2**63)
DECIMAL_DIGITS = 17  # which tell any two numbers apart


def to_keys(values: Floats) -> Array:
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
    return np.where(bits >= SIGN, ~bits, bits | SIGN)


def from_key(key: int) -> float:
    word = np.uint64(key)
    bits = word ^ SIGN if word >= SIGN else ~word
    return float(bits.view(np.float64))


def next_digits(keys: Array, prefix: int, known: int) -> Array:
    """Counts the keys that have each digit after a prefix of `known` digits."""
    leading = keys >> np.uint64(BITS * (DIGITS - known - 1))
    matching = leading[leading >> np.uint64(BITS) == np.uint64(prefix)]
    return np.bincount((matching % np.uint64(RADIX)).astype(np.intp), minlength=RADIX)


def from_prefix(prefix: int, known: int) -> float:
    """Returns the shortest decimal whose key starts with a prefix of `known` digits."""
    keys_with_prefix = RADIX ** (DIGITS - known)
    first = prefix * keys_with_prefix
    return shortest_decimal(from_key(first), from_key(first + keys_with_prefix - 1))


def shortest_decimal(low: float, high: float) -> float:
    """Returns the number with the fewest digits from `low` to `high`."""
    if low <= 0 <= high:
        return 0.0
    middle = low + (high - low) / 2
    for digits in range(1, DECIMAL_DIGITS):
        rounded = float(f"{middle:.{digits}g}")
        if low <= rounded <= high:
            return rounded
    return middle
