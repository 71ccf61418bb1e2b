"""The site's half of the two boosters: the vote, and the weights of the reservoir's rows."""

import math

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.errors import require
from copac.common.models.model import Model, Vote
from copac.player.jobs.site import Site, handles
from copac.player.queries.sampling import Candidate, Course


class Ballots:
    """The vote so far, counted on the reservoir and the steering rows as each member joins."""

    def __init__(self, course: Course) -> None:
        self._piles = (course.training, course.steering)
        self._votes = [np.zeros((len(rows.schema.classes), len(rows))) for rows in self._piles]
        self._members: list[Model] = []
        self._says: list[float] = []

    def add(self, member: Candidate, say: float) -> Vote:
        for votes, guesses in zip(self._votes, member.guesses, strict=True):
            votes += say * (guesses == np.arange(len(votes))[:, None])
        self._members.append(member.model)
        self._says.append(say)
        return Vote(self._members, self._says)

    def wrong(self) -> list[Mask]:
        pairs = zip(self._piles, self._votes, strict=True)
        return [winners(votes) != rows.y for rows, votes in pairs]


def winners(votes: Floats) -> Array:
    """numpy's argmax is slow across a short axis."""
    return np.asarray(votes[1] > votes[0] if len(votes) == 2 else votes.argmax(axis=0))


@handles(pb.Weigh)
def weigh(site: Site, post: pb.Weigh) -> pb.Weighed:
    course = site.state(Course)
    if not len(course.logs):
        return pb.Weighed()
    weights = np.exp(course.logs - course.logs.max())
    wrong = course.offered().guesses[0] != course.training.y
    return pb.Weighed(error=min(weights @ wrong / weights.sum(), 1))


@handles(pb.Boost)
def boost(site: Site, post: pb.Boost) -> pb.Standing:
    require(0 < post.say < 100 and abs(post.right) < 100 and abs(post.wrong) < 100, "a wrong say")
    course = site.state(Course)
    wrong = course.offered().guesses[0] != course.training.y
    course.logs += np.where(wrong, post.wrong, post.right)
    ballots = course.state(Ballots)
    course.latest = ballots.add(course.offered(), post.say)
    return course.standing(*ballots.wrong())


@handles(pb.Pivot)
def pivot(site: Site, post: pb.Pivot) -> pb.Tally:
    course = site.state(Course)
    ratios = np.exp(course.logs)
    above = ratios > post.ratio
    if any(0 < course.training.count(side) < site.options.min_group for side in (above, ~above)):
        return pb.Tally(weight_below=course.unit * np.minimum(ratios, post.ratio).sum())
    return pb.Tally(rows_above=above.sum(), weight_below=course.unit * ratios[~above].sum())


@handles(pb.Cap)
def cap(site: Site, post: pb.Cap) -> None:
    require(0 < post.cutoff < math.inf and 0 < post.scale < math.inf, "a wrong cut-off")
    course = site.state(Course)
    course.logs = np.minimum(course.logs, math.log(post.cutoff)) + math.log(post.scale)
