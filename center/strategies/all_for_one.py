"""All-for-one (Even, Massoulié and Scaman, 2022): xᵢ ← xᵢ − step · Σⱼ Λᵢⱼ gⱼ(xᵢ).

The neighbours differentiate their losses at the target's model, which they therefore see.
"""

import numpy as np

from copac.center.job import Job
from copac.center.registry import strategy
from copac.center.sites import Sites
from copac.center.strategies.filtering import PLAN, filter_gradients
from copac.center.strategies.filtering.oracle import GradientOracle
from copac.common.arrays import Floats


@strategy("all-for-one", PLAN, models=("auto", "linear"), auto="linear")
async def all_for_one(job: Job, sites: Sites) -> None:
    await filter_gradients(job, list(sites), all_for_one_step)


async def all_for_one_step(oracle: GradientOracle, points: Floats, curvature: Floats) -> Floats:
    """Returns every site's step, from a round trip for each target.

    Sites with the same neighbours and the same model are one target.
    """
    steps = np.empty_like(points)
    states = np.hstack([oracle.weights, points])
    _, targets, target_of_site = np.unique(states, axis=0, return_index=True, return_inverse=True)
    for number, target in enumerate(targets):
        served = target_of_site == number
        weights = oracle.weights[target]
        neighbours = np.flatnonzero(weights)
        at_target = np.tile(points[target], (len(neighbours), 1))
        gradients = await oracle.gradients(neighbours, at_target, at_own_point=served[neighbours])
        steps[served] = weights[neighbours] @ gradients / (weights @ curvature)
    return steps
