"""Exact binomial confidence bounds, and the test sample sizes that follow from them."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

NOISE_TAIL = 9  # standard deviations, past which noise is taken at its worst
BISECTIONS = 30


def upper_bound(wrong: int, rows: int, risk: float) -> float:
    """Returns the one-sided Clopper–Pearson upper limit, too low with probability ≤ `risk`."""
    from scipy.special import betainccinv

    return 1.0 if wrong >= rows else float(betainccinv(wrong + 1, rows - wrong, risk))


def lower_bound(wrong: int, rows: int, risk: float) -> float:
    """Returns the one-sided Clopper–Pearson lower limit."""
    return 1 - upper_bound(rows - wrong, rows, risk)


def noised_upper_bound(wrong: float, rows: int, noise: float, risk: float) -> float:
    """Returns the exact upper limit from a count of mistakes that has normal noise added.

    It is the error rate p at which P(Binomial(rows, p) + Normal(0, noise²) ≤ wrong) = risk. It
    also holds if there were more `rows`, since those could only have added mistakes.
    """
    from scipy.special import betaincc, ndtr

    first = max(0, math.floor(wrong - NOISE_TAIL * noise))
    end = min(rows, math.ceil(wrong + NOISE_TAIL * noise) + 1)
    if first >= end:
        return 1.0
    counts = np.arange(first, end)
    # The chance that the noise leaves room for at least so many mistakes.
    room = ndtr((wrong - np.arange(first, end + 1)) / noise)
    if first:
        room[0] = 1
    low, high = 0.0, 1.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        chance = -np.diff(room) @ betaincc(counts + 1, rows - counts, middle) + room[-1]
        if chance > risk:
            low = middle
        else:
            high = middle
    return high


def most_successes(trials: int, chance: float, risk: float) -> int:
    """Returns a number that a binomial count passes with probability ≤ `risk`."""
    return smallest_size(lambda count: at_most(count, trials, chance) >= 1 - risk)


def at_most(wrong: float, rows: int, error: float) -> float:
    """Returns the binomial CDF: P(at most `wrong` mistakes in `rows`) at this error rate."""
    from scipy.special import betaincc

    most = math.floor(wrong)
    return 1.0 if most >= rows else float(betaincc(most + 1, rows - most, error))


def recorded(error: float, noise: float) -> float:
    """Converts a clean error to the error on labels flipped at rate `noise` (BHR, Lemma 12)."""
    return noise + error * (1 - 2 * noise)


def clean(error: float, noise: float) -> float:
    """Inverts `recorded`. The result is negative for an error below the noise rate."""
    return (error - noise) / (1 - 2 * noise)


def pass_mark(epsilon: float, noise: float) -> float:
    """Returns the highest observed error rate that passes any of BHR's four tests."""
    return recorded(3 * epsilon / 4, noise)


@lru_cache(maxsize=1024)
def rows_to_tell(epsilon: float, noise: float, risk: float) -> int:
    """Returns BHR's test size from exact tails, as their Lemma 13 drops the noise's variance.

    A model at clean error ε passes, and one at ε/2 fails, each with a chance of `risk` at most.
    """

    def separates(rows: int) -> bool:
        threshold = pass_mark(epsilon, noise) * rows
        bad_passes = at_most(threshold, rows, recorded(epsilon, noise))
        good_fails = 1 - at_most(threshold, rows, recorded(epsilon / 2, noise))
        return max(bad_passes, good_fails) <= risk

    return smallest_size(separates)


@lru_cache(maxsize=1024)
def rows_to_show(error: float, limit: float, risk: float) -> int:
    """Returns the sample size at which an observed `error` has an upper bound within `limit`."""
    return smallest_size(lambda rows: upper_bound(math.ceil(error * rows), rows, risk) <= limit)


def smallest_size(suffices: Callable[[int], bool]) -> int:
    """Finds by doubling and bisection a sample size that suffices, where one fewer does not.

    Binomial tails fall in a sawtooth, so a slightly smaller number may suffice as well.
    """
    low, high = 0, 1
    while high < 2**53 and not suffices(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        if suffices(middle):
            high = middle
        else:
            low = middle
    return high


def tolerance_rank(rows: int, share: float, risk: float) -> int:
    """Returns the rank of the draw that is a lower tolerance limit (Wilks, 1941).

    That is the largest r such that a `share` of the population is at or above the r-th smallest of
    so many draws, but for a chance of `risk`. It is 0 if the draws are too few.
    """
    return smallest_size(lambda rank: at_most(rank - 1, rows, 1 - share) > risk) - 1


def rows_to_cover(share: float, risk: float) -> int:
    """Returns the fewest draws that have a `tolerance_rank`."""
    return smallest_size(lambda rows: at_most(0, rows, 1 - share) <= risk)
