"""A center's state folder over time: damage, backups, pruning and upgrades."""

import asyncio
import json
import shutil
import sqlite3
import time
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest

from copac.center.runtime import migrations, pruning
from copac.center.runtime.roster import check_hello
from copac.center.runtime.store import FORMAT, Store, StoreError
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.deploy import upkeep
from tests import harness
from tests.processes import until

OLD = Path(__file__).parents[1] / "stored" / "0.1.0"
QUICK = {"strategy": "local", "model": "stump"}


@pytest.fixture
def state(tmp_path):
    """The state of a center of release 0.1.0, with three jobs."""
    return Path(shutil.copytree(OLD / "center", tmp_path / "center"))


def size(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def query(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def overwrite_the_middle(path):
    content = path.read_bytes()
    path.write_bytes(content[:8192] + b"\xff" * 8192 + content[16384:])


HARM = {
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": Path.unlink,
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:10_000]),
    "overwritten": overwrite_the_middle,
    "garbled": lambda path: query(path, "UPDATE jobs SET status = x'ff'"),
}


@pytest.mark.parametrize("harm", HARM)
def test_a_harmed_store_is_refused_and_left_alone(state, harm):
    Store(state).close()
    HARM[harm](path := state / "center.sqlite")
    content = path.exists() and path.read_bytes()
    with pytest.raises(InputError, match="restore a backup"):
        Store(state)
    assert content == (path.exists() and path.read_bytes())


def test_one_center_at_a_time_owns_a_store(state):
    with closing(Store(state)), pytest.raises(InputError, match="another copac process"):
        Store(state)
    Store(state).close()


def test_an_upgrade_keeps_the_history_and_gives_it_times_and_sites(state, tmp_path):
    with closing(Store(state)) as store:
        jobs = store.latest()
        assert [job.job for job in jobs] == list(json.loads((OLD / "expected.json").read_text()))
        assert all(0 < job.started < job.ended < job.started + 600 for job in jobs)
        assert all(job.participants == ["north", "south"] for job in jobs)
        assert store.latest_hello("north").rows == store.report(jobs[-1].job).sites[0].rows
    Store(tmp_path / "new").close()
    columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c ORDER BY 1"
    upgraded, new = (folder / "center.sqlite" for folder in (state, tmp_path / "new"))
    assert query(upgraded, columns) == query(new, columns)
    assert query(upgraded, "PRAGMA user_version") == [(FORMAT,)]


def test_an_interrupted_upgrade_changes_nothing(state, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(migrations, "uncertified", lambda _: 1 / 0)
        Store(state)
    assert query(state / "center.sqlite", "PRAGMA user_version") == [(1,)]
    Store(state).close()


def test_an_old_player_is_told_which_release_to_install():
    with pytest.raises(InputError, match=f"version 1, .* install copac {version('copac')}"):
        check_hello(pb.Hello(protocol=1, name="north"))


def test_pruning_deletes_only_old_ended_jobs_and_gives_the_space_back(state):
    assert upkeep.prune(state, 10_000) == 0
    with closing(Store(state)) as store:
        store.add_job(pb.SubmitRequest(job="0" * 12, sites=1))
        *_, last = store.latest()
        store.flush()
        before = size(state)
        assert store.prune(last.started) == 2
        assert [job.job for job in store.latest()] == [last.job]
        assert store.report(last.job) and store.last_position(last.job)
        assert store.prune(last.ended + 1) == 1
        assert size(state) < before and len(store.unfinished()) == 1
    for table in ("members", "entries", "traffic"):
        assert query(state / "center.sqlite", f"SELECT * FROM {table}") == []


def test_beside_a_running_center_only_the_center_writes(state, monkeypatch):
    writers = []

    def pruning_noted(store, before, real=Store.pruning):
        writers.append(store)
        return real(store, before)

    async def prune_beside(store):
        async with harness.bench(store=store):
            return await asyncio.to_thread(upkeep.prune, state, 0)

    monkeypatch.setattr(Store, "pruning", pruning_noted)
    with closing(Store(state)) as store:
        visitor = Store(state, owner=False)
        with closing(visitor), pytest.raises(StoreError, match="readonly"):
            visitor.add_job(pb.SubmitRequest(job="0" * 12))
        assert asyncio.run(prune_beside(store)) == 3
        assert writers == [store] and not store.latest()
    assert not list(state.glob("prune*"))


def test_pruning_gives_up_on_an_owner_that_does_not_answer(state, monkeypatch):
    monkeypatch.setattr(pruning, "PATIENCE_SECONDS", 0)
    with closing(Store(state)) as store:
        with pytest.raises(CopacError, match="has not answered"):
            upkeep.prune(state, 0)
        assert len(store.latest()) == 3
    assert not list(state.glob("prune*"))


def test_the_wrong_folder_is_refused_and_nothing_is_written(state, tmp_path):
    for attempt, reason in (
        (lambda: upkeep.prune(tmp_path / "typo", 1), "nothing to prune"),
        (lambda: upkeep.back_up(tmp_path / "typo", tmp_path / "out"), "there is no"),
        (lambda: upkeep.back_up(state, state), "give a new folder"),
    ):
        with pytest.raises(InputError, match=reason):
            attempt()
    assert list(tmp_path.iterdir()) == [state]


@pytest.mark.slow
def test_with_a_daily_prune_the_state_stays_flat_over_200_jobs(tmp_path):
    async def sizes():
        found = []
        with closing(Store(tmp_path)) as store:
            async with harness.bench(*harness.players(2, 100), store=store) as running:
                for _ in range(20):
                    morning = time.time()
                    for _ in range(10):
                        await running.finish(running.submit(2, **QUICK))
                    full = size(tmp_path)
                    await asyncio.to_thread(pruning.prune, tmp_path, morning)
                    found.append((full, size(tmp_path)))
        return found[1:]

    found = asyncio.run(sizes())
    assert all(pruned < full for full, pruned in found)
    assert max(pruned for _, pruned in found) < 1.1 * found[0][1]


@pytest.mark.slow
def test_a_center_is_backed_up_in_a_job_loses_its_store_and_is_restored(
    processes, state, clinics, cli, tmp_path
):
    processes.center()
    processes.player("west", clinics["west"])
    report = processes.finish(processes.submit(1, **QUICK))
    job = processes.submit(1, strategy="centralized", model="trees", steps=60)
    until(lambda: processes.job(job)["step"] > 2)
    upkeep.back_up(state, tmp_path / "backup")
    processes.finish(job)
    models = processes.models(job, ["west"])
    assert all(path.stat().st_mode & 0o077 == 0 for path in (tmp_path / "backup").iterdir())

    assert cli("backup", "--state", state, "--out", tmp_path / "later").returncode == 0
    assert cli("prune", "--state", state, "--older-than", 0).stdout == "Deleted 5 jobs.\n"
    assert processes.status()["jobs"] == []
    (state / "center.sqlite").unlink()
    assert processes.running["center"].wait(30) == 2
    again = cli("center", "--state", state, "--listen", processes.address, timeout=60)
    assert again.returncode == 2 and again.stderr.count("\n") == 1

    shutil.rmtree(state)
    shutil.copytree(tmp_path / "backup", state)
    (tmp_path / "west" / "models" / f"{job}.json").unlink()
    processes.start("center")
    assert processes.finish(report["job"]) == report
    assert not processes.finish(job)["sites"]["west"]["lost"]
    assert processes.models(job, ["west"]) == models
