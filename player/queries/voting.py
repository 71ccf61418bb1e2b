"""The site's half of the two boosters: the vote, and the weights of the reservoir's rows."""

import math

import numpy as np

from copac.common import pb
from copac.common.errors import require
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import SiteFigure
from copac.player.privacy.small_groups import enough
from copac.player.queries.sampling import Reservoir


@handles(pb.Weigh, on=Reservoir)
def weigh(reservoir: Reservoir, post: pb.Weigh) -> SiteFigure:
    wrong = reservoir.guesses(reservoir.site.model(post.model)) != reservoir.training.y
    weights = np.exp(reservoir.logs - reservoir.logs.max(initial=-1e300))
    error = min(weights @ wrong / (weights.sum() or 1), 1)
    return SiteFigure(pb.Weighed(error=error), reservoir.training)


@handles(pb.Boost, on=Reservoir)
def boost(reservoir: Reservoir, post: pb.Boost) -> SiteFigure:
    require(0 < post.say < 100 and max(abs(post.right), abs(post.wrong)) < 100, "a wrong weight")
    model, parts = reservoir.site.model(post.model), (reservoir.training, reservoir.steering)
    guesses, wrong = (reservoir.guesses(model), model.predict(reservoir.steering)), []
    reservoir.logs += np.where(guesses[0] != reservoir.training.y, post.wrong, post.right)
    for rows, votes, guess in zip(parts, reservoir.votes, guesses, strict=True):
        votes += post.say * (guess == np.arange(len(votes))[:, None])
        # numpy's argmax is slow across a short axis.
        wrong.append((votes[1] > votes[0] if len(votes) == 2 else votes.argmax(axis=0)) != rows.y)
    return reservoir.standing(*wrong)


@handles(pb.Pivot, on=Reservoir)
def pivot(reservoir: Reservoir, post: pb.Pivot) -> SiteFigure:
    rows, ratios = reservoir.training, np.exp(reservoir.logs)
    above = ratios > post.ratio
    if any(s.any() and not enough(rows, reservoir.site.min_group, s) for s in (above, ~above)):
        ratios, above = np.minimum(ratios, post.ratio), np.zeros_like(above)
    tally = pb.Tally(rows_above=above.sum(), weight_below=reservoir.unit * ratios[~above].sum())
    return SiteFigure(tally, rows)


@handles(pb.Cap, on=Reservoir)
def cap(reservoir: Reservoir, post: pb.Cap) -> None:
    require(post.cutoff > 0 and post.scale > 0, "a wrong cut-off")
    reservoir.logs = np.minimum(reservoir.logs, math.log(post.cutoff)) + math.log(post.scale)
