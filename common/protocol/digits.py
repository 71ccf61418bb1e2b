"""Numbers of any size as signed digits, which add up over sites without loss.

A fixed-point word needs a bound on its total, and a regression's sums have none in advance.
"""

import numpy as np

from copac.common.arrays import Floats

BASE = 2.0**48
LARGEST = BASE / 2  # of a digit
# So many digits cover about 10^±21, or 10^±72.
FOR_STANDARD_UNITS, FOR_ANY_UNITS = 3, 10


def places(count: int) -> Floats:
    """What each digit stands for, the highest first."""
    return np.asarray(BASE ** (count / 2 - np.arange(1, count + 1)))


def to_digits(values: Floats, count: int) -> Floats:
    """Returns each value's digits along a new last axis. One out of range saturates."""
    most = LARGEST * places(count)[0]
    rest, digits = np.nan_to_num(values, nan=-most).clip(-most, most), []
    for place in places(count):
        digits.append(np.rint(rest / place))
        rest = rest - digits[-1] * place
    return np.stack(digits, axis=-1)


def from_digits(digits: Floats) -> Floats:
    return np.asarray(digits @ places(digits.shape[-1]))
