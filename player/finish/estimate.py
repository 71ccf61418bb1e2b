"""The end of a job on a quantity: a site's model, an estimate of its error, and its margin."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Mask
from copac.common.data.rows import Rows
from copac.common.models.model import Linear, Model
from copac.common.stats.conclusions import NO_HOLDOUT
from copac.common.stats.measures import rmse_interval
from copac.common.stats.scoring import QuantityScoring
from copac.player.finish import guarantees
from copac.player.finish.choice import choose, fit_own
from copac.player.finish.held_out import HeldOut
from copac.player.finish.outcome import merge, record_choice
from copac.player.jobs.site import Site
from copac.player.privacy.small_groups import enough


def estimate(site: Site, ending: pb.Settle) -> tuple[Model, HeldOut, pb.Outcome]:
    """Settles on a model, and measures it on held-out rows.

    If they are too few to guarantee a margin, a linear model is then fitted to them too.
    """
    scoring, certifier = site.family.scoring, site.certifier
    assert isinstance(scoring, QuantityScoring)
    post = ending.finish
    delivered = [site.model(number) for number in post.models]
    steering = site.steering.take()
    rows = certifier.held_out()
    choice = choose(site, delivered, steering, post)

    outcome = pb.Outcome(reason=certifier.dependence)
    least = max(site.min_group, 2)
    own = None
    if enough(rows, least):
        training = site.training.take()
        own = choice.own or fit_own(site, training, steering, quickly=True)
        losses = scoring.losses(choice.model, rows, unit=1)
        outcome.rmse = np.sqrt(losses.mean())
        outcome.own_rmse = np.sqrt(scoring.losses(own, rows, unit=1).mean())
        if not certifier.dependence:
            outcome.rmse_low, outcome.rmse_high = rmse_interval(
                losses.sum(), float(losses @ losses), len(rows), site.settings.delta
            )
    elif site.settings.holdout:
        outcome.reason = f"an estimate needs {least} held-out rows, a fifth of the table"
    else:
        outcome.reason = NO_HOLDOUT

    if certifier.dependence:
        rows = rows[:0]
    else:
        samples = certifier.samples(rows)
        merge(outcome, guarantees.interval(choice.model, scoring, samples, certifier.share, least))
    held_out = HeldOut(site.context, choice.model, certifier.with_other_rows(rows), None, own)

    if not outcome.HasField("margin"):
        spare = certifier.held_out(0)
        if len(spare) and isinstance(choice.model, Linear):
            choice = choose(site, delivered, Rows.concat([steering, spare]), post)
    record_choice(outcome, site, choice.name)
    return choice.model, held_out, outcome


def estimate_error(held_out: HeldOut, fresh: Mask | None) -> pb.Outcome:
    """Returns a model's RMSE on a whole table; with an interval, if the `fresh` rows are known."""
    rmse = held_out.scoring.figures(held_out.totals(), unit=1, sites=1).rmse
    if fresh is None:
        return pb.Outcome(rmse=rmse.value)
    return pb.Outcome(rmse=rmse.value, rmse_low=rmse.low, rmse_high=rmse.high)
