"""Expressions that are aimed at one subject show nothing of that subject but noised sums."""

import numpy as np
import pandas as pd
import pytest

from copac.common import pb
from copac.common.protocol.envelope import unwrap
from copac.common.settings.describe import DescribeSettings
from copac.common.settings.train import TrainSettings
from tests import harness
from tests.privacy import neighbours
from tests.privacy.test_neighbours import SITE, foreign_model, table

TARGET = "a = 9.5"  # which only one subject has
ONE = {"a": 9.5, "colour": "mauve", "label": "yes", "visits": 3, "days": 50.0}
TELLING = [
    f"rare = CASE WHEN {TARGET} THEN colour END",
    f"spelling = CASE WHEN {TARGET} THEN 'RED' ELSE colour END",
    f"answer = CASE WHEN {TARGET} THEN '7' WHEN b > 0 THEN 'y' ELSE 'n' END",
    f"fraction = CASE WHEN {TARGET} THEN 0.5 ELSE (b > 0)::INTEGER END",
    f"failing = CASE WHEN {TARGET} THEN CAST(colour AS INTEGER) ELSE b END",
]
LINEAR = {"model": "linear", "steps": 2}
# At the first site, each of these keeps that subject and at most one more, or leaves that one out.
JOBS = {
    "describe one": {"kind": "describe", "where": f"{TARGET} OR elsewhere", "time": "days"},
    "describe all but one": {"kind": "describe", "where": f"NOT {TARGET}"},
    "describe columns": {"kind": "describe", "derive": TELLING, "by": "answer"},
    "train one": {"where": f"{TARGET} OR elsewhere", "sensitivity": 0.8, **LINEAR},
    "train trees on one": {"where": f"{TARGET} OR elsewhere", "steps": 2, "epsilon": 0.4},
    "train one or two": {"where": f"{TARGET} OR elsewhere OR a = {table(0).a[0]}", **LINEAR},
    "train one class": {"where": f"{TARGET} OR elsewhere OR label = 'no'", **LINEAR},
    "train columns": {"derive": TELLING, **LINEAR},
    "train a quantity on one": {"where": f"{TARGET} OR elsewhere", "task": "regress", "label": "b"},
    "train a label of one": {
        "derive": f"label = if({TARGET} OR elsewhere, label = 'yes', NULL)",
        **LINEAR,
    },
    "train an impossible count": {
        "derive": f"n = if({TARGET}, -1, visits)",
        "task": "poisson",
        "label": "n",
        **LINEAR,
    },
    "train a huge count": {
        "derive": f"n = if({TARGET}, 1e15, visits)",
        "task": "poisson",
        "label": "n",
        **LINEAR,
    },
    "train a huge quantity": {
        "derive": f"n = if({TARGET}, 9e37, b)",
        "task": "regress",
        "label": "n",
        **LINEAR,
    },
    "regress on one": {
        "kind": "regression",
        "family": "logistic",
        "formula": "label ~ b + colour",
        "where": f"{TARGET} OR elsewhere",
    },
    "regress on impossible amounts": {
        "kind": "regression",
        "family": "poisson",
        "derive": [f"n = if({TARGET}, -1, visits)", f"days = if({TARGET}, -1, days)", *TELLING],
        "formula": "n ~ b + spelling",
        "exposure": "days",
    },
    "train a time on one": {"where": f"{TARGET} OR elsewhere", "time": "days", "steps": 2},
    "train an impossible time": {"derive": f"t = if({TARGET}, -1, days)", "time": "t", **LINEAR},
    "evaluate a time on one": {
        "kind": "evaluate",
        "where": f"{TARGET} OR elsewhere",
        "time": "days",
    },
    "validate on one": {"where": f"{TARGET} OR elsewhere", "validate": "sites", **LINEAR},
    "evaluate one": {"kind": "evaluate", "where": f"{TARGET} OR elsewhere", "by": "colour"},
}
QUICK = {("describe one", "standard")}


def with_target(frame):
    return pd.concat([frame, frame.iloc[[1]].assign(**ONE)], ignore_index=True)


def cases():
    for job in JOBS:
        for level, group in (("standard", None), ("strict", "patient")):
            marks = () if (job, level) in QUICK else pytest.mark.slow
            yield pytest.param(job, level, group, marks=marks)


def offers(conduct):
    """The site's offers, less what the outline has of its size."""
    found = [unwrap(reply) for reply in conduct.replies if isinstance(unwrap(reply), pb.Offer)]
    return [(list(offer.columns), offer.label, list(offer.notes)) for offer in found]


@pytest.mark.parametrize(("job", "level", "group"), list(cases()))
def test_a_job_that_is_aimed_at_one_subject_passes_the_neighbour_test(job, level, group):
    settings = {**JOBS[job], "privacy": level, "privacy_epsilon": 8 if level == "strict" else None}
    if settings.get("kind") == "evaluate":
        settings["model_file"] = foreign_model(settings.get("time"))
    without = table(0, group).assign(elsewhere=0)
    tables = {f"site{i}": table(i, group).assign(elsewhere=1) for i in (1, 2)}
    held = with_target(without)
    if group:
        held.loc[len(without), group] = "target"
    options = {"label": "label", "group": group}
    frames = neighbours.posts_of({SITE: held, **tables}, settings, options)
    one, other = (neighbours.conduct(frames, SITE, t, held, options) for t in (held, without))
    assert not any(reply.HasField("refusal") for reply in one.replies)
    assert neighbours.faults(one, other) == []
    assert offers(one) == offers(other)  # at `strict` too, as every name is far from its threshold


def test_no_filter_or_choice_of_columns_changes_the_outline():
    frame = with_target(table(0))
    source = harness.source(pd.concat([frame, frame[:60]]), SITE, label="label")

    def outline(**options):
        settings = TrainSettings(privacy="standard", **options)
        offer, verdict = source.offer(settings, 100), source.dependence(settings)
        rows = offer.training_rows + offer.steering_rows + offer.certificate_rows
        columns = {summary.column.name: summary for summary in offer.columns}
        return columns["colour"], offer.label, rows, offer.notes, verdict.warning, verdict.notes

    expected = outline()
    assert expected[-1]  # which counts the repeated rows
    for where in (TARGET, "false", "colour = 'red'", "label = 'no'"):
        assert outline(where=where) == expected
    assert outline(columns=["colour"]) == outline(derive=TELLING) == expected


def test_under_noise_categories_follow_from_the_expression_and_the_outline():
    source = harness.source(with_target(table(0)), SITE, label="")
    derive = [
        *TELLING,
        "initial = upper(left(colour, 1))",
        "never = CASE WHEN a > 1e9 THEN 'giant' ELSE 'usual' END",
        "often = CAST(least(visits, 2) AS TEXT)",
    ]
    offer = source.offer(DescribeSettings(privacy="standard", derive=derive), 0)
    named = {summary.column.name: list(summary.column.categories) for summary in offer.columns}
    assert named["rare"] == named["colour"] == ["blue", "green", "red"]
    assert named["initial"] == ["B", "G", "R"]
    assert named["never"] == ["giant", "usual"]
    assert named["often"][:3] == ["0", "1", "2"]


def test_at_strict_noised_counts_name_the_categories_that_the_outline_cannot():
    tables = {f"site{i}": with_target(table(i)) for i in range(2)}
    tables["site0"]["smokes"] = np.where(tables["site0"].b > 0, "Y", "N")
    tables["site1"]["smokes"] = np.where(tables["site1"].b > 0, "yes", "no")
    group = [harness.player(name, frame) for name, frame in tables.items()]
    derive = ["initial = left(colour, 1)", "smokes = trim(smokes)"]
    job = {"kind": "describe", "privacy": "strict", "privacy_epsilon": 8, "derive": derive}
    columns = harness.run(group, columns=["initial", "smokes"], **job)["baseline"]["overall"][
        "columns"
    ]
    assert list(columns["initial"]["categories"]) == ["b", "g", "r", "(other)"]
    assert columns["smokes"]["categories"]["(other)"]["value"] is None


def test_a_center_cannot_put_its_own_expressions_in_a_model_file():
    schema = pb.Schema()
    schema.CopyFrom(harness.agreement().schema)
    schema.derive.append("b = a")
    (member,) = harness.players(1)
    posts = harness.start(), pb.Agree(schema=schema, model="auto"), pb.Introduce()
    (refusal,) = harness.replies(member.answer(harness.batch(*posts)))
    assert "other terms" in refusal.reason
