"""Asks for a description's noised sums, and tells the noise in each.

The sums count rows, but the noise must hide a whole subject. So a subject with more rows than a
cap counts for only so many, and every margin allows for the rows that this takes.
"""

import math
from dataclasses import dataclass

from google.protobuf.message import Message

from copac.center.jobs.margins import Noise
from copac.center.jobs.whole_tables import WholeTables
from copac.center.sites import Question, Sites
from copac.center.sizes import subject_sizes
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.protocol import levels
from copac.common.protocol.subjects import SUBJECT_ROWS


@dataclass(frozen=True)
class Repeats:
    """How a description allows for subjects with several rows."""

    share: float = 0.04  # of the privacy budget that is left, to count the rows that the cap takes
    counts_share: float = 0.2  # about what the pooled counts will spend, which the cap is set for


REPEATS = Repeats()


@dataclass(frozen=True)
class NoisedSums:
    """Each method takes the most that a row adds, as a Euclidean norm, and a share to spend."""

    tables: WholeTables
    subject_rows: int = 1  # the cap
    lost_rows: float = 0  # the most that it takes

    @staticmethod
    async def for_tables(tables: WholeTables, columns: int) -> "NoisedSums":
        """Chooses the cap that gives the least margins, and measures how many rows it takes."""
        if not tables.has_repeats:
            return NoisedSums(tables)
        offers = {site: tables.offers[site] for site in tables.included}
        sizes = await subject_sizes(tables.sites, offers)
        share = REPEATS.share * tables.sites.privacy_left()

        def margin_of_a_count(cap: int) -> float:
            sums = NoisedSums(tables, cap, tables.total_rows * (1 - sizes.kept_share(cap)))
            unsure_of_lost_rows = NoisedSums(tables, cap).pooled_noise(1, share).margin
            noise = sums.pooled_noise(counts_bound(columns), REPEATS.counts_share)
            return noise.margin + unsure_of_lost_rows

        cap = min(SUBJECT_ROWS.tolist(), key=margin_of_a_count)
        sums = NoisedSums(tables, cap)
        (kept,) = await sums.pooled(pb.CrossTab(), (1,), 1, share)
        lost = tables.total_rows - kept + sums.pooled_noise(1, share).margin
        lost += tables.rows_noise(tables.included).margin
        return NoisedSums(tables, cap, max(lost, 0))

    def pooled(
        self, query: Message, shape: tuple[int, ...], bound: float, share: float
    ) -> Question[Floats]:
        rows = self.tables.most_rows
        return self.tables.sites.sum(query, shape, bound, rows, 1, share, self.subject_rows)

    def pooled_noise(self, bound: float, share: float) -> Noise:
        return Noise(self.tables.sites.noise(self.subject_rows * bound, share), self.lost_rows)

    def of_each(
        self, sites: Sites, query: Message, shape: tuple[int, ...], bound: float, share: float
    ) -> Question[dict[str, Floats]]:
        return sites.numbers(
            query, *shape, bound=bound, share=share, subject_rows=self.subject_rows
        )

    def site_noise(self, site: str, bound: float, share: float) -> Noise:
        deviation = levels.deviation(self.subject_rows * bound, share, self.tables.sites.mu)
        repeated_rows = self.tables.rows(site) - self.tables.subjects(site)
        return Noise(deviation, min(self.lost_rows, repeated_rows))


def counts_bound(columns: int) -> float:
    """Returns the norm of a row in a `CrossTab`: it adds 1 to the rows, and to each column."""
    return math.sqrt(1 + columns)


def moments_bound(columns: int) -> float:
    """Returns the largest norm of a row in `Moments`: two terms of at most 1 for each column."""
    return math.sqrt(2 * columns)
