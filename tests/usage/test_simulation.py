import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from copac.common.errors import InputError
from copac.common.models.model import Blend, Forest, Linear, blend
from copac.simulation import repeats
from copac.simulation.run import build, simulate
from copac.simulation.scenario import Population

PAGE = Path(__file__).parents[2] / "docs" / "simulation.md"


def test_the_exact_error_of_a_linear_model_is_what_sampling_finds():
    schema = simulate("halfspaces", sites=1, dim=12, epsilon=0.3).models["site0"].file.schema
    random = np.random.default_rng(0)
    for cloud in build("halfspaces", sites=6, dim=12).populations:
        weights = np.append(cloud.target, 0) + random.normal(0, random.choice([0.03, 1]), 13)
        model = Linear(weights[:, None])
        sampled = Population.true_error(cloud, model, schema, 100_000, random)
        assert cloud.true_error(model, schema, 0, random) == pytest.approx(sampled, abs=0.005)


def test_the_excess_error_of_any_model_is_free_of_the_labels_noise():
    job = simulate("clusters", sites=1, dim=3, strategy="local", sample=200)
    schema = job.models["site0"].file.schema
    (population,) = build("clusters", sites=1, dim=3).populations
    right = Linear(np.append(population.coefficients, 0)[:, None])
    shifted = blend([right, Forest(np.array([0.02]))], [1, 1], np.zeros(1))
    assert isinstance(shifted, Linear)
    random = np.random.default_rng(0)
    for model in (shifted, Blend([shifted], [1], np.zeros(1))):
        assert population.true_error(model, schema, 1000, random) == pytest.approx(4e-4, rel=0.01)


def test_long_servedio_has_its_three_kinds_of_row():
    x, y = build("long-servedio").populations[0].draw(20_000, np.random.default_rng(0))
    agree = x == np.where(y, 1, -1)[:, None]
    kinds, counts = np.unique(
        np.c_[agree[:, :11].sum(1), agree[:, 11:].sum(1)], axis=0, return_counts=True
    )
    assert kinds.tolist() == [[5, 6], [11, 0], [11, 10]]
    assert counts / 20_000 == pytest.approx([0.5, 0.25, 0.25], abs=0.015)


def test_a_stump_finds_the_target_of_thresholds_exactly():
    sites = simulate("thresholds", learner="pooled", sites=3, epsilon=0.01).report["sites"]
    assert [site["true_error"] for site in sites.values()] == [0, 0, 0]


def test_each_site_has_its_own_noise_and_its_true_error_is_clean():
    report = simulate("thresholds", sites=2, strategy="local", noise=[0, 0.2]).report
    quiet, noisy = report["sites"].values()
    assert quiet["error"] < 0.01 and noisy["error"] == pytest.approx(0.2, abs=0.03)
    assert noisy["true_error"] < 0.02


@pytest.mark.parametrize(
    "options",
    [
        {"scenario": "thresholds", "epsilon": 0.2},  # relay fits no stump
        {"scenario": "bernoulli", "strategy": "local"},  # and local takes no distances
    ],
)
def test_a_scenarios_defaults_give_way_to_the_method(options):
    sites = simulate(**options, sites=2).report["sites"]
    assert all(site["true_error"] < 0.2 for site in sites.values())


def test_the_summary_counts_broken_promises():
    def job(true_error, certified):
        site = {"true_error": true_error, "certified": certified, "error_bound": 0.25, "noise": 0.2}
        return {"settings": {"epsilon": 0.1}, "sites": {"north": site}}

    counts = repeats.summary([job(0.05, True), job(0.09, True), job(0.2, True), job(0.2, False)])
    assert counts == {"jobs": 4, "all_certified": 3, "false_certificate": 1, "bound_under_truth": 3}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scenario": "halfspace"}, "must be one of"),
        ({"scenario": "halfspaces", "sites": 0}, "--sites"),
        ({"scenario": "halfspaces", "dim": 0}, "--dim"),
        ({"scenario": "halfspaces", "noise": 0.5}, "--noise"),
        ({"scenario": "halfspaces", "noise": [0.1]}, "one rate for each"),
        ({"scenario": "halfspaces", "epsilon": 1e-7}, "raise --epsilon"),
        ({"scenario": "halfspaces", "epsilon": 0.01, "noise": 0.499}, "raise --epsilon"),
        ({"scenario": "halfspaces", "task": "regress", "strategy": "local"}, "drop --task"),
        ({"scenario": "halfspaces", "epsylon": 0.1}, "no option"),
        ({"scenario": "long-servedio", "dim": 5}, "drop --dim"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        simulate(**options)


def test_the_command_repeats_over_seeds_and_reports_true_errors(cli, tmp_path):
    options = ["--sites", 2, "--dim", 3, "--epsilon", 0.2, "--seed", 5, "--repeat", 3]
    done = cli("simulate", "halfspaces", *options, "--out", tmp_path)
    assert done.returncode == 0 and "certified every site: 3" in done.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert [job["settings"]["seed"] for job in report["repeats"]] == [5, 6, 7]
    assert len({job["sites"]["site0"]["true_error"] for job in report["repeats"]}) == 3
    assert all(site["true_error"] < site["error_bound"] for site in report["sites"].values())


def test_the_documented_new_learner_and_scenario_run(tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert re.findall(r"(\w+): (\d) of 4 certified", done.stdout) == [
        ("pooled", "4"),
        ("bagging", "4"),
    ]
    assert float(done.stdout.splitlines()[-1]) < 0.1
