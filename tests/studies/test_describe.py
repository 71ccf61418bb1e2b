"""`describe` against pandas and statsmodels on the pooled rows, and what it withholds."""

import json
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies

import copac
from benchmarks.studies import covered, figures, pooled, survivals
from copac.center.jobs.describe.survival import curve
from copac.common.stats import radix
from tests.studies.trial import changed, trial

CURVES = {"time": "months", "label": "died"}


def describe(frames, privacy="exact", **options):
    return copac.describe(frames, privacy=privacy, in_process=True, **options)


@pytest.mark.parametrize("by", [None, "stage", "smoker"])
def test_exact_figures_equal_those_of_the_pooled_rows(by):
    frames = changed(trial(), seen=lambda t: pd.to_datetime(t.age * 300, unit="D"))
    frames["north"].loc[:9, "died"] = np.nan
    report = describe(frames, by=by, **CURVES).report
    assert all(covered(f, truth) for _, f, truth in figures(pooled(frames), report) if f)
    for stratum in (report["baseline"]["overall"], *report["baseline"]["groups"].values()):
        for found in stratum["columns"].values():
            assert None not in [found[key] for key in found.keys() - {"caps"}]
    assert report["baseline"]["sites"]["north"]["columns"]["age"]["mean"]
    points = list(survivals(pooled(frames), report))
    assert len(points) >= 7 * (1 + len(report["baseline"]["groups"]))
    assert [p["survival"] for p, _ in points] == pytest.approx([truth for _, truth in points])
    for point in report["survival"]["overall"]:
        known = pooled(frames).dropna(subset="died")
        assert point["at_risk"]["value"] == (known.months > point["time"]).sum()


def test_the_page_speaks_of_no_trees(tmp_path):
    describe(trial(), "standard", out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "The names of common categories leave" in page and "Tree shapes" not in page


def test_a_curve_of_times_without_ties_is_near_the_true_one_and_has_greenwoods_interval():
    frames = changed(trial(), months=lambda t: (t.months - t.years / 3.1) / 12)
    report, rows = describe(frames, **CURVES).report, pooled(frames)
    fit = sm.SurvfuncRight(rows.months, rows.died)
    for point, truth in survivals(rows, report):
        assert point["survival"] == pytest.approx(truth, abs=5e-4)
        error = fit.surv_prob_se[fit.surv_times.searchsorted(point["time"], "right") - 1]
        assert point["high"] - point["low"] == pytest.approx(2 * 1.96 * error, rel=0.02)


def test_a_sites_small_groups_stay_there_and_cannot_be_had_by_subtraction():
    frames = trial(north=700, south=300, east=200)
    frames["east"]["smoker"] = [1] * 2 + [0] * 198
    frames["east"]["visits"] = [500] + [0] * 199
    report = describe(frames).report
    sites = {name: s["columns"] for name, s in report["baseline"]["sites"].items()}
    assert sites["east"]["smoker"]["categories"]["1"] is None
    assert sites["east"]["smoker"]["categories"]["0"] is None
    assert sites["south"]["smoker"]["categories"]["1"] is None
    assert sites["north"]["smoker"]["categories"]["1"]["value"] == frames["north"].smoker.sum()
    assert sites["east"]["visits"]["mean"] is None
    assert sites["east"]["age"]["mean"]["value"] == pytest.approx(frames["east"].age.mean())


@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_a_site_under_min_group_has_no_figure_but_its_rows(privacy):
    report = describe(trial(), privacy, min_group={"east": 61}).report
    for name in ("east", "west"):
        for found in report["baseline"]["sites"][name]["columns"].values():
            assert not any(
                [found["empty"], found.get("mean"), *found.get("categories", {}).values()]
            )
    assert report["baseline"]["overall"]["rows"]["value"] == 1063


def test_a_lone_site_shows_no_small_count():
    (frame,) = trial(north=300).values()
    frame.loc[:1, "arm"] = "secret"
    report = describe({"north": frame}, by="stage").report
    counts = [
        f["value"]
        for kind, f, _ in figures(frame.assign(SITE="north"), report)
        if f and kind == "count"
    ]
    assert counts and not [n for n in counts if 0 < n < 5]
    assert "secret" not in json.dumps(report)


def test_noised_figures_are_within_their_margins():
    hits, shown = defaultdict(list), defaultdict(list)
    for seed in range(4):
        report = describe(frames := trial(seed), None, by="arm", **CURVES).report
        assert report["privacy"]["level"] == "standard"
        for kind, figure, truth in figures(pooled(frames), report):
            hits[kind] += [covered(figure, truth)] if figure else []
        for point, truth in survivals(pooled(frames), report):
            hits["survival"].append(abs(point["survival"] - truth) <= point["margin"])
            shown["survival"].append(point["margin"])
        age = report["baseline"]["overall"]["columns"]["age"]
        assert age["mean"]["value"] != pytest.approx(pooled(frames).age.mean(), abs=1e-6)
        assert age["mean"]["margin"] < 1 and age["sd"]["margin"] < 2 and age["median"]["margin"] < 4
    for kind in ("count", "mean", "sd", "quartile", "survival"):
        assert len(hits[kind]) > 50 and np.mean(hits[kind]) > 0.8, kind
    assert np.median(shown["survival"]) < 0.03


def test_the_margin_of_a_curve_is_that_of_its_noise():
    counts = np.array([[90, 0, 0], [60, 0, 0], [50, 0, 0], [0, 200, 0]], float)
    noises = np.random.default_rng(0).normal(0, 3, (400, *counts.shape))
    ends = [curve(counts + noise, np.arange(4), [0, 1, 2], 3, 5)[-1] for noise in noises]
    assert 0.92 < np.mean([abs(end.survival - 0.5) <= end.margin for end in ends]) < 0.98


@pytest.mark.slow
def test_under_noise_no_exact_query_is_planned_and_strict_works():
    report = describe(trial(north=3000, south=3000), "strict", by="arm", **CURVES).report
    assert not [text for texts in report["plan"].values() for text in texts if "xact" in text]
    assert list(report["survival"]["groups"]) == ["control", "drug"]
    mean = report["baseline"]["overall"]["columns"]["age"]["mean"]
    assert abs(mean["value"] - 62) < 0.5 + 2 * mean["margin"]


def test_under_noise_a_subjects_rows_count_once():
    frames = {s: pd.concat([t.assign(patient=t.index)] * 3) for s, t in trial().items()}
    report = describe(frames, None, group="patient").report
    found = report["baseline"]["overall"]
    assert found["rows"]["value"] == 1063 and "Counts are of subjects" in report["notes"][0]
    assert found["columns"]["arm"]["categories"]["drug"]["value"] == pytest.approx(531, abs=70)
    assert "patient" not in found["columns"]


@pytest.mark.parametrize("privacy", ["exact", "standard"])
@pytest.mark.parametrize("columns", [["arm"], ["age"], ["age", "stage"]], ids=str)
@pytest.mark.slow
def test_small_and_narrow_tables_get_a_report(privacy, columns, tmp_path):
    frames = {site: frame[columns] for site, frame in trial(north=8, south=12).items()}
    report = describe(frames, privacy, out=tmp_path).report
    assert report["baseline"]["overall"]["rows"]["value"] == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "change"}, "should hold a few categories"),
        ({"by": "age"}, "up to 20 categories"),
        ({"by": "sex"}, "--by names 'sex'"),
        ({"by": "arm", "exclude": "arm"}, "--by names 'arm'"),
        ({"time": "months"}, "--time needs --label"),
        ({"time": "arm", "label": "died"}, "should hold numbers"),
        ({"time": "months", "label": "arm"}, "--positive"),
    ],
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(copac.InputError, match=message):
        describe(trial(), **options)


@given(strategies.lists(strategies.floats(allow_nan=False, width=32), min_size=1))
def test_keys_sort_as_their_values_do(values):
    keys = np.sort(radix.to_keys(np.array(values)))
    assert [np.float32(radix.from_key(int(key))) for key in keys] == sorted(values)
