"""The deployment's commands, as an operator and a site's administrator run them."""

import json
import logging
import re
import shutil
import urllib.request
from pathlib import Path

import pytest

from copac.common import pb
from copac.common.errors import CopacError
from copac.common.net.kit import Kit
from copac.common.protocol.envelope import wrap
from copac.deploy.certs import Authority
from copac.deploy.logs import JsonLines
from copac.player.privacy.audit import AuditLog, Exchange
from tests.processes import Processes, until


def lines(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def fetch(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()


@pytest.mark.slow
def test_a_deployment_from_its_certificates_to_its_stop(tmp_path, clinics, cli):
    certs = tmp_path / "certs"
    assert cli("certs", "init", certs, "--host", "localhost", "127.0.0.1").returncode == 0
    assert cli("certs", "issue", certs, "west").returncode == 0
    assert Kit.load(certs / "center").identity.hosts == ("localhost", "127.0.0.1")
    with Processes(tmp_path, Authority(certs)) as processes:
        processes.center()
        processes.player("west", clinics["west"], "--share-rows", 40)
        job = processes.submit(1, learner="pooled", model="stump")
        site = processes.finish(job)["sites"]["west"]
        assert (tmp_path / "west" / "connected").exists()

        audit = lines((tmp_path / "west" / "audit" / f"{job}.jsonl").read_text())
        assert audit[0]["asked"][0]["content"]["settings"]["learner"] == "pooled"
        assert [audit[n]["sent"]["kind"] for n in (0, -1)] == ["Key", "Figures"]
        assert sum(line["sent"]["rows"] for line in audit) == site["rows_sent"] == 40
        assert 0 < site["bytes_up"] - sum(line["sent"]["bytes"] for line in audit) < 30 * len(audit)
        assert '"cells"' not in json.dumps(audit)

        state = [path for name in ("center", "west") for path in (tmp_path / name).glob("**/*")]
        state += [tmp_path / "center", tmp_path / "west"]
        assert [path for path in state if path.stat().st_mode & 0o077] == []

        token = (certs / "operator" / "token").read_text()
        link = processes.log("center").split("Live page: ")[1].split()[0]
        assert link.endswith(f"/?token={token}") and b"<title>" in fetch(link)
        events = lines(processes.log("center"))
        assert [line["site"] for line in events if line["event"] == "player joined"] == ["west"]
        assert token not in json.dumps(events)

        assert cli("certs", "revoke", certs, "west").returncode == 0
        assert processes.running["west"].wait(60) == 2
        assert "has been revoked" in processes.log("west")
        assert not (tmp_path / "west" / "connected").exists()
        assert cli("certs", "revoke", certs, "operator").returncode == 0
        with pytest.raises(urllib.error.HTTPError, match="401"):
            fetch(link)


def test_both_stop_cleanly_and_the_link_outlives_a_restart(processes, clinics):
    processes.center()
    processes.player("west", clinics["west"])
    until(processes.connected)
    for name in ("west", "center"):
        processes.running[name].terminate()
        assert processes.running[name].wait(30) == 0
        assert lines(processes.log(name))[-1]["event"] == "stopped"
    processes.start("center")
    until(lambda: processes.log("center").count("?token=") == 2)
    first, second = (text.split()[0] for text in processes.log("center").split("Live page: ")[1:])
    assert first.partition("?")[2] == second.partition("?")[2]
    assert b"<title>" in fetch(second)


@pytest.mark.slow
def test_a_player_whose_state_is_emptied_stops_until_it_is_recovered(processes, clinics, cli):
    state, pooled = processes.folder / "west", {"learner": "pooled", "model": "stump"}
    processes.center()
    processes.player("west", clinics["west"], "--share-rows", 40)
    processes.finish(processes.submit(1, **pooled))
    (state / "player.sqlite").write_bytes(b"")
    job = processes.submit(1, strategy="local", model="stump")
    assert processes.running["west"].wait(60) == 2
    assert processes.start("west").wait(60) == 2
    assert processes.log("west").count("`copac recover --state") == 2
    assert "Traceback" not in processes.log("west") and len(list(state.glob("audit/*"))) == 1
    assert "now hold 40 rows released" in cli("recover", "--state", state).stdout
    processes.start("west")
    assert not processes.finish(job)["sites"]["west"]["lost"]
    assert "40 released, 0 left" in cli("ledger", "--state", state).stdout


def test_a_name_cannot_forge_a_log_line():
    name = 'a"}\n{"event": "forged\x1b[2J'
    line = JsonLines().format(logging.makeLogRecord({"msg": "player joined", "site": name}))
    assert line.isprintable() and json.loads(line)["site"] == name


def test_a_malformed_batch_is_audited_inside_the_folder(tmp_path):
    refused = Exchange([pb.Post()], wrap(pb.Refusal(), pb.Reply))
    AuditLog(tmp_path / "state")("../../x", 1, [refused])
    (log,) = tmp_path.rglob("*.jsonl")
    assert log.parent == tmp_path / "state" / "audit"
    assert lines(log.read_text())[0]["asked"][0]["kind"] == "unknown"


def test_no_reply_leaves_unaudited(tmp_path):
    audit = AuditLog(tmp_path)
    (tmp_path / "audit").rmdir()
    with pytest.raises(CopacError, match="cannot write the audit log"):
        audit("0" * 12, 1, [Exchange([], None)])


@pytest.mark.slow
def test_a_center_serves_the_jobs_that_an_earlier_release_stored(processes, tmp_path, cli):
    sample = Path(__file__).parents[1] / "stored" / "0.2.0-kinds"
    jobs = json.loads((sample / "expected.json").read_text())
    shutil.copytree(sample / "center", tmp_path / "center")
    processes.center()
    live_page = until(lambda: re.search(r"Live page: (\S+)/\?(\S+)", processes.log("center")))
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    browser.open(f"{live_page[1]}/?{live_page[2]}").close()
    for job, then in jobs["ended"].items():
        assert b"A public key" in browser.open(f"{live_page[1]}/reports/{job}").read()
        done = cli("watch", job, "--center", processes.address, "--out", tmp_path / job)
        assert done.returncode == 0
        report = json.loads((tmp_path / job / "report.json").read_text())
        assert report["plan"] == then["report"]["plan"]
    status = json.load(browser.open(f"{live_page[1]}/status.json"))
    assert [job["state"] for job in status["jobs"]] == ["done", "done", "done", "failed", "waiting"]
