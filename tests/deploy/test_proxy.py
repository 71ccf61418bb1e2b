"""Reaching the center through an HTTP CONNECT proxy."""

import base64
import os

import pytest

from copac.common.errors import InputError
from copac.common.net.proxy import proxy_for
from copac.deploy.certs import Authority
from copac.deploy.client import Operator
from tests.center.test_access import against
from tests.processes import until
from tests.tunnel import tunnel

HOST = "center.invalid"  # only the proxy knows where that is


@pytest.fixture(autouse=True)
def no_other_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def authority(tmp_path):
    return Authority.create(tmp_path / "certs", [HOST, "127.0.0.1"])


@pytest.mark.parametrize(
    ("exempt", "host", "direct"),
    [
        ("", "localhost", True),
        ("", "::1", True),
        ("*", HOST, True),
        ("a, .invalid", HOST, True),
        ("192.0.2.0/24", "192.0.2.10", True),
        ("192.0.2.0/29", "192.0.2.10", False),
        ("ter.invalid", HOST, False),
    ],
)
def test_which_hosts_go_direct(monkeypatch, exempt, host, direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert (proxy_for(host) is None) == direct


@pytest.mark.parametrize(
    ("for_grpc", "for_all", "direct"),
    [(HOST, "", True), (HOST, "other", True), ("other", HOST, False), ("", HOST, True)],
)
def test_no_grpc_proxy_comes_before_no_proxy(monkeypatch, for_grpc, for_all, direct):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_grpc_proxy", for_grpc)
    monkeypatch.setenv("no_proxy", for_all)
    assert (proxy_for(HOST) is None) == direct


@pytest.mark.parametrize("url", ["socks5://u:hidden@a:1", "http://u:hidden@a:b", "http://"])
def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(monkeypatch, url):
    monkeypatch.setenv("https_proxy", url)
    with pytest.raises(InputError, match="https_proxy must be") as caught:
        proxy_for(HOST)
    assert "hidden" not in str(caught.value)


def test_tls_runs_end_to_end_and_faults_are_named(authority, monkeypatch):
    async def scenario(address):
        def status(host):
            return Operator(address.replace("127.0.0.1", host), authority.kit("operator")).status()

        with tunnel(password=base64.b64encode(b"me:p@ss:/").decode()) as proxy:
            monkeypatch.setenv("https_proxy", f"http://me:p%40ss%3A%2F@{proxy.address}")
            await status("127.0.0.1")
            assert proxy.targets == []
            await status(HOST)
            assert proxy.targets == [address.replace("127.0.0.1", HOST)]
            assert proxy.carried[:1] == b"\x16" and b"copac.v1" not in proxy.carried
            with pytest.raises(InputError, match="does not hold that name"):
                await status("other.invalid")
            monkeypatch.setenv("https_proxy", f"http://me:wrong@{proxy.address}")
            with pytest.raises(InputError, match="status 407"):
                await status(HOST)

    against(authority.kit("center"), scenario)


@pytest.mark.slow
def test_a_player_runs_a_job_from_behind_a_proxy(authority, processes, clinics, monkeypatch):
    processes.authority = authority
    authority.issue("west")
    with tunnel() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy.address}")
        processes.center()
        processes.player("west", clinics["west"], via=f"{HOST}:{processes.port}")
        until(processes.connected)
        report = processes.finish(processes.submit(1, strategy="local", model="stump"))
        assert proxy.targets == [f"{HOST}:{processes.port}"]
        assert len(proxy.carried) > report["totals"]["bytes_up"] > 0
