"""One center with many players, and with many jobs in a row.

python -m benchmarks.scale [--real]

Two thousand real players need far more processor time than their center. So without `--real`, each
player that computes has many `Echo`s, which have names and connections of their own.
"""

import asyncio
import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil

from copac.common import limits, pb
from copac.common.net.channels import dial
from copac.common.net.tasks import until_first
from copac.common.protocol.envelope import unwrap
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.deploy.client import Operator
from copac.player.privacy.masks import Masks
from copac.player.privacy.policy import Policy
from copac.player.runtime.connection import stay_connected
from copac.player.runtime.player import Player
from copac.player.runtime.state import State
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource
from copac.result import finished

PROCESSES = 2
ROWS, COLUMNS = 100, 5
ECHOES = 50  # sites that repeat one player's answers


def many_players(sites: int, settings: TrainSettings, echoes: bool = False) -> dict[str, float]:
    with cluster(sites, echoes) as (center, operator):
        seen: dict[int, float] = {}  # the center's CPU time at each step of the first round
        waits: list[float] = []
        cpu_waits: list[float] = []  # the center's CPU time during each, which other load spares

        def note(status: pb.JobStatus) -> None:
            if status.round == 1 and status.step:
                seen.setdefault(status.step, cpu_seconds(center))

        async def keep_asking() -> pb.WatchResponse:
            while True:
                asked, cpu_before = time.monotonic(), cpu_seconds(center)
                await operator.status()
                waits.append(time.monotonic() - asked)
                cpu_waits.append(cpu_seconds(center) - cpu_before)
                await asyncio.sleep(0.25)

        async def job() -> None:
            job = await operator.submit(settings, sites)
            ends.append(await until_first(operator.follow(job, note), keep_asking()))

        ends: list[pb.WatchResponse] = []
        while sum(player.connected for player in asyncio.run(operator.status()).players) < sites:
            time.sleep(1)
        joined = cpu_seconds(center)
        asyncio.run(job())
        report = finished(ends[0]).report
        first, last = min(seen), max(seen)
        return {
            "sites with a model": sum(not site["lost"] for site in report["sites"].values()),
            "center's CPU a step, s": (seen[last] - seen[first]) / max(last - first, 1),
            "center's CPU until all have joined, s": joined,
            "center's CPU in all, s": cpu_seconds(center),
            "slowest Status, s": max(waits),
            "center's most CPU during one Status, s": max(cpu_waits),
            "center's peak, MB": peak_megabytes(center),
        }


def many_jobs(count: int = 200) -> dict[str, float]:
    with cluster(4) as (center, operator):
        memory = {}
        for number in range(1, count + 1):
            job = asyncio.run(
                operator.submit(TrainSettings(model="trees", steps=5, seed=number), 4)
            )
            finished(asyncio.run(operator.follow(job, lambda status: None)))
            if number % (count // 4) == 0:
                memory[f"MB after {number} jobs"] = psutil.Process(center).memory_info().rss / 1e6
        return memory


@contextmanager
def cluster(sites: int, echoes: bool = False) -> Iterator[tuple[int, Operator]]:
    """The center's process id, and its operator."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(*arguments: object) -> subprocess.Popen[str]:
            command = [sys.executable, "-m", *map(str, arguments)]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        log = stack.enter_context((folder / "log").open("w"))
        free = "127.0.0.1:0"
        center = start("copac", "center", "--listen", free, "--http", free, "--state", folder / "c")
        assert center.stdout
        address = center.stdout.readline().split()[-1]
        for first in range(PROCESSES):
            start("benchmarks.scale", address, first, sites, int(echoes))
        yield center.pid, Operator(address)


def cpu_seconds(pid: int) -> float:
    return float(sum(psutil.Process(pid).cpu_times()[:2]))


def peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def host_players(address: str, first: int, sites: int, echoes: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    numbers = range(first, sites, PROCESSES)
    if echoes:
        # Copies of a mask would not cancel. The center cannot tell, and its work is the same.
        patch.object(Masks, "mask", lambda _, count, history: np.zeros(count, np.uint64)).start()
        players = [
            echo
            for start in range(0, len(numbers), ECHOES)
            for echo in Echo.group(numbers[start : start + ECHOES])
        ]
    else:
        players = [small_site(number) for number in numbers]
    connect = partial(dial, address)
    asyncio.run(until_first(*(stay_connected(player, connect, math.inf) for player in players)))


def small_site(number: int) -> Player:
    x = np.random.default_rng(number).normal(size=(ROWS, COLUMNS))
    frame = pd.DataFrame(x).add_prefix("x").assign(label=x[:, 0] + x[:, 1] ** 2 > 1)
    name, options = f"site{number:04}", SiteOptions()
    source = TableSource(name, load(frame, options), options)
    return Player(name, source, options, State(), policy=Policy(bytes(32), privacy_limit=None))


class Echo(Player):
    """Gives a real player's answers under its own name."""

    def __init__(self, number: int, real: Player, answers: list[pb.Answer]) -> None:
        super().__init__(f"site{number:04}", real.source, real.options, State(), policy=real.policy)
        self._real = real
        self._answers = answers  # to each batch so far
        self._batches = 0

    @classmethod
    def group(cls, numbers: range) -> list[Player]:
        real = small_site(numbers[0])
        answers: list[pb.Answer] = []
        return [cls(number, real, answers) for number in numbers]

    def answer(self, frame: pb.Frame) -> pb.Frame:
        if self._batches == len(self._answers):
            computed = self._real.answer(frame)
            assert computed
            self._answers.append(computed.answer)
        reply = pb.Frame(
            job=frame.job, position=frame.position, answer=self._answers[self._batches]
        )
        self._batches += 1
        key = unwrap(reply.answer.replies[0])
        if isinstance(key, pb.Key) and self.name != self._real.name:
            key.public = self.key
        return reply


if __name__ == "__main__":
    if len(sys.argv) > 2:
        host_players(sys.argv[1], *map(int, sys.argv[2:]))
    else:
        for sites in (100, limits.SITES):
            measured = many_players(sites, TrainSettings(), echoes="--real" not in sys.argv)
            print(sites, {name: round(value, 3) for name, value in measured.items()})
        print({name: round(value, 1) for name, value in many_jobs().items()})
