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
from copac.common.net.link import FrameLink
from copac.common.net.tasks import until_first
from copac.common.storage.health import Health
from copac.common.wire.center_pb2_grpc import CenterStub
from copac.player.runtime.player import Player

log = logging.getLogger(__name__)

FIRST_PAUSE = 0.1  # seconds before dialling again, which double with each failure
LONGEST_PAUSE = 5.0
RENEWAL_SECONDS = 1  # between two checks of the kit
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
    on_health: Callable[[Health], None] = lambda health: None,
    kit: Callable[[], object] | None = None,
) -> None:
    """Runs until the center refuses the player, or was never reached within `patience` seconds.

    A `worker` of one thread takes the computing off the event loop. `check` may raise the reason
    for a failure, but only before the first welcome: later, a stranger on the path could forge one.
    `kit` returns what `dial` would now present: when that changes, the player dials again.
    """
    deadline = time.monotonic() + patience
    ever_welcomed = False
    pause = FIRST_PAUSE
    last_fault = ""

    def welcomed() -> None:
        nonlocal ever_welcomed, pause, last_fault
        ever_welcomed = True
        pause = FIRST_PAUSE
        last_fault = ""
        on_health(Health("connected", f"it has joined the center as {player.name}"))
        log.info("joined the center", extra={"site": player.name})

    on_health(Health("connecting", "it is dialling the center"))
    while True:
        kit_watch = KitWatch(kit)
        fault = "it is stopping"
        async with dial() as channel:
            try:
                fault = await _play_stream(player, channel, worker, welcomed, kit_watch)
            finally:
                on_health(Health("connecting", f"it has no stream to the center: {fault}"))
        if not ever_welcomed:
            if check:
                await check()
            if time.monotonic() > deadline:
                raise CopacError(f"{player.name} cannot join the center: {fault}")
        if fault != last_fault and not kit_watch.renewed():
            log.warning("cannot reach the center; retrying", extra={"reason": fault})
        last_fault = fault
        await asyncio.sleep(pause * random.uniform(0.5, 1))  # so that sites do not dial in step
        pause = min(2 * pause, LONGEST_PAUSE)


class KitWatch:
    """Notices when the player's kit has changed from the one with which it dialled."""

    def __init__(self, kit: Callable[[], object] | None) -> None:
        self._kit = kit
        self._presented = kit() if kit else None

    def renewed(self) -> bool:
        return self._kit is not None and self._kit() != self._presented

    async def until_renewed(self) -> None:
        while not self.renewed():
            await asyncio.sleep(RENEWAL_SECONDS)


async def _play_stream(
    player: Player,
    channel: grpc.aio.Channel,
    worker: Executor | None,
    welcomed: Callable[[], None],
    kit_watch: KitWatch,
) -> str:
    """Plays on one stream, and returns why it ended. Raises if the center refused the player."""
    call = CenterStub(channel).Play()
    try:
        link = FrameLink(aiter(call), call.write)
        await until_first(play(player, link, worker, welcomed), kit_watch.until_renewed())
    except MalformedError as error:
        return str(error)
    except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
        call.cancel()
        fault: str = await call.details()
        if await call.code() in REFUSALS and not kit_watch.renewed():
            raise InputError(f"the center refused {player.name}: {fault}") from None
        return fault
    return "it closed the stream"


async def play(
    player: Player,
    link: FrameLink,
    worker: Executor | None = None,
    welcomed: Callable[[], None] = lambda: None,
) -> None:
    """Answers the center until the stream ends.

    Frames are read apart from the work on them, so that a dismissal holds at once.
    """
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
