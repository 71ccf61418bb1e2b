"""The Helm charts and their demo, in a real API server and then on a container engine."""

import json
import os
import shutil
import socket
import sqlite3
import ssl
import sys
from contextlib import closing
from http.client import HTTPSConnection
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
import typer.main
import yaml

from copac.center.runtime.store import Store
from copac.cli import app
from copac.deploy.certs import Authority
from tests.charts.api_server import ApiServer
from tests.charts.node import Node
from tests.processes import until

ROOT = Path(__file__).parents[2]
CENTER, SITE = ROOT / "charts" / "copac-center", ROOT / "charts" / "copac-site"
IMAGE = "copac:local"
SITES = ("east", "west")
PATIENCE = 300  # seconds

# Between them, the upgrades turn on every optional part of both charts.
UPGRADES = {
    "center": {
        "options": {"grace": 1200},
        "external": {"enabled": True, "port": 443},
        "networkPolicy": {"httpFrom": [{"podSelector": {"matchLabels": {"role": "analyst"}}}]},
        "monitoring": {"enabled": True, "labels": {"release": "prometheus"}},
        "backup": {"enabled": True, "keep": 1},
    },
    "east": {
        "options": {"exclude": ["age", "bmi"], "privacy-limit": 2.5, "share-rows": 1_000_000},
        "dictionary": '[glucose]\ntype = "number"\n',
        "networkPolicy": {"centerTo": [{"podSelector": {}}]},
    },
    "west": {
        "database": {
            "url": "sqlite:////database/west.sqlite",
            "query": "SELECT * FROM patients WHERE length('$$ $(COPAC_STATE)') = 17",
            "passwordSecret": "west-database",
        },
        "extraVolumes": [{"name": "database", "configMap": {"name": "west-database"}}],
        "extraVolumeMounts": [{"name": "database", "mountPath": "/database", "readOnly": True}],
    },
}


@pytest.mark.parametrize(("chart", "command"), [(CENTER, "center"), (SITE, "player")])
def test_a_chart_has_this_releases_version_and_only_real_options(chart, command):
    assert yaml.safe_load((chart / "Chart.yaml").read_text())["appVersion"] == version("copac")
    schema = json.loads((chart / "values.schema.json").read_text())
    flags = {param.opts[0] for param in typer.main.get_command(app).commands[command].params}
    assert {f"--{name}" for name in schema["properties"]["options"]["properties"]} <= flags


def monitoring_kind(kind):
    """Stands in for a definition of the Prometheus Operator's, and checks no field."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def validate_strictly(api, release):
    manifest = api.run("helm", "get", "manifest", release).stdout
    options = "--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict"
    api.run("kubectl", "apply", *options, "--warnings-as-errors", "-f", "-", given=manifest)


def store_database(api, table):
    with closing(sqlite3.connect(api.folder / "west.sqlite")) as database:
        pd.read_csv(table).to_sql("patients", database, index=False)
    api.run("kubectl", "create", "configmap", "west-database", "--from-file=west.sqlite")
    api.run("kubectl", "create", "secret", "generic", "west-database", "--from-literal=password=p")


@pytest.fixture(scope="module")
def api(tmp_path_factory, clinics):
    """An API server in which the demo was installed, and each release then upgraded."""
    folder = tmp_path_factory.mktemp("api")
    (folder / "tables").mkdir()
    for site in SITES:
        shutil.copy(clinics[site], folder / "tables" / f"{site}.csv")
    with ApiServer(folder, "copac-demo") as api:
        api.start()
        for kind in ("ServiceMonitor", "PrometheusRule"):
            api.run("kubectl", "create", "-f", "-", given=json.dumps(monitoring_kind(kind)))
        path = f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}"
        api.run("env", path, ROOT / "charts" / "demo" / "install.sh", "tables", IMAGE)
        api.run("kubectl", "create", "serviceaccount", "default")  # as a controller would
        store_database(api, clinics["west"])
        for release, values in UPGRADES.items():
            validate_strictly(api, release)
            chart = CENTER if release == "center" else SITE
            options = "--reset-then-reuse-values", "--values", "-"
            api.run("helm", "upgrade", release, chart, *options, given=json.dumps(values))
        yield api


@pytest.fixture
def node(api, tmp_path):
    with Node(api, tmp_path) as node:
        # Under Podman the image is built beforehand, as for the Compose cluster.
        if "Podman" not in json.dumps(node.engine.version()):
            node.engine.images.build(path=str(ROOT), tag=IMAGE)
        yield node


def template(api, kind, name):
    spec = api.get(kind, name)["spec"]
    return spec["jobTemplate"]["spec"]["template"] if kind == "cronjob" else spec["template"]


@pytest.mark.system
def test_the_upgrades_are_valid_and_keep_one_pod_on_each_volume(api):
    for release in UPGRADES:
        validate_strictly(api, release)
        workload = api.get("statefulset", release)
        assert workload["metadata"]["generation"] == 2 and workload["spec"]["replicas"] == 1
        assert workload["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]
    external = api.get("service", "center-external")["spec"]["ports"]
    assert [(port["port"], port["targetPort"]) for port in external] == [(443, "grpc")]


@pytest.mark.system
def test_the_namespace_admits_only_restricted_pods(api):
    pod = template(api, "statefulset", "east")
    api.admit(pod)
    del pod["spec"]["securityContext"]["seccompProfile"]
    with pytest.raises(AssertionError, match='violates PodSecurity "restricted'):
        api.admit(pod)


@pytest.mark.system
def test_the_policies_let_nothing_into_a_player_and_nothing_out_of_the_center(api):
    for release, closed in (("east", "ingress"), ("west", "ingress"), ("center", "egress")):
        policy = api.get("networkpolicy", release)["spec"]
        labels = template(api, "statefulset", release)["metadata"]["labels"]
        assert policy["podSelector"]["matchLabels"].items() <= labels.items()
        assert policy["policyTypes"] == ["Ingress", "Egress"] and closed not in policy
    rules = api.get("networkpolicy", "west")["spec"]["egress"]
    assert {port["port"] for rule in rules for port in rule["ports"]} == {53, 7070, 5432}


@pytest.mark.system
@pytest.mark.parametrize(
    ("chart", "value"),
    [
        (CENTER, "replicas=2"),
        (CENTER, "backup.keep=0"),
        (SITE, "options.privacy=none"),
        (SITE, "options.exlude={name}"),
        (SITE, "database.url=postgresql://db/ehr"),
        (SITE, "database.query=q,database.url=postgresql://user:password@db/ehr"),
    ],
)
def test_a_wrong_value_is_refused(api, chart, value):
    done = api.run("helm", "install", "wrong", chart, "--set", value, check=False)
    assert done.returncode and "schema" in done.stderr


@pytest.mark.system
def test_uninstalling_a_site_keeps_its_ledgers(api):
    api.run("helm", "install", "south", SITE)
    claim = api.get("pvc", "south-state")["metadata"]["uid"]
    api.run("helm", "uninstall", "south")
    api.run("helm", "install", "south", SITE)
    metadata = api.get("pvc", "south-state")["metadata"]
    assert metadata["uid"] == claim and "deletionTimestamp" not in metadata


def scrape(api, center):
    """Fetches the metrics as the ServiceMonitor says."""
    (endpoint,) = api.get("servicemonitor", "center")["spec"]["endpoints"]
    host, port = endpoint["relabelings"][0]["replacement"].split(":")
    kit = center.volumes["kit"]
    tls = ssl.create_default_context(cafile=kit / endpoint["tlsConfig"]["ca"]["secret"]["key"])
    token = (kit / endpoint["authorization"]["credentials"]["key"]).read_text()
    with closing(HTTPSConnection(host, port)) as connection:
        plain = socket.create_connection((center.address, port))
        connection.sock = tls.wrap_socket(plain, server_hostname=host)
        connection.request("GET", endpoint["path"], headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().read().decode()


def renew(api, node, name, pod):
    """Renews a kit by the commands in the guide, and waits until its holder has taken it up."""
    kit = Authority(api.folder / "copac-demo-certs").issue(name, renew=True)
    create = "create", "secret", "generic", f"{name}-kit", "--from-file", kit
    secret = api.run("kubectl", *create, "--dry-run=client", "-o", "yaml").stdout
    api.run("kubectl", "replace", "-f", "-", given=secret)
    node.refresh(pod)
    until(lambda: "kit renewed" in pod.log(), PATIENCE)


def wait_for(pod, *probes):
    for probe in probes:
        until(lambda probe=probe: pod.passes(probe), PATIENCE)


def finish(pod):
    until(lambda: pod.exit_code() is not None, PATIENCE)
    assert pod.exit_code() == 0, pod.log()


@pytest.mark.system
@pytest.mark.timeout(1200)
def test_the_containers_run_a_job_through_a_kill_of_the_center(api, node):
    players = {site: node.run(template(api, "statefulset", site)) for site in SITES}
    for player in players.values():
        wait_for(player, "startup", "liveness")
        assert not player.passes("readiness")
    center = node.run(template(api, "statefulset", "center"))
    for pod in (center, *players.values()):
        wait_for(pod, "startup", "liveness", "readiness")
    assert players["west"].container.exec_run(["python", "-c", "import psycopg"]).exit_code == 0

    second = node.run(template(api, "statefulset", "center"))
    until(lambda: second.exit_code() is not None, PATIENCE)
    assert second.exit_code() == 2 and "another copac process" in second.log()

    east = players["east"].volumes["state"] / "player"
    operator = node.run(template(api, "job", "train"))
    until(lambda: sum(p.read_text().count("\n") for p in east.glob("audit/*")) > 5, PATIENCE)
    center.container.kill()
    assert not list(east.glob("models/*")), "the job ended before the center was killed"
    until(lambda: not players["east"].passes("readiness"), PATIENCE)
    assert players["east"].passes("liveness")
    center = node.run(template(api, "statefulset", "center"))
    finish(operator)
    assert "Used 'age', 'bmi', which east did not offer" in operator.log()
    (model,) = east.glob("models/*.json")
    assert model.stem in players["west"].container.exec_run(["copac", "ledger"]).output.decode()

    assert (center.volumes["kit"] / "token").read_text() not in center.log()
    assert 'copac_site_connected{site="east"} 1.0' in scrape(api, center)
    renew(api, node, "center", center)
    renew(api, node, "east", players["east"])
    wait_for(players["east"], "readiness")

    for _ in range(2):
        backup = node.run(template(api, "cronjob", "center-backup"))
        finish(backup)
    (copy,) = backup.volumes["backups"].iterdir()
    with closing(Store(copy)) as store:
        report = store.report(model.stem)
    assert [(site.name, site.lost) for site in report.sites] == [(site, False) for site in SITES]
    assert report.sites[1].rows == len(pd.read_csv(api.folder / "tables" / "west.csv"))
    assert report.traffic.bytes_repeated > 0

    for pod in (center, *players.values()):
        pod.container.stop(timeout=60)
        assert pod.exit_code() == 0
