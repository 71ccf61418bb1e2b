"""Gradient filtering against its references, at full size."""

import importlib.util

import numpy as np
import pytest

from benchmarks import filtering
from benchmarks.filtering_cases import measure

pytestmark = pytest.mark.slow


@pytest.fixture
def compare(shared, tmp_path):
    """Mean test loss over seeded splits of a case: ours, and the better reference's."""
    spec = importlib.util.spec_from_file_location("cases", shared / "cases.py")
    cases = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(cases)

    def run(name, task, seeds):
        tables, losses = cases.CASES[name](), []
        for seed in range(seeds):
            parts = cases.split(tables, seed)
            cases.write(*parts, tmp_path)
            known = cases.references(*parts, "ridge" if task == "regress" else "linear")
            losses.append([measure(tmp_path, task, "all-for-all"), *known.values()])
        ours, *references = np.mean(losses, axis=0)
        print(name, ours, references)
        return ours, min(references)

    return run


def test_small_clustered_sites_halve_their_excess_loss(compare):
    ours, alone = compare("clusters", "regress", 10)
    assert ours - 1 <= (alone - 1) / 2


def test_patients_who_all_differ_lose_nothing(compare):
    ours, alone = compare("parkinsons", "regress", 1)
    assert ours**0.5 <= 1.02 * alone**0.5


@pytest.mark.parametrize(("name", "seeds"), [("heart", 10), ("stroke", 1)])
def test_hospitals_match_the_better_of_pooled_and_alone(compare, name, seeds):
    ours, reference = compare(name, "classify", seeds)
    assert ours <= reference + 0.01


def test_the_speed_up_grows_with_the_cluster():
    alone = filtering.samples_needed(1, seeds=3).samples
    for size in filtering.SIZES:
        need = filtering.samples_needed(size, seeds=3)
        assert need.recovered == need.jobs
        assert alone / need.samples >= 0.6 * size


def test_coins_gain_sevenfold():
    alone = filtering.mean_error("bernoulli", 100, filtering.METHODS["alone"], seeds=5)
    assert filtering.mean_error("bernoulli", 100, {}, seeds=5) <= alone / 7
