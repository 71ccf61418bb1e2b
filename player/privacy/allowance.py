"""`--share-rows`: how many distinct rows may ever leave a site.

Here a `row` is an index into a split, and a `place` is an index into the whole table.
"""

from typing import Protocol

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints, Mask
from copac.common.errors import InputError
from copac.player.tables.source import RowPart


class RowLedger(Protocol):
    """The lasting record of a site's released rows, as one job sees it."""

    def before(self) -> tuple[set[int], int]:
        """Returns the places that other jobs released of this table, and their count over all."""

    def release(self, places: list[int], allowance: int | None) -> None:
        """Writes rows down for good. Raises `InputError` rather than pass the allowance."""


class Allowance:
    """Decides from the ledger as it stood when the job began, so that a replay decides alike."""

    def __init__(self, limit: int | None, ledger: RowLedger) -> None:
        self._limit = limit  # None shares all
        self._ledger = ledger
        self._released_places, self._released_count = ledger.before()
        self._sent: dict[int, int] = {}  # for each row sent in this job, how many went before it
        self.spent = False  # whether the allowance has held a row back

    def check(self) -> None:
        """Raises unless rows may leave. None may once the allowance is under what has left."""
        if self._limit == 0:
            fault = "shares none"
        elif self._limit is not None and self._released_count > self._limit:
            fault = f"has released {self._released_count:,} and allows {self._limit:,}"
        else:
            return
        raise InputError(
            f"the job sends rows, and the site {fault}. Give it a higher --share-rows N (or all), "
            "or use --learner relay, which sends no row"
        )

    def may_share(self, split: RowPart, count: int) -> Mask:
        """Returns which of the first `count` rows could leave now."""
        if self._has_room():
            return np.ones(count, bool)
        return np.isin(split.places(np.arange(count)), list(self._released_places))

    def unsent(self, split: RowPart, count: int) -> Mask:
        """Returns which of the first `count` rows could leave now, and have not in this job."""
        sent = np.isin(np.arange(count), list(self._sent))
        return self.may_share(split, count) & ~sent

    def share(self, split: RowPart, draw: Ints) -> pb.Sample:
        """Writes down, and returns, the part of a draw that the allowance lets through.

        A row's cells are sent once in a job. The sample then picks it by its order of sending.
        """
        place_of_row = dict(zip(draw.tolist(), split.places(draw).tolist(), strict=True))
        new_places = []  # that no job has released
        fresh_rows = []  # that this job has not sent
        for row, place in place_of_row.items():
            if place not in self._released_places:
                if not self._has_room():
                    continue
                new_places.append(place)
                self._released_places.add(place)
                self._released_count += 1
            if row not in self._sent:
                self._sent[row] = len(self._sent)
                fresh_rows.append(row)
        self._ledger.release(new_places, self._limit)

        available = split.count(split.used + 1)
        self.spent = not self.may_share(split, available).all()
        picks = [self._sent[row] for row in draw.tolist() if row in self._sent]
        sample = pb.Sample(picks=picks, spent=self.spent)
        if fresh_rows:
            rows = split.take(max(fresh_rows) + 1)
            sample.fresh.CopyFrom(rows[np.array(fresh_rows)].to_wire())
        return sample

    def _has_room(self) -> bool:
        return self._limit is None or self._released_count < self._limit
