"""Each kind of job takes little more memory for a row than the table does.

`benchmarks/memory.py` measures whole processes on millions of rows. Here every size that does not
grow with a table is made small, so that fewer rows show what one more costs.
"""

import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import copac
from copac.common.data import blocks
from copac.player.tables import closeness

pytestmark = pytest.mark.slow

FEW, MANY = 40_000, 120_000
# Beside the 160 bytes of a row's 20 numbers, which are mapped and so not traced. Ten million rows
# and the program then fit in 3 GB.
MOST_BYTES = 110


@cache
def tables(rows):
    def table(count):
        random = np.random.default_rng(count)
        x = random.normal(size=(count, 20)).round(4)
        sick = random.logistic(size=count) < 2 * (x[:, 0] + x[:, 1] * x[:, 2])
        x[:, 19] = random.exponential(size=count)  # which serves as a time too
        return pd.DataFrame(x).add_prefix("x").assign(label=np.where(sick, "yes", "no"))

    return {"large": table(rows), "small": table(1000)}


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    sizes = blocks.BlockSizes(fewest_rows=4000, most_rows=4000, kept_cells=100_000)
    monkeypatch.setattr(blocks, "SIZES", sizes)
    monkeypatch.setattr(closeness, "TWINS", replace(closeness.TWINS, most_rows=4000))
    monkeypatch.setattr("copac.player.finish.tuning.MOST_ROWS", 4000)
    monkeypatch.setattr("copac.player.finish.held_out.MOST_RANKS", 4000)
    monkeypatch.setattr("copac.player.finish.held_out.SHUFFLED_CELLS", 100_000)


def train(data, **options):
    return copac.train(data, "label", steps=2, in_process=True, **options)


def prepared(kind, data, options):
    """The job, as a function."""
    if kind == "train":
        return lambda: train(data, **options)
    options = {"in_process": True, **options}
    if kind == "evaluate":
        model = train(data).shared
        return lambda: copac.evaluate(model, data, "label", **options)
    if kind == "describe":
        return lambda: copac.describe(data, by="label", **options)
    return lambda: copac.regression(data, "label", kind, **options)


def peak_bytes(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def check_a_further_row(few, many):
    few()  # so that its modules are imported
    each_row = (peak_bytes(many) - peak_bytes(few)) / (MANY - FEW)
    print(f"{each_row:.0f} bytes a row")
    assert 0 < each_row < MOST_BYTES


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(
            (kind, {"privacy": privacy})
            for kind in ("train", "evaluate", "describe", "logistic")
            for privacy in ("standard", "exact")
        ),
        ("train", {"where": ["x5 > -2"]}),
        ("train", {"strategy": "all-for-all"}),
        ("train", {"task": "survival", "time": "x19"}),
        ("cox", {"privacy": "exact", "time": "x19"}),
    ],
    ids=str,
)
def test_a_further_row_takes_few_bytes(kind, options):
    check_a_further_row(*(prepared(kind, tables(rows), options) for rows in (FEW, MANY)))


def test_a_site_with_one_class_grows_trees_in_few_bytes():
    def job(rows):
        data = {**tables(rows), "large": tables(rows)["large"].assign(label="no")}
        return prepared("train", data, {"privacy": "exact", "model": "trees"})

    check_a_further_row(job(FEW), job(MANY))
