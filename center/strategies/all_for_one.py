"""All-for-one (Even, Massoulié and Scaman, 2022): xᵢ ← xᵢ − step · Σⱼ Λᵢⱼ gⱼ(xᵢ).

The neighbours differentiate their losses at the target's model, which they therefore see.
"""

import numpy as np

from copac.center.job import Job
from copac.center.methods import strategy
from copac.center.sites import Sites
from copac.center.strategies.filtering import PLAN, filter_gradients
from copac.center.strategies.filtering.oracle import Oracle
from copac.common.arrays import Floats


@strategy("all-for-one", PLAN, models=("auto", "linear"), auto="linear")
async def all_for_one(job: Job, sites: Sites) -> None:
    await filter_gradients(job, list(sites), sweep)


async def sweep(oracle: Oracle, points: Floats, curvature: Floats) -> Floats:
    """Serves one target a step. Sites with the same neighbours and model are one target."""
    moves = np.empty_like(points)
    states = np.hstack([oracle.weights, points])
    _, targets, served_as = np.unique(states, axis=0, return_index=True, return_inverse=True)
    for i, target in enumerate(targets):
        weights = oracle.weights[target]
        near = np.flatnonzero(weights)
        at = np.tile(points[target], (len(near), 1))
        gradients = await oracle.gradients(near, at, served_as[near] == i)
        moves[served_as == i] = weights[near] @ gradients / (weights @ curvature)
    return moves
