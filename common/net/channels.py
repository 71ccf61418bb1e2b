"""Opens gRPC channels: their options, and mutual TLS for any address that is not loopback."""

import asyncio
import ssl
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from copac.common import limits
from copac.common.errors import InputError
from copac.common.net.address import Address, is_loopback
from copac.common.net.proxy import proxy_for

if TYPE_CHECKING:
    from copac.common.net.kit import Kit

HANDSHAKE_SECONDS = 3

# These find a frozen peer in about ten seconds, and keep an idle connection open through proxies.
KEEPALIVE = [
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS = [
    *KEEPALIVE,
    ("grpc.http2.min_ping_interval_without_data_ms", 2000),
    ("grpc.so_reuseport", 0),  # or two centers would silently share a port
    ("grpc.max_receive_message_length", 10 * limits.SITES**2),  # a job with its distances
]
DIRECT = ("grpc.enable_http_proxy", 0)  # or gRPC would take even loopback through a proxy
CLIENT_OPTIONS = [
    *KEEPALIVE,
    DIRECT,
    ("grpc.use_local_subchannel_pool", 1),  # each player has a connection of its own
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
]


# OpenSSL's codes for a certificate that fails verification.
NOT_YET_VALID = 9
EXPIRED = 10
WRONG_PURPOSE = 26
WRONG_NAME = 62
WRONG_IP = 64
CERT_ERRORS = {
    NOT_YET_VALID: "is not valid yet: check this machine's clock",
    EXPIRED: "has expired: its operator must run `copac certs issue DIR center`",
    WRONG_PURPOSE: "is not a center's",
    WRONG_NAME: "does not hold that name: use one given to `copac certs init --host`",
    WRONG_IP: "does not hold that address: use one given to `copac certs init --host`",
}


def require_loopback(address: str) -> None:
    """Refuses plaintext off loopback. Both ends call this when they have no kit."""
    if not (_is_socket(address) or is_loopback(Address.parse(address).host)):
        raise InputError(
            f"{address} is not on loopback, so plaintext is refused: "
            "give --certs, with a kit from `copac certs`"
        )


def dial(address: str, certs: "Path | Kit | None" = None) -> grpc.aio.Channel:
    """Opens a channel to a center: with mutual TLS given a kit, and else only on loopback."""
    target = address if _is_socket(address) else f"dns:///{Address.parse(address)}"
    kit = _loaded(certs)
    if kit is None:
        require_loopback(address)
        return grpc.aio.insecure_channel(target, options=CLIENT_OPTIONS)
    if kit.identity.role == "center":
        raise InputError(f"{kit.folder} is the center's own kit: give a site's or the operator's")
    if reason := kit.untimely():
        raise InputError(reason)
    options: list[tuple[str, int | str]] = [*CLIENT_OPTIONS]
    proxy = None if _is_socket(address) else proxy_for(Address.parse(address).host)
    if proxy:
        options.remove(DIRECT)
        options += proxy.options()
    credentials = grpc.ssl_channel_credentials(kit.authority, kit.key, kit.certificate)
    return grpc.aio.secure_channel(target, credentials, options=options)


async def check_handshake(address: str, certs: Path | None) -> None:
    """Raises if the two ends disagree about TLS, which gRPC may report as a closed socket."""
    kit = _loaded(certs)
    endpoint = Address.parse(address)
    if kit:
        context = kit.tls
    else:  # only to learn whether the center speaks TLS; nothing is sent
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    try:
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            if proxy := proxy_for(endpoint.host):
                writer = await proxy.tunnel(endpoint)
            else:
                _, writer = await asyncio.open_connection(endpoint.host, endpoint.port)
            await writer.start_tls(context, server_hostname=endpoint.host)
    except ssl.SSLCertVerificationError as error:
        why = CERT_ERRORS.get(error.verify_code, f"is from another authority than the kit {certs}")
        raise InputError(f"the certificate of the center at {address} {why}") from None
    except OSError as error:
        if kit and getattr(error, "reason", "") in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            raise InputError(f"{address} does not speak TLS: has the center no --certs?") from None
        return
    writer.transport.abort()
    if kit is None:
        raise InputError(f"the center at {address} asks for a certificate: give --certs KIT")


def _loaded(certs: "Path | Kit | None") -> "Kit | None":
    if not isinstance(certs, Path):
        return certs
    from copac.common.net.kit import Kit

    return Kit.load(certs)


def _is_socket(address: str) -> bool:
    return address.startswith("unix:/")
