"""What every strategy and learner must do. A newly registered learner is picked up by itself."""

import json
from dataclasses import replace

import pytest
from scipy.stats import beta

import copac
from copac.center import methods, registry
from copac.common.errors import InputError
from copac.common.protocol import plan
from copac.common.settings.train import TrainSettings
from copac.common.stats.bounds import recorded
from copac.simulation import repeats
from copac.simulation.run import build, simulate
from copac.simulation.scenario import Population

registry.discover()
LEARNERS = sorted(methods.LEARNERS)
METHODS = [("local", "relay")] + [(s, n) for s in ("personalized", "centralized") for n in LEARNERS]
COUNTS = ("rows_trained", "rows_steered", "rows_tested", "rows_sent", "error_bound")
NOISY_STEPS = 8  # under noise a booster would otherwise run hundreds

every_method = pytest.mark.parametrize(("strategy", "learner"), METHODS)


def realizable(learner):
    """A small scenario whose target the learner can fit."""
    if "linear" in methods.LEARNERS[learner].models:
        return {"scenario": "halfspaces", "dim": 4, "learner": learner}
    model = methods.LEARNERS[learner].models[0]
    return {"scenario": "thresholds", "dim": 2, "learner": learner, "model": model}


def distinct_parameters(result):
    return len({json.dumps(json.loads(text)["parameters"]) for text in result.model_files.values()})


def check_bounds(report):
    """Every bound is true, and is the exact limit at a share that leaves room for all sites."""
    for site in report["sites"].values():
        if site["lost"]:
            continue
        rows, share = site["bound_rows"], site["delta_share"]
        wrong = round(site["error"] * rows)
        exact = beta.isf(share, wrong + 1, rows - wrong) if wrong < rows else 1
        assert site["error_bound"] == pytest.approx(exact)
        assert share <= report["settings"]["delta"] / len(report["sites"])
        assert recorded(site.get("true_error", 0), site["noise"]) <= site["error_bound"]
        assert bool(site["reason"]) == (site["certified"] is False)


@every_method
@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize(
    "sites", [3, *(pytest.param(k, marks=pytest.mark.slow) for k in (1, 2, 8, 17))]
)
def test_certifies_every_site_alike_on_both_transports(strategy, learner, noise, sites):
    job = {"strategy": strategy, "sites": sites, "noise": noise, "epsilon": 0.2, "delta": 0.01}
    job["steps"] = NOISY_STEPS if noise else None
    memory, grpc = (simulate(**realizable(learner), **job, transport=t) for t in ("memory", "grpc"))
    assert memory.model_files == grpc.model_files
    report = memory.report
    check_bounds(report)
    for name, site in report["sites"].items():
        assert site["certified"] and site["true_error"] <= 0.2
        assert (site["clean_error_bound"] is not None) == bool(noise)
        other = grpc.report["sites"][name]
        assert all(site[key] == other[key] for key in (*COUNTS, "bytes_up", "bytes_down"))
    assert sorted(name for r in report["rounds"] for name in r["passed"]) == list(report["sites"])
    for key in ("rows_sent", "bytes_up", "bytes_down"):
        assert sum(round_[key] for round_ in report["rounds"]) == report["totals"][key]
    queries = methods.LEARNERS[learner].plan(TrainSettings())
    sends_rows = strategy != "local" and plan.sends_rows(queries)
    assert (report["totals"]["rows_sent"] > 0) == sends_rows
    assert strategy != "centralized" or distinct_parameters(memory) == 1


@every_method
def test_ends_with_true_bounds_when_endless_rows_cannot_reach_epsilon(strategy, learner):
    world = build("thresholds", sites=2, dim=2)
    mislabelled = replace(world, populations=[Coin(p) for p in world.populations])
    model = realizable(learner).get("model", "linear")
    job = {"strategy": strategy, "learner": learner, "model": model, "epsilon": 0.2, "delta": 0.001}
    report = simulate(mislabelled, **job, steps=3).report
    check_bounds(report)
    assert not any(site["certified"] for site in report["sites"].values())


@pytest.mark.slow
@every_method
@pytest.mark.parametrize("epsilon", [None, 0.01])
def test_tables_get_useful_models_with_no_epsilon_or_one_out_of_reach(
    strategy, learner, epsilon, clinics
):
    job = {"strategy": strategy, "learner": learner, "epsilon": epsilon, "steps": 8}
    job["model"] = realizable(learner).get("model", "linear")
    result = copac.train(clinics, "disease", in_process=True, share_rows="all", **job)
    check_bounds(result.report | {"sites": result.site_reports})
    for name, site in result.report["sites"].items():
        if strategy == "local":  # no verdict on a site's own model leaves it
            site = result.site_reports[name]
        assert site["certified"] is (False if epsilon else None)
        assert result.site_reports[name]["error"] < 0.3
    assert strategy != "centralized" or distinct_parameters(result) == 1


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("cuts", [4, pytest.param(15, marks=pytest.mark.slow)])
def test_centralized_gives_one_model_wherever_the_budget_ends(learner, cuts):
    job = {**realizable(learner), "strategy": "centralized", "sites": 4, "epsilon": 0.05}
    totals = simulate(**job).report["totals"]
    whole, ended = totals["bytes_up"] + totals["bytes_down"], 0
    for cut in range(cuts):
        budget = 5000 + whole * cut // cuts
        try:
            result = simulate(**job, max_bytes=budget, delta=0.001)
        except InputError:
            continue  # too little even for the set-up
        totals = result.report["totals"]
        assert totals["bytes_up"] + totals["bytes_down"] <= budget
        assert distinct_parameters(result) == 1
        check_bounds(result.report)
        ended += any("--max-bytes" in note for note in result.report["notes"])
    assert ended


@every_method
def test_the_others_finish_when_a_site_is_lost(strategy, learner):
    job = realizable(learner)
    world = build(job.pop("scenario"), sites=3, dim=job.pop("dim"))
    world = replace(world, populations=[Failing(world.populations[0]), *world.populations[1:]])
    result = simulate(world, **job, strategy=strategy, epsilon=0.1, delta=0.01)
    check_bounds(result.report)
    states = [(site["lost"], site["certified"]) for site in result.report["sites"].values()]
    assert states == [(True, False), (False, True), (False, True)]
    assert strategy != "centralized" or distinct_parameters(result) == 1


@pytest.mark.slow
@every_method
def test_certificates_hold_over_many_seeds(strategy, learner):
    """`python -m benchmarks.reproduce validity` runs 200 seeds of each of the paper's variants."""
    job = {**realizable(learner), "strategy": strategy, "epsilon": 0.2, "steps": NOISY_STEPS}
    reports = [
        simulate(**job, sites=(1, 2, 3, 8)[seed % 4], noise=0.05 * (seed % 3), seed=seed).report
        for seed in range(20)
    ]
    counts = repeats.summary(reports)
    assert counts["false_certificate"] <= 2 and counts["all_certified"] >= 18


@pytest.mark.slow
def test_bounds_are_under_the_truth_no_more_often_than_delta_allows():
    """With noise and no ε nothing leaves slack, so half of the jobs would fail without the /k."""
    job = {"strategy": "local", "sites": 12, "dim": 2, "noise": 0.2}
    reports = [simulate("halfspaces", **job, seed=seed).report for seed in range(200)]
    assert 1 <= repeats.summary(reports)["bound_under_truth"] <= 20


class Coin(Population):
    """Labels that no model can learn."""

    def __init__(self, features):
        self.features, self.dim, self.column = features, features.dim, features.column

    def draw(self, count, random):
        return self.features.draw(count, random)[0], random.random(count) < 0.5


class Failing(Population):
    """Gives the first block of each pile, and then breaks."""

    def __init__(self, sound):
        self.sound, self.dim, self.column, self.draws = sound, sound.dim, sound.column, 0

    def draw(self, count, random):
        self.draws += 1
        if self.draws > 3:
            raise InputError("the disk is gone")
        return self.sound.draw(count, random)


def test_a_test_on_fewer_rows_than_a_class_needs_loses_no_site():
    sites = simulate("halfspaces", sites=2, dim=2, epsilon=0.85).report["sites"]
    assert all(site["certified"] for site in sites.values())
