"""The end of a regression job: a site's model, and an estimate of its error."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.models.model import Linear, Model
from copac.player.finish.choice import choose, fit_own
from copac.player.finish.outcome import with_rows_used
from copac.player.jobs.site import Site
from copac.player.privacy.small_groups import enough


def estimate(site: Site, post: pb.Finish) -> tuple[Model, pb.Outcome]:
    """Measures the site's model on held-out rows. A linear one is then fitted to those too."""
    delivered, steering = [*map(site.model, post.models)], site.steering.take()
    rows, outcome = site.certifier.held_out(), pb.Outcome(reason=site.certifier.doubt)
    choice = choose(site, delivered, steering, post.choose)
    if enough(rows, least := max(site.min_group, 2)):
        training = site.training.take()
        own = choice.own or fit_own(site, training, steering, training)[0]
        errors = np.square(choice.model.predict(rows) - rows.y)
        outcome.rmse = errors.mean() ** 0.5
        outcome.own_rmse = np.square(own.predict(rows) - rows.y).mean() ** 0.5
        if not outcome.reason:
            outcome.rmse_low, outcome.rmse_high = rmse_interval(errors, site.settings.delta)
    else:
        outcome.reason = f"an estimate needs {least} held-out rows, a fifth of the table"
    if isinstance(choice.model, Linear) and (spare := site.certifier.held_out(0)):
        choice = choose(site, delivered, Rows.concat([steering, spare]), post.choose)
    return choice.model, with_rows_used(site, outcome, choice.name)


def rmse_interval(squared: Floats, delta: float) -> tuple[float, float]:
    """The chi-squared interval for normal errors, widened if the tails look heavier.

    No interval for an unbounded loss holds for every distribution, so this is no certificate.
    """
    from scipy.special import chdtri

    mean = float(squared.mean())
    excess = float((squared / mean).var(ddof=1)) / 2 if mean else 1.0
    freedom = len(squared) / max(excess, 1.0)
    low, high = np.sqrt(mean * freedom / chdtri(freedom, [delta / 2, 1 - delta / 2]))
    return float(low), float(high)
