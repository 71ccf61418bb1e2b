"""Where a center listens, or is reached."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Self

from copac.common.errors import InputError

HOST_NAME = r"[\w-]{1,63}(?:\.[\w-]{1,63})*"


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Strict, since gRPC would read a looser form as a resolver or as a list of hosts."""
        found = re.fullmatch(
            rf"(?:({HOST_NAME})|\[([\da-fA-F:]+)\]):([0-9]{{1,5}})", text, re.ASCII
        )
        if not found or int(found[3]) > 65535:
            raise InputError(f"an address is HOST:PORT, such as 127.0.0.1:7070, not {text!r}")
        return cls(found[1] or found[2], int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    """No name but localhost counts: what another resolves to can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
