"""The reader of the audit understands what sites send. Otherwise it would find too little."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification

from benchmarks.audit import evidence
from benchmarks.audit.jobs import center_sums, targets_of, trained


@cache
def job_and_targets(model):
    x, y = make_classification(8000, 10, n_informative=6, n_clusters_per_class=3, random_state=0)
    frame = pd.DataFrame(x.round(3)).add_prefix("x").assign(label=y)
    tables = {f"site{i}": frame[i::4] for i in range(4)}
    job = trained(tables, 0, model=model)
    return job, targets_of(tables, job.result)


@pytest.mark.parametrize("model", ["linear", "trees", "network", "auto"])
def test_the_true_labels_explain_every_sum_but_for_its_noise(model):
    job, targets = job_and_targets(model)
    all_sums = center_sums(job, targets)
    assert len(all_sums) > 20
    for sums in all_sums:
        unexplained = sums.values - sums.matrix @ np.choose(targets.rows.y, sums.terms)
        deviation = np.sqrt(np.mean(unexplained**2)) / sums.noise
        assert deviation < 1.05 + 4 / np.sqrt(len(unexplained))


def test_the_trees_that_a_site_added_are_read_from_its_file():
    job, targets = job_and_targets("trees")
    added = sum(
        len(forest.trees)
        for predictor in job.result.models.values()
        for forest in evidence.forests(predictor.file.model)[1:]
    )
    assert len(list(evidence.file_sums(job.result, job.sent, targets))) == added > 0
