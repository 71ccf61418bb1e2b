"""The end of a regression job: a site's model, and an estimate of its error."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.models.model import Model
from copac.player.batches import Delivery
from copac.player.finish.ridge import Choice, personalise
from copac.player.jobs.site import Site


def estimate(site: Site) -> pb.Outcome:
    """Measures the site's model on held-out rows, then lets its last fit use those rows too."""
    piles = site.reservoir
    shared = site.state(Delivery).prior
    held_out = piles.certificate.take()
    if piles.training.size is None:
        # A simulation shows what the strategy makes of --sample rows: no tuning, and no refit.
        alone = personalise(piles.training.take(site.settings.sample), None)
        tested = final = Choice(shared.model, "shared", alone.own) if shared else alone
    else:
        rows = [piles.training.take(), piles.steering.take()]
        tested = personalise(Rows.concat(rows), shared)
        final = personalise(Rows.concat([*rows, held_out]), shared)
    site.model, site.chosen = final.model, final.name
    outcome = measure(site, tested.model, tested.own, held_out)
    outcome.chosen = site.chosen
    return outcome


def measure(site: Site, model: Model, own: Model, rows: Rows) -> pb.Outcome:
    if rows.count() < (least := max(site.options.min_group, 2)):
        return pb.Outcome(reason=f"an estimate needs {least} held-out rows, a fifth of the table")
    errors = squared_errors(model, rows)
    outcome = pb.Outcome(
        rmse=errors.mean() ** 0.5, own_rmse=squared_errors(own, rows).mean() ** 0.5
    )
    if site.reservoir.doubt:
        outcome.reason = site.reservoir.doubt
    else:
        outcome.rmse_low, outcome.rmse_high = rmse_interval(errors, site.settings.delta)
    return outcome


def squared_errors(model: Model, rows: Rows) -> Floats:
    return np.asarray((model.predict(rows) - rows.y) ** 2)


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
