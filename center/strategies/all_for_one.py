"""All-for-one (Even, Massoulié and Scaman, 2022): xᵢ ← xᵢ − step · Σⱼ Λᵢⱼ gⱼ(xᵢ).

The neighbours differentiate their losses at the target's model, which they therefore see.
"""

import numpy as np

from copac.center.filtering import filter_gradients
from copac.center.filtering.oracle import Oracle
from copac.center.job import Job
from copac.center.registry import strategy
from copac.common.arrays import Floats


@strategy(
    "all-for-one", uses_learner=False, sites_choose=False, models=("auto", "linear"), regresses=True
)
async def all_for_one(job: Job, sites: list[str]) -> None:
    await filter_gradients(job, sites, sweep)


async def sweep(oracle: Oracle, points: Floats, curvature: Floats) -> Floats:
    """Serves one target a step. Sites with the same neighbours share a model, so are one."""
    moves = np.empty_like(points)
    rows, first, target = np.unique(oracle.weights, axis=0, return_index=True, return_inverse=True)
    for i, weights in enumerate(rows):
        near = np.flatnonzero(weights)
        at = np.tile(points[first[i]], (len(near), 1))
        gradients = await oracle.gradients(near, at, target[near] == i)
        moves[target == i] = weights[near] @ gradients / (weights @ curvature)
    return moves
