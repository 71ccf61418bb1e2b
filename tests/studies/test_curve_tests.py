"""The log-rank test and the risks by a horizon of `describe`, beside lifelines'."""

import numpy as np
import pytest
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test

import copac
from benchmarks.studies import pooled
from copac.center.jobs.describe.log_rank import chi_squared, noised_scores
from copac.center.jobs.margins import Noise
from copac.reports.page.render import render
from copac.reports.terminal import print_report
from tests.studies.trial import changed, trial

FRAMES = trial(north=700, south=500)


def describe(frames=FRAMES, **options):
    job = {"by": "arm", "columns": ["smoker"], "privacy": "exact", "in_process": True}
    return copac.describe(frames, "died", time="months", **job | options).report


def said(report, words):
    return any(words in note for note in report["notes"])


TIMES = {
    "tied": lambda t: t.months,
    "days": lambda t: (t.months * 200 - t.years * 60).round(),
    "fractions": lambda t: (t.months - t.years / 3.1 - t.index / 1e6) / 12,
    "a long tail": lambda t: ((t.months - t.years / 3.1) ** 3 * (1 + 50 * (t.index < 9))).round(2),
    "many at zero": lambda t: (t.months - 6).clip(0),
}


@pytest.mark.parametrize("name", TIMES)
@pytest.mark.parametrize("by", ["arm", pytest.param("stage", marks=pytest.mark.slow)])
def test_the_exact_test_equals_lifelines(name, by):
    frames = changed(FRAMES, months=TIMES[name])
    rows = pooled(frames).dropna(subset=by)
    expected = multivariate_logrank_test(rows.months, rows[by], rows.died)
    found = describe(frames, by=by)["survival"]["log_rank"]
    assert found["chi2"] == pytest.approx(expected.test_statistic, abs=1e-4)
    assert found["p"] == pytest.approx(expected.p_value, rel=1e-3)
    assert found["df"] == rows[by].nunique() - 1


@pytest.mark.slow
def test_a_table_with_too_many_times_to_order_has_nearly_that_test():
    frames = changed(trial(north=30_000, south=20_000), months=TIMES["fractions"])
    rows = pooled(frames)
    expected = multivariate_logrank_test(rows.months, rows.smoker, rows.died)
    found = describe(frames, by="smoker")["survival"]["log_rank"]
    assert found["p"] == pytest.approx(expected.p_value, abs=0.003)


def test_there_is_no_test_of_a_group_with_few_events_or_of_repeated_subjects():
    few = changed(FRAMES, died=lambda t: t.died.where(t.arm == "drug", 1 * (t.index < 5)))
    assert 0 < pooled(few).query("arm == 'control'").died.sum() < 5
    report = describe(few)
    assert report["survival"]["log_rank"] is None and said(report, "fewer than 5 subjects")
    report = describe(changed(FRAMES, patient=lambda t: t.index // 2), group="patient")
    assert report["survival"]["log_rank"] is None and said(report, "some subjects have several")


@pytest.mark.parametrize(("sizes", "deviation"), [((600, 600), 3), ((1500, 250, 250), 4)])
@pytest.mark.slow
def test_the_noised_test_keeps_its_level_where_groups_differ_only_in_censoring(sizes, deviation):
    random = np.random.default_rng(0)
    edges = np.linspace(0.1, 1.5, 15)
    statistics = []
    for _ in range(150):
        counts = random.normal(0, deviation, (len(sizes), len(edges) + 1, 3))
        for group, size in enumerate(sizes):
            event, end = random.exponential(size=size), random.uniform(0, 2 + 2 * group, size)
            places = edges.searchsorted(np.minimum(event, end)), 1 * (end < event)
            np.add.at(counts[group], places, 1)
        chi2, df = chi_squared(*noised_scores(counts, Noise(deviation), random))
        statistics.append(chi2 / df)
    assert np.mean(statistics) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_the_risks_by_each_horizon_are_kaplan_and_meiers(privacy, capsys):
    report, rows = describe(horizon=[13, 36, 37, 1e300], privacy=privacy), pooled(FRAMES)
    within, at_the_end, *beyond = report["horizons"]
    for horizon in (within, at_the_end):
        parts = [(horizon["observed"], rows)]
        parts += [(horizon["groups"][arm], part) for arm, part in rows.groupby("arm")]
        for risk, part in parts:
            expected = 1 - KaplanMeierFitter().fit(part.months, part.died).predict(horizon["time"])
            assert risk["low"] < expected < risk["high"]
            assert privacy != "exact" or risk["value"] == pytest.approx(expected)
    assert [horizon["observed"] for horizon in beyond] == [None, None]

    assert report["survival"]["log_rank"]["p"] < 0.05
    print_report(report)
    for shown in (" ".join(capsys.readouterr().out.split()), render(report)):
        assert "log-rank test" in shown and "still at risk" in shown and "each horizon" in shown


def test_a_round_time_gives_way_to_a_horizon_a_few_events_later():
    def months(frame):  # the only events from 10 to 13 months are one at each site
        times = frame.months.mask(frame.months.between(11, 13), 14)
        return times.mask(frame.index == frame.died.idxmax(), 12)

    points = describe(changed(FRAMES, months=months), by=None, horizon=13)["survival"]["overall"]
    assert [point["time"] for point in points][:4] == [0, 5, 13, 20]


def test_a_horizon_needs_a_time():
    with pytest.raises(copac.InputError, match="--horizon needs --time"):
        copac.describe(FRAMES, horizon=12, in_process=True)
    with pytest.raises(copac.InputError, match="must be a number above 0"):
        describe(horizon=-1)
