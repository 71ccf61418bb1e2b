"""A site's last word: the shared model, that model tuned on its rows, or its own.

Steering rows are few, so a model must win by more the less data stands behind it.
"""

from functools import cache

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.fitting.boosting import Booster, Patience
from copac.common.losses.loss import Loss
from copac.common.models.model import Forest, Linear, Model, decide
from copac.common.stats import bounds
from copac.player.finish.own import add_trees, best_shift, fit_linear, fit_own
from copac.player.jobs.site import Site

TUNED_MARGIN, OWN_MARGIN = 1.0, 2.0  # in standard errors
FEW = 30  # steering rows
TUNING_RATE = 0.15
TUNING_RIDGE = 50.0


class Earlier:
    """Shared models that the site held before its group learned anew."""

    def __init__(self, site: Site) -> None:
        self.models: list[Model] = []


def choose(site: Site) -> None:
    """Settles `site.model`, `site.chosen` and `site.own`."""
    shared, steering, noise = site.model, site.reservoir.steering.take(), site.options.noise
    site.own = own = site.own or fit_own(site)
    if shared is None:
        site.model, site.chosen = own, "own"
        return
    truth = steering.y[:, None] == np.arange(len(site.schema.classes))

    @cache
    def faults(model: Model) -> Floats:
        """Each steering row's squared error, which tells models apart sooner, and its mistake."""
        proba = model.proba(steering)
        squares = ((noise + (1 - 2 * noise) * proba - truth) ** 2).sum(axis=1)
        return np.array([squares, proba.argmax(axis=1) != steering.y])

    def beats(rival: Model, holder: Model, margin: float) -> bool:
        if rival is holder:
            return False
        squares, mistakes = faults(holder) - faults(rival)
        return lead(squares) > margin and lead(mistakes) >= 0

    for earlier in reversed(site.state(Earlier).models):
        if beats(earlier, shared, 0.5):
            shared = earlier
    best, tuned = tune(site, shared)
    for rival, margin in ((tuned, TUNED_MARGIN), (own, OWN_MARGIN)):
        if beats(rival, best, margin):
            best = rival
    if len(steering) < FEW and plainly_worse(site, best, own):
        best = own
    site.model = best
    site.chosen = "shared" if best is shared else "own" if best is own else "tuned"


def plainly_worse(site: Site, model: Model, own: Model) -> bool:
    """For steering rows too few to show a margin: training rows can only flatter `model`."""
    steering = site.reservoir.steering.take()
    wrong = model.wrong(Rows.concat([site.reservoir.training.take(), steering]))
    at_least = bounds.lower_bound(int(wrong.sum()), len(wrong), 0.05)
    return at_least > bounds.upper_bound(int(own.wrong(steering).sum()), len(steering), 0.2)


def tune(site: Site, shared: Model) -> tuple[Model, Model]:
    """The shared model shifted to the site's mix of classes, and that one trained further.

    Either is the shared model itself where there is nothing to be gained.
    """
    training, steering = site.reservoir.training.take(), site.reservoir.steering.take()
    rows, noise = Rows.concat([training, steering]), site.options.noise
    if isinstance(shared, Linear):
        weights = shared.weights.copy()
        weights[-1] += (shift := proven_shift(rows, noise, shared.scores(rows)))
        shifted = Linear(weights) if shift.any() else shared
        return shifted, fit_linear(training, noise, weights, TUNING_RIDGE)
    if isinstance(shared, Forest):
        booster = Booster(training, steering, shared, noise)
        booster.shift(shift := proven_shift(rows, noise, booster.scores))
        moved = booster.forest(len(shared.trees)) if shift.any() else shared
        if site.settings.model in ("stump", "tree"):  # boosting would make it another kind
            return moved, moved
        patience = Patience(booster.steering_loss(), wait=12)
        further = add_trees(site, booster, TUNING_RATE, patience)
        return moved, further if len(further.trees) > len(shared.trees) else moved
    return shared, shared


def proven_shift(rows: Rows, noise: float, scores: Floats) -> Floats:
    """Zero, unless a shift is significant. It has too few parameters to need held-out rows."""
    known = rows.y >= 0
    rows, scores = rows[known], scores[known]
    shift, loss = best_shift(rows, noise, scores), Loss(rows, noise)
    gain = len(rows) * (loss.mean(scores) - loss.mean(scores + shift))
    mended = (decide(scores) != rows.y).astype(float) - (decide(scores + shift) != rows.y)
    return shift * (gain > 1 + len(shift) and lead(mended) > -1)


def lead(gains: Floats) -> float:
    """The sum of the rows' gains, in standard errors."""
    return float(gains.sum() / (np.sqrt((gains**2).sum()) or 1))
