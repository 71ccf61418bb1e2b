"""A site's last word: the shared model, that model tuned on its rows, or its own."""

import numpy as np

from copac.common.models import Model
from copac.player.own import fit_own, tune
from copac.player.site import Site


class Earlier:
    """Shared models that the site held before its group was split."""

    def __init__(self, site: Site) -> None:
        self.models: list[Model] = []


def choose(site: Site) -> None:
    """Settles `site.model` by the steering rows, leaning towards what more rows stand behind."""
    shared = site.model
    if site.own is None:
        site.own = fit_own(site)
    if shared is None:
        site.model, site.chosen = site.own, "own"
        return
    for wider in reversed(site.state(Earlier).models):
        if wider is not shared and beats(site, wider, shared, 0):
            shared = wider
    best, site.chosen = shared, "shared"
    for name, rival, margin in (("tuned", tune(site, shared), 0.5), ("own", site.own, 1.5)):
        if rival and beats(site, rival, best, margin):
            best, site.chosen = rival, name
    site.model = best


def beats(site: Site, rival: Model, holder: Model, margin: float) -> bool:
    """Whether the rival does better by `margin` standard errors.

    Squared error of the probabilities tells models apart on far fewer rows than mistakes do.
    """
    rows, noise = site.reservoir.steering.take(), site.options.noise
    truth = rows.y[:, None] == np.arange(len(rows.schema.classes))
    ours, theirs = (
        ((noise + (1 - 2 * noise) * m.proba(rows) - truth) ** 2).sum(axis=1)
        for m in (holder, rival)
    )
    gains = ours - theirs
    return bool(gains.sum() > margin * np.sqrt((gains**2).sum()))
