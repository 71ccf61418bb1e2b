"""The relay learner, which sends no row: a linear model, boosted trees, or the better of both.

One site grows each tree's shape on its own gradients. Every site sums its gradients in that
shape's leaves, and the center posts the Newton values, so each tree is fitted to all the rows.
"""

import math

import numpy as np

from copac.center.job import Goal, Job, Learned
from copac.center.learners.relay_sums import RelaySums
from copac.center.registry import learner
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.fitting.boosting import Boosting, Fit, boost
from copac.common.fitting.linear import constant_linear, worth_a_linear_fit
from copac.common.fitting.solver import LBFGS, MAX_STEPS
from copac.common.models.model import Forest, Linear
from copac.common.protocol.plan import plan

PLAN = plan(sums=(pb.Gradient, pb.LeafSums, pb.TrialMetrics), each=[pb.GrowTree])
# Of --steps and --max-bytes. Alone, a linear model leaves enough to deliver it.
LINEAR_SHARE = {"linear": 0.8, "auto": 0.2}
FEWEST_STEPS = 3  # that make a linear model worth comparing with trees


@learner("relay", PLAN, models=("auto", "trees", "linear"), regresses=True)
async def relay(job: Job, mixture: Sites, goal: Goal) -> Learned:
    kind, cap = job.settings.model, job.settings.steps
    noisy = any(job.members[site].noise for site in mixture)
    # Under noise, the first model to look good enough is likely to be flattered.
    target = None if noisy or not goal.epsilon else goal.epsilon / 2**goal.effort
    sums, fit = RelaySums(job, mixture, goal), None
    steps = int(cap * LINEAR_SHARE["auto"]) if cap and kind == "auto" else cap or MAX_STEPS
    worthwhile = steps >= FEWEST_STEPS and worth_a_linear_fit(job.schema, sums.most_rows)
    if kind == "linear" or (kind == "auto" and worthwhile):
        fit = await fit_linear(job, sums, steps, LINEAR_SHARE[kind])
    if kind != "linear" or fit is None:
        trees = cap - sums.steps if cap else Boosting.trees << min(goal.effort, 3)
        # A shape flatters the sums of the site that grew it, so small leaves need a heavy ridge.
        params = Boosting(trees=trees, leaf_l2_rows=80, steer_every=5, target=target)
        fit = await boost(sums, Forest(job.loss.constant), params, fit)
    return Learned(
        fit.model,
        error=fit.metrics.error if fit.metrics.rows else None,
        can_grow=sums.can_grow or fit.truncated or fit.metrics.reaches(target),
        truncated=fit.truncated and job.budget.left < math.inf and sums.steps != cap,
    )


async def fit_linear(job: Job, sums: RelaySums, steps: int, share: float) -> Fit:
    """Runs L-BFGS on the sites' summed gradients, with a share of the bytes that are left."""
    start = constant_linear(job.schema, job.loss).weights
    solver, going = LBFGS(start, job.loss, sums.rows), True
    with job.budget.keeping((1 - share) * job.budget.left):
        while going and sums.steps < steps:
            try:
                gradient = await sums.gradient(solver.trial)
                going = solver.advance(gradient + prior_gradient(solver.trial - start))
            except SiteLostError:
                if not sums.sites:
                    raise
                solver.restart()
    model = Linear(solver.point)
    sums.keep(fit := Fit(model, await sums.metrics(model), truncated=going))
    return fit


def prior_gradient(weights: Floats) -> Floats:
    """The gradient of a ridge penalty whose strength is estimated from the weights' own size."""
    ridge = weights.size / (weights.shape[1] + np.vdot(weights, weights))
    gradient: Floats = ridge * weights
    gradient[-1] = 0.1 * min(ridge, 1) * weights[-1]  # the intercept is all but free
    return gradient
