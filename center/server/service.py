"""The center's gRPC service."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import DecodeError

from copac.center.runtime.center import Center, QueueFullError, UnknownJobError
from copac.center.runtime.roster import NameTakenError
from copac.common import pb
from copac.common.errors import CopacError, InputError, MalformedError
from copac.common.net.link import FrameLink
from copac.common.wire.center_pb2_grpc import CenterServicer

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

# The first type that fits an error gives its code, so a subclass comes before its base.
CODES: dict[type[Exception], grpc.StatusCode] = {
    UnknownJobError: grpc.StatusCode.NOT_FOUND,
    NameTakenError: grpc.StatusCode.ALREADY_EXISTS,
    QueueFullError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    MalformedError: grpc.StatusCode.INVALID_ARGUMENT,
    DecodeError: grpc.StatusCode.INVALID_ARGUMENT,
    TimeoutError: grpc.StatusCode.DEADLINE_EXCEEDED,
    CopacError: grpc.StatusCode.ABORTED,
}


@asynccontextmanager
async def explained(context: Context) -> AsyncIterator[None]:
    """Aborts the call on an expected exception, with its gRPC status code and message."""
    try:
        yield
    except tuple(CODES) as error:
        code = next(code for kind, code in CODES.items() if isinstance(error, kind))
        await context.abort(code, str(error))


class Service(CenterServicer):
    """Passes each RPC to the center, and turns its errors into status codes."""

    def __init__(self, center: Center) -> None:
        self._center = center

    async def Play(self, request_iterator: AsyncIterator[pb.Frame], context: Context) -> None:  # type: ignore[override]
        async with explained(context):
            await self._center.roster.serve(FrameLink(request_iterator, context.write))

    async def Submit(self, request: pb.SubmitRequest, context: Context) -> pb.SubmitResponse:
        async with explained(context):
            return pb.SubmitResponse(job=self._center.submit(request))

    async def Status(self, request: pb.StatusRequest, context: Context) -> pb.StatusResponse:
        async with explained(context):
            return self._center.status(request.job)

    async def Cancel(self, request: pb.CancelRequest, context: Context) -> pb.CancelResponse:
        async with explained(context):
            return pb.CancelResponse(status=await self._center.cancel(request.job))

    async def Watch(
        self, request: pb.WatchRequest, context: Context
    ) -> AsyncIterator[pb.WatchResponse]:
        async with explained(context):
            async for update in self._center.watch(request.job):
                yield update

    async def Subscribe(
        self, request: pb.SubscribeRequest, context: Context
    ) -> AsyncIterator[pb.SubscribeResponse]:
        async with explained(context):
            async for entry in self._center.subscribe(request.job, request.cursor):
                yield pb.SubscribeResponse(entry=entry)
