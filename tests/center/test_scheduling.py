"""Which jobs run when, and what the status says of them."""

import asyncio
import time

import pytest

from copac.center.runtime.dispatcher import Timeouts
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.protocol.convert import settings_to_wire
from copac.common.settings.jobs import job_settings
from copac.local.memory import join_in_memory
from tests import harness
from tests.processes import until

QUICK = {"strategy": "local", "model": "stump"}


def submit(running, *names, **settings):
    wire = settings_to_wire(job_settings(**settings))
    return running.center.submit(pb.SubmitRequest(settings=wire, names=names))


def test_a_job_that_waits_blocks_no_other_and_says_what_for():
    async def scenario():
        async with harness.bench(*harness.players(4)) as running:
            center = running.center
            short, unmet = running.submit(9), submit(running, "site0", "far")
            held = submit(running, "site0", "site1", steps=500)
            await running.reach(held, 20)
            await running.stop("site1")
            behind = submit(running, "site0", "site2", **QUICK)
            everyone = running.submit(1, **QUICK)
            report = await running.finish(submit(running, "site3", "site2", **QUICK))
            assert list(report["sites"]) == ["site2", "site3"]
            assert {job.job: job.detail for job in center.status().jobs if not job.ended} == {
                short: "waiting for players: 3 of 9 are connected",
                unmet: "waiting for far to connect",
                held: "waiting for site1 to come back",
                behind: f"waiting for site0 to finish job {held}",
                everyone: f"waiting for site0 to finish job {held}",
            }
            absent = center.status().players[1]
            assert (absent.job, absent.drop_time) == (held, absent.since + 120)
            await center.cancel(held)
            await running.finish(everyone)
            first, second = center.job_status(behind), center.job_status(everyone)
            assert first.submitted < first.started < first.ended < second.started < time.time()
            assert second.participants == ["site0", "site2", "site3"]

    asyncio.run(scenario())


def test_the_status_names_the_sites_that_were_dropped_or_missed_the_target():
    async def scenario():
        async with harness.bench(*harness.players(), timeouts=Timeouts(grace=0.1)) as running:
            job = running.submit(3, steps=5, epsilon=0.001)
            await running.reach(job, 12)
            await running.stop("site1")
            await running.finish(job)
            return running.center.job_status(job)

    status = asyncio.run(scenario())
    assert (status.dropped, status.uncertified) == (["site1"], ["site0", "site1", "site2"])


@pytest.mark.parametrize("sites", [{}, {"names": ["a\n"]}, {"names": ["a"], "sites": 1}])
def test_a_bad_choice_of_sites_is_refused(sites):
    async def scenario():
        async with harness.bench() as running:
            running.center.submit(pb.SubmitRequest(**sites))

    with pytest.raises(InputError, match="site"):
        asyncio.run(scenario())


def test_a_second_player_under_a_name_is_logged_once_and_shown(caplog):
    async def scenario():
        async with harness.bench(*harness.players(1)) as running:
            await running.finish(running.submit(1, **QUICK))
            assert not running.center.status().warnings
            for _ in range(2):
                with pytest.raises(CopacError, match="connected already"):
                    await join_in_memory(running.center, *harness.players(1))
            return running.center.status()

    (warning,) = asyncio.run(scenario()).warnings
    assert "A second player tried to join as 'site0'" in warning
    assert [r.site for r in caplog.records if r.msg == "second player refused"] == ["site0"]


def test_a_report_says_when_a_table_has_changed_even_after_a_prune():
    store, frames = Store(), harness.tables()

    def changes():
        report = harness.run([harness.player(*site) for site in frames.items()], store, **QUICK)
        store.prune(time.time())
        return [note.partition(" at ")[2] for note in report["notes"] if "changed" in note]

    assert changes() == []
    frames["site0"].loc[7, "a"] += 1
    frames["site2"] = frames["site2"][:290]
    assert changes() == ["site0, site2 (from 300 to 290 rows)."]
    assert changes() == []


@pytest.mark.slow
def test_two_jobs_overlap_through_a_kill_and_give_the_models_that_they_give_alone(
    processes, clinics
):
    groups, settings = (["east", "north"], ["south", "west"]), {"model": "trees", "steps": 40}
    processes.center()
    for name, path in clinics.items():
        processes.player(name, path)
    until(lambda: len(processes.connected()) == 4)
    jobs = [processes.submit(group, **settings) for group in groups]
    until(lambda: all(job["step"] > 2 for job in processes.status()["jobs"]))
    processes.kill("center")
    killed = time.time()
    processes.start("center")
    for job in jobs:
        processes.finish(job)
        assert processes.job(job)["started"] < killed < processes.job(job)["ended"]
    for job, group in zip(jobs, groups, strict=True):
        processes.finish(alone := processes.submit(group, **settings))
        assert processes.models(job, group) == processes.models(alone, group)
