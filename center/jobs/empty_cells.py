"""Finds the columns of text that are often empty, and that a model can therefore do without.

Binning's histograms show this of numbers. Text needs no binning, so it gets one cheap histogram.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from copac.center.jobs.binning import COUNT_STEP
from copac.center.jobs.cohort import most_rows
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.data.input_checks import OFTEN_EMPTY


@dataclass(frozen=True)
class EmptyCellParams:
    share: float = 0.001  # of the privacy budget
    fewest_subjects: int = 2000  # with fewer, so small a share could not tell
    clear: float = 2  # standard deviations of noise by which a count must pass the limit


PARAMS = EmptyCellParams()


class EmptyCells:
    """Asks when it is made, so that its question travels with binning's first."""

    def __init__(
        self, sites: Sites, offers: Mapping[str, pb.Offer], columns: Sequence[pb.Column]
    ) -> None:
        self._columns = [c for c in columns if c.kind == pb.KIND_TEXT and not c.optional]
        self._subjects = sum(o.training_rows / (o.rows_per_subject or 1) for o in offers.values())
        self._counts = None
        has_byte_limit = math.isfinite(sites.budget.left)
        if not self._columns or self._subjects < PARAMS.fewest_subjects or has_byte_limit:
            return
        # Each column has a count for each category, and a last one for all other cells.
        self._ends = np.cumsum([len(column.categories) + 1 for column in self._columns])
        bound = math.sqrt(len(self._columns))
        self._noise = sites.noise(bound, PARAMS.share)
        query = pb.Histogram(columns=self._columns, shift=1)
        rows = sum(map(most_rows, offers.values()))
        self._counts = sites.sum(query, (self._ends[-1],), bound, rows, COUNT_STEP, PARAMS.share)

    async def mark(self) -> None:
        """Sets `often_empty` where that is clear. A rare category counts as empty in training."""
        if self._counts is None:
            return
        try:
            counts = await self._counts
        except SiteLostError:
            return
        for column, empty in zip(self._columns, counts[self._ends - 1], strict=True):
            if empty - PARAMS.clear * self._noise >= OFTEN_EMPTY * self._subjects:
                column.often_empty = True
