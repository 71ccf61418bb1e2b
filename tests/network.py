"""Hosts in network namespaces, with a slow and lossy link between the first and the others."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.processes import until

TOOLS = ("ip", "nft", "vde_switch", "wirefilter")


def unavailable(reason):
    """Skips the test, except in CI, where a skip would pass unnoticed."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class Network(ExitStack):
    def __init__(self, folder, hosts, delay_ms, loss_percent):
        super().__init__()
        if os.geteuid() != 0 or not all(map(shutil.which, TOOLS)):
            unavailable("needs root, iproute2, nftables, vde-switch and vde-wirefilter")
        self.addresses = {host: f"10.77.0.{n}" for n, host in enumerate(hosts, 1)}
        self._link = folder / "link", delay_ms, loss_percent

    def on(self, host):
        """What to put before a command, to run it on a host."""
        return ["ip", "netns", "exec", self._namespace(host)]

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            self._build()
            undo.pop_all()
        return self

    @contextmanager
    def partition(self):
        """Drops every packet on the link, silently."""
        hook = "type filter hook forward priority 0; policy drop;"
        self._run("switch", "nft", f"table bridge cut {{ chain link {{ {hook} }}; }}")
        try:
            yield
        finally:
            self._run("switch", "nft", "delete table bridge cut")

    def _build(self):
        for host in ("switch", *self.addresses):
            subprocess.run(["ip", "netns", "add", self._namespace(host)], check=True)
            self.callback(subprocess.run, ["ip", "netns", "delete", self._namespace(host)])
            self._ip(host, "link set lo up")
        for side in ("near", "far"):
            self._ip("switch", f"link add {side} up type bridge")
            self._ip("switch", f"tuntap add {side}-tap mode tap")
            self._ip("switch", f"link set {side}-tap master {side} up")
        for n, (host, address) in enumerate(self.addresses.items()):
            peer = f"peer name eth0 netns {self._namespace(host)}"
            self._ip("switch", f"link add port{n} type veth {peer}")
            self._ip("switch", f"link set port{n} master {'far' if n else 'near'} up")
            self._ip(host, f"address add {address}/24 dev eth0")
            self._ip(host, "link set eth0 up")

        # wirefilter carries frames between the two taps; netem is not in every kernel.
        folder, delay_ms, loss_percent = self._link
        self._start("vde_switch", "--hub", "--tap", "near-tap", "--sock", folder)
        until((folder / "ctl").exists)
        self._start(
            "wirefilter", "-v", f"{folder}:tap://far-tap", "-d", delay_ms, "-l", loss_percent
        )

    def _start(self, *command):
        # Both programs end when their standard input does.
        process = subprocess.Popen(
            [*self.on("switch"), *map(str, command)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
        )
        self.enter_context(process)
        self.callback(process.kill)

    def _namespace(self, host):
        return f"copac-{os.getpid()}-{host}"

    def _ip(self, host, words):
        self._run(host, "ip", *words.split())

    def _run(self, host, *command):
        subprocess.run([*self.on(host), *command], check=True)
