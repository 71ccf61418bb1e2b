"""No row leaves a site without its consent, and none outlives its job at the center."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

import copac
from copac.center.runtime.dispatcher import Timeouts
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.net.channels import dial
from copac.common.protocol.envelope import unwrap
from copac.local.hosting import private_address
from copac.player.privacy.allowance import Allowance
from copac.player.runtime.connection import stay_connected
from copac.player.runtime.player import Player
from copac.player.runtime.state import State
from tests import harness
from tests.processes import until

POOLED = {"learner": "pooled", "model": "linear"}


class Watched(Player):
    """Notes every row that it lets out."""

    def answer(self, frame):
        for post in map(unwrap, frame.batch.posts):
            if isinstance(post, pb.Agree):
                self.schema = Schema(post.schema)
        reply = super().answer(frame)
        for sample in harness.replies(reply or pb.Frame()):
            if isinstance(sample, pb.Sample) and sample.fresh.count:
                self.cells.append(sample.fresh.cells)
                self.rows |= {row.tobytes() for row in Rows.from_wire(sample.fresh, self.schema).x}
        return reply


def watched(name, frame, state=None, **options):
    member = harness.player(name, frame, state, Watched, **options)
    member.rows, member.cells = set(), []
    return member


def test_a_learner_that_needs_rows_is_refused_before_anything_leaves():
    group = [
        watched(name, frame, share_rows=None if name == "site1" else 0)
        for name, frame in harness.tables().items()
    ]
    with pytest.raises(InputError, match=r"site0, site2: .* shares none.* --share-rows"):
        harness.run(group, **POOLED)
    assert not any(member.rows for member in group)


def test_an_allowance_holds_over_jobs_and_restarts(tmp_path):
    seen = set()
    for seed in range(4):
        with closing(State(tmp_path)) as state:
            member = watched("north", harness.table(0), state, share_rows=50)
            other = harness.player("south", harness.table(1), share_rows=None)
            report = harness.run([member, other], seed=seed, **POOLED)
        assert report["sites"]["north"]["rows_sent"] == len(member.rows)
        assert report["sites"]["north"]["earlier_jobs"] == seed
        seen |= member.rows
    assert len(seen) == 50


def test_a_changed_table_does_not_renew_the_allowance(tmp_path):
    seen = set()
    for frame in (harness.table(0), harness.table(0)[::-1], harness.table(2)):
        with closing(State(tmp_path)) as state:
            member = watched("north", frame, state, share_rows=50)
            other = harness.player("south", harness.table(1), share_rows=None)
            harness.run([member, other], **POOLED)
        seen |= member.rows
    assert len(seen) == 50


@pytest.mark.parametrize("allowance", [0, 50])
def test_a_center_that_asks_for_everything_again_and_again_gets_no_more(allowance):
    """It skips the consent check, and reuses one job's id with new seeds."""
    member = watched("north", harness.table(0), share_rows=allowance)
    posts = harness.agreement(), pb.Reserve(), pb.DrawNext(count=200)
    for seed in range(4):
        start = harness.start([pb.DrawNext], seed=seed, **POOLED)
        member.answer(harness.batch(start, *posts))
    assert len(member.rows) == allowance


@pytest.mark.parametrize("ending", ["cancelled", "cancelled twice", "dropped"])
def test_a_sample_that_is_ready_too_late_stays_at_the_site(ending, monkeypatch):
    member, share = watched("north", harness.table(0), share_rows=None), Allowance.share
    drawing = threading.Event()

    def slowly(*arguments):
        drawing.set()
        until(lambda: len(member.dismissed) == len(ending.split()), 20)
        return share(*arguments)

    async def job():
        timeouts = Timeouts(step=2 if ending == "dropped" else 60)
        async with (
            harness.bench(timeouts=timeouts) as running,
            private_address(running.center) as at,
        ):
            playing = asyncio.create_task(stay_connected(member, partial(dial, at), worker=worker))
            job = running.submit(1, **POOLED)
            assert await asyncio.to_thread(drawing.wait, 20)
            if ending != "dropped":
                await running.center.cancel(job)
            if ending == "cancelled twice":
                second = running.submit(1, **POOLED)
                while "to check the table" not in running.center.job_status(second).detail:
                    await asyncio.sleep(0)
                await running.center.cancel(second)
            report = await running.finish(running.submit(1, strategy="local", model="stump"))
            playing.cancel()
            assert report["totals"]["rows_repeated"] == 0

    monkeypatch.setattr(Allowance, "share", slowly)
    with ThreadPoolExecutor(1) as worker:
        asyncio.run(job())
    assert not member.rows


def test_a_lowered_allowance_also_covers_rows_that_left_before():
    state = State()
    harness.run([harness.player("north", harness.table(0), state, share_rows=200)], **POOLED)
    member = watched("north", harness.table(0), state, share_rows=1)
    with pytest.raises(InputError, match="has released 200 and allows 1"):
        harness.run([member], **POOLED)
    assert not member.rows
    assert not harness.run([member], steps=3)["sites"]["north"]["lost"]


def test_broadcasting_rows_needs_its_own_consent():
    with pytest.raises(InputError, match="--share-with everyone"):
        copac.train(harness.tables(), "label", share_rows="all", fit_at="players", **POOLED)


@pytest.mark.parametrize("ending", ["done", "cancelled"])
def test_no_shared_row_is_left_in_the_centers_folder(tmp_path, ending):
    group = [watched(n, frame, share_rows=None) for n, frame in harness.tables(2, 4000).items()]

    def traces():
        stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        pieces = [c[i : i + 24] for m in group for c in m.cells for i in range(0, len(c) - 24, 500)]
        return sum(piece in stored for piece in pieces)

    async def job():
        with closing(Store(tmp_path)) as store:
            async with harness.bench(*group, store=store) as running:
                job = running.submit(2, learner="adaboost", model="stump", steps=8)
                await running.reach(job, 60)
                assert traces()
                listener = running.center.subscribe(job, 0)
                entries = [await anext(listener) for _ in range(60)]
                replies = [e.replied for e in entries if e.HasField("replied")]
                assert any(reply.erased.rows for reply in replies)
                assert all(reply.HasField("erased") for reply in replies)
                await (running.finish(job) if ending == "done" else running.center.cancel(job))
                assert running.center.job_status(job).state == ending
                assert traces() == 0

    asyncio.run(job())
