"""Hosts the center of a local job, and follows the job to its end."""

import asyncio
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from threadpoolctl import threadpool_limits

from copac.center.runtime.center import Center
from copac.center.runtime.store import Store
from copac.center.server.listener import listening
from copac.common import pb
from copac.common.net.tasks import until_first
from copac.common.protocol.convert import settings_to_wire
from copac.common.settings.base import JobSettings
from copac.local.kept import Kept
from copac.local.workers import SiteFile, Workers
from copac.reports.site_report import site_report_data
from copac.result import Result, finished

T = TypeVar("T")
OnStatus: TypeAlias = Callable[[pb.JobStatus], None] | None

SOCKET_FOLDER_BYTES = 70  # a socket's whole path may have only about 100


def run_files(
    sites: list[SiteFile],
    sockets: list[socket.socket],
    settings: JobSettings,
    on_status: OnStatus,
    meanwhile: Callable[[], None],
) -> Result:
    """Runs a job over gRPC, with its players in the workers that these sockets lead to.

    It calls `meanwhile` while they read their tables.
    """

    async def job() -> Result:
        with closing(Store()) as store:
            center = Center(store)
            async with (
                private_address(center) as address,
                Workers.holding(sockets, sites, address, settings.privacy) as workers,
            ):
                meanwhile()
                result = await run_to_end(center, settings, len(sites), on_status, workers.watch())
                return with_kept(result, Kept.from_json(await workers.stop()))

    return block_on(job())


def with_kept(result: Result, kept: Kept) -> Result:
    """Adds the sites' models and their own reports to a result, in the order of their names."""
    return replace(
        result,
        model_files=dict(sorted(kept.models.items())),
        site_reports={name: site_report_data(kept.reports[name]) for name in sorted(kept.reports)},
    )


async def run_to_end(
    center: Center,
    settings: JobSettings,
    sites: int,
    on_status: OnStatus,
    *players: Awaitable[None],
) -> Result:
    """Submits a job, and runs the center and the players until it ends."""

    async def follow() -> Result:
        job = center.submit(pb.SubmitRequest(settings=settings_to_wire(settings), sites=sites))
        async for update in center.watch(job):
            if on_status and update.status.state == "running":
                on_status(update.status)
        return finished(update)

    result = await until_first(follow(), center.work(), *players)
    assert result is not None, "only the job can end without an error"
    return result


@asynccontextmanager
async def private_address(center: Center) -> AsyncIterator[str]:
    """Serves the center on a socket, in a folder that no other user of the machine can enter."""
    short = len(os.fsencode(tempfile.gettempdir())) < SOCKET_FOLDER_BYTES
    with tempfile.TemporaryDirectory(prefix="copac-", dir=None if short else "/tmp") as folder:
        address = f"unix:{folder}/center"
        async with listening(center, address):
            yield address


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Runs on a loop and a thread of its own, as the caller's thread may have a loop already."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))
            # gRPC's server stops before its handlers end, and prints each one that is cancelled.
            handlers = asyncio.all_tasks(loop)
            if handlers:
                runner.run(asyncio.wait(handlers, timeout=1))
        return task.result()

    # Sums come out differently with more BLAS threads, and model files must not.
    with threadpool_limits(1), ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run).result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # the loop has just ended by itself
                loop.call_soon_threadsafe(task.cancel)
            raise
