"""Starts and supervises the player processes of `copac train`.

One process imports the player's code, and then forks into a worker for each core. Each worker
reads its sites from a socket, as one line of JSON. When that input ends, which it also does if the
center's process is killed, it answers with what its sites kept, and exits. If it cannot read a
table, it answers with the message instead.
"""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from copac.common.errors import CopacError, InputError
from copac.common.settings.site import SiteOptions

MOST_WORKERS = 16
# What it imports and learns is many small objects in few cycles, so garbage is seldom sought.
PROGRAM = "import gc; gc.set_threshold(100_000); from copac.local.worker import main; main()"


@dataclass(frozen=True)
class SiteFile:
    name: str
    path: str = field(repr=False)  # or a database's URL, which may hold a password
    options: SiteOptions


@contextmanager
def start_workers(sites: int) -> Iterator[list[socket.socket]]:
    """Starts the workers for so many sites, and gives a socket to each. Its end kills them."""
    with ExitStack() as stack:
        pairs = [socket.socketpair() for _ in range(min(sites, os.cpu_count() or 1, MOST_WORKERS))]
        ours = [stack.enter_context(near) for near, _ in pairs]
        theirs = [stack.enter_context(far) for _, far in pairs]
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", PROGRAM, *(str(far.fileno()) for far in theirs)],
            stdin=subprocess.DEVNULL,
            pass_fds=[far.fileno() for far in theirs],
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C goes to this process, which stops them
        )
        stack.callback(kill_group, process)
        for far in theirs:
            far.close()
        yield ours


def kill_group(leader: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses once all have exited
        os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()


class Workers:
    """The workers, once they have their sites."""

    def __init__(self) -> None:
        self._writers: list[asyncio.StreamWriter] = []
        self._answers: list[asyncio.Task[dict[str, Any]]] = []

    @classmethod
    @asynccontextmanager
    async def holding(
        cls, sockets: list[socket.socket], sites: list[SiteFile], address: str, privacy: str | None
    ) -> AsyncIterator["Workers"]:
        """Shares the sites among the workers, whose players then dial the center's address."""
        workers = cls()
        with ExitStack() as stack:
            for i, connection in enumerate(sockets):
                reader, writer = await asyncio.open_connection(sock=connection)
                workers._writers.append(stack.enter_context(closing(writer)))
                workers._answers.append(asyncio.create_task(read_answer(reader)))
                share = [asdict(site) for site in sites[i :: len(sockets)]]
                orders = {"address": address, "privacy": privacy, "sites": share}
                writer.write(json.dumps(orders).encode() + b"\n")
            try:
                yield workers
            finally:
                for answer in workers._answers:
                    answer.cancel()
                await asyncio.gather(*workers._answers, return_exceptions=True)

    async def watch(self) -> None:
        """Raises as soon as a worker stops."""
        done, _ = await asyncio.wait(self._answers, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    async def stop(self) -> list[dict[str, Any]]:
        """Tells the workers to stop, and returns what the sites of each kept."""
        for writer in self._writers:
            writer.write_eof()
        return await asyncio.gather(*self._answers)


async def read_answer(reader: asyncio.StreamReader) -> dict[str, Any]:
    """Waits for a worker to exit, and returns what its sites kept or raises its error."""
    try:
        answer: dict[str, Any] = json.loads(await reader.read())
    except (ValueError, ConnectionError):
        raise CopacError("a player's process stopped; it may have run out of memory") from None
    if "error" in answer:
        raise (InputError if answer["bad_input"] else CopacError)(answer["error"])
    return answer
