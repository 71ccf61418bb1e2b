"""The site's half of the two boosters: the vote, and the weights of the reservoir's rows."""

import math

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats
from copac.common.errors import require
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import SiteFigure
from copac.player.privacy.small_groups import enough
from copac.player.queries.sampling import Reservoir

MOST_STEP = 100  # of a weak model's weight in the vote, and of a change in a row's log weight


@handles(pb.Weigh, on=Reservoir)
def weighted_error(reservoir: Reservoir, post: pb.Weigh) -> SiteFigure:
    wrong = reservoir.predictions(reservoir.site.model(post.model)) != reservoir.training.y
    weights = np.exp(reservoir.log_weights - reservoir.log_weights.max(initial=-1e300))
    error = min(weights @ wrong / (weights.sum() or 1), 1)
    return SiteFigure(pb.WeightedError(error=error), reservoir.training)


@handles(pb.Boost, on=Reservoir)
def boost(reservoir: Reservoir, post: pb.Boost) -> SiteFigure:
    """Reweights the rows by a weak model, adds it to the vote, and reports the vote's errors."""
    largest_change = max(abs(post.right), abs(post.wrong))
    require(0 < post.say < MOST_STEP and largest_change < MOST_STEP, "a wrong weight")
    model = reservoir.site.model(post.model)
    training = reservoir.training
    steering = reservoir.steering
    predictions = reservoir.predictions(model)
    reservoir.log_weights += np.where(predictions != training.y, post.wrong, post.right)
    add_votes(reservoir.training_votes, predictions, post.say)
    add_votes(reservoir.steering_votes, model.predict(steering), post.say)
    return reservoir.status(
        training_wrong=winners(reservoir.training_votes) != training.y,
        steering_wrong=winners(reservoir.steering_votes) != steering.y,
    )


def add_votes(votes: Floats, predictions: Array, weight: float) -> None:
    """Adds a weight to each row's predicted class, in votes of shape (classes, rows)."""
    classes = np.arange(len(votes))[:, None]
    votes += np.where(predictions == classes, weight, 0)


def winners(votes: Floats) -> Array:
    """Returns each row's class of most votes."""
    if len(votes) == 2:  # numpy's argmax is slow across a short axis
        return np.asarray(votes[1] > votes[0])
    return np.asarray(votes.argmax(axis=0))


@handles(pb.Pivot, on=Reservoir)
def pivot(reservoir: Reservoir, post: pb.Pivot) -> SiteFigure:
    """Counts the rows above a pivot, and weighs those below it."""
    rows = reservoir.training
    weights = np.exp(reservoir.log_weights)
    above = weights > post.ratio
    min_group = reservoir.site.min_group
    if any(side.any() and not enough(rows, min_group, side) for side in (above, ~above)):
        # One side is too small to describe, so the rows above count as lying on the pivot.
        weights = np.minimum(weights, post.ratio)
        above = np.zeros_like(above)
    weight_below = reservoir.first_weight * weights[~above].sum()
    return SiteFigure(pb.PivotTotals(rows_above=above.sum(), weight_below=weight_below), rows)


@handles(pb.CapWeights, on=Reservoir)
def cap_weights(reservoir: Reservoir, post: pb.CapWeights) -> None:
    require(post.cutoff > 0 and post.scale > 0, "a wrong cut-off")
    capped = np.minimum(reservoir.log_weights, math.log(post.cutoff))
    reservoir.log_weights = capped + math.log(post.scale)
