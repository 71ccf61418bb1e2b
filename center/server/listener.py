"""Puts a center on the network, with gRPC's standard health and reflection services."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from copac.center.runtime.center import Center
from copac.center.server.interceptor import MeterInterceptor
from copac.center.server.service import Service
from copac.common.errors import InputError
from copac.common.net.channels import SERVER_OPTIONS, require_loopback
from copac.common.wire.center_pb2_grpc import add_CenterServicer_to_server

if TYPE_CHECKING:
    from copac.common.net.credentials import Credentials

SERVICE = "copac.v1.Center"
HEALTH_SECONDS = 1  # how often the health service checks the kit


@asynccontextmanager
async def listening(
    center: Center, address: str, credentials: "Credentials | None" = None
) -> AsyncIterator[int]:
    """Serves the center over gRPC for the block, and yields the port."""
    interceptors: list[grpc.aio.ServerInterceptor] = [MeterInterceptor(center.meter)]
    if credentials:
        from copac.center.server.access import Access

        interceptors.insert(0, Access(credentials))
    else:
        require_loopback(address)
    server = grpc.aio.server(interceptors=interceptors, options=SERVER_OPTIONS)
    add_CenterServicer_to_server(Service(center), server)
    checks = health.aio.HealthServicer()
    await checks.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = (SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
    try:
        if credentials:
            port = server.add_secure_port(address, _mutual_tls(credentials))
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(
            f"cannot listen on {address}: is the port in use, or the address another machine's?"
        ) from None
    await server.start()
    watch = asyncio.create_task(_keep_health(checks, credentials)) if credentials else None
    try:
        yield port
    finally:
        if watch:
            watch.cancel()
        await server.stop(None)


def _mutual_tls(credentials: "Credentials") -> grpc.ServerCredentials:
    """Serves each new connection with the kit that is current then."""

    def configuration() -> grpc.ServerCertificateConfiguration:
        kit = credentials.kit
        pairs = [(kit.key, kit.certificate)]
        return grpc.ssl_server_certificate_configuration(pairs, kit.authority)

    served = credentials.kit

    def changed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal served
        if credentials.kit is served:
            return None
        served = credentials.kit
        return configuration()

    # None keeps the configuration, as gRPC documents; its type stubs leave that out.
    return grpc.dynamic_ssl_server_credentials(configuration(), changed, True)  # type: ignore[arg-type]


async def _keep_health(checks: health.aio.HealthServicer, credentials: "Credentials") -> None:
    """Reports NOT_SERVING for as long as the center's kit has expired."""
    states = health_pb2.HealthCheckResponse
    last = states.SERVING
    while True:
        state = states.NOT_SERVING if credentials.kit.untimely() else states.SERVING
        if state != last:
            await checks.set("", state)  # the server as a whole
            await checks.set(SERVICE, state)
        last = state
        await asyncio.sleep(HEALTH_SECONDS)
