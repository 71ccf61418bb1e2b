"""On a few held-out rows, a noised figure covers the truth or is not given."""

import math

import pytest

import copac
from benchmarks import small_reports
from benchmarks.evidence import JOB, tables
from copac.common.fitting.metrics import Metrics
from copac.common.stats.measures import Totals, class_figures
from copac.reports.summary import lead


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "sharpness"), [(60, 4), (160, 4), (160, 20), (600, 20)])
def test_a_sharp_model_with_true_risks_is_not_blamed_for_the_noise(rows, sharpness):
    faults = small_reports.measure(rows, sharpness, 16)
    assert faults.sum().max() <= 3, faults.sum()
    assert faults["observed_expected"].count() >= 14


def test_noise_gives_no_impossible_baseline_and_no_loss_that_says_nothing():
    totals = Totals(rows=60, loss=30, second_loss=9, wrong=7, guessed_wrong=33, subject_rows=60)
    drowned = class_figures(totals, 2, noise=Totals(rows=9, loss=54, second_loss=9))
    assert drowned.baseline_error == 0.5
    assert not drowned.HasField("log_loss") and not drowned.HasField("brier")
    clear = class_figures(totals, 2, noise=Totals(rows=1, loss=6, second_loss=1))
    assert (clear.log_loss.value, clear.brier.value) == pytest.approx((0.5, 0.15))


def test_the_error_of_a_few_rows_comes_with_its_noise(trained):
    sites = tables(50, 40, "amount")
    report = copac.evaluate(trained[1].shared, sites, "event", **JOB).report
    assert 0.02 < report["error_margin"] < 0.1
    points = round(100 * report["error_margin"])
    assert any(f"(±{points} points of noise)" in line for line in lead(report))


@pytest.mark.parametrize(
    ("error", "noise", "shown"),
    [(0, 0, True), (0.2, 0.02, True), (0, 0.02, False), (1.7, 1, False)],
)
def test_a_steering_error_is_shown_only_where_it_is_not_mostly_noise(error, noise, shown):
    assert Metrics(100, math.log(2), error, noise).has_clear_error == shown
