"""The relay learner, which sends no row: a linear model, boosted trees, or the better of both."""

import numpy as np

from copac.center.job import Goal, Job, Learned, Mixture
from copac.center.learners.relay_sites import Fit, Purse, Sites, check_standing
from copac.center.learners.relay_trees import fit_trees
from copac.center.registry import learner
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.boosting import MOST_TREES, worth_a_linear_fit
from copac.common.descent import MOST_STEPS, Descent
from copac.common.models import checked

LINEAR_SHARE = 0.2  # of --steps and --max-bytes, when trees are still to come
FRAMING = 60  # bytes around a step's post and reply, for each site


@learner("relay", sends_rows=False, models=("auto", "trees", "linear"))
async def relay(job: Job, mixture: Mixture, goal: Goal) -> Learned:
    sites, kind, cap = Sites(job, mixture, goal), job.settings.model, job.settings.steps
    weights = job.schema.features * job.schema.outputs
    affordable = job.state(Purse).left / len(sites.names) / (8 * weights + FRAMING)
    steps, fit = min(affordable * 0.95 - 1, cap or np.inf), None
    if kind == "auto":
        steps = steps * LINEAR_SHARE if worth_a_linear_fit(job.schema, sites.most_rows) else 0
    if kind == "linear" or (kind == "auto" and steps >= 3):
        fit = await fit_linear(job, sites, int(min(steps, cap or MOST_STEPS)))
    # Without steering rows, nothing could show that trees do better.
    if not fit or (kind == "auto" and fit.steering.rows and not fit.steering.reaches(sites.target)):
        most = cap - (fit.steps if fit else 0) if cap else MOST_TREES << min(goal.effort, 3)
        fit = await fit_trees(job, sites, most, fit)
    return Learned(
        error=fit.steering.error if fit.steering.rows else None,
        can_grow=sites.can_grow or fit.cut_short or fit.steering.reaches(sites.target),
    )


async def fit_linear(job: Job, sites: Sites, most: int) -> Fit:
    """L-BFGS on the sites' summed gradients."""
    board, size = job.board, (job.schema.features, job.schema.outputs)

    def gradient(site: str, reply: pb.Slope) -> Floats:
        return checked(reply.gradient, *size)

    descent, steps, going = Descent(np.zeros(size), sites.rows), 0, True
    while going and steps < most:
        board.next_step()
        steps += 1
        post = pb.FindSlope(weights=descent.trial.ravel().tolist())
        slopes = await board.ask(post, sites.names, pb.Slope, gradient)
        going = descent.advance(sites.total([gradient(*slope) for slope in slopes.items()]))
    hold = pb.HoldLinear(weights=descent.point.ravel().tolist())
    standings = await board.ask(hold, sites.names, pb.RelayStanding, check_standing)
    steering = sites.steering(list(standings.values()))
    if steering.rows:
        board.progress(steering.error)
    return Fit(steering, steps, cut_short=going)
