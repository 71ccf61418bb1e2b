"""The one place where leaf sums are let out of a site."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.data.rows import Rows
from copac.common.protocol.packing import pack_numbers


def suppress_small_leaves(rows: Rows, leaves: Ints, sums: Floats, least: int) -> pb.LeafSums:
    """Zeroes the leaves of fewer than `least` subjects.

    A total less the sums shown gives away the sum of the rest, so the rest must be as large.
    """
    counts = rows.counts(leaves, sums.shape[1])
    shown = counts >= least
    if counts[~shown].any() and shown.any() and rows.count(~shown[leaves]) < least:
        shown[np.flatnonzero(shown)[counts[shown].argmin()]] = False
    gradient, curvature = np.where(shown[:, None], sums, 0)
    return pb.LeafSums(gradient=pack_numbers(gradient), curvature=pack_numbers(curvature))
