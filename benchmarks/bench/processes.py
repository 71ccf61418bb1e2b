"""The processes of one run, with their wall time and peak memory."""

import re
import socket
import subprocess
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from copac.common.errors import CopacError

ROOT = Path(__file__).parents[2]
GLANCE = 0.01


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Processes:
    """Ends what it started. Weighing takes some CPU, so a timed run does without."""

    def __init__(self, folder: Path, weigh: bool = False) -> None:
        self.folder = folder
        self.peaks: dict[str, int] = {}
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._ended = threading.Event()
        self._began = time.perf_counter()
        if weigh:
            threading.Thread(target=self._weigh, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        for process in self._running.values():
            process.kill()
            process.wait()

    def start(self, name: str, *command: object) -> None:
        with self.log(name).open("w") as log:
            words = [str(word) for word in command]
            self._running[name] = subprocess.Popen(words, cwd=ROOT, stdout=log, stderr=log)

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def wait(self, names: Iterable[str]) -> float:
        """The seconds from launch until these have ended. Any process that fails ends the run."""
        awaited = [self._running[name] for name in names]
        while True:
            ended = all(process.poll() is not None for process in awaited)
            for name, process in self._running.items():
                if status := process.poll():
                    said = self.log(name).read_text()[-2000:]
                    raise CopacError(f"{name} ended with status {status}:\n{said}")
            if ended:
                return time.perf_counter() - self._began
            time.sleep(GLANCE)

    def _weigh(self) -> None:
        # getrusage would not do: a child's figure there starts from its parent's size.
        while not self._ended.wait(GLANCE):
            for name, process in list(self._running.items()):
                with suppress(OSError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    if process.returncode is None and (
                        peak := re.search(r"VmHWM:\s*(\d+)", status)
                    ):
                        self.peaks[name] = 1024 * int(peak[1])
