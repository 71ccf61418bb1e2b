"""Exact binomial bounds, and the sizes of tests that follow from them."""

import math
from collections.abc import Callable
from functools import lru_cache


def upper_bound(wrong: int, rows: int, risk: float) -> float:
    """The one-sided Clopper–Pearson limit: it is under the true error with chance `risk`."""
    from scipy.special import betainccinv

    return 1.0 if wrong >= rows else float(betainccinv(wrong + 1, rows - wrong, risk))


def lower_bound(wrong: int, rows: int, risk: float) -> float:
    return 1 - upper_bound(rows - wrong, rows, risk)


def at_most(wrong: float, rows: int, error: float) -> float:
    """The chance that a model with this error makes no more than `wrong` mistakes."""
    from scipy.special import betaincc

    most = math.floor(wrong)
    return 1.0 if most >= rows else float(betaincc(most + 1, rows - most, error))


def recorded(error: float, noise: float) -> float:
    """A clean error as it shows on labels flipped at the rate `noise` (BHR, Lemma 12)."""
    return noise + error * (1 - 2 * noise)


def clean(error: float, noise: float) -> float:
    """The inverse of `recorded`. It is negative for an error below the noise rate."""
    return (error - noise) / (1 - 2 * noise)


def pass_mark(epsilon: float, noise: float) -> float:
    """The highest share of mistakes that passes any of BHR's four tests."""
    return recorded(3 * epsilon / 4, noise)


@lru_cache(maxsize=1024)
def rows_to_tell(epsilon: float, noise: float, risk: float) -> int:
    """The size of BHR's tests, from exact tails where their Lemma 13 drops the noise's variance.

    A model at clean error ε passes, and one at ε/2 fails, each with a chance of `risk` at most.
    """

    def tells(rows: int) -> bool:
        mark = pass_mark(epsilon, noise) * rows
        bad_passes = at_most(mark, rows, recorded(epsilon, noise))
        good_fails = 1 - at_most(mark, rows, recorded(epsilon / 2, noise))
        return max(bad_passes, good_fails) <= risk

    return enough(tells)


@lru_cache(maxsize=1024)
def rows_to_show(error: float, limit: float, risk: float) -> int:
    """How many rows put the upper bound within `limit`, if the share `error` of them is wrong."""
    return enough(lambda rows: upper_bound(math.ceil(error * rows), rows, risk) <= limit)


def enough(suffice: Callable[[int], bool]) -> int:
    """A number of rows that suffices, where one fewer does not.

    Binomial tails fall in a sawtooth, so a slightly smaller number may suffice as well.
    """
    low, high = 0, 1
    while high < 2**53 and not suffice(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if suffice(middle) else (middle, high)
    return high
