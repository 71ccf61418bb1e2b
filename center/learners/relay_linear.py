"""The relay's linear model: L-BFGS on exact sums, and Newton's method on noised ones."""

import math
from contextlib import suppress

import numpy as np

from copac.center.job import Job
from copac.center.learners.relay_sums import RelaySums
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import CLIP
from copac.common.fitting.linear import constant_linear
from copac.common.fitting.solver import LBFGS, NoisyNewton

GRADIENT_STEPS = 2**31 - 2**21  # of an exact grid, either side of zero
NOISED_STEPS = 12
HESSIAN_STEPS = 0, 2, 5  # at which the Hessian is asked for too
HESSIAN_SHARE = 0.3  # of the model's privacy budget
FULL_HESSIAN = 300  # features, beyond which only its diagonal is
MAX_RESIDUAL = 1.5  # of a quantity in standard units, under noise


def starting_weights(job: Job, sums: RelaySums) -> Floats:
    weights = constant_linear(job.schema, job.loss).weights.astype(float)
    weights[-1] = sums.start.base
    return weights


async def descend(job: Job, sums: RelaySums, solver: LBFGS, steps: int) -> bool:
    """Runs the solver on exact gradients, and returns whether it was still improving."""
    start, bound, going = solver.point, CLIP * job.loss.max_gradient, True
    while going and sums.steps < steps:
        sums.begin_step()
        query = pb.Gradient(weights=solver.trial.ravel().tolist())
        try:
            step = bound * sums.rows / GRADIENT_STEPS
            gradient = await sums.sites.sum(query, start.shape, bound, sums.rows, step)
            moved = solver.trial - start
            going = solver.advance(gradient + ridges(moved)[:, None] * moved)
        except SiteLostError:
            solver.restart()
    return going


async def descend_noised(
    job: Job, sums: RelaySums, solver: NoisyNewton, steps: int, share: float
) -> None:
    """Spends a share of the privacy budget on a fixed number of steps."""
    schema, loss, sites, start = job.schema, job.loss, sums.sites, solver.point
    size, diagonal = schema.features, schema.features > FULL_HESSIAN
    radius = math.sqrt(len(schema.columns) + 1)  # of a typical row's features
    bound = radius * (math.sqrt(min(schema.outputs, 2)) if loss.categorical else MAX_RESIDUAL)
    refreshed = [step for step in HESSIAN_STEPS if step < steps]
    hessian_share, share = (
        HESSIAN_SHARE * share / len(refreshed),
        (1 - HESSIAN_SHARE) * share / steps,
    )
    for step in range(steps):
        sums.begin_step()
        query = pb.Gradient(weights=solver.trial.ravel().tolist(), radius=radius)
        asked = sites.sum(query, start.shape, bound, sums.rows, 0, share)
        with suppress(SiteLostError):
            if step in refreshed:
                # Most rows' curvature is near the mean, and a lower bound means less noise.
                most = radius**2 * min(
                    4 * solver.curvature, loss.max_hessian * min(schema.outputs, 2)
                )
                shape = (size,) if diagonal else (size, size)
                second = pb.Hessian(at=query, diagonal=diagonal)
                hessian = await sites.sum(second, shape, most, sums.rows, 0, hessian_share)
                solver.refresh(hessian, sites.noise(most, hessian_share), radius)
            moved = solver.trial - start
            solver.advance(await asked + ridges(moved)[:, None] * moved, ridges(moved))
            continue
        solver.restart()


def ridges(weights: Floats) -> Floats:
    """Each feature's ridge, whose strength is estimated from the weights' own size."""
    ridge = weights.size / (weights.shape[1] + np.vdot(weights, weights))
    return np.append(np.full(len(weights) - 1, ridge), 0.1 * min(ridge, 1))  # a free intercept
