"""The operator's gRPC client for a center."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import grpc

from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.net.channels import check_handshake, dial
from copac.common.protocol.convert import settings_to_wire
from copac.common.settings.base import JobSettings
from copac.common.wire.center_pb2_grpc import CenterStub

if TYPE_CHECKING:
    from copac.common.wire.center_pb2_grpc import CenterAsyncStub

T = TypeVar("T")

CALL_SECONDS = 20  # the deadline of a call that is not a stream
RETRY_SECONDS = 0.5  # between tries to reach the center
RECONNECT_SECONDS = 600  # how long a center that has answered before may be unreachable
TRANSIENT_FAULTS = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)
INPUT_ERRORS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAUTHENTICATED,
)


def new_job_id() -> str:
    return secrets.token_hex(6)


class Operator:
    """Submits, follows and cancels the jobs of one center."""

    def __init__(self, address: str, certs: Path | None = None) -> None:
        self._address = address
        self._certs = certs
        self._last_reply: float | None = None  # when the center last answered

    async def status(self, job: str = "") -> pb.StatusResponse:
        request = pb.StatusRequest(job=job)
        return await self._call(lambda center: center.Status(request, timeout=CALL_SECONDS))

    async def submit(
        self, settings: JobSettings, sites: int = 0, names: Sequence[str] = (), job: str = ""
    ) -> str:
        """Queues a job for so many sites, or for the named ones, and returns its id."""
        job = job or new_job_id()  # with the id chosen here, a second try cannot queue it twice
        request = pb.SubmitRequest(
            settings=settings_to_wire(settings), sites=sites, names=names, job=job
        )
        await self._call(lambda center: center.Submit(request, timeout=CALL_SECONDS))
        return job

    async def cancel(self, job: str) -> pb.JobStatus:
        request = pb.CancelRequest(job=job)
        reply = await self._call(lambda center: center.Cancel(request, timeout=CALL_SECONDS))
        return reply.status

    async def follow(self, job: str, on_status: Callable[[pb.JobStatus], None]) -> pb.WatchResponse:
        """Streams a job's status until it ends, reconnecting through restarts of the center."""

        async def watch(center: "CenterAsyncStub") -> pb.WatchResponse:
            updates: AsyncIterator[pb.WatchResponse] = aiter(center.Watch(pb.WatchRequest(job=job)))
            async for update in updates:
                self._last_reply = time.monotonic()
                on_status(update.status)
            return update

        return await self._call(watch)

    async def _call(self, call: Callable[["CenterAsyncStub"], Awaitable[T]]) -> T:
        """Makes a call, and tries again for a while if the center has answered before."""
        down_since = None
        while True:
            try:
                async with dial(self._address, self._certs) as channel:
                    reply = await call(CenterStub(channel))
                self._last_reply = time.monotonic()
                return reply
            except grpc.aio.AioRpcError as error:
                if error.code() not in TRANSIENT_FAULTS:
                    kind = InputError if error.code() in INPUT_ERRORS else CopacError
                    raise kind(error.details()) from None
                unreachable = f"cannot reach the center at {self._address}: {error.details()}"
                if self._last_reply is None:
                    if error.code() == grpc.StatusCode.UNAVAILABLE:
                        await check_handshake(self._address, self._certs)  # may raise the cause
                    raise CopacError(unreachable) from None
                if down_since is None or self._last_reply > down_since:  # a new outage
                    down_since = time.monotonic()
                if time.monotonic() - down_since > RECONNECT_SECONDS:
                    raise CopacError(unreachable) from None
            await asyncio.sleep(RETRY_SECONDS)
