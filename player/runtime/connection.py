"""Keeps a player on its stream to the center, dialling again whenever the stream breaks."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor

import grpc

from copac.common import limits, pb
from copac.common.errors import CopacError, InputError, MalformedError, require
from copac.common.net.link import Link
from copac.common.net.tasks import until_first
from copac.common.wire.center_pb2_grpc import CenterStub
from copac.player.runtime.player import Player

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 5.0
RENEWAL_SECONDS = 1
INBOX = 4 * limits.QUEUED_JOBS  # frames: each job can have two proposals and a dismissal waiting
REFUSALS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAUTHENTICATED,
)


async def stay_connected(
    player: Player,
    dial: Callable[[], grpc.aio.Channel],
    patience: float = 60,
    worker: Executor | None = None,
    check: Callable[[], Awaitable[None]] | None = None,
    on_stream: Callable[[bool], None] = lambda connected: None,
    kit: Callable[[], object] | None = None,
) -> None:
    """Runs until the center refuses the player, or was never reached within `patience` seconds.

    A `worker` of one thread takes the computing off the event loop. `check` may raise the reason
    for a failure, but only before the first welcome: later, a stranger on the path could forge one.
    `kit` returns what `dial` would now present: when that changes, the player dials again.
    """
    give_up: float | None = time.monotonic() + patience
    pause, last_fault = FIRST_PAUSE, ""

    def welcomed() -> None:
        nonlocal give_up, pause, last_fault
        give_up, pause, last_fault = None, FIRST_PAUSE, ""
        on_stream(True)
        log.info("joined the center", extra={"site": player.name})

    def renewed() -> bool:
        return kit is not None and kit() != presented

    async def renewal() -> None:
        while not renewed():
            await asyncio.sleep(RENEWAL_SECONDS)

    while True:
        presented = kit and kit()
        async with dial() as channel:
            call = CenterStub(channel).Play()
            try:
                link = Link(aiter(call), call.write)
                await until_first(play(player, link, worker, welcomed), renewal())
                fault = "it closed the stream"
            except MalformedError as error:
                fault = str(error)
            except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
                call.cancel()
                fault = await call.details()
                if await call.code() in REFUSALS and not renewed():
                    raise InputError(f"the center refused {player.name}: {fault}") from None
            finally:
                on_stream(False)
        if give_up is not None and check:
            await check()
        if give_up is not None and time.monotonic() > give_up:
            raise CopacError(f"{player.name} cannot join the center: {fault}")
        if fault != last_fault and not renewed():
            log.warning("cannot reach the center; retrying", extra={"reason": fault})
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause, last_fault = min(2 * pause, LONGEST_PAUSE), fault


async def play(
    player: Player,
    link: Link,
    worker: Executor | None = None,
    welcomed: Callable[[], None] = lambda: None,
) -> None:
    """Answers the center until the stream ends."""
    inbox: asyncio.Queue[pb.Frame] = asyncio.Queue(INBOX)

    async def read() -> None:
        async for frame in link.frames():
            if frame.HasField("welcome"):
                player.welcome(frame.welcome.jobs)
                welcomed()
            elif frame.HasField("dismiss"):
                player.dismiss(frame.job)
            else:
                expected = frame.WhichOneof("body") in ("batch", "proposal")
                require(expected, "the center sent something other than posts")
            await inbox.put(frame)

    async def work() -> None:
        await link.send(player.hello())
        loop = asyncio.get_running_loop()
        while True:
            frame = await inbox.get()
            if worker:
                reply = await loop.run_in_executor(worker, player.handle, frame)
            else:
                reply = player.handle(frame)
            if reply is not None:
                await link.send(reply)

    await until_first(read(), work())
