"""The site's half of the two boosters: the vote, and the weights of the reservoir's rows."""

import math

import numpy as np

from copac.common import pb
from copac.common.arrays import Mask
from copac.common.errors import require
from copac.common.models import Model, Vote
from copac.player.handlers.sampling import Course
from copac.player.site import Site, handles


class Ballots:
    """The vote so far, counted on the reservoir and the steering rows as each member joins."""

    def __init__(self, course: Course) -> None:
        self._piles = (course.training, course.steering)
        self._votes = [np.zeros((len(rows), len(rows.schema.classes))) for rows in self._piles]
        self._members: list[Model] = []
        self._says: list[float] = []

    def add(self, member: Model, say: float) -> Vote:
        for rows, votes in zip(self._piles, self._votes, strict=True):
            votes[np.arange(len(rows)), member.predict(rows)] += say
        self._members.append(member)
        self._says.append(say)
        return Vote(self._members, self._says)

    def wrong(self) -> list[Mask]:
        pairs = zip(self._piles, self._votes, strict=True)
        return [votes.argmax(axis=1) != rows.y for rows, votes in pairs]


@handles(pb.Weigh)
def weigh(site: Site, post: pb.Weigh) -> pb.Weighed:
    course = site.state(Course)
    if not len(course.logs):
        return pb.Weighed()
    weights = np.exp(course.logs - course.logs.max())
    wrong = course.offered().wrong(course.training)
    return pb.Weighed(error=min(weights[wrong].sum() / weights.sum(), 1))


@handles(pb.Boost)
def boost(site: Site, post: pb.Boost) -> pb.Standing:
    require(0 < post.say < 100 and abs(post.right) < 100 and abs(post.wrong) < 100, "a wrong say")
    course = site.state(Course)
    wrong = course.offered().wrong(course.training)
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
