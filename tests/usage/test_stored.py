"""What a release stored opens, whole, in every later one. A release's files are never rewritten."""

import asyncio
import json
import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from google.protobuf.json_format import Parse

import copac
from copac.center.runtime import migrations
from copac.center.runtime.archive import FrozenMessages
from copac.center.runtime.center import Center
from copac.center.runtime.store import Store
from copac.common import limits
from copac.common.errors import CopacError
from copac.common.protocol.plan import QUERIES
from copac.common.settings.site import SiteOptions
from copac.deploy import upkeep
from copac.deploy.site import print_jobs
from copac.player.privacy.policy import Policy
from copac.player.runtime.deployed import open_player
from copac.player.runtime.state import State
from copac.reports.data import report_data
from copac.reports.page.render import render
from copac.reports.terminal import print_report
from copac.result import finished
from tests import harness
from tests.stored.make import ALLOWANCE, blackboard, kind_of, make

STORED = Path(__file__).parents[1] / "stored"
RELEASES = sorted(folder.parent for folder in STORED.glob("*/north"))
KINDS = sorted(folder.name for folder in STORED.glob("*-kinds"))


@pytest.fixture(scope="module", params=[*RELEASES, None], ids=lambda p: p.name if p else "today")
def release(request, tmp_path_factory):
    """Each release's folder, and the one that this code would store."""
    if request.param is None:
        make(folder := tmp_path_factory.mktemp("today") / "stored")
    return request.param or folder


@pytest.fixture
def stored(release, tmp_path):
    """A copy of two sites' three jobs, whose models are a forest, a vote and a linear one."""
    copy = Path(shutil.copytree(release, tmp_path / "stored"))
    for secret in copy.glob("*/secret"):
        secret.chmod(0o600)  # which git does not keep
    return copy


def test_models_predict_as_they_did(stored):
    rows = pd.read_csv(stored / "north.csv")[:20]
    expected = json.loads((stored / "expected.json").read_text())
    for job, then in expected.items():
        model = copac.load(stored / "north" / "models" / f"{job}.json")
        np.testing.assert_allclose(model.predict_proba(rows)[:, 1], then["yes"], atol=1e-6)
        assert model.certificate["error_bound"] == then["error_bound"]


def test_the_centers_store_keeps_its_jobs_reports_and_blackboards(stored):
    expected = json.loads((stored / "expected.json").read_text())
    with closing(Store(stored / "center")) as store:
        jobs = Center(store).status().jobs
        assert [(job.job, job.state) for job in jobs] == [(job, "done") for job in expected]
        for job, then in expected.items():
            report = report_data(store.report(job))
            assert report["totals"].items() >= then["totals"].items()
            entries = list(store.entries(job, with_rows=False))
            for message in (*entries, store.report(job), store.status(job)):
                size = message.ByteSize()
                message.DiscardUnknownFields()
                assert message.ByteSize() == size
            assert "error is at most" in render(report)
            assert blackboard(store, job) == then["blackboard"]


def copy_center(sample, tmp_path):
    return Path(shutil.copytree(STORED / sample / "center", tmp_path / "center"))


def query(folder, statement, *values):
    with closing(sqlite3.connect(folder / "center.sqlite")) as database, database:
        return database.execute(statement, values).fetchall()


def collect(stream):
    async def items():
        return [item async for item in stream]

    return asyncio.run(items())


def assert_holds(now, then, path="report"):
    """Checks that every value in the JSON `then` is in `now`, which may have more fields."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{path}.{key}")
    elif isinstance(then, list):
        for item_now, item_then in zip(now, then, strict=True):
            assert_holds(item_now, item_then, f"{path}[]")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), path


@pytest.mark.parametrize("sample", KINDS)
def test_jobs_of_every_kind_are_watched_and_reported_as_they_were(sample, tmp_path, capsys):
    expected = json.loads((STORED / sample / "expected.json").read_text())["ended"]
    with closing(Store(copy_center(sample, tmp_path))) as store:
        center = Center(store)
        for job, then in expected.items():
            (update,) = collect(center.watch(job))
            report = finished(update).report
            if (sample, report["kind"]) == ("0.2.0-kinds", "evaluate"):  # it wrongly claimed noise
                then["report"]["privacy"] |= {"mu": None, "epsilon": None, "delta": None}
            assert_holds(report, then["report"])
            assert "A public key" in render(report)
            print_report(report)
            assert f"Privacy was {report['privacy']['level']}" in capsys.readouterr().out
            kinds = [kind_of(entry) for entry in collect(center.subscribe(job, 0))]
            assert kinds == then["blackboard"].split()


@pytest.mark.parametrize("sample", KINDS)
def test_after_an_upgrade_a_started_job_fails_and_a_queued_one_runs(sample, tmp_path):
    jobs = json.loads((STORED / sample / "expected.json").read_text())

    async def go_on(store):
        # Under the same protocol it is taken up again, and finds other tables at its sites.
        is_current = store.members(jobs["started"])["site0"].protocol == limits.PROTOCOL
        reason = "changed table" if is_current else r"another release .* submit it again"
        async with harness.bench(*harness.players(3), store=store) as running:
            with pytest.raises(CopacError, match=reason):
                await running.finish(jobs["started"])
            return await running.finish(jobs["queued"])

    with closing(Store(copy_center(sample, tmp_path))) as store:
        assert asyncio.run(go_on(store))["kind"] == "describe"
        status = store.status(jobs["started"])
        assert status.participants == ["site0", "site1"] and status.totals.bytes_up > 0
        assert blackboard(store, jobs["started"]).startswith("Start Introduce Erased")


@pytest.mark.parametrize("sample", ["0.1.0", "0.2.0", "0.2.0-kinds"])
def test_an_archived_entry_loses_nothing(sample, tmp_path):
    folder, messages = copy_center(sample, tmp_path), FrozenMessages("0.2.0")
    before = query(folder, "SELECT job, position, entry FROM entries")
    with closing(Store(folder)) as store:
        for job, position, data in before:
            entry = next(store.entries(job, position - 1, with_rows=False))
            rebuilt = Parse(entry.archived.json, messages.entry(b""))
            assert rebuilt.WhichOneof("body") == entry.archived.verb
            rebuilt.position, rebuilt.round, rebuilt.step = entry.position, entry.round, entry.step
            rebuilt.sites.extend(entry.sites)
            assert rebuilt.SerializeToString() == data


def test_a_report_needs_none_of_the_current_queries(stored):
    with patch.dict(QUERIES, clear=True), closing(Store(stored / "center")) as store:
        for status in store.latest():
            assert report_data(store.report(status.job))["plan"]["in_the_clear"]


@pytest.mark.parametrize(("sample", "version"), [("0.1.0", 1), ("0.2.0-kinds", 2)])
def test_an_upgrade_that_fails_at_its_end_changes_nothing(sample, version, tmp_path, monkeypatch):
    def dump():
        with closing(sqlite3.connect(folder / "center.sqlite")) as database:
            return list(database.iterdump())

    def fail_at_the_end(database):
        migrations.archive_jobs(database)
        raise KeyboardInterrupt

    folder = copy_center(sample, tmp_path)
    before = dump()
    monkeypatch.setitem(migrations.MIGRATIONS, 2, fail_at_the_end)
    with pytest.raises(KeyboardInterrupt):
        Store(folder)
    assert dump() == before
    assert query(folder, "PRAGMA user_version") == [(version,)]


def test_an_upgrade_holds_no_whole_blackboard_in_memory(tmp_path):
    folder, entry = copy_center("0.2.0", tmp_path), FrozenMessages("0.2.0").entry(b"")
    entry.replied.addend.words = bytes(100_000)
    for position in range(1, 101):
        entry.position = position
        row = "0" * 12, position, entry.SerializeToString()
        query(folder, "INSERT INTO entries VALUES (?, ?, ?)", *row)
    tracemalloc.start()
    try:
        with closing(Store(folder)) as store:
            _, peak = tracemalloc.get_traced_memory()
            assert blackboard(store, "0" * 12).split() == ["Addend"] * 100
    finally:
        tracemalloc.stop()
    assert peak < 2_000_000  # a fifth of the blackboard


def test_a_players_allowance_stays_spent(stored, capsys):
    options, folder = SiteOptions(share_rows=ALLOWANCE), stored / "north"
    policy = Policy(b"", privacy_limit=20)
    north = open_player("north", stored / "north.csv", options, policy, folder)
    with closing(north.state) as state:
        print_jobs(state, folder)
        assert f"{ALLOWANCE} released, 0 left" in capsys.readouterr().out
        south = harness.player("south", harness.table(1), share_rows=None)
        report = harness.run([north, south], learner="pooled", model="stump", seed=7)
        released, count = state.ledger("next", north.source.fingerprint).before()
    assert len(released) == count == ALLOWANCE
    assert report["sites"]["north"]["earlier_jobs"] == 3
    assert upkeep.prune(folder, 0) >= 4


@pytest.mark.parametrize(("kind", "name"), [(Store, "center"), (State, "player")])
def test_a_later_or_damaged_state_is_refused_and_left_alone(kind, name, tmp_path):
    kind(tmp_path).close()
    path = tmp_path / f"{name}.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    for content, message in ((path.read_bytes(), "format version 99"), (b"?" * 999, "damaged")):
        path.write_bytes(content)
        with pytest.raises(copac.InputError, match=message):
            kind(tmp_path)
        assert path.read_bytes() == content


def test_a_regression_of_format_1_predicts_in_the_labels_units():
    rows = pd.read_csv(STORED / "0.1.0-regression" / "rows.csv")
    model = copac.load(STORED / "0.1.0-regression" / "model.json")
    np.testing.assert_allclose(model.predict(rows), rows.predicted, rtol=1e-12)
