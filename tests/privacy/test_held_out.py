"""The held-out figures of a default job do not give away the labels of known patients."""

import numpy as np
import pytest
from scipy.stats import norm

import copac
from benchmarks.evidence import JOB, held_out_rows, patients
from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.models.file import ModelFile
from copac.common.models.model import Linear
from copac.common.protocol import levels
from copac.common.protocol.envelope import unwrap
from copac.common.settings.train import TrainSettings
from copac.player.runtime.state import State
from tests import harness


def balanced(seed, rows):
    return patients(seed, rows, intercept=0).drop(columns="amount")


def crafted_job(folder, seed, targets=48):
    """Evaluates a model that gives each target a risk of its own, and all others one low risk.

    Returns the targets' labels, and a guess at them from the finest counts that the center saw.
    """
    random = np.random.default_rng(seed)
    frame = balanced(seed, 1200).assign(x=0.0)
    frame.loc[: targets - 1, "x"] = (np.arange(targets) + 1) / 10
    frame.loc[: targets - 1, "event"] = random.permutation(targets) % 2
    column = pb.Column(name="x", kind=pb.KIND_NUMBER, cuts=[0.05], center=0, scale=1)
    label = pb.Column(name="event", kind=pb.KIND_TEXT, categories=["0", "1"])
    schema = Schema(pb.Schema(columns=[column], label=label))
    path = folder / "crafted.json"
    path.write_text(ModelFile(schema, Linear([[3], [-8]]), {}).dumps())
    sites = {f"s{i}": frame[i::3] for i in range(3)}
    report = copac.evaluate(path, sites, "event", seed=seed, **JOB).report

    # The curve and the thresholds cut the rows, in the order of their risks, into these runs.
    total = report["held_out_rows"]
    from_top = {0: 0, total: report["events"]}
    rows = events = 0
    for point in reversed(report["calibration"]):
        rows += point["rows"]
        events += point["rows"] * point["observed"]
        from_top[rows] = events
    for line in report["thresholds"] or ():
        from_top[round(line["flagged"] * total)] = line["sensitivity"] * report["events"]
    ranks = sorted(from_top)
    shares = np.diff(np.interp(np.arange(targets + 1), ranks, [from_top[rank] for rank in ranks]))
    return frame.event[:targets].to_numpy(), (shares > 0.5)[::-1], np.diff(ranks)


def test_a_crafted_model_file_gets_few_more_labels_right_than_guessing(tmp_path):
    jobs = [crafted_job(tmp_path, seed) for seed in range(6)]
    assert np.mean([labels == guesses for labels, guesses, _ in jobs]) <= 0.6
    assert min(runs.min() for _, _, runs in jobs) >= 10


def test_no_figure_of_a_site_has_the_digits_to_solve_for_its_labels():
    frames = {f"s{i}": balanced(i, 200) for i in range(3)}
    result = copac.train(frames, "event", model="linear", steps=2, **JOB)
    kinds = {type(reply) for reply in harness.messages(result.blackboard, "replied")}
    assert kinds <= {pb.Key, pb.Offer, pb.Outcome, pb.Addend, pb.Numbers, pb.Done}
    for outline in harness.messages(result.blackboard, "replied", pb.Outcome):
        assert {field.name for field, _ in outline.ListFields()} == {
            "min_group",
            "independent_rows",
        }
    for name, site in result.report["sites"].items():
        assert not any(site["metrics"].values()) and site["events"] is site["chosen"] is None
        rows = held_out_rows(frames[name], name, seed=0)
        assert site["error"] != (result.shared.predict(rows) != rows.event).mean()
        assert result.site_reports[name]["events"] == rows.event.sum()


def held_out_mu(result):
    """The μ that a job's posts spend on a site's held-out rows."""
    settings = TrainSettings(privacy="strict", privacy_epsilon=0.011)
    asked = [e.asked for e in result.blackboard if e.HasField("asked") and "s0" in e.sites]
    held_out = (pb.CountErrors, pb.CountScores, pb.CountEvents, pb.SumLosses)
    share = sum(post.terms.share for post in asked if isinstance(unwrap(post), held_out))
    return levels.job_mu(settings) * share**0.5


@pytest.mark.slow
def test_varied_seeds_show_no_more_labels_than_they_are_charged_for(tmp_path):
    """Each seed holds out other rows. Least squares on exact counts of errors finds the labels."""
    frames = {f"s{i}": balanced(i, 30) for i in range(2)}
    dictionary = tmp_path / "dictionary.toml"
    dictionary.write_text(
        'event.categories = ["0", "1"]\nx.range = [-4, 4]\ny.range = [-4, 4]\nz.range = [-4, 4]\n'
    )
    job = {"privacy": "strict", "privacy_epsilon": 0.011, "model": "linear", "steps": 1}
    frame, design, noised, exact, mus = frames["s0"], [], [], [], []
    for seed in range(45):
        result = copac.train(frames, "event", seed=seed, dictionary=dictionary, **job, **JOB)
        rows = held_out_rows(frame, "s0", seed)
        file = result.shared.file  # its cuts are noise, which `predict` would take for other units
        features = frame[[column.name for column in file.schema.columns]].to_numpy(np.float32)
        predicted = file.model.predict(Rows(file.schema, features, frame.event.to_numpy()))
        is_held_out = frame.index.isin(rows.index)
        # A row's error is its label, or 1 less that where the model predicts the event.
        design.append(is_held_out * (1 - 2 * predicted))
        wrong = harness.messages(result.blackboard, "replied", pb.Numbers, "s0")[-1].values[0]
        noised.append(wrong - predicted[is_held_out].sum())
        exact.append(design[-1] @ frame.event)
        mus.append(held_out_mu(result))

    def right(counts):
        labels = np.linalg.lstsq(np.array(design, float), np.array(counts), rcond=None)[0]
        return np.mean((labels > 0.5) == frame.event)

    allowed = norm.cdf(np.linalg.norm(mus))  # a changed label counts as two subjects
    assert right(exact) == 1 and 0.5 < allowed < 0.52
    assert right(noised) <= allowed + 3 * 0.5 / len(frame) ** 0.5


def test_only_jobs_that_gave_a_bound_count_as_earlier_jobs():
    group = [harness.player(name, frame, State()) for name, frame in harness.tables(2).items()]
    harness.run(group, kind="describe")
    first, second = (harness.run(group, model="linear", steps=1, seed=seed) for seed in range(2))
    assert [job["sites"]["site0"]["earlier_jobs"] for job in (first, second)] == [0, 1]
