"""docker-compose.yml on a real engine, under a project name and ports of its own."""

import io
import json
import os
import secrets
import shutil
import subprocess
import tarfile
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import docker
import pytest

from tests.network import unavailable
from tests.processes import MANY_JOBS, free_port, until

pytestmark = pytest.mark.system

ROOT = Path(__file__).parents[2]
DEBIAN = "/usr/bin/docker-compose"
SITES = ("east", "north", "south", "west")


class Cluster:
    def __init__(self, engine, program):
        self.engine, self.program = engine, program
        self.project = f"copac-test-{secrets.token_hex(4)}"
        self.files = ["--file", "docker-compose.yml"]
        self.ports = {"COPAC_PORT": str(free_port()), "COPAC_HTTP_PORT": str(free_port())}

    def compose(self, *arguments, check=True):
        done = subprocess.run(
            [*self.program, "--project-name", self.project, *map(str, [*self.files, *arguments])],
            cwd=ROOT,
            env=os.environ | self.ports | {"COPAC_PRIVACY_LIMIT": str(MANY_JOBS)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def operator(self, *arguments):
        return self.compose("run", "--rm", "operator", *arguments).stdout

    def __getitem__(self, service):
        separator = "_" if self.program == [DEBIAN] else "-"
        return self.engine.containers.get(separator.join([self.project, service, "1"]))

    def read(self, service, path):
        chunks, _ = self[service].get_archive(path)
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            return archive.extractfile(archive.next()).read()

    def healthy(self, *services):
        return all(self[service].health == "healthy" for service in services)


@contextmanager
def brought_up(*program):
    try:
        engine = docker.from_env()
    except docker.errors.DockerException as error:
        unavailable(f"needs a container engine: {error}")
    cluster = Cluster(engine, list(program))
    # Under Podman the image is built beforehand, as Compose's builder needs Docker.
    if "Podman" not in json.dumps(engine.version()):
        cluster.compose("build")
    try:
        cluster.compose("up", "--no-build", "--detach")
        until(lambda: cluster["job"].status == "exited", 600)
        yield cluster
    finally:
        print(cluster.compose("logs", "--tail", 30, check=False).stdout)
        cluster.compose("down", "--volumes", "--remove-orphans")


@pytest.fixture(scope="module")
def cluster():
    standalone = shutil.which("docker-compose") not in (None, DEBIAN)
    with brought_up(*(["docker-compose"] if standalone else ["docker", "compose"])) as cluster:
        yield cluster


@pytest.fixture
def status(cluster, cli, tmp_path):
    """Asks from the host, with the operator's kit fetched as the guide says."""
    (tmp_path / "kit").mkdir()
    cluster.compose("cp", "job:/kit/.", tmp_path / "kit")
    options = "--center", f"127.0.0.1:{cluster.ports['COPAC_PORT']}", "--certs", tmp_path / "kit"

    def ask(*job):
        done = cli("status", *options, "--json", *job)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return ask


def test_up_runs_a_job_and_leaves_its_report(cluster, status, tmp_path):
    assert cluster["job"].attrs["State"]["ExitCode"] == 0
    cluster.compose("cp", "job:/out/.", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert sorted(report["sites"]) == list(SITES)
    assert all(0 < site["error_bound"] < 0.3 for site in report["sites"].values())
    assert report["totals"]["rows_sent"] == 0
    assert b"<html" in (tmp_path / "report.html").read_bytes()
    assert status(report["job"])["jobs"][0]["state"] == "done"
    assert [player["name"] for player in status()["players"] if player["connected"]] == list(SITES)
    assert report["job"] in cluster.operator("status")
    until(lambda: cluster.healthy("center", *SITES))
    assert report["privacy"]["level"] == "standard"
    assert report["job"] in cluster.compose("exec", "-T", "north", "copac", "ledger").stdout
    assert cluster.read("north", "/state/shared.json") == (tmp_path / "shared.json").read_bytes()


def test_the_printed_link_opens_the_live_page(cluster):
    link = cluster["center"].logs().decode().split("Live page: ")[1].split()[0]
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    link = link.replace(":7071", f":{cluster.ports['COPAC_HTTP_PORT']}")
    metrics = f"{link.partition('?')[0]}metrics"
    with pytest.raises(urllib.error.HTTPError, match="401"):
        browser.open(metrics)
    assert b"<title>copac" in browser.open(link).read()
    assert b'copac_site_connected{site="north"} 1.0' in browser.open(metrics).read()


def test_each_container_holds_only_what_is_its_own(cluster):
    for service in ("center", *SITES):
        container = cluster[service]
        volumes = {m["Name"] for m in container.attrs["Mounts"] if m["Type"] == "volume"}
        assert volumes and all(v.startswith(f"{cluster.project}_{service}-") for v in volumes)
        assert container.exec_run("id -u").output == b"10001\n"
        assert container.exec_run("find /kit /state -perm /077").output == b""
        assert container.attrs["HostConfig"]["RestartPolicy"]["Name"] == "unless-stopped"
        published = [port["HostIp"] for ports in container.ports.values() for port in ports or ()]
        assert published == ["127.0.0.1"] * 2 * (service == "center")
    assert b"Uid:\t10001" in cluster["certs"].exec_run("cat /proc/1/status").output


def test_a_job_outlives_the_centers_container(cluster):
    def models(job):
        return [cluster.read(site, f"/state/models/{job}.json") for site in SITES]

    def asked(job):
        """How many questions a site has met, by its audit log."""
        lines = cluster["west"].exec_run(f"cat /state/audit/{job}.jsonl")
        return 0 if lines.exit_code else lines.output.count(b"\n")

    def submit():
        lasting = "--strategy", "centralized", "--model", "trees", "--steps", 100
        return cluster.operator("run", "--sites", 4, *lasting, "--detach").strip()

    undisturbed = submit()
    cluster.operator("watch", undisturbed)
    cluster.compose("stop", "west")  # so that the job cannot start before it is watched
    job = submit()
    cluster["west"].start()
    until(lambda: asked(job) > 5)
    cluster["center"].kill()
    until(lambda: cluster["center"].status == "exited")
    assert asked(job) < asked(undisturbed), "the job ended before the center was killed"
    cluster["center"].start()
    cluster.operator("watch", job)
    assert models(job) == models(undisturbed)


def test_a_revoked_site_stays_out_until_it_gets_a_new_kit(cluster, status):
    def connected():
        return {player["name"] for player in status()["players"] if player["connected"]}

    cluster.compose("run", "--rm", "certs", "revoke", "/kits", "east")
    until(lambda: b"has been revoked" in cluster["east"].logs())
    cluster.compose("restart", "certs")
    until(lambda: cluster.healthy("certs"))
    assert connected() == set(SITES) - {"east"}
    cluster.compose("run", "--rm", "certs", "issue", "/kits", "east")
    until(lambda: connected() == set(SITES), 120)


def test_the_guides_override_mounts_files_and_adds_a_player(cluster, clinics, tmp_path):
    for site in ("north", "central"):
        (tmp_path / site).mkdir()
        shutil.copy(clinics["west"], tmp_path / site / "patients.csv")
    example = (ROOT / "docs" / "deployment.md").read_text().split("```yaml\n")[1].split("```")[0]
    (tmp_path / "override.yml").write_text(example.replace("./tables", str(tmp_path)))
    cluster.files += ["--file", tmp_path / "override.yml"]
    cluster.compose("up", "--no-build", "--detach")
    until(lambda: cluster["job"].status == "exited", 600)
    sites = json.loads(cluster.read("job", "/out/report.json"))["sites"]
    assert sorted(sites) == ["central", *SITES]
    assert sites["north"]["rows"] == sites["central"]["rows"] == sites["west"]["rows"]


def test_containers_stop_cleanly(cluster):
    cluster.compose("stop")
    for service in ("certs", "center", *SITES):
        assert cluster[service].attrs["State"]["ExitCode"] == 0, service


def test_debians_docker_compose_runs_the_job_too():
    if not Path(DEBIAN).exists():
        unavailable("needs the docker-compose package")
    with brought_up(DEBIAN) as cluster:
        assert cluster["job"].attrs["State"]["ExitCode"] == 0
        report = json.loads(cluster.read("job", "/out/report.json"))
        assert sorted(report["sites"]) == list(SITES)
        assert report["job"] in cluster.operator("status")
