"""A site holds to its guarantee when a center sends what the documented commands never would."""

from copy import deepcopy

import numpy as np
import pytest

from copac.center import launch
from copac.common import pb
from copac.common.data.cells import MOST_CATEGORIES
from copac.common.errors import CopacError
from copac.common.models.model import Forest
from copac.common.protocol.envelope import unwrap, wrap
from copac.common.protocol.plan import QUERIES
from copac.common.settings.jobs import job_settings
from copac.common.settings.train import TrainSettings
from copac.player.privacy.budget import SMALLEST_BOUND
from copac.player.privacy.policy import Policy
from copac.player.runtime.player import Player
from tests import harness
from tests.harness import count_labels, scripted
from tests.privacy import neighbours
from tests.privacy.test_neighbours import SITE, TOLD_ONLY_WITHOUT_NOISE, recorded

STANDARD = Policy(bytes(32), privacy_limit=20)


def sent_otherwise(change):
    """A player whose center changes the posts that it sends to that player."""

    class Deceived(Player):
        def answer(self, frame):
            for post in frame.batch.posts:
                change(post)
            return super().answer(frame)

    return Deceived


def test_one_sites_changed_start_gives_noise_and_is_charged():
    def unused_option(post):
        if post.setup.HasField("start"):
            post.setup.start.settings.delta = 0.04

    def spent():
        return [member.state.totals.spent for member in group]

    group = harness.players(policy=STANDARD)
    honest = scripted(group, count_labels)
    before = spent()
    assert (scripted(group, count_labels) == honest).all() and spent() == before

    kind = sent_otherwise(unused_option)
    group[0] = harness.player("site0", harness.table(0), group[0].state, kind, STANDARD)
    assert np.abs(scripted(group, count_labels) - honest).min() > 10_000  # of 630 rows
    # The others sent the very same noised numbers again, which tells nothing new.
    assert spent() == pytest.approx([2 * before[0], *before[1:]])


def test_a_very_fine_grid_is_refused():
    def finer(post):
        if post.HasField("grid"):
            post.grid.step /= 10**6

    member = harness.player("a", harness.table(0), kind=sent_otherwise(finer), policy=STANDARD)
    with pytest.raises(CopacError, match="the grid is too fine"):
        scripted([member], count_labels, privacy="strict", privacy_epsilon=1)


def plan_of(**settings):
    return launch.opening(job_settings(**settings), is_stage=True).plan


@pytest.mark.parametrize("place", ["job", "stage"])
@pytest.mark.parametrize(
    ("settings", "other"),
    [
        ({"privacy": "strict"}, {"kind": "evaluate"}),
        ({"privacy": "exact"}, {"kind": "evaluate", "privacy": "exact"}),
        ({"privacy": "standard"}, {"kind": "describe"}),
        ({"kind": "describe", "privacy": "standard"}, {}),
        ({"kind": "describe", "privacy": "exact"}, {"kind": "regression", "family": "linear"}),
        ({"privacy": "standard"}, {"strategy": "all-for-all"}),
        ({"privacy": "exact"}, {"learner": "pooled"}),
    ],
)
def test_the_plan_of_another_kind_level_or_learner_is_refused(settings, other, place):
    start = harness.start(**settings)
    start.plan.CopyFrom(plan_of(**other))
    if place == "stage":
        start = pb.Start(settings=start.settings, sites=1, stages=[start])
    policy = Policy(bytes(32), privacy=settings["privacy"], approve="routine")
    member = harness.player("a", harness.table(0), policy=policy, share_rows=None)
    proposed = member.consider("0" * 12, pb.Proposal(start=start, sites=["a"]))
    (refusal,) = harness.replies(member.answer(harness.batch(start, pb.Introduce())))
    assert "the plan asks for more" in refusal.reason and proposed.refusal == refusal.reason


def test_the_steering_budget_spent_twice_is_charged_twice():
    """The center asks again in the job, in a restart of it, and in another job."""
    member = harness.player("a", harness.table(0), policy=STANDARD)
    assert QUERIES["Metrics"].part == pb.PART_STEERING
    start = harness.start([pb.Metrics], privacy="standard")
    opening = start, harness.agreement()

    def question(bound):
        post = wrap(pb.Metrics(), pb.Post)
        post.terms.CopyFrom(pb.Terms(bound=bound, share=1))
        return post

    def reply(*posts, job="0" * 12):
        return harness.replies(member.answer(harness.batch(*opening, *posts, job=job)))[-1]

    assert isinstance(reply(question(1)), pb.Numbers) and member.state.totals.spent == 1
    assert "past the job's privacy budget" in reply(question(1), question(2)).reason
    assert "another question in this one's place" in reply(question(2)).reason
    assert isinstance(reply(question(2), job="1" * 12), pb.Numbers)
    assert member.state.totals.spent == 2


def asked(query, bound=1):
    post = wrap(query, pb.Post)
    post.terms.CopyFrom(pb.Terms(bound=bound, share=0.1))
    return post


def conduct(frame, *posts):
    """What a site does in a standard job of these posts, after it has agreed on the schema."""
    queries = {type(unwrap(post)) for post in posts if isinstance(post, pb.Post)}
    start = harness.start(queries, privacy="standard")
    frames = [harness.batch(start, harness.agreement(), *posts)]
    return neighbours.conduct(frames, SITE, frame, harness.table(0), {})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("scale", [0, -1, 1e-25, 1e-15, 1e15, 3e38])
@pytest.mark.parametrize("bound", [1e-35, 2 * SMALLEST_BOUND, 1, 3e38])
def test_a_networks_gradient_is_clipped_at_any_scale(scale, bound):
    """The hidden layer has no gradient at first, so a tiny scale makes a row's squares vanish."""
    query = asked(pb.NetworkGradient(output_scale=scale), bound)
    posts = pb.Begin(), pb.BeginNetwork(hidden=[4]), query
    frame = harness.table(0)
    row = harness.parts(harness.cohort(frame), privacy="standard", site=SITE).training[0]
    one, other = (conduct(rows, *posts) for rows in (frame, frame.drop(row)))
    assert neighbours.faults(one, other) == []
    assert one.replies[0].HasField("refusal") == (bound < SMALLEST_BOUND)


@pytest.mark.parametrize("name", sorted(TOLD_ONLY_WITHOUT_NOISE - {"Standardize"}))
def test_a_post_that_lets_one_row_move_others_is_refused_under_noise(name):
    (reply,) = conduct(harness.table(0), pb.Begin(), getattr(pb, name)()).replies
    assert reply.HasField("refusal")


@pytest.mark.slow
def test_a_regression_under_noise_is_not_shifted_by_the_sites_median():
    frame, options, frames = recorded("regression-sites", "standard")
    frames = deepcopy(frames)
    for each in frames:
        names = [type(unwrap(post)) for post in each.batch.posts]
        if pb.SetTerms in names:
            standardize = wrap(pb.Standardize(centers=[0, 0], scales=[1, 1]), pb.Post)
            each.batch.posts.insert(names.index(pb.SetTerms) + 1, standardize)
    last = neighbours.conduct(frames, SITE, frame, frame, options).replies[-1]
    assert "standard units were asked for under noise" in last.refusal.reason


def test_no_reply_tells_what_a_site_did_when_it_settled():
    """A site with --min-group held-out rows spends its δ, and would refuse a further test."""
    frame = harness.table(0)
    held_out = harness.parts(harness.cohort(frame), privacy="standard", site=SITE).certificate
    constant = Forest(np.zeros(1)).to_wire()
    settle = asked(pb.Settle(finish=pb.Finish(models=[1])))
    posts = pb.SetModel(model=1, parameters=constant), settle, asked(pb.CountErrors(model=1))
    five, four = (conduct(frame.drop(held_out[kept:]), *posts) for kept in (5, 4))
    assert neighbours.faults(five, four) == []
    assert "after the site had settled" in five.replies[-1].refusal.reason


def test_the_choice_of_a_label_does_not_decide_whether_numbers_are_categories():
    """The rows with this label have just as many values as may be categories, or one more."""

    def filled(labelled):
        frame = harness.table(0, 600).assign(a=np.arange(600.0) / 7)
        frame.loc[labelled:, "colour"] = None
        settings = TrainSettings(label="colour", privacy="standard")
        cohort = harness.source(frame, label="label").cohort(settings)
        column = pb.Column(name="a", kind=pb.KIND_TEXT, categories=["0", "1"])
        return np.isfinite(cohort.values(column)).sum()

    assert filled(MOST_CATEGORIES) == filled(MOST_CATEGORIES + 1)
