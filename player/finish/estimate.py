"""The end of a job on a quantity: a site's model, an estimate of its error, and its margin."""

import numpy as np

from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.models.model import Linear, Model
from copac.common.stats.measures import rmse_interval
from copac.player.finish import guarantees
from copac.player.finish.appraisal import Appraisal, losses, moments
from copac.player.finish.choice import choose, fit_own
from copac.player.finish.outcome import NO_HOLDOUT, add, with_rows_used
from copac.player.jobs.site import Site
from copac.player.privacy.small_groups import enough


def estimate(site: Site, post: pb.Finish) -> tuple[Model, Appraisal, pb.Outcome]:
    """Measures the site's model on held-out rows.

    If they are too few to guarantee a margin, a linear model is then fitted to them too.
    """
    delivered, steering = [*map(site.model, post.models)], site.steering.take()
    certifier, own = site.certifier, None
    rows, outcome = certifier.held_out(), pb.Outcome(reason=certifier.doubt)
    choice = choose(site, delivered, steering, post.choose)
    if enough(rows, least := max(site.min_group, 2)):
        training = site.training.take()
        own = choice.own or fit_own(site, training, steering, training)[0]
        total, squares = moments(losses(choice.model, rows, 1))
        outcome.rmse = np.sqrt(total / len(rows))
        outcome.own_rmse = np.sqrt(losses(own, rows, 1).mean())
        if not certifier.doubt:
            interval = rmse_interval(total, squares, len(rows), site.settings.delta)
            outcome.rmse_low, outcome.rmse_high = interval
    else:
        needs = f"an estimate needs {least} held-out rows, a fifth of the table"
        outcome.reason = needs if site.settings.holdout else NO_HOLDOUT
    if not certifier.doubt:
        samples = certifier.samples(rows)
        add(outcome, guarantees.interval(choice.model, samples, certifier.share, least))
    appraisal = Appraisal(
        site.context, choice.model, rows[:0] if certifier.doubt else rows, None, own
    )
    spare = not outcome.HasField("margin") and certifier.held_out(0)
    if isinstance(choice.model, Linear) and spare:
        choice = choose(site, delivered, Rows.concat([steering, spare]), post.choose)
    return choice.model, appraisal, with_rows_used(site, outcome, choice.name)
