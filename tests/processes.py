"""Real `copac center` and `copac player` processes on loopback."""

import asyncio
import socket
import subprocess
import sys
import time

from copac.common.errors import CopacError
from copac.common.protocol.convert import plain
from copac.common.settings.jobs import job_settings
from copac.deploy.client import Operator

MANY_JOBS = 20  # the --privacy-limit of a player whose test is about something else


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


class Processes:
    """With an `authority`, they all use mutual TLS."""

    def __init__(self, folder, authority=None):
        self.folder = folder
        self.authority = authority
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.running = {}
        self._commands = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in self.running:
            self.kill(name)
        assert not [name for name in self.running if "unexpected error" in self.log(name)]

    def start(self, name, *arguments, under=()):
        """Starts a copac command; with no arguments, the same one again."""
        if arguments:
            self._commands[name] = [*under, sys.executable, "-m", "copac", *map(str, arguments)]
        with (self.folder / f"{name}.log").open("a") as log:
            self.running[name] = subprocess.Popen(self._commands[name], stdout=log, stderr=log)
        return self.running[name]

    def kill(self, name):
        self.running[name].kill()
        self.running[name].wait()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def center(self, *options):
        state = self.folder / "center"
        options = ("--http", "127.0.0.1:0", *self._certs("center"), *options)
        self.start("center", "center", "--listen", self.address, "--state", state, *options)
        until(self.status)

    def player(self, name, data, *options, label="disease", via=None):
        self.start(
            name,
            *("player", "--center", via or self.address, "--name", name, "--data", data),
            *("--label", label, "--state", self.folder / name, *self._certs(name)),
            *("--privacy-limit", MANY_JOBS, *options),  # of two limits, the later one counts
        )

    def operator(self):
        return Operator(self.address, self.authority and self.authority.kit("operator"))

    def _certs(self, name):
        return ("--certs", self.authority.kit(name)) if self.authority else ()

    def status(self, job=""):
        """None while the center is away."""
        try:
            return plain(asyncio.run(self.operator().status(job)))
        except CopacError:
            return None

    def job(self, job):
        return until(lambda: self.status(job))["jobs"][0]

    def connected(self):
        return {player["name"] for player in until(self.status)["players"] if player["connected"]}

    def submit(self, sites, **settings):
        """Submits a job for a number of sites, or a list of them."""
        until(self.status)
        chosen = {"sites" if isinstance(sites, int) else "names": sites}
        return asyncio.run(self.operator().submit(job_settings(**settings), **chosen))

    def finish(self, job):
        """The job's report."""
        from copac.result import finished

        until(self.status)
        return finished(asyncio.run(self.operator().follow(job, lambda status: None))).report

    def models(self, job, names):
        return {n: (self.folder / n / "models" / f"{job}.json").read_text() for n in names}
