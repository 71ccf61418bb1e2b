"""Neither what a site keeps between jobs, nor its own exact work, tells a job of one subject."""

import json
from contextlib import closing
from unittest.mock import patch

import numpy as np
import pytest

import copac
from copac.player.finish import own_report
from copac.player.jobs import evaluate, train
from copac.player.runtime.state import State
from tests import harness
from tests.cohorts.test_aimed import LINEAR, TARGET, with_target
from tests.privacy import neighbours
from tests.privacy.test_neighbours import SITE, foreign_model, table

WITHOUT = table(0).assign(elsewhere=0)
HELD = with_target(WITHOUT)
OTHER = table(1).assign(elsewhere=1)
OPTIONS = {"label": "label"}
FOUR_ROWS = f"elsewhere OR a < {np.sort(WITHOUT.a)[4]}"
# Each has the options of a training job, and of an evaluation of its model.
MAGNIFIERS = {
    "an expression": (
        {"columns": ["x"], "derive": f"x = if({TARGET}, 0.123456, a)"},
        {"derive": "x = 0.123456"},
    ),
    "a filter": ({"columns": ["colour"], "where": f"elsewhere OR {TARGET}"}, {}),
    "a guess at a cell": ({"columns": ["a"]}, {"derive": "a = if(b > 1, 9.5, a)"}),
}


@patch("copac.player.runtime.state.SALT_BYTES", 0)  # so that a replay has the same masks
def faults_in_turn(folder, *jobs, held=HELD):
    """Runs jobs on one state, and then replays them all to the site with and without a subject."""
    recorded = []
    with closing(State(folder / "recorded")) as state:
        for job in jobs:
            member = harness.player(SITE, held, state, neighbours.Recorder, **OPTIONS)
            if job.get("kind") == "evaluate" and "model_file" not in job:
                job = {**job, "model_file": (state.folder / "shared.json").read_text()}
            harness.run([member, harness.player("site1", OTHER)], privacy="standard", **job)
            recorded.append(member.frames)
    conducts = []
    for name, frame in ("with", held), ("without", WITHOUT):
        with closing(State(folder / name)) as state:
            conducts.append(
                [neighbours.conduct(f, SITE, frame, held, OPTIONS, state) for f in recorded]
            )
    assert not any(reply.HasField("refusal") for c in conducts[0] for reply in c.replies)
    return [fault for pair in zip(*conducts, strict=True) for fault in neighbours.faults(*pair)]


@pytest.mark.parametrize(
    "how",
    [
        pytest.param(how, marks=() if how == "an expression" else pytest.mark.slow)
        for how in MAGNIFIERS
    ],
)
def test_the_record_of_trained_rows_does_not_magnify_a_subject(how, tmp_path):
    training, evaluation = MAGNIFIERS[how]
    held = HELD.assign(colour=HELD.colour.replace("mauve", "red"))
    jobs = {**training, **LINEAR}, {"kind": "evaluate", **evaluation}
    assert faults_in_turn(tmp_path, *jobs, held=held) == []


def test_earlier_jobs_does_not_tell_whether_a_cohort_had_enough_rows(tmp_path):
    evaluation = {"kind": "evaluate", "model_file": foreign_model(), "unseen": True}
    aimed = {**evaluation, "where": f"{FOUR_ROWS} OR {TARGET}"}
    assert faults_in_turn(tmp_path, aimed, LINEAR) == []


def fail(*_):
    raise ZeroDivisionError


def test_a_site_whose_own_work_fails_keeps_the_delivered_model(
    monkeypatch, no_unexpected_error, tmp_path
):
    monkeypatch.setattr(train, "finish_training", fail)
    with closing(State(tmp_path)) as state:
        group = [harness.player(SITE, HELD, state), harness.player("site1", OTHER)]
        report = harness.run(group, privacy="standard", **LINEAR)
    assert not report["sites"][SITE]["lost"] and len(no_unexpected_error) == 2
    no_unexpected_error.clear()
    own, shared = copac.load(*tmp_path.glob("models/*")), copac.load(tmp_path / "shared.json")
    assert (own.predict(OTHER) == shared.predict(OTHER)).all()
    assert own.file.certificate["reason"] == train.FAILED
    assert own.file.certificate.get("error_bound") is None


def test_an_evaluation_goes_on_if_a_sites_own_figures_fail(monkeypatch, no_unexpected_error):
    job = {"kind": "evaluate", "model_file": foreign_model(), "unseen": True}
    monkeypatch.setattr(evaluate, "finish_evaluation", fail)
    monkeypatch.setattr(own_report, "own_steps", fail)
    report = harness.run([harness.player(SITE, HELD)], privacy="standard", **job)
    assert report["sites"][SITE]["error"] is not None
    assert len(no_unexpected_error) == 2
    no_unexpected_error.clear()


@pytest.mark.parametrize(("task", "far"), [("poisson", "1e15, visits"), ("regress", "9e37, b")])
def test_tuning_survives_a_far_label(task, far, no_unexpected_error):
    group = [harness.player(SITE, HELD), harness.player("site1", OTHER)]
    job = {"task": task, "label": "n", "derive": f"n = if({TARGET}, {far})", **LINEAR}
    harness.run(group, privacy="standard", **job)
    assert not no_unexpected_error


def test_nobody_without_the_secret_can_guess_a_sites_own_model_file():
    def salt(seed):
        member = harness.player(SITE, HELD)
        harness.run([member], privacy="standard", seed=seed, **LINEAR)
        return json.loads(member.state.latest_model)["certificate"]["salt"]

    assert salt(0) == salt(0) != salt(1)


def test_the_subgroups_of_an_evaluation_name_no_remark_on_one_patients_visits():
    remark = "Mr Okonkwo declines the test"
    random = np.random.default_rng(0)
    frame = table(0, rows=200).assign(remark="seen", height=random.normal(170, 9, 200).round(4))
    frame.loc[0, "remark"] = remark
    visits = frame.iloc[np.repeat(np.arange(200), [15] + [3] * 199)].reset_index(drop=True)
    visits["days"] = random.integers(1, 300, len(visits))
    job = {"kind": "evaluate", "model_file": foreign_model(), "by": "remark", "privacy": "standard"}
    assert remark not in str(harness.run([harness.player(SITE, visits)], **job))
