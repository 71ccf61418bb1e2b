"""The models that a site holds, and its half of BHR's tests of them."""

from functools import cache

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Floats
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.fitting.metrics import metric_terms
from copac.common.models.model import Blend, Model, Vote, checked, model_from_wire
from copac.player.finish.choice import fit_own
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import OWN, Site, given
from copac.player.privacy.releases import SiteFigure, Sum


@handles(pb.SetModel, on=Site)
def set_model(site: Site, post: pb.SetModel) -> None:
    if post.HasField("recipe"):
        site.models[post.model] = from_recipe(site, post.recipe)
        return
    if not post.HasField("voters"):
        site.models[post.model] = model_from_wire(post.parameters, site.schema)
        return
    members = [*map(site.model, post.voters.models)]
    weights = [*checked(post.voters.weights, len(members))]
    if isinstance(base := site.models.get(post.voters.base) if post.voters.base else None, Vote):
        members, weights = [*base.members, *members], [*base.weights, *weights]
    site.models[post.model] = vote = Vote(members, weights)
    require(site.schema.classes and vote.depth <= limits.VOTE_DEPTH, "a vote is out of place")


def from_recipe(site: Site, recipe: pb.Recipe) -> Blend:
    members, bias = [*map(site.model, recipe.models)], checked(recipe.bias, site.schema.outputs)
    blend = Blend(members, checked(recipe.weights, len(members)), bias)
    require(blend.depth <= limits.VOTE_DEPTH, "a blend is out of place")
    return blend


@handles(pb.LearnAlone, on=Site)
def learn_alone(site: Site, post: pb.LearnAlone) -> None:
    training = site.training.sample(count := given(post, "rows"))
    steering = training[:0]  # a linear model needs none
    if site.kind != "linear":
        steering = site.steering.sample(count and max(50, count // 4))
    site.models[OWN] = fit_own(site, training, steering, training)[0]


@handles(pb.Metrics, on=Site)
def metrics(site: Site, post: pb.Metrics) -> Sum:
    rows = site.steering.sample(given(post, "rows") or site.certifier.fewest_rows())

    @cache  # votes overlap, and each voter need predict only once
    def predict(model: Model) -> Array:
        return model.predict(rows)

    def scores(model: Model) -> Floats:
        return model.scores(rows, predict) if isinstance(model, Vote) else model.scores(rows)

    return steering_sum(site, rows, [scores(site.model(number)) for number in post.models], post)


def steering_sum(
    site: Site, rows: Rows, scores: list[Floats], post: pb.Metrics | pb.TrialMetrics
) -> Sum:
    most = post.max_loss if post.HasField("max_loss") else np.inf
    terms = (metric_terms(rows, site.family, each, most) for each in scores)
    return Sum(rows, np.hstack([np.empty((len(rows), 0)), *terms]), by_subject=True)


@handles(pb.WorthTesting, on=Site)
def worth_testing(site: Site, post: pb.WorthTesting) -> SiteFigure:
    return SiteFigure(pb.Verdict(passed=site.certifier.worth_testing(site.model(post.model))))


@handles(pb.Test, on=Site)
def test(site: Site, post: pb.Test) -> SiteFigure:
    return SiteFigure(pb.Verdict(passed=site.certifier.test(site.model(post.model))))
