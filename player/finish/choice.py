"""A site's choice of model: the shared one, moved as far as the site's own rows support."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.common import pb
from copac.common.arrays import random_source
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.families.family import Family
from copac.common.fitting.linear import constant_linear
from copac.common.fitting.local import fit
from copac.common.fitting.network import fit_network
from copac.common.models.model import Forest, Model, blend
from copac.player.finish import tuning
from copac.player.finish.site_boosting import boost_on
from copac.player.finish.tuning import (
    Fitted,
    counted_rows,
    effective_events,
    is_clearly_better,
    tune,
)
from copac.player.jobs.site import Site

SINGLE_TREES = ("stump", "tree")


@dataclass(frozen=True)
class ChoiceParameters:
    # With more subjects, averaging gains too little to pay for a second forest in the model.
    most_averaging_subjects: int = 2000
    own_row_worth: float = 5.0  # in rows that the shared model saw through noise


PARAMS = ChoiceParameters()


@dataclass(frozen=True)
class Choice:
    model: Model
    name: str  # "shared", "tuned" or "own"
    own: Model | None = None  # the best that it can do alone, if the choice took fitting that


def choose(site: Site, delivered: Sequence[Model], steering: Rows, post: pb.Finish) -> Choice:
    """Picks among the delivered models; and if the post lets it choose, tunes its pick.

    The steering rows are the site's validation rows.
    """
    require(0 <= post.noised_share <= 1, "a share of the rows is not between 0 and 1")
    family = site.family
    # Where no model arrived and none may be chosen, all sites fall back on the same constant.
    shared = delivered[0] if delivered else Forest(family.constant)
    for other in delivered[1:]:
        if is_clearly_better(other, shared, steering, family):
            shared = other
    if not post.choose:
        return Choice(shared, "shared")

    training = site.training.take()
    if not delivered:
        own = fit_own(site, training, steering)
        return Choice(own, "own", own)

    rows = Rows.concat([training, steering])
    if site.kind in ("network", *SINGLE_TREES):  # added trees would make it another kind of model
        tuned = tune(shared, rows, family, slopes=False).model
        own = fit_own(site, training, steering)
        if is_clearly_better(own, tuned, steering, family):
            return Choice(own, "own", own)
        return Choice(tuned, "shared" if tuned is shared else "tuned", own)
    return weigh_against_own(site, shared, rows, post.noised_share)


def weigh_against_own(site: Site, shared: Model, rows: Rows, noised_share: float) -> Choice:
    """Tunes the shared model, and sets it beside the one that the site learns alone.

    A site that the shared model misleads keeps its own. Otherwise a small site averages the two if
    the shared one saw its rows only through noise.
    """
    tuned = go_on_from(site, shared, rows)
    own = start_afresh(site, rows, quickly=True)
    if own.evidence > tuned.evidence + math.log(tuning.PARAMS.prior_odds):
        model = start_afresh(site, rows).model
        return Choice(model, "own", model)
    model = tuned.model
    if noised_share and 0 < rows.count <= PARAMS.most_averaging_subjects:
        weight = own_weight(site.family, rows, noised_share)
        model = blend([model, own.model], [1 - weight, weight], np.zeros_like(site.family.constant))
    return Choice(model, "shared" if model is shared else "tuned", own.model)


def own_weight(family: Family, rows: Rows, noised_share: float) -> float:
    """Returns the weight of a site's own model, which grows with its share of the rows.

    It is small at a site with few events, whose own scores may be far out by chance.
    """
    events = effective_events(counted_rows(rows), family)
    odds = PARAMS.own_row_worth * noised_share * events / (events + tuning.PARAMS.few_events)
    return odds / (1 + odds)


def go_on_from(site: Site, shared: Model, rows: Rows) -> Fitted:
    """Returns the shared model with a linear correction and more trees, where those pay."""
    tuned = tune(shared, rows, site.family, slopes=site.kind != "trees")
    if site.kind == "linear":
        return tuned
    random = random_source(site.settings.seed, "tuning", site.context.name)
    return boost_on(tuned, counted_rows(rows), site.family, random)


def start_afresh(site: Site, rows: Rows, quickly: bool = False) -> Fitted:
    """Returns a linear model of these rows alone, with trees on top where those pay.

    A small site averages it with trees that start from a constant. With few rows, a linear model
    can fit them so closely that it leaves the trees nothing to learn.
    """
    family = site.family
    if site.kind == "linear":
        return tune(constant_linear(site.schema, family), rows, family, odds=0)
    random = random_source(site.settings.seed, "own", site.context.name)

    def boosted(slopes: bool) -> Fitted:
        start = tune(Forest(family.constant), rows, family, odds=0, slopes=slopes)
        return boost_on(start, counted_rows(rows), family, random, site.settings.steps, quickly)

    if site.kind == "trees" or rows.count > PARAMS.most_averaging_subjects:
        return boosted(slopes=site.kind != "trees")
    both = boosted(slopes=True), boosted(slopes=False)
    if isinstance(both[1].model, Forest) and not both[1].model.trees:
        return both[0]  # a constant would only flatten it
    mean = blend([each.model for each in both], [0.5, 0.5], np.zeros_like(family.constant))
    return Fitted(mean, sum(each.evidence for each in both) / 2)


def fit_own(site: Site, training: Rows, steering: Rows, quickly: bool = False) -> Model:
    """Returns the site's best model alone. For a comparison it may be fitted `quickly`."""
    if site.kind in SINGLE_TREES:
        return fit(site.kind, training, noise=site.family.noise)
    if site.kind == "network":
        random = random_source(site.settings.seed, "own", site.context.name)
        return fit_network(training, steering, site.family, random)
    return start_afresh(site, Rows.concat([training, steering]), quickly).model
