"""A study as one job: what a site reads, approves, pays and keeps, and what a fault costs."""

import asyncio
import json
import re
from dataclasses import replace

import pytest

import copac
from copac.center import launch
from copac.center.kinds import KINDS
from copac.center.runtime.dispatcher import Timeouts
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.errors import InputError
from copac.common.protocol.convert import settings_to_wire
from copac.reports.data import report_data
from copac.reports.page.render import render
from copac.studies.file import read_study
from tests import harness
from tests.deploy.test_approval import JOB, at_site, eventually
from tests.processes import until
from tests.studies.small_study import (
    MISTAKES,
    NAMES,
    NOT_COUNTS,
    SITES,
    TEXT,
    TOO_FEW_BYTES,
    before_the_model,
    written,
)

pytestmark = pytest.mark.usefixtures("brisk")

NOISED = TEXT.replace('privacy = "exact"', "")
TABLES = {"north": harness.table(0), "south": harness.table(1), "east": harness.table(2)}


@pytest.fixture
def study(tmp_path):
    return lambda text=TEXT: read_study(written(tmp_path, text))


def players(*names):
    return [harness.player(name, TABLES[name]) for name in names or SITES]


def submit(running, settings):
    return running.center.submit(pb.SubmitRequest(settings=settings_to_wire(settings), names=SITES))


def proposal(settings, sites=SITES):
    return pb.Proposal(start=launch.opening(settings, len(sites)), sites=sites)


def run(settings, store=None):
    async def job():
        async with harness.bench(*players(), store=store) as running:
            return await running.finish(submit(running, settings))

    return asyncio.run(job())


def test_a_cox_regression_hands_its_model_to_a_later_analysis(study):
    report = run(
        study(
            'privacy = "exact"\nlabel = "label"\ntime = "t"\nhorizon = [1]\n'
            'derive = { t = "abs(c)" }\n'
            '[analyses.cox]\nkind = "regression"\nfamily = "cox"\nformula = "label ~ a + b"\n'
            'site = ["north", "south"]\n'
            '[analyses.external]\nkind = "evaluate"\nmodel_from = "cox"\nsite = ["east"]\n'
        )
    )
    external = report["analyses"]["external"]
    assert external["metrics"]["c_index"]["low"] > 0.5 and external["horizons"][0]["time"] == 1


def findings(report):
    table1, odds, model, external = (report["analyses"][name] for name in NAMES)
    return table1["baseline"], odds["coefficients"], model["metrics"], external["metrics"]


@pytest.fixture(scope="module")
def on_one_machine(tmp_path_factory):
    return copac.study(written(tmp_path_factory.mktemp("study")), TABLES, in_process=True).report


def test_each_analysis_has_the_report_of_a_job_of_its_own(study, on_one_machine):
    store = Store()
    report = run(study(), store)
    assert findings(report) == findings(on_one_machine)
    for name, own in report["analyses"].items():
        alone = on_one_machine["analyses"][name]
        assert own.keys() == alone.keys() and own["sites"].keys() == alone["sites"].keys()
        assert [each["steps"] for each in own["rounds"]] == [e["steps"] for e in alone["rounds"]]
        assert own["plan"] == alone["plan"]
    (status,) = store.latest()
    sent = sum(own["totals"]["bytes_up"] for own in report["analyses"].values())
    assert 0 < status.totals.bytes_up - sent < 100 * len(SITES)  # the keys are for all
    at_the_center = render(report_data(store.report(status.job)), files_at=f"{status.job}/")
    assert "Patient flow" in at_the_center and "report.html" not in at_the_center


def test_a_site_approves_once_and_pays_for_its_own_part(north, study):
    player = north(approve="routine", privacy_limit=1.5)

    async def job():
        async with harness.bench(player, *players("east", "south")) as running:
            job = submit(running, study(NOISED))
            await eventually(lambda: running.center.job_status(job).unapproved == ["north"])
            shown = at_site(north, "pending")
            at_site(north, "approve", job)
            stages = [update.status.stage async for update in running.center.watch(job)]
            return job, shown, stages, await running.finish(job)

    job, shown, stages, report = asyncio.run(job())
    assert report["state"] == "done" and stages[-1] == ""
    assert shown.count("has waited for approval") == 1 and "Colours & <outcomes>" in shown
    assert "Analysis 3 of 4, model: it trains a model" in shown
    assert "Analysis 4 of 4, external: this site takes no part in it." in shown
    assert "takes part in 3 of the 4, which spend up to 2 of the --privacy-limit" in shown
    assert "Taking table1, model alone as one job: All that" in shown and "ε = 15.5" in shown
    assert "Taking odds alone as one job: This job is exact" in shown
    assert "model file that no job has given" not in shown  # which only east is asked
    assert 1.5 < player.state.totals.spent <= 2
    assert [path.name for path in north.folder.glob("models/*")] == [f"{job}.model.json"]


@pytest.mark.parametrize(
    "edit",
    [("logistic", 'logistic"\nseed = 1 #"'), ("title", "# amended\ntitle"), ('"east"', '"south"')],
)
def test_an_edited_study_waits_again(north, study, edit):
    player = north(approve="routine")
    assert player.consider(JOB, proposal(study())).waiting
    at_site(north, "pending")
    at_site(north, "approve", JOB)
    assert player.consider(JOB, proposal(study())) == pb.Consent()
    edited = proposal(study(TEXT.replace(*edit)))
    assert player.consider("1" * 12, edited).waiting
    assert "not those that this site was shown" in player.consider(JOB, edited).refusal
    other_sites = proposal(study(), [*SITES, "west"])
    assert "not those that this site was shown" in player.consider(JOB, other_sites).refusal
    (reply,) = harness.replies(player.answer(harness.batch(edited.start, pb.Introduce())))
    assert "not those that this site approved" in reply.reason


def test_a_site_is_not_asked_for_what_only_others_do(north, study):
    exact_elsewhere = """
        [analyses.table1]
        kind = "describe"
        privacy = "strict"
        privacy_epsilon = 1
        [analyses.odds]
        kind = "regression"
        family = "logistic"
        site = ["east", "south"]
    """
    terms = proposal(study(exact_elsewhere))
    player = north(approve="routine", privacy="strict", privacy_limit=0.1)
    assert player.consider(JOB, terms) == pb.Consent()
    (key,) = harness.replies(player.answer(harness.batch(terms.start, pb.Introduce())))
    assert isinstance(key, pb.Key)
    opening = harness.batch(pb.OpenStage(number=2, sites=3), pb.Summarize(), position=2)
    (refusal,) = harness.replies(player.answer(opening))
    assert refusal.reason == "this site takes no part in that stage"


def test_nothing_runs_on_the_terms_of_the_study_itself(study):
    (player,) = players("north")
    posts = harness.batch(proposal(study()).start, harness.agreement(), pb.Introduce())
    (refusal,) = harness.replies(player.answer(posts))
    assert refusal.reason == "a Agree post came out of turn"


@pytest.mark.parametrize("name", ["../model", "TABLE1"])
def test_a_site_refuses_a_name_that_would_misplace_a_file(study, name):
    start = proposal(study()).start
    start.stages[2].name = name
    (refusal,) = harness.replies(players("north")[0].answer(harness.batch(start, pb.Introduce())))
    assert refusal.reason == "the job's terms are wrong"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    MISTAKES,
)
def test_a_mistake_is_found_before_anyone_is_asked_to_approve(north, study, old, new, words):
    consent = north(approve="routine").consider(JOB, proposal(study(TEXT.replace(old, new))))
    assert re.search(words, consent.refusal)
    assert "No job waits" in at_site(north, "pending")


def test_the_center_checks_a_study_as_its_file_is_checked(study):
    backwards = replace(study(), analyses=study().analyses[::-1])
    with pytest.raises(InputError, match="an earlier analysis that trains"):
        run(backwards)


@pytest.mark.parametrize(
    "broken",
    [pytest.param(TOO_FEW_BYTES, marks=pytest.mark.slow), NOT_COUNTS],
    ids=["center", "sites"],
)
def test_after_a_failure_and_a_restart_of_everything_the_rest_finishes(
    study, on_one_machine, broken
):
    store = Store()

    async def job():
        async with harness.bench(*players(), store=store) as running:
            job = submit(running, study(before_the_model(broken)))
            while running.center.job_status(job).stage != "model (4 of 5)":
                assert store.status(job) is None
                await asyncio.sleep(0)
            await running.reach(job, store.last_position(job) + 20)
        async with harness.bench(*players(), store=store) as running:
            return await running.finish(job), store.status(job)

    report, status = asyncio.run(job())
    assert findings(report) == findings(on_one_machine)
    assert report["analyses"]["broken"]["bad_input"] and not status.dropped
    assert status.failed_stages == ["broken"] and "'broken' failed" in status.detail


def test_the_ledger_does_not_call_a_study_refused_for_one_analysis(north, study):
    async def job():
        async with harness.bench(north(privacy="exact"), *players("east", "south")) as running:
            job = submit(running, study('privacy = "exact"\n' + NOT_COUNTS))
            await running.finish(job)
            return job

    job = asyncio.run(job())
    assert "study exact auto" in at_site(north, "ledger")
    assert "The player refused an analysis: " in at_site(north, "ledger", job)


def test_a_bug_in_one_analysis_loses_no_other(study, monkeypatch, no_unexpected_error):
    settings = study()
    monkeypatch.setattr(KINDS["train"], "run", lambda *_: 1 / 0)
    analyses = run(settings)["analyses"]
    assert [each["state"] for each in analyses.values()] == ["done", "done", "failed", "failed"]
    assert analyses["external"]["reason"] == "analysis 'model' gave no model to evaluate"
    assert no_unexpected_error.pop().exc_info[0] is ZeroDivisionError


def test_a_site_that_stays_away_costs_only_the_analyses_that_need_it(study):
    async def job():
        async with harness.bench(*players(), timeouts=Timeouts(grace=0.01)) as running:
            job = submit(running, study())
            while not running.center.job_status(job).stage.startswith("odds"):
                await asyncio.sleep(0)
            await running.stop("east")
            return await running.finish(job)

    analyses = asyncio.run(job())["analyses"]
    assert [each["state"] for each in analyses.values()] == ["done", "failed", "done", "failed"]
    assert "east, as it stayed away" in analyses["external"]["reason"]


@pytest.fixture
def deployed(processes, tmp_path):
    processes.center()
    for name, table in TABLES.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        processes.player(name, tmp_path / f"{name}.csv", label="label")
    until(lambda: processes.connected() == set(SITES))
    return processes


def approve_everywhere(deployed, cli, sites=SITES):
    """Approves the latest job at some sites once it waits for them, and returns its id."""
    until(lambda: [j for j in deployed.status()["jobs"] if set(j["unapproved"]) == set(sites)])
    job = deployed.status()["jobs"][-1]["job"]
    for site in sites:
        assert job in cli("pending", "--state", deployed.folder / site).stdout
        assert cli("approve", job, "--state", deployed.folder / site).returncode == 0
    return job


@pytest.mark.slow
def test_the_same_command_picks_a_study_up_after_any_crash(deployed, cli, on_one_machine, tmp_path):
    text = TEXT.replace('site = ["east"]', 'site = ["east"]\nmax_bytes = 900')
    out = tmp_path / "out"
    command = ["study", written(tmp_path, text), "--center", deployed.address, "--sites", 3]
    deployed.start("operator", *command, "--out", out)
    until(lambda: deployed.status()["jobs"])
    deployed.kill("operator")
    job = approve_everywhere(deployed, cli)
    until(lambda: deployed.job(job)["started"])
    for name in ("center", "north"):
        deployed.kill(name)
        deployed.start(name)
    until(deployed.status)
    assert deployed.start("operator").wait() == 2
    assert "external failed: --max-bytes 900" in deployed.log("operator")
    assert [each["job"] for each in deployed.status()["jobs"]] == [job]
    assert (deployed.folder / "north" / "reports" / f"{job}.model.html").exists()
    watched = cli("watch", job, "--center", deployed.address, "--out", tmp_path / "fetched")
    assert watched.returncode == 2 and (tmp_path / "fetched" / "odds" / "report.html").exists()

    written(tmp_path)  # only the analysis that was mended runs, and only its site is asked
    operator = deployed.start("operator")
    second = approve_everywhere(deployed, cli, ["east"])
    assert operator.wait() == 0
    report = json.loads((out / "report.json").read_text())
    assert [each["job"] for each in report["analyses"].values()] == [job, job, job, second]
    assert findings(report) == findings(on_one_machine)
    assert deployed.start("operator").wait() == 0 and len(deployed.status()["jobs"]) == 2


@pytest.mark.slow
def test_a_notebook_drives_a_center(deployed, cli, on_one_machine, tmp_path, caplog):
    async def cell():  # a notebook runs each in its own event loop
        center = copac.connect(deployed.address)
        assert {player["name"] for player in center.status()["players"]} == set(SITES)
        trained = center.train(["north", "south"], model="linear", steps=3, out=tmp_path / "model")
        assert isinstance(trained, copac.Result) and (tmp_path / "model" / "shared.json").exists()
        assert center.evaluate(trained.shared, site="north").report["sites"]["north"]["trained_on"]
        assert list(center.describe(by="label").report["sites"]) == list(SITES)
        with pytest.raises(InputError, match="an option of each site's player"):
            center.describe(3, group="id")

        loop = asyncio.get_running_loop()
        approval = loop.run_in_executor(None, approve_everywhere, deployed, cli)
        odds = center.regression(3, "label", "logistic").report
        assert f"copac approve {await approval}" in caplog.text
        assert odds["coefficients"] == on_one_machine["analyses"]["odds"]["coefficients"]
        approval = loop.run_in_executor(None, approve_everywhere, deployed, cli)
        study = center.study(written(tmp_path), sites=3)
        await approval
        assert findings(study.report) == findings(on_one_machine) and study.analyses["model"].shared

    asyncio.run(cell())
