"""The one place where rows are let out of a site."""

from typing import Protocol

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints, Mask
from copac.common.errors import InputError
from copac.common.settings import Settings, SiteOptions
from copac.player.tables.source import Pile


class Ledger(Protocol):
    """The lasting record of a site's released rows, as one job sees it."""

    def before(self) -> tuple[set[int], int]:
        """The rows of this table that earlier jobs released, and their count over all tables."""

    def release(self, rows: list[int], allowance: int | None) -> None:
        """Writes rows down for good. Raises `InputError` rather than pass the allowance."""


class Policy:
    """Decides from the ledger as it stood when the job began, so a replay decides alike."""

    def __init__(
        self, options: SiteOptions, settings: Settings, ledger: Ledger, places: Ints | None
    ) -> None:
        self._allowance = options.share_rows
        self._forbidden = settings.fit_at == "players" and options.share_with != "everyone"
        self._ledger = ledger
        self._places = places  # each training row's place in the table
        self._released, self._count = ledger.before()
        self._sent: dict[int, int] = {}  # place in the pile, to place among this job's rows sent
        self.spent = False  # the allowance has held a row back

    def may_share(self, count: int) -> Mask:
        """Which of the first `count` training rows could leave now."""
        if self._allowance is None or self._count < self._allowance:
            return np.ones(count, bool)
        rows = np.arange(count)
        places = rows if self._places is None else self._places[:count]
        return np.isin(rows, list(self._sent)) | np.isin(places, list(self._released))

    def share(self, pile: Pile, draw: Ints) -> tuple[pb.Sample, Ints]:
        if self._forbidden:
            raise InputError("this site shows rows to the center alone: see --share-with")
        fresh: list[int] = []
        new: list[int] = []
        for row in dict.fromkeys(draw.tolist()):
            if row in self._sent:
                continue
            place = row if self._places is None else int(self._places[row])
            known = place in self._released and self._allowance != 0
            if not known:
                if self._allowance is not None and self._count + len(new) >= self._allowance:
                    self.spent = True
                    continue
                new.append(place)
            self._sent[row] = len(self._sent)
            fresh.append(row)
        self._ledger.release(new, self._allowance)
        self._count += len(new)
        allowed = [row for row in draw.tolist() if row in self._sent]
        sample = pb.Sample(picks=[self._sent[r] for r in allowed], spent=len(allowed) < len(draw))
        if fresh:
            sample.fresh.CopyFrom(pile.take(max(fresh) + 1)[np.array(fresh)].to_wire())
        return sample, np.array(allowed, np.intp)
