"""Grids of cuts: the public one that a column's first histogram has, and a choice among many."""

import numpy as np

from copac.common.arrays import Array, Floats, Ints

# The powers of four in the public grid: from about 10^-10 to 10^17.
LOWEST_POWER = -16
HIGHEST_POWER = 28
# Capping weights lowers their total, and so the cap. It is repeated until it all but holds.
MOST_CAPPINGS = 20
CAP_TOLERANCE = 1.01


def magnitudes(shift: float) -> Floats:
    """Returns the public grid: `shift` times each power of four, with both signs."""
    powers = shift * 4.0 ** np.arange(LOWEST_POWER, HIGHEST_POWER + 1)
    return np.concatenate([-powers[::-1], powers]).astype(np.float32)


def even_places(weights: Array, most: int) -> Ints:
    """Returns up to `most` indices, with about the same total weight between each pair.

    Each weight is capped at one bin's share, so a column of mostly zeros keeps fine tails.
    """
    if len(weights) <= most:
        return np.arange(len(weights))
    capped = weights.astype(float)
    for _ in range(MOST_CAPPINGS):
        one_bin = capped.sum() / (most + 1)
        if capped.max() <= CAP_TOLERANCE * one_bin:
            break
        capped = np.minimum(capped, one_bin)
    cumulative = capped.cumsum()
    targets = np.linspace(0, cumulative[-1], most + 2)[1:-1]
    return np.unique(cumulative.searchsorted(targets))
