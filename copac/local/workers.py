"""Starts and supervises the player processes of `copac train`.

A worker reads its sites from one line of JSON. When its input ends, which it also does if the
parent is killed, it prints what its sites kept, and exits. If it cannot read a table, it prints
the message instead.
"""

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Self

from copac.common.errors import CopacError, InputError
from copac.common.settings.site import SiteOptions
from copac.local.kept import Kept

MOST_WORKERS = 16
BAD_INPUT = 2  # a worker's exit status when a table or an option is at fault
FAILED = 3  # and when something else is, such as a database that is down


@dataclass(frozen=True)
class SiteFile:
    name: str
    path: str = field(repr=False)  # or a database's URL, which may hold a password
    options: SiteOptions


class Workers:
    """Shares the sites among a process for each core, and kills those when its block ends."""

    def __init__(self, sites: list[SiteFile], address: str, privacy: str | None) -> None:
        count = min(len(sites), os.cpu_count() or 1, MOST_WORKERS)
        self._shares = [sites[i::count] for i in range(count)]
        self._orders = {"address": address, "privacy": privacy}
        self._processes: list[Process] = []
        self._outputs: list[asyncio.Task[Kept]] = []

    async def __aenter__(self) -> Self:
        command = [sys.executable, "-P", "-m", "copac.local.worker"]
        for share in self._shares:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=PIPE,
                stdout=PIPE,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C goes to the parent, which stops them
            )
            self._processes.append(process)
            self._outputs.append(asyncio.create_task(read_output(process)))
            config = {**self._orders, "sites": [asdict(site) for site in share]}
            assert process.stdin
            process.stdin.write(json.dumps(config).encode() + b"\n")
        return self

    async def __aexit__(self, *_: object) -> None:
        for process in self._processes:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
        await asyncio.gather(*self._outputs, return_exceptions=True)

    async def watch(self) -> None:
        """Raises as soon as a worker stops."""
        done, _ = await asyncio.wait(self._outputs, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    async def stop(self) -> Kept:
        """Tells the workers to stop, and returns what their sites kept."""
        for process in self._processes:
            assert process.stdin
            process.stdin.close()
        kept = Kept()
        for part in await asyncio.gather(*self._outputs):
            kept.models.update(part.models)
            kept.reports.update(part.reports)
        return kept


async def read_output(process: Process) -> Kept:
    """Waits for a worker to exit, and returns what its sites kept or raises its error."""
    assert process.stdout
    text = await process.stdout.read()
    status = await process.wait()
    if status == BAD_INPUT:
        raise InputError(json.loads(text))
    if status == FAILED:
        raise CopacError(json.loads(text))
    if status != 0:
        raise CopacError(f"a player's process stopped with status {status}")
    return Kept.loads(text)
