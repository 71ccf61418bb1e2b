"""The metrics interceptor: it gives each player's stream a serializer that counts."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from copac.center.runtime.meter import Meter, Tap

PLAY = "/copac.v1.Center/Play"


class MeterInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        if handler_call_details.method != PLAY:
            return handler
        tap = Tap(self._meter)
        return grpc.stream_stream_rpc_method_handler(
            handler.stream_stream, tap.deserialize, tap.serialize
        )
