"""The players that are connected, and those that were."""

import asyncio
import logging
import time
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version

from copac.common import limits, pb
from copac.common.errors import CopacError, InputError, MalformedError, require
from copac.common.net.link import FrameLink
from copac.common.net.tasks import until_first
from copac.common.settings.site import check_name

log = logging.getLogger(__name__)

HELLO_SECONDS = 30  # how long a new stream may stay silent
SENDING = 128  # frames that are on their way at once, which bounds memory and each turn of the loop


class NameTakenError(CopacError):
    """Another stream holds the player's name. That may pass, as the stream could be dead."""


@dataclass(eq=False)
class Connection:
    """One connection of one player."""

    hello: pb.Hello
    outbox: asyncio.Queue[Iterable[pb.Frame]] = field(default_factory=asyncio.Queue)
    jobs: set[str] = field(default_factory=set)  # whose blackboards it has caught up with
    left: float | None = None  # when it ended, on the monotonic clock
    fault: str | None = None  # how the player broke the protocol
    since: float = field(default_factory=time.time)  # when it began, or ended
    duplicate_time: float | None = None  # when a second player last came under its name

    def refresh(self, hello: pb.Hello) -> None:
        """Takes what the player says of itself at the start of a job."""
        require(hello.name == self.hello.name, "it changed its name")
        check_hello(hello)
        self.hello = hello

    def close(self) -> None:
        """Records that the player has left, and frees the frames that it was not sent."""
        self.left = time.monotonic()
        self.since = time.time()
        self.duplicate_time = None
        self.outbox = asyncio.Queue()


def check_hello(hello: pb.Hello) -> None:
    """Refuses a hello of another protocol version, or with a value out of range."""
    if hello.protocol != limits.PROTOCOL:
        raise InputError(
            f"the player speaks protocol version {hello.protocol}, "
            f"and the center version {limits.PROTOCOL}: "
            f"install copac {version('copac')}, which the center runs"
        )
    check_name(hello.name)
    require(0 <= hello.noise < 0.5, "the noise rate is out of range")
    require(hello.starts < 2**63, "the count of starts is out of range")


class Roster:
    """Holds each player's connection, and passes its frames to the job that they are for.

    `unfinished` holds the ids of the jobs that have not ended, `starts` returns a site's count of
    starts in its last job, and `on_join` is told of each player that joins.
    """

    def __init__(
        self,
        unfinished: Container[str],
        starts: Callable[[str], int],
        on_join: Callable[[pb.Hello], None],
    ) -> None:
        self._unfinished = unfinished
        self._starts = starts
        self._on_join = on_join
        self._sending = asyncio.Semaphore(SENDING)
        self.connections: dict[str, Connection] = {}
        self.changed = asyncio.Event()  # set to wake the scheduler
        self.listeners: dict[str, Callable[[str, pb.Frame], None]] = {}  # for each job's answers

    def present(self) -> dict[str, pb.Hello]:
        """Returns the hellos of the connected players, in name order."""
        return {
            name: connection.hello
            for name, connection in sorted(self.connections.items())
            if connection.left is None
        }

    def dismiss(self, job: str, sites: Iterable[str]) -> None:
        """Tells sites that a job is over for them."""
        for site in sites:
            connection = self.connections.get(site)
            if connection and not connection.left:
                connection.outbox.put_nowait([pb.Frame(job=job, dismiss=pb.Dismiss())])

    async def serve(self, link: FrameLink) -> None:
        """Carries one player's stream until it ends."""
        frames = link.frames()
        async with asyncio.timeout(HELLO_SECONDS):
            first = await anext(frames, None)
        if first is None:
            return
        self._check(first.hello)
        # Welcomed before it is listed, so that a job which starts with it never counts this.
        jobs = [job for job in first.hello.cursors if job in self._unfinished]
        starts = self._starts(first.hello.name)
        welcome = pb.Welcome(protocol=limits.PROTOCOL, jobs=jobs, starts=starts)
        await link.send(pb.Frame(welcome=welcome))
        connection = self._connect(first.hello)
        name = connection.hello.name

        async def read() -> None:
            async for frame in frames:
                is_reply = frame.WhichOneof("body") in ("answer", "consent")
                require(is_reply, "it sent something other than a reply")
                if listener := self.listeners.get(frame.job):
                    listener(name, frame)

        async def write() -> None:
            while True:
                frames_due = iter(await connection.outbox.get())
                while await self._send_next(link, frames_due):
                    pass

        log.info("player joined", extra={"site": name})
        try:
            await until_first(read(), write())
        except MalformedError as error:
            connection.fault = str(error)
            raise
        finally:
            connection.close()
            self.changed.set()
            log.info("player left", extra={"site": name})

    async def _send_next(self, link: FrameLink, frames: Iterator[pb.Frame]) -> bool:
        """Makes and sends the next frame in its turn, and returns whether there was one."""
        async with self._sending:
            frame = next(frames, None)
            if frame is not None:
                await link.send(frame)
            return frame is not None

    def _check(self, hello: pb.Hello) -> None:
        """Refuses a player whose hello is bad, whose name is taken, or who finds no room."""
        check_hello(hello)
        name = hello.name
        holder = self.connections.get(name)
        if holder and holder.left is None:
            if holder.duplicate_time is None:
                log.warning("second player refused", extra={"site": name, "rows": hello.rows})
            holder.duplicate_time = time.time()
            raise NameTakenError(f"a player named {name} is connected already")
        if len(self.connections) >= limits.SITES and len(self.present()) >= limits.SITES:
            raise InputError(f"the center takes at most {limits.SITES} players")

    def _connect(self, hello: pb.Hello) -> Connection:
        self._check(hello)  # again, as another may have come in meanwhile
        if hello.name not in self.connections and len(self.connections) >= limits.SITES:
            absent = next(name for name, connection in self.connections.items() if connection.left)
            del self.connections[absent]
        self.connections[hello.name] = Connection(hello)
        self._on_join(hello)
        self.changed.set()
        return self.connections[hello.name]
