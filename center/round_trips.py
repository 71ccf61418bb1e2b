"""Decides when a round trip is made, and lets several algorithms share each one.

An algorithm that runs alone makes a round trip whenever it awaits a question. Algorithms that
run together take turns instead: each runs until it awaits a question, and then one round trip
carries the questions of all. Three models of 50 steps each thus take 50 round trips, not 150.

The turns are given here and not by the event loop, always in the same order. The posts therefore
reach the blackboard in the same order when a job is replayed.
"""

import math
from collections.abc import Callable, Coroutine, Generator, Mapping
from typing import Any, TypeAlias

from copac.center.board import Board

Algorithm: TypeAlias = Callable[[], Coroutine[Any, Any, object]]

END_OF_TURN = object()  # what an algorithm yields when it waits for the shared round trip


class RoundTrips:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._shared = False

    def wait_for_next(self) -> Generator[Any, None, None]:
        """Suspends the calling algorithm until the queued questions have been answered."""
        if self._shared:
            yield END_OF_TURN
        else:
            yield from self._board.flush().__await__()

    async def share(
        self,
        algorithms: Mapping[str, Algorithm],
        on_finish: Callable[[str], None],
        on_round_trip: Callable[[float], None],
    ) -> None:
        """Runs the algorithms in turns until all have finished. Each round trip is one step.

        They may await nothing but questions. `on_finish` is given an algorithm's name as soon as
        it returns. `on_round_trip` is given the bytes that each step took from `--max-bytes`, or
        0 if there is no limit. An exception from any of them ends them all.
        """
        assert not self._shared, "algorithms that share round trips cannot start others"
        running = {name: start() for name, start in algorithms.items()}
        budget = self._board.budget
        self._shared = True
        try:
            while running:
                bytes_before = budget.total
                for name in list(running):
                    if not take_turn(running[name]):
                        del running[name]
                        on_finish(name)
                if running:
                    self._board.next_step()
                    await self._board.flush()
                    on_round_trip(bytes_before - budget.total if bytes_before < math.inf else 0)
        finally:
            for algorithm in running.values():
                algorithm.close()
            self._shared = False


def take_turn(algorithm: Coroutine[Any, Any, object]) -> bool:
    """Runs an algorithm up to its next question. Returns False if it finished instead."""
    try:
        waiting_for = algorithm.send(None)
    except StopIteration:
        return False
    assert waiting_for is END_OF_TURN, "an algorithm that shares round trips awaited no question"
    return True
