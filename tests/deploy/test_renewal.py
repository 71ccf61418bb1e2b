"""Kits that near their expiry, are renewed, or run out, under daemons that keep running."""

import shutil
import ssl
import time

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from copac.center.server.web.server import serve_http
from copac.common import pb
from copac.common.net.address import Address
from copac.common.net.channels import dial
from copac.common.net.credentials import Credentials
from copac.common.net.expiry import DAY, Expiries
from copac.common.net.kit import Kit
from copac.deploy.certs import Authority
from tests.center.test_access import against
from tests.center.test_web import ANY_PORT, get
from tests.processes import free_port, until


@pytest.fixture
def authority(tmp_path):
    return Authority.create(tmp_path / "certs", ["127.0.0.1"])


def test_warnings_begin_thirty_days_ahead_and_are_logged_once_a_day(caplog):
    expiries = Expiries()
    expiries.times = {"far": time.time() + 30.1 * DAY, "near": time.time() + 29.9 * DAY}
    for passed in (0, 0, DAY):
        expiries.times["near"] -= passed
        expiries.log()
    assert [(r.holder, r.days_left) for r in caplog.records] == [("near", 29), ("near", 28)]
    assert ["'near' expires on" in warning for warning in expiries.warnings()] == [True]


def test_a_half_copied_kit_or_anothers_is_passed_over(authority, tmp_path):
    folder = shutil.copytree(authority.issue("north"), tmp_path / "site")
    credentials = Credentials(folder)
    first, renewed = credentials.kit, authority.issue("north", renew=True)
    for source, expected in (
        (authority.issue("south") / "key.pem", first),
        (authority.kit("south") / "cert.pem", first),
        (renewed / "cert.pem", first),
        (renewed / "key.pem", Kit.load(renewed)),
    ):
        shutil.copy(source, folder)
        credentials.reload()
        assert credentials.kit.certificate == expected.certificate


@pytest.mark.slow
def test_a_center_whose_certificate_has_expired_is_not_healthy(authority):
    kit = authority.issue("center", days=4 / DAY, renew=True)
    credentials = Credentials(kit)

    async def scenario(address):
        async with dial(address, authority.kit("operator")) as channel:
            watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
            first, second = await watch.read(), await watch.read()
        assert (first.status, second.status) == (first.SERVING, first.NOT_SERVING)

    with serve_http(ANY_PORT, pb.StatusResponse, lambda: "", credentials) as web:
        assert get(web, "/healthz").status == 200
        against(kit, scenario)
        assert get(web, "/livez").status == 200
        response = get(web, "/healthz")
        assert response.status == 503 and "'center' expired" in response.text
        authority.issue("center")
        credentials.reload()
        assert get(web, "/healthz").status == 200


@pytest.mark.slow
def test_both_daemons_outlive_their_first_kits_without_a_restart(
    authority, processes, clinics, cli, tmp_path
):
    processes.authority, web = authority, Address("127.0.0.1", free_port())
    operator = Kit.load(authority.kit("operator"))
    bearer = {"Authorization": f"Bearer {(operator.folder / 'token').read_text()}"}
    trust = ssl.create_default_context(cadata=operator.authority.decode())
    request = authority.kit("west") / "request.pem"
    assert cli("certs", "request", request.parent, "west").returncode == 0
    authority.sign("west", request, days=20 / DAY)
    last = Kit.load(authority.issue("center", days=20 / DAY, renew=True)).identity
    processes.player("west", clinics["west"])
    processes.center("--http", web)
    until(processes.connected)

    assert len(processes.status()["warnings"]) == 2
    gauge = 'copac_certificate_expiry_timestamp_seconds{holder="center"} '
    expiry = get(web, "/metrics", bearer, trust).text.split(gauge)[1].split()[0]
    assert float(expiry) == last.expires.timestamp()
    until(lambda: processes.log("center").count("certificate expiring") == 2)
    assert "certificate expiring" in processes.log("west")

    authority.issue("center", renew=True)
    assert cli("certs", "sign", authority.folder, "west", request, "--renew").returncode == 0
    until(lambda: processes.status()["warnings"] == [])
    until(last.untimely)
    time.sleep(1)
    report = processes.finish(processes.submit(1, strategy="local", model="stump"))
    assert not report["sites"]["west"]["lost"]
    assert get(web, "/healthz", tls=trust).status == 200
    assert [process.poll() for process in processes.running.values()] == [None, None]
    assert "second player" not in processes.log("center")
