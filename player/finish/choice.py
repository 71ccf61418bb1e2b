"""A site's choice of model: the shared one, moved as far as the site's own rows support."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from copac.common.arrays import random_source
from copac.common.data.rows import Rows
from copac.common.fitting.booster import Booster
from copac.common.fitting.boosting import Boosting
from copac.common.fitting.linear import constant_linear, worth_a_linear_fit
from copac.common.fitting.local import fit
from copac.common.fitting.network import fit_network
from copac.common.models.model import Forest, Model
from copac.player.finish import tuning
from copac.player.finish.site_boosting import boost_on
from copac.player.finish.tuning import counted_rows, is_clearly_better, tune
from copac.player.jobs.site import Site

SINGLE_TREES = ("stump", "tree")


@dataclass(frozen=True)
class ChoiceParams:
    # A leaf of the site's own trees has one in so many of its rows, within the two limits.
    rows_per_leaf_row: int = 20
    smallest_min_leaf: int = 2
    largest_min_leaf: int = 10


PARAMS = ChoiceParams()
OWN_BOOSTING = Boosting(trees=100, leaves=40, learning_rate=0.3, patience=12)


@dataclass(frozen=True)
class Choice:
    model: Model
    name: str  # "shared", "tuned" or "own"
    own: Model | None = None  # the best that it can do alone, if the choice took fitting that


def choose(site: Site, delivered: Sequence[Model], steering: Rows, freely: bool) -> Choice:
    """Picks among the delivered models; and if it may choose `freely`, tunes its pick.

    The steering rows are the site's validation rows.
    """
    family = site.family
    # Where no model arrived and none may be chosen, all sites fall back on the same constant.
    shared = delivered[0] if delivered else Forest(family.constant)
    for other in delivered[1:]:
        if is_clearly_better(other, shared, steering, family):
            shared = other
    if not freely:
        return Choice(shared, "shared")

    training = site.training.take()
    rows = Rows.concat([training, steering])
    if not delivered:
        own, _ = fit_own(site, training, steering, rows)
        return Choice(own, "own", own)

    tuned, evidence = tune(shared, rows, family, slopes=site.kind in ("auto", "linear"))
    if site.kind in ("network", *SINGLE_TREES):  # added trees would make it another kind of model
        own, _ = fit_own(site, training, steering, rows)
        if is_clearly_better(own, tuned, steering, family):
            return Choice(own, "own", own)
        return Choice(tuned, "shared" if tuned is shared else "tuned", own)

    # A site that the shared model misleads does better to start from nothing.
    has_slopes = site.kind != "trees"
    fresh, fresh_evidence = tune(blank(site), rows, family, odds=0, slopes=has_slopes)
    starts_afresh = fresh_evidence > evidence + math.log(tuning.PARAMS.prior_odds)
    model = fresh if starts_afresh else tuned
    if site.kind != "linear":
        random = random_source(site.settings.seed, "tuning", site.context.name)
        model = boost_on(model, counted_rows(rows), family, random)
    if starts_afresh:
        return Choice(model, "own")
    return Choice(model, "shared" if model is shared else "tuned")


def blank(site: Site) -> Model:
    """Returns a model that knows no feature, of the kind that the job fits."""
    if site.kind == "linear":
        return constant_linear(site.schema, site.family)
    return Forest(site.family.constant)


def fit_own(site: Site, training: Rows, steering: Rows, rows: Rows) -> tuple[Model, float]:
    """Returns the site's best model alone, and the log evidence of a linear one on `rows`."""
    family = site.family
    linear = None
    evidence = -math.inf
    if site.kind == "linear" or worth_a_linear_fit(site.schema, len(rows)):
        linear, evidence = tune(constant_linear(site.schema, family), rows, family, odds=0)
    if linear and site.kind == "linear":
        return linear, evidence
    if site.kind in SINGLE_TREES:
        return fit(site.kind, training, noise=family.noise), evidence
    random = random_source(site.settings.seed, "own", site.context.name)
    if site.kind == "network":
        return fit_network(training, steering, family, random), evidence
    start, _ = tune(Forest(family.constant), training, family, odds=0, slopes=False)
    assert isinstance(start, Forest)
    min_leaf = max(PARAMS.smallest_min_leaf, len(training) // PARAMS.rows_per_leaf_row)
    params = replace(
        OWN_BOOSTING,
        min_leaf=min(min_leaf, PARAMS.largest_min_leaf),
        trees=site.settings.steps or OWN_BOOSTING.trees,
    )
    booster = Booster(training, steering, family, params, random, start)
    return booster.fit(linear if site.kind == "auto" else None), evidence
