"""`regression` against statsmodels on the pooled rows, and what it refuses."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies

import copac
from benchmarks.studies import pooled, reference_fit, regression_gap
from copac.common.protocol import digits
from tests.studies.trial import changed, trial

COLUMNS = ["age", "arm", "crp", "stage"]
FAMILIES = {
    "logistic": {"label": "died"},
    "linear": {"label": "change"},
    "poisson": {"label": "visits", "exposure": "years"},
    "cox": {"label": "died", "time": "months"},
}


def fit(frames, family="logistic", **options):
    options = {**FAMILIES[family], "columns": COLUMNS, "in_process": True, **options}
    return copac.regression(frames, family=family, **options).report


def terms(report):
    return {line["term"]: line for line in report["coefficients"]}


@pytest.mark.parametrize("site_intercepts", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_it_equals_statsmodels_on_the_pooled_rows(family, site_intercepts):
    report = fit(frames := trial(), family, site_intercepts=site_intercepts)
    assert regression_gap(pooled(frames), report) < 1e-3
    assert report["totals"]["round_trips"] <= 15 + 4  # to check units, and to count outcomes
    shared = ["(intercept)"] * (family != "cox" and not site_intercepts)
    assert list(terms(report)) == [*shared, "age", "arm=drug", "crp", "stage=II", "stage=III"]
    expected, found = reference_fit(pooled(frames), report)[1], pd.DataFrame(report["coefficients"])
    np.testing.assert_allclose(found.p, expected.pvalues[: len(found)], atol=1e-5)
    np.testing.assert_allclose(found[["low", "high"]], expected.conf_int()[: len(found)], atol=1e-5)
    assert report["privacy"]["level"] == "exact"
    assert not [text for text in report["plan"]["each"] if "sums" in text or "gradient" in text]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family", "options"),
    [
        ("gusto", "logistic", {}),
        ("claims", "poisson", {"exposure": "expo"}),
        ("survival", "cox", {"time": "time"}),
        ("bladder", "cox", {"time": "time"}),
        ("friedman", "linear", {}),
    ],
)
def test_public_data(case, name, family, options):
    frames = {path.stem: pd.read_csv(path) for path in (case(name) / "train").glob("*.csv")}
    report = copac.regression(frames, "label", family, in_process=True, **options).report
    assert regression_gap(pooled(frames), report) < 1e-3
    assert report["totals"]["round_trips"] <= 15 + 4  # to check units, and to count outcomes


@pytest.mark.parametrize("family", ["linear", "poisson"])
@pytest.mark.slow
def test_units_make_no_difference(family):
    huge = {"crp": lambda t: t.crp * 1e15, "age": lambda t: t.age * 1e-9}
    frames = changed(
        trial(), **huge, change=lambda t: t.change * 1e9, years=lambda t: t.years * 1e6
    )
    plain, scaled = terms(fit(trial(), family)), terms(fit(frames, family))
    for name in ("age", "crp", "arm=drug"):
        assert scaled[name]["p"] == pytest.approx(plain[name]["p"], rel=1e-3)


@pytest.mark.parametrize("family", ["logistic", "cox"])
@pytest.mark.slow
def test_a_site_with_no_event_or_no_complete_row_changes_nothing_of_its_own(family):
    frames = trial()
    expected = terms(fit({s: frames[s] for s in ("north", "south")}, family, site_intercepts=True))
    frames["east"]["died"], frames["west"]["crp"] = 0, np.nan
    for name, line in terms(fit(frames, family, site_intercepts=True)).items():
        assert line["estimate"] == pytest.approx(expected[name]["estimate"], abs=1e-6)
        assert line["se"] == pytest.approx(expected[name]["se"], rel=1e-4)


@pytest.mark.parametrize("family", ["logistic", "linear", "cox"])
@pytest.mark.slow
def test_a_subjects_rows_are_not_taken_for_independent(family):
    once = {s: t.assign(patient=[f"{s}{i}" for i in t.index]) for s, t in trial().items()}
    once = changed(once, months=lambda t: t.months + t.index / 1024)
    thrice = {site: pd.concat([frame] * 3) for site, frame in once.items()}
    report = fit(thrice, family, group="patient")
    assert report["subjects"] * 3 == report["rows_used"]
    for name, line in terms(fit(once, family)).items():
        assert terms(report)[name]["se"] == pytest.approx(line["se"], rel=0.15)
    if family != "cox":
        rows = pooled(thrice).dropna()
        clusters = {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(rows.patient)[0]}}
        assert regression_gap(pooled(thrice), report, **clusters) < 1e-3


@pytest.mark.slow
def test_the_event_is_yes_or_1_however_common_and_however_each_site_spells_it():
    expected = terms(report := fit(frames := trial()))["age"]["estimate"]
    assert 2 * report["events"] > report["rows_used"] and expected > 0
    frames["south"]["died"] = frames["south"].died.map({0: "No", 1: "Yes"})
    assert terms(fit(frames))["age"]["estimate"] == pytest.approx(expected)
    for words in ({0: "alive", 1: "dead"}, {0: 1, 1: 2}):
        frames = changed(trial(), died=lambda t, words=words: t.died.map(words))
        with pytest.raises(copac.InputError, match="say with --positive which"):
            fit(frames)
        assert terms(fit(frames, positive=words[0]))["age"]["estimate"] == pytest.approx(-expected)


def test_a_label_with_a_decimal_comma_is_a_number(tmp_path):
    frames = changed(trial(), change=lambda t: t.change.round(1))
    for site, frame in frames.items():
        frame.to_csv(tmp_path / f"{site}.csv", sep=";", decimal=",", index=False)
    assert regression_gap(pooled(frames), fit(tmp_path.glob("*.csv"), "linear")) < 1e-3


def test_numbers_that_vary_only_in_their_last_digits_are_not_taken_for_constant():
    frames = changed(trial(), change=lambda t: t.change + 1e8, crp=lambda t: t.crp + 1e8)
    expected, found = terms(fit(trial(), "linear"))["crp"], terms(fit(frames, "linear"))["crp"]
    assert found["estimate"] == pytest.approx(expected["estimate"], rel=1e-5)
    assert found["se"] == pytest.approx(expected["se"], rel=1e-5)


def test_a_ratio_that_no_double_holds_is_written_by_its_logarithm(tmp_path):
    report = fit(changed(trial(), age=lambda t: t.age + 1e5), out=tmp_path)
    assert terms(report)["(intercept)"]["ratio"] is None
    page = (tmp_path / "report.html").read_text()
    assert "exp(-" in page and "∞" not in page


def test_rare_categories_are_pooled_or_left_out_and_never_named():
    frames = changed(trial(), crp=lambda t: t.crp.fillna(1))
    frames["north"].loc[:2, "stage"] = "secret"
    assert regression_gap(pooled(frames).replace("secret", None), report := fit(frames)) < 1e-3
    assert "a rare category of 'stage'" in report["notes"][0]
    frames["south"].loc[:3, "stage"] = "secret"
    assert regression_gap(pooled(frames).replace("secret", "(other)"), report := fit(frames)) < 1e-3
    assert "stage=(other)" in terms(report) and "secret" not in json.dumps(report)


def test_collinear_columns_are_named_and_have_no_estimate():
    frames = changed(trial(), advanced=lambda t: 1 * (t.stage != "I"), sum=lambda t: t.age + t.crp)
    frames = {site: frame.assign(beds=len(frame), same=0.1) for site, frame in frames.items()}
    report = fit(frames, "cox", columns=["advanced", *COLUMNS, "sum", "beds", "same"])
    assert {name: c["reason"] for name, c in terms(report).items() if c["estimate"] is None} == {
        "advanced": "it follows from 'stage=II', 'stage=III'",
        "sum": "it follows from 'age', 'crp'",
        "beds": "it does not vary within a site",
        "same": "it does not vary within a site",
    }
    assert regression_gap(pooled(frames), report) < 1e-3


@pytest.mark.parametrize(
    ("family", "marker"),
    [
        ("logistic", lambda t: t.died * (t.index < 8)),
        ("logistic", lambda t: t.died + t.years / 3.01),
        ("poisson", lambda t: 1 * ((t.visits == 0) & (t.index < 30))),
        ("cox", lambda t: (1 - t.died) * (t.index < 30)),
        ("cox", lambda t: -t.months),
    ],
)
def test_separation_is_refused_by_name(family, marker):
    with pytest.raises(copac.InputError, match=r"separation by 'marker':"):
        fit(changed(trial(), marker=marker), family, columns=[*COLUMNS, "marker"])


def with_one_far_cell(frame):
    """Gives the first row that had the event an age that is plainly a code."""
    return frame.age.mask(frame.index == frame.died.idxmax(), 9_999_999)


@pytest.mark.parametrize("site_intercepts", [False, True])
@pytest.mark.parametrize("shape", ["log-normal", "one far cell"])
def test_a_far_outlier_is_no_separation(shape, site_intercepts):
    random, frames = np.random.default_rng(0), trial(north=900, south=700)
    for frame in frames.values():
        if shape == "log-normal":
            frame["marker"] = random.lognormal(0, 4.5, len(frame)).round(4)
            frame["died"] = 1 * (random.logistic(size=len(frame)) < 0.3 * frame.marker - 1)
        else:
            frame["marker"] = with_one_far_cell(frame)
    report = fit(frames, columns=["marker", "arm"], site_intercepts=site_intercepts)
    # The far rows are predicted exactly, so the others alone have the same fit.
    rows = pooled(frames)
    near = rows[rows.marker < 1000]
    assert len(near) < len(rows)
    expected = reference_fit(near, report)[1]
    found = terms(report)["marker"]
    assert found["estimate"] == pytest.approx(expected.params["marker"], rel=1e-4)
    assert found["se"] == pytest.approx(expected.bse["marker"], rel=1e-3)


WITH_EACH_INTERCEPT = [{}, {"site_intercepts": True}, {"family": "cox"}]


def with_row(frames, **cells):
    added = frames["north"][:1].assign(**cells)
    return frames | {"north": pd.concat([frames["north"], added], ignore_index=True)}


@pytest.mark.parametrize("job", WITH_EACH_INTERCEPT)
def test_a_cell_too_far_out_for_any_fit_is_named(job):
    frames = with_row(trial(north=300, south=200), age=1e16, died=1, months=0.5)
    with pytest.raises(copac.InputError, match="some value of 'age' lies so far beyond"):
        fit(frames, columns=["age", "arm"], **job)


def test_a_far_cell_is_not_taken_for_collinearity():
    frames = trial(north=300, south=200)
    with pytest.raises(copac.InputError, match="some value of 'age' lies so far beyond"):
        fit(with_row(frames, age=1e9, died=0, months=0.5), "cox", columns=["age", "arm"])
    with pytest.raises(copac.InputError, match="lies so far beyond"):
        fit(with_row(frames, age=99_999_999, years=99_999_999), columns=["age", "years"])


@pytest.mark.parametrize("job", WITH_EACH_INTERCEPT)
@pytest.mark.parametrize("code", [pytest.param(999_999_999, marks=pytest.mark.slow), 10**11 - 1])
def test_a_cell_of_many_nines_is_no_separation(code, job):
    frames = changed(trial(north=900, south=700), age=lambda t: t.age / 12)
    expected = terms(fit(frames, columns=["age", "arm"], **job))["age"]
    frames = with_row(frames, age=code, died=1, months=0.5)
    found = terms(fit(frames, columns=["age", "arm"], **job))["age"]
    assert found["estimate"] == pytest.approx(expected["estimate"], rel=1e-4)
    assert found["se"] == pytest.approx(expected["se"], rel=1e-3)


def test_a_far_outlier_that_has_the_first_event_leaves_the_hazard_ratios_as_they_are():
    frames = trial(north=900, south=700)
    expected = terms(fit(frames, "cox", columns=["age", "arm"]))["age"]
    first = frames["north"][:1].assign(age=9_999_999, months=0.5, died=1)
    frames["north"] = pd.concat([frames["north"], first], ignore_index=True)
    found = terms(fit(frames, "cox", columns=["age", "arm"]))["age"]
    assert found["estimate"] == pytest.approx(expected["estimate"], rel=1e-4)
    assert found["se"] == pytest.approx(expected["se"], rel=1e-3)


def test_a_far_outlier_hides_no_separation():
    frames = changed(trial(), age=with_one_far_cell, marker=lambda t: t.died * (t.index < 8))
    with pytest.raises(copac.InputError, match=r"separation by 'marker':"):
        fit(frames, columns=[*COLUMNS, "marker"])


def test_a_column_that_almost_separates_has_its_estimate():
    frames = changed(trial(), marker=lambda t: t.died + t.years / 2.8)
    assert regression_gap(pooled(frames), fit(frames, columns=["marker"])) < 1e-3


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"crp": lambda t: t.crp.where(t.index < 17)}, {}, r"cannot carry .* 'crp' \(1,0"),
        ({"died": 0}, {}, "no complete row has the event '1'"),
        ({"change": lambda t: 2 * t.age}, {"family": "linear"}, "give the label exactly"),
        ({"months": lambda t: t.months - 2}, {"family": "cox"}, "'months' has a negative value"),
        ({}, {"family": "linear", "label": "arm"}, "should hold numbers"),
        ({}, {"columns": ["agee"]}, "--columns names 'agee'"),
        ({}, {"columns": ["died"]}, "two parts"),
        ({}, {"privacy": "standard", "family": "cox"}, "cox needs --privacy exact"),
        ({}, {"time": "months"}, "no other family takes it"),
        ({}, {"positive": "dead"}, "is no class of 'died'"),
        ({}, {"max_bytes": 9000}, "does not cover"),
        ({}, {"by": "arm"}, "no option 'by'"),
    ],
)
def test_refusals_name_their_cause(change, options, message):
    with pytest.raises(copac.InputError, match=message):
        fit(changed(trial(), **change), **options)


def test_a_site_in_other_units_stops_the_fit_with_the_line_that_settles_it():
    frames = trial()
    assert not any(site["notes"] for site in fit(frames)["sites"].values())
    frames["south"]["age"] *= 12
    with pytest.raises(copac.InputError, match=r'south: .*other units.*"age".scale = FACTOR'):
        fit(frames)


@pytest.mark.slow
def test_counts_that_vary_too_much_are_remarked_on():
    frames = changed(trial(), visits=lambda t: 4 * t.visits)
    assert "times as wide" in fit(frames, "poisson")["notes"][-1]
    assert "times as wide" not in fit(trial(), "poisson")["notes"][-1]


@given(strategies.lists(strategies.floats(-1e68, 1e68), min_size=1, max_size=9))
def test_digits_add_up_as_their_numbers_do(values):
    parts = digits.to_digits(np.array(values), digits.FOR_ANY_UNITS)
    assert (parts == parts.round()).all() and np.abs(parts).max() <= digits.LARGEST
    slack = 1e-14 * max(map(abs, values)) + 1e-70
    assert digits.from_digits(parts.sum(axis=0)) == pytest.approx(sum(values), abs=slack)
