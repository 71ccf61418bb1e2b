"""What the peers' programs share. They run in their own environment, without copac.

Each is started as `python -m benchmarks.peers.run_X PLAN ROLE [RANK]`, where PLAN is a JSON file.
"""

import json
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

TREES = 100
EMPTY_STEPS = 500


@dataclass(frozen=True)
class Plan:
    tables: str  # holds train-RANK.npz and test-RANK.npz
    out: str  # gets model-RANK, for each site
    sites: int
    classes: int
    listen: int  # the server's port
    dial: int  # the same, or that of a proxy in front of it
    threads: int  # for each site, so that together they fill the machine and no more
    bins: int = 256

    def table(self, part: str, rank: int) -> Path:
        return Path(self.tables, f"{part}-{rank}.npz")

    def model(self, rank: int) -> Path:
        return Path(self.out, f"model-{rank}")


def wait_for(port: int, seconds: float = 120) -> None:
    """Dialling too early would cost a peer a second or more of gRPC's backoff."""
    deadline = time.monotonic() + seconds
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing listens on port {port}")
        time.sleep(0.01)


def play(*roles: Callable[..., None]) -> None:
    plan, name, *rank = sys.argv[1:]
    role = {role.__name__: role for role in roles}[name]
    role(Plan(**json.loads(Path(plan).read_text())), *map(int, rank))
