"""Measures the peers, in an environment of their own and with no way out to a network."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from benchmarks.bench.figures import LINK, Cost, Empty, mean_gap, site_memory
from benchmarks.bench.processes import ROOT, Processes, free_port
from benchmarks.bench.tables import Encoded
from benchmarks.peers.plan import Plan
from benchmarks.proxy import Proxy
from copac.common.errors import CopacError

PINS = ROOT / "benchmarks" / "peers" / "requirements.txt"
ENVIRONMENT = ROOT / ".build" / "peers"
PYTHON = ENVIRONMENT / "bin" / "python"
QUIET_FLOWER = (
    "FLWR_TELEMETRY_ENABLED=0",
    "FLWR_DISABLE_UPDATE_CHECK=1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1",
)


def install() -> None:
    installed = ENVIRONMENT / PINS.name
    if installed.exists() and installed.read_text() == PINS.read_text():
        return
    print(f"Installing the peers in {ENVIRONMENT}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", "--clear", ENVIRONMENT], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "-q", "--no-deps", "-r", PINS], check=True)
    shutil.copy(PINS, installed)


def isolated(*command: str) -> list[str]:
    """The command, in a new network namespace that has only loopback. It needs no root."""
    if not (shutil.which("unshare") and shutil.which("ip")):
        raise CopacError(
            "the benchmark needs Linux, with `unshare` (util-linux) and `ip` (iproute2)"
        )
    loopback = 'ip link set lo up && exec "$@"'
    return ["unshare", "--map-root-user", "--net", "sh", "-c", loopback, "sh", *command]


def check_isolated() -> None:
    """XGBoost's server binds every address, and Flower reports usage unless told not to."""
    others = [name for name, card in psutil.net_if_stats().items() if card.isup and name != "lo"]
    if others:
        raise CopacError(
            f"the peers run only where loopback is the one network, not by {others[0]}"
        )


@dataclass(frozen=True)
class Peer:
    tables: Encoded
    program: str
    server: str | None  # this and the next are roles in the program
    site: str
    bins: int = 256

    def cost(self, folder: Path) -> Cost:
        port = free_port()
        with Proxy(port) as proxy, Processes(folder, weigh=True) as run:
            self._job(run, port, proxy.port)
        with Processes(folder) as scoring:
            self._start(scoring, "score", "xgboost", "score")
            scoring.wait(["score"])
        return Cost(
            error=float(scoring.log("score").read_text().split()[-1]),
            bytes_up=proxy.up,
            bytes_down=proxy.down,
            rows_sent=self.tables.rows if self.site == "rows_site" else 0,
            site_memory=site_memory(run.peaks),
            center_memory=run.peaks.get("center"),
        )

    def seconds(self, folder: Path) -> float:
        port = free_port()
        with Processes(folder) as run:
            return self._job(run, port, port)

    def linked(self, folder: Path) -> float:
        port = free_port()
        with Proxy(port, **LINK) as proxy, Processes(folder) as run:
            return self._job(run, port, proxy.port)

    def empty(self, folder: Path, weigh: bool) -> Empty:
        port = free_port()
        with Processes(folder, weigh) as run:
            self._job(run, port, port)
        step = mean_gap((folder / "starts").read_text())
        return Empty(step, site_memory(run.peaks) if weigh else 0)

    def _job(self, run: Processes, listen: int, dial: int) -> float:
        check_isolated()
        tables, out = self.tables, str(run.folder)
        threads = max(1, len(os.sched_getaffinity(0)) // tables.sites)
        plan = Plan(
            str(tables.folder), out, tables.sites, tables.classes, listen, dial, threads, self.bins
        )
        (run.folder / "plan.json").write_text(json.dumps(asdict(plan)))
        if self.server:
            self._start(run, "center", self.program, self.server)
        awaited = [f"site{rank}" for rank in range(tables.sites)]
        for rank, name in enumerate(awaited):
            self._start(run, name, self.program, self.site, rank)
        # Flower's result is at its server. XGBoost's is at the sites, and its server never ends.
        return run.wait(["center"] if self.program == "flower" else awaited)

    def _start(self, run: Processes, name: str, program: str, *role: object) -> None:
        module, plan = f"benchmarks.peers.run_{program}", run.folder / "plan.json"
        run.start(name, "env", *QUIET_FLOWER, PYTHON, "-m", module, plan, *role)
