"""The public bins in which a regression under noise counts its subjects by a positive size."""

import math

import numpy as np

from copac.common.arrays import Floats, Ints

RATIO = math.sqrt(2)  # of each edge to the one before
EDGES = RATIO ** np.arange(-48, 49)  # a bin starts at each, and the outer bins have no end


def size_bins(sizes: Floats) -> Ints:
    """Returns each size's bin."""
    return (EDGES.searchsorted(sizes) - 1).clip(0)
