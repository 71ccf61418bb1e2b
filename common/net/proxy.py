"""Finds the HTTP proxy that the environment names for a host, and tunnels through it."""

import asyncio
import base64
import ipaddress
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment

from copac.common.errors import InputError
from copac.common.net.address import Address, is_loopback

SCHEMES = ("grpc", "https", "http")  # of the variables SCHEME_proxy, in gRPC's order


@dataclass(frozen=True)
class Proxy:
    address: Address
    authorization: str = field(repr=False)  # a header, or empty

    def options(self) -> list[tuple[str, str]]:
        """Returns gRPC's options. The password goes apart: gRPC drops a proxy with @ in one."""
        options = [("grpc.http_proxy", f"http://{self.address}")]
        if self.authorization:
            options.append(("grpc.http_connect_headers", self.authorization))
        return options

    async def tunnel(self, target: Address) -> asyncio.StreamWriter:
        """Opens a connection to the target with CONNECT."""
        reader, writer = await asyncio.open_connection(self.address.host, self.address.port)
        lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}", self.authorization]
        try:
            writer.write("\r\n".join([*filter(None, lines), "", ""]).encode())
            status = (await reader.readline()).partition(b" ")[2][:3]
            while (await reader.readline()).strip():
                pass
            if status in (b"403", b"407"):
                raise InputError(
                    f"the proxy at {self.address} refuses to connect to {target} "
                    f"(status {status.decode()}): it must allow CONNECT to that port, and "
                    "https_proxy must hold any user and password that it needs"
                )
            if not status.startswith(b"2"):
                raise ConnectionError("the proxy cannot reach the target")
        except BaseException:
            writer.transport.abort()
            raise
        return writer


def proxy_for(host: str) -> Proxy | None:
    """Reads the usual variables, in either case. Loopback never has a proxy."""
    variables = getproxies_environment()
    scheme = next((scheme for scheme in SCHEMES if scheme in variables), None)
    exempt = variables.get("no", "").replace(",", " ").lower().split()
    if not scheme or is_loopback(host) or any(_covers(entry, host.lower()) for entry in exempt):
        return None
    text = variables[scheme]
    with suppress(ValueError):
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme == "http" and url.hostname:
            user = unquote(f"{url.username}:{url.password or ''}").encode()
            header = f"Proxy-Authorization: Basic {base64.b64encode(user).decode()}"
            address = Address.parse(str(Address(url.hostname, url.port or 80)))
            return Proxy(address, header if url.username else "")
    # The value is not shown, as it may hold a password.
    raise InputError(f"the variable {scheme}_proxy must be http://[USER:PASSWORD@]HOST:PORT")


def _covers(entry: str, host: str) -> bool:
    """Whether an entry of no_proxy, which is *, a domain or a network, takes in the host."""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    return entry == "*" or f".{host}".endswith(f".{entry.lstrip('*.')}")
