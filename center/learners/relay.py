"""The relay learner, which sends no row: a linear model, boosted trees, a network, or a blend.

1. Choose the kinds of model to fit, and divide the privacy budget among them (`relay_choice.py`).
2. Fit them all at once, from sums over the sites (`relay_linear.py`, `relay_trees.py` and
   `relay_network.py`).
3. Find the weights of their blend on the steering rows, the validation rows (`blending.py`).
4. Under noise, correct the blend's mean where the sums' bounds have biased it (`levelling.py`).
5. With exact sums, let the steering rows join the training rows, and take a few last steps.
6. For the time to an event, fit the baseline hazard in place of step 4 (`baseline_hazard.py`).
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from copac.center.job import Goal, Job, Learned
from copac.center.learners.baseline_hazard import with_fitted_baseline
from copac.center.learners.blending import Prior, stack
from copac.center.learners.levelling import excess_scores, levelling_share
from copac.center.learners.relay_choice import choose_models
from copac.center.learners.relay_linear import RelayLinear
from copac.center.learners.relay_network import RelayNetwork
from copac.center.learners.relay_sums import RelaySums
from copac.center.learners.relay_trees import RelayTrees
from copac.center.registry import learner
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.fitting.boosting import Boosting
from copac.common.fitting.solver import MAX_STEPS, ROUNDS
from copac.common.models.model import Model, blend
from copac.common.protocol.plan import plan
from copac.common.settings.train import TrainSettings


@dataclass(frozen=True)
class RelayParameters:
    # With fewer bytes than this left for each site, the relay saves bytes and not round trips.
    ample_bytes: int = 400_000
    # The prior on a blend is normal. Its mean gives a linear model more weight on few rows.
    linear_prior_rows: int = 1000  # with so many rows, twice the weight of another model
    weight_deviation: float = 0.35
    bias_deviation: float = 0.1
    blend_steps: int = 4  # of Newton's method; half as many under noise, as they share a budget


PARAMS = RelayParameters()


class Fitter(Protocol):
    async def fit(self) -> None:
        """Fits one kind of model, and leaves its best with the `RelaySums`.

        If the steering rows join, it is called a second time, and goes on from where it was.
        """


@dataclass(frozen=True)
class BlendWeights:
    weights: dict[str, float]  # by kind of model; a kind with no weight is left out
    bias: Floats

    def model(self, sums: RelaySums) -> Model:
        """Returns the blend of each kind's best model so far."""
        members = [sums.fits[kind].model for kind in self.weights]
        return blend(members, list(self.weights.values()), self.bias)


def relay_plan(settings: TrainSettings) -> pb.Plan:
    """Returns the queries that the relay may ask in a job with these settings."""
    parts = [
        plan(sums=[pb.Gradient, pb.Hessian, pb.LeafSums, pb.NetworkGradient]),
        plan(sums=[pb.TrialMetrics, pb.BlendSums]),
    ]
    if settings.privacy == "exact":  # under noise, the center makes the shapes and takes the steps
        parts.append(plan(sums=[pb.TrainNetwork], each=[pb.GrowTree]))
    else:
        parts.append(plan(sums=[] if settings.time else [pb.ResidualTotal]))
    if settings.time:
        parts.append(plan(sums=[pb.SumHazards]))
    return plan(*parts)


@learner("relay", relay_plan, models=("auto", "trees", "linear", "network"), regresses=True)
async def relay(job: Job, mixture: Sites, goal: Goal) -> Learned:
    sums = RelaySums(job, mixture, goal)
    few_bytes = job.budget.left < PARAMS.ample_bytes * len(mixture)
    # The steering rows may join the training rows only if no later model needs them.
    will_join = goal.last and not (mixture.noised or few_bytes or job.settings.steps)

    privacy = goal.privacy * mixture.privacy_left(pb.PART_TRAINING)
    mean_privacy = levelling_share(sums, privacy)
    privacy -= mean_privacy
    parts = choose_models(sums, privacy, allow_network=not few_bytes)
    sums.privacy_by_kind = {kind: privacy * part for kind, part in parts.items()}

    fitters: dict[str, Fitter] = {}
    if "linear" in parts:
        fitters["linear"] = RelayLinear(sums, most_linear_steps(job, len(parts) > 1))
    if "trees" in parts:
        fitters["trees"] = RelayTrees(sums, most_trees(job, goal), will_join, few_bytes)
    if "network" in parts:
        fitters["network"] = RelayNetwork(sums, job.settings.steps or ROUNDS, will_join)
    await sums.fit_together({kind: fitter.fit for kind, fitter in fitters.items()})

    best = sums.leader.metrics
    still_improving = any(fit.truncated for fit in sums.fits.values())
    out_of_bytes = still_improving and sums.round_trips_left < 1

    blended = await find_blend(sums)
    # Above -1, the round trips that are kept in reserve still allow one more.
    if mean_privacy and sums.round_trips_left > -1 and not job.schema.survival:
        excess = await excess_scores(sums, blended.model(sums), mean_privacy)
        blended = BlendWeights(blended.weights, blended.bias - excess)
    if will_join and not sums.lost_a_site:  # the totals before and after would show its part
        await join_steering_rows(sums, fitters, blended)

    model = blended.model(sums)
    if job.schema.survival and sums.round_trips_left > -1:
        model = await with_fitted_baseline(sums, model, mean_privacy)
    sums.sites.send(model)
    effort_helps = not mixture.noised and (still_improving or best.reaches(sums.target_error))
    return Learned(
        model,
        error=best.error if best.rows else None,
        can_grow=sums.can_draw_more or effort_helps,
        truncated=out_of_bytes,
        noised=mixture.noised,
    )


def clips_quantity(sums: RelaySums) -> bool:
    """Tells whether the label is a quantity whose residuals are clipped, to bound the noise."""
    return sums.sites.noised and not sums.job.family.categorical


def most_linear_steps(job: Job, blended: bool) -> int:
    if job.settings.steps:
        return job.settings.steps
    return ROUNDS if blended else MAX_STEPS  # it must not outlast the others


def most_trees(job: Job, goal: Goal) -> int:
    return job.settings.steps or Boosting.trees * (1 + goal.effort)


async def find_blend(sums: RelaySums) -> BlendWeights:
    """Weighs the models that are not far behind the best one, by stacking on the steering rows."""
    fits = sums.fits
    no_bias = 0 * sums.job.family.constant
    kinds = [kind for kind, fit in fits.items() if not sums.is_far_behind(fit.metrics)]
    good_enough = sums.leader.metrics.reaches(sums.target_error)
    reserve_spent = sums.round_trips_left < -1
    if good_enough or reserve_spent:
        return BlendWeights({kind: 1.0 for kind in kinds if fits[kind] is sums.leader}, no_bias)
    if kinds == ["linear"] and not clips_quantity(sums):  # it is calibrated as it is
        return BlendWeights({"linear": 1.0}, no_bias)

    odds = np.ones(len(kinds))
    if "linear" in kinds:
        odds[kinds.index("linear")] += PARAMS.linear_prior_rows / sums.effective_rows
    steps = PARAMS.blend_steps // 2 if sums.sites.noised else PARAMS.blend_steps
    prior = Prior(odds / odds.sum(), PARAMS.weight_deviation, PARAMS.bias_deviation, steps)
    weights, bias = await stack(sums, [fits[kind].model for kind in kinds], prior)
    by_kind = {kind: weight for kind, weight in zip(kinds, weights, strict=True) if weight}
    return BlendWeights(by_kind, bias)


async def join_steering_rows(
    sums: RelaySums, fitters: dict[str, Fitter], blended: BlendWeights
) -> None:
    """Lets the steering rows, whose work is done, train the blend's members for their last steps.

    Under noise they never do, since each would then spend two privacy budgets.
    """
    job = sums.job
    if not any(member.offer.steering_rows for member in job.members.values()):
        return
    job.best = Learned(blended.model(sums))  # should the byte budget end the last steps
    sums.sites.send(job.best.model)
    sums.sites.tell(pb.Join())
    sums.joined = True
    await sums.fit_together({kind: fitters[kind].fit for kind in blended.weights})
