"""The split is a random one at each site, and the same for a row that two sites hold."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import copac
from tests import harness


def coin_flips(seed, rows=1000):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 6))).add_prefix("x")
    frame = frame.mask(random.random(frame.shape) < 0.05)
    return frame.assign(
        colour=random.choice(["red", "blue"], rows), label=random.random(rows) < 0.5
    )


def coarse(seed, rows=400, columns=4):
    cells = np.random.default_rng(seed).integers(2, size=(rows, columns + 1))
    return pd.DataFrame(cells, columns=[*(f"x{j}" for j in range(columns)), "label"])


def parts(frame, seed=0, **options):
    return [frame.iloc[rows] for rows in harness.parts(harness.cohort(frame, **options), seed)]


def test_no_site_certifies_on_rows_that_another_trained_on():
    north, south = coin_flips(0), coin_flips(1)
    pooled = pd.concat([south, north]).iloc[::-1, ::-1]
    sites = {"north": north, "copy": north, "south": south, "all": pooled}
    report = copac.train(sites, "label", model="trees", in_process=True).report
    assert min(site["error_bound"] for site in report["sites"].values()) > 0.5
    spelled = pooled.assign(colour=pooled.colour.str.upper())
    assert not set(parts(north)[2].x0.dropna()) & set(parts(spelled)[0].x0)


@pytest.mark.parametrize("columns", [4, 40])
def test_a_copy_of_a_table_of_flags_holds_back_the_same_rows(columns):
    frame = coarse(0, columns=columns)
    copy = frame if columns == 4 else frame.iloc[::-1, ::-1]
    assert set(parts(frame)[2].index) == set(parts(copy)[2].index)


def test_one_more_row_changes_many_training_rows():
    frame = coin_flips(0)
    assert len(set(parts(frame)[0].index) ^ set(parts(frame[:-1])[0].index)) > 50


def test_correcting_labels_moves_no_row():
    frame = coin_flips(0)
    for before, after in zip(parts(frame), parts(frame.assign(label=frame.x0 > 0)), strict=True):
        assert before.index.tolist() == after.index.tolist()


def test_a_subject_that_two_sites_hold_is_on_one_side():
    frame = coin_flips(0, 3000).assign(patient=np.arange(3000) // 3)
    training = parts(frame, group="patient")[0]
    certificate = parts(frame.iloc[:1500], group="patient")[2]
    assert len(certificate) == 100
    assert not set(certificate.patient) & set(training.patient)


@pytest.mark.parametrize("frame", [coin_flips(0, 100), coarse(0, 100)])
def test_every_row_is_as_likely_to_be_certified_on(frame):
    cohort = harness.cohort(frame)
    tested = np.array([np.isin(range(100), harness.parts(cohort, seed)[2]) for seed in range(500)])
    assert stats.chisquare(tested.sum(axis=0)).pvalue > 0.01
    # Equal rows too are drawn one by one.
    assert np.abs(np.corrcoef(tested.T) - np.eye(100)).max() < 0.25


def test_sites_with_rows_equal_by_chance_hold_back_different_ones():
    trained = pd.concat(parts(coarse(seed, 40))[0] for seed in range(40))
    assert trained.value_counts().min() > 15  # of 35 expected, for each of 32 patterns
    assert len(trained.value_counts()) == 32
