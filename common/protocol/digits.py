"""Numbers of any size as signed digits, which add up over sites without loss.

A fixed-point word needs a bound on its total, and a regression's sums have none in advance.
"""

import numpy as np

from copac.common.arrays import Floats

BASE = 2.0**48
LARGEST = BASE / 2  # of a digit
FOR_STANDARD_UNITS = 3  # digits, which cover about 10^±21
FOR_ANY_UNITS = 10  # digits, which cover about 10^±72


def place_values(count: int) -> Floats:
    """Returns what each digit stands for, the highest first. Half are below the point."""
    return np.asarray(BASE ** (count / 2 - np.arange(1, count + 1)))


def to_digits(values: Floats, count: int) -> Floats:
    """Returns each value's digits along a new last axis. One out of range saturates."""
    largest_value = LARGEST * place_values(count)[0]
    remainder = np.nan_to_num(values, nan=-largest_value).clip(-largest_value, largest_value)
    digits = []
    for place_value in place_values(count):
        digit = np.rint(remainder / place_value)
        digits.append(digit)
        remainder = remainder - digit * place_value
    return np.stack(digits, axis=-1)


def from_digits(digits: Floats) -> Floats:
    """Returns the values whose digits, or totals of digits, lie along the last axis."""
    return np.asarray(digits @ place_values(digits.shape[-1]))
