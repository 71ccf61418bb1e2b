"""A site that approves each job by hand, and one whose table is edited between jobs."""

import asyncio
import os

import pytest
from typer.testing import CliRunner

import copac
from copac.center import launch
from copac.center.runtime.dispatcher import Timeouts
from copac.center.runtime.store import Store
from copac.cli import app
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.protocol.convert import settings_to_wire
from copac.common.protocol.plan import QUERIES
from copac.common.settings.train import TrainSettings
from copac.player.runtime.player import Player
from tests import harness

QUICK = {"model": "linear", "steps": 2}
POOLED = {"learner": "pooled", "model": "stump"}
JOB = "0" * 12


pytestmark = pytest.mark.usefixtures("brisk")


def at_site(north, *command):
    """What a command prints at the site, as one line."""
    arguments = [*map(str, command), "--state", str(north.folder)]
    return " ".join(CliRunner().invoke(app, arguments, catch_exceptions=False).output.split())


def south():
    return harness.player("south", harness.table(1), share_rows=None)


async def eventually(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def proposed(running, sites=2, **settings):
    """Submits a job, and returns it once it waits for north."""
    job = running.submit(sites, **settings)
    await eventually(lambda: running.center.job_status(job).unapproved == ["north"])
    return job


def approved_run(north, player, *grant, **settings):
    """Returns what `pending` showed of a job, and the job's report."""

    async def job():
        async with harness.bench(player, south()) as running:
            job = await proposed(running, **settings)
            shown = at_site(north, "pending")
            at_site(north, "approve", job, *grant)
            return shown, await running.finish(job)

    return asyncio.run(job())


def test_a_job_waits_past_every_timeout_and_blocks_no_other(north):
    async def scenario():
        player = north(approve="manual")
        async with harness.bench(player, south(), timeouts=Timeouts(0.05, 2)) as running:
            job = await proposed(running, **QUICK)
            wire = settings_to_wire(TrainSettings(**QUICK))
            await running.finish(
                running.center.submit(pb.SubmitRequest(settings=wire, names=["south"]))
            )
            await running.stop("north")
            await asyncio.sleep(0.2)
            status = running.center.job_status(job)
            assert (status.state, status.detail) == ("waiting", "waiting for approval at north")
            assert not list(north.folder.glob("audit/*"))
            shown = at_site(north, "pending")
            plan = launch.opening(TrainSettings(**QUICK)).plan
            assert all(QUERIES[name].text in shown for name in (*plan.sums, *plan.each))
            assert job in shown and "north, south" in shown and "Beyond" not in shown
            at_site(north, "approve", job)  # while the player is down
            running.join(north(approve="manual"))
            assert not (await running.finish(job))["sites"]["north"]["lost"]
            assert "No job waits" in at_site(north, "pending")
            assert QUERIES["CountErrors"].text in at_site(north, "ledger", job)

    asyncio.run(scenario())


def test_a_rejected_job_fails_with_the_reason_and_a_cancelled_one_is_withdrawn(north):
    async def scenario():
        async with harness.bench(north(approve="manual"), south()) as running:
            rejected, cancelled, missed = [await proposed(running, **QUICK) for _ in range(3)]
            at_site(north, "reject", rejected, "--reason", "no ethics vote")
            with pytest.raises(InputError, match=r"north: .*rejected the job \(no ethics vote\)"):
                await running.finish(rejected)
            await running.center.cancel(cancelled)
            await eventually(lambda: cancelled not in at_site(north, "pending"))
            await running.stop("north")
            await running.center.cancel(missed)
            running.join(north(approve="manual"))
            await eventually(lambda: "No job waits" in at_site(north, "pending"))
            for job, reason in ((rejected, "rejected"), (cancelled, "is over"), (JOB, "no job")):
                with pytest.raises(InputError, match=reason):
                    at_site(north, "approve", job)

    asyncio.run(scenario())
    assert not list(north.folder.glob("audit/*"))
    assert at_site(north, "ledger").count("withdrawn") == 2


def test_a_site_can_leave_a_job_that_it_approved(north):
    async def scenario():
        async with harness.bench(north(approve="manual"), south()) as running:
            job = await proposed(running, model="trees", steps=3)
            at_site(north, "approve", job)
            await eventually(lambda: running.center.job_status(job).HasField("started"))
            # A rejection while the sites still agree on their columns would fail the job.
            while not (running.center.job_status(job).round or running.center.store.status(job)):
                await asyncio.sleep(0)
            at_site(north, "reject", job)
            return (await running.finish(job))["sites"]

    sites = asyncio.run(scenario())
    assert "rejected" in sites["north"]["reason"] and not sites["south"]["lost"]


def test_the_sites_that_were_shown_are_those_that_run_through_a_restart(north):
    async def scenario():
        store, group = Store(), [north(approve="manual"), south()]
        async with harness.bench(*group, store=store) as running:
            job = await proposed(running, **QUICK)
            at_site(north, "pending")
        async with harness.bench(*group, *harness.players(1), store=store) as running:
            at_site(north, "approve", job)
            return await running.finish(job)

    assert list(asyncio.run(scenario())["sites"]) == ["north", "south"]


@pytest.mark.parametrize(
    ("policy", "settings", "words"),
    [
        ({}, {"privacy": "exact"}, "accepts standard"),
        ({}, {"privacy": "strict", "privacy_epsilon": 30}, "--privacy-epsilon 3"),
        ({"privacy_limit": 0.5}, {}, "past --privacy-limit 0.5"),
    ],
)
def test_an_approval_grants_one_job_more_than_the_policy(north, policy, settings, words):
    player = north(approve="manual", **policy)
    for _ in range(2):  # the second has to ask as well
        shown, report = approved_run(north, player, **QUICK, **settings)
        assert words in shown and not report["sites"]["north"]["lost"]
    with pytest.raises(InputError, match="--privacy"):
        harness.run([north(**policy), south()], seed=1, **QUICK, **settings)


def test_rows_need_a_number_and_count_from_then_on(north):
    player = north(approve="manual")
    with pytest.raises(InputError, match="give --share-rows N"):
        approved_run(north, player, **POOLED)
    _, report = approved_run(north, player, "--share-rows", 40, **POOLED)
    assert report["sites"]["north"]["rows_sent"] == 40
    assert "40 released, 0 left of --share-rows 0" in at_site(north, "ledger")
    with pytest.raises(InputError, match="So far 40 have"):
        approved_run(north, player, "--share-rows", 39, **POOLED)


def test_a_need_that_arises_after_the_approval_is_asked_for_again(north):
    harness.run([north(privacy="exact")], privacy="exact", **QUICK)

    async def scenario():
        player = north(privacy="exact", approve="manual")
        async with harness.bench(player) as running:
            job = await proposed(running, 1, privacy="exact", **QUICK)
            assert "Beyond" not in at_site(north, "pending")
            harness.table(0)[1:].to_csv(north.table, index=False)
            at_site(north, "approve", job)
            await eventually(lambda: player.approvals.get(job).waiting)
            with pytest.raises(InputError, match="nobody has read yet"):
                at_site(north, "approve", job)
            assert "fewer than 5 subjects" in at_site(north, "pending")
            at_site(north, "approve", job)
            return await running.finish(job)

    assert asyncio.run(scenario())["sites"]["north"]["rows"] == 299


def test_an_approval_covers_no_other_terms_or_sites(north):
    player = north(approve="manual")
    start, other = (launch.opening(TrainSettings(seed=seed), 2) for seed in (0, 1))

    def reply(*posts):
        return harness.replies(player.answer(harness.batch(*posts, pb.Introduce())))[-1]

    assert player.consider(JOB, pb.Proposal(start=start, sites=["north", "south"])).waiting
    assert "nobody at the site has approved" in reply(start).reason
    assert player.consider(JOB, pb.Proposal(start=start, sites=["north", "south"])).waiting
    at_site(north, "pending")
    for swapped in ((other, ["north", "south"]), (start, ["north", "east"])):
        consent = player.consider(JOB, pb.Proposal(start=swapped[0], sites=swapped[1]))
        assert "not those that this site was shown" in consent.refusal
    at_site(north, "approve", JOB)
    assert "not those that this site approved" in reply(other).reason
    members = pb.Members(names=["east", "north"], keys=[bytes(32), reply(start).public])
    assert "not those that this site approved" in reply(start, members).reason


@pytest.mark.parametrize(("level", "noised"), [("standard", True), ("exact", False)])
def test_the_terms_say_which_totals_are_exact(north, level, noised):
    start = launch.opening(TrainSettings(privacy=level), 1)
    north(approve="manual").consider(JOB, pb.Proposal(start=start, sites=["north"]))
    shown = at_site(north, "pending")
    before, _, exact = shown.partition("as exact totals")
    assert (QUERIES["Gradient"].text in before, "no noise" in shown) == (noised, not noised)
    assert all((QUERIES[name].text in exact) != noised for name in start.plan.sums)


def test_the_operators_text_cannot_steer_the_sites_terminal(north):
    start = launch.opening(TrainSettings(label="a\x1b[2J\nRows: none leaves."), 1)
    north(approve="manual").consider(JOB, pb.Proposal(start=start, sites=["north"]))
    assert r"--label 'a\x1b[2J\nRows: none leaves.'" in at_site(north, "pending")


def test_a_site_that_never_says_whether_it_would_start_fails_the_job():
    class Mute(Player):
        def handle(self, frame):
            return None

    with pytest.raises(CopacError, match=r"a gave no reply within 0\.1 s"):
        harness.run([harness.player("a", harness.table(0), kind=Mute)], timeouts=Timeouts(step=0.1))


def test_each_job_runs_on_the_file_as_it_is_then(north):
    async def scenario():
        async with harness.bench(north()) as running:

            async def job():
                return await running.finish(running.submit(1, **QUICK))

            await job()
            text, then = north.table.read_text(), north.table.stat()
            north.table.write_text(text.replace("0.1", "0.2", 1))
            os.utime(north.table, ns=(then.st_atime_ns, then.st_mtime_ns))
            assert "changed since the last job at north" in " ".join((await job())["notes"])
            assert "changed" not in " ".join((await job())["notes"])
            north.table.unlink()
            with pytest.raises(InputError, match="north: its table cannot be read"):
                await job()
            harness.table(0)[:200].to_csv(north.table, index=False)
            assert (await job())["sites"]["north"]["rows"] == 200
            assert running.center.status().players[0].rows == 200

    asyncio.run(scenario())


def test_a_job_is_not_replayed_on_a_table_that_changed_during_a_crash(north):
    async def scenario():
        async with harness.bench(north(), south()) as running:
            job = running.submit(2, model="trees", steps=3)
            await running.reach(job, 25)
            await running.stop("north")
            log = north.folder / "audit" / f"{job}.jsonl"
            logged = log.read_text()
            harness.table(0)[1:].to_csv(north.table, index=False)
            running.join(north())
            sites = (await running.finish(job))["sites"]
            assert "changed table" in sites["north"]["reason"] and not sites["south"]["lost"]
            assert log.read_text() == logged

    asyncio.run(scenario())


def test_each_site_keeps_the_shared_model(north):
    store = Store()
    job = harness.run([north(), south()], store, **QUICK)["job"]
    harness.run([north()], strategy="local", model="stump")
    files = [*north.folder.glob("shared/*"), north.folder / "shared.json"]
    assert [file.name for file in files] == [f"{job}.json", "shared.json"]
    assert {file.read_text() for file in files} == {store.report(job).shared_model}
    assert copac.load(files[1]).certificate == {}


def with_a_deleted_query(terms):
    terms.start.plan.each.append("AskTheOldWay")


def with_a_deleted_kind(terms):
    terms.start.settings.kind = "census"


def with_a_deleted_option(terms):
    terms.start.settings.MergeFromString(b"\xc0\x3e\x01")  # field 1000, set to 1


@pytest.mark.parametrize(
    ("age", "words"),
    [
        (with_a_deleted_query, "AskTheOldWay"),
        (with_a_deleted_kind, "census"),
        (with_a_deleted_option, "options that this release does not know"),
    ],
)
def test_a_request_of_an_earlier_release_is_listed_and_cannot_be_approved(north, age, words):
    player, later_job = north(approve="manual"), "1" * 12
    terms = pb.Proposal(start=launch.opening(TrainSettings(), 1), sites=["north"])
    old_terms = pb.Proposal.FromString(terms.SerializeToString())
    age(old_terms)
    player.approvals.receive(JOB, old_terms, {})
    assert player.consider(later_job, terms).waiting

    shown = at_site(north, "pending")
    assert words in shown and f"copac reject {JOB}" in shown
    assert f"copac approve {JOB}" not in shown and f"copac approve {later_job}" in shown
    with pytest.raises(InputError, match=f"cannot be approved.*{words}"):
        at_site(north, "approve", JOB)
    assert player.approvals.get(JOB).waiting
    assert at_site(north, "ledger").count("waiting") == 2
    at_site(north, "reject", JOB)
    assert "was rejected" in at_site(north, "ledger", JOB)


def test_the_ledger_shows_a_job_whose_log_names_a_deleted_query(north):
    job = harness.run([north(), south()], **QUICK)["job"]
    listed, lines = at_site(north, "ledger"), at_site(north, "ledger", job).count(" time")
    log = north.folder / "audit" / f"{job}.jsonl"
    log.write_text(log.read_text().replace('"Summarize"', '"AskTheOldWay"'))
    assert job in listed and at_site(north, "ledger") == listed
    shown = at_site(north, "ledger", job)
    assert "Replies to AskTheOldWay" in shown and shown.count(" time") == lines


@pytest.mark.parametrize(
    ("privacy", "words"),
    [
        ("exact", "the center can work out each site's own sums"),
        ("standard", "It spends up to 2 of the --privacy-limit"),
    ],
)
def test_the_terms_say_what_a_validation_costs_and_reveals(north, privacy, words):
    player = north(approve="manual")
    others = harness.players(2)

    async def job():
        async with harness.bench(player, *others) as running:
            job = running.submit(3, privacy=privacy, validate="sites")
            await eventually(lambda: running.center.job_status(job).unapproved == ["north"])
            return at_site(north, "pending")

    shown = asyncio.run(job())
    assert words in shown and "adds 3 fits" in shown and "3 times the bytes" in shown
