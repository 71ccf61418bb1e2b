"""A job gives the same results whether a site takes its rows at once or in blocks."""

import numpy as np
import pytest

import copac
from copac.common.data import blocks
from copac.common.data.rows import Rows
from copac.common.families import family_named
from copac.common.families.family import Label
from copac.player.privacy import keystream
from copac.player.privacy.releases import Sum
from copac.player.queries.likelihood import gradient_squares
from copac.player.tables import training_rows
from tests import harness

TINY = blocks.BlockSizes(cells=0, fewest_rows=70, most_rows=70, kept_cells=0)


def both_ways(monkeypatch, work):
    """The results in one block, and in many."""
    whole = work()
    monkeypatch.setattr(blocks, "SIZES", TINY)
    return whole, work()


def test_blocks_hold_each_row_once_and_part_no_subject(monkeypatch):
    monkeypatch.setattr(blocks, "SIZES", TINY)
    subjects = np.random.default_rng(0).integers(40, size=600)
    subjects[:200] = 7  # who has more rows than a block
    rows = Rows(None, np.arange(600.0)[:, None], np.zeros(600), subjects)
    found = list(rows.blocks())
    assert len(found) > 3
    assert sorted(np.concatenate([block.x[:, 0] for _, block in found])) == list(range(600))
    assert sum(block.count for _, block in found) == rows.count
    assert np.array_equal(rows.by_blocks(lambda block: block.x), rows.x)


@pytest.mark.parametrize("form", ["plain", "design", "groups", "whole_subjects", "more"])
def test_a_subject_is_bounded_alike(form, monkeypatch):
    random = np.random.default_rng(1)
    terms, subjects = random.normal(size=(500, 3)), random.integers(60, size=500)

    def total():
        rows = Rows(None, terms, np.zeros(500), subjects)
        rest = {
            "design": {"design": terms[::-1]},
            "groups": {"groups": np.arange(500) % 7, "size": 7},
            "whole_subjects": {"whole_subjects": True},
            "more": {"more": (Sum(rows, 2 * terms),)},
        }
        return Sum(rows, terms, **rest.get(form, {})).total(1.5, subject_rows=3)

    whole, in_blocks = both_ways(monkeypatch, total)
    assert in_blocks == pytest.approx(whole)


@pytest.mark.parametrize("name", ["linear", "logistic", "poisson", "cox"])
@pytest.mark.parametrize("outlier", [0, 2000])
def test_a_likelihood_is_the_same(name, outlier, monkeypatch):
    random = np.random.default_rng(2)
    x, label = random.normal(size=(500, 3)), random.integers(2, size=500).astype(float)
    time, subjects = random.integers(1, 30, 500).astype(float), random.integers(300, size=500)
    x[time.argmin(), 0] += outlier * (name == "cox")
    family, at = family_named(name)(Label()), np.array([0.3, -0.2, 0.1])

    def sums():
        rows = Rows(None, x, family.outcome(label, time), subjects)
        found = family.likelihood(rows, at, own_intercept=True)
        squares = gradient_squares(family.likelihood_parts(rows, at, True), rows)
        return np.r_[found.loss, found.gradient, found.hessian.ravel(), squares.ravel()]

    whole, in_blocks = both_ways(monkeypatch, sums)
    assert np.isfinite(whole).all()
    assert in_blocks == pytest.approx(whole, abs=1e-6)


def frames():
    """Two sites' tables, with subjects, times, empty cells and rows that have no label."""
    found = harness.tables(2, 1500)
    for seed, frame in enumerate(found.values()):
        random = np.random.default_rng(seed)
        frame["patient"] = random.integers(1000, size=len(frame))
        frame["days"] = random.integers(1, 90, len(frame))
        frame.loc[::11, "a"] = np.nan
        frame.loc[::17, "label"] = None
    return found


def numbers_in(value):
    if isinstance(value, dict):
        return [number for item in value.values() for number in numbers_in(item)]
    if isinstance(value, list):
        return [number for item in value for number in numbers_in(item)]
    return [value] if isinstance(value, float) else []


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["exact", "standard"])
@pytest.mark.parametrize(
    "kind", ["describe", "regression", "network", "linear", "trees", "evaluate"]
)
def test_a_job_reports_the_same(kind, privacy, monkeypatch):
    # Noise follows from the last bits of what it hides.
    monkeypatch.setattr(keystream, "normal", lambda key, count: np.zeros(count))
    # Many rows are taken in the table's order, from which a network would draw other batches.
    monkeypatch.setattr(training_rows, "are_kept", lambda rows, width: False)
    options = {"privacy": privacy, "group": "patient", "in_process": True, "seed": 1}
    model = copac.train(frames(), "label", **options).shared if kind == "evaluate" else None

    def figures():
        if kind == "describe":
            result = copac.describe(frames(), by="colour", **options)
            return result.report["baseline"]
        if kind == "regression":
            result = copac.regression(frames(), "label", "logistic", **options)
            return result.report["coefficients"]
        if kind == "evaluate":
            result = copac.evaluate(model, frames(), "label", **options)
            return result.report["metrics"]
        result = copac.train(frames(), "label", model=kind, steps=4, **options)
        return result.shared.predict_proba(frames()["site0"][:50]).tolist()

    whole, in_blocks = map(numbers_in, both_ways(monkeypatch, figures))
    assert len(whole) >= 3
    assert in_blocks == pytest.approx(whole, rel=1e-3, abs=1e-4)
