"""Sites that are tiny, lopsided, contrary or full of equal rows."""

import numpy as np
import pandas as pd
import pytest

import copac
from tests import harness


def plane(random, rows, flipped=False):
    x = random.normal(size=(rows, 4)).round(3)
    return pd.DataFrame(x, columns=list("abcd")).assign(label=(x[:, 0] + x[:, 1] > 0) ^ flipped)


def train(tables, **options):
    return copac.train(tables, "label", in_process=True, **options)


def error(result, site, frame):
    return np.mean(result.models[site].predict(frame) != frame.label.to_numpy())


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_holds_when_equal_rows_are_coincidences(seed):
    random = np.random.default_rng(seed)
    profiles = random.normal(size=(60, 4)).round(3)

    def draw(rows):
        frame, common = plane(random, rows), random.random(rows) < 0.28
        frame.loc[common, list("abcd")] = profiles[random.integers(60, size=common.sum())]
        frame.loc[common, "label"] = random.random(common.sum()) < 0.5
        return frame

    table = draw(2000)
    assert harness.dependence(table).copies is not None
    result = train({"a": table}, model="linear", seed=seed)
    assert error(result, "a", draw(20_000)) <= result.report["sites"]["a"]["error_bound"]


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_holds_when_equal_rows_are_copies(seed):
    random = np.random.default_rng(seed)
    table = plane(random, 2000).assign(label=random.random(2000) < 0.5)
    table = pd.concat([table, *[table[:100]] * 9])
    result = train({"a": table}, strategy="local", model="trees", seed=seed, delta=0.001)
    site = result.site_reports["a"]
    assert site["error_bound"] >= 0.5
    assert site["bound_rows"] < site["rows_tested"]


def test_a_rare_first_row_of_text_is_not_taken_for_a_header(tmp_path):
    random = np.random.default_rng(0)
    words = {"c": ["red", "blue"], "d": ["flu", "gout"], "y": ["yes", "no"]}
    frame = pd.DataFrame({name: random.choice(some, 100) for name, some in words.items()})
    frame.iloc[0, :2] = ["mauve", "leprosy"]
    frame.to_csv(tmp_path / "a.csv", header=False, index=False)
    assert list(harness.cohort(tmp_path / "a.csv", label="3").features) == ["1", "2"]


@pytest.mark.parametrize("seed", range(3))
def test_a_tiny_site_keeps_the_shared_model_when_it_cannot_be_certified(seed):
    random = np.random.default_rng(seed)
    tables = {"a": plane(random, 1500), "b": plane(random, 1500), "c": plane(random, 20)}
    result = train(tables, epsilon=0.05, model="linear", seed=seed)
    assert error(result, "c", plane(random, 2000)) < 0.07


@pytest.mark.parametrize("seed", range(3))
def test_a_tiny_site_that_labels_the_other_way_keeps_its_own_model(seed):
    random = np.random.default_rng(seed)
    tables = {"a": plane(random, 400), "b": plane(random, 400), "c": plane(random, 40, True)}
    assert error(train(tables, model="linear", seed=seed), "c", plane(random, 2000, True)) < 0.3


def test_trees_learn_from_a_very_rare_flag():
    random = np.random.default_rng(0)
    frame = plane(random, 20_000).assign(flag=(np.arange(20_000) < 18).astype(int))
    options = {"strategy": "centralized", "model": "trees", "steps": 40, "privacy": "exact"}
    result = train({"a": frame.assign(label=frame.flag)}, **options)
    assert error(result, "a", plane(random, 100).assign(flag=1, label=1)) < 0.1


def test_effort_is_not_doubled_for_a_goal_that_no_site_could_show():
    random = np.random.default_rng(0)
    tables = {"a": plane(random, 120), "b": plane(random, 30)}
    report = train(tables, epsilon=0.01, learner="pooled", model="linear", share_rows="all").report
    assert len(report["rounds"]) <= 3


@pytest.mark.parametrize("seed", range(4))
def test_a_site_that_saw_no_event_keeps_a_real_risk(seed):
    random = np.random.default_rng(seed)

    def draw(rows):
        frame = plane(random, rows)
        return frame.assign(label=random.random(rows) < 0.03 * (1 + np.tanh(frame.a)))

    tables = {f"s{i}": draw(200) for i in range(12)}
    tables["s0"] = tables["s0"].assign(label=False)
    result = train(tables, seed=seed)
    # Six missing events are evidence of a lower rate, but not of one a hundred times lower.
    assert result.models["s0"].predict_proba(draw(2000))[:, 1].mean() > 0.002
