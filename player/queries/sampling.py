"""The site's half of the learners that send rows: its reservoir, its draws, and judging a model."""

import math
from dataclasses import dataclass

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError, require
from copac.common.fitting.local import digest, fit_request
from copac.common.models.model import Forest, Model
from copac.common.protocol.added_trees import add_trees
from copac.common.settings.train import ROW_MODELS
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import Site
from copac.player.privacy.releases import RowSample, SiteFigure
from copac.player.privacy.small_groups import at_least, enough

MOST_DRAWS = 2**24  # in one query


@dataclass(frozen=True)
class HardRowWeights:
    loss_power: int = 2  # a row's weight is its loss to this power, so easy rows weigh little
    least_probability: float = 1e-12  # that a model is taken to give a class: it bounds the loss
    # What a band's row adds to its site's odds in the next draw; one that changed sides adds 1.
    band_row_weight: float = 0.05


PARAMS = HardRowWeights()


@handles(pb.Reserve, on=Site)
class Reservoir:
    """The weighted rows that one run of a learner draws from, and the weak models' votes."""

    def __init__(self, site: Site, post: pb.Reserve) -> None:
        require(0 <= post.weight <= 1 and site.schema.classes, "a reservoir is out of place")
        require(site.exact_figures, "a reservoir was asked for under noise")
        self.site = site
        self.allowance = site.context.allowance
        self.training = at_least(site.training, post.training, site.min_group)
        self.steering = at_least(site.steering, post.steering, site.min_group)
        # A row weighs `first_weight` times the exponential of its log weight.
        self.first_weight = post.weight / max(len(self.training), 1)
        self.log_weights: Floats = np.zeros(len(self.training))
        classes = len(site.schema.classes)
        self.training_votes = np.zeros((classes, len(self.training)))
        self.steering_votes = np.zeros((classes, len(self.steering)))
        self.sides: Mask | None = None  # of the boundary that the band was last drawn around
        self._predicted_by: Model | None = None
        self._predictions: Array = np.empty(0)

    def predictions(self, model: Model) -> Array:
        """Returns a model's classes for the reservoir's rows. The last model's are remembered."""
        if model is not self._predicted_by:
            self._predictions = model.predict(self.training)
            self._predicted_by = model
        return self._predictions

    def unsent(self) -> Mask:
        """Marks the rows that could still be sent; none, if they are too few to describe."""
        unsent = self.allowance.unsent(self.site.training, len(self.training))
        if enough(self.training, self.site.min_group, unsent):
            return unsent
        return np.zeros_like(unsent)

    def status(
        self, training_wrong: Mask, steering_wrong: Mask, weight: float | None = None
    ) -> SiteFigure:
        """Reports a model's errors, given the rows that it gets wrong, and the reservoir's weight.

        A `weight`, in units of a row's first weight, is reported in place of the rows' total.
        """
        if weight is None:
            weight = np.exp(self.log_weights).sum()
        status = pb.ReservoirStatus(
            rows=len(self.training),
            weight=self.first_weight * weight,
            reservoir_error=training_wrong.mean() if len(training_wrong) else None,
            steering_error=steering_wrong.mean() if len(steering_wrong) else None,
        )
        return SiteFigure(status)


@handles(pb.Measure, on=Reservoir)
def measure(reservoir: Reservoir, post: pb.Measure) -> SiteFigure:
    no_rows = np.empty(0, bool)
    return reservoir.status(no_rows, no_rows)


@handles(pb.DrawNext, on=Reservoir)
def draw_next(reservoir: Reservoir, post: pb.DrawNext) -> RowSample:
    require(post.count <= MOST_DRAWS, "too many draws")
    split = reservoir.site.training
    unsent = reservoir.allowance.unsent(split, split.count(split.used + post.count))
    return RowSample(split, np.flatnonzero(unsent)[: post.count])


@handles(pb.DrawWeighted, on=Reservoir)
def draw_weighted(reservoir: Reservoir, post: pb.DrawWeighted) -> RowSample:
    require(post.count <= MOST_DRAWS, "too many draws")
    site = reservoir.site
    log_weights = reservoir.log_weights
    allowed = reservoir.allowance.may_share(site.training, len(log_weights))
    places = np.flatnonzero(allowed & (log_weights > -np.inf))
    if len(places):
        weights = np.exp(log_weights[places] - log_weights[places].max())
        places = site.random.choice(places, post.count, p=weights / weights.sum())
    return RowSample(site.training, places)


@handles(pb.DrawUnsent, on=Reservoir)
def draw_unsent(reservoir: Reservoir, post: pb.DrawUnsent) -> RowSample:
    site = reservoir.site
    places = np.flatnonzero(reservoir.allowance.unsent(site.training, len(reservoir.training)))
    # The largest of log weight plus Gumbel noise are a draw by weight without replacement.
    keys = reservoir.log_weights[places] + site.random.gumbel(size=len(places))
    return RowSample(site.training, places[np.argsort(-keys)[: post.count]])


@handles(pb.Fit, on=Site)
def fit(site: Site, post: pb.Fit) -> SiteFigure:
    """Fits a model to rows that the site is shown, and gives its digest to be compared."""
    require(post.start <= len(site.pool), "some rows were never shown")
    site.pool = Rows.concat([site.pool[: post.start], Rows.from_wire(post.fresh, site.schema)])
    require(post.kind in ROW_MODELS and 0 <= post.noise < 0.5, "a fit of an unknown kind")
    require(max(post.picks, default=-1) < len(site.pool), "a fit names an unknown row")
    require(len(post.weights) in (0, len(post.picks)), "a fit's weights do not match its rows")
    require(all(0 < weight < math.inf for weight in post.weights), "a wrong weight")
    start = held_forest(site, post.extends) if post.HasField("extends") else None
    model = fit_request(post, site.pool, start)
    site.models[post.model] = model
    return SiteFigure(pb.Digest(sha256=digest(model)))


@handles(pb.AddTrees, on=Site)
def extend_forest(site: Site, post: pb.AddTrees) -> None:
    site.models[post.model] = add_trees(held_forest(site, post.start), post, site.schema)


def held_forest(site: Site, number: int) -> Forest:
    model = site.model(number)
    if not isinstance(model, Forest):
        raise MalformedError("trees are added to a model that is no forest")
    return model


@handles(pb.Judge, on=Reservoir)
def judge(reservoir: Reservoir, post: pb.Judge) -> SiteFigure:
    """Weighs each unsent row by its loss under a model, and reports that model's errors."""
    rows = reservoir.training
    unsent = reservoir.unsent()
    model = reservoir.site.model(post.model)
    probabilities = model.proba(rows)
    least = PARAMS.least_probability
    of_true_class = probabilities[np.arange(len(rows)), rows.y].clip(least, 1 - least)
    losses = np.log(of_true_class) / math.log(least)  # at most 1
    reservoir.log_weights = np.where(unsent, PARAMS.loss_power * np.log(losses), -np.inf)
    wrong = unsent & (probabilities.argmax(axis=1) != rows.y)
    return reservoir.status(wrong, model.wrong(reservoir.steering))


@handles(pb.Narrow, on=Reservoir)
def narrow(reservoir: Reservoir, post: pb.Narrow) -> SiteFigure:
    """Weighs alike the unsent rows nearest a model's boundary, and reports that model's errors.

    The site reports more weight, and so gets more draws, the more rows have changed sides.
    """
    require(0 <= post.band <= 1 and reservoir.site.schema.outputs == 1, "a band is out of place")
    rows = reservoir.training
    model = reservoir.site.model(post.model)
    scores = model.scores(rows)[:, 0]
    unsent = np.flatnonzero(reservoir.unsent())
    nearest_first = unsent[np.abs(scores[unsent]).argsort(kind="stable")]
    band_rows = post.band * len(rows)
    reservoir.log_weights = np.full(len(rows), -np.inf)
    # Weights fall off steeply beyond the band, so a draw that outnumbers it takes the next rows.
    reservoir.log_weights[nearest_first] = np.minimum(band_rows - np.arange(len(unsent)), 0)

    sides = scores > 0
    changed = 0 if reservoir.sides is None else np.count_nonzero(sides != reservoir.sides)
    reservoir.sides = sides
    weight = changed + PARAMS.band_row_weight * max(band_rows, 1) if len(unsent) else 0
    return reservoir.status(sides != rows.y, model.wrong(reservoir.steering), weight)
