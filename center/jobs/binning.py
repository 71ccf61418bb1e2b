"""Finds the cuts, center and scale of each column of numbers, from histograms summed over sites.

No site tells its smallest or largest value, so the center closes in on the rows in a few passes:

1. The first histogram has a public grid: the powers of four, of both signs. It shows the values'
   magnitude. A column with a declared range starts from that instead.
2. From a histogram the center estimates the column's `Distribution`, leaving out what may be noise.
3. The next histogram splits the bins that hold rows, so each pass is finer where the rows are.
4. A site that seems to use other units for a column (`units.py`) is left out, and that column
   gets further passes without it.
5. The last estimate gives the column its center, its scale, and cuts at about equal quantiles.

One query carries the histograms of many columns, and a pass takes one round trip.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from copac.center.jobs.agreement import AgreedColumn
from copac.center.jobs.cohort import most_rows
from copac.center.jobs.cuts import histogram_cuts, model_cuts, with_spare_cuts
from copac.center.jobs.distribution import Distribution, Histogram
from copac.center.jobs.units import OtherUnit, find_other_units, left_empty
from copac.center.sites import Question, SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats, Random
from copac.common.data import units
from copac.common.data.grid import magnitudes
from copac.common.data.input_checks import OFTEN_EMPTY

# Each query's grid is shifted by a random factor in this range, so that no question is ever put
# to two subsets of the sites, whose totals would differ by one site's part.
SHIFTS = (1.1, 1.9)
MIDDLE_SHIFT = 1.5
# The precision of exact counts. They are not whole, as a subject's rows together weigh 1.
COUNT_STEP = 1 / 4
CLASS_COUNT_STEP = 1 / 16


@dataclass(frozen=True)
class Passes:
    """How many histograms a column gets, and how fine they are."""

    usual: int = 3
    # A column gets up to so many while most of its rows still lie in one bin.
    most: int = 5
    # A model that takes fewer cuts than this needs one pass less.
    coarse_cuts: int = 32
    # A column that seems to be in two units gets up to so many more, without the rarer one.
    after_other_units: int = 2
    fewest_bins: int = 8
    most_bins: int = 120
    # A bin is meant to hold so many standard deviations of the noise, and so many subjects more.
    deviations_in_a_bin: float = 6
    subjects_in_a_bin: float = 2


@dataclass(frozen=True)
class Spending:
    """What share of the privacy budget a query spends. Noise is as a share of all subjects."""

    # It spends up to `usual_share` to bring its noise down to `wanted_noise`.
    usual_share: float = 0.015
    wanted_noise: float = 1 / 800
    # On a small table it spends up to `most_share` to bring it down to `tolerable_noise`.
    most_share: float = 0.22
    tolerable_noise: float = 1 / 50
    least_share: float = 1e-4
    # The least for columns that mostly hold one value, whose other rows are few.
    least_sparse_share: float = 0.025
    # A label that mostly holds one value has its scale from the rest, taken to be this share.
    sparse_label_rows: float = 0.05
    # No query spends more than one in so many parts of what is left.
    parts_of_the_rest: int = 3
    # Counting a class spends half of what a query of so many columns would.
    columns_for_a_class: int = 4


PASSES = Passes()
SPENDING = Spending()


class ColumnSearch:
    """What the passes so far have shown of one column.

    Noise alone can fill a bin, so a range that one noised histogram shows is only a guess. It is
    `confirmed` once the next one finds the rows in it too. It is `refuted` if the next one finds
    most rows outside it and shows no range, and the column then gets no cuts.
    """

    def __init__(self, agreed: AgreedColumn, is_label: bool = False) -> None:
        self.agreed = agreed
        self.column = agreed.column
        self.whole = agreed.whole  # its values are whole numbers
        self.is_label = is_label
        self.distribution: Distribution | None = None  # unset until a histogram shows its rows
        self.refuted = False  # the last histogram showed that the range was only noise
        # Whether the range is sure. Among many bins noise alone may fill one, but not twice.
        self.confirmed = False
        self.bins = PASSES.most_bins  # that the last histogram was meant to have
        self.last_cuts: Floats = np.zeros(0)
        if agreed.declared_range:
            low, high = agreed.declared_range
            self.distribution = Distribution.declared(low, high, self.whole)
            self.confirmed = True

    def is_sparse(self) -> bool:
        return self.distribution is not None and self.distribution.is_sparse()

    def rows_to_part(self, subjects: float) -> float:
        """Returns the subjects that a finer histogram has to fill its bins with.

        In bins meant for all rows, noise would hide the few values of a mostly zero label. A
        feature gets such bins all the same, as trees may yet tell them apart.
        """
        if self.distribution is None or not (self.is_label and self.is_sparse()):
            return subjects
        return self.distribution.varying_rows()

    def needs_another_pass(self, passes_done: int, passes_wanted: int) -> bool:
        if self.distribution is None or self.refuted or self.distribution.single_valued.all():
            return False
        if passes_done < passes_wanted or self.distribution.is_crowded():
            return True
        return len(self.cuts_for_the_scale()) > 0

    def cuts_for_the_scale(self) -> Floats:
        """Returns more cuts for a label, in a bin so wide that its scale would be a guess.

        A feature can do with a rough scale, but the label's sets the noise in every gradient.
        """
        if not self.is_label or self.distribution is None:
            return np.zeros(0)
        return self.distribution.cuts_in_wide_bin()

    def update(self, histogram: Histogram) -> None:
        """Takes in a histogram. One that shows no range leaves the estimate as it was."""
        self.column.gappy = self.column.optional or histogram.shows_empty_cells()
        if self.column.gappy and not self.column.often_empty:
            rows = histogram.empty_cells + histogram.counts.sum()
            self.column.often_empty = bool(histogram.empty_cells >= OFTEN_EMPTY * rows)
        self.last_cuts = histogram.cuts
        found = Distribution.from_histogram(histogram, self.whole)
        missed = histogram.misses_the_rows()
        had_range = self.distribution is not None
        if found is not None:
            self.distribution = found
        self.refuted = found is None and missed and not self.confirmed

        if not histogram.noise:
            self.confirmed = True
        elif missed or not had_range:
            self.confirmed = False
        elif found is not None:
            self.confirmed = True

    def finish(self, most_cuts: int, noised: bool) -> None:
        """Gives the column its center, its scale and its cuts, if its range was found."""
        distribution = self.distribution
        if distribution is None:
            return
        if self.is_label and noised and distribution.single_valued.tolist() == [True]:
            self.distribution = None  # noise hides all but its commonest value
            return
        self.column.center = mean = distribution.mean()
        if np.count_nonzero(distribution.counts) == 1 and distribution.single_valued.all():
            self.column.scale = max(abs(mean), 1)  # of a constant
        else:
            self.column.scale = distribution.standard_deviation()
        if self.is_label:
            return
        if not self.confirmed:
            # A model's cuts are later compared with a table's values to detect other units, but
            # only if there are `units.FEWEST` of them. An unsure range must stay under that.
            most_cuts = min(most_cuts, units.FEWEST - 1)
        most_pieces = max(1, most_cuts // (2 * self.bins))
        cuts = model_cuts(distribution, most_cuts, most_pieces, noised)
        if noised:
            cuts = with_spare_cuts(cuts, distribution, self.last_cuts, most_cuts)
        self.column.cuts[:] = np.unique(cuts.astype(np.float32)).tolist()


@dataclass(frozen=True)
class HistogramQuery:
    """A query that has been posted for the histograms of some columns."""

    searches: list[ColumnSearch]
    cuts: list[Floats]  # of each column
    total: Question[Floats]
    noise: float

    async def update_searches(self) -> None:
        """Waits for the total, and hands each column its part."""
        total = await self.total
        start = 0
        for search, cuts in zip(self.searches, self.cuts, strict=True):
            end = start + len(cuts) + 1  # where the count of its empty cells is
            search.update(Histogram(cuts, total[start:end], total[end], self.noise))
            start = end + 1


class Binning:
    """Runs the passes of one job."""

    def __init__(
        self,
        sites: Sites,
        offers: Mapping[str, pb.Offer],
        random: Random,
        most_cuts: int,
        survives_loss: bool = True,
    ) -> None:
        self._sites = sites
        self._offers = offers
        self._random = random
        self._most_cuts = most_cuts
        self._survives_loss = survives_loss  # a pass that loses a site is asked of the rest again
        self._rows = sum(map(most_rows, offers.values()))
        self._subjects = sum(
            offer.training_rows / (offer.rows_per_subject or 1) for offer in offers.values()
        )
        self.other_units: list[OtherUnit] = []  # known once the ranges are

    async def find_ranges(
        self, columns: Sequence[AgreedColumn], label: AgreedColumn | None = None
    ) -> dict[str, Distribution]:
        """Gives each column its cuts, center and scale, and a label of numbers the last two.

        Returns the distributions by name. A column with too few rows has none, and gets nothing.
        """
        searches = [ColumnSearch(column) for column in columns]
        if label:
            searches.append(ColumnSearch(label, is_label=True))
        await self._run_passes(searches, passes_done=0)
        searches = [search for search in searches if not search.refuted]
        if len(self._sites) > 1:
            await self._leave_out_other_units(searches)
        for search in searches:
            search.finish(self._most_cuts, self._sites.noised)
        return {s.column.name: s.distribution for s in searches if s.distribution is not None}

    def count_classes(self, label: pb.Column) -> tuple[Question[Floats], float]:
        """Asks for the subjects of each class, and then of none. Also returns the counts' noise."""
        classes = len(label.categories)
        share = self._share(SPENDING.columns_for_a_class * classes) / 2
        query = pb.Histogram(columns=[label], label=True, shift=1)
        counts = self._sites.sum(query, (classes + 1,), 1, self._rows, CLASS_COUNT_STEP, share)
        return counts, self._sites.noise(1, share)

    async def _leave_out_other_units(self, searches: list[ColumnSearch]) -> None:
        """Finds the sites in other units, and then those columns' ranges without their values."""
        features = [search for search in searches if not search.is_label]
        known = [(s.agreed, s.distribution) for s in features if s.distribution is not None]
        self.other_units = await find_other_units(self._sites, self._offers, known)
        odd = {unit.column for unit in self.other_units if unit.odd}
        again = [search for search in features if search.column.name in odd]
        # They resume as if so many passes were done that `after_other_units` of the usual remain.
        await self._run_passes(again, PASSES.usual - PASSES.after_other_units)

    async def _run_passes(self, searches: list[ColumnSearch], passes_done: int) -> None:
        passes_wanted = PASSES.usual
        if self._most_cuts < PASSES.coarse_cuts:
            passes_wanted -= 1
        while searches and passes_done < PASSES.most:
            queries = [self._ask(batch) for batch in batches(searches)]
            try:
                for query in queries:
                    await query.update_searches()
            except SiteLostError:
                if self._sites and self._survives_loss:
                    continue
                raise
            passes_done += 1
            searches = [s for s in searches if s.needs_another_pass(passes_done, passes_wanted)]

    def _ask(self, batch: list[ColumnSearch]) -> HistogramQuery:
        query = pb.Histogram(label=batch[0].is_label, shift=self._random.uniform(*SHIFTS))
        query.left_empty.extend(left_empty(self.other_units))
        bound = math.sqrt(len(batch))  # a subject adds 1 to one count of each column
        share = self._share(len(batch), batch[0].is_sparse(), batch[0].is_label)
        noise = self._sites.noise(bound, share)
        bins = self._bins(noise, batch[0].rows_to_part(self._subjects))
        all_cuts = []
        for search in batch:
            agreed = search.column
            column = query.columns.add(name=agreed.name, kind=agreed.kind, optional=agreed.optional)
            search.bins = bins
            if search.distribution is None:
                cuts = magnitudes(query.shift)  # which the sites work out for themselves
            else:
                offset = query.shift - MIDDLE_SHIFT
                cuts = histogram_cuts(search.distribution, bins, PASSES.most_bins, offset)
                cuts = np.union1d(cuts, search.cuts_for_the_scale())
                column.cuts.extend(cuts.tolist())
            all_cuts.append(cuts)
        # n cuts make n + 1 bins, and the empty cells have one more count.
        size = sum(len(cuts) + 2 for cuts in all_cuts)
        total = self._sites.sum(query, (size,), bound, self._rows, COUNT_STEP, share)
        return HistogramQuery(batch, all_cuts, total, noise)

    def _bins(self, noise: float, subjects: float) -> int:
        """Returns how many bins these subjects fill clearly, up to as many as the model takes."""
        subjects_in_a_bin = PASSES.deviations_in_a_bin * noise + PASSES.subjects_in_a_bin
        bins = min(subjects / subjects_in_a_bin, self._most_cuts, PASSES.most_bins)
        return int(max(bins, PASSES.fewest_bins))

    def _share(self, columns: int, sparse: bool = False, label: bool = False) -> float:
        """Returns the share of the privacy budget for a query of so many columns."""
        # Noise falls with the square root of the share. This is what the whole budget would leave.
        least_noise = self._sites.noise(math.sqrt(columns), 1) / max(self._subjects, 1)
        if sparse and label:
            least_noise /= SPENDING.sparse_label_rows
        share = max(
            min((least_noise / SPENDING.wanted_noise) ** 2, SPENDING.usual_share),
            min((least_noise / SPENDING.tolerable_noise) ** 2, SPENDING.most_share),
            SPENDING.least_sparse_share if sparse else SPENDING.least_share,
        )
        return min(share, self._sites.privacy_left() / SPENDING.parts_of_the_rest)


def batches(searches: list[ColumnSearch]) -> list[list[ColumnSearch]]:
    """Parts the columns into those that can share a query.

    The label is read apart from the features, and sparse columns get a share of their own.
    """
    by_kind: dict[tuple[bool, bool], list[ColumnSearch]] = {}
    for search in searches:
        by_kind.setdefault((search.is_label, search.is_sparse()), []).append(search)
    return [by_kind[kind] for kind in sorted(by_kind)]
