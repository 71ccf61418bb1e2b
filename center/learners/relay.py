"""The relay learner, which sends no row: a linear model, boosted trees, or the better of both.

One site grows each tree's shape on its own gradients. Every site sums its gradients in that
shape's leaves, and the center posts the Newton values, so each tree is fitted to all the rows.
"""

import math
from dataclasses import replace

import numpy as np

from copac.center.job import Goal, Job, Learned
from copac.center.learners import relay_linear
from copac.center.learners.relay_sums import LOOKS, LeafTerms, RelaySums
from copac.center.registry import learner
from copac.center.sites import Sites
from copac.common import pb
from copac.common.fitting.boosting import Boosting, Fit, boost
from copac.common.fitting.linear import worth_a_linear_fit
from copac.common.fitting.metrics import Metrics
from copac.common.fitting.solver import LBFGS, MAX_STEPS, NoisyNewton
from copac.common.models.model import Linear
from copac.common.protocol.plan import plan

PLAN = plan(sums=(pb.Gradient, pb.Hessian, pb.LeafSums, pb.TrialMetrics), each=[pb.GrowTree])
# Of --steps and --max-bytes. Alone, a linear model leaves enough to deliver it.
LINEAR_SHARE = {"linear": 0.8, "auto": 0.2}
FEWEST_STEPS = 3  # that make a linear model worth comparing with trees
# A shape flatters the sums of the site that grew it, so small leaves need a heavy ridge.
EXACT = Boosting(leaf_l2_rows=80, steer_every=5)
# Under noise, with rows counted in units of the noise that the whole budget would have:
LINEAR_ROWS = 1500  # the rows at which a linear model gets half of the budget
FEWEST_FOR_TREES = 800
ROWS_A_TREE = 80
LEAF_SIGNAL = 1.0  # a leaf's Hessian, in deviations of its gradient's noise
PILOT_PRIVACY, PILOT_TREES = 0.1, 30  # a small share of the budget is for a rough model
RATES = 0.3, 0.7
RANDOM_TREE_ROWS, RANDOM_LEAVES = 25, 16  # for shapes that no site grew, which need more trees


@learner("relay", PLAN, models=("auto", "trees", "linear"), regresses=True)
async def relay(job: Job, mixture: Sites, goal: Goal) -> Learned:
    kind, cap = job.settings.model, job.settings.steps
    sums, fit = RelaySums(job, mixture, goal), None
    privacy = goal.privacy * mixture.privacy_left()
    signal = sums.rows / (sums.sites.noise(1, privacy) or 1)
    if kind == "auto" and mixture.noised and signal < FEWEST_FOR_TREES:
        kind = "linear"
    elif kind == "auto" and job.settings.privacy == "strict":  # the budget will not do for both
        kind = "trees"
    steps = int(cap * LINEAR_SHARE["auto"]) if cap and kind == "auto" else cap or MAX_STEPS
    worthwhile = steps >= FEWEST_STEPS and worth_a_linear_fit(job.schema, sums.most_rows)
    if kind == "linear" or (kind == "auto" and worthwhile):
        share = privacy * (1 if kind == "linear" else np.clip(LINEAR_ROWS / signal / 2, 0.1, 0.5))
        fit, privacy = (
            await fit_linear(job, sums, steps, LINEAR_SHARE[kind], share),
            privacy - share,
        )
    # Under label noise, the first model to look good enough is likely to be flattered.
    noisy = any(job.members[site].noise for site in mixture)
    target = None if noisy or not goal.epsilon else goal.epsilon / 2**goal.effort
    if kind != "linear" or fit is None:
        trees = cap - sums.steps if cap else EXACT.trees << min(goal.effort, 3)
        params = replace(EXACT, trees=trees, target=target)
        fit = await boost(
            sums, sums.start, noised(job, sums, params, privacy) if mixture.noised else params, fit
        )
    limited = fit.truncated and job.budget.left < math.inf and sums.steps != cap
    return Learned(
        fit.model,
        error=fit.metrics.error if fit.metrics.rows else None,
        can_grow=sums.can_grow
        or (not mixture.noised and (fit.truncated or fit.metrics.reaches(target))),
        truncated=limited
        and (not mixture.noised or job.budget.left < (job.settings.max_bytes or 0) / 5),
        noised=mixture.noised,
    )


async def fit_linear(job: Job, sums: RelaySums, steps: int, part: float, share: float) -> Fit:
    """Fits a linear model with a part of the bytes left, and a share of the privacy budget."""
    kind = NoisyNewton if sums.sites.noised else LBFGS
    solver, truncated = kind(relay_linear.starting_weights(job, sums), job.loss, sums.rows), True
    with job.budget.keeping((1 - part) * job.budget.left):
        if isinstance(solver, LBFGS):
            truncated = await relay_linear.descend(job, sums, solver, steps)
        else:
            await relay_linear.descend_noised(
                job, sums, solver, min(steps, relay_linear.NOISED_STEPS), share
            )
            truncated = False
    model = Linear(solver.point)
    metrics = await sums.metrics(model)
    if metrics is None and sums.sites:  # a site was lost, so it must be another question
        metrics = await sums.metrics(model := Linear(solver.point + 1e-3))
    sums.keep(fit := Fit(model, metrics or Metrics(0, 0, 0), truncated))
    return fit


def noised(job: Job, sums: RelaySums, params: Boosting, privacy: float) -> Boosting:
    """Divides a share of the privacy budget among as many trees and leaves as the rows can bear."""
    loss, strict = job.loss, job.settings.privacy == "strict"
    if not loss.categorical:
        terms = LeafTerms(bound=1.2, hessian_scale=0.4)
    elif job.schema.outputs == 1:
        terms = LeafTerms(bound=1, hessian_scale=3.3)  # g² + (3.3 h)² ≤ 1, as h = |g|(1 − |g|)
    else:
        terms = LeafTerms(bound=math.sqrt(2), hessian_scale=2)
    signal = sums.rows / sums.sites.noise(terms.bound, privacy)
    trees = int(np.clip(signal / (RANDOM_TREE_ROWS if strict else ROWS_A_TREE), 12, params.trees))
    trees = min(trees, params.trees, PILOT_TREES if privacy < PILOT_PRIVACY else trees)
    curvature = loss.row_derivatives(np.zeros(1), loss.constant[None])[1].mean()
    leaves = int(
        np.clip(
            signal / math.sqrt(trees) * curvature / LEAF_SIGNAL,
            4,
            RANDOM_LEAVES if strict else params.leaves,
        )
    )
    sums.terms = replace(terms, share=privacy / trees, leaves=leaves)
    every = math.ceil(trees / (LOOKS - 3))
    return replace(
        params,
        trees=trees,
        blind_trees=trees,
        steer_every=every,
        patience=max(params.patience, 2 * every),
        learning_rate=float(np.clip(4 / math.sqrt(trees), *RATES)),
        leaf_spread=0.5 if strict else params.leaf_spread,
    )
