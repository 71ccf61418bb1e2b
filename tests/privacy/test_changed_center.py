"""A site holds to its guarantee when a center sends what the documented commands never would."""

import numpy as np
import pytest

from copac.center import launch
from copac.common import pb
from copac.common.errors import CopacError
from copac.common.protocol.envelope import wrap
from copac.common.protocol.plan import QUERIES
from copac.common.settings.jobs import job_settings
from copac.player.privacy.policy import Policy
from copac.player.runtime.player import Player
from tests import harness
from tests.harness import count_labels, scripted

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
