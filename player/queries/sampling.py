"""The site's half of the learners that send rows: its reservoir, its draws, and judging a model."""

import math

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError, require
from copac.common.fitting.local import digest, fit_request
from copac.common.models.model import Forest, Model
from copac.common.protocol.added_trees import add_trees
from copac.common.settings.jobs import ROW_MODELS
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import Site
from copac.player.privacy.releases import RowSample, SiteFigure
from copac.player.privacy.small_groups import at_least, enough

FOCUS = 2  # a row's weight is its loss to this power, so easy rows weigh little
LEAST_CHANCE = 1e-12  # that a model is taken to give a class, which bounds a row's loss
BAND_CLAIM = 0.05  # on the next draw, of a row in the band; one that changed sides has 1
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
        self.sides: Mask | None = None  # of the boundary that the band was last drawn around
        self._guessed: tuple[Model | None, Array] = None, np.empty(0)

    def guesses(self, model: Model) -> Array:
        """The model's classes for the reservoir's rows."""
        if self._guessed[0] is not model:
            self._guessed = model, model.predict(self.training)
        return self._guessed[1]

    def unsent(self) -> Mask:
        """Marks the rows that could still be sent, unless they are too few to describe."""
        unsent = self.allowance.unsent(self.site.training, len(self.training))
        return unsent & enough(self.training, self.site.min_group, unsent)

    def standing(self, training: Mask, steering: Mask, units: float | None = None) -> SiteFigure:
        """Reports a model's errors, given the rows that it gets wrong, and the total weight."""
        standing = pb.Standing(
            rows=len(self.logs),
            weight=self.unit * (np.exp(self.logs).sum() if units is None else units),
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
    require(post.kind in ROW_MODELS and 0 <= post.noise < 0.5, "a fit of an unknown kind")
    require(max(post.picks, default=-1) < len(site.pool), "a fit names an unknown row")
    require(len(post.weights) in (0, len(post.picks)), "a fit's weights do not match its rows")
    require(all(0 < weight < math.inf for weight in post.weights), "a wrong weight")
    start = forest(site, post.extends) if post.HasField("extends") else None
    site.models[post.model] = model = fit_request(post, site.pool, start)
    return SiteFigure(pb.Digest(sha256=digest(model)))


@handles(pb.AddTrees, on=Site)
def extend_forest(site: Site, post: pb.AddTrees) -> None:
    site.models[post.model] = add_trees(forest(site, post.start), post, site.schema)


def forest(site: Site, number: int) -> Forest:
    if not isinstance(model := site.model(number), Forest):
        raise MalformedError("trees are added to a model that is no forest")
    return model


@handles(pb.Judge, on=Reservoir)
def judge(reservoir: Reservoir, post: pb.Judge) -> SiteFigure:
    rows, unsent = reservoir.training, reservoir.unsent()
    chances = (model := reservoir.site.model(post.model)).proba(rows)
    right = chances[np.arange(len(rows)), rows.y].clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
    losses = np.log(right) / math.log(LEAST_CHANCE)  # at most 1
    reservoir.logs = np.where(unsent, FOCUS * np.log(losses), -np.inf)
    missed = unsent & (chances.argmax(axis=1) != rows.y)
    return reservoir.standing(missed, model.wrong(reservoir.steering))


@handles(pb.Narrow, on=Reservoir)
def narrow(reservoir: Reservoir, post: pb.Narrow) -> SiteFigure:
    """Weighs the band's rows alike. A site claims more draws the more its boundary has moved."""
    require(0 <= post.band <= 1 and reservoir.site.schema.outputs == 1, "a band is out of place")
    rows, model = reservoir.training, reservoir.site.model(post.model)
    scores, unsent = model.scores(rows)[:, 0], np.flatnonzero(reservoir.unsent())
    nearest, width = unsent[np.abs(scores[unsent]).argsort(kind="stable")], post.band * len(rows)
    reservoir.logs = np.full(len(rows), -np.inf)
    # Weights fall off steeply beyond the band, so a draw that outnumbers it takes the next rows.
    reservoir.logs[nearest] = np.minimum(width - np.arange(len(nearest)), 0)
    before, reservoir.sides = reservoir.sides, scores > 0
    changed = 0 if before is None else np.count_nonzero(before != reservoir.sides)
    claim = changed + BAND_CLAIM * max(width, 1) if len(unsent) else 0
    return reservoir.standing(reservoir.sides != rows.y, model.wrong(reservoir.steering), claim)
