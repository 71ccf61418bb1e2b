"""The site's half of the learners that send rows: its reservoir, and the models that it judges."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError, require
from copac.common.fitting.request import digest, fit_request, no_rows
from copac.common.memo import Memo
from copac.common.models.model import Model, model_from_wire
from copac.common.settings import MODELS
from copac.player.jobs.site import Site, handles
from copac.player.tables.source import Pile

FOCUS = 2  # a row's loss is its chance of being wrong to this power, so easy rows weigh little


class Exchanged:
    """What lasts the whole job."""

    def __init__(self, site: Site) -> None:
        self._policy = site.policy
        self.sent = np.empty(0, np.intp)  # places in the training pile
        self.pool = no_rows(site.schema)  # all sites' rows, when the players fit

    def unsent(self, count: int) -> Mask:
        """Which of the first `count` training rows have not left in this job, and may."""
        unsent = self._policy.may_share(count)
        unsent[self.sent[self.sent < count]] = False
        return unsent


@dataclass(frozen=True)
class Candidate:
    model: Model
    piles: tuple[Rows, Rows]

    @cached_property
    def guesses(self) -> list[Array]:
        """On the reservoir, and on the steering rows."""
        return [self.model.predict(rows) for rows in self.piles]


class Course(Memo):
    """What lasts one learn."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self._min_group = site.options.min_group
        self.training = self.steering = no_rows(site.schema)
        self.unit = 0.0  # the weight that each row starts with
        self.logs: Floats = np.empty(0)  # of the weights in that unit, so that none underflows
        self.candidate: Candidate | None = None
        self.latest: Model | None = None
        self.best: Model | None = None

    def set_aside(self, pile: Pile, count: int) -> Rows:
        """About `count` rows, but never so few that a summary of them would be too small."""
        rows = pile.take(count)
        while count and rows.count() < self._min_group:
            if len(rows) < count:
                return rows[:0]
            count += max(self._min_group - rows.count(), count // 4)
            rows = pile.take(count)
        return rows

    def offered(self) -> Candidate:
        if not self.candidate:
            raise MalformedError("there is no candidate")
        return self.candidate

    def standing(self, training: Mask, steering: Mask) -> pb.Standing:
        """Takes the rows of each kind that a model gets wrong."""
        return pb.Standing(
            rows=len(self.logs),
            weight=self.unit * np.exp(self.logs).sum(),
            reservoir_error=training.mean() if len(training) else None,
            steering_error=steering.mean() if len(steering) else None,
        )


@handles(pb.Reserve)
def reserve(site: Site, post: pb.Reserve) -> pb.Standing:
    require(0 <= post.weight <= 1, "a wrong weight")
    site.forget(Course)
    course = site.state(Course)
    course.training = course.set_aside(site.reservoir.training, post.training)
    course.steering = course.set_aside(site.reservoir.steering, post.steering)
    course.unit = post.weight / max(len(course.training), 1)
    course.logs = np.zeros(len(course.training))
    nothing, model = np.empty(0, bool), site.model
    return course.standing(nothing, model.wrong(course.steering) if model else nothing)


@handles(pb.Candidate)
def candidate(site: Site, post: pb.Candidate) -> None:
    receive(site, model_from_wire(post.model, site.schema))


@handles(pb.Fit)
def fit(site: Site, post: pb.Fit) -> pb.Digest:
    exchanged = site.state(Exchanged)
    require(post.start <= len(exchanged.pool), "some rows were never shown")
    fresh = Rows.from_wire(post.fresh, site.schema)
    exchanged.pool = Rows.concat([exchanged.pool[: post.start], fresh])
    require(post.kind in MODELS and 0 <= post.noise < 0.5, "a fit of an unknown kind")
    require(max(post.picks, default=-1) < len(exchanged.pool), "a fit names an unknown row")
    require(len(post.weights) in (0, len(post.picks)), "a fit's weights do not match its rows")
    require(all(0 < weight < math.inf for weight in post.weights), "a wrong weight")
    model = fit_request(post, exchanged.pool)
    receive(site, model)
    return pb.Digest(sha256=digest(model))


def receive(site: Site, model: Model) -> None:
    course = site.state(Course)
    course.candidate = Candidate(model, (course.training, course.steering))
    site.model = site.model or model  # in case the job ends before any is judged


@handles(pb.Judge)
def judge(site: Site, post: pb.Judge) -> pb.Standing:
    course = site.state(Course)
    rows, model = course.training, course.offered().model
    chances = model.proba(rows)
    # Under noise the rows of most loss are the flipped ones, so go by the model's doubt alone.
    right = chances.max(axis=1) if site.options.noise else chances[np.arange(len(rows)), rows.y]
    unsent = site.state(Exchanged).unsent(len(rows))
    if rows.count(unsent) < site.options.min_group:
        unsent[:] = False
    course.logs = np.where(unsent, FOCUS * np.log((1 - right).clip(1e-12)), -np.inf)
    course.latest = model
    return course.standing(
        unsent & (chances.argmax(axis=1) != rows.y), model.wrong(course.steering)
    )


@handles(pb.KeepBest)
def keep_best(site: Site, post: pb.KeepBest) -> None:
    course = site.state(Course)
    course.best = course.latest


@handles(pb.AdoptBest)
def adopt_best(site: Site, post: pb.AdoptBest) -> None:
    best = site.state(Course).best
    require(best, "there is no model to adopt")
    site.model = best
