"""Chooses cuts from a column's estimated distribution: for its next histogram, and for a model."""

from dataclasses import dataclass

import numpy as np

from copac.center.jobs.distribution import ESTIMATING, Distribution
from copac.common.arrays import Floats
from copac.common.data.grid import even_places
from copac.common.data.schema import MISSING

MOST_INNER_CUTS = MISSING - 3  # with the two at the ends, the most that a column may have
LEAST_WEIGHT = 0.01  # of a candidate cut, so that one with no rows before it can still be chosen


@dataclass(frozen=True)
class Cutting:
    """How a column's last cuts are chosen."""

    # In a column of more than this many times `fewest_rows` rows, cuts merge if they are within
    # about `fewest_rows` rows of each other. In a smaller one, only if no row lies between them.
    groups_to_merge: int = 50
    # A column with fewer cuts than this is a flag or a grade, and gets no spare ones.
    fewest_for_spares: int = 8


CUTTING = Cutting()


def histogram_cuts(
    distribution: Distribution, bins: int, most_pieces: int, offset: float
) -> Floats:
    """Returns the cuts of a finer histogram: both ends, and up to `2 * bins` between them."""
    edges, rows_up_to = distribution.split(bins, most_pieces, offset)
    rows_before_inner_edges = np.diff(rows_up_to)[:-1]
    most = min(MOST_INNER_CUTS, 2 * bins)
    inner = edges[1:-1][even_places(rows_before_inner_edges + LEAST_WEIGHT, most)]
    return np.concatenate([edges[:1], inner, edges[-1:]]).astype(float)


def model_cuts(distribution: Distribution, most: int, most_pieces: int, noised: bool) -> Floats:
    """Returns up to `most` cuts, with about as many rows between each pair."""
    edges, rows_up_to = distribution.split(most, most_pieces)
    rows_up_to = rows_up_to + distribution.rows_below
    rows = distribution.counts.sum() + (distribution.rows_below + distribution.rows_above)
    if not noised:  # under noise, rows may lie where none was seen
        rows_after = rows - rows_up_to
        useful = ESTIMATING.has_enough_rows(rows_up_to) & ESTIMATING.has_enough_rows(rows_after)
        edges = edges[useful]
        rows_up_to = rows_up_to[useful]

    # Edges with next to no row between them become one, in the middle.
    is_large = rows > CUTTING.groups_to_merge * ESTIMATING.fewest_rows
    rounded = np.rint(rows_up_to / (ESTIMATING.fewest_rows if is_large else 1))
    _, firsts, lengths = np.unique(rounded, return_index=True, return_counts=True)
    lasts = firsts + lengths - 1
    candidates: Floats = (edges[firsts] + edges[lasts].astype(float)) / 2
    rows_before = np.diff(rows_up_to[firsts], prepend=0)
    return candidates[even_places(rows_before.clip(LEAST_WEIGHT), most)]


def with_spare_cuts(cuts: Floats, distribution: Distribution, asked: Floats, most: int) -> Floats:
    """Fills up to `most` cuts with those of the last histogram that seemed to part no rows.

    Bins of a few rows are lost in the noise, but trees may yet tell them apart.
    """
    if not CUTTING.fewest_for_spares <= len(cuts) < most:
        return cuts
    edges = distribution.edges
    spare = np.setdiff1d(asked, edges)
    spare = spare[(edges[0] < spare) & (spare < edges[-1])]
    return np.append(cuts, spare[even_places(np.ones(len(spare)), most - len(cuts))])
