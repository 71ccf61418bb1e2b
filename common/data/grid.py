"""Selects a column's candidate cuts by weighted quantiles, at a site and again at the center."""

import numpy as np

from copac.common.arrays import Array, Floats, Ints


def even_places(weights: Array, most: int) -> Ints:
    """Returns up to `most` indices at evenly spaced weighted quantiles.

    Each weight is capped at one bin's share, so a column of mostly zeros keeps fine tails.
    """
    if len(weights) <= most:
        return np.arange(len(weights))
    capped = weights.astype(float)
    for _ in range(20):
        share = capped.sum() / (most + 1)
        if capped.max() <= 1.01 * share:
            break
        capped = np.minimum(capped, share)
    cumulative = capped.cumsum()
    return np.unique(cumulative.searchsorted(np.linspace(0, cumulative[-1], most + 2)[1:-1]))


def magnitudes(shift: float) -> Floats:
    """The public cuts that a column's first histogram has: each sign's powers of four."""
    powers = shift * 4.0 ** np.arange(-16, 29)
    return np.concatenate([-powers[::-1], powers]).astype(np.float32)
