"""A job's board as one fold of a validation sees it, so that a learner runs as if it were alone."""

from collections.abc import Generator, Iterable
from types import coroutine
from typing import Any

from copac.center.board import Board, ExpectedReplies
from copac.center.round_trips import RoundTrips
from copac.center.stage_board import StageBoard
from copac.common import pb


class FoldBoard(StageBoard):
    """Marks each post with the fold's number, and waits for the round trips that all folds share.

    The job's rounds, steps and progress are not a fold's to change.
    """

    def __init__(self, board: Board, number: int, round_trips: RoundTrips) -> None:
        super().__init__(board, board.hellos.keys())
        self._number = number
        self._round_trips = round_trips

    def post(
        self, post: pb.Post, to: Iterable[str], replies: ExpectedReplies | None = None
    ) -> None:
        post.fold = self._number
        super().post(post, to, replies)

    async def flush(self) -> None:
        await self._end_turn()

    @coroutine
    def _end_turn(self) -> Generator[Any, None, None]:
        yield from self._round_trips.wait_for_next()

    def withdraw(self) -> None:
        """Leaves the queue, which has the other folds' queries too. This fold's go unread."""

    def next_round(self) -> None:
        pass

    def next_step(self) -> None:
        pass

    def record_error(self, error: float) -> None:
        pass
