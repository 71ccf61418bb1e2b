"""A site under `--approve routine`: which jobs run by themselves, and which wait."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import dp_accounting
import numpy as np
import pytest

from copac.center import launch
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.protocol.convert import model_digest
from copac.common.protocol.guarantee import guarantee_in_words
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.jobs import job_settings
from copac.common.settings.train import TrainSettings
from copac.player.privacy import audit
from copac.player.privacy.keystream import derive
from copac.player.privacy.near_tables import keyed
from copac.player.runtime.table_migration import old_subject_hashes
from tests import harness
from tests.deploy.test_approval import JOB, POOLED, QUICK, approved_run, at_site, proposed, south
from tests.processes import until

pytestmark = pytest.mark.usefixtures("brisk")

STORED = Path(__file__).parents[1] / "stored" / "0.2.0"
LOGISTIC = {"kind": "regression", "family": "logistic", "privacy": "exact"}


def consent(player, job="f" * 12, **settings):
    """What a site answers to the proposal of a job with south."""
    start = launch.opening(job_settings(**settings), 2)
    return player.consider(job, pb.Proposal(start=start, sites=["north", "south"]))


def runs_by_itself(player, store=None, **settings):
    assert consent(player, **settings) == pb.Consent()
    report = harness.run([player, south()], store, **settings)
    assert not report["sites"]["north"]["lost"]
    return report


def refusal(player, *posts):
    (reply,) = harness.replies(player.answer(harness.batch(*posts, pb.Introduce())))
    return reply.reason


@pytest.fixture(scope="module")
def foreign_model():
    member = south()
    harness.run([member], strategy="local", model="stump", privacy="exact")
    return member.state.latest_model


@pytest.mark.parametrize(
    ("policy", "settings", "need", "option"),
    [
        ({}, {"privacy": "exact"}, "level", "--privacy exact"),
        ({}, {"privacy": "strict", "privacy_epsilon": 9}, "level", "--privacy-epsilon"),
        ({"privacy_limit": 0.5}, {}, "limit", "--privacy-limit"),
        ({"privacy": "exact"}, POOLED, "rows", "--share-rows"),
    ],
)
def test_a_job_beyond_the_policy_waits_or_is_refused_with_both_ways_on(
    north, policy, settings, need, option
):
    player = north(approve="routine", **policy)
    assert consent(player, **settings) == pb.Consent(waiting=True, needs=[need])
    unasked = refusal(player, launch.opening(job_settings(**settings), 2))
    assert option in unasked and "copac approve" in unasked
    with pytest.raises(InputError, match=f"{option}.*--approve routine.*copac approve"):
        harness.run([north(approve="auto", **policy), south()], **settings)


def test_an_approval_binds_the_terms_and_the_sites(north):
    player = north(approve="routine")
    start, other = (launch.opening(TrainSettings(privacy="exact", seed=n), 2) for n in (0, 1))
    assert consent(player, JOB, privacy="exact").waiting
    at_site(north, "pending")
    at_site(north, "approve", JOB)
    (key,) = harness.replies(player.answer(harness.batch(start, pb.Introduce())))
    members = pb.Members(names=["east", "north"], keys=[bytes(32), key.public])
    assert "not those that this site approved" in refusal(player, start, members)
    assert "not those that this site approved" in refusal(player, other)


def test_a_waiting_job_runs_once_the_player_has_the_option(north):
    async def scenario():
        async with harness.bench(north(approve="routine"), south()) as running:
            job = await proposed(running, privacy="exact", **QUICK)
            (need,) = running.center.job_status(job).needs
            assert need.startswith("At north it needs weaker privacy")
            await running.stop("north")
            running.join(north(approve="routine", privacy="exact"))
            async with asyncio.timeout(20):
                return await running.finish(job)

    assert not asyncio.run(scenario())["sites"]["north"]["lost"]
    assert "No job waits" in at_site(north, "pending")


def test_at_the_limit_only_an_identical_job_runs_by_itself(north):
    player = north(approve="routine", privacy_limit=1)
    runs_by_itself(player, **QUICK)
    spent = player.state.totals.spent
    runs_by_itself(player, **QUICK)
    assert player.state.totals.spent == spent
    assert consent(player, JOB, seed=1, **QUICK).waiting
    with pytest.raises(InputError, match="submit the job again"):  # south's table has changed
        harness.run([player, harness.player("south", harness.table(2))], **QUICK)
    assert consent(player, **QUICK).waiting


def test_the_models_that_a_job_gave_are_evaluated_however_the_site_spells_them(north, tmp_path):
    frame, store = harness.table(0), Store()
    frame.assign(label=frame.label.str.upper()).to_csv(north.table, index=False)
    (tmp_path / "words.toml").write_text("[a]\nmissing = [-99]\n")
    options = {"approve": "routine", "dictionary": str(tmp_path / "words.toml")}
    job = runs_by_itself(north(**options), store, **QUICK)["job"]
    files = {path.read_text() for path in north.folder.glob(f"[ms]*/{job}.json")}
    files.add(store.report(job).shared_model)
    assert len(files) == 3
    at_site(north, "prune", "--older-than", 0)
    for text in files:
        runs_by_itself(north(**options), kind="evaluate", model_file=text)


def test_a_foreign_model_waits_whatever_the_center_proposed(north, foreign_model):
    settings, player = {"kind": "evaluate", "model_file": foreign_model}, north(approve="routine")
    assert consent(player, **settings) == pb.Consent(waiting=True, needs=["model"])
    assert consent(player, JOB, **QUICK) == pb.Consent()
    start = launch.opening(job_settings(**settings), 2)
    assert "no job has given this site" in refusal(player, start)

    shown, report = approved_run(north, player, **settings)
    assert model_digest(foreign_model) in shown and not report["sites"]["north"]["lost"]
    assert consent(player, "e" * 12, **settings).waiting
    runs_by_itself(north(approve="auto"), **settings)


def test_a_stage_whose_model_is_not_known_yet_counts_as_foreign(north):
    start = harness.start([pb.Introduce], privacy="standard")
    start.stages.append(launch.opening(EvaluateSettings(), is_stage=True))
    player = north(approve="routine")
    assert player.consider("f" * 12, pb.Proposal(start=start, sites=["north"])).needs == ["model"]
    assert "no job has given this site" in refusal(player, start)


def with_a_gap(frame):
    return frame.assign(b=frame.b.mask(frame.index == 7))


def with_a_rare_colour(frame):
    return frame.assign(colour=frame.colour.mask(frame.index == 7, "mauve"))


@pytest.mark.parametrize("order", [1, pytest.param(-1, marks=pytest.mark.slow)])
def test_the_second_of_two_regressions_that_differ_by_a_row_waits(north, order):
    with_a_gap(harness.table(0)).to_csv(north.table, index=False)
    first, second = ({**LOGISTIC, "columns": names} for names in (["a"], ["a", "b"])[::order])
    player = north(approve="routine", privacy="exact")
    runs_by_itself(player, **first)
    runs_by_itself(player, **{**first, "columns": [*first["columns"], "c"]})
    assert consent(player, JOB, **second) == pb.Consent(waiting=True)  # and names no need
    with pytest.raises(InputError, match="fewer than 5 subjects"):
        harness.run([north(privacy="exact"), south()], **second)
    shown, report = approved_run(north, north(approve="routine", privacy="exact"), **second)
    assert "fewer than 5 subjects" in shown and not report["sites"]["north"]["lost"]


def test_a_row_that_the_center_leaves_out_midway_is_noticed_then(north):
    with_a_rare_colour(harness.table(0)).to_csv(north.table, index=False)
    player = north(approve="routine", privacy="exact")
    second = {**LOGISTIC, "columns": ["a", "colour"]}
    runs_by_itself(player, columns=["a"], **LOGISTIC)
    before = set(north.folder.glob("audit/*"))
    with pytest.raises(CopacError, match=r"fewer than 5 subjects.*submit the job again"):
        harness.run([player, south()], **second)
    (log,) = set(north.folder.glob("audit/*")) - before
    answered = audit.summarize(log).replies
    assert "CountCases" in answered and "Derivatives" not in answered
    assert not approved_run(north, player, **second)[1]["sites"]["north"]["lost"]


def test_a_first_regression_that_leaves_out_a_few_rows_runs_and_so_does_its_repeat(north):
    with_a_rare_colour(harness.table(0)).assign(c=lambda t: t.c.mask(t.index == 9)).to_csv(
        north.table, index=False
    )
    player = north(approve="routine", privacy="exact")
    for _ in range(2):
        assert runs_by_itself(player, **LOGISTIC)["rows_used"] == 598


def test_a_state_of_format_2_keeps_its_last_exact_table_and_its_models(north):
    shutil.copytree(STORED / "north", north.folder)
    shutil.copy(STORED / "north.csv", north.table)
    for path in (north.folder, *north.folder.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    cohort = harness.cohort(north.table)
    hashes = old_subject_hashes({**cohort.features, "": cohort.label}, None)
    key = derive((north.folder / "secret").read_bytes(), "subjects")
    with closing(sqlite3.connect(north.folder / "player.sqlite")) as db, db:
        last_exact = np.sort(keyed(hashes, key)).tobytes()
        db.execute("REPLACE INTO facts VALUES ('last_exact', ?)", (last_exact,))

    player = north(approve="routine", privacy="exact")
    assert consent(player, privacy="exact") == pb.Consent()
    shared = (north.folder / "shared.json").read_text()
    assert consent(player, kind="evaluate", model_file=shared) == pb.Consent()
    old_job = next(north.folder.glob("models/*")).stem
    assert "differential privacy" not in at_site(north, "ledger", old_job)
    north.table.write_text("".join(north.table.read_text().splitlines(keepends=True)[:-1]))
    assert consent(north(approve="routine", privacy="exact"), privacy="exact").waiting


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "ε = 10 and δ = 0.00001."),
        ({"privacy": "strict", "privacy_epsilon": 2.5}, "ε = 2.5 and δ = 0.000001."),
        ({"privacy": "exact"}, "rests on trust in the analyst"),
    ],
)
def test_pending_and_ledger_state_the_guarantee(north, settings, words):
    north.table.write_text(harness.table(0, 1000).to_csv(index=False))
    player = north(approve="manual", privacy_limit=4)
    shown, report = approved_run(north, player, kind="describe", **settings)
    assert words in shown and words in at_site(north, "ledger", report["job"])
    for text in (shown, at_site(north, "ledger")):
        assert "4 standard jobs, together have differential privacy with ε = 24.4" in text
        assert "A changed record counts twice" in text


@pytest.mark.parametrize("jobs", [1, 3, 20])
def test_the_stated_epsilon_is_that_of_dp_accounting(jobs):
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-2)
    true = accountant.compose(dp_accounting.GaussianDpEvent(0.5 / jobs**0.5)).get_epsilon(1e-5)
    stages = [pb.Settings(privacy="standard")] * jobs
    for sentences in (guarantee_in_words(stages), guarantee_in_words(limit=jobs)):
        stated = float(sentences[0].split("ε = ")[1].split()[0])
        assert true - 0.01 < stated < true + 0.11


@pytest.mark.parametrize("limit", [0, 1e9])
def test_any_limit_has_an_epsilon(limit):
    assert "ε = " in guarantee_in_words(limit=limit)[0]


def test_a_job_that_sends_rows_claims_no_differential_privacy():
    (sentence,) = guarantee_in_words([pb.Settings(privacy="standard")], sends_rows=True)
    assert "rests on trust" in sentence


@pytest.mark.slow
def test_by_default_a_player_waits_and_run_says_who_must_do_what(processes, clinics, cli):
    processes.center()
    processes.player("west", clinics["west"])
    processes.finish(processes.submit(1, **QUICK))
    center = "--center", processes.address
    run = processes.start(
        "run", "run", *center, "--sites", 1, "--kind", "describe", "--privacy", "exact"
    )
    until(lambda: "copac approve" in processes.log("run"))
    (job,) = (job["job"] for job in processes.status()["jobs"] if job["unapproved"])
    for text in (processes.log("run"), cli("status", *center).stdout):
        said = " ".join(text.split())
        assert "approval at west" in said and f"copac approve {job}" in said
        assert "At west it needs weaker privacy" in said
    for command in (("pending",), ("approve", job)):
        assert cli(*command, "--state", processes.folder / "west").returncode == 0
    assert run.wait(60) == 0
