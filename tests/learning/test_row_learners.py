"""The learners that send rows, through a real center and players."""

import asyncio
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import copac
from copac.center.learners.smoothboost import project
from copac.center.received import ReceivedRows
from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.models.model import Forest, Linear
from copac.common.protocol.envelope import unwrap, wrap
from copac.player.jobs.handlers import HANDLERS
from copac.player.runtime.player import Player
from copac.simulation.run import build, simulate
from tests import harness
from tests.common.test_fit import schema_of

LEARNERS = ("pooled", "adaboost", "smoothboost", "hard-rows")
OPEN = {"in_process": True, "share_rows": "all", "share_with": "everyone"}

every_learner = pytest.mark.parametrize("learner", LEARNERS)


def messages(result, verb, kind):
    return harness.messages(result.blackboard, verb, kind)


def models_sent(result):
    """The fitted models that were posted. The search for groups posts a constant, which is none."""
    posts = [post for post in messages(result, "told", pb.SetModel) if post.HasField("parameters")]
    return [p for p in posts if p.parameters.forest.trees or not p.parameters.HasField("forest")]


class Sites:
    """A subset that hands posts straight to reservoirs whose rows have the given weights."""

    def __init__(self, ratios, units):
        self.reservoirs, self.tallies, schema = {}, [], schema_of(1, [0])
        for name, count in ((name, len(ratios[name])) for name in ratios):
            self.reservoirs[name] = SimpleNamespace(
                site=SimpleNamespace(min_group=5),
                training=Rows(schema, np.zeros((count, 1)), np.zeros(count)),
                first_weight=units[name],
                log_weights=np.log(ratios[name]),
            )

    def only(self, sites):
        return self

    def tell(self, post):
        return {name: HANDLERS[type(post)][1](r, post) for name, r in self.reservoirs.items()}

    async def each(self, post, expect, check):
        self.tallies.append({name: figure.message for name, figure in self.tell(post).items()})
        return self.tallies[-1]

    def weights(self):
        return [each.first_weight * np.exp(each.log_weights) for each in self.reservoirs.values()]


def project_in_one_place(weights, caps):
    """Caps the fewest largest weights and rescales the rest (Herbster and Warmuth, 2001)."""
    order = np.argsort(-weights / caps)
    for capped in range(len(weights)):
        top, rest = order[:capped], order[capped:]
        projected = caps.copy()
        projected[rest] = weights[rest] * (1 - caps[top].sum()) / weights[rest].sum()
        if (projected <= caps * (1 + 1e-12)).all():
            return projected
    raise AssertionError("the caps leave no room")


@given(st.integers(0, 10**6), st.integers(1, 8), st.floats(0.02, 0.5), st.booleans())
def test_the_distributed_projection_equals_one_made_in_one_place(seed, sites, epsilon, equal):
    random = np.random.default_rng(seed)
    counts = random.integers(5, 200, sites)
    shares = counts / counts.sum() if equal else random.dirichlet(np.ones(sites))
    units = dict(enumerate(shares / counts))
    ratios = {i: 0.85 ** random.integers(-8, 30, n) ** 1.0 for i, n in enumerate(counts)}
    for ratio in ratios.values():
        ratio[random.random(len(ratio)) < 0.03] *= 100
    board = Sites(ratios, units)
    before = np.concatenate(board.weights())
    totals = asyncio.run(project(board, units, epsilon, before.sum()))
    expected = project_in_one_place(before, np.repeat(shares / counts, counts) / epsilon)
    assert np.concatenate(board.weights()) == pytest.approx(expected, rel=1e-4)
    assert list(totals.values()) == pytest.approx([part.sum() for part in board.weights()])
    for tallies in board.tallies:
        for site, tally in tallies.items():
            assert not any(0 < n < 5 for n in (tally.rows_above, counts[site] - tally.rows_above))


@every_learner
@pytest.mark.parametrize(
    "job",
    [
        {"model": "linear", "strategy": "centralized", "steps": 3},
        {"model": "tree", "epsilon": 0.15, "steps": 3},
        pytest.param({"model": "auto", "steps": 5}, marks=pytest.mark.slow),
        pytest.param({"model": "stump", "noise": 0.05, "epsilon": 0.3}, marks=pytest.mark.slow),
    ],
)
def test_players_fit_the_same_models_as_the_center_and_none_is_sent(learner, job):
    job = {**job, "privacy": "exact"}  # or each setting would get noise of its own
    center, players = (
        copac.train(harness.tables(), "label", learner=learner, fit_at=place, **job, **OPEN)
        for place in ("center", "players")
    )
    assert center.model_files == players.model_files
    assert models_sent(center) or messages(center, "told", pb.AddTrees)
    assert not models_sent(players) and not messages(players, "told", pb.AddTrees)
    totals = players.report["totals"]
    assert center.report["totals"]["rows_down"] == 0
    assert totals["rows_sent"] <= totals["rows_down"] <= 3 * totals["rows_sent"]


def test_fitting_at_the_players_needs_every_sites_consent():
    options = OPEN | {"share_with": {"site0": "everyone", "site2": "everyone"}}
    with pytest.raises(InputError, match=r"^site1: .* --share-with everyone"):
        copac.train(harness.tables(), "label", learner="pooled", fit_at="players", **options)


@pytest.mark.parametrize(
    ("kind", "lie", "reason"),
    [
        (pb.Digest, pb.Digest(sha256=b"0" * 32), "fitted a different model"),
        (pb.Sample, pb.Sample(picks=[10**6]), "a row that was never sent"),
        (pb.ReservoirStatus, pb.ReservoirStatus(weight=-1), "a weight is out of range"),
        (pb.WeightedError, pb.WeightedError(error=2), "not between 0 and 1"),
    ],
)
def test_a_wrong_reply_drops_its_site_and_the_others_go_on(kind, lie, reason):
    class Liar(Player):
        def answer(self, frame):
            reply = super().answer(frame)
            if isinstance(harness.replies(reply)[0], kind):
                reply.answer.replies[0].CopyFrom(wrap(lie, pb.Reply))
            return reply

    consent = {"share_rows": None, "share_with": "everyone"}
    group = harness.players(**consent)
    group[1] = harness.player("site1", harness.table(1), kind=Liar, **consent)
    job = {"strategy": "centralized", "learner": "adaboost", "fit_at": "players", "steps": 3}
    sites = harness.run(group, **job)["sites"]
    assert reason in sites["site1"]["reason"]
    assert [site["lost"] for site in sites.values()] == [False, True, False]
    assert max(sites["site0"]["error"], sites["site2"]["error"]) < 0.3


@every_learner
def test_goes_on_with_what_there_is_when_allowances_run_out(learner):
    job = {"learner": learner, "model": "linear", "strategy": "centralized", "epsilon": 0.01}
    allowances = {"site0": 3, "site1": 25}
    report = copac.train(harness.tables(2), "label", in_process=True, share_rows=allowances, **job)
    assert {s: site["rows_sent"] for s, site in report.report["sites"].items()} == allowances
    assert any("ran out at site0, site1" in note for note in report.report["notes"])
    assert all(site["error"] < 0.45 for site in report.report["sites"].values())


@every_learner
def test_no_summary_comes_from_a_site_of_too_few_rows(learner):
    tables = harness.tables(2) | {"tiny": harness.table(9, rows=5)}
    job = {"learner": learner, "model": "linear", "strategy": "centralized", "steps": 2}
    result = copac.train(tables, "label", **job, **OPEN)
    replies = [
        unwrap(e.replied) for e in result.blackboard if e.HasField("replied") and "tiny" in e.sites
    ]
    summaries = [
        r for r in replies if isinstance(r, pb.ReservoirStatus | pb.WeightedError | pb.PivotTotals)
    ]
    assert summaries and not any(summary.ByteSize() for summary in summaries)
    assert not result.report["sites"]["tiny"]["lost"]


@every_learner
def test_learns_three_classes(learner):
    tables = {
        name: frame.assign(label=np.digitize(frame.a + frame.b, [-0.6, 0.6]))
        for name, frame in harness.tables(2, 500).items()
    }
    job = {"learner": learner, "model": "linear", "epsilon": 0.15}
    report = copac.train(tables, "label", **job, **OPEN).report
    assert all(site["certified"] for site in report["sites"].values())


def test_steps_and_sample_are_taken_to_the_letter():
    result = simulate(
        "halfspaces", sites=2, dim=2, learner="adaboost", epsilon=0.2, steps=7, sample=30
    )
    assert len(result.models["site0"].file.model.members) == 7
    assert sum(len(sample.picks) for sample in messages(result, "replied", pb.Sample)) == 7 * 30


def test_hard_rows_adds_no_step_to_those_asked_for():
    job = {"learner": "hard-rows", "model": "stump", "epsilon": 0.1, "steps": 2, "sample": 500}
    assert simulate("halfspaces", sites=1, dim=3, **job).report["rounds"][1]["steps"] == 2


def test_more_effort_doubles_the_pooled_sample_and_no_row_is_sent_twice():
    job = {"learner": "pooled", "model": "stump", "epsilon": 0.1}  # which no stump can reach
    report = simulate("halfspaces", sites=1, dim=6, **job).report
    sent = np.cumsum([round_["rows_sent"] for round_ in report["rounds"][1:]])
    assert len(sent) > 2 and (sent[1:] == 2 * sent[:-1]).all()


def test_pooled_fits_its_sample_into_the_byte_budget():
    tables = {"large": harness.table(0, 4000), "small": harness.table(1, 100)}
    job = {"learner": "pooled", "model": "linear", "strategy": "centralized", "max_bytes": 20_000}
    report = copac.train(tables, "label", **job, **OPEN).report
    totals = report["totals"]
    assert totals["bytes_up"] + totals["bytes_down"] <= 20_000 and totals["rows_sent"] > 300
    assert any("--max-bytes" in note for note in report["notes"])


@pytest.mark.parametrize(
    ("learner", "noise", "noted"),
    [("smoothboost", 0.25, True), ("smoothboost", 0.2, False), ("adaboost", 0.01, True)],
)
def test_notes_a_booster_used_outside_its_theory(learner, noise, noted):
    job = {"learner": learner, "noise": noise, "epsilon": 0.2, "steps": 3}
    notes = simulate("halfspaces", sites=1, dim=2, **job).report["notes"]
    assert sum("guarantee assumes" in note for note in notes) == noted


def test_paper_constants_keep_the_published_smoothboost():
    job = {"learner": "smoothboost", "noise": 0.02, "epsilon": 0.2, "steps": 4}
    paper, practical = (
        messages(simulate("halfspaces", sites=1, dim=3, constants=name, **job), "asked", pb.Boost)
        for name in ("paper", "practical")
    )
    assert {(post.say, post.right, post.wrong) for post in paper} == {(1, math.log(0.85), 0)}
    assert len({post.say for post in practical}) > 2


def test_the_band_narrows_and_draws_flipped_rows_no_more_often_than_others(monkeypatch):
    pools, add = [], ReceivedRows.add

    def watched(received, samples):
        places = add(received, samples)
        pools.append(received.pool)
        return places

    monkeypatch.setattr(ReceivedRows, "add", watched)
    result = simulate("halfspaces", sites=1, dim=5, learner="hard-rows", noise=0.2, epsilon=0.05)
    rows, first = pools[-1], len(pools[0])
    margins = rows.x @ build("halfspaces", 1, 5).populations[0].target
    assert np.abs(margins[-first:]).mean() < np.abs(margins[:first]).mean() / 5
    assert np.mean((margins > 0) != rows.y) == pytest.approx(0.2, abs=0.06)
    assert result.report["sites"]["site0"]["true_error"] < 0.05 / 4


def test_a_noisy_job_steers_by_the_same_rows_after_doubling_and_soon_stops():
    job = {"learner": "pooled", "noise": 0.2, "epsilon": 0.1}
    fits = []
    for seed in range(8):
        result = simulate("halfspaces", sites=1, dim=5, seed=seed, **job)
        reserved = messages(result, "told", pb.Reserve)
        assert len({post.steering for post in reserved}) == 1
        fits.append(len(reserved))
    assert min(fits) == 2 and np.mean(fits) <= 2.5


@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_hard_rows_posts_added_trees_and_players_fit_the_same_forest(noise):
    job = {"learner": "hard-rows", "model": "trees", "noise": noise, "steps": 4, "sample": 10}
    center, players = (
        copac.train(harness.tables(2), "label", fit_at=place, privacy="exact", **job, **OPEN)
        for place in ("center", "players")
    )
    assert center.model_files == players.model_files
    *_, whole, added = messages(center, "told", pb.AddTrees)
    assert added.start == whole.model and len(added.trees) == 5 < len(whole.trees)
    assert not any(post.parameters.forest.trees for post in models_sent(center))


@pytest.mark.parametrize(
    ("post", "reason"),
    [
        (pb.AddTrees(start=1), "no forest"),
        (pb.AddTrees(start=3), "does not hold"),
        (pb.AddTrees(start=2, trees=[pb.PackedTree(values=[1, 2])]), "wrong size"),
        (pb.Narrow(model=2, band=2), "a band is out of place"),
    ],
)
def test_a_site_refuses_a_malformed_post(post, reason):
    (member,) = harness.players(1, share_rows=None)
    agree = harness.agreement()
    held = Linear(np.zeros((Schema(agree.schema).features, 1))), Forest([0])
    models = [pb.SetModel(model=i + 1, parameters=model.to_wire()) for i, model in enumerate(held)]
    start = harness.start([pb.Narrow], learner="hard-rows")
    posts = start, agree, *models, pb.Reserve(training=50, weight=1), post
    (refusal,) = harness.replies(member.answer(harness.batch(*posts, pb.Narrow(model=2))))
    assert reason in refusal.reason


def train_on(folder, **options):
    """The report of a job on a case, and each site's wrong predictions on its test file."""
    result = copac.train(sorted(folder.glob("train/*.csv")), "label", **options, **OPEN)
    tests = {site: pd.read_csv(folder / f"test/{site}.csv") for site in result.models}
    wrong = [
        np.asarray(result.models[site].predict(test), int) != test.label
        for site, test in tests.items()
    ]
    return result.report, wrong


@pytest.mark.slow
def test_adaboost_certifies_skin_from_few_rows(case):
    report, wrong = train_on(case("skin"), learner="adaboost", model="tree", epsilon=0.01)
    sites = report["sites"].values()
    assert all(site["certified"] for site in sites)
    assert max(errors.mean() for errors in wrong) <= 0.01
    assert report["totals"]["rows_sent"] < 0.04 * sum(site["rows"] for site in sites)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "privacy", "error", "rows", "pooled_bytes"),
    [
        ("skin", "standard", 0.001, 2500, 9e5),
        ("shuttle", "exact", 0.0005, 600, 4e5),  # a noised grid is too coarse for that error
        ("avila", "standard", 0.005, 2500, 16e5),
    ],
)
def test_hard_rows_needs_few_rows(case, name, privacy, error, rows, pooled_bytes):
    report, wrong = train_on(case(name), learner="hard-rows", privacy=privacy)
    assert np.concatenate(wrong).mean() <= error
    assert report["totals"]["rows_sent"] <= rows
    assert report["totals"]["bytes_up"] + report["totals"]["bytes_down"] < pooled_bytes


@pytest.mark.slow
def test_adaboost_sends_a_tenth_of_what_pooled_does():
    random = np.random.default_rng(0)
    x, target = random.standard_normal((8, 50_000, 20), np.float32), random.standard_normal(20)
    tables = {
        f"site{i}": pd.DataFrame(rows).add_prefix("x").assign(label=(rows @ target > 0).astype(int))
        for i, rows in enumerate(x)
    }
    pooled, boosted = (
        copac.train(tables, "label", learner=name, model="linear", epsilon=0.002, **OPEN).report
        for name in ("pooled", "adaboost")
    )
    assert all(site["certified"] for job in (pooled, boosted) for site in job["sites"].values())
    assert 10 * boosted["totals"]["rows_sent"] <= pooled["totals"]["rows_sent"]


@pytest.mark.slow
def test_boosting_and_hard_rows_send_far_fewer_rows_than_the_smallest_pooled_sample():
    from benchmarks.reproduce.learners import learn_once

    job = {"scenario": "halfspaces", "epsilon": 0.001}
    pooled = [learn_once(**job, learner="pooled", sample=38_000, seed=seed) for seed in range(9)]
    assert np.median([error for error, _ in pooled]) > 0.00025
    for learner, times in (("adaboost", 25), ("hard-rows", 100)):
        error, rows = learn_once(**job, learner=learner)
        assert error <= 0.00025 and times * rows <= 38_000
        assert rows <= 4 * learn_once("halfspaces", epsilon=0.1, learner=learner)[1]


@pytest.mark.slow
def test_smoothboost_withstands_the_noise_that_defeats_adaboost():
    from benchmarks.reproduce.learners import CHEN, learn_once

    smooth, ada = (
        learn_once(**CHEN, noise=0.01, learner=n)[0] for n in ("smoothboost", "adaboost")
    )
    assert smooth <= min(0.1338, ada / 2)


@pytest.mark.slow
@pytest.mark.parametrize(("regime", "growth"), [("ε/10", 4), ("0.1", 3)])
def test_under_noise_rows_sent_grow_slowly_as_epsilon_falls(regime, growth):
    from benchmarks.reproduce.noise import job_in

    jobs = job_in(regime, 0.05), job_in(regime, 0.005), job_in(regime, 0.005, learner="pooled")
    runs = [[simulate(**job, seed=seed).report for seed in range(3)] for job in jobs]
    few, rows, pooled = (np.median([r["totals"]["rows_sent"] for r in run]) for run in runs)
    assert rows <= growth * few and 5 * rows <= pooled
    sites = [site for report in runs[1] for site in report["sites"].values()]
    assert all(site["certified"] and site["true_error"] <= 0.005 for site in sites)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["pooled", "smoothboost", "hard-rows"])
def test_an_overstated_noise_rate_gives_no_false_certificate(learner):
    from benchmarks.reproduce.noise import overstate

    job = {"learner": learner, "epsilon": 0.05, "noise": 0.02, "declared": 0.15}
    assert overstate({**job, "seed": 0}) == (3, 0, 0)
