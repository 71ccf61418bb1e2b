"""Thins a column's possible cuts, at a site and again at the center."""

import numpy as np

from copac.common.arrays import Array, Ints


def even_places(weights: Array, most: int) -> Ints:
    """Up to `most` places, with about equal weight between neighbours.

    A heavy place counts for one share only, so a column of mostly zeros keeps fine tails.
    """
    if len(weights) <= most:
        return np.arange(len(weights))
    capped = weights.astype(float)
    for _ in range(20):
        share = capped.sum() / (most + 1)
        if capped.max() <= 1.01 * share:
            break
        capped = np.minimum(capped, share)
    total = capped.cumsum()
    return np.unique(total.searchsorted(np.linspace(0, total[-1], most + 2)[1:-1]))
