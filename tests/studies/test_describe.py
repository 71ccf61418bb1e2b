"""`describe` against pandas and statsmodels on the pooled rows, and what it withholds."""

import json
import re
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies

import copac
from benchmarks import margins
from benchmarks.studies import covered, figures, pooled, survivals
from copac.center.jobs.describe.survival import Grid, NoisedCurve
from copac.center.jobs.describe.tails import Tail, ValueRange
from copac.center.jobs.margins import Noise
from copac.common.stats import radix
from copac.reports.page.render import render
from tests.studies.trial import changed, trial

CURVES = {"time": "months", "label": "died"}


def describe(frames, privacy="exact", **options):
    return copac.describe(frames, privacy=privacy, in_process=True, **options)


@pytest.mark.parametrize("by", [None, "stage", "smoker"])
def test_exact_figures_equal_those_of_the_pooled_rows(by):
    frames = trial(north=4000, south=1500, east=60, west=3)  # so that no group is small
    frames = changed(frames, seen=lambda t: pd.to_datetime(t.age * 300, unit="D"))
    frames["north"].loc[:299, "died"] = np.nan
    report = describe(frames, by=by, **CURVES).report
    assert all(covered(f, truth) for _, f, truth in figures(pooled(frames), report) if f)
    for stratum in (report["baseline"]["overall"], *report["baseline"]["groups"].values()):
        for found in stratum["columns"].values():
            assert None not in [found[key] for key in found.keys() - {"caps", "reason"}]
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
    assert "categories" in page and not re.search(r"\btrees?\b", page, re.IGNORECASE)


def test_a_curve_of_times_without_ties_is_near_the_true_one_and_has_greenwoods_interval():
    frames = changed(trial(), months=lambda t: (t.months - t.years / 3.1) / 12)
    report, rows = describe(frames, **CURVES).report, pooled(frames)
    fit = sm.SurvfuncRight(rows.months, rows.died)
    for point, truth in list(survivals(rows, report))[1:]:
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
        assert not margins.impossible_figures(frames, report)
        for kind, figure, truth in figures(pooled(frames), report):
            hits[kind] += [covered(figure, truth)] if figure else []
        for point, truth in survivals(pooled(frames), report):
            hits["survival"].append(abs(point["survival"] - truth) <= point["margin"])
            shown["survival"].append(point["margin"])
        age = report["baseline"]["overall"]["columns"]["age"]
        assert age["mean"]["value"] != pytest.approx(pooled(frames).age.mean(), abs=1e-6)
        for key in ("mean", "sd", "median"):
            shown[key].append(age[key]["margin"])
    for kind in ("count", "mean", "sd", "quartile", "survival"):
        assert len(hits[kind]) > 50 and np.mean(hits[kind]) > 0.9, kind
    # The widths vary with the noise in the tails. Age's SD is 12.
    for key, most in {"mean": 1.2, "sd": 4, "median": 4, "survival": 0.04}.items():
        assert np.median(shown[key]) < most, key


def test_the_margin_of_a_curve_is_that_of_its_noise():
    counts = np.array([[0, 0, 0], [90, 0, 0], [60, 0, 0], [50, 0, 0], [0, 0, 200]], float)
    random = np.random.default_rng(0)
    grid = Grid(3, whole=True)
    curves = [NoisedCurve(counts + random.normal(0, 3, (5, 3)), Noise(3), 5) for _ in range(200)]
    ends = [curve.points(grid, grid.times, 400, random)[-1] for curve in curves]
    assert np.mean([abs(end.survival - 0.5) <= end.margin for end in ends]) > 0.95
    assert np.mean([abs(end.survival - 0.5) <= end.margin / 2 for end in ends]) < 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "secrets"), [(500, 20), (20_000, 3)])
@pytest.mark.parametrize("shapes", margins.SHAPES)
def test_margins_cover_on_awkward_shapes(shapes, rows, secrets):
    lines, impossible = margins.measure(rows, secrets, shapes)
    assert not impossible
    assert lines.covered.mean() >= 0.95
    assert lines.groupby("kind").covered.mean().min() >= 0.9
    if secrets >= 20:  # with fewer, two misses by chance take a shape below nine in ten
        assert lines.groupby("shape").covered.mean().min() >= 0.9
    assert lines.query("kind == 'mean'").given.mean() >= 0.9


@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_a_curve_starts_below_one_where_events_come_at_time_zero(privacy):
    frames = changed(trial(), months=lambda t: t.months.where((t.died == 0) | (t.age < 60), 0))
    report = describe(frames, privacy, **CURVES).report
    (first, truth), *_ = survivals(pooled(frames), report)
    assert first["time"] == 0 and truth < 0.7
    assert abs(first["survival"] - truth) <= first["margin"] + 1e-9 < 0.03


def test_a_figure_that_the_noise_drowns_is_given_as_a_word(tmp_path):
    frames = changed(trial(), cost=lambda t: np.where(t.index % 150 == 7, 1e6 * t.years, 0))
    report = describe(frames, "standard", out=tmp_path).report
    cost = report["baseline"]["overall"]["columns"]["cost"]
    assert (cost["mean"], cost["reason"], cost["median"]["value"]) == (None, "too noisy", 0)
    assert "<span>too</span> <span>noisy</span>" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_tail_with_no_variance_gets_a_mean_and_no_sd():
    shapes = {name: margins.OTHER[name] for name in ("Pareto 1.5", "log-logistic 3")}
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: draw(random, 30_000) for name, draw in shapes.items()})
    found = describe({"a": frame}, "standard").report["baseline"]["overall"]["columns"]
    assert found["Pareto 1.5"]["mean"] and found["log-logistic 3"]["sd"]
    assert (found["Pareto 1.5"]["sd"], found["Pareto 1.5"]["reason"]) == (None, "too noisy")


def test_a_constant_column_gets_no_mean_beside_its_value():
    constants = {"dose": 2.35, "offset": -1234.5678, "rate": 0.1}
    frames = {
        site: pd.DataFrame(constants, index=range(200)).assign(x=range(200)) for site in "abc"
    }
    found = describe(frames, "standard").report["baseline"]["overall"]["columns"]
    for name, value in constants.items():
        assert found[name]["mean"] is None and covered(found[name]["median"], value)


def test_a_far_cluster_that_the_tails_miss_takes_the_mean_away():
    extent = ValueRange(
        5, Tail(2, 25, 0.2, 1.5, 2.5), Tail(2, 25, 0.2, 1.5, 2.5), sd=1, whole=False
    )
    cuts = np.array(extent.cuts_at_caps())
    assert not extent.is_refuted(cuts, np.array([8, 1484, 8]), Noise(5))
    assert extent.is_refuted(cuts, np.array([8, 1452, 40]), Noise(5))


def test_exact_figures_keep_a_small_spread_around_a_large_mean():
    frames = changed(trial(), level=lambda t: 1e7 * (1 + (t.arm == "drug")) + 0.3 * t.change)
    frames = {site: frame[["arm", "level"]] for site, frame in frames.items()}
    groups = describe(frames, by="arm").report["baseline"]["groups"]
    for arm, level in pooled(frames).groupby("arm")["level"]:
        found = groups[arm]["columns"]["level"]
        assert found["sd"]["value"] == pytest.approx(level.std(), rel=1e-7)
        assert found["mean"]["value"] == pytest.approx(level.mean(), abs=1e-7)
        assert found["median"]["value"] == pytest.approx(level.median(), abs=1e-5)


@pytest.mark.slow
def test_under_noise_no_exact_query_is_planned_and_strict_works():
    report = describe(trial(north=3000, south=3000), "strict", by="arm", **CURVES).report
    assert not [text for texts in report["plan"].values() for text in texts if "xact" in text]
    assert list(report["survival"]["groups"]) == ["control", "drug"]
    mean = report["baseline"]["overall"]["columns"]["age"]["mean"]
    assert abs(mean["value"] - 62) < 0.5 + 2 * mean["margin"]


def test_under_noise_figures_are_for_rows_though_subjects_repeat():
    def with_visits(frame):
        """The older patients come more often, and a few of them very often."""
        visits = np.where(frame.age > 62, 4, 1) + np.where(frame.index % 400 == 1, 40, 0)
        return frame.assign(patient=frame.index).loc[frame.index.repeat(visits)]

    frames = {site: with_visits(frame) for site, frame in trial(north=3000, south=2000).items()}
    report = describe(frames, None, group="patient", by="arm", **CURVES).report
    assert "patient" not in report["baseline"]["overall"]["columns"]
    rows = pooled(frames)
    assert np.mean([covered(f, truth) for _, f, truth in figures(rows, report) if f]) > 0.95
    assert all(abs(p["survival"] - truth) <= p["margin"] for p, truth in survivals(rows, report))
    age = report["baseline"]["overall"]["columns"]["age"]["mean"]
    assert age["value"] - age["margin"] > rows.drop_duplicates(["SITE", "patient"]).age.mean()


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
        ({**CURVES, "positive": "dead"}, "'dead' is no class"),
    ],
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(copac.InputError, match=message):
        describe(trial(), **options)


@given(strategies.lists(strategies.floats(allow_nan=False), min_size=1))
def test_keys_sort_as_their_values_do(values):
    keys = np.sort(radix.to_keys(np.array(values)))
    assert [radix.from_key(int(key)) for key in keys] == sorted(values)


@pytest.mark.parametrize("groups", [2, 4, 5, 6, 11])
def test_the_standardised_differences_have_no_table_of_their_own(groups):
    frames = changed(
        trial(north=600), treatment=lambda t: "regimen " + (t.index % groups).astype(str)
    )
    page = render(describe(frames, by="treatment", columns=["age", "stage"]).report)
    (heading,) = (h for h in re.findall("<thead>.*?</thead>", page, re.DOTALL) if "SMD" in h)
    assert "regimen" in heading
