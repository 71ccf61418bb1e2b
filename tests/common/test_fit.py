"""The fits that are made to rows in one place."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from copac.common import limits, pb
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.families import family_of
from copac.common.families.logistic import probabilities
from copac.common.fitting import linear
from copac.common.fitting.linear import Problem
from copac.common.fitting.local import digest, fit
from copac.common.models.model import Forest, Linear, model_from_wire
from copac.common.settings.train import MODELS


def schema_of(numbers, cuts, classes=2, words=0):
    number = {"kind": pb.KIND_NUMBER, "cuts": cuts, "scale": 1, "gappy": bool(words)}
    columns = [pb.Column(name=f"x{j}", **number) for j in range(numbers)]
    if words:
        columns.append(pb.Column(name="w", kind=pb.KIND_TEXT, categories="abcdef"[:words], gappy=1))
    return Schema(pb.Schema(columns=columns, label=pb.Column(categories=map(str, range(classes)))))


def mixed(count, classes, random):
    """Two numbers and a word, a tenth of them empty, under random labels."""
    x = np.column_stack([random.integers(5, size=(count, 2)), random.integers(4, size=count)])
    x = np.where(random.random(x.shape) < 0.1, np.nan, x).astype(np.float32)
    schema = schema_of(2, [0.5, 1.5, 2.5, 3.5], classes, words=4)
    return Rows(schema, x, random.integers(classes, size=count))


def normal(count, dim, label, seed, flipped=0.0):
    random = np.random.default_rng(seed)
    x = random.standard_normal((count, dim), np.float32)
    y = label(x) ^ (random.random(count) < flipped)
    return Rows(schema_of(dim, np.linspace(-2.5, 2.5, 101)), x, y.astype(int))


def halfspace(x):
    return x.sum(axis=1) > 0.3


def chequers(x):
    return (x[:, 0] > 0.5) ^ (x[:, 1] > -0.5)


@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(2, 4))
def test_no_split_has_less_error_than_the_stump(seed, count, classes):
    random = np.random.default_rng(seed)
    rows, weights = mixed(count, classes, random), random.exponential(size=count)
    sides = [rows.x[:, j] <= cut for j in (0, 1) for cut in range(5)]
    sides += [side | np.isnan(rows.x[:, i // 5]) for i, side in enumerate(sides)]
    words = np.nan_to_num(rows.x[:, 2], nan=4).astype(int)
    sides += [np.array(left)[words] for left in itertools.product([False, True], repeat=5)]
    right = max(
        sum(np.bincount(rows.y[half], weights[half], classes).max() for half in (side, ~side))
        for side in sides
    )
    stump = fit("stump", rows, weights)
    assert stump.trees[0].shape.size <= 2
    assert weights[~stump.wrong(rows)].sum() == pytest.approx(right)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("classes", [2, 3])
def test_learns_from_words_and_empty_cells(kind, classes):
    rows = mixed(400, classes, np.random.default_rng(0))
    y = np.isin(rows.x[:, 2], [0, 2]) | np.isnan(rows.x[:, 2])
    if classes == 3 and kind != "stump":
        y = np.where(np.isnan(rows.x[:, 0]), 2, y)
    rows = Rows(rows.schema, rows.x, y.astype(int))
    assert fit(kind, rows[:300]).wrong(rows[300:]).mean() <= 0.02


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("closely", [False, True])
@pytest.mark.parametrize("count", [0, 1, 2, 7])
def test_any_rows_give_the_same_valid_model_twice(kind, closely, count):
    rows = mixed(count, 3, np.random.default_rng(count))
    weights = np.geomspace(1e-25, 1, count)
    first, second = (fit(kind, rows, weights, closely=closely) for _ in range(2))
    assert digest(model_from_wire(first.to_wire(), rows.schema)) == digest(second)


@pytest.mark.parametrize("kind", ["stump", "tree", "trees", "linear"])
def test_the_heavier_rows_prevail(kind):
    rows = normal(400, 1, lambda x: x[:, 0] > 0, 0)
    both = Rows.concat([rows, Rows(rows.schema, rows.x, 1 - rows.y)])
    for weights, error in (([20, 1], 0), ([1, 20], 1)):
        model = fit(kind, both, np.repeat(weights, 400))
        assert model.wrong(rows).mean() == pytest.approx(error, abs=0.05)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("wide", [5, 500])
def test_newton_agrees_with_scikit_learn(classes, wide, monkeypatch):
    monkeypatch.setattr(linear, "LINEAR", replace(linear.LINEAR, full_hessian_features=wide))
    random = np.random.default_rng(0)
    rows, weights = mixed(500, classes, random), random.exponential(size=500)
    rival = LogisticRegression(fit_intercept=False, tol=1e-8, max_iter=1000)
    rival.fit(rows.design, rows.y, weights)
    problem = Problem(replace(rows, weights=weights), family_of(rows.schema), rows.design)
    w = problem.solve(1, np.zeros(rival.coef_.T.shape))
    assert probabilities(rows.design @ w) == pytest.approx(
        rival.predict_proba(rows.design), abs=0.02
    )


def test_a_declared_noise_rate_sharpens_a_linear_fit():
    noisy, clean = normal(20_000, 10, halfspace, 0, 0.2), normal(50_000, 10, halfspace, 1)
    told, untold = (fit("linear", noisy, noise=rate).wrong(clean).mean() for rate in (0.2, 0))
    assert told < 0.003 and told < untold / 3


def test_pruning_ignores_flipped_labels_and_a_close_fit_does_not():
    noisy, clean = normal(2000, 4, chequers, 0, 0.1), normal(5000, 4, chequers, 1)
    assert fit("tree", noisy).wrong(clean).mean() < 0.02
    assert not fit("tree", noisy, closely=True).wrong(noisy).any()


def test_a_tree_stays_within_the_limit_on_leaves(monkeypatch):
    monkeypatch.setattr(limits, "TREE_LEAVES", 20)
    rows = normal(1000, 3, halfspace, 0, 0.4)
    assert 10 < fit("tree", rows, closely=True).trees[0].shape.size <= 20


@pytest.mark.parametrize("closely", [False, True])
@pytest.mark.parametrize(("label", "kind"), [(halfspace, Linear), (chequers, Forest)])
def test_auto_picks_the_kind_that_suits(label, kind, closely):
    model = fit("auto", normal(600, 4, label, 0), closely=closely)
    assert isinstance(model, kind)
    assert model.wrong(normal(2000, 4, label, 1)).mean() < 0.04
