"""The players that are connected, and those that were."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from copac.common import limits, pb
from copac.common.errors import CopacError, InputError, MalformedError, require
from copac.common.link import Link
from copac.common.settings import check_name
from copac.common.tasks import until_first

log = logging.getLogger(__name__)


class NameTakenError(CopacError):
    """It may pass: the stream that holds the name could be dead and not yet found to be."""


@dataclass(eq=False)
class Seat:
    """One connection of one player."""

    hello: pb.Hello
    outbox: asyncio.Queue[Iterable[pb.Frame]] = field(default_factory=asyncio.Queue)
    job: str = ""  # whose blackboard this connection has caught up with
    left: float | None = None
    fault: str | None = None  # how the player broke the protocol


class Roster:
    def __init__(self) -> None:
        self.seats: dict[str, Seat] = {}
        self.changed = asyncio.Event()
        self.on_reply: Callable[[str, pb.Frame], None] | None = None

    def present(self) -> dict[str, pb.Hello]:
        return {name: seat.hello for name, seat in sorted(self.seats.items()) if seat.left is None}

    async def serve(self, link: Link) -> None:
        """Carries one player's stream until it ends."""
        frames = link.frames()
        async with asyncio.timeout(30):
            first = await anext(frames, None)
        if first is None:
            return
        self._check(first.hello)
        # Welcomed before it is seated, so that a job which starts with it never counts this.
        await link.send(pb.Frame(welcome=pb.Welcome(protocol=limits.PROTOCOL)))
        seat = self._seat(first.hello)
        name = seat.hello.name

        async def read() -> None:
            async for frame in frames:
                require(frame.HasField("reply"), "it sent something other than a reply")
                if self.on_reply:
                    self.on_reply(name, frame)

        async def write() -> None:
            while True:
                for frame in await seat.outbox.get():
                    await link.send(frame)

        log.info("player joined", extra={"site": name})
        try:
            await until_first(read(), write())
        except MalformedError as error:
            seat.fault = str(error)
            raise
        finally:
            seat.left, seat.outbox = time.monotonic(), asyncio.Queue()
            self.changed.set()
            log.info("player left", extra={"site": name})

    def _check(self, hello: pb.Hello) -> None:
        if hello.protocol != limits.PROTOCOL:
            raise InputError(
                f"the player speaks protocol version {hello.protocol}, "
                f"and the center version {limits.PROTOCOL}"
            )
        name = check_name(hello.name)
        require(0 <= hello.noise < 0.5, "the noise rate is out of range")
        if name in self.seats and self.seats[name].left is None:
            raise NameTakenError(f"a player named {name} is connected already")
        if len(self.seats) >= limits.SITES and len(self.present()) >= limits.SITES:
            raise InputError(f"the center takes at most {limits.SITES} players")

    def _seat(self, hello: pb.Hello) -> Seat:
        self._check(hello)  # again, as another may have come in meanwhile
        if hello.name not in self.seats and len(self.seats) >= limits.SITES:
            del self.seats[next(name for name, seat in self.seats.items() if seat.left)]
        self.seats[hello.name] = Seat(hello)
        self.changed.set()
        return self.seats[hello.name]
