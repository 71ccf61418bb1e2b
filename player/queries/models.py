"""The models that a site holds, and its half of the paper's tests of them."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Floats
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.fitting.metrics import metric_terms
from copac.common.models.model import Blend, Model, Vote, checked, checked_rates, model_from_wire
from copac.player.finish.choice import fit_own
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import OWN, Site, given
from copac.player.privacy.releases import SiteFigure, Sum


@dataclass(frozen=True)
class AloneParameters:
    """How many steering rows, the validation rows, a simulated site draws to learn alone."""

    training_per_steering_row: int = 4
    fewest_steering_rows: int = 50


PARAMS = AloneParameters()
EXACT_ONLY = "an exact test was asked for under noise"


@handles(pb.SetModel, on=Site)
def set_model(site: Site, post: pb.SetModel) -> None:
    if post.HasField("recipe"):
        site.models[post.model] = from_recipe(site, post.recipe)
    elif post.HasField("voters"):
        site.models[post.model] = from_voters(site, post.voters)
    else:
        site.models[post.model] = model_from_wire(post.parameters, site.schema)


def from_recipe(site: Site, recipe: pb.Recipe) -> Blend:
    """Builds a blend of models that the site holds."""
    members = [site.model(number) for number in recipe.models]
    bias = checked(recipe.bias, site.schema.outputs)
    rates = checked_rates(recipe.rates, site.schema)
    blend = Blend(members, checked(recipe.weights, len(members)), bias, rates)
    require(blend.depth <= limits.VOTE_DEPTH, "a blend is out of place")
    return blend


def from_voters(site: Site, voters: pb.Voters) -> Vote:
    """Builds a vote of models that the site holds, after the members of an earlier vote if any."""
    members = [site.model(number) for number in voters.models]
    weights = list(checked(voters.weights, len(members)))
    earlier = site.models.get(voters.base) if voters.base else None
    if isinstance(earlier, Vote):
        members = [*earlier.members, *members]
        weights = [*earlier.weights, *weights]
    vote = Vote(members, weights)
    require(site.schema.classes and vote.depth <= limits.VOTE_DEPTH, "a vote is out of place")
    return vote


@handles(pb.LearnAlone, on=Site)
def learn_alone(site: Site, post: pb.LearnAlone) -> None:
    # Any noised sum could then be about a model that one row can change altogether.
    is_simulated = not site.context.source.rows
    require(site.exact_figures or is_simulated, "a site's own model was asked for under noise")
    count = given(post, "rows")
    training = site.training.sample(count)
    if site.kind != "network":  # only a network needs steering rows, to stop by
        steering = training[:0]
    elif count:
        wanted = max(PARAMS.fewest_steering_rows, count // PARAMS.training_per_steering_row)
        steering = site.steering.sample(wanted)
    else:
        steering = site.steering.sample(count)
    site.models[OWN] = fit_own(site, training, steering)


@handles(pb.Metrics, on=Site)
def metrics(site: Site, post: pb.Metrics) -> Sum:
    rows = site.steering.sample(given(post, "rows") or site.certifier.fewest_rows())

    @cache  # votes overlap, and each voter need predict only once
    def predict(model: Model) -> Array:
        return model.predict(rows)

    def scores(model: Model) -> Floats:
        return model.scores(rows, predict) if isinstance(model, Vote) else model.scores(rows)

    return metrics_sum(site, rows, [scores(site.model(number)) for number in post.models], post)


def metrics_sum(
    site: Site, rows: Rows, scores: list[Floats], post: pb.Metrics | pb.TrialMetrics
) -> Sum:
    """Gives each row's count, loss and error, under each of some models' scores in turn."""
    max_loss = post.max_loss if post.HasField("max_loss") else np.inf
    terms = [metric_terms(rows, site.family, model_scores, max_loss) for model_scores in scores]
    no_terms = np.empty((len(rows), 0))  # in case no model is named
    return Sum(rows, np.hstack([no_terms, *terms]), by_subject=True)


@handles(pb.WorthTesting, on=Site)
def worth_testing(site: Site, post: pb.WorthTesting) -> SiteFigure:
    require(site.exact_figures, EXACT_ONLY)
    return SiteFigure(pb.Verdict(passed=site.certifier.worth_testing(site.model(post.model))))


@handles(pb.Test, on=Site)
def test(site: Site, post: pb.Test) -> SiteFigure:
    require(site.exact_figures, EXACT_ONLY)
    return SiteFigure(pb.Verdict(passed=site.certifier.test(site.model(post.model))))


@handles(pb.CountErrors, on=Site)
def count_errors(site: Site, post: pb.CountErrors) -> Sum:
    require(site.schema.classes, "a quantity has no errors to count")
    model = site.model(post.model)
    site.certifier.start_noised_test(model, post.last)
    rows = site.certifier.rows_to_count()
    wrong = model.wrong(rows)
    return Sum(rows, np.column_stack([wrong, ~wrong]).astype(float))
