"""What sets BHR's strategies apart, seen through whole jobs."""

import json
from dataclasses import replace

import numpy as np
import pytest

import copac
from copac.center.job import Goal, Learned
from copac.center.methods import LEARNERS, STRATEGIES
from copac.center.registry import discover
from copac.common import pb
from copac.common.errors import InputError
from copac.common.protocol.envelope import unwrap
from copac.common.stats import bounds
from copac.player.jobs.handlers import HANDLERS
from copac.player.jobs.site import Site
from copac.player.privacy.releases import SiteFigure
from copac.simulation.repeats import summary, worst
from copac.simulation.run import simulate

discover()


def asked(result, kind):
    posts = [(unwrap(e.asked), e.sites) for e in result.blackboard if e.HasField("asked")]
    return [(post, list(sites)) for post, sites in posts if isinstance(post, kind)]


def test_personalized_tests_again_only_the_sites_that_have_not_passed():
    result = simulate("halfspaces", learner="pooled", sites=32, epsilon=0.1)
    tested = [sites for _, sites in asked(result, pb.Test)]
    passed = [round_["passed"] for round_ in result.report["rounds"][1:]]
    assert len(passed[0]) >= 16 and "site00" in tested[1]
    assert tested[1] == sorted(set(tested[0]) - set(passed[0]))
    assert summary([result.report])["all_certified"]


def test_centralized_serves_the_outlier_that_one_uniform_fit_misses():
    job = {"learner": "pooled", "epsilon": 0.05}
    together = simulate("outlier", strategy="centralized", **job).report
    assert summary([together])["all_certified"] and worst(together) < 0.05
    # With a fixed sample, personalized's first round is that one fit.
    once = simulate("outlier", sample=together["totals"]["rows_trained"], **job).report
    assert set(once["sites"]) - set(once["rounds"][1]["passed"]) == {"site00"}


def test_under_centralized_it_makes_no_difference_who_failed(monkeypatch):
    def posts_when_failing(name):
        def verdict(site, post):
            return SiteFigure(pb.Verdict(passed=site.context.name != name))

        monkeypatch.setitem(HANDLERS, pb.Test, (Site, verdict))
        job = {"sites": 3, "dim": 3, "epsilon": 0.2, "max_bytes": 40_000}
        return asked(
            simulate("halfspaces", strategy="centralized", learner="pooled", **job), object
        )

    first, second = posts_when_failing("site0"), posts_when_failing("site2")
    assert sum(isinstance(post, pb.Test) for post, _ in first) > 1
    assert first == second


@pytest.mark.parametrize("strategy", ["personalized", "centralized"])
def test_under_noise_no_look_comes_before_the_error_stops_falling(strategy, monkeypatch):
    efforts = []

    async def slow(job, mixture, goal):
        efforts.append((job.sites.round, goal.effort))
        model = (await LEARNERS["pooled"].learn(job, mixture, goal)).model
        return Learned(model, [0.4, 0.3, 0.2, 0.2][goal.effort], can_grow=True)

    monkeypatch.setitem(LEARNERS, "slow", replace(LEARNERS["pooled"], learn=slow))
    simulate(
        "halfspaces", strategy=strategy, learner="slow", sites=1, dim=2, noise=0.1, epsilon=0.2
    )
    assert efforts == [(1, 0), (1, 1), (1, 2), (1, 3)]


@pytest.mark.parametrize("strategy", ["personalized", "centralized"])
def test_a_job_that_falls_short_delivers_its_best_model_and_not_its_last(strategy, monkeypatch):
    async def fading(job, mixture, goal):
        few = Goal(0.99, goal.delta) if job.sites.round > 1 else goal
        model = (await LEARNERS["pooled"].learn(job, mixture, few)).model
        return Learned(model, 0.1, can_grow=job.sites.round < 3)

    monkeypatch.setitem(LEARNERS, "fading", replace(LEARNERS["pooled"], learn=fading))
    monkeypatch.setitem(HANDLERS, pb.Test, (Site, lambda *_: SiteFigure(pb.Verdict(passed=False))))
    monkeypatch.setitem(STRATEGIES, strategy, replace(STRATEGIES[strategy], sites_choose=False))
    job = {"strategy": strategy, "learner": "fading", "sites": 1, "epsilon": 0.02}
    report = simulate("halfspaces", **job).report
    assert len(report["rounds"]) > 3 and worst(report) < 0.01


def test_the_byte_budget_is_named_as_the_reason():
    job = {"learner": "adaboost", "sites": 2, "epsilon": 0.005, "max_bytes": 9000}
    sites = simulate("halfspaces", strategy="centralized", **job).report["sites"]
    assert all("raise --max-bytes" in site["reason"] for site in sites.values())


@pytest.mark.parametrize("sites", [1, 2, 5])
def test_the_papers_personalized_gives_every_site_a_round_and_says_its_cost(sites):
    job = {"learner": "pooled", "constants": "paper", "dim": 3, "epsilon": 0.2}
    report = simulate("halfspaces", sites=sites, **job).report
    assert summary([report])["all_certified"]
    rounds, first = sites.bit_length(), report["rounds"][1]
    assert f"up to {rounds} round" in report["notes"][0]
    assert f"sends up to {first['rows_sent']:,} of them" in report["notes"][0]
    for site in report["sites"].values():
        assert site["delta_share"] == pytest.approx(0.05 / (2 * rounds) / sites)
        assert f"reads up to {site['rows_tested']:,} rows" in report["notes"][0]


@pytest.mark.slow
def test_the_papers_centralized_runs_every_round_and_votes():
    job = {"learner": "pooled", "constants": "paper", "epsilon": 0.45, "delta": 0.5}
    result = simulate("halfspaces", strategy="centralized", sites=2, dim=2, noise=0.05, **job)
    assert len(result.report["rounds"]) == 1 + 300
    sizes = {post.rows for post, _ in asked(result, pb.Metrics)}
    assert sizes == {bounds.rows_to_tell(0.45 / 6, 0.05, 0.01)}  # FAST-TEST is at ε/6
    assert len(result.models["site0"].file.model.members) == 300
    assert summary([result.report])["all_certified"]


def test_noise_with_more_than_two_classes_is_refused(tmp_path):
    path = tmp_path / "north.csv"
    path.write_text("x,label\n" + "".join(f"{i % 17},{i % 3}\n" for i in range(200)))
    with pytest.raises(InputError, match="two classes, not 3"):
        copac.train([path], "label", noise=0.1, in_process=True)


@pytest.mark.slow
def test_personalized_trains_on_few_more_rows_for_many_more_sites():
    job = {"learner": "pooled", "dim": 100, "epsilon": 0.05}
    few, many = (simulate("halfspaces", sites=k, **job).report for k in (4, 256))
    assert summary([few, many])["all_certified"] == 2
    assert many["totals"]["rows_trained"] <= 4 * few["totals"]["rows_trained"]


def tables(folder):
    import pandas as pd

    return {path.stem: pd.read_csv(path) for path in sorted(folder.glob("*.csv"))}


def errors_on(test, result):
    return [(result.models[s].predict(t).astype(int) != t.label).mean() for s, t in test.items()]


@pytest.mark.slow
@pytest.mark.parametrize(("epsilon", "status"), [(["--epsilon", 0.05], 3), ([], 0)])
def test_heart_is_too_small_to_certify_and_says_so(epsilon, status, case, cli, tmp_path):
    heart = case("heart")
    options = ["--learner", "pooled", "--model", "linear", "--share-rows", "all", *epsilon]
    done = cli("train", *heart.glob("train/*"), "--label", "label", *options, "--out", tmp_path)
    assert done.returncode == status
    assert done.stdout.count("certificate rows cannot show") == (4 if epsilon else 0)
    for site, test in tables(heart / "test").items():
        model = copac.load(tmp_path / "models" / f"{site}.json")
        error = (model.predict(test).astype(int) != test.label).mean()
        assert error < min(0.3, model.file.certificate["error_bound"])


@pytest.mark.slow
def test_centralized_lowers_the_worst_sites_error_on_skewed_labels(case):
    """The smallest site has 500 test rows, so one job's figure varies by a hundredth."""
    folder, worst = case("magic-skew"), []
    for seed in range(3):
        options = {"strategy": "centralized", "seed": seed, "privacy": "exact", "in_process": True}
        result = copac.train(folder.glob("train/*"), "label", steps=80, **options)
        parameters = [json.loads(text)["parameters"] for text in result.model_files.values()]
        assert all(each == parameters[0] for each in parameters)
        worst.append(max(errors_on(tables(folder / "test"), result)))
    assert np.mean(worst) <= 0.19


@pytest.mark.slow
def test_declared_noise_is_certified_clean_and_a_wrong_rate_is_refuted(case):
    train, test = (tables(case("shuttle") / part) for part in ("train", "test"))
    random = np.random.default_rng(0)
    rates = dict(zip(train, np.linspace(0.05, 0.2, 8).tolist(), strict=True))
    noisy = {}
    for site, table in train.items():
        drawn = table.sample(30_000, replace=True, random_state=random)
        noisy[site] = drawn.assign(label=drawn.label ^ (random.random(30_000) < rates[site]))
    options = {"noise": rates, "independent_rows": True}  # the draws repeat rows, but by chance
    result = copac.train(noisy, "label", epsilon=0.05, in_process=True, **options)
    assert all(site["certified"] for site in result.report["sites"].values())
    assert max(errors_on(test, result)) <= 0.05
    refuted = copac.train(train, "label", noise=0.3, epsilon=0.05, in_process=True)
    for site in refuted.report["sites"].values():
        assert not site["certified"] and site["clean_error_bound"] is None
        assert "refutes --noise 0.3" in site["reason"]
