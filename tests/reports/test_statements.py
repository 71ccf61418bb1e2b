"""What reports and the status say of events, risks, missed targets and lost sites."""

import asyncio

import numpy as np
import pandas as pd
import pytest

import copac
from benchmarks.small_reports import distrusted
from copac.center.runtime.dispatcher import Timeouts
from copac.common import pb
from copac.reports import calibration
from copac.reports.data import exit_status
from copac.reports.terminal import print_report, print_status
from tests import harness
from tests.reports.test_page import words


def said(report, capsys):
    """Returns the terminal's text and the page's."""
    print_report(report)
    return " ".join(capsys.readouterr().out.split()), words(report)


def patients(seed, rows=4000, slope=1.0, intercept=-1.0):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    ill = random.random(rows) < 1 / (1 + np.exp(-intercept - slope * x))
    return pd.DataFrame({"x": x, "state": np.where(ill, "ill", "well")})


JOB = {"in_process": True, "privacy": "exact", "independent_rows": True}


@pytest.fixture(scope="module")
def trained():
    frames = {"a": patients(0), "b": patients(1)}
    return copac.train(frames, "state", model="linear", sensitivity=0.8, **JOB)


@pytest.mark.parametrize(
    ("a", "b", "sentence"),
    [
        ({}, {}, "risks of state = ill can be trusted: "),
        ({"slope": 1.5}, {"slope": 1.5}, "too close to the average (calibration slope 1."),
        ({"slope": 0.6}, {"slope": 0.6}, "too extreme (calibration slope 0."),
        ({"intercept": -2}, {"intercept": -2}, "too high on average (observed / expected 0."),
        ({"intercept": -0.5}, {"intercept": -1.6}, "cannot be trusted at a, b"),
        ({"rows": 60}, {"rows": 60}, "cannot show whether the predicted risks of state = ill"),
    ],
)
def test_one_sentence_says_whether_the_risks_can_be_trusted(trained, a, b, sentence, capsys):
    frames = {"a": patients(2, **a), "b": patients(3, **b)}
    report = copac.evaluate(trained.shared, frames, "state", **JOB).report
    assert sentence in calibration.verdict(report)
    for text in said(report, capsys):
        assert sentence in text
        assert text.count("be trusted") == 1


def test_a_bent_calibration_curve_is_not_trusted_for_its_slope(trained):
    assert "can be trusted:" in calibration.verdict(trained.report)
    bend = {"predicted": 0.43, "observed": 0.28, "low": 0.21, "high": 0.36}
    report = trained.report | {"calibration": [*trained.report["calibration"], bend]}
    assert "where they were about 43.0%, 28.0% was observed" in calibration.verdict(report)


def with_normal_errors(report, random, slope=1.0, sites=8):
    """Gives a report estimates whose errors are normal, with true 95% intervals."""

    def estimate(true, error):
        value = random.normal(true, error)
        return {"value": value, "low": value - 1.96 * error, "high": value + 1.96 * error}

    def metrics(error):
        return {
            "observed_expected": estimate(1, error),
            "calibration_slope": estimate(slope, error),
        }

    groups = [{"predicted": 0.5, **estimate(0.5, 0.1)} for _ in range(10)]
    return report | {
        "metrics": metrics(0.15),
        "calibration": [group | {"observed": group["value"]} for group in groups],
        "sites": {f"s{i}": {"metrics": metrics(0.4)} for i in range(sites)},
    }


@pytest.mark.parametrize(("slope", "least", "most"), [(1, 0.025, 0.06), (0.5, 0.78, 1)])
def test_true_risks_are_seldom_distrusted_and_wrong_ones_mostly(trained, slope, least, most):
    random = np.random.default_rng(0)
    reports = (with_normal_errors(trained.report, random, slope) for _ in range(2000))
    assert least < np.mean(["cannot be" in calibration.verdict(r) for r in reports]) < most


@pytest.mark.slow
def test_the_verdict_on_real_evaluations():
    assert distrusted(160, "True risks", 100, "exact") <= 8
    assert distrusted(600, "A bent curve", 10, "exact") >= 7


def test_whatever_speaks_of_events_names_the_class(trained, capsys):
    frames = {"a": patients(2, 300), "b": patients(3, 300)}
    regression = copac.regression(frames, "state", "logistic", positive="ill", **JOB).report
    for report in (trained.report, regression):
        terminal, page = said(report, capsys)
        findings = page.partition("What left each site?")[0]
        for sentence in f"{terminal}. {findings}".split(". "):
            assert "event" not in sentence.lower() or "state = ill" in sentence
    assert "flags at least 80% of rows with state = ill at every site" in words(trained.report)
    assert exit_status(trained.report) == 0


def test_a_category_that_starts_with_a_sign_is_set_apart(capsys):
    frame = patients(0, 300)
    frame["a1c"] = np.where(frame.pop("x") > 1, ">8", "<=8")
    report = copac.regression({"a": frame}, "state", "logistic", positive="ill", **JOB).report
    for text in said(report, capsys):
        assert "a1c = >8" in text


def run(group, timeouts=None, lose=None, **settings):
    """Returns a job's report, or None if it failed, and the center's status."""

    async def job():
        async with harness.bench(*group, timeouts=timeouts) as running:
            job = running.submit(len(group), **settings)
            if lose:
                await running.reach(job, 20)
                await running.stop(lose)
            try:
                return await running.finish(job), running.center.status()
            except copac.InputError:
                return None, running.center.status()

    return asyncio.run(job())


def test_a_sensitivity_that_no_site_reaches_is_a_missed_target(capsys):
    options = {"model": "linear", "steps": 2, "privacy": "exact"}  # or else only the sites know
    report, status = run(harness.players(2), sensitivity=0.999, **options)
    assert exit_status(report) == 3
    assert status.jobs[0].uncertified == ["site0", "site1"]
    for text in said(report, capsys):
        assert "Every site missed the target of 99.9% sensitivity for label = " in text
    assert words(report, "errors").count("no threshold") == 2


def test_under_noise_the_status_says_where_a_sensitivity_is_judged():
    report, status = run(harness.players(2), sensitivity=0.999, model="linear", steps=2)
    assert not status.jobs[0].uncertified
    assert f"see its own report, reports/{report['job']}.html" in status.jobs[0].detail


def test_a_job_that_lost_all_but_one_site_claims_no_masks(capsys):
    report, _ = run(harness.players(2), Timeouts(grace=0.1), lose="site1", steps=10)
    for text in said(report, capsys):
        assert "Every site but site0 was lost" in text
        assert "masked sums" not in text.lower() and "the center read its" in text


def test_figures_in_doubt_come_with_the_reason():
    group = harness.players(2)
    harness.run(group, strategy="local", model="stump")
    report, status = run(group, kind="evaluate", model_file=group[0].state.latest_model)
    assert status.jobs[0].skill == pb.SKILL_IN_DOUBT
    assert (
        f"In doubt at site0, site1: {report['sites']['site0']['reason']}" in status.jobs[0].detail
    )


def test_a_refused_job_is_not_said_to_have_run(capsys):
    report, status = run(harness.players(2), learner="pooled")
    assert report is None
    print_status(status)
    text = capsys.readouterr().out
    assert "was meant for site0, site1" in text and "ran at" not in text
