"""The metrics are scikit-learn's on the same rows, and give no small group away."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import copac
from benchmarks.evidence import JOB, patients, reference, tables
from copac.center.runtime.dispatcher import Timeouts
from copac.common import pb
from copac.common.errors import InputError
from copac.common.protocol.envelope import unwrap
from copac.common.stats import ranking
from copac.player.runtime.player import Player
from tests import harness

EXACT = JOB | {"privacy": "exact"}


def values(figures):
    return {name: found and found["value"] for name, found in figures["metrics"].items()}


def exact(model, frame):
    return reference(frame.event.to_numpy(), model.predict_proba(frame)[:, 1])


def fresh(*sizes):
    return {f"s{i}": patients((7, i), rows).drop(columns="amount") for i, rows in enumerate(sizes)}


def with_events(frame, count):
    return pd.concat([frame[frame.event == 0], frame[frame.event == 1][:count]])


@pytest.mark.parametrize("sizes", [(700,), (300, 500, 900)])
@pytest.mark.parametrize("kind", ["linear", "trees"])
def test_each_site_and_the_whole_agree_with_scikit_learn(trained, sizes, kind):
    model, frames = trained[1].shared, fresh(*sizes)
    if kind == "trees":  # two trees give many equal risks
        model = copac.train(trained[0], "event", model=kind, steps=2, privacy="exact", **JOB).shared
    report, pooled = copac.evaluate(model, frames, "event", **EXACT).report, pd.concat(frames)
    for name, frame in frames.items():
        assert values(report["sites"][name]) == pytest.approx(exact(model, frame), abs=1e-5)
        assert report["sites"][name]["baseline_error"] == frame.event.mean()
    assert values(report) == pytest.approx(exact(model, pooled), abs=0.002)
    risks = model.predict_proba(pooled)[:, 1]
    assert len(report["thresholds"]) > 2
    for line in report["thresholds"]:
        flagged = risks >= line["threshold"]
        assert line["sensitivity"] == pytest.approx(metrics.recall_score(pooled.event, flagged))
        assert line["ppv"] == pytest.approx(metrics.precision_score(pooled.event, flagged))
        worth = np.where(pooled.event, 1, -line["threshold"] / (1 - line["threshold"]))
        assert line["net_benefit"] == pytest.approx((worth * flagged).mean(), abs=1e-6)
        assert line["net_benefit_all"] == pytest.approx(worth.mean(), abs=1e-5)
    ends = np.cumsum([point["rows"] for point in report["calibration"]])
    groups = np.split(np.c_[risks, pooled.event][risks.argsort()], ends[:-1])
    for point, group in zip(report["calibration"], groups, strict=True):
        assert [point["predicted"], point["observed"]] == pytest.approx(group.mean(0), abs=1e-3)
    assert [entry["column"] for entry in report["importance"]] == ["x", "y", "z"]


def test_sites_too_small_to_report_still_count(trained):
    model, frames = trained[1].shared, fresh(*[3, 4, 9, 12] * 6)
    report = copac.evaluate(model, frames, "event", **EXACT).report
    assert sum(site["metrics"]["auc"] is not None for site in report["sites"].values()) < 3
    assert values(report) == pytest.approx(exact(model, pd.concat(frames)), abs=0.002)


def test_a_training_job_measures_its_certificate_rows(trained):
    report = copac.train(trained[0], "event", model="linear", **EXACT).report
    sites = report["sites"].values()
    assert (report["label"], report["positive"], report["held_out_rows"]) == ("event", "1", 510)
    assert report["events"] == sum(site["events"] for site in sites)
    mean = np.mean([values(site)["log_loss"] for site in sites])
    assert values(report)["log_loss"] == pytest.approx(mean, abs=1e-5)


def test_many_classes_have_losses_and_one_can_be_the_event():
    frames = tables(1, 600, "event")
    for frame in frames.values():
        frame["amount"] = np.array([*"abcd"])[np.digitize(frame.amount, [-2, -1, 1])]
    model, pooled = copac.train(frames, "amount", model="linear", **JOB).shared, pd.concat(frames)
    chances = model.predict_proba(pooled)
    found = values(copac.evaluate(model, frames, "amount", **EXACT).report)
    assert found["auc"] is None
    assert found["log_loss"] == pytest.approx(metrics.log_loss(pooled.amount, chances), abs=1e-5)
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(pooled.amount, chances), 1e-5)
    found = values(copac.evaluate(model, frames, "amount", positive="D", **EXACT).report)
    auc = metrics.roc_auc_score(pooled.amount == "d", chances[:, 3])
    assert found["auc"] == pytest.approx(auc, abs=0.002)
    with pytest.raises(InputError, match="needs --positive"):
        copac.train(frames, "amount", sensitivity=0.8, **JOB)
    with pytest.raises(InputError, match="--positive 'e' is no class"):
        copac.train(frames, "amount", positive="e", **JOB)


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_a_quantity_in_any_unit(unit):
    old, new = (
        {s: f.assign(amount=f.amount * unit) for s, f in tables(seed, 300, "event").items()}
        for seed in (1, 2)
    )
    model = copac.train(old, "amount", task="regress", model="linear", **JOB).shared
    report, pooled = copac.evaluate(model, new, "amount", **EXACT).report, pd.concat(new)
    misses = model.predict(pooled) - pooled.amount
    expected = {"rmse": (misses**2).mean() ** 0.5, "mae": misses.abs().mean()}
    assert values(report) == pytest.approx(expected, rel=1e-4)
    assert report["baseline_error"] == pytest.approx(pooled.amount.std(), rel=0.005)


def test_the_total_less_the_sites_shows_no_sites_few_events(trained):
    frames = fresh(200, 300, 400)
    frames["s2"] = with_events(frames["s2"], 2)
    report = copac.evaluate(trained[1].shared, frames, "event", **EXACT).report
    cover, open_, few = report["sites"].values()
    assert not any(few["metrics"].values()) and open_["events"] > 5
    for site in (cover, few):
        assert (site["events"], site["baseline_error"], site["class_errors"]) == (None, None, [])
        assert site["metrics"]["observed_expected"] is None and site["metrics_reason"]
    assert cover["metrics"]["auc"]["value"] == round(
        exact(trained[1].shared, frames["s0"])["auc"], 3
    )
    assert report["events"] == pd.concat(frames).event.sum()


def test_a_lone_tiny_site_is_in_no_total(trained):
    report = copac.evaluate(trained[1].shared, fresh(200, 300, 3), "event", **EXACT).report
    assert report["held_out_rows"] == 500
    assert report["notes"] == ["The figures over all sites leave out s2."]


@pytest.mark.parametrize("count", [2, 50])
def test_one_site_sends_no_sum_and_no_few_events(trained, count):
    frame = with_events(fresh(400)["s0"], count)
    result = copac.evaluate(trained[1].shared, {"one": frame}, "event", **EXACT)
    assert not harness.messages(result.blackboard, "replied", pb.Addend)
    assert result.report["events"] == (count if count >= 5 else None)


def test_the_gate_lets_no_closing_sum_out_unmasked(trained):
    result = copac.evaluate(trained[1].shared, frames := fresh(100, 100), "event", **EXACT)
    entries = [e for e in result.blackboard if not e.HasField("replied")]
    posts = [e.asked if e.HasField("asked") else e.told for e in entries]
    opening = [
        post for post in posts if isinstance(unwrap(post), pb.Start | pb.Examine | pb.Subgroups)
    ]
    unwrap(opening[0]).plan.each.append("CountScores")
    member = harness.player("s0", frames["s0"], label="event")
    (key,) = harness.replies(member.answer(harness.batch(*opening, pb.Introduce())))
    members = pb.Members(names=["s0"], keys=[key.public], tables=[key.table])
    alone = [members, pb.Subset(members=b"\1")]
    for rest in ([pb.CountScores()], [*alone, next(p for p in posts if p.HasField("grid"))]):
        (refusal,) = harness.replies(member.answer(harness.batch(*opening, *rest)))
        assert refusal.reason == "an exact sum of held-out rows leaves only under a mask"


@pytest.mark.parametrize("least", [5, 20])
def test_events_are_counted_in_no_group_under_min_group(least):
    for seed in range(30):
        random = np.random.default_rng(seed)
        scores = random.normal(-2, random.exponential(2), random.integers(least, 3000))
        edges = ranking.refine(ranking.histogram(scores, ranking.COARSE))
        pooled = ranking.Ranking(edges, ranking.histogram(scores, edges), least)
        groups = pooled.by_group(pooled.rows)
        assert groups.min() >= least and groups.sum() == len(scores) and len(groups) <= 28


@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_a_site_lost_during_the_sums_leaves_the_others_their_figures(privacy):
    class Leaving(Player):
        def answer(self, frame):
            summing = any(post.evidence.HasField("sum_losses") for post in frame.batch.posts)
            return None if summing else super().answer(frame)

    group = [*harness.players(2), harness.player("gone", harness.table(9), kind=Leaving)]
    report = harness.run(
        group, timeouts=Timeouts(step=1.5), model="linear", steps=2, privacy=privacy
    )
    assert report["metrics"]["auc"] is None and "was lost" in report["metrics_reason"]
    assert report["sites"]["site0"]["error_bound"]
    assert report["sites"]["gone"]["rows_trained"] is None


@pytest.mark.parametrize("privacy", ["exact", "standard"])
@pytest.mark.parametrize(("budget", "summed"), [(20_000, False), (110_000, True)])
def test_the_sums_fit_the_byte_budget_or_are_left_out(budget, summed, privacy):
    job = {"in_process": True, "max_bytes": budget, "privacy": privacy}
    report = copac.train(harness.tables(), "label", **job).report
    assert report["totals"]["bytes_up"] + report["totals"]["bytes_down"] <= budget
    assert (report["metrics"]["auc"] is not None) == summed
    assert summed or "--max-bytes" in report["metrics_reason"]
    assert all(site["error_bound"] for site in report["sites"].values())
