"""The in-memory transport: the same frames through the same meter, with no network."""

import asyncio
from collections.abc import AsyncIterator, Callable

from copac.center.runtime.center import Center
from copac.center.runtime.meter import Tap
from copac.common import pb
from copac.common.net.link import Link
from copac.common.net.tasks import until_first
from copac.player.runtime.connection import play
from copac.player.runtime.player import Player


async def join_in_memory(center: Center, player: Player) -> None:
    up: asyncio.Queue[bytes] = asyncio.Queue(8)
    down: asyncio.Queue[bytes] = asyncio.Queue(8)
    tap = Tap(center.meter)
    at_center = Link(drain(up, tap.deserialize), lambda frame: down.put(tap.serialize(frame)))
    at_site = Link(
        drain(down, pb.Frame.FromString), lambda frame: up.put(frame.SerializeToString())
    )
    await until_first(center.roster.serve(at_center), play(player, at_site))


async def drain(
    queue: asyncio.Queue[bytes], read: Callable[[bytes], pb.Frame]
) -> AsyncIterator[pb.Frame]:
    while True:
        yield read(await queue.get())
