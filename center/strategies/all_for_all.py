"""All-for-all (Even, Massoulié and Scaman, 2022): x ← x − step · W g.

Each site differentiates its loss at its own model, and moves by a weighted sum of those
gradients. The slides take W = Λ, which diverges where Λ has a negative eigenvalue. W = ΛΛᵀ is
plain descent on y ↦ Σ fᵢ((Λy)ᵢ), which cannot.
"""

import numpy as np

from copac.center.job import Job
from copac.center.methods import strategy
from copac.center.sites import Sites
from copac.center.strategies.filtering import PLAN, filter_gradients
from copac.center.strategies.filtering.oracle import Oracle
from copac.common.arrays import Floats


@strategy("all-for-all", PLAN, models=("auto", "linear"), auto="linear")
async def all_for_all(job: Job, sites: Sites) -> None:
    await filter_gradients(job, list(sites), step)


async def step(oracle: Oracle, points: Floats, curvature: Floats) -> Floats:
    everyone = np.arange(len(points))
    gradients = await oracle.gradients(everyone, points, np.ones(len(points), bool))
    return mix(oracle.weights, gradients, curvature)


def mix(weights: Floats, gradients: Floats, curvature: Floats) -> Floats:
    """ΛΛᵀg, with each yᵢ's step set by the curvature that it meets, as sites differ in size."""
    return weights @ (weights.T @ gradients / (weights.T @ curvature)[:, None])
