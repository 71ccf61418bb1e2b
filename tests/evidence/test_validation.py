"""Each site in turn tests a model of the others, and a summary says what to expect at a new one."""

import asyncio
import json
import math
from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

import copac
from benchmarks.validation import statsmodels_summary, without
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.net.kit import Kit
from copac.common.protocol import subsets
from copac.common.protocol.convert import settings_to_wire
from copac.common.protocol.envelope import unwrap
from copac.deploy.certs import Authority
from copac.player.privacy.policy import Policy
from copac.player.privacy.signer import Signer
from copac.player.runtime.player import Player
from copac.reports import site_metrics
from copac.reports.page.render import render
from copac.reports.terminal import print_report
from copac.studies.file import read_study
from tests import harness
from tests.privacy.neighbours import Recorder

AMPLE_ROWS = 2000  # at each site; on far fewer, a job leaves some of its budget unspent
QUICK = {"validate": "sites", "model": "linear", "steps": 3}


def table(seed, rows=600):
    frame = harness.table(seed, rows)
    noise = np.random.default_rng(seed + 50).normal(0, 0.3, rows)
    return frame.assign(days=np.exp(3 - frame.a / 2 + noise).round(1))


TABLES = {f"site{i}": table(i) for i in range(4)}


def train(tables=TABLES, label="label", **options):
    return copac.train(tables, label, in_process=True, **options)


@cache
def exact_job():
    return train(privacy="exact", model="linear", validate="sites")


def said(capsys):
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
def test_each_site_gets_the_figures_of_a_job_without_it():
    for site, own in exact_job().report["across_sites"]["sites"].items():
        model = train(without(TABLES, site), privacy="exact", model="linear").shared
        risks, events = model.predict_proba(TABLES[site])[:, 1], TABLES[site].label == "yes"
        assert (own["rows"], own["events"]) == (len(events), events.sum())
        assert own["auc"]["value"] == pytest.approx(roc_auc_score(events, risks), abs=0.002)
        assert own["brier"]["value"] == pytest.approx(brier_score_loss(events, risks), abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_a_site_does_not_shape_the_model_that_it_tests(privacy):
    """The largest site labels the other way, so a model that it had shaped would suit it."""
    odd = table(9, 4000)
    tables = TABLES | {"odd": odd.assign(label=odd.label.map({"yes": "no", "no": "yes"}))}
    sites = train(tables, privacy=privacy, **QUICK).report["across_sites"]["sites"]
    assert sites["odd"]["auc"]["high"] < 0.3


@pytest.mark.slow
def test_the_summary_is_statsmodels():
    found = exact_job().report["across_sites"]
    expected = statsmodels_summary(found)
    assert {key: found["auc"][key] for key in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_the_delivered_model_is_the_same_and_the_folds_share_their_round_trips():
    job = {"privacy": "exact", "steps": 8, "drop": "days"}
    plain, validated = train(**job), train(validate="sites", **job)
    assert validated.shared.file.dumps() == plain.shared.file.dumps()
    assert plain.report["across_sites"] is None
    assert validated.report["totals"]["round_trips"] < 2 * plain.report["totals"]["round_trips"]


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["exact", "standard", "strict"])
@pytest.mark.parametrize(
    ("label", "options", "metric", "best"),
    [
        ("colour", {}, "log_loss", (0.9, 1.4)),
        ("a", {"task": "regress"}, "rmse", (0.3, 0.9)),
        ("label", {"time": "days", "horizon": 20}, "c_index", (0.7, 0.95)),
    ],
)
def test_every_kind_of_label_is_summarised(label, options, metric, best, privacy, capsys):
    epsilon = 30 if privacy == "strict" else None
    job = {"privacy": privacy, "privacy_epsilon": epsilon, "model": "linear", "validate": "sites"}
    report = train(label=label, **job, **options).report
    found = json.loads(json.dumps(report["across_sites"], allow_nan=False))
    summary = found[metric]
    assert summary["sites"] == len(TABLES) and best[0] < summary["value"] < best[1]
    assert summary["prediction_low"] < summary["low"] < summary["high"] < summary["prediction_high"]
    if "time" in options:
        assert found["horizons"][0]["auc"]["low"] > 0.7
    assert "Range at a new site" in render(report)
    print_report(report)
    assert "a new site" in said(capsys)


@pytest.mark.parametrize(
    ("privacy", "epsilon", "spent"),
    [("standard", None, 2), pytest.param("strict", 3, None, marks=pytest.mark.slow)],
)
def test_the_ledger_charges_what_the_report_states(privacy, epsilon, spent):
    group = harness.players(3, AMPLE_ROWS)
    report = harness.run(group, privacy=privacy, **QUICK)
    stated = (report["privacy"]["mu"] / 2) ** 2
    assert report["privacy"]["epsilon"] == (epsilon or 15.5)
    assert spent is None or stated == pytest.approx(spent)
    for member in group:
        assert 0.95 * stated < member.state.totals.spent <= stated


@cache
def frames(privacy):
    tables = harness.tables(rows=AMPLE_ROWS)
    group = [harness.player(name, frame, kind=Recorder) for name, frame in tables.items()]
    harness.run(group, privacy=privacy, **QUICK)
    return group[0].frames


def refusal(privacy, change):
    """Replays a job's posts to a site with a change to each, and returns its reason to refuse."""
    (member,) = harness.players(1, AMPLE_ROWS)
    for frame in deepcopy(frames(privacy)):
        for post in frame.batch.posts:
            change(post)
        for reply in member.answer(frame).answer.replies:
            if reply.HasField("refusal"):
                return reply.refusal.reason
    return None


def hide_the_option(post):
    if isinstance(start := unwrap(post), pb.Start):
        start.settings.ClearField("validate")


def leave_the_folds(post):
    post.fold = 0


def hold_all_rows_out_of_the_job(post):
    if isinstance(unwrap(post), pb.TestLeftOut):
        post.fold = 0


def finish_in_a_fold(post):
    if isinstance(unwrap(post), pb.Finish):
        post.fold = 1


def add_a_fold(post):
    post.fold *= 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda post: None, None),
        (hide_the_option, "a fold came in a job without --validate"),
        (leave_the_folds, "a sum came out of order"),
        (hold_all_rows_out_of_the_job, "a site was left out of no fold"),
        (finish_in_a_fold, "a fold gives no model to keep"),
        (add_a_fold, "a fold came out of turn"),
    ],
)
def test_a_site_takes_part_in_folds_only_as_the_terms_say(change, reason):
    assert refusal("exact", change) == reason


@pytest.mark.slow
def test_the_folds_cannot_spend_more_than_the_jobs_budget():
    def overspend(post):
        if post.fold and post.terms.share:
            post.terms.share *= 1.2

    assert refusal("standard", overspend) == "a query is past the job's privacy budget"


def test_a_site_refuses_folds_beside_rows():
    start = harness.start([pb.DrawNext], learner="pooled", validate="sites", privacy="standard")
    (member,) = harness.players(1, share_rows=None)
    (reply,) = harness.replies(member.answer(harness.batch(start)))
    assert "the plan asks for more" in reply.reason


@pytest.mark.slow
def test_the_report_says_what_exact_folds_reveal(capsys):
    report = exact_job().report
    print_report(report)
    for text in (said(capsys), render(report), " ".join(report["plan"]["validation"])):
        assert "the center can work out each site" in text and "4 times the bytes" in text


def test_a_site_pays_only_within_its_limit():
    group = harness.players(3, policy=Policy(bytes(32), privacy_limit=1.5))
    with pytest.raises(CopacError, match="past --privacy-limit"):
        harness.run(group, **QUICK)
    assert group[0].state.totals.spent == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs at least 3 sites, and this job has 2"),
        ({"validate": "rows"}, "--validate must be"),
        ({"strategy": "local"}, "drop --strategy local"),
        ({"learner": "pooled"}, "drop --learner pooled"),
        ({"epsilon": 0.2}, "drop --epsilon"),
        ({"max_bytes": 10**6}, "drop --max-bytes"),
    ],
)
def test_a_job_that_cannot_be_validated_gets_a_clear_error(options, message):
    with pytest.raises(InputError, match=message):
        train(harness.tables(2), **{"validate": "sites"} | options)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "metric"), [({}, "auc"), ({"time": "days"}, "c_index")])
def test_a_site_with_few_events_gives_no_exact_figures(options, metric):
    rare = TABLES["site0"].sort_values("label")
    rare = rare[: (rare.label == "no").sum() + 3]
    tables = without(TABLES, "site0") | {"rare": rare}
    report = train(tables, privacy="exact", **QUICK, **options).report
    own = report["across_sites"]["sites"]["rare"]
    assert own["events"] is own[metric] is own.get("brier") is None and "too few" in own["reason"]
    assert report["across_sites"][metric]["sites"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_it_replays_after_a_crash_among_the_folds(privacy):
    async def job(store, crash_at):
        group = harness.players()
        async with harness.bench(*group, store=store) as running:
            name = running.submit(3, privacy=privacy, **QUICK)
            if not crash_at:
                return await running.finish(name)
            await running.reach(name, crash_at)
            assert store.status(name) is None
        restarted = [harness.player(p.name, harness.tables()[p.name], p.state) for p in group]
        async with harness.bench(*restarted, store=store) as running:
            return await running.finish(name)

    whole = asyncio.run(job(Store(), None))
    in_folds = [f.position for f in frames(privacy) if any(post.fold for post in f.batch.posts)]
    resumed = asyncio.run(job(Store(), in_folds[len(in_folds) // 2]))
    assert resumed["across_sites"] == whole["across_sites"] and whole["across_sites"]["auc"]


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["exact", "standard"])
@pytest.mark.parametrize("sites", [3, 4])
def test_the_others_go_on_when_a_site_is_lost_among_the_folds(sites, privacy):
    class Leaves(Player):
        def answer(self, frame):
            if any(post.fold and post.grid.serial for post in frame.batch.posts):
                frame = harness.batch(pb.Post(), position=frame.position, job=frame.job)
            return super().answer(frame)

    group = [*harness.players(sites - 1, 600), harness.player("gone", table(8), kind=Leaves)]
    report = harness.run(group, privacy=privacy, **QUICK)
    found = report["across_sites"]
    assert report["sites"]["gone"]["lost"] and "lost" in found["sites"]["gone"]["reason"]
    assert all(member.state.latest_model for member in group[:-1])
    if sites == 3:
        assert found["auc"] is None and "too few other sites" in found["sites"]["site0"]["reason"]
    else:
        assert found["auc"]["sites"] == 3
    assert "went on without gone" in render(report)


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_an_evaluation_summarises_the_sites_that_did_not_train_the_model(privacy):
    model = exact_job().shared
    new = {f"new{i}": table(20 + i, 1500) for i in range(3)}
    job = {"privacy": privacy, "in_process": True}
    report = copac.evaluate(model, new | {"site0": TABLES["site0"]}, "label", **job).report
    found = report["across_sites"]
    assert found["auc"]["sites"] == 3 and "Range at a new site" in render(report)
    for site, frame in new.items():
        truth = roc_auc_score(frame.label, model.predict_proba(frame)[:, 1])
        margin = 1e-6 if privacy == "exact" else 0.03
        assert found["sites"][site]["auc"]["value"] == pytest.approx(truth, abs=margin)
    alone = copac.evaluate(model, {"new0": new["new0"]}, "label", **job).report
    assert alone["across_sites"] is None


@pytest.mark.slow
def test_a_study_validates_beside_other_analyses(tmp_path):
    study = tmp_path / "study.toml"
    analysis = 'kind = "train"\nlabel = "label"\nmodel = "linear"\nsteps = 3\nvalidate = "sites"\n'
    study.write_text(f"[analyses.one]\n{analysis}[analyses.two]\n{analysis}seed = 1\n")
    copac.study(study, TABLES, in_process=True, out=tmp_path / "out")
    page = (tmp_path / "out" / "study.html").read_text()
    assert page.count("Performance at sites that were left out") == 2 and "ε = 24.4" in page

    async def deployed():
        async with harness.bench(*harness.players(3, 600)) as running:
            settings = settings_to_wire(read_study(study))
            job = running.center.submit(pb.SubmitRequest(settings=settings, sites=3))
            return await running.finish(job)

    for report in asyncio.run(deployed())["analyses"].values():
        assert report["across_sites"]["auc"]["sites"] == 3


@pytest.mark.parametrize(
    ("ends", "error"),
    [
        ((0.5, 1 / (1 + math.e), 1 / (1 + 1 / math.e)), 1 / 1.959964),
        ((0.5, 1 / (1 + math.e), 1), 1 / 1.959964),  # noise has widened it as far as it can go
        ((1, 0.9, 1), None),
        ((0.5, None, None), None),
    ],
)
def test_a_standard_error_follows_from_the_interval(ends, error):
    estimate = dict(zip(("value", "low", "high"), ends, strict=True))
    assert site_metrics.LOGIT.standard_error(estimate) == pytest.approx(error)


@pytest.mark.slow
def test_under_tls_a_fold_gets_the_signed_keys_of_new_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(subsets, "ALL_PAIRS", 4)
    authority = Authority.create(tmp_path, ["localhost"])

    def signing(name, frame):
        kit = Kit.load(authority.issue(name))
        policy = replace(harness.LOCAL, signer=Signer(lambda: kit))
        return harness.player(name, frame, kind=Recorder, policy=policy)

    group = [signing(name, frame) for name, frame in harness.tables(12).items()]
    report = harness.run(group, privacy="exact", **QUICK)
    assert report["across_sites"]["auc"]["sites"] == 12
    assert report["across_sites"]["auc"]["low"] > 0.8  # so the masks cancelled
    posts = [post for frame in group[0].frames for post in frame.batch.posts]
    assert any(post.fold and isinstance(unwrap(post), pb.Proofs) for post in posts)


def test_simulated_sites_are_refused():
    with pytest.raises(InputError, match="needs a table at each site"):
        copac.simulate("thresholds", validate="sites")
