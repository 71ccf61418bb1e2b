"""A site's last word: the shared model, that model tuned on its rows, or its own.

Steering rows are few, so a model must win on them by more the less data stands behind it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from copac.common.arrays import Floats, random_source
from copac.common.data.rows import Rows
from copac.common.fitting.booster import Booster
from copac.common.fitting.boosting import Boosting
from copac.common.fitting.linear import constant_linear, worth_a_linear_fit
from copac.common.fitting.local import fit
from copac.common.models.model import Forest, Model
from copac.player.finish.noised import NOISED_TREES, NoisedBooster
from copac.player.finish.tuning import tune
from copac.player.jobs.site import Site
from copac.player.privacy.keystream import Chance

SHARED_MARGIN, TUNED_MARGIN, OWN_MARGIN = 0.5, 1.0, 2.0  # in standard errors
# One site's trees gain no variety from other sites' rows, and do best with every column.
ALONE = Boosting(trees=100, leaves=40, every_column=True, learning_rate=0.3, patience=20)
FURTHER = replace(ALONE, blind_trees=0, learning_rate=0.15, patience=12, slack=0)


@dataclass(frozen=True)
class Choice:
    model: Model
    name: str  # "shared", "tuned" or "own"
    own: Model | None = None


def choose(site: Site, delivered: Sequence[Model], steering: Rows, freely: bool) -> Choice:
    """Picks among the delivered models; and if it may choose `freely`, among the site's too."""
    loss = site.loss

    @cache
    def faults(model: Model) -> Floats:
        """Each steering row's squared residual, which tells models apart sooner, and its error."""
        scores = model.scores(steering)
        squares = np.square(loss.residuals(steering.y, scores)).sum(axis=1)
        return np.array([squares, loss.errors(steering.y, scores)])

    def winner(holder: Model, rival: Model, margin: float) -> Model:
        squares, errors = faults(holder) - faults(rival)
        return rival if lead(squares) > margin and lead(errors) >= 0 else holder

    # Where no model arrived and none may be chosen, all sites fall back on the same constant.
    shared = delivered[0] if delivered else Forest(loss.constant)
    for other in delivered[1:]:
        shared = winner(shared, other, SHARED_MARGIN)
    if not freely:
        return Choice(shared, "shared")
    training = site.training.take()
    rows = Rows.concat([training, steering])
    own, own_nats = fit_own(site, training, steering, rows)
    best, nats = tune(shared, rows, loss)
    if not delivered or own_nats < nats:
        return Choice(own, "own", own)
    if isinstance(best, Forest) and site.kind not in ("stump", "tree"):
        further = booster(site, training, steering, best, FURTHER, site.context.chance()).fit()
        best = winner(best, further, TUNED_MARGIN)
    best = winner(best, own, OWN_MARGIN) if isinstance(own, Forest) else best
    return Choice(best, "shared" if best is shared else "own" if best is own else "tuned", own)


def fit_own(site: Site, training: Rows, steering: Rows, rows: Rows) -> tuple[Model, float]:
    """The site's best model alone, and the −log evidence of a linear one fitted to `rows`."""
    line, nats = None, math.inf
    if site.kind == "linear" or worth_a_linear_fit(site.schema, len(rows)):
        line, nats = tune(constant_linear(site.schema, site.loss), rows, site.loss, least=0)
    if line and site.kind == "linear":
        return line, nats
    if site.kind in ("stump", "tree"):
        return fit(site.kind, training, noise=site.loss.noise), nats
    start, _ = tune(Forest(site.loss.constant), training, site.loss, least=0)
    rival = line if site.kind == "auto" else None
    return booster(site, training, steering, start, ALONE).fit(rival), nats


def booster(
    site: Site,
    training: Rows,
    steering: Rows,
    start: Model,
    params: Boosting,
    chance: Chance | None = None,
) -> Booster:
    assert isinstance(start, Forest)
    min_leaf, trees = min(10, max(2, len(training) // 20)), site.settings.steps or params.trees
    params = replace(params, min_leaf=min_leaf, trees=trees)
    random = random_source(site.settings.seed, "own", site.context.name)
    if chance:
        params = replace(params, min_leaf=site.min_leaf, trees=min(trees, NOISED_TREES))
        return NoisedBooster(chance, training, steering, site.loss, params, random, start)
    return Booster(training, steering, site.loss, params, random, start)


def lead(gains: Floats) -> float:
    """The sum of the rows' gains, in standard errors."""
    return float(gains.sum() / (np.sqrt((gains**2).sum()) or 1))
