"""Stacking (Wolpert, 1992): weights for a few models' scores, fitted on the steering rows.

For a single model this is calibration (Platt, 1999).
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from copac.center.learners.relay_sums import RelaySums
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.models.model import Blend, Model

RADIUS = 2.5  # of one member's scores, under noise
MAX_RESIDUAL = 4.0  # of a quantity: wider than in the fits, whose clipping lowers a skewed mean
RESIDUAL_BOUNDS = 5, 64  # the least and the most for its mean, in typical residuals
EXACT_BOUND, EXACT_STEP = 1e4, 1e-4
SETTLED = 0.1  # the gain in log-likelihood that another step must promise
LEAST = 0.04  # a weight that is worth its member


@dataclass(frozen=True)
class Prior:
    """A normal prior on the weights, and on the bias of a single output."""

    weights: Floats
    spread: float
    bias_spread: float  # 0 allows no bias, so that a blend of one keeps its classes
    steps: int


async def stack(sums: RelaySums, members: Sequence[Model], prior: Prior) -> tuple[Floats, Floats]:
    """The most probable weights and bias, by Newton's method. No weight is negative."""
    sites, loss, count = sums.sites, sums.job.family, len(members)
    size = count + (len(loss.constant) == 1)
    point = (mean := np.append(prior.weights, 0)[:size]).copy()
    spreads = np.append([prior.spread] * count, prior.bias_spread or 1e-9)[:size]
    radius = RADIUS * math.sqrt(count + 1) * sites.noised
    reach = 1.05 if loss.categorical else MAX_RESIDUAL
    bound, share = radius * reach or EXACT_BOUND, sums.steering_privacy / prior.steps
    dispersion = loss.dispersion(sums.leader.metrics.loss if sums.fits else loss.constant_loss)
    # The scores are weighed as departures from a constant model's, which no weight should move.
    center = loss.constant * bool(prior.bias_spread)

    def bias() -> Floats:
        return np.asarray(center * (1 - point[:count].sum()) + point[count:].sum())

    for taken in range(prior.steps):
        unit = point[0] if count == 1 else 1.0
        turn = np.eye(size)  # from the sums' terms to those of `point`
        turn[:count, :count] /= unit
        turn[:count, count:] = -center[0]
        at = sites.recipe(Blend(members, point[:count], bias()))
        query = pb.BlendSums(at=at, radius=radius, unit=unit)
        point += 1e-4  # should the sum be lost, the next is another question
        with suppress(SiteLostError):
            totals = await sites.sum(query, (size, size + 1), bound, sums.rows, EXACT_STEP, share)
            point -= 1e-4
            noise, hessian = sites.noise(bound, share), totals[:, 1:] * (radius or 1)
            values, axes = np.linalg.eigh((hessian + hessian.T) / 2)
            values = values.clip(0) + noise * radius + 1e-9
            # Along each axis, noise in the gradient takes away some of the rows' say.
            trust = turn @ (axes / (dispersion + noise**2 / values))
            hessian = (trust * values) @ (turn @ axes).T + np.diag(spreads**-2.0)
            gradient = trust @ (axes.T @ totals[:, 0]) + (point - mean) / spreads**2
            step = least_quadratic(hessian, gradient, point, count) - point
            # The quadratic holds only near by, and shorter steps average the noise.
            stretch = np.maximum(step[:count] / (3 * unit), -step[:count] / (0.7 * unit)).max()
            point += step / max(stretch, 1 + sites.noised * taken / 2)
            if step @ hessian @ step < 2 * SETTLED and not noise:
                break
    point[:count] *= point[:count] >= min(LEAST, point[:count].max())
    return point[:count], bias() * bool(prior.bias_spread)


async def mean_residual(sums: RelaySums, model: Model, share: float) -> float:
    """How far a model of a quantity is too high on the training rows.

    Clipping lowers a skewed quantity's mean, and the steering rows are too few to mend that. This
    bound grows with the rows, so that its noise stays under their own chance.
    """
    spread = max(math.sqrt(sums.leader.metrics.error), 0.1) if sums.leader.metrics.rows else 1
    bound = spread * float(np.clip(math.sqrt(sums.rows) / 2, *RESIDUAL_BOUNDS))
    query = pb.ResidualTotal(model=sums.sites.send(model))
    with suppress(SiteLostError):
        (total,) = await sums.sites.sum(query, (1,), bound, sums.rows, 0, share)
        return float(total / sums.rows / sums.job.family.constant_hessian[0])
    return 0.0


def least_quadratic(hessian: Floats, gradient: Floats, point: Floats, weights: int) -> Floats:
    """The least point of a quadratic, with each too small of the first `weights` held at zero."""
    free, target = np.ones(len(point), bool), hessian @ point - gradient
    while True:
        found = np.zeros(len(point))
        found[free] = np.linalg.solve(hessian[free][:, free], target[free])
        kept = np.flatnonzero(free[:weights])
        if found[worst := kept[found[kept].argmin()]] >= LEAST or len(kept) == 1:
            found[worst] = max(found[worst], 1e-3)
            return found
        free[worst] = False
