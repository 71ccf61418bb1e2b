"""Puts a center on the network, with gRPC's standard health and reflection services."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from copac.center.center import Center
from copac.center.interceptor import MeterInterceptor
from copac.center.service import Service
from copac.common.channels import SERVER_OPTIONS
from copac.common.errors import InputError
from copac.common.wire.center_pb2_grpc import add_CenterServicer_to_server

SERVICE = "copac.v1.Center"


@asynccontextmanager
async def listening(center: Center, address: str) -> AsyncIterator[int]:
    """Yields the port."""
    server = grpc.aio.server(interceptors=[MeterInterceptor(center.meter)], options=SERVER_OPTIONS)
    add_CenterServicer_to_server(Service(center), server)
    checks = health.aio.HealthServicer()
    await checks.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = (SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(f"cannot listen on {address}: is the port in use?") from None
    await server.start()
    try:
        yield port
    finally:
        await server.stop(None)
