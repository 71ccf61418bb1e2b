"""`--share-rows`: how many distinct rows may ever leave a site."""

from typing import Protocol

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints, Mask
from copac.common.errors import InputError
from copac.player.tables.source import Split


class Ledger(Protocol):
    """The lasting record of a site's released rows, as one job sees it."""

    def before(self) -> tuple[set[int], int]:
        """The rows of this table that other jobs released, and their count over all tables."""

    def release(self, rows: list[int], allowance: int | None) -> None:
        """Writes rows down for good. Raises `InputError` rather than pass the allowance."""


class Allowance:
    """Decides from the ledger as it stood when the job began, so a replay decides alike."""

    def __init__(self, limit: int | None, ledger: Ledger) -> None:
        self._limit, self._ledger = limit, ledger
        self._released, self._count = ledger.before()
        self._sent: dict[int, int] = {}  # place in the split, to place among this job's rows sent
        self.spent = False  # the allowance has held a row back

    def check(self) -> None:
        """Raises unless rows may leave. None may once the allowance is under what has left."""
        if self._limit == 0 or (self._limit is not None and self._count > self._limit):
            state = f"has released {self._count:,} and allows {self._limit:,}"
            raise InputError(
                f"the job sends rows, and the site {state if self._limit else 'shares none'}. Give "
                "it a higher --share-rows N (or all), or use --learner relay, which sends no row"
            )

    def may_share(self, split: Split, count: int) -> Mask:
        """Which of the first `count` rows could leave now."""
        if self._limit is None or self._count < self._limit:
            return np.ones(count, bool)
        return np.isin(split.places(np.arange(count)), list(self._released))

    def unsent(self, split: Split, count: int) -> Mask:
        """Which of the first `count` rows could leave now, and have not in this job."""
        return self.may_share(split, count) & ~np.isin(np.arange(count), list(self._sent))

    def share(self, split: Split, draw: Ints) -> pb.Sample:
        """Writes down, and returns, the part of a draw that the allowance lets through."""
        fresh, new = [], []
        for row, place in dict(
            zip(draw.tolist(), split.places(draw).tolist(), strict=True)
        ).items():
            if place not in self._released:
                if self._limit is not None and self._count >= self._limit:
                    continue
                new.append(place)
                self._released.add(place)
                self._count += 1
            if row not in self._sent:
                self._sent[row] = len(self._sent)
                fresh.append(row)
        self._ledger.release(new, self._limit)
        self.spent = not self.may_share(split, split.count(split.used + 1)).all()
        picks = [self._sent[row] for row in draw.tolist() if row in self._sent]
        sample = pb.Sample(picks=picks, spent=self.spent)
        if fresh:
            sample.fresh.CopyFrom(split.take(max(fresh) + 1)[np.array(fresh)].to_wire())
        return sample
