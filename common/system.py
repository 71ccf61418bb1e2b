"""What differs on Windows."""

import socket
import sys

from copac.common.errors import InputError

UNIX = sys.platform != "win32" and hasattr(socket, "AF_UNIX")


def require_unix(command: str) -> None:
    """Refuses a command that relies on Unix's signals, locks and file modes."""
    if not UNIX:
        raise InputError(
            f"`copac {command}` does not run on Windows: use it in WSL 2, or in a container from "
            "docker-compose.yml. `copac train` and the other local commands do run here"
        )
