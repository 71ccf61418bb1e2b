"""Which class is the event, and what becomes of rows with no time or no label."""

import numpy as np
import pytest

import copac
from copac.center.jobs.labels import event_class, named_event
from copac.common import pb
from tests.studies.trial import changed, trial

JOBS = {
    "noised": lambda frames, **o: copac.describe(frames, **o),
    "exact": lambda frames, **o: copac.describe(frames, privacy="exact", **o),
    "cox": lambda frames, **o: copac.regression(frames, family="cox", **o),
}


def run(job, frames, label="died", **options):
    frames = {site: frame[["age", "months", label]] for site, frame in frames.items()}
    return JOBS[job](frames, label=label, time="months", in_process=True, **options).report


@pytest.mark.parametrize(
    ("name", "classes", "positive", "event"),
    [
        ("died", ["0", "1"], None, "1"),
        ("died", ["No", "Yes"], None, "Yes"),
        ("died", ["No", "Yes"], "0", "No"),
        ("died", ["0"], None, "1"),
        ("status", ["1", "2"], None, None),
        ("in_census", ["0", "1"], None, "1"),
        ("licensed", ["0", "1"], None, "1"),
        ("CNSR", ["0", "1"], "0", "0"),
    ],
)
def test_the_event_is_yes_or_what_is_named(name, classes, positive, event):
    assert named_event(pb.Column(name=name, categories=classes), positive) == event


@pytest.mark.parametrize("name", ["CNSR", "os_censored", "isCensored", "cens", "PFS_CENS"])
def test_a_flag_for_censoring_asks_which_class_is_the_event(name):
    with pytest.raises(copac.InputError, match="--positive '0' if '1' means censored"):
        named_event(pb.Column(name=name, categories=["0", "1"]), None)


@pytest.mark.parametrize("job", ["exact", "cox"])
def test_a_flag_for_censoring_gives_the_events_figures_once_that_is_said(job):
    frames = changed(trial(), CNSR=lambda t: 1 - t.died)
    with pytest.raises(copac.InputError, match="seems to flag censoring"):
        run(job, frames, "CNSR")
    key = "coefficients" if job == "cox" else "survival"
    assert run(job, frames, "CNSR", positive="0")[key] == run(job, frames)[key]


@pytest.mark.parametrize("job", JOBS)
def test_a_job_stops_if_nearly_all_censored_rows_lack_a_time(job):
    frames = changed(trial(), months=lambda t: t.months.where((t.died == 1) | (t.index % 25 == 0)))
    with pytest.raises(copac.InputError, match=r"nearly all censored rows.*no time in 'months'"):
        run(job, frames)


def test_a_fit_stops_if_an_empty_predictor_takes_the_censored_rows():
    job = {"label": "died", "family": "cox", "time": "months", "columns": ["age"]}
    only_events = changed(trial(), age=lambda t: t.age.where((t.died == 1) | (t.index % 25 == 0)))
    with pytest.raises(copac.InputError, match=r"nearly all censored rows.*have an empty cell"):
        copac.regression(only_events, in_process=True, **job)
    at_random = changed(trial(), age=lambda t: t.age.where(t.index % 12 == 0))
    assert copac.regression(at_random, in_process=True, **job).report["rows_used"]


def test_being_alive_is_no_event_of_a_curve():
    frames = changed(trial(), alive=lambda t: 1 - t.died)
    with pytest.raises(copac.InputError, match="seems to flag censoring"):
        run("exact", frames, "alive")
    assert named_event(pb.Column(name="alive", categories=["0", "1"]), None) == "1"


def test_training_does_not_take_a_rare_class_of_censored_rows_for_the_event():
    label = pb.Column(name="status", categories=["Censored", "Dead"])
    with pytest.raises(copac.InputError, match="say with --positive"):
        event_class(label, None, [0.2, 0.8])
    assert event_class(label, "dead", [0.2, 0.8]) == 1


def test_a_curve_says_which_rows_it_left_out():
    frames = trial()
    frames["north"].loc[:99, "months"] = np.nan
    frames["north"].loc[100:179, "died"] = np.nan
    frames["south"].loc[:1, "months"] = -1
    assert [note for note in run("exact", frames)["notes"] if "left out" in note] == [
        "The curve left out 100 rows with no time in 'months'.",
        "The curve left out the rows of fewer than 5 subjects with a negative time in 'months'.",
        "The curve left out 80 rows with nothing in 'died' to tell the event.",
    ]
    no_time, no_label = (note for note in run("noised", frames)["notes"] if "left out" in note)
    for note, rows in ((no_time, 100), (no_label, 80)):
        count, margin = note.split()[4:6]
        assert abs(int(count) - rows) <= int(margin.lstrip("±"))


@pytest.mark.parametrize("job", JOBS)
def test_an_event_that_may_compete_is_never_taken_for_censoring_unremarked(job):
    def causes(frame):
        return np.where(frame.died, np.where(frame.age > 60, "cancer", "stroke"), "alive")

    frames = changed(trial(), died=causes)
    with pytest.raises(copac.InputError, match="say with --positive"):
        run(job, frames)
    notes = run(job, frames, positive="cancer")["notes"]
    assert any("'alive', 'stroke'" in note and "competes" in note for note in notes)


@pytest.mark.parametrize("job", ["exact", "cox"])
def test_a_third_class_too_rare_to_name_is_left_out_and_counted(job):
    frames = changed(trial(), died=lambda t: t.died.map({0: "alive", 1: "cancer"}))
    frames["north"].loc[:2, "died"] = "stroke"
    notes = run(job, frames, positive="cancer")["notes"]
    assert any("fewer than 5 subjects with nothing in 'died' to tell" in note for note in notes)
