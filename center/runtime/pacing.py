"""Keeps the center's event loop free for Status while a job of many sites computes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Work: TypeAlias = Callable[[], Coroutine[Any, Any, T]]

SLICE_SECONDS = 0.01  # of work, after which other tasks get their turn
MANY_SITES = 50  # with fewer, the center computes so briefly that a thread would only slow it


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields the items, and lets other tasks run whenever the work on them has taken a while."""
    began = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - began > SLICE_SECONDS:
            await asyncio.sleep(0)
            began = time.monotonic()


async def then_pause(work: Callable[[], T]) -> T:
    """Does work that cannot be divided. If that was long, other tasks then get as much time."""
    began = time.monotonic()
    result = work()
    seconds = time.monotonic() - began
    if seconds > SLICE_SECONDS:
        await asyncio.sleep(seconds)
    return result


class AlgorithmRunner:
    """Runs a job's algorithm, on a thread and an event loop of its own if it has many sites.

    Its round trips are made on the center's loop, which alone touches the store and the players.
    """

    def __init__(self, sites: int) -> None:
        self._has_thread = sites >= MANY_SITES
        self._center_loop = asyncio.get_running_loop()
        self._round_trip: asyncio.Task[None] | None = None  # the latest
        self._stopped = False

    async def run(self, algorithm: Work[T]) -> T:
        """Returns the algorithm's result. If cancelled, its thread ends at the next round trip."""
        if not self._has_thread:
            return await algorithm()
        thread = ThreadPoolExecutor(1)
        try:
            return await asyncio.wrap_future(thread.submit(lambda: asyncio.run(algorithm())))
        finally:
            thread.shutdown(wait=False)
            self._stopped = True
            if self._round_trip:
                self._round_trip.cancel()

    async def on_center_loop(self, round_trip: Work[None]) -> None:
        """Makes a round trip for the algorithm, which waits meanwhile."""
        if not self._has_thread:
            await round_trip()
            return

        async def unless_stopped() -> None:
            if self._stopped:
                raise asyncio.CancelledError
            self._round_trip = asyncio.current_task()
            await round_trip()

        if self._stopped:  # the center's loop may have closed since
            raise asyncio.CancelledError
        future = asyncio.run_coroutine_threadsafe(unless_stopped(), self._center_loop)
        await asyncio.wrap_future(future)
