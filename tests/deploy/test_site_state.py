"""A player's state folder over time: no accident, and no pruning, renews what was spent."""

import asyncio
import os
import shutil
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean

import pytest

from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.errors import InputError
from copac.common.storage.private import write_private
from copac.deploy import upkeep
from copac.local.memory import join_in_memory
from copac.player.privacy import audit
from copac.player.privacy.totals import LedgerTotals, highest
from copac.player.runtime.recovery import recover
from copac.player.runtime.state import State
from tests import harness
from tests.deploy.test_upkeep import OLD, overwrite_the_middle

POOLED = {"learner": "pooled", "model": "stump"}
QUICK = {"model": "linear", "steps": 2}
HELD = "Nothing leaves this site until .* `copac recover"


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def spent(north, tmp_path):
    """Runs a job, copies the state to `monday`, and spends 100 rows. Returns the totals."""
    harness.run([north(10)], **POOLED)
    shutil.copytree(north.folder, tmp_path / "monday")
    harness.run([player := north(100)], seed=1, **POOLED)
    assert player.state.totals.rows == 100 and player.state.totals.spent > 0
    return player.state.totals


def restore(path):
    shutil.copy(path.parents[1] / "monday" / path.name, path)


HARM = {
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": Path.unlink,
    "deleted with its lock": lambda path: [p.unlink() for p in path.parent.glob("player.*")],
    "overwritten": overwrite_the_middle,
    "restored": restore,
    "restored with its folder": lambda path: shutil.copytree(
        path.parents[1] / "monday", path.parent, dirs_exist_ok=True
    ),
}


@pytest.mark.parametrize("harm", HARM)
def test_a_harmed_state_releases_nothing_until_someone_answers(north, spent, harm):
    north.stop()
    HARM[harm](north.folder / "player.sqlite")
    for _ in range(2):
        with pytest.raises(InputError, match=HELD):
            north()
    with pytest.raises(InputError):  # it would delete the evidence
        upkeep.prune(north.folder, 0)
    after = recover(north.folder, 1, 0).after
    assert (after.rows, after.spent) == (spent.rows, spent.spent)
    harness.table(2).to_csv(north.table, index=False)
    other = harness.player("south", harness.table(1), share_rows=None)
    assert harness.run([north(100), other], **POOLED)["sites"]["north"]["rows_sent"] == 0


@pytest.mark.parametrize("harm", ["emptied", "deleted", "overwritten", "restored"])
def test_a_running_player_stops_when_its_state_is_harmed(north, spent, harm):
    player = north(100)
    HARM[harm](north.folder / "player.sqlite")
    with pytest.raises(InputError, match=HELD):
        player.consider("0" * 12, pb.Proposal(starting=True))


def test_the_ledgers_are_whole_in_their_one_file(north, spent, tmp_path):
    (tmp_path / "copy").mkdir()
    shutil.copy(north.folder / "player.sqlite", tmp_path / "copy")
    with upkeep.visiting_site(tmp_path / "copy") as copy:
        assert copy.totals == spent


@pytest.mark.parametrize("earlier", [False, True])
def test_the_center_notices_a_whole_folder_that_is_emptied_or_put_back(north, tmp_path, earlier):
    async def join():
        async with harness.bench(store=store) as running:
            await join_in_memory(running.center, north(50))

    store = Store()
    harness.run([north(10)], store, **POOLED)
    shutil.copytree(north.folder, tmp_path / "monday")
    harness.run([north(50)], store, **POOLED)
    north.stop()
    shutil.rmtree(north.folder)
    if earlier:
        shutil.copytree(tmp_path / "monday", north.folder)
    for attempt in (lambda: asyncio.run(join()), north):
        with pytest.raises(InputError, match="the center has run a job at this site"):
            attempt()
    with pytest.raises(InputError, match="--rows-released N --privacy-spent N"):
        recover(north.folder, None, None)
    recover(north.folder, 50, 2)
    harness.run([player := north(60)], store, seed=1, **POOLED)
    assert player.state.totals.rows == 60 and player.state.totals.spent > 2


@pytest.mark.parametrize("harm", [Path.unlink, HARM["emptied"], lambda p: p.write_bytes(bytes(32))])
def test_the_secret_is_not_made_or_changed_unasked(north, harm):
    north()
    harm(north.folder / "secret")
    with pytest.raises(InputError, match=f"the secret .*{HELD}"):
        north()
    recover(north.folder, None, None)
    assert north().policy.secret == north().policy.secret


def test_recovery_waits_for_the_player_to_stop_and_leaves_other_folders_alone(north, tmp_path):
    north()
    for folder, reason in ((north.folder, "another copac process"), (tmp_path, "not a player's")):
        with pytest.raises(InputError, match=reason):
            recover(folder, 0, 0)


def test_a_line_that_a_crash_cut_short_hides_no_other(north, spent):
    for path in audit.logs(north.folder).values():
        path.write_bytes(path.read_bytes() + b'{"time": "20')
    logged = highest([audit.last_totals(log) for log in audit.logs(north.folder).values()])
    assert (logged.starts, logged.rows, logged.spent) == (spent.starts, spent.rows, spent.spent)
    audit.AuditLog(north.folder)(path.stem, 99, [audit.Exchange([], None)])
    assert audit.last_totals(path) == LedgerTotals()


def test_audit_lines_and_new_names_are_synced(tmp_path, monkeypatch):
    synced = []
    log = audit.AuditLog(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda handle: synced.append(os.fstat(handle).st_ino))
    log("0" * 12, 1, [audit.Exchange([], None)])
    write_private(tmp_path / "model", b"")
    paths = (tmp_path / "audit", *audit.logs(tmp_path).values(), tmp_path / "model", tmp_path)
    assert synced == [path.stat().st_ino for path in paths]


def test_pruning_renews_nothing(north, spent, tmp_path):
    player = north(100)
    assert upkeep.prune(north.folder, 1) == 0
    assert upkeep.prune(north.folder, 0) == 2
    assert [path.name for path in north.folder.glob("*/*")] == []
    assert (north.folder / "shared.json").exists()
    report = harness.run([player], seed=2, **POOLED)
    assert report["sites"]["north"]["earlier_jobs"] == 2
    assert player.state.totals.rows == 100 and player.state.totals.spent > spent.spent
    upkeep.prune(north.folder, 0)
    north.stop()
    restore(north.folder / "player.sqlite")
    with pytest.raises(InputError, match="older than the audit logs"):
        north()


def test_a_job_that_comes_back_after_it_was_pruned_has_other_masks(north):
    def public_key():
        frame = harness.batch(harness.start([pb.Introduce], privacy="standard"), pb.Introduce())
        frame.batch.last = True
        return harness.replies(north().answer(frame))[0].public

    first = public_key()
    assert public_key() == first
    upkeep.prune(north.folder, 0)
    assert public_key() != first


def test_a_running_job_is_not_pruned(north):
    async def scenario():
        async with harness.bench(north()) as running:
            job = running.submit(1, model="trees", steps=3)
            await running.reach(job, 15)
            await running.stop("north")
            assert upkeep.prune(north.folder, 0) == 0
            running.join(north())
            assert not (await running.finish(job))["sites"]["north"]["lost"]

    asyncio.run(scenario())


def test_a_state_of_the_first_release_is_pruned_and_its_lost_ledger_recounted(north):
    shutil.copytree(OLD / "north", north.folder)
    assert upkeep.prune(north.folder, 0) == 3
    assert north().state.totals.rows == 30
    north.stop()
    shutil.rmtree(north.folder)
    sent = '{"kind": "Sample", "bytes": 9, "rows": 7}'
    (north.folder / "audit").mkdir(parents=True)
    (north.folder / "audit" / f"{'0' * 12}.jsonl").write_text(
        f'{{"time": "", "position": 6, "asked": [], "sent": {sent}}}\n' * 2
    )
    with pytest.raises(InputError, match="and they 7 rows released"):
        north()
    recover(north.folder, None, None)
    assert north().state.totals.rows == 7


def test_a_migrated_state_has_the_tables_of_a_new_one(tmp_path):
    def tables(state):
        with closing(state):
            statements = state.db.execute("SELECT sql FROM sqlite_schema WHERE sql NOT NULL")
            return {" ".join(sql.split()) for (sql,) in statements}

    assert tables(State(shutil.copytree(OLD / "north", tmp_path / "old"))) == tables(State())


@pytest.mark.slow
def test_with_a_daily_prune_the_state_stays_flat_over_200_jobs(north, monkeypatch):
    async def sizes():
        found = []
        async with harness.bench(player, harness.player("south", harness.table(1))) as running:
            for day in range(20):
                morning = time.time()
                for seed in range(10):
                    await running.finish(running.submit(2, seed=10 * day + seed, **QUICK))
                upkeep.prune(north.folder, (time.time() - morning) / 86400)
                found.append(size(north.folder))
        return found[1:]

    player = north(privacy_limit=1000)
    player.state.db.execute("PRAGMA main.synchronous = OFF")  # the disk is not under test
    monkeypatch.setattr(os, "fsync", lambda handle: None)
    found = asyncio.run(sizes())
    # Random keys split SQLite's pages at random, so one day's size is some 3% off the next.
    assert fmean(found[10:]) < 1.07 * fmean(found[:10])
    assert player.state.totals.spent > 150
