"""The site's half of the learners that send rows: its reservoir, its draws, and judging a model."""

import math

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.fitting.local import digest, fit_request
from copac.common.models.model import Model
from copac.common.settings import MODELS
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import Site
from copac.player.privacy.releases import RowSample, SiteFigure
from copac.player.privacy.small_groups import at_least, enough

FOCUS = 2  # a row's weight is its chance of being wrong to this power, so easy rows weigh little
MOST_DRAWS = 2**24


@handles(pb.Reserve, on=Site)
class Reservoir:
    """The weighted rows that one learn draws from, and the votes of its weak models on them."""

    def __init__(self, site: Site, post: pb.Reserve) -> None:
        require(0 <= post.weight <= 1 and site.schema.classes, "a reservoir is out of place")
        self.site, self.allowance = site, site.context.allowance
        self.training = at_least(site.training, post.training, site.min_group)
        self.steering = at_least(site.steering, post.steering, site.min_group)
        self.unit = post.weight / max(len(self.training), 1)  # the weight that each row starts with
        self.logs: Floats = np.zeros(len(self.training))  # of the weights in that unit
        classes = len(site.schema.classes)
        self.votes = [np.zeros((classes, len(rows))) for rows in (self.training, self.steering)]
        self._guessed: tuple[Model | None, Array] = None, np.empty(0)

    def guesses(self, model: Model) -> Array:
        """The model's classes for the reservoir's rows."""
        if self._guessed[0] is not model:
            self._guessed = model, model.predict(self.training)
        return self._guessed[1]

    def standing(self, training: Mask, steering: Mask) -> SiteFigure:
        """Takes the rows of each kind that a model gets wrong."""
        standing = pb.Standing(
            rows=len(self.logs),
            weight=self.unit * np.exp(self.logs).sum(),
            reservoir_error=training.mean() if len(training) else None,
            steering_error=steering.mean() if len(steering) else None,
        )
        return SiteFigure(standing)


@handles(pb.Measure, on=Reservoir)
def measure(reservoir: Reservoir, post: pb.Measure) -> SiteFigure:
    return reservoir.standing(np.empty(0, bool), np.empty(0, bool))


@handles(pb.DrawNext, on=Reservoir)
def draw_next(reservoir: Reservoir, post: pb.DrawNext) -> RowSample:
    require(post.count <= MOST_DRAWS, "too many draws")
    split = reservoir.site.training
    unsent = reservoir.allowance.unsent(split, split.count(split.used + post.count))
    return RowSample(split, np.flatnonzero(unsent)[: post.count])


@handles(pb.DrawWeighted, on=Reservoir)
def draw_weighted(reservoir: Reservoir, post: pb.DrawWeighted) -> RowSample:
    require(post.count <= MOST_DRAWS, "too many draws")
    site, logs = reservoir.site, reservoir.logs
    allowed = reservoir.allowance.may_share(site.training, len(logs))
    places = np.flatnonzero(allowed & (logs > -np.inf))
    if len(places):
        weights = np.exp(logs[places] - logs[places].max())
        places = site.random.choice(places, post.count, p=weights / weights.sum())
    return RowSample(site.training, places)


@handles(pb.DrawUnsent, on=Reservoir)
def draw_unsent(reservoir: Reservoir, post: pb.DrawUnsent) -> RowSample:
    site, logs = reservoir.site, reservoir.logs
    places = np.flatnonzero(reservoir.allowance.unsent(site.training, len(logs)))
    # The largest of log weight plus Gumbel noise are a draw by weight without replacement.
    keys = logs[places] + site.random.gumbel(size=len(places))
    return RowSample(site.training, places[np.argsort(-keys)[: post.count]])


@handles(pb.Fit, on=Site)
def fit(site: Site, post: pb.Fit) -> SiteFigure:
    require(post.start <= len(site.pool), "some rows were never shown")
    site.pool = Rows.concat([site.pool[: post.start], Rows.from_wire(post.fresh, site.schema)])
    require(post.kind in MODELS and 0 <= post.noise < 0.5, "a fit of an unknown kind")
    require(max(post.picks, default=-1) < len(site.pool), "a fit names an unknown row")
    require(len(post.weights) in (0, len(post.picks)), "a fit's weights do not match its rows")
    require(all(0 < weight < math.inf for weight in post.weights), "a wrong weight")
    site.models[post.model] = model = fit_request(post, site.pool)
    return SiteFigure(pb.Digest(sha256=digest(model)))


@handles(pb.Judge, on=Reservoir)
def judge(reservoir: Reservoir, post: pb.Judge) -> SiteFigure:
    site, rows = reservoir.site, reservoir.training
    chances = (model := site.model(post.model)).proba(rows)
    # Under noise the rows of most loss are the flipped ones, so go by the model's doubt alone.
    right = chances.max(axis=1) if site.loss.noise else chances[np.arange(len(rows)), rows.y]
    unsent = reservoir.allowance.unsent(site.training, len(rows))
    unsent &= enough(rows, site.min_group, unsent)
    reservoir.logs = np.where(unsent, FOCUS * np.log((1 - right).clip(1e-12)), -np.inf)
    missed = unsent & (chances.argmax(axis=1) != rows.y)
    return reservoir.standing(missed, model.wrong(reservoir.steering))
