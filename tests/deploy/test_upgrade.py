"""A center and players of an earlier release, from the repository's history, upgraded in place."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import copac
from copac.deploy import upkeep
from copac.deploy.certs import Authority
from tests import harness
from tests.network import unavailable
from tests.processes import until

pytestmark = pytest.mark.slow

COMMITS = {"0.1.0": "d948c9e", "0.2.0": "4ad4f9e"}
SITES = harness.tables(2)
ALLOWANCE = 40
POOLED = {"learner": "pooled", "model": "stump"}
QUICK = {"model": "linear", "steps": 2}


def unpack(release, tree):
    """Writes a release's package to a folder, in which `python -m copac` then runs it."""
    parts = "copac", "center", "common", "player"
    command = ["git", "archive", COMMITS[release], *parts]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        unavailable("needs the repository's history")
    tree.mkdir()
    subprocess.run(["tar", "-x"], cwd=tree, input=archive.stdout, check=True)
    for part in parts[1:]:
        (tree / part).rename(tree / "copac" / part)


class Deployment:
    """A center and two players that an earlier release runs, with the kits that it issued."""

    def __init__(self, release, processes):
        self.processes = processes
        self.folder = processes.folder
        self.certs = self.folder / "certs"
        unpack(release, self.folder / release)
        self._earlier = "env", "-C", self.folder / release
        self.command("certs", "init", self.certs, "--host", "127.0.0.1")
        for name, frame in SITES.items():
            frame.to_csv(self.folder / f"{name}.csv", index=False)
            self.command("certs", "issue", self.certs, name)
        processes.authority = Authority(self.certs)
        for name in ("center", *SITES):
            self.start(name, under=self._earlier)

        until(lambda: processes.log("center").count("player joined") == len(SITES))

    def command(self, *arguments):
        """Runs a command of the earlier release, and returns what it prints."""
        command = map(str, [*self._earlier, sys.executable, "-m", "copac", *arguments])
        return subprocess.run(list(command), check=True, capture_output=True, text=True).stdout

    def run(self, **settings):
        """Runs a job with the earlier release, and returns its report."""
        options = [word for name, value in settings.items() for word in (f"--{name}", value)]
        operator = "--center", self.processes.address, "--certs", self.certs / "operator"
        self.command("run", *operator, "--sites", 2, *options, "--out", self.folder / "out")
        return json.loads((self.folder / "out" / "report.json").read_text())

    def start(self, name, *options, under=()):
        if name == "center":
            role = "center", "--listen", self.processes.address, "--http", "127.0.0.1:0"
        else:
            role = "player", "--center", self.processes.address, "--label", "label"
            role += "--data", self.folder / f"{name}.csv", "--share-rows", ALLOWANCE
        own = "--state", self.folder / name, "--certs", self.certs / name
        self.processes.start(name, *role, *own, *options, under=under)

    def stop(self, name):
        self.processes.running[name].terminate()
        assert self.processes.running[name].wait(30) == 0

    def totals(self, name):
        with upkeep.visiting_site(self.folder / name) as state:
            return state.totals

    def files(self, *patterns):
        return {path: path.read_bytes() for glob in patterns for path in self.folder.glob(glob)}


def test_the_first_release_is_upgraded_in_place(processes, cli, tmp_path):
    deployment = Deployment("0.1.0", processes)
    then = deployment.run(**POOLED)
    assert then["sites"]["site0"]["rows_sent"] == ALLOWANCE and "privacy" not in then

    for name in ("center", "site0"):
        deployment.stop(name)
        deployment.start(name)
    assert processes.running["site1"].wait(60) == 2
    assert f"install copac {version('copac')}" in processes.log("site1")
    assert version("copac") != "0.1.0"
    deployment.start("site1")

    now = processes.finish(then["job"])
    assert now["totals"].items() >= then["totals"].items()
    model = copac.load(tmp_path / "site0" / "models" / f"{then['job']}.json")
    assert model.certificate["error_bound"] == then["sites"]["site0"]["error_bound"]
    printed = cli("ledger", "--state", tmp_path / "site0").stdout
    assert then["job"] in printed and f"{ALLOWANCE} released, 0 left" in printed
    report = processes.finish(processes.submit(2, seed=1, **POOLED))
    for name in SITES:
        assert report["sites"][name]["earlier_jobs"] == 1
        assert deployment.totals(name).rows == ALLOWANCE


def test_the_second_release_is_upgraded_by_the_changelogs_steps(
    processes, cli, tmp_path, monkeypatch
):
    monkeypatch.delenv("COPAC_SECRET")  # each site makes its own, in its state folder
    deployment = Deployment("0.2.0", processes)
    earlier = [deployment.run(**POOLED), deployment.run(**QUICK), deployment.run(seed=1, **QUICK)]
    model = tmp_path / "site0" / "models" / f"{earlier[-1]['job']}.json"
    predicted = deployment.command("predict", model, tmp_path / "site0.csv")
    balance = deployment.command("ledger", "--state", tmp_path / "site0")
    lasting = "certs/*/*.pem", "certs/*/token", "site?/secret", "site?/models/*", "site?/audit/*"
    files = deployment.files(*lasting)

    # The jobs have ended, so all are stopped, their folders copied, and all upgraded together.
    for name in (*SITES, "center"):
        deployment.stop(name)
        shutil.copytree(tmp_path / name, tmp_path / "copies" / name)
    deployment.start("center")
    deployment.start("site0", "--privacy-limit", 20, "--approve", "auto")  # as it was
    deployment.start("site1")  # with this release's defaults
    until(lambda: processes.connected() == set(SITES))

    assert deployment.files(*lasting) == files
    assert [job["job"] for job in processes.status()["jobs"]] == [then["job"] for then in earlier]
    for then in earlier:
        now = processes.finish(then["job"])
        assert now["totals"].items() >= then["totals"].items()
        for name in SITES:
            assert now["sites"][name]["error_bound"] == then["sites"][name]["error_bound"]
    header, *lines = (line.split(",") for line in predicted.splitlines())
    risks = [float(line[-1]) for line in lines]
    assert header[-1].endswith("yes")
    now = copac.load(model).predict_proba(SITES["site0"])[:, 1]
    np.testing.assert_allclose(now, risks, atol=1e-4)

    spent = {name: deployment.totals(name).spent for name in SITES}
    assert min(spent.values()) > 1
    printed = cli("ledger", "--state", tmp_path / "site0").stdout
    for line in (f"{ALLOWANCE} released, 0 left", f"Privacy: {spent['site0']:.3g} spent"):
        assert line in balance and line in printed
    assert all(then["job"] in printed for then in earlier)

    # What was spent counts towards the lower default limit, and no further row leaves.
    job = processes.submit(2, seed=2, **POOLED)
    until(lambda: processes.job(job)["unapproved"] == ["site1"])
    assert "--privacy-limit 2" in cli("pending", "--state", tmp_path / "site1").stdout
    assert cli("approve", job, "--state", tmp_path / "site1").returncode == 0
    report = processes.finish(job)
    for name in SITES:
        assert report["sites"][name]["earlier_jobs"] == len(earlier)
        assert deployment.totals(name).rows == ALLOWANCE
        assert spent[name] < deployment.totals(name).spent <= spent[name] + 1
