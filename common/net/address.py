"""Parses the HOST:PORT address that a center listens on or is reached at."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Self

from copac.common.errors import InputError

HOST_NAME = r"[\w-]{1,63}(?:\.[\w-]{1,63})*"
ADDRESS = rf"(?:(?P<name>{HOST_NAME})|\[(?P<ipv6>[\da-fA-F:]+)\]):(?P<port>[0-9]{{1,5}})"


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parses HOST:PORT strictly: gRPC reads looser forms as a resolver or a host list."""
        match = re.fullmatch(ADDRESS, text, re.ASCII)
        if not match or int(match["port"]) > 65535:
            raise InputError(f"an address is HOST:PORT, such as 127.0.0.1:7070, not {text!r}")
        return cls(match["name"] or match["ipv6"], int(match["port"]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    """Whether the host is a loopback IP or localhost; other names may resolve elsewhere later."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
