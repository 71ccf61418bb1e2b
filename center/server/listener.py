"""Puts a center on the network, with gRPC's standard health and reflection services."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from copac.center.runtime.center import Center
from copac.center.server.interceptor import MeterInterceptor
from copac.center.server.service import Service
from copac.common.errors import InputError
from copac.common.net.channels import SERVER_OPTIONS, kit_for
from copac.common.wire.center_pb2_grpc import add_CenterServicer_to_server

SERVICE = "copac.v1.Center"


@asynccontextmanager
async def listening(center: Center, address: str, certs: Path | None = None) -> AsyncIterator[int]:
    """Yields the port."""
    interceptors: list[grpc.aio.ServerInterceptor] = [MeterInterceptor(center.meter)]
    if kit := kit_for(address, certs):
        from copac.center.server.access import Access

        interceptors.insert(0, Access(kit))
    server = grpc.aio.server(interceptors=interceptors, options=SERVER_OPTIONS)
    add_CenterServicer_to_server(Service(center), server)
    checks = health.aio.HealthServicer()
    await checks.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = (SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
    try:
        if kit:
            pair = kit.key, kit.certificate
            tls = grpc.ssl_server_credentials([pair], kit.authority, require_client_auth=True)
            port = server.add_secure_port(address, tls)
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(
            f"cannot listen on {address}: is the port in use, or the address another machine's?"
        ) from None
    await server.start()
    try:
        yield port
    finally:
        await server.stop(None)
