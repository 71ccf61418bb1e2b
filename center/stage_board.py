"""A job's board as one of its stages sees it, so that an algorithm runs as in a job of its own."""

import math
from collections.abc import Iterable, Set

from copac.center.board import Board, ExpectedReplies
from copac.common import pb
from copac.common.errors import CopacError
from copac.common.phrases import joined


class StageBoard:
    """Implements `Board` for some of a job's sites, with rounds that count from 0 again.

    A stage fails once it loses a site. It could go on without, but the stages of one job would
    then be of different sites than their terms say.
    """

    def __init__(self, board: Board, members: Set[str]) -> None:
        self._board = board
        self._first_round = board.round
        self.hellos = {site: hello for site, hello in board.hellos.items() if site in members}
        self.budget = board.budget
        self.estimate = ""  # the job's status shows the stage's title instead

    @property
    def told(self) -> bytes:
        return self._board.told

    @property
    def lost(self) -> dict[str, str]:
        return {site: reason for site, reason in self._board.lost.items() if site in self.hellos}

    @property
    def round(self) -> int:
        return self._board.round - self._first_round

    def next_round(self) -> None:
        self._board.next_round()

    def next_step(self) -> None:
        self._board.next_step()

    def begin_stage(self, number: int, title: str) -> None:
        raise AssertionError("a stage has no stages of its own")

    def record_error(self, error: float) -> None:
        self._board.record_error(error)

    def post(
        self, post: pb.Post, to: Iterable[str], replies: ExpectedReplies | None = None
    ) -> None:
        self._board.post(post, to, replies)

    async def flush(self) -> None:
        await self._board.flush()
        if self.lost:
            raise sites_dropped(self.lost)

    def withdraw(self) -> None:
        self._board.withdraw()

    def close(self) -> None:
        """Ends the stage alone: the job's last round trip is yet to come."""
        self.withdraw()
        self.budget.total = math.inf


def sites_dropped(reasons: dict[str, str]) -> CopacError:
    """Returns the error of a stage that needs sites which were dropped: each reason once."""
    sites_by_reason: dict[str, list[str]] = {}
    for site, reason in sorted(reasons.items()):
        sites_by_reason.setdefault(reason, []).append(site)
    phrases = [f"{joined(sites)}, as {reason}" for reason, sites in sites_by_reason.items()]
    return CopacError(f"a site that it needs was dropped: {joined(phrases, 4)}")
