"""A site's last word: the shared model, moved as far as the site's own rows warrant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from copac.common.arrays import random_source
from copac.common.data.rows import Rows
from copac.common.fitting.booster import Booster
from copac.common.fitting.boosting import Boosting
from copac.common.fitting.linear import constant_linear, worth_a_linear_fit
from copac.common.fitting.local import fit
from copac.common.fitting.metrics import measure
from copac.common.fitting.network import fit_network
from copac.common.models.model import Forest, Linear, Model
from copac.player.finish.tuning import MIN_EVIDENCE, ODDS, mix, tune, warranted
from copac.player.jobs.site import Site

ALONE = Boosting(trees=100, leaves=40, learning_rate=0.3, patience=12)
# The log Bayes factor that a noised job needs to put a site's exact model in its file, and more for
# the root of that model's mistakes: they are what it could give away, and what chance could hide.
UNNOISED_EVIDENCE, FOR_MISTAKES = 4.0, 1.8


@dataclass(frozen=True)
class Choice:
    model: Model
    name: str  # "shared", "tuned" or "own"
    own: Model | None = None


def choose(site: Site, delivered: Sequence[Model], steering: Rows, freely: bool) -> Choice:
    """Picks among the delivered models; and if it may choose `freely`, tunes its pick."""
    loss, single = site.family, site.kind in ("stump", "tree")
    # Where no model arrived and none may be chosen, all sites fall back on the same constant.
    shared = delivered[0] if delivered else Forest(loss.constant)
    for other in delivered[1:]:
        shared = other if warranted(shared, other, steering, loss, whole=True) else shared
    if not freely:
        return Choice(shared, "shared")
    training, exact = site.training.take(), site.settings.privacy == "exact"
    rows = Rows.concat([training, steering])
    own, own_nats = fit_own(site, training, steering, rows)
    best, nats = tune(shared, rows, loss, slopes=site.kind in ("auto", "linear"))
    if not delivered or own_nats + math.log(ODDS) < nats:
        return Choice(own, "own", own)
    rival, least = own, MIN_EVIDENCE
    if isinstance(own, Linear):  # which has seen the steering rows, and tells little of any row
        rival = tune(constant_linear(site.schema, loss), training, loss, 0)[0]
    elif not exact:
        found = measure(steering, loss, own.scores(steering))
        least = UNNOISED_EVIDENCE + FOR_MISTAKES * math.sqrt(found.rows * found.error)
    best = mix(best, own, warranted(best, rival, steering, loss, least, single), loss)
    return Choice(best, "shared" if best is shared else "own" if best is own else "tuned", own)


def fit_own(site: Site, training: Rows, steering: Rows, rows: Rows) -> tuple[Model, float]:
    """The site's best model alone, and the −log evidence of a linear one fitted to `rows`."""
    loss, line, nats = site.family, None, math.inf
    if site.kind == "linear" or worth_a_linear_fit(site.schema, len(rows)):
        line, nats = tune(constant_linear(site.schema, loss), rows, loss, odds=0)
    if line and site.kind == "linear":
        return line, nats
    if site.kind in ("stump", "tree"):
        return fit(site.kind, training, noise=loss.noise), nats
    random = random_source(site.settings.seed, "own", site.context.name)
    if site.kind == "network":
        return fit_network(training, steering, loss, random), nats
    start, _ = tune(Forest(loss.constant), training, loss, odds=0, slopes=False)
    assert isinstance(start, Forest)
    min_leaf, trees = min(10, max(2, len(training) // 20)), site.settings.steps or ALONE.trees
    params = replace(ALONE, min_leaf=min_leaf, trees=trees)
    booster = Booster(training, steering, loss, params, random, start)
    return booster.fit(line if site.kind == "auto" else None), nats
