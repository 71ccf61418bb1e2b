"""The relay learner, which sends no row: a linear model, boosted trees, a network, or a blend.

All are fitted at once, from sums over the sites. One that falls far behind is dropped early.
"""

import math
from typing import Protocol

import numpy as np

from copac.center.job import Goal, Job, Learned
from copac.center.learners.blending import Prior, mean_residual, stack
from copac.center.learners.relay_linear import RelayLinear
from copac.center.learners.relay_network import RelayNetwork, layers_for
from copac.center.learners.relay_sums import RelaySums
from copac.center.learners.relay_trees import EXACT, RelayTrees
from copac.center.methods import learner
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import DENSE
from copac.common.fitting.linear import worth_a_linear_fit
from copac.common.fitting.solver import MAX_STEPS
from copac.common.models.model import Model, blend
from copac.common.protocol.plan import plan

SUMS = pb.Gradient, pb.Hessian, pb.LeafSums, pb.NetworkGradient, pb.TrialMetrics, pb.BlendSums
PLAN = plan(sums=(*SUMS, pb.TrainNetwork, pb.ResidualTotal), each=[pb.GrowTree])
MODELS = "auto", "trees", "linear", "network"
BLENDED_STEPS = 40  # of a linear model that is only one of several
ROOMY = 400_000  # bytes for each site, under which a job spares them rather than round trips
NETWORK_ROWS, NETWORK_WEIGHTS = 2000, 12_000  # the fewest and the most for `auto` to try one
# Under noise, with rows counted by their curvature and in units of the whole budget's noise:
LINEAR_ROWS = 700  # over the rows, the linear model's share of the budget
FEWEST_FOR_TREES, FEWEST_FOR_NETWORK = 800, 6000
NETWORK_SHARE = 0.5  # of what the linear model leaves
MEAN_SHARE = 0.1  # of a quantity's budget, to put the model's mean right
# A small share of the budget is for a rough model.
PILOT_PRIVACY, PILOT_STEPS, PILOT_TREES = 0.1, 8, 14
LINEAR_PRIOR = 1000  # rows, at which a linear model is expected to weigh twice as much as another
SPREAD, BIAS_SPREAD = 0.3, 0.05  # of the prior on a blend


class Fitting(Protocol):
    async def fit(self) -> None:
        """Leaves its best model with the `RelaySums`."""


@learner("relay", PLAN, models=MODELS, regresses=True)
async def relay(job: Job, mixture: Sites, goal: Goal) -> Learned:
    sums, cap = RelaySums(job, mixture, goal), job.settings.steps
    narrow = job.budget.left < ROOMY * len(mixture)
    privacy = goal.privacy * mixture.privacy_left()
    pilot = mixture.noised and goal.privacy < PILOT_PRIVACY
    for_mean = MEAN_SHARE * privacy * (mixture.noised and not (job.family.categorical or pilot))
    privacy -= for_mean
    sums.privacy = {
        kind: privacy * part for kind, part in kinds(sums, privacy, narrow or pilot).items()
    }
    joining = goal.last and not (mixture.noised or narrow or cap)
    fitting: dict[str, Fitting] = {}
    if "linear" in sums.privacy:
        steps = PILOT_STEPS if pilot else BLENDED_STEPS if len(sums.privacy) > 1 else MAX_STEPS
        fitting["linear"] = RelayLinear(sums, cap or steps)
    if "trees" in sums.privacy:
        trees = cap or (PILOT_TREES if pilot else EXACT.trees << min(goal.effort, 3))
        fitting["trees"] = RelayTrees(sums, trees, joining, narrow)
    if "network" in sums.privacy:
        fitting["network"] = RelayNetwork(sums, cap or MAX_STEPS, joining)
    await sums.together({kind: each.fit() for kind, each in fitting.items()})
    best, improving = sums.leader.metrics, any(fit.truncated for fit in sums.fits.values())
    limited = improving and sums.steps_left < 1
    weights, bias = await weigh(sums, pilot)
    if for_mean and sums.steps_left > -1:
        bias = bias - await mean_residual(sums, blended(sums, weights, bias), for_mean)
    if joining and any(member.offer.steering_rows for member in job.members.values()):
        job.best = Learned(blended(sums, weights, bias))
        sums.sites.send(job.best.model)
        sums.join()
        await sums.together({kind: fitting[kind].fit() for kind in weights})
    sums.sites.send(model := blended(sums, weights, bias))
    return Learned(
        model,
        error=best.error if best.rows else None,
        can_grow=sums.can_grow or (not mixture.noised and (improving or best.reaches(sums.target))),
        truncated=limited,
        noised=mixture.noised,
    )


def kinds(sums: RelaySums, privacy: float, sparing: bool) -> dict[str, float]:
    """The kinds of model that the rows can bear, each with its part of the privacy budget."""
    job = sums.job
    if job.settings.model != "auto":
        # With the whole budget, a network's many sums would tell a reader too much of the labels.
        return {job.settings.model: NETWORK_SHARE if job.settings.model == "network" else 1}
    noise = sums.sites.noise(1, privacy)
    signal = sums.worth / noise if noise else math.inf
    if signal < FEWEST_FOR_TREES:
        return {"linear": 1}
    if job.settings.privacy == "strict":  # the budget will not do for more
        return {"trees": 1}
    linear = np.clip(LINEAR_ROWS / signal, 0.06, 0.5)
    linear *= worth_a_linear_fit(job.schema, max(sums.counts.values()))
    network = signal >= FEWEST_FOR_NETWORK and sums.worth >= NETWORK_ROWS and not sparing
    # It gains most on measurements, and under noise it must be likely to earn its share.
    measured = sum(len(cuts) > 4 for cuts in job.schema.cuts) / job.schema.features
    network = network and job.schema.features <= DENSE and (not noise or measured >= 0.5)
    share = NETWORK_SHARE * (network and layers_for(sums).size <= NETWORK_WEIGHTS)
    parts = {"linear": linear, "trees": (1 - linear) * (1 - share), "network": (1 - linear) * share}
    return {kind: float(part) for kind, part in parts.items() if part}


async def weigh(sums: RelaySums, pilot: bool) -> tuple[dict[str, float], Floats]:
    """The weight of each kind of model that has one, and the bias."""
    fits, bias = sums.fits, 0 * sums.job.family.constant
    kept = [
        k for k, fit in fits.items() if not sums.outclassed(fit.metrics.loss, fit.metrics.sites)
    ]
    if pilot or sums.leader.metrics.reaches(sums.target) or sums.steps_left < -1:
        return {kind: 1.0 for kind in kept if fits[kind] is sums.leader}, bias
    clipped = sums.sites.noised and not sums.job.family.categorical
    if kept == ["linear"] and not clipped:
        return {"linear": 1.0}, bias
    odds = np.array([1 + LINEAR_PRIOR / sums.worth * (kind == "linear") for kind in kept])
    even = odds / odds.sum()
    prior = Prior(even, SPREAD, SPREAD if clipped else BIAS_SPREAD, 2 if sums.sites.noised else 4)
    weights, bias = await stack(sums, [fits[kind].model for kind in kept], prior)
    return {kind: weight for kind, weight in zip(kept, weights, strict=True) if weight}, bias


def blended(sums: RelaySums, weights: dict[str, float], bias: Floats) -> Model:
    return blend([sums.fits[kind].model for kind in weights], [*weights.values()], bias)
