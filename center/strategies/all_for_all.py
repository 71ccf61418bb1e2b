"""All-for-all (Even, Massoulié and Scaman, 2022): x ← x − step · W g.

Each site differentiates its loss at its own model, and moves by a weighted sum of those
gradients. The slides take W = Λ, which diverges where Λ has a negative eigenvalue. W = ΛΛᵀ is
plain descent on y ↦ Σ fᵢ((Λy)ᵢ), which cannot.
"""

import numpy as np

from copac.center.job import Job
from copac.center.registry import strategy
from copac.center.sites import Sites
from copac.center.strategies.filtering import PLAN, filter_gradients
from copac.center.strategies.filtering.oracle import GradientOracle
from copac.common.arrays import Floats


@strategy("all-for-all", PLAN, models=("auto", "linear"), auto="linear")
async def all_for_all(job: Job, sites: Sites) -> None:
    await filter_gradients(job, list(sites), all_for_all_step)


async def all_for_all_step(oracle: GradientOracle, points: Floats, curvature: Floats) -> Floats:
    """Returns every site's step, from one round trip."""
    everyone = np.arange(len(points))
    gradients = await oracle.gradients(everyone, points, at_own_point=np.ones(len(points), bool))
    return mix(oracle.weights, gradients, curvature)


def mix(weights: Floats, gradients: Floats, curvature: Floats) -> Floats:
    """Returns ΛΛᵀg. Each yᵢ's step is divided by the curvature that it meets, as sites differ."""
    steps_in_y = weights.T @ gradients / (weights.T @ curvature)[:, None]
    return weights @ steps_in_y
