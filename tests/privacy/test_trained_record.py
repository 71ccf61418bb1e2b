"""An evaluation hides each subject of the table that trained the model, and finds the copies."""

import itertools
from contextlib import closing
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from benchmarks import overlap
from copac.common import pb
from copac.common.data.schema import Schema
from copac.common.models.file import ModelFile, trainer
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.train import TrainSettings
from copac.player.jobs import evaluate
from copac.player.jobs.agreement import with_left_empty
from copac.player.privacy.releases import BoundedCounts
from copac.player.runtime.state import State
from copac.player.tables.trained import Records, TrainedRows, hashes, lineage
from copac.player.tables.trained_pairs import HashedRows, pairs, pairs_by_chance
from tests import harness
from tests.privacy import neighbours
from tests.privacy.test_neighbours import awkward_neighbours, foreign_model, table

SITE = "north"  # which has no record but those that a test adds


@cache
def model():
    return replace(ModelFile.loads(foreign_model()), trainers=(trainer(SITE),))


def cohort(frame, group=None, **options):
    return harness.source(frame, SITE, label="label", group=group).cohort(TrainSettings(**options))


def later_table(old, group):
    """Has new subjects, of whom many are like one old one, and many like another's many rows."""
    alike = pd.concat([old.iloc[[0] * 40], old[:200]], ignore_index=True)
    alike["label"] = np.resize(["yes", "no"], len(alike))
    if group:
        alike[group] = [f"alike-{n}" for n in range(len(alike))]
    return pd.concat([table(7, group), alike], ignore_index=True)


def faults_of_old_subjects(folder, group, cases):
    """Replays an evaluation to sites whose record, or whose record and table, differ by one."""
    old = table(0, group, rows=40)  # few, so that one moves the rate of matches by chance
    subjects = table(1, group, rows=200).assign(**({group: "many"} if group else {}))
    new = later_table(pd.concat([old[:1], subjects]), group)
    options = {"label": "label", "group": group}
    job = {"kind": "evaluate", "model_file": model().dumps(), "privacy": "standard"}
    frames = neighbours.posts_of({SITE: new}, job, options)
    folders = (folder / str(n) for n in itertools.count())

    def conduct(trained_on, held):
        with closing(State(next(folders))) as state:
            secret = harness.player(SITE, held, state, **options).policy.secret
            TrainedRows(state.folder, secret).add(SITE, model().schema, cohort(trained_on, group))
            return neighbours.conduct(frames, SITE, held, new, options, state)

    others = dict(itertools.islice(awkward_neighbours(old, group), cases))
    if group:
        others["rows like many subjects'"] = pd.concat([old, subjects])
    own = conduct(old, new)
    assert not any(reply.HasField("refusal") for reply in own.replies)
    assert any(s.query == "CountEvaluated" and s.exact[2] < s.exact[1] for s in own.sums)
    found = [f for other in others.values() for f in neighbours.faults(own, conduct(other, new))]
    in_both = subjects if group else old[:1]
    grown = conduct(pd.concat([old, in_both]), pd.concat([new, in_both]))
    return found + neighbours.faults(own, grown)


@pytest.mark.slow
@pytest.mark.parametrize("group", [None, "patient"])
@patch("copac.player.runtime.state.SALT_BYTES", 0)  # so that a replay has the same masks
def test_a_subject_of_the_old_table_moves_only_noised_sums_and_within_their_bounds(group, tmp_path):
    assert faults_of_old_subjects(tmp_path, group, cases=None) == []


@pytest.mark.slow
@patch("copac.player.runtime.state.SALT_BYTES", 0)
def test_it_fails_if_every_row_with_a_recorded_hash_counts(tmp_path, monkeypatch):
    def matches(old, new):
        return np.array([np.isin(new.hashes[:, k], old.hashes[:, k]).sum() for k in range(3)])

    monkeypatch.setattr(evaluate, "pairs", matches)
    assert any("times its bound" in fault for fault in faults_of_old_subjects(tmp_path, None, 1))


def random_rows(random, rows_a_subject):
    subjects = np.arange(12).repeat(rows_a_subject)
    return HashedRows(subjects, random.integers(14, size=(len(subjects), 1)).astype(np.uint64))


@pytest.mark.parametrize("rows_a_subject", [1, 2])
def test_pairs_are_as_many_as_can_be_and_one_subject_changes_them_by_one(rows_a_subject):
    from scipy.optimize import linear_sum_assignment

    random = np.random.default_rng(0)
    for _ in range(5):
        old, new = (random_rows(random, rows_a_subject) for _ in range(2))
        alike = old.hashes == new.hashes.T
        alike = alike.reshape(12, rows_a_subject, 12, rows_a_subject).any(axis=(1, 3))
        assert pairs(old, new) == alike[linear_sum_assignment(alike, maximize=True)].sum()
        for subject in range(12):
            fewer = old[old.subjects != subject]
            assert pairs(old, new) - pairs(fewer, new) in (0, 1)
            assert pairs_by_chance(old) - pairs_by_chance(fewer) in (0, 1)


def test_a_bound_under_the_sensitivity_scales_the_counts():
    counts = BoundedCounts(None, np.array([10.0, 4]), sensitivity=2)
    assert counts.total(0.5).tolist() == [2.5, 1] and counts.total(9).tolist() == [10, 4]


@pytest.fixture
def trained(tmp_path):
    return TrainedRows(tmp_path, bytes(32))


def test_only_the_subjects_of_a_cohort_are_paired(trained):
    old = table(0)
    trained.add(SITE, model().schema, cohort(old, where="a > 0"))
    for frame, is_same in (old, True), (pd.concat([old, table(1)]), False):
        found = trained.compare(SITE, model(), cohort(frame), is_recoded=False)
        assert found.complete and found.same_table == is_same
        assert pairs(found.recorded, found.rows)[0] == (old.a > 0).sum()
        assert trained.compare(SITE, model(), cohort(frame), is_recoded=True).complete == is_same


def test_a_subject_of_several_records_counts_once(trained):
    old = table(0)
    thrice = cohort(pd.concat([old] * 3))
    for where in ("a > 0", "a > 1"):
        trained.add(SITE, model().schema, cohort(old, where=where))
    found = trained.compare(SITE, model(), thrice, is_recoded=False)
    assert found.complete and pairs(found.recorded, found.rows)[0] == (old.a > 0).sum()

    trained.add(SITE, model().schema, cohort(old[:500]))
    found = trained.compare(SITE, model(), thrice, is_recoded=False)
    assert not found.complete and found.recorded.count in (500, (old.a > 0).sum())


def moves_by_chance(folder, *jobs):
    """Returns how far `pairs_by_chance` moves as each of some subjects leaves a coarse table."""
    old = table(0).round(0).assign(mark=np.minimum(np.arange(600), 1))

    def by_chance(frame, name):
        trained = TrainedRows(folder / name, bytes(32))
        for where, left_empty in jobs:
            schema = Schema(with_left_empty(model().schema.wire, left_empty, SITE))
            trained.add(SITE, schema, cohort(frame, where=where))
        return pairs_by_chance(trained.compare(SITE, model(), cohort(table(1)), False).recorded)

    whole = by_chance(old, "whole")
    return np.abs([whole - by_chance(old.drop(n), str(n)) for n in range(5)])


def test_a_second_record_that_differs_by_one_subject_moves_no_other(tmp_path):
    """Without that subject the two records are equal, and are kept as one."""
    assert moves_by_chance(tmp_path, ((), ()), ("mark > 0", ())).max() <= 1


def test_the_order_of_the_records_names_moves_no_subject(tmp_path):
    left_empty = [pb.LeftEmpty(site=SITE, column="c")]
    assert moves_by_chance(tmp_path, ((), ()), ((), left_empty)).max() <= 1


@pytest.mark.parametrize("group", [None, "patient"])
def test_a_record_that_does_not_tell_its_subjects_serves_only_without_groups(
    group, trained, tmp_path
):
    rows, schema = cohort(table(0, group), group), model().schema
    Records(tmp_path, bytes(32)).store(lineage(schema), trainer(SITE), (), hashes(schema, rows, ()))
    found = trained.compare(SITE, model(), rows, is_recoded=False)
    assert (found.complete, found.recorded.count) == ((False, 0) if group else (True, 600))


@pytest.mark.parametrize(
    ("derive", "recodes"),
    [((), False), (("x = ln(w)", "z = 1"), False), (("x = w",), True), (("w = 2 * w",), True)],
)
def test_a_job_recodes_a_column_if_it_or_its_source_is_derived_anew(derive, recodes):
    schema = pb.Schema(columns=[pb.Column(name="x")], derive=["x = ln(w)"])
    assert evaluate.recodes_columns(EvaluateSettings(derive=derive), schema) == recodes


@pytest.mark.slow
@pytest.mark.parametrize("kind", overlap.KINDS)
def test_new_subjects_are_not_taken_for_trained_ones_and_trained_ones_give_no_bound(kind):
    model, old = overlap.trained(kind, 1000)
    assert not any(overlap.evaluated(kind, model, old, 0, 1000, s)["trained_on"] for s in range(3))
    copied = overlap.evaluated(kind, model, old, 1000, 0, 0)
    assert copied["error_bound"] is None and (copied["trained_on"] or kind == "very coarse")
