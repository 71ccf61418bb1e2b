"""An estimate of how a column's numbers are distributed, and how it is read from a histogram."""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, Mask

# A bin holds one value if single precision cannot part its edges, or if it is as narrow as this.
RELATIVE_RESOLUTION = 1e-6
ABSOLUTE_RESOLUTION = 1e-8


@dataclass(frozen=True)
class Estimating:
    """How a histogram is read, and how its bins are split for the next one."""

    # A bin is occupied if its count is above so many standard deviations of the noise.
    bin_deviations: float = 3.0
    # A run of bins in a tail is occupied if its total is above so many of its own.
    tail_deviations: float = 2.8
    # No edge has fewer rows than this on its outer side, so that no extreme value shows in one.
    fewest_rows: int = 5
    # A bin is split in proportion to this power of its count. Under 1, the tails get finer bins.
    split_power: float = 0.75
    # A bin is wide if its width alone makes this share of the variance. It is cut into so many.
    wide_share: float = 0.1
    pieces_of_wide: int = 4
    # A declared range is widened by this share at each end, so that it holds its own limits.
    declared_margin: float = 0.001

    def has_enough_rows(self, rows: Floats) -> Mask:
        """Returns which counts are at least `fewest_rows`, once rounded."""
        return np.asarray(rows > self.fewest_rows - 0.5)


ESTIMATING = Estimating()


@dataclass(frozen=True, eq=False)
class Histogram:
    """One column's counts, summed over all sites."""

    cuts: Floats
    counts: Floats  # up to the first cut, between each pair of cuts, and above the last
    empty_cells: float
    noise: float  # the standard deviation of the noise in each count; 0 if they are exact

    @property
    def inner(self) -> Floats:
        """The counts between the first cut and the last."""
        return self.counts[1:-1]

    def shows_empty_cells(self) -> bool:
        """Returns whether more cells are empty than noise or a few rows would explain."""
        beyond_noise = self.empty_cells > ESTIMATING.bin_deviations * self.noise
        return bool(beyond_noise and ESTIMATING.has_enough_rows(np.array(self.empty_cells)))

    def misses_the_rows(self) -> bool:
        """Returns whether two thirds of the rows or more lie outside the cuts."""
        outside = self.counts[0] + self.counts[-1]
        return bool(outside > max(ESTIMATING.bin_deviations * self.noise, 2 * self.inner.sum()))

    def occupied_bins(self) -> range:
        """Returns the inner bins from the first that clearly has rows to the last.

        The few lowest and highest values are left outside, so that none shows in an edge.
        """
        threshold = max(ESTIMATING.bin_deviations * self.noise, 0.01)
        clear = np.flatnonzero(self.inner > threshold)
        counts = self.inner[clear]
        rows_up_to = counts.cumsum()
        rows_from = counts[::-1].cumsum()[::-1]
        kept = clear[ESTIMATING.has_enough_rows(rows_up_to) & ESTIMATING.has_enough_rows(rows_from)]
        return range(kept[0], kept[-1] + 1) if len(kept) else range(0)


@dataclass(frozen=True, eq=False)
class Distribution:
    """About `counts[i]` rows lie between `edges[i]` and `edges[i + 1]`, evenly spread."""

    edges: Floats
    counts: Floats
    whole: bool  # the values are whole numbers, and the edges lie halfway between them
    rows_below: float = 0  # the rows below the first edge, which `counts` leaves out
    rows_above: float = 0  # and those above the last edge

    @staticmethod
    def declared(low: float, high: float, whole: bool) -> "Distribution":
        """Returns a distribution of one bin, around a range that a dictionary declares."""
        width = max(high - low, RELATIVE_RESOLUTION * abs(high), 1e-30)
        margin = width * ESTIMATING.declared_margin
        lower_margin = max(margin, 1) if whole else margin
        edges = snapped(np.array([low - lower_margin, high + margin]), whole)
        return Distribution(edges.astype(float), np.ones(1), whole)

    @staticmethod
    def from_histogram(histogram: Histogram, whole: bool) -> "Distribution | None":
        """Returns what a histogram shows above its noise, or None if it shows no range."""
        occupied = histogram.occupied_bins()
        if not occupied:
            return None
        inner, noise = histogram.inner, histogram.noise
        lower_tail = tail_counts(inner[: occupied.start][::-1], noise)[::-1]
        upper_tail = tail_counts(inner[occupied.stop :], noise)
        body = inner[occupied.start : occupied.stop]
        counts = np.concatenate([lower_tail, np.where(body > noise, body, 0), upper_tail])
        start = occupied.start - len(lower_tail)
        stop = occupied.stop + len(upper_tail)

        # A run of bins with no rows becomes one bin.
        borders_rows = np.r_[True, (counts[1:] > 0) | (counts[:-1] > 0), True]
        edges = snapped(histogram.cuts[start : stop + 1][borders_rows], whole)
        rows_up_to = np.r_[0, counts.cumsum()][borders_rows]
        # Of edges that snap together the last stands, since only the bin before them has rows.
        distinct = np.r_[np.diff(edges) > 0, True]
        if distinct.sum() < 2:
            return None
        return Distribution(
            edges=edges[distinct].astype(float),
            counts=np.diff(rows_up_to[distinct]),
            whole=whole,
            rows_below=histogram.counts[: start + 1].sum(),
            rows_above=histogram.counts[stop + 1 :].sum(),
        )

    @property
    def rows_up_to(self) -> Floats:
        """The rows between the first edge and each edge."""
        return np.asarray(np.r_[0, self.counts.cumsum()])

    @property
    def single_valued(self) -> Mask:
        """Which bins are so narrow that they hold one value, and cannot be split."""
        narrowest = 1 if self.whole else ABSOLUTE_RESOLUTION
        resolution = np.maximum(narrowest, RELATIVE_RESOLUTION * np.abs(self.edges[1:]))
        return np.asarray(np.diff(self.edges) <= resolution)

    def is_crowded(self) -> bool:
        """Returns whether most rows lie in one bin that could still be split."""
        return bool((self._holds_most_rows() & ~self.single_valued).any())

    def is_sparse(self) -> bool:
        """Returns whether most rows have one value, which leaves few to show where the rest lie."""
        return bool((self._holds_most_rows() & self.single_valued).any())

    def varying_rows(self) -> float:
        """Returns the rows that do not have the one value of most rows; all, if there is none."""
        return float(self.counts.sum() - (self.counts.max() if self.is_sparse() else 0))

    def cuts_in_wide_bin(self) -> Floats:
        """Returns even cuts in the bin whose width adds most to the variance, if that is much."""
        within = np.where(self.single_valued, 0, self.counts * np.diff(self.edges) ** 2 / 12)
        total = self.counts.sum() * self.standard_deviation() ** 2
        wide = int(within.argmax())
        if within[wide] <= ESTIMATING.wide_share * total:
            return np.zeros(0)
        pieces = np.linspace(self.edges[wide], self.edges[wide + 1], ESTIMATING.pieces_of_wide + 1)
        return snapped(pieces[1:-1], self.whole).astype(float)

    def _holds_most_rows(self) -> Mask:
        return np.asarray(2 * self.counts > self.counts.sum())

    def quantiles(self, shares: Floats) -> Floats:
        """Returns the values that these shares of the rows between the edges lie below."""
        rows_up_to = self.rows_up_to
        return np.asarray(np.interp(shares * rows_up_to[-1], rows_up_to, self.edges))

    def overall_quantile(self, share: float) -> float:
        """Returns the value that a share of all rows lie below; an edge, if it is beyond one."""
        rows_up_to = max(self.rows_below, 0) + self.rows_up_to
        rows = rows_up_to[-1] + max(self.rows_above, 0)
        return float(np.interp(share * rows, rows_up_to, self.edges))

    def mean(self) -> float:
        """Returns the mean of the rows between the edges."""
        return float(np.average(self._middles(), weights=self.counts))

    def standard_deviation(self) -> float:
        """Returns that of the rows between the edges, the spread within each bin included."""
        # An even spread over a width w has a variance of w²/12; over w whole numbers, (w² - 1)/12.
        squared_widths = np.diff(self.edges) ** 2
        if self.whole:
            squared_widths = (squared_widths - 1).clip(0)
        squares = (self._middles() - self.mean()) ** 2 + squared_widths / 12
        return math.sqrt(np.average(squares, weights=self.counts))

    def _middles(self) -> Floats:
        return np.asarray((self.edges[1:] + self.edges[:-1]) / 2)

    def split(self, bins: int, most_pieces: int, offset: float = 0) -> tuple[Floats, Floats]:
        """Splits the bins into about `bins` in all, more finely where there are more rows.

        No bin becomes more than `most_pieces`. Each new edge moves by `offset`, as a share of its
        piece's width. Returns the edges, old and new, and the rows estimated to lie up to each.
        """
        weights = np.where(self.single_valued, 0, self.counts**ESTIMATING.split_power)
        pieces = np.rint(bins * weights / max(weights.sum(), 1e-9)).clip(1, most_pieces).astype(int)
        # An edge at position 2.25 is a quarter of the way through bin 2.
        positions = []
        for old_bin, count in enumerate(pieces.tolist()):
            positions.append(float(old_bin))
            positions += [old_bin + (piece + offset) / count for piece in range(1, count)]
        positions.append(len(pieces))

        old_positions = np.arange(len(self.edges))
        edges = np.interp(positions, old_positions, self.edges)
        rows_up_to = np.interp(positions, old_positions, self.rows_up_to)
        edges, kept = np.unique(snapped(edges, self.whole), return_index=True)
        return edges, rows_up_to[kept]


def snapped(edges: Floats, whole: bool) -> Floats:
    """Returns edges as the sites take them: in single precision, and between whole numbers."""
    if whole:
        edges = np.floor(edges) + 0.5
    return edges.astype(np.float32)


def tail_counts(counts: Floats, noise: float) -> Floats:
    """Returns the counts of a tail's bins, outwards, for as far as they show above the noise.

    A run of bins may show where none does alone, as the noise in a total of k bins grows only
    with √k. The clearest run is taken, each of its bins gets their mean, and so on outwards.
    """
    found: list[float] = []
    while noise and len(found) < len(counts):
        rest = counts[len(found) :]
        strengths = rest.cumsum() / np.sqrt(np.arange(1, len(rest) + 1))
        if strengths.max() < ESTIMATING.tail_deviations * noise:
            break
        length = int(strengths.argmax()) + 1
        found += [float(rest[:length].mean())] * length
    return np.array(found)
