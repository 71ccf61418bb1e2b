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
        lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
        if self.authorization:
            lines.append(self.authorization)
        try:
            writer.write("\r\n".join(lines).encode() + b"\r\n\r\n")
            status_line = await reader.readline()  # such as "HTTP/1.1 200 OK"
            _, _, after_version = status_line.partition(b" ")
            status = after_version[:3]
            while (await reader.readline()).strip():  # the headers end at an empty line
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
    """Returns the proxy that the environment names for a host. Loopback never has one.

    It reads the variables that gRPC reads, in gRPC's order, and in upper case too.
    """
    variables = getproxies_environment()  # each NAME_proxy that has a value, under NAME
    scheme = next((scheme for scheme in SCHEMES if scheme in variables), None)
    if scheme is None or is_loopback(host):
        return None
    exempt = variables.get("no_grpc") or variables.get("no", "")
    entries = exempt.replace(",", " ").lower().split()
    if any(_covers(entry, host.lower()) for entry in entries):
        return None
    try:
        return _parse(variables[scheme])
    except ValueError:
        # The value is not shown, as it may hold a password.
        raise InputError(
            f"the variable {scheme}_proxy must be http://[USER:PASSWORD@]HOST:PORT"
        ) from None


def _parse(text: str) -> Proxy:
    url = urlsplit(text if "://" in text else f"http://{text}")
    if url.scheme != "http" or not url.hostname:
        raise ValueError("not the address of an HTTP proxy")
    address = Address.parse(str(Address(url.hostname, url.port or 80)))  # parsing checks the host
    if not url.username:
        return Proxy(address, "")
    user = unquote(f"{url.username}:{url.password or ''}").encode()
    return Proxy(address, f"Proxy-Authorization: Basic {base64.b64encode(user).decode()}")


def _covers(entry: str, host: str) -> bool:
    """Whether an entry of no_proxy, which is *, a domain or a network, takes in the host."""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    domain = entry.lstrip("*.")
    return entry == "*" or host == domain or host.endswith(f".{domain}")
