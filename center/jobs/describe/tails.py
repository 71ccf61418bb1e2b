"""Finds how far a column's values go, from a noised histogram of their distance from the median.

A noised sum needs a cap on each value, and its noise grows with the cap. But the last few rows of
a tail are lost in the noise of any count. So each tail is followed as far as it is visible, and is
taken to go on from there as a power law, as in Weissman's estimator of extreme quantiles: with k
rows beyond a distance d, there are j rows beyond d (k/j)^γ. The index γ is measured between two
visible points. Most tails thin out faster than a power law, so this errs on the wide side.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.center.jobs.distribution import Distribution, snapped
from copac.center.jobs.margins import CLEAR, Noise
from copac.common.arrays import Floats
from copac.common.stats.radix import shortest_decimal

DOWN, UP = -1, 1
# The cuts past the range that binning saw, as multiples of that range's distance from the median.
# The far ones go from the smallest distance that binning can see to the largest.
NEAR_MULTIPLES = [1, 1.4, 2, 4]
FAR_RATIO = 4.0
FAR_MULTIPLES = FAR_RATIO ** np.arange(2, 46)
FARTHEST = 1e18
ROUNDING = 1.5  # by which a cut may have moved, when it was put between whole numbers


@dataclass(frozen=True)
class Extrapolating:
    """Where a tail is measured, and how far it is extended."""

    # It is visible up to where the rows beyond are a clear count, and at least so many.
    fewest_visible_rows: float = 20
    heaviest_index: float = 1  # past which a distribution has no mean
    # Past this index it has no variance. That is believed only of a side with so many times its
    # outermost visible rows, since near the median even a light tail looks as heavy.
    index_without_variance: float = 0.5
    long_tail_ratio: float = 100
    # If one bin beside the median has this share of the rows, they may all have one value in it.
    unresolved_share: float = 0.75
    # Values are capped where this share of those rows is expected beyond. That is about as many as
    # the noise, so what the cap takes and the noise that it brings are of a size.
    capped_share: float = 0.2
    # The margins put the second largest value where 2 rows are expected beyond, and so on. They put
    # the largest where so many are, which is as far as it goes in about 9 tables of 10.
    beyond_largest_for_mean: float = 0.1
    # A variance may rest on the largest value alone, so its margin allows for one further out.
    beyond_largest_for_variance: float = 0.05


EXTRAPOLATING = Extrapolating()


@dataclass(frozen=True)
class Tail:
    """One side of a column, in distances from its median. All are 0 if it shows no rows."""

    visible: float = 0  # d
    rows_beyond: float = 0  # k
    index: float = 0  # γ
    # The ends of the last bin that clearly has rows in it or beyond.
    reached: float = 0
    last_edge: float = 0
    lacks_variance: bool = False

    @property
    def capped_rows(self) -> float:
        """How many rows are expected beyond the cap."""
        return EXTRAPOLATING.capped_share * self.rows_beyond

    @property
    def cap(self) -> float:
        """It is never inside the last bin with rows, as they may all lie at its far end."""
        return max(self.visible / math.pow(EXTRAPOLATING.capped_share, self.index), self.last_edge)

    def largest(self, beyond_largest: float) -> Floats:
        """Returns the distances that the margins allow for, of the values beyond the cap."""
        ranks = np.r_[beyond_largest, np.arange(2, self.capped_rows)]
        return np.asarray(self.visible * (self.rows_beyond / ranks) ** self.index).clip(self.cap)


@dataclass(frozen=True)
class ValueRange:
    """How far a column's values go, and what capping them there may take from a sum."""

    median: float
    lower: Tail
    upper: Tail
    sd: float  # of the values as far as they are visible, which the true one is above
    whole: bool

    @property
    def caps(self) -> tuple[float, float]:
        return self.median - self.lower.cap, self.median + self.upper.cap

    @property
    def reached(self) -> tuple[float, float]:
        """Two numbers that lie within the range of the values."""
        return self.median - self.lower.reached, self.median + self.upper.reached

    @property
    def visible(self) -> tuple[float, float]:
        """The values at which the two tails sink into the noise."""
        return self.median - self.lower.visible, self.median + self.upper.visible

    @property
    def visible_width(self) -> float:
        return self.lower.visible + self.upper.visible

    @property
    def lacks_variance(self) -> bool:
        """Whether a tail is so heavy that its largest value, which is unseen, decides the SD."""
        return self.lower.lacks_variance or self.upper.lacks_variance

    def lost_sum(self) -> float:
        """Returns how far the caps may move the values' sum. The two pull in opposite ways."""
        beyond = EXTRAPOLATING.beyond_largest_for_mean
        tails = (self.lower, self.upper)
        return max(float((tail.largest(beyond) - tail.cap).sum()) for tail in tails)

    def lost_squares(self) -> float:
        """Returns what the caps may take from the sum of the squared distances."""
        beyond = EXTRAPOLATING.beyond_largest_for_variance
        tails = (self.lower, self.upper)
        return sum(float((tail.largest(beyond) ** 2 - tail.cap**2).sum()) for tail in tails)

    def cuts_at_caps(self) -> list[float]:
        """Returns two cuts that part the values beyond the caps from the rest."""
        low, high = self.caps
        if self.whole:
            return [math.ceil(low) - 0.5, math.floor(high) + 0.5]
        # A value that equals a cut counts as below it.
        just_below = np.nextafter(np.float32(low), np.float32(-np.inf))
        return [float(just_below), float(np.float32(high))]

    def is_refuted(self, cuts: Floats, counts: Floats, noise: Noise) -> bool:
        """Returns whether a later histogram has clearly more rows beyond a cap than expected.

        A far cluster of values can hide in the tails' histogram, if it is spread over several bins.
        """
        low, high = self.cuts_at_caps()
        below = counts[:-1][cuts <= low]
        above = counts[1:][cuts >= high]
        return any(
            beyond.sum() - noise.of_total(len(beyond)).margin > tail.capped_rows
            for beyond, tail in ((below, self.lower), (above, self.upper))
        )


class TailHistogram:
    """The cuts of a column's histogram of distances, and the reading of its counts."""

    def __init__(self, distribution: Distribution, deviation: float) -> None:
        self._distribution = distribution
        self._deviation = deviation
        self._clear_rows = CLEAR.unexpected * deviation
        self._visible_rows = max(self._clear_rows, EXTRAPOLATING.fewest_visible_rows)
        # Where many rows have the median's own value, as zeros do, the tails start beside them.
        median = distribution.overall_quantile(1 / 2)
        below = above = median
        place = np.clip(
            distribution.edges.searchsorted(median) - 1, 0, len(distribution.counts) - 1
        )
        if distribution.whole:
            median = round(median)
            below = median - 0.5
            above = median + 0.5
        elif distribution.single_valued[place]:
            below, above = distribution.edges[place : place + 2]
            median = shortest_decimal(below, above)
        self._median = float(np.float32(median))
        self._outwards = {DOWN: self._side_cuts(below, DOWN), UP: self._side_cuts(above, UP)}
        self.cuts: Floats = np.union1d(self._outwards[DOWN], self._outwards[UP])

    @property
    def around_median(self) -> list[float]:
        """The two cuts at which the tails start."""
        return [self._outwards[DOWN][0], self._outwards[UP][0]]

    def _seen(self, side: int) -> float:
        """Returns how far from the median binning saw rows."""
        edge = self._distribution.edges[0 if side == DOWN else -1]
        return abs(float(edge) - self._median)

    def _side_cuts(self, start: float, side: int) -> Floats:
        """Returns one side's cuts, outwards. At first each halves the rows beyond it."""
        edges = self._distribution.edges
        rows_up_to = self._distribution.rows_up_to
        end = 0 if side == DOWN else -1
        rows_beyond = abs(rows_up_to[end] - np.interp(start, edges, rows_up_to))
        cuts = [start]
        while rows_beyond > 2 * self._visible_rows:
            rows_beyond /= 2
            cuts.append(np.interp(rows_up_to[end] - side * rows_beyond, rows_up_to, edges))
        distances = (
            max(self._seen(side), abs(start - self._median)) * np.r_[NEAR_MULTIPLES, FAR_MULTIPLES]
        )
        cuts.extend(self._median + side * distances[distances < FARTHEST])
        rising = np.unique(snapped(np.array(cuts), self._distribution.whole)).astype(float)
        return rising[::side]

    def read(self, counts: Floats) -> ValueRange:
        """Returns the column's extent, given the rows up to each cut and above the last."""
        bins_below = len(self._outwards[DOWN])
        bins_above = len(self._outwards[UP])
        counts_outwards = {DOWN: counts[:bins_below][::-1], UP: counts[-bins_above:]}
        tails = {}
        # For the SD, each row is put at the near end of its bin, and those at the median at 0.
        places = [np.zeros(1)]
        weights = [counts[bins_below:-bins_above].sum(keepdims=True)]
        for side, own in counts_outwards.items():
            distances = np.abs(self._outwards[side] - self._median)
            bins = self._bins_in_use(distances, own, side)
            tails[side] = self._tail(distances[: bins + 1], own[:bins])
            places.append(side * np.minimum(distances[:bins], tails[side].visible))
            weights.append(own[:bins])
        rows = np.concatenate(weights)
        if rows[1:].max(initial=0) > EXTRAPOLATING.unresolved_share * rows.sum():
            tails = dict.fromkeys(tails, Tail())  # no number is known to lie within their range
        sd = weighted_sd(np.concatenate(places), rows)
        return ValueRange(self._median, tails[DOWN], tails[UP], sd, self._distribution.whole)

    def _bins_in_use(self, distances: Floats, counts: Floats, side: int) -> int:
        """Returns how many bins to read. The noise of the many far ones would drown a tail."""
        near = np.count_nonzero(distances <= NEAR_MULTIPLES[-1] * self._seen(side) * ROUNDING) - 1
        clear = np.flatnonzero(counts > self._clear_rows)
        one_past_the_clear = int(clear[-1]) + 2 if len(clear) else 0
        return min(max(int(near), one_past_the_clear), len(counts) - 1)

    def _tail(self, distances: Floats, counts: Floats) -> Tail:
        """Measures one tail, given its bins' edges and counts, outwards."""
        rows_inwards = np.r_[0, counts[::-1].cumsum()]
        rows_beyond = np.maximum.accumulate(rows_inwards)[::-1]  # each edge
        if rows_beyond[0] < self._visible_rows:
            return Tail()
        rows = rows_beyond[0] + self._deviation

        # A power law is a straight line in logarithms. The first edge may be the median itself.
        log_distances = np.log(np.maximum(distances, distances[1] / FAR_RATIO))

        # Past the last bin that is read, as many rows may lie as the noise hides.
        log_rows = np.log(rows_beyond + self._deviation)

        def distance_with(rows: float) -> float:
            return math.exp(np.interp(-math.log(rows), -log_rows, log_distances))

        # The index is measured from the visible point to halfway in, on the scale of logarithms.
        # A side with few rows is measured from its outer quartile to its median.
        outer_rows = min(self._visible_rows, rows / 4)
        inner_rows = math.sqrt(outer_rows * rows)
        visible = distance_with(outer_rows)
        index = math.log(visible / distance_with(inner_rows)) / math.log(inner_rows / outer_rows)

        last_bin = np.flatnonzero(rows_beyond >= self._visible_rows)[-1]
        to_first_value = 0.5 if self._distribution.whole else 0
        is_long = rows > EXTRAPOLATING.long_tail_ratio * outer_rows
        return Tail(
            visible=visible,
            rows_beyond=outer_rows,
            index=min(index, EXTRAPOLATING.heaviest_index),
            reached=distances[last_bin] + to_first_value,
            last_edge=distances[last_bin + 1],
            lacks_variance=bool(is_long and index > EXTRAPOLATING.index_without_variance),
        )


def weighted_sd(values: Floats, weights: Floats) -> float:
    """Returns the standard deviation of values with noised weights, which may be negative."""
    total = max(float(weights.sum()), 1)
    mean = weights @ values / total
    return math.sqrt(max(float(weights @ (values - mean) ** 2) / total, 0))
