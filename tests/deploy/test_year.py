"""A consortium's year, with real processes under TLS."""

import os
import shutil

import pytest

import copac
from copac.common.errors import InputError
from copac.common.net.expiry import DAY
from copac.common.net.kit import Kit
from copac.deploy import upkeep
from copac.deploy.certs import Authority
from copac.player.privacy import audit
from tests import harness
from tests.processes import until
from tests.tunnel import tunnel

pytestmark = pytest.mark.slow

HOST = "center.invalid"  # only the proxy knows where that is
QUICK = {"model": "linear", "steps": 2}
POOLED = {"learner": "pooled", "model": "stump"}
ALLOWANCE, LIMIT = 40, 4


def totals(folder):
    with upkeep.visiting_site(folder) as state:
        return state.totals


def rows_and_privacy(folder):
    found = totals(folder)
    return found.rows, found.spent


def test_a_consortiums_year(processes, cli, tmp_path, monkeypatch):
    def table(name):
        return tmp_path / f"{name}.csv"

    def join(name, *options, via=None):
        harness.table(len(processes.running)).to_csv(table(name), index=False)
        terms = "--share-rows", ALLOWANCE, "--privacy-limit", LIMIT
        processes.player(name, table(name), *terms, *options, label="label", via=via)

    def decide(job, *verb):
        until(lambda: processes.job(job)["unapproved"] == ["south"])
        assert job in cli("pending", "--state", tmp_path / "south").stdout
        assert cli(*verb, job, "--state", tmp_path / "south").returncode == 0
        return job

    def finish(job):
        reports[job] = report = processes.finish(job)
        assert not any(site["lost"] for site in report["sites"].values())
        return report

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("COPAC_SECRET")  # each site makes its own
    processes.authority = authority = Authority.create(tmp_path / "certs", [HOST, "127.0.0.1"])
    reports, center = {}, tmp_path / "center"
    with tunnel() as proxy:
        # January: three sites. North is behind a proxy, and south approves by hand.
        monkeypatch.setenv("https_proxy", f"http://{proxy.address}")
        processes.center()
        for name in ("north", "south", "east"):
            authority.issue(name)
        join("north", via=f"{HOST}:{processes.port}")
        join("south", "--approve", "manual")
        join("east")
        first = finish(decide(processes.submit(3, **POOLED), "approve"))
        assert [site["rows_sent"] for site in first["sites"].values()] == [ALLOWANCE] * 3
        assert len(proxy.carried) > first["sites"]["north"]["bytes_up"]
        rejected = decide(processes.submit(3, seed=1, **POOLED), "reject")
        with pytest.raises(InputError, match="south: someone at the site rejected"):
            processes.finish(rejected)
        assert not list(tmp_path.glob(f"*/audit/{rejected}*"))

        # March: east erases twenty patients, which does not renew its allowance.
        lines = table("east").read_text().splitlines(keepends=True)
        table("east").write_text("".join(lines[:-20]))
        edited = finish(processes.submit(["east", "north"], **POOLED))
        assert (edited["sites"]["east"]["rows"], edited["sites"]["east"]["rows_sent"]) == (280, 0)
        assert "east (from 300 to 280 rows)" in " ".join(edited["notes"])

        # May: a fourth site joins, on a kit that is renewed before it expires.
        old_kit = Kit.load(authority.issue("west", days=20 / DAY)).identity
        join("west")
        until(lambda: any("'west' expires" in text for text in processes.status()["warnings"]))
        assert cli("certs", "issue", authority.folder, "west", "--renew").returncode == 0
        until(lambda: processes.status()["warnings"] == [])
        until(old_kit.untimely)

        # August: a backup is taken while a job waits. The job runs, and the center's disk dies.
        waiting = processes.submit(4, **QUICK)
        until(lambda: processes.job(waiting)["unapproved"])
        assert cli("backup", "--state", center, "--out", tmp_path / "backup").returncode == 0
        names = list(finish(decide(waiting, "approve"))["sites"])
        assert names == ["east", "north", "south", "west"]
        models = processes.models(waiting, names)
        spent = {name: totals(tmp_path / name).spent for name in names}
        processes.kill("center")
        shutil.rmtree(center)
        shutil.copytree(tmp_path / "backup", center)
        processes.start("center")
        assert [processes.finish(r["job"]) for r in (first, edited)] == [first, edited]
        finish(waiting)  # again, with the same answers and so at no cost
        assert processes.models(waiting, names) == models
        assert {name: totals(tmp_path / name).spent for name in names} == spent

        # December: old jobs are pruned everywhere. What was spent stays spent.
        logged = sum(audit.summarize(log).rows for log in audit.logs(tmp_path / "east").values())
        assert logged == ALLOWANCE
        before = {name: rows_and_privacy(tmp_path / name) for name in names}
        for name in ("center", *names):
            assert cli("prune", "--state", tmp_path / name, "--older-than", 0).returncode == 0
        assert processes.status()["jobs"] == []
        assert not [path for name in names for path in (tmp_path / name).glob("*/*")]
        assert {name: rows_and_privacy(tmp_path / name) for name in names} == before
        assert len({(tmp_path / name / "shared.json").read_text() for name in names}) == 1
        assert copac.load(tmp_path / "west" / "shared.json").predict(table("west")).size == 300
        last = finish(processes.submit(["east", "west"], seed=2, **POOLED))
        assert [site["rows_sent"] for site in last["sites"].values()] == [0, ALLOWANCE]
        seeds = iter(range(3, 3 + LIMIT))
        while totals(tmp_path / "east").spent + 1 <= LIMIT:
            finish(processes.submit(["east", "west"], seed=next(seeds), **QUICK))
        too_many = processes.submit(["east", "west"], seed=3 + LIMIT, **QUICK)
        until(lambda: "east" in processes.job(too_many)["unapproved"])
        pending = cli("pending", "--state", tmp_path / "east").stdout
        assert f"past --privacy-limit {LIMIT}" in pending

    for name in names:
        assert totals(tmp_path / name).rows == ALLOWANCE
        assert 0 < totals(tmp_path / name).spent <= LIMIT
    assert [process.poll() for process in processes.running.values()] == [None] * 5
