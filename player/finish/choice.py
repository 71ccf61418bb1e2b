"""A site's choice of model: the shared one, moved as far as the site's own rows support."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from copac.common.arrays import random_source
from copac.common.data.rows import Rows
from copac.common.fitting.linear import constant_linear
from copac.common.fitting.local import fit
from copac.common.fitting.network import fit_network
from copac.common.models.model import Forest, Model
from copac.player.finish import tuning
from copac.player.finish.site_boosting import boost_on
from copac.player.finish.tuning import counted_rows, is_clearly_better, tune
from copac.player.jobs.site import Site

SINGLE_TREES = ("stump", "tree")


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
    if not delivered:
        own = fit_own(site, training, steering)
        return Choice(own, "own", own)

    rows = Rows.concat([training, steering])
    tuned, evidence = tune(shared, rows, family, slopes=site.kind in ("auto", "linear"))
    if site.kind in ("network", *SINGLE_TREES):  # added trees would make it another kind of model
        own = fit_own(site, training, steering)
        if is_clearly_better(own, tuned, steering, family):
            return Choice(own, "own", own)
        return Choice(tuned, "shared" if tuned is shared else "tuned", own)

    # A site that the shared model misleads does better to start from nothing.
    fresh, fresh_evidence = fresh_start(site, rows)
    starts_afresh = fresh_evidence > evidence + math.log(tuning.PARAMS.prior_odds)
    model = fresh if starts_afresh else tuned
    if site.kind != "linear":
        random = random_source(site.settings.seed, "tuning", site.context.name)
        model = boost_on(model, counted_rows(rows), family, random)
    if starts_afresh:
        return Choice(model, "own")
    return Choice(model, "shared" if model is shared else "tuned")


def fresh_start(site: Site, rows: Rows) -> tuple[Model, float]:
    """Returns a linear model of these rows alone, or for trees a constant, and its log evidence."""
    blank: Model = Forest(site.family.constant)
    if site.kind == "linear":
        blank = constant_linear(site.schema, site.family)
    return tune(blank, rows, site.family, odds=0, slopes=site.kind != "trees")


def fit_own(site: Site, training: Rows, steering: Rows, quickly: bool = False) -> Model:
    """Returns the site's best model alone. For a comparison it may be fitted `quickly`."""
    family = site.family
    random = random_source(site.settings.seed, "own", site.context.name)
    if site.kind in SINGLE_TREES:
        return fit(site.kind, training, noise=family.noise)
    if site.kind == "network":
        return fit_network(training, steering, family, random)
    rows = Rows.concat([training, steering])
    start, _ = fresh_start(site, rows)
    if site.kind == "linear":
        return start
    return boost_on(start, counted_rows(rows), family, random, site.settings.steps, quickly)
