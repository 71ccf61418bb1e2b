"""What the relay asks after it has lost a site."""

import numpy as np
import pytest

from copac.common import pb
from copac.common.models.file import ModelFile
from copac.common.protocol.envelope import unwrap
from copac.player.runtime.player import Player
from copac.predictor import Predictor
from tests import harness
from tests.learning.test_relay import line, table


class Watched(Player):
    """Records the gradients that it is asked for, and spoils its answer to one of them."""

    fails_at = None

    def answer(self, frame):
        reply = super().answer(frame)
        posts = [unwrap(post) for post in frame.batch.posts]
        asked = [np.array(post.weights) for post in posts if isinstance(post, pb.Gradient)]
        self.points = [*getattr(self, "points", []), *asked]
        if asked and len(self.points) == self.fails_at:
            reply.answer.replies[0].Clear()
        return reply


def lose_a_site(sites, fails_at, level):
    """Returns the points of a remaining site's gradients, and its model's error."""
    group = [
        harness.player(f"s{i}", table(i, line, 900, flips=0.05), kind=Watched) for i in range(sites)
    ]
    group[-1].fails_at = fails_at
    report = harness.run(group, model="linear", privacy=level)
    assert [site["lost"] for site in report["sites"].values()] == [False] * (sites - 1) + [True]
    fresh = table(9, line, 2000)
    model = Predictor(ModelFile.loads(group[0].state.latest_model))
    return group[0].points, (model.predict(fresh) != fresh.label).mean()


@pytest.mark.parametrize("fails_at", [1, 4])
def test_an_exact_fit_that_is_far_from_its_end_goes_on(fails_at):
    points, error = lose_a_site(3, fails_at, "exact")
    assert len(points) > fails_at + 3
    assert error < 0.05


def test_an_exact_fit_that_has_settled_is_not_summed_again():
    points, error = lose_a_site(3, 10, "exact")
    assert np.abs(points[9] - points[8]).max() < 0.1
    assert len(points) == 10
    assert error < 0.05


def test_the_last_site_gives_no_further_exact_sum():
    points, error = lose_a_site(2, 4, "exact")
    assert len(points) == 4
    assert error < 0.05


def test_a_noised_question_is_asked_again():
    points, error = lose_a_site(3, 4, "standard")
    assert (points[3] == points[4]).all()
    assert error < 0.07
