"""A center and four players on hosts of their own, over a bad network."""

import json
import subprocess
import sys
import time

import pytest

from copac.deploy.certs import Authority
from tests.network import Network
from tests.processes import Processes, until

pytestmark = pytest.mark.system

ECHO = """
import socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind((sys.argv[1], 7))
print(flush=True)
while True:
    server.sendto(*server.recvfrom(64))
"""
# Prints the round trip of each of 1,000 datagrams that comes back. The link can lose the ARP
# exchange too, which holds every datagram for a second, so a greeting must come back first.
PROBE = """
import contextlib, socket, sys, time
def connected():
    client = socket.socket(type=socket.SOCK_DGRAM)
    client.connect((sys.argv[1], 7))
    client.settimeout(0.5)
    return client
for _ in range(60):
    with connected() as greeter, contextlib.suppress(OSError):
        greeter.send(b"hello")
        greeter.recv(64)
        break
client = connected()
for _ in range(10):
    for _ in range(100):
        client.send(repr(time.time()).encode())
    try:
        while sent := float(client.recv(64)):
            print(time.time() - sent)
    except TimeoutError:
        pass
"""


@pytest.fixture
def network(tmp_path, clinics):
    with Network(tmp_path, ["center", *clinics], delay_ms=50, loss_percent=2) as built:
        yield built


def check_the_link_is_as_bad_as_stated(network):
    def script(host, text):
        return [*network.on(host), sys.executable, "-c", text, network.addresses["center"]]

    with subprocess.Popen(script("center", ECHO), stdout=subprocess.PIPE) as echo:
        try:
            echo.stdout.readline()
            trips = list(map(float, subprocess.check_output(script("west", PROBE)).split()))
        finally:
            echo.kill()
    assert min(trips) >= 0.099
    assert 700 < len(trips) < 990  # 960 are expected, with 2% lost each way


def test_delay_loss_and_a_partition_change_no_model(network, clinics, tmp_path, processes):
    check_the_link_is_as_bad_as_stated(network)
    processes.center()
    for name, table in clinics.items():
        processes.player(name, table)
    job = processes.submit(4)
    processes.finish(job)
    on_loopback = processes.models(job, clinics)

    authority = Authority.create(tmp_path / "certs", [network.addresses["center"]])
    address = f"{network.addresses['center']}:7070"
    folder = tmp_path / "hosts"
    folder.mkdir()
    with Processes(folder) as hosts:

        def start(name, host, *arguments):
            return hosts.start(
                name, *arguments, "--certs", authority.kit(name), under=network.on(host)
            )

        start("center", "center", "center", "--listen", address, "--state", folder / "center")
        for name, table in clinics.items():
            authority.issue(name)
            site = "--data", table, "--label", "disease", "--state", folder / name
            start(name, name, "player", "--center", address, *site)
        until(lambda: hosts.log("center").count("player joined") >= 4, 120)
        options = "--center", address, "--sites", 4, "--out", folder / "out"
        run = start("operator", "north", "run", *options)
        audit = folder / "west" / "audit"
        until(lambda: sum(log.read_text().count("\n") for log in audit.iterdir()) > 20, 120)
        with network.partition():
            time.sleep(20)
            assert hosts.log("center").count("player left") >= 4
            assert run.poll() is None
        assert run.wait() == 0, hosts.log("operator")
        report = json.loads((folder / "out" / "report.json").read_text())
        print(report["totals"])
        assert hosts.models(report["job"], clinics) == on_loopback
