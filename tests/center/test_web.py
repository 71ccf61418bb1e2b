import http.client
import json
import socket
import ssl

import pytest
from prometheus_client.parser import text_string_to_metric_families

from copac.center.server.web import server
from copac.center.server.web.server import serve_http
from copac.common import pb
from copac.common.errors import InputError
from copac.common.net.address import Address
from copac.common.net.credentials import Credentials
from copac.deploy.certs import Authority

NAMES = ["<script>alert(1)</script>", "../x", "=1+1", 'a"} 1\ncopac_forged{b="\\']
STATUS = pb.StatusResponse(
    players=[
        pb.PlayerStatus(name=name, connected=True, rows=n, traffic=pb.Traffic(bytes_up=10 * n))
        for n, name in enumerate(NAMES)
    ],
    jobs=[pb.JobStatus(job="abc", state="running", step=7, totals=pb.Traffic(bytes_down=2**40))],
)
ANY_PORT = Address("127.0.0.1", 0)
BEARER = {"Authorization": "Bearer secret"}
GUARDED = ["/", "/live.js", "/live.css", "/status.json", "/metrics"]


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    authority = Authority.create(tmp_path_factory.mktemp("certs"), ["center.example", "127.0.0.1"])
    return Credentials(authority.kit("center"))


@pytest.fixture(scope="module")
def web(credentials):
    reports = {"a" * 12: "<p>ε</p>"}.get

    def files(job):
        return {"baseline.csv": "ε,1"} if reports(job) else {}

    with serve_http(
        ANY_PORT, lambda: STATUS, lambda: "secret", credentials, reports, files
    ) as address:
        yield address


def get(address, path, headers=(), tls=None):
    if tls:
        connection = http.client.HTTPSConnection(address.host, address.port, context=tls)
    else:
        connection = http.client.HTTPConnection(address.host, address.port)
    connection.request("GET", path, headers=dict(headers))
    with connection.getresponse() as response:
        response.text = response.read().decode()
    return response


def test_health_is_open(web):
    response = get(web, "/healthz")
    assert (response.status, response.text) == (200, "ok\n")


def test_health_fails_when_the_center_is_stuck():
    def stuck():
        raise TimeoutError

    with serve_http(ANY_PORT, stuck, lambda: "secret") as address:
        assert get(address, "/healthz").status == 503
        assert get(address, "/livez").status == 503


@pytest.mark.parametrize("path", GUARDED)
def test_the_rest_needs_the_token(web, path):
    cookie = f"copac-{web.port}"
    for headers in ({}, {"Authorization": "Bearer secre"}, {"Cookie": f"{cookie}=é"}):
        assert get(web, path, headers).status == 401
    assert get(web, f"{path}?token=").status == 401
    for headers in (BEARER, {"Cookie": f"other=1; {cookie}=secret"}):
        response = get(web, path, headers)
        assert response.status == 200
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in response.headers["Content-Security-Policy"]


def test_a_report_needs_the_token_and_may_run_no_script(web):
    assert get(web, f"/reports/{'a' * 12}").status == 401
    response = get(web, f"/reports/{'a' * 12}", BEARER)
    assert (response.status, response.text) == (200, "<p>ε</p>")
    (policy,) = response.headers.get_all("Content-Security-Policy")
    assert policy.startswith("default-src 'none'") and "script" not in policy
    for job in ("b" * 12, "../token", ""):
        assert get(web, f"/reports/{job}", BEARER).status == 404


def test_a_reports_files_need_the_token(web):
    path = f"/reports/{'a' * 12}/baseline.csv"
    assert get(web, path).status == 401
    response = get(web, path, BEARER)
    assert (response.text, response.headers.get_content_type()) == ("ε,1", "text/csv")
    for other in (path.replace("a" * 12, "b" * 12), path.replace("baseline", "survival")):
        assert get(web, other, BEARER).status == 404


def test_an_empty_token_admits_nobody():
    with serve_http(ANY_PORT, lambda: STATUS, lambda: "") as address:
        headers = {"Authorization": "Bearer ", "Cookie": f"copac-{address.port}="}
        assert get(address, "/?token=", headers).status == 401


def test_the_link_leaves_a_cookie_that_scripts_cannot_read(web):
    cookie, *attributes = get(web, "/?token=secret").headers["Set-Cookie"].split("; ")
    assert attributes == ["HttpOnly", "SameSite=Strict"]
    assert get(web, "/status.json", {"Cookie": cookie}).status == 200
    assert "Set-Cookie" not in get(web, "/?token=wrong").headers


@pytest.mark.parametrize(
    "host", ["other.example", "localhost.example:7071", "127.0.0.1.example", ""]
)
def test_a_foreign_host_header_is_refused(web, host):
    for path in (*GUARDED, "/healthz"):
        assert get(web, path, BEARER | {"Host": host}).status == 403


def test_the_centers_own_name_needs_https(web, credentials):
    headers = BEARER | {"Host": "center.example:7071"}
    assert get(web, "/healthz", headers).status == 200
    assert get(web, "/metrics", headers).status == 403
    tls = ssl.create_default_context(cadata=credentials.kit.authority.decode())
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    assert get(web, "/metrics", headers, tls).status == 200


@pytest.mark.parametrize("path", ["/server.py", "/../store.py", "/%2e%2e/store.py", "/live.js/"])
def test_no_path_reaches_another_file(web, path):
    assert get(web, path, BEARER).status == 404


def test_names_stay_text_in_metrics_and_status(web):
    families = text_string_to_metric_families(get(web, "/metrics", BEARER).text)
    samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert [samples["copac_site_bytes_up", name] for name in NAMES] == [0, 10, 20, 30]
    assert samples["copac_jobs", "running"] == 1
    assert samples["copac_job_bytes_down", "abc"] == 2**40
    assert not any("forged" in name for name, *_ in samples)
    status = json.loads(get(web, "/status.json", BEARER).text)
    assert [player["name"] for player in status["players"]] == NAMES
    assert status["jobs"][0]["totals"]["bytes_down"] == 2**40


def test_silent_connections_are_let_go(web, monkeypatch):
    monkeypatch.setattr(server, "IDLE_SECONDS", 0.1)
    with socket.create_connection((web.host, web.port), timeout=10) as silent:
        assert get(web, "/healthz").status == 200
        assert silent.recv(1) == b""


def test_addresses_that_are_refused(web):
    for address, reason in ((Address("0.0.0.0", 0), "needs --certs"), (web, "in use")):
        with pytest.raises(InputError, match=reason), serve_http(address, None, None):
            pass
