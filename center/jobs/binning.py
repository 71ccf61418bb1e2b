"""Finds each column's cuts and scale from histograms summed over all sites.

The first histogram has a public grid of magnitudes. Each later one divides the cells in use.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from copac.center.sites import Question, SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats, Mask, Random
from copac.common.data import units
from copac.common.data.grid import even_places, magnitudes
from copac.common.data.schema import MISSING
from copac.common.data.units import QUANTILES, has_two_units

PASSES, MOST_PASSES = 3, 5  # the last only for columns whose rows still crowd into one cell
COARSE = 32  # cuts, for fewer of which a pass less will do
SCALE = 8  # cuts, under which a column is a flag or a grade
PARTS = 120  # that a pass divides a column into, at most
# A pass spends up to the first share of the privacy budget to get its noise under the first share
# of the rows, and up to the second to get it under the second.
SHARES, NOISES = (0.015, 0.22), (1 / 800, 1 / 50)
SPARSE_SHARE = 0.025  # at least, for the columns that mostly hold one value
TAIL = 2.8  # deviations of noise, that show a run of cells to be in use
SIGNIFICANT, FEWEST = 3.0, 5  # deviations of noise, and rows, that show a cell to be in use


@dataclass(eq=False)
class Cells:
    """What is known of a column of numbers: about so many rows lie between each pair of edges."""

    column: pb.Column
    whole: bool
    edges: Floats | None = None
    counts: Floats | None = None
    beyond: tuple[float, float] = (0, 0)  # the rows below the first edge, and above the last
    parts: int = PARTS
    certain: bool = False  # of its range: among many cells, noise alone may fill one, but not twice
    asked: Floats | None = None  # the last histogram's cuts

    def start(self, low: float, high: float) -> None:
        """Starts from a declared range."""
        margin = max(high - low, 1e-6 * abs(high), 1e-30) / 1000
        self.edges, self.counts = (
            np.array([low - max(margin, self.whole), high + margin]),
            np.ones(1),
        )
        self.edges, self.certain = self.snapped(self.edges).astype(float), True

    def atomic(self) -> Mask:
        """The cells that hold one value."""
        assert self.edges is not None
        widths, sizes = np.diff(self.edges), np.abs(self.edges[1:])
        return np.asarray(widths <= np.maximum(1 if self.whole else 1e-8, 1e-6 * sizes))

    def crowded(self) -> bool:
        counts = self.counts
        return counts is None or bool(((2 * counts > counts.sum()) & ~self.atomic()).any())

    def sparse(self) -> bool:
        """Whether most rows have one value, which leaves few to show where the others lie."""
        counts = self.counts
        return counts is not None and bool(((2 * counts > counts.sum()) & self.atomic()).any())

    def divide(self, parts: int, most: int, jitter: float = 0.0) -> tuple[Floats, Floats]:
        """Finer edges, about `parts` more where the rows lie, and the rows below each."""
        assert self.edges is not None and self.counts is not None
        weights = self.counts**0.75 * ~self.atomic()
        pieces = np.rint(parts * weights / max(weights.sum(), 1e-9)).clip(1, most).astype(int)
        cells = np.arange(len(pieces)).repeat(pieces)
        piece = np.arange(len(cells)) - (pieces.cumsum() - pieces)[cells]
        at = np.append(cells + (piece + jitter) / pieces[cells] * (piece > 0), len(pieces))
        edges, below = (
            np.interp(at, np.arange(len(y)), y)
            for y in (self.edges, np.r_[0, self.counts.cumsum()])
        )
        edges, kept = np.unique(self.snapped(edges), return_index=True)
        return edges, below[kept]

    def snapped(self, edges: Floats) -> Floats:
        return (np.floor(edges) + 0.5 if self.whole else edges).astype(np.float32)

    def update(self, cuts: Floats, counts: Floats, noise: float) -> bool:
        """Takes a histogram, with its open ends and its empty cells. False if it shows no row."""
        self.column.gappy = bool(counts[-1] > max(SIGNIFICANT * noise, FEWEST - 0.5))
        inner, self.asked = counts[1:-2].clip(0), cuts
        used = np.flatnonzero(inner > max(SIGNIFICANT * noise, 0.01))
        below = inner[used].cumsum()
        # The few lowest and highest values stay beyond the ends, so that none shows in a cut.
        used = used[(below > FEWEST - 0.5) & (below[-1:] - below + inner[used] > FEWEST - 0.5)]
        missed = counts[0] + counts[-2] > max(SIGNIFICANT * noise, 2 * counts[1:-2].sum())
        seen_before, was_certain = self.counts is not None, self.certain
        self.certain = not noise or (seen_before and not missed and (was_certain or len(used) > 0))
        if not len(used):
            return seen_before and (was_certain or not missed)
        first, last = used[0], used[-1] + 1
        seen = np.where(inner > noise, inner, 0)
        if noise:  # a tail's cells may show together where none does alone
            lower, upper = tail(counts[1:-2][:first][::-1], noise), tail(counts[1:-2][last:], noise)
            seen[first - len(lower) : first], seen[last : last + len(upper)] = lower[::-1], upper
            first, last = first - len(lower), last + len(upper)
        self.beyond = counts[: first + 1].sum(), counts[last + 1 : -1].sum()
        inner = seen[first:last]
        borders = np.r_[True, (inner[1:] > 0) | (inner[:-1] > 0), True]
        edges = self.snapped(cuts[first : last + 1][borders])
        below = np.r_[0, inner.cumsum()][borders]
        # Of edges that snap together the last stands, since only the cell before them has rows.
        kept = np.r_[np.diff(edges) > 0, True]
        if kept.sum() > 1:
            self.edges, self.counts = edges[kept].astype(float), np.diff(below[kept])
        return self.counts is not None

    def quantiles(self) -> list[float]:
        assert self.edges is not None and self.counts is not None
        below = np.r_[0, self.counts.cumsum()]
        found = np.interp((np.arange(QUANTILES) + 0.5) / QUANTILES * below[-1], below, self.edges)
        return list(found.round() if self.whole else found)

    def settle(self, most: int, noised: bool) -> None:
        """Gives the column its cuts, center and scale."""
        assert self.edges is not None and self.counts is not None
        middles, widths = (self.edges[1:] + self.edges[:-1]) / 2, np.diff(self.edges)
        center = np.average(middles, weights=self.counts)
        within = (widths**2 - self.whole).clip(0) / 12
        variance = np.average((middles - center) ** 2 + within, weights=self.counts)
        single = np.count_nonzero(self.counts) == 1 and self.atomic().all()
        self.column.center = center
        self.column.scale = max(abs(center), 1) if single else math.sqrt(variance)
        # So few cuts are no ground for saying that a table is in other units.
        most = most if self.certain else min(most, units.FEWEST - 1)
        edges, below = self.divide(most, max(1, most // (2 * self.parts)))
        below, total = below + self.beyond[0], self.counts.sum() + sum(self.beyond)
        if not noised:  # under noise, rows may lie where none was seen
            useful = (below > FEWEST - 0.5) & (total - below > FEWEST - 0.5)
            edges, below = edges[useful], below[useful]
        # Edges with next to no row between them become one, in the middle.
        _, first, runs = np.unique(
            np.rint(below / (FEWEST if total > 50 * FEWEST else 1)), True, return_counts=True
        )
        edges = (edges[first] + edges[first + runs - 1].astype(float)) / 2
        cuts = edges[even_places(np.diff(below[first], prepend=0).clip(0.01), most)]
        if noised and self.asked is not None and most > len(cuts) >= SCALE:
            # Cells of a few rows are lost in the noise, but trees may yet tell them apart.
            spare = np.setdiff1d(self.asked, self.edges)
            spare = spare[(self.edges[0] < spare) & (spare < self.edges[-1])]
            cuts = np.append(cuts, spare[even_places(np.ones(len(spare)), most - len(cuts))])
        self.column.cuts[:] = np.unique(cuts.astype(np.float32)).tolist()


def tail(counts: Floats, noise: float) -> list[float]:
    """The first cells, for as long as runs of them hold more than noise would; each run's mean."""
    found: list[float] = []
    while len(rest := counts[len(found) :]):
        sizes = rest.cumsum() / np.sqrt(np.arange(1, len(rest) + 1))
        if sizes.max() < TAIL * noise:
            break
        run = int(sizes.argmax()) + 1
        found += [float(rest[:run].mean())] * run
    return found


class Binning:
    def __init__(
        self,
        sites: Sites,
        offers: Mapping[str, pb.Offer],
        random: Random,
        survives_loss: bool = True,
    ) -> None:
        self._sites, self._random = sites, random
        self._survives_loss = survives_loss
        self._rows = sum(offer.training_rows for offer in offers.values())
        self.subjects = sum(o.training_rows / (o.rows_per_subject or 1) for o in offers.values())

    async def fill(self, columns: list[Cells], label: Cells | None, most: int) -> list[Cells]:
        """Settles the columns and a quantity's label. Returns those with too few rows to place."""
        everything = [*columns, *filter(None, [label])]
        lost = await self._refine(everything, label, most, 0)
        for cells in columns:
            if len(self._sites) > 1 and cells not in lost:
                cells.column.quantiles[:] = cells.quantiles()
                if not has_two_units(cells.column):
                    cells.column.ClearField("quantiles")
        # Given the quantiles, a site in other units answers as if the column were empty.
        await self._refine([c for c in columns if c.column.quantiles], None, most, PASSES - 2)
        if label and label not in lost and self._sites.noised and label.atomic().tolist() == [True]:
            lost.append(label)  # noise hides all but its commonest value
        for cells in everything:
            if cells not in lost:
                cells.settle(0 if cells is label else most, self._sites.noised)
        return lost

    async def _refine(
        self, active: list[Cells], label: Cells | None, most: int, passes: int
    ) -> list[Cells]:
        """Asks for the histograms after so many passes. Returns the columns that showed no row."""
        lost = list[Cells]()
        while active and passes < MOST_PASSES:
            groups = [
                [c for c in active if (c is label, c.sparse()) == kind]
                for kind in product((False, True), repeat=2)
            ]
            asked = [(group, *self._ask(group, most, label in group)) for group in groups if group]
            try:
                for group, question, cuts, noise in asked:
                    counts = np.split(await question, np.cumsum([len(c) + 2 for c in cuts]))
                    found = zip(group, cuts, counts, strict=False)
                    lost += [
                        cells for cells, at, seen in found if not cells.update(at, seen, noise)
                    ]
            except SiteLostError:
                if not self._sites or not self._survives_loss:
                    raise
                continue
            passes += 1
            active = [
                c
                for c in active
                if c not in lost and (passes < PASSES - (most < COARSE) or c.crowded())
            ]
            active = [cells for cells in active if not cells.atomic().all()]
        return lost

    def count_classes(self, label: pb.Column) -> Question[Floats]:
        """Asks for the subjects of each class, and then of none."""
        size, share = len(label.categories) + 1, self._share(4 * len(label.categories))
        self.class_noise = self._sites.noise(1, share / 2)
        query = pb.Histogram(columns=[label], label=True, shift=1)
        return self._sites.sum(query, (size,), 1, self._rows, 1 / 16, share / 2)

    def _ask(
        self, group: list[Cells], most: int, label: bool
    ) -> tuple[Question[Floats], list[Floats], float]:
        # A different grid each time, so that no question goes to two subsets.
        query = pb.Histogram(label=label, shift=self._random.uniform(1.1, 1.9))
        bound, cuts = math.sqrt(len(group)), []
        noise = self._sites.noise(bound, share := self._share(len(group), group[0].sparse()))
        for cells in group:
            column = query.columns.add(name=cells.column.name, kind=cells.column.kind)
            column.optional = cells.column.optional
            column.quantiles.extend(cells.column.quantiles)
            cells.parts = int(np.clip(self.subjects / (6 * noise + 2), 8, min(PARTS, max(most, 8))))
            if cells.counts is not None:
                edges, below = cells.divide(cells.parts, PARTS, query.shift - 1.5)
                inner = (
                    even_places(np.diff(below)[:-1] + 0.01, min(MISSING - 3, 2 * cells.parts)) + 1
                )
                column.cuts.extend(edges[np.r_[0, inner, -1]].tolist())
            cuts.append(np.array(column.cuts) if column.cuts else magnitudes(query.shift))
        size = sum(len(some) + 2 for some in cuts)
        return self._sites.sum(query, (size,), bound, self._rows, 1 / 4, share), cuts, noise

    def _share(self, columns: float, sparse: bool = False) -> float:
        noise = self._sites.noise(math.sqrt(columns), 1) / max(self.subjects, 1)
        share = np.minimum(np.square(noise / np.array(NOISES)), SHARES).max()
        return float(
            min(max(share, SPARSE_SHARE if sparse else 1e-4), self._sites.privacy_left() / 3)
        )
