"""Finds twins that differ by small changes: a subject measured again, or a row made by SMOTE."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, Ints
from copac.common.data.cells import Cells, Numbers, Texts
from copac.player.tables.closeness import TWINS, RankedRows, is_closer, ranks_and_shares


@dataclass(frozen=True)
class NearTwinSearch:
    """When near rows count as twins."""

    chance_step: int = 5  # one of so many probes shows the distances that chance gives
    close: float = 0.1  # twins are nearer than this quantile of those distances
    gap: float = 2.0  # how many times further than a row's twins the next row lies
    peak: float = 1.3  # how many times faster the mean distance grows where clumps of twins end
    largest_clump: float = 0.25  # as a share of a class
    ties: float = 0.1  # with a larger share of equal distances, the rows lie on a lattice
    steady_quantile: float = 0.25  # of the steps to the nearest rows, by which columns are compared
    steady_columns: int = 3  # that are enough to look for twins in them alone


@dataclass(frozen=True)
class InterpolationSearch:
    """When rows count as placed on lines between others."""

    neighbours: int = 10  # among which the line's ends are looked for
    columns: int = 3  # of fractions, in which a step must move; fewer line up by chance
    straight: float = -0.9999  # the cosine between the steps from a row to the two ends
    excess: float = 10  # how many times more often one class's rows are on a line than another's


NEAR = NearTwinSearch()
LINES = InterpolationSearch()


@dataclass(frozen=True)
class Neighbours:
    """Some rows of each class, the probes, with their nearest rows of other subjects."""

    probes: Ints  # places in the table
    near: Ints  # a line for each probe: its nearest rows, in order
    distances: Floats  # to those
    by_chance: Floats  # sorted distances to the nearest row, were the columns independent

    @staticmethod
    def find(sample: RankedRows, subjects: Ints | None) -> "Neighbours":
        groups = sample.rows if subjects is None else subjects[sample.rows]
        probes = sample.probe_order[: TWINS.probes]
        near, distances = sample.nearest(sample.ranks, probes, groups)
        shuffled = sample.random.permuted(sample.ranks, axis=1)
        _, by_chance = sample.nearest(shuffled, probes[:: NEAR.chance_step], groups)
        rows = sample.rows
        return Neighbours(rows[probes], rows[near], distances, np.sort(by_chance[:, 0]))

    def are_twins(self, label: Cells) -> bool:
        """Tells whether rows are twins in all but small changes.

        Twins are nearer than chance, and a gap parts them from the rest, as none does where
        columns are merely correlated. It may be wide around some rows, or show on average.
        """
        if len(self.probes) < TWINS.significant**2:  # too few for any test to be significant
            return False
        if self._are_twins_within_gaps(label):
            return True
        nearest = self.near[:, 0]
        return any(
            is_closer(label, self.probes, nearest, self.near[:, rank - 1])
            for rank in self._clump_ends(label)
        )

    def _are_twins_within_gaps(self, label: Cells) -> bool:
        """Compares a probe's nearest row with the first one past its last wide gap."""
        inner, outer = self.distances[:, :-1], self.distances[:, 1:]
        is_close = inner < self.by_chance[int(NEAR.close * len(self.by_chance))]
        gaps = is_close & (outer > NEAR.gap * inner) & np.isfinite(outer)
        has_gap = gaps.any(axis=1)
        past_last_gap = gaps.shape[1] - gaps[:, ::-1].argmax(axis=1)
        others = self.near[np.arange(len(self.probes)), past_last_gap]
        return is_closer(label, self.probes[has_gap], self.near[has_gap, 0], others[has_gap])

    def _clump_ends(self, label: Cells) -> list[int]:
        """Returns the ranks at which the distance has just grown faster than before and after.

        Among independent rows in d dimensions, the log distance grows by 1 / (d k) from the k-th
        neighbour to the next. A whole class is no clump, and neither is a shell of a lattice.
        """
        class_size = len(label) / len(label.words) if isinstance(label, Texts) else len(label)
        furthest = max(1, min(TWINS.nearest, NEAR.largest_clump * class_size))
        ranks = 2 ** np.arange(int(math.log2(furthest)) + 1)  # 1, 2, 4 and so on
        distances = self.distances[:, : ranks[-1]]
        if len(ranks) < 3 or not np.isfinite(distances).all():
            return []
        if np.isclose(distances[:, 1:], distances[:, :-1]).mean() > NEAR.ties:
            return []
        if np.median(distances[:, 0]) > TWINS.closer * np.median(self.by_chance):
            return []
        without_copies = distances[distances[:, 0] > 0]
        growth = np.diff(np.log(without_copies[:, ranks - 1])).mean(axis=0)
        growth /= [np.sum(1 / np.arange(rank, 2 * rank)) for rank in ranks[:-1]]  # to give 1 / d
        ends = []
        for i in range(len(growth) - 1):
            before = min(growth[:i], default=0)
            after = growth[i + 1 : 2 * i + 2].min()
            if growth[i] > NEAR.peak * max(before, after):
                ends.append(int(ranks[i + 1]))
        return ends

    def steady_columns(self, columns: Sequence[Cells]) -> list[Cells]:
        """Returns the measurements in which the nearest rows differ far less than in others.

        Returns none if they are too few to look for twins in.
        """
        pairs = np.r_[self.probes, self.near[:, 0]]
        steps = {}
        for cells in columns[: TWINS.most_columns]:
            if isinstance(cells, Numbers):
                ranks, _ = ranks_and_shares(cells[pairs])
                own, nearest = ranks.reshape(2, -1)
                steps[cells] = np.quantile(np.abs(own - nearest), NEAR.steady_quantile)
        largest = max(steps.values(), default=0)
        steady: list[Cells] = [c for c, step in steps.items() if 0 < NEAR.gap * step < largest]
        return steady if len(steady) >= NEAR.steady_columns else []

    def are_interpolated(self, columns: Sequence[Cells], label: Cells) -> bool:
        """Tells whether one class's rows lie on lines between others, as SMOTE places them."""
        numbers = [c for c in columns[: TWINS.most_columns] if isinstance(c, Numbers)]
        fractions = [cells for cells in numbers if (cells[self.probes].values % 1 > 0).any()]
        if len(fractions) < LINES.columns or isinstance(label, Numbers):
            return False
        near = self.near[:, : LINES.neighbours]
        # The axes are the probe, its neighbour and the column.
        probes = self.probes[:, None]
        steps = np.stack([c[near].values - c[probes].values for c in fractions], axis=2)
        steps = np.nan_to_num(steps)
        steps[np.count_nonzero(steps, axis=2) < LINES.columns] = 0
        steps /= lengths(steps, axes=(0, 1))  # so that each column has the same spread
        steps /= lengths(steps, axes=(2,))
        cosines = steps @ steps.transpose(0, 2, 1)
        is_between = (cosines < LINES.straight).any(axis=(1, 2))
        classes = label.codes[self.probes]
        rows = np.bincount(classes)
        shares = np.bincount(classes, is_between)[rows > 0] / rows[rows > 0]
        are_many = is_between.sum() > TWINS.significant**2
        return bool(are_many and shares.max() > LINES.excess * shares.min())


def lengths(vectors: Floats, axes: tuple[int, ...]) -> Floats:
    """Returns Euclidean lengths along some axes, never quite zero."""
    return np.asarray(np.sqrt(np.square(vectors).sum(axis=axes, keepdims=True)).clip(1e-30))
