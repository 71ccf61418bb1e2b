"""The in-memory transport: the same frames through the same meter, with no network."""

import asyncio
from collections.abc import AsyncIterator, Callable

from copac.center.runtime.center import Center
from copac.center.runtime.meter import Tap
from copac.common import pb
from copac.common.net.link import FrameLink
from copac.common.net.tasks import until_first
from copac.player.runtime.connection import play
from copac.player.runtime.player import Player

QUEUED_FRAMES = 8  # in each direction; a sender then waits


async def join_in_memory(center: Center, player: Player) -> None:
    """Connects a player to the center by two queues of bytes, and runs both ends."""
    up: asyncio.Queue[bytes] = asyncio.Queue(QUEUED_FRAMES)
    down: asyncio.Queue[bytes] = asyncio.Queue(QUEUED_FRAMES)
    tap = Tap(center.meter)

    async def send_down(frame: pb.Frame) -> None:
        await down.put(tap.serialize(frame))

    async def send_up(frame: pb.Frame) -> None:
        await up.put(frame.SerializeToString())

    at_center = FrameLink(drain(up, tap.deserialize), send_down)
    at_site = FrameLink(drain(down, pb.Frame.FromString), send_up)
    await until_first(center.roster.serve(at_center), play(player, at_site))


async def drain(
    queue: asyncio.Queue[bytes], read: Callable[[bytes], pb.Frame]
) -> AsyncIterator[pb.Frame]:
    while True:
        yield read(await queue.get())
