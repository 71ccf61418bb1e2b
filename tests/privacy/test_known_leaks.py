"""Ways to read labels from exact figures. Each works at `exact`, and must fail under noise."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

import copac
from benchmarks.audit.jobs import parts_of
from copac.common import pb
from copac.common.data.schema import Schema
from copac.common.models.file import ModelFile
from copac.common.models.model import Forest, Tree
from copac.common.models.shape import Shape, Split
from copac.common.settings.jobs import job_settings
from copac.player.privacy.budget import job_cost
from copac.player.tables.split import CERTIFICATE
from tests import harness

TARGETS = 10  # whose labels are read from one figure
FLIPS = 240  # rows, of which each is a target in turn
LABELLINGS = np.array(list(product([False, True], repeat=TARGETS)))
CLASSES = 'label.categories = ["no", "yes"]\n'
UNATTENDED = replace(harness.LOCAL, approve="auto", privacy_limit=100)


def log_losses(scores, labels):
    return np.logaddexp(0, scores) - labels * scores


def labels_with_loss(scores, total):
    """The labels under which the targets' log losses come nearest to a total."""
    return LABELLINGS[np.abs(log_losses(scores, LABELLINGS).sum(axis=1) - total).argmin()]


def closest_figure(report, site, name):
    """A site's own figure if the report has it, or else that over all sites."""
    figure = report["sites"][site].get("metrics", {}).get(name) or report["metrics"][name]
    return figure["value"]


def coin_flips(rows):
    labels = np.random.default_rng(0).permutation(["no", "yes"] * (rows // 2))
    return pd.DataFrame({"weight": np.arange(rows) + 0.25, "label": labels})


def spelling_model(first, scores):
    """A model file that gives these scores to the rows from `first` on, and 0 to all others."""
    cuts = np.arange(FLIPS + 1)  # one between each two rows
    weight = pb.Column(name="weight", kind=pb.KIND_NUMBER, cuts=cuts, center=120, scale=70)
    label = pb.Column(name="label", kind=pb.KIND_TEXT, categories=["no", "yes"])
    chain = range(first, first + TARGETS + 1)
    nodes = [node for cut in chain for node in (Split(0, False, cut), None)]
    tree = Tree(Shape.of([*nodes, None]), np.r_[0, scores, 0][:, None])
    return ModelFile(Schema(pb.Schema(columns=[weight], label=label)), Forest([0], [tree]), {})


@pytest.mark.parametrize(("privacy", "jobs"), [("exact", 2), ("standard", 24)])
def test_a_crafted_model_file_is_charged_and_spells_no_labels(privacy, jobs):
    frame = coin_flips(FLIPS)
    member = harness.player("a", frame, policy=UNATTENDED)
    scores = 0.002 * 2.0 ** np.arange(TARGETS)
    guesses = []
    for job in range(jobs):
        text = spelling_model(job * TARGETS, scores).dumps()
        report = harness.run([member], kind="evaluate", model_file=text, privacy=privacy)
        total = len(frame) * closest_figure(report, "a", "log_loss")
        guesses.extend(labels_with_loss(scores, total - (len(frame) - TARGETS) * np.log(2)))

    right = np.mean(guesses == (frame.label == "yes")[: len(guesses)])
    if privacy == "exact":
        assert right == 1
        return
    assert right <= 0.6
    most = jobs * job_cost(job_settings(privacy=privacy))
    assert 0.9 * most < member.state.totals.spent <= most + 1e-6


@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_a_report_and_its_model_give_no_held_out_labels(privacy):
    """The reader is even told the labels of all held-out rows but the ten that it solves for."""
    frame = harness.table(0, 2000)
    frame["label"] = frame.label.mask(frame.index % 4 == 0, frame.label[::-1].to_numpy())
    result = copac.train({"a": frame}, "label", model="linear", privacy=privacy, in_process=True)
    held_out = frame[parts_of("a", frame, result) == CERTIFICATE]
    model = result.models["a"] if privacy == "exact" else result.shared  # that was measured
    risks = model.predict_proba(held_out)[:, 1]
    scores = np.log(risks / (1 - risks))
    labels = (held_out.label == "yes").to_numpy()
    total = len(held_out) * closest_figure(result.report, "a", "log_loss")

    right = []
    for targets in np.arange(300).reshape(-1, TARGETS):
        others = np.delete(log_losses(scores, labels), targets).sum()
        right.extend(labels_with_loss(scores[targets], total - others) == labels[targets])
    if privacy == "exact":
        assert np.mean(right) > 0.95
    else:
        assert np.mean(right) <= np.mean((scores > 0) == labels) + 0.04


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["exact", "strict"])
def test_thirty_small_jobs_are_charged_and_their_events_give_no_labels(privacy, tmp_path):
    """Each seed holds out other rows, so its count of events is another equation in the labels."""
    (tmp_path / "d.toml").write_text(CLASSES + "weight.range = [0, 30]\n")
    frame = coin_flips(30)
    member = harness.player("a", frame, policy=UNATTENDED, dictionary=str(tmp_path / "d.toml"))
    level = {"privacy": privacy, "privacy_epsilon": 0.011 if privacy == "strict" else None}
    equations = [np.ones(len(frame))]
    events = [len(frame) / 2]
    for seed in range(30):
        job = {"model": "linear", "steps": 1, "holdout": 0.5, "seed": seed, **level}
        report = harness.run([member], **job)
        count = report["sites"]["a"].get("events") or report.get("events")
        if count is not None:
            schema = ModelFile.loads(member.state.latest_model).schema
            held_out = member.source.open(job_settings(**job), schema).certificate
            equations.append(np.isin(frame.index, held_out.places(np.arange(held_out.count()))))
            events.append(count)

    solution, *_ = np.linalg.lstsq(np.array(equations), np.array(events), rcond=None)
    right = np.mean((solution.round(3) > 0.5) == (frame.label == "yes"))
    if privacy == "exact":
        assert right == 1
        return
    assert right <= 0.6
    most = 30 * job_cost(job_settings(**level))
    assert 0.5 * most < member.state.totals.spent <= most * (1 + 1e-6)


def test_a_small_job_whose_set_up_spends_most_of_its_budget_still_ends(tmp_path):
    (tmp_path / "d.toml").write_text(CLASSES)
    member = harness.player("a", coin_flips(30), dictionary=str(tmp_path / "d.toml"))
    job = {"model": "linear", "steps": 1, "holdout": 0.5}
    report = harness.run([member], privacy="strict", privacy_epsilon=0.011, **job)
    assert not report["sites"]["a"]["lost"] and member.state.latest_model


@pytest.mark.parametrize("privacy", ["exact", "standard", "strict"])
@pytest.mark.parametrize("planned", [[], [pb.GrowTree]])
def test_a_center_that_steers_the_scores_gets_no_shape(privacy, planned):
    member = harness.player("a", harness.table(0))
    start = harness.start(planned, privacy=privacy)
    posts = start, harness.agreement(), pb.Begin(), pb.GrowTree(leaves=8)
    (reply,) = harness.replies(member.answer(harness.batch(*posts)))
    if privacy == "exact" and planned:
        assert isinstance(reply, pb.TreeShape) and reply.shape
    else:
        assert "plan" in reply.reason


@pytest.mark.parametrize("min_group", [1, 5])
def test_an_exact_description_does_not_give_the_cells_of_one_rare_patient(min_group):
    """The patient is in a group that is shown, or in what the shown groups leave of the total."""
    frames = harness.tables(3)
    frames["site0"].loc[0, ["colour", "a"]] = "mauve", 1.2345
    job = {"by": "colour", "privacy": "exact", "min_group": min_group, "in_process": True}
    baseline = copac.describe(frames, **job).report["baseline"]

    def total(stratum):
        mean = stratum["columns"]["a"]["mean"]
        return mean["value"] * stratum["rows"]["value"] if mean else 0

    totals = [total(group) for group in baseline["groups"].values()]
    candidates = [*totals, total(baseline["overall"]) - sum(totals)]
    assert np.isclose(candidates, 1.2345, atol=0.01).any() == (min_group == 1)
