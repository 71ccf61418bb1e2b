"""Tells from noised counts whether a table's subjects trained a model, and how many are new.

The counts are of pairs: a subject of the table and a recorded one that share the hash of a row,
with no subject in two pairs. Some pairs arise by chance, as do those between two halves of a table.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats

HASHES = 3  # of a row, from the finest to the coarsest
# How far a subject can move the answers to `CountOverlap` and `CountEvaluated`, even one who is in
# both tables. Such a subject is in up to two pairs, and so changes the unpaired by at most one.
CHANCE_BOUND = math.sqrt(1 + 2**2 * HASHES)
EVALUATED_BOUND = math.sqrt(1 + HASHES)


@dataclass(frozen=True)
class OverlapLimits:
    excess: float = 2  # times the pairs that are expected, which chance may still explain
    clear: float = 4  # deviations of the noise, by which the pairs must pass that
    rare_chance: float = 0.05  # a hash that pairs so few by chance marks a row as a near copy
    doubt: float = 2  # deviations, by which noise may have hidden the record's size or a rare hash


LIMITS = OverlapLimits()


@dataclass(frozen=True, kw_only=True)
class NoisedOverlap:
    """One site's counts of subjects. Only those that the model gets right are paired."""

    record: pb.RecordOutline
    wrong: float
    right: float
    unpaired: Floats  # for each hash
    noise: float  # the standard deviation in each of those
    recorded: float  # who trained the model
    within: Floats  # for each hash, the pairs between the halves of each table, added up
    chance_noise: float  # in each of those

    @property
    def trained(self) -> bool | None:
        """Whether more subjects are paired than chance explains; unset if nobody can tell."""
        expected, deviation = self._by_chance()
        halfway_to_all = (expected + min(self._sizes())) / 2
        explained = np.clip(halfway_to_all, expected, LIMITS.excess * expected)
        margin = LIMITS.clear * math.hypot(math.sqrt(2) * self.noise, deviation)
        if (self.right - self.unpaired > explained + margin).any():
            return True
        return False if self.record.complete else None

    @property
    def fresh(self) -> float:
        """The right subjects, less as many as could be copies or near copies of recorded ones."""
        expected, deviation = self._by_chance()
        is_rare = expected - LIMITS.doubt * deviation < LIMITS.rare_chance * self.right
        coarsest = np.flatnonzero(is_rare).max(initial=0)
        return float(min(self.unpaired[coarsest], self.right))

    def _sizes(self) -> tuple[float, float]:
        return max(self.recorded, 0) + LIMITS.doubt * self.chance_noise, max(self.right, 1)

    def _by_chance(self) -> tuple[Floats, float]:
        """Returns the pairs that two tables with no common subject would have, and their noise.

        If two subjects share a hash with a small probability q, tables of m and n subjects have
        about m n q pairs, and the halves of each have m² q / 4 and n² q / 4. Where q is larger,
        this expects too many.
        """
        if self.record.same_table:
            return np.zeros(HASHES), 0.0
        m, n = self._sizes()
        factor = 4 * m * n / (m**2 + n**2)
        return factor * self.within.clip(0), factor * self.chance_noise
