"""Under noise, a rare outcome's model still has about the right level."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from benchmarks import calibration
from benchmarks.audit.jobs import run


def patients(seed, rows, columns, intercept, slope):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns)).round(3)
    event = random.random(rows) < expit(intercept + slope * x[:, 0])
    return pd.DataFrame(x).add_prefix("x").assign(label=event.astype(int))


def observed_over_expected(seed, rows, *shape):
    tables = {f"s{i}": patients((seed, i), rows, *shape) for i in range(3)}
    model = run(tables, seed, seed=seed, model="linear").shared
    fresh = patients(99, 20_000, *shape)
    return fresh.label.mean() / model.predict_proba(fresh)[:, 1].mean()


@pytest.mark.parametrize(("intercept", "slope"), [(-3.2, 1.4), (-5, 1.4), (-6, 3)])
def test_the_linear_fit_settles_where_a_few_rows_have_all_the_curvature(intercept, slope):
    for seed in range(3):
        assert 0.8 < observed_over_expected(seed, 6000, 3, intercept, slope) < 1.25


def test_the_intercept_does_not_wander_where_noise_outweighs_the_events():
    for seed in range(8):
        assert 1 / 3 < observed_over_expected(seed, 150, 60, -3.2, 1.4) < 3


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "rows"), [(8, 200), (22, 200), (28, 200), (23, 400), (35, 400)])
def test_a_few_events_that_chance_sets_apart_do_not_lower_a_sites_risks(seed, rows):
    found = calibration.rare_events(seed, rows)
    assert 0.7 < min(found) < max(found) < 1.5


@pytest.mark.parametrize("seed", [2, 11, 14])
def test_an_event_that_noise_hides_in_the_count_of_classes_keeps_its_level(seed):
    assert 0.5 < calibration.shared_level(seed, rows=250) < 2.5


@pytest.mark.slow
@pytest.mark.parametrize("task", ["poisson", "regress"])
def test_a_count_that_is_nearly_always_zero_keeps_its_mean(task):
    found = [calibration.nearly_all_zero(seed, task) for seed in range(16)]
    assert 0.45 < min(found) < max(found) < 1.8
    assert np.median(found) == pytest.approx(1, abs=0.12)
